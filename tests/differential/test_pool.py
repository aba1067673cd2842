"""A net pooled with oblivious trees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from diffident import ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, NetRegressor, load, save
from diffident.onnx.export import Export
from diffident.onnx.feeding import feed_of
from diffident.table.inputs import Inputs
from diffident.table.source import Table
from diffident.trees.oblivious import ObliviousTrees


def boxes(n_rows, seed, n_classes=3):
    """Classes that change at thresholds, which suit trees, and a slope, which suits a net."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    y = ((X[:, 0] > 0.3) + (X[:, 1] > -0.4) * (X[:, 2] + X[:, 3] > 0) * 1) % n_classes
    return X, np.where(rng.random(n_rows) < 0.02, 0, y)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 30), st.integers(1, 6), st.sampled_from([1, 127, 32767]), st.sampled_from([1, 7, 8, 300]))
def test_packed_leaves_add_up_to_the_plain_sum(n_outputs, depth, largest, n_rows):
    rng = np.random.default_rng(n_outputs)
    columns, thresholds = rng.integers(5, size=(8, depth), dtype=np.uint32), rng.random((8, depth), np.float32)
    leaves = rng.choice([-largest, 0, largest], (8, 1 << depth, n_outputs)).astype(np.int16)
    trees, x = (
        ObliviousTrees(np.arange(0), columns, thresholds, leaves, 0.5, np.ones(n_outputs)),
        rng.random((n_rows, 5)),
    )
    inputs = Inputs.of(x)
    found = (inputs.dense[:, columns] > thresholds) @ 2 ** np.arange(depth)
    np.testing.assert_array_equal(trees.outputs(inputs), 1 + leaves[np.arange(8), found].sum(axis=1) / 2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_trees_mend_what_the_net_cannot_learn(n_classes):
    rows, new = boxes(2000, 0, n_classes), boxes(2000, 1, n_classes)
    alone, pooled = (
        1 - DifferentialClassifier(discriminator="linear", max_trees=n, random_state=0).fit(*rows).score(*new)
        for n in (None, 120)
    )
    assert pooled < min(alone / 3, 0.07)


def test_trees_mend_numbers_of_any_scale():
    X, y = boxes(3000, 0)
    y = np.column_stack([y * 1e9, -y * 1e-9 + 1e-9 * X[:, 4]])
    model = NetRegressor(discriminator="linear", max_trees=120, random_state=0).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.8 > NetRegressor(discriminator="linear").fit(X, y).score(X, y) + 0.1


@pytest.mark.parametrize("kind", [ConfidentClassifier, ConfidentRegressor])
def test_the_default_decides_the_same_in_any_batch_after_loading_and_in_onnx(kind, tmp_path):
    options = {"tolerance": 0.4} if kind is ConfidentRegressor else {}
    model, X = kind(max_error=0.08, random_state=0, **options).fit(*boxes(1500, 0)), boxes(300, 1)[0]
    due = model.decide(X)
    assert model.estimator_.pool_
    assert due.accept.any()
    save(model, tmp_path / "model.dfd")
    loaded = load(tmp_path / "model.dfd")
    for field, values in zip(due, zip(*(loaded.decide(X[[at]]) for at in range(40)), strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(values), field[:40], rtol=1e-12)
    export = Export(model)
    for n_rows in (1, 64, 300):
        found = export.run(feed_of(export.decider, Table(X[:n_rows])))
        np.testing.assert_array_equal(found["accept"], due.accept[:n_rows])
        np.testing.assert_allclose(found["expected_error"], due.expected_error[:n_rows], rtol=1e-3)


def test_probabilities_agree_with_the_answers():
    model, X = DifferentialClassifier(max_trees=60, random_state=0).fit(*boxes(1000, 0)), boxes(500, 1)[0]
    p = model.predict_proba(X)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    np.testing.assert_array_equal(p.argmax(axis=1), model.predict(X))


def test_a_model_that_is_passed_in_keeps_its_own_answers():
    X, y = boxes(600, 0)
    model = ConfidentClassifier(LogisticRegression(), cv=2).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), LogisticRegression().fit(X, y).predict(X))


def test_trees_keep_within_a_limit_on_size():
    model = DifferentialClassifier(discriminator="linear", max_trees=300, max_parameters=3000, random_state=0)
    assert 1000 < model.fit(*boxes(1000, 0)).n_parameters_ <= 3000


def test_no_leaf_tells_the_target_of_one_row():
    X, y = boxes(1000, 0)
    X[0], y = 9, y + 50.0 * (np.arange(1000) == 0)
    model = NetRegressor(discriminator="linear", max_trees=60, random_state=0).fit(X, y)
    trees, x = model.pool_.trees, model.encoder_.encode(Table(X)).dense
    found = (x[:, trees.columns] > trees.thresholds) @ 2 ** np.arange(trees.columns.shape[1])
    counts = np.array([np.bincount(each, minlength=trees.leaves.shape[1]) for each in found.T])
    assert np.any((counts > 0) & (counts < 5))
    assert not trees.leaves[counts < 5].any()


@pytest.mark.parametrize("options", [{"max_trees": 3}, {"max_trees": 60, "class_weight": "balanced"}])
def test_settings_that_trees_cannot_meet_are_refused(options):
    with pytest.raises(ValueError, match="max_trees"):
        DifferentialClassifier(**options).fit(*boxes(100, 0))
