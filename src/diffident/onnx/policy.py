"""Promises on classes in a graph: `Choices`, and `Policy.propose`."""

from typing import NamedTuple

import numpy as np

from diffident.confidence.alternatives import Alternatives
from diffident.confidence.class_chances import option_columns
from diffident.confidence.predictions import Predictions
from diffident.guarantee.policy import LEAST_DOUBT, Policy
from diffident.onnx.evidence import GraphEvidenceInput, GraphPredictions, read_scores
from diffident.onnx.graph import Value, concat, where


class GraphProposals(NamedTuple):
    """A column each."""

    codes: Value  # of the class proposed; -1 where that is the predictor's own
    scores: Value


def _first_largest(values: Value) -> Value:
    return values.op("ArgMax", dtype=np.int64, axis=1, keepdims=1)


def _shares(alternatives: Alternatives, predictions: GraphPredictions, answers: Value, is_answer: Value) -> Value:
    """`Alternatives.shares`."""
    n_classes = len(alternatives.labels)
    if not alternatives.score_reader:
        each = np.append(np.arange(n_classes), -1)
        return answers.graph.constant(alternatives.shares(Predictions(None, None), each))[answers[:, 0]]
    given = GraphEvidenceInput(predictions.encoded, answers, alternatives.schema, predictions)
    log_p = read_scores(alternatives.score_reader, given).log_p
    assert log_p
    logs = where(is_answer, -1e300, log_p * alternatives.inverse_temperature)
    weights = (logs - logs.max()).exp()
    shares: Value = weights / weights.sum()
    return shares


def _likeliest(chances: Value, allowed: Value) -> tuple[Value, Value]:
    chances = where(allowed, chances, -np.inf)
    return _first_largest(chances), (1 - chances.max()).at_least(LEAST_DOUBT)


def _any(marks: Value) -> Value:
    found: Value = marks.astype(np.int64).max() > 0
    return found


def propose(
    policy: Policy, alternatives: Alternatives, predictions: GraphPredictions, expected: Value
) -> GraphProposals:
    answers, graph, promised = predictions.codes, expected.graph, policy.codes
    assert answers
    classes, last = np.arange(len(alternatives.labels)), len(promised)
    is_answer = answers.equals(classes)
    shares = _shares(alternatives, predictions, answers, is_answer) if len(classes) > 2 else 1.0
    of_classes = where(is_answer, 1 - expected, expected * shares)

    column_of = option_columns(tuple(promised), len(classes))
    own, unpromised = (
        graph.constant(column_of)[answers],
        where(graph.constant(np.isin(classes, promised)), -1, of_classes),
    )
    has_other = own.equals(last)
    other = where(has_other, answers, _first_largest(unpromised))
    chances = concat([of_classes[:, promised], where(has_other, 1 - expected, unpromised.max().at_least(0))], 1)

    is_open = is_own = own.equals(np.arange(last + 1))
    if policy.changes_answers:
        is_open = is_own | (chances > 0)
    for each in policy.on_truths:
        assert each.threshold is not None
        chance = chances[:, [policy.column(each)]]
        is_open &= ~(((chance if each.counts_class else 1 - chance) > each.threshold) & policy.barred_by(each))
    is_free = is_open & np.isnan(policy.answer_limits)
    keeps_own, is_barred = _any(is_free & is_own), ~_any(is_open & is_own)
    swaps = graph.constant(policy.swaps)[own[:, 0]]
    columns, scores = _likeliest(chances, (keeps_own & is_own) | (~keeps_own & is_free & (is_barred | swaps)))
    if not policy.limits_all:
        scores = scores - (~is_barred).astype(float)
    if policy.on_answers:
        contenders, doubts = _likeliest(chances, is_open & ~np.isnan(policy.answer_limits) & (is_own | policy.may_gain))
        is_taken = doubts <= graph.constant(policy.answer_limits)[contenders]
        columns, scores = where(is_taken, contenders, columns), where(is_taken, doubts - 1, scores)
    codes = where(columns.equals(last), other, graph.constant([*promised, -1])[columns])
    return GraphProposals(where(columns.equals(own) | scores.equals(np.inf), -1, codes), scores)
