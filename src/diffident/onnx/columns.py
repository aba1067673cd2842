"""The inputs of a graph: which columns a model reads, and their cells in the forms that it reads them in."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.characters import Texts
from diffident.onnx.converters import CONVERTERS
from diffident.onnx.graph import Graph, Value, concat, stack
from diffident.table.cells import as_answer, as_text, loosely
from diffident.table.columns import ColumnEncoder
from diffident.table.encoder import Encoder, Layout
from diffident.table.kinds import CATEGORY, INPUT_KINDS, NUMBER
from diffident.table.vocabulary import digest

if TYPE_CHECKING:
    from diffident.onnx.encoding import Encoded

SPARSE_INPUT = "X"


def embedding_of(name: str) -> str:
    """The input that holds the embedding of a text column."""
    return f"{name}_embedding"


def names_of(layout: Layout, *kinds: str) -> list[str]:
    return [layout.name(at) for at in layout.of_kind(*kinds)]


@dataclass
class InputColumn:
    kind: str
    width: int = 1  # an input of tags takes any, and this one is for made-up rows
    is_label: bool = False  # whether whole cells are looked up
    usual: set[str] = field(default_factory=set)  # the cells to expect, which get a short cut

    @property
    def dtype(self) -> type:
        return CONVERTERS[self.kind].dtype


class InputColumns(dict[str, InputColumn]):
    """What a model needs, by name."""

    def need(self, name: str, kind: str, width: int = 1) -> InputColumn:
        if not name:
            raise ValueError("A column with an empty name cannot be an ONNX input. Name it, and fit again.")
        column = self.setdefault(name, InputColumn(kind, width))
        old, new = CONVERTERS[column.kind], CONVERTERS[kind]
        if (old.dtype, old.is_list, column.width) != (new.dtype, new.is_list, width):
            raise ValueError(
                f"The column {name!r} is read both as a {column.kind} and as a {kind}, and an ONNX input has one type. "
                "Give the estimator and the module the same column_kinds."
            )
        return column

    def need_label(self, name: str, usual: Iterable[str] = (), width: int = 1) -> None:
        column = self.need(name, CATEGORY, width)
        column.is_label = True
        column.usual.update(usual)

    def need_layout(self, layout: Layout, encoders: Mapping[str, ColumnEncoder] | None = None) -> None:
        if not layout.kinds:
            self.need(SPARSE_INPUT, NUMBER, layout.n_columns)
        for at in sorted(layout.of_kind(*INPUT_KINDS)):
            name, kind = layout.name(at), layout.kinds[at]
            if kind not in CONVERTERS:
                raise ValueError(f"The column {name!r} is of the kind {kind!r}, which cannot be exported to ONNX.")
            converter, encoder = CONVERTERS[kind], (encoders or {}).get(name)
            column = self.need(name, kind, converter.width(encoder, name))
            column.is_label |= converter.is_label
            column.usual.update(converter.known_labels(encoder) if encoder else ())

    def need_encoder(self, encoder: Encoder) -> None:
        self.need_layout(encoder.layout, encoder.by_name())

    def declare(self, graph: Graph) -> dict[str, Value]:
        inputs = {}
        for name, column in self.items():
            converter = CONVERTERS[column.kind]
            shape: list[str | int | None] = ["n", None if converter.is_padded else column.width]
            inputs[name] = graph.input(name, converter.dtype, shape, converter.description)
        return inputs


class Labels(NamedTuple):
    """Hashes of flat cells, in each spelling that they are compared in."""

    digests: Value
    loose_keys: Value
    answer_digests: Value


class GraphInputs:
    """Some rows of the inputs."""

    def __init__(self, columns: InputColumns, values: dict[str, Value]) -> None:
        self.columns, self.values = columns, values
        first = next(iter(values.values()))
        self.graph, self.n_rows = first.graph, first.size()
        self.encoded: dict[int, Encoded] = {}  # by the id of an encoder, which a predictor and its module may share
        self._parsed: dict[tuple[str, int, object], object] = {}

    def parsed[T](self, name: str, at: int, parse: Callable[[Value], T]) -> T:
        """`parse` of one column of an input, which the graph then holds once for all encoders."""
        if (name, at, parse) not in self._parsed:
            self._parsed[name, at, parse] = parse(self.values[name][:, at : at + 1])
        return cast(T, self._parsed[name, at, parse])

    def embedding(self, name: str) -> Value:
        return self.values[embedding_of(name)]

    def labels(self, name: str, at: int = 0) -> Labels:
        hashes, first = self._hashes_by_column
        return Labels(*(hashes[:, first[name] + at, spelling] for spelling in range(3)))

    def tags(self, name: str) -> tuple[Labels, Value]:
        """Those of all rows, end to end, and the row of each."""
        cells, graph = self.values[name], self.graph
        problem = f"Column {name!r} has a list in one cell, where each tag is due in a cell of its own"
        start = self._starts[name] + graph.refuse(cells.matches(r"""(?s)\[ *["'].*["'] *\]"""), problem)
        each = graph.range(self.n_rows * cells.size(1))
        each = each[~self._hashes[start + each][:, 0].equals(digest(""))]
        hashes = self._hashes[start + each]
        return Labels(*(hashes[:, spelling] for spelling in range(3))), each // cells.size(1).at_least(1)

    @cached_property
    def _hashes_by_column(self) -> tuple[Value, dict[str, int]]:
        widths = {name: column.width for name, column in self.columns.items() if column.is_label}
        starts = np.cumsum([0, *widths.values()]).tolist()
        hashes = self._hashes[: self._flat_cells[None].size()] if self._starts else self._hashes
        return hashes.reshape(self.n_rows, starts[-1], 3), dict(zip(widths, starts, strict=False))

    @cached_property
    def _flat_cells(self) -> dict[str | None, Value]:
        """Under None, those of all columns of labels; then those of each column of tags."""
        labels = [self.values[name] for name, column in self.columns.items() if column.is_label]
        blocks: dict[str | None, Value] = {None: concat(labels, 1)} if labels else {}
        blocks |= {
            name: self.values[name] for name, column in self.columns.items() if CONVERTERS[column.kind].is_padded
        }
        return {name: block.reshape(-1) for name, block in blocks.items()}

    @cached_property
    def _starts(self) -> dict[str, Value]:
        """Of each column of tags, in `_hashes`."""
        sizes = (cells.size() for cells in self._flat_cells.values())
        starts = zip(self._flat_cells, itertools.accumulate(sizes, initial=self.graph.constant(0)), strict=False)
        return {name: start for name, start in starts if name is not None}

    @cached_property
    def _hashes(self) -> Value:
        """Of all labels and tags at once, so that the graph holds the work on characters once."""
        cells = concat(list(self._flat_cells.values()), 0)
        usual = sorted({"", *(text for column in self.columns.values() for text in column.usual)})
        texts = [as_text(text) for text in usual]
        table = np.column_stack(
            [
                list(map(digest, texts)),
                hashing.keys_of(list(map(loosely, texts))),
                [digest(as_answer(t)) for t in texts],
            ]
        )
        found = cells.position_among(np.array(usual, object))
        hashes, missed = self.graph.constant(table)[found], self.graph.range(found.size())[found < 0]

        def spell_out() -> list[Value]:
            distinct, _, codes, _ = cells[missed].unique()
            each = Texts.of(distinct)
            new = stack(
                [hashing.digests(each.stripped()), hashing.keys(each.loosely()), hashing.digests(each.answers())]
            )
            return [hashes.op("ScatterND", missed[:, None], new[codes])]

        return self.graph.either(missed.size() > 0, spell_out, [hashes])[0]
