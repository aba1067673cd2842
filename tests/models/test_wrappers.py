import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_multilabel_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, summarize


def small():
    return DifferentialClassifier(discriminator="mlp", size=8)


def noisy(n_rows, rng):
    X = rng.normal(size=(n_rows, 4))
    return X, (rng.logistic(size=n_rows) < 4 * X[:, 0]).astype(int)


def accepted_error(model, X, y):
    accepted = model.accept(X)
    return (model.predict(X) != y)[accepted].mean() if accepted.any() else 0.0, accepted.mean()


def test_the_promise_holds_on_new_rows_and_most_are_answered(customers):
    X, y = customers(20_000, seed=1000)
    models = [ConfidentClassifier(small(), max_error=0.03, cv=2, random_state=seed) for seed in range(30)]
    outcomes = [accepted_error(model.fit(*customers(3000, seed)), X, y) for seed, model in enumerate(models)]
    errors, shares = np.transpose(outcomes)
    assert np.sum(errors > 0.03) <= binom.ppf(0.99, 30, 0.05)
    assert np.median(shares) > 0.65


def test_expected_errors_of_the_default_model_add_up(customers):
    model = ConfidentClassifier(random_state=0).fit(*customers(5000))
    X, y = customers(20_000, seed=1)
    assert model.predict_error(X).mean() == pytest.approx(1 - model.score(X, y), abs=0.015)


def test_a_recount_matches_the_certificate_with_no_seed_and_one_row_at_a_time(customers):
    model = ConfidentClassifier(small()).fit(*customers(1500))
    X, y = customers(1500, seed=1)
    with pytest.raises(ValueError, match="no certificate"):
        model.accept(X)
    certificate = model.certify(X, y, max_error=0.05)
    accepted = model.accept(X)
    assert certificate is model.certificate_
    assert (certificate.n_accepted, certificate.n_errors) == (accepted.sum(), (model.predict(X) != y)[accepted].sum())
    closest = np.argsort(np.abs(model.predict_error(X) - certificate.threshold))[:20]
    assert [model.accept(X.iloc[[row]])[0] for row in closest] == accepted[closest].tolist()
    assert certificate.n_accepted > 0


def test_rows_present_three_times_do_not_break_the_promise(rng):
    X, y = noisy(2500, rng)
    copies = rng.permutation(np.repeat(np.arange(2500), 3))
    frame = pd.DataFrame(X[copies]).add_prefix("x").assign(id=np.arange(7500))
    memoriser = make_pipeline(
        make_column_transformer(("drop", ["id"]), remainder="passthrough"), KNeighborsClassifier(1)
    )
    models = [ConfidentClassifier(memoriser, max_error=0.05, random_state=seed) for seed in range(3)]
    fresh, truth = noisy(20_000, rng)
    fresh = pd.DataFrame(fresh).add_prefix("x").assign(id=0)
    errors, shares = np.transpose([accepted_error(model.fit(frame, y[copies]), fresh, truth) for model in models])
    assert errors.max() <= 0.05
    assert np.median(shares) > 0.2
    assert all(model.certificate_.n_independent == model.certificate_.n_accepted / 3 for model in models)


def test_repeats_of_few_valued_rows_count_in_full(rng):
    X = rng.integers(3, size=(3000, 2))
    y = (X[:, 0] > 0) ^ (rng.random(3000) < 0.01)
    certificate = ConfidentClassifier(small(), max_error=0.03, random_state=0).fit(X, y).certificate_
    assert certificate.n_independent == certificate.n_accepted == certificate.n_rows


@pytest.mark.parametrize("by_column", [False, True])
def test_groups_stay_on_one_side(rng, by_column):
    groups = rng.permutation(np.repeat(np.arange(300), 10))
    X = pd.DataFrame(rng.normal(size=(300, 3))[groups] + 0.001 * rng.normal(size=(3000, 3))).add_prefix("x")
    y = rng.integers(2, size=300)[groups]  # only memory of the group can predict it
    model = ConfidentClassifier(
        KNeighborsClassifier(1), max_error=0.1, group_column="g" if by_column else None, random_state=0
    )
    model.fit(X.assign(g=groups) if by_column else X, y, groups=None if by_column else groups)
    assert model.certificate_.n_accepted == 0
    assert summarize(model)["error"] > 0.3


@pytest.mark.parametrize("by_column", [False, True])
def test_order_is_respected_when_it_is_given_or_shows_in_the_errors(rng, by_column):
    X = pd.DataFrame(rng.normal(size=(4000, 2))).add_prefix("x")
    y = (X.x0 > 0).to_numpy() ^ np.repeat(rng.random(100) < np.where(np.arange(100) < 75, 0.03, 0.5), 40)
    if by_column:
        order = rng.permutation(4000)
        X, y = X.assign(at=pd.date_range("2024-01-01", periods=4000, freq="h")).iloc[order], y[order]
    model = ConfidentClassifier(small(), max_error=0.25, time_column="at" if by_column else None, random_state=0).fit(
        X, y
    )
    assert summarize(model)["ordered"]
    assert model.certificate_.n_accepted == 0  # a random hold-out would have passed


