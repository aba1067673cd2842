"""What is unfamiliar about a row, in words that name its column."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from diffident.confidence.error_model import ErrorModel
from diffident.confidence.novelty import Novelty
from diffident.confidence.support import CAUSES, NEW_CATEGORY, NO_CONTENT, Support
from diffident.table.encoder import Encoder
from diffident.table.kinds import NUMBER
from diffident.table.source import Table

_LONGEST_VALUE = 80
_EXTREME = 5.0  # as the scaler gives it: ten scales from the centre
_LEAST_WEIGHT = 0.002  # added to a column's importance


class Departure(NamedTuple):
    """Rows with a cell unlike those of training. Each has a weight and a phrase, or all share one."""

    rows: np.ndarray
    weights: np.ndarray | float
    phrases: list[str] | str


def one_line(text: str) -> str:
    """With line breaks and control characters spelled out."""
    return text if text.isprintable() else repr(text)[1:-1]


def shortened(text: str) -> str:
    """For a user's own text inside a phrase."""
    return one_line(text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}...")


def odd_cells(model: ErrorModel, table: Table) -> np.ndarray:
    """For each row, a phrase on its unfamiliar cell that matters most; "" if it has none."""
    phrases, heaviest = np.full(table.n_rows, "", object), np.zeros(table.n_rows)
    if (encoder := model.encoder) and model.novelty and model.gate and model.layout.kinds:
        support = model.gate.support
        of_numbers = _of_numbers(table, encoder, support, model.novelty)
        for rows, weights, said in itertools.chain(of_numbers, _of_other_columns(table, encoder, support)):
            is_heavier = heaviest[rows] < weights
            phrases[rows[is_heavier]] = said if isinstance(said, str) else np.array(said, object)[is_heavier]
            heaviest[rows] = np.maximum(heaviest[rows], weights)
    return phrases


def _of_numbers(table: Table, encoder: Encoder, support: Support, novelty: Novelty) -> Iterator[Departure]:
    """A cell weighs by its column's importance and by how far out it is.

    The gate has ranges only for the columns that matter. Any other can still move a row, if it is extreme.
    """
    if not (scaler := encoder.scaler) or not (n_scaled := len(scaler.columns)):
        return
    layout, n_plain = encoder.layout, len(encoder.layout.columns[NUMBER])
    owners = [*layout.columns[NUMBER], *(at for each, at in encoder.columns() for _ in range(each.n_numbers))]
    limits = np.tile([-np.inf, np.inf, 0, 0], (encoder.n_unscaled, 1))
    limits[support.columns] = support.limits
    lowest, highest, if_outside, if_missing = limits[scaler.columns].T
    is_gap_odd = (if_missing > 0) | ~np.isin(np.arange(n_scaled), scaler.gaps)
    ends, is_timeless = np.full((2, n_scaled), np.nan, np.float32), novelty.columns < n_scaled
    ends[:, novelty.columns[is_timeless]] = novelty.lowest[is_timeless], novelty.highest[is_timeless]

    for chunk, block in encoder.number_chunks(table, layout.located(table)):
        values, scaled = block[:, scaler.columns], np.empty((len(block), scaler.width), np.float32)
        scaler.scale(block, scaled)
        scaled = scaled[:, :n_scaled]
        overshoot = np.maximum(ends[0] - scaled, scaled - ends[1])  # NaN for dates, which are expected to move on
        is_extreme = (overshoot > novelty.limits[1]) | ((abs(scaled) > _EXTREME) & ~np.isnan(ends[0]))
        is_odd = np.where(np.isnan(values), is_gap_odd, (values < lowest) | (values > highest) | np.isinf(values))
        rows, columns = np.nonzero(is_odd | (is_extreme & np.isinf(lowest) & ~np.isnan(values)))
        weights = np.where(
            np.isfinite(values[rows, columns]),
            (if_outside[columns] + _LEAST_WEIGHT) * (np.fmax(overshoot[rows, columns], 0) + 0.05),
            if_missing[columns] + _LEAST_WEIGHT,
        )
        order = np.lexsort((-weights, rows))
        chosen = order[np.unique(rows[order], return_index=True)[1]]
        for at in np.unique(columns[chosen]).tolist():
            own, source = chosen[columns[chosen] == at], scaler.columns[at]
            name = shortened(layout.name(owners[source]))
            said = _number_phrases(name, values[rows[own], at], lowest[at], highest[at], source < n_plain)
            yield Departure(rows[own] + chunk.start, weights[own], said)


def _number_phrases(name: str, values: np.ndarray, lowest: float, highest: float, is_cell: bool) -> list[str]:
    """`is_cell` is false for a number that is only part of a cell, such as one of a vector."""
    usual = "outside its usual range" + (f" of {lowest + 0:.15g} to {highest + 0:.15g}" if lowest > -np.inf else "")

    def phrase(value: float, is_rounded: bool) -> str:
        if value != value:
            return f"{name} is missing"
        return f"{name} is {value:.{6 if is_rounded else 15}g}, {usual}" if is_cell else f"{name} is {usual}"

    distinct, places = np.unique(values.astype(np.float64), return_inverse=True)
    is_near = np.isclose(distinct, lowest, 1e-5, 0) | np.isclose(distinct, highest, 1e-5, 0)  # rounding would hide it
    phrases = list(map(phrase, distinct.tolist(), (~is_near & (abs(distinct) < 1e6)).tolist(), strict=True))
    return [phrases[at] for at in places.tolist()]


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
    """For rows that raised the alarm of `Novelty`, though no one cell is odd."""
    assert model.encoder
    assert model.novelty
    unknown = model.encoder.unknown_shares(table, model.encoder.encode(table))
    said = f"most of its {'words' if model.layout.kinds else 'entries'} are new"
    return np.where(unknown > model.novelty.ramps[0][3], said, "unlike every training row")
