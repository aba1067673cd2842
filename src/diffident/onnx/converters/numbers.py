"""Numbers and vectors in a graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from diffident.onnx.converters import ColumnConverter, converts
from diffident.table.columns import ColumnEncoder
from diffident.table.columns.number import NumberEncoder
from diffident.table.columns.vector import VectorEncoder, read_vectors
from diffident.table.source import Table

if TYPE_CHECKING:
    from diffident.onnx.columns import InputColumn


@converts(NumberEncoder)
class NumberConverter[Encoder: ColumnEncoder](ColumnConverter[Encoder]):
    description, dtype = "Numbers; NaN where one is missing.", np.float64

    def feed(self, encoder: Encoder | None, table: Table, column: int) -> np.ndarray:
        return table.numbers(column)[:, None]

    def usual_cells(self, column: InputColumn, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        shape = n_rows, column.width
        return rng.integers(0, 3, shape) * (rng.random(shape) < 20 / column.width) * 1.0

    def odd_cells(self, usual: np.ndarray) -> Sequence[object]:
        return [np.nan, np.nan, 0.0, -1e9, 1e30, np.inf]


@converts(VectorEncoder)
class VectorConverter(NumberConverter[VectorEncoder]):
    description, is_list = "Vectors; a row of NaN where one is missing.", True

    def width(self, encoder: VectorEncoder | None, name: str) -> int:
        if encoder is None:
            raise ValueError(
                f'A module with learner="counts" does not keep the length of the vectors in {name!r}, which an '
                'ONNX input needs. Use learner="auto" or "net".'
            )
        return encoder.width or 1

    def feed(self, encoder: VectorEncoder | None, table: Table, column: int) -> np.ndarray:
        return read_vectors(table, column, self.width(encoder, table.name(column))).astype(float)

    def like_training(self, encoder: VectorEncoder, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        return numbers.copy() if numbers.size else None
