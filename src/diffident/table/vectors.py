"""Columns in which each cell is a list of as many numbers, such as an embedding."""

import narwhals.stable.v2 as nw
import numpy as np

from diffident.table.cells import CellError, as_number
from diffident.table.lists import as_list, is_gap
from diffident.table.source import Table

_NO_VECTOR = "where a list of numbers is due. Write it in full like [0.1, 0.2], or leave it empty."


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
