"""Decisions changed by saving and loading, by ONNX and by the size of a batch, on every row of every table."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import show, timed

from diffident import ConfidenceModule, ConfidentClassifier, ConfidentRegressor, NetRegressor, load, save
from diffident.onnx.export import Export
from diffident.onnx.feeding import feed_of
from diffident.table.source import Table

AMOUNTS = "regression", "multi-output"
TASKS = "classification", "text", "stream", *AMOUNTS, "multi-label"
SMALL_BATCHES = {1: 300, 7: 2100, 1000: None}  # the size, and how many rows go through at that size


def fit(task, data, X, seed):
    """A certified model, and what else it needs to be told about `X`."""
    if task in AMOUNTS:
        tolerance = 0.2 * float(np.linalg.norm(data.y.std(axis=0)))
        net = NetRegressor(size=32)  # the search for a size would take most of the run
        model = ConfidentRegressor(net, tolerance=tolerance, max_error=0.1, random_state=seed).fit(data.X, data.y)
        return model, {}
    if data.y.ndim == 1:
        return ConfidentClassifier(max_error=0.05, random_state=seed).fit(data.X, data.y), {}
    # Sets of labels: a module learns from the log of a net's answers.
    n_first = len(data.X) // 3
    scores = NetRegressor(size=32, random_state=seed).fit(data.X[:n_first], data.y[:n_first]).predict(X)
    said = {"prediction": 1 * (scores > 0.5), "scores": scores}
    learning, certifying = slice(n_first, len(data.X)), slice(len(data.X), None)
    module = ConfidenceModule(random_state=seed).fit(X[learning], data.y[learning], **some(said, learning))
    module.certify(X[certifying], data.y_test, 0.75, **some(said, certifying))
    return module, said


def some(said, rows):
    return {name: values[rows] for name, values in said.items()}


def decide(model, X, said):
    if not said:
        return model.decide(X)._asdict()
    return {"expected_error": model.predict(X, **said), "accept": model.accept(X, **said)}


def in_batches(decide_rows, size, n_rows):
    parts = [decide_rows(slice(start, min(start + size, n_rows))) for start in range(0, n_rows, size)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def n_changed(found, due):
    """Rows with another class or another `accept`. Amounts are not decisions."""
    decisions = [name for name, values in due.items() if values.dtype.kind != "f"]
    return int(np.any([found[name] != due[name][: len(found[name])] for name in decisions], axis=0).sum())


def measure(task, data, seed, path):
    X = pd.concat([data.X, data.X_test])
    model, said = fit(task, data, X, seed)
    first = decide(model, X, said)
    if not 0.05 < first["accept"].mean() < 0.95:  # a threshold with few rows near it would test little
        module, middle = getattr(model, "module_", model), float(f"{np.median(first['expected_error']):.2g}")
        module.certificate_ = replace(module.certificate_, threshold=middle)
    python_seconds, due = timed(decide, model, X, said)
    save(model, path)
    loaded = load(path)
    export_seconds, export = timed(Export, loaded)
    feed = feed_of(export.decider, Table(X), **said)
    onnx_seconds, found = timed(export.run, feed)
    by_batch = [
        in_batches(run, size, min(n_rows or len(X), len(X)))
        for run in (lambda rows: decide(loaded, X[rows], some(said, rows)), lambda rows: export.run(some(feed, rows)))
        for size, n_rows in SMALL_BATCHES.items()
    ]
    gaps = np.abs(found["expected_error"] / due["expected_error"] - 1)
    return {
        "rows": len(X),
        "accepted %": 100 * due["accept"].mean(),
        "changed by loading": n_changed(decide(loaded, X, said), due),
        "by ONNX": n_changed(found, due),
        "by batch size": sum(n_changed(each, due) for each in by_batch),
        "mean gap, ppm": 1e6 * gaps.mean(),
        "largest gap, ppm": 1e6 * gaps.max(),
        "model kB": path.stat().st_size / 1e3,
        "ONNX kB": len(export.content) / 1e3,
        "export s": export_seconds,
        "ONNX / Python time": onnx_seconds / python_seconds,
    }


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        rows = {
            f"{data.name}, seed {seed}": measure(task, data, seed, Path(folder) / "model.dfd")
            for task in TASKS
            for data in options.datasets(task)
            for seed in range(options.seeds)
        }
    show("Decisions changed, and the relative gap in expected error between ONNX and Python", rows)
