"""Scores and answers are read as they were meant, or refused."""

import warnings

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest

from diffident import Cascade, ConfidenceModule, export_onnx, load, save, stream

CLASSES = {
    "integers": [3, 1, 2, 0],
    "floats": [2.5, 0.5, 1.5],
    "booleans": [True, False],
    "names": ["mid", "low", "high"],
    "numerals": ["2", "10", "1"],
}
each_coding = pytest.mark.parametrize("classes", CLASSES.values(), ids=CLASSES)


def log(classes, n_rows=200):
    """Truths, answers and honest probabilities with a column for each of `classes`."""
    rng = np.random.default_rng(0)
    scores = rng.dirichlet([0.4] * len(classes), n_rows)
    truths = [rng.choice(len(classes), p=row) for row in scores]
    return np.array(classes)[truths], np.array(classes)[scores.argmax(axis=1)], scores


def fitted(y, said, scores, **options):
    return ConfidenceModule(random_state=0, n_jobs=1).fit(None, y, prediction=said, scores=scores, **options)


@each_coding
def test_every_way_to_give_the_order_reads_alike(classes):
    y, said, scores = log(classes)
    in_order = scores[:, np.argsort(classes)]
    due = fitted(y, said, in_order).predict(None, prediction=said, scores=in_order)
    for given, options in [
        (scores, {"classes": classes}),
        (scores, {"classes": np.array(classes)}),
        (pd.DataFrame(scores), {"classes": pd.Index(classes)}),
        (pd.DataFrame(scores, columns=classes), {}),
        (pl.DataFrame(scores, schema=list(map(str, classes))), {}),
    ]:
        with warnings.catch_warnings(action="error"):
            found = fitted(y, said, given, **options).predict(None, prediction=said, scores=given)
        np.testing.assert_allclose(found, due, atol=0.03)


@each_coding
def test_columns_that_disagree_with_the_answers_are_never_read_silently(classes):
    y, said, scores = log(classes)
    with pytest.raises(ValueError, match="Give their order with classes="):
        fitted(y, said, scores)
    with pytest.warns(UserWarning, match="order of the classes"):
        fitted(y, said, scores, classes=sorted(classes))
    with pytest.warns(UserWarning, match="order of the classes"):
        fitted(y, said, scores, classes=classes).predict(None, prediction=said, scores=scores[:, ::-1])


def test_two_swapped_columns_among_many_are_found():
    with pytest.raises(ValueError, match="answer is '8', the top score is in column 9"):
        fitted(*log([*range(8), 9, 8]))


@pytest.mark.parametrize("threshold", [0.01, 0.3, 0.99])
def test_a_moved_threshold_is_no_disorder(threshold, rng):
    p = rng.beta(1, 8, 300) if threshold < 0.5 else rng.beta(8, 0.3, 300)
    with warnings.catch_warnings(action="error"):
        module = fitted(rng.random(300) < p, p > threshold, np.column_stack([1 - p, p]))
    assert "score" in module.evidence_


@pytest.mark.parametrize("names", [[2, 0, 1], ["p2", "p0", "p1"]])
def test_a_frame_in_another_order_than_in_fit_is_refused_after_loading(names, tmp_path):
    y, said, scores = log([2, 0, 1])
    frame = pd.DataFrame(scores, columns=names)
    save(fitted(y, said, frame, classes=[2, 0, 1]), tmp_path / "model.dfd")
    with pytest.raises(ValueError, match="Put them in this one"):
        load(tmp_path / "model.dfd").predict(None, prediction=said[:1], scores=frame[sorted(names)][:1])


def test_scores_of_several_labels_are_matched_by_name(rng):
    scores = pd.DataFrame(rng.random((200, 3)), columns=[*"abc"])
    y, said = scores > rng.random((200, 3)), scores > 0.5
    module = fitted(y, said, scores)
    due = module.predict(None, prediction=said, scores=scores)
    np.testing.assert_array_equal(module.predict(None, prediction=said, scores=scores[[*"cab"]]), due)


def test_a_stage_may_name_its_scores():
    y, _, scores = log(classes := ["mid", "low", "high"], 400)

    def stage(rows):
        return np.array(classes)[rows.argmax(axis=1)], pd.DataFrame(rows, columns=classes)

    _, expected, *_ = Cascade([("only", stage)], max_error=0.3, random_state=0).fit(scores, y).decide(scores)
    assert np.corrcoef(expected, 1 - scores.max(axis=1))[0, 1] > 0.8


def test_a_stream_finds_the_score_of_its_answer_however_the_classes_are_spelled():
    def expected(scores):
        return stream.ConfidenceModule().predict_one({}, 7, scores)

    assert expected({"8": 0.9, "7": 0.1}) == expected(pd.Series([0.9, 0.1], [8, 7])) == expected({7: 0.1, 8: 0.9}) > 0.5


@pytest.mark.parametrize("learner", ["auto", "counts"])
@pytest.mark.parametrize("classes", [[0, 1], [False, True], ["no", "yes"]], ids=str)
def test_probabilities_given_as_answers_are_refused(classes, learner, rng):
    p = np.clip(rng.normal(0.5, 1, 200), 0, 1)  # many are exactly 0 or 1, as a forest's are
    y = np.array(classes)[(rng.random(200) < p) * 1]
    for said in (p, p.astype(str)):
        with pytest.raises(ValueError, match=r"look like probabilities.*scores="):
            ConfidenceModule(learner=learner).fit(None, y, prediction=said)


def test_probabilities_are_answers_where_the_error_allows_for_them(rng):
    p = rng.random(100)
    y = (rng.random(100) < p) * 1
    for options in ({"error": "absolute"}, {"tolerance": 0.5}, {"error": lambda y, p: abs(y - p)}):
        assert 0.1 < ConfidenceModule(learner="counts", **options).fit(None, y, prediction=p).mean_error_ < 0.5


@pytest.mark.parametrize(("y", "said"), [(1, 0.73), ("yes", 0.73), ("yes", 1)])
def test_a_stream_refuses_answers_that_can_never_be_right(y, said):
    module = stream.ConfidenceModule(learner="counts")
    for _ in range(20):
        module.learn_one({}, y, said)
    with pytest.raises(ValueError, match="scores="):
        module.learn_one({}, y, said)
    module.learn_one({}, y, y)
    assert module.n_rows == 21


@pytest.mark.parametrize("learner", ["auto", "counts", "net"])
def test_answers_in_another_coding_are_refused_but_a_predictor_may_be_always_wrong(learner, rng):
    codes, module = rng.integers(2, size=60), ConfidenceModule(learner=learner)
    y = np.array(["no", "yes"])[codes]
    for said in (codes, np.array(["N", "Y"])[codes]):
        with pytest.raises(ValueError, match="Spell the classes alike"):
            module.fit(None, y, prediction=said)
    assert module.fit(None, y, prediction=np.array(["yes", "no"])[codes]).mean_error_ == 1


def test_a_graph_reads_the_columns_in_the_order_given(tmp_path):
    y, said, scores = log([3, 1, 2, 0])
    export_onnx(fitted(y, said, scores, classes=[3, 1, 2, 0]), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {"prediction": said.astype(str).astype(object)[:, None], "scores": scores}
    feed |= {each.name: np.zeros((len(y), 1)) for each in session.get_inputs() if each.name not in feed}
    assert np.corrcoef(session.run(["expected_error"], feed)[0].ravel(), 1 - scores.max(axis=1))[0, 1] > 0.9
