"""Related rows that nobody declared, and rows that only look related."""

import copy

import numpy as np
import pandas as pd
import pytest
from conftest import make_tickets
from scipy.stats import binom
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from diffident import (
    Cascade,
    ConfidenceModule,
    ConfidentClassifier,
    ConfidentRegressor,
    DifferentialClassifier,
    load,
    save,
    summarize,
)


def noisy(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=list("abcde"))
    return X, (X.a + rng.normal(size=n_rows) > 0).to_numpy()


def repeated(n_rows=300, n_copies=6):
    X, y = noisy(n_rows)
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(n_rows), n_copies))
    return X.iloc[rows].reset_index(drop=True), y[rows], rows


def memoriser(**options):
    return ConfidentClassifier(KNeighborsClassifier(1), max_error=0.05, cv=2, random_state=0, **options)


def small(**options):
    return ConfidentClassifier(DifferentialClassifier(size=8, discriminator="mlp"), cv=2, random_state=0, **options)


COPIES = {
    "jittered": lambda X, rng: X + rng.normal(scale=0.01, size=X.shape),
    "numbered loads": lambda X, rng: X.round(1).assign(load=rng.integers(1000, size=len(X)) / 1000),
    "one column measured again": lambda X, rng: X.assign(e=X.e + rng.normal(scale=0.3, size=len(X))),
}


@pytest.mark.parametrize("change", COPIES.values(), ids=COPIES)
def test_near_copies_stay_together_and_count_once(rng, change):
    X, y, _ = repeated()
    model = memoriser().fit(change(X, rng), y)
    summary = summarize(model)
    assert summary["error"] > 0.2  # it would be 0 if copies had fallen on both sides
    assert summary["related"]["n_near_copies"] == pytest.approx(1500, rel=0.05)
    assert "near copies" in " ".join(summary["notes"])
    assert not model.certificate_.n_accepted


def test_sets_of_hundreds_of_near_copies_are_found(rng):
    X, y, _ = repeated(60, 150)
    assert summarize(memoriser().fit(COPIES["jittered"](X, rng), y))["related"]["n_near_copies"] >= 8940


def test_copies_that_differ_in_a_load_date_are_named(rng):
    X, y, _ = repeated()
    X = X.assign(loaded=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=len(X)), "D"))
    summary = summarize(small(max_error=0.2).fit(X, y))
    assert "differ only in 'loaded'" in " ".join(summary["notes"])
    assert summary["certificate"]["n_independent"] <= 75


def test_texts_that_differ_in_a_greeting_are_near_copies(rng):
    words = [f"w{letter}{other}" for letter in "abcdefghijklmnop" for other in "qrstuvwxyz"]
    texts, rows = [" ".join(rng.choice(words, 12)) for _ in range(200)], np.repeat(np.arange(200), 6)
    signed = [
        f"{texts[row]} {greeting}"
        for row, greeting in zip(rows, ["thanks", "bye", "cheers", "ta", "love", "ok"] * 200, strict=True)
    ]
    summary = summarize(
        ConfidentClassifier(max_error=0.05, cv=2, random_state=0).fit(signed, rng.integers(2, size=200)[rows])
    )
    assert summary["error"] > 0.3
    assert summary["related"]["n_near_copies"] > 950


def test_a_cascade_and_a_log_count_near_copies_once(rng):
    X, y, _ = repeated()
    X = COPIES["jittered"](X, rng)
    assert not Cascade([("near", KNeighborsClassifier(1))], random_state=0).fit(X, y).certificate_.n_accepted
    others, labels = noisy(600, 2)
    module = ConfidenceModule(random_state=0).fit(others, labels, prediction=others.a > 0)
    certificate = module.certify(X, y, 0.4, prediction=X.a > 0)
    assert certificate.has_copies
    assert 0 < certificate.n_independent <= 300


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("customer", "C{}".format),
        ("ref", "x-{}".format),
        ("k", int),
        ("who", lambda row: f"Ann {chr(65 + row % 26)}{chr(97 + row // 26)}son"),
    ],
)
def test_a_column_that_names_people_makes_groups(rng, name, spell):
    X, y, rows = repeated()
    X = noisy(len(X), 3)[0].assign(**{name: [spell(row) for row in rng.permutation(300)[rows]]})
    model = small(max_error=0.05).fit(X, y)
    summary = summarize(model)
    assert (summary["related"]["group_column"], summary["related"]["n_groups"]) == (name, 300)
    assert f"same {name!r}" in " ".join(summary["notes"])
    assert summary["error"] > 0.3
    assert not model.certificate_.n_accepted


def test_a_declared_category_is_never_taken_for_groups(rng):
    X, y, rows = repeated(100, 20)
    X = noisy(len(X), 3)[0].assign(user=[f"U{row}" for row in rows])
    own = DifferentialClassifier(discriminator="linear", column_kinds={"user": "category"})
    model = ConfidentClassifier(own, max_error=0.05, cv=2, random_state=0).fit(X, y)
    assert summarize(model)["related"]["group_column"] is None
    assert model.certificate_.coverage > 0.9


def test_documents_whose_answers_are_wrong_together_make_groups(rng):
    def log(first):
        documents, y = rng.permutation(np.repeat(np.arange(200), 10)), rng.integers(2, size=2000)
        X = pd.DataFrame({"doc_id": [f"D{first + each}" for each in documents], "length": rng.normal(size=2000)})
        return {"X": X, "y": y, "prediction": y ^ (rng.random(200) < 0.1)[documents]}

    module = ConfidenceModule(random_state=0).fit(**log(0))
    certificate = module.certify(**log(1000), max_error=0.25)
    assert certificate.group_cap == 10
    assert 0 < certificate.n_independent <= 200
    assert "a group counts for at most 10 rows" in summarize(module)["promise"]
    unnamed = log(2000)
    with pytest.raises(ValueError, match="Give that column, or groups="):
        module.certify(**unnamed | {"X": unnamed["X"][["length"]]})


