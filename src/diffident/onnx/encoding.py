"""`Encoder` in a graph."""

from typing import NamedTuple

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.columns import SPARSE_INPUT, GraphInputs, names_of
from diffident.onnx.converters import CONVERTERS
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.ragged import Entries, count_by, pick
from diffident.table.encoder import Encoder, Layout
from diffident.table.inputs import Inputs
from diffident.table.kinds import INPUT_KINDS, NUMBER
from diffident.table.scaling import FARTHEST, LINEAR_RANGE, Scaler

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
    dense = [graph.full(np.float32(0), cells.n_rows, 0)]
    if encoder.scaler and encoder.scaler.width:
        given = cells.values[source] if isinstance(source, str) else source
        dense = _scale(encoder.scaler, given or numbers(encoder, cells))
    blocks: list[Entries] = []
    n_unknown = n_words = graph.full(0, cells.n_rows)
    for each, column in encoder.columns():
        place = (source, column) if isinstance(source, str) else (layout.name(column), 0)
        features = CONVERTERS[each.kind].transform(each, cells, *place)
        dense += features.dense
        blocks += features.sparse
        if features.words:
            n_unknown, n_words = n_unknown + features.words[0], n_words + features.words[1]
    return Encoded(concat(dense, 1), Entries.side_by_side(blocks), _share(n_unknown, n_words))


def numbers(encoder: Encoder, cells: GraphInputs) -> Value:
    """As `Encoder.number_chunks`."""
    block = [cells.values[name] for name in names_of(encoder.layout, NUMBER)]
    block += [
        CONVERTERS[each.kind].numbers(each, cells, name) for name, each in encoder.by_name().items() if each.n_numbers
    ]
    return concat(block, 1)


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
    parts = [(column, bits[:, at]) for at, column in enumerate(layout.of_kind(NUMBER))]
    for column in layout.of_kind(*INPUT_KINDS.keys() - {NUMBER}):
        parts.append((column, CONVERTERS[layout.kinds[column]].keys(cells, layout.name(column), zone)))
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
