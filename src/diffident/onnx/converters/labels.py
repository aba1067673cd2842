"""Categories and tags in a graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.converters import ColumnConverter, Features, converts
from diffident.onnx.graph import Value, where
from diffident.onnx.ragged import Entries, pick, sum_by, sum_runs
from diffident.table.cells import MISSING_WORDS, loosely
from diffident.table.columns.category import DENSE_STEP, CategoryEncoder
from diffident.table.columns.tags import TagsEncoder, read_tags
from diffident.table.source import Table
from diffident.table.vocabulary import Vocabulary, digest

if TYPE_CHECKING:
    from diffident.onnx.columns import GraphInputs, Labels


@converts(CategoryEncoder)
class CategoryConverter(ColumnConverter[CategoryEncoder]):
    description, is_label = "Categories; an empty string where one is missing.", True

    def known_labels(self, encoder: CategoryEncoder) -> Sequence[str]:
        return encoder.vocabulary.texts

    def transform(self, encoder: CategoryEncoder, cells: GraphInputs, name: str, at: int) -> Features:
        found = _positions(encoder.vocabulary, cells.labels(name, at))
        if encoder.n_sparse:
            return Features(sparse=[Entries.one_each(found, encoder.n_sparse)])
        return Features(dense=[found[:, None].equals(np.arange(encoder.n_dense)).astype(np.float32) * DENSE_STEP])

    def is_unfamiliar(self, encoder: CategoryEncoder, cells: GraphInputs, name: str) -> Value:
        return (_positions(encoder.vocabulary, cells.labels(name)) < 0)[:, None]


@converts(TagsEncoder)
class TagsConverter(ColumnConverter[TagsEncoder]):
    description = "One tag to a cell, in any order; empty strings fill the rest of each row."
    is_list = is_padded = True

    def width(self, encoder: TagsEncoder | None, name: str) -> int:
        """Only made-up rows have it."""
        return 4

    def known_labels(self, encoder: TagsEncoder) -> Sequence[str]:
        return encoder.vocabulary.texts

    def transform(self, encoder: TagsEncoder, cells: GraphInputs, name: str, at: int) -> Features:
        (labels, rows), n_tags = cells.tags(name), len(encoder.vocabulary)
        rows, found = _distinct_pairs(rows, _positions(encoder.vocabulary, labels), n_tags)
        ones = cells.graph.full(np.float32(1), rows.size())
        if encoder.n_sparse:
            return Features(sparse=[Entries(rows, found, ones, n_tags)])
        flat = sum_by(rows * n_tags + found, ones * DENSE_STEP, cells.n_rows * n_tags)
        return Features(dense=[flat.reshape(cells.n_rows, n_tags)])

    def keys(self, cells: GraphInputs, name: str, zone: str) -> Value:
        labels, rows = cells.tags(name)
        digests, _, codes, _ = labels.digests.unique()
        rows, codes = _distinct_pairs(rows, codes, digests.size())
        return sum_by(rows, pick(digests, codes), cells.n_rows)

    def feed(self, encoder: TagsEncoder | None, table: Table, column: int) -> np.ndarray:
        sets = read_tags(table, column)
        sizes = np.diff(sets.members.indptr)
        cells = np.full((len(sizes), sizes.max()), "", object)
        cells[np.arange(sizes.max()) < sizes[:, None]] = np.array(sets.tags, object)[sets.members.indices]
        return cells


def _positions(known: Vocabulary, labels: Labels) -> Value:
    """`Vocabulary.positions`, forgiving."""
    found = labels.digests.position_among(np.array([*map(digest, known.texts), *known.digests], np.int64))
    spellings = sorted({*map(loosely, known.texts), *MISSING_WORDS})
    loose = {text: at for text in spellings if (at := known.loose_positions.get(text)) is not None}
    return where(
        found < 0, labels.loose_keys.look_up(hashing.keys_of(list(loose)), np.array([*loose.values()]), -1), found
    )


def _distinct_pairs(rows: Value, codes: Value, n_codes: int | Value) -> tuple[Value, Value]:
    """Without the codes of -1."""
    width = codes.like(n_codes).at_least(1)
    pairs = (rows * width + codes)[codes >= 0].sorted()[0]
    pairs = sum_runs(pairs, pairs)[0]
    return pairs // width, pairs % width
