"""An audit's verdict is true: when a drift began, what a faulty column does, and what labels do and do not show."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.special import expit
from scipy.stats import binom, rankdata
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import diffident
from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, audit
from diffident.cli import main
from diffident.monitor import monitor
from diffident.monitor.sequential_test import Runs
from diffident.report.page import render

FIRST_DAY = np.datetime64("2026-11-01")


def lean(X):
    return (2 * X.main.fillna(0) + (X.level.fillna(50) - 50) / 10 + (X.plan == "pro")).to_numpy()


def make_rows(n_rows, seed):
    """With an amount that depends on every column but `idle`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal([0, 50, 0], [1, 10, 1], (n_rows, 3)), columns=["main", "level", "idle"])
    X["plan"] = rng.choice(["basic", "plus", "pro"], n_rows)
    return X, lean(X) + 0.4 * rng.normal(size=n_rows)


def linear(**settings):
    return ConfidentClassifier(DifferentialClassifier(discriminator="linear"), random_state=0, **settings)


def logged(X):
    return {"prediction": lean(X) > 0, "scores": expit(np.abs(lean(X)))}


@pytest.fixture(scope="module")
def model():
    X, amounts = make_rows(3000, 0)
    return linear(max_error=0.04).fit(X, amounts > 0)


@pytest.fixture(scope="module")
def kinds(model):
    """By name: a fitted model, its truth from the amounts, and what else it has to be given."""
    (X, amounts), (X_new, amounts_new) = make_rows(2000, 0), make_rows(2000, 9)
    log = ConfidenceModule(random_state=0).fit(X, amounts > 0, **logged(X))
    log.certify(X_new, amounts_new > 0, 0.04, **logged(X_new))
    sizes = ConfidenceModule(error="absolute", random_state=0).fit(X, amounts, prediction=lean(X))
    regressor = ConfidentRegressor(random_state=0)
    return {
        "classifier": (model, lambda amounts: amounts > 0, lambda X: {}),
        "regressor": (regressor.fit(X, amounts), lambda amounts: amounts, lambda X: {}),
        "log": (log, lambda amounts: amounts > 0, logged),
        "log of amounts": (sizes, lambda amounts: amounts, lambda X: {"prediction": lean(X)}),
    }


def holds(estimate, errors):
    return estimate.low <= errors.mean() <= estimate.high


def spans(estimate):
    return [(drift.start, drift.end, drift.columns[0]) for drift in estimate.drifts]


# When a drift began


@pytest.mark.parametrize(
    ("n_days", "moves", "expected"),
    [
        (20, {"level": (17, 99)}, [("2026-11-18", None, "level")]),
        (20, {"level": (0, 99)}, [("2026-11-01", None, "level")]),
        (20, {"level": (1, 99)}, [("2026-11-02", None, "level")]),
        (20, {"idle": (5, 9)}, [("2026-11-06", "2026-11-10", "idle")]),
        (20, {"main": (6, 99), "level": (14, 99)}, [("2026-11-07", None, "main"), ("2026-11-15", None, "level")]),
        (70, {"level": (52, 99)}, [("2026-12-23", None, "level")]),
    ],
    ids=["late", "the whole file", "all but a day", "over", "two", "shown by week"],
)
def test_a_drift_is_named_by_its_day_though_the_last_day_is_short(model, rng, n_days, moves, expected):
    X = make_rows(150 * n_days + 4, 1)[0]
    days = np.arange(len(X)) // 150
    for column, (start, stop) in moves.items():
        X[column] += X[column].std() * ((days >= start) & (days < stop))
    times, order = FIRST_DAY + days + rng.integers(1440, size=len(X)).astype("m8[m]"), rng.permutation(len(X))
    estimate = model.estimate_mean_error(X.iloc[order], time=times[order])
    assert spans(estimate) == expected
    assert estimate.drifts[0].period == ("2026-12-21" if n_days == 70 else expected[0][0])


