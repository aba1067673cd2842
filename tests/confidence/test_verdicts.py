"""Logs that a judge has marked right or wrong, and logs with too few labels to hold any out."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import refusal, run
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from diffident import ConfidenceModule, audit, certify, export_onnx, load, save


def judged_log(n_rows, seed, topic_matters=True):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"length": rng.normal(size=n_rows), "topic": rng.choice(["tax", "law", "art"], n_rows)})
    log["answer"], log["score"] = rng.choice(["yes", "no", "maybe"], n_rows), rng.uniform(size=n_rows)
    log["risk"] = 0.5 * (1 - log.score) ** 3 + (0.4 * (log.topic == "tax") if topic_matters else 0)
    return log.assign(correct=rng.random(n_rows) > log.risk)


def said(log, has_answers=True, has_scores=True):
    return {"prediction": log.answer if has_answers else None, "scores": log.score if has_scores else None}


@pytest.mark.parametrize(("has_answers", "has_scores"), [(True, True), (False, True), (False, False)])
def test_verdicts_do_all_that_truths_do(has_answers, has_scores, tmp_path):
    logs = [judged_log(3000, seed) for seed in range(3)]
    (X, fresh, new), (given, certifying, asked) = (
        [log[["length", "topic"]] for log in logs],
        [said(log, has_answers, has_scores) for log in logs],
    )
    module = ConfidenceModule(random_state=0).fit(X, correct=logs[0].correct.where(X.index % 9 > 0), **given)
    assert module.certify(fresh, correct=logs[1].correct, max_error=0.17, **certifying).coverage > 0.55
    save(module, tmp_path / "log.dfd")
    module, wrong = load(tmp_path / "log.dfd"), ~logs[2].correct
    assert roc_auc_score(wrong, module.predict(new, **asked)) > (0.8 if has_scores else 0.69)
    assert wrong[module.accept(new, **asked)].mean() < 0.18
    assert module.estimate_mean_error(new, correct=~wrong, **asked).value == pytest.approx(wrong.mean())
    assert audit(module, new, correct=~wrong, **asked)["check"]["status"] != "broken"
    assert audit(module, new, correct=wrong, **asked)["check"]["status"] == "broken"
    assert len(module.choose_to_label(new, 10, **asked)) == 10
    assert export_onnx(module, tmp_path / "log.onnx", X=new, **asked)["n_given_rows"] == 3000


def test_scores_alone_or_answers_of_any_kind_will_do():
    log = judged_log(1500, 0, topic_matters=False)
    for answers in (None, log.length * 7, [f"It is about {at} of them." for at in log.index]):
        module = ConfidenceModule(random_state=0).fit(None, correct=log.correct, prediction=answers, scores=log.score)
        assert np.mean(abs(module.predict(None, prediction=answers, scores=log.score) - log.risk)) < 0.04


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"correct": ["yes", "partly"] * 10}, "'partly'.*verdict"),
        ({}, {"correct": [0.7, 1] * 10}, "0.7.*verdict"),
        ({}, {"correct": [0, 1] * 10, "y": [0, 1] * 10}, "Both y and correct="),
        ({"error": "absolute"}, {"correct": [0, 1] * 10}, 'needs error="failure"'),
        ({"learner": "score"}, {"correct": [0, 1] * 10}, "needs scores="),
    ],
)
def test_what_is_no_verdict_is_refused(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        ConfidenceModule(**options).fit(np.arange(20.0), **arguments)


def test_rows_that_fit_the_score_alone_can_certify_it():
    """In half of the runs the score tells nothing, and no threshold may pass."""
    n_runs, n_broken, shares, new = 120, 0, [], judged_log(4000, 999, topic_matters=False)
    for seed in range(n_runs):
        log, is_useless = judged_log(300, seed, topic_matters=False), seed % 2
        correct = np.random.default_rng(seed + 500).random(300) > 0.052 if is_useless else log.correct
        module = ConfidenceModule(learner="score").fit(log[["length"]], correct=correct, scores=log.score)
        module.certify(log[["length"]], correct=correct, max_error=0.05, scores=log.score)
        accepted = module.accept(new[["length"]], scores=new.score)
        n_broken += accepted.any() and (is_useless or new.risk[accepted].mean() > 0.05)
        shares += [] if is_useless else [accepted.mean()]
    assert n_broken <= binom.ppf(0.99, n_runs, 0.05)
    assert np.mean(shares) > 0.35


def fit(folder, log, *options):
    log.drop(columns="risk").to_csv(folder / "log.csv", index=False)
    result = run("fit", folder / "log.csv", "--score", "score", "-o", folder / "log.dfd", "--json", *options)
    return json.loads(result.stdout)


def test_the_command_spends_a_few_hundred_rows_on_certifying(tmp_path):
    log = judged_log(400, 1, topic_matters=False)
    plain = certify(-log.score, ~log.correct, 0.05, 0.96)  # a module keeps a fifth of the level for later looks
    certificate = fit(tmp_path, log, "--verdict", "correct", "--max-error", "5%")["certificate"]
    assert certificate["n_rows"] == 400
    assert certificate["coverage"] >= 0.9 * plain.coverage > 0.2
    with_truths = log.assign(correct=log.answer.where(log.correct, "other"))
    options = "--target", "correct", "--prediction", "answer", "--max-error", "5%"
    assert fit(tmp_path, with_truths, *options)["certificate"]["coverage"] >= 0.9 * plain.coverage
    assert fit(tmp_path, with_truths, *options, "--holdout", "25%")["certificate"]["n_rows"] == 100


def test_a_short_log_still_uses_inputs_that_say_more_than_its_score(tmp_path):
    log = judged_log(800, 1)
    summary = fit(tmp_path, log.assign(correct=log.topic != "tax"), "--verdict", "correct", "--max-error", "5%")
    assert summary["certificate"]["coverage"] > 0.5
    assert summary["n_looks"] == 2


def test_the_commands_read_verdicts_as_people_write_them(tmp_path):
    log = judged_log(3000, 0)
    words = np.where(log.correct, np.where(log.index % 2, "Yes", " PASS"), np.where(log.index % 2, "no", "FALSE"))
    log["correct"] = np.where(log.index % 10, words, "")
    summary = fit(tmp_path, log, "--verdict", "correct", "--prediction", "answer", "--max-error", "10%")
    assert (summary["n_unlabelled"], summary["certificate"]["coverage"] > 0.3) == (300, True)
    judged_log(2000, 1).assign(correct=False).to_csv(later := tmp_path / "later.csv", index=False)
    run("predict", tmp_path / "log.dfd", later, "-o", tmp_path / "out.csv")
    run("audit", tmp_path / "log.dfd", later, "--report", tmp_path / "audit.html", status=1)
    log.loc[7, "correct"] = "partly"
    log.to_csv(later, index=False)
    assert "line 9" in refusal("fit", later, "--verdict", "correct", "-o", tmp_path / "other.dfd")
    assert "Give --target" in refusal("fit", later, "-o", tmp_path / "other.dfd")
