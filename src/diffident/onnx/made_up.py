"""Rows to check a graph on.

A model holds no training rows, so they are made up from what it does hold: the ranges of its numbers,
its prototypes, and its categories and words, with gaps, wild values and odd spellings among them.
"""

import numpy as np
from scipy.special import expit

from diffident.confidence.novelty import Novelty
from diffident.confidence.predictions import CLASSES, LABELS
from diffident.onnx.columns import embedding_of, names_of
from diffident.onnx.converters import CONVERTERS
from diffident.onnx.deciding import Decider
from diffident.onnx.feeding import Feed
from diffident.table.encoder import Encoder
from diffident.table.kinds import NUMBER
from diffident.table.source import Table

_MOST_ROWS, _MOST_CELLS = 2000, 2_000_000
_ODD_ROWS = 0.15


def made_up_rows(decider: Decider) -> Feed:
    rng, columns, module = np.random.default_rng(0), decider.columns, decider.module
    n_cells = sum(column.width for column in columns.values())
    n_rows = int(np.clip(_MOST_CELLS // n_cells, 4, _MOST_ROWS))
    feed = {name: CONVERTERS[column.kind].usual_cells(column, n_rows, rng) for name, column in columns.items()}
    for encoder in decider.encoders:
        feed |= _like_training(
            encoder,
            module.error_model_.novelty if module and encoder is module.error_model_.encoder else None,
            n_rows,
            rng,
        )
    if decider.prediction_input:
        feed |= _answers(decider, decider.prediction_input, feed[decider.prediction_input], rng)
    if decider.group_input and decider.certificate and columns[decider.group_input].kind == NUMBER:
        groups = [group for group in decider.certificate.thresholds or () if isinstance(group, int | float)]
        feed[decider.group_input] = rng.choice([*groups, -0.5], (n_rows, 1))

    feed = {name: feed[name] for name in columns}
    is_odd = rng.random((n_rows, 1)) < _ODD_ROWS
    for name, column in columns.items():
        if name != decider.prediction_input or column.kind != NUMBER:
            odd = CONVERTERS[column.kind].odd_cells(feed[name])
            chosen = is_odd & (rng.random(feed[name].shape) < min(2 / n_cells, 0.5))
            feed[name][chosen] = rng.choice(np.array(odd, column.dtype), chosen.sum())
    for name, sentence_encoder in decider.embedded.items():
        feed[embedding_of(name)] = sentence_encoder.embed(Table(feed[name]), 0).astype(float)
    return feed


def _like_training(encoder: Encoder, novelty: Novelty | None, n_rows: int, rng: np.random.Generator) -> Feed:
    block = np.zeros((n_rows, encoder.n_unscaled))
    if scaler := encoder.scaler:
        z = rng.normal(size=(n_rows, len(scaler.columns))) * rng.uniform(0, 1.2, (n_rows, 1))
        if novelty:  # around its prototypes, so that many rows are accepted
            is_number = novelty.columns < z.shape[1]
            at = novelty.columns[is_number]
            z[:, at] = z[:, at] / 2 + rng.choice(novelty.centers, n_rows)[:, is_number]
        block[:, scaler.columns] = scaler.centers + z * scaler.scales
    feed = {name: block[:, [at]] for at, name in enumerate(names_of(encoder.layout, NUMBER))}
    for (name, each), numbers in zip(encoder.by_name().items(), encoder.number_slices, strict=True):
        if (cells := CONVERTERS[each.kind].like_training(each, block[:, numbers], rng)) is not None:
            feed[name] = cells
    return feed


def _answers(decider: Decider, name: str, so_far: np.ndarray, rng: np.random.Generator) -> Feed:
    if not decider.stacked:
        return {}
    answers, reader, feed = decider.stacked.output_schema, decider.stacked.score_reader, {}
    if answers.kind == LABELS:
        feed[name] = rng.integers(0, 2, so_far.shape) * 1.0
    elif like := _like_training(answers.encoder, None, len(so_far), rng):
        feed[name] = np.hstack([like.get(f"x{at}", so_far[:, [at]]) for at in range(answers.n_outputs)])
    if decider.scores_input and reader:
        draws = rng.normal(size=(len(so_far), answers.n_scores))
        if answers.kind == CLASSES and answers.n_scores > 1:
            draws += 2 * (answers.codes(so_far)[:, None] == np.arange(answers.n_scores)) - 1
        feed[decider.scores_input] = expit(3 * draws) if reader.is_probability else reader.center + reader.scale * draws
    return feed
