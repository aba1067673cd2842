"""`ConfidenceModule` in a graph."""

from collections.abc import Callable

import numpy as np

from diffident.confidence.gate import ALARM_PER_IMPORTANCE, LOUD_ALARM
from diffident.confidence.glm import LARGEST_LOG
from diffident.confidence.learners import CountLearner, NetLearner
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.novelty import Novelty
from diffident.confidence.predictions import OutputSchema
from diffident.confidence.stack import MARGIN, SCORE, Stack
from diffident.confidence.stacked_learner import StackedLearner
from diffident.confidence.support import LEAST_IMPORTANCE
from diffident.onnx.columns import GraphInputs
from diffident.onnx.encoding import Encoded, encode, row_keys
from diffident.onnx.evidence import (
    GraphEvidenceInput,
    GraphFeatures,
    GraphPredictions,
    answer_odds,
    compress,
    expit,
    read,
    read_scores,
)
from diffident.onnx.gate import departure, is_far
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.networks import cannot_export, outputs
from diffident.onnx.ragged import sum_by


def judge(
    module: ConfidenceModule, cells: GraphInputs, read_predictions: Callable[[OutputSchema], GraphPredictions]
) -> tuple[Value, Value]:
    """Expected errors as rows by outputs, and a column that is true for unfamiliar rows.

    `read_predictions` gives what the predictor said, if the learner asks.
    """
    learner, is_unfamiliar, codes = module.learner_, cells.graph.full(False, cells.n_rows, 1), None
    if isinstance(learner, CountLearner):
        found = row_keys(module.layout_, cells, learner.zone).position_among(learner.keys)
        return cells.graph.constant(learner.means)[found], is_unfamiliar
    assert module.encoder_
    assert module.novelty_
    inputs = encode(module.encoder_, cells)
    strangeness = _strangeness(module.novelty_, inputs)
    if isinstance(learner, StackedLearner):
        predictions = read_predictions(learner.answers)
        expected, codes = (
            _weighed(learner, GraphEvidenceInput(inputs, strangeness, learner.answers, predictions)),
            predictions.codes,
        )
    elif isinstance(learner, NetLearner):
        found = outputs(learner.network, inputs)
        expected = (expit(found) if learner.objective == "bernoulli" else found.clip(-30, 30).exp()) * learner.factors
    else:
        raise cannot_export(module.learner)
    alarm = _alarm(module.novelty_, strangeness)
    if gate := module.gate_:
        total = departure(gate.support, module.encoder_, cells, inputs)
        is_unfamiliar = (total >= LEAST_IMPORTANCE) | (alarm >= LOUD_ALARM)
        alarm = alarm.at_least(where(total >= LEAST_IMPORTANCE, (total * ALARM_PER_IMPORTANCE).at_most(1), 0))
        if gate.class_distance and codes:
            is_unfamiliar |= is_far(gate.class_distance, inputs, codes)
    return expected.at_least(alarm * module.unsafe_error_), is_unfamiliar | (codes < 0) if codes else is_unfamiliar


def _strangeness(novelty: Novelty, inputs: Encoded) -> Value:
    distance = overshoot = size = inputs.unknown * 0
    if len(novelty.columns):
        x, centers = inputs.dense[:, novelty.columns], novelty.centers.astype(float)
        wide = x.astype(float)
        squares = -2 * (wide @ x.graph.compact(centers.T)) + np.sum(centers**2, axis=1) + (wide * wide).sum()
        distance = squares.min().at_least(0).sqrt()
        overshoot = (x - novelty.highest).at_least(novelty.lowest - x).max().at_least(0).astype(float)
    if inputs.entries:
        rows, _, values, _ = inputs.entries
        size = sum_by(rows, (values * values).astype(float), inputs.n_rows).sqrt()[:, None]
    return concat([distance, overshoot, size, inputs.unknown], 1)


def _alarm(novelty: Novelty, measures: Value) -> Value:
    starts, ends = novelty.ramps
    return ((measures - starts) / (ends - starts)).clip(0, 1).max()


def _weighed(auto: StackedLearner, cases: GraphEvidenceInput) -> Value:
    own = {}
    if auto.score_reader:
        features, log_p = read_scores(auto.score_reader, cases)
        cases.sureness = features[0] / 3
        own = {SCORE: GraphFeatures(features[:1], log_p), MARGIN: GraphFeatures(features[1:])}
    readings = [read(each, cases) if each else own[name] for name, each in zip(auto.names, auto.evidence, strict=True)]
    return _stacked(auto.stack, readings, cases) * auto.units


def _stacked(stack: Stack, readings: list[GraphFeatures], cases: GraphEvidenceInput) -> Value:
    features = [feature for reading in readings for feature in reading.features]
    if len(stack.pool):
        opinions = [reading.log_p for reading in readings if reading.log_p]
        weighted = [log_p * weight for weight, log_p in zip(stack.pool, opinions, strict=True)]
        features.append(compress(answer_odds(sum(weighted[1:], weighted[0]), cases.codes)[0]))
    scores = cases.inputs.unknown * 0 + [head.line.intercept for head in stack.heads]
    for at, feature in enumerate(features):
        scores = scores + feature * [head.line.slopes[at] for head in stack.heads]

    expected = []
    for at, head in enumerate(stack.heads):
        hinges = scores[:, at : at + 1].clip(np.append(-np.inf, head.knots), np.append(head.knots, np.inf))
        bent = (hinges * head.bend.slopes).sum() + head.bend.intercept
        mean = expit(bent) if stack.is_probability else bent.clip(-LARGEST_LOG, LARGEST_LOG).exp()
        expected.append(mean * head.factor)
    return concat(expected, 1)
