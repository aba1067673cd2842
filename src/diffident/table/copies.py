"""Finding rows that are copies of each other."""

import numpy as np

from diffident.core.compiled import kernel
from diffident.table.clocks import read_clock_times
from diffident.table.dates import read_dates
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, CLOCK, DATE, INPUT_KINDS, NUMBER, TAGS, TEXT, VECTOR
from diffident.table.source import Table
from diffident.table.tags import read_tags
from diffident.table.vectors import read_vectors
from diffident.table.vocabulary import digest
from diffident.table.zones import UTC

_FEW_VALUES = 100
_CELLS_AT_ONCE = 1 << 19
# Repeats are taken as chance where the columns alone would give this share of rows a twin.
_CHANCE_TWINS = 0.05


@kernel
def _scrambled(bits: np.uint64, column: int) -> np.uint64:
    """Differently in each column, so that sums over a row rarely agree."""
    mixed = bits + np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


@kernel
def _sum_scrambled(bits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Per row. `columns` is one line for all rows, or a line for each."""
    sums = np.empty(len(bits), np.uint64)
    for i in range(len(bits)):
        total, line = np.uint64(0), columns[i if len(columns) > 1 else 0]
        for j in range(bits.shape[1]):
            total += _scrambled(bits[i, j], line[j])
        sums[i] = total
    return sums


def _mix(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit value in its column."""
    bits = np.array(values).view(np.uint64)
    return _sum_scrambled(bits.reshape(-1, 1), np.array(columns, np.int64).reshape(-1, 1))


def row_keys(table: Table, layout: Layout, zone: str = UTC) -> np.ndarray:
    """A 64-bit hash of each row, over the columns that a model reads: identifiers do not count."""
    if not layout.kinds:
        matrix = table.sparse_rows()
        mixed = _mix(matrix.data.astype(np.float64), matrix.indices) * (matrix.data != 0)
        return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])[matrix.indptr])
    positions = layout.locate(table)
    keys = np.zeros(table.n_rows, np.uint64)
    numbers = np.array(layout.of_kind(NUMBER), int)
    for rows, block in table.number_chunks(positions[numbers], keep_float32=True):
        wide = np.add(block, 0.0, dtype=np.float64)  # adding 0 turns -0.0 into 0.0
        keys[rows] = _sum_scrambled(wide.view(np.uint64), numbers[None])
    for column in layout.of_kind(CATEGORY, TEXT):
        codes, texts = table.texts(positions[column])
        keys += _mix(np.array([digest(text) for text in texts]), np.array([column]))[codes]
    for column in layout.of_kind(DATE):
        keys += _mix(read_dates(table, positions[column], True, zone)[0], np.array([column]))
    for column in layout.of_kind(*_CELL_KEYS):
        keys += _mix(_CELL_KEYS[layout.kinds[column]](table, int(positions[column])), np.array([column]))
    return keys


def _clock_keys(table: Table, column: int) -> np.ndarray:
    return np.nan_to_num(read_clock_times(table, column), nan=-1).astype(np.int64)


def _vector_keys(table: Table, column: int) -> np.ndarray:
    """Missing components add nothing, so a missing vector has one key, whatever else is in the batch."""
    vectors = read_vectors(table, column)
    keys, step = np.zeros(len(vectors), np.uint64), _CELLS_AT_ONCE // max(vectors.shape[1], 1) + 1
    for start in range(0, len(vectors), step):
        block = np.add(vectors[start : start + step], 0.0, dtype=np.float64)
        mixed = _mix(block.ravel(), np.tile(np.arange(block.shape[1]), len(block))).reshape(block.shape)
        keys[start : start + step] = mixed.sum(axis=1, where=block == block)
    return keys


def _tag_keys(table: Table, column: int) -> np.ndarray:
    sets = read_tags(table, column)
    digests = np.array([digest(tag) for tag in sets.tags], np.int64)
    return np.diff(np.append(0, np.cumsum(digests[sets.members.indices]))[sets.members.indptr])


_CELL_KEYS = {CLOCK: _clock_keys, VECTOR: _vector_keys, TAGS: _tag_keys}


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
        kind, position = layout.kinds[column], int(positions[column])
        is_number = kind == NUMBER
        if kind in _CELL_KEYS:
            values = _CELL_KEYS[kind](table, position)
        else:
            values = table.numbers(position) if is_number else table.texts(position)[0]
        distinct, counts = np.unique(values[distinct_rows], return_counts=True)
        agreement = np.sum(counts * (counts - 1.0)) / max(n_distinct * (n_distinct - 1), 1)
        countable = kind in (CATEGORY, TAGS) or (
            is_number and distinct[-1] < distinct[0] + 2 * len(distinct) and np.all(distinct == np.floor(distinct))
        )
        twins *= max(agreement, 1 / len(distinct)) if countable or len(distinct) <= _FEW_VALUES else agreement
        # Among very few distinct rows every column looks few-valued. Measurements show by their many digits.
        if kind in (NUMBER, VECTOR) and len(distinct) == n_distinct:
            numbers = distinct[:, None] if is_number else read_vectors(table, position)[distinct_rows[:_FEW_VALUES]]
            fractions = np.modf(numbers)[0]
            n_measured += int(np.any(np.abs(fractions - fractions.round(2)) > 1e-5, axis=0).sum())
        if twins < _CHANCE_TWINS or n_measured >= 2:
            return False
    return True
