"""`diffident predict`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from diffident.cli.output import check_json_has_room, messages, print_json
from diffident.cli.scheduling import cluster_at
from diffident.core.progress import progress_bar
from diffident.core.writing import PathLike
from diffident.guarantee.wording import percent, promise
from diffident.io.predicting import FilePredictor, TablePredictor, Totals
from diffident.io.sources import STANDARD
from diffident.io.table_writing import check_table_destination, write_table
from diffident.out_of_core.answering import answered_frames, write_answers
from diffident.persist.model_file import load
from diffident.report.terminal import plain


def run(
    model: Path,
    data: PathLike,
    output: Path,
    prefix: str = "",
    interval: float | None = None,
    scheduler: str | None = None,
    as_json: bool = False,
    quiet: bool = False,
    text_encoder: str | None = None,
    set_coverage: float | None = None,
    set_by: str | None = None,
    has_reasons: bool = False,
) -> dict[str, object]:
    check_json_has_room(output, as_json)
    is_folder = bool(scheduler) and not output.suffix and os.fspath(output) != STANDARD
    if not is_folder:
        check_table_destination(output, model, data)
    loaded, totals = load(model, text_encoder=text_encoder), Totals()
    table_predictor = TablePredictor(
        loaded, interval, set_coverage=set_coverage, set_by=set_by, has_reasons=has_reasons
    )
    answered = FilePredictor(table_predictor, data)
    file = answered.file
    table_predictor.check_new_names(file.names, prefix, data)

    with ExitStack() as stack:

        def with_bar(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            for number, frame in enumerate(frames):
                if number == 1 and os.fspath(output) != STANDARD:  # a short file needs no bar
                    stack.enter_context(progress_bar("Answering", None, not quiet))
                yield frame

        workers = stack.enter_context(cluster_at(scheduler, file)) if scheduler else None
        if workers and is_folder:
            with progress_bar("Answering", None, not quiet):
                totals = write_answers(table_predictor, workers, file, output, prefix)
        else:
            frames = (
                answered_frames(table_predictor, workers, file, prefix, totals)
                if workers
                else answered.frames(file.batches(), prefix, totals)
            )
            write_table(with_bar(frames), output, file.reader, lambda: answered.formats.has_decimal_comma)

    n_rows, n_accepted = totals.n_rows, totals.n_accepted
    summary: dict[str, object] = {"n_rows": n_rows, "output": str(output), "n_accepted": None, "promise": None}
    lines = [f"Wrote {n_rows:,} rows to {'standard output' if os.fspath(output) == STANDARD else output}."]
    if "expected_error" in table_predictor.outputs:
        summary["mean_expected_error"] = totals.expected_errors / n_rows
    if certificate := table_predictor.deployment.certificate:
        summary |= {"n_accepted": n_accepted, "promise": promise(certificate, table_predictor.deployment.tolerance)}
        lines[0] += f" Accepted {n_accepted:,} ({percent(n_accepted / n_rows)}), handed off {n_rows - n_accepted:,}."
        lines += [] if certificate.n_accepted else [str(summary["promise"])]
    summary["unfamiliar"] = unfamiliar = dict(totals.unfamiliar.most_common())
    if unfamiliar:
        counts = "; ".join(f"{cause}: {count:,}" for cause, count in unfamiliar.items())
        lines.append(f"{'Handed off as unfamiliar' if certificate else 'Unfamiliar rows'} ({counts}).")
    if n_accepted and totals.unfamiliar.total() > n_rows / 2:
        lines.append("Most rows are unfamiliar, so the rest may be changed too. Run diffident audit before using them.")
    summary["notes"] = answered.file.notes
    for line in [*lines, *file.notes]:
        messages(quiet).print(plain(line), soft_wrap=True)
    if as_json:
        print_json(summary)
    return summary
