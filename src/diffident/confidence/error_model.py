"""From rows and their answers to expected errors: an encoder, a learner, and the gate for unfamiliar rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from diffident.confidence.crossfit import CrossFitter
from diffident.confidence.gate import Familiarity, Gate
from diffident.confidence.in_sample import Source
from diffident.confidence.learners import FitData, Learner, LearnerFit, LearnerInput
from diffident.confidence.learners.plain import CountLearner, ExternalLearner, NetLearner
from diffident.confidence.learners.stacked import StackedLearner
from diffident.confidence.measures import Measure
from diffident.confidence.novelty import Novelty
from diffident.confidence.predictions import CLASSES, Predictions
from diffident.confidence.support import NO_ANSWER
from diffident.core.stored_types import stored
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.encoder import Encoder, Layout
from diffident.table.inputs import Inputs
from diffident.table.labelled import Labelled
from diffident.table.labels import is_present
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table

SCORE_ALONE = "score"
_LEARNERS = {"auto": StackedLearner.fit, SCORE_ALONE: StackedLearner.fit_score_alone, "net": NetLearner.fit}
_OWNER = "ConfidenceModule"  # in messages
_NOT_ENCODED = Inputs.of(np.empty((0, 0))), np.empty((0, 0))


class FitOptions(NamedTuple):
    """What a caller knows about the rows that a module is to learn from, and what it asks of the result."""

    classes: ArrayLike | None = None  # of the scores' columns
    source: Source = Source.LOG
    encoder: Encoder | None = None  # the predictor's own. Sharing it halves the work of encoding.
    sentence_encoder: SentenceEncoder | None = None  # the module's own
    room: float = math.inf  # bytes that evidence may take
    is_lean: bool = False  # whether the other parts are kept to their least
    keeps_rare_inputs: bool = False  # which a file may not hold
    is_in_stretches: bool = False  # whether the rows' groups are only stretches of their order
    is_pooled: bool = False  # whether the predictor is a net and trees already, which more of them would only repeat


@stored("ErrorModel", "layout encoder novelty learner gate is_probability mean_error unsafe_error")
@dataclass(slots=True)
class ErrorModel:
    layout: Layout
    encoder: Encoder | None  # counts need none, and so have no novelty and no gate
    novelty: Novelty | None
    learner: Learner
    gate: Gate | None
    is_probability: bool  # whether errors are 0 or 1, and not sizes
    mean_error: np.ndarray | float  # of the training rows; per output, if errors are
    unsafe_error: np.ndarray  # per output: what a row unlike any seen is taken to risk

    @classmethod
    def fit(
        cls,
        learner: str | BaseEstimator,
        rows: Labelled,
        predictions: Predictions,
        measure: Measure,
        errors: np.ndarray,
        options: FitOptions,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> tuple[ErrorModel, LearnerFit]:
        is_probability = measure.gives_failures(errors)
        means = np.average(errors, axis=0, weights=rows.weights)
        usual = (
            is_probability,
            means if measure.per_output else float(means[0]),
            _unsafe_error(errors, means, is_probability),
        )
        if learner == "counts":
            fit = CountLearner.fit(rows, errors)
            counts = fit.learner if options.keeps_rare_inputs else fit.learner.as_saved()
            return cls(rows.layout, None, None, counts, None, *usual), fit

        encoder, inputs = _encoded(rows, options)
        unknown = encoder.unknown_shares(rows.table, inputs)
        novelty = Novelty.fit(inputs, unknown, encoder.timeless_columns(inputs), rng, options.is_lean)
        given = LearnerInput(rows.table, rows.layout, predictions, inputs, novelty.measures(inputs, unknown))
        fitter = CrossFitter.of(rows.units, errors, rng, n_jobs)
        data = FitData(
            rows,
            given,
            encoder,
            options.classes,
            options.source,
            measure,
            errors,
            is_probability,
            fitter,
            options.room,
            options.is_pooled,
        )
        fit = _LEARNERS[learner](data) if isinstance(learner, str) else ExternalLearner.fit(learner, data)
        expected = None if learner == SCORE_ALONE else fit.expected  # its rows may certify, so no error shapes its gate
        gate = Gate.fit(data, expected, None if options.is_lean else fit.learner.output_schema)
        return cls(rows.layout, encoder, novelty, fit.learner, gate, *usual), fit

    def expected(self, table: Table, predictions: Predictions) -> np.ndarray:
        """Rows by outputs."""
        return self._expected(*self._read(table, predictions))

    def expected_with_causes(
        self, table: Table, predictions: Predictions, is_lenient: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also why each row is unfamiliar, as a position in `CAUSES`; -1 if it is not."""
        given, familiarity = self._read(table, predictions)
        expected, prediction = self._expected(given, familiarity), predictions.prediction
        codes = None if prediction is None else self._class_codes(prediction)
        causes = (
            gate.causes(familiarity, predictions, codes, is_lenient)
            if (gate := self.gate) and familiarity
            else np.full(table.n_rows, -1)
        )
        if prediction is not None:
            causes[~is_present(prediction) if codes is None else codes < 0] = NO_ANSWER
        return expected, causes

    def forecast(self, table: Table, predictions: Predictions) -> tuple[ResidualForecast | None, np.ndarray | None]:
        """The signed residuals, if the learner foresees them; and each row's alarm, if there is one."""
        given, familiarity = self._read(table, predictions)
        return self.learner.forecast(given), familiarity.alarm if familiarity else None

    def is_answer(self, prediction: np.ndarray) -> np.ndarray:
        """False where there is none, or where it is no known class."""
        codes = self._class_codes(prediction)
        return is_present(prediction) if codes is None else codes >= 0

    def _class_codes(self, prediction: np.ndarray) -> np.ndarray | None:
        schema = self.learner.output_schema
        return schema.codes(prediction) if schema and schema.kind == CLASSES else None

    def _read(self, table: Table, predictions: Predictions) -> tuple[LearnerInput, Familiarity | None]:
        if self.encoder is None or self.novelty is None:
            return LearnerInput(table, self.layout, predictions, *_NOT_ENCODED), None
        seen = Familiarity.of(table, self.encoder, self.novelty, self.gate, _OWNER)
        return LearnerInput(table, self.layout, predictions, seen.inputs, seen.strangeness), seen

    def _expected(self, given: LearnerInput, familiarity: Familiarity | None) -> np.ndarray:
        expected = self.learner.expected(given)
        if familiarity and familiarity.is_alarmed:
            expected = np.maximum(expected, familiarity.alarm[:, None] * self.unsafe_error)
        return expected


def _encoded(rows: Labelled, options: FitOptions) -> tuple[Encoder, Inputs]:
    if options.encoder is not None and options.encoder.layout == rows.layout and not options.sentence_encoder:
        return options.encoder, options.encoder.encode(rows.table)
    # A vocabulary of the module's own comes out of the room for evidence.
    most_terms = None if options.room == math.inf else int(options.room) // 100
    return Encoder.fit_encode(
        rows.table, rows.layout.kinds, most_terms=most_terms, sentence_encoder=options.sentence_encoder
    )


def _unsafe_error(errors: np.ndarray, means: np.ndarray, is_probability: bool) -> np.ndarray:
    """A coin's toss, or an error among the largest."""
    unsafe: np.ndarray = (
        np.maximum(0.5, means) if is_probability else np.maximum(np.quantile(errors, 0.99, 0), 2 * means)
    )
    return unsafe