@pytest.mark.parametrize("key", ["class", "column"])
def test_merely_sorted_rows_are_not_taken_for_a_time_series(rng, key):
    X, y = noisy(4000, rng)
    order = np.argsort(y if key == "class" else X[:, 0], kind="stable")
    model = ConfidentClassifier(small(), max_error=0.05, random_state=0).fit(X[order], y[order])
    assert not summarize(model)["ordered"]
    assert model.certificate_.coverage > 0.5


@pytest.mark.parametrize("sizes", [(4, 4, 4), (6, 5, 1)])
@pytest.mark.parametrize("max_error", [None, 0.02])
@pytest.mark.parametrize(
    "estimator", [None, LogisticRegression(C=100), DifferentialClassifier(cost_matrix=1 - np.eye(3))]
)
def test_twelve_sorted_rows(rng, sizes, max_error, estimator):
    codes = np.repeat([0, 1, 2], sizes)
    X, y = 6 * np.eye(3)[codes] + rng.normal(size=(12, 3)), np.array(["low", "mid", "high"])[codes]
    for seed in range(4):
        model = ConfidentClassifier(estimator, max_error=max_error, random_state=seed).fit(X, y)
        assert set(model.predict(X)) == set(y)
        assert np.isfinite(model.predict_error(X)).all()
    assert max_error is None or "149" in model.certificate_.reason


@pytest.mark.parametrize("present", [["a", "c"], ["a", "c", "d"]])
def test_a_frozen_model_with_other_classes_than_the_rows(rng, present):
    def draw(classes):
        y = rng.choice(classes, 600)
        return 8 * np.eye(4)[np.searchsorted(list("abcd"), y)] + rng.normal(size=(600, 4)), y

    frozen = LogisticRegression().fit(*draw(list("abc")))
    coefficients = frozen.coef_.copy()
    model = ConfidentClassifier(FrozenEstimator(frozen), random_state=0).fit(*draw(present))
    X, y = draw(present)
    np.testing.assert_array_equal(frozen.coef_, coefficients)
    assert np.mean(np.abs(model.predict_error(X) - (y == "d"))) < 0.03


