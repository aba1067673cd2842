"""Training rows that are offered as new ones."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    DifferentialClassifier,
    audit,
    load,
    save,
)
from diffident.table.sketch import rounded_keys
from diffident.table.source import Table


def amounts(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)).astype(np.float32), columns=list("abcd"))
    return X, (2 * X.a + X.b + rng.normal(size=n_rows)).to_numpy()


def classes(n_rows, seed=0):
    X, y = amounts(n_rows, seed)
    return X, y > 0


def through_csv(X, **options):
    return pd.read_csv(io.StringIO(X.to_csv(index=False, **options)))


@pytest.fixture(scope="module")
def fitted():
    return ConfidentClassifier(DifferentialClassifier(discriminator="linear"), max_error=0.1, random_state=0).fit(
        *classes(3000)
    )


@pytest.fixture
def loaded(fitted, tmp_path):
    save(fitted, tmp_path / "model.dfd")
    return load(tmp_path / "model.dfd")


@pytest.mark.parametrize("options", [{}, {"float_format": "%.5g"}])
def test_they_are_recognised_after_loading_and_after_a_trip_through_csv(fitted, loaded, options):
    X, y = classes(3000)
    X = through_csv(X[X.columns[::-1]], **options)
    for model in (fitted, loaded):
        with pytest.raises(ValueError, match="used in fitting"):
            model.certify(X, y)
        verdict = audit(model, X, y)["verdict"]
        assert verdict["status"] == "warning"
        assert "are training rows" in verdict["headline"]


def test_a_mixture_is_refused_and_new_rows_are_not(loaded):
    (X, y), (X_new, y_new) = classes(3000), classes(1500, 1)
    with pytest.raises(ValueError, match=r"About [345]0% of these rows"):
        loaded.certify(pd.concat([X[:1500], X_new]), np.append(y[:1500], y_new))
    assert audit(loaded, X_new, y_new)["training_rows"] == 0
    assert loaded.certify(X_new, y_new).coverage > 0.5


def test_the_file_confirms_no_single_row(loaded):
    module = loaded.module_
    seen, unseen = (
        module.sketch_.agreements(rounded_keys(Table(classes(3000, seed)[0]), module.layout_)) for seed in (0, 1)
    )
    assert np.mean(unseen > 0) == pytest.approx(0.5, abs=0.04)
    assert 0.55 < np.mean(seen > 0) < 0.75


def test_a_loaded_cascade_recognises_them(tmp_path):
    stages = [("line", DifferentialClassifier(discriminator="linear"))]
    save(Cascade(stages, max_error=0.1, random_state=0).fit(*classes(1500)), tmp_path / "cascade.dfd")
    with pytest.raises(ValueError, match="used in fitting"):
        load(tmp_path / "cascade.dfd").certify(*classes(1500))


@pytest.mark.parametrize(
    ("wrapper", "predictor", "rows"),
    [
        (ConfidentClassifier, RandomForestClassifier(20, random_state=0), classes),
        (ConfidentClassifier, DecisionTreeClassifier(random_state=0), classes),
        (ConfidentRegressor, RandomForestRegressor(20, random_state=0), amounts),
        (ConfidentRegressor, DecisionTreeRegressor(random_state=0), amounts),
    ],
)
def test_a_frozen_predictor_is_refused_on_its_own_rows_and_on_no_others(wrapper, predictor, rows):
    frozen = FrozenEstimator(predictor.fit(*rows(1000)))
    with pytest.raises(ValueError, match=r"trained on these rows.*rows_are_new=True"):
        wrapper(frozen, random_state=0).fit(*rows(1000))
    wrapper(frozen, random_state=0).fit(*rows(1000, 1))
    wrapper(frozen, module=ConfidenceModule(rows_are_new=True), random_state=0).fit(*rows(1000))


def test_its_log_is_refused_too_and_so_is_certifying_on_its_rows():
    X, y = classes(1500)
    forest = RandomForestClassifier(20, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="trained on these rows"):
        ConfidenceModule(random_state=0).fit(X, y, prediction=forest.predict(X), scores=forest.predict_proba(X))
    model = ConfidentClassifier(FrozenEstimator(forest), random_state=0).fit(*classes(600, 1))
    with pytest.raises(ValueError, match="trained on these rows"):
        model.certify(X, y, 0.01)


def test_a_predictor_that_is_simply_right_is_not_refused():
    X = classes(1000)[0]
    line = LogisticRegression().fit(X, X.a > 0)
    model = ConfidentClassifier(FrozenEstimator(line), max_error=0.02, random_state=0)
    X_new = classes(1000, 1)[0]
    assert model.fit(X_new, line.predict(X_new)).certificate_.coverage > 0.95
