"""One view of arrays, sparse matrices and data frames."""

import copy
import difflib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol, Self, cast

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_polars, is_pandas_dataframe, is_polars_dataframe
from scipy import sparse
from sklearn.utils import check_array

from diffident.table.cells import CellError, as_number, as_text, factorize, factorize_texts, loose_index, loosely
from diffident.table.corpus import Corpus
from diffident.table.inputs import Inputs

MAX_COLUMNS = 100_000
_CELLS_PER_CHUNK = 1 << 19
_MOST_CELLS_KEPT = 1 << 22  # of a frame
_FEW_ROWS = 8
_LARGE_PART = 0.15  # from this share of a table on, its texts are cut into words once for all parts
_PLAIN_NUMBERS = {int, float, bool}


def find_column(name: str, names: Sequence[str]) -> int:
    """The position of `name`, forgiving letter case and spaces; ValueError if it is absent."""
    return find_columns([name], names)[0]


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    exact = {name: position for position, name in enumerate(names)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    claimed = set(wanted)
    loose = {key: at for key, at in loose_index(names).items() if names[at] not in claimed}
    positions = [exact.get(name, loose.get(loosely(name), -1)) for name in wanted]
    absent = [name for name, position in zip(wanted, positions, strict=True) if position < 0]
    if absent:
        spare = [name for name in names if name not in claimed]
        near = difflib.get_close_matches(absent[0], spare, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"The columns are {quoted(names)}."
        raise ValueError(f"There is no column {quoted(absent)}. {hint}")
    return positions


def quoted(values: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"


def _as_array(X: Any) -> np.ndarray:
    """`np.asarray`, except that numbers beside strings stay numbers."""
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    if isinstance(X, list | tuple) and X and isinstance(X[0], str):
        return np.array(X, dtype=object)  # a fixed-width array would pad to the longest text
    array = np.asarray(X)
    return np.array(X, dtype=object) if array.dtype.kind == "U" else array


def series_values(series: nw.Series[Any]) -> np.ndarray:
    """Numbers with NaN, datetime64 with NaT, or objects."""
    dtype = series.dtype
    if dtype == nw.Duration:
        return series.to_numpy() / np.timedelta64(1, "s")
    if dtype == nw.Datetime and getattr(dtype, "time_zone", None):
        series = series.dt.replace_time_zone(None)  # by the clock of its own zone
    if dtype in (nw.Datetime, nw.Date):
        return series.cast(nw.Datetime("us")).to_numpy()
    if dtype.is_numeric():
        values = series.to_numpy()
        if values.dtype != object:
            return values
    return np.fromiter(series.to_list(), object, len(series))


def _cells_of_few_rows(X: Any) -> tuple[list[Any], np.ndarray] | None:
    """The names and cells of a frame so short that taking it apart by column would cost more than answering it."""
    if is_pandas_dataframe(X) and 0 < len(X) <= _FEW_ROWS:
        names, cells = X.columns.tolist(), X.to_numpy()
    elif is_polars_dataframe(X) and 0 < len(X) <= _FEW_ROWS:
        names, cells = X.columns, np.fromiter(itertools.chain(*X.rows()), object).reshape(X.shape)
    else:
        return None
    return (names, cells) if 0 < len(set(names)) == len(names) else None


class _ByRow(Protocol):
    def __getitem__(self, rows: np.ndarray, /) -> Self: ...


class _Encoder(Protocol):
    def transform(self, table: Table, owner: str, /) -> Inputs: ...


class Table:
    """`X` as columns, without copying it. One text or series counts as a table of one column."""

    matrix: Any = None
    is_sparse = False
    n_rows: int
    n_columns: int
    _encoded: tuple[_Encoder, Inputs] | None = None
    _rows: np.ndarray | None = None  # of `frame` or `matrix`, if not all
    _cells: np.ndarray | None = None
    _whole: Table | None = None  # that `_rows` were taken from

    def __init__(self, X: Any) -> None:
        self._given = X
        self._memos: dict[str, dict[str, np.ndarray]] = {}
        self._blocks: dict[tuple[int, ...], list[tuple[slice, np.ndarray]]] = {}
        self._texts: dict[int, tuple[np.ndarray, list[str]]] = {}
        self._kept: dict[int, np.ndarray] = {}  # which of the whole table's texts these are
        self._corpora: dict[int, Corpus] = {}
        self._parsed: dict[tuple[int, object], _ByRow] = {}
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
            self.matrix, self.names = X, None
            self.n_rows, self.n_columns = X.shape
            self._cells = X if len(X) <= _FEW_ROWS else None
        elif few := _cells_of_few_rows(X):
            self.names, self._cells = few[0] if set(map(type, few[0])) == {str} else None, few[1]
            self.n_rows, self.n_columns = self._cells.shape
        else:
            self._open(X)
        if self.n_columns > MAX_COLUMNS and not self.is_sparse:
            raise ValueError(f"X has {self.n_columns:,} columns; past {MAX_COLUMNS:,}, pass a sparse matrix.")

    @cached_property
    def frame(self) -> nw.DataFrame[Any] | None:
        return None if self.matrix is not None else nw.from_native(self._given, eager_only=True)

    def _open(self, X: Any) -> None:
        native = X if isinstance(X, np.ndarray) else nw.from_native(X, allow_series=True, pass_through=True)
        if isinstance(native, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Call X.collect() first.")
        if isinstance(native, nw.DataFrame):
            self.frame = native
            self.n_rows, self.n_columns = native.shape
            if not self.n_rows or not self.n_columns:
                raise ValueError(f"X has {self.n_rows} rows and {self.n_columns} columns; it needs one of each.")
        else:
            if not sparse.issparse(X):
                X = series_values(native) if isinstance(native, nw.Series) else _as_array(X)
                if X.ndim == 1 and X.dtype.kind in "OUT":
                    X = X[:, None]
                elif X.ndim > 2:  # images, for an estimator that takes them
                    X = X.reshape(len(X), -1)
            self.matrix = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
            self.n_rows, self.n_columns = self.matrix.shape
            self.is_sparse = sparse.issparse(self.matrix)

    @classmethod
    def of(cls, X: Any) -> Table:
        return X if isinstance(X, Table) else cls(X)

    def take(self, rows: np.ndarray) -> Table:
        """Some rows by position. Dense ones are not copied: they are gathered in chunks as they are read."""
        if self.is_sparse:
            return Table(take_rows(self._given, rows))
        part = copy.copy(self)
        part._rows, part.n_rows = rows if self._rows is None else self._rows[rows], len(rows)
        part._whole, part._kept, part._parsed = self._whole or self, {}, {}
        part._texts, part._corpora, part._blocks, part._cells, part._encoded = {}, {}, {}, None, None
        return part

    def as_given(self) -> Any:
        """These rows in the type that `X` came in, for estimators from other libraries."""
        return self._given if self._rows is None else take_rows(self._given, self._rows)

    @cached_property
    def names(self) -> list[str] | None:
        """None where columns are known by position alone."""
        if self.frame is None or not all(isinstance(name, str) for name in self.frame.columns):
            return None
        return list(self.frame.columns)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def position(self, column: str | int) -> int:
        if isinstance(column, str):
            return find_column(column, self.names or [self.name(j) for j in range(self.n_columns)])
        if not 0 <= column < self.n_columns:
            raise ValueError(f"There is no column {column}: X has {self.n_columns} columns.")
        return column

    @cached_property
    def is_numeric(self) -> np.ndarray:
        """Per column, whether its type is a number type."""
        if self.frame is None:
            return np.full(self.n_columns, self.matrix.dtype.kind in "biuf")
        return np.array([dtype.is_numeric() or dtype == nw.Boolean for dtype in self.frame.schema.values()])

    def is_categorical(self, column: int) -> bool:
        return self.frame is not None and self._series(column).dtype in (nw.Categorical, nw.Enum)

    def _series(self, column: int) -> nw.Series[Any]:
        assert self.frame is not None
        return self.frame.get_column((self.names or self.frame.columns)[column])

    def values(self, column: int) -> np.ndarray:
        values = self.matrix[:, column] if self.frame is None else series_values(self._series(column))
        return values if self._rows is None else values[self._rows]

    def zone(self, column: int) -> str | None:
        """The time zone that is part of the column's type."""
        return None if self.frame is None else getattr(self._series(column).dtype, "time_zone", None)

    def instants(self, column: int) -> np.ndarray:
        """A column that has a `zone`, in UTC."""
        values = self._series(column).to_numpy().astype("datetime64[us]")  # NumPy has no zones, and is given UTC
        return values if self._rows is None else values[self._rows]

    def nested_series(self, column: int) -> nw.Series[Any] | None:
        """A column whose type is a list or a struct. `values` would make an object of every number in it."""
        if self.frame is None or not (series := self._series(column)).dtype.is_nested():
            return None
        return series if self._rows is None else series[self._rows]

    def parsed[T: _ByRow](self, column: int, parse: Callable[[Table, int], T]) -> T:
        """`parse(self, column)`, worked out once. A fold takes its rows from the whole table's result."""
        key = column, parse
        if self._whole and self._rows is not None and key in self._whole._parsed:
            return cast(T, self._whole._parsed[key][self._rows])
        if key not in self._parsed:
            self._parsed[key] = parse(self, column)
        return cast(T, self._parsed[key])

    def memo(self, key: str) -> dict[str, np.ndarray]:
        """A place for results by text, which this table shares with the whole that it is from, and all its parts."""
        return (self._whole or self)._memos.setdefault(key, {})

    def encoded(self, encoder: _Encoder, owner: str) -> Inputs:
        """`encoder.transform(self, owner)`. The latest is kept, as a predictor and its module may share an encoder."""
        if self._encoded is None or self._encoded[0] is not encoder:
            self._encoded = encoder, encoder.transform(self, owner)
        return self._encoded[1]

    def texts(self, column: int) -> tuple[np.ndarray, list[str]]:
        """A column as codes and distinct texts; missing is ""."""
        if column not in self._texts:
            if self._whole and column in self._whole._texts:  # a fold need not read its cells again
                codes, texts = self._whole._texts[column]
                self._kept[column], codes = np.unique(codes[self._rows], return_inverse=True)
                self._texts[column] = codes, [texts[at] for at in self._kept[column].tolist()]
            else:
                self._texts[column] = self._factorize(column)
        return self._texts[column]

    def corpus(self, column: int) -> Corpus:
        """The column's distinct texts, as words."""
        if column not in self._corpora:
            texts, whole = self.texts(column)[1], self._whole
            if whole and column in self._kept and self.n_rows >= _LARGE_PART * whole.n_rows:
                self._corpora[column] = whole.corpus(column).take(self._kept[column])
            else:
                self._corpora[column] = Corpus(texts)
        return self._corpora[column]

    def _factorize(self, column: int) -> tuple[np.ndarray, list[str]]:
        if self._cells is not None and all(type(cell) is str for cell in self._cells[:, column]):
            return factorize([as_text(cell) for cell in self._cells[:, column]])
        if self.frame is None or (series := self._series(column)).dtype not in (nw.String, nw.Categorical, nw.Enum):
            return factorize_texts(self.values(column))
        # The frame's own library finds the distinct values without making an object of every cell.
        native = (series if self._rows is None else series[self._rows]).to_native()
        if is_pandas_dataframe(self._given) and native.dtype != object:
            codes, distinct = native.factorize(use_na_sentinel=False)
        elif is_polars_dataframe(self._given):
            native = native.cast(str).fill_null("")
            distinct = native.unique(maintain_order=True)
            codes = native.cast(get_polars().Enum(distinct)).to_physical().to_numpy()
        else:
            return factorize_texts(self.values(column))
        merged, texts = factorize([as_text(value) for value in distinct.to_list()])
        return merged[codes], texts

    def numbers(self, column: int) -> np.ndarray:
        """A column as float64, reading text where there is any."""
        if self.is_numeric[column] and (values := self.values(column)).dtype != object:
            return values.astype(np.float64)
        codes, texts = self.texts(column)
        parsed = np.empty(len(texts))
        for code, text in enumerate(texts):
            try:
                parsed[code] = as_number(text)
            except ValueError:
                row = int(np.argmax(codes == code))
                raise CellError(self.name(column), row, text, "where a number is due.") from None
        return parsed.take(codes)

    def few_numbers(self, columns: np.ndarray) -> np.ndarray | None:
        """Columns as one float64 block, if the rows are few and the cells need no reading."""
        if self._cells is None:
            return None
        cells = self._cells.take(columns, 1)
        if cells.dtype.kind in "biuf" or (cells.dtype == object and set(map(type, cells.flat)) <= _PLAIN_NUMBERS):
            return np.ascontiguousarray(cells, np.float64)
        return None

    def number_chunks(
        self, columns: Sequence[int] | np.ndarray, *, keep_float32: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Columns as float64 blocks of rows, so that no second copy of a large table is made.

        With `keep_float32`, a large float32 table is not widened, and a block may be a view of it.
        """
        if (few := self.few_numbers(np.asarray(columns, np.intp))) is not None:
            yield slice(0, self.n_rows), few
            return
        columns = np.asarray(columns, np.intp).tolist()
        step = max(1, _CELLS_PER_CHUNK // max(1, len(columns)))
        if step < self.n_rows and (self.frame is None or self.n_rows * len(columns) > _MOST_CELLS_KEPT):
            yield from self._read_chunks(list(columns), step, keep_float32)
            return
        key = tuple(columns)  # a small table is read several times over, and frames are slow to select from
        if key not in self._blocks:
            self._blocks[key] = list(self._read_chunks(list(columns), step))
        yield from self._blocks[key]

    def _read_chunks(
        self, columns: list[int], step: int, keep_float32: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        in_bulk = bool(columns and self.is_numeric[columns].all())
        source: Any = self.matrix if self.frame is None else self.frame
        is_all = columns == list(range(self.n_columns))
        if in_bulk and not is_all and self.frame is not None:
            source = source[:, columns]
        one_by_one: list[np.ndarray] = []
        for start in range(0, self.n_rows, step):
            rows = slice(start, min(start + step, self.n_rows))
            wanted = rows if self._rows is None else self._rows[rows]
            if in_bulk and self.frame is None:
                block = source[wanted] if is_all else source[wanted].take(columns, axis=1)
            elif in_bulk:
                block = (source if step >= self.n_rows and self._rows is None else source[wanted]).to_numpy()
                in_bulk = block.dtype != object  # as with pandas' nullable types
            if not in_bulk:
                one_by_one = one_by_one or [self.numbers(column) for column in columns]
                block = np.reshape([values[rows] for values in one_by_one], (len(columns), rows.stop - start)).T
            dtype = np.float32 if keep_float32 and block.dtype == np.float32 else np.float64
            yield rows, np.require(block, dtype, ["C", "W"] if keep_float32 else ["C", "W", "O"])

    def sparse_rows(self) -> sparse.csr_array:
        if self.is_sparse:
            return sparse.csr_array(self.matrix)
        chunks = self.number_chunks(range(self.n_columns))
        return sparse.vstack([sparse.csr_array(block) for _, block in chunks], format="csr")


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Rows of `X` by position, in the type that `X` came in."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    native = nw.from_native(X, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame | nw.Series):
        return native[rows].to_native()
    return np.asanyarray(X)[rows]
