"""Promises on precision, misses, hand-offs and single outputs, from `fit` to files, ONNX and audits."""

import copy
import json
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    DifferentialClassifier,
    NetRegressor,
    audit,
    load,
    save,
    summarize,
)
from diffident.cli import main
from diffident.onnx.export import Export

pytestmark = pytest.mark.filterwarnings("ignore::diffident.confidence.module.SecondOpinionWarning")
FRAUD = {"min_precision": {"fraud": 0.9}, "max_missed": {"fraud": 0.05}}
LENIENT = {"min_precision": {"fraud": 0.4}, "max_missed": {"fraud": 0.1}}


def rows(n_rows, seed, others=("ok",), shift=3.0):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n_rows) < 0.08, "fraud", rng.choice(others, n_rows))
    X = rng.normal(size=(n_rows, 3))
    X[:, 0] += shift * (y == "fraud")
    X[:, 1] += 3.0 * (y == others[-1]) * (len(others) > 1)
    return X, y


def linear(**options):
    return ConfidentClassifier(DifferentialClassifier(discriminator="linear"), cv=2, random_state=0, **options)


@pytest.fixture(scope="module")
def fitted():
    return linear().fit(*rows(3000, 0))


def certified(model, n_rows=5000, others=("ok",), **asked):
    model = copy.deepcopy(model)
    model.certify(*rows(n_rows, 1, others), **asked)
    return model


def rates(model, X, y):
    prediction, _, accept = model.decide(X)
    precision = np.mean(y[accept & (prediction == "fraud")] == "fraud")
    return precision, np.mean((accept & (prediction != y))[y == "fraud"]), 1 - accept.mean()


def test_fit_certifies_them_together_and_a_changed_one_voids_the_certificate():
    model = linear(**FRAUD, max_handoff=0.3, holdout=0.5).fit(*rows(10_000, 0))
    precision, missed, handed_off = rates(model, *rows(40_000, 2))
    assert precision >= 0.9
    assert 0.01 < missed <= 0.05
    assert handed_off <= 0.3
    summary = json.loads(json.dumps(summarize(model)))
    assert [each["limit"] for each in summary["certificate"]["promises"]] == [0.9, 0.05, 0.3]
    assert "at most 5% of the rows that are truly 'fraud' are accepted as another class" in summary["promise"]
    with pytest.raises(ValueError, match="Use the model's accept"):
        model.certificate_.accepts([0.0])
    assert model.set_params(max_missed={"fraud": 0.01}).certificate_ is None


def test_a_row_is_accepted_as_a_less_likely_class_only_if_a_promise_calls_for_it(fitted):
    X, y = rows(10_000, 2)
    own = fitted.predict(X)
    assert np.array_equal(certified(fitted, max_missed={"fraud": 0.1}).predict(X), own)
    model = certified(fitted, **LENIENT)
    prediction, expected, accept = model.decide(X)
    is_changed = prediction != own
    assert is_changed.sum() > 100
    assert accept[is_changed].all()
    assert expected[is_changed].mean() == pytest.approx(np.mean((prediction != y)[is_changed]), abs=0.08)
    assert np.array_equal(model.predict(X), prediction)
    assert np.array_equal(model.predict_error(X), expected)
    assert [model.predict(X[[at]])[0] for at in np.flatnonzero(is_changed)[:5]] == prediction[is_changed][:5].tolist()
    assert model.predict_set(X)[range(len(X)), 1 * (prediction == "ok")].all()
    assert not audit(model, X)["estimate"]["shift"]
    with pytest.raises(ValueError, match="another class"):
        model.module_.accept(X, prediction=own, scores=fitted.predict_proba(X))


def test_hand_offs_alone_give_the_least_error_and_say_it(fitted):
    model, (X, _) = certified(fitted, max_handoff=0.1), rows(20_000, 2)
    assert 0.08 < 1 - model.accept(X).mean() <= 0.1
    certificate = model.certificate_
    assert f"{certificate.n_errors / certificate.n_accepted:.1%} were wrong" in summarize(model)["promise"]


@pytest.mark.parametrize(
    ("asked", "binding"),
    [
        ({"max_missed": {"fraud": 0.002}}, r"max_missed of 0.2% for 'fraud' cannot.*which is [\d,]+ more"),
        ({"min_precision": {"fraud": 0.999}}, "min_precision of 99.9% for 'fraud' cannot"),
        (FRAUD | {"max_handoff": 0.05}, "max_handoff of 5% cannot.*; or "),
    ],
)
def test_a_refusal_names_what_binds_and_its_advice_works(fitted, asked, binding):
    model = certified(fitted, **asked)
    assert not model.accept(rows(100, 2)[0]).any()
    reason = model.certificate_.reason
    assert re.search(binding, reason)
    nearest = reason.partition("Within reach")[2].partition("; or")[0]
    for name, share, label in re.findall(r"(\w+) of ([\d.]+)%(?: for '(\w+)')?", nearest):
        asked = asked | {name: {label: float(share) / 100} if label else float(share) / 100}
    assert model.certify(*rows(5000, 1), **asked).n_accepted


