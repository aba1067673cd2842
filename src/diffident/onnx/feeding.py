"""Rows as a graph takes them, from rows as Python takes them, and back."""

from typing import Any

import numpy as np
from scipy import sparse

from diffident.onnx.columns import SPARSE_INPUT, embedding_of
from diffident.onnx.converters import CONVERTERS, as_strings
from diffident.onnx.deciding import Decider
from diffident.table.kinds import NUMBER
from diffident.table.labels import as_values
from diffident.table.source import Table

Feed = dict[str, np.ndarray]


def feed_of(decider: Decider, table: Table, prediction: Any = None, scores: Any = None) -> Feed:
    layout, feed = decider.layout, {}
    for name, given in [(decider.prediction_input, prediction), (decider.scores_input, scores)]:
        if name and given is not None:
            values = as_values(given, name, table.n_rows).reshape(table.n_rows, -1)
            feed[name] = values.astype(float) if decider.columns[name].kind == NUMBER else as_strings(values)
    if not layout.kinds:
        return feed | {SPARSE_INPUT: table.sparse_rows().toarray().astype(float)}
    encoders = {name: each for encoder in decider.encoders for name, each in encoder.by_name().items()}
    every = map(layout.name, range(layout.n_columns))
    positions = dict(zip(table.names if table.names and layout.names else every, range(table.n_columns), strict=True))
    for name, sentence_encoder in decider.embedded.items():
        at = positions[name] if name in positions else table.position(name)
        feed[embedding_of(name)] = sentence_encoder.embed(table, at).astype(float)
    for name, column in decider.columns.items():
        if name not in feed:
            at = positions[name] if name in positions else table.position(name)
            encoder = each if (each := encoders.get(name)) and each.kind == column.kind else None
            feed[name] = CONVERTERS[column.kind].feed(encoder, table, at)
    return feed


def rows_of(decider: Decider, feed: Feed) -> tuple[Table, np.ndarray | None, np.ndarray | None]:
    """X, prediction and scores."""
    layout, X = decider.layout, None
    lists = {name for name, column in decider.columns.items() if CONVERTERS[column.kind].is_list}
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
