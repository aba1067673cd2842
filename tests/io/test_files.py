"""Data files: formats, compression, pipes, and the ways in which people save a table."""

import csv
import datetime
import gc
import glob
import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from click.testing import CliRunner
from commands import as_csv, fit, refusal, run
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow.parquet import read_table, write_table
from python_calamine import CalamineWorkbook

import diffident
from diffident.cli import main
from diffident.io import cell_formats, delimited, json_lines, parquet
from diffident.io import fast_cast as bulk
from diffident.io.data_files import DataFile, joined
from diffident.io.sources import Source

with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_batches(monkeypatch):
    for module in (delimited, json_lines, parquet):
        monkeypatch.setattr(module, "BATCH_BYTES", 40)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(700, size=120), unit="D")
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 120),
            "balance": np.where(rng.random(120) < 0.1, np.nan, rng.normal(0, 2000, 120).round(2)),
            "plan": rng.choice(["basic", "Café Größe", "it's plus"], 120),
            "joined": days.strftime("%Y-%m-%d"),
            "member": rng.random(120) < 0.5,
        }
    )
    lean = (frame.age - 50) / 10 + frame.balance.fillna(0) / 2000 + (frame.plan == "basic") + (days.year - 2023)
    return frame.assign(label=np.where(lean + frame.member + rng.normal(size=120) > 1.3, "stay", "leave"))


@pytest.fixture(scope="module")
def model(tmp_path_factory, table):
    folder = tmp_path_factory.mktemp("files")
    table.to_csv(folder / "train.csv", index=False)
    fit(folder / "train.csv", output=folder / "model.dfd")
    return folder / "model.dfd"


def answers(model, name, *options):
    run("predict", model, name, "-o", "answers.parquet", *options)
    return read_table("answers.parquet")["expected_error"].to_numpy()


