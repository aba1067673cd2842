"""`diffident fit`."""

import re
import tempfile
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from diffident.cli.extra_rows import ExtraRows
from diffident.cli.output import messages, print_json
from diffident.cli.reporting import add_report, check_report
from diffident.cli.scheduling import cluster_at
from diffident.confidence.certifying import PREDICTION
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.request import PROMISE_PARAMETERS, PromiseRequest
from diffident.core.progress import progress_bar
from diffident.core.writing import PathLike, check_destination
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.regressor import NetRegressor
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile, joined
from diffident.io.sources import Source
from diffident.io.targets import is_regression
from diffident.models.base import ConfidentModel
from diffident.models.classifier import ConfidentClassifier
from diffident.models.confident_log import ConfidentLog, ShortLog
from diffident.models.log import LogReader
from diffident.models.regressor import ConfidentRegressor
from diffident.out_of_core.fitting import fit_by_passes, input_kinds
from diffident.out_of_core.samples import bytes_of
from diffident.out_of_core.survey import Survey
from diffident.out_of_core.workers import ThisMachine, Workers
from diffident.persist.model_file import save
from diffident.report.schema import (
    FitSummary,
)
from diffident.report.summary import summarize
from diffident.report.terminal import show_summary
from diffident.table.cells import loosely
from diffident.table.kinds import CATEGORY, IGNORE, NUMBER
from diffident.table.source import find_column, quoted

MOST_BYTES_HELD = 256 << 20  # a larger table is fitted by passes
_FEW_ROWS = 100_000
_SHORT_LOG = 1000  # labelled rows


@dataclass
class FitRequest:
    data: PathLike
    target: str | None
    output: Path
    max_error: float | None = None
    min_precision: dict[str, float] | None = None
    max_missed: dict[str, float] | None = None
    max_handoff: float | None = None
    confidence_level: float = 0.95
    by: str | None = None
    holdout: float | str | None = None
    bound: float | None = None
    verdict: str | None = None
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
    max_bytes: int | None = None
    text_encoder: str | None = None
    learn_from: tuple[Path, ...] = ()
    in_memory: bool = False
    rows_are_new: bool = False
    scheduler: str | None = None
    report: Path | None = None
    as_json: bool = False
    quiet: bool = False

    @property
    def is_log(self) -> bool:
        return bool(self.prediction or self.verdict)


def run(request: FitRequest) -> FitSummary:
    if (request.target is None) == (request.verdict is None):
        raise ValueError("Give --target, the column of true answers; or for a judged log --verdict. Give only one.")
    if request.verdict and (request.tolerance or request.bound or request.task):
        raise ValueError("A verdict says what is right already. Leave out --tolerance, --bound and --task.")
    if request.by == PREDICTION and request.verdict and not request.prediction:
        raise ValueError("--by prediction needs the column of answers. Give it with --prediction.")
    if request.score and not request.is_log:
        raise ValueError("--score describes a logged answer, so it needs --prediction or --verdict too.")
    if request.rows_are_new and not request.is_log:
        raise ValueError("--rows-are-new describes a logged predictor, so it needs --prediction or --verdict too.")
    if request.max_error is None and (request.by or request.bound):
        raise ValueError(
            f"{'--by' if request.by else '--bound'} describes a promise on the error, so it needs --max-error too."
        )
    if request.bound and (request.tolerance or request.task == "classification"):
        raise ValueError("--bound limits the size of an error in an amount. Leave out --tolerance and --task.")
    if request.scheduler and request.in_memory:
        raise ValueError("--in-memory fits on this machine, and --scheduler on a cluster. Give one or the other.")
    if request.scheduler and request.learn_from:
        raise ValueError("--learn-from holds the rows on this machine. Leave it or --scheduler out.")
    check_destination(request.output, request.data, *request.learn_from)
    check_report(request.report, request.output, request.data, *request.learn_from)
    data = DataFile(
        request.data, list(filter(None, [request.target, request.verdict, request.prediction, request.score]))
    )
    columns = _Columns.of(request, data.names)
    given = request.data if isinstance(request.data, Source) else data.source
    extra = ExtraRows(data, [replace(given, path=path, sheet=None, since=None) for path in request.learn_from])
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))  # the summary has them
        workers, survey = _open(request, data, columns.target, stack)
        labels = survey.sample.frame[columns.target]
        regression = not request.verdict and is_regression(labels, request.task, request.tolerance or request.bound)
        model = _model(request, columns, regression, survey.is_whole and _count_filled(labels) <= _SHORT_LOG)
        logged = {columns.score: NUMBER, columns.prediction: NUMBER if regression else CATEGORY}
        kinds = {name: logged.get(name, kind) for name, kind in input_kinds(model, columns.inputs).items()}
        schema = survey.reading(CellFormats(data), kinds, not regression)
        schema = replace(schema, has_verdicts=bool(request.verdict))
        frame = extra.fit(model, schema) if extra else fit_by_passes(model, workers, survey, schema)
    save(model.saved, request.output)
    summary = summarize(model, frame if request.report else None)
    summary["file"] = {"path": str(request.output), "bytes": request.output.stat().st_size}
    summary["sources"] = [{"name": str(request.data), "n_rows": int(survey.n_rows)}]
    summary["notes"] += extra.notes if extra else data.notes
    if columns.outputs:
        summary["notes"].append(f"Left out as the output of an earlier model: {quoted(columns.outputs)}.")
    add_report(summary, request.report)
    show_summary(summary, messages(request.quiet))
    if request.as_json:
        print_json(summary)
    return summary


