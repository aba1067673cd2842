import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons
from sklearn.linear_model import LogisticRegression

from diffident import DifferentialClassifier
from diffident.differential.discriminators import DISCRIMINATORS


def net(**options):
    return DifferentialClassifier(**{"discriminator": "mlp", "size": 16, "random_state": 0} | options)


def uniform_problem(n_rows, rng):
    """Three classes on a line, with a Bayes error of 2%."""
    y = rng.choice(3, n_rows, p=[0.1, 0.8, 0.1])
    return rng.uniform(np.array([-5.8, -4, 3.8])[y], np.array([-3.8, 4, 5.8])[y])[:, None], y


@pytest.mark.parametrize("objective", ["cfm", "cross_entropy", "mse"])
@pytest.mark.parametrize("discriminator", DISCRIMINATORS)
def test_every_discriminator_learns_with_every_objective(digits, discriminator, objective):
    X, y = digits
    size = {"polynomial": 2, "rbf": 3, "mlp": 32}.get(discriminator, "auto")
    X = X[:, 18:46] if discriminator == "polynomial" else X
    model = net(discriminator=discriminator, size=size, objective=objective).fit(X[:1200], y[:1200])
    p = model.predict_proba(X[1200:])
    accuracy = model.score(X[1200:], y[1200:])
    assert accuracy > 0.9
    assert p.max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)
    np.testing.assert_array_equal(p.argmax(axis=1), model.predict(X[1200:]))


@pytest.mark.parametrize(
    ("objective", "degrees", "error"),
    [("cfm", (1, 0, 1), 0.02), ("mse", (1, 0, 1), 0.2), ("mse", (1, 2, 1), 0.0779), ("mse", (10, 10, 10), 0.0215)],
)
def test_uniform_problem_matches_its_closed_form(rng, objective, degrees, error):
    model = net(discriminator="polynomial", size=degrees, objective=objective).fit(*uniform_problem(20_000, rng))
    assert 1 - model.score(*uniform_problem(100_000, rng)) == pytest.approx(error, rel=0.15)


def test_probabilities_are_calibrated_though_cfm_outputs_are_not(rng):
    X = rng.normal(size=(20_000, 2))
    truth = 1 / (1 + np.exp(-1.5 * X[:, 0]))
    model = net().fit(X, rng.random(len(X)) < truth)
    assert np.mean(np.abs(model.predict_proba(X)[:, 1] - truth)) < 0.03


def test_counting_resists_wrong_labels(digits, rng):
    X, y = digits
    errors = {"cfm": 0, "cross_entropy": 0}
    for seed in range(4):
        flipped = np.where(rng.random(1200) < 0.2, (y[:1200] + rng.integers(1, 10, 1200)) % 10, y[:1200])
        for objective in errors:
            model = net(size=64, objective=objective, random_state=seed).fit(X[:1200], flipped)
            errors[objective] += 1 - model.score(X[1200:], y[1200:])
    assert errors["cfm"] < errors["cross_entropy"]


def test_hundreds_of_hard_classes_are_not_taken_for_wrong_labels(rng):
    blobs = rng.integers(600, size=6000)
    X, y = 1.5 * rng.normal(size=(600, 12))[blobs] + rng.normal(size=(6000, 12)), blobs % 200
    counted, probabilistic = (
        DifferentialClassifier(size=64, objective=objective, random_state=0)
        .fit(X[:4000], y[:4000])
        .score(X[4000:], y[4000:])
        for objective in ("cfm", "cross_entropy")
    )
    assert counted > probabilistic - 0.06


def test_search_takes_a_small_model_for_a_simple_problem_and_a_curved_one_for_moons():
    blobs = make_blobs(1500, centers=[[0, 0], [3, 3]], random_state=0)
    assert np.median([DifferentialClassifier(random_state=seed).fit(*blobs).n_parameters_ for seed in range(5)]) < 40
    X, y = make_moons(3000, noise=0.2, random_state=0)
    curved = DifferentialClassifier(random_state=0).fit(X[:1500], y[:1500])
    assert curved.score(X[1500:], y[1500:]) > 0.95
    (chosen,) = [step for step in curved.size_path_ if step["chosen"]]
    assert (chosen["discriminator"], chosen["n_parameters"]) == (curved.discriminator_, curved.n_parameters_)
    smaller = [step for step in curved.size_path_ if step["n_parameters"] < chosen["n_parameters"]]
    assert smaller
    assert all(step["shortfall"] > chosen["shortfall"] for step in smaller)


@pytest.mark.parametrize("discriminator", ["polynomial", "rbf"])
def test_size_is_searched_for_each_discriminator(discriminator):
    X, y = make_moons(2000, noise=0.15, random_state=0)
    model = net(discriminator=discriminator, size="auto").fit(X[:1000], y[:1000])
    assert model.size_ > 1
    assert model.score(X[1000:], y[1000:]) > 0.97