def test_the_command_names_the_day_and_the_column(model, tmp_path):
    X = make_rows(4005, 1)[0].assign(day=FIRST_DAY + np.arange(4005) // 200)
    X.assign(idle=X.idle + (X.day >= "2026-11-19")).to_csv(tmp_path / "new.csv", index=False)
    diffident.save(model, tmp_path / "model.dfd")
    words = ["audit", tmp_path / "model.dfd", tmp_path / "new.csv", "--time", "day", "--strict", "--json"]
    result = CliRunner().invoke(main, list(map(str, words)))
    summary = json.loads(result.stdout)
    assert result.exit_code == 1
    assert summary["verdict"]["headline"] == "The rows differ from the training rows in 'idle', since 2026-11-19."
    assert "a drift began" in render(summary)


def test_without_a_time_a_drift_is_named_by_its_row_and_a_sorted_file_has_none(model):
    X = make_rows(6000, 1)[0]
    [(start, end, column)] = spans(model.estimate_mean_error(X.assign(idle=X.idle + (X.index >= 5430))))
    assert (abs(start - 5430) <= 50, end, column) == (True, None, "idle")
    for key in (X.plan, X.main, model.predict_error(X)):
        assert audit(model, X.iloc[np.argsort(key)])["verdict"]["status"] == "ok"


def test_a_small_late_move_in_many_columns_is_dated(rng):
    X, y = rng.normal(size=(4000, 150)), rng.random(4000) < 0.1
    fitted = ConfidenceModule(learner="counts").fit(X, y, prediction=np.zeros(4000))
    days = np.arange(6000) // 600
    found = fitted.estimate_mean_error(rng.normal(size=(6000, 150)) + 0.07 * (days >= 7)[:, None], time=days)
    assert [(drift.start, drift.end) for drift in found.drifts] == [("7", None)]


def test_clean_rows_rarely_raise_a_warning(model):
    n_warnings = 0
    for seed in range(60):
        X = make_rows(600, 100 + seed)[0]
        found = model.estimate_mean_error(X, time=None if seed % 4 else np.arange(600) // 110)
        n_warnings += bool(found.shift or found.drifts or found.faults)
    assert n_warnings <= binom.ppf(0.99, 60, 1 / 500)


def test_labels_date_a_change_in_the_right_answers(model, rng):
    X, amounts = make_rows(6000, 1)
    days = np.arange(6000) // 300
    y = (amounts > 0) ^ ((days >= 13) & (rng.random(6000) < 0.2))
    verdict = audit(model, X, y, time=FIRST_DAY + days)["verdict"]
    assert (verdict["status"], "Since 2026-11-14, labels show more" in verdict["reasons"][1]) == ("broken", True)


def test_labels_from_before_a_drift_do_not_settle_it(model):
    X, amounts = make_rows(8000, 1)
    is_late = X.index >= 7200
    summary = audit(model, X.assign(main=X.main.mask(is_late)), np.where(is_late, None, amounts > 0))
    assert (summary["check"]["status"], summary["verdict"]["status"]) == ("holds", "warning")


# Faulty columns

FAULTS = {
    "empty": lambda values: values * np.nan,
    "times 100": lambda values: values * 100,
    "times 0.01": lambda values: values * 0.01,
    "stuck": lambda values: 0 * values + values.quantile(0.7),
}


@pytest.mark.parametrize("kind", ["classifier", "regressor", "log", "log of amounts"])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_band_holds_after_a_fault(kinds, rng, kind, fault):
    (fitted, truth, given), (X, amounts) = kinds[kind], make_rows(1500, 1)
    for column, where in [("main", X.index >= 0), ("level", rng.random(1500) < 0.3), ("main", X.index >= 1300)]:
        faulty = X.assign(**{column: X[column].mask(where, FAULTS[fault](X[column]))})
        found = fitted.estimate_mean_error(faulty, **given(faulty))
        known = audit(fitted, faulty, truth(amounts), **given(faulty))["estimate"]
        assert [each["column"] for each in found.faults] == [column]
        assert found.low <= known["value"] <= found.high
        assert found.accepted is None or found.accepted.low <= known["accepted"]["value"] <= found.accepted.high
        if kind in ("classifier", "regressor"):
            assert found.value == pytest.approx(known["value"], rel=0.3)


@pytest.mark.parametrize("kind", ["classifier", "regressor", "log", "log of amounts"])
def test_the_band_stays_narrow_for_an_idle_column_and_for_another_mix_of_rows(kinds, rng, kind):
    (fitted, _, given), X = kinds[kind], make_rows(2000, 1)[0]
    clean = fitted.estimate_mean_error(X, **given(X))
    for fault in ("empty", "times 0.01", "stuck"):
        found = fitted.estimate_mean_error(X.assign(idle=FAULTS[fault](X.idle)), **given(X))
        assert found.high - found.low < 2 * (clean.high - clean.low)
    for column in ("main", "level"):
        tilted = X[rng.random(2000) < expit(10 * rankdata(X[column]) / 2000 - 6)]
        found = fitted.estimate_mean_error(tilted, **given(tilted))
        assert (found.shift, found.faults) == (True, [])


def test_a_log_saved_without_reliance_takes_any_column_to_matter(kinds, monkeypatch):
    log, (X, amounts) = kinds["log"][0], make_rows(1500, 1)
    monkeypatch.setattr(log.baseline_, "reliance", None)
    for column in ("main", "idle"):
        faulty = X.assign(**{column: np.nan})
        assert holds(log.estimate_mean_error(faulty, **logged(faulty)), (lean(faulty) > 0) != (amounts > 0))


def test_a_fault_in_the_latest_periods_of_a_file_longer_than_the_sample(model, monkeypatch):
    monkeypatch.setattr(monitor, "sample_size", lambda n_columns: 1500)
    X, amounts = make_rows(9000, 1)
    days = np.arange(9000) // 900
    faulty = pl.from_pandas(X.assign(main=X.main.mask(days >= 8, 0.0)))
    errors = model.measure_errors(faulty, amounts > 0)
    found = model.estimate_mean_error(faulty, np.where(days < 7, amounts > 0, None), time=days)
    assert holds(found, errors)
    assert all(holds(found.periods[str(day)], errors[days == day]) for day in (7, 8, 9))
    assert found.periods["7"].high < 0.12 < 0.25 < found.periods["8"].value


def test_the_command_allows_for_a_column_that_is_empty_in_a_file(model, tmp_path):
    X, amounts = make_rows(1500, 1)
    (faulty := X.assign(main=np.nan)).to_csv(tmp_path / "new.csv", index=False)
    diffident.save(model, tmp_path / "model.dfd")
    result = CliRunner().invoke(main, ["audit", str(tmp_path / "model.dfd"), str(tmp_path / "new.csv"), "--json"])
    summary, errors = json.loads(result.stdout), model.measure_errors(faulty, amounts > 0)
    assert summary["estimate"]["value"] == pytest.approx(errors.mean(), rel=0.2)
    assert any("'main' has gone empty" in reason for reason in summary["verdict"]["reasons"])


def test_labels_tighten_the_band_of_a_fault(model):
    X, amounts = make_rows(3000, 1)
    faulty = X.assign(main=np.nan)
    found = model.estimate_mean_error(faulty, np.where(X.index % 10 == 0, amounts > 0, None))
    assert holds(found, model.measure_errors(faulty, amounts > 0))
    assert found.high - found.low < 0.13


@pytest.mark.parametrize("change", [None, "basic", "gold"])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, np.asarray])
def test_a_category_that_goes_wrong_before_another_librarys_estimator(form, change):
    (X, amounts), (X_new, amounts_new) = make_rows(500, 0), make_rows(500, 1)
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [3]), remainder="passthrough")
    fitted = ConfidentRegressor(make_pipeline(encoder, LinearRegression()), random_state=0)
    faulty = form(X_new.assign(plan=pd.Series(change, X_new.index, "str")))
    found = fitted.fit(form(X), amounts).estimate_mean_error(faulty)
    errors = fitted.measure_errors(faulty, amounts_new)
    assert holds(found, errors)
    assert found.value == pytest.approx(errors.mean(), rel=0.2)


