"""Deciding which rows fit the model, which certify it, and how the first are folded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diffident.confidence.dependence import order_design_effect
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import HeldOutResults
from diffident.confidence.request import PromiseRequest
from diffident.confidence.verdicts import are_verdicts
from diffident.table.dates import read_dates
from diffident.table.encoder import Layout
from diffident.table.kinds import NUMBER, ColumnKinds, find_kinds
from diffident.table.labelled import Labelled
from diffident.table.labels import row_weights
from diffident.table.related import find_error_groups, with_group_column, without_named_groups
from diffident.table.row_order import N_STRETCHES, is_sorted_by_class, is_trajectory
from diffident.table.source import Table
from diffident.table.splits import fold_numbers, shuffled_places

_LEAST_HOLDOUT, _USUAL_HOLDOUT, _MOST_HOLDOUT = 0.1, 0.25, 0.5
_FEW_ERRORS = 30


def gather_rows(
    table: Table,
    y: Any,
    sample_weight: Any,
    groups: Any,
    group_column: str | int | None,
    module: ConfidenceModule,
    layout: Layout | None = None,
) -> Labelled:
    if table.is_sparse and module.column_kinds:
        raise ValueError(
            "X is a sparse matrix, so group_column, time_column and column_kinds cannot be used. "
            "Pass groups= to fit, put the rows in time order, or use a data frame."
        )
    if group_column is not None:
        if groups is not None:
            raise ValueError("Both groups= and group_column are given. Use one.")
        groups = table.values(table.position(group_column))
    rows = Labelled.gather(table, y, None, groups, module.column_kinds, layout)
    rows.weights = row_weights(sample_weight, table.n_rows)[rows.positions]  # a row with none can still certify
    return rows


@dataclass
class Split:
    """Row positions, in time order where there is one."""

    fitting: np.ndarray
    certifying: np.ndarray
    places: np.ndarray  # of the fitting rows, from 0 to 1; any interval of them can be left out
    also_in_train: np.ndarray  # for each certifying row, whether it is a fitting row too
    is_ordered: bool

    def part(self, rows: Labelled, chosen: np.ndarray) -> Labelled:
        """Some fitting rows. In order, stretches become groups, so that later splits keep neighbours together."""
        part = rows.take(self.fitting[chosen])
        return part.with_relations(groups=fold_numbers(self.places, N_STRETCHES)[chosen]) if self.is_ordered else part

    def unshared_keys(self, rows: Labelled) -> np.ndarray:
        """Of the rows that only fit."""
        keys: np.ndarray = rows.keys[np.setdiff1d(self.fitting, self.certifying)]
        return keys

    def folds(self, n_folds: int) -> np.ndarray:
        """A fold for each fitting row. The module folds by stretches too, so its evidence has no unfair edge."""
        if self.is_ordered:
            folds: np.ndarray = fold_numbers(self.places, N_STRETCHES) % n_folds
            return folds
        return fold_numbers(self.places, n_folds)


def time_order(table: Table, column: str | int | None) -> np.ndarray | None:
    return None if column is None else np.argsort(time_values(table, column), kind="stable")


def in_time_order(rows: Labelled, column: str | int | None) -> Labelled:
    order = time_order(rows.table, column)
    return rows if order is None else rows.take(order)


def time_values(table: Table, column: str | int) -> np.ndarray:
    position = table.position(column)
    is_number = table.is_numeric[position] or find_kinds(Table(table.values(position)[:, None])) == [NUMBER]
    times = table.numbers(position) if is_number else read_dates(table, position)[0]
    if (missing := times != times).any():
        raise ValueError(f"The time column {column!r} is empty in {missing.sum():,} rows. Fill it, or drop those rows.")
    return times


def places_in_order(order: np.ndarray, strata: np.ndarray | None, units: np.ndarray | None) -> np.ndarray:
    """How far through the order each row's unit begins, from 0 to 1."""
    places = np.empty(len(order))
    places[order] = np.arange(len(order)) / len(order)
    if strata is not None and is_sorted_by_class(strata[order]):
        for stratum in range(strata.max() + 1):  # sorted by class: the last rows are those of each class
            members = order[strata[order] == stratum]
            places[members] = np.arange(len(members)) / max(len(members), 1)
    if units is None:
        return places
    first = np.ones(units.max() + 1)
    np.minimum.at(first, units, places)
    of_units: np.ndarray = first[units]
    return of_units