def save(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def workbook(name="rows.xlsx", **sheets):
    with xlsxwriter.Workbook(name, {"default_date_format": "dd/mm/yyyy"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for at, cells in enumerate(rows):
                sheet.write_row(at + 1, 1, [None if pd.isna(cell) else cell for cell in cells])
    return name


def cells_of(frame):
    return [list(frame), *frame.assign(joined=pd.to_datetime(frame.joined)).to_numpy(object).tolist()]


def zipped(**members):
    with zipfile.ZipFile("rows.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "rows.zip"


def with_dates(frame, spelling):
    return frame.assign(joined=pd.to_datetime(frame.joined).dt.strftime(spelling))


def with_second_line(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


def written(name, write, **options):
    write(name, **options)
    return name


SAVED_AS = {
    "parquet": lambda X: written("rows.parquet", X.set_axis(np.arange(len(X)) ** 2).to_parquet),
    "xlsx": lambda X: workbook(rows=cells_of(X)),
    "xlsx with notes": lambda X: workbook(notes=[["Read me"]], rows=[["Customers"], [], *cells_of(X)]),
    "json lines": lambda X: save("rows.jsonl", X.to_json(orient="records", lines=True)),
    "json from Python": lambda X: save("rows.txt", "\n\n".join(map(json.dumps, X.to_dict("records")))),
    "json array": lambda X: save("rows.json", X.to_json(orient="records", indent=2).encode("utf-8-sig")),
    **{
        suffix: lambda X, suffix=suffix: written(f"rows.csv.{suffix}", X.to_csv, index=False)
        for suffix in ("gz", "bz2", "xz", "zip")
    },
    "gzip with no suffix": lambda X: save("rows", gzip.compress(X.to_parquet())),
    "zip from a Mac": lambda X: zipped(**{"a/rows.csv": as_csv(X), "__MACOSX/a/._rows.csv": "", "a/.DS_Store": ""}),
    "Windows-1252": lambda X: save("rows.csv", as_csv(X, sep=";", decimal=",").encode("cp1252")),
    "old Mac line ends": lambda X: save("rows.csv", as_csv(X, sep="|").replace("\n", "\r")),
    "sep line": lambda X: save("rows.csv", "sep=;\n" + as_csv(X, sep=";")),
    "spaces before quotes": lambda X: save("rows.csv", as_csv(X, quoting=csv.QUOTE_ALL).replace('","', '", "')),
    "two files joined": lambda X: save("rows.csv", as_csv(X[:50]) + "\ufeff" + as_csv(X[50:])),
    "units": lambda X: save("rows.csv", with_second_line(as_csv(X), "years,EUR,,,,")),
    "dashes for units": lambda X: save("rows.csv", with_second_line(as_csv(X), "-,-,,,,")),
    "totals": lambda X: save("rows.csv", as_csv(X) + f"{X.age.sum()},,Total,,,\n"),
    "code fence": lambda X: save("rows.csv", f"```csv\n{as_csv(X)}```\n"),
    "day first": lambda X: save("rows.csv", as_csv(with_dates(X, "%d/%m/%Y"))),
    "month names": lambda X: save("rows.csv", as_csv(with_dates(X, "%d %b %Y"))),
    "formula errors": lambda X: save("rows.csv", as_csv(X, na_rep="#DIV/0!")),
    "curly apostrophes": lambda X: save("rows.csv", as_csv(X).replace("'", "’")),
    "columns in reverse": lambda X: save("rows.csv", as_csv(X[X.columns[::-1]])),
}


@pytest.mark.parametrize("save_as", SAVED_AS.values(), ids=SAVED_AS)
def test_every_form_gives_the_same_answers(model, table, save_as, tiny_batches):
    np.testing.assert_allclose(answers(model, save_as(table)), diffident.load(model).predict_error(table), rtol=1e-6)


@pytest.mark.parametrize("form", ["parquet", "xlsx with notes", "day first", "units", "columns in reverse"])
def test_every_form_gives_the_same_model(model, table, form):
    fit(SAVED_AS[form](table))
    np.testing.assert_array_equal(*(diffident.load(path).predict_error(table) for path in (model, "model.dfd")))


def test_a_fitted_model_takes_an_array_in_the_order_of_the_file(model, table):
    loaded, X = diffident.load(model), table.drop(columns="label")
    assert loaded.feature_names_in_.tolist() == list(X)
    np.testing.assert_array_equal(loaded.predict_error(X.to_numpy(object)), loaded.predict_error(X))


def test_stray_spellings_of_a_label_join_their_class(model, table):
    stays = table.index[table.label == "stay"][:4]
    slips = table.copy()
    slips.loc[stays, "label"] = ["STAY", "stay.", " stay", "ｓｔａｙ"]
    fit(save("rows.csv", as_csv(slips)))
    assert diffident.load("model.dfd").classes_.tolist() == ["leave", "stay"]


def test_rows_that_only_look_like_margins_are_kept(model, table):
    lookalike = table.copy().astype({"age": object, "balance": object})
    lookalike.loc[0, ["age", "balance"]] = "-"
    lookalike.loc[119, "plan"] = "Total"
    assert len(answers(model, save("rows.csv", as_csv(lookalike)))) == 120
    shown = run("predict", model, SAVED_AS["totals"](table), "-o", "answers.csv").stderr
    assert "Left out a row of totals on line 122 of rows.csv" in shown


def test_a_late_cell_settles_how_early_batches_are_read(model, table, tiny_batches):
    rows = pd.concat([table] * 6, ignore_index=True).assign(balance=1.234, joined="2023-02-01")
    rows.loc[719, ["balance", "joined"]] = [2.5, "2023-01-25"]
    name = save("rows.csv", as_csv(with_dates(rows, "%d/%m/%Y"), decimal=","))
    assert len(list(DataFile(name).batches())) > 2
    np.testing.assert_allclose(answers(model, name), diffident.load(model).predict_error(rows), rtol=1e-6)


@pytest.mark.parametrize(
    ("balance", "joined", "separator", "option", "message"),
    [
        ("1,234", "2023-02-01", ",", ["--decimal", "."], "thousands comma. Say which with --decimal"),
        ("1.234", "2023-02-01", ";", ["--decimal", ","], "thousands point. Say which with --decimal"),
        ("1234", "01/02/2023", ",", ["--dates", "day-first"], "say which with --dates"),
    ],
)
def test_what_reads_two_ways_is_refused_until_an_option_says(model, table, balance, joined, separator, option, message):
    name = save("rows.csv", as_csv(table.assign(balance=balance, joined=joined), sep=separator))
    assert message in refusal("predict", model, name, "-o", "answers.csv")
    due = diffident.load(model).predict_error(table.assign(balance=1234, joined="2023-02-01"))
    np.testing.assert_allclose(answers(model, name, *option), due, rtol=1e-6)


def test_a_model_remembers_how_training_spelled_dates(table):
    fit(SAVED_AS["day first"](table))
    loaded = diffident.load("model.dfd")
    due = loaded.predict_error(table.assign(joined="2023-12-01"))
    np.testing.assert_array_equal(loaded.predict_error(table.assign(joined="01/12/2023")), due)
    np.testing.assert_allclose(answers("model.dfd", save("new.csv", as_csv(table.assign(joined="01/12/2023")))), due)


def test_sheets_that_fit_alike_need_a_choice(model, table):
    name = workbook(May=cells_of(table[:50]), June=cells_of(table[50:]))
    assert "'May', 'June' in rows.xlsx. Choose with --sheet" in refusal("predict", model, name, "-o", "answers.csv")
    assert len(answers(model, name, "--sheet", "june")) == 70
    assert "no sheet 'July'" in refusal("predict", model, name, "-o", "answers.csv", "--sheet", "July")


def test_a_merged_cell_belongs_to_each_of_its_rows():
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["region", "x"])
        sheet.merge_range(1, 0, 2, 0, "North")
        sheet.write_column(1, 1, [1e-12, 2, 3])
    assert joined(list(DataFile("rows.xlsx").batches())).rows() == [("North", 1e-12), ("North", 2), (None, 3)]


def test_an_encoding_is_found_however_late_it_shows_and_can_be_named():
    name = save("rows.csv", ("x,name\n" + "1,plain\n" * 200_000 + "2,Größe für Müller\n").encode("cp1252"))
    assert joined(list(DataFile(name).batches()))["name"][-1] == "Größe für Müller"
    assert "name its --encoding" in DataFile(name).notes[0]
    assert "--encoding" in refusal("fit", name, "--target", "name", "-o", "model.dfd", "--encoding", "utf-8")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["città", "Velocità", "può"]),
        ("cp1252", ["Düsseldorf"]),
        ("cp1250", ["Kraków", "Łódź", "więcej"]),
        ("cp1251", ["Москва", "красный"]),
        ("cp932", ["東京", "いいえ", "ポイント"]),
    ],
)
@pytest.mark.parametrize("separator", ",|")
def test_a_few_words_among_numbers_show_their_encoding(encoding, words, separator):
    rows = pd.DataFrame({"x": np.arange(30) * 1.37, "name": np.resize(words, 30), "day": "2024-01-31"})
    name = save("rows.csv", as_csv(rows, sep=separator).encode(encoding))
    assert joined(list(DataFile(name).batches()))["name"].to_list() == rows.name.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp932"])
@pytest.mark.parametrize("heading", ["n", "no"])
def test_a_long_file_shows_its_encoding_wherever_a_sample_ends(encoding, heading):
    memo = "東京の天気は晴れですが、明日は雨が降るでしょう"
    name = save("rows.csv", (f"{heading},memo\n" + f"1,{memo}\n" * 10_000).encode(encoding))
    assert joined(list(DataFile(name).batches())).rows() == [("1", memo)] * 10_000


def test_a_late_accent_in_utf_8_needs_no_guess():
    file = DataFile(save("rows.csv", "x,name\n" + "1,plain\n" * 200_000 + "2,Größe\n"))
    assert joined(list(file.batches()))["name"][-1] == "Größe"
    assert not file.notes


def test_a_named_encoding_reads_what_too_few_words_cannot_show():
    source = Source(Path(save("rows.csv", "x,label\n1,Ø\n2,fidèle\n".encode("cp1252"))), encoding="cp1252")
    assert joined(list(DataFile(source).batches()))["label"].to_list() == ["Ø", "fidèle"]


def test_dates_that_became_counts_of_days_are_refused_by_their_cause(table):
    days = (pd.to_datetime(table.joined) - pd.Timestamp("1899-12-30")).dt.days
    fit(save("days.csv", as_csv(table.assign(joined=days))))
    for form in ("day first", "xlsx"):
        assert "count of days" in refusal("predict", "model.dfd", SAVED_AS[form](table), "-o", "answers.csv")
    for n_counts in (1, 40, 110, 119):
        name = save("rows.csv", as_csv(table.assign(joined=[*days[:n_counts], *table.joined[n_counts:]])))
        assert "count of days" in refusal("fit", name, "--target", "label", "-o", "model.dfd")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("size", ["5", '5"', "\x015"])
def test_a_lone_carriage_return_stays_in_its_cell(end, size):
    name = save("rows.csv", end.join(["size,memo,last", f"{size},a\rb,c\rd", '7,"e\rf",g', ""]))
    assert joined(list(DataFile(name).batches())).rows() == [(size, "a\rb", "c\rd"), ("7", "e\rf", "g")]


def test_no_part_of_a_folder_is_replaced(model, table):
    os.mkdir("rows")
    table.to_parquet("rows/part.parquet")
    assert "inputs are never replaced" in refusal("predict", model, "rows", "-o", "rows/part.parquet")


def test_an_option_for_one_column_refuses_two(table):
    name = save("rows.csv", as_csv(table))
    assert "'age', 'plan'. Keep one" in refusal("fit", name, "--target", "age", "--target", "plan", "-o", "model.dfd")


def test_label_says_what_it_left_out(model, table):
    name = SAVED_AS["totals"](table.assign(label=None))
    assert "Left out a row of totals" in run("label", model, name, "-n", "5", "-o", "chosen.csv").stderr


@pytest.mark.parametrize("suffix", ["csv.gz", "tsv.zst", "jsonl.xz", "zip", "xlsx", "parquet"])
def test_what_is_written_reads_back_as_it_was_typed(model, table, suffix, tiny_batches):
    rows = pd.concat([table] * 3, ignore_index=True).assign(code="007", price="1.50", memo='5" and\n7", too')
    run("predict", model, save("rows.csv", as_csv(rows)), "-o", f"answers.{suffix}")
    read = joined(list(DataFile(f"answers.{suffix}").batches()))
    assert read[["code", "price", "memo"]].unique().rows() == [("007", "1.50", '5" and\n7", too')]
    assert read["age"].cast(int).to_list() == rows.age.tolist()
    assert read["prediction"].to_list() == diffident.load(model).predict(rows).tolist()


def test_a_workbook_gets_numbers_dates_and_no_formula(model, table):
    rows = pl.from_pandas(table).with_columns(pl.col("joined").str.to_date(), memo=pl.lit("=1+1"), big=10**17 + 1)
    rows.write_parquet("rows.parquet")
    run("predict", model, "rows.parquet", "-o", "answers.xlsx")
    header, first = (
        CalamineWorkbook.from_path("answers.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=2)
    )
    first = dict(zip(header, first, strict=True))
    assert (first["age"], first["memo"], first["big"]) == (table.age[0], "=1+1", str(10**17 + 1))
    assert first["joined"] == datetime.date.fromisoformat(table.joined[0])
    assert b"<f>" not in zipfile.ZipFile("answers.xlsx").read("xl/worksheets/sheet1.xml")


def test_json_keeps_keys_that_come_late_and_nested_values(model, table, tiny_batches):
    records = [*json.loads(table[:9].to_json(orient="records"))]
    records[8] |= {"tags": ["=a", "b"], "id": 2**62 + 1}
    name = save("rows.jsonl", "\n".join(map(json.dumps, records)))
    for output in ("answers.jsonl", "answers.csv"):
        run("predict", model, name, "-o", output)
    with open("answers.jsonl", encoding="utf-8") as file:
        assert json.loads(file.readlines()[8]).items() > records[8].items()
    assert json.loads(pd.read_csv("answers.csv").tags[8]) == ["=a", "b"]


def test_pipes_in_and_out(model, table):
    command = [sys.executable, "-m", "diffident", "predict", model, "-", "-o", "-"]
    piped = subprocess.run(command, input=gzip.compress(as_csv(table).encode()), capture_output=True, check=True)
    assert pd.read_csv(io.BytesIO(piped.stdout)).prediction.tolist() == diffident.load(model).predict(table).tolist()
    assert b"to standard output" in piped.stderr

    lines = CliRunner().invoke(
        main, ["predict", str(model), "-", "-o", "-"], table.to_json(orient="records", lines=True)
    )
    assert list(json.loads(lines.stdout.splitlines()[0])) == [*table, "prediction", "expected_error"]
    assert "standard input is empty" in refusal("fit", "-", "--target", "label", "-o", "model.dfd")
    assert "would both use standard output" in refusal("predict", model, "-", "-o", "-", "--json")


DAMAGED = {
    "cut short or damaged": lambda X: save("rows.csv.gz", gzip.compress(as_csv(X).encode())[:-40]),
    "cannot be read as a table": lambda X: save("rows.parquet", X.to_parquet()[:-40]),
    "it may be cut short": lambda X: save("rows.xlsx", b"PK\x03\x04 and no more"),
    "cannot be read as a workbook": lambda X: zipped(**{"[Content_Types].xml": "<a/>"}),
    "holds 2 files": lambda X: zipped(a=as_csv(X), b=as_csv(X)),
    "is not text": lambda X: save("rows.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9),
    "Line 2 of rows.csv opens a quote": lambda X: save("rows.csv", with_second_line(as_csv(X), '1,2,"open,,,a')),
    "Line 122 of rows.csv opens a quote": lambda X: save("rows.csv", as_csv(X) + '1,2,"cut sho'),
    "Line 3 of rows.jsonl is not valid": lambda X: save("rows.jsonl", '{"label": 1}\n\n{"label": 2,}\n'),
    "count of days": lambda X: save("rows.csv", as_csv(X.assign(joined=45000))),
    "folder with no Parquet": lambda X: ".",
    "the limit is 100,000": lambda X: save("rows.csv", (",".join(map(str, range(100_001))) + "\n") * 2),
    "over 10,000,000 characters": lambda X: save("rows.csv", as_csv(X) + "1,2," + "x" * 10_000_002 + ",,,a\n"),
}


@pytest.mark.parametrize(("message", "save_as"), DAMAGED.items(), ids=DAMAGED)
def test_a_file_that_cannot_be_read_is_refused_by_its_cause(model, table, message, save_as):
    name = save_as(table)
    assert message in refusal("predict", model, name, "-o", "answers.csv")
    assert not [name for name in os.listdir() if "answers" in name]


def test_too_many_classes_and_too_long_a_cell_are_refused():
    for n_classes in (5001, 30_000):
        name = save("rows.csv", "x,label\n" + "".join(f"{n % 7},c{n}\n" for n in range(n_classes)))
        assert "the limit is 5,000" in refusal("fit", name, "--target", "label", "-o", "model.dfd")
    with pytest.raises(ValueError, match="over 10,000,000 characters"):
        diffident.DifferentialClassifier().fit(pd.DataFrame({"text": ["a " * 5_000_001, "b"]}), [0, 1])


texts = st.text(st.sampled_from("ab1 ,;\"\n'é=-"), min_size=1, max_size=6)


@with_fixtures
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=30), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_cells_come_back_with_their_line_numbers(monkeypatch, rows, quoting):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 0)
    rows = [(str(number), *cells) for number, cells in enumerate(rows * 20)]
    with open("rows.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=quoting).writerows([("n", "p", "q"), *rows])
    batches = list(DataFile("rows.csv", ["n"]).batches())
    assert joined(batches).rows() == rows
    heights = [1 + "".join(row).count("\n") for row in rows]
    assert np.concatenate([batch.lines for batch in batches]).tolist() == (2 + np.cumsum([0, *heights[:-1]])).tolist()


def test_stray_quotes_join_no_rows():
    name = save("rows.csv", 'n,size\n1,5" wide\n2,plain\n3,7" wide\n')
    assert joined(list(DataFile(name).batches()))["size"].to_list() == ['5" wide', "plain", '7" wide']


@pytest.mark.parametrize("n_before", [1, 150, 3000])
def test_short_rows_and_empty_spare_cells_are_rows(n_before, tiny_batches):
    name = save("rows.csv", "n,p,q\n" + "1,a,b\n" * n_before + '2\n3,"c\nd",e,, \n4,"5" wide,f')
    batches = list(DataFile(name).batches())
    assert joined(batches).rows()[n_before:] == [("2", None, None), ("3", "c\nd", "e"), ("4", "5 wide", "f")]
    assert batches[-1].lines[-1] == n_before + 5


@pytest.mark.parametrize("n_before", [1, 150, 3000])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,a,b,c", "has 4 cells, but the header has 3"),
        ("2" + ",a" * 500, "has 501 cells"),
        ('2,"open,b\n3,a,b\n4,"a",b', "opens a quote"),
        ('2,"open,b\n3,a,"b",c,d', "opens a quote"),
        ('2,a,"open', "opens a quote"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(n_before, row, message, tiny_batches):
    name = save("rows.csv", "n,p,q\n" + '1,"a\n,",b\n' * n_before + row + "\n" + "5,a,b\n" * 2000)
    with pytest.raises(ValueError, match=f"Line {2 * n_before + 2} of rows.csv {message}"):
        list(DataFile(name, ["n"]).batches())


@pytest.mark.parametrize(("offset", "zone"), [("+05:30", "Asia/Kolkata"), ("-03:00", "Etc/GMT+3")])
def test_a_parquet_column_zoned_by_an_offset_keeps_its_instants_and_offset(table, offset, zone):
    times = pd.to_datetime(table.joined).dt.tz_localize(zone) + pd.to_timedelta(table.age % 24, unit="h")
    named = table.assign(joined=times.where(table.index != 3))
    rows = pa.table(named)
    column = rows["joined"].cast(pa.timestamp("us", offset))
    write_table(rows.set_column(3, "joined", column).replace_schema_metadata(), "rows.parquet")
    fit(written("named.parquet", named.to_parquet), output="named.dfd")
    fit("rows.parquet")
    np.testing.assert_allclose(answers("model.dfd", "rows.parquet"), diffident.load("named.dfd").predict_error(named))
    assert [time and time.isoformat() for time in read_table("answers.parquet")["joined"].to_pylist()] == [
        time and time.isoformat() for time in column.to_pylist()
    ]
    assert pa.types.is_timestamp(read_table("answers.parquet")["joined"].type)


def test_folders_of_parquet_files_become_columns_as_they_were_typed(table):
    for folder in ("rows/code=007/memo=a%2Fb", "rows/code=12/memo=__HIVE_DEFAULT_PARTITION__"):
        os.makedirs(folder)
        table[:1].to_parquet(f"{folder}/part.parquet")
    assert joined(list(DataFile("rows").batches()))[["code", "memo"]].rows() == [("007", "a/b"), ("12", None)]


PIECES = [
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b" ",
    b"-",
    b"1e999",
    b"NA",
    b"{",
    b"[",
    b"}",
    b"31/31/2023",
    b"9" * 40,
]
edits = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES) | st.binary(max_size=3)),
    min_size=1,
    max_size=4,
)