# What labels show


def test_labels_on_handed_off_rows_alone_check_nothing(model):
    X, amounts = make_rows(2000, 1)
    verdict = audit(model, X, np.where(model.accept(X), None, amounts > 0))["verdict"]
    assert (verdict["status"], verdict["headline"][:35]) == ("warning", "No accepted answer has been checked")


def test_labels_that_are_the_models_answers_show_nothing(kinds):
    X, amounts = make_rows(3000, 1)
    (model, *_), (regressor, *_) = kinds["classifier"], kinds["regressor"]
    prediction, _, accept = model.decide(X)
    for fitted, y in [
        (model, prediction),
        (model, np.where(accept, prediction, amounts > 0)),
        (regressor, regressor.predict(X)),
    ]:
        summary = audit(fitted, X, y)
        assert "look copied" in summary["verdict"]["headline"]
        assert summary["check"] is None or summary["check"]["status"] == "open"
    assert (
        audit(model, X, amounts > 0)["copied_labels"] is audit(model, X[:40], prediction[:40])["copied_labels"] is None
    )


def test_a_rare_class_that_is_mostly_missed_heads_the_verdict(rng):
    X = rng.normal(size=(8000, 2))
    y = X[:, 0] + 0.8 * rng.normal(size=8000) > 2.4
    fitted = ConfidentClassifier(LogisticRegression(), max_error=0.05, random_state=0).fit(X[:3000], y[:3000])
    summary = audit(fitted, X[3000:], y[3000:])
    assert (summary["check"]["status"], summary["verdict"]["status"]) == ("holds", "warning")
    assert "of the rows that are not 'False'" in summary["verdict"]["headline"].replace("false", "False")
    assert any("would also have passed" in note for note in summary["notes"])


