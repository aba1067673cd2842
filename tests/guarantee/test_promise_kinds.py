"""Promises per class or group, on bounded losses and on intervals, and planning for them."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor, certify, load, rows_needed, save


def test_promises_per_group_hold_together(rng):
    slopes, broken, shares = np.array([0.1, 0.11, 0.2, 0.4, 0.0]), 0, []
    for _ in range(300):
        doubt, group = rng.random(10_000), rng.integers(5, size=10_000)
        errors = rng.random(10_000) < np.where(group == 4, 0.0505, slopes[group] * doubt)
        certificate = certify(doubt, errors, 0.05, by=group)
        thresholds = np.array([certificate.thresholds[at] for at in range(5)])
        broken += np.any(slopes[:4] * thresholds[:4] / 2 > 0.05) or thresholds[4] > -np.inf
        shares.append(thresholds[:2].clip(0).mean())
    assert broken <= binom.ppf(0.999, 300, 0.05)
    assert np.median(shares) > 0.5


def test_small_unseen_and_rare_groups_are_not_accepted():
    by = ["large"] * 500 + ["small"] * 20 + ["secret"] + [None] * 200
    certificate = certify(np.zeros(721), np.zeros(721), 0.02, by=by)
    assert certificate.accepts([0] * 5, ["large", "small", "secret", "new", None]).tolist() == [1, 0, 0, 0, 1]
    assert set(certificate.thresholds) == {"large", "small", None}
    with pytest.raises(ValueError, match="by="):
        certificate.accepts([0])


def shops(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "shop": rng.choice([1, 2, 3], n_rows, p=[0.6, 0.3, 0.1])})
    return X, np.where(rng.logistic(size=n_rows) < np.where(X.shop == 3, 0.5, 6) * (X.x - 0.5), "yes", "no")


@pytest.mark.parametrize("by", ["prediction", "shop"])
def test_each_class_or_group_keeps_the_promise(by, tmp_path):
    model = ConfidentClassifier(LogisticRegression(), max_error=0.05, by=by, cv=2, random_state=0).fit(
        *shops(12_000, 0)
    )
    X, y = shops(50_000, 1)
    prediction, _, accept = model.decide(X)
    parts = pd.Series(prediction != y)[accept].groupby(
        (prediction if by == "prediction" else X.shop.to_numpy())[accept]
    )
    assert parts.mean().max() <= 0.05
    assert set(parts.groups) == ({"no", "yes"} if by == "prediction" else {1, 2})
    assert accept.mean() > 0.6
    save(model, tmp_path / "model.dfd")
    assert np.array_equal(load(tmp_path / "model.dfd", model.estimator_).accept(X), accept)
    assert by == "prediction" or not model.accept(X.assign(shop=0)).any()


def test_a_module_certifies_by_prediction_and_a_misspelt_column_is_named():
    X, y = shops(8000, 0)
    said = np.where(X.x > 0.5, "yes", "no")
    module = ConfidenceModule(random_state=0).fit(X[:3000], y[:3000], prediction=said[:3000])
    certificate = module.certify(X[3000:], y[3000:], 0.05, prediction=said[3000:], by="prediction")
    accepted = module.accept(X[3000:], prediction=said[3000:])
    assert certificate.counts["yes"][1] == np.sum(accepted & (said[3000:] == "yes")) > 0
    with pytest.raises(ValueError, match="Did you mean 'shop'"):
        ConfidentClassifier(max_error=0.05, by="shpo").fit(X, y)


def test_the_rows_said_to_be_needed_are_about_enough(rng):
    assert [rows_needed(rate) for rate in (0.05, 0.02, 0.01)] == [59, 149, 299]
    n_rows = rows_needed(0.05, error=0.02)
    shares = [certify(rng.random(n_rows), rng.random(n_rows) < 0.02, 0.05).coverage for _ in range(300)]
    assert 0.8 < np.mean(np.equal(shares, 1)) < 0.95

    model = ConfidentClassifier(LogisticRegression(), cv=2, random_state=0).fit(*shops(4000, 0))
    n_rows = model.rows_needed(0.03, coverage=0.55)
    shares = [
        np.mean([deepcopy(model).certify(*shops(n, seed), 0.03).coverage for seed in range(1, 30)])
        for n in (n_rows // 2, n_rows)
    ]
    assert shares[0] + 0.05 < shares[1] == pytest.approx(0.55, abs=0.08)
    with pytest.raises(ValueError, match="No number of labels"):
        model.rows_needed(0.03, coverage=0.99)


def test_a_planned_holdout_grows_when_the_promise_is_hard_to_show():
    def held_out(max_error):
        model = ConfidentClassifier(LogisticRegression(), max_error=max_error, holdout="auto", cv=2, random_state=0)
        certificate = model.fit(*shops(3000, 0)).certificate_
        assert certificate.coverage > 0.3
        return certificate.n_rows

    assert held_out(0.3) < held_out(0.2) < 900 < held_out(0.02)


def amounts(n_rows, seed, n_outputs=1):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 2))
    y = X[:, :1] + (0.02 + X[:, 1:] ** 2) * rng.standard_t(4, (n_rows, n_outputs)) * np.arange(1, n_outputs + 1)
    return X, y.squeeze()


def line(n_outputs=1):
    return FrozenEstimator(LinearRegression().fit(*amounts(5000, 99, n_outputs)))


@pytest.mark.parametrize(("options", "max_error"), [({"tolerance": 0.5}, 0.1), ({"bound": 1.0}, 0.25)])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_promises_on_amounts_hold(options, max_error, n_outputs):
    model = ConfidentRegressor(line(n_outputs), random_state=0, **options).fit(*amounts(800, 0, n_outputs))
    X, y = amounts(100_000, 1000, n_outputs)
    expected, errors = model.predict_error(X), np.minimum(model.measure_errors(X, y), 1)
    accepted = [
        deepcopy(model).certify(*amounts(1000, seed, n_outputs), max_error).accepts(expected) for seed in range(1, 61)
    ]
    assert sum(errors[rows].sum() > max_error * rows.sum() for rows in accepted) <= binom.ppf(0.999, 60, 0.05)
    assert np.mean(accepted) > 0.2


@pytest.mark.parametrize(
    "options", [{}, {"tolerance": 0.5, "max_error": 0.2}, {"module": ConfidenceModule(learner="net")}]
)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_intervals_cover_and_follow_the_expected_error(options, n_outputs):
    model = ConfidentRegressor(line(n_outputs), random_state=0, **options).fit(*amounts(3000, 0, n_outputs))
    X, y = amounts(20_000, 1, n_outputs)
    low, high = model.predict_interval(X, coverage=0.9)
    assert np.mean((low <= y) & (y <= high), axis=0) == pytest.approx(np.full(y.shape[1:], 0.9), abs=0.03)
    assert np.all((low <= model.predict(X)) & (model.predict(X) <= high))
    widths = (high - low).reshape(len(X), -1)
    assert np.corrcoef(widths.sum(axis=1), model.predict_error(X))[0, 1] > 0.85
    assert np.all(widths.mean(axis=0) < 0.95 * 2 * np.quantile(np.abs(y - model.predict(X)), 0.9, axis=0))


def test_conformalized_intervals_have_exact_coverage_or_no_ends(tmp_path):
    model = ConfidentRegressor(line(), random_state=0).fit(*amounts(600, 0))
    X, y = amounts(2000, 1000)

    def covered(seed):
        low, high = model.conformalize(*amounts(19, seed)).predict_interval(X, 0.9)
        return np.mean((low <= y) & (y <= high))

    assert np.mean([covered(seed) for seed in range(1, 200)]) == pytest.approx(0.9, abs=0.02)
    assert np.isinf(model.predict_interval(X, 0.96)).all()
    save(model, tmp_path / "model.dfd")
    assert np.array_equal(load(tmp_path / "model.dfd", model.estimator_).predict_interval(X), model.predict_interval(X))
    with pytest.raises(ValueError, match="not a fraction"):
        model.predict_interval(X, 90)
    model.estimator_.estimator.fit(X, -y)
    with pytest.raises(ValueError, match="voids"):
        model.predict_interval(X)


def test_certifying_a_changed_estimator_sets_its_intervals_anew(rng):
    X = rng.normal(size=(2400, 2))
    y = X[:, 0] + 0.1 * rng.normal(size=2400)
    line = LinearRegression().fit(X[:200], y[:200])
    model = ConfidentRegressor(FrozenEstimator(line), tolerance=0.2, random_state=0).fit(X[200:600], y[200:600])
    line.intercept_ += 1
    with pytest.raises(ValueError, match="voids the intervals"):
        model.predict_interval(X[:5])
    model.certify(X[600:1400], y[600:1400], max_error=0.1)
    low, high = model.predict_interval(X[1400:])
    assert np.mean((low <= y[1400:]) & (y[1400:] <= high)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_column_of_a_sparse_matrix_can_name_the_parts(rng, form):
    X = np.column_stack([rng.normal(size=1200), rng.integers(2, size=1200)])
    y = (X[:, 0] > 0) ^ (X[:, 1] * rng.random(1200) > 0.5)
    module, said = ConfidenceModule(learner="counts"), X[:, 0] > 0
    module.fit(form(X[:400]), y[:400], prediction=said[:400])
    certificate = module.certify(form(X[400:]), y[400:], 0.05, prediction=said[400:], by=1)
    assert set(certificate.thresholds) == {0, 1}
    assert np.array_equal(module.accept(form(X[400:]), prediction=said[400:]), X[400:, 1] == 0)
