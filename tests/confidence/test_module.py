"""The confidence module, on problems whose expected error is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from diffident import ConfidenceModule, SecondOpinionWarning
from diffident.metrics import excess_aurc


def module(**options):
    return ConfidenceModule(**{"random_state": 0} | options)


LEVELS = np.linspace(0, 1, 6)[:, None]


def flips(x):
    return np.hstack([0.05 + 0.4 * x, 0.3 - 0.25 * x])


def spreads(x):
    return np.hstack([0.5 + 1.5 * x, 0.5 + 1.5 * x])


# The module's settings, whether the outputs are numbers, and the expected error given x.
METHODS = {
    "1": ({}, False, lambda x: 1 - np.prod(1 - flips(x), axis=1)),
    "2": ({"per_output": True}, False, flips),
    "1 near": ({"tolerance": 1.5}, True, lambda x: np.exp(-(1.5**2) / (2 * spreads(x)[:, 0] ** 2))),
    "2 near": ({"tolerance": 1.0, "per_output": True}, True, lambda x: 2 * norm.sf(1 / spreads(x))),
    "3": ({"error": "half_squared"}, True, lambda x: np.sum(spreads(x) ** 2, axis=1) / 2),
    "3 absolute": ({"error": "absolute"}, True, lambda x: np.sum(spreads(x), axis=1) * np.sqrt(2 / np.pi)),
    "4": ({"error": "squared", "per_output": True}, True, lambda x: spreads(x) ** 2),
    "own": (
        {"error": lambda y, p: np.maximum(y - p, 0)},
        True,
        lambda x: np.sum(spreads(x), axis=1) / np.sqrt(2 * np.pi),
    ),
}


@pytest.mark.parametrize("learner", ["counts", "net", "estimator", "auto"])
@pytest.mark.parametrize(("settings", "has_numbers", "truth"), METHODS.values(), ids=METHODS)
def test_the_four_methods_match_their_closed_forms(rng, settings, has_numbers, truth, learner):
    X = LEVELS[rng.integers(6, size=12_000)]
    prediction = rng.integers(2, size=(12_000, 2))
    y = prediction + rng.normal(0, spreads(X)) if has_numbers else prediction ^ (rng.random((12_000, 2)) < flips(X))
    if learner == "estimator":
        learner = HistGradientBoostingRegressor() if "error" in settings else HistGradientBoostingClassifier()
    fitted = module(learner=learner, **settings).fit(X, y, prediction=prediction)
    told = {"prediction": prediction[:6]} if learner == "auto" else {}
    np.testing.assert_allclose(fitted.predict(LEVELS, **told), truth(LEVELS), rtol=0.13, atol=0.03)


def test_counts_are_n1_over_n2_and_the_overall_rate_for_unseen_inputs():
    X = pd.DataFrame({"state": list("aaaabbc"), "action": [1, 1, 1, 2, 1, 1, 1]})
    fitted = module(learner="counts").fit(X, [1, 0, 0, 1, 1, 1, 0], prediction=[0] * 7)
    asked = pd.DataFrame({"action": [1.0, 2, 1, 1, 9], "state": list("aabcz")})
    np.testing.assert_allclose(fitted.predict(asked), [1 / 3, 1, 1, 0, 4 / 7])


@pytest.fixture(scope="module")
def logged(digits):
    """A weak predictor's answers on 800 rows to learn from and 697 to test on."""
    X, y = digits
    model = LogisticRegression(max_iter=300).fit(X[:300, 16:40] / 16, y[:300])
    return X[300:], y[300:], model.predict(X[300:, 16:40] / 16), model.predict_proba(X[300:, 16:40] / 16)


@pytest.mark.parametrize(
    "form",
    [
        lambda p: p,
        lambda p: 40 * np.log(p) - 7,
        lambda p: p.max(axis=1),
        lambda p: np.log(p.max(axis=1)),
        lambda p: np.round(5 * p.max(axis=1)),
        lambda p: np.where(np.arange(len(p)) % 9, p.max(axis=1), np.nan),
        lambda p: None,
    ],
    ids=["probabilities", "margins", "one probability", "one log", "stars", "gaps", "none"],
)
def test_auto_beats_the_top_probability_with_any_form_of_score(logged, form):
    X, y, prediction, p = logged
    with pytest.warns(SecondOpinionWarning, match="better predictor is within reach"):
        fitted = module().fit(X[:800], y[:800], prediction=prediction[:800], scores=form(p[:800]))
    expected, wrong = (
        fitted.predict(X[800:], prediction=prediction[800:], scores=form(p[800:])),
        (prediction != y)[800:],
    )
    assert excess_aurc(expected, wrong) < excess_aurc(-p[800:].max(axis=1), wrong) / 3
    assert expected.mean() == pytest.approx(wrong.mean(), abs=0.03)
    assert {"net", "prototypes", "trees"} & set(fitted.evidence_)
    assert fitted.second_opinion_["error"] < fitted.second_opinion_["predictor_error"]