def edited(content, edits):
    for place, n_removed, piece in edits:
        at = int(place * len(content))
        content = content[:at] + piece + content[at + n_removed :]
    return content


@with_fixtures
@pytest.mark.parametrize("form", ["day first", "json lines", "parquet", "xlsx", "gz"])
@given(edits=edits)
def test_a_damaged_file_is_answered_or_refused_and_never_crashes(model, table, form, edits):
    name = SAVED_AS[form](table[:8])
    with open(name, "rb") as file:
        save(name, edited(file.read(), edits))
    result = CliRunner().invoke(main, ["predict", str(model), name, "-o", "answers.csv"], catch_exceptions=False)
    assert result.exit_code == 0 or (result.exit_code == 2 and ("rows." in result.stderr or "column" in result.stderr))


ODD = [
    "",
    "NA",
    "0",
    "1",
    "-1.5",
    "1,5",
    "1.234",
    "1e308",
    "-inf",
    "true",
    "2024-02-30",
    "01/13/2024",
    "a",
    "a b c d",
    "=1",
    "١٢",
]
odd_columns = st.lists(st.sampled_from(ODD), min_size=1, max_size=4)


@settings(max_examples=150)
@given(
    st.lists(
        st.lists(st.sampled_from([*ODD, None, ".", "1,234", "0,25", "007", "Jan 3, 2024"]), min_size=1, max_size=3),
        min_size=1,
        max_size=2,
    ),
    st.sampled_from([None, "number"]),
)
def test_columns_read_in_bulk_are_read_as_they_are_one_by_one(columns, kind):
    frame = pl.DataFrame({f"c{at}": (cells * 6)[:6] for at, cells in enumerate(columns)}).cast(pl.String)

    def reading():
        known = cell_formats.CellFormats(None)
        try:
            typed = known.give_types(frame, dict.fromkeys(frame.columns, kind))
        except ValueError as error:
            return str(error)
        return typed.fill_nan(None).to_dict(as_series=False), known.has_decimal_comma

    in_bulk = reading()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "_in_groups", lambda columns: ())
        assert reading() == in_bulk


