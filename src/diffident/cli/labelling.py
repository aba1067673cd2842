"""`diffident label`."""

import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from diffident.cli.observing import ObservedFile, load_table_predictor
from diffident.cli.output import check_json_has_room, messages, print_json
from diffident.confidence.labelling import Chooser
from diffident.io.decision_log import IN_SAMPLE, SPOT_CHECK
from diffident.io.sources import STANDARD, Source
from diffident.io.table_writing import check_table_destination, write_table
from diffident.report.cascades import cascade_of
from diffident.report.terminal import plain


def run(
    model: Path,
    data: Source,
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
    deployment, n_rows = table_predictor.deployment, 0
    file = ObservedFile(table_predictor, replace(data, with_all_labels=True, with_own_columns=True), target)
    is_spot_check = bool(file.log) and purpose == "certify"
    if is_spot_check and max_error is not None:
        raise ValueError("The server has drawn this log's random sample. For a larger one, raise its --spot-check.")
    if cascade_of(deployment) and purpose == "certify" and not (n or file.log):
        raise ValueError("The rows that certifying a cascade needs cannot be foreseen. Say how many with -n.")
    wanted = n or (sys.maxsize if is_spot_check else None)
    chooser = Chooser(file.module, wanted, purpose, max_error, deployment.confidence_level, seed)
    for rows, seen in file.batches():
        if file.log:  # passed over as if labelled. To pick among the spot checks would bias those that have a label.
            seen.errors[rows.batch.frame[SPOT_CHECK].to_numpy() != is_spot_check] = 0
        chooser.offer(seen, rows.decided.predictions.scores)
        n_rows += seen.n_rows
    if is_spot_check and not chooser.shortlist.n_offered:
        raise ValueError(f"No spot check in {data} is waiting for a label.")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # said below
        chosen = chooser.chosen()

    def frames() -> Iterator[pl.DataFrame]:
        """A second pass, for the cells as they were typed. The model's answers stay out: they would sway a labeller."""
        first_row = 0
        for batch in file.answered.file.batches():
            frame = batch.frame.filter(np.isin(np.arange(first_row, first_row + batch.frame.height), chosen))
            first_row += batch.frame.height
            frame = frame.drop(SPOT_CHECK, IN_SAMPLE) if file.log else frame
            is_absent = file.wanted_target and file.target is None
            yield frame.with_columns(pl.lit(None, pl.String).alias(file.wanted_target or "")) if is_absent else frame

    write_table(frames(), output, file.answered.file.reader, lambda: file.answered.formats.has_decimal_comma)
    place, n_open = "standard output" if os.fspath(output) == STANDARD else output, chooser.shortlist.n_offered
    lines = [f"Wrote {len(chosen):,} of the {n_open:,} rows with no label to {place}."]
    if file.log:
        lines = [f"Wrote {len(chosen):,} {'spot checks' if is_spot_check else 'rows'} with no label to {place}."]
        lines.append(f"Fill in {file.target!r}, and send the file to the server's POST /labels/file.")
    elif purpose == "certify":
        lines.append("They are a random sample. Label all of them, and keep them out of fitting.")
        if n is None and len(chosen) < chooser.n:
            lines.append(f"Certifying needs about {chooser.n:,}, so expect it to accept fewer rows than it could.")
    else:
        lines.append("Add them to the training rows once labelled. They are no random sample, so they cannot certify.")
    notes = file.answered.file.notes
    for line in [" ".join(lines), *notes]:
        messages(quiet).print(plain(line), soft_wrap=True)
    summary = {
        "purpose": purpose,
        "n_rows": n_rows,
        "n_unlabelled": n_open,
        "n_wanted": n or (n_open if is_spot_check else chooser.n),
    }
    summary |= {"output": str(output), "rows": chosen.tolist(), "notes": notes}
    if as_json:
        print_json(summary)
    return summary
