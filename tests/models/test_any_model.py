"""Models of other libraries: wrapped, certified, stored, read back and changed."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from library_models import CASES, CLASSES, Rule, frame, numbers, reviews
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from diffident import Cascade, ConfidenceModule, ConfidentClassifier, ConfidentRegressor, load, save, wrap


def quick(estimator, kind=ConfidentClassifier, **options):
    return kind(estimator, module=ConfidenceModule(learner="net"), cv=2, random_state=0, **options)


READ_BACK = """
import pathlib, sys
import numpy as np
from library_models import CASES
from diffident import load, wrap

case, due = CASES[sys.argv[1]], np.load("decided.npz", allow_pickle=True)
for way, (_, read) in case.ways.items():
    kept = read(pathlib.Path(f"kept.{way}"))
    for given in (kept, wrap(kept, case.classes)):
        found = load("model.dfd", estimator=given).decide(case.rows(40, 2)[0])
        assert (found.prediction == due["prediction"]).all() and (found.accept == due["accept"]).all(), way
        assert np.allclose(found.expected_error, due["expected_error"], rtol=1e-3), way
"""


@pytest.mark.parametrize("name", CASES)
def test_a_model_is_the_same_however_it_was_stored_and_not_once_it_has_changed(name, tmp_path):
    case = CASES[name]
    pytest.importorskip(case.library)
    theirs, new = case.make(), case.rows(40, 2)[0]
    frozen = wrap(theirs, case.classes) if case.classes else FrozenEstimator(theirs)
    model = ConfidentClassifier(frozen, max_error=0.2, random_state=0).fit(*case.rows(case.n_rows, 1))
    decided = model.decide(new)
    assert decided.accept.mean() > 0.5
    assert np.mean(decided.prediction == case.rows(40, 2)[1]) > 0.7
    np.testing.assert_array_equal(model.predict(new), decided.prediction)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(new).argmax(axis=1)], decided.prediction)
    np.testing.assert_array_equal(model.accept(new[:1]), decided.accept[:1])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).accept(new), decided.accept)
    assert not hasattr(clone(model), "module_")

    save(model, tmp_path / "model.dfd")
    np.savez(tmp_path / "decided.npz", **decided._asdict())
    for way, (write, _) in case.ways.items():
        write(theirs, tmp_path / f"kept.{way}")
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command, environment = [sys.executable, "-c", READ_BACK, name], os.environ | {"PYTHONPATH": paths}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    case.change(theirs)
    with pytest.raises(ValueError, match="voids the certificate"):
        model.decide(new[:1])
    assert model.certificate_ is None
    with pytest.raises(ValueError, match="not the same estimator"):
        load(tmp_path / "model.dfd", estimator=theirs)


def as_texts(X):
    return [f"{plan} plan, {'rather ' * seats}{'good' if first > 0 else 'bad'}" for first, *_, plan, seats in X.values]


def dated(X):
    return X.assign(day=(pd.Timestamp("2024") + pd.to_timedelta(X.index * 977, "s")).astype(str))


def hour(X):
    return pd.to_datetime(X["day"], format="%Y-%m-%d %H:%M:%S").dt.hour.to_frame()


def with_columns(*more):
    columns = make_column_transformer((OneHotEncoder(), ["plan", "seats"]), ("passthrough", ["first one"]), *more)
    return make_pipeline(columns, LogisticRegression())


@pytest.mark.parametrize(
    ("form", "estimator"),
    [
        (lambda X: X, with_columns()),
        (dated, with_columns((sklearn.preprocessing.FunctionTransformer(hour), ["day"]))),
        (lambda X: pl.DataFrame(X.astype({"plan": object}).to_dict("list")), with_columns()),
        (lambda X: X.iloc[:, :3].to_numpy(np.float32), make_pipeline(LogisticRegression())),
        (lambda X: X.iloc[:, :3].values.tolist(), make_pipeline(LogisticRegression())),
        (lambda X: sparse.csr_matrix(X.iloc[:, :3].round(2)), make_pipeline(LogisticRegression())),
        (as_texts, make_pipeline(TfidfVectorizer(), LogisticRegression())),
        (lambda X: pd.Series(as_texts(X)), make_pipeline(TfidfVectorizer(), LogisticRegression())),
    ],
)
def test_an_upgrade_that_alters_only_private_state_leaves_it_the_same(form, estimator, tmp_path):
    (X, y), (fresh, truth) = frame(300, 0), frame(600, 1)
    model = quick(FrozenEstimator(estimator.fit(form(X), y))).fit(form(fresh), truth)
    save(model, path := tmp_path / "model.dfd")
    upgraded = copy.deepcopy(estimator)
    upgraded[-1]._added_in_a_later_release = True
    loaded = load(path, estimator=upgraded)
    np.testing.assert_array_equal(loaded.predict_error(form(X)), model.predict_error(form(X)))
    other = copy.deepcopy(upgraded)
    other[-1].coef_ *= 1.02
    with pytest.raises(ValueError, match="not the same estimator"):
        load(path, estimator=other)


def test_probes_hold_nothing_rare_secret_or_ignored(tmp_path):
    X, y = frame(600, 1)
    X["mail"], X["client"] = "zyxq@example.org", [f"wqzm{at % 60}" for at in range(600)]
    X["note"] = [f"{text} vukj{at}" for at, text in enumerate(reviews(600, 0)[0])]
    save(quick(wrap(Rule(), [0, 1, 2]), group_column="client").fit(X, y), path := tmp_path / "model.dfd")
    made_up = load(path, estimator=Rule()).identity_.probes.rows.make(256)
    assert not any(secret in made_up.to_csv() for secret in ("zyxq", "wqzm", "vukj"))
    assert not np.isin(made_up["second"], X["second"]).any()
    assert set(made_up["plan"]) == set(X["plan"])


def test_a_version_stands_in_for_a_remote_function(tmp_path):
    X, y = frame(1500, 1)
    known, asked = dict(zip(X["second"], np.where(X["third"] > 1.5, 0, y), strict=True)), []

    def remote(rows):
        asked.append(len(rows))
        return [known[value] for value in rows["second"]]

    with pytest.raises(ValueError, match=r"wrap\(remote\) fails on made-up rows.*version="):
        quick(wrap(remote)).fit(X, y)
    asked.clear()
    model = quick(wrap(remote, version="2027-01"), max_error=0.05).fit(X, y)
    assert sum(asked) == len(X)
    assert max(asked) <= 1000
    save(model, path := tmp_path / "model.dfd")
    assert load(path, estimator=wrap(remote, version="2027-01")).accept(X[:50]).mean() > 0.7
    assert sum(asked) == len(X) + 50
    for other in (wrap(remote, version="2027-02"), remote):
        with pytest.raises(ValueError, match="not the same estimator"):
            load(path, estimator=other)


def first(X):
    return X["first one"].to_numpy()


@pytest.mark.parametrize(
    ("function", "classes"),
    [
        (lambda X: np.where(first(X) > 0, "yes", "no").tolist(), None),
        (lambda X: (np.where(first(X) > 0, "yes", "no"), abs(first(X))), None),
        (lambda X: np.column_stack([first(X), -first(X)]), ["yes", "no"]),
        (lambda X: 1 / (1 + np.exp(-first(X))), ["no", "yes"]),
        (lambda X: pd.DataFrame({"yes": first(X), "no": -first(X)}), ["no", "yes"]),
    ],
)
def test_a_function_may_return_answers_or_scores(function, classes):
    X = frame(400, 1)[0]
    model = ConfidentClassifier(wrap(function, classes)).fit(X, np.where(first(X) + X.second > 0, "yes", "no"))
    np.testing.assert_array_equal(model.predict(X) == "yes", first(X) > 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wrap("model.txt"), "cannot run 'model.txt'"),
        (lambda: wrap(Rule(), ["a", "a", "b"]), "each once"),
        (lambda: wrap(Rule(), ["a", "b"]), "scores 3 classes, but classes= names 2"),
        (lambda: wrap(lambda X: 1 / (1 + np.exp(-first(X)))), "name both with wrap"),
        (lambda: wrap(first, [0, 1]), "not from 0 to 1"),
        (lambda: wrap(lambda X: [1, 0]), "must give a result for each"),
        (lambda: wrap(lambda X: [{"label": 1}] * len(X)), "must return an answer for each row"),
        (lambda: wrap(lambda X: np.random.default_rng().integers(0, 3, len(X))), "version="),
    ],
)
def test_what_cannot_be_understood_is_refused_with_the_fix(make, message):
    with pytest.raises(ValueError, match=message):
        quick(make()).fit(*frame(200, 1))


def test_a_module_runs_in_batches_without_dropout_or_gradients_and_keeps_its_mode():
    torch = pytest.importorskip("torch")
    net, seen = CASES["torch"].make(), []
    net[1].eval()
    net[3].register_forward_hook(lambda part, _, out: seen.append((len(out), part.training, torch.is_grad_enabled())))
    wrap(net).predict(torch.tensor(numbers(1000, 1)[0]))
    assert seen == [(256, False, False)] * 3 + [(232, False, False)]
    assert [part.training for part in net] == [True, False, True, True, True]


@pytest.mark.parametrize("last", ["logit", "sigmoid", "softmax", "log_softmax"])
def test_a_module_may_end_in_any_usual_way(last):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def forward(self, images):
            logit = images[:, 0, 0] / 4 + 0.1 * torch.sigmoid(images[:, 0, 1] * 0) - 0.05
            if "softmax" in last:
                return getattr(torch, last)(torch.stack([0 * logit, logit], 1), 1)
            return torch.sigmoid(logit[:, None]).squeeze() if last == "sigmoid" else logit

    X = numbers(300, 1)[0].reshape(-1, 2, 2)
    model = quick(FrozenEstimator(Net())).fit(X, 1 * (X[:, 0, 0] + X[:, 1, 0] > 0))
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-X[:, 0, 0] / 4)), atol=1e-5)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost", "torch"])
def test_a_model_of_amounts_gets_intervals(library):
    module = pytest.importorskip(library)
    X = numbers(2500, 0)[0]
    y = X[:, 0] + np.random.default_rng(0).normal(size=2500) * 0.3
    if library == "lightgbm":
        theirs = module.train({"verbose": -1, "num_threads": 1}, module.Dataset(X[:500], y[:500]), 30)
    elif library == "xgboost":
        theirs = module.train({"nthread": 1, "max_depth": 2}, module.DMatrix(X[:500], y[:500]), 20)
    elif library == "catboost":
        theirs = module.CatBoost({"iterations": 40, "verbose": 0, "allow_writing_files": False}).fit(X[:500], y[:500])
    else:
        theirs = module.nn.Linear(4, 1, bias=False)
        theirs.weight.data = module.tensor([[1.0, 0, 0, 0]])
    model = quick(wrap(theirs), ConfidentRegressor).fit(X[500:1500], y[500:1500])
    low, high = model.predict_interval(X[1500:], 0.9)
    assert np.mean((low <= y[1500:]) & (y[1500:] <= high)) == pytest.approx(0.9, abs=0.04)
    assert np.mean(high - low) < 1.5
    if library != "torch":
        with pytest.raises(ValueError, match="use a ConfidentRegressor"):
            quick(wrap(theirs)).fit(X, y > 0)


def test_a_cascade_asks_a_large_stage_only_when_it_is_needed_and_sees_it_change(tmp_path):
    booster, (X, y) = CASES["lightgbm"].make(), frame(2000, 1)
    stages = [("rule", wrap(Rule(), [0, 1, 2])), ("trees", booster)]
    cascade = Cascade(stages, max_error=0.1, random_state=0).fit(X, y)
    save(cascade, path := tmp_path / "cascade.dfd")
    loaded, new = load(path, estimator={"rule": Rule(), "trees": booster}), frame(300, 2)[0]
    np.testing.assert_equal(loaded.decide(new), cascade.decide(new))
    assert "trees" in cascade.decide(new).stage
    CASES["lightgbm"].change(booster)
    with pytest.raises(ValueError, match="'trees' has changed"):
        loaded.decide(new[1:])
    assert cascade.certificate_ is None
    assert cascade.certify(*frame(2000, 3)).n_accepted
    assert cascade.accept(new).any()


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "CatBoost", "function", "LGBMClassifier"])
def test_columns_reach_a_model_in_their_training_order(name):
    X, y = frame(600, 1)
    if name in CASES:
        pytest.importorskip(CASES[name].library)
        theirs = CASES[name].make()
        theirs = wrap(theirs, [0, 1, 2]).estimator if name == "function" else theirs  # to have probabilities
    else:
        theirs = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=20, verbose=-1).fit(*frame(500, 0))
    model, turned = quick(FrozenEstimator(theirs)).fit(X, y), X[X.columns[::-1]]
    due = model.predict_proba(X)
    np.testing.assert_array_equal(model.predict_proba(turned.rename(columns=str.upper).assign(extra=1)), due)
    np.testing.assert_array_equal(model.predict_error(turned), model.predict_error(X))
    np.testing.assert_array_equal(quick(FrozenEstimator(theirs)).fit(turned, y).predict_proba(turned), due)
    with pytest.raises(ValueError, match="no column 'second'"):
        model.predict(X.drop(columns="second"))


def test_xgboost_is_cross_fitted_when_a_fold_lacks_a_class():
    xgboost = pytest.importorskip("xgboost")
    X, y = numbers(600, 1)
    y = np.where(np.arange(600) == 5, 1, 2 * (y > 0))
    model = ConfidentClassifier(xgboost.XGBClassifier(n_estimators=10, n_jobs=1), cv=3, random_state=0).fit(X, y)
    X, y = numbers(2000, 2)
    assert model.module_.mean_error_ == pytest.approx(np.mean(model.predict(X) != 2 * (y > 0)), abs=0.04)


class Recording(LogisticRegression):
    fits = []  # noqa: RUF012  clones share it

    def fit(self, X, y, sample_weight=None, offsets=None):
        self.fits.append((X, sample_weight, offsets))
        return super().fit(X, y)


@pytest.mark.parametrize("is_routed", [False, True])
def test_metadata_reaches_each_fit_with_its_own_rows(is_routed):
    X, y = numbers(300, 1)
    Recording.fits.clear()
    with sklearn.config_context(enable_metadata_routing=is_routed):
        last = Recording().set_fit_request(sample_weight=True, offsets="shift") if is_routed else Recording()
        model = quick(make_pipeline("passthrough", last), max_error=0.3)
        params = {"sample_weight": abs(X[:, 0]), "shift" if is_routed else "recording__offsets": X[:, 1]}
        cross_validate(model, X, y, cv=2, params=params, scoring=lambda *_: 0, error_score="raise")
    assert len(Recording.fits) == 6
    for rows, weights, offsets in Recording.fits:
        np.testing.assert_allclose(weights, abs(rows[:, 0]))
        np.testing.assert_array_equal(offsets, rows[:, 1])


@pytest.mark.parametrize("is_routed", [False, True])
def test_a_wrapped_search_gets_the_groups(is_routed):
    X, y = numbers(400, 1)
    search = GridSearchCV(LinearSVC(), {"C": [0.1, 1]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=is_routed):
        for estimator in (search, make_pipeline(StandardScaler(), search)):
            model = quick(estimator).fit(X, y, groups=np.arange(400) // 5)
            np.testing.assert_array_equal(model.decision_function(X), model.estimator_.decision_function(X))
    assert not hasattr(model, "predict_proba")
    assert not hasattr(quick(RandomForestClassifier()), "decision_function")


def test_classes_name_the_codes_of_an_estimator():
    X, y = numbers(300, 1)
    theirs = LogisticRegression().fit(X, y)
    np.testing.assert_array_equal(wrap(theirs, CLASSES).predict(X), np.array(CLASSES)[theirs.predict(X)])