def test_auto_is_no_worse_than_a_perfect_score_even_with_200_rows(rng):
    ratios = []
    for seed in range(12):
        X, top = rng.normal(size=(4200, 10)), rng.uniform(0.5, 1, 4200)
        prediction = rng.integers(2, size=4200)
        wrong = rng.random(4200) > top
        fitted = module(random_state=seed).fit(
            X[:200], (prediction ^ wrong)[:200], prediction=prediction[:200], scores=top[:200]
        )
        expected = fitted.predict(X[200:], prediction=prediction[200:], scores=top[200:])
        ratios.append(excess_aurc(-top[200:], wrong[200:]) / excess_aurc(expected, wrong[200:]))
    assert np.sort(ratios)[1] > 0.99


def test_scores_follow_the_order_of_classes(logged):
    X, y, prediction, p = logged
    names, order = np.array(list("abcdefghij")), np.arange(10)[::-1]
    fitted = module().fit(None, names[y], prediction=names[prediction], scores=p[:, order], classes=names[order])
    found = fitted.predict(None, prediction=names[prediction], scores=p[:, order])
    assert roc_auc_score(prediction != y, found) >= roc_auc_score(prediction != y, -p.max(axis=1)) - 0.005
    assert np.corrcoef(found, p.max(axis=1))[0, 1] < -0.7
    with pytest.raises(ValueError, match="classes="):
        module().fit(X[y < 3], names[y[y < 3]], prediction=names[y[y < 3]], scores=p[y < 3])


def test_score_columns_named_after_classes_are_read_by_name(logged):
    _, y, prediction, p = logged
    names = np.array(list("jihgfedcba"))
    scores, told = pd.DataFrame(p, columns=names), {"prediction": names[prediction]}
    fitted = module().fit(None, names[y], scores=scores, **told)
    assert np.corrcoef(fitted.predict(None, scores=scores, **told), p.max(axis=1))[0, 1] < -0.7
    with pytest.raises(ValueError, match="Put them in this one: 'j', 'i'"):
        fitted.predict(None, scores=scores[sorted(names)], **told)


def test_one_column_for_two_classes_may_be_the_score_of_one_class(rng):
    margin = rng.normal(0, 2, 3000)
    y, prediction = rng.logistic(size=3000) < margin, margin > 0
    expected = (
        module().fit(None, y, prediction=prediction, scores=margin).predict(None, prediction=prediction, scores=margin)
    )
    assert np.mean(np.abs(expected - 1 / (1 + np.exp(np.abs(margin))))) < 0.03


@pytest.mark.parametrize("learner", ["auto", "net", LogisticRegression()])
@pytest.mark.parametrize("always_wrong", [False, True])
def test_a_predictor_that_is_never_or_always_wrong(rng, learner, always_wrong):
    X, y, scores = rng.normal(size=(200, 3)), rng.integers(2, size=200), rng.random(200)
    told = {"prediction": y ^ always_wrong, "scores": scores}
    distance = np.abs(module(learner=learner).fit(X, y, **told).predict(X, **told) - always_wrong)
    assert 0 < distance.min() <= distance.max() < 0.05


def test_probabilities_of_exactly_0_and_1_and_margins(digits):
    X, y = digits
    for model, method in [
        (RandomForestClassifier(3, random_state=0), "predict_proba"),
        (LinearSVC(), "decision_function"),
    ]:
        model.fit(X[:600] / 16, y[:600])
        told = {"prediction": model.predict(X[600:] / 16), "scores": getattr(model, method)(X[600:] / 16)}
        expected = module().fit(X[600:], y[600:], **told).predict(X[600:], **told)
        assert np.all((expected > 0) & (expected <= 1))
        assert roc_auc_score(told["prediction"] != y[600:], expected) > 0.95


@pytest.mark.parametrize("learner", ["auto", "net"])
def test_mean_squared_error_is_matched_on_a_heavy_tail(rng, learner):
    X = rng.normal(size=(6000, 3))
    y = np.exp(0.5 * X[:, 0]) * rng.standard_t(3, 6000)
    fitted = module(error="squared", learner=learner).fit(X, y, prediction=np.zeros(6000))
    fresh = rng.normal(size=(20_000, 3))
    expected = fitted.predict(fresh, prediction=np.zeros(20_000))
    assert expected.mean() == pytest.approx(np.mean(y**2), rel=0.15)
    assert np.corrcoef(np.log(expected), fresh[:, 0])[0, 1] > 0.9


def test_a_signed_bias_is_learned_across_its_change_of_sign(rng):
    X = rng.uniform(-1, 1, (4000, 4))
    bias = X[:, 0] + X[:, 1] * X[:, 2]
    fitted = module(error="absolute").fit(X[:1000], rng.normal(bias, 0.05)[:1000], prediction=np.zeros(1000))
    assert np.corrcoef(fitted.predict(X[1000:], prediction=np.zeros(3000)), np.abs(bias[1000:]))[0, 1] > 0.97


