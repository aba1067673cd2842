"""The inputs of a graph: which columns a model reads, and their cells in the forms that it reads them in."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.characters import Texts
from diffident.onnx.clocks import ClockTimes
from diffident.onnx.dates import Moments
from diffident.onnx.graph import Graph, Value, concat, stack
from diffident.onnx.words import Words
from diffident.table.cells import as_answer, as_text, loosely
from diffident.table.encoder import Encoder, Layout
from diffident.table.kinds import CATEGORY, CLOCK, DATE, NUMBER, TAGS, TEXT, VECTOR
from diffident.table.vocabulary import digest

SPARSE_INPUT = "X"
_ABOUT = {
    NUMBER: "Numbers; NaN where one is missing.",
    CATEGORY: "Categories; an empty string where one is missing.",
    DATE: "Dates like 2024-01-31 or 2024-01-31 08:30:00+01:00; an empty string where one is missing.",
    TEXT: "Text; an empty string where it is missing.",
    CLOCK: "Times of day like 13:05:00 or 1:05 PM; an empty string where one is missing.",
    VECTOR: "Vectors; a row of NaN where one is missing.",
    TAGS: "One tag to a cell, in any order; empty strings fill the rest of each row.",
}
_FORMS = {NUMBER: NUMBER, VECTOR: VECTOR, TAGS: TAGS}  # all other kinds are one string to a cell
_USUAL_TAGS = 4


def names_of(layout: Layout, *kinds: str) -> list[str]:
    return [layout.names[at] if layout.names else f"x{at}" for at in layout.of_kind(*kinds)]


@dataclass
class InputColumn:
    kind: str
    width: int = 1  # an input of tags takes any, and this one is for made-up rows
    is_label: bool = False  # whether whole cells are looked up
    usual: set[str] = field(default_factory=set)  # the cells to expect, which get a short cut

    @property
    def dtype(self) -> type:
        return np.float64 if self.kind in (NUMBER, VECTOR) else object


class InputColumns(dict[str, InputColumn]):
    """What a model needs, by name."""

    def need(self, name: str, kind: str, width: int = 1) -> InputColumn:
        if not name:
            raise ValueError("A column with an empty name cannot be an ONNX input. Name it, and fit again.")
        column = self.setdefault(name, InputColumn(kind, width))
        if _FORMS.get(column.kind) != _FORMS.get(kind) or column.width != width:
            raise ValueError(
                f"The column {name!r} is read both as a {column.kind} and as a {kind}, and an ONNX input has one type. "
                "Give the estimator and the module the same column_kinds."
            )
        return column

    def need_label(self, name: str, usual: Iterable[str] = (), width: int = 1) -> None:
        column = self.need(name, CATEGORY, width)
        column.is_label = True
        column.usual.update(usual)

    def need_layout(self, layout: Layout, widths: Mapping[str, int] | None = None) -> None:
        """`widths` are those of its vectors."""
        if not layout.kinds:
            self.need(SPARSE_INPUT, NUMBER, layout.n_columns)
        for at, name in sorted(zip(layout.of_kind(*_ABOUT), names_of(layout, *_ABOUT), strict=True)):
            kind = layout.kinds[at]
            if kind == VECTOR and widths is None:
                raise ValueError(
                    f'A module with learner="counts" does not keep the length of the vectors in {name!r}, which an '
                    'ONNX input needs. Use learner="auto" or "net".'
                )
            self.need(name, kind, _USUAL_TAGS if kind == TAGS else (widths or {}).get(name) or 1)

    def need_encoder(self, encoder: Encoder) -> None:
        self.need_layout(encoder.layout, dict(zip(names_of(encoder.layout, VECTOR), encoder.widths, strict=True)))
        for name, known in zip(names_of(encoder.layout, TAGS), encoder.tags, strict=True):
            self[name].usual.update(known.texts)
        for name, known in zip(names_of(encoder.layout, CATEGORY), encoder.categories, strict=True):
            self.need_label(name, known.texts)

    def declare(self, graph: Graph) -> dict[str, Value]:
        return {
            name: graph.input(name, each.dtype, ["n", None if each.kind == TAGS else each.width], _ABOUT[each.kind])
            for name, each in self.items()
        }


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
        self.encoded: dict[int, Any] = {}  # by the id of an encoder, which a predictor and its module may share
        self._words: dict[tuple[str, int], Words] = {}

    def words(self, name: str, at: int = 0) -> Words:
        if (name, at) not in self._words:
            self._words[name, at] = Words.of(self.values[name][:, at : at + 1])
        return self._words[name, at]

    def moments(self, name: str, zone: str | None) -> Moments:
        return Moments.read(self.values[name], name, zone)

    def clock_times(self, name: str) -> ClockTimes:
        return ClockTimes.read(self.values[name], name)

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
        blocks |= {name: self.values[name] for name, column in self.columns.items() if column.kind == TAGS}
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