def test_copies_of_a_rare_row_count_as_one(fitted):
    (X, y), model = rows(400, 1), copy.deepcopy(fitted)
    assert not model.certify(X.repeat(10, axis=0), y.repeat(10), max_missed={"fraud": 0.05}).n_accepted


def test_misses_that_come_in_runs_count_for_less(fitted):
    (X, y), model = rows(8000, 1), copy.deepcopy(fitted)
    X[y == "fraud", 0] += np.random.default_rng(0).normal(size=40).repeat(20)[: np.sum(y == "fraud")]
    assert model.certify(X, y, max_missed={"fraud": 0.2}).run_length > 2


def test_looks_share_the_level(fitted):
    model = certified(fitted, **FRAUD)
    first = model.certificate_
    assert model.certify(*rows(5000, 1), **FRAUD) == first
    assert model.module_.looks_.count == 1
    model.certify(*rows(5000, 1), **FRAUD, max_handoff=0.9)
    assert model.module_.looks_.count == 2
    assert model.certificate_.coverage < first.coverage


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"max_missed": 0.05}, "not a dict"),
        ({"max_missed": {"fraud": 5}}, "not a fraction"),
        ({"min_precision": {"Fraud": 0.9}}, "but the classes are 'fraud', 'ok'"),
        ({"max_handoff": float("nan")}, "not a fraction"),
        ({"max_handoff": 0.1, "by": "prediction"}, "describes max_error"),
    ],
)
def test_bad_promises_are_refused(fitted, asked, message):
    with pytest.raises(ValueError, match=message):
        linear(**asked).fit(*rows(200, 0))
    with pytest.raises(ValueError, match=message):
        certified(fitted, 200, **asked)


def test_files_and_graphs_decide_alike_with_three_classes(tmp_path):
    others = "ok", "refund"
    asked = {"min_precision": {"fraud": 0.4, "ok": 0.95}, "max_missed": {"fraud": 0.1}}
    fitted, (X, _) = linear().fit(*rows(3000, 0, others)), rows(2000, 2, others)
    for more in ({}, {"max_error": 0.5, "by": "prediction"}):
        model = certified(fitted, 8000, others, **asked, **more)
        assert np.any(model.predict(X) != fitted.predict(X))
        save(model, tmp_path / "model.dfd")
        assert all(map(np.array_equal, load(tmp_path / "model.dfd").decide(X), model.decide(X), strict=True))
        Export(model).check(X)
    Export(model.module_, "new_").check(X, fitted.predict(X), fitted.predict_proba(X))


def test_a_log_keeps_its_answers():
    others = "ok", "refund"
    other = LogisticRegression().fit(*rows(1000, 3, others))

    def logged(X, y):
        return {"X": X, "y": y, "prediction": other.predict(X), "scores": other.predict_proba(X).max(axis=1)}

    module = ConfidenceModule(random_state=0).fit(**logged(*rows(3000, 0, others)))
    assert module.certify(**logged(*rows(5000, 1, others)), **FRAUD).max_error is None
    y = (new := logged(*rows(20_000, 2, others))).pop("y")
    accept = module.accept(**new)
    assert np.mean((accept & (new["prediction"] != y))[y == "fraud"]) <= 0.05
    assert accept.mean() > 0.5
    Export(module).check(**new)


def test_an_audit_tests_each_promise(fitted):
    model = certified(fitted, **FRAUD, max_handoff=0.3)

    def broken(X, y=None):
        return audit(model, X, y)["check"]["broken"]

    X, y = rows(8000, 2)
    assert broken(X, y) == []
    assert "max_missed for 'fraud'" in broken(*rows(8000, 2, shift=2.0))
    assert broken(X + np.array([0.9, 0, 0])) == ["max_handoff"]
    # Nobody learns the truth about a declined payment, or hears back on a hand-off.
    prediction, _, accept = model.decide(X)
    assert broken(X, np.where(accept & (prediction == "ok"), y, None)) == []


