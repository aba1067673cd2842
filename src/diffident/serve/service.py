"""What the server does with a request, apart from HTTP: decide, draw spot checks, log, and take labels."""

import math
import random
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import JsonValue
from pydantic_core import to_json

from diffident.confidence.verdicts import as_verdicts
from diffident.io.batches import Batch
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile, naming_lines
from diffident.io.decision_log import ID, Columns, Decision, DecisionLog, Label, UnknownDecision
from diffident.io.predicting import PredictedBatch, TablePredictor
from diffident.io.targets import read_amounts
from diffident.report.summary import module_of
from diffident.serve.rows import BadRequest, Row, RowReader
from diffident.table.cells import MISSING_WORDS, CellError, as_answer, as_number, as_text, loose_index, loosely
from diffident.table.source import Table, find_column

_ALWAYS_GIVEN = dict.fromkeys(["prediction", "expected_error", "accept"])
_WARMING_ROWS = 1, 5, 300  # a few rows take other paths than many


class Answered(NamedTuple):
    inputs: list[Row]
    outputs: list[Row]


class Service:
    def __init__(self, table_predictor: TablePredictor, model: str, spot_check: float) -> None:
        """`model` tells this model from others. `spot_check` is the share of logged rows to mark."""
        self.table_predictor, self.model, self.spot_check = table_predictor, model, spot_check
        self.reader = RowReader(table_predictor)
        self.log: DecisionLog | None = None
        self._logged: list[str] = []
        module, outputs = table_predictor.deployment.module, table_predictor.outputs
        if module and module.log_columns_ and module.log_columns_["prediction"] and "prediction" not in outputs:
            outputs.insert(0, "prediction")  # a reply stands alone, so it repeats the answer that it judges

    def warm_up(self) -> None:
        """Load every kernel, also those of a cascade's later stages, so that no request waits for one."""
        for n_rows in _WARMING_ROWS:
            rows = self.reader.made_up(n_rows)
            self.answer(rows)
            for stage in self.table_predictor.deployment.pairs.values():
                stage.decide(Table(self.reader.read(rows, ())[0]))

    def open_log(self, path: Path) -> DecisionLog:
        self._module = module_of(self.table_predictor.deployment)
        classes = [pair.classes for pair in self.table_predictor.deployment.pairs.values()]
        known = [label for each in classes if each is not None for label in each.tolist()]
        exact: dict[str, Label] = {as_answer(as_text(label)): label for label in known}
        labels = list(exact.values())
        self._classes = {key: labels[at] for key, at in loose_index(exact).items()} | exact
        target = getattr(self._module, "target_", "label")
        while target in self.reader.kinds:
            target = f"true_{target}"
        columns = Columns(list(self.reader.kinds), target, self.table_predictor.formats(None).trained_dates)
        self.log = DecisionLog(path, self.model, columns)
        logged = dict.fromkeys([*self.log.inputs, *self.reader.unread])
        self._logged = [name for name in logged if name != self.log.target]
        return self.log

    def answer(self, rows: list[JsonValue]) -> Answered:
        """Any thread may call this. It changes nothing."""
        try:
            typed, inputs = self.reader.read(rows, self._logged)
            decided = self.table_predictor.deployment.decide(Table(typed))
        except CellError as error:
            raise BadRequest(str(error), "rows", error.row, error.column) from None
        batch = Batch(typed, np.arange(len(rows)), ("in row", "the request"))
        columns = self.table_predictor.columns(PredictedBatch(batch, typed, 0, decided))
        names = [column.name for column in columns]
        cells = zip(*(column.to_list() for column in columns), strict=True)
        return Answered(inputs, [_ALWAYS_GIVEN | dict(zip(names, row, strict=True)) for row in cells])

    def record(self, answered: Answered) -> list[Row]:
        """The rows of the response, which are in the log by the time that this returns."""
        rows: list[Row] = [{"id": str(uuid.uuid7()), **outputs} for outputs in answered.outputs]
        if self.log:
            decisions = []
            for row, inputs, outputs in zip(rows, *answered, strict=True):
                # Drawn for hand-offs too, so that the marked rows are a random sample of all rows, for any model.
                row["spot_check"] = is_marked = random.random() < self.spot_check
                is_accepted = False not in (cell for name, cell in outputs.items() if name.startswith("accept"))
                decisions.append(Decision(str(row["id"]), _json(inputs), _json(outputs), is_accepted, is_marked))
            self.log.add_decisions(decisions, {name: None for inputs in answered.inputs for name in inputs})
        return rows

    def add_labels(self, entries: list[JsonValue]) -> Row:
        labels = []
        for at, entry in enumerate(entries):
            if not (isinstance(entry, dict) and isinstance(id := entry.get("id"), str) and "label" in entry):
                raise BadRequest('Each label should be {"id": "...", "label": ...}.', "labels", at)
            try:
                labels.append((id.strip(), self._label(entry["label"])))
            except ValueError as error:
                raise BadRequest(f"The label for {id[:60]!r} is {error}", "labels", at, "label") from None
        assert self.log
        try:
            self.log.add_labels(labels)
        except UnknownDecision as error:
            raise BadRequest(str(error), "labels", error.position, "id") from None
        new = {label for _, label in labels if label is not None} - set(self._classes.values())
        return {"n_labels": len(labels), "new_classes": sorted(new, key=str) if self._classes else []}

    def labels_in(self, content: bytes) -> list[JsonValue]:
        """From a table such as `diffident label` writes, filled in. Rows that are still empty are passed over."""
        assert self.log
        entries: list[JsonValue] = []
        with tempfile.TemporaryDirectory(prefix="diffident-") as folder:
            (path := Path(folder, "upload")).write_bytes(content)
            try:
                file = DataFile(path, [ID, self.log.target])
                id, target = (file.names[find_column(name, file.names)] for name in (ID, self.log.target))
                formats = CellFormats(file)
                for batch in file.batches():
                    labels = batch.frame[target]
                    if self._has_amounts:
                        with naming_lines(batch):
                            labels = pl.Series(read_amounts(labels, formats))
                    for each, label in zip(batch.frame[id].cast(pl.String), labels, strict=True):
                        entries += [{"id": each, "label": label}] if as_text(label) else []
            except ValueError as error:
                raise BadRequest(str(error).replace(str(path), "the file")) from None
        return entries

    @property
    def _has_amounts(self) -> bool:
        return self._module.error != "failure" or bool(self._module.tolerance)

    def _label(self, label: JsonValue) -> Label:
        """As the model spells it, or None where there is none."""
        if isinstance(label, list | dict):
            raise ValueError("not a single value.")
        text = as_text(label)
        for spelling in (as_answer(text), loosely(text)):
            if spelling in self._classes:
                return self._classes[spelling]
        if not text or (text.lower() in MISSING_WORDS and (self._classes or self._has_amounts)):
            return None
        if (log := self._module.log_columns_) and log["has_verdicts"]:
            try:
                as_verdicts([text])
            except CellError as error:
                raise ValueError(f"{text[:60]!r}, {error.problem}") from None
            return text
        if not self._has_amounts:
            return label.strip() if isinstance(label, str) else label
        try:
            amount = as_number(text)
        except ValueError:
            amount = math.nan
        if not math.isfinite(amount):
            raise ValueError(f"{text[:60]!r}, where a finite number is due.")
        return amount


def _json(row: Row) -> str:
    return to_json(row, inf_nan_mode="strings").decode()