@settings(with_fixtures, max_examples=15)
@given(
    st.lists(odd_columns, min_size=2, max_size=3),
    st.integers(1, 25),
    st.sampled_from([[], ["--max-error", "30%"], ["--time", "c1"]]),
)
def test_any_table_is_fitted_and_answered_or_else_refused(columns, n_rows, options):
    frame = pd.DataFrame({f"c{at}": np.resize(cells, n_rows) for at, cells in enumerate(columns)})
    name = save("rows.csv", as_csv(frame))
    result = CliRunner().invoke(
        main, ["fit", name, "--target", "c0", "-o", "model.dfd", *options], catch_exceptions=False
    )
    assert result.exit_code in (0, 2)
    if not result.exit_code:
        assert np.isfinite(answers("model.dfd", name)).all()


def test_an_audit_counts_a_class_named_none_that_a_log_never_predicts(table):
    log = table.assign(said=table.label, label=np.where(table.age > 65, "None", table.label))
    name = save("log.csv", as_csv(log))
    run("fit", name, "--target", "label", "--prediction", "said", "-o", "model.dfd")
    assert json.loads(run("audit", "model.dfd", name, "--json").stdout)["n_labelled"] == len(log)


@pytest.mark.usefixtures("tiny_batches")
@pytest.mark.parametrize("name", ["gaps.csv", "gaps.xlsx"])
def test_blank_rows_are_counted_in_the_summary(model, table, name):
    rows = [list(table.columns), *table.astype(object).fillna("").to_numpy().tolist()]
    for at, blank in ((4, []), (5, [""] * table.shape[1]), (70, [" "])):
        rows.insert(at, blank)
    if name.endswith("csv"):
        Path(name).write_text("".join(",".join(map(str, cells)) + "\n" for cells in rows), "utf-8")
    else:
        with xlsxwriter.Workbook(name) as book:
            sheet = book.add_worksheet()
            for at, cells in enumerate(rows):
                sheet.write_row(at, 0, cells)
    predicted = json.loads(run("predict", model, name, "-o", "out.csv", "--json").stdout)
    assert predicted["n_rows"] == len(table)
    for summary in (predicted, fit(name)):
        [note] = [note for note in summary["notes"] if "blank" in note]
        assert re.match(r"Left out 3 blank rows, the first (on line|in row) 5 of", note)