@pytest.mark.parametrize("learner", ["auto", "net"])
@pytest.mark.parametrize("shift", [[12, 12, 12, 12], [0, 0, 0, 200], [1e9, 0, 0, 0]])
def test_rows_far_from_training_are_not_reported_as_safe(rng, learner, shift):
    X = rng.normal(size=(2000, 4))
    prediction = X[:, 0] > 0
    y = X[:, 0] + 0.1 * rng.normal(size=2000) > 0
    fitted = module(learner=learner).fit(X, y, prediction=prediction, scores=np.abs(X[:, 0]))
    near, told = (
        rng.normal(size=(200, 4)) * [0.1, 1, 1, 1] + [2, 0, 0, 0],
        {"prediction": [True] * 200, "scores": [2] * 200},
    )
    assert fitted.predict(near, **told).max() < 0.05
    assert fitted.predict(near + shift, **told).min() >= 0.4


def test_errors_are_learned_from_text_and_foreign_text_is_not_safe(tickets, rng):
    texts, y = tickets(1500)
    prediction = np.where(["parcel" in text for text in texts] & (rng.random(1500) < 0.8), "login", y)
    fitted = module().fit(texts[:1000], y[:1000], prediction=prediction[:1000])
    assert roc_auc_score((prediction != y)[1000:], fitted.predict(texts[1000:], prediction=prediction[1000:])) > 0.97
    assert fitted.predict(["der Zug fährt heute nicht"], prediction=["billing"])[0] >= 0.4


@pytest.mark.parametrize(
    "judge",
    [
        lambda truth, answer: float(truth.lower() not in answer.lower()),
        lambda truths, answers: np.array([t.lower() not in a.lower() for t, a in zip(truths, answers, strict=True)]),
    ],
    ids=["a row at a time", "arrays"],
)
def test_open_ended_answers_are_judged_by_a_function(rng, judge):
    a, b = rng.integers(1, 1000, (2, 1500))
    hard, hedges = rng.random(1500) < 0.3, rng.random(1500) < 0.2
    wrong = rng.random(1500) < 0.02 + 0.5 * hard + 0.4 * hedges
    questions = [f"what is {x} {'times' if h else 'plus'} {z} please" for x, z, h in zip(a, b, hard, strict=True)]
    truths = [f"N{n}." for n in np.where(hard, a * b, a + b)]
    answers = [
        f"{'I think it may be' if hedge else 'The answer here is'} {'n0.' if w else truth.lower()}"
        for truth, w, hedge in zip(truths, wrong, hedges, strict=True)
    ]
    fitted = module(error=judge).fit(questions[:1000], truths[:1000], prediction=answers[:1000])
    expected = fitted.predict(questions[1000:], prediction=answers[1000:])
    assert roc_auc_score(wrong[1000:], expected) > 0.85
    assert expected.mean() == pytest.approx(wrong[1000:].mean(), abs=0.05)


def test_weights_shape_what_is_learned(rng):
    X, wrong = rng.normal(size=(3000, 2)), rng.random(3000) < 0.2
    for learner in ("auto", "net"):
        fitted = module(learner=learner).fit(X, wrong, sample_weight=1 + 3 * wrong, prediction=np.zeros(3000, bool))
        assert fitted.predict(X, prediction=np.zeros(3000, bool)).mean() == pytest.approx(0.5, abs=0.04)


def test_certify_and_accept_take_the_same_keywords(logged):
    X, y, prediction, p = logged
    fitted, told = (
        module().fit(X[:800], y[:800], prediction=prediction[:800], scores=p[:800]),
        {"prediction": prediction[800:], "scores": p[800:]},
    )
    with pytest.raises(ValueError, match="no certificate"):
        fitted.accept(X[800:], **told)
    certificate = fitted.certify(X[800:], y[800:], max_error=0.03, **told)
    assert certificate.coverage > 0.6
    assert fitted.accept(X[800:], **told).sum() == certificate.n_accepted
    with pytest.raises(ValueError, match="used in fitting"):
        fitted.certify(X[:800], y[:800], prediction=prediction[:800], scores=p[:800])
    assert fitted.fit(X, y, prediction=prediction).certificate_ is None


@pytest.mark.parametrize(
    ("options", "told", "message"),
    [
        ({}, {"prediction": None}, "prediction= is needed"),
        ({}, {"prediction": [0, 1]}, "X has 4 rows and prediction has 2"),
        ({"error": "cubed"}, {}, "error='cubed'"),
        ({"learner": "forest"}, {}, "learner='forest'"),
        ({"tolerance": -1}, {}, "tolerance=-1"),
        ({"error": "absolute", "tolerance": 1}, {}, 'needs error="failure"'),
        ({"error": "absolute"}, {"prediction": list("abcd")}, "prediction must hold numbers"),
        ({"error": lambda y, p: y - p}, {}, "finite and 0 or more"),
        ({"error": "absolute", "learner": LogisticRegression()}, {}, "use a regressor"),
    ],
)
def test_bad_arguments_are_named(options, told, message):
    with pytest.raises(ValueError, match=message):
        module(**options).fit(np.eye(4), [0, 1, 0, 1], **{"prediction": [0, 1, 1, 1]} | told)
