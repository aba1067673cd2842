"""The rows that an estimator learns from, gathered from the arguments of `fit`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict, Unpack

import numpy as np

from diffident.table.cells import factorize_texts, is_number
from diffident.table.copies import find_copies, row_keys
from diffident.table.encoder import Layout
from diffident.table.kinds import ColumnKinds, find_kinds
from diffident.table.labels import as_values, is_present, row_weights
from diffident.table.source import Table
from diffident.table.splits import group_codes, join_units


@dataclass(frozen=True)
class Related:
    """The relations between rows that were found without being declared."""

    n_near_copies: int = 0
    stamps: tuple[str, ...] = ()  # columns, such as a load date, in which alone copies differ
    group_column: str | None = None
    n_groups: int = 0


class _Relations(TypedDict, total=False):
    weights: np.ndarray
    groups: np.ndarray | None
    near_copies: np.ndarray | None
    possible_groups: np.ndarray | None
    related: Related


@dataclass
class Labelled:
    """The rows that have a label and some weight."""

    table: Table
    layout: Layout
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    positions: np.ndarray  # among the rows given
    near_copies: np.ndarray | None = None  # a code per row
    possible_groups: np.ndarray | None = None  # held out together, but their column remains an input
    related: Related = Related()

    @classmethod
    def gather(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        kinds: ColumnKinds = None,
        layout: Layout | None = None,
    ) -> Labelled:
        """`layout` is that of an earlier fit, if the columns are to be read as they were then."""
        table = Table.of(X)
        n_rows = table.n_rows
        y, weights = as_values(y, "y", n_rows), row_weights(sample_weight, n_rows)
        layout = layout or Layout(table.names, find_kinds(table, kinds), table.n_columns)
        given = cls(table, layout, y, weights, group_codes(groups, n_rows), np.arange(n_rows))
        usable = is_present(y) & (weights > 0)
        if not usable.any():
            raise ValueError("No row has a label: y is NaN or empty in every row that has weight.")
        _ = given.keys  # reads every cell now, so that a bad one is reported at its own row
        rows = given.take(np.flatnonzero(usable))
        if rows.y.dtype == object and all(map(is_number, rows.y.ravel())):
            rows.y = np.array(rows.y.tolist())  # gaps made them objects, which scikit-learn would refuse
        return rows

    def take(self, rows: np.ndarray) -> Labelled:
        if len(rows) == self.n_rows and np.array_equal(rows, np.arange(self.n_rows)):
            return self
        groups, near_copies, possible_groups = (
            None if codes is None else codes[rows] for codes in (self.groups, self.near_copies, self.possible_groups)
        )
        given = self.table.take(rows), self.layout, self.y[rows], self.weights[rows], groups, self.positions[rows]
        part = Labelled(*given, near_copies, possible_groups, self.related)
        part.keys = self.keys[rows]
        return part

    def with_relations(self, **changed: Unpack[_Relations]) -> Labelled:
        """The same rows with other groups, near copies or weights. What was worked out from their cells is kept."""
        rows = replace(self, **changed)
        rows.keys, rows.strata, rows.exact_copies = self.keys, self.strata, self.exact_copies
        return rows

    def unweighted(self) -> Labelled:
        """Weights steer a predictor. Its errors are expected, and promised, row for row."""
        return self.with_relations(weights=np.ones(self.n_rows))

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @cached_property
    def keys(self) -> np.ndarray:
        return row_keys(self.table, self.layout)

    @cached_property
    def strata(self) -> np.ndarray | None:
        """A code for each class, if `y` is one column of values that mostly recur."""
        if self.y.size != self.n_rows or (self.y.dtype.kind == "f" and np.any(self.y != np.round(self.y))):
            return None
        codes, texts = factorize_texts(self.y.ravel())
        return codes if len(texts) <= max(self.n_rows / 3, 20) else None

    @cached_property
    def exact_copies(self) -> np.ndarray | None:
        return find_copies(self.table, self.layout, self.keys)

    @cached_property
    def copies(self) -> np.ndarray | None:
        return join_units(self.exact_copies, self.near_copies)

    @property
    def any_groups(self) -> np.ndarray | None:
        return self.possible_groups if self.groups is None else self.groups

    @cached_property
    def units(self) -> np.ndarray | None:
        """A code for each set of rows that must stay on one side of a split: copies and groups."""
        return join_units(self.copies, self.groups, self.possible_groups)

    @property
    def n_units(self) -> int:
        return self.n_rows if self.units is None else len(np.unique(self.units))
