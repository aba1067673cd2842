"""The kinds of column, one to a module. Every module here is imported, so a new one needs no entry elsewhere."""

import importlib
import pkgutil
from typing import ClassVar, Protocol, Self, runtime_checkable

import numpy as np
from scipy import sparse

from diffident.table.column_sample import ColumnSample
from diffident.table.source import Table
from diffident.table.vocabulary import digest
from diffident.table.zones import UTC


@runtime_checkable
class ColumnEncoder(Protocol):
    """The class is a kind of column, and an instance is fitted to one column. A kind overrides only what it uses.

    A column gives numbers, which are then scaled, or features that are taken as they are, or both.
    """

    kind: ClassVar[str]  # as in `column_kinds`
    order: ClassVar[int] = 100  # kinds are asked to `detect`, and their features laid out, from the lowest up
    is_time: ClassVar[bool] = False  # whether new rows are expected to lie beyond those of training
    is_verbatim: ClassVar[bool] = False  # whether any trip through a file keeps its `keys`
    cause: ClassVar[str | None] = None  # what the gate calls a cell that `is_unfamiliar`; one of `support.CAUSES`

    @classmethod
    def detect(cls, sample: ColumnSample) -> bool:
        """Whether a column with no declared kind is of this one."""
        return False

    @classmethod
    def keys(cls, table: Table, column: int, zone: str = UTC) -> np.ndarray:
        """A 64-bit value per row, the same for cells that mean the same. Times are compared in `zone`."""
        codes, texts = table.texts(column)
        return np.array([digest(text) for text in texts], np.int64).take(codes)

    @classmethod
    def is_countable(cls, distinct_keys: np.ndarray) -> bool:
        """Whether independent rows may well share a value, however many values there are."""
        return False

    @classmethod
    def measurements(cls, table: Table, column: int) -> np.ndarray | None:
        """Rows by the numbers in them that a near copy would have slightly changed."""
        return None

    @classmethod
    def has_many_terms(cls, table: Table, column: int) -> bool:
        """Whether the column takes a share of the limit on words and categories."""
        return False

    @classmethod
    def fit(cls, table: Table, column: int, most_terms: int) -> Self:
        return cls()

    @property
    def n_numbers(self) -> int:
        return 0

    def read(self, table: Table, column: int) -> np.ndarray:
        """The parsed cells, if `n_numbers` is not 0."""
        return table.numbers(column)

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """Rows by `n_numbers`, with NaN where missing, from some rows of what `read` gave."""
        return values.reshape(len(values), -1)

    @property
    def n_dense(self) -> int:
        return 0

    @property
    def n_sparse(self) -> int:
        return 0

    def transform(self, table: Table, column: int, dense: np.ndarray) -> sparse.csr_array | None:
        """Write the `n_dense` features over the zeros in `dense`, and return the `n_sparse` others."""
        return None

    @property
    def n_parameters(self) -> int:
        """Without those of scaling."""
        return 0

    def without_terms(self) -> Self:
        """One that gives the same numbers and dense features, and no sparse ones."""
        return self

    def count_unknown_words(self, table: Table, column: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Per row, how many of its words training did not have, and how many it has."""
        return None

    def is_unfamiliar(self, table: Table, column: int) -> np.ndarray:
        """Per row. The gate asks only a kind that has a `cause`, and itself notices missing numbers."""
        return np.zeros(table.n_rows, bool)


INPUT_KINDS: dict[str, type[ColumnEncoder]] = {}  # those that a model reads, in their `order`


def column_kind[Kind: type[ColumnEncoder]](cls: Kind) -> Kind:
    """Let tables have columns of this kind."""
    INPUT_KINDS[cls.kind] = cls
    for name in sorted(INPUT_KINDS, key=lambda name: (INPUT_KINDS[name].order, name)):
        INPUT_KINDS[name] = INPUT_KINDS.pop(name)
    return cls


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
