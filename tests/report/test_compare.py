import json

import numpy as np
import pytest
from commands import fit, refusal, run
from conftest import make_customers
from sklearn.linear_model import LogisticRegression, Ridge

from diffident import ConfidentClassifier, ConfidentRegressor, compare, load
from diffident.report.paired import Clusters, difference


@pytest.mark.parametrize(("n_rows", "group_size"), [(60, 1), (1000, 1), (1000, 50)])
def test_intervals_hold_the_true_difference(n_rows, group_size, rng):
    """The old model is wrong on 10% of all rows. The new one accepts half, and is wrong on 4% of those."""
    codes, held, widths = rng.permutation(n_rows) // group_size, [], []
    for _ in range(400):
        luck, taken = rng.random((2, n_rows // group_size))[:, codes]
        values, counted = np.array([luck < 0.1, luck < 0.04], float), np.array([taken < 2, taken < 0.5])
        if found := difference(values, counted, Clusters(np.arange(n_rows), codes), 1.0):
            held.append(found["low"] <= -0.06 <= found["high"])
            widths.append(found["high"] - found["low"])
    assert np.mean(held) > 0.92
    assert np.mean(widths) < 2.5 / np.sqrt(n_rows / group_size) + 0.1 * (group_size > 1)


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, np.array(["a", "b", "c"])[(4 * X[:, :3] + rng.gumbel(size=(n_rows, 3))).argmax(axis=1)]


def fitted(X, y, max_error=0.08):
    return ConfidentClassifier(LogisticRegression(), max_error=max_error, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def good():
    return fitted(*make_rows(2500, 0))


@pytest.fixture(scope="module")
def poor():
    X, y = make_rows(2500, 1)
    return fitted(X * [1, 1, 0, 1], y)


def test_verdict_follows_the_truth(good, poor):
    X, y = make_rows(3000, 2)
    forward, back = compare(poor, good, X, y), compare(good, poor, X, y)
    assert (forward["outcome"], back["outcome"]) == ("better", "worse")
    assert back["error"]["new"] == pytest.approx(1 - poor.score(X, y))
    assert back["handed_off"]["old"] == pytest.approx(1 - good.accept(X).mean())
    assert back["error"]["low"] == pytest.approx(-forward["error"]["high"])
    assert (back["classes"][0]["class"], back["classes"][0]["is_worse"]) == ("c", True)
    assert compare(good, good, X, y)["outcome"] == "same"
    assert compare(good, good, X[:15], y[:15])["outcome"] == "undecided"
    json.dumps(back, allow_nan=False)


def test_more_hand_offs_are_the_price_of_mending_a_promise(good):
    def drifted(n_rows, seed):
        X, y = make_rows(n_rows, seed)
        return X, np.where(X[:, 3] > 0.7, np.random.default_rng(seed).permutation(y), y)

    summary = compare(good, fitted(*drifted(4000, 3)), *drifted(3000, 4))
    assert summary["handed_off"]["low"] > 0
    assert (summary["old"]["promise_status"], summary["outcome"]) == ("broken", "better")


def test_a_rare_class_that_is_lost_is_not_passed_over():
    def rare(n_rows, seed):
        X = np.random.default_rng(seed).normal(size=(n_rows, 2))
        return X, np.where(X[:, 0] + 0.3 * X[:, 1] > 2.3, "fraud", "fine")

    eager = ConfidentClassifier(LogisticRegression(class_weight="balanced", alpha=100), random_state=0).fit(
        *rare(1500, 0)
    )
    blind = ConfidentClassifier(LogisticRegression(alpha=1e4), random_state=0).fit(*rare(1500, 0))
    summary = compare(eager, blind, *rare(3000, 1))
    assert summary["error"]["high"] < 0
    assert summary["outcome"] == "mixed"


def test_unfair_rows_are_refused(good, poor):
    with pytest.raises(ValueError, match="used in fitting the new model"):
        compare(poor, good, *make_rows(2500, 0))
    X, y = make_rows(3000, 2)
    with pytest.raises(ValueError, match="no random sample"):
        compare(good, poor, X, np.where(good.accept(X), None, y))
    assert compare(good, poor, X, np.where(np.arange(3000) % 3, None, y))["n_labelled"] == 1000


def test_amounts(good, rng):
    X = rng.normal(size=(1200, 4))
    y = X @ [3, 2, 0, 0] + rng.normal(size=1200)
    old, new = (ConfidentRegressor(Ridge(alpha), random_state=0).fit(X[:600], y[:600]) for alpha in (500, 1))
    summary = compare(old, new, X[600:], y[600:])
    assert summary["error"]["new"] == pytest.approx(np.abs(new.predict(X[600:]) - y[600:]).mean())
    assert (summary["outcome"], summary["handed_off"], summary["classes"]) == ("better", None, [])
    with pytest.raises(ValueError, match="count errors differently"):
        compare(good, new, X[600:], y[600:])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparing")
    for seed, name in enumerate(["rows", "fresh"]):
        X, y = make_customers(1500, seed)
        X.assign(label=y, shop=np.arange(1500) % 2).to_csv(folder / f"{name}.csv", index=False)
    fit(folder / "rows.csv", "--max-error", "6%", "--ignore", "shop", output=folder / "good.dfd")
    fit(folder / "rows.csv", "--ignore", "plan", "--ignore", "income", output=folder / "poor.dfd")
    return folder


def test_exit_status_of_compare(folder, monkeypatch):
    monkeypatch.chdir(folder)
    run("certify", "poor.dfd", "rows.csv", "--max-error", "6%", "-o", "old.dfd", status=2)
    X, y = make_customers(1500, 2)
    X.assign(label=y, shop=0).to_csv("more.csv", index=False)
    run("certify", "poor.dfd", "more.csv", "--max-error", "6%", "-o", "old.dfd")
    assert "is better" in run("compare", "old.dfd", "good.dfd", "fresh.csv", "--strict").stderr
    assert "is worse" in run("compare", "good.dfd", "old.dfd", "fresh.csv", status=1).stderr
    run("compare", "good.dfd", "good.dfd", "fresh.csv")
    run("compare", "good.dfd", "good.dfd", "fresh.csv", "--strict", status=1)
    assert "used in fitting" in refusal("compare", "old.dfd", "good.dfd", "rows.csv")


def test_certify_command_agrees_with_python(folder, monkeypatch):
    monkeypatch.chdir(folder)
    run("certify", "good.dfd", "fresh.csv", "--max-error", "3%", "-o", "strict.dfd")
    assert load("strict.dfd").certificate_ == load("good.dfd").certify(*make_customers(1500, 1), max_error=0.03)
    renewed = run("certify", "strict.dfd", "fresh.csv", "--by", "Shop", "-o", "each.dfd", "--json").stdout
    assert [json.loads(renewed)["certificate"][name] for name in ("max_error", "by")] == [0.03, "shop"]
    run("predict", "each.dfd", "fresh.csv", "-o", "out.csv")
    assert (
        "Nothing can"
        in run("certify", "good.dfd", "fresh.csv", "--max-error", "0.01%", "-o", "no.dfd", status=1).stderr
    )
    run("certify", "good.dfd", "fresh.csv", "--max-missed", "leave=10%", "-o", "misses.dfd")
    run("certify", "misses.dfd", "fresh.csv", "--max-error", "7%", "-o", "both.dfd")
    assert [each.limit for each in load("both.dfd").certificate_.promises] == [0.07, 0.1]
    assert "--max-error" in refusal("certify", "poor.dfd", "fresh.csv", "-o", "no.dfd")
    assert "input" in refusal("certify", "good.dfd", "fresh.csv", "-o", "good.dfd")
