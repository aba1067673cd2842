"""What the service logs, and how commands read it. HTTP plays no part in that."""

import json
import random
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import fit, refusal, run
from conftest import make_customers, make_tickets
from servers import records

from diffident import Cascade, ConfidentClassifier, DifferentialClassifier, load, save
from diffident.io.data_files import DataFile, joined
from diffident.io.decision_log import Columns, Decision, DecisionLog, model_digest
from diffident.io.predicting import TablePredictor
from diffident.io.sources import Source
from diffident.models.extra_rows import SampleSplitter
from diffident.serve.rows import BadRequest
from diffident.serve.service import Service
from diffident.table.labelled import Labelled


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random.seed(0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logging")
    X, y = make_customers(1500)
    X.assign(label=y).to_csv(folder / "rows.csv", index=False)
    fit(folder / "rows.csv", "--max-error", "5%", output=folder / "model.dfd")
    return folder / "model.dfd"


@contextmanager
def service_of(model, spot_check=0.2, log="log.db"):
    service = Service(TablePredictor(load(model)), model_digest(Path(model)), spot_check)
    with closing(service.open_log(Path(log))):
        yield service


def decide(service, rows):
    return pd.DataFrame(service.record(service.answer(rows)))


def label(service, ids, labels):
    service.add_labels([{"id": id, "label": each} for id, each in zip(ids, np.asarray(labels).tolist(), strict=True)])


def traffic(model, n_rows, is_labelled, seed=1, **options):
    X, y = make_customers(n_rows, seed)
    with service_of(model, **options) as service:
        found = decide(service, records(X)).assign(truth=y)
        found["wrong"] = found.prediction != y
        some = found[is_labelled(found)]
        label(service, some.id, some.truth)
    return found


def read(path="log.db", **options):
    return joined(list(DataFile(Source(Path(path), **options)).batches()))


def summary_of(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def test_hand_offs_and_complaints_bias_no_figure(model):
    found = traffic(model, 5000, lambda rows: rows.spot_check | ~rows.accept | rows.wrong)
    sample = found[found.spot_check]
    assert 0.17 < found.spot_check[found.accept].mean() < 0.23
    audited = summary_of("audit", model, "log.db")
    assert audited["n_labelled"] == len(sample)
    assert audited["check"]["n_errors"] == (sample.accept & sample.wrong).sum()
    assert audited["estimate"]["value"] == pytest.approx(found.wrong.mean(), abs=0.02)
    assert audited["verdict"]["status"] == "ok"
    certificate = summary_of("certify", model, "log.db", "-o", "new.dfd")["certificate"]
    assert (certificate["n_rows"], certificate["max_error"]) == (len(sample), 0.05)
    assert summary_of("compare", model, model, "log.db")["error"]["old"] == sample.wrong.mean()


def test_fit_learns_from_all_labels_and_is_measured_on_the_sample(model):
    found = traffic(model, 5000, lambda rows: rows.spot_check | ~rows.accept | rows.wrong)
    summary, (X, y) = fit("log.db", "--max-error", "6%", output="new.dfd"), make_customers(4000, 2)
    certificate, new = summary["certificate"], load("new.dfd")
    assert certificate["n_rows"] < found.spot_check.sum() < summary["n_fitting"]
    assert summary["error"] == pytest.approx(1 - new.score(X, y), abs=0.03)
    assert certificate["coverage"] == pytest.approx(new.accept(X).mean(), abs=0.05)
    assert not new.estimate_mean_error(X).shift


@pytest.mark.parametrize("is_ordered", [False, True])
def test_rows_related_to_those_held_out_do_not_fit(is_ordered, rng):
    groups, in_sample = np.arange(600) // 2, rng.random(600) < 0.4
    rows = Labelled.gather(rng.normal(size=(600, 2)), rng.integers(0, 2, 600), groups=groups)
    split = SampleSplitter(0.5, True, 0, np.arange(600) if is_ordered else None, in_sample=in_sample).split(rows)
    assert in_sample[split.certifying].all()
    assert len(split.certifying) == pytest.approx(in_sample.sum() / 2, rel=0.15)
    assert not set(groups[split.fitting]) & set(groups[split.certifying])
    assert (split.fitting.max() < split.certifying.min()) == is_ordered


@pytest.mark.parametrize("shares", [(1, 0.3), (0.4, 0.9)], ids=["accepted rows lag", "hand-offs lag"])
def test_unequal_gaps_in_spot_checks_leave_a_random_sample(shares, rng):
    accept, is_marked = rng.random(16_000) < 0.8, rng.random(16_000) < 0.5
    ids = [rng.bytes(8).hex() for _ in accept]
    with closing(DecisionLog(Path("log.db"), "m", Columns(["x"], "label"))) as log:
        log.add_decisions(
            [Decision(id, "{}", "{}", bool(accept[at]), bool(is_marked[at])) for at, id in enumerate(ids)], []
        )
        is_labelled = rng.random(16_000) < np.where(accept, shares[1], shares[0])
        log.add_labels((ids[at], bool(accept[at])) for at in np.flatnonzero(is_labelled))
    labels = read()["label"].drop_nulls()
    assert labels.mean() == pytest.approx(0.8, abs=0.025)
    assert len(labels) == pytest.approx(8000 * min(shares), rel=0.08)
    assert read(audited="m")["label"].sum() == np.sum(accept & is_marked & is_labelled)


def test_spot_checks_of_accepted_rows_alone_test_the_promise_but_cannot_certify(model):
    found = traffic(model, 2000, lambda rows: rows.spot_check & rows.accept)
    assert summary_of("audit", model, "log.db")["check"]["n_labelled"] == (found.spot_check & found.accept).sum()
    assert "still need labels" in refusal("certify", model, "log.db", "-o", "new.dfd")


@pytest.mark.parametrize("n_labelled", [300, 500])
def test_rows_that_all_have_labels_all_count(model, n_labelled):
    traffic(model, 500, lambda rows: rows.index < n_labelled)
    assert read()["label"].count() == n_labelled


def test_label_lists_the_spot_checks_that_wait(model):
    found = traffic(model, 1000, lambda rows: ~rows.accept)
    run("label", model, "log.db", "--purpose", "certify", "-o", "checks.csv")
    checks = pd.read_csv("checks.csv")
    assert set(checks.decision_id) == set(found.id[found.spot_check & found.accept])
    assert list(checks) == ["decision_id", "decision_time", "age", "income", "plan", "noise", "label"]
    run("label", model, "log.db", "-n", 20, "-o", "close.csv")
    assert set(pd.read_csv("close.csv").decision_id) < set(found.id[~found.spot_check & found.accept])
    checks.assign(label=found.set_index("id").truth[checks.decision_id].to_numpy()).to_csv("done.csv", index=False)
    with service_of(model) as service:
        service.add_labels(service.labels_in(Path("done.csv").read_bytes()))
    assert read()["label"].count() == found.spot_check.sum()
    assert "No spot check" in refusal("label", model, "log.db", "--purpose", "certify", "-o", "checks.csv")


def test_a_reader_keeps_to_one_state_of_the_log(model):
    with service_of(model, 1.0) as service:
        ids = decide(service, records(make_customers(3)[0])).id
        label(service, ids, ["stay"] * 3)
        file, middle = DataFile("log.db"), datetime.now(UTC)
        label(service, ids[:2], ["leave", None])
        decide(service, records(make_customers(2)[0]))
        assert joined(list(file.batches()))["label"].to_list() == ["stay"] * 3
    assert read(with_all_labels=True)["label"].to_list() == ["leave", None, "stay", None, None]
    assert summary_of("audit", model, "log.db", "--since", middle.isoformat())["n_rows"] == 2
    assert "--since" in refusal("audit", model, model.with_name("rows.csv"), "--since", "2027-01-01")
    assert [path.name for path in Path().iterdir()] == ["log.db"]


def same_decisions(frame, *options):
    """The service, `predict` on a file, and `predict` on the log."""
    frame[:400].to_json("rows.jsonl", orient="records", lines=True)
    frame[400:].drop(columns="label").to_json("new.jsonl", orient="records", lines=True)
    fit("rows.jsonl", *options)
    with service_of("model.dfd", 1.0) as service:
        service.warm_up()
        found = decide(service, list(map(json.loads, Path("new.jsonl").read_text().splitlines())))
        label(service, found.id, frame.label[400:])
    for data in ("new.jsonl", "log.db"):
        run("predict", "model.dfd", data, "-o", "out.parquet")
        expected = pl.read_parquet("out.parquet")
        assert found.expected_error.tolist() == pytest.approx(expected["expected_error"].to_list(), abs=1e-5)
    assert read()["label"].to_list() == pytest.approx(frame.label[400:].tolist())
    assert summary_of("audit", "model.dfd", "log.db")["n_labelled"] == len(found)


def test_every_kind_of_column_reads_back_from_the_log(rng):
    texts, topics = make_tickets(450)
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 9000, 450), "h")
    frame = pd.DataFrame({"text": texts, "day": days.strftime("%d/%m/%Y"), "at": days.strftime("%Y-%m-%dT%H:%M+02:00")})
    frame["clock"], frame["vector"] = days.strftime("%H:%M"), rng.normal(size=(450, 3)).tolist()
    frame["tags"], frame["flag"] = rng.choice(list("abcd"), (450, 2)).tolist(), rng.random(450) < 0.5
    frame["zip"], frame["ticket_id"] = rng.choice(["01234", "99999", None], 450), [f"T{at}" for at in range(450)]
    frame["label"] = (topics == "login") ^ (days.month > 9) ^ (rng.random(450) < 0.1)
    same_decisions(frame)
    assert read()["ticket_id"][0] == "T400"
    fit("log.db", "--learn-from", "rows.jsonl", output="new.dfd")
    with service_of("new.dfd") as service:  # it still knows that the day comes first
        assert len(decide(service, records(frame[:1].assign(day="01/02/2025")))) == 1


