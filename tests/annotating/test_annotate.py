import os
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.stats import binom

from diffident import Certificate, annotate, load, save
from diffident.models.rounds import learning


def blobs(n_rows, seed=0, noise=0.0, n_classes=3):
    """A sparse matrix, which is the quickest to learn from, sorted by class."""
    rng = np.random.default_rng(seed)
    y = np.sort(rng.integers(n_classes, size=n_rows))
    X = np.eye(n_classes)[y] + 0.25 * rng.normal(size=(n_rows, n_classes))
    return sparse.csr_array(X), np.where(rng.random(n_rows) < noise, rng.integers(n_classes, size=n_rows), y)


class Truth:
    """Knows the rows of `blobs` by their first cell, and those of a frame by their index."""

    def __init__(self, X, y, fails_after=None):
        self.y, self.asked, self.fails_after = y, [], fails_after
        self.rows = {cell: at for at, cell in enumerate(X.toarray()[:, 0])} if sparse.issparse(X) else None

    def __call__(self, rows):
        for at in map(self.rows.get, rows.toarray()[:, 0]) if self.rows else rows.index:
            if len(self.asked) == self.fails_after:
                raise KeyboardInterrupt
            self.asked.append(at)
            yield self.y[at]


def test_the_promise_holds_with_a_labeller_so_noisy_that_guessing_every_row_would_break_it():
    errors, calls = [], []
    for seed in range(20):
        X, y = blobs(800, seed, noise=0.15)
        result = annotate(X, Truth(X, y), max_error=0.08, random_state=seed)
        errors.append(np.mean(result.labels != y)), calls.append(result.n_calls)
    assert np.sum(np.array(errors) > 0.08) <= binom.ppf(0.99, 20, 0.05)
    assert np.mean(errors) > 0.03
    assert np.mean(calls) < 520


@pytest.fixture(scope="module")
def annotated(tickets):
    """Every text is there twice, under another id. The index is not in order."""
    texts, y = tickets(1500)
    X = pd.DataFrame({"id": range(3000), "text": texts * 2}, index=np.arange(3000)[::-1])
    truth = Truth(X, np.tile(y, 2)[::-1])
    return X, np.tile(y, 2), truth, annotate(X, truth, random_state=0)


def test_few_rows_are_asked_about_and_copies_once(annotated):
    X, y, truth, result = annotated
    assert len(truth.asked) == X.text[truth.asked].nunique() == result.n_calls < 300
    assert sorted(X.index[result.asked]) == sorted(truth.asked)
    assert np.array_equal(result.source == "labeller", X.text.isin(X.text[truth.asked]))
    assert np.array_equal(result.expected_error == 0, result.source == "labeller")
    assert np.mean(result.labels != y) <= 0.03
    assert isinstance(result.certificate, Certificate)
    assert re.search(
        "95% confidence, at most 3% of the 3,000 .* whether the labeller is right", str(result.certificate)
    )


def test_the_model_is_saved_for_new_rows(annotated, tickets, tmp_path):
    save(annotated[3].model, tmp_path / "model.dfd")
    texts, y = tickets(200, 1)
    assert np.mean(load(tmp_path / "model.dfd").predict(pd.DataFrame({"text": texts})) == y) > 0.97


def test_rows_that_agree_only_by_chance_are_no_copies_since_the_labeller_may_read_their_identifier(rng):
    X = pd.DataFrame({"id": [f"img{at}.png" for at in range(200)], "camera": rng.choice(["a", "b"], 200)})
    y = rng.integers(2, size=200)
    assert np.mean(annotate(X, Truth(X, y), random_state=0).labels != y) <= 0.03


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pl.Series, lambda texts: pl.DataFrame({"a": texts})])
@pytest.mark.parametrize("n_rows", [1, 5])
def test_a_short_table_of_any_type_is_asked_about_whole(make, n_rows):
    X, types = make([f"text number {'i' * at}" for at in range(n_rows)]), set()

    def labeller(rows):
        types.add(type(rows))
        return [True] * len(rows)

    result = annotate(X, labeller)
    assert types == {type(X)}
    assert result.asked.all()
    assert result.labels.dtype == bool


def test_given_labels_are_kept_and_learned_from_and_do_not_thin_out_the_promise():
    X, y = blobs(2000)
    given = np.where(np.arange(2000) % 4, y, None)
    given[1] = "odd"
    result = annotate(X, truth := Truth(X, y), y=given, max_error=0.05, random_state=0)
    assert all(given[at] is None for at in truth.asked)
    assert result.labels[1] == "odd"
    assert result.certificate.n_rows == np.sum(result.source != "given") == 500
    assert result.n_calls < 150
    assert annotate(X, truth, y=y).n_calls == 0


def test_a_class_that_the_first_rounds_miss_is_learned_once_the_check_finds_it(monkeypatch):
    X, y = blobs(5000, n_classes=10)
    start = learning.Rounds.start

    def start_without_two_classes(rounds, most_calls):
        rounds.labels[y >= 8] = learning.UNANSWERED
        start(rounds, most_calls)
        rounds.labels[y >= 8] = learning.UNASKED
        rounds.fit()

    monkeypatch.setattr(learning.Rounds, "start", start_without_two_classes)
    result = annotate(X, Truth(X, y), max_error=0.1, random_state=0)
    assert np.mean(result.labels != y) <= 0.1
    assert result.n_calls < 700


