"""A column whose kind is still to be found."""

import itertools
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from diffident.table.lists import SAMPLED_LISTS, as_list, hold_numbers, is_container, is_gap, is_nested, spell_lists
from diffident.table.source import Table


class NestedDataError(ValueError, TypeError):
    """Bad input, like any other; scikit-learn's conventions ask for a TypeError."""


class ColumnSample:
    """Each view of the cells is worked out once, for all the kinds that look at it."""

    def __init__(self, table: Table, column: int, reads_lists: bool) -> None:
        """Without `reads_lists`, lists and records count as their text."""
        self.table, self.column, self.reads_lists = table, column, reads_lists

    @property
    def are_documents(self) -> bool:
        """Bare strings are texts in any notation, JSON too."""
        return self.table.n_columns == 1 and not self.table.names

    @property
    def values(self) -> np.ndarray:
        """Empty if any cell is a list or a record."""
        return self._values if self._containers is None else np.empty(0, object)

    @property
    def texts(self) -> list[str]:
        """The distinct ones; empty if any cell is a list or a record."""
        return self.table.texts(self.column)[1] if self._containers is None else []

    @cached_property
    def lists(self) -> list[object] | None:
        """The first lists that have items, as objects or spelled as text. None unless it is a column of lists."""
        if (cells := self._containers) is None:
            cells = self.texts
            if not (self.reads_lists and spell_lists(cells)) or (self.are_documents and not hold_numbers(cells)):
                return None
        filled = (cell for cell in cells if not is_gap(cell) and as_list(cell) != [])
        sample = list(itertools.islice(filled, SAMPLED_LISTS))
        for cell in filter(is_nested, sample):
            raise NestedDataError(
                f"Column {self.table.name(self.column)!r} has nested data, such as {str(cell)[:60]!r}. A cell of this "
                "argument must be a string, a number, a date, or a flat list of strings or numbers. Give each field a "
                'column of its own, or declare the column\'s kind as "text" or "ignore".'
            )
        return sample

    @cached_property
    def _values(self) -> np.ndarray:
        return self.table.values(self.column)

    @cached_property
    def _containers(self) -> Iterable[object] | None:
        if not self.reads_lists:
            return None
        if (series := self.table.nested_series(self.column)) is not None:
            starts = range(0, len(series), SAMPLED_LISTS)
            return (cell for start in starts for cell in series[start : start + SAMPLED_LISTS].to_list())
        types = set(filter(is_container, set(map(type, self._values)))) if self._values.dtype == object else None
        return (cell for cell in self._values if type(cell) in types) if types else None
