"""Conditions on the user's own columns: which rows meet them, and how they read."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffident.monitor.bins import BinnedColumn, read_columns, word_members
from diffident.table.encoder import Layout
from diffident.table.kinds import IGNORE, TEXT
from diffident.table.source import Table


class Condition(NamedTuple):
    column: BinnedColumn
    test: str  # "<=", ">", "is", "is not", "contains" or "lacks"
    values: tuple[Any, ...]  # a cut, a word or some categories; none for a gap among numbers

    def __str__(self) -> str:
        name, test = self.column.name, self.test
        if test in ("<=", ">"):
            return f"{name} {test} {self.column.shown(self.values[0])}"
        return f"{name} {test} {' or '.join(repr(text) if text else 'missing' for text in self.values or [''])}"

    def holds(self, cells: Any) -> np.ndarray:
        """`cells` is the column as `read_columns` gives it."""
        if self.test in ("<=", ">"):
            return cells <= self.values[0] if self.test == "<=" else cells > self.values[0]
        if self.column.kind == TEXT:
            found = word_members(cells[1], self.values, 0, 1).toarray()[cells[0], 0] > 0
        else:
            found = np.array([text in self.values for text in cells[1]])[cells[0]] if self.values else np.isnan(cells)
        return ~found if self.test in ("is not", "lacks") else found


def rows_meeting(table: Table, layout: Layout, conditions: tuple[Condition, ...]) -> np.ndarray:
    positions = [condition.column.position for condition in conditions]
    layout = replace(layout, kinds=[kind if at in positions else IGNORE for at, kind in enumerate(layout.kinds)])
    return np.logical_and.reduce(
        list(map(Condition.holds, conditions, read_columns(table, layout, positions), strict=True))
    )


def in_words(conditions: tuple[Condition, ...]) -> str:
    """With the two ends of a range written as one."""
    parts: dict[Any, str] = {}
    for condition in sorted(conditions, key=lambda each: (each.column.position, each.test)):
        key = condition.column.position if condition.test in ("<=", ">") else str(condition)
        is_range = key in parts and condition.test == ">"
        parts[key] = f"{condition.column.shown(condition.values[0])} < {parts[key]}" if is_range else str(condition)
    return " and ".join(parts.values())
