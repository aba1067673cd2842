"""`Gate` in a graph."""

import numpy as np

from diffident.confidence.class_distance import BACKGROUND_WEIGHT, ClassDistance
from diffident.confidence.support import Support
from diffident.onnx.columns import GraphInputs
from diffident.onnx.converters import CONVERTERS
from diffident.onnx.encoding import Encoded, numbers
from diffident.onnx.graph import Value, where
from diffident.onnx.ragged import sum_by
from diffident.table.encoder import Encoder
from diffident.table.kinds import NUMBER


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
    for (name, each), importance in zip(encoder.by_name().items(), support.importances, strict=True):
        if importance:
            total += CONVERTERS[each.kind].is_unfamiliar(each, cells, name).astype(float) * importance
    return total


def is_far(distance: ClassDistance, inputs: Encoded, codes: Value, is_lenient: bool) -> Value:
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
    return (scores > distance.limits[is_lenient]) & (nearest < np.inf)
