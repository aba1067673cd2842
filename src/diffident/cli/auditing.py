"""`diffident audit`."""

import bisect
import itertools
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import polars as pl

from diffident.cli.observing import ObservedFile, load_table_predictor
from diffident.cli.output import messages, print_json
from diffident.cli.reporting import add_report, check_report
from diffident.core.progress import progress_bar
from diffident.io import sources
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import naming_lines
from diffident.io.decision_log import TIME, model_digest
from diffident.io.predicting import PredictedBatch
from diffident.report.audit import Auditor
from diffident.report.schema import (
    AuditSummary,
    Source,
)
from diffident.report.terminal import show_summary
from diffident.table.dates import look_like_dates
from diffident.table.kinds import DATE, NUMBER
from diffident.table.source import Table


def run(
    model: Path,
    data: Sequence[sources.Source],
    target: str | None = None,
    time: str | None = None,
    strict: bool = False,
    report: Path | None = None,
    as_json: bool = False,
    quiet: bool = False,
    text_encoder: str | None = None,
) -> None:
    check_report(report, model, *data)
    summary = audit_files(model, data, target, time, quiet, text_encoder)
    add_report(summary, report)
    show_summary(summary, messages(quiet))
    if as_json:
        print_json(summary)
    if summary["verdict"]["status"] in (("broken", "warning") if strict else ("broken",)):
        sys.exit(1)


def audit_files(
    model: Path,
    data: Sequence[sources.Source],
    target: str | None,
    time: str | None,
    quiet: bool,
    text_encoder: str | None,
) -> AuditSummary:
    table_predictor = load_table_predictor(model, text_encoder)
    auditor, times, n_rows, has_target = Auditor(table_predictor.deployment), _Times(), 0, False
    read: list[Source] = []
    notes: list[str] = []
    # A promise on misses counts hand-offs too, so it needs them labelled as often as accepted rows.
    certificate = table_predictor.deployment.certificate
    n_batches, digest = itertools.count(), None if certificate and certificate.further_promises else model_digest(model)
    with ExitStack() as bars:
        for source in data:
            source = replace(source, with_own_columns=True, audited=digest)
            file, first_row = ObservedFile(table_predictor, source, target, time), n_rows
            if file.log and file.log.n_days > 1 and len(data) == 1:
                file.time = file.time or TIME
            for rows, seen in file.batches(first_row, auditor.group_column):
                if next(n_batches) == 1:  # a short file needs no bar
                    bars.enter_context(progress_bar("Auditing", None, not quiet))
                with naming_lines(rows.batch):
                    when = (times.read(rows, file.time, file.answered.formats), 0) if file.time else None
                    auditor.add(seen, when, rows.decided.stage)
                n_rows += seen.n_rows
            read.append({"name": str(source), "n_rows": n_rows - first_row})
            notes += file.answered.file.notes
            has_target |= file.target is not None
        summary = auditor.summary()
    summary["sources"] = read
    summary["notes"] += notes
    if not has_target:
        absent = f"{file.no_target}, so no row has a label. If another column holds them, pass --target."
        summary["notes"].insert(0, absent)
    starts = [0, *itertools.accumulate(each["n_rows"] for each in read)]
    for mistake in summary.get("mistakes", []) if len(read) > 1 else []:
        at = bisect.bisect_right(starts, mistake["row"]) - 1
        mistake |= {"file": read[at]["name"], "row": mistake["row"] - starts[at]}
    return summary


class _Times:
    """The first cells decide whether the column holds numbers, dates or names of periods."""

    def __init__(self) -> None:
        self.kind: str | None = None

    def read(self, rows: PredictedBatch, name: str, formats: CellFormats) -> Table:
        column = rows.batch.frame[name]
        if self.kind is None and column.dtype == pl.String and column.count():
            if look_like_dates(column.drop_nulls().head(200).str.strip_chars().to_list()):
                self.kind = DATE
            else:
                self.kind = NUMBER if formats.typed(rows.batch, {name: None})[name].dtype.is_numeric() else "names"
        return Table(formats.typed(rows.batch, {name: self.kind or "names"}))
