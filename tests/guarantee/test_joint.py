"""Promises on precision, misses and hand-offs, alone and together, on rows whose true chances are known."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from promise_simulation import CASES, FRAUD, LEVEL, Source
from scipy.special import expit
from scipy.stats import binom

from diffident.guarantee.grid import cell_of
from diffident.guarantee.policy import Options, Policy
from diffident.guarantee.promises.base import KINDS, TruthPromise
from diffident.guarantee.promises.missed import MaxMissed
from diffident.guarantee.promises.precision import MinPrecision

source_of = functools.cache(lambda n_classes, digits=None: Source(n_classes, 8000, digits))


def assert_kept(source, n_runs, **asked):
    n_broken, n_refused, coverage = source.simulate(n_runs, 4000, **asked)
    assert n_broken <= binom.ppf(0.999, n_runs, LEVEL)
    assert n_refused < n_runs / 2
    assert coverage > 0.6


@pytest.mark.parametrize("case", CASES)
def test_promises_hold_together_and_rows_are_accepted(case):
    n_classes, asked = CASES[case]
    assert_kept(source_of(n_classes), 20 if "by" in asked else 40, **asked)


def test_they_hold_where_scores_tie():
    assert_kept(source_of(2, 0), 40, **FRAUD)


def test_a_new_kind_is_one_class(monkeypatch):
    class MaxFalseAlarms(TruthPromise):
        parameter, example, counts_class = "max_false_alarms", "", False

    monkeypatch.setitem(KINDS, "max_false_alarms", MaxFalseAlarms)
    source = source_of(2)
    certificate = source.certify(0, 4000, max_false_alarms={0: 0.003})
    options, codes = source.options(np.arange(8000), [0])
    columns, scores = certificate.policy.propose(options)
    alarms = certificate.within(scores, None) & (codes[range(8000), columns] == 0)
    assert 0 < np.average(alarms, weights=source.true[:, 1]) <= 0.003
    assert np.average(source.said.argmax(axis=1) == 0, weights=source.true[:, 1]) > 0.006


def test_hand_offs_alone_use_the_workload_up():
    rates, _ = source_of(2).true_rates(source_of(2).certify(0, 20_000, max_handoff=0.1))
    assert 0.92 < rates["max_handoff"] < 1.02


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.booleans(), st.booleans())
def test_no_other_threshold_adds_a_miss_or_changes_the_rows_of_a_class(thresholds, changes_answers, limits_all):
    """The proof rests on both."""
    chances = np.random.default_rng(0).dirichlet([0.5] * 3, 500)
    options = Options(chances, chances.argmax(axis=1))
    promises = [kind(0.1, code, code) for kind in (MaxMissed, MinPrecision) for code in (0, 1)]
    promises = [replace(each, threshold=at) for each, at in zip(promises, thresholds, strict=True)]
    policy = Policy(tuple(promises), changes_answers, limits_all)

    def answers(policy):
        columns, scores = policy.propose(options)
        return np.where(scores < np.inf, columns, -1)

    assert np.isin(answers(policy)[chances[:, 0] > thresholds[0]], [0, -1]).all()
    assert np.array_equal(answers(policy) == 0, answers(policy.with_threshold(promises[3], 0.3)) == 0)
    columns, scores = policy.propose(options)
    doubts = 1 - chances.max(axis=1)
    is_sure = doubts < policy.sure_limits[options.own]
    assert np.array_equal(columns[is_sure], options.own[is_sure])
    assert np.array_equal(scores[is_sure], (doubts - policy.sure_offsets[options.own])[is_sure])
    assert changes_answers or np.all((answers(policy) == options.own) | (answers(policy) < 0))


def test_the_cells_weigh_no_more_than_one():
    cells = {cell_of(threshold, 0.02) for threshold in expit(np.linspace(-40, 40, 4000))}
    assert 0.95 < sum(cell.weight for cell in cells) <= 1
    assert all(cell_of(at, 0.5).low <= at <= cell_of(at, 0.5).high for at in (0, 1e-20, 1e-5, 0.3, 0.999))
