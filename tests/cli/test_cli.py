import csv
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from commands import as_csv, fit, refusal, run

import diffident


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, customers):
    folder = tmp_path_factory.mktemp("trained")
    X, y = customers(2000)
    X.assign(label=y).to_csv(folder / "train.csv", index=False)
    summary = fit(folder / "train.csv", "--max-error", "5%", output=folder / "model.dfd")
    return folder / "model.dfd", summary


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl"])
def test_fit_then_predict(trained, customers, suffix):
    model, summary = trained
    X = customers(300, seed=1)[0].assign(note="kept as typed")
    write, read = {
        "csv": (lambda path: X.to_csv(path, index=False), pd.read_csv),
        "tsv": (lambda path: X.to_csv(path, index=False, sep="\t"), lambda path: pd.read_csv(path, sep="\t")),
        "parquet": (X.to_parquet, pd.read_parquet),
        "jsonl": (
            lambda path: X.to_json(path, orient="records", lines=True),
            lambda path: pd.read_json(path, lines=True),
        ),
    }[suffix]
    write(f"new.{suffix}")
    result = run("predict", model, f"new.{suffix}", "-o", f"answers.{suffix}")
    answers, loaded = read(f"answers.{suffix}"), diffident.load(model)
    assert list(answers) == [*X, "prediction", "expected_error", "accept"]
    pd.testing.assert_frame_equal(answers[list(X)], X)
    assert answers.prediction.tolist() == loaded.predict(X).tolist()
    assert answers.accept.tolist() == loaded.accept(X).tolist()
    np.testing.assert_allclose(answers.expected_error, loaded.predict_error(X), rtol=1e-5)
    assert (result.stdout, f"Accepted {answers.accept.sum()}" in result.stderr) == ("", True)
    assert summary["certificate"]["coverage"] > 0.6
    assert summary["file"]["bytes"] == model.stat().st_size


def test_without_max_error_it_estimates_and_promises_nothing(customers):
    X, y = customers(600)
    X.assign(label=np.where(X.index < 9, "", y), id=X.index).to_csv("train.csv", index=False)
    shown = " ".join(
        run("fit", "train.csv", "--target", "LABEL", "--ignore", "noise", "-o", "model.dfd").stderr.split()
    )
    for words in (
        "9 left out for having no label",
        "Estimates, not promises",
        "identifiers: 'id'",
        "By true class",
        " kB",
    ):
        assert words in shown
    X.drop(columns="noise").to_csv("new.csv", index=False)
    run("predict", "model.dfd", "new.csv", "-o", "answers.csv")
    assert list(pd.read_csv("answers.csv"))[-2:] == ["prediction", "expected_error"]


SAVED_AS = {
    "semicolons and decimal commas": lambda X: as_csv(X, sep=";", decimal=",").encode(),
    "quoted decimal commas": lambda X: as_csv(X, decimal=",").encode(),
    "thousands": lambda X: as_csv(X.assign(income=X.income.map("${:,.2f}".format, na_action="ignore"))).encode(),
    "UTF-16 with tabs": lambda X: as_csv(X, sep="\t").encode("utf-16"),
    "byte-order mark and CRLF": lambda X: as_csv(X).replace("\n", "\r\n").encode("utf-8-sig"),
    "title and empty rows": lambda X: ("Customers by age, 2026\n\n" + as_csv(X).replace("\n", "\n,,,\n\n", 3)).encode(),
    "capitals and spaces": lambda X: as_csv(X, na_rep="N/A").upper().replace(",", ", ").encode(),
    "empty column": lambda X: as_csv(X).replace("\n", ",\n").encode(),
}


