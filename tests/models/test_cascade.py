import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.stats import binom
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

from diffident import Cascade, ConfidenceModule, ConfidentClassifier, ConfidentRegressor, load, save


def draw(n_rows, seed):
    """Column 0 shows the class roughly, 1 well and 2 not at all. Column 3 numbers the rows."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    seen = (2 * y[:, None] - 1) * np.array([0.74, 1.75, 0]) + rng.normal(size=(n_rows, 3))
    return np.column_stack([seen, rng.permutation(n_rows) + 1e6 * seed]), y


class Oracle:
    """77% right on column 0, and 96% on column 1. It notes the rows that it is asked about."""

    def __init__(self, column):
        self.column, self.asked = column, []

    def __call__(self, X):
        self.asked += X[:, 3].tolist()
        return (X[:, self.column] > 0).astype(int), np.abs(X[:, self.column])


def by_score_alone():
    return ConfidenceModule(column_kinds=dict.fromkeys(range(4), "ignore"))


def two_stages(max_error, **options):
    stages = [("small", Oracle(0)), ("large", Oracle(1))]
    return Cascade(stages, max_error=max_error, module=by_score_alone(), random_state=0, **options)


def test_the_promise_holds_and_the_cheap_stage_takes_its_share():
    X, y = draw(100_000, 999)
    decisions = [two_stages(0.08).fit(*draw(2400, seed)).decide(X) for seed in range(40)]
    errors = np.array([np.sum((each.prediction != y) & each.accept) / max(each.accept.sum(), 1) for each in decisions])
    assert np.sum(errors > 0.08) <= binom.ppf(0.99, 40, 0.05)
    assert np.median([each.accept.mean() for each in decisions]) > 0.95
    assert np.median([np.mean(each.stage == "small") for each in decisions]) > 0.3


def test_the_last_stage_refuses_what_no_stage_can_promise():
    cascade = two_stages(0.01).fit(*draw(12_000, 0))
    X, y = draw(50_000, 1)
    prediction, _, accept, stage = cascade.decide(X)
    assert 0.6 < accept.mean() < 0.95
    assert np.mean((prediction != y)[accept]) <= 0.01
    assert set(stage[~accept]) == {"large"}
    assert np.array_equal(prediction[~accept], X[~accept, 1] > 0)


def test_a_function_is_asked_only_about_rows_handed_to_it_and_once():
    cascade = two_stages(0.1).fit(*draw(4000, 0))
    small, large = (stage for _, stage in cascade.stages)
    assert len(small.asked) == len(set(small.asked)) == 4000
    assert len(large.asked) == len(set(large.asked)) < 4000
    large.asked.clear()
    X = draw(1000, 1)[0]
    cascade.predict(X)[:] = -1  # the caller's own copy
    assert cascade.accept(X).any()
    assert cascade.predict(X).min() == 0
    assert large.asked == X[cascade.decide(X).stage == "large", 3].tolist()
    assert 0 < len(large.asked) < 700


def test_costs_decide_who_answers():
    X, y = draw(6000, 0)
    few_calls, few_refusals = (
        two_stages(0.05, costs=costs).fit(X, y).certificate_ for costs in ([1, 10, 1], [1, 10, 1e4])
    )
    assert few_calls.counts["large"][0] < few_refusals.counts["large"][0]
    assert few_calls.coverage < few_refusals.coverage
    stages = [("small", Oracle(0)), ("useless", Oracle(2)), ("large", Oracle(1))]
    assert (
        two_stages(0.08, costs=[1, 50, 100]).set_params(stages=stages).fit(X, y).certificate_.counts["useless"][0] == 0
    )


def test_with_no_labels_the_promise_is_agreement_with_the_last_stage():
    asked = []

    def large(frame):
        asked.extend(frame["id"])
        return np.where(frame["a"] + 0.3 * np.sin(9 * frame["b"]) > 0, "yes", "no")

    X, new = (pd.DataFrame(draw(3000, seed)[0], columns=["a", "b", "c", "id"]).astype({"id": int}) for seed in (0, 1))
    cascade = Cascade([("small", ConfidentClassifier(cv=2)), ("large", large)], max_error=0.02, random_state=0).fit(X)
    assert 750 < (n_calls := len(asked)) == len(set(asked)) < 1800
    decided = cascade.decide(new)
    assert len(asked) < n_calls + 750
    assert decided.accept.all()
    assert 0 < np.mean(decided.prediction != large(new)) <= 0.02


def test_fitted_stages_are_certified_as_they_are_and_a_change_voids_it():
    (X, y), (fresh, truth) = ((X[:, :3], y) for X, y in (draw(3000, 0), draw(3000, 1)))
    weak = ConfidentClassifier(LogisticRegression(C=1e-4), module=ConfidenceModule(learner="net")).fit(X, y)
    strong = LogisticRegression().fit(X, y)
    cascade = Cascade([("weak", weak), ("strong", strong)], max_error=0.02, random_state=0)
    certificate = cascade.certify(fresh, truth)
    assert certificate.n_rows == 2000
    assert certificate.coverage > 0.7
    assert np.array_equal(pickle.loads(pickle.dumps(cascade)).accept(X), cascade.accept(X))
    with pytest.raises(ValueError, match="used in fitting"):
        cascade.certify(X, y)
    strong.fit(X, 1 - y)
    assert cascade.certificate_ is None
    with pytest.raises(ValueError, match="voids"):
        cascade.accept(X)


def test_a_recount_matches_the_certificate():
    cascade = two_stages(0.08).fit(*draw(3000, 0))
    X, y = draw(2000, 1)
    certificate = cascade.certify(X, y, max_error=0.06)
    prediction, _, accept, stage = cascade.decide(X)
    for name, (_, n_accepted, n_errors) in certificate.counts.items():
        assert (n_accepted, n_errors) == (
            np.sum(accept & (stage == name)),
            np.sum((prediction != y)[accept & (stage == name)]),
        )
    assert certificate.n_accepted == accept.sum() > 0


def test_too_few_rows_accept_nothing_and_say_why():
    cascade = two_stages(0.01).fit(*draw(400, 0))
    assert "299" in cascade.certificate_.reason
    assert not cascade.accept(draw(100, 1)[0]).any()


def test_amounts_with_a_tolerance(rng):
    X = rng.normal(size=(6000, 2))
    y = X[:, 0] + np.maximum(X[:, 1] - 0.5, 0) ** 2 * rng.normal(size=6000)
    frozen = FrozenEstimator(LinearRegression().fit(X[:1000], y[:1000]))
    stages = [("line", ConfidentRegressor(frozen, tolerance=0.3)), ("guess", lambda rows: np.zeros(len(rows)))]
    cascade = clone(Cascade(stages, max_error=0.05, random_state=0)).fit(X[1000:4000], y[1000:4000])
    accept = cascade.accept(X[4000:])
    assert accept.mean() > 0.6
    assert cascade.measure_errors(X[4000:], y[4000:])[accept].mean() <= 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": [Oracle(0)]}, "list of .name, stage."),
        ({"stages": [("a", Oracle(0)), ("a", Oracle(1))]}, "same name"),
        ({"stages": [("a", 3)]}, "neither a function"),
        ({"stages": [("a", lambda X: [0, 1])]}, "'a' got 150 rows"),
        ({"stages": [("a", LinearRegression())]}, "need a tolerance"),
        ({"costs": [1, -1]}, "0 or more"),
        ({"max_error": 5}, "not a fraction"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        two_stages(0.1).set_params(**options).fit(*draw(200, 0))


@pytest.fixture(scope="module")
def counting():
    """A cascade whose only stage reads no column, and the list of its calls."""
    calls = []

    def stage(rows):
        calls.append(rows)
        return np.zeros(np.shape(rows)[0], int)

    module = ConfidenceModule(learner="counts", column_kinds={0: "ignore"})
    return Cascade([("only", stage)], module=module).fit(np.arange(100.0)[:, None], np.zeros(100, int)), calls


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (list, ["rm -rf"], [" rm -rf "]),
        (list, ["x\N{SUPERSCRIPT TWO}"], ["x2"]),
        (lambda cells: pd.DataFrame({"a": cells}), ["caf\u00e9"] * 20, ["cafe\u0301"] * 20),
        (lambda cells: pl.DataFrame({"a": cells}), ["a", None], ["a", ""]),
        (lambda cells: pl.DataFrame({"a": cells}), [2**60, None], [2**60 + 1, None]),
        (lambda index: pd.DataFrame({"a": [1.0]}, index), [0], [1]),
        (lambda cells: np.array(cells)[:, None], [1, 2], [2, 1]),
    ],
)
def test_only_the_very_same_rows_are_answered_from_memory(counting, make, first, second):
    cascade, calls = counting
    calls.clear()
    for cells in (first, first, second, second):
        cascade.predict(make(cells))
    assert len(calls) == 2


def test_sparse_rows_are_remembered_too(rng):
    X, calls = sparse.csr_array(rng.normal(size=(300, 2))), []

    def stage(rows):
        calls.append(rows.shape[0])
        return np.zeros(rows.shape[0])

    cascade = Cascade([("only", stage)], module=ConfidenceModule(learner="counts")).fit(X, np.zeros(300))
    for rows in (X[:5], X[:5], X[5:11]):
        cascade.predict(rows)
    assert calls[2:] == [5, 6]


@pytest.mark.parametrize(
    ("earlier", "options", "message"),
    [
        ([], {}, "needs a stage before it"),
        ([LinearRegression()], {}, "need a tolerance"),
        ([LogisticRegression()], {"group_column": "customer"}, "no column 'customer'"),
        ([LogisticRegression()], {"time_column": 2}, "is empty in"),
    ],
)
def test_a_mistake_is_refused_before_the_last_stage_is_paid(earlier, options, message):
    X, large = draw(200, 0)[0], Oracle(1)
    X[0, 2] = np.nan
    with pytest.raises(ValueError, match=message):
        Cascade([*(("small", stage) for stage in earlier), ("large", large)], **options).fit(X)
    assert not large.asked


def test_a_fit_that_fails_while_certifying_leaves_no_earlier_certificate():
    class RunsOut(Oracle):
        def __call__(self, X):
            if len(self.asked) > 1000:
                raise ConnectionError
            return super().__call__(X)

    cascade = Cascade([("only", RunsOut(1))], max_error=0.1, module=by_score_alone()).fit(*draw(800, 0))
    with pytest.raises(ConnectionError):
        cascade.fit(*draw(800, 1))
    with pytest.raises(ValueError, match="not fitted"):
        cascade.accept(draw(10, 2)[0])


def test_a_change_to_the_estimator_that_gave_the_truth_voids_the_certificate(tmp_path):
    class Counting(LogisticRegression):
        def predict(self, X):
            self.n_calls = getattr(self, "n_calls", 0) + 1
            return super().predict(X)

    X, y = draw(800, 0)
    large, small = Counting().fit(X[:, :2], y), lambda rows: 1 * (rows[:, 1] > 0)
    module = ConfidenceModule(learner="counts")
    cascade = Cascade([("small", small), ("large", large)], module=module, random_state=0).fit(X[:, :2])
    save(cascade, tmp_path / "cascade.dfd")
    loaded = load(tmp_path / "cascade.dfd", estimator={"small": small, "large": large})
    for each in (cascade, loaded):
        assert each.accept(X[:50, :2]).any()
        assert each.certificate_ is not None
    large.fit(X[:, :2], 1 - y)
    assert cascade.certificate_ is loaded.certificate_ is None


def test_a_frozen_wrapper_that_expects_sizes_gets_a_module_for_misses(rng):
    X = rng.normal(size=(5000, 2))
    y = 100 * X[:, 0] + np.where(X[:, 1] > 0.5, 300, 10) * rng.normal(size=5000)
    sizes = ConfidentRegressor(LinearRegression(), module=ConfidenceModule(learner="net")).fit(X[:500], y[:500])
    cascade = Cascade([("line", sizes)], module=ConfidenceModule(tolerance=40), random_state=0)
    cascade.certify(X[500:3000], y[500:3000])
    accept = cascade.accept(X[3000:])
    assert accept.mean() > 0.5
    assert cascade.measure_errors(X[3000:], y[3000:])[accept].mean() <= 0.05
