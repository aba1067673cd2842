"""Rows unlike those of training are handed off, in Python, on the command line and in ONNX."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from conftest import make_tickets
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    DifferentialClassifier,
    audit,
    export_onnx,
    load,
    save,
    summarize,
)
from diffident.cli import main


def people(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.uniform(18, 90, n_rows).round(),
            "income": rng.lognormal(10, 0.4, n_rows),
            "idle": rng.normal(size=n_rows),
            "plan": rng.choice(["basic", "pro"], n_rows),
        }
    )
    lean = (X.age - 60) / 10 + 4 * (np.log(X.income) - 10) + 2 * (X.plan == "pro")
    return X, np.where(rng.logistic(size=n_rows) < 3 * lean, "stay", "leave")


@pytest.fixture(scope="module")
def model():
    own = DifferentialClassifier(discriminator="mlp", size=8)
    return ConfidentClassifier(own, max_error=0.05, cv=2, random_state=0).fit(*people(3000))


CHANGES = {
    "a missing value": lambda X: X.assign(age=np.where(X.idle > 0, np.nan, np.inf)),
    "a value out of range": lambda X: X.assign(income=X.income / 1000),
    "a new category": lambda X: X.assign(plan="gold"),
    "a blank row": lambda X: X.assign(age=0.0, income=0.0, idle=0.0),
}


@pytest.mark.parametrize(("cause", "change"), CHANGES.items(), ids=CHANGES)
def test_each_cause_hands_off_and_is_counted(model, tmp_path, cause, change):
    X = change(people(300, 1)[0])
    _, expected, accept = model.decide(X)
    assert not accept.any()
    assert expected.min() > 0.02
    export_onnx(model, tmp_path / "model.onnx", X=X)  # it raises if the graph decides otherwise
    save(model, tmp_path / "model.dfd")
    X.to_parquet(tmp_path / "new.parquet")
    words = [
        "predict",
        *(str(tmp_path / name) for name in ("model.dfd", "new.parquet")),
        "-o",
        str(tmp_path / "out.csv"),
    ]
    done = CliRunner().invoke(main, [*words, "--json"])
    assert json.loads(done.stdout)["unfamiliar"] == {cause: 300}
    assert f"{cause}: 300" in done.stderr


def test_a_column_that_does_not_matter_may_go_empty_and_usual_rows_pass(model):
    X = people(2000, 1)[0]
    within = model.certificate_.accepts(model.predict_error(X)).mean()
    assert within - 0.03 < model.accept(X).mean() <= within
    assert model.accept(X.assign(idle=np.nan)).mean() > within - 0.05


def test_gaps_that_training_had_are_familiar(customers):
    own = DifferentialClassifier(discriminator="mlp", size=8)
    model = ConfidentClassifier(own, max_error=0.08, cv=2, random_state=0).fit(*customers(3000))
    X = customers(2000, 1)[0]
    assert model.accept(X[X.income.isna()]).mean() > 0.7


def test_a_text_with_no_content_and_an_empty_sparse_row_are_handed_off(rng, tmp_path):
    model = ConfidentClassifier(max_error=0.05, cv=2, random_state=0).fit(*make_tickets(600))
    texts = ["", "  ", "?!", "N/A", "😀", None, "please refund my invoice"]
    assert model.accept(texts).tolist() == [False] * 6 + [True]
    export_onnx(model, tmp_path / "model.onnx", X=texts)
    X = rng.random((600, 6)) * (rng.random((600, 6)) < 0.9)
    model = ConfidentClassifier(LogisticRegression(), max_error=0.2, cv=2, random_state=0)
    model.fit(sparse.csr_array(X), X[:, 0] > 0.9)
    assert model.accept(sparse.csr_array([[0.0] * 6, [0.1] + [0.5] * 5])).tolist() == [False, True]


def test_most_rows_of_a_class_that_training_lacked_are_handed_off(digits, tmp_path):
    X, y = digits
    own = DifferentialClassifier(discriminator="mlp", size=32)
    model = ConfidentClassifier(own, max_error=0.06, cv=2, random_state=0).fit(X[y != 4], y[y != 4])
    assert model.certificate_.coverage > 0.9
    assert model.certificate_.accepts(model.predict_error(X[y == 4])).mean() > 0.5
    assert model.accept(X[y == 4]).mean() < 0.2
    export_onnx(model, tmp_path / "model.onnx", X=X)
    save(model, tmp_path / "model.dfd")
    assert np.array_equal(load(tmp_path / "model.dfd").accept(X), model.accept(X))


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("reply", [None, "", "Error 503", np.nan])
def test_a_stage_that_gives_no_answer_is_never_accepted(rng, has_labels, reply):
    X, is_down = rng.normal(size=(1600, 2)), False

    def large(rows):
        return [reply] * len(rows) if is_down else np.where(rows[:, 0] + np.sin(4 * rows[:, 1]) > 0, "a", "b")

    cascade = Cascade([("small", LogisticRegression()), ("large", large)], random_state=0)
    cascade.fit(X[:1200], large(X[:1200]) if has_labels else None)
    is_down = True
    _, expected, accept, stage = cascade.decide(X[1200:])
    assert set(stage) == {"small", "large"}
    assert np.array_equal(accept, stage == "small")
    assert np.all(expected[stage == "large"] == 1)


def test_a_logged_answer_that_is_no_class_is_never_accepted(rng, tmp_path):
    y = rng.choice(["a", "b"], 800)
    said = np.where(rng.random(800) < 0.01, "a", y)
    module = ConfidenceModule(random_state=0).fit(None, y[:400], prediction=said[:400])
    module.certify(None, y[400:], 0.05, prediction=said[400:])
    asked = ["a", "b", "c", None, ""]
    assert module.accept(None, prediction=asked).tolist() == [True, True, False, False, False]
    export_onnx(module, tmp_path / "module.onnx", prediction=asked, X=np.zeros((5, 1)))


@pytest.mark.parametrize("change", [{"max_error": 0.001}, {"confidence_level": 0.999}, {"by": "plan"}])
def test_changing_the_promise_voids_the_certificate(model, tmp_path, change):
    save(model, tmp_path / "model.dfd")
    changed = load(tmp_path / "model.dfd")
    assert changed.set_params(n_jobs=2, max_error=0.05).certificate_ == model.certificate_
    assert changed.set_params(**change).certificate_ is None
    with pytest.raises(ValueError, match="voids its certificate"):
        changed.accept(people(5)[0])


def test_weights_steer_the_predictor_and_leave_expected_errors_true(rng):
    X = rng.normal(size=(6000, 2))
    y = X[:, 0] + rng.normal(size=6000) > 1
    model = ConfidentClassifier(LogisticRegression(), cv=2, random_state=0)
    model.fit(X[:2000], y[:2000], sample_weight=np.where(y[:2000], 10, 1))
    said, expected = model.predict_with_error(X[2000:])
    assert said.mean() > 2 * y.mean()
    assert expected[said].mean() == pytest.approx(1 - y[2000:][said].mean(), abs=0.05)
    assert summarize(model)["error"] == pytest.approx(audit(model, X[2000:])["training_error"])
