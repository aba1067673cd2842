"""`diffident label`."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from diffident.cli.observing import ObservedFile, load_table_predictor
from diffident.cli.output import check_json_has_room, messages, print_json
from diffident.confidence.labelling import Chooser
from diffident.core.writing import PathLike
from diffident.io.sources import STANDARD
from diffident.io.table_writing import check_table_destination, write_table
from diffident.report.terminal import plain


def run(
    model: Path,
    data: PathLike,
    output: Path,
    n: int | None = None,
    purpose: str = "improve",
    max_error: float | None = None,
    target: str | None = None,
    seed: int = 0,
    as_json: bool = False,
    quiet: bool = False,
    text_encoder: str | None = None,
) -> dict[str, object]:
    if max_error is not None and (purpose != "certify" or n is not None):
        raise ValueError("--max-error sizes a random sample, so it needs --purpose certify and no -n.")
    check_json_has_room(output, as_json)
    check_table_destination(output, model, data)
    table_predictor = load_table_predictor(model, text_encoder)
    file, n_rows = ObservedFile(table_predictor, data, target), 0
    chooser = Chooser(file.module, n, purpose, max_error, table_predictor.deployment.confidence_level, seed)
    for rows, seen in file.batches():
        chooser.offer(seen, rows.decided.predictions.scores)
        n_rows += seen.n_rows
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # said below
        chosen = chooser.chosen()

    def frames() -> Iterator[pl.DataFrame]:
        """A second pass, for the cells as they were typed. The model's answers stay out: they would sway a labeller."""
        first_row = 0
        for batch in file.answered.file.batches():
            frame = batch.frame.filter(np.isin(np.arange(first_row, first_row + batch.frame.height), chosen))
            first_row += batch.frame.height
            is_absent = file.wanted_target and file.target is None
            yield frame.with_columns(pl.lit(None, pl.String).alias(file.wanted_target or "")) if is_absent else frame

    write_table(frames(), output, file.answered.file.reader, lambda: file.answered.formats.has_decimal_comma)
    place, n_open = "standard output" if os.fspath(output) == STANDARD else output, chooser.shortlist.n_offered
    lines = [f"Wrote {len(chosen):,} of the {n_open:,} rows with no label to {place}."]
    if purpose == "certify":
        lines.append("They are a random sample. Label all of them, and keep them out of fitting.")
        if n is None and len(chosen) < chooser.n:
            lines.append(f"Certifying needs about {chooser.n:,}, so expect it to accept fewer rows than it could.")
    else:
        lines.append("Add them to the training rows once labelled. They are no random sample, so they cannot certify.")
    notes = file.answered.file.notes
    for line in [" ".join(lines), *notes]:
        messages(quiet).print(plain(line), soft_wrap=True)
    summary = {"purpose": purpose, "n_rows": n_rows, "n_unlabelled": n_open, "n_wanted": chooser.n}
    summary |= {"output": str(output), "rows": chosen.tolist(), "notes": notes}
    if as_json:
        print_json(summary)
    return summary