@pytest.mark.parametrize("save_as", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them(trained, customers, tmp_path, save_as):
    X = customers(60, seed=2)[0]
    (tmp_path / "new.csv").write_bytes(save_as(X))
    run("predict", trained[0], "new.csv", "-o", "answers.parquet")
    expected = diffident.load(trained[0]).predict_error(X)
    np.testing.assert_allclose(pd.read_parquet("answers.parquet").expected_error, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "classes",
    [["None", "NA", "null"], ["007", "7b", "1.50"], ["-1", "1"], ["[red]", "<script>", "\x1b[31m"], ["é", "ü"]],
)
def test_labels_stay_as_typed(rng, classes):
    codes = np.arange(90) % len(classes)
    pd.DataFrame({"x": codes + rng.normal(0, 0.1, 90), "label": np.array(classes)[codes]}).to_csv(
        "train.csv", index=False
    )
    shown = run("fit", "train.csv", "--target", "label", "-o", "model.dfd").stderr
    run("predict", "model.dfd", "train.csv", "-o", "answers.csv")
    with open("answers.csv", encoding="utf-8") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == [classes[code] for code in codes]
    assert all(name.replace("\x1b", r"\x1b") in shown for name in classes)


def test_formulas_stay_text_in_a_spreadsheet(rng):
    frame = pd.DataFrame({"x": np.tile([-1.5, 2], 20), "=note": ["@SUM(A1)", "-"] * 20, "label": ["=1+1", "+cmd"] * 20})
    frame.to_csv("train.csv", index=False)
    fit("train.csv")
    for name in ("answers.csv", "answers.parquet"):
        run("predict", "model.dfd", "train.csv", "-o", name)
    with open("answers.csv") as file:
        rows = [row[:4] for row in csv.reader(file)]
    assert rows[:3] == [
        ["x", "'=note", "label", "prediction"],
        ["-1.5", "'@SUM(A1)", "'=1+1", "'=1+1"],
        ["2.0", "-", "'+cmd", "'+cmd"],
    ]
    assert pd.read_parquet("answers.parquet").prediction[0] == "=1+1"


def test_a_bad_number_is_named_by_column_and_line(trained, customers):
    X, y = customers(400)
    frame = X.astype({"age": object}).assign(label=y, memo="")
    frame.loc[5, "memo"] = "two\nlines"
    frame.loc[[197, 297], "age"] = ["NA", "abc"]
    frame.to_csv("bad.csv", index=False)
    for command in (["fit", "bad.csv", "--target", "label"], ["predict", trained[0], "bad.csv"]):
        assert "Column 'age' has 'abc' on line 300 of bad.csv" in refusal(*command, "-o", "out.csv")
    assert not os.path.exists("out.csv")
    assert fit("bad.csv", "--kind", "age=category")["n_rows"] == 400


def test_a_code_column_is_read_as_in_training(tmp_path):
    pd.DataFrame({"code": ["01", "1", "A3"] * 20, "label": list("xyz") * 20}).to_csv("train.csv", index=False)
    fit("train.csv")
    (tmp_path / "new.csv").write_text("code\n1\n01\n")
    run("predict", "model.dfd", "new.csv", "-o", "answers.csv")
    assert pd.read_csv("answers.csv").prediction.tolist() == ["y", "x"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "is empty"),
        ("x,label\n", [], "has no rows"),
        ("x,lable\n1,a\n", [], "no column 'label'. Did you mean 'lable'?"),
        ("x,x,label\n1,2,a\n", [], "two columns named 'x'"),
        ("x,label\n1,a\n2,b,c\n3,a\n4,b\n", [], "Line 3 of data.csv has 3 cells"),
        ("x,label\n1,a\n2,a\n", [], "only one class"),
        ("label\na\nb\n", [], "no column to learn from"),
        ('x,label\n"1,234",a\n"2,345",b\n', [], "decimal comma or a thousands comma"),
        ("x,label\n1,a\n2,b\n", ["--max-error", "2"], "Write it as 0.02 or as 2%"),
        ("x,label\n1,a\n2,b\n", ["--score", "x"], "needs --prediction"),
        ("x,label\n1,a\n2,b\n", ["--ignore", "label"], "is the target"),
        ("x,label\n1,0.5\n2,1.5\n3,2.5\n", ["--max-error", "2%"], "needs --tolerance"),
        ("x,label\n" + "".join(f"1,{n % 30}\n" for n in range(300)), [], "Say which with --task"),
        ("x,label\n1,a\n2,b\n", ["-o", "data.csv"], "inputs are never replaced"),
        ("x,label\n1,a\n2,b\n", ["-o", "nowhere/model.dfd"], "does not exist"),
    ],
)
def test_mistakes_get_one_message_and_lose_nothing(tmp_path, content, options, message):
    (tmp_path / "data.csv").write_text(content)
    assert message in refusal("fit", "data.csv", "--target", "label", "-o", "model.dfd", *options)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_predict_never_overwrites_a_column_or_an_input(trained, customers):
    X = customers(10)[0]
    X.assign(Prediction="theirs").to_csv("new.csv", index=False)
    assert "--prefix" in refusal("predict", trained[0], "new.csv", "-o", "answers.csv")
    run("predict", trained[0], "new.csv", "-o", "answers.csv", "--prefix", "our_")
    assert list(pd.read_csv("answers.csv"))[-4:] == ["Prediction", "our_prediction", "our_expected_error", "our_accept"]
    assert "never replaced" in refusal("predict", trained[0], "new.csv", "-o", "./new.csv")
    assert "not a diffident model" in refusal("predict", "new.csv", "new.csv", "-o", "answers.csv")
    X.drop(columns="plan").to_csv("new.csv", index=False)
    assert "no column 'plan'" in refusal("predict", trained[0], "new.csv", "-o", "answers.csv")


