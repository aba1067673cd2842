"""Rows as a graph takes them, from rows as Python takes them, and back."""

from typing import Any

import numpy as np
from scipy import sparse

from diffident.onnx.columns import SPARSE_INPUT, names_of
from diffident.onnx.deciding import Decider
from diffident.table.cells import as_text
from diffident.table.dates import Times, read_times
from diffident.table.kinds import DATE, NUMBER, TAGS, VECTOR
from diffident.table.labels import as_values
from diffident.table.source import Table
from diffident.table.tags import TagSets, read_tags
from diffident.table.vectors import read_vectors

Feed = dict[str, np.ndarray]


def as_iso(moments: np.ndarray) -> np.ndarray:
    return np.datetime_as_string(moments).astype(object)


def _with_offsets(times: Times) -> np.ndarray:
    """So that the graph's own conversion to the training zone is what is checked."""
    texts = as_iso(times.written)
    if times.offsets is not None:
        # Offsets of before 1900 or so have seconds, which ISO 8601 cannot spell.
        has_offset, minutes = ~np.isnat(times.offsets), times.offsets.astype("timedelta64[m]")
        spelled = [f"{'+-'[n < 0]}{abs(n) // 60:02}:{abs(n) % 60:02}" for n in minutes[has_offset].astype(int).tolist()]
        texts[has_offset] = as_iso((times.written - times.offsets + minutes)[has_offset]) + np.array(spelled, object)
    return texts


def _padded(sets: TagSets) -> np.ndarray:
    sizes = np.diff(sets.members.indptr)
    cells = np.full((len(sizes), sizes.max()), "", object)
    cells[np.arange(sizes.max()) < sizes[:, None]] = np.array(sets.tags, object)[sets.members.indices]
    return cells


def _as_strings(values: np.ndarray) -> np.ndarray:
    """Strings go in untouched, so that the graph's own reading of them is what is checked."""
    cells = [str(value) if isinstance(value, str) else as_text(value) for value in values.ravel()]
    return np.array(cells, object).reshape(values.shape)


def feed_of(decider: Decider, table: Table, prediction: Any = None, scores: Any = None) -> Feed:
    layout, feed = decider.layout, {}
    for name, given in [(decider.prediction_input, prediction), (decider.scores_input, scores)]:
        if name and given is not None:
            values = as_values(given, name, table.n_rows).reshape(table.n_rows, -1)
            feed[name] = values.astype(float) if decider.columns[name].kind == NUMBER else _as_strings(values)
    if not layout.kinds:
        return feed | {SPARSE_INPUT: table.sparse_rows().toarray().astype(float)}
    day_first = {
        name: order
        for encoder in decider.encoders
        for name, order in zip(names_of(encoder.layout, DATE), encoder.day_first, strict=True)
    }
    every = layout.names or [f"x{at}" for at in range(layout.n_columns)]
    positions = dict(zip(table.names if table.names and layout.names else every, range(table.n_columns), strict=True))
    for name, column in decider.columns.items():
        if name not in feed:
            at = positions[name] if name in positions else table.position(name)
            if column.kind == DATE:
                feed[name] = _with_offsets(read_times(table, at, day_first.get(name, True))[0])[:, None]
            elif column.kind == VECTOR:
                feed[name] = read_vectors(table, at, column.width).astype(float)
            elif column.kind == TAGS:
                feed[name] = _padded(read_tags(table, at))
            else:
                feed[name] = (table.numbers(at) if column.kind == NUMBER else _as_strings(table.values(at)))[:, None]
    return feed


def rows_of(decider: Decider, feed: Feed) -> tuple[Table, Any, Any]:
    """X, prediction and scores."""
    layout, X = decider.layout, None
    lists = {name for name, column in decider.columns.items() if column.kind in (VECTOR, TAGS)}
    if not layout.kinds:
        X = sparse.csr_array(feed[SPARSE_INPUT])
    elif layout.names:
        import polars as pl

        X = pl.DataFrame({name: (cells if name in lists else cells[:, 0]).tolist() for name, cells in feed.items()})
    else:
        unread = np.zeros((len(next(iter(feed.values()))), 1))
        columns = feed | {name: np.fromiter(feed[name], object)[:, None] for name in lists}
        X = np.hstack([columns.get(f"x{at}", unread) for at in range(layout.n_columns)])
    prediction, scores = (feed.get(name or "") for name in (decider.prediction_input, decider.scores_input))
    return Table(X), prediction if prediction is None or prediction.shape[1] > 1 else prediction[:, 0], scores
