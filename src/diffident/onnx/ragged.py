"""Lists of unequal lengths in a graph: one flat tensor, beside the number of the list that owns each entry."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffident.onnx.graph import Value, concat


def unroll(lengths: Value) -> tuple[Value, Value]:
    """For lists of these lengths: each entry's owner, and its place within it."""
    graph, starts = lengths.graph, lengths.cumsum(exclusive=True)
    n_entries = lengths.op("ReduceSum", keepdims=0)
    owners = count_by(starts, n_entries + 1)[:-1].cumsum() - 1
    return owners, graph.range(n_entries) - pick(starts, owners)


def pick(values: Value, positions: Value) -> Value:
    """`values[positions]` for flat tensors, by the operator that is quickest at it."""
    return values.op("GatherElements", positions)


def sum_by(owners: Value, values: Value, n_owners: Value) -> Value:
    return values.graph.full(values.dtype.type(0), n_owners).scatter(owners, values, "add")


def count_by(owners: Value, n_owners: Value) -> Value:
    return sum_by(owners, owners.graph.full(1, owners.size()), n_owners)


def previous(values: Value, first: float) -> Value:
    return concat([[first], values], 0)[:-1]


def following(values: Value, last: float) -> Value:
    return concat([values, [last]], 0)[1:]


def sum_runs(owners: Value, rows: Value) -> tuple[Value, Value]:
    """For each run of one owner: that owner, and the sum of its rows. A running sum is far quicker than scattering."""
    ends = owners.graph.range(owners.size())[~owners.equals(following(owners, -1))]
    totals = rows.op("CumSum", 0)[ends]
    return pick(owners, ends), totals - concat([totals[:1] * 0, totals[:-1]], 0)


class Spans(NamedTuple):
    """Stretches of `codes`, which may overlap."""

    codes: Value
    starts: Value
    lengths: Value

    def take(self, chosen: Value) -> Spans:
        return Spans(self.codes, self.starts[chosen], self.lengths[chosen])

    def join(self, *others: Spans) -> Spans:
        """More spans of the same codes."""
        every = self, *others
        return Spans(self.codes, concat([s.starts for s in every], 0), concat([s.lengths for s in every], 0))

    def unroll(self) -> tuple[Value, Value, Value]:
        """Each span's codes in turn, with their owners and places."""
        owners, places = unroll(self.lengths)
        return pick(self.codes, pick(self.starts, owners) + places), owners, places

    def reads(self, text: str, *, any_case: bool = False) -> Value:
        """Whether each span is this ASCII text."""
        at = (self.starts[:, None] + np.arange(len(text))).at_most(self.codes.size() - 1)
        found = self.codes[at]
        same = found.equals([ord(letter) for letter in text])
        if any_case:
            same = same | found.equals([ord(letter) for letter in text.upper()])
        return self.lengths.equals(len(text)) & same.astype(np.int64).sum()[:, 0].equals(len(text))


class Entries(NamedTuple):
    """A sparse matrix, entry by entry."""

    rows: Value
    columns: Value
    values: Value  # float32
    width: int

    @classmethod
    def side_by_side(cls, blocks: Sequence[Entries | None]) -> Entries | None:
        given = [block for block in blocks if block and block.width]
        if not given:
            return None
        rows, columns, values, widths = zip(*given, strict=True)
        moved = [each + sum(widths[:at]) for at, each in enumerate(columns)]
        return cls(concat(rows, 0), concat(moved, 0), concat(values, 0), sum(widths))

    @classmethod
    def one_each(cls, columns: Value, width: int) -> Entries:
        """A 1 in each row whose column is not -1."""
        rows = columns.graph.range(columns.size())[columns >= 0]
        return cls(rows, pick(columns, rows), columns.graph.full(np.float32(1), rows.size()), width)
