"""Made-up rows in the very type that a predictor is given, from a description that holds no training row."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from diffident.core.stored_types import stored
from diffident.table.cells import is_missing, is_number
from diffident.table.columns.text import TextEncoder
from diffident.table.kinds import IDENTIFIER, IGNORE, TEXT
from diffident.table.labelled import Labelled
from diffident.table.rounding import rounded
from diffident.table.source import Table
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, Vocabulary, is_secret

_QUANTILES = [0.02, 0.25, 0.5, 0.75, 0.98]
_MOST_ROWS_READ, _MOST_CATEGORIES, _MOST_WORDS, _MOST_SPARSE_COLUMNS = 2000, 32, 200, 256
_WORDS_PER_TEXT, LONGEST_TEXT = 6, 100
_SHORT_CODE = 1e6  # a longer whole number may be someone's account
_ARRAY, _LIST, _SPARSE, _SERIES = "array", "list", "sparse", " series"


@stored("ProbeRows", "container names shape dtypes levels is_discrete texts n_words sparse_columns")
@dataclass
class ProbeRows:
    container: str  # one of the above, or a library of frames; with `_SERIES` after it for one column alone
    names: list[str] | None
    shape: list[int]  # of one row
    dtypes: list[str]  # per column, or one for all. "str" for texts; "category " before that of a categorical one.
    levels: np.ndarray  # for each column of numbers, rounded quantiles
    is_discrete: np.ndarray  # for each of those, whether no value lies between its levels
    texts: list[list[str]]  # for each other column, its common values or words
    n_words: list[int]  # of these in one cell
    sparse_columns: np.ndarray  # the commonest

    @classmethod
    def like(cls, rows: Labelled) -> ProbeRows | None:
        """None if a column holds other things than numbers, times and texts."""
        table = rows.table.take(np.linspace(0, rows.n_rows - 1, min(rows.n_rows, _MOST_ROWS_READ)).astype(int))
        container, shape = _container_of(table.take(np.zeros(1, int)).as_given())
        if table.is_sparse:
            counts = np.bincount(table.matrix.indices, minlength=table.n_columns)
            common = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= MIN_ROWS_AS_TEXT), _MOST_SPARSE_COLUMNS)]
            levels, is_discrete = _levels(table.matrix.data.astype(np.float64))
            dtype = table.matrix.dtype.name
            return cls(container, None, shape, [dtype], levels[None], np.array([is_discrete]), [], [], common)
        dtypes, numbers, texts = [], [], []
        for column, kind in enumerate(rows.layout.kinds):
            values, is_read = table.values(column), kind not in (IGNORE, IDENTIFIER)
            cell = next((cell for cell in values if not is_missing(cell)), 0.0)
            if isinstance(cell, str):
                dtype = "str"
                texts.append(_common_texts(table, column, kind == TEXT) if is_read else (["x"], 1))
            elif values.dtype.kind == "M":
                dtype, seconds = values.dtype.name, values[~np.isnat(values)].astype("datetime64[s]").astype(float)
                numbers.append(_levels(seconds * is_read))
            elif is_number(cell) or isinstance(cell, bool | np.bool_):
                dtype = np.asarray(cell).dtype.name
                numbers.append(_levels(table.numbers(column) * is_read))
            else:
                return None
            dtypes.append("category " * table.is_categorical(column) + dtype)
        levels, are_discrete = (np.array([each[at] for each in numbers]) for at in range(2))
        dtypes = dtypes[:1] if len(set(dtypes)) == 1 else dtypes
        pools, n_words = [pool for pool, _ in texts], [n for _, n in texts]
        return cls(container, table.names, shape, dtypes, levels, are_discrete, pools, n_words, np.empty(0, np.int64))

    def make(self, n_rows: int) -> Any:
        """Always the same rows, whose first ones do not depend on `n_rows`."""
        n_columns = len(self.sparse_columns) if self.container == _SPARSE else int(np.prod(self.shape))
        # This generator's numbers are promised never to change.
        draws = np.random.RandomState(0).random_sample((n_rows, n_columns + _WORDS_PER_TEXT * len(self.texts)))
        if self.container == _SPARSE:
            is_set = draws < 0.1
            values = _drawn(self.levels[0], self.is_discrete[0], draws[is_set] * 10, self.dtypes[0])
            rows, among_common = np.nonzero(is_set)
            positions = rows.astype(np.int32), self.sparse_columns[among_common].astype(np.int32)
            return sparse.csr_matrix((values, positions), (n_rows, *self.shape))
        dtypes, columns = self.dtypes * (n_columns // len(self.dtypes)), []
        numbers, texts = zip(self.levels, self.is_discrete, strict=True), enumerate(self.texts)
        for column, dtype in enumerate(dtypes):
            if dtype.endswith("str"):
                at, pool = next(texts)
                picks = (draws[:, n_columns + _WORDS_PER_TEXT * at :][:, : self.n_words[at]] * len(pool)).astype(int)
                columns.append(np.array([" ".join(pool[pick] for pick in row) for row in picks], object))
            else:
                columns.append(_drawn(*next(numbers), draws[:, column], dtype.removeprefix("category ")))
        return self._in_container(columns, dtypes)

    def _in_container(self, columns: list[np.ndarray], dtypes: list[str]) -> Any:
        if self.container in (_ARRAY, _LIST):
            array = np.stack(columns, axis=1, dtype=object if len(self.dtypes) > 1 else None).reshape(-1, *self.shape)
            return array.tolist() if self.container == _LIST else array
        library = self.container.removesuffix(_SERIES)
        if library not in ("pandas", "polars", "pyarrow"):
            raise ValueError(f"Rows cannot be made up for {library!r:.40}.")
        series = [
            nw.new_series(f"column_{at}", each.tolist() if each.dtype == object else each, backend=library)  # type: ignore[arg-type]
            for at, each in enumerate(columns)
        ]
        series = [
            each.cast(nw.Categorical) if dtype.startswith("category") else each
            for each, dtype in zip(series, dtypes, strict=True)
        ]
        if self.container.endswith(_SERIES):
            return series[0].to_native()
        names: list[Any] = self.names or list(range(len(series)))
        return nw.from_dict(dict(zip(names, series, strict=True))).to_native()


def joined(X: Any, more: Any) -> Any:
    """The rows of both, if that leaves those of X in the type that they have; otherwise None."""
    if type(X) is list and type(more) is list:
        return X + more if np.shape(X[0]) == np.shape(more[0]) else None
    if type(X) is np.ndarray and type(more) is np.ndarray:
        return np.concatenate([X, more]) if (X.dtype, X.shape[1:]) == (more.dtype, more.shape[1:]) else None
    if sparse.issparse(X) and sparse.issparse(more):
        return (
            sparse.vstack([X, more], format=X.format) if (X.dtype, X.shape[1]) == (more.dtype, more.shape[1]) else None
        )
    first, second = (nw.from_native(each, eager_only=True, pass_through=True) for each in (X, more))
    if type(X) is type(more) and isinstance(first, nw.DataFrame) and isinstance(second, nw.DataFrame):
        schema = first.schema
        if list(schema.items()) == list(second.schema.items()) and nw.Categorical not in schema.dtypes():
            return nw.maybe_reset_index(nw.concat([first, second])).to_native()
    return None


def _container_of(X: Any) -> tuple[str, list[int]]:
    native = nw.from_native(X, allow_series=True, pass_through=True)
    if isinstance(native, nw.DataFrame | nw.Series):
        return native.implementation.value + _SERIES * isinstance(native, nw.Series), list(native.shape[1:])
    return _SPARSE if sparse.issparse(X) else _LIST if isinstance(X, list) else _ARRAY, list(np.shape(X)[1:])


def _levels(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """Codes that many rows share are kept as they are, since a model may know no others."""
    finite = values[np.isfinite(values)]
    distinct, counts = np.unique(finite, return_counts=True)
    common = distinct[(counts >= MIN_ROWS_AS_TEXT) & (np.abs(distinct) < _SHORT_CODE)]
    if len(common) and len(distinct) <= _MOST_CATEGORIES and not np.any(distinct % 1):
        return np.quantile(common, _QUANTILES, method="nearest"), True
    levels = np.quantile(finite, _QUANTILES) if len(finite) else np.zeros(len(_QUANTILES))
    return rounded(levels, (np.ptp(levels) or np.abs(levels).max()) / 8), False


def _drawn(levels: np.ndarray, is_discrete: bool, draws: np.ndarray, dtype: str) -> np.ndarray:
    at = draws * len(levels)
    values = levels[at.astype(int)] if is_discrete else np.interp(draws, np.linspace(0, 1, len(levels)), levels)
    if dtype.startswith("datetime"):
        values = values.astype(np.int64).astype("datetime64[s]")
    drawn: np.ndarray = values.astype(dtype)
    return drawn


def _common_texts(table: Table, column: int, is_free_text: bool) -> tuple[list[str], int]:
    """What cells are made of, and how many of those go in one. The rules are those for a model's own vocabulary."""
    if is_free_text:
        phrases = TextEncoder.fit(table, column, 4 * _MOST_WORDS).phrases.vocabulary.texts
        return [word for word in phrases if " " not in word and len(word) <= LONGEST_TEXT][:_MOST_WORDS] or [
            "x"
        ], _WORDS_PER_TEXT
    codes, texts = table.texts(column)
    n_rows = np.bincount(codes) * np.array([text != "" for text in texts])
    if not (
        common := Vocabulary.fit(texts, n_rows * [len(text) <= LONGEST_TEXT for text in texts], _MOST_CATEGORIES)[
            0
        ].texts
    ):
        # Times, and codes with a number in them, have only their form in common.
        forms = Counter[str]()
        for text, count in zip(texts, n_rows.tolist(), strict=True):
            forms[re.sub(r"\d+", _any_digits, text)[:LONGEST_TEXT]] += count
        common = [
            form
            for form, count in forms.most_common(_MOST_CATEGORIES)
            if count >= MIN_ROWS_AS_TEXT and not is_secret(re.sub(r"\d", "x", form))
        ]
    return common or ["x"], 1


def _any_digits(digits: re.Match[str]) -> str:
    """As many, valid as a year, a month or an hour."""
    return "2020" if len(digits[0]) == 4 else "1".zfill(len(digits[0]))
