"""A saved model's answers for the rows of a file, a batch at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from diffident.confidence.module import PREDICTION, ConfidenceModule
from diffident.confidence.predictions import Predictions
from diffident.confidence.support import CAUSES
from diffident.core.writing import PathLike
from diffident.io.batches import Batch
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile, naming_lines
from diffident.io.numbers import NumberColumn
from diffident.models.base import ConfidentModel, unwrapped
from diffident.models.log import LogReader
from diffident.table.cells import loosely
from diffident.table.dates import DateStyle
from diffident.table.encoder import Encoder
from diffident.table.kinds import CATEGORY, DATE, INPUT_KINDS, NUMBER, VECTOR
from diffident.table.source import Table, find_columns

_MOST_SCORES = 2_000_000  # in a batch


@dataclass
class BatchDecisions:
    """What a model says about some rows. What it cannot give is None."""

    prediction: np.ndarray  # for a log, the logged one
    scores: np.ndarray | None
    expected_error: np.ndarray | None
    accept: np.ndarray | None
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    stage: np.ndarray | None = None  # of a cascade
    causes: np.ndarray | None = None  # for which rows are unfamiliar, as positions in `CAUSES` or -1


@dataclass(kw_only=True)
class PredictedBatch(BatchDecisions):
    batch: Batch  # `batch.frame` has every column as it was typed
    typed: pl.DataFrame  # the columns that the model reads, by the names and kinds that they had in training
    first_row: int


class TablePredictor:
    """Any model that `load` gives, as one that answers tables."""

    def __init__(self, model: Any, interval: float | None = None) -> None:
        """`interval` is the coverage of the intervals to give, if any."""
        if hasattr(model, "learn_one"):
            raise ValueError("This is a stream model. Use it from Python, a row at a time.")
        check_is_fitted(model)
        self.interval = interval
        self.model, self.is_log = model, isinstance(model, ConfidenceModule)
        self.module: ConfidenceModule | None = model if self.is_log else getattr(model, "module_", None)
        self.certificate = getattr(model, "certificate_", None)
        self.predictor = None if self.is_log else unwrapped(getattr(model, "estimator_", model))
        self._stages = [stage.predictor for stage in getattr(model, "stages_", ())]
        self.kinds = self._needed_kinds()
        if self.module and self.module.certificate_ and not self.certificate:
            raise ValueError("The estimator has changed since it was certified. Fit or certify again.")
        if interval and not (self.module and self.module.interval_model_):
            raise ValueError("Intervals are for amounts, with a model that has learned its errors. This one has none.")

    def _needed_kinds(self) -> dict[str, str | None] | None:
        """The columns that the model reads, with the kinds that they had in training; None if they had no names."""
        kinds: dict[str, str | None] = {}
        for stage in self._stages:
            if not isinstance(stage, ConfidentModel) or (needed := TablePredictor(stage).kinds) is None:
                return None
            kinds |= needed
        layouts = [self.module.layout_] if self.module else []
        if self.is_log:
            if (log := self.model.log_columns_) is None:
                raise ValueError(
                    "This module was fitted in Python, so it does not know which columns hold the answers."
                )
            kinds[log["prediction"]] = NUMBER if log["is_numeric"] else CATEGORY
            kinds |= {log["score"]: NUMBER} if log["score"] else {}
        elif hasattr(self.predictor, "encoder_"):
            layouts.append(self.predictor.encoder_.layout)  # type: ignore[union-attr]
        for layout in layouts:
            if layout.names is None or not layout.kinds:
                return None
            kinds = {layout.names[at]: layout.kinds[at] for at in layout.of_kind(*INPUT_KINDS)} | kinds
        by = self.certificate.by if self.certificate else None
        if self.module and by not in (None, PREDICTION):
            name = str(by if isinstance(by, str) else (self.module.layout_.names or [])[by])
            kinds[name] = NUMBER if kinds.get(name) == NUMBER else CATEGORY  # as it was spelled when certifying
        return kinds

    @property
    def _encoder(self) -> Encoder | None:
        return getattr(self.predictor, "encoder_", None) or getattr(self.module, "encoder_", None)

    @property
    def _dates(self) -> dict[str, DateStyle]:
        if self._stages and self.kinds:
            styles = [pair for stage in self._stages for pair in TablePredictor(stage)._dates.items()]
            return dict(sorted(styles, key=lambda pair: pair[1].zone is not None))  # a zone keeps the instants
        encoder = self._encoder
        if encoder is None or not encoder.layout.names:
            return {}
        names = [encoder.layout.names[at] for at in encoder.layout.of_kind(DATE)]
        return dict(zip(names, encoder.date_styles, strict=True))

    def formats(self, file: DataFile | None) -> CellFormats:
        encoder, widths = self._encoder, {}
        if encoder and (names := encoder.layout.names):
            widths = {
                names[at]: width for at, width in zip(encoder.layout.of_kind(VECTOR), encoder.widths, strict=True)
            }
        return CellFormats(file, self._dates, widths)

    @property
    def outputs(self) -> list[str]:
        """The answers that are written beside a table's columns. A log has its predictions already."""
        if self._stages:
            return ["prediction", "expected_error", "accept", "stage"]
        given = {"prediction": not self.is_log, "expected_error": self.module, "accept": self.certificate}
        return [name for name, is_given in given.items() if is_given] + ["low", "high"] * bool(self.interval)

    def check_new_names(self, names: Sequence[str], prefix: str, holder: object) -> None:
        for name in self.outputs:
            if loosely(prefix + name) in map(loosely, names):
                raise ValueError(
                    f"{holder} already has a column {prefix + name!r}. Name the new columns apart with --prefix new_."
                )

    def answer(self, typed: Any) -> BatchDecisions:
        if self._stages:
            routed, unfamiliar = self.model.decide_with_causes(typed)
            return BatchDecisions(scores=None, causes=unfamiliar, **routed._asdict())
        table = Table.of(typed)
        if self.is_log:
            predictions = LogReader(**self.model.log_columns_).read(table)
        elif isinstance(self.model, ConfidentModel):
            predictions = self.model._predictions_for(table)
        else:
            predictions = Predictions(self.model.predict(table), None)
        prediction, scores = predictions.prediction, predictions.scores
        assert prediction is not None
        expected, causes = self.module.predict_with_causes(table, predictions) if self.module else (None, None)
        accept = None
        if self.module and self.certificate and expected is not None:
            accept = self.module.accepted(table, expected, prediction, causes)
        low, high = None, None
        if self.module and self.interval:
            low, high = self.module.predict_interval(table, self.interval, prediction=prediction, scores=scores)
        return BatchDecisions(prediction, scores, expected, accept, low, high, causes=causes)

    def columns(self, answers: BatchDecisions, prefix: str = "") -> list[pl.Series]:
        """`outputs` as columns of a table."""
        columns = []
        for name in self.outputs:
            values = getattr(answers, name)
            if values.ndim == 2:
                columns += [pl.Series(f"{prefix}{name}_{number}", each) for number, each in enumerate(values.T, 1)]
            else:
                columns.append(pl.Series(prefix + name, values.tolist() if values.dtype == object else values))
        return columns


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
        step = _MOST_SCORES // max(np.size(getattr(self.table_predictor.model, "classes_", 1)), 10)
        first_row = 0
        for whole in batches:
            for start in range(0, whole.frame.height, step):
                batch = whole.take(slice(start, start + step))
                typed = self.typed(batch)
                with naming_lines(batch):
                    answers = self.table_predictor.answer(typed)
                yield PredictedBatch(**vars(answers), batch=batch, typed=typed, first_row=first_row)
                first_row += typed.height

    def frames(self, batches: Iterable[Batch], prefix: str, totals: Totals) -> Iterator[pl.DataFrame]:
        """The rows as they were typed, with the answers beside them. They are counted in `totals`."""
        for rows in self.answer(batches):
            n_accepted = 0 if rows.accept is None else int(rows.accept.sum())
            mean = 0.0 if rows.expected_error is None else float(rows.expected_error.mean())
            causes = [] if rows.causes is None else np.bincount(rows.causes + 1)[1:].tolist()
            unfamiliar = Counter(dict(zip(CAUSES, causes, strict=False)))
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
