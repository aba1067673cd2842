"""The batch module's memory, for rows in time order.

A second module is fitted to each row's inputs and to what `recall` gives for it. The first module, and its
certificate, are just as they would be without. The first answers wherever no recent label is known.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from diffident.confidence.certifying import Certifier
from diffident.confidence.error_model import FitOptions
from diffident.confidence.in_sample import Source
from diffident.confidence.intervals import residuals_of
from diffident.confidence.memory import (
    INPUT_CHANNELS,
    Memory,
    check_lags,
    fold,
    note_label,
    note_row,
    recall,
    recall_width,
)
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, LABELS, NUMBERS, DetailedDecisions, Predictions, read_log
from diffident.confidence.request import PromiseRequest
from diffident.core.arguments import is_count
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.guarantee.certificate import Certificate
from diffident.table.labelled import Labelled
from diffident.table.labels import as_values, is_present
from diffident.table.related import find_error_groups
from diffident.table.row_order import in_stretches
from diffident.table.source import Table

if TYPE_CHECKING:
    from diffident.confidence.module import ConfidenceModule

_WARM_UP = 32  # rows, before the recurrent state says much
_FEWEST_ROWS, _MOST_ROWS = 100, 50_000
_ROWS_PER_CHUNK = 10_000


@kernel
def _recall_rows(
    memory: Memory,
    dense: np.ndarray,
    start: int,
    delay: int,
    answers: np.ndarray,
    codes: np.ndarray,
    errors: np.ndarray,
    residuals: np.ndarray,
    out: np.ndarray,
) -> None:
    """Play rows from `start` on as a stream would see them. A row with no label has an error of NaN."""
    n_channels = min(dense.shape[1], INPUT_CHANNELS)
    for row in range(start, start + len(out)):
        channels = np.zeros(INPUT_CHANNELS, np.float32)
        for column in range(dense.shape[1]):
            fold(channels, column, dense[row, column])
        recall(memory, channels, n_channels, answers[row], out[row - start], 0)
        note_row(memory, channels, n_channels)
        due = row - delay
        if due >= 0 and errors[due] == errors[due]:
            note_label(memory, due + 1, errors[due], codes[due], residuals[due])


class RowsInOrder(NamedTuple):
    """Consecutive rows, oldest first."""

    table: Table
    y: np.ndarray  # None or NaN where the label is not known
    predictions: Predictions

    @classmethod
    def of(cls, X: Any, y: Any, prediction: Any, scores: Any) -> RowsInOrder:
        if prediction is None:
            raise ValueError("prediction= is needed: past errors are found from the answers and the labels.")
        table, predictions = read_log(X, prediction, scores)
        return cls(table, np.full(table.n_rows, np.nan) if y is None else as_values(y, "y", table.n_rows), predictions)


@stored(
    "LagModel",
    "n_lags label_delay longest_silence output_schema error_scale residual_scales module",
)
@dataclass
class LagModel:
    n_lags: int
    label_delay: int
    longest_silence: int  # rows since the last label, up to which memory was learned
    output_schema: OutputSchema
    error_scale: float
    residual_scales: np.ndarray
    module: BaseEstimator  # a `ConfidenceModule`, which this file cannot import

    def __post_init__(self) -> None:
        check_lags("memory", self.n_lags)
        if not is_count(self.label_delay, 0):
            raise ValueError(f"label_delay={self.label_delay!r} is not a number of rows, 0 or more.")

    @classmethod
    def unfitted(
        cls, first: ConfidenceModule, rows: RowsInOrder, classes: ArrayLike | None, n_lags: int, label_delay: int
    ) -> LagModel:
        """Refuses what memory cannot be learned from, before any time is spent."""
        if first.learner == "counts":
            raise ValueError('learner="counts" knows an input by itself alone. For memory, use "auto" or "net".')
        if not is_count(n_lags):
            raise ValueError(f"memory={n_lags!r} is not a number of past rows, 1 or more. For no memory, use fit.")
        if not (known := is_present(rows.y)).any():
            raise ValueError("No row has a label: y is NaN or empty in every row.")
        answers = Predictions(rows.predictions.answers[known], None)
        schema = OutputSchema.fit(rows.y[known], answers, classes, first.measure.is_for_amounts)
        second = type(first)(**first.get_params(deep=False) | {"column_kinds": None, "text_encoder": None})
        model = cls(n_lags, label_delay, 0, schema, 1.0, np.empty(0), second)
        if (n_usable := len(model._usable(known))) < _FEWEST_ROWS:
            raise ValueError(
                f"Memory takes {_FEWEST_ROWS} labelled rows after the first {_WARM_UP + label_delay + 1}, and there "
                f"are {n_usable}. Give more rows, or use fit."
            )
        return model

    def fit(self, first: ConfidenceModule, rows: RowsInOrder, classes: ArrayLike | None) -> None:
        """`first` is fitted to the same rows."""
        y, known = rows.y, is_present(rows.y)
        usable = self._usable(known)
        self.longest_silence = int(np.quantile(self._silences(known)[usable], 0.99))
        if not first.is_probability_:
            self.error_scale = first.usual_error or 1.0
        if self.output_schema.kind in (NUMBERS, LABELS):
            self.residual_scales = np.abs(residuals_of(y[known], rows.predictions.answers[known])).mean(axis=0) + 1e-300
        blocks = [block for _, block in self._tables(first, rows, np.isin(np.arange(len(y)), usable))]
        recalled = Labelled.gather((sparse.vstack if sparse.issparse(blocks[0]) else np.vstack)(blocks), y[usable])
        options = FitOptions(classes, Source.UNSEEN)  # the first has checked
        self.module.fit_rows(in_stretches(recalled), rows.predictions.take(usable), options)
        self.module.error_model_.gate = self.module.sketch_ = (
            None  # they would describe what is recalled, and not the rows
        )

    def judge(self, first: ConfidenceModule, rows: RowsInOrder) -> tuple[DetailedDecisions, np.ndarray]:
        """`first.judge`, with memory. Also return which rows had a recent label to remember."""
        judged = first.judge(rows.table, rows.predictions)
        remembers = self._silences(is_present(rows.y)) <= self.longest_silence
        for at, block in self._tables(first, rows, remembers) if remembers.any() else ():
            judged.expected_error[at] = self.module.expected_errors(Table(block), rows.predictions.take(at))
        return judged, remembers

    def certify(self, first: ConfidenceModule, in_order: RowsInOrder, request: PromiseRequest) -> Certificate:
        judged, remembers = self.judge(first, in_order)
        if not np.any(remembers & is_present(in_order.y)):
            raise ValueError("No labelled row has a past to remember. Certify on a longer run of labelled rows.")
        rows = Labelled.gather(in_order.table, in_order.y, remembers * 1.0, None, first.column_kinds, first.layout_)
        rows, at = first.fresh_sample(rows), rows.positions
        judged = DetailedDecisions(judged.predictions.take(at), judged.expected_error[at], judged.causes[at])
        sample, second = first.sample_of(rows, judged), self.module
        rows = find_error_groups(
            rows, request.losses(sample.losses).reshape(rows.n_rows, -1).mean(axis=1), first.column_kinds
        )
        certifier: Certifier = replace(second.certifier_, design_effect=first.certifier_.design_effect)
        certificate, second.looks_ = certifier.certify(rows, judged, sample, request, first.seen_keys, second.looks_)
        second.certificate_ = certificate
        return certificate

    def accept(self, first: ConfidenceModule, rows: RowsInOrder) -> np.ndarray:
        if self.module.certificate_ is None:
            raise ValueError("There is no certificate for expected errors with memory. Call certify_in_order first.")
        judged, remembers = self.judge(first, rows)
        accepted: np.ndarray = self.module.certificate_.accepts(judged.as_certified)
        accepted.T[...] &= remembers & (judged.causes < 0)
        return accepted

    def _usable(self, is_labelled: np.ndarray) -> np.ndarray:
        return np.flatnonzero(is_labelled & np.isfinite(self._silences(is_labelled)))[-_MOST_ROWS:]

    def _silences(self, is_labelled: np.ndarray) -> np.ndarray:
        """For each row, the rows that have passed since a label came; infinite while the memory warms up."""
        each = np.arange(len(is_labelled))
        latest = np.maximum.accumulate(np.where(is_labelled, each, -np.inf))
        known = each - 1 - min(self.label_delay, len(each))
        return np.where(known >= _WARM_UP, known - latest[np.maximum(known, 0)], np.inf)

    def _tables(
        self, first: ConfidenceModule, in_order: RowsInOrder, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray | sparse.csr_array]]:
        """Chunks of the `wanted` rows: their positions, and what the second module reads."""
        (table, y, predictions), encoder = in_order, first.error_model_.encoder
        assert encoder
        inputs, n_rows, known = encoder.encode(table), table.n_rows, np.flatnonzero(is_present(y))
        dense = np.ascontiguousarray(inputs.dense[:, encoder.timeless_columns(inputs)])
        errors, residuals = np.full(n_rows, np.nan), np.zeros((n_rows, len(self.residual_scales)))
        answers, codes = np.full((2, n_rows), -1, np.int64)
        real = first.measure_errors(y[known], predictions.answers[known])
        errors[known] = np.minimum(real.reshape(len(known), -1).mean(axis=1) / self.error_scale, 30)
        if self.output_schema.kind == CLASSES:
            codes[known] = self.output_schema.codes(y[known])
            answers[:] = self.output_schema.codes(predictions.answers) if first.learner == "auto" else -1
        elif len(self.residual_scales):
            residuals[known] = residuals_of(y[known], predictions.answers[known]) / self.residual_scales

        memory, width = Memory.empty(self.n_lags), recall_width(self.n_lags, min(dense.shape[1], INPUT_CHANNELS))
        for start in range(0, n_rows, _ROWS_PER_CHUNK):
            recalled = np.empty((min(_ROWS_PER_CHUNK, n_rows - start), width), np.float32)
            _recall_rows(memory, dense, start, int(self.label_delay), answers, codes, errors, residuals, recalled)
            if len(rows := start + np.flatnonzero(wanted[start : start + _ROWS_PER_CHUNK])):
                block = np.hstack([dense[rows], recalled[rows - start]])
                yield rows, sparse.hstack([block, inputs.matrix[rows]], format="csr") if inputs.sparse_width else block
