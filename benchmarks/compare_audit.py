"""`diffident audit --report` and `diffident label` as files grow, against `diffident predict` on the same file.

Also simulations of the verdict: false alarms, and the day that it names.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import show

from diffident import ConfidenceModule, ConfidentClassifier, DifferentialClassifier
from diffident.monitor.observed import Observed
from diffident.monitor.promise_tests import PromiseTests
from diffident.table.source import Table

WRITE = """
import sys, numpy as np, polars as pl
n_rows, rng = int(sys.argv[1]), np.random.default_rng(int(sys.argv[1]))
x = rng.normal(size=(n_rows, 8)).round(3)
label = np.where(x[:, 0] * x[:, 1] + x[:, 2] > rng.logistic(size=n_rows) / 5, "yes", "no")
day = np.datetime64("2026-01-01") + np.arange(n_rows) * 365 // n_rows
table = pl.DataFrame(x).with_columns(plan=rng.choice(list("abcde"), n_rows), day=day, label=label, blank=None)
table.write_csv(sys.argv[2])
"""
COMMANDS = {
    "predict": "predict model.dfd rows.csv -o out.csv",
    "audit": "audit model.dfd rows.csv --time day",
    "audit --report": "audit model.dfd rows.csv --time day --report report.html",
    "label": "label model.dfd rows.csv --target blank -o out.csv",
}


def measure(folder, *arguments):
    """Processor seconds and peak MB of a new process."""
    child = subprocess.Popen([sys.executable, *arguments], cwd=folder)
    _, status, used = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1e3


def generated(n_rows, rng):
    X = pd.DataFrame(rng.normal(size=(n_rows, 6)), columns=list("abcdef"))
    X["plan"], X["spend"] = (
        rng.choice(list("uvwxy"), n_rows, p=[0.5, 0.3, 0.1, 0.07, 0.03]),
        rng.lognormal(0, 2, n_rows),
    )
    return X, 2 * X.a + X.b + rng.normal(size=n_rows) > 0


def drifts(rng):
    """Eleven days of 200 rows and one of 8. Each model has training rows of its own."""
    days, linear = np.arange(2208) // 200, DifferentialClassifier(discriminator="linear")
    models = [ConfidentClassifier(linear, max_error=0.05, random_state=0).fit(*generated(2000, rng)) for _ in range(20)]
    rows = {}
    for name, size, time, n_runs in [
        ("clean, by day", 0, days, 500),
        ("clean, by row", 0, None, 500),
        ("b moves by 0.8 deviations", 0.8, days, 100),
        ("b moves by 0.4 deviations", 0.4, days, 100),
    ]:
        counts = rows[name] = {"audits": n_runs, "warnings": 0, "right day": 0}
        for run in range(n_runs):
            X, start = generated(len(days), rng)[0], rng.integers(1, 10)
            found = models[run % 20].estimate_mean_error(X.assign(b=X.b + size * (days >= start)), time=time)
            counts["warnings"] += bool(found.shift or found.drifts or found.faults)
            counts["right day"] += bool(size) and [(each.start, each.end) for each in found.drifts] == [
                (str(start), None)
            ]
    show("Drifts", rows)


def runs_of_errors(rng):
    """A promise of 2% that just holds, certified on independent rows and tested as 6,000 more arrive."""
    y = np.zeros(2000, int)
    module = ConfidenceModule(learner="counts").fit(None, y, prediction=y)
    certificate, table = module.certify(None, y, 0.02, prediction=y), Table(np.zeros((6000, 1)))

    def raises_alarm(length, step):
        errors, watch = (
            np.repeat(rng.random(6000 // length + 2) < 0.02, length)[rng.integers(length) :],
            PromiseTests(certificate),
        )
        for rows in np.arange(6000).reshape(-1, step):
            watch.add(Observed(table, rows, 0.0 * rows, 1.0 * errors[rows], accepted=rows >= 0), None)
            if watch.result(1.0)["status"] == "broken":
                return True
        return False

    rows = {
        f"runs of {length}": {
            f"a test every {step} rows": sum(raises_alarm(length, step) for _ in range(100)) for step in (100, 500)
        }
        for length in (1, 3, 10, 30)
    }
    show("False alarms in 100, where errors come in runs", rows)


def run(options):
    drifts(np.random.default_rng(0))
    runs_of_errors(np.random.default_rng(0))
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        measure(folder, "-c", WRITE, "5000", "train.csv")
        fit = "fit train.csv --target label --ignore day --ignore blank --max-error 5% -o model.dfd --jobs 1 -q"
        measure(folder, "-m", "diffident", *fit.split())
        for n_rows in (1000, 1_000_000, 3_000_000):
            measure(folder, "-c", WRITE, str(n_rows), "rows.csv")
            row = rows[f"{n_rows:,} rows"] = {}
            for name, command in COMMANDS.items():
                row[f"{name} s"], row[f"{name} MB"] = measure(folder, "-m", "diffident", *command.split(), "-q")
            row["report kB"] = Path(folder, "report.html").stat().st_size / 1e3
    show("`diffident audit` and `diffident label`, start-up included", rows)