def test_lines_that_are_left_out_count_once_however_often_they_are_read():
    Path("joined.csv").write_text("a,b\n1,2\n\na,b\n3,4\n")
    file = DataFile("joined.csv")
    assert joined(list(file.batches())).equals(joined(list(file.batches())))
    assert file.notes == [
        "Left out 1 blank row on line 3 of joined.csv.",
        "Left out 1 repeated header on line 4 of joined.csv.",
    ]


def test_what_a_sheet_would_change_is_written_as_text(model, table):
    amounts = ["12345678901234567890.000", "1234567890123.456", "123456789012.345", "-0.500"]
    days = [datetime.date(1, 1, 1), datetime.date(1899, 12, 31), datetime.date(1900, 2, 28), datetime.date(1900, 3, 1)]
    moments = [datetime.datetime.combine(day, datetime.time(8, 30)) for day in days]
    columns = pl.DataFrame({"amount": list(map(Decimal, amounts)), "day": days, "moment": moments})
    pl.from_pandas(table[:4]).hstack(columns).write_parquet("in.parquet")
    run("predict", model, "in.parquet", "-o", "out.xlsx")
    cells = zip(
        *CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python(), strict=True
    )
    found = {name: values for name, *values in cells}
    assert found["amount"] == [*amounts[:2], 123456789012.345, -0.5]
    assert found["day"] == ["0001-01-01", "1899-12-31", "1900-02-28", days[3]]
    assert found["moment"] == [*map(str, moments[:3]), moments[3]]


