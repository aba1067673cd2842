"""The inputs of a graph: which columns a model reads, and their cells in the forms that it reads them in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from diffident.store.onnx import hashing
from diffident.store.onnx.characters import Texts
from diffident.store.onnx.dates import Moments
from diffident.store.onnx.graph import Graph, Value, concat, stack
from diffident.store.onnx.words import Words
from diffident.table.cells import as_answer, as_text, loosely
from diffident.table.encoder import Encoder, Layout
from diffident.table.kinds import CATEGORY, DATE, NUMBER, TEXT
from diffident.table.vocabulary import digest

SPARSE_INPUT = "X"
_ABOUT = {
    NUMBER: "Numbers; NaN where one is missing.",
    CATEGORY: "Categories; an empty string where one is missing.",
    DATE: "Dates like 2024-01-31 or 2024-01-31 08:30:00; an empty string where one is missing.",
    TEXT: "Text; an empty string where it is missing.",
}


def names_of(layout: Layout, *kinds: str) -> list[str]:
    return [layout.names[at] if layout.names else f"x{at}" for at in layout.of_kind(*kinds)]


@dataclass
class Column:
    kind: str
    width: int = 1
    is_label: bool = False  # whether whole cells are looked up
    usual: set[str] = field(default_factory=set)  # the cells to expect, which get a short cut

    @property
    def dtype(self) -> type:
        return np.float64 if self.kind == NUMBER else object


class Columns(dict[str, Column]):
    """What a model needs, by name."""

    def need(self, name: str, kind: str, width: int = 1) -> Column:
        if not name:
            raise ValueError("A column with an empty name cannot be an ONNX input. Name it, and fit again.")
        column = self.setdefault(name, Column(kind, width))
        if (column.kind == NUMBER) != (kind == NUMBER) or column.width != width:
            raise ValueError(
                f"The column {name!r} is read both as a {column.kind} and as a {kind}, and an ONNX input has one type. "
                "Give the estimator and the module the same column_kinds."
            )
        return column

    def need_label(self, name: str, usual: Iterable[str] = (), width: int = 1) -> None:
        column = self.need(name, CATEGORY, width)
        column.is_label = True
        column.usual.update(usual)

    def need_layout(self, layout: Layout) -> None:
        if not layout.kinds:
            self.need(SPARSE_INPUT, NUMBER, layout.n_columns)
        for at, name in sorted(zip(layout.of_kind(*_ABOUT), names_of(layout, *_ABOUT), strict=True)):
            self.need(name, layout.kinds[at])

    def need_encoder(self, encoder: Encoder) -> None:
        self.need_layout(encoder.layout)
        for name, known in zip(names_of(encoder.layout, CATEGORY), encoder.categories, strict=True):
            self.need_label(name, known.texts)

    def declare(self, graph: Graph) -> dict[str, Value]:
        return {
            name: graph.input(name, each.dtype, ["n", each.width], _ABOUT[each.kind]) for name, each in self.items()
        }


class Labels(NamedTuple):
    """Hashes of flat cells, in each spelling that they are compared in."""

    digests: Value
    loose_keys: Value
    answer_digests: Value


class Cells:
    """Some rows of the inputs."""

    def __init__(self, columns: Columns, values: dict[str, Value]) -> None:
        self.columns, self.values = columns, values
        first = next(iter(values.values()))
        self.graph, self.n_rows = first.graph, first.size()
        self.encoded: dict[int, Any] = {}  # by the id of an encoder, which a predictor and its module may share
        self._words: dict[tuple[str, int], Words] = {}

    def words(self, name: str, at: int = 0) -> Words:
        if (name, at) not in self._words:
            self._words[name, at] = Words.of(self.values[name][:, at : at + 1])
        return self._words[name, at]

    def moments(self, name: str) -> Moments:
        return Moments.read(self.values[name], name)

    def labels(self, name: str, at: int = 0) -> Labels:
        first, hashes = self._labels
        return Labels(*(hashes[:, first[name] + at, spelling] for spelling in range(3)))

    @cached_property
    def _labels(self) -> tuple[dict[str, int], Value]:
        """All such columns at once, so that the graph holds the work on characters once."""
        columns = {name: column for name, column in self.columns.items() if column.is_label}
        starts = np.cumsum([0, *(column.width for column in columns.values())]).tolist()
        cells = concat([self.values[name] for name in columns], 1).reshape(-1)
        usual = sorted({"", *(text for column in columns.values() for text in column.usual)})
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

        complete = self.graph.either(missed.size() > 0, spell_out, [hashes])[0]
        return dict(zip(columns, starts, strict=False)), complete.reshape(self.n_rows, starts[-1], 3)
