"""Time and peak memory of each command on 1,000,000 and on 10,000,000 rows, whole process, on one thread.

`--only` takes commands and formats here, such as `--only predict csv`.
"""

import tempfile
from pathlib import Path

from common import show
from large import measured, write_generated

SIZES = 1_000_000, 10_000_000


def run(options):
    def chosen(*names):
        return [name for name in names if name in (options.only or ())] or names

    rows = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, fitting = folder / "model.dfd", ["--target", "label", "--max-error", "5%", "--jobs", "1", "-o"]
        write_generated(folder / "small.csv", 100_000)
        measured("fit", folder / "small.csv", *fitting, model)
        for suffix in chosen("csv", "parquet"):
            files, out = [folder / f"{size}.{suffix}" for size in SIZES], folder / f"out.{suffix}"
            commands = {
                "fit": ([], [*fitting, folder / "other.dfd"]),
                "predict": ([model], ["-o", out]),
                "audit": ([model], []),
                "label": ([model], ["-o", out]),
            }
            for command in chosen(*commands):
                for file, size in zip(files, SIZES, strict=True):
                    write_generated(file, size, without=["label"] * (command == "label"))
                before, after = commands[command]
                (seconds, peak), (more_seconds, higher_peak) = (
                    measured(command, *before, file, *after) for file in files
                )
                rows[f"`{command}`, {suffix}"] = {
                    "seconds, 1M": seconds,
                    "seconds, 10M": more_seconds,
                    "time, times": more_seconds / seconds,
                    "peak MB, 1M": peak,
                    "peak MB, 10M": higher_peak,
                    "memory, times": higher_peak / peak,
                }
    show("Ten times the rows, with 10 numbers and a category", rows)
