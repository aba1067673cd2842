"""Our own estimators in a graph."""

import numpy as np

from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.pool import LEAST_LOG_P, Pool
from diffident.differential.regressor import NetRegressor
from diffident.onnx.columns import GraphInputs, embedding_of, names_of
from diffident.onnx.encoding import Encoded, encode
from diffident.onnx.graph import Value, where
from diffident.onnx.networks import outputs, per_class, probabilities
from diffident.onnx.text_heads import refined
from diffident.table.kinds import TEXT


def classified(classifier: DifferentialClassifier, cells: GraphInputs) -> tuple[Value, Value, Value | None]:
    """The discriminants and the probabilities; and with a text encoder, a column of distances."""
    assert classifier.calibration_
    inputs = encode(classifier.encoder_, cells)
    g = outputs(classifier.network_, inputs)
    scores = probabilities(classifier.calibration_, g)
    if heads := classifier.text_heads_:
        embeddings = [cells.values[embedding_of(name)] for name in names_of(classifier.encoder_.layout, TEXT)]
        return refined(heads, inputs, embeddings, g, scores)
    return (*_pooled(classifier.pool_, inputs, g, scores), None) if classifier.pool_ else (g, scores, None)


def _pooled(pool: Pool, inputs: Encoded, g: Value, scores: Value) -> tuple[Value, Value]:
    of_trees = per_class(outputs(pool.trees, inputs), pool.trees.n_outputs)
    pooled = scores.at_least(np.exp(LEAST_LOG_P)).log() * pool.weights[0] + of_trees * pool.weights[1]
    numerators, is_unsure = (pooled - pooled.max()).exp(), scores.max().log() <= pool.sure_log_p
    return where(is_unsure, pooled, g), where(is_unsure, numerators / numerators.sum(), scores)


def regressed(regressor: NetRegressor, cells: GraphInputs) -> Value:
    """Rows by targets."""
    inputs = encode(regressor.encoder_, cells)
    scaled = outputs(regressor.network_, inputs)
    if pool := regressor.pool_:
        scaled = scaled * pool.weights[0] + outputs(pool.trees, inputs) * pool.weights[1]
    numbers: Value = scaled * regressor.target_scale_ + regressor.target_center_
    return numbers