@pytest.mark.parametrize("max_calls", [1, 12, 150])
def test_a_budget_is_kept_and_what_it_buys_is_promised(max_calls):
    X, y = blobs(3000, noise=0.05)
    result = annotate(X, truth := Truth(X, y), max_error=0.01, max_calls=max_calls, random_state=0)
    assert len(truth.asked) == max_calls
    assert np.mean(result.labels != y) <= result.certificate.max_error <= (0.25 if max_calls == 150 else 1)
    assert "1% cannot be promised: the limit" in result.certificate.reason


@pytest.mark.parametrize(("share", "is_kept"), [(0.02, True), (0.3, False)])
def test_what_is_no_class_is_never_a_label_and_counts_as_wrong(share, is_kept, rng):
    X, y = blobs(2000)
    said = np.where(rng.random(2000) < share, rng.choice([None, np.nan, " ", "Sorry, no."], 2000), y)
    result = annotate(X, Truth(X, said), max_error=0.05, classes=[0, 1, 2], random_state=0)
    assert set(result.labels) == {0, 1, 2}
    assert result.n_unanswered == result.n_calls - result.asked.sum() == np.sum(result.expected_error == 1) > 0
    assert np.mean(result.labels != said) <= result.certificate.max_error
    assert (result.certificate.reason is None) == is_kept
    assert result.n_calls < 1000


def test_an_interrupted_job_resumes_to_the_same_result_and_buys_nothing_twice(tmp_path):
    (X, y), journal, asked = blobs(1000, noise=0.03), tmp_path / "journal", []
    whole = annotate(X, Truth(X, y), max_error=0.05, random_state=0)
    for n_calls in (7, 90, whole.n_calls - 100):
        with pytest.raises(KeyboardInterrupt):
            annotate(X, truth := Truth(X, y, n_calls), max_error=0.05, random_state=len(asked), journal=journal)
        asked += truth.asked
        journal.write_bytes(journal.read_bytes() + b'{"row": 3, "ans')  # as a kill may leave it
    result = annotate(X, truth := Truth(X, y), max_error=0.05, journal=journal)
    assert sorted(asked + truth.asked) == np.flatnonzero(whole.asked).tolist()
    assert np.array_equal(result.labels, whole.labels)


def test_with_other_settings_or_another_course_of_the_rounds_no_answer_is_wasted(tmp_path, monkeypatch):
    (X, y), journal = blobs(1000), tmp_path / "journal"
    truth = Truth(X, y)
    annotate(X, truth, max_calls=50, journal=journal, random_state=0)
    assert annotate(X, truth, max_calls=120, journal=journal, random_state=0).n_calls == 120
    monkeypatch.setattr(learning, "_FIRST_ROUND", 80)
    assert annotate(X, truth, max_calls=120, journal=journal, random_state=0).asked.sum() == 120
    assert len(truth.asked) == len(set(truth.asked)) == 120


def test_without_a_journal_a_failure_says_where_the_answers_are(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", os.fspath(tmp_path))
    X, y = blobs(100)
    annotate(X, Truth(X, y))
    assert not list(tmp_path.iterdir())
    with pytest.raises(KeyboardInterrupt, match=r"20 answers so far .* journal="):
        annotate(X, first := Truth(X, y, 20))
    annotate(X, second := Truth(X, y), journal=next(tmp_path.iterdir()))
    assert not set(first.asked) & set(second.asked)


def test_a_journal_of_other_rows_in_use_or_of_another_kind_is_refused_and_left_alone(tmp_path):
    (X, y), journal = blobs(30), tmp_path / "journal"
    with pytest.raises(ValueError, match="Another job"):
        annotate(X, lambda rows: annotate(X, Truth(X, y), journal=journal), journal=journal)
    annotate(X, Truth(X, y), journal=journal)
    for content, message in [(journal.read_bytes(), "answers for other rows"), (b"a,b\n1,2", "not a journal")]:
        journal.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            annotate(X[::-1], Truth(X, y), journal=journal)
        assert journal.read_bytes() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 3}, "not a fraction"),
        ({"max_calls": 0}, "max_calls=0"),
        ({"classes": "ab"}, "list of classes"),
        ({"y": [1]}, "inconsistent"),
        ({"y": ["c"] + [None] * 29, "classes": ["a", "b"]}, "not among the classes"),
        ({"labeller": "gpt"}, "no function"),
        ({"labeller": lambda rows: None}, "a label for each row"),
        ({"labeller": lambda rows: [1]}, "returned 1 labels"),
        ({"labeller": lambda rows: iter([1])}, "cannot be matched"),
        ({"labeller": lambda rows: [0.3] * rows.shape[0]}, "no class"),
        ({"labeller": lambda rows: ["c"] * rows.shape[0], "classes": ["a", "b"]}, "It said 'c', where the classes"),
    ],
)
def test_mistakes_are_named(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        annotate(blobs(30)[0], **{"labeller": pytest.fail, "journal": tmp_path / "journal"} | options)