@pytest.mark.parametrize("columns", [["age", "income", "plan"], []])
def test_a_log_of_predictions(customers, columns):
    X, y = customers(6000)
    log = X[columns].assign(said=np.where(X.age > 52, "1.0", "0.0"), sure=np.abs(X.age - 52), label=(y == "stay") * 1)
    log[:3000].to_csv("log.csv", index=False)
    log[3000:].drop(columns="label").to_csv("new.csv", index=False)
    summary = fit("log.csv", "--prediction", "said", "--score", "sure", "--max-error", "8%")
    run("predict", "model.dfd", "new.csv", "-o", "answers.csv")
    answers, wrong = pd.read_csv("answers.csv"), ((X.age > 52) != (y == "stay"))[3000:].to_numpy()
    assert list(answers)[-3:] == ["sure", "expected_error", "accept"]
    assert answers.expected_error.mean() == pytest.approx(wrong.mean(), abs=0.025)
    assert wrong[answers.accept].mean() <= 0.08
    assert answers.accept.mean() > (0.6 if columns else 0.2)
    assert (summary["second_opinion"] is not None) == bool(columns)
    assert isinstance(diffident.load("model.dfd"), diffident.ConfidenceModule)


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize("options", [[], ["--tolerance", "0.5", "--max-error", "10%"]])
def test_a_numeric_target(rng, logged, options):
    X = pd.DataFrame(rng.uniform(size=(4000, 2)), columns=["a", "b"])
    y = 5 * X.a + X.b * rng.normal(size=4000)
    X = X.assign(prediction=5 * X.a) if logged else X
    X.assign(label=y)[:2000].to_csv("train.csv", index=False)
    X[2000:].to_csv("new.csv", index=False)
    fit("train.csv", *options, *["--prediction", "prediction"] * logged)
    run("predict", "model.dfd", "new.csv", "-o", "answers.csv")
    answers = pd.read_csv("answers.csv")
    errors = np.abs(answers.prediction - y[2000:].to_numpy())
    assert answers.expected_error.mean() == pytest.approx(np.mean(errors > 0.5 if options else errors), abs=0.04)
    assert np.corrcoef(answers.expected_error, answers.b)[0, 1] > 0.9


def test_task_settles_whole_numbers(rng):
    pd.DataFrame({"x": np.arange(300) % 5 + rng.normal(0, 0.1, 300), "label": np.arange(300) % 5}).to_csv(
        "train.csv", index=False
    )
    assert (fit("train.csv")["measure"], fit("train.csv", "--task", "regression")["measure"]) == ("failure", "absolute")


def test_groups_and_time(customers):
    X, y = customers(1200)
    X.assign(label=y, who=X.index // 4, day=pd.date_range("2024-01-01", periods=1200).strftime("%d/%m/%Y")).to_csv(
        "train.csv", index=False
    )
    summary = fit("train.csv", "--group", "who", "--time", "day", "--max-error", "25%")
    assert summary["ordered"]
    assert 0 < summary["certificate"]["n_independent"] <= summary["certificate"]["n_rows"] / 4 + 1
    X.to_csv("new.csv", index=False)
    run("predict", "model.dfd", "new.csv", "-o", "answers.csv")


def test_text_gives_the_same_outputs_in_the_c_locale(tickets, tmp_path):
    texts, y = tickets(300)
    pd.DataFrame({"text": texts, "label": np.char.add(y, " é")}).to_csv("train.csv", index=False)
    fit("train.csv")
    pd.DataFrame({"text": ["Café refund", "parcel 📦", ""]}).to_csv("new.csv", index=False)
    run("predict", "model.dfd", "new.csv", "-o", "here.csv")
    command = [sys.executable, "-m", "diffident", "predict", "model.dfd", "new.csv", "-o", "there.csv"]
    subprocess.run(command, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, check=True)
    assert (tmp_path / "there.csv").read_bytes() == (tmp_path / "here.csv").read_bytes()
    assert pd.read_csv("here.csv").prediction[:2].tolist() == ["billing é", "shipping é"]
    assert len(pd.read_csv("here.csv")) == 3


def test_demo_answers_most_rows_and_leaves_nothing_behind(tmp_path):
    outcome = json.loads(run("demo", "--json").stdout)
    assert outcome["predict"]["n_accepted"] > 200
    assert not list(tmp_path.iterdir())


def test_help_imports_no_numerical_library():
    program = "import sys, diffident.cli; print({'numpy', 'polars', 'numba', 'sklearn'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "set()\n"
    )
