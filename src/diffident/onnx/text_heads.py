"""`TextHeads` in a graph. The embeddings are inputs, so every row is pooled, and the sure ones then take the words'."""

import numpy as np

from diffident.confidence.embedding_limit import LEAST_DOUBT, MOST_DOUBT, EmbeddingLimit
from diffident.differential.calibration import Calibration
from diffident.differential.class_prototypes import ClassPrototypes
from diffident.differential.pool import LEAST_LOG_P
from diffident.differential.text_heads import TextHeads
from diffident.onnx.encoding import Encoded
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.networks import outputs, probabilities


def refined(
    heads: TextHeads, inputs: Encoded, embeddings: list[Value], of_words: Value, scores: Value
) -> tuple[Value, Value, Value]:
    """The discriminants and the probabilities of all rows, and a column of distances."""
    graph, by_words = of_words.graph, _log_probabilities(heads.calibrations[0], of_words)
    centred = concat(embeddings, 1).astype(np.float32) - heads.center
    given = Encoded(concat([inputs.dense, centred / heads.scale], 1), None, inputs.unknown)
    pooled = by_words * heads.weights[0]
    for network, calibration, weight in zip(heads.networks, heads.calibrations[1:], heads.weights[1:], strict=True):
        pooled = pooled + _log_probabilities(calibration, outputs(network, given)) * weight
    each = graph.constant(np.arange(len(heads.prototypes.usual)))
    runner_up = where(_top(by_words).equals(each), -np.inf, by_words).max()
    is_unsure = by_words.max() - runner_up < heads.least_lead
    distances = where(is_unsure, _distances(heads.prototypes, centred, _top(pooled)), np.nan)
    return (
        where(is_unsure, pooled, of_words),
        where(is_unsure, probabilities(heads.calibration, pooled), scores),
        distances,
    )


def is_beyond(limit: EmbeddingLimit, scores: Value, distances: Value, is_lenient: bool) -> Value:
    doubt = (1 - scores.max()).clip(LEAST_DOUBT, MOST_DOUBT)
    is_beyond: Value = (
        distances * limit.weights[0] + (doubt / (1 - doubt)).log() * limit.weights[1] > limit.limits[is_lenient]
    )
    return is_beyond


def _top(values: Value) -> Value:
    return values.op("ArgMax", dtype=np.int64, axis=1, keepdims=1)


def _log_probabilities(calibration: Calibration, found: Value) -> Value:
    return probabilities(calibration, found).at_least(np.exp(LEAST_LOG_P)).log()


def _distances(prototypes: ClassPrototypes, centred: Value, answers: Value) -> Value:
    graph = centred.graph
    usual = graph.constant(prototypes.usual)[answers]
    if not len(prototypes.owners):
        return usual
    points = centred.astype(float) @ graph.compact(prototypes.whitening)
    cosines = points @ graph.compact(prototypes.prototypes.T.copy()) / ((points * points).sum().sqrt() + 1e-12)
    return usual - where(answers.equals(prototypes.owners), cosines, 0.0).max().at_least(0)
