"""`diffident.dask.fit` on two workers against one process, by the wall clock. It needs two idle cores.

`--only` takes a number of rows here.
"""

import tempfile
import time
from pathlib import Path

import distributed
import numpy as np
from common import show
from large import generated, write_generated

import diffident.dask
from diffident import ConfidentClassifier, load
from diffident.cli import fitting


def run(options):
    n_rows = next((int(name) for name in options.only or () if name.isdigit()), 20_000_000)
    test, rows = generated(500_000, seed=0), {}

    def record(name, fit):
        runs = []
        for seed in range(options.seeds):
            start = time.perf_counter()
            model = fit(seed)
            seconds = time.perf_counter() - start
            prediction, _, accept = model.decide(test)
            wrong = prediction != test["label"].to_numpy()
            runs.append([seconds, 100 * wrong.mean(), 100 * accept.mean(), 100 * wrong[accept].mean()])
        rows[name] = dict(
            zip(["seconds", "error %", "accepted %", "error among them %"], np.mean(runs, axis=0), strict=True)
        )
        alone = next(iter(rows.values()))
        rows[name] |= {
            "times faster": alone["seconds"] / rows[name]["seconds"],
            "error, times": rows[name]["error %"] / alone["error %"],
        }

    with tempfile.TemporaryDirectory() as folder:
        data, saved = Path(folder) / "rows.parquet", Path(folder) / "model.dfd"
        write_generated(data, n_rows)

        def in_one_process(seed, jobs=1):
            fitting.run(fitting.FitRequest(data, "label", saved, 0.05, seed=seed, jobs=jobs, quiet=True))
            return load(saved)

        def on_the_cluster(seed):
            return diffident.dask.fit(ConfidentClassifier(max_error=0.05, random_state=seed, n_jobs=2), data, "label")

        record("one process, one thread", in_one_process)
        settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
            client.run(lambda: __import__("diffident.dask") and None)  # the one process has its imports behind it too
            record("two workers", on_the_cluster)
        record("one process, two threads", lambda seed: in_one_process(seed, jobs=2))
    show(f"`fit` on {n_rows:,} rows of Parquet, with `max_error=0.05`", rows)
