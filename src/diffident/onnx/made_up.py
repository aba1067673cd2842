"""Rows to check a graph on.

A model holds no training rows, so they are made up from what it does hold: the ranges of its numbers,
its prototypes, and its categories and words, with gaps, wild values and odd spellings among them.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from diffident.confidence.novelty import Novelty
from diffident.confidence.predictions import CLASSES, LABELS
from diffident.onnx.columns import names_of
from diffident.onnx.deciding import Decider
from diffident.onnx.feeding import Feed, as_iso
from diffident.table.encoder import Encoder
from diffident.table.kinds import CATEGORY, CLOCK, DATE, NUMBER, TAGS, TEXT, VECTOR

_MOST_ROWS, _MOST_CELLS = 2000, 2_000_000
_ODD_ROWS = 0.15
_ODD_NUMBERS = [np.nan, np.nan, 0.0, -1e9, 1e30, np.inf]
_ODD_STRINGS = ["", " ", "NA", "never seen", "Cafe\u0301 ﬁ ＡＢ", "ß İ", "東京 😀!", "a\tb\u00a0c.", "1.0", "TRUE"]
_USUAL_TIMES = {DATE: ["2024-02-29"], CLOCK: ["13:05:00"]}
_ODD_TIMES = {DATE: ["", "NaT"], CLOCK: ["", "12:30 am", "1 PM", "24:00", "23:59:59.999999-03:30"]}
_OFFSETS = ["", "Z", "+09:00", "-0330", "-08"]


def made_up_rows(decider: Decider) -> Feed:
    rng, columns, module = np.random.default_rng(0), decider.columns, decider.module
    n_cells = sum(column.width for column in columns.values())
    n_rows, feed = int(np.clip(_MOST_CELLS // n_cells, 4, _MOST_ROWS)), {}
    for name, column in columns.items():
        shape = n_rows, column.width
        if column.kind in (NUMBER, VECTOR):
            feed[name] = rng.integers(0, 3, shape) * (rng.random(shape) < 20 / column.width) * 1.0
        else:
            usual = _USUAL_TIMES.get(column.kind) or sorted(column.usual) or _ODD_STRINGS
            usual = usual + [""] * len(usual) * (column.kind == TAGS)
            feed[name] = rng.choice(np.array(usual, object), shape)
    for encoder in decider.encoders:
        feed |= _like_training(encoder, module.novelty_ if module and encoder is module.encoder_ else None, n_rows, rng)
    if decider.prediction_input:
        feed |= _answers(decider, decider.prediction_input, feed[decider.prediction_input], rng)
    if decider.group_input and decider.certificate and columns[decider.group_input].kind == NUMBER:
        groups = [group for group in decider.certificate.thresholds or () if isinstance(group, int | float)]
        feed[decider.group_input] = rng.choice([*groups, -0.5], (n_rows, 1))

    feed = {name: feed[name] for name in columns}
    is_odd = rng.random((n_rows, 1)) < _ODD_ROWS
    for name, column in columns.items():
        if name != decider.prediction_input or column.kind != NUMBER:
            odd: list[Any] = [*_ODD_TIMES.get(column.kind, _ODD_NUMBERS)]
            if column.kind in (CATEGORY, TEXT, TAGS):
                odd = _ODD_STRINGS + [f" {cell.upper()}." for cell in feed[name][:10, 0]]
            chosen = is_odd & (rng.random(feed[name].shape) < min(2 / n_cells, 0.5))
            feed[name][chosen] = rng.choice(np.array(odd, column.dtype), chosen.sum())
    return feed


def _like_training(encoder: Encoder, novelty: Novelty | None, n_rows: int, rng: np.random.Generator) -> Feed:
    layout, scaler, feed = encoder.layout, encoder.scaler, {}
    if scaler:
        z = rng.normal(size=(n_rows, len(scaler.columns))) * rng.uniform(0, 1.2, (n_rows, 1))
        if novelty:  # around its prototypes, so that many rows are accepted
            is_number = novelty.columns < z.shape[1]
            at = novelty.columns[is_number]
            z[:, at] = z[:, at] / 2 + rng.choice(novelty.centers, n_rows)[:, is_number]
        counts = encoder.number_counts
        block = np.zeros((n_rows, sum(map(sum, counts.values()))))
        block[:, scaler.columns] = scaler.centers + z * scaler.scales
        names = [name for kind in counts for name in names_of(layout, kind)]
        pieces = np.split(block, np.cumsum([count for each in counts.values() for count in each])[:-1], axis=1)
        feed = {name: piece.copy() for name, piece in zip(names, pieces, strict=True) if piece.size}
        for name, style in zip(names_of(layout, DATE), encoder.date_styles, strict=True):
            days = feed[name][:, :1].clip(-300_000, 2_000_000)
            feed[name] = as_iso((days * 86_400).astype(np.int64).astype("datetime64[s]"))
            feed[name] += rng.choice(np.array(_OFFSETS if style.zone else [""], object), days.shape)
        for name in names_of(layout, CLOCK):
            moments = as_iso((feed[name][:, 0] * 3600).astype(np.int64).astype("datetime64[s]"))
            feed[name] = np.array([[moment.partition("T")[2]] for moment in moments], object)
    for name, text in zip(names_of(layout, TEXT), encoder.texts, strict=True):
        terms = np.array(text.phrases.vocabulary.texts + text.pieces.vocabulary.texts[:20] + _ODD_STRINGS, object)
        picks = (len(terms) ** rng.random((n_rows, 8))).astype(int) - 1  # common terms come first, and more often
        feed[name] = np.array([[" ".join(terms[row[: 1 + at % 8]])] for at, row in enumerate(picks)], object)
    return feed


def _answers(decider: Decider, name: str, so_far: np.ndarray, rng: np.random.Generator) -> Feed:
    if not decider.auto:
        return {}
    answers, reader, feed = decider.auto.answers, decider.auto.score_reader, {}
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