def test_parameter_count_includes_the_encoding(rng):
    X = rng.normal(size=(200, 5))
    model = net(discriminator="linear").fit(X, rng.integers(3, size=200))
    weights, scaling, calibration = 6 * 3, 2 * 5, 3
    assert model.n_parameters_ == weights + scaling + calibration


def test_results_depend_on_the_seed_and_not_on_threads_or_batches(digits):
    X, y = digits[0][:500], digits[1][:500]
    one, two = (net(discriminator="auto", size="auto", n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.decision_function(X), two.decision_function(X))
    row_by_row = np.vstack([one.decision_function(X[at : at + 1]) for at in range(40)])
    np.testing.assert_array_equal(row_by_row, one.decision_function(X)[:40])
    assert not np.array_equal(net().fit(X, y).decision_function(X), net(random_state=1).fit(X, y).decision_function(X))


@pytest.mark.parametrize("sizes", [(4, 4, 4), (6, 5, 1), (300, 300, 1), (5000, 3000, 6)])
@pytest.mark.parametrize("discriminator", ["auto", "linear", "rbf"])
def test_every_class_can_be_predicted_however_rare(rng, sizes, discriminator):
    y = np.repeat([0, 1, 2], sizes)
    X = 6 * np.eye(3)[y] + rng.normal(size=(len(y), 3))
    model = DifferentialClassifier(discriminator=discriminator, random_state=0).fit(X, y)
    assert np.mean(model.predict(X[y == 2]) == 2) > 0.8
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("labels", [["low", "mid", "high"], [-1, 1], [10, 20, 70], [False, True], [1.0, 3.0]])
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.Categorical])
def test_labels_come_back_as_given(rng, labels, container):
    codes = np.arange(60) % len(labels)
    y = [labels[code] for code in codes]
    X = codes[:, None] + 0.1 * rng.normal(size=(60, 1))
    answers = net().fit(X, container(y)).predict(X).tolist()
    assert answers == y
    assert {type(answer) for answer in answers} == {type(labels[0])}


def test_rows_without_a_label_are_left_out(rng):
    X = rng.normal(size=(200, 2))
    y = np.where(X[:, 0] > 0, "yes", "no").astype(object)
    gapped = y.copy()
    gapped[150:] = [None, np.nan, pd.NA, "", " "] * 10
    np.testing.assert_array_equal(net().fit(X, gapped).predict_proba(X), net().fit(X[:150], y[:150]).predict_proba(X))


@pytest.mark.parametrize("objective", ["cfm", "cross_entropy"])
@pytest.mark.parametrize("how", ["cost_matrix", "class_weight", "sample_weight"])
def test_costs_and_weights_move_the_boundary_to_the_cheapest_place(rng, how, objective):
    y = rng.integers(2, size=20_000)
    X = rng.normal(2.0 * y - 1)[:, None]  # the log odds are 2x, so a fivefold cost moves the boundary to -log(5) / 2
    options = {"cost_matrix": {"cost_matrix": [[0, 1], [5, 0]]}, "class_weight": {"class_weight": {1: 5}}}.get(how, {})
    model = net(discriminator="linear", objective=objective, **options)
    model.fit(X, y, sample_weight=1 + 4 * y if how == "sample_weight" else None)
    grid = np.linspace(-3, 3, 601)[:, None]
    assert grid[model.predict(grid).argmax(), 0] == pytest.approx(-np.log(5) / 2, abs=0.15)
    if how != "sample_weight":
        np.testing.assert_allclose(model.predict_proba(grid)[:, 1], 1 / (1 + np.exp(-2 * grid[:, 0])), atol=0.06)


def test_a_cost_matrix_can_make_a_middle_answer_cheapest(rng):
    y = rng.choice(3, 6000, p=[0.45, 0.1, 0.45])
    X = rng.normal(size=(6000, 2))
    model = net(cost_matrix=np.subtract.outer(range(3), range(3)) ** 2).fit(X, y)
    assert np.mean(model.predict(X) == 1) > 0.97
    np.testing.assert_allclose(model.predict_proba(X).mean(axis=0), [0.45, 0.1, 0.45], atol=0.03)


def test_partial_fit_learns_from_batches_that_lack_classes(digits):
    X, y = digits
    model = DifferentialClassifier(random_state=0)
    for number, rows in enumerate(np.array_split(np.tile(np.arange(1200), 4), 96)):
        rows = rows[y[rows] != number % 10]
        model.partial_fit(X[rows], y[rows], classes=range(10) if number == 0 else None)
    accuracy = model.score(X[1200:], y[1200:])
    assert accuracy > 0.94
    assert model.predict_proba(X[1200:]).max(axis=1).mean() == pytest.approx(accuracy, abs=0.04)


