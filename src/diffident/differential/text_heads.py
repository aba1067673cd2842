"""Classifiers on a pretrained embedding, pooled with the model of words where that one is unsure."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from diffident.core.stored_types import stored
from diffident.differential.calibration import Calibration, fit_softmax_weights
from diffident.differential.class_prototypes import ClassPrototypes
from diffident.differential.network import Network
from diffident.differential.pool import LEAST_LOG_P
from diffident.differential.task import Task
from diffident.differential.tuning import HeldOutOutputs, Tuner
from diffident.table.inputs import Inputs
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table
from diffident.table.splits import Fold

_HEADS = ("linear", 1), ("mlp", 256)
_MOST_SKIPPED = 0.8  # of rows. Only those that are embedded can be found far from their class.
_MOST_MISSED = 0.005  # of all rows: wrong answers that are skipped, which the pool would have mended or doubted
_ROWS_PER_CHUNK = 2000


class Pooling(NamedTuple):
    """What takes many held-out rows to settle. Cross-fitted copies take it over."""

    weights: np.ndarray  # of the words, then of each head
    least_lead: float  # in log probability over the runner-up, from which on the words answer alone


def lead_of(log_p: np.ndarray) -> np.ndarray:
    top_two = np.partition(log_p, -2, axis=1)[:, -2:]
    lead: np.ndarray = top_two[:, 1] - top_two[:, 0]
    return lead


@stored("TextHeads", "sentence_encoder center scale networks calibrations weights least_lead calibration prototypes")
@dataclass
class TextHeads:
    sentence_encoder: SentenceEncoder
    center: np.ndarray  # of the embeddings of all text columns, side by side
    scale: np.ndarray
    networks: list[Network]  # they read the words model's dense inputs, then the scaled embeddings
    calibrations: list[Calibration]  # of the words, then of each head; they keep any tilt of the decision
    weights: np.ndarray
    least_lead: float
    calibration: Calibration  # of the pool
    prototypes: ClassPrototypes

    @classmethod
    def fit(
        cls,
        encoder: SentenceEncoder,
        table: Table,
        columns: list[int],
        classes: np.ndarray,
        task: Task,
        words: HeldOutOutputs,
        pooling: Pooling | None,
        calibration_weights: np.ndarray | None,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> TextHeads:
        embeddings = np.hstack([encoder.embed(table, column, n_jobs) for column in columns])
        center, scale = embeddings.mean(axis=0), embeddings.std(axis=0)
        scale = np.maximum(scale, scale.mean() / 10 + 1e-6)
        named, names = _class_names(classes)
        of_names = encoder.embed_texts(names, table, n_jobs)
        scaled = (np.vstack([embeddings, np.tile(of_names, len(columns))]) - center) / scale

        # Each name is one more row of its class, which counts where labels are few.
        dense, more = np.pad(task.inputs.dense, ((0, len(named)), (0, 0))), table.n_rows + np.arange(len(named))
        labels, weights = np.append(task.target_indices, named), np.append(task.weights, np.ones(len(named)))
        of_heads = replace(task, inputs=Inputs.of(np.hstack([dense, scaled])), target_indices=labels, weights=weights)
        tuner = Tuner(of_heads, [Fold(np.append(fold.train, more), fold.held_out) for fold in words.folds], rng, n_jobs)

        def train(tuner: Tuner, discriminator: str, size: int) -> tuple[Network, np.ndarray]:
            trial = tuner.tune(tuner.start(discriminator, size))
            return tuner.finish(trial)[0], trial.outputs

        heads = tuner.side_by_side([partial(train, discriminator=kind, size=size) for kind, size in _HEADS])
        outputs, held = [words.outputs, *(found for _, found in heads)], tuner.held_out
        calibrations = [Calibration.fit(each, labels[held], weights[held]) for each in outputs]
        log_p = np.stack(list(map(_log_probabilities, calibrations, outputs, strict=True)))
        pooling = pooling or _pooling(log_p, labels[held], weights[held])
        is_tilted = calibration_weights is not None
        true_weights = weights[held] if calibration_weights is None else calibration_weights[held]
        calibration = Calibration.fit(
            np.tensordot(pooling.weights, log_p, 1), labels[held], true_weights, offsets=is_tilted
        )
        prototypes = ClassPrototypes.fit(embeddings - center, task.target_indices, len(classes), rng)
        return cls(
            encoder, center, scale, [network for network, _ in heads], calibrations, *pooling, calibration, prototypes
        )

    def refine(
        self, table: Table, columns: list[int], inputs: Inputs, outputs: np.ndarray, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of which the words' `outputs` are unsure, their pooled outputs, and their distances."""
        by_words = _log_probabilities(self.calibrations[0], outputs)
        unsure = np.flatnonzero(lead_of(by_words) < self.least_lead)
        pooled, distances = by_words[unsure] * self.weights[0], np.empty(len(unsure))
        for start in range(0, len(unsure), _ROWS_PER_CHUNK):
            at = slice(start, start + _ROWS_PER_CHUNK)
            part = table.take(unsure[at])
            centred = np.hstack([self.sentence_encoder.embed(part, column, n_jobs) for column in columns]) - self.center
            given = Inputs.of(np.hstack([inputs.dense[unsure[at]], centred / self.scale]))
            for network, calibration, weight in zip(
                self.networks, self.calibrations[1:], self.weights[1:], strict=True
            ):
                pooled[at] += weight * _log_probabilities(calibration, network.outputs(given))
            distances[at] = self.prototypes.distances(centred, pooled[at].argmax(axis=1))
        return unsure, pooled, distances

    @property
    def n_parameters(self) -> int:
        parts: list[Network | Calibration | ClassPrototypes] = [
            *self.networks,
            *self.calibrations,
            self.calibration,
            self.prototypes,
        ]
        return 2 * len(self.center) + len(self.weights) + 1 + sum(part.n_parameters for part in parts)


def _log_probabilities(calibration: Calibration, outputs: np.ndarray) -> np.ndarray:
    log_p: np.ndarray = np.maximum(calibration.log_probabilities(outputs), LEAST_LOG_P)
    return log_p


def _class_names(classes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The classes whose names have a word in them, and those names as plain words."""
    names = [
        re.sub(r"[_\W]+|(?<=[a-z])(?=[A-Z])", " ", each) if isinstance(each, str) else "" for each in classes.tolist()
    ]
    named = [at for at, name in enumerate(names) if re.search(r"[^\W\d]{3}", name)]
    return np.array(named, np.int64), [names[at].strip() for at in named]


def _pooling(log_p: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Pooling:
    shares = fit_softmax_weights(log_p, labels, weights, np.full(len(log_p), 1 / len(log_p)))
    lead = lead_of(log_p[0])
    order = np.argsort(-lead)
    is_wrong = (log_p[0].argmax(axis=1) != labels)[order]
    # One more than was seen is allowed for, so that few rows skip none.
    n_skipped = min(np.sum(np.cumsum(is_wrong) + 1 <= _MOST_MISSED * len(lead)), int(_MOST_SKIPPED * len(lead)))
    return Pooling(shares, float(lead[order[n_skipped - 1]]) if n_skipped else np.inf)