def test_a_pipeline_gets_the_frame_untouched(customers):
    X, y = customers(900)
    columns = make_column_transformer(
        (OneHotEncoder(), ["plan"]), (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"])
    )
    pipeline = make_pipeline(columns, LogisticRegression())
    for estimator in (pipeline, FrozenEstimator(pipeline.fit(X[:300], y[:300]))):
        model = ConfidentClassifier(estimator, random_state=0).fit(X[300:], y[300:], sample_weight=X.age[300:] / 50)
        assert roc_auc_score(model.predict(X) != y, model.predict_error(X)) > 0.75


class Vendor(ClassifierMixin, BaseEstimator):
    """A black box with no scores, which counts its calls."""

    def fit(self, X, y):
        self.classes_, self.cut_, self.calls_ = np.array([0, 1]), 0.0, []
        return self

    def predict(self, X):
        self.calls_.append(len(X))
        return (X[:, 0] > self.cut_).astype(int)


@pytest.mark.parametrize(
    ("estimator", "change"),
    [
        (Vendor(), lambda model, X, y: setattr(model, "cut_", 0.5)),
        (RidgeClassifier(), lambda model, X, y: model.coef_.__imul__(-1)),
        (RandomForestClassifier(5, random_state=0), lambda model, X, y: model.estimators_[2].fit(X, y)),
        (LGBMClassifier(n_estimators=10, verbose=-1), lambda model, X, y: model.fit(X, y)),
        (make_pipeline(StandardScaler(), LogisticRegression()), lambda model, X, y: model[0].partial_fit(X)),
        (small(), lambda model, X, y: model.partial_fit(X, y)),
        (small(), lambda model, X, y: model.network_.weights.bias.__iadd__(1)),
        (small(), lambda model, X, y: setattr(model.calibration_, "scale", 9.0)),
    ],
)
def test_any_change_inside_a_frozen_model_voids_the_certificate(rng, estimator, change):
    estimator.fit(*noisy(500, rng))
    X, y = noisy(2000, rng)
    model = ConfidentClassifier(FrozenEstimator(estimator), max_error=0.1, random_state=0).fit(X, y)
    assert model.accept(X).any()
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.accept(X).any()
    change(unpickled.estimator_.estimator, X, y)
    assert unpickled.certificate_ is None
    assert model.accept(X).any()
    change(estimator, X, y)
    assert model.certificate_ is None
    with pytest.raises(ValueError, match="voids the certificate"):
        model.accept(X)


def test_copies_of_a_few_measured_rows_do_not_certify(rng):
    model = ConfidentClassifier(small(), random_state=0).fit(*noisy(1000, rng))
    X, y = noisy(500, rng)
    easy = np.argsort(X[:, 0])[:2].repeat(300)
    assert model.certify(X[easy], y[easy], max_error=0.05).n_accepted == 0


def test_cross_fitted_copies_err_as_the_searched_model_does(rng):
    """Few columns matter, so the search cuts most away. A copy of the same size that reads all errs far more."""
    X = rng.normal(size=(5000, 60))
    y = (X[:, 0] * X[:, 1] > 0) ^ (X[:, 2] > 1)
    model = ConfidentClassifier(module=ConfidenceModule(learner="counts"), cv=3, random_state=0).fit(X[:1500], y[:1500])
    assert model.module_.mean_error_ < 1 - model.score(X[1500:], y[1500:]) + 0.06


def test_training_rows_cannot_certify(rng):
    X, y = noisy(1000, rng)
    with pytest.raises(ValueError, match="used in fitting"):
        ConfidentClassifier(small(), random_state=0).fit(X, y).certify(X, y, max_error=0.1)


def test_the_summary_shows_missed_positives_unlabelled_rows_and_leaks(rng):
    X = pd.DataFrame(rng.normal(size=(8000, 2))).add_prefix("x")
    y = np.where(rng.random(8000) < 0.01, "fraud", "fine").astype(object)
    y[:7] = None
    summary = summarize(ConfidentClassifier(small(), max_error=0.02, random_state=0).fit(X, y))
    fraud = summary["classes"][1]
    assert (summary["n_unlabelled"], fraud["class"]) == (7, "fraud")
    assert fraud["n_accepted_errors"] >= 0.8 * fraud["n_rows"] > 0
    assert any("Always answering 'fine' would also have passed" in note for note in summary["notes"])
    with pytest.warns(UserWarning, match="'refunded' alone gives the target away"):
        ConfidentClassifier(small(), random_state=0).fit(X.assign(refunded=y == "fraud"), y)


@pytest.mark.parametrize("per_output", [False, True])
@pytest.mark.parametrize(
    "estimator", [OneVsRestClassifier(LogisticRegression(max_iter=300)), RandomForestClassifier(20, random_state=0)]
)
def test_several_labels_per_row(estimator, per_output):
    X, y = make_multilabel_classification(4000, n_classes=4, random_state=0)
    model = ConfidentClassifier(estimator, module=ConfidenceModule(per_output=per_output), cv=3, random_state=0)
    expected = model.fit(X[:1000], y[:1000]).predict_error(X[1000:])
    wrong = model.measure_errors(X[1000:], y[1000:])
    assert expected.shape == wrong.shape == ((3000, 4) if per_output else (3000,))
    assert roc_auc_score(wrong.ravel(), expected.ravel()) > 0.68
    assert expected.mean() == pytest.approx(wrong.mean(), abs=0.07)


@pytest.mark.parametrize("estimator", [None, Ridge()])
def test_a_regressor_gets_expected_errors_and_a_promise_on_a_tolerance(rng, estimator):
    X = rng.uniform(size=(24_000, 3))
    y = 5 * X[:, 0] + X[:, 1] * rng.normal(size=24_000)
    model = ConfidentRegressor(estimator, random_state=0).fit(X[:4000], y[:4000])
    assert np.mean(np.abs(model.predict_error(X[4000:]) - X[4000:, 1] * np.sqrt(2 / np.pi))) < 0.04
    with pytest.raises(ValueError, match="Give a tolerance"):
        model.certify(X[4000:], y[4000:], max_error=0.1)
    model.set_params(tolerance=0.5, max_error=0.1).fit(X[:4000], y[:4000])
    accepted = model.accept(X[4000:])
    assert np.mean(np.abs(model.predict(X[4000:]) - y[4000:])[accepted] > 0.5) <= 0.1
    assert accepted.mean() > 0.25


def test_grid_search_and_threads(rng):
    X, y = noisy(600, rng)
    search = GridSearchCV(ConfidentClassifier(small(), cv=2, random_state=0), {"estimator__size": [2, 4]}, cv=2).fit(
        X, y
    )
    threaded = ConfidentClassifier(**search.best_estimator_.get_params(deep=False) | {"n_jobs": 2}).fit(X, y)
    np.testing.assert_array_equal(threaded.predict_error(X), search.best_estimator_.predict_error(X))


def test_weights_shape_learning_but_every_row_counts_in_the_certificate(rng):
    X, y = noisy(4000, rng)
    only_easy_rows = 1.0 * (y == (X[:, 0] > 0))
    model = ConfidentClassifier(small(), max_error=0.05, holdout=0.25, random_state=0)
    model.fit(X, y, sample_weight=only_easy_rows)
    assert model.certificate_.n_rows == 1000
    assert model.certificate_.coverage < 0.95


def test_copies_are_found_in_a_sparse_matrix(rng):
    X, y = noisy(1000, rng)
    model = ConfidentClassifier(small(), max_error=0.2, random_state=0)
    certificate = model.fit(sparse.csr_array(np.tile(X, (3, 1))), np.tile(y, 3)).certificate_
    assert 0 < certificate.n_independent == certificate.n_accepted / 3
