"""A saved model's answers for the rows of a file, a batch at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from diffident.confidence.predictions import DetailedDecisions
from diffident.confidence.support import CAUSES
from diffident.core.writing import PathLike
from diffident.guarantee.sets import NO_CLASS
from diffident.io.batches import Batch
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile, naming_lines
from diffident.io.numbers import NumberColumn
from diffident.models.deployment import deployment_of
from diffident.table.cells import loosely
from diffident.table.source import Table, find_columns

_MOST_SCORES = 2_000_000  # in a batch


@dataclass
class PredictedBatch:
    batch: Batch  # `batch.frame` has every column as it was typed
    typed: pl.DataFrame  # the columns that the model reads, by the names and kinds that they had in training
    first_row: int
    decided: DetailedDecisions


class TablePredictor:
    """A model with the columns that it adds to a table."""

    def __init__(
        self,
        model: object,
        interval: float | None = None,
        *,
        set_coverage: float | None = None,
        set_by: str | None = None,
        has_reasons: bool = False,
    ) -> None:
        """`interval` is the coverage of the intervals to give, if any."""
        self.set_coverage, self.set_by = set_coverage, set_by
        self.deployment, self.interval = deployment_of(model), interval
        self.deployment.check_certificate()
        self.deployment.check_knows_answers()
        self.kinds, module = self.deployment.input_kinds, self.deployment.module
        self.outputs = self.deployment.outputs + ["low", "high"] * bool(interval)
        self.outputs += ["set"] * bool(set_coverage) + ["reason"] * has_reasons
        if set_by and not set_coverage:
            raise ValueError("--set-by needs a coverage. Add --set 95%.")
        if set_coverage and not (module and module.set_model_):
            raise ValueError(
                "This model has no sets, which are for one classifier or a log of classes; for amounts, use "
                "--interval. A file from version 0.1 or with a tight --max-bytes has none: fit it again."
            )
        if has_reasons and not self.deployment.certificate:
            raise ValueError(
                "This model makes no promise, so it hands nothing off. Fit or certify it with --max-error."
            )
        if interval and not (module and module.interval_model_):
            raise ValueError("Intervals are for amounts, with a model that has learned its errors. This one has none.")

    def formats(self, file: DataFile | None) -> CellFormats:
        return CellFormats(file, reversed(self.deployment.encoders))

    def check_new_names(self, names: Sequence[str], prefix: str, holder: object) -> None:
        for name in self.outputs:
            if loosely(prefix + name) in map(loosely, names):
                raise ValueError(
                    f"{holder} already has a column {prefix + name!r}. Name the new columns apart with --prefix new_."
                )

    def columns(self, rows: PredictedBatch, prefix: str = "") -> list[pl.Series]:
        """`outputs` as columns of a table."""
        decided, columns = rows.decided, []
        found = {"prediction": decided.predictions.answers}
        if self.interval:
            found["low"], found["high"] = self.deployment.interval(
                Table(rows.typed), decided.predictions, self.interval
            )
        if "reason" in self.outputs:
            found["reason"] = self.deployment.reasons(Table(rows.typed), decided)
        for name in self.outputs:
            if name == "set":
                columns.append(self._sets(decided).alias(prefix + name))
            elif (values := found[name] if name in found else getattr(decided, name)).ndim == 2:
                columns += [pl.Series(f"{prefix}{name}_{number}", each) for number, each in enumerate(values.T, 1)]
            else:
                columns.append(pl.Series(prefix + name, values.tolist() if values.dtype == object else values))
        return columns

    def _sets(self, decided: DetailedDecisions) -> pl.Series:
        """A list of classes for each row, the likeliest first."""
        module, classes = self.deployment.module, self.deployment.classes
        assert module
        assert self.set_coverage
        ranks = module.require_sets().ranks(decided, self.set_coverage, self.set_by)
        rows, listed = np.nonzero(ranks < NO_CLASS)
        labels = pl.Series((module.classes_ if classes is None else classes).tolist(), strict=False)
        members = pl.DataFrame({"row": rows, "class": labels.gather(listed[np.lexsort((ranks[rows, listed], rows))])})
        return members.group_by("row", maintain_order=True).agg("class")["class"]


@dataclass
class Totals:
    n_rows: int = 0
    n_accepted: int = 0
    expected_errors: float = 0.0
    unfamiliar: Counter[str] = field(default_factory=Counter)  # rows by cause

    def add(self, other: Totals) -> None:
        self.n_rows += other.n_rows
        self.n_accepted += other.n_accepted
        self.expected_errors += other.expected_errors
        self.unfamiliar += other.unfamiliar


class MatchedPredictor:
    """A model matched to the columns of one table."""

    def __init__(self, table_predictor: TablePredictor, names: Sequence[str], formats: CellFormats) -> None:
        self.table_predictor, self.formats = table_predictor, formats
        # The columns of an array are known by position.
        trained = dict.fromkeys(names) if table_predictor.kinds is None else table_predictor.kinds
        found = [names[position] for position in find_columns(list(trained), names)]
        self._trained, self.kinds = list(trained), dict(zip(found, trained.values(), strict=True))

    def typed(self, batch: Batch) -> pl.DataFrame:
        if not self.kinds:  # the model reads no column, but needs to know the number of rows
            return batch.frame
        typed = self.formats.typed(batch, self.kinds)
        typed.columns = self._trained
        return typed

    def answer(self, batches: Iterable[Batch]) -> Iterator[PredictedBatch]:
        deployment = self.table_predictor.deployment
        step = _MOST_SCORES // max(0 if deployment.classes is None else len(deployment.classes), 10)
        first_row = 0
        for whole in batches:
            for start in range(0, whole.frame.height, step):
                batch = whole.take(slice(start, start + step))
                typed = self.typed(batch)
                with naming_lines(batch):
                    decided = deployment.decide(Table(typed))
                yield PredictedBatch(batch, typed, first_row, decided)
                first_row += typed.height

    def frames(self, batches: Iterable[Batch], prefix: str, totals: Totals) -> Iterator[pl.DataFrame]:
        """The rows as they were typed, with the answers beside them. They are counted in `totals`."""
        for rows in self.answer(batches):
            decided, accept = rows.decided, rows.decided.by_row().accept
            n_accepted, mean = 0 if accept is None else int(accept.sum()), float(decided.expected_error.mean())
            unfamiliar = Counter(dict(zip(CAUSES, np.bincount(decided.causes + 1)[1:].tolist(), strict=False)))
            totals.add(Totals(rows.typed.height, n_accepted, mean * rows.typed.height, unfamiliar))
            yield rows.batch.frame.hstack(self.table_predictor.columns(rows, prefix))


class FilePredictor(MatchedPredictor):
    """Iterate, as often as needed, for `PredictedBatch`es. Memory does not grow with the file."""

    def __init__(self, table_predictor: TablePredictor, data: PathLike) -> None:
        self.file = DataFile(data, list(table_predictor.kinds or ()))
        names = self.file.names
        is_number = NumberColumn(pl.Series(names, dtype=pl.String)).plain.is_not_null()
        if table_predictor.kinds is None and is_number.all() and names != list(map(str, range(len(names)))):
            raise ValueError(f"{data} starts with a row of numbers. Put a header above it, with any names.")
        super().__init__(table_predictor, names, table_predictor.formats(self.file))

    def __iter__(self) -> Iterator[PredictedBatch]:
        return self.answer(self.file.batches())
