"""The stream estimators, through river's interface."""

import copy
import datetime
import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import saved_streams
from hypothesis import given
from hypothesis import strategies as st
from river import base, checks, evaluate, feature_extraction, linear_model, metrics, naive_bayes, preprocessing, tree
from sklearn.metrics import roc_auc_score

import diffident
from diffident import stream


def as_rows(X):
    return [{f"x{j}": value for j, value in enumerate(row)} for row in X.tolist()]


def classes_stream(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return list(zip(as_rows(X), (X[:, 0] + X[:, 1] ** 2 + rng.normal(0, 0.3, n_rows) > 1).tolist(), strict=True))


def amounts_stream(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return list(zip(as_rows(X), (X[:, 0] + rng.normal(0, np.where(X[:, 1] > 0, 1, 0.1))).tolist(), strict=True))


def logistic():
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def linear():
    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def run(model, rows, ask, delay=0):
    """Ask about each row, and give its label `delay` rows later."""
    answers = []
    for at, (x, _) in enumerate(rows):
        answers.append(ask(model, x))
        if at >= delay:
            model.learn_one(*rows[at - delay])
    return answers


def everything(model, x):
    if isinstance(model, stream.DifferentialClassifier):
        return model.predict_proba_one(x)
    return model.predict_one(x), model.predict_error_one(x), model.threshold and model.accept_one(x)


def expected_errors(module, rows, predictions, delay=0, scores=None):
    found = []
    for at, (x, _) in enumerate(rows):
        found.append(module.predict_one(x, predictions[at], scores and scores[at]))
        if at >= delay:
            module.learn_one(*rows[at - delay], prediction=predictions[at - delay])
    return found


def error_rate(model, rows, start=0):
    answers = run(model, rows, lambda model, x: model.predict_one(x))
    return np.mean([answer != y for answer, (_, y) in zip(answers, rows, strict=True)][start:])


MODELS = {
    "classifier": (lambda: stream.DifferentialClassifier(seed=1), classes_stream),
    "own": (lambda: stream.ConfidentClassifier(max_error=0.05), classes_stream),
    "logistic": (lambda: stream.ConfidentClassifier(logistic(), max_error=0.1), classes_stream),
    "counts": (
        lambda: stream.ConfidentClassifier(
            tree.HoeffdingTreeClassifier(), module=stream.ConfidenceModule(learner="counts")
        ),
        classes_stream,
    ),
    "regressor": (lambda: stream.ConfidentRegressor(linear()), amounts_stream),
    "tolerance": (lambda: stream.ConfidentRegressor(linear(), tolerance=0.5, max_error=0.1), amounts_stream),
}
each_model = pytest.mark.parametrize(("make", "make_rows"), MODELS.values(), ids=MODELS)


@pytest.mark.parametrize(
    "model",
    [
        stream.DifferentialClassifier(),
        stream.ConfidenceModule(),
        stream.ConfidentClassifier(logistic(), max_error=0.1),
        stream.ConfidentClassifier(),
        stream.ConfidentRegressor(linear()),
    ],
    ids=str,
)
def test_rivers_checks(model):
    checks.check_estimator(model)


@each_model
def test_asking_does_not_teach(make, make_rows):
    asked, silent, rows = make(), make(), make_rows(300)
    for x, y in rows[10:]:
        everything(asked, rows[0][0])
        assert everything(asked, x) == everything(asked, x)
        asked.learn_one(x, y)
        silent.learn_one(x, y)
    assert everything(asked, rows[1][0]) == everything(silent, rows[1][0])


@each_model
@pytest.mark.parametrize("delay", [0, 7])
def test_saving_mid_stream_resumes_exactly(make, make_rows, delay, tmp_path):
    model, rows = make(), make_rows(500)
    run(model, rows[:300], everything, delay)
    everything(model, rows[300][0])
    diffident.save(model, tmp_path / "model.dfd", keep_rows=True)
    inner = getattr(model, "model", None)
    is_foreign = inner is not None and not isinstance(inner, stream.DifferentialClassifier)
    loaded = diffident.load(tmp_path / "model.dfd", pickle.loads(pickle.dumps(inner)) if is_foreign else None)
    joblib.dump(model, tmp_path / "model.pkl")
    twins = [loaded, pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model.pkl", mmap_mode="r")]

    def resume(model):
        for row in rows[300 - delay : 300]:
            model.learn_one(*row)
        return run(model, rows[300:], everything, delay)

    due = resume(model)
    assert all(resume(twin) == due for twin in twins)


@pytest.mark.parametrize("path", sorted(saved_streams.FOLDER.glob("*/*.dfd")), ids=lambda path: path.stem)
def test_files_of_released_formats_resume_as_they_did(path):
    found = saved_streams.play(diffident.load(path), path.stem, 60, 70)
    np.testing.assert_allclose(found, json.loads(path.with_suffix(".json").read_text()), rtol=1e-3)


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        (lambda model: model.threshold, "tallies", np.zeros((2, 2, 160), np.float16)),
        (lambda model: model.threshold, "n_pauses", -1),
        (lambda model: model.model._schedule, "usual_error", -0.4),
    ],
)
def test_a_state_that_would_fail_later_is_refused_at_loading(part, name, value, tmp_path):
    setattr(part(model := stream.ConfidentClassifier(max_error=0.1)), name, value)
    diffident.save(model, tmp_path / "model.dfd")
    with pytest.raises(ValueError, match=r"model\.dfd is damaged"):
        diffident.load(tmp_path / "model.dfd")


def test_a_pickled_classifier_holds_no_row_that_it_was_asked_about():
    model = stream.DifferentialClassifier(seed=0)
    model.learn_one({"city": "Oslo"}, True)
    model.predict_one({"city": "Ouagadougou"})
    assert b"Ouagadougou" not in pickle.dumps(model)


def test_another_process_resumes_rows_that_wait(tmp_path):
    """Python's own hashes of text differ between processes."""
    model, rows = stream.ConfidentClassifier(), [({"city": f"c{at % 7}", "n": at}, at % 7 > 3) for at in range(60)]
    run(model, rows, everything, delay=5)
    diffident.save(model, tmp_path / "model.dfd", keep_rows=True)
    for row in rows[-5:]:
        model.learn_one(*row)
    code = f"""import diffident, sys
import diffident.persist.model_file
assert "river" not in sys.modules
model = diffident.load(sys.argv[1])
for row in {rows[-5:]}: model.learn_one(*row)
print(model.module.n_waiting, model.predict_error_one({rows[0][0]}))"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "model.dfd"], capture_output=True, text=True)
    assert done.stdout.strip() == f"0 {model.predict_error_one(rows[0][0])}", done.stderr


def test_loading_refuses_another_model_and_arrays_that_do_not_fit(tmp_path):
    model, path, rows = stream.ConfidentClassifier(logistic()), tmp_path / "model.dfd", classes_stream(50)
    run(model, rows, everything)
    diffident.save(model, path)
    with pytest.raises(ValueError, match="kept outside"):
        diffident.load(path)
    further = copy.deepcopy(model.model)
    further.learn_one(*rows[0])
    with pytest.raises(ValueError, match="learned since"):
        diffident.load(path, further)
    model.module.memory = 3
    diffident.save(model, path)
    with pytest.raises(ValueError, match="do not fit each other"):
        diffident.load(path, model.model)
    with pytest.raises(ValueError, match="Use pickle"):
        diffident.save(stream.ConfidenceModule(error=lambda y, prediction: 0), path)


def test_a_module_that_has_learned_is_never_swapped_for_a_fresh_one():
    module = stream.ConfidenceModule()
    module.learn_one({"a": 1.0}, 1, prediction=1)
    assert stream.ConfidentClassifier(module=module).module is module
    with pytest.raises(ValueError, match="learned already"):
        stream.ConfidentClassifier(max_error=0.1, module=module)


@pytest.mark.parametrize("learner", ["auto", "counts"])
def test_memory_stays_flat_with_new_values_in_every_row_and_labels_missing(learner):
    module = stream.ConfidenceModule(learner=learner, max_inputs=100, max_waiting=100)
    model, sizes = stream.ConfidentClassifier(max_error=0.1, module=module), []
    for at, (x, y) in enumerate(classes_stream(4500)):
        model.accept_one(row := x | {"user": f"u{at}"})
        if at % 2:
            model.learn_one(row, y)
        if at % 1500 == 1499:
            sizes.append(len(pickle.dumps(model)))
    assert max(sizes) < 1.01 * min(sizes)
    assert model.module.n_waiting <= 101


# The module


@given(st.lists(st.tuples(st.sampled_from([0, 1.5, "a", "A", None]), st.booleans()), max_size=40))
def test_counts_are_failures_over_visits(visits):
    module = stream.ConfidenceModule(learner="counts")
    for at, (value, wrong) in enumerate(visits):
        earlier = [w for v, w in visits[:at] if v == value] or [w for _, w in visits[:at]] or [0.5]
        assert module.predict_one({"v": value, "k": 0.0}) == pytest.approx(np.mean(earlier))
        module.learn_one({"k": -0.0, "v": value}, wrong, prediction=False)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"per_output": True},
        {"tolerance": 1.0},
        {"tolerance": 1.0, "per_output": True},
        {"error": "half_squared"},
        {"error": "absolute"},
        {"error": "squared", "per_output": True},
        {"error": lambda y, prediction: np.abs(y - prediction) ** 3, "per_output": True},
    ],
)
def test_counts_agree_with_the_batch_module(settings, rng):
    X, y, prediction = rng.integers(3, size=(60, 1)), *rng.integers(3, size=(2, 60, 2))
    module = stream.ConfidenceModule(learner="counts", **settings)
    for row in zip(as_rows(X), y, prediction, strict=True):
        module.learn_one(*row)
    batch = diffident.ConfidenceModule(learner="counts", **settings).fit(X, y, prediction=prediction)
    np.testing.assert_allclose([module.predict_one(x) for x in as_rows(X)], batch.predict(X))


@pytest.mark.parametrize("value", [1.0, "a", [1.0], np.ones(1), np.ones(2), pd.NA, np.timedelta64(1, "h")], ids=repr)
def test_a_row_altered_in_place_is_another_row(value):
    module, x = stream.ConfidenceModule(learner="counts"), {"v": copy.copy(value)}
    module.learn_one({"v": 5.0}, 0, prediction=0)
    module.learn_one(x, 1, prediction=0)
    assert module.predict_one(x) == 1
    holder, key = (x["v"], 0) if isinstance(value, list | np.ndarray) else (x, "v")
    holder[key] = 2.0
    assert module.predict_one(x) == 0.5


def test_counts_forget_and_drop_the_input_unseen_for_longest():
    module = stream.ConfidenceModule(learner="counts", forgetting=0.5, max_inputs=2)
    for value, wrong in [("a", 1), ("b", 0), ("a", 1), ("a", 0), ("c", 0)]:
        module.learn_one({"v": value}, wrong, prediction=0)
    assert module.predict_one({"v": "a"}) == pytest.approx(0.75 / 1.75)
    assert module.predict_one({"v": "b"}) == module.predict_one({"v": "never"}) > 0


@pytest.mark.parametrize("learner", ["auto", "net"])
@pytest.mark.parametrize(
    ("settings", "due"),
    [
        ({"tolerance": 1.0}, [0.0, 0.63]),
        ({"tolerance": 1.0, "per_output": True}, [[0.0, 0.0], [0.62, 0.0]]),
        ({"error": "half_squared"}, [0.04, 2.02]),
        ({"error": "squared", "per_output": True}, [[0.04, 0.04], [4.0, 0.04]]),
    ],
)
def test_nets_learn_each_method(learner, settings, due, rng):
    loud = rng.random(4000) < 0.5
    noise = rng.normal(size=(4000, 2)) * np.column_stack([np.where(loud, 2, 0.2), np.full(4000, 0.2)])
    rows = [({"loud": bool(flag)}, {"a": a, "b": b}) for flag, (a, b) in zip(loud, noise, strict=True)]
    found = expected_errors(stream.ConfidenceModule(learner=learner, **settings), rows, [{"a": 0, "b": 0}] * 4000)
    found = np.array([[each["a"], each["b"]] if isinstance(each, dict) else each for each in found])[2000:]
    means = [found[loud[2000:] == flag].mean(axis=0) for flag in (False, True)]
    np.testing.assert_allclose(means, due, rtol=0.2, atol=0.02)


def test_labels_of_a_multi_label_stream_may_appear_late(rng):
    module = stream.ConfidenceModule(per_output=True)
    for at in range(1500):
        x, said = {"v": rng.normal()}, {"a": True} | ({"b": False} if at > 200 else {})
        expected = module.predict_one(x, said, {name: {True: 0.6, False: 0.4} for name in said})
        assert expected.keys() == said.keys()
        module.learn_one(x, {"a": True} | ({"b": x["v"] > 0} if at > 200 else {}))
    sure, unsure = (module.predict_one({"v": v}, said, {"a": 0.6, "b": 0.6}) for v in (-1.5, 1.5))
    assert max(sure["a"], sure["b"], unsure["a"]) < 0.1 < 0.9 < unsure["b"]


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e12])
def test_heavy_tailed_sizes_keep_their_mean_in_any_unit(unit, rng):
    X = rng.normal(size=(6000, 2))
    y = unit * np.exp(X[:, 0] / 2) * rng.standard_t(5, 6000)
    rows = list(zip(as_rows(X), y.tolist(), strict=True))
    found = np.array(expected_errors(stream.ConfidenceModule(error="squared"), rows, [0.0] * 6000))[1000:]
    assert found.mean() == pytest.approx(np.mean(y[1000:] ** 2), rel=0.2)
    assert np.corrcoef(np.log(found), X[1000:, 0])[0, 1] > 0.85


@pytest.mark.parametrize(
    ("settings", "delay", "labelled", "learns"),
    [
        ({}, 0, 1.0, True),
        ({"learner": "net"}, 0, 1.0, True),
        ({}, 30, 1.0, True),
        ({}, 0, 0.5, True),
        ({"memory": 0}, 0, 1.0, False),
    ],
)
def test_an_input_six_rows_back_says_everything(settings, delay, labelled, learns, rng):
    X = rng.normal(size=(3000, 4))
    wrong = np.roll(X[:, 2], 6) > 0.5
    rows = [(x, y if rng.random() < labelled else None) for x, y in zip(as_rows(X), wrong, strict=True)]
    found = expected_errors(stream.ConfidenceModule(**settings), rows, [False] * 3000, delay)
    area = roc_auc_score(wrong[2000:], found[2000:])
    assert area > 0.97 if learns else area < 0.56


def test_the_recurrent_state_reaches_past_the_lags(rng):
    X = rng.normal(size=(4000, 1))
    wrong = np.convolve(X[:, 0], np.ones(40))[:4000] > 2
    found = expected_errors(stream.ConfidenceModule(memory=1), list(zip(as_rows(X), wrong, strict=True)), [0] * 4000)
    assert roc_auc_score(wrong[2000:], found[2000:]) > 0.9


def test_errors_that_come_in_spells_are_foreseen_until_labels_stop(rng):
    wrong = np.cumsum(rng.random(3000) < 0.03) % 2 == 1
    module, rows = stream.ConfidenceModule(), list(zip(as_rows(rng.normal(size=(3000, 1))), wrong, strict=True))
    found = expected_errors(module, rows, [False] * 3000)
    assert roc_auc_score(wrong[500:], found[500:]) > 0.95
    for x, _ in rows[:60]:
        module.learn_one(x, False, prediction=False)
    unlabelled = [module.predict_one(x, False) for x, _ in rows[100:600]]
    assert unlabelled[0] < 0.08
    assert np.mean(unlabelled[-200:]) > 0.2


@pytest.mark.parametrize("form", [lambda p: p, lambda p: 1000 * p - 400, lambda p: {"a": p, "b": 1 - p}])
def test_scores_of_any_form_are_weighed(form, rng):
    sureness = rng.uniform(0.5, 1, 3000)
    rows = [({}, "a" if right else "b") for right in rng.random(3000) < sureness]
    found = expected_errors(stream.ConfidenceModule(), rows, ["a"] * 3000, scores=list(map(form, sureness.tolist())))
    assert np.abs(np.array(found) - (1 - sureness))[1000:].mean() < 0.05


@pytest.mark.parametrize("learner", [logistic(), linear()])
def test_a_river_estimator_as_the_learner(learner):
    rows = [(x, x["x0"] > 0) for x, _ in classes_stream(600)]
    found = expected_errors(stream.ConfidenceModule(learner=learner), rows, [False] * 600)
    assert roc_auc_score([y for _, y in rows[300:]], found[300:]) > 0.95
    assert 0 <= min(found) <= max(found) <= 1


def test_a_function_judges_open_answers(rng):
    module = stream.ConfidenceModule(error=lambda y, prediction: float(y.lower() not in prediction), max_error=0.1)
    for at, is_easy in enumerate(rng.random(900) < 0.7):
        x = {"question": f"what is the {'sum' if is_easy else 'name'} of these things, please"}
        module.learn_one(x, f"Item {at}", prediction=f"it is item {at if is_easy else 'x'}")
    assert module.accept_one({"question": "what is the sum of these things, please"}, "it is")
    assert 0.7 < module.predict_one({"question": "what is the name of these things, please"}, "it is") <= 1


@pytest.mark.parametrize(("y", "low", "high"), [("7", 0, 0.01), (8, 0.99, 1)])
def test_a_predictor_that_is_always_right_or_always_wrong(y, low, high):
    rows = [(x, y) for x, _ in classes_stream(500)]
    assert low < expected_errors(stream.ConfidenceModule(), rows, [7] * 500, scores=[{7: 1.0, 8: 0.0}] * 500)[-1] < high


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: stream.ConfidenceModule(error="wrong"), "error="),
        (lambda: stream.ConfidenceModule(learner="trees"), "learner="),
        (lambda: stream.ConfidenceModule(memory=-1), "memory="),
        (lambda: stream.ConfidenceModule(forgetting=0.1), "counts"),
        (lambda: stream.ConfidenceModule(error="absolute", learner=logistic()), "use a regressor"),
        (lambda: stream.ConfidenceModule().learn_one({}, 1), "prediction= is needed"),
        (lambda: stream.ConfidenceModule().predict_one(3.0), "A row is a dict"),
        (lambda: stream.ConfidenceModule().predict_one({}, 1, "high"), "scores="),
        (lambda: stream.ConfidenceModule().learn_one({}, [1, 2], [1]), "must match"),
        (lambda: stream.ConfidenceModule(error="absolute").learn_one({}, "a", 1), "finite numbers"),
        (lambda: stream.ConfidenceModule(error=lambda y, p: -1).learn_one({}, 1, 1), "0 or more"),
        (lambda: stream.ConfidenceModule(error=lambda y, p: 2, max_error=0.1).learn_one({}, 1, 1), "from 0 to 1"),
        (lambda: stream.ConfidentClassifier(max_error=5), "max_error="),
        (lambda: stream.ConfidentClassifier().accept_one({}), "max_error=0.05"),
        (lambda: stream.ConfidentRegressor(linear(), max_error=0.1), "Give a tolerance"),
        (lambda: stream.DifferentialClassifier().learn_one({}, [1]), "one value"),
        (lambda: stream.DifferentialClassifier().learn_one({}, 1, w=-1), "weight"),
        (lambda: stream.DifferentialClassifier().learn_many(pd.DataFrame({"a": [1]}), [1, 2]), "must match"),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


# Late labels and the threshold


class Parrot(base.Classifier):
    """Repeats the last label, so what it would say now is seldom what it said at the time."""

    last = 0

    def learn_one(self, x, y):
        self.last = y

    def predict_one(self, x):
        return self.last


@pytest.mark.parametrize("how", ["by row", "by id", "by prediction"])
def test_late_shuffled_and_missing_labels_are_scored_against_the_answer_at_the_time(how, rng):
    model = stream.ConfidentClassifier(Parrot(), module=stream.ConfidenceModule(learner="counts"))
    labels, arrivals = rng.integers(2, size=400).tolist(), np.arange(400) + rng.integers(40, size=400)
    arrivals[rng.random(400) < 0.2] = -1
    said, wrong = [], []
    for now in range(400):
        row = {"v": now if how == "by row" else 0}
        said.append(model.predict_one(row, row_id=now if how == "by id" else None))
        for at in np.flatnonzero(arrivals == now).tolist():
            known = {"by row": {}, "by id": {"row_id": at}, "by prediction": {"prediction": said[at]}}[how]
            model.learn_one({"v": at if how == "by row" else 0}, labels[at], **known)
            wrong.append(said[at] != labels[at])
    assert model.predict_error_one({"v": -1}) == pytest.approx(np.mean(wrong))


@pytest.mark.parametrize("delay", [None, 20])
def test_progressive_validation_sees_the_models_own_answers(delay):
    rows, wrapped = classes_stream(600), stream.ConfidentClassifier(logistic(), max_error=0.1)
    for metric in (metrics.Accuracy, metrics.LogLoss):
        models = (wrapped := wrapped.clone()), logistic()
        ours, theirs = (evaluate.progressive_val_score(rows, each, metric(), delay=delay).get() for each in models)
        assert ours == theirs
        assert (wrapped.module.n_waiting, wrapped.module.n_rows) == (0, 600)


def test_wrappers_fit_in_pipelines_and_around_text_pipelines(tickets):
    assert error_rate(preprocessing.StandardScaler() | stream.ConfidentClassifier(), classes_stream(600)) < 0.2
    model = stream.ConfidentClassifier(feature_extraction.BagOfWords() | naive_bayes.MultinomialNB())
    rows = list(zip(*tickets(300), strict=True))
    assert error_rate(model, rows, 100) < 0.02
    assert model.predict_error_one(rows[0][0]) < 0.05


def test_the_regressor_expects_more_error_where_there_is_more_noise():
    model, rows = stream.ConfidentRegressor(linear()), amounts_stream(3000)
    found = np.array(run(model, rows, lambda model, x: model.predict_error_one(x)))[1500:]
    noisy = np.array([x["x1"] for x, _ in rows[1500:]])
    assert found[noisy > 0.3].mean() == pytest.approx(0.8, rel=0.2)
    assert found[noisy < -0.3].mean() < 0.2


@pytest.mark.parametrize("delay", [0, 40])
def test_accepted_error_is_held_through_abrupt_drift(delay):
    rows = [(x, y != (at // 4000 % 2)) for at, (x, y) in enumerate(classes_stream(16_000))]
    model = stream.ConfidentClassifier(logistic(), max_error=0.05)
    said = run(model, rows, lambda model, x: (model.predict_one(x), model.accept_one(x)), delay)
    wrong = [answer != y for (answer, accepted), (_, y) in zip(said, rows, strict=True) if accepted]
    assert 0.035 < np.mean(wrong) < 0.055
    assert len(wrong) > 0.35 * len(rows)


@pytest.mark.parametrize("delay", [0, 30])
def test_the_bound_holds_when_every_accepted_row_is_made_wrong(delay):
    threshold, decisions = stream.AdaptiveThreshold(0.05), []
    for t in range(1, 30_000):
        decisions.append(threshold.accepts(0.01))
        if t > delay:
            threshold.update(0.01, float(decisions[-1 - delay]), decisions[-1 - delay])
        assert threshold.n_errors <= 0.05 * threshold.n_accepted + (26 + delay) * (1 + np.log2(1 + t / 20))
    assert threshold.n_accepted > 50


@pytest.mark.parametrize(("rate", "least", "most"), [(0.2, 0, 0.005), (0.02, 0.95, 1)])
def test_a_score_that_says_nothing_accepts_all_or_nothing(rate, least, most, rng):
    threshold = stream.AdaptiveThreshold(0.05)
    for expected, wrong in zip(rng.uniform(0, 0.3, 10_000), rng.random(10_000) < rate, strict=True):
        threshold.update(expected, float(wrong), threshold.accepts(expected))
    assert least <= threshold.n_accepted / 10_000 <= most


# The classifier


def test_digits_with_half_the_errors_of_softmax_regression_and_calibrated(digits):
    rows = list(zip(as_rows(digits[0]), digits[1].tolist(), strict=True))
    found = run(stream.DifferentialClassifier(seed=0), rows, everything)[200:]
    wrong = np.mean([max(p, key=p.get) != y for p, (_, y) in zip(found, rows[200:], strict=True)])
    assert wrong < 0.5 * error_rate(preprocessing.StandardScaler() | linear_model.SoftmaxRegression(), rows, 200)
    assert np.mean([1 - max(p.values()) for p in found]) == pytest.approx(wrong, abs=0.012)


def test_a_class_and_the_feature_that_shows_it_appear_mid_stream(rng):
    model = stream.DifferentialClassifier(seed=0)
    error_rate(model, classes_stream(1000))
    later = [
        (x | {f"new{j}": v for j in range(9)}, "new" if v > 1 else y)
        for (x, y), v in zip(classes_stream(1500, 1), rng.normal(size=1500).tolist(), strict=True)
    ]
    assert error_rate(model, later, 500) < 0.15  # a sixth of the rows are of the new class, and a twelfth are noise
    assert set(model.classes) == {False, True, "new"}
    assert model.predict_one({"x0": 3.0, "x1": 2.0}) is True


def test_a_blank_label_is_no_class():
    model = stream.DifferentialClassifier()
    for y in ("a", "", None, np.nan, pd.NA):
        model.learn_one({"v": 1.0}, y)
    assert (model.classes, model.n_rows) == (["a"], 1)


def test_it_recovers_when_the_classes_swap():
    rows = [(x, y != (at >= 5000)) for at, (x, y) in enumerate(classes_stream(6500))]
    assert error_rate(stream.DifferentialClassifier(seed=0), rows, 5500) < 0.12


@pytest.mark.parametrize("wild_at", [3, 500])
def test_awkward_columns_cost_little(wild_at):
    rows = classes_stream(2000)
    awkward = [({"a": 1e9 + x["x0"], "b": 1e-9 * x["x1"], "c": 5, "d": None, "e": np.nan}, y) for x, y in rows]
    awkward[wild_at][0].update(a=1e30, b=np.inf)
    tidy = error_rate(stream.DifferentialClassifier(seed=0), rows, 1000)
    assert error_rate(stream.DifferentialClassifier(seed=0), awkward, 1000) < tidy + 0.02


def test_categories_gaps_text_and_dates(customers, tickets, rng):
    frame, y = customers(2500)
    assert (
        error_rate(stream.DifferentialClassifier(seed=0), list(zip(frame.to_dict("records"), y, strict=True)), 1000)
        < 0.14
    )
    texts = [({"text": text}, label) for text, label in zip(*tickets(400), strict=True)]
    assert error_rate(stream.DifferentialClassifier(seed=0), texts, 200) < 0.02
    moments = [datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=at) for at in rng.uniform(0, 9000, 1000)]
    assert error_rate(stream.DifferentialClassifier(seed=0), [({"at": at}, at.hour > 11) for at in moments], 500) < 0.08


@pytest.mark.parametrize("library", [pd, pl])
def test_mini_batches_are_the_same_as_rows(library):
    rows, one, many = classes_stream(200), *(stream.DifferentialClassifier(seed=0) for _ in range(2))
    frame, labels = library.DataFrame([x for x, _ in rows]), [str(y) for _, y in rows]
    for (x, _), label in zip(rows, labels, strict=True):
        one.learn_one(x, label)
    many.learn_many(frame, library.Series(labels))
    assert list(many.predict_many(frame)) == [one.predict_one(x) for x, _ in rows]
    assert list(many.predict_proba_many(frame)["True"]) == [one.predict_proba_one(x)["True"] for x, _ in rows]


values = st.one_of(st.none(), st.floats(), st.integers(), st.text(max_size=70), st.booleans(), st.dates())


@given(st.lists(st.tuples(st.dictionaries(st.text("abc", max_size=2), values), st.integers(0, 3)), max_size=25))
def test_any_rows_give_finite_answers(rows):
    model = stream.ConfidentClassifier()
    for x, y in rows:
        assert 0 <= model.predict_error_one(x) <= 1
        model.learn_one(x, y)
        assert sum(model.predict_proba_one(x).values()) == pytest.approx(1)
