"""`diffident fit`."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from diffident.cli.output import messages, naming_lines, print_json
from diffident.cli.targets import is_regression, read_amounts, read_labels
from diffident.confidence.module import ConfidenceModule
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.regressor import NetRegressor
from diffident.models.base import ConfidentModel
from diffident.models.classifier import ConfidentClassifier
from diffident.models.log import LogReader, fit_log
from diffident.models.regressor import ConfidentRegressor
from diffident.report.summary import summarize
from diffident.report.terminal import show_summary
from diffident.store.data_files import DataFile, read_table
from diffident.store.model_file import save
from diffident.store.spellings import give_types
from diffident.store.writing import check_destination
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, NUMBER, find_kinds
from diffident.table.source import Table, find_column


@dataclass
class FitRequest:
    data: Path
    target: str
    output: Path
    max_error: float | None = None
    confidence_level: float = 0.95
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
    as_json: bool = False
    quiet: bool = False


def run(request: FitRequest) -> dict[str, Any]:
    if request.score and not request.prediction:
        raise ValueError("--score describes a logged answer, so it needs --prediction too.")
    check_destination(request.output, request.data)
    data = read_table(request.data, [request.target, *filter(None, [request.prediction, request.score])])
    with naming_lines(data), warnings.catch_warnings(action="ignore", category=UserWarning):  # the summary has them
        model = _fit(request, data)
    save(model.module_ if request.prediction else model, request.output)
    summary = summarize(model) | {"file": {"path": str(request.output), "bytes": request.output.stat().st_size}}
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


def _fit(request: FitRequest, data: DataFile) -> ConfidentModel:
    names = data.frame.columns

    def named(name: str | None) -> Any:
        return None if name is None else names[find_column(name, names)]

    target, prediction, score, group, time = roles = [
        named(name) for name in (request.target, request.prediction, request.score, request.group, request.time)
    ]
    ignored, kinds = {named(name) for name in request.ignore}, _declared_kinds(request, names)
    if target in (*roles[1:], *ignored, *kinds):
        raise ValueError(f"{target!r} is the target, so it cannot also be named by another option.")
    regression = is_regression(data.frame[target], request.task, request.tolerance)
    if regression and request.max_error is not None and request.tolerance is None:
        raise ValueError(
            f"The target {target!r} holds amounts, so --max-error needs --tolerance: how far off still counts "
            "as right. If the numbers are classes, pass --task classification."
        )

    inputs = [name for name in names if name != target and (name not in ignored or name in roles)]
    frame = pl.DataFrame([data.frame[name] for name in inputs])
    comma = True if data.separator == ";" else None
    if data.separator is not None:
        known = {group: CATEGORY, score: NUMBER, prediction: NUMBER if regression else CATEGORY, **kinds}
        frame, comma = give_types(frame, {name: known.get(name) for name in inputs}, comma)
    y = read_amounts(data.frame[target], comma) if regression else read_labels(data.frame[target])
    settings = {
        "max_error": request.max_error,
        "confidence_level": request.confidence_level,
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
        return fit_log(frame, y, LogReader(prediction, score, regression), module, **settings)

    unused = dict.fromkeys(filter(None, (group, time)), IGNORE)
    if not inputs or set(find_kinds(Table(frame), unused | kinds)) <= {IGNORE, IDENTIFIER}:
        raise ValueError(f"{request.data} has no column to learn from beside the target, identifiers and ignored ones.")
    if regression:
        return ConfidentRegressor(NetRegressor(column_kinds=kinds), tolerance=request.tolerance, **settings).fit(
            frame, y
        )
    return ConfidentClassifier(DifferentialClassifier(column_kinds=kinds), **settings).fit(frame, y)