@pytest.mark.filterwarnings("ignore:Period.*B")
@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.xlsx", "out.parquet"])
def test_periods_are_written_as_pandas_shows_them(model, table, output):
    frequencies = ["Y", "Y-JUN", "Q", "Q-MAR", "M", "3M", "W", "W-WED", "B", "D", "h", "min", "s", "ms", "us", "ns"]
    moments = pd.to_datetime(["2020-01-31 08:30:15.123456789", "1969-05-02", "2024-12-31", None], format="ISO8601")
    periods = pd.DataFrame({f"by {at}": moments.to_period(each) for at, each in enumerate(frequencies)})
    table[:4].join(periods).assign(span=pd.interval_range(0, 4)).to_parquet("in.parquet")
    run("predict", model, "in.parquet", "-o", output)
    if output == "out.parquet":
        pd.testing.assert_frame_equal(pd.read_parquet(output)[periods.columns], periods)
    else:
        found = joined(list(DataFile(output).batches()))
        assert found[list(periods)].rows() == [*map(tuple, periods[:3].map(str).to_numpy()), (None,) * periods.shape[1]]


def test_the_copy_of_standard_input_is_closed_before_it_is_read_and_goes_with_its_source(tmp_path, monkeypatch):
    made, make = [], tempfile.NamedTemporaryFile
    monkeypatch.setattr(tempfile, "NamedTemporaryFile", lambda **given: made.append(make(**given)) or made[-1])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a,b\n1,2\n")))
    file = DataFile("-")
    [copy] = made
    assert copy.closed  # Windows would refuse to open it again
    assert joined(list(file.batches())).rows() == [("1", "2")]
    del file
    gc.collect()
    assert not os.path.exists(copy.name)


