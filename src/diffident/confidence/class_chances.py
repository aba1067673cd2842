"""The chance of each class, from a module's expected errors, for promises on classes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from diffident.confidence.alternatives import Alternatives
from diffident.confidence.predictions import DetailedDecisions, HeldOutResults, Predictions
from diffident.confidence.verdicts import are_verdicts
from diffident.guarantee.class_plans import ClassPlans
from diffident.guarantee.policy import Options, Policy, doubts_of
from diffident.guarantee.promises.base import ClassPromise, Promise, TruthPromise
from diffident.table.cells import as_text
from diffident.table.source import quoted

_MOST_CELLS_PLANNED = 2_000_000


def chances_of(
    alternatives: Alternatives, predictions: Predictions, answers: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """Rows by classes. The answer has what its expected error leaves, and the other classes share that error."""
    is_answer = answers[:, None] == np.arange(len(alternatives.labels))
    shares = alternatives.shares(predictions, answers) if len(alternatives.labels) > 2 else 1.0
    chances: np.ndarray = np.where(is_answer, 1 - expected[:, None], shares * expected[:, None])
    return chances


@lru_cache(maxsize=64)
def option_columns(promised: tuple[int, ...], n_classes: int) -> np.ndarray:
    """Of the options, by the code of a class. The last is for an answer that is no class."""
    columns = np.full(n_classes + 1, len(promised))
    columns[list(promised)] = range(len(promised))
    return columns


class Choices(NamedTuple):
    options: Options
    codes: np.ndarray  # of the class in each cell of the options

    @classmethod
    def of(cls, alternatives: Alternatives, judged: DetailedDecisions, promised: list[int]) -> Choices:
        """The last column is the predictor's answer if that has no promise, and else the likeliest class with none."""
        predictions, expected = judged.predictions, judged.expected_error.ravel()
        answers = alternatives.schema.codes(predictions.answers)
        own = option_columns(tuple(promised), len(alternatives.labels))[answers]
        chances, codes = np.empty((len(own), len(promised) + 1)), np.empty((len(own), len(promised) + 1), np.intp)
        codes[:, :-1] = promised
        for rows in alternatives.chunks(np.arange(len(own))):
            found = chances_of(alternatives, predictions.take(rows), answers[rows], expected[rows])
            chances[rows, :-1] = found[:, promised]
            found[:, promised] = -1
            codes[rows, -1] = others = np.where(own[rows] == len(promised), answers[rows], found.argmax(axis=1))
            chances[rows, -1] = found[np.arange(len(found)), others].clip(0)
        return cls(Options(chances, own), codes)

    def code_of(self, columns: np.ndarray) -> np.ndarray:
        codes: np.ndarray = self.codes[np.arange(len(columns)), columns]
        return codes

    def column_of(self, codes: np.ndarray) -> np.ndarray:
        """-1 for a class that is not among a row's options."""
        matches = self.codes == codes[:, None]
        return np.where(matches.any(axis=1) & (codes >= 0), matches.argmax(axis=1), -1)

    def answers(self, alternatives: Alternatives, own: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The predictor's `own`, but for the rows where `columns` are not its."""
        if not len(changed := np.flatnonzero(columns != self.options.own)):
            return own
        labels = np.array(alternatives.labels, None if own.dtype.kind in "US" else own.dtype)
        answers = own.astype(np.result_type(own, labels))
        answers.reshape(-1)[changed] = labels[self.code_of(columns)[changed]]
        return answers


class Proposed(NamedTuple):
    """What the promises on classes make of some rows, before a certificate's threshold and the gate."""

    answers: np.ndarray
    scores: np.ndarray
    is_changed: np.ndarray

    @classmethod
    def of(cls, policy: Policy, alternatives: Alternatives, judged: DetailedDecisions) -> Proposed:
        """Most rows are so sure that the chances of the other classes need not be worked out."""
        own, expected = judged.predictions.answers, judged.expected_error.ravel()
        columns = option_columns(tuple(policy.codes), len(alternatives.labels))[alternatives.schema.codes(own)]
        scores, is_changed = expected - policy.sure_offsets[columns], np.zeros(len(expected), bool)
        if not len(rows := (expected >= policy.sure_limits[columns]).nonzero()[0]):
            return cls(own, scores, is_changed)
        some = DetailedDecisions(judged.predictions.take(rows), expected[rows], judged.causes[rows])
        choices = Choices.of(alternatives, some, policy.codes)
        proposed, scores[rows] = policy.propose(choices.options)
        columns[rows] = np.where(scores[rows] < np.inf, proposed, choices.options.own)
        is_changed[rows] = columns[rows] != choices.options.own
        changed = choices.answers(alternatives, own[rows], columns[rows])
        answers = own.astype(changed.dtype)
        answers[rows] = changed
        return cls(answers, scores, is_changed)

    def decided(self, judged: DetailedDecisions, accept: np.ndarray) -> DetailedDecisions:
        """A row that is handed off keeps the predictor's answer."""
        own, is_changed = judged.predictions.answers, self.is_changed & accept
        if not is_changed.any():
            return DetailedDecisions(judged.predictions, judged.expected_error, judged.causes, accept)
        answers = np.where(is_changed.reshape(own.shape), self.answers, own)
        expected = np.where(is_changed, doubts_of(self.scores), judged.expected_error.ravel())
        predictions = judged.predictions._replace(prediction=answers)
        return replace(judged, predictions=predictions, expected_error=expected, accept=accept, own_prediction=own)


def unknown_class(promise: Promise, labels: Sequence[object]) -> ValueError:
    known = quoted([as_text(label) for label in labels if label is not None], 12)
    return ValueError(f"{promise.parameter} names the class {promise.label!r}, but the classes are {known}.")


def with_codes(promises: tuple[Promise, ...], alternatives: Alternatives | None, y: np.ndarray) -> list[Promise]:
    """Each promise on a class with that class's code. It is refused if there is none."""
    found = []
    for promise in promises:
        if not isinstance(promise, ClassPromise):
            found.append(promise)
            continue
        if alternatives is None:
            raise ValueError(
                f"{promise.parameter} needs the chance of each class: so one class for each row, and a module with "
                'error="failure" that is given classes= if its learner is not "auto". A file from version 0.1 or '
                "with a tight max_bytes has to be fitted again with that promise."
            )
        if isinstance(promise, TruthPromise) and are_verdicts(y):
            raise ValueError(f"{promise.parameter} counts rows by their true class, which verdicts do not give.")
        if (code := int(alternatives.schema.codes(np.array([promise.label], object))[0])) < 0:
            raise unknown_class(promise, alternatives.labels)
        found.append(replace(promise, code=code))
    return found


def plans_for(alternatives: Alternatives, held_out: HeldOutResults) -> ClassPlans | None:
    if held_out.expected is None or are_verdicts(held_out.rows.y):
        return None
    rows = slice(None, None, held_out.rows.n_rows * len(alternatives.labels) // _MOST_CELLS_PLANNED + 1)
    predictions, schema = held_out.predictions.take(rows), alternatives.schema
    chances = chances_of(alternatives, predictions, schema.codes(predictions.answers), held_out.expected[rows])
    return ClassPlans.of(chances, schema.codes(held_out.rows.y[rows]))
