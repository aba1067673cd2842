"""Reasons name what was planted, and each is checked against its row."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import refusal, run
from sklearn.linear_model import LinearRegression, LogisticRegression

import diffident
from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor, DifferentialClassifier

CLASSES = np.array(["chargeback", "refund", "login", "shipping"])


def requests(n_rows, seed):
    """Refunds and chargebacks overlap, and labels are random where the balance is high."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(4, size=n_rows)
    X = pd.DataFrame(
        {
            "age": (np.array([30, 32, 55, 75])[kind] + 2 * rng.normal(size=n_rows)).round(),
            "balance": rng.uniform(0, 1600, n_rows).round(),
            "plan": np.where(kind < 2, "basic", "pro"),
            "noise": rng.normal(size=n_rows),
        }
    )
    return X, CLASSES[np.where(X.balance > 1440, rng.integers(4, size=n_rows), kind)]


@pytest.fixture(scope="module")
def model():
    estimator = DifferentialClassifier(discriminator="mlp", size=16)
    return ConfidentClassifier(estimator, max_error=0.04, cv=3, random_state=0).fit(*requests(4000, 0))


def share_with(pattern, reasons):
    assert np.sum(reasons != "") >= 50
    return np.mean([bool(re.search(pattern, reason)) for reason in reasons if reason])


def test_planted_causes_are_named_and_every_reason_is_true(model):
    X, _ = requests(2000, 1)
    reasons, probabilities = model.reasons(X), model.predict_proba(X)
    assert ((reasons == "") == model.accept(X)).all()
    assert share_with("chargeback.*refund|refund.*chargeback", reasons[(X.age < 40) & (X.balance < 1400)]) > 0.9
    assert share_with("wrong where balance > 14", reasons[X.balance > 1500]) > 0.9
    for at, reason in enumerate(reasons):
        if rule := re.search("wrong where (.*)", reason):
            assert len(X[at : at + 1].query(rule[1].replace(" is not ", " != ").replace(" is ", " == ")))
        if pair := re.search(r"close call: (\w+) or (\w+)", reason):
            second, first = np.argsort(probabilities[at])[-2:]
            assert pair.groups() == (model.classes_[first], model.classes_[second])
            assert probabilities[at, second] >= probabilities[at, first] / 4
    assert [model.reasons(X[at : at + 1])[0] for at in range(20)] == reasons[:20].tolist()


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"age": 0.4}, r"unfamiliar: age is 0\.4, outside its usual range of [12]\d(\.\d)? to [89]\d"),
        ({"age": np.nan}, "unfamiliar: age is missing"),
        ({"noise": 1e9}, "unfamiliar: noise is 1000000000, outside its usual range"),
        ({"plan": "gold\x1b[0m"}, r"unfamiliar: plan is 'gold\\x1b\[0m', which was rare or absent in training"),
    ],
)
def test_a_broken_column_is_named_wherever_it_stands(model, change, phrase):
    X = requests(300, 1)[0].assign(**change)
    assert share_with(phrase, model.reasons(X[X.columns[::-1]])) > 0.95


def test_a_class_with_no_promise_and_a_model_with_none(rng):
    X = rng.normal(size=(1500, 1))
    y = np.where((X[:, 0] > 0) & (rng.random(1500) < 0.7), "yes", "no")
    said = {"prediction": np.where(X[:, 0] > 0, "yes", "no"), "scores": abs(X[:, 0])}
    module = ConfidenceModule(learner="score").fit(X, y, **said)
    with pytest.raises(ValueError, match="no certificate"):
        module.reasons(X, **said)
    module.certify(X, y, 0.05, by="prediction", **said)
    assert share_with("^no promise where the answer is yes", module.reasons(X, **said)[X[:, 0] > 0]) == 1
    assert module.reasons([[1.0]], prediction=[None], scores=[1]).tolist() == [
        "no answer, or one that is not a known class"
    ]
    hopeless = ConfidentClassifier(LogisticRegression(), max_error=0.001, cv=2).fit(X[:200], y[:200])
    assert share_with("^no promise: the model accepts no row", hopeless.reasons(X)) == 1


@pytest.mark.parametrize(
    ("promise", "lead"),
    [({"tolerance": 1, "max_error": 0.03}, "often wrong"), ({"bound": 2, "max_error": 0.4}, "larger errors")],
)
def test_amounts(rng, promise, lead):
    X = pd.DataFrame(rng.uniform(0, 100, (2500, 2)), columns=["size", "depth"])
    y = X["size"] + rng.normal(size=2500) * np.where(X.depth > 70, 3, 0.2)
    model = ConfidentRegressor(LinearRegression(), cv=2, random_state=0, **promise).fit(X[:2000], y[:2000])
    assert share_with(f"^{lead} where depth > (6[789]|7[01])", model.reasons(X[2000:])[X.depth[2000:] > 72]) > 0.9


def test_a_limit_on_misses_names_its_class(rng):
    X = rng.normal(size=(5000, 1))
    y = np.where(rng.logistic(size=5000) < 3 * X[:, 0] - 4, "fraud", "ok")
    promises = {"max_missed": {"fraud": 0.1}, "min_precision": {"fraud": 0.6}}
    model = ConfidentClassifier(LogisticRegression(), cv=2, random_state=0, **promises).fit(X[:4000], y[:4000])
    (answers, expected, accept), reasons = model.decide(X[4000:]), model.reasons(X[4000:])
    is_asked = ~accept & (answers == "ok") & (expected > 0.05)
    stated = [float(re.match(r"may be fraud: ([\d.]+)% chance", reason)[1]) for reason in reasons[is_asked]]
    assert len(stated) > 30
    assert stated == pytest.approx(100 * expected[is_asked], rel=0.05)


def test_a_promise_for_each_output_gives_a_reason_if_any_is_handed_off(rng):
    X = rng.uniform(size=(3000, 2))
    said = np.zeros((3000, 2), int)
    y = 1 * (rng.random((3000, 2)) < 0.5 * (X > 0.7))
    module = ConfidenceModule(per_output=True, learner="net", random_state=0)
    module.fit(X[:1000], y[:1000], prediction=said[:1000]).certify(X[1000:], y[1000:], 0.03, prediction=said[1000:])
    sure, unsure = module.reasons([[0.2, 0.2], [0.2, 0.9]], prediction=said[:2])
    assert (sure, unsure) == ("", "often wrong where x1 > 0.7")


def test_the_command_gives_what_python_gives(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = requests(300, 1)[0]
    X.to_csv("new.csv", index=False)
    diffident.save(model, "model.dfd")
    run("predict", "model.dfd", "new.csv", "-o", "out.parquet", "--set", "95%", "--set-by", "accept", "--reasons")
    out = pd.read_parquet("out.parquet")
    assert list(out.columns[4:]) == ["prediction", "expected_error", "accept", "set", "reason"]
    assert out.reason.tolist() == model.reasons(X).tolist()
    assert [each[0] for each in out.set] == out.prediction.tolist()
    assert list(map(sorted, out.set)) == [list(model.classes_[row]) for row in model.predict_set(X, by="accept")]
    assert "Add --set 95%" in refusal("predict", "model.dfd", "new.csv", "-o", "out.csv", "--set-by", "class")
    diffident.save(model.estimator_, "bare.dfd")
    assert "no sets" in refusal("predict", "bare.dfd", "new.csv", "-o", "out.csv", "--set", "95%")
    assert "no promise" in refusal("predict", "bare.dfd", "new.csv", "-o", "out.csv", "--reasons")
