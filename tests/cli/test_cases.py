"""Inputs that trip up tools of this kind, on the command line. The tests of each class hold the same in Python."""

import errno
import os

import numpy as np
import pandas as pd
import pytest
from commands import fit, refusal, run

import diffident
from diffident.io import delimited, table_writing


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(frame, *options):
    pd.DataFrame(frame).to_csv("train.csv", index=False)
    return fit("train.csv", *options)


def answered(frame, *options):
    pd.DataFrame(frame).to_csv("new.csv", index=False)
    run("predict", "model.dfd", "new.csv", "-o", "answers.parquet", *options)
    return pd.read_parquet("answers.parquet")


def log(wrong, **columns):
    truth = np.resize(["a", "b"], len(wrong))
    return pd.DataFrame({"said": np.where(wrong, np.roll(truth, 1), truth), "label": truth, **columns})


@pytest.mark.parametrize("sizes", [(4, 4, 4), (6, 5, 1)])
def test_twelve_sorted_rows_and_a_class_of_one(sizes):
    codes = np.repeat(range(3), sizes)
    rows = {"x": 10 * codes + np.arange(12) / 12, "label": np.array(["low", "mid", "high"])[codes]}
    fitted(rows)
    assert answered(rows).prediction.tolist() == rows["label"].tolist()


@pytest.mark.parametrize("classes", [[-1, 1], [10, 20, 70], [False, True], ["10", "20"]])
def test_labels_in_parquet_keep_their_type(classes):
    codes = np.arange(60) % len(classes)
    pd.DataFrame({"x": codes + np.arange(60) / 600, "label": np.array(classes)[codes]}).to_parquet("rows.parquet")
    fit("rows.parquet")
    run("predict", "model.dfd", "rows.parquet", "-o", "answers.parquet")
    answers = pd.read_parquet("answers.parquet")
    pd.testing.assert_series_equal(answers.prediction, answers.label, check_names=False)


def test_a_class_that_the_logged_system_does_not_know_counts_as_an_error(rng):
    rows = {"said": np.resize(list("ac"), 200), "label": np.resize(list("acacd"), 200), "x": rng.normal(size=200)}
    assert fitted(rows, "--prediction", "said")["error"] == np.mean(rows["said"] != rows["label"])
    assert 0 < answered({"said": ["b"], "x": [0]}).expected_error[0] < 1


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_log_with_no_errors_or_nothing_else_and_scores_of_0_and_1(rng, is_wrong):
    rows = log(np.full(200, is_wrong), x=rng.normal(size=200), sure=rng.integers(2, size=200))
    fitted(rows, "--prediction", "said", "--score", "sure")
    distance = np.abs(answered(rows).expected_error - is_wrong)
    assert distance.between(0, 0.05, inclusive="neither").all()


def test_too_few_rows_accept_nothing_and_say_how_many_are_needed(rng):
    rows = log(np.zeros(80, bool), x=rng.normal(size=80))
    summary = fitted(rows, "--prediction", "said", "--max-error", "2%")
    assert (summary["certificate"]["n_rows"], "149" in summary["promise"]) == (40, True)
    assert not answered(rows).accept.any()


def test_one_score_with_the_last_rows_wrong_accepts_nothing():
    rows = log(np.arange(2000) >= 1600, sure=0.9)
    fitted(rows, "--prediction", "said", "--score", "sure", "--max-error", "3%")
    assert not answered(rows).accept.any()


def test_the_surest_of_three_levels_is_accepted(rng):
    level = rng.choice(3, 8000, p=[0.6, 0.2, 0.2])
    rows = log(rng.random(8000) < np.array([0.02, 0.3, 0.5])[level], sure=-level)
    fitted(rows, "--prediction", "said", "--score", "sure", "--max-error", "5%")
    assert answered(rows).accept.tolist() == (level == 0).tolist()


def test_a_recount_on_the_certifying_rows_matches_after_saving(customers):
    X, y = customers(1200)
    certificate = fitted(X.assign(label=y, day=X.index), "--time", "day", "--max-error", "10%")["certificate"]
    answers = answered(X.assign(label=y)[-certificate["n_rows"] :])
    wrong = answers.accept & (answers.prediction != answers.label)
    assert (answers.accept.sum(), wrong.sum()) == (certificate["n_accepted"], certificate["n_errors"])
    assert answers.accept.any()


def test_rows_present_three_times_count_once(customers):
    X, y = customers(1000)
    certificate = fitted(pd.concat([X.assign(label=y)] * 3), "--max-error", "10%")["certificate"]
    assert 0 < certificate["n_independent"] <= certificate["n_accepted"] / 3
    new, truth = customers(5000, seed=1)
    answers = answered(new)
    assert np.mean((answers.prediction != truth)[answers.accept]) < 0.1


def test_the_summary_shows_missed_positives(rng):
    summary = fitted({"x": rng.normal(size=4000), "label": rng.random(4000) < 0.008}, "--max-error", "2%")
    positives = next(entry for entry in summary["classes"] if entry["class"].lower() == "true")
    assert positives["n_accepted_errors"] > 0
    assert any("Always answering" in note for note in summary["notes"])


