"""`ConfidenceModule` in a graph."""

from collections.abc import Callable

import numpy as np

from diffident.confidence.auto import Auto
from diffident.confidence.cases import Answers
from diffident.confidence.gate import ALARM_PER_IMPORTANCE, LOUD_ALARM
from diffident.confidence.learners import Counts, Net
from diffident.confidence.link import LARGEST_LOG
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.novelty import Novelty
from diffident.confidence.stack import MARGIN, SCORE, Stack
from diffident.confidence.support import LEAST_IMPORTANCE
from diffident.store.onnx.columns import Cells
from diffident.store.onnx.encoding import Encoded, encode, row_keys
from diffident.store.onnx.evidence import Cases, Reading, Said, answer_odds, compress, expit, read, read_scores
from diffident.store.onnx.gate import departure, is_far
from diffident.store.onnx.graph import Value, concat, where
from diffident.store.onnx.networks import cannot_export, outputs
from diffident.store.onnx.ragged import sum_by


def judge(module: ConfidenceModule, cells: Cells, hear: Callable[[Answers], Said]) -> tuple[Value, Value]:
    """Expected errors as rows by outputs, and a column that is true for unfamiliar rows.

    `hear` gives what the predictor said, if the learner asks.
    """
    learner, is_unfamiliar, codes = module.learner_, cells.graph.full(False, cells.n_rows, 1), None
    if isinstance(learner, Counts):
        found = row_keys(module.layout_, cells, learner.zone).position_among(learner.keys)
        return cells.graph.constant(learner.means)[found], is_unfamiliar
    assert module.encoder_
    assert module.novelty_
    inputs = encode(module.encoder_, cells)
    strangeness = _strangeness(module.novelty_, inputs)
    if isinstance(learner, Auto):
        said = hear(learner.answers)
        expected, codes = _weighed(learner, Cases(inputs, strangeness, learner.answers, said)), said.codes
    elif isinstance(learner, Net):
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


def _weighed(auto: Auto, cases: Cases) -> Value:
    own = {}
    if auto.score_reader:
        features, log_p = read_scores(auto.score_reader, cases)
        cases.sureness = features[0] / 3
        own = {SCORE: Reading(features[:1], log_p), MARGIN: Reading(features[1:])}
    readings = [read(each, cases) if each else own[name] for name, each in zip(auto.names, auto.evidence, strict=True)]
    return _stacked(auto.stack, readings, cases) * auto.units


def _stacked(stack: Stack, readings: list[Reading], cases: Cases) -> Value:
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
