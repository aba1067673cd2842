"""`ConfidenceModule` in a graph."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from diffident.confidence.error_model import ErrorModel
from diffident.confidence.gate import ALARM_PER_IMPORTANCE, LOUD_ALARM
from diffident.confidence.glm import LARGEST_LOG
from diffident.confidence.learners.plain import CountLearner, ExternalLearner, NetLearner
from diffident.confidence.learners.stacked import StackedLearner
from diffident.confidence.novelty import Novelty
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.stack import MARGIN, SCORE, Stack
from diffident.confidence.support import LEAST_IMPORTANCE
from diffident.core.losses import LARGEST_OUTPUT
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
from diffident.onnx.text_heads import is_beyond
from diffident.table.encoder import Layout

type ReadPredictions = Callable[[OutputSchema], GraphPredictions]


class GraphLearnerInput(NamedTuple):
    cells: GraphInputs
    layout: Layout
    predictions: GraphPredictions | None  # for a learner that has an output schema
    encoded: tuple[Encoded, Value] | None  # the inputs and their strangeness, for a module with an encoder


def judge(
    model: ErrorModel, cells: GraphInputs, read_predictions: ReadPredictions, is_lenient: bool
) -> tuple[Value, Value]:
    """Expected errors as rows by outputs, and a column that is true for unfamiliar rows."""
    is_unfamiliar = cells.graph.full(False, cells.n_rows, 1)
    if model.encoder is None or model.novelty is None:
        return expected_by(model.learner, GraphLearnerInput(cells, model.layout, None, None)), is_unfamiliar
    inputs, schema = encode(model.encoder, cells), model.learner.output_schema
    strangeness, predictions = _strangeness(model.novelty, inputs), read_predictions(schema) if schema else None
    expected = expected_by(model.learner, GraphLearnerInput(cells, model.layout, predictions, (inputs, strangeness)))
    alarm, codes = _alarm(model.novelty, strangeness), predictions.codes if predictions else None
    if gate := model.gate:
        total = departure(gate.support, model.encoder, cells, inputs)
        is_unfamiliar = (total >= LEAST_IMPORTANCE) | (alarm >= LOUD_ALARM)
        alarm = alarm.at_least(where(total >= LEAST_IMPORTANCE, (total * ALARM_PER_IMPORTANCE).at_most(1), 0))
        if gate.class_distance and codes:
            is_unfamiliar |= is_far(gate.class_distance, inputs, codes, is_lenient)
        if gate.embedding_limit and predictions and predictions.scores:
            is_unfamiliar |= is_beyond(
                gate.embedding_limit, predictions.scores, predictions.embedding_distances(), is_lenient
            )
    return expected.at_least(alarm * model.unsafe_error), is_unfamiliar | (codes < 0) if codes else is_unfamiliar


@singledispatch
def expected_by(learner: object, given: GraphLearnerInput) -> Value:
    """`learner.expected`."""
    raise cannot_export(learner)


@expected_by.register
def _external(learner: ExternalLearner, given: GraphLearnerInput) -> Value:
    raise cannot_export(learner.estimators[0])


@expected_by.register
def _counted(learner: CountLearner, given: GraphLearnerInput) -> Value:
    found = row_keys(given.layout, given.cells, learner.zone).position_among(learner.keys)
    return given.cells.graph.constant(learner.means)[found]


@expected_by.register
def _by_net(learner: NetLearner, given: GraphLearnerInput) -> Value:
    assert given.encoded
    found = outputs(learner.network, given.encoded[0]).clip(-LARGEST_OUTPUT, LARGEST_OUTPUT)
    return (expit(found) if learner.objective == "bernoulli" else found.exp()) * learner.factors


@expected_by.register
def _weighed(learner: StackedLearner, given: GraphLearnerInput) -> Value:
    assert given.encoded
    assert given.predictions
    evidence_input, own = GraphEvidenceInput(*given.encoded, learner.output_schema, given.predictions), {}
    if learner.score_reader:
        features, log_p = read_scores(learner.score_reader, evidence_input)
        evidence_input.sureness = features[0]
        own = {SCORE: GraphFeatures(features[:1], log_p), MARGIN: GraphFeatures(features[1:])}
    pieces = [read(each, evidence_input) if each else own[name] for name, each in learner.evidence_by_name.items()]
    return _stacked(learner.stack, pieces, evidence_input) * learner.scales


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
    alarm: Value = ((measures - starts) / (ends - starts)).clip(0, 1).max()
    return alarm


def _stacked(stack: Stack, pieces: list[GraphFeatures], given: GraphEvidenceInput) -> Value:
    features = [feature for piece in pieces for feature in piece.features]
    if len(stack.pool):
        opinions = [piece.log_p for piece in pieces if piece.log_p]
        weighted = [log_p * weight for weight, log_p in zip(stack.pool, opinions, strict=True)]
        features.append(compress(answer_odds(sum(weighted[1:], weighted[0]), given.codes)[0]))
    scores = given.inputs.unknown * 0 + [head.glm.intercept for head in stack.heads]
    for at, feature in enumerate(features):
        scores = scores + feature * [head.glm.slopes[at] for head in stack.heads]

    expected = []
    for at, head in enumerate(stack.heads):
        hinges = scores[:, at : at + 1].clip(np.append(-np.inf, head.knots), np.append(head.knots, np.inf))
        bent = (hinges * head.spline.slopes).sum() + head.spline.intercept
        mean = expit(bent) if stack.is_probability else bent.clip(-LARGEST_LOG, LARGEST_LOG).exp()
        expected.append(mean * head.factor)
    return concat(expected, 1)