def test_partial_fit_goes_on_from_fit_and_from_a_single_row(digits):
    X, y = digits
    model = net(size=32).fit(X[:200], y[:200])
    before = model.score(X[1400:], y[1400:])
    for rows in np.array_split(np.arange(200, 1400), 12):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X[1400:], y[1400:]) > before

    model = net(discriminator="linear")
    for row in range(600):
        model.partial_fit(X[row : row + 1], y[row : row + 1], classes=range(10))
    assert model.score(X[1400:], y[1400:]) > 0.75


def test_sparse_input_is_never_made_dense(rng):
    y = rng.integers(2, size=4000)  # dense, these rows would take 32 GB
    columns = np.column_stack([rng.integers(20, size=4000) + 20 * y, rng.integers(40, 2_000_000, size=(4000, 9))])
    X = sparse.csr_array((np.ones(40_000), columns.ravel(), np.arange(0, 40_001, 10)), (4000, 2_000_000))
    assert DifferentialClassifier(random_state=0).fit(X[:3000], y[:3000]).score(X[3000:].tocoo(), y[3000:]) > 0.99


@pytest.mark.parametrize("discriminator", ["linear", "mlp", "rbf"])
def test_sparse_rows_do_about_as_well_as_dense_ones(digits, discriminator):
    X, y = digits
    model = net(discriminator=discriminator, size=3 if discriminator == "rbf" else 32)
    model.fit(sparse.csc_matrix(X[:1200]), y[:1200])
    peer = LogisticRegression(max_iter=500).fit(X[:1200] / 16, y[:1200]).score(X[1200:] / 16, y[1200:])
    assert model.score(X[1200:], y[1200:]) > peer - 0.035


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discriminator": "tree"}, "discriminator='tree' is not one of"),
        ({"objective": "hinge"}, "objective='hinge' is not one of"),
        ({"size": 0}, "positive whole number"),
        ({"size": 10**9}, "past the limit"),
        ({"discriminator": "polynomial", "size": (1, 2)}, "2 degrees, but y has 10 classes"),
        ({"discriminator": "polynomial", "size": 5}, "terms. The limits are"),
        ({"cost_matrix": [[0, 1], [1, 0]]}, "each of the 10 classes"),
        ({"class_weight": {"seven": 2}}, "'seven', which is not a class"),
        ({"column_kinds": {0: "colour"}}, "not a kind of column"),
    ],
)
def test_bad_settings_are_named(digits, options, message):
    with pytest.raises(ValueError, match=message):
        net(**options).fit(*digits)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1] * 6, "only one class"),
        ([0.1, 0.2] * 3, "continuous"),
        ([None] * 6, "No row has a label"),
        ([0, 1], "6 rows"),
    ],
)
def test_bad_targets_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        net().fit(np.arange(6)[:, None], y)


@pytest.mark.parametrize("deciding", ["mixture", "lone number", "rare flag"])
def test_among_many_redundant_columns_any_kind_of_column_can_decide(rng, deciding):
    hidden = rng.normal(size=(3000, 140)) / np.arange(1, 141) ** 0.7
    lone, flag = rng.random(3000) ** 8, rng.random(3000) < 0.03
    X = np.column_stack([hidden @ rng.normal(size=(140, 1000)), lone, flag])
    y = {"mixture": hidden[:, 0] * hidden[:, 1] > 0, "lone number": lone > 0.4, "rare flag": flag}[deciding]
    model = net(size=32).fit(X[:2000], y[:2000])
    assert np.mean(model.predict(X[2000:])[y[2000:]]) > 0.7
    assert model.score(X[2000:], y[2000:]) > 0.92


def test_one_deciding_column_is_found_among_many_independent_ones(rng):
    X = rng.normal(size=(3000, 600))
    assert net().fit(X[:2000], X[:2000, 7] > 0).score(X[2000:], X[2000:, 7] > 0) > 0.9


@pytest.mark.parametrize("matters", [False, True])
def test_a_large_category_is_kept_only_where_it_adds_something(rng, matters):
    shop, amount = rng.integers(300, size=4000), rng.normal(size=4000)
    X, y = pd.DataFrame({"shop": [f"shop {n}" for n in shop], "amount": amount}), amount > matters * (shop % 2)
    model = DifferentialClassifier(column_kinds={"shop": "category"}, random_state=0).fit(X[:3000], y[:3000])
    assert (model.n_parameters_ > 300) == matters
    assert model.score(X[3000:], y[3000:]) > 0.92