def test_untidy_columns_in_training_and_changed_ones_afterwards(rng):
    tidy = rng.normal(size=(1500, 3))
    rows = pd.DataFrame(
        {"huge": tidy[:, 0] + 1e9, "tiny": tidy[:, 1] * 1e-9, "wild": tidy[:, 2], "same": 7, "none": ""}
    )
    rows = rows.assign(kind=rng.choice(["p", "q"], 1500), label=np.where(tidy.sum(axis=1) > 0, "up", "down"))
    rows.loc[0, "wild"] = 1e12
    fitted(rows[:1000])
    new = rows[1000:][rows.columns[::-1]].assign(extra="x")
    new.loc[1000, ["kind", "tiny"]] = ["unseen", np.nan]
    answers = answered(new)
    assert np.mean(answers.prediction == answers.label) > 0.96
    assert answers.expected_error.between(0, 1).all()


@pytest.fixture
def small_model(rng):
    rows = pd.DataFrame({"x": rng.normal(size=3000).round(3), "label": np.resize(["a", "b"], 3000)})
    fitted(rows[:50])
    rows.to_csv("new.csv", index=False)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], lambda content: content[:-1] + bytes([content[-1] ^ 1])]
)
def test_a_damaged_model_file_is_refused(small_model, tmp_path, damage):
    content = (tmp_path / "model.dfd").read_bytes()
    (tmp_path / "model.dfd").write_bytes(damage(content))
    assert "cut short or altered" in refusal("predict", "model.dfd", "new.csv", "-o", "answers.csv")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "xlsx", "zip"])
@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt(), 1), (OSError(errno.ENOSPC, "No space left"), 2)])
def test_a_failure_after_some_batches_leaves_the_earlier_output(small_model, monkeypatch, suffix, failure, status):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 0)
    with open(f"answers.{suffix}", "w") as file:
        file.write("earlier")
    before, write = sorted(os.listdir()), table_writing.write_table

    def two_then_fail(frames):
        yield from (next(frames), next(frames))
        raise failure

    monkeypatch.setattr(
        "diffident.cli.predicting.write_table", lambda frames, *rest: write(two_then_fail(frames), *rest)
    )
    run("predict", "model.dfd", "new.csv", "-o", f"answers.{suffix}", status=status)
    with open(f"answers.{suffix}") as file:
        assert (file.read(), sorted(os.listdir())) == ("earlier", before)


@pytest.mark.parametrize("by", [["--by", "prediction"], ["--by", "region", "--ignore", "region"]])
def test_a_promise_for_each_class_or_group(customers, by):
    X, y = customers(3000)
    X["region"] = np.resize(["1.50", "07"], 3000)
    fitted(X.assign(label=y), "--max-error", "10%", "--holdout", "40%", "--max-bytes", "30kB", *by)
    answers = answered(X)
    assert answers.accept.tolist() == diffident.load("model.dfd").accept(X).tolist()
    assert answers.accept.groupby(answers[by[1]]).mean().min() > 0.5
    assert os.path.getsize("model.dfd") <= 30_000


def test_a_promise_on_a_bounded_mean_error(rng):
    rows = pd.DataFrame({"x": rng.uniform(size=3000)})
    rows["label"] = 100 * rows.x + 10 * rows.x * rng.normal(size=3000)
    fitted(rows, "--max-error", "3.5", "--bound", "10")
    answers = answered(rows.drop(columns="label"))
    assert 0.3 < answers.accept.mean() < 1
    assert np.abs(answers.prediction - rows.label).clip(upper=10)[answers.accept].mean() < 3.5


def test_a_saved_cascade_answers_with_its_stages(customers):
    X, y = customers(1500)
    nets = [diffident.DifferentialClassifier(size=size) for size in (2, 8)]
    stages = [(name, diffident.ConfidentClassifier(net)) for name, net in zip(["small", "large"], nets, strict=True)]
    cascade = diffident.Cascade(stages, max_error=0.1, random_state=0).fit(X, y)
    diffident.save(cascade, "model.dfd")
    answers, due = answered(X), cascade.decide(X)
    assert (answers.accept.tolist(), answers.stage.tolist()) == (due.accept.tolist(), due.stage.tolist())


def test_fitting_on_the_output_of_predict_leaves_its_columns_out(customers):
    X, y = customers(600)
    fitted(X.assign(label=y), "--max-error", "10%")
    summary = fitted(answered(X, "--prefix", "old_").assign(label=y, high=X.noise))
    assert "earlier model: 'old_prediction', 'old_expected_error', 'old_accept'." in " ".join(summary["notes"])
    assert set(diffident.load("model.dfd").feature_names_in_) == {*X, "high"}


def test_a_log_of_a_models_own_training_rows_is_refused_unless_they_are_said_to_be_new(rng):
    x = rng.normal(size=1000)
    y = x + rng.normal(size=1000) > 0
    sure = np.where(y == (x > 0), 0.7 + 0.3 * np.tanh(np.abs(x)), 0.6)
    pd.DataFrame({"x": x, "label": y, "said": y, "sure": sure}).to_csv("log.csv", index=False)
    options = "--prediction", "said", "--score", "sure"
    assert "--rows-are-new" in refusal("fit", "log.csv", "--target", "label", "-o", "model.dfd", *options)
    assert fit("log.csv", *options, "--rows-are-new")["error"] == 0
