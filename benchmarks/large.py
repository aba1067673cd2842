"""Generated tables of any length, and commands measured in processes of their own."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
from pyarrow import parquet

_ROWS_AT_A_TIME = 100_000


def generated(n_rows, seed, n_numbers=10):
    """Numbers and a category, with four classes. The least possible error is about 16%."""
    rng = np.random.default_rng(seed)
    X, shop = rng.standard_normal((n_rows, n_numbers)).round(4), rng.integers(40, size=n_rows)
    lean = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.5 * np.sin(shop) + 0.3 * rng.standard_normal(n_rows)
    label = np.array(["low", "mid", "high", "top"])[np.digitize(lean, [-1, 0, 1])]
    frame = pl.DataFrame(X, [f"x{at}" for at in range(n_numbers)])
    return frame.with_columns(shop="shop" + pl.Series(shop).cast(pl.String), label=label)


def write_generated(path, n_rows, without=()):
    parts = (generated(_ROWS_AT_A_TIME, seed + 1).drop(without) for seed in range(n_rows // _ROWS_AT_A_TIME))
    if path.suffix == ".csv":
        with path.open("wb") as file:
            for number, part in enumerate(parts):
                part.write_csv(file, include_header=not number)
        return
    with parquet.ParquetWriter(path, generated(1, 0).drop(without).to_arrow().schema) as writer:
        for part in parts:
            writer.write_table(part.to_arrow())


# Linux would count this process's memory towards a child's peak, so a small one starts the command.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def measured(*arguments):
    """The processor seconds and the peak megabytes of one `diffident` command."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "diffident", *map(os.fspath, arguments), "--quiet"]
    seconds, peak = map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    return seconds, peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
