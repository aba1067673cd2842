"""Each kind of column in a graph. Every module here is imported, so a new one needs no entry elsewhere."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from diffident.onnx.graph import Value
from diffident.onnx.ragged import Entries
from diffident.table.cells import as_text
from diffident.table.columns import ColumnEncoder
from diffident.table.source import Table

if TYPE_CHECKING:
    from diffident.onnx.columns import GraphInputs, InputColumn

ODD_STRINGS = ["", " ", "NA", "never seen", "Cafe\u0301 ﬁ ＡＢ", "ß İ", "東京 😀!", "a\tb\u00a0c.", "1.0", "TRUE"]


class Features(NamedTuple):
    """What `ColumnEncoder.transform` and `count_unknown_words` give."""

    dense: Sequence[Value] = ()  # float32
    sparse: Sequence[Entries] = ()
    words: tuple[Value, Value] | None = None


class ColumnConverter[Encoder: ColumnEncoder]:
    """A kind's input, and its encoder's methods as operators. The defaults suit one string to a row."""

    description: ClassVar[str]  # of the input, for those who call the graph
    dtype: ClassVar[type] = object
    is_list: ClassVar[bool] = False  # whether a row of the input is one cell
    is_label: ClassVar[bool] = False  # whether `GraphInputs.labels` is asked for its cells
    is_padded: ClassVar[bool] = False  # whether the input takes any width, and is read by `GraphInputs.tags`

    def width(self, encoder: Encoder | None, name: str) -> int:
        """Of the input. A module that only counts rows has no encoder."""
        return 1

    def known_labels(self, encoder: Encoder) -> Sequence[str]:
        return ()

    def numbers(self, encoder: Encoder, cells: GraphInputs, name: str) -> Value:
        """Asked only if it has `n_numbers`."""
        return cells.values[name]

    def transform(self, encoder: Encoder, cells: GraphInputs, name: str, at: int) -> Features:
        """Of the column `at` of an input. Only a predictor's answers have several columns in one input."""
        return Features()

    def keys(self, cells: GraphInputs, name: str, zone: str) -> Value:
        """Flat, as int64."""
        return cells.labels(name).digests

    def is_unfamiliar(self, encoder: Encoder, cells: GraphInputs, name: str) -> Value:
        """A column. Asked only if the kind has a `cause`."""
        raise NotImplementedError

    def feed(self, encoder: Encoder | None, table: Table, column: int) -> np.ndarray:
        """The input that holds this column."""
        return as_strings(table.values(column))[:, None]

    def usual_cells(self, column: InputColumn, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """A made-up input to check the graph on."""
        usual = sorted(column.usual) or ODD_STRINGS
        return rng.choice(np.array(usual + [""] * len(usual) * self.is_padded, object), (n_rows, column.width))

    def like_training(self, encoder: Encoder, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """A better one than `usual_cells`, if the encoder shows how. It should give about these numbers."""
        return None

    def odd_cells(self, usual: np.ndarray) -> Sequence[object]:
        """To strew among the usual ones. The graph must not refuse them."""
        return ODD_STRINGS + [f" {cell.upper()}." for cell in usual[:10, 0]]


def as_strings(values: np.ndarray) -> np.ndarray:
    """Strings go in untouched, so that the graph's own reading of them is what is checked."""
    cells = [str(value) if isinstance(value, str) else as_text(value) for value in values.ravel()]
    return np.array(cells, object).reshape(values.shape)


CONVERTERS: dict[str, ColumnConverter[Any]] = {}  # by kind; each takes the encoders of its own kind


def converts[Converter: type](encoder: type[ColumnEncoder]) -> Callable[[Converter], Converter]:
    def register(cls: Converter) -> Converter:
        CONVERTERS[encoder.kind] = cls()
        return cls

    return register


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
