"""`diffident compare`."""

import sys
from pathlib import Path

from diffident.cli.observing import ObservedFile, load_table_predictor
from diffident.cli.output import messages, print_json
from diffident.cli.reporting import add_report, check_report
from diffident.core.progress import progress_bar
from diffident.io.data_files import naming_lines
from diffident.io.predicting import TablePredictor
from diffident.io.sources import Source
from diffident.report import compare_sections
from diffident.report.compare import Trial, check_comparable, comparison
from diffident.report.compare_verdict import SAFE_OUTCOMES
from diffident.report.terminal import show_details, show_verdict
from diffident.table.source import find_column

_MOST_CLASSES = 12


def _load(model: Path, text_encoder: str | None) -> TablePredictor:
    """The encoder is for whichever model cannot find its own. The other may have none."""
    try:
        return load_table_predictor(model, None)
    except ValueError:
        if text_encoder is None:
            raise
        return load_table_predictor(model, text_encoder)


def run(
    old: Path,
    new: Path,
    data: Source,
    target: str | None,
    group: str | None,
    strict: bool,
    report: Path | None,
    text_encoder: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    check_report(report, old, new, data)
    table_predictors = [_load(model, text_encoder) for model in (old, new)]
    trials = [Trial(each.deployment) for each in table_predictors]
    check_comparable(*trials)
    first = ObservedFile(table_predictors[0], data, target)
    if first.target is None and (target := first.find(getattr(trials[1].module, "target_", None))):
        first = ObservedFile(table_predictors[0], data, target)
    first.require_target()
    files = first, ObservedFile(table_predictors[1], data, first.target)
    if first.log:  # a server may have written to it meanwhile
        files[1].answered.file.reader = first.log
    group = group and first.names[find_column(group, first.names)]
    with progress_bar("Comparing", None, not quiet):
        for trial, file in zip(trials, files, strict=True):
            for rows, seen in file.batches(group=group or trial.group_column):
                with naming_lines(rows.batch):
                    trial.add(seen, None, rows.decided.stage)
        summary = comparison(*trials, is_random_sample=bool(first.log))
    summary["old"]["file"], summary["new"]["file"] = str(old), str(new)
    summary["sources"] = [{"name": str(data), "n_rows": summary["n_rows"]}]
    summary["notes"] += first.answered.file.notes
    add_report(summary, report)

    show_verdict(summary["verdict"], console := messages(quiet))
    lines = compare_sections.facts(summary) + [("Next", advice) for advice in summary["verdict"]["advice"]]
    show_details(lines, [compare_sections.changes(summary), compare_sections.classes(summary, _MOST_CLASSES)], console)
    if as_json:
        print_json(summary)
    is_clear = summary["outcome"] == "better" and not any(each["is_worse"] for each in summary["classes"])
    if not (is_clear if strict else summary["outcome"] in SAFE_OUTCOMES):
        sys.exit(1)