def test_the_command_takes_classes_as_the_file_spells_them(tmp_path):
    X, y = rows(5000, 0)
    pd.DataFrame(X).add_prefix("x").assign(label=1 * (y == "fraud")).to_csv(data := tmp_path / "rows.csv", index=False)
    command = f"fit {data} --target label -o {tmp_path / 'model.dfd'} --json --jobs 1".split()
    promises = ["--min-precision", "1=70%", "--max-missed", "1=10%", "--max-handoff", "40%"]
    result = CliRunner().invoke(main, [*command, *promises, "--report", str(tmp_path / "report.html")])
    assert json.loads(result.stdout)["certificate"]["coverage"] > 0.6
    assert "at least 70%" in (tmp_path / "report.html").read_text()
    assert "a class and a share" in CliRunner().invoke(main, [*command, "--max-missed", "5%"]).stderr


def test_a_cascade_keeps_them_for_all_stages_together(tmp_path):
    def expert(X):
        return np.where(X[:, 2] > 10, "fraud", "ok")

    def with_secret(n_rows, seed):
        X, y = rows(n_rows, seed)
        X[:, 2] += 20 * ((y == "fraud") ^ (np.random.default_rng(seed + 9).random(n_rows) < 0.001))
        return X, y

    small = linear(module=ConfidenceModule(column_kinds={2: "ignore"})).set_params(
        estimator__column_kinds={2: "ignore"}
    )
    stages = [("small", small), ("expert", expert)]
    cascade = Cascade(stages, max_error=None, **FRAUD, max_handoff=0.05, holdout=0.5, random_state=0)
    X, y = with_secret(20_000, 1)
    prediction, _, accept, stage = cascade.fit(*with_secret(8000, 0)).decide(X)
    assert np.mean(y[accept & (prediction == "fraud")] == "fraud") >= 0.9
    assert np.mean((accept & (prediction != y))[y == "fraud"]) <= 0.05
    assert accept.mean() >= 0.95
    assert np.mean(stage == "small") > 0.6
    assert np.array_equal(cascade.reasons(X[:2000]) == "", accept[:2000])
    save(cascade, tmp_path / "model.dfd")
    loaded = load(tmp_path / "model.dfd", estimator={"expert": expert})
    assert loaded.certificate_ == cascade.certificate_
    assert [each["status"] != "broken" for each in audit(loaded, X, y)["check"]["promises"]] == [True] * 3
    refused = cascade.certify(*with_secret(3000, 2), max_missed={"fraud": 0.001})
    assert re.search("max_missed of 0.1% for 'fraud' cannot be met.*within reach", refused.reason)
    assert not cascade.accept(X[:100]).any()


def joints(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 2))
    return X, X[:, [0, 1, 0]] + np.column_stack([X**2, 3 + X[:, 0]]) * rng.normal(size=(n_rows, 3))


def test_each_output_has_a_promise_of_its_own(tmp_path):
    model = ConfidentRegressor(
        NetRegressor(discriminator="linear"),
        tolerance=0.5,
        module=ConfidenceModule(per_output=True),
        max_error=0.05,
        cv=2,
        holdout=0.5,
        random_state=0,
    ).fit(*joints(5000, 0))
    X, y = joints(8000, 1)
    accept, errors = model.accept(X), model.measure_errors(X, y)
    assert accept.shape == (8000, 3)
    assert not accept[:, 2].any()
    for output in (0, 1):
        assert accept[:, output].mean() > 0.4
        assert errors[accept[:, output], output].mean() <= 0.05
    save(model, tmp_path / "model.dfd")
    assert np.array_equal(load(tmp_path / "model.dfd").accept(X), accept)
    Export(model).check(X[:1000])
    assert "for each output" in summarize(model)["promise"]
    assert all(model.reasons(X[:20]))
    assert audit(model, X, y)["check"]["broken"] == []
    assert {"0", "1"} & set(audit(model, X, y + np.array([0, 0.3, 0]))["check"]["broken"]) == {"1"}


def test_a_small_workload_is_not_spent_on_rows_that_are_a_little_far_from_their_class(tmp_path):
    X, y = rows(4000, 0, shift=8)
    model = ConfidentClassifier(DifferentialClassifier(discriminator="linear"), cv=2, random_state=0).fit(X, y)
    new = rows(4000, 2, shift=8)[0]
    model.certify(*rows(6000, 1, shift=8), max_missed={"fraud": 0.05}, max_handoff=0.01)
    save(model, tmp_path / "model.dfd")
    assert 0.99 < load(tmp_path / "model.dfd").accept(new).mean() < 1
    assert not model.accept([[4.0, 4, -4], [0, 40, 0]]).any()
    Export(model).check(new)
    model.certify(*rows(4000, 3, shift=8), max_error=0.05)
    assert 0.96 < model.accept(new).mean() < 0.99
