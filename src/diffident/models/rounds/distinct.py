"""Finding the rows that need one answer between them."""

from typing import NamedTuple

import numpy as np

from diffident.table.copies import repeats_are_expected, row_keys
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, TEXT
from diffident.table.source import Table


class Distinct(NamedTuple):
    first: np.ndarray  # the first row of each set of copies, in rising order
    of_rows: np.ndarray  # each row's position in `first`

    @classmethod
    def of(cls, table: Table, layout: Layout) -> Distinct:
        """Copies may differ in an identifier, unless the other columns say so little that rows agree by chance."""

        def reading(*unread: str) -> Layout:
            kinds = [CATEGORY if kind in unread else kind for kind in layout.kinds]
            return Layout(layout.names, kinds, layout.n_columns)

        found = cls._by(row_keys(table, reading(IGNORE)))  # the labeller sees what the model is told to ignore
        if len(found.first) == table.n_rows or not layout.of_kind(IDENTIFIER) or layout.of_kind(TEXT):
            return found
        if repeats_are_expected(table, reading(IGNORE), found.first):
            return cls._by(row_keys(table, reading(IGNORE, IDENTIFIER)))
        return found

    @classmethod
    def _by(cls, keys: np.ndarray) -> Distinct:
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        ordered = np.sort(first)
        return cls(ordered, np.searchsorted(ordered, first)[codes])
