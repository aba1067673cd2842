"""Encoded rows, in the one form that kernels are compiled for."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_NO_COLUMNS, _NO_VALUES = np.empty(0, np.int32), np.empty(0, np.float32)


class Inputs(NamedTuple):
    """A dense float32 block beside a sparse one in CSR form."""

    dense: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    sparse_width: int

    @classmethod
    def of(cls, dense: np.ndarray, matrix: sparse.csr_array | None = None) -> Inputs:
        if dense.dtype != np.float32 or not dense.flags.carray:
            dense = np.array(dense, np.float32, order="C")
        if matrix is None:
            return cls(dense, np.zeros(len(dense) + 1, np.int64), _NO_COLUMNS, _NO_VALUES, 0)
        starts = np.require(matrix.indptr, np.int64, ["C", "W"])
        columns = np.require(matrix.indices, np.int32, ["C", "W"])
        return cls(dense, starts, columns, np.require(matrix.data, np.float32, ["C", "W"]), matrix.shape[1])

    @property
    def n_rows(self) -> int:
        return len(self.dense)

    @property
    def is_wide(self) -> bool:
        """Whether the sparse block has so many columns, as text does, that a hidden layer on it is costly."""
        return self.sparse_width > 2000

    @property
    def is_text(self) -> bool:
        """Whether it is wide and has nothing else, so that a linear model is the one to take."""
        return self.is_wide and self.dense.shape[1] == 0

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array((self.values, self.columns, self.starts), (self.n_rows, self.sparse_width))

    def take(self, rows: np.ndarray | slice) -> Inputs:
        if isinstance(rows, slice) and rows.indices(self.n_rows) == (0, self.n_rows, 1):
            return self
        return Inputs.of(self.dense[rows], self.matrix[rows] if self.sparse_width else None)
