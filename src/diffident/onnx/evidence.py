"""The predictor's scores and each kind of evidence in a graph. The formulas are those of `confidence/`."""

from dataclasses import dataclass
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from diffident.confidence.evidence.answer_record import AnswerRecord
from diffident.confidence.evidence.base import SURENESS_SCALE
from diffident.confidence.evidence.distance import Distance
from diffident.confidence.evidence.embedding import EmbeddingDistance
from diffident.confidence.evidence.opinions import ClassOpinion, LabelOpinion
from diffident.confidence.evidence.patterns import ErrorPattern
from diffident.confidence.evidence.residuals import LOGISTIC_SCALE, ROOT_MEAN_SQUARE, Blend, Residuals
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, LABELS
from diffident.confidence.scores import CREDIBLE_ODDS, LEAST_LOG, ScoreReader
from diffident.onnx.encoding import Encoded
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.networks import cannot_export, outputs, per_class, probabilities
from diffident.onnx.ragged import Entries


class GraphPredictions(NamedTuple):
    """A predictor's answers in the forms that suit them, and its scores."""

    encoded: Encoded
    codes: Value | None  # a column
    numbers: Value | None
    scores: Value | None
    distances: Value | None = None  # a column

    def embedding_distances(self) -> Value:
        if self.distances is None:
            raise ValueError("This module reads its predictor's text encoder. Export the wrapper that holds both.")
        return self.distances


@dataclass
class GraphEvidenceInput:
    inputs: Encoded
    strangeness: Value
    output_schema: OutputSchema
    predictions: GraphPredictions
    sureness: Value | None = None

    @property
    def codes(self) -> Value:
        assert self.predictions.codes
        return self.predictions.codes

    @property
    def numbers(self) -> Value:
        assert self.predictions.numbers
        return self.predictions.numbers

    @property
    def meta_features(self) -> Encoded:
        parts = self.inputs, self.predictions.encoded
        dense = [part.dense for part in parts] + (
            [(self.sureness / SURENESS_SCALE).astype(np.float32)] if self.sureness else []
        )
        return Encoded(concat(dense, 1), Entries.side_by_side([part.entries for part in parts]), self.inputs.unknown)


class GraphFeatures(NamedTuple):
    features: list[Value]  # each is rows by outputs, or by 1 for all alike
    log_p: Value | None = None


def expit(logits: Value) -> Value:
    return 1 / (1 + (-logits).exp())


def arcsinh(values: Value) -> Value:
    return values.op("Sign") * (abs(values) + (values * values + 1).sqrt()).log()


def compress(logits: Value) -> Value:
    return CREDIBLE_ODDS * arcsinh(logits / CREDIBLE_ODDS)


def answer_odds(log_p: Value, codes: Value) -> tuple[Value, Value]:
    is_own = codes.equals(codes.graph.range(log_p.size(1)))
    is_known = (codes >= 0) & (codes < log_p.size(1))
    rivals = where(is_own, -np.inf, log_p)
    margin = where(is_known, where(is_own, log_p, 0.0).sum(), log_p.min() - 5) - rivals.max()
    return margin - (rivals - rivals.max()).exp().sum().log(), margin


def _all_right_odds(odds: Value) -> Value:
    """Series stand in for log1p and expm1 near 0, where sure answers are."""
    small = (-abs(odds)).exp()
    log_all = (odds.at_most(0) - where(small < 1e-5, small - small * small / 2, (1 + small).log())).sum()
    size = (-log_all).at_least(1e-300)
    return log_all - where(size < 1e-5, size - size * size / 2, 1 - (-size).exp()).log()


