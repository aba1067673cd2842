"""Columns in which each cell is a list of as many numbers, such as an embedding."""

from dataclasses import dataclass
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np

from diffident.core.stored_types import stored
from diffident.table.cells import CellError, as_number
from diffident.table.columns import ColumnEncoder, ColumnSample, column_kind
from diffident.table.hashing import hash_each
from diffident.table.lists import as_list, hold_numbers, is_gap
from diffident.table.source import Table
from diffident.table.zones import UTC

_CELLS_AT_ONCE = 1 << 19
_NO_VECTOR = "where a list of numbers is due. Write it in full like [0.1, 0.2], or leave it empty."


@column_kind
@stored("VectorEncoder", "width")
@dataclass
class VectorEncoder(ColumnEncoder):
    width: int  # 0 if the column had no vector
    kind, order = "vector", 50

    @classmethod
    def detect(cls, sample: ColumnSample) -> bool:
        return sample.lists is not None and hold_numbers(sample.lists)

    @classmethod
    def keys(cls, table: Table, column: int, zone: str = UTC) -> np.ndarray:
        """Missing components add nothing, so a missing vector has one key, whatever else is in the batch."""
        vectors = read_vectors(table, column)
        keys, step = np.zeros(len(vectors), np.uint64), _CELLS_AT_ONCE // max(vectors.shape[1], 1) + 1
        for start in range(0, len(vectors), step):
            block = np.add(vectors[start : start + step], 0.0, dtype=np.float64)
            hashes = hash_each(block.ravel(), np.tile(np.arange(block.shape[1]), len(block))).reshape(block.shape)
            keys[start : start + step] = hashes.sum(axis=1, where=block == block)
        return keys

    @classmethod
    def measurements(cls, table: Table, column: int) -> np.ndarray:
        return read_vectors(table, column)

    @classmethod
    def fit(cls, table: Table, column: int, most_terms: int) -> Self:
        return cls(read_vectors(table, column).shape[1])

    @property
    def n_numbers(self) -> int:
        return self.width

    def read(self, table: Table, column: int) -> np.ndarray:
        return read_vectors(table, column, self.width)


def read_vectors(table: Table, column: int, width: int | None = None) -> np.ndarray:
    """Rows by components, as floats. A missing or empty list is a row of NaN.

    Without `width`, the commonest length is due; it is 0 if every cell is missing.
    """
    try:
        vectors = table.parsed(column, _parse)
        if width in (None, vectors.shape[1]):
            return vectors
    except CellError:
        if width is None:
            raise
    return _stacked(table, column, *_flattened(table, column), width)  # blames the cells that differ from `width`


def _parse(table: Table, column: int) -> np.ndarray:
    return _stacked(table, column, *_flattened(table, column), None)


def _stacked(table: Table, column: int, values: np.ndarray, lengths: np.ndarray, width: int | None) -> np.ndarray:
    present, advice = lengths > 0, "Correct it, or leave it empty."
    if width is None:
        width = int(np.bincount(lengths[present], minlength=1).argmax())
        advice = "Make the vectors equally long. If the lists hold labels, declare the column's kind as tags."
    if (is_other := present & (lengths != width)).any():
        row = int(is_other.argmax())
        cell = values[lengths[:row].sum() :][: lengths[row]].tolist()
        raise CellError(
            table.name(column), row, cell, f"a vector of length {lengths[row]} where {width} is due. {advice}"
        )
    if present.all():
        return values.reshape(len(lengths), width)
    vectors = np.full((len(lengths), width), np.nan, values.dtype)
    vectors[present] = values.reshape(present.sum(), width)
    return vectors


def _flattened(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """All components end to end, and the length of each cell."""
    series = table.nested_series(column)
    if series is not None and isinstance(series.dtype, nw.List | nw.Array) and series.dtype.inner.is_numeric():
        from pyarrow import compute  # only tables with vectors pay for the import

        lists = series.to_arrow()
        values = compute.list_flatten(lists).to_numpy(zero_copy_only=False)
        if values.dtype.kind in "iuf":
            lengths = compute.list_value_length(lists).fill_null(0).to_numpy().astype(np.intp)
            return values if values.dtype == np.float32 else values.astype(np.float64, copy=False), lengths
    vectors = []
    for row, cell in enumerate(table.values(column)):
        try:
            vectors.append(_as_vector(cell))
        except ValueError, OverflowError:
            raise CellError(table.name(column), row, cell, _NO_VECTOR) from None
    values = np.concatenate(vectors)
    return values if values.dtype == np.float32 else values.astype(np.float64), np.array(list(map(len, vectors)))


def _as_vector(cell: object) -> np.ndarray:
    if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "biuf":
        return cell
    if is_gap(cell):
        return np.empty(0, np.float32)
    if isinstance(cell, set | frozenset) or (items := as_list(cell)) is None:
        raise ValueError(cell)
    if set(map(type, items)) <= {float, int}:
        return np.array(items, np.float64)
    return np.array([as_number(item) for item in items])
