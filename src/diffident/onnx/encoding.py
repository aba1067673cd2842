"""`Encoder` in a graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.columns import SPARSE_INPUT, GraphInputs, Labels, names_of
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.ragged import Entries, count_by, pick, sum_by, sum_runs
from diffident.table.cells import MISSING_WORDS, loosely
from diffident.table.encoder import MOST_DENSE_CATEGORIES, Encoder, Layout
from diffident.table.inputs import Inputs
from diffident.table.kinds import CATEGORY, CLOCK, DATE, NUMBER, TAGS, TEXT, VECTOR
from diffident.table.scaling import FARTHEST, LINEAR_RANGE, Scaler
from diffident.table.vocabulary import Vocabulary, digest

_BEYOND_SPARSE = 10


class Encoded(NamedTuple):
    """`Inputs`, with each row's share of unknown words as a column."""

    dense: Value  # float32
    entries: Entries | None
    unknown: Value

    @property
    def n_rows(self) -> Value:
        return self.dense.size()

    @classmethod
    def rows_of(cls, inputs: Inputs, rows: Value) -> Encoded:
        """Rows of constant inputs that have at most one sparse entry each, a 1."""
        graph, entries = rows.graph, None
        if inputs.sparse_width:
            columns = np.where(np.diff(inputs.starts), np.append(inputs.columns, 0)[inputs.starts[:-1]], -1)
            entries = Entries.one_each(pick(graph.constant(columns, np.int64), rows), inputs.sparse_width)
        return cls(graph.constant(inputs.dense)[rows], entries, graph.full(0.0, rows.size(), 1))


def encode(encoder: Encoder, cells: GraphInputs, source: str | Value | None = None) -> Encoded:
    """Encode the columns named in the layout; or, by position, those of one input or of a matrix of numbers."""
    if id(encoder) not in cells.encoded:
        cells.encoded[id(encoder)] = _encode(encoder, cells, source)
    return cells.encoded[id(encoder)]


def _encode(encoder: Encoder, cells: GraphInputs, source: str | Value | None) -> Encoded:
    if encoder.sparse_scales is not None:
        return _encode_sparse(cells.values[SPARSE_INPUT], encoder.sparse_scales)
    graph, layout = cells.graph, encoder.layout

    def places(kind: str) -> list[tuple[str, int]]:
        if isinstance(source, str):
            return [(source, at) for at in layout.of_kind(kind)]
        return [(name, 0) for name in names_of(layout, kind)]

    dense = [graph.full(np.float32(0), cells.n_rows, 0)]
    if encoder.scaler and encoder.scaler.width:
        given = cells.values[source] if isinstance(source, str) else source
        dense = _scale(encoder.scaler, given or numbers(encoder, cells))
    blocks = []
    for known, place in zip(encoder.categories, places(CATEGORY), strict=True):
        found = category_positions(known, cells.labels(*place))
        if len(known) <= MOST_DENSE_CATEGORIES:
            dense.append(found[:, None].equals(np.arange(len(known))).astype(np.float32) * 2)
        else:
            blocks.append(Entries.one_each(found, len(known)))
    n_unknown = n_words = graph.full(0, cells.n_rows)
    for text, place in zip(encoder.texts, places(TEXT), strict=True):
        weights, unknown, total = cells.words(*place).encode(text)
        blocks, n_unknown, n_words = blocks + weights, n_unknown + unknown, n_words + total
    for known, (name, _) in zip(encoder.tags, places(TAGS), strict=True):
        labels, rows = cells.tags(name)
        rows, found = _distinct_pairs(rows, category_positions(known, labels), len(known))
        ones = graph.full(np.float32(1), rows.size())
        if len(known) <= MOST_DENSE_CATEGORIES:
            flat = sum_by(rows * len(known) + found, ones * 2, cells.n_rows * len(known))
            dense.append(flat.reshape(cells.n_rows, len(known)))
        else:
            blocks.append(Entries(rows, found, ones, len(known)))
    return Encoded(concat(dense, 1), Entries.side_by_side(blocks), _share(n_unknown, n_words))


def numbers(encoder: Encoder, cells: GraphInputs) -> Value:
    """As `Encoder.number_chunks`."""
    layout = encoder.layout
    block = [cells.values[name] for name in names_of(layout, NUMBER)]
    for name, style in zip(names_of(layout, DATE), encoder.date_styles, strict=True):
        block.append(cells.moments(name, style.zone).features())
    block += [cells.clock_times(name).features() for name in names_of(layout, CLOCK)]
    block += [cells.values[name] for name, width in zip(names_of(layout, VECTOR), encoder.widths, strict=True) if width]
    return concat(block, 1)


def _distinct_pairs(rows: Value, codes: Value, n_codes: int | Value) -> tuple[Value, Value]:
    """Without the codes of -1."""
    width = codes.like(n_codes).at_least(1)
    pairs = (rows * width + codes)[codes >= 0].sorted()[0]
    pairs = sum_runs(pairs, pairs)[0]
    return pairs // width, pairs % width


