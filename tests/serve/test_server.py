"""The real server, over HTTP on the loopback address."""

import http.client
import json
import socket
import sqlite3
import threading
from contextlib import closing, suppress

import pandas as pd
import pytest
from commands import fit, refusal, run
from conftest import make_customers
from servers import records, serving

from diffident.serve.access import check_host

TOKEN = {"Authorization": "Bearer open-sesame"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    X, y = make_customers(1200)
    X.assign(label=y).to_csv(folder / "rows.csv", index=False)
    fit(folder / "rows.csv", "--max-error", "6%", output=folder / "model.dfd")
    return folder / "model.dfd"


@pytest.fixture(scope="module")
def server(model):
    """numba prints a line for each kernel that it loads or compiles."""
    options, kernels = ("--log", model.with_name("log.db"), "--max-body", "200kB"), model.with_name("kernels.txt")
    with (
        kernels.open("w") as output,
        serving(model, *options, stdout=output, NUMBA_DEBUG_CACHE="1", PYTHONUNBUFFERED="1") as client,
    ):
        client.kernels_at_start = kernels.read_text()
        yield client


@pytest.fixture(scope="module")
def rows():
    return records(make_customers(300, 1)[0])


def logged(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return [first for first, *_ in connection.execute(query)]


def test_decisions_are_those_of_predict(model, server, rows, tmp_path):
    pd.DataFrame(rows).to_csv(tmp_path / "new.csv", index=False)
    run("predict", model, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    expected = pd.read_csv(tmp_path / "out.csv")
    assert 0 < expected.accept.mean() < 1
    for found in (server.predict(rows), [server.predict([row])[0] for row in rows]):
        found = pd.DataFrame(found)
        assert found.id.is_unique
        assert found[["prediction", "accept"]].equals(expected[["prediction", "accept"]])
        assert found.expected_error.tolist() == pytest.approx(expected.expected_error.tolist(), abs=1e-5)


def test_cells_and_names_may_be_spelled_as_in_a_file(server):
    plain = {"age": 61, "income": 20000.5, "plan": "pro", "noise": None}
    spelled = {"Age ": "61", "income": "$20,000.50", "plan": " pro", "noise": "N/A", "other": {"a": 1}}
    first, second = server.predict([plain, spelled])
    assert first["expected_error"] == second["expected_error"]


@pytest.mark.parametrize("cell", ["old", [1], {"a": 1}, ...])
def test_a_bad_row_is_refused_by_its_column_and_nothing_is_logged(model, server, rows, cell):
    bad = {name: value for name, value in (rows[0] | {"age": cell}).items() if value is not ...}
    before = logged(model.with_name("log.db"), "SELECT count(*) FROM decisions")
    status, reply = server.send("/predict", {"rows": [rows[1], bad]})
    assert (status, reply["detail"][0]["loc"]) == (422, ["body", "rows", 1, "age"])
    assert "'age'" in reply["detail"][0]["msg"]
    assert logged(model.with_name("log.db"), "SELECT count(*) FROM decisions") == before


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"rows": 1}', b'{"rows": [1]}', b"\xff", b"[" * 50_000], ids=len)
def test_a_bad_body_is_refused(server, body):
    assert server.send("/predict", body)[0] == 422


def test_a_large_body_is_refused_before_it_is_read(server):
    status, reply = server.send("/predict", b"", {"Content-Length": "1000000000"})
    assert (status, "200,000 bytes" in reply["detail"]) == (413, True)
    assert server.send("/predict", {"rows": [{}] * 10_001})[0] == 413
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/predict", iter([b" " * 150_000] * 2))  # of undeclared length
        assert connection.getresponse().status == 413


def test_schema_has_the_columns(server):
    assert server.send("/health")[1]["status"] == "ok"
    body = server.send("/openapi.json")[1]["paths"]["/predict"]["post"]["requestBody"]
    row = body["content"]["application/json"]["schema"]["properties"]["rows"]["items"]
    assert row["required"] == ["age", "income", "plan", "noise"]
    assert [row["properties"][name]["type"][0] for name in ("age", "plan")] == ["number", "string"]


def test_labels_are_stored_all_or_none(model, server, rows):
    first, second = (each["id"] for each in server.predict(rows[:2]))
    status, reply = server.send("/labels", {"labels": [{"id": first, "label": "stay"}, {"id": "' OR 1", "label": "x"}]})
    assert (status, reply["detail"][0]["loc"]) == (422, ["body", "labels", 1, "id"])
    assert logged(model.with_name("log.db"), "SELECT label FROM labels") == []
    assert server.label([(first, "Stay "), (second, "'); DROP TABLE labels")])["new_classes"] == [
        "'); DROP TABLE labels"
    ]
    sheet = f"\ufeffdecision_id;Label\r\n{first};leave\r\n{second};\r\n".encode()
    assert server.send("/labels/file", sheet) == (200, {"n_labels": 1, "new_classes": []})
    assert "'label'" in server.send("/labels/file", f"decision_id,x\n{first},1\n".encode())[1]["detail"][0]["msg"]
    labels = logged(model.with_name("log.db"), "SELECT label FROM labels ORDER BY number")
    assert list(map(json.loads, labels)) == ["stay", "'); DROP TABLE labels", "leave"]


def test_a_log_that_cannot_be_written_is_never_acknowledged(model, server, rows):
    with closing(sqlite3.connect(model.with_name("log.db"), autocommit=True)) as other:
        other.execute("CREATE TRIGGER full BEFORE INSERT ON decisions BEGIN SELECT raise(ABORT, 'disk full'); END")
        assert server.send("/predict", {"rows": rows[:1]})[0] == 503
        other.execute("DROP TRIGGER full")
    assert server.predict(rows[:1])


@pytest.mark.parametrize("header", [{"Host": "example.com"}, {"Origin": "https://example.com"}, {"Origin": "null"}])
def test_web_pages_cannot_call_a_server_with_no_token(server, rows, header):
    assert server.send("/predict", {"rows": rows[:1]}, header)[0] == 403


def test_only_loopback_needs_no_token():
    """The rule alone: nothing here listens on these addresses or looks them up."""
    for host in ("127.0.0.1", "127.8.0.1", "::1", "localhost"):
        check_host(host, None)
    for host in ("0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.example.com"):
        check_host(host, "token")
        with pytest.raises(ValueError, match="DIFFIDENT_TOKEN"):
            check_host(host, None)


def test_command_refuses_before_it_listens(model, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It was about to listen."))
    monkeypatch.setenv("DIFFIDENT_TOKEN", " ")
    assert "DIFFIDENT_TOKEN" in refusal("serve", model, "--host", "0.0.0.0")
    assert "--log" in refusal("serve", model, "--spot-check", "10%")


def test_a_taken_port_and_a_file_that_is_no_log_are_refused(model, server):
    assert "--port" in refusal("serve", model, "--port", server.port)
    for other in (model, model.with_name("rows.csv")):
        content = other.read_bytes()
        assert "log" in refusal("serve", model, "--port", 0, "--log", other)
        assert other.read_bytes() == content


def test_token_is_needed_and_a_kill_loses_nothing(model, rows, tmp_path):
    acknowledged, statuses, enough = [], set(), threading.Event()

    def keep_asking(client):
        with suppress(OSError, http.client.HTTPException):
            while True:
                status, reply = client.send("/predict", {"rows": rows[:1]}, TOKEN)
                statuses.add(status)
                acknowledged.append(reply["rows"][0]["id"])
                if len(acknowledged) > 200:
                    enough.set()

    with serving(model, "--log", tmp_path / "log.db", DIFFIDENT_TOKEN="open-sesame") as client:
        assert client.send("/health")[0] == 200
        for headers in ({}, {"Authorization": "Bearer open"}, {"Authorization": "Bearer é"}):
            assert client.send("/predict", {"rows": rows[:1]}, headers)[0] == 401
            assert client.send("/openapi.json", None, headers)[0] == 401
        threads = [threading.Thread(target=keep_asking, args=[client]) for _ in range(32)]
        for thread in threads:
            thread.start()
        assert enough.wait(60)
        client.process.kill()
        for thread in threads:
            thread.join()
    assert statuses == {200}
    assert json.loads(run("audit", model, tmp_path / "log.db", "--json").stdout)["n_rows"] >= len(acknowledged)
    assert set(acknowledged) <= set(logged(tmp_path / "log.db", "SELECT id FROM decisions"))


def test_no_kernel_is_loaded_after_the_server_starts(model, server, rows):
    for some in (rows, rows[:40], rows[:1], [dict.fromkeys(rows[0])]):
        server.predict(some)
    assert model.with_name("kernels.txt").read_text() == server.kernels_at_start != ""