def _count_filled(column: pl.Series) -> int:
    return int((column.cast(pl.String, strict=False).str.strip_chars() != "").sum())


def _open(request: FitRequest, data: DataFile, target: str, stack: ExitStack) -> tuple[Workers, Survey]:
    """The whole table if it is small, and otherwise what a first pass finds."""
    workers: Workers
    if request.scheduler:
        workers = stack.enter_context(cluster_at(request.scheduler, data))
    else:
        workers = ThisMachine(data, stack.enter_context(tempfile.TemporaryDirectory(prefix="diffident-")))
        if (whole := _read_whole(data, request.in_memory)) is not None:
            return workers, Survey.of_whole(whole, target)
    with progress_bar("Surveying the table", None, not request.quiet):
        return workers, Survey.of(workers, target, request.seed)


def _read_whole(data: DataFile, at_any_size: bool) -> pl.DataFrame | None:
    batches, n_rows, n_bytes = [], 0, 0
    for batch in data.batches():
        batches.append(batch)
        n_rows, n_bytes = n_rows + batch.frame.height, n_bytes + bytes_of(batch.frame)
        # Passes hold some rows out for good, which a table of few, wide rows can ill afford.
        if not at_any_size and n_bytes > MOST_BYTES_HELD * (4 if n_rows <= _FEW_ROWS else 1):
            return None
    return joined(batches)


class _Columns(NamedTuple):
    """The columns that the options name, as the file spells them."""

    target: str
    prediction: str | None
    score: str | None
    group: str | None
    time: str | None
    by: str | None
    inputs: list[str]
    kinds: dict[str, str]
    outputs: list[str]  # of `predict`, which are left out

    @classmethod
    def of(cls, request: FitRequest, names: list[str]) -> _Columns:
        def named(name: str | None) -> Any:
            return None if name is None else names[find_column(name, names)]

        target, by = named(request.target or request.verdict), named(None if request.by == PREDICTION else request.by)
        roles = [*map(named, (request.prediction, request.score, request.group, request.time)), by]
        ignored, kinds = set(map(named, request.ignore)), {}
        for given in request.kinds:
            name, equals, kind = given.rpartition("=")
            if not equals:
                raise ValueError(f"--kind {given!r} should be a column and its kind, such as --kind zip=category.")
            kinds[named(name)] = kind.strip().lower()
        if target in (*roles, *ignored, *kinds):
            raise ValueError(f"{target!r} is the target, so it cannot also be named by another option.")
        outputs = [name for name in _outputs_among(names) if name not in (target, *roles, *ignored, *kinds)]
        ignored |= set(outputs)
        inputs = [name for name in names if name != target and (name not in ignored or name in roles)]
        kinds = {name: kind for name, kind in kinds.items() if name not in ignored}
        return cls(target, *roles, inputs, kinds | dict.fromkeys(ignored & {by}, IGNORE), outputs)  # type: ignore[call-arg]


def _outputs_among(names: list[str]) -> list[str]:
    """The columns that `predict` added, under any prefix. One called `expected_error` shows that it was here."""
    found = [each for name in names if (each := re.fullmatch(r"(.*)expected_error(?:_\d+)?", loosely(name)))]
    patterns = [
        re.escape(each[1]) + r"(prediction|expected_error|accept|low|high|stage|source)(_\d+)?" for each in found
    ]
    return [name for name in names if any(re.fullmatch(pattern, loosely(name)) for pattern in patterns)]


def _model(request: FitRequest, columns: _Columns, regression: bool, has_few_labels: bool) -> ConfidentModel:
    if regression and request.max_error is not None and not (request.tolerance or request.bound):
        raise ValueError(
            f"The target {columns.target!r} holds amounts, so --max-error needs --tolerance: how far off still counts "
            "as right. If the numbers are classes, pass --task classification."
        )
    promises = {name: value for name in PROMISE_PARAMETERS if (value := getattr(request, name)) is not None}
    if regression and (on_classes := PromiseRequest.of(**promises).on_classes):
        raise ValueError(
            f"The target {columns.target!r} holds amounts, and --{on_classes[0].parameter.replace('_', '-')} is for "
            "classes. If the numbers are classes, pass --task classification."
        )
    settings: dict[str, Any] = {
        **promises,
        "confidence_level": request.confidence_level,
        "by": columns.by or request.by,
        "holdout": request.holdout or "auto",
        "bound": request.bound,
        "max_bytes": request.max_bytes,
        "text_encoder": request.text_encoder,
        "group_column": columns.group,
        "time_column": columns.time,
        "random_state": request.seed,
        "n_jobs": request.jobs or -1,
        "verbose": not request.quiet,
    }
    if request.is_log:
        error = "absolute" if regression and request.tolerance is None else "failure"
        kinds = columns.kinds | dict.fromkeys(filter(None, (columns.prediction, columns.score)), IGNORE)
        module = ConfidenceModule(
            error=error, tolerance=request.tolerance or 0.0, rows_are_new=request.rows_are_new, column_kinds=kinds
        )
        reader = LogReader(columns.prediction, columns.score, regression, bool(request.verdict))
        is_short = has_few_labels and columns.score and promises and not (request.holdout or regression)
        return (ShortLog if is_short else ConfidentLog)(reader, module=module, **settings)
    if regression:
        return ConfidentRegressor(NetRegressor(column_kinds=columns.kinds), tolerance=request.tolerance, **settings)
    return ConfidentClassifier(DifferentialClassifier(column_kinds=columns.kinds), **settings)
