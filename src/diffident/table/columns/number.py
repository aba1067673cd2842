"""Columns of numbers."""

import numpy as np

from diffident.table.cells import MISSING_WORDS, is_missing, is_number
from diffident.table.columns import ColumnEncoder, ColumnSample, column_kind
from diffident.table.source import Table
from diffident.table.zones import UTC


@column_kind
class NumberEncoder(ColumnEncoder):
    """A model holds none of these. A table may have thousands of such columns, so they are read in blocks."""

    kind, order = "number", 0

    @classmethod
    def detect(cls, sample: ColumnSample) -> bool:
        table, column = sample.table, sample.column
        return bool(table.is_numeric[column]) or (not table.is_categorical(column) and _mostly_numbers(sample.values))

    @classmethod
    def keys(cls, table: Table, column: int, zone: str = UTC) -> np.ndarray:
        return table.numbers(column)

    @classmethod
    def is_countable(cls, distinct_keys: np.ndarray) -> bool:
        is_dense = distinct_keys[-1] < distinct_keys[0] + 2 * len(distinct_keys)
        return bool(is_dense and np.all(distinct_keys == np.floor(distinct_keys)))

    @classmethod
    def measurements(cls, table: Table, column: int) -> np.ndarray:
        return table.numbers(column)[:, None]


def _mostly_numbers(values: np.ndarray) -> bool:
    """Whether objects are numbers but for a stray cell, which is then reported when they are read."""
    sample = values[:: max(1, len(values) // 2000)]
    if values.dtype.kind == "M" or set(map(type, sample)) <= {str, type(None)}:
        return False
    present = [value for value in sample if not is_missing(value)]
    present = [value for value in present if not (isinstance(value, str) and value.lower() in MISSING_WORDS)]
    if not present or not all(is_number(value) or isinstance(value, str) for value in present):
        return False
    return bool(np.mean([is_number(value) for value in present]) >= 0.95)