def test_amounts():
    X = make_customers(450)[0]
    same_decisions(X.assign(label=X.age * 1.5 + X.noise))
    with service_of("model.dfd") as service, pytest.raises(BadRequest, match="finite number"):
        label(service, decide(service, records(X[:1])).id, ["much"])


def test_a_log_of_another_systems_answers(rng):
    X, y = make_customers(450)
    score = rng.random(450)
    frame = X.assign(said=np.where(rng.random(450) < score, y, "stay"), score=score, label=y)
    same_decisions(frame, "--prediction", "said", "--score", "score")


def test_a_cascade_fitted_on_an_array(rng):
    X = rng.normal(size=(1800, 3))
    y = (X[:, 0] + X[:, 1] ** 2 > 1).astype(int)
    stages = [(kind, ConfidentClassifier(DifferentialClassifier(discriminator=kind))) for kind in ("linear", "mlp")]
    save(cascade := Cascade(stages, random_state=0).fit(X[:900], y[:900]), "model.dfd")
    with service_of("model.dfd", 1.0) as service:
        service.warm_up()
        found = decide(service, X[900:].tolist())
        label(service, found.id, y[900:].astype(str))
    assert found.stage.tolist() == cascade.decide(X[900:]).stage.tolist()
    stages = summary_of("audit", "model.dfd", "log.db")["cascade"]["stages"]
    assert sum(each["n_labelled"] for each in stages) == found.accept.sum()
    assert summary_of("certify", "model.dfd", "log.db", "-o", "new.dfd")["cascade"]["n_rows"] > 500


def test_a_model_that_reads_other_columns_needs_a_new_log():
    DecisionLog(Path("log.db"), "old", Columns(["a", "b"], "label")).close()
    DecisionLog(Path("log.db"), "new", Columns(["b"], "label")).close()
    with pytest.raises(ValueError, match="reads 'c'"):
        DecisionLog(Path("log.db"), "new", Columns(["b", "c"], "label"))
