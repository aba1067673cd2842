"""Telling whether two tables are the very same, for code that may read anything in them."""

import hashlib
import pickle
from collections.abc import Iterator

from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from diffident.table.source import Table

_FEW_ROWS = 16


def exact_digest(table: Table) -> bytes:
    """Unlike `row_keys`, it forgives no spelling, and counts identifiers, types, the index and the order."""
    summed = hashlib.sha256()
    for part in _parts(table):
        summed.update(pickle.dumps(part, 5, buffer_callback=lambda buffer: summed.update(buffer.raw())))
    return summed.digest()


def _parts(table: Table) -> Iterator[object]:
    """A pickle of the whole would hold what its library has cached, and for Arrow all that it was sliced from."""
    if is_pandas_dataframe(given := table.as_given()) or is_pandas_series(given):
        yield given.index.to_numpy()
    if table.is_sparse:
        yield table.matrix.shape, table.matrix.data, table.matrix.indices, table.matrix.indptr
    elif is_pandas_dataframe(given) and table.n_rows <= _FEW_ROWS:  # taking it apart costs more than answering it
        yield given.columns.tolist(), given.to_numpy(object).tolist()
    elif table.frame is None:
        yield table.matrix
    else:
        for at, series in enumerate(table.frame.iter_columns()):
            is_rounded = series.dtype.is_integer() and series.null_count()  # as an array, gaps make them floats
            read = table.instants if table.zone(at) else table.values  # a clock shows one hour twice in autumn
            yield series.name, repr(series.dtype), series.to_list() if is_rounded else read(at)