def walk(n_rows, rng):
    X = np.cumsum(rng.normal(scale=0.05, size=(n_rows, 4)), axis=0)
    return X, np.sin(2 * X).sum(axis=1) + rng.normal(scale=0.02, size=n_rows)


def test_a_trajectory_is_certified_and_calibrated_on_its_latest_rows(rng):
    X, y = walk(2600, rng)
    options = {"cv": 2, "random_state": 0}
    model = ConfidentRegressor(KNeighborsRegressor(1), tolerance=0.4, max_error=0.05, **options).fit(X[:2000], y[:2000])
    assert summarize(model)["ordered"]
    assert not model.certificate_.n_accepted
    low, high = ConfidentRegressor(KNeighborsRegressor(1), **options).fit(X[:2000], y[:2000]).predict_interval(X[2000:])
    assert np.mean((low <= y[2000:]) & (y[2000:] <= high)) > 0.75


@pytest.mark.parametrize("key", ["label", "a", "b", ["kind", "b"]], ids=str)
def test_a_file_that_is_merely_sorted_loses_nothing(key):
    X, y = noisy(3000)
    rows = X.assign(label=y, kind=X.c > 0).sort_values(key)
    model = ConfidentClassifier(LogisticRegression(), max_error=0.15, cv=2, random_state=0)
    summary = summarize(model.fit(rows.drop(columns="label"), rows.label))
    assert not summary["ordered"]
    assert not summary["related"]["n_near_copies"]
    assert summary["certificate"]["run_length"] == 1
    assert summary["certificate"]["coverage"] > 0.35


def test_nothing_is_found_among_independent_rows(rng, digits, customers):
    line, grid = rng.normal(size=(2000, 1)), rng.integers(8, size=(3000, 3))
    tables = [(line, line[:, 0] > 0), (grid, grid.sum(axis=1) % 2)]
    for X, y in [digits, customers(2000), make_tickets(1000), *tables]:
        summary = summarize(
            ConfidenceModule(learner="counts").fit(X, y, prediction=np.where(rng.random(len(y)) < 0.1, y[0], y))
        )
        assert summary["related"] == {"n_near_copies": 0, "stamps": (), "group_column": None, "n_groups": 0}


def answers(is_wrong):
    y = np.arange(len(is_wrong)) % 2
    return {"X": None, "y": y, "prediction": y ^ is_wrong}


@pytest.mark.parametrize("length", [3, 10])
def test_errors_in_runs_break_few_promises_even_when_they_are_few(rng, length):
    def runs(n_rows):
        return answers(np.repeat(rng.random(n_rows // length) < 0.025, length))

    fitted = ConfidenceModule(random_state=0).fit(**runs(3000))
    passed = [copy.copy(fitted).certify(**runs(990), max_error=0.02).n_accepted > 0 for _ in range(200)]
    assert sum(passed) <= binom.ppf(0.99, 200, 0.05)
    assert copy.copy(fitted).certify(**runs(9900), max_error=0.06).coverage == 1


def test_certifying_as_labels_arrive_keeps_the_level(rng):
    fitted, n_passed = ConfidenceModule(random_state=0).fit(**answers(rng.random(500) < 0.05)), 0
    for _ in range(40):
        module, is_wrong = copy.copy(fitted), rng.random(3000) < 0.051
        looks = (module.certify(**answers(is_wrong[:n]), max_error=0.05) for n in range(150, 3001, 150))
        n_passed += any(certificate.n_accepted for certificate in looks)
    assert n_passed <= binom.ppf(0.99, 40, 0.05)


def test_looks_are_remembered_in_the_file_and_a_repeated_one_is_free(rng, tmp_path):
    module = ConfidenceModule(random_state=0).fit(**answers(rng.random(500) < 0.01))
    assert "at least 149 accepted rows" in module.certify(**answers(np.zeros(20, bool))).reason
    flawless = answers(np.zeros(149, bool))
    assert [module.certify(**flawless).coverage for _ in range(3)] == [1, 1, 1]
    save(module, tmp_path / "module.dfd")
    loaded = load(tmp_path / "module.dfd")
    assert loaded.certify(**flawless).coverage == 1
    assert not loaded.certify(**answers(np.zeros(200, bool))).coverage
    assert loaded.certify(**answers(np.zeros(800, bool))).coverage == 1
    assert "certified 2 times" in " ".join(summarize(loaded)["notes"])


def test_intervals_keep_to_a_natural_bound(rng):
    X = rng.normal(size=(600, 2))
    y = np.exp(X[:, 0]) * rng.exponential(size=600)
    line = FrozenEstimator(LinearRegression().fit(X[:200], y[:200]))
    low, high = ConfidentRegressor(line, random_state=0).fit(X[200:], y[200:]).predict_interval(X[:200])
    assert low.min() == 0
    assert np.mean((low <= y[:200]) & (y[:200] <= high)) > 0.8


def test_rows_that_share_only_their_categories_are_no_copies(rng):
    X = pd.DataFrame({"a": rng.choice(list("xyz"), 800), "b": rng.choice(list("pqr"), 800), "c": rng.normal(size=800)})
    module = ConfidenceModule(learner="counts").fit(X, X.a == "x", prediction=np.ones(800, bool))
    assert module.related_["n_near_copies"] == 0