def started(*arguments, before="", **options):
    """The command in a process of its own, with its temporary files in `scratch`."""
    os.mkdir("scratch")
    program = f"{before}\nfrom diffident.cli import main; main()"
    environment = os.environ | {"TMPDIR": os.path.abspath("scratch"), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **options)


def files_here():
    return {str(path) for path in Path().rglob("*")} - {"scratch"}


@pytest.mark.skipif(os.name != "posix", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("command", ["fit", "predict"])
def test_a_terminated_command_leaves_no_file(model, table, command):
    pd.concat([table] * 2000).to_csv("long.csv", index=False)
    arguments = ["-", "--target", "label", "-o", "model.dfd"] if command == "fit" else [model, "-", "-o", "out.xlsx"]
    by_passes = "import diffident.cli.fitting as fitting; fitting.MOST_BYTES_HELD = 1"
    with open("long.csv") as rows, started(command, *arguments, "-q", before=by_passes, stdin=rows) as process:
        while process.poll() is None and not glob.glob("scratch/*/*"):
            time.sleep(0.01)
        process.terminate()
        assert process.stderr.read() == ""
    assert process.returncode == 128 + signal.SIGTERM
    assert files_here() == {"long.csv"}


@pytest.mark.skipif(os.name != "posix", reason="Windows ends a process without a signal")
def test_a_command_stops_even_if_a_library_swallows_the_request(table):
    table.to_csv("rows.csv", index=False)
    swallowing = """
import contextlib, signal, time
import diffident.cli.fitting as fitting

def run(*arguments, **options):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    for _ in range(1000):
        time.sleep(0.01)

fitting.run = run"""
    with started("fit", "rows.csv", "--target", "label", "-o", "model.dfd", before=swallowing) as process:
        assert process.stderr.read() == ""
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and a limit on the size of files")
@pytest.mark.parametrize(
    ("data", "output", "place"),
    [
        ("in.csv", "out.xlsx", "out.xlsx"),
        ("in.csv", "full.xlsx", "full.xlsx"),
        ("in.csv", "-", "standard output"),
        ("-", "out.csv", "a copy of standard input in"),
    ],
)
def test_a_full_disk_gives_one_message_that_names_the_place(model, table, data, output, place):
    table.to_csv("in.csv", index=False)
    answers(model, "in.csv")  # all that the limit would keep out of the cache of kernels
    os.symlink("/dev/full", "full.xlsx")
    limit = "" if output == "full.xlsx" else "from resource import *; setrlimit(RLIMIT_FSIZE, (2000, 2000))"
    with (
        open("in.csv") as rows,
        open("/dev/full", "w") as full,
        started("predict", model, data, "-o", output, before=limit, stdin=rows, stdout=full) as process,
    ):
        [message] = process.stderr.read().splitlines()
    assert process.returncode == 2
    assert message.startswith(f"Error: There is no room to write {place}")
    assert files_here() == {"in.csv", "answers.parquet", "full.xlsx"}
