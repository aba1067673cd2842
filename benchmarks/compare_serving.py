"""`diffident serve` with its log on, against FastAPI around a scikit-learn pipeline with LightGBM; and a kill.

Both run in uvicorn on one thread. Rates are per second of the server's processor time, which is the wall clock when
it has a core to itself, and leaves the clients out.
"""

import asyncio
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

SETS = "adult", "letter", "spambase", "banking77"
N_CLIENTS = 32
SECONDS_TO_RACE, SECONDS_BEFORE_KILL = 4, 60


def peer_pipeline(X):
    from common import peer_encoder
    from lightgbm import LGBMClassifier
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if "text" in X:
        encoder = make_column_transformer((TfidfVectorizer(min_df=2), "text"))
    else:  # no step that it could do without
        encoder = StandardScaler() if X.select_dtypes("number").shape == X.shape else peer_encoder()
    return make_pipeline(encoder, LGBMClassifier(n_jobs=1, verbose=-1))


def serve_peer(path):
    """At its quickest: no thread, no validation, no log of any kind, and one call of the model."""
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app, pipeline = FastAPI(), joblib.load(path)

    @app.post("/predict")
    async def predict(request: Request):
        chances = pipeline.predict_proba(pd.DataFrame((await request.json())["rows"]))
        answers = zip(pipeline.classes_[chances.argmax(axis=1)].tolist(), chances.max(axis=1).tolist(), strict=True)
        return Response(json.dumps({"rows": [{"prediction": label, "score": score} for label, score in answers]}))

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False, proxy_headers=False)).run([listener])


@contextmanager
def started(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(int(found[1]) for line in process.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            yield process, port
        finally:
            process.kill()


def seconds_used(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Load:
    """Clients that each keep a connection, and send the next row when the last is answered."""

    def __init__(self, port, rows):
        self.port, self.bodies = port, [json.dumps({"rows": [row]}).encode() for row in rows]
        self.replies, self.waits, self.n_errors, self.is_over = [], [], 0, False

    async def client(self, at):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            while not self.is_over:
                body, start = self.bodies[(at := at + N_CLIENTS + 1) % len(self.bodies)], time.perf_counter()
                writer.write(
                    b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body
                )
                head = await reader.readuntil(b"\r\n\r\n")
                reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                self.n_errors += not head.startswith(b"HTTP/1.1 200")
                self.replies.append(reply)
                self.waits.append(time.perf_counter() - start)
        except OSError, EOFError:
            self.n_errors += not self.is_over
        writer.close()

    async def keep_up(self, n_clients, seconds, end):
        clients = asyncio.gather(*map(self.client, range(n_clients)))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(clients), seconds)
        end()
        self.is_over = True
        await clients

    def run(self, n_clients, seconds, end=lambda: None):
        asyncio.run(self.keep_up(n_clients, seconds, end))
        return self


def rates(process, port, rows):
    """With one client and with many; and the median wait of the one, in ms."""
    Load(port, rows).run(1, 0.5)
    found = []
    for n_clients in (1, N_CLIENTS):
        before, load = seconds_used(process), Load(port, rows).run(n_clients, SECONDS_TO_RACE)
        assert not load.n_errors
        found.append((len(load.replies) / (seconds_used(process) - before), 1000 * np.median(load.waits)))
    return found[0][0], found[1][0], found[0][1]


def killed_under_load(ours, log, rows):
    with started(*ours, log) as (process, port):
        load = Load(port, rows).run(N_CLIENTS, SECONDS_BEFORE_KILL, process.kill)
    acknowledged = {row["id"] for reply in load.replies for row in json.loads(reply).get("rows", [])}
    with closing(sqlite3.connect(log)) as connection:
        logged = {id for (id,) in connection.execute("SELECT id FROM decisions")}
        integrity = connection.execute("PRAGMA integrity_check").fetchone()[0]
    counts = {"acknowledged": len(acknowledged), "errors": load.n_errors, "missing": len(acknowledged - logged)}
    return counts | {"integrity": integrity}


def run(options):
    from common import show

    from diffident import ConfidentClassifier, save

    table, kills = {}, {}
    for data in options.datasets("classification", "text"):
        if data.name not in (options.only or SETS):
            continue
        rows = json.loads(data.X_test.head(2000).to_json(orient="records"))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save(ConfidentClassifier(max_error=0.05, random_state=0).fit(data.X, data.y), folder / "model.dfd")
            joblib.dump(peer_pipeline(data.X).fit(data.X, data.y), folder / "peer.joblib")
            ours = "-m", "diffident", "serve", folder / "model.dfd", "--port", 0, "--log"
            with started(*ours, folder / "log.db") as server:
                alone, many, wait = rates(*server, rows)
            with started(__file__, folder / "peer.joblib") as server:
                peer_alone, peer_many, peer_wait = rates(*server, rows)
            if not kills:
                kills[data.name] = killed_under_load(ours, folder / "killed.db", rows)
        table[data.name] = {"ours, 1 client": alone, "peer, 1 client": peer_alone, "ratio, 1": alone / peer_alone}
        table[data.name] |= {"ours, 32": many, "peer, 32": peer_many, "ratio, 32": many / peer_many}
        table[data.name] |= {"our wait, ms": wait, "peer's wait, ms": peer_wait}
    show("One-row requests a second", table, ["ratio, 1", "ratio, 32"])
    show(f"{N_CLIENTS} clients for {SECONDS_BEFORE_KILL} seconds, then a kill", kills)


if __name__ == "__main__":
    serve_peer(sys.argv[1])