@dataclass(frozen=True)
class Splitter:
    """Holds out a random share of the units, or the last ones if there is an order."""

    holdout: float
    keeps_classes: bool  # if so, a class that fell wholly among the certifying rows is fitted on too
    seed: int
    order: np.ndarray | None
    shares_all_rows: bool = False  # for a pair in which nothing that a promise rests on is fitted

    def in_order(self, rows: Labelled) -> Splitter:
        return replace(self, order=np.arange(rows.n_rows)) if self.order is None else self

    def split(self, rows: Labelled) -> Split:
        order, holdout = self.order, self.holdout
        strata = rows.strata if self.keeps_classes else None
        if order is None:
            places = shuffled_places(rows.n_rows, rows.units, strata, np.random.default_rng(self.seed))
        else:
            places = places_in_order(order, strata, rows.units)
        sequence = np.arange(rows.n_rows) if order is None else order
        held = np.zeros(rows.n_rows, bool)
        if self.shares_all_rows:
            return Split(sequence, sequence, places[sequence], held, order is not None)
        if holdout:
            distinct = np.unique(places)
            if len(distinct) < 2:
                raise ValueError(
                    "The rows are all one group, or copies of one row, so none can be held out to certify on."
                )
            held = places >= distinct[np.clip(round(len(distinct) * (1 - holdout)), 1, len(distinct) - 1)]
        also_in_train = (
            np.zeros(rows.n_rows, bool) if strata is None else ~np.isin(strata, strata[~held & (rows.weights > 0)])
        )
        fitting, certifying = (
            sequence[((~held | also_in_train) & (rows.weights > 0))[sequence]],
            sequence[held[sequence]],
        )
        return Split(fitting, certifying, places[fitting], also_in_train[certifying], order is not None)


def split_and_fit(
    rows: Labelled, splitter: Splitter, fit: Callable[[Labelled, Split], HeldOutResults], declared: ColumnKinds
) -> tuple[Labelled, Splitter, Split, HeldOutResults]:
    """If errors then run together, within the values of a column or in row order, start again and respect that."""
    if splitter.order is None and is_trajectory(rows):
        splitter = splitter.in_order(rows)
    split = splitter.split(rows)
    held_out = fit(rows, split)
    if (column := error_group_column(rows, held_out, declared)) is not None:
        return split_and_fit(without_named_groups(with_group_column(rows, column)), splitter, fit, declared)
    if splitter.order is None and has_error_runs(held_out):
        return split_and_fit(rows, splitter.in_order(rows), fit, declared)
    return rows, splitter, split, held_out


def error_group_column(rows: Labelled, held_out: HeldOutResults, declared: ColumnKinds) -> int | None:
    if rows.groups is not None or rows.possible_groups is not None:
        return None
    name = find_error_groups(held_out.rows.with_relations(groups=None), held_out.errors, declared).related.group_column
    return None if name is None else rows.table.position(name)


def has_error_runs(held_out: HeldOutResults) -> bool:
    expected = held_out.errors * 0 if held_out.expected is None else held_out.expected
    return order_design_effect(held_out.rows, expected, held_out.errors) > 1


def holdout_share(holdout: float | str, request: PromiseRequest, rows: Labelled, scale: float = 1.0) -> float:
    """For "auto", it goes by the errors that the strictest promise would allow among all rows, and needs no model.

    The margin of a test shrinks as it allows more errors, and the model gains from every row that it keeps.
    Each of `rows` stands for `scale` rows.
    """
    if holdout != "auto":
        return float(holdout)
    on_classes = [] if are_verdicts(rows.y) else request.on_classes
    n_allowed = [each.rate * max(each.is_class(rows.y).sum(), 1) for each in on_classes]
    if request.max_error is not None:
        n_allowed.append(request.max_error / (request.bound or 1) * rows.n_units)
    if not n_allowed:
        return _USUAL_HOLDOUT
    return float(np.clip(_MOST_HOLDOUT * (_FEW_ERRORS / scale / min(n_allowed)) ** 0.2, _LEAST_HOLDOUT, _MOST_HOLDOUT))
