"""A file's rows with a saved model's answers, and with their labels where the file has any."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from diffident.confidence.auditing import observed
from diffident.confidence.verdicts import as_verdicts
from diffident.core.writing import PathLike
from diffident.io.data_files import naming_lines
from diffident.io.decision_log import OWN_COLUMNS
from diffident.io.log_reader import DecisionLogReader
from diffident.io.predicting import FilePredictor, MatchedPredictor, PredictedBatch, TablePredictor
from diffident.io.targets import read_amounts, read_labels
from diffident.monitor.observed import Observed
from diffident.persist.model_file import load
from diffident.report.summary import module_of
from diffident.table.cells import MISSING_WORDS, loose_index, loosely
from diffident.table.source import Table, find_column


def load_table_predictor(path: Path, text_encoder: str | None) -> TablePredictor:
    table_predictor = TablePredictor(load(path, text_encoder=text_encoder))
    module_of(table_predictor.deployment)
    return table_predictor


class ObservedFile:
    def __init__(
        self, table_predictor: TablePredictor, data: PathLike, target: str | None, time: str | None = None
    ) -> None:
        """`target` must be there if it is given. That of training may be absent."""
        self.module, self.answered = module_of(table_predictor.deployment), FilePredictor(table_predictor, data)
        self.names = self.answered.file.names
        reader = self.answered.file.reader
        self.log = reader if isinstance(reader, DecisionLogReader) else None
        self.wanted_target = target or (self.log.target if self.log else getattr(self.module, "target_", None))
        self.target = self.names[find_column(target, self.names)] if target else self.find(self.wanted_target)
        self.time = time and self.names[find_column(time, self.names)]
        self._answering: MatchedPredictor = self.answered
        if table_predictor.kinds is None and len(self.names) > self.module.layout_.n_columns:  # fitted on an array
            inputs = [name for name in self.names if name not in (self.target, self.time, *OWN_COLUMNS)]
            self._answering = MatchedPredictor(table_predictor, inputs, self.answered.formats)

    def find(self, name: object) -> str | None:
        if not isinstance(name, str) or name in self.names:
            return name if isinstance(name, str) else None
        position = loose_index(self.names).get(loosely(name))
        return None if position is None else self.names[position]

    def require_target(self) -> None:
        if self.target is None:
            raise ValueError(f"{self.no_target}. Name the column of true answers with --target.")

    @property
    def no_target(self) -> str:
        return (
            f"There is no column {self.wanted_target!r}" if self.wanted_target else "The model does not know its target"
        )

    def batches(self, first_row: int = 0, group: str | int | None = None) -> Iterator[tuple[PredictedBatch, Observed]]:
        """With `group`, every row has an entry in `groups`, which is None if the file lacks that column."""
        for rows in self._answering.answer(self.answered.file.batches()):
            with naming_lines(rows.batch):
                table, at = Table(rows.typed), first_row + rows.first_row
                seen = observed(self.module, table, rows.decided, self._truth(rows), at)
            if name := self.find(group):
                seen.groups = rows.batch.frame[name].cast(pl.String).to_numpy()
            elif group is not None:
                seen.groups = np.full(seen.n_rows, None)
            yield rows, seen

    def _truth(self, rows: PredictedBatch) -> np.ndarray:
        if self.target is None:
            return np.full(rows.typed.height, np.nan)
        column = rows.batch.frame[self.target]
        if (log := self.module.log_columns_) and log["has_verdicts"]:
            return as_verdicts(column, column.name)
        if self.module.error != "failure" or self.module.tolerance:
            return read_amounts(column, self.answered.formats)
        if column.dtype != pl.String:
            return read_labels(column)
        deployment = self.answered.table_predictor.deployment
        known = rows.decided.predictions.answers if deployment.classes is None else deployment.classes
        classes = [label for label in dict.fromkeys(np.ravel(known).tolist()) if isinstance(label, str) and label]
        strays = sorted(set(column.drop_nulls().unique()) - set(classes))
        if strays and deployment.is_log and (schema := self.module.output_schema):
            # A log's classes are stored as digests, and some of them may never be predicted.
            is_class = schema.codes(np.array(strays, object)) >= 0
            classes, strays = classes + list(compress(strays, is_class)), list(compress(strays, ~is_class))
        # NA and its like are labels still to come, and "Yes" is "yes", unless the model has such a class.
        meant = dict.fromkeys(MISSING_WORDS) | {spelling: classes[at] for spelling, at in loose_index(classes).items()}
        fixes = {text: meant[key] for text in strays for key in (loosely(text), text.strip()) if key in meant}
        return read_labels(column.replace(fixes) if fixes else column)
