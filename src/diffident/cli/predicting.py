"""`diffident predict`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl

from diffident.cli.output import check_json_has_room, messages, print_json
from diffident.progress import progress_bar
from diffident.report.summary import percent, promise
from diffident.report.terminal import plain
from diffident.store.answers import AnsweredFile, Answerer
from diffident.store.model_file import load
from diffident.store.sources import STANDARD
from diffident.store.table_writing import check_table_destination, write_table
from diffident.store.writing import PathLike


def run(
    model: Path,
    data: PathLike,
    output: Path,
    prefix: str = "",
    interval: float | None = None,
    as_json: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    check_json_has_room(output, as_json)
    check_table_destination(output, model, data)
    answerer = Answerer(load(model), interval)
    answered = AnsweredFile(answerer, data)
    answerer.check_new_names(answered.file.names, prefix, data)
    n_rows, n_accepted, expected_total = 0, 0, 0.0

    def frames(bars: ExitStack) -> Iterator[pl.DataFrame]:
        nonlocal n_rows, n_accepted, expected_total
        for number, rows in enumerate(answered):
            if number == 1 and os.fspath(output) != STANDARD:  # a short file needs no bar
                bars.enter_context(progress_bar("Answering", None, not quiet))
            n_rows += rows.typed.height
            n_accepted += 0 if rows.accept is None else int(rows.accept.sum())
            expected_total += 0 if rows.expected_error is None else rows.expected_error.mean() * rows.typed.height
            yield rows.batch.frame.hstack(answerer.columns(rows, prefix))

    with ExitStack() as bars:
        write_table(frames(bars), output, answered.file.reader, lambda: answered.spellings.has_decimal_comma)

    summary: dict[str, Any] = {"n_rows": n_rows, "output": str(output), "n_accepted": None, "promise": None}
    lines = [f"Wrote {n_rows:,} rows to {'standard output' if os.fspath(output) == STANDARD else output}."]
    if answerer.module:
        summary["mean_expected_error"] = float(expected_total / n_rows)
    if (certificate := answerer.certificate) and answerer.module:
        summary |= {"n_accepted": n_accepted, "promise": promise(certificate, answerer.module.tolerance)}
        lines[0] += f" Accepted {n_accepted:,} ({percent(n_accepted / n_rows)}), handed off {n_rows - n_accepted:,}."
        lines += [] if certificate.n_accepted else [summary["promise"]]
    summary["notes"] = answered.file.notes
    for line in [*lines, *summary["notes"]]:
        messages(quiet).print(plain(line), soft_wrap=True)
    if as_json:
        print_json(summary)
    return summary
