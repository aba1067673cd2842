import json
from pathlib import Path

import browsers
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.stats import binom

import diffident
from diffident import ConfidentClassifier, DifferentialClassifier, audit, figures, summarize, write_report
from diffident.cli import main
from diffident.monitor.sequential_test import blocks_of, evidence_against, rate_bounds

HOSTILE = ["<script>document.title='run'</script>", "$\\frac{[red]</svg><img src=x>"]


def run(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def audited(*arguments, status=0):
    return json.loads(run("audit", *arguments, "--json", status=status).stdout)


def linear(**settings):
    return ConfidentClassifier(DifferentialClassifier(discriminator="linear"), random_state=0, **settings)


def flipped(y, where):
    return np.where(where, np.where(y == "stay", "leave", "stay"), y)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(customers):
    model = linear(max_error=0.05).fit(*customers(3000))
    model.module_.target_ = "label"
    return model


@pytest.fixture
def saved(model):
    diffident.save(model, "model.dfd")
    return "model.dfd"


def test_a_promise_that_just_holds_rarely_raises_an_alarm_in_a_year_of_daily_tests(rng):
    blocks, n_alarms, n_missed = blocks_of(np.arange(6000)), 0, 0
    for _ in range(60):
        errors = rng.random(6000) < 0.05
        days = [(np.bincount(blocks[:n], errors[:n]), np.bincount(blocks[:n])) for n in range(100, 6001, 100)]
        n_alarms += any(evidence_against(*day, 0.05)[0] >= np.log(20) for day in days)
        low, high = rate_bounds(errors.sum(), 6000, 0.05)
        n_missed += not 0.03 < low < 0.05 < high < 0.08
    assert max(n_alarms, n_missed) <= binom.ppf(0.95, 60, 0.05)


def test_a_late_break_is_caught_before_the_mean_shows_it(model, customers, rng):
    X, y = customers(20_000, seed=1)
    assert audit(model, X, y)["verdict"]["headline"] == "The promise holds on these rows."
    summary = audit(model, X, flipped(y, (np.arange(20_000) >= 19_500) & (rng.random(20_000) < 0.3)))
    assert (summary["verdict"]["status"], summary["check"]["error"] < 0.05) == ("broken", True)
    assert 19_000 < summary["check"]["since"]["row"] < 19_800


def test_picked_rows_copies_and_groups_raise_no_false_alarm(model, customers):
    X, y = customers(20_000, seed=1)
    prediction, expected, accepted = model.decide(X)
    doubtful = accepted & (expected > np.quantile(expected[accepted], 0.9))
    check = audit(model, X, np.where(doubtful, y, None))["check"]
    assert (check["status"], check["is_random_sample"], check["error"] > 0.1) == ("open", False, True)

    wrong, right = (np.flatnonzero(accepted & side) for side in (prediction != y, prediction == y))
    rows = np.repeat([*wrong[:3], *right[:27]], 30)
    assert audit(model, X.iloc[rows], y[rows])["check"]["status"] == "open"
    rows = np.array([*wrong[:90], *right[:810]])
    statuses = [
        audit(model, X.iloc[rows], y[rows], groups=of)["check"]["status"] for of in (None, np.arange(900) // 30)
    ]
    assert statuses == ["broken", "open"]


def test_each_group_has_its_promise_tested(customers, rng):
    model = linear(max_error=0.08, by="plan").fit(*customers(4000))
    X, y = customers(4000, seed=1)
    summary = audit(model, X, flipped(y, (X.plan == "pro") & (rng.random(4000) < 0.12)))
    assert [part["value"] for part in summary["check"]["parts"] if part["status"] == "broken"] == ["pro"]
    assert "for each value of 'plan'" in summary["promise"]
    for each in (summary, summarize(model)):
        json.dumps(each, allow_nan=False)
        assert "Each promise" in Path(write_report(each, "report.html")["path"]).read_text(encoding="utf-8")


def test_wrong_labels_head_the_mistakes_and_slices_are_found(model, customers):
    X, y = customers(3000, seed=1)
    surest = int(model.predict_error(X).argmin())
    summary = audit(model, X, flipped(y, (np.arange(3000) == surest) | ((X.noise > 1.3) & (X.index % 2 == 0))))
    assert (summary["mistakes"][0]["row"], summary["mistakes"][0]["cells"]["plan"]) == (surest, X.plan[surest])
    assert summary["slices"][0]["rule"].startswith("noise > 1.")
    assert sum(each["n_rows"] for each in summary["confusions"]) == round(3000 * summary["estimate"]["value"])
    assert set(figures(summary)) >= {"tradeoff", "calibration"}


def test_a_certificate_that_accepts_nothing_is_a_warning(customers):
    verdict = audit(linear(max_error=0.001).fit(*customers(300)), customers(300, seed=1)[0])["verdict"]
    assert (verdict["status"], "hands off every row" in verdict["headline"]) == ("warning", True)


@pytest.mark.parametrize("error", ["failure", "absolute"])
def test_a_predictor_with_no_errors_in_training_is_not_called_worse_without_cause(rng, error):
    X, said = rng.normal(size=(5200, 2)), rng.integers(2, size=5200)
    module = diffident.ConfidenceModule(error=error, random_state=0).fit(X[:200], said[:200], prediction=said[:200])
    y = said ^ (np.arange(5200) == 300) if error == "failure" else None
    summary = audit(module, X[200:], None if y is None else y[200:], prediction=said[200:])
    assert (summary["verdict"]["status"], summary["estimate"]["high"] < 0.001) == ("ok", True)
    assert audit(module, X[200:], 1 - said[200:], prediction=said[200:])["verdict"]["status"] == "warning"


def test_the_exit_status_raises_the_alarm(saved, customers, rng):
    X, y = customers(2000, seed=1)
    X.to_csv("same.csv", index=False)
    X.assign(income=X.income * 100).to_csv("cents.csv", index=False)
    X.assign(truth=flipped(y, rng.random(2000) < 0.2)).to_parquet("changed.parquet")
    assert audited(saved, "same.csv", "--strict")["verdict"]["headline"] == "No sign of trouble."
    assert audited(saved, "cents.csv")["estimate"]["shifted_columns"][0] == "income"
    assert "'income'" in run("audit", saved, "cents.csv", "--strict", status=1).stderr
    assert "pass --target" in audited(saved, "changed.parquet")["notes"][0]
    assert audited(saved, "changed.parquet", "--target", "truth", status=1)["check"]["status"] == "broken"
    assert "Did you mean 'truth'" in run("audit", saved, "changed.parquet", "--target", "trut", status=2).stderr
    assert "ends in .html" in run("audit", saved, "same.csv", "--report", "same.csv", status=2).stderr


def test_a_model_from_the_command_line_knows_its_columns_and_its_target(customers):
    X, y = customers(600)
    X.assign(Label=y).to_csv("train.csv", index=False)
    X, y = customers(1000, seed=1)
    X.assign(label=y, noise=X.noise + 1).to_csv("new.csv", index=False)
    run("fit", "train.csv", "--target", "Label", "-o", "model.dfd", "--jobs", 1, "--report", "fit.html")
    summary = audited("model.dfd", "new.csv")
    assert (summary["n_labelled"], summary["estimate"]["shifted_columns"]) == (1000, ["noise"])
    assert "Error against model size" in Path("fit.html").read_text(encoding="utf-8")


def test_labels_as_people_type_them(saved, customers):
    X, y = customers(300, seed=1)
    typed = np.select([X.index < 100, X.index < 110, X.index < 112], [np.char.upper(y), " n/a ", "paused"], y)
    X.assign(label=typed).to_csv("typed.csv", index=False)
    summary = audited(saved, "typed.csv")
    assert (summary["n_labelled"], {each["class"] for each in summary["classes"]}) == (290, {"stay", "leave", "paused"})
    assert any("no class 'paused'" in note for note in summary["notes"])


def test_a_model_fitted_on_an_array_reads_the_columns_beside_the_target(rng):
    X = rng.normal(size=(400, 2))
    diffident.save(linear().fit(X[:200], X[:200, 0] > 0), "array.dfd")
    pd.DataFrame({"y": X[200:, 0] > 0, "a": X[200:, 0], "b": X[200:, 1]}).to_csv("new.csv", index=False)
    summary = audited("array.dfd", "new.csv", "--target", "y")
    assert (summary["n_labelled"], summary["estimate"]["value"] < 0.1) == (200, True)


def test_files_in_parts_give_what_python_gives_for_the_whole(model, saved, customers):
    X, y = customers(3000, seed=1)
    known, days = np.arange(3000) % 3 > 0, np.datetime64("2026-03-01") + np.arange(3000) // 100
    table = X.assign(label=np.where(known, y, "NA"), day=pd.Series(days).dt.strftime("%d/%m/%Y"))
    table[:1500].to_csv("early.csv", index=False)
    table[1500:].assign(day=days[1500:]).to_parquet("late.parquet")
    parts = audited(saved, "early.csv", "late.parquet", "--time", "day")
    whole = audit(model, X, np.where(known, y, None), time=days)
    assert parts["n_labelled"] == 2000
    for name in ("check", "classes", "confusions", "slices"):
        assert parts[name] == whole[name]
    assert [(each["period"], each["value"]) for each in parts["periods"]] == [
        (each["period"], pytest.approx(each["value"], rel=1e-4)) for each in whole["periods"]
    ]
    places = [each["row"] + 1500 * (each["file"] == "late.parquet") for each in parts["mistakes"]]
    assert places == [each["row"] for each in whole["mistakes"]]


def test_a_long_file_goes_through_in_batches_and_gives_a_small_page(model, saved, customers):
    X, y = customers(150_000, seed=1)
    pl.from_pandas(X.assign(label=y, minute=np.arange(150_000))).write_parquet("long.parquet", row_group_size=20_000)
    summary = audited(saved, "long.parquet", "--time", "minute", "--report", "report.html")
    assert summary["estimate"]["value"] == pytest.approx(np.mean(model.predict(X) != y))
    assert (summary["n_judged"], len(summary["periods"])) == (50_000, 30)
    assert summary["report"]["bytes"] < 200_000


@pytest.mark.parametrize("options", [[], ["--tolerance", 1, "--max-error", "20%"], ["--bound", 3, "--max-error", 0.6]])
def test_a_log_of_amounts(rng, options):
    def write(path, spread):
        x = rng.uniform(size=1500)
        pd.DataFrame({"x": x, "said": 5 * x, "truth": 5 * x + spread * x * rng.normal(size=1500)}).to_csv(
            path, index=False
        )

    for path, spread in {"log.csv": 1.5, "same.csv": 1.5, "worse.csv": 5}.items():
        write(path, spread)
    run(
        "fit", "log.csv", "--target", "truth", "--prediction", "said", "-o", "log.dfd", "--report", "fit.html", *options
    )
    assert audited("log.dfd", "same.csv")["verdict"]["status"] == "ok"
    summary = audited("log.dfd", "worse.csv", "--report", "audit.html", status=int(bool(options)))
    assert summary["verdict"]["status"] == ("broken" if options else "warning")
    assert summary["slices"][0]["rule"].startswith("x > ")


def test_label_writes_rows_as_typed_and_passes_over_those_with_a_label(model, saved, customers):
    X, y = customers(1500, seed=1)
    X.assign(code="007").to_csv("new.csv", index=False)
    run("label", saved, "new.csv", "-n", 40, "-o", "picked.csv")
    picked = pd.read_csv("picked.csv", dtype={"code": str})
    assert (list(picked), set(picked.code), picked.label.count()) == ([*X, "code", "label"], {"007"}, 0)
    assert picked.noise.tolist() == X.noise[np.sort(model.choose_to_label(X, 40))].tolist()

    X.assign(label=np.where(X.index < 500, y, "")).to_csv("some.csv", index=False)
    rows = json.loads(run("label", saved, "some.csv", "--purpose", "certify", "-o", "sample.csv", "--json").stdout)[
        "rows"
    ]
    assert (len(rows), min(rows) >= 500) == (min(model.rows_needed(), 1000), True)
    X.assign(label=y).to_csv("all.csv", index=False)
    assert "has a label already" in run("label", saved, "all.csv", "-o", "none.csv", status=2).stderr


def test_a_model_with_no_module_is_refused(customers):
    X, y = customers(100)
    diffident.save(DifferentialClassifier(discriminator="linear").fit(X, y), "bare.dfd")
    X.to_csv("new.csv", index=False)
    assert "no confidence module" in run("audit", "bare.dfd", "new.csv", status=2).stderr


def test_a_fitted_model_shows_its_promise_in_a_notebook(model):
    assert "at most 5% of the answers" in model._repr_mimebundle_()["text/html"]
    assert "Promise" in model.module_._repr_mimebundle_()["text/html"]
    assert "Promise" not in linear()._repr_mimebundle_()["text/html"]


@pytest.fixture(scope="module")
def browser():
    chromium = browsers.program("chromium", "chromium-browser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=browsers.QUIET)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_in_a_browser(browser, customers, tmp_path, width):
    def hostile(n_rows, seed):
        X, y = customers(n_rows, seed)
        X = X.replace({"plan": {"pro": HOSTILE[0], "plus": HOSTILE[1]}}).rename(columns={"plan": HOSTILE[1] + "漢"})
        return X, np.where(y == "stay", *HOSTILE)

    model, (X, y) = linear(max_error=0.05).fit(*hostile(2000, 0)), hostile(2000, 1)
    kept = (X.iloc[:, 2] != "basic").to_numpy()
    summary = audit(model, X[kept], y[kept], time=np.where(X.age[kept] > 40, *HOSTILE))
    write_report(summary, "report.html")

    page, requests, complaints = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(address := (tmp_path / "report.html").as_uri())
    assert (requests, complaints) == ([address], [])
    assert page.inner_text("h1") == summary["verdict"]["headline"]
    assert [page.locator(tag).count() for tag in ("script", "img", ".chart svg")] == [1, 0, len(figures(summary))]
    assert HOSTILE[0] in page.inner_text("#confusions-table")
    assert HOSTILE[1][:20] in page.text_content("#drift")
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    def shown():
        return float(page.inner_text("#answered-text")[:-1]), page.locator("#dot").bounding_box()["x"]

    share, place = shown()
    assert page.inner_text("#level-text") == "5%"
    within = [at for at, error in zip(*summary["curve"].values(), strict=True) if error <= 0.05]
    assert 100 * max(within) - 10 < share < 100 * max(within)  # certifying leaves a margin
    page.press("#level", "Home")
    assert np.all(np.less(shown(), (share, place)))
    page.press("#level", "End")
    assert shown()[0] == 100
