"""Fitting by passes and on a Dask cluster. The sizes at which that starts are lowered, so that small tables take it."""

import json
import os
import signal

import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import fit, refusal, run
from conftest import make_customers

import diffident
from diffident import ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, NetRegressor
from diffident.cli import fitting as command
from diffident.io import delimited
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile
from diffident.out_of_core import fitting, passes, shards, survey
from diffident.out_of_core.splitting import CERTIFYING, JUDGING, TRAINING, VALIDATING
from diffident.out_of_core.workers import ThisMachine
from diffident.table.inputs import Inputs


@pytest.fixture(autouse=True)
def small_is_large(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "MOST_BYTES_HELD", 1000)
    monkeypatch.setattr(survey, "SURVEYED_ROWS", 2000)
    monkeypatch.setattr(passes, "SAMPLED_ROWS", {TRAINING: 1000, VALIDATING: 800, JUDGING: 1500, CERTIFYING: 2000})
    monkeypatch.setattr(delimited, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(shards, "_SHARD_BYTES", 100_000)


def small_net(**options):
    return ConfidentClassifier(DifferentialClassifier(size=8), **{"random_state": 0} | options)


def by_passes(model, frame, target="label"):
    """The fitted model, and the table's rows that certified it."""
    frame.to_csv("rows.csv", index=False)
    file = DataFile("rows.csv")
    workers = ThisMachine(file, ".")
    found = survey.Survey.of(workers, target, 0)
    kinds = fitting.input_kinds(model, [name for name in file.names if name != target])
    fitting.fit_by_passes(model, workers, found, found.reading(CellFormats(file), kinds, True))
    return model, frame.iloc[model.assessment_["judged"][0]]


def test_a_file_sorted_by_class_is_learned_as_well_as_in_memory(tmp_path):
    X, y = make_customers(20_000)
    rows = X.assign(label=y, n=range(len(X))).sort_values("label").assign(n=range(len(X)))
    rows.iloc[:30, rows.columns.get_loc("label")] = ""
    rows.to_csv("train.csv", index=False)
    summary = fit("train.csv", "--max-error", "5%", "--report", "report.html")
    assert (summary["n_rows"], summary["n_unlabelled"], summary["identifiers"]) == (20_000, 30, ["n"])
    assert summary["n_fitting"] == pytest.approx(15_000, rel=0.05)
    assert summary["certificate"]["n_rows"] <= 2000
    for mistake in summary["mistakes"]:
        assert str(rows.age.iloc[mistake["row"]]) in json.dumps(mistake)

    new, truth = make_customers(20_000, seed=1)
    prediction, _, accept = diffident.load("model.dfd").decide(new)
    in_memory = small_net().fit(X, y).predict(new)
    assert np.mean(prediction != truth) < 1.05 * np.mean(in_memory != truth)
    assert np.mean((prediction != truth)[accept]) < 0.05
    assert accept.mean() > 0.75


@pytest.fixture
def learned_from(monkeypatch):
    """The `noise` of every row that goes into a shard, which tells the rows apart."""
    found, encode = [], fitting.encode_part

    def recording(context, batch, first_row):
        class Recorder:
            def encode(self, table):
                found.extend(table.numbers(table.position("noise")))
                return context[1].encode(table)

        return encode((context[0], Recorder(), *context[2:]), batch, first_row)

    monkeypatch.setattr(fitting, "encode_part", recording)
    return found


@pytest.mark.parametrize("related", ["copies", "groups", "time", "groups in time"])
def test_related_rows_never_both_train_and_certify(rng, learned_from, related):
    X, y = make_customers(9000)
    rows = X.assign(label=y, noise=rng.permutation(9000) / 9000.5, who=X.index // 6, day=X.index // 6 + X.index % 6 * 9)
    options = {"group_column": "who"} if "groups" in related else {}
    options |= {"time_column": "day"} if "time" in related else {}
    rows = pd.concat([rows[:3000]] * 3) if related == "copies" else rows
    rows = rows.drop(columns=[name for name in ("who", "day") if name not in options.values()])
    model, certifying = by_passes(small_net(max_error=0.15, **options), rows.sample(frac=1, random_state=0))
    trained = rows[rows.noise.isin(learned_from)]
    assert len(trained) > 4000
    assert len(certifying) == model.certificate_.n_rows > 1500
    assert not set(trained.noise) & set(certifying.noise)
    if "groups" in related:
        assert not set(trained.who) & set(certifying.who)
        assert trained.who.max() < certifying.who.min() or "time" not in related
    if related == "time":
        assert trained.day.max() < certifying.day.min()
    else:
        assert 0 < model.certificate_.n_independent <= len(certifying) / 2.9


def test_a_copy_of_a_training_row_in_another_group_does_not_count():
    X, y = make_customers(1000)
    rows = pd.concat([X.assign(label=y)] * 12).assign(who=range(12_000))
    with pytest.raises(ValueError, match="Every one of these rows was used in fitting"):
        by_passes(small_net(max_error=0.15, group_column="who"), rows)


def test_errors_that_run_together_make_it_hold_out_the_last_rows(rng):
    X, y = make_customers(10_000)
    in_bad_spell = np.repeat(rng.random(100) < 0.2, 100)
    rows = X.assign(label=np.where(in_bad_spell, rng.permutation(y), y))
    model, certifying = by_passes(small_net(max_error=0.3), rows)
    assert model.assessment_["ordered"]
    assert certifying.index.min() > 7000


def test_rare_classes_and_categories_outside_the_samples_are_learned(rng):
    shop = rng.integers(1500, size=30_000)
    rows = pd.DataFrame({"shop": [f"s{n}" for n in shop], "x": rng.normal(size=30_000)})
    rows["label"] = np.where(rng.normal(size=1500)[shop] + 0.2 * rows.x > 0, "a", "b")
    rows.loc[:5, "label"] = "rare"
    model = ConfidentClassifier(DifferentialClassifier(discriminator="linear", column_kinds={"shop": "category"}))
    by_passes(model.set_params(random_state=0), rows[:25_000])
    assert model.classes_.tolist() == ["a", "b", "rare"]
    assert model.score(rows[25_000:], rows.label[25_000:]) > 0.9


def test_a_log_and_amounts_by_passes(rng):
    rows = pd.DataFrame(rng.uniform(size=(8000, 2)), columns=["a", "b"])
    rows = rows.assign(said=100 + 5 * rows.a, label=100 + 5 * rows.a + rows.b * rng.normal(size=8000))
    rows.to_csv("train.csv", index=False)
    for options in (["--prediction", "said"], ["--ignore", "said"]):
        assert fit("train.csv", "--tolerance", "1", "--max-error", "5%", *options)["certificate"]["coverage"] > 0.4
        run("predict", "model.dfd", "train.csv", "-o", "answers.csv", "--interval", "90%")
        answers = pd.read_csv("answers.csv")
        assert answers.label.between(answers.low, answers.high).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("row", range(7000, 7006))
def test_a_bad_cell_is_named_by_its_line_in_a_sample_or_not(row):
    X, y = make_customers(8000)
    rows = X.assign(label=y).astype({"age": object})
    rows.loc[row, "age"] = "abc"
    rows.to_csv("train.csv", index=False)
    assert f"'abc' on line {row + 2} of" in refusal("fit", "train.csv", "--target", "label", "-o", "model.dfd")


@pytest.mark.parametrize(("n_parts", "n_lanes"), [(1, 2), (7, 1), (40, 3), (300, 1)])
def test_the_shuffle_keeps_every_row_and_mixes_all_parts(rng, tmp_path, n_parts, n_lanes):
    (tmp_path / "x.csv").write_text("x\n1\n")
    workers = ThisMachine(DataFile("x.csv"), ".")
    workers.n_lanes, rows = n_lanes, np.arange(30_000)
    parts = [shards.Shard(Inputs.of(some[:, None]), some) for some in np.array_split(rows, n_parts)]
    mixed = list(workers.gather(shards.shuffle(workers, parts, 5, rng)))
    assert len(mixed) >= 5
    assert len(mixed) % n_lanes == 0
    assert sorted(np.concatenate([shard.y for shard in mixed])) == rows.tolist()
    for shard in mixed:
        assert np.array_equal(shard.inputs.dense[:, 0], shard.y)
        assert np.bincount(shard.y // 3000).min() > 0.05 * len(shard.y)
    assert os.listdir() == ["x.csv"]


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Partitioned by a column, as Spark and Dask write it."""
    X, y = make_customers(12_000)
    path = tmp_path_factory.mktemp("cluster") / "rows"
    for part in (slice(6000), slice(6000, None)):
        X.assign(label=y)[part].to_parquet(
            path, partition_cols=["plan"], basename_template=f"{part.start}-{{i}}.parquet"
        )
    return path


def test_fit_and_predict_on_a_cluster(client, folder):
    model = diffident.dask.fit(small_net(max_error=0.05), folder, "label")
    alone = by_passes(small_net(max_error=0.05), pl.read_parquet(folder).to_pandas())[0]
    new, truth = make_customers(20_000, seed=1)
    prediction, expected, accept = model.decide(new)
    assert np.mean(prediction != truth) < 1.05 * np.mean(alone.predict(new) != truth)
    assert np.mean((prediction != truth)[accept]) < 0.05
    assert accept.mean() > 0.75

    frame = dd.from_pandas(new, npartitions=5)
    counts = diffident.dask.predict(model, frame, "answers")
    assert (counts["n_rows"], counts["n_accepted"], len(os.listdir("answers"))) == (20_000, accept.sum(), 5)
    for answers in (diffident.dask.predict(model, frame).compute(), pd.read_parquet("answers")):
        assert list(answers) == [*new, "prediction", "expected_error", "accept"]
        assert (answers.prediction.tolist(), answers.accept.tolist()) == (prediction.tolist(), accept.tolist())
        np.testing.assert_allclose(answers.expected_error, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="exists already"):
        diffident.dask.predict(model, frame, "answers")


def test_amounts_from_a_dask_frame(client, rng):
    rows = pd.DataFrame(rng.uniform(size=(6000, 2)), columns=["a", "b"])
    rows = rows.assign(price=1000 + 50 * rows.a * rows.b + rng.normal(size=6000)).sort_values("price")
    model = ConfidentRegressor(NetRegressor(size=8), random_state=0)
    fitted = diffident.dask.fit(model, dd.from_pandas(rows, npartitions=4, sort=False), "price", client=client)
    assert np.mean(np.abs(fitted.predict(rows) - rows.price)) < 1
    assert not hasattr(model, "module_")


def test_a_date_in_one_partition_settles_the_others(client):
    days = pd.Series(pd.date_range("2024-01-01", periods=300), name="day")
    model = small_net().fit(days.to_frame(), days.dt.day_of_week >= 5)
    frame = dd.from_pandas(days.dt.strftime("%d/%m/%Y").to_frame()[:20], npartitions=10)
    frame = frame.map_partitions(lambda part: part[part.index >= 2])  # the first is empty
    answers = diffident.dask.predict(model, frame).compute()
    np.testing.assert_allclose(answers.expected_error, model.predict_error(days.to_frame()[2:20]), rtol=1e-6)


def test_the_commands_on_a_cluster(client, folder):
    cluster = "--scheduler", client.scheduler.address
    log = pd.read_parquet(folder).assign(said=lambda rows: np.where(rows.label == "stay", "leave", "stay"))
    log.to_parquet(folder := "log", partition_cols=["plan"])
    summary = fit(folder, "--prediction", "said", *cluster)
    assert (summary["n_rows"], summary["error"]) == (12_000, 1)
    run("predict", "model.dfd", folder, "-o", "here.csv")
    run("predict", "model.dfd", folder, "-o", "there.csv", *cluster)
    run("predict", "model.dfd", folder, "-o", "parts", *cluster)
    assert pl.read_csv("there.csv").equals(pl.read_csv("here.csv"))
    assert pl.read_parquet("parts").equals(pl.read_csv("here.csv"))
    assert "Parquet" in refusal("predict", "model.dfd", "here.csv", "-o", "out.csv", "--prefix", "_", *cluster)

    pl.read_parquet(folder).cast({"age": pl.String}).with_columns(pl.col("age").replace("77", "abc")).write_parquet(
        "bad.pq"
    )
    assert "Column 'age' has 'abc' in row" in refusal("predict", "model.dfd", "bad.pq", "-o", "none", *cluster)
    assert not [name for name in os.listdir() if "none" in name]


def test_a_worker_that_dies_in_training_changes_nothing(client, folder, monkeypatch):
    new = make_customers(500, seed=1)[0]
    unharmed = diffident.dask.fit(small_net(max_error=0.05), folder, "label").decide(new)
    pids, run_round, n_rounds = client.run(os.getpid), shards.Shards.run_round, []

    def with_a_death(*arguments):
        n_rounds.append(1)
        if len(n_rounds) == 2:
            os.kill(min(pids.values()), signal.SIGKILL)
        return run_round(*arguments)

    monkeypatch.setattr(shards.Shards, "run_round", with_a_death)
    survived = diffident.dask.fit(small_net(max_error=0.05), folder, "label").decide(new)
    assert min(pids.values()) not in client.run(os.getpid).values()
    for found, due in zip(survived, unharmed, strict=True):
        np.testing.assert_array_equal(found, due)


def test_mistakes_in_using_dask_are_named(client, folder):
    with pytest.raises(TypeError, match="Pass a Dask DataFrame"):
        diffident.dask.fit(small_net(), pd.DataFrame({"label": [1]}), "label")
    with pytest.raises(ValueError, match="Did you mean 'label'"):
        diffident.dask.fit(small_net(), folder, "lable")


@pytest.mark.parametrize("kind", ["customer", "jitter", "load"])
def test_related_rows_that_nobody_declared_stay_on_one_side(rng, kind):
    X, y = make_customers(300)
    originals = rng.permutation(np.repeat(np.arange(300), 20))
    rows = X.iloc[originals].assign(label=rng.permutation(y)[originals]).reset_index(drop=True)
    if kind == "customer":
        rows = rows.assign(customer=[f"C{each}" for each in originals], noise=rng.normal(size=6000))
    else:
        rows = rows.assign(noise=rows.noise + rng.normal(scale=1e-5 if kind == "jitter" else 1, size=6000))
    model, certifying = by_passes(small_net(max_error=0.05), rows)
    assert len(np.unique(originals[certifying.index])) < len(certifying) / 15
    assert not model.certificate_.n_accepted
    with pytest.raises(ValueError, match="used in fitting"):
        diffident.save(model, "model.dfd") or diffident.load("model.dfd").certify(
            rows.drop(columns="label"), rows.label
        )
