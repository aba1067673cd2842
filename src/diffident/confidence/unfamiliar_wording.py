"""What is unfamiliar about a row, in words that name its column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diffident.confidence.error_model import ErrorModel
from diffident.confidence.support import CAUSES, NEW_CATEGORY, NO_CONTENT, Support
from diffident.table.encoder import Encoder
from diffident.table.kinds import NUMBER
from diffident.table.source import Table

_LONGEST_VALUE = 40


class Departure(NamedTuple):
    """The rows in which one column is unlike that of training, with a phrase for each or one for all."""

    rows: np.ndarray
    importance: float
    phrases: list[str] | str


def shortened(text: str) -> str:
    """For a user's own text inside a phrase: one line of plain characters."""
    text = text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
    return text if text.isprintable() else repr(text)[1:-1]


def odd_cells(model: ErrorModel, table: Table) -> np.ndarray:
    """For each row, a phrase on its unfamiliar cell that matters most; "" if it has none."""
    phrases, importances = np.full(table.n_rows, "", object), np.zeros(table.n_rows)
    if model.encoder and model.gate and model.layout.kinds:
        given = table, model.encoder, model.gate.support
        for rows, importance, said in (*_of_numbers(*given), *_of_other_columns(*given)):
            is_graver = importances[rows] < importance
            phrases[rows[is_graver]] = said if isinstance(said, str) else np.array(said, object)[is_graver]
            importances[rows[is_graver]] = importance
    return phrases


def _number_owners(encoder: Encoder) -> list[int]:
    """For each column of `number_chunks`, the column in training that it comes from."""
    derived = [column for each, column in encoder.columns() for _ in range(each.n_numbers)]
    return [*encoder.layout.columns[NUMBER].tolist(), *derived]


def _of_numbers(table: Table, encoder: Encoder, support: Support) -> Iterator[Departure]:
    if not len(support.columns):
        return
    layout, owners = encoder.layout, _number_owners(encoder)
    lowest, highest, if_outside, if_missing = support.limits.T
    for chunk, block in encoder.number_chunks(table, layout.located(table)):
        values = block[:, support.columns]
        is_missing = ~np.isfinite(values)
        is_outside = ((values < lowest) | (values > highest)) & ~is_missing
        for at in np.flatnonzero((is_missing & (if_missing > 0) | is_outside).any(axis=0)).tolist():
            name = shortened(layout.name(owners[support.columns[at]]))
            for is_such, state in ((np.isnan, "missing"), (np.isinf, "infinite")):
                yield Departure(
                    np.flatnonzero(is_such(values[:, at])) + chunk.start, if_missing[at], f"{name} is {state}"
                )
            rows, usual = np.flatnonzero(is_outside[:, at]), f"{lowest[at] + 0:.15g} to {highest[at] + 0:.15g}"
            shown = _shown(values[rows, at], lowest[at], highest[at])
            phrases = [f"{name} is {value}, outside its usual range of {usual}" for value in shown]
            yield Departure(rows + chunk.start, if_outside[at], phrases)


def _shown(values: np.ndarray, lowest: float, highest: float) -> list[str]:
    """To seven digits, or in full where that would round one into the range."""
    is_near = np.isclose(values, lowest, 1e-6, 0) | np.isclose(values, highest, 1e-6, 0) | (abs(values) >= 1e6)
    return [f"{value:.15g}" if near else f"{value:.7g}" for value, near in zip(values.tolist(), is_near, strict=True)]


def _of_other_columns(table: Table, encoder: Encoder, support: Support) -> Iterator[Departure]:
    located = encoder.columns(encoder.layout.located(table))
    for (each, column), (_, trained), importance in zip(located, encoder.columns(), support.importances, strict=True):
        if not importance or not len(rows := np.flatnonzero(each.is_unfamiliar(table, column))):
            continue
        name = shortened(encoder.layout.name(trained))
        if each.cause == CAUSES[NEW_CATEGORY]:
            codes, texts = table.texts(column)
            said = [
                f"{name} is '{shortened(text)}', which was rare or absent in training" if text else f"{name} is missing"
                for text in texts
            ]
            yield Departure(rows, importance, [said[code] for code in codes[rows].tolist()])
        else:
            state = "no content" if each.cause == CAUSES[NO_CONTENT] else each.cause
            yield Departure(rows, importance, f"{name} has {state}")


def unlike_all(model: ErrorModel, table: Table) -> np.ndarray:
    """For rows that raised the alarm of `Novelty`: a phrase on the measure that did, and on its farthest column."""
    encoder, novelty = model.encoder, model.novelty
    assert encoder
    assert novelty
    inputs, (starts, _) = encoder.encode(table), novelty.ramps
    is_alarming = novelty.measures(inputs, encoder.unknown_shares(table, inputs)) > starts
    phrases = np.full(table.n_rows, "unlike every training row", object)
    phrases[is_alarming[:, 3]] = f"most of its {'words' if model.layout.kinds else 'entries'} are new"
    if scaler := encoder.scaler:
        read = np.concatenate([scaler.columns, scaler.columns[scaler.gaps]])  # by each of the first dense columns
        is_scaled = novelty.columns < len(read)
        values = inputs.dense[:, novelty.columns[is_scaled]]
        beyond = np.maximum(values - novelty.highest[is_scaled], novelty.lowest[is_scaled] - values)
        rows = np.flatnonzero(beyond.max(axis=1, initial=0) > starts[1])
        if len(rows):
            owners = np.array(_number_owners(encoder))[read[novelty.columns[is_scaled]]]
            said = [f"{shortened(model.layout.name(at))} is far outside its usual range" for at in owners.tolist()]
            phrases[rows] = np.array(said, object)[beyond[rows].argmax(axis=1)]
    return phrases
