"""`diffident fit`."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from diffident.cli.output import messages, print_json
from diffident.cli.reporting import add_report, check_report
from diffident.confidence.module import PREDICTION, ConfidenceModule
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.regressor import NetRegressor
from diffident.models.base import ConfidentModel
from diffident.models.classifier import ConfidentClassifier
from diffident.models.log import LogReader, fit_log
from diffident.models.regressor import ConfidentRegressor
from diffident.report.summary import summarize
from diffident.report.terminal import show_summary
from diffident.store.data_files import DataFile, joined, naming_lines
from diffident.store.model_file import save
from diffident.store.spellings import Spellings
from diffident.store.targets import is_regression, read_amounts, read_labels
from diffident.store.writing import PathLike, check_destination
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, NUMBER, find_kinds
from diffident.table.source import Table, find_column


@dataclass
class FitRequest:
    data: PathLike
    target: str
    output: Path
    max_error: float | None = None
    confidence_level: float = 0.95
    by: str | None = None
    holdout: float | str = 0.25
    bound: float | None = None
    prediction: str | None = None
    score: str | None = None
    tolerance: float | None = None
    task: str | None = None
    ignore: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    seed: int = 0
    jobs: int | None = None
    report: Path | None = None
    as_json: bool = False
    quiet: bool = False


def run(request: FitRequest) -> dict[str, Any]:
    if request.score and not request.prediction:
        raise ValueError("--score describes a logged answer, so it needs --prediction too.")
    if request.max_error is None and (request.by or request.bound):
        raise ValueError(f"{'--by' if request.by else '--bound'} describes a promise, so it needs --max-error too.")
    if request.bound and (request.tolerance or request.task == "classification"):
        raise ValueError("--bound limits the size of an error in an amount. Leave out --tolerance and --task.")
    check_destination(request.output, request.data)
    check_report(request.report, request.output, request.data)
    data = DataFile(request.data, [request.target, *filter(None, [request.prediction, request.score])])
    batches = list(data.batches())
    with naming_lines(*batches), warnings.catch_warnings(action="ignore", category=UserWarning):  # the summary has them
        model, frame = _fit(request, data, joined(batches))
    model.module_.target_ = data.names[find_column(request.target, data.names)]
    save(model.module_ if request.prediction else model, request.output)
    summary: dict[str, Any] = summarize(model, frame if request.report else None) | {
        "file": {"path": str(request.output), "bytes": request.output.stat().st_size}
    }
    summary["notes"] += data.notes
    add_report(summary, request.report)
    show_summary(summary, messages(request.quiet))
    if request.as_json:
        print_json(summary)
    return summary


def _declared_kinds(request: FitRequest, names: list[str]) -> dict[str, str]:
    kinds = {}
    for given in request.kinds:
        name, equals, kind = given.rpartition("=")
        if not equals:
            raise ValueError(f"--kind {given!r} should be a column and its kind, such as --kind zip=category.")
        kinds[names[find_column(name, names)]] = kind.strip().lower()
    return kinds


def _fit(request: FitRequest, data: DataFile, given: pl.DataFrame) -> tuple[ConfidentModel, pl.DataFrame]:
    """Also return the typed columns that it was fitted on."""
    names = data.names

    def named(name: str | None) -> Any:
        return None if name is None else names[find_column(name, names)]

    by_column = None if request.by == PREDICTION else request.by
    target, prediction, score, group, time, by_column = roles = [
        named(name)
        for name in (request.target, request.prediction, request.score, request.group, request.time, by_column)
    ]
    ignored, kinds = {named(name) for name in request.ignore}, _declared_kinds(request, names)
    if target in (*roles[1:], *ignored, *kinds):
        raise ValueError(f"{target!r} is the target, so it cannot also be named by another option.")
    regression = is_regression(given[target], request.task, request.tolerance or request.bound)
    if regression and request.max_error is not None and not (request.tolerance or request.bound):
        raise ValueError(
            f"The target {target!r} holds amounts, so --max-error needs --tolerance: how far off still counts "
            "as right. If the numbers are classes, pass --task classification."
        )

    kinds |= dict.fromkeys(ignored & {by_column}, IGNORE)
    inputs = [name for name in names if name != target and (name not in ignored or name in roles)]
    known = {group: CATEGORY, score: NUMBER, prediction: NUMBER if regression else CATEGORY, **kinds}
    spellings = Spellings(data)
    frame = spellings.give_types(given, {name: known.get(name) for name in inputs})
    y = read_amounts(given[target], spellings) if regression else read_labels(given[target])
    settings = {
        "max_error": request.max_error,
        "confidence_level": request.confidence_level,
        "by": by_column or request.by,
        "holdout": request.holdout,
        "bound": request.bound,
        "group_column": group,
        "time_column": time,
        "random_state": request.seed,
        "n_jobs": request.jobs or -1,
        "verbose": not request.quiet,
    }
    kinds = {name: kind for name, kind in kinds.items() if name in inputs}
    if prediction is not None:
        error = "absolute" if regression and request.tolerance is None else "failure"
        module = ConfidenceModule(error=error, tolerance=request.tolerance or 0.0, column_kinds=kinds)
        return fit_log(frame, y, LogReader(prediction, score, regression), module, **settings), frame

    unused = dict.fromkeys(filter(None, (group, time)), IGNORE)
    if not inputs or set(find_kinds(Table(frame), unused | kinds)) <= {IGNORE, IDENTIFIER}:
        raise ValueError(f"{request.data} has no column to learn from beside the target, identifiers and ignored ones.")
    if regression:
        return ConfidentRegressor(NetRegressor(column_kinds=kinds), tolerance=request.tolerance, **settings).fit(
            frame, y
        ), frame
    return ConfidentClassifier(DifferentialClassifier(column_kinds=kinds), **settings).fit(frame, y), frame