def test_the_promise_is_not_in_doubt_without_evidence(model):
    X, amounts = make_rows(20_000, 1)
    prediction, expected, accept = model.decide(X)
    right, wrong = (
        np.flatnonzero(accept & side) for side in (prediction == (amounts > 0), prediction != (amounts > 0))
    )
    rows = np.sort([*right[:382], *wrong[:18]])
    summary = audit(
        model, X.iloc[rows].sample(frac=1, random_state=0), pd.Series(amounts[rows] > 0).sample(frac=1, random_state=0)
    )
    assert (summary["check"]["error"] > 0.04, summary["verdict"]["status"]) == (True, "ok")

    strict = pickle.loads(pickle.dumps(model))  # as if the module expected just more error than is promised
    strict.module_.certificate_ = replace(model.certificate_, max_error=0.8 * float(expected[accept].mean()))
    summary = audit(strict, X[:2000])
    assert summary["estimate"]["accepted"]["value"] > strict.certificate_.max_error
    assert summary["verdict"]["status"] == "ok"


def test_a_promise_with_a_bound_stands_beside_its_own_measure_only(rng):
    def rows():
        said = rng.normal(size=3000)
        return {"X": None, "y": said + rng.standard_t(1.5, 3000), "prediction": said}

    module = ConfidenceModule(error="absolute", random_state=0).fit(**rows())
    module.certify(**rows(), max_error=1.3, bound=2.0)
    new = rows()
    summary = audit(module, **new)
    page = render(summary)
    assert summary["check"]["error"] < 1.3 < summary["estimate"]["accepted"]["value"]
    assert f"<b>{summary['check']['error']:.3g}</b><small>promised 1.3, each counted as at most 2<" in page
    assert "promised error" not in page
    assert "<b>needs labels</b>" in render(audit(module, **new | {"y": None}))


def test_errors_in_runs_raise_no_more_alarms_than_independent_ones(rng):
    y = np.zeros(4000, int)
    module = ConfidenceModule(learner="counts").fit(None, y, prediction=y ^ (rng.random(4000) < 0.02))
    module.certify(None, y, 0.04, prediction=y ^ (rng.random(4000) < 0.02))

    def status(wrong):
        return audit(module, None, y, prediction=y ^ wrong)["check"]["status"]

    n_alarms = sum(status(np.repeat(rng.random(200) < 0.04, 20)) == "broken" for _ in range(30))
    assert n_alarms <= binom.ppf(0.95, 30, 0.05)
    assert status(np.repeat(rng.random(400) < 0.2, 10)) == "broken"
    assert status((rng.random(4000) < 0.03) | (np.arange(4000) >= 3970)) == "broken"


def test_runs_are_measured_alike_in_batches(rng):
    losses, whole, in_batches = np.repeat(rng.random(20_000) < 0.05, 8) * 1.0, Runs(), Runs()
    whole.add(losses)
    for batch in np.array_split(losses, 7):
        in_batches.add(batch)
    assert whole.rows_per_independent_row() == in_batches.rows_per_independent_row() == pytest.approx(8, rel=0.3)
