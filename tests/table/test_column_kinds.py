"""Times in zones, times of day, vectors and tags: in Python, in files, by passes and in ONNX."""

import enum
import json
from datetime import UTC, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import fit, refusal, run
from hypothesis import given
from hypothesis import strategies as st

import diffident
import diffident.dask
from diffident import ConfidenceModule, ConfidentClassifier, DifferentialClassifier, NetRegressor
from diffident.cli import fitting as command
from diffident.io import delimited
from diffident.out_of_core import survey

COLOURS = ["red", "green", "blue", "dark grey", "café", "pink", "gold", "teal"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def linear(**options):
    return DifferentialClassifier(discriminator="linear", random_state=0, **options)


def probe(X, **options):
    """A model whose output moves with everything that it reads."""
    model = NetRegressor(discriminator="linear", random_state=0, **options).fit(X, np.arange(len(X)) % 7)
    weights = model.network_.weights
    for each in (weights.dense, weights.sparse):
        each[:] = np.random.default_rng(0).normal(size=each.shape)
    return model


def graph_of(model, **options):
    diffident.export_onnx(model, "model.onnx", **options)
    session = onnxruntime.InferenceSession("model.onnx")
    return lambda **feed: session.run(None, feed)


def column(cells):
    return np.array(cells, object).reshape(-1, 1)


def instants(n_rows, seed=0):
    seconds = np.random.default_rng(seed).integers(366 * 86_400, size=n_rows)
    return pd.Series(pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(seconds, unit="s"), name="at")


def make_orders(n_rows, seed=0):
    """The label depends on each column."""
    rng, at = np.random.default_rng(seed), instants(n_rows, seed).dt.tz_convert("Europe/Berlin")
    vectors, seconds = rng.normal(size=(n_rows, 5)).round(3), rng.integers(86_400, size=n_rows)
    tags = [rng.choice(COLOURS, rng.integers(5), replace=False).tolist() for _ in range(n_rows)]
    opens = [time(*divmod(second // 60, 60), second % 60) for second in seconds.tolist()]
    lean = vectors[:, 1] + ["red" in each for each in tags] * np.array(2) + seconds / 28_800 + at.dt.hour / 8 - 3.5
    vectors = [None if row % 50 == 7 else each for row, each in enumerate(vectors.tolist())]
    X = pl.DataFrame({"at": at, "opens": opens, "embedding": vectors, "tags": tags})
    return X, np.where(lean > 0, "yes", "no")


def as_text(X):
    lists = {
        name: [None if each is None else json.dumps(each) for each in X[name].to_list()] for name in X.columns[2:4]
    }
    return X.with_columns(pl.col("at", "opens").cast(str), **{name: pl.Series(each) for name, each in lists.items()})


# Time zones

ZONED = {
    "pandas": lambda at: at.to_frame(),
    "polars": lambda at: pl.from_pandas(at.to_frame()),
    "arrow": lambda at: pa.Table.from_pandas(at.to_frame()),
    "arrow in pandas": lambda at: pa.Table.from_pandas(at.to_frame()).to_pandas(types_mapper=pd.ArrowDtype),
    "datetimes": lambda at: pd.DataFrame({"at": pd.Series(at.dt.to_pydatetime(), dtype=object)}),
    "iso": lambda at: at.map(pd.Timestamp.isoformat).to_frame(),
    "day first": lambda at: at.dt.strftime("%d/%m/%Y %I:%M:%S %p %z").to_frame(),
}


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "Asia/Tokyo"])
@pytest.mark.parametrize("given_as", ZONED.values(), ids=ZONED)
def test_times_are_read_by_the_clock_of_the_training_zone(given_as, zone):
    at, new = instants(400).dt.tz_convert(zone), instants(200, seed=1)
    due = probe(at.dt.tz_localize(None).to_frame()).predict(
        (local := new.dt.tz_convert(zone).dt.tz_localize(None)).to_frame()
    )
    model = probe(given_as(at))
    for X in (local.to_frame(), given_as(new), given_as(new.dt.tz_convert("Australia/Adelaide"))):
        np.testing.assert_array_equal(model.predict(X), due)
    np.testing.assert_allclose(model.predict(given_as(new.dt.tz_convert(zone)[:1])), due[:1], rtol=1e-5)


@pytest.mark.parametrize("given_as", list(ZONED.values())[:5], ids=list(ZONED)[:5])
def test_a_missing_time_is_missing_in_any_zone(given_as):
    at = instants(50).dt.tz_convert("Asia/Tokyo").mask(np.arange(50) % 9 == 0)
    plain = at.dt.tz_localize(None).to_frame()
    np.testing.assert_array_equal(probe(given_as(at)).predict(given_as(at)), probe(plain).predict(plain))


def test_offsets_that_fit_no_zone_are_read_in_utc(rng):
    at = instants(300)
    mixed = [each.tz_convert(timezone(timedelta(hours=int(rng.integers(-9, 9))))).isoformat() for each in at]
    X = pd.DataFrame({"at": mixed})
    np.testing.assert_array_equal(probe(X).predict(X), probe(at.to_frame()).predict(at.dt.tz_localize(None).to_frame()))


def test_a_model_without_a_zone_says_that_it_reads_each_time_by_its_own_clock():
    at = instants(100).dt.tz_convert("Asia/Tokyo")
    model = probe(plain := at.dt.tz_localize(None).to_frame())
    with pytest.warns(UserWarning, match="'at' has times with a zone"):
        np.testing.assert_array_equal(model.predict(at.to_frame()), model.predict(plain))


@pytest.fixture(scope="module")
def in_lord_howe(tmp_path_factory):
    model = probe(instants(300).dt.tz_convert("Australia/Lord_Howe").to_frame())
    diffident.export_onnx(model, path := tmp_path_factory.mktemp("zone") / "model.onnx")
    return model, onnxruntime.InferenceSession(path)


NEAR_A_CHANGE = st.integers(-2, 2).map(lambda n: datetime(2024, 4, 6, 15) + timedelta(microseconds=n))


@given(st.lists(st.datetimes(datetime(1950, 1, 1), datetime(2099, 1, 1)) | NEAR_A_CHANGE), st.integers(-720, 840))
def test_python_and_the_graph_convert_as_the_standard_library_does(in_lord_howe, moments, minutes):
    model, session = in_lord_howe
    moments = [each.replace(tzinfo=UTC) for each in moments]
    given_texts = [each.astimezone(timezone(timedelta(minutes=minutes))).isoformat() for each in moments]
    local = [each.astimezone(ZoneInfo("Australia/Lord_Howe")).replace(tzinfo=None).isoformat() for each in moments]
    odd = ["", "2024-02-29", "0001-01-01", "2024-03-31 02:30"]
    due = model.predict(pd.DataFrame({"at": local + odd}))
    np.testing.assert_array_equal(model.predict(pd.DataFrame({"at": given_texts + odd})), due)
    np.testing.assert_allclose(session.run(None, {"at": column(given_texts + odd)})[0], due, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("given_as", ZONED.values(), ids=ZONED)
def test_the_latest_instants_certify_though_clocks_go_back(given_as):
    at = pd.Series(pd.date_range("2024-10-27 00:00", periods=120, freq="min", tz="UTC"), name="at")
    at = at.sample(frac=1, random_state=0).reset_index(drop=True)
    model = ConfidentClassifier(linear(), max_error=0.5, time_column="at", holdout=0.25, cv=2, random_state=0)
    model.fit(given_as(at.dt.tz_convert("Europe/Berlin")), np.arange(120) % 2)
    assert set(model.assessment_["judged"][0]) == set(at.nlargest(30).index)


def test_the_command_orders_a_file_by_instant():
    at = pd.Series(pd.date_range("2024-10-27 00:00", periods=120, freq="min", tz="UTC")).dt.tz_convert("Europe/Berlin")
    labels = ["a", "b"] * 45 + ["c", "d"] * 15
    pd.DataFrame({"at": at, "x": np.arange(120) / 7, "label": labels})[::-1].to_csv("rows.csv", index=False)
    summary = fit("rows.csv", "--time", "at", "--max-error", "50%", "--holdout", "25%")
    assert {each["class"] for each in summary["classes"] if each["n_rows"]} == {"c", "d"}


def test_the_first_date_of_the_calendar_is_read():
    X = pd.DataFrame({"day": ["0001-01-01", *instants(99).dt.strftime("%Y-%m-%d")]})
    model = probe(X)
    np.testing.assert_array_equal(model.predict(X), model.predict(pl.from_pandas(X).select(pl.all().str.to_date())))


# Vectors, times of day and tags


def objects(cells):
    return pd.DataFrame({"cells": np.fromiter(cells, object)})


VECTORS = {
    "polars lists": lambda V: pl.DataFrame({"cells": V.tolist()}),
    "polars arrays": lambda V: pl.DataFrame({"cells": V}),
    "arrow": lambda V: pa.table({"cells": pa.array(V.tolist(), pa.list_(pa.float32(), V.shape[1]))}),
    "arrow in pandas": lambda V: pd.concat(
        pa.table({"cells": each.tolist()}).to_pandas(types_mapper=pd.ArrowDtype) for each in (V[:9], V[9:])
    ),
    "arrays": objects,
    "tuples": lambda V: objects(map(tuple, V)),
    "a series": lambda V: objects(V).cells,
    "json": lambda V: objects(map(json.dumps, V.tolist())),
    "printed arrays": lambda V: objects(map(str, V)),
    "printed scalars": lambda V: objects(str(list(each)) for each in V),
}


@pytest.mark.parametrize("given_as", VECTORS.values(), ids=VECTORS)
def test_a_vector_is_read_as_its_components_would_be(rng, given_as):
    V = rng.integers(-99, 99, size=(200, 20)) / 8
    V[3, 4] = np.nan
    np.testing.assert_array_equal(probe(given_as(V)).predict(given_as(V[::-1])), probe(V).predict(V[::-1]))


@pytest.mark.parametrize("gap", [None, np.nan, "", "NA", [], "[]"])
def test_a_missing_vector_is_missing_in_each_component(rng, gap):
    V = rng.normal(size=(100, 3))
    model, V[0] = probe(objects([gap, *V[1:]])), np.nan
    np.testing.assert_allclose(model.predict(objects([gap])), probe(V).predict(V[:1]), rtol=1e-5)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [([1.0, 2.0], "length 2 where 3 is due"), ("[1, 2, 3, 4]", "length 4 where 3 is due")]
    + [(cell, "list of numbers is due") for cell in ("[1, 2", "[1 ... 3]", [1, 2, "a"], 7)],
)
def test_a_cell_that_is_no_such_vector_is_named(rng, cell, problem):
    cells = rng.normal(size=(50, 3)).tolist()
    model = probe(objects(cells))
    for action in (model.predict, probe):
        with pytest.raises(ValueError, match=f"'cells' has .* in row 50 .*{problem}"):
            action(objects([*cells, cell]))
    with pytest.raises(ValueError, match=f"in row 0 .*{problem}"):
        model.predict(objects([cell]))


@pytest.mark.parametrize("cell", [{"a": 1}, [{"a": 1}], [[1, 2], [3, 4]]], ids=str)
@pytest.mark.parametrize("spell", [lambda cell: cell, json.dumps, repr], ids=["objects", "json", "printed"])
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_nested_data_is_refused_unless_declared(library, spell, cell):
    X = library.DataFrame({"payload": [spell(cell)] * 30, "amount": np.arange(30) / 7})
    with pytest.raises(ValueError, match="'payload' has nested data"):
        probe(X)
    assert len(set(probe(X, column_kinds={"payload": "ignore"}).predict(X))) == 30


CLOCKS = {
    "objects": lambda times: objects(times),
    "polars": lambda times: pl.DataFrame({"cells": times}),
    "arrow": lambda times: pa.table({"cells": times}),
    "24 hours": lambda times: objects(f"{each.hour}:{each:%M}" for each in times),
    "12 hours": lambda times: objects(f"{each:%I:%M %p}".lstrip("0") for each in times),
    "offsets": lambda times: objects(f"{(each.hour + 2) % 24:02}:{each:%M:%S}+02:00" for each in times),
}


@pytest.mark.parametrize("given_as", CLOCKS.values(), ids=CLOCKS)
def test_a_night_shift_is_learned_from_times_of_day(rng, given_as):
    minutes = rng.integers(1440, size=600)
    times, y = [time(*divmod(each, 60)) for each in minutes.tolist()], (minutes < 360) | (minutes > 1320)
    model = linear().fit(given_as(times[:400]), y[:400])
    assert model.score(objects(times[400:]), y[400:]) > 0.97
    with pytest.raises(ValueError, match=r"'25:61' in row 1 .* time of day is due"):
        model.predict(objects(["NA", "25:61"]))


TAGS = {
    "polars": lambda lists: pl.DataFrame({"cells": lists}),
    "arrow": lambda lists: pa.table({"cells": lists}),
    "sets": lambda lists: objects(map(set, lists)),
    "json": lambda lists: objects(map(json.dumps, lists)),
    "printed": lambda lists: objects(map(str, lists)),
    "printed arrays": lambda lists: objects(str(np.array(each)) for each in lists),
    "separated": lambda lists: objects(map("; ".join, lists)),
}


@pytest.mark.parametrize("given_as", TAGS.values(), ids=TAGS)
def test_tags_are_read_whatever_their_order_case_and_repeats(given_as):
    lists = make_orders(300)[0]["tags"].to_list()
    due = probe(objects(lists)).predict(objects(lists))
    assert len(set(due)) == len(set(map(frozenset, lists)))
    untidy = [[*each[::-1], *map(str.upper, each), "unseen"] for each in lists]
    np.testing.assert_array_equal(probe(given_as(lists)).predict(given_as(untidy)), due)


def test_hundreds_of_tags_are_learned_and_exported(rng):
    lists = [rng.choice(150, rng.integers(1, 5), replace=False).tolist() for _ in range(3000)]
    X, y = objects(lists), np.array([min(each) < 30 for each in lists])
    with pytest.raises(ValueError, match="declare the column's kind as tags"):
        linear().fit(X, y)
    model = linear(column_kinds={"cells": "tags"}).fit(X[:2500], y[:2500])
    assert model.score(X[2500:], y[2500:]) > 0.97
    padded = np.array([[*map(str, each), *[""] * (6 - len(each))] for each in lists], object)
    np.testing.assert_array_equal(graph_of(model)(cells=padded)[0], model.predict(X))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{town} town, {land}" for town in "ABCDEFGH" for land in ("France", "Spain")],
        [f"({low}, {low + 5}]" for low in range(0, 80, 5)],
        [f"[{word}]" for word in COLOURS],
        ["2:1", "16:9", "4:3", "12:30"],
        list(enum.Enum("Colour", "red green")),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_categories_that_only_resemble_other_kinds_stay_categories(cells):
    X = pd.DataFrame({"cells": cells * 10, "amount": 1.0})
    np.testing.assert_array_equal(probe(X).predict(X), probe(X, column_kinds={0: "category"}).predict(X))


# All kinds together


@pytest.fixture(scope="module")
def certified():
    return ConfidentClassifier(linear(), max_error=0.1, cv=2, random_state=0).fit(*make_orders(1000))


def test_all_kinds_survive_saving_and_can_be_audited(certified):
    X, y = make_orders(500, seed=1)
    diffident.save(certified, "model.dfd")
    model = diffident.load("model.dfd")
    np.testing.assert_equal(decided := model.decide(X), certified.decide(X))
    assert decided.accept.mean() > 0.8
    assert np.mean(decided.prediction == y) > 0.93
    assert diffident.audit(model, X, y)["n_rows"] == 500
    assert diffident.find_slices(X, X["at"].dt.month().to_numpy() > 9)[0].rule.startswith("at > 2024-")


def test_rows_are_recognised_in_another_spelling():
    X, y = make_orders(1000)
    X = as_text(X.with_columns(pl.col("at").dt.convert_time_zone("UTC"), pl.col("tags").list.reverse()))
    model = ConfidenceModule(learner="counts").fit(make_orders(1000)[0], y, prediction=np.full(1000, "yes"))
    np.testing.assert_array_equal(expected := model.predict(X), model.predict(make_orders(1000)[0]))
    assert expected[y == "no"].min() > expected[y == "yes"].max()


def test_all_kinds_in_a_graph(certified):
    X = make_orders(300, seed=1)[0].with_columns(pl.col("at").dt.convert_time_zone("America/St_Johns"))
    graph, texts = graph_of(certified, X=X), as_text(X)
    feed = {
        "at": column(texts["at"]),
        "opens": column([f"{each:%I:%M:%S %p}" for each in X["opens"]]),
        "embedding": np.array([each or [np.nan] * 5 for each in X["embedding"].to_list()]),
        "tags": np.array([["", *each, *each][:5] + [""] * (4 - 2 * len(each)) for each in X["tags"].to_list()], object),
    }
    (prediction, expected_error, accept), due = graph(**feed), certified.decide(X)
    np.testing.assert_equal((prediction, accept), (due.prediction, due.accept))
    np.testing.assert_allclose(expected_error, due.expected_error, rtol=1e-3)
    assert not any(map(len, graph(**{name: cells[:0] for name, cells in feed.items()})))
    without_tags = X.with_columns(pl.col("tags").list.head(0))
    np.testing.assert_array_equal(graph(**feed | {"tags": feed["tags"][:, :0]})[0], certified.predict(without_tags))
    for name, cells in {"opens": column(["noon"] * 300), "tags": column(texts["tags"])}.items():
        with pytest.raises(Exception, match=f"Column '{name}' has a"):
            graph(**feed | {name: cells})


def test_a_graph_of_counts_or_of_unnamed_columns():
    X, y = make_orders(200)
    module = ConfidenceModule(learner="counts").fit(X.drop("embedding"), y, prediction=y[::-1])
    assert diffident.export_onnx(module, "counts.onnx", X=X.drop("embedding"))["n_given_rows"] == 200
    cells = X.to_pandas().to_numpy()
    found = diffident.export_onnx(probe(cells), "unnamed.onnx", X=cells)
    assert list(found["inputs"].values()) == ["date", "clock", "vector", "tags"]


WRITERS = {
    "rows.csv": lambda X, path: as_text(X).write_csv(path),
    "printed.csv": lambda X, path: X.to_pandas().to_csv(path, index=False),
    "rows.parquet": pl.DataFrame.write_parquet,
    "rows.jsonl": pl.DataFrame.write_ndjson,
}


@pytest.mark.parametrize(("trained_on", "by_passes"), [("rows.csv", True), ("rows.jsonl", False)])
def test_all_kinds_on_the_command_line(monkeypatch, trained_on, by_passes):
    if by_passes:
        monkeypatch.setattr(command, "MOST_BYTES_HELD", 1000)
        monkeypatch.setattr(survey, "SURVEYED_ROWS", 600)
    monkeypatch.setattr(delimited, "BATCH_BYTES", 20_000)
    X, y = make_orders(1500)
    WRITERS[trained_on](X.with_columns(label=y), trained_on)
    fit(trained_on, "--max-error", "10%", "--kind", "tags=tags", "--report", "report.html")
    X, y = make_orders(300, seed=1)
    due = diffident.load("model.dfd").decide(X.with_columns(pl.col("at").dt.replace_time_zone(None)))
    assert np.mean(due.prediction == y) > 0.9
    X = X.with_columns(pl.col("at").dt.convert_time_zone("America/St_Johns"), label=y)
    for path, write in WRITERS.items():
        write(X, path)
        run("predict", "model.dfd", path, "-o", "answers.parquet")
        np.testing.assert_allclose(pl.read_parquet("answers.parquet")["expected_error"], due.expected_error, rtol=1e-4)
    lazy = diffident.dask.predict("model.dfd", dd.from_pandas(X.to_pandas(), 2))
    np.testing.assert_allclose(lazy.compute(scheduler="sync").expected_error, due.expected_error, rtol=1e-4)

    texts = as_text(X)
    texts[250, "embedding"] = "[1, 2]"
    texts.write_csv("short.csv")
    assert "line 252 of short.csv" in refusal("predict", "model.dfd", "short.csv", "-o", "answers.csv")
    assert "line 252 of short.csv" in refusal("fit", "short.csv", "--target", "label", "-o", "short.dfd")
