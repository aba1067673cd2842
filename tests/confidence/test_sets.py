"""Conformal sets: their coverage in simulation, and their use on wrappers and logs."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import diffident
from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor
from diffident.guarantee.sets import NO_CLASS, cutoffs, cutoffs_at

CLASSES = np.array(["billing", "fraud", "login", "refund", "shipping"])
PRIOR = np.log([8, 0.5, 4, 2, 2])


def log(n_rows, seed):
    """From a predictor that is too sure of itself. Fraud is rare."""
    rng = np.random.default_rng(seed)
    logits = 2.5 * rng.normal(size=(n_rows, len(CLASSES))) + PRIOR
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return CLASSES[truth], {"prediction": CLASSES[logits.argmax(axis=1)], "scores": softmax(2 * logits, axis=1)}


def covers(sets, y, classes=CLASSES):
    return (sets & (classes == np.asarray(y)[:, None])).any(axis=1)


@pytest.fixture
def module():
    y, said = log(1500, 0)
    return ConfidenceModule(learner="score", random_state=0).fit(None, y, **said)


@given(st.lists(st.integers(0, NO_CLASS), min_size=2, max_size=60), st.floats(0.01, 0.999))
def test_each_row_left_out_in_turn_is_covered_that_often(scores, coverage):
    scores = np.array(scores)
    others = [np.delete(scores, at) for at in range(len(scores))]
    limits = cutoffs_at(np.array([cutoffs(each, np.ones(len(each)), len(each)) for each in others]), coverage)
    assert np.mean(scores <= limits) >= coverage - 1e-9


def test_coverage_holds_overall_for_each_class_and_among_hand_offs(module):
    (y_new, new), found = log(4000, 1), []
    for seed in range(2, 32):
        y, said = log(600, seed)
        module.looks_ = type(module.looks_)()
        module.certify(None, y, 0.15, **said)
        overall, by_class, by_accept = (
            covers(module.predict_set(None, 0.9, by=by, **new), y_new) for by in (None, "class", "accept")
        )
        is_fraud, is_handed_off = y_new == "fraud", ~module.accept(None, **new)
        parts = overall, by_class[is_fraud], by_accept[is_handed_off], overall[is_fraud]
        found.append([part.mean() for part in parts])
    means = np.mean(found, axis=0)
    assert np.all((means[:3] > 0.885) & (means[:3] < 0.93))
    assert means[3] < 0.88  # which is why there is an option


def test_sets_hold_the_answer_grow_with_coverage_and_are_nearly_the_smallest(module):
    y, said = log(5000, 1)
    sets = [module.predict_set(None, coverage, **said) for coverage in (0.5, 0.9, 0.95, 0.9999)]
    assert covers(sets[0], said["prediction"]).all()
    assert all((narrow <= wide).all() for narrow, wide in itertools.pairwise(sets))
    assert sets[-1].all()  # 1,500 rows cannot vouch for so much
    truly = softmax(np.log(said["scores"]) / 2, axis=1)
    best = truly >= np.quantile(truly[y[:, None] == CLASSES], 1 - covers(sets[2], y).mean())
    assert sets[2].sum() < 1.02 * best.sum()


def test_a_log_without_a_score_for_each_class_goes_by_its_confusions(rng):
    def rows(n_rows):
        answers = rng.integers(8, size=n_rows)
        return np.where(rng.random(n_rows) < 0.3, answers ^ 1, answers), answers

    (y, answers), (y_new, new) = rows(1000), rows(2000)
    module = ConfidenceModule(random_state=0).fit(None, y, prediction=answers)
    sets = module.predict_set(None, prediction=new)
    assert module.classes_.tolist() == list(range(8))
    assert covers(sets, y_new, module.classes_).mean() > 0.94
    assert sets.sum(axis=1).max() == 2
    assert module.predict_set(None, prediction=[None, "other"]).any(axis=1).all()


def test_copies_of_rows_count_as_one(module):
    y, said = log(15, 1)
    groups = np.repeat(np.arange(15), 20)
    repeated = {name: values[groups] for name, values in said.items()}
    assert module.conformalize(None, y[groups], groups, **repeated).predict_set(None, **said).all()


@pytest.mark.parametrize(
    "settings",
    [{"max_error": 0.05}, {"estimator": LinearSVC()}, {"module": ConfidenceModule(learner="net")}],
    ids=["certified", "margins", "net"],
)
def test_a_wrapper_covers_new_rows(digits, settings):
    X, y = digits[0][:, 20:32] / 16, digits[1]
    model = ConfidentClassifier(**{"estimator": LogisticRegression(), "cv": 3, "random_state": 0} | settings)
    sets = model.fit(X[:1000], y[:1000]).predict_set(X[1000:])
    assert (sets.shape, sets.dtype) == ((797, 10), bool)
    assert 0.92 < covers(sets, y[1000:], model.classes_).mean() < 0.985
    assert (model.predict_set(X[-1:]) == sets[-1]).all()
    model.estimator_.coef_ *= 2
    with pytest.raises(ValueError, match="has changed"):
        model.predict_set(X)


def test_a_file_gives_the_same_sets_and_holds_no_secret_class(tmp_path):
    (y, said), names = log(600, 0), {"fraud": "desk@example.org"}
    y, said["prediction"] = (pd.Series(each).replace(names) for each in (y, said["prediction"]))
    module = ConfidenceModule(random_state=0).fit(None, y, classes=[names.get(c, c) for c in CLASSES], **said)
    diffident.save(module, tmp_path / "model.dfd")
    loaded = diffident.load(tmp_path / "model.dfd")
    assert loaded.classes_.tolist() == ["billing", None, "login", "refund", "shipping"]
    assert (loaded.predict_set(None, by="class", **said) == module.predict_set(None, by="class", **said)).all()


def test_what_cannot_give_sets_says_why(module):
    y, said = log(300, 1)
    for arguments, message in [
        ({"coverage": 95}, "pass 0.95"),
        ({"by": "plan"}, "'class'"),
        ({"by": "accept"}, "max_"),
    ]:
        with pytest.raises(ValueError, match=message):
            module.predict_set(None, **arguments, **said)
    judged = ConfidenceModule(learner="score").fit(None, correct=y == said["prediction"], **said)
    with pytest.raises(ValueError, match="conformalize"):
        judged.predict_set(None, **said)
    y, said = log(300, 2)
    assert covers(judged.conformalize(None, y, **said).predict_set(None, **said), y).mean() >= 0.95
    assert not hasattr(ConfidentRegressor(), "predict_set")