def read_scores(reader: ScoreReader, given: GraphEvidenceInput) -> GraphFeatures:
    """`ScoreReader.read`."""

    def logs_of(scores: Value) -> Value:
        return scores.clip(reader.floor, 1).log() if reader.is_probability else (scores - reader.center) / reader.scale

    scores, schema = given.predictions.scores, given.output_schema
    assert scores
    scores = where(scores.is_nan(), reader.if_missing, scores)
    scores = where(abs(scores).equals(np.inf), scores.op("Sign") * 1e100, scores)
    logs = logs_of(scores)
    if schema.kind == CLASSES and schema.n_scores > 1:
        odds, margin = answer_odds(logs, given.codes)
        if not reader.is_probability:
            odds, margin = margin, logs.max()
        log_p = (logs - ((logs - logs.max()).exp().sum().log() + logs.max())).at_least(LEAST_LOG)
        never_answered = logs.graph.full(-8.0, logs.size(), len(schema.classes) - schema.n_scores)
        return GraphFeatures(
            [compress(odds), arcsinh(odds), compress(margin)], compress(concat([log_p, never_answered], 1))
        )

    odds = logs - logs_of(1 - scores) if reader.is_probability else logs
    if schema.kind == LABELS and schema.n_scores == schema.n_outputs:
        toward_answer = (odds if reader.is_probability else scores / reader.scale) * (2 * given.numbers - 1)
        if not reader.per_output:
            toward_answer, odds = _all_right_odds(toward_answer), _all_right_odds(odds)
        return GraphFeatures([compress(toward_answer), arcsinh(toward_answer), compress(odds)])

    if not (reader.per_output and schema.n_scores == schema.n_outputs):
        odds = odds.sum() / schema.n_scores
    views = [compress(odds), arcsinh(odds)]
    if schema.kind == CLASSES and len(schema.classes) == 2:
        side = where(given.codes.equals(0), 1.0, -1.0)
        views += [side * views[0], side]
    return GraphFeatures(views)


@singledispatch
def read(piece: object, given: GraphEvidenceInput) -> GraphFeatures:
    """`piece.read`."""
    raise cannot_export(piece)


@read.register
def _answer_record(record: AnswerRecord, given: GraphEvidenceInput) -> GraphFeatures:
    return GraphFeatures([given.codes.graph.constant(record.log_rates)[given.codes]])


@read.register
def _distance(_: Distance, given: GraphEvidenceInput) -> GraphFeatures:
    return GraphFeatures([(1 + given.strangeness[:, :1]).log(), given.strangeness[:, 3:]])


@read.register
def _embedding_distance(_: EmbeddingDistance, given: GraphEvidenceInput) -> GraphFeatures:
    distances = given.predictions.embedding_distances()
    assert given.sureness
    is_skipped = distances.is_nan().astype(float)
    return GraphFeatures([where(distances.is_nan(), 0.0, distances), is_skipped, is_skipped * given.sureness])


@read.register
def _class_opinion(opinion: ClassOpinion, given: GraphEvidenceInput) -> GraphFeatures:
    model, calibration = opinion.fitted.model, opinion.fitted.calibration
    assert calibration
    log_p = probabilities(calibration, per_class(outputs(model, given.inputs), model.n_outputs)).at_least(1e-300).log()
    return GraphFeatures([compress(answer_odds(log_p, given.codes)[0])], compress(log_p))


@read.register
def _label_opinion(opinion: LabelOpinion, given: GraphEvidenceInput) -> GraphFeatures:
    odds = outputs(opinion.fitted.model, given.inputs) * (2 * given.numbers - 1)
    return GraphFeatures([compress(odds if opinion.per_output else _all_right_odds(odds))])


@read.register
def _error_pattern(pattern: ErrorPattern, given: GraphEvidenceInput) -> GraphFeatures:
    return GraphFeatures([compress(outputs(pattern.fitted.model, given.meta_features))])


def _blended(blend: Blend, given: GraphEvidenceInput) -> Value:
    total = given.numbers * 0
    for part, weights in zip(blend.parts, blend.weights, strict=True):
        total = total + weights * outputs(part.model, given.meta_features)
    return total


@read.register
def _residuals(residuals: Residuals, given: GraphEvidenceInput) -> GraphFeatures:
    form, rival, means = residuals.form, residuals.rival, _blended(residuals.mean, given)
    if rival:
        foreseen = outputs(rival.fitted.model, given.inputs) * rival.scale + rival.center
        means = means + rival.weights * (foreseen - given.numbers) / form.scales
    bias = abs(means) * form.scales
    spread = _blended(residuals.log_spread, given).clip(-12, 12).exp() * form.spread_scales
    noise = spread if form.power == 1 else ROOT_MEAN_SQUARE * spread
    size = (bias * bias + noise * noise).sqrt()
    if not form.per_output:
        bias, spread, size = (
            each.sum() if form.power == 1 else (each * each).sum().sqrt() for each in (bias, spread, size)
        )
    views = [size.log(), spread.log()]
    if form.tolerance:
        width = LOGISTIC_SCALE * spread
        beyond = expit((bias - form.tolerance) / width) + expit((-bias - form.tolerance) / width)
        beyond = beyond.clip(1e-15, 1 - 1e-15)
        views.append(compress((beyond / (1 - beyond)).log()))
    return GraphFeatures(views)
