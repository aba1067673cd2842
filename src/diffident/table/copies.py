"""Finding rows that are copies of each other."""

import numpy as np

from diffident.table.encoder import Layout
from diffident.table.hashing import hash_each, hash_rows, sum_between
from diffident.table.kinds import INPUT_KINDS, NUMBER
from diffident.table.source import Table
from diffident.table.zones import UTC

_FEW_VALUES = 100
# Repeats are taken as chance where the columns alone would give this share of rows a twin.
_CHANCE_TWINS = 0.05


def row_keys(table: Table, layout: Layout, zone: str = UTC) -> np.ndarray:
    """A 64-bit hash of each row, over the columns that a model reads: identifiers do not count."""
    if not layout.kinds:
        matrix = table.sparse_rows()
        mixed = hash_each(matrix.data.astype(np.float64), matrix.indices) * (matrix.data != 0)
        return sum_between(mixed, matrix.indptr)
    positions = layout.locate(table)
    keys = np.zeros(table.n_rows, np.uint64)
    numbers = np.array(layout.of_kind(NUMBER), int)
    for rows, block in table.number_chunks(positions[numbers], keep_float32=True):
        wide = np.add(block, 0.0, dtype=np.float64)  # adding 0 turns -0.0 into 0.0
        keys[rows] = hash_rows(wide.view(np.uint64), numbers[None])
    for column in layout.of_kind(*INPUT_KINDS.keys() - {NUMBER}):
        cells = INPUT_KINDS[layout.kinds[column]].keys(table, int(positions[column]), zone)
        keys += hash_each(cells, np.array([column]))
    return keys


def find_copies(table: Table, layout: Layout, keys: np.ndarray) -> np.ndarray | None:
    """A code per row that copies share; None if there are none, or if repeats are to be expected."""
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    if len(first) == len(keys) or repeats_are_expected(table, layout, first):
        return None
    return codes


def repeats_are_expected(table: Table, layout: Layout, distinct_rows: np.ndarray) -> bool:
    """Whether the columns have so few values that independent rows would often agree in all."""
    n_distinct = len(distinct_rows)
    if not layout.kinds:
        n_values = len(np.unique(table.sparse_rows().data[:100_000])) + 1
        return n_values <= _FEW_VALUES and n_distinct > _CHANCE_TWINS * float(n_values) ** min(layout.n_columns, 64)
    positions = layout.locate(table)
    twins, n_measured = float(n_distinct), 0
    for column in layout.of_kind(*INPUT_KINDS):
        kind, position = INPUT_KINDS[layout.kinds[column]], int(positions[column])
        distinct, counts = np.unique(kind.keys(table, position)[distinct_rows], return_counts=True)
        agreement = np.sum(counts * (counts - 1.0)) / max(n_distinct * (n_distinct - 1), 1)
        is_countable = len(distinct) <= _FEW_VALUES or kind.is_countable(distinct)
        twins *= max(agreement, 1 / len(distinct)) if is_countable else agreement
        # Among very few distinct rows every column looks few-valued. Measurements show by their many digits.
        if len(distinct) == n_distinct and (numbers := kind.measurements(table, position)) is not None:
            fractions = np.modf(numbers[distinct_rows[:_FEW_VALUES]])[0]
            n_measured += int(np.any(np.abs(fractions - fractions.round(2)) > 1e-5, axis=0).sum())
        if twins < _CHANCE_TWINS or n_measured >= 2:
            return False
    return True