def _share(part: Value, whole: Value) -> Value:
    return (part.astype(float) / whole.at_least(1).astype(float))[:, None]


def _scale(scaler: Scaler, block: Value) -> list[Value]:
    z = (block[:, scaler.columns] - scaler.centers) / scaler.scales
    known = where(z.is_nan(), 0.0, z)
    size = LINEAR_RANGE + (1 + (abs(known) - LINEAR_RANGE).clip(0, FARTHEST)).log()
    scaled = [where(abs(known) > LINEAR_RANGE, known.op("Sign") * size, known).astype(np.float32)]
    if len(scaler.gaps):
        scaled.append((~(abs(z[:, scaler.gaps]) < FARTHEST)).astype(np.float32) * 2)
    return scaled


def category_positions(known: Vocabulary, labels: Labels) -> Value:
    """`Vocabulary.positions`, forgiving."""
    found = labels.digests.position_among(np.array([*map(digest, known.texts), *known.digests], np.int64))
    formats = sorted({*map(loosely, known.texts), *MISSING_WORDS})
    loose = {text: at for text in formats if (at := known.loose_positions.get(text)) is not None}
    return where(
        found < 0, labels.loose_keys.look_up(hashing.keys_of(list(loose)), np.array([*loose.values()]), -1), found
    )


def _nonzero(matrix: Value) -> tuple[Value, Value, Value]:
    at = (~matrix.equals(0)).op("NonZero", dtype=np.int64)
    return at[0], at[1], matrix.op("GatherND", at.op("Transpose"))


def _encode_sparse(matrix: Value, scales: np.ndarray) -> Encoded:
    graph, n_rows = matrix.graph, matrix.size()
    rows, columns, values = _nonzero(matrix)
    divisors = pick(graph.constant(scales), columns)
    values = (where(values.is_nan(), 0.0, values).astype(np.float32) / abs(divisors)).clip(
        -_BEYOND_SPARSE, _BEYOND_SPARSE
    )
    unknown = _share(count_by(rows[divisors < 0], n_rows), count_by(rows, n_rows))
    return Encoded(graph.full(np.float32(0), n_rows, 0), Entries(rows, columns, values, len(scales)), unknown)


def row_keys(layout: Layout, cells: GraphInputs, zone: str) -> Value:
    """`copies.row_keys`, as signed numbers."""
    graph = cells.graph
    if not layout.kinds:
        rows, columns, values = _nonzero(cells.values[SPARSE_INPUT])
        mixed = hashing.scramble(_bits(values).astype(np.uint64), columns.astype(np.uint64))
        return graph.full(0, cells.n_rows).scatter(rows, mixed.astype(np.int64), "add")
    keys = graph.full(np.uint64(0), cells.n_rows)
    numbers = [cells.values[name] for name in names_of(layout, NUMBER)]
    bits = _bits(concat(numbers, 1)) if numbers else keys
    parts: Sequence[tuple[int, Value]] = [
        *((column, bits[:, at]) for at, column in enumerate(layout.of_kind(NUMBER))),
        *zip(
            layout.of_kind(CATEGORY, TEXT),
            (cells.labels(n).digests for n in names_of(layout, CATEGORY, TEXT)),
            strict=True,
        ),
    ]
    for column, name in zip(layout.of_kind(DATE), names_of(layout, DATE), strict=True):
        moments = cells.moments(name, zone or None)
        parts = [*parts, (column, where(moments.is_missing, np.iinfo(np.int64).min, moments.microseconds)[:, 0])]
    for column, name in zip(layout.of_kind(CLOCK), names_of(layout, CLOCK), strict=True):
        times = cells.clock_times(name)
        parts = [*parts, (column, where(times.is_missing, -1, times.microseconds)[:, 0])]
    for column, name in zip(layout.of_kind(TAGS), names_of(layout, TAGS), strict=True):
        labels, rows = cells.tags(name)
        digests, _, codes, _ = labels.digests.unique()
        rows, codes = _distinct_pairs(rows, codes, digests.size())
        parts = [*parts, (column, sum_by(rows, pick(digests, codes), cells.n_rows))]
    for column, part in parts:
        keys = keys + hashing.scramble(part.astype(np.uint64), graph.constant(column, np.uint64))
    return keys.astype(np.int64)


def _bits(numbers: Value) -> Value:
    """The 64 bits of each number, by arithmetic: no operator of this version of ONNX reinterprets them."""
    sizes = where(numbers.is_nan(), 0.0, abs(numbers))
    powers = numbers.like(np.ldexp(1.0, np.arange(-1022, 1024)))
    exponent = (sizes.clip(2.0**-1022, 2.0**1023).log() / np.log(2)).op("Round").astype(np.int64) + 1022
    exponent = (exponent - (sizes < powers[exponent]).astype(np.int64)).at_least(0)
    bits = exponent * (1 << 52) + ((sizes / powers[exponent]).at_most(2) * 2.0**52).astype(np.int64)
    bits = where(numbers < 0, bits + np.iinfo(np.int64).min, bits)
    return where(numbers.is_nan(), np.float64(np.nan).view(np.int64), bits)
