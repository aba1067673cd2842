"""The stages of a cascade: each gives answers and their expected errors for the rows handed to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import Predictions
from diffident.confidence.support import NO_ANSWER
from diffident.core.stored_types import stored
from diffident.models.base import ConfidentModel
from diffident.models.deployment import Deployment
from diffident.models.fingerprint import Fingerprint, changed_attributes, snapshot
from diffident.models.predictors import Predictor, unwrapped
from diffident.table.source import Table


@dataclass
class FunctionPredictor(Predictor):
    """A function, or a `predict` method. It gets all rows in one call, in the type that they came in."""

    stage: str
    function: Any  # the user's

    @property
    def estimator(self) -> object:
        return self.function

    def predict(self, table: Table) -> Predictions:
        result = getattr(self.function, "predict", self.function)(table.as_given())
        prediction, scores = result if isinstance(result, tuple) and np.ndim(result[0]) else (result, None)
        try:
            return Predictions.of(np.asarray(None) if prediction is None else prediction, scores, table.n_rows)
        except ValueError as error:
            raise ValueError(
                f"The stage {self.stage!r} got {table.n_rows} rows, and must return an answer for each, "
                f"or a tuple of answers and scores. {error}"
            ) from None


def _estimator_behind(function: object) -> object:
    """The estimator whose method this is, or None."""
    owner = getattr(function, "__self__", function)
    return owner if hasattr(owner, "fit") else None


@stored("Stage", "name predictor module fingerprint")
@dataclass
class Stage:
    """A fitted wrapper; or a function, with the module that learned its errors unless it is taken as the truth."""

    name: str
    predictor: object
    module: ConfidenceModule | None = None
    fingerprint: Fingerprint | None = None

    @classmethod
    def as_truth(cls, name: str, predictor: object, table: Table) -> tuple[Stage, np.ndarray]:
        """The last stage of a cascade with no labels, and its answers."""
        predictor = unwrapped(predictor)
        stage = cls(name, predictor if callable(predictor) else getattr(predictor, "predict", None))
        estimator = _estimator_behind(stage.predictor)
        before = snapshot(estimator)
        answers = stage.deployment().predictions(table).answers
        if estimator is not None:
            stage.fingerprint = Fingerprint.of(estimator, changed_attributes(before, snapshot(estimator)))
        return stage, answers

    def deployment(self) -> Deployment:
        if isinstance(self.predictor, ConfidentModel):
            return self.predictor.deployment()
        return Deployment(FunctionPredictor(self.name, self.predictor), self.module, outside=[self.predictor])

    def ask(self, table: Table, first: Stage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Answers, expected errors and causes of unfamiliarity. The `first` stage knows the classes of the truth."""
        pair = self.deployment()
        predictions = pair.predictions(table)
        if self.module is None and pair.module:
            judged = pair.module.judge(table, predictions)
            return predictions.answers, judged.expected_error, judged.causes
        # A function may fail to answer, and a module for amounts could not read that.
        expected, causes = np.ones(table.n_rows), np.full(table.n_rows, NO_ANSWER)
        knowing = self.module or first.deployment().module
        assert knowing
        rows = np.flatnonzero(knowing.error_model_.is_answer(predictions.answers))
        if self.module is None:
            expected[rows], causes[rows] = 0, -1
        elif len(rows):
            judged = self.module.judge(table if len(rows) == table.n_rows else table.take(rows), predictions.take(rows))
            expected[rows], causes[rows] = judged.expected_error, judged.causes
        return predictions.answers, expected, causes

    def state(self) -> Fingerprint | None:
        """What a certificate depends on. A change behind a function cannot be seen."""
        if not isinstance(self.predictor, ConfidentModel):
            behind = _estimator_behind(self.predictor)
            return (
                Fingerprint.of(behind, self.fingerprint.volatile) if self.fingerprint and behind is not None else None
            )
        estimator = Fingerprint.of(unwrapped(self.predictor.estimator_), self.predictor.fingerprint_.volatile)
        return Fingerprint.of([estimator, self.predictor.module_.error_model_.learner], [])


def modules_of(stages: list[Stage]) -> list[ConfidenceModule]:
    return [module for stage in stages if (module := stage.deployment().module)]


class Relay:
    """Passes rows down the stages. A stage is asked about a row only when it is reached, and only once."""

    def __init__(self, stages: list[Stage], table: Table) -> None:
        self.stages, self.table = stages, table
        self.expected = np.full((len(stages), table.n_rows), np.nan)
        self.causes = np.full(self.expected.shape, -1)
        self._answers: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in stages]

    def record(
        self, stage: int, rows: np.ndarray, answers: np.ndarray, expected: np.ndarray | float, causes: np.ndarray | int
    ) -> None:
        self.expected[stage, rows], self.causes[stage, rows] = expected, causes
        self._answers[stage].append((rows, answers))

    def route(self, thresholds: np.ndarray, *, is_gated: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The stage that answers each row, and whether it accepts. What all refuse gets the last one's answer."""
        answering, waiting = np.full(self.table.n_rows, len(self.stages) - 1), np.arange(self.table.n_rows)
        for stage, threshold in enumerate(thresholds):
            if threshold == -np.inf and stage < len(self.stages) - 1:
                continue
            if len(new := waiting[np.isnan(self.expected[stage, waiting])]):
                part = self.table if len(new) == self.table.n_rows else self.table.take(new)
                self.record(stage, new, *self.stages[stage].ask(part, self.stages[0]))
            answering[waiting], causes = stage, self.causes[stage, waiting]
            waiting = waiting[
                (self.expected[stage, waiting] > threshold) | (causes >= 0 if is_gated else causes == NO_ANSWER)
            ]
        accepted = np.ones(self.table.n_rows, bool)
        accepted[waiting] = False
        return answering, accepted

    def answers(self, answering: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prediction and the expected error of each row's own stage."""
        given = [
            (rows[used], answers[used])
            for stage, calls in enumerate(self._answers)
            for rows, answers in calls
            if (used := answering[rows] == stage).any()
        ]
        rows, parts = zip(*given, strict=True)
        is_mixed = len({part.dtype.kind in "biuf" for part in parts}) > 1  # NumPy would turn numbers into text
        prediction = np.concatenate(parts, dtype=object if is_mixed else None)[np.argsort(np.concatenate(rows))]
        return prediction, self.expected[answering, np.arange(len(answering))]
