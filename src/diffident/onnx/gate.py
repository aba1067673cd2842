"""`Gate` in a graph."""

import re

import numpy as np

from diffident.confidence.class_distance import BACKGROUND_WEIGHT, ClassDistance
from diffident.confidence.support import Support
from diffident.onnx.columns import GraphInputs, names_of
from diffident.onnx.encoding import Encoded, category_positions, numbers
from diffident.onnx.graph import Value, where
from diffident.onnx.ragged import sum_by
from diffident.table.cells import MISSING_WORDS
from diffident.table.encoder import Encoder
from diffident.table.kinds import CATEGORY, NUMBER, TEXT

_NO_CONTENT = rf"(?is)[^\pL\pN]*|\s*({'|'.join(map(re.escape, sorted(MISSING_WORDS)))})\s*"


def departure(support: Support, encoder: Encoder, cells: GraphInputs, inputs: Encoded) -> Value:
    """`Support.departures`, summed into one column."""
    layout, total = encoder.layout, inputs.unknown * 0
    if not layout.kinds and inputs.entries:
        sizes = sum_by(inputs.entries.rows, abs(inputs.entries.values).astype(float), inputs.n_rows)
        total += sizes.equals(0).astype(float)[:, None] * support.blank
    elif encoder.scaler and encoder.scaler.width:
        block = numbers(encoder, cells)
        if len(support.columns):
            values, (lowest, highest, outside, missing) = block[:, support.columns], support.limits.T
            is_outside = ((values < lowest) | (values > highest)).astype(float)
            total += where(abs(values) < np.inf, is_outside * outside, missing).sum()
        if support.blank:
            total += (abs(block[:, : layout.kinds.count(NUMBER)]) > 0).astype(float).sum().equals(0).astype(float)
    for name, known, importance in zip(names_of(layout, CATEGORY), encoder.categories, support.categories, strict=True):
        if importance:
            total += (category_positions(known, cells.labels(name)) < 0).astype(float)[:, None] * importance
    for name, importance in zip(names_of(layout, TEXT), support.texts, strict=True):
        if importance:
            total += cells.values[name].matches(_NO_CONTENT).astype(float) * importance
    return total


def is_far(distance: ClassDistance, inputs: Encoded, codes: Value) -> Value:
    """A column. `codes` are the classes that the rows are given, as a column too."""
    graph, (n_gaussians, width) = codes.graph, distance.means.shape
    points = inputs.dense[:, distance.columns].astype(float)
    if distance.projection is not None:
        points = points @ graph.compact(distance.projection)
    whitenings = graph.compact(distance.whitenings.reshape(-1, width).T.copy())
    means = graph.once(lambda: (graph.compact(distance.means.repeat(width, axis=0).T.copy()) * whitenings).sum(0))
    white = points @ whitenings - means
    squares = (white * white).reshape(inputs.n_rows, n_gaussians, width).sum(2)[:, :, 0]
    owners = np.repeat(np.arange(len(distance.starts) - 1), np.diff(distance.starts))
    nearest = where(codes.equals(np.append(owners, -2)), squares, np.inf).min()
    scores = (nearest + 1).log() - BACKGROUND_WEIGHT * (squares[:, -1:] + 1).log()
    return (scores > distance.limit) & (nearest < np.inf)
