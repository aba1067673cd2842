"""`diffident annotate`."""

import json
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from rich.table import Table as Grid

from diffident.annotating.classes import Classes
from diffident.annotating.command import Command
from diffident.annotating.endpoint import Endpoint
from diffident.annotating.job import Job
from diffident.annotating.labeller import Labeller, LabellerError
from diffident.annotating.people import CANNOT_TELL, ROW_KEY, People, WaitingForLabels
from diffident.annotating.result import GIVEN, LABELLER, MODEL, Annotation
from diffident.cli.output import check_json_has_room, messages, print_json
from diffident.core.writing import PathLike, check_destination
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile, joined, naming_lines
from diffident.io.file_schema import FileSchema
from diffident.io.sources import STANDARD, Source
from diffident.io.table_writing import check_table_destination, write_table
from diffident.io.targets import count_labels, name_labels
from diffident.io.text_files import TextReader
from diffident.persist.model_file import save
from diffident.report.terminal import plain
from diffident.table.cells import loosely
from diffident.table.source import Table, find_column


@dataclass
class AnnotateRequest:
    data: PathLike
    output: Path
    max_error: float
    confidence_level: float
    max_calls: int | None
    classes: Path | None
    target: str | None
    llm: str | None
    llm_model: str | None
    prompt: Path | None
    llm_options: tuple[str, ...]
    concurrency: int
    timeout: float
    retries: int
    command: str | None
    batch: Path | None
    journal: Path | None
    save_model: Path | None
    text_encoder: str | None
    ignore: tuple[str, ...]
    kinds: tuple[str, ...]
    seed: int
    jobs: int | None
    as_json: bool
    quiet: bool

    def __post_init__(self) -> None:
        """Fill in the files that go with the output, and refuse what would fail once the labeller is paid."""
        if sum(each is not None for each in (self.llm, self.command, self.batch)) > 1:
            raise ValueError("--llm, --command and --batch each name a labeller. Give one.")
        if self.llm is not None and not (self.llm_model and self.prompt and self.classes):
            raise ValueError("--llm needs --llm-model, --prompt and --classes too.")
        if self.llm is None and (self.llm_model or self.prompt or self.llm_options):
            raise ValueError(
                "--llm-model, --prompt and --llm-option describe a language model. Give its URL with --llm."
            )
        is_for_people = self.llm is None and self.command is None
        if os.fspath(self.output) == STANDARD and (not self.journal or (is_for_people and not self.batch)):
            raise ValueError("With -o -, name the --journal that keeps the answers, and for people the --batch.")
        self.journal = self.journal or Path(f"{self.output}.journal")
        if is_for_people and not self.batch:
            self.batch = self.output.with_name(self.output.name.partition(".")[0] + ".batch.csv")
        check_json_has_room(self.output, self.as_json)
        inputs = list(filter(None, (self.data, self.prompt, self.classes)))
        tables, others = (
            list(filter(None, each)) for each in [(self.output, self.batch), (self.journal, self.save_model)]
        )
        for path in tables + others:
            (check_table_destination if path in tables else check_destination)(path, *inputs)
        if len({path.resolve() for path in tables + others}) < len(tables + others):
            raise ValueError("The output, the journal, the batch and the model each need a file of their own.")


def run(request: AnnotateRequest) -> None:
    data = DataFile(request.data, list(filter(None, [request.target])))
    target, declared = _columns(request, data.names)
    batches = list(data.batches())
    frame, formats = joined(batches), CellFormats(data)
    frame = frame if target in frame else frame.with_columns(pl.lit(None, pl.String).alias(target))
    schema = FileSchema(formats, declared, target, name_labels(count_labels(frame[target]), formats.is_all_text))
    classes = Classes(_read_text(request.classes).splitlines() if request.classes else None)
    with naming_lines(*batches):
        X, y = schema(frame)
        job = Job(
            Table(X),
            Table(frame.select(list(declared))),
            _labeller(request, data, target),
            classes,
            max_error=request.max_error,
            max_calls=request.max_calls,
            confidence_level=request.confidence_level,
            text_encoder=request.text_encoder,
            column_kinds={name: kind for name, kind in declared.items() if kind},
            random_state=request.seed,
            n_jobs=request.jobs or -1,
            verbose=not request.quiet,
        )
    try:
        result = job.run(y, request.journal)
    except LabellerError as error:
        raise LabellerError(f"{error} Any answers so far are in {request.journal}: the same command resumes.") from None
    except WaitingForLabels as waiting:
        return _show_waiting(request, waiting.n_rows, target)

    labels = list(map(str, result.labels)) if result.labels.dtype == object else result.labels
    added = zip(_added(target), (result.source.tolist(), result.expected_error.round(4)), strict=True)
    labelled = frame.with_columns(pl.Series(target, labels), *(pl.Series(name, values) for name, values in added))
    write_table([labelled], request.output, data.reader, lambda: formats.has_decimal_comma)
    if request.save_model:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            schema.finish(result.model)
        save(result.model, request.save_model)
    return _show_result(request, result, data.notes)


