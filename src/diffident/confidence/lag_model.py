"""The batch module's memory, for rows in time order.

A second module is fitted to each row's inputs and to what `recall` gives for it. The first module, and its
certificate, are just as they would be without. The first answers wherever no recent label is known.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from diffident.confidence.in_sample import Source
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
from diffident.confidence.predictions import CLASSES, LABELS, NUMBERS, OutputSchema, Predictions, as_rows
from diffident.core.arguments import is_count
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.guarantee.certificate import Certificate
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers, as_values, is_present
from diffident.table.row_order import in_stretches
from diffident.table.source import Table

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


@stored(
    "LagModel",
    "n_lags label_delay longest_silence output_schema=answers error_scale=error_unit "
    "residual_scales=residual_units module",
)
@dataclass
class LagModel:
    n_lags: int
    label_delay: int
    longest_silence: int  # rows since the last label, up to which memory was learned
    answers: OutputSchema
    error_unit: float
    residual_units: np.ndarray
    module: Any

    def __post_init__(self) -> None:
        check_lags("memory", self.n_lags)
        if not is_count(self.label_delay, 0):
            raise ValueError(f"label_delay={self.label_delay!r} is not a number of rows, 0 or more.")
        if not (self.residual_units.ndim == 1 and self.residual_units.dtype == np.float64):
            raise ValueError("The units of the residuals are not a row of numbers: the model is damaged.")

    def silences(self, is_labelled: np.ndarray) -> np.ndarray:
        """For each row, the rows that have passed since a label came; infinite while the memory warms up."""
        each = np.arange(len(is_labelled))
        latest = np.maximum.accumulate(np.where(is_labelled, each, -np.inf))
        known = each - 1 - min(self.label_delay, len(each))
        return np.where(known >= _WARM_UP, known - latest[np.maximum(known, 0)], np.inf)

    def tables(
        self, first: Any, table: Table, y: np.ndarray, predictions: Predictions, wanted: np.ndarray
    ) -> Iterator[tuple]:
        """Chunks of the `wanted` rows: their positions, and what the second module reads."""
        assert predictions.prediction is not None
        inputs, n_rows, known = first.encoder_.encode(table), table.n_rows, np.flatnonzero(is_present(y))
        dense = np.ascontiguousarray(inputs.dense[:, first.encoder_.timeless_columns(inputs)])
        errors, residuals = np.full(n_rows, np.nan), np.zeros((n_rows, len(self.residual_units)))
        answers, codes = np.full((2, n_rows), -1, np.int64)
        real = first.measure_errors(y[known], predictions.prediction[known])
        errors[known] = np.minimum(real.reshape(len(known), -1).mean(axis=1) / self.error_unit, 30)
        if self.answers.kind == CLASSES:
            codes[known] = self.answers.codes(y[known])
            answers[:] = self.answers.codes(predictions.prediction) if first.learner == "auto" else -1
        elif len(self.residual_units):
            residuals[known] = _residuals(y[known], predictions.prediction[known]) / self.residual_units

        memory, width = Memory.empty(self.n_lags), recall_width(self.n_lags, min(dense.shape[1], INPUT_CHANNELS))
        for start in range(0, n_rows, _ROWS_PER_CHUNK):
            recalled = np.empty((min(_ROWS_PER_CHUNK, n_rows - start), width), np.float32)
            _recall_rows(memory, dense, start, int(self.label_delay), answers, codes, errors, residuals, recalled)
            if len(rows := start + np.flatnonzero(wanted[start : start + _ROWS_PER_CHUNK])):
                block = np.hstack([dense[rows], recalled[rows - start]])
                yield rows, sparse.hstack([block, inputs.matrix[rows]], format="csr") if inputs.sparse_width else block


def _residuals(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return as_numbers(y, "y").reshape(len(y), -1) - as_numbers(prediction, "prediction").reshape(len(y), -1)


class InOrder:
    """The methods of `ConfidenceModule` for consecutive rows, oldest first.

    `y` holds the labels that are known, and None or NaN for the others. Whatever `y` holds, a row's expected error
    uses only the labels of rows more than `label_delay` before it.
    """

    lag_model_: LagModel | None

    def fit_in_order(
        self: Any,
        X: Any,
        y: Any,
        *,
        prediction: Any,
        scores: Any = None,
        classes: Any = None,
        label_delay: int = 0,
        memory: int = 12,
    ) -> Any:
        """`fit`, and also learn from the past: `memory` inputs, errors and labels, and a recurrent state.

        With `label_delay=0`, each label is known before the next row is asked about.
        """
        if self.learner == "counts":
            raise ValueError('learner="counts" knows an input by itself alone. For memory, use "auto" or "net".')
        if not is_count(memory):
            raise ValueError(f"memory={memory!r} is not a number of past rows, 1 or more. For no memory, use fit.")
        table, y, predictions = self._in_order(X, y, prediction, scores)
        is_labelled = is_present(y)
        if not is_labelled.any():
            raise ValueError("No row has a label: y is NaN or empty in every row.")
        truths, told = y[is_labelled], predictions.take(is_labelled)
        answers = OutputSchema.fit(truths, Predictions(told.prediction, None), classes, self._measure().is_for_amounts)
        second = type(self)(**self.get_params(deep=False) | {"column_kinds": None})
        past = LagModel(memory, label_delay, 0, answers, 1.0, np.empty(0), second)
        silences = past.silences(is_labelled)
        usable = np.flatnonzero(is_labelled & np.isfinite(silences))[-_MOST_ROWS:]
        if len(usable) < _FEWEST_ROWS:
            raise ValueError(
                f"Memory takes {_FEWEST_ROWS} labelled rows after the first {_WARM_UP + label_delay + 1}, and there "
                f"are {len(usable)}. Give more rows, or use fit."
            )
        self.fit(X, y, prediction=prediction, scores=scores, classes=classes)

        past.longest_silence = int(np.quantile(silences[usable], 0.99))
        if not self.is_probability_:
            past.error_unit = float(np.mean(self.mean_error_)) or 1.0
        if past.answers.kind in (NUMBERS, LABELS):
            past.residual_units = np.abs(_residuals(truths, told.prediction)).mean(axis=0) + 1e-300
        blocks = [block for _, block in past.tables(self, table, y, predictions, np.isin(np.arange(len(y)), usable))]
        rows = Labelled.gather((sparse.vstack if sparse.issparse(blocks[0]) else np.vstack)(blocks), y[usable])
        second.fit_rows(
            in_stretches(rows), predictions.take(usable), classes, source=Source.UNSEEN
        )  # the first has been checked
        second.gate_ = second.sketch_ = None  # they would describe what is recalled, and not the rows
        self.lag_model_ = past
        return self

    @staticmethod
    def _in_order(X: Any, y: Any, prediction: Any, scores: Any) -> tuple[Table, np.ndarray, Predictions]:
        if prediction is None:
            raise ValueError("prediction= is needed: past errors are found from the answers and the labels.")
        table = Table.of(as_rows(X, prediction))
        y = np.full(table.n_rows, np.nan) if y is None else as_values(y, "y", table.n_rows)
        return table, y, Predictions.of(prediction, scores, table.n_rows)

    def _recollection(self: Any) -> LagModel:
        self._check_fitted()
        if getattr(self, "lag_model_", None) is None:
            raise ValueError("This module has no memory. Fit it with fit_in_order, on rows in time order.")
        return self.lag_model_

    def _expected_in_order(
        self: Any, table: Table, y: np.ndarray, predictions: Predictions
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also return which rows had a recent label to remember."""
        past = self._recollection()
        expected, remembers = (
            self.predict_rows(table, predictions),
            past.silences(is_present(y)) <= past.longest_silence,
        )
        if remembers.any():
            for rows, block in past.tables(self, table, y, predictions, remembers):
                expected[rows] = past.module.predict_rows(Table(block), predictions.take(rows))
        return expected, remembers

    def predict_in_order(self, X: Any, y: Any, *, prediction: Any, scores: Any = None) -> np.ndarray:
        """`predict`, with memory. It starts empty in each call, so lead in with a few hundred earlier rows."""
        return self._expected_in_order(*self._in_order(X, y, prediction, scores))[0]

    def certify_in_order(
        self: Any,
        X: Any,
        y: Any,
        max_error: float = 0.02,
        confidence_level: float = 0.95,
        *,
        prediction: Any,
        scores: Any = None,
        bound: float | None = None,
    ) -> Certificate:
        """`certify` for `predict_in_order`, on later rows that have a past. Runs of errors count as fewer rows."""
        second = self._recollection().module
        table, y, predictions = self._in_order(X, y, prediction, scores)
        expected, remembers = self._expected_in_order(table, y, predictions)
        if not np.any(remembers & is_present(y)):
            raise ValueError("No labelled row has a past to remember. Certify on a longer run of labelled rows.")
        rows = Labelled.gather(table, y, remembers * 1.0, None, self.column_kinds, self.layout_)
        rows = self.fresh_sample(rows)
        expected, predictions = expected.reshape(table.n_rows, -1)[rows.positions], predictions.take(rows.positions)
        judge = copy.copy(self)  # it knows which rows were fitted on; its own certificate must stay
        judge.risk_coverage_, judge.reference_quantiles_, judge.looks_ = (
            second.risk_coverage_,
            second.reference_quantiles_,
            second.looks_,
        )
        sample = self.judge_rows(rows, predictions)._replace(scores=expected[:, 0])
        second.certificate_ = judge.certify_rows(rows, predictions, sample, max_error, confidence_level, bound, None)
        second.looks_ = judge.looks_
        return second.certificate_

    def accept_in_order(self: Any, X: Any, y: Any, *, prediction: Any, scores: Any = None) -> np.ndarray:
        """True where the promise of `certify_in_order` covers the answer. Rows with no recent label are refused."""
        past = self._recollection()
        if past.module.certificate_ is None:
            raise ValueError("There is no certificate for expected errors with memory. Call certify_in_order first.")
        table, y, predictions = self._in_order(X, y, prediction, scores)
        expected, remembers = self._expected_in_order(table, y, predictions)
        return (
            past.module.certificate_.accepts(expected.ravel())
            & remembers
            & (self.causes(table, predictions.prediction) < 0)
        )
