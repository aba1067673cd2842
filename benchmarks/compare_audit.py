"""`diffident audit --report` and `diffident label` as files grow, against `diffident predict` on the same file."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import show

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


def run(options):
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