def _added(target: str) -> list[str]:
    return [f"{target}_source", f"{target}_expected_error"]


def _columns(request: AnnotateRequest, names: list[str]) -> tuple[str, dict[str, str | None]]:
    """The target as the file spells it, and the inputs with any kinds that are declared."""
    spellings = {loosely(name): name for name in names}
    wanted = request.target or "label"
    target = wanted if wanted in names else spellings.get(loosely(wanted), wanted)
    hidden = {target, *(names[find_column(name, names)] for name in request.ignore)}
    if taken := [name for name in _added(target) if loosely(name) in spellings]:
        raise ValueError(f"{request.data} already has a column {taken[0]!r}. Name another --target, or remove it.")
    kinds: dict[str, str | None] = {name: None for name in names if name not in hidden}
    if not kinds or (request.batch and ROW_KEY in kinds):
        raise ValueError(f"{request.data} needs a column for the labeller to read, and none called {ROW_KEY!r}.")
    for name, kind in (_pair(given, "--kind", "zip=category") for given in request.kinds):
        if (column := names[find_column(name, names)]) in kinds:
            kinds[column] = kind.lower()
    return target, kinds


def _pair(given: str, option: str, example: str) -> tuple[str, str]:
    name, equals, value = given.partition("=")
    if not equals:
        raise ValueError(f"{option} needs a name and a value, such as {option} {example}.")
    return name.strip(), value.strip()


def _read_text(path: Path) -> str:
    return path.read_text(TextReader(Source(path)).encoding).lstrip("\ufeff")


def _labeller(request: AnnotateRequest, data: DataFile, target: str) -> Labeller:
    if request.command is not None:
        return Command(request.command)
    if request.batch:
        return People(request.batch, target, data.reader)
    assert request.llm is not None
    assert request.llm_model
    assert request.prompt
    options: dict[str, object] = {}
    for name, value in (_pair(given, "--llm-option", "max_tokens=20") for given in request.llm_options):
        try:
            options[name] = json.loads(value)
        except ValueError:
            options[name] = value
    return Endpoint(
        request.llm,
        request.llm_model,
        _read_text(request.prompt),
        options=options,
        concurrency=request.concurrency,
        timeout=request.timeout,
        retries=request.retries,
    )


def _show_waiting(request: AnnotateRequest, n_rows: int, target: str) -> None:
    message = (
        f"Fill in the column {target!r} for {n_rows:,} rows in {request.batch}, save it, and run the same command "
        f"again. Write {CANNOT_TELL} where no class can be told."
    )
    messages(request.quiet).print(plain(message), soft_wrap=True)
    if request.as_json:
        print_json({"status": "waiting", "batch": str(request.batch), "n_waiting": n_rows})


def _show_result(request: AnnotateRequest, result: Annotation, notes: list[str]) -> None:
    certificate, n_rows = result.certificate, len(result.labels)
    counts = {source: int(np.sum(result.source == source)) for source in (LABELLER, MODEL, GIVEN)}
    sources = f"{counts[LABELLER]:,} from the labeller, {counts[MODEL]:,} from the model"
    output = "standard output" if os.fspath(request.output) == STANDARD else request.output
    unanswered = f"The labeller gave no class for {result.n_unanswered:,} rows. They count as wrong."
    calls = f"{result.n_calls:,} ({result.n_calls / n_rows:.1%} of the rows)"
    lines = [
        ("Labels", f"{n_rows:,}: {sources}" + f", {counts[GIVEN]:,} given" * bool(counts[GIVEN])),
        ("Calls", f"{calls}, of which {certificate.n_independent:,} to check"),
        ("Promise", " ".join(filter(None, (certificate.reason, str(certificate))))),
        *[("Open", unanswered)] * bool(result.n_unanswered),
        ("Saved", ", ".join(map(str, filter(None, (output, request.save_model, request.journal))))),
        *(("Note", note) for note in notes),
    ]
    grid = Grid.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for heading, line in lines:
        grid.add_row(heading, plain(line))
    messages(request.quiet).print(grid)
    if request.as_json:
        files = {"output": request.output, "journal": request.journal, "model": request.save_model}
        promise = {name: getattr(certificate, name) for name in ("max_error", "confidence_level", "n_rows", "reason")}
        print_json(
            {"status": "done", "n_rows": n_rows, "n_calls": result.n_calls, "n_unanswered": result.n_unanswered}
            | {"sources": counts, "certificate": promise, "promise": str(certificate), "notes": notes}
            | {name: path and str(path) for name, path in files.items()}
        )
