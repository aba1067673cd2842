"""The stages of a cascade: each gives answers and their expected errors for the rows handed to it."""

from dataclasses import dataclass
from functools import partial
from itertools import starmap, zip_longest
from operator import is_not
from typing import Any

import numpy as np

from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import Predictions
from diffident.confidence.support import NO_ANSWER
from diffident.core.stored_types import stored
from diffident.models.base import ConfidentModel
from diffident.models.deployment import Deployment, has_changed
from diffident.models.fingerprint import Fingerprint
from diffident.models.identity import Identity
from diffident.models.predictors import Predictor, as_predictor, unwrapped
from diffident.models.wrapping import as_estimator
from diffident.table.labelled import Labelled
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


@stored("Stage", "name predictor module identity")
@dataclass
class Stage:
    """A fitted wrapper; or a function, with the module that learned its errors unless it is taken as the truth."""

    name: str
    predictor: object
    module: ConfidenceModule | None = None
    identity: Identity | None = None  # of an estimator that is taken as the truth

    def __post_init__(self) -> None:
        self._certified: tuple[object, ...] = ()  # the `_wrapper_parts` of that time

    @classmethod
    def as_truth(cls, name: str, predictor: object, rows: Labelled) -> tuple[Stage, np.ndarray]:
        """The last stage of a cascade with no labels, and its answers."""
        predictor = unwrapped(predictor)
        stage = cls(name, predictor if callable(predictor) else getattr(predictor, "predict", None))
        ask = partial(stage.deployment().predictions, rows.table)
        if behind := stage._behind:
            stage.identity, predictions = Identity.of(behind, rows, ask, probes_any=False)
        return stage, (predictions if behind and predictions else ask()).answers

    @property
    def _behind(self) -> Predictor | None:
        """The estimator whose method the function is. A change behind any other function cannot be seen."""
        owner = getattr(self.predictor, "__self__", self.predictor)
        return as_predictor(owner, has_classes=False) if hasattr(owner, "fit") else None

    def deployment(self) -> Deployment:
        if isinstance(self.predictor, ConfidentModel):
            return self.predictor.deployment()
        return Deployment(FunctionPredictor(self.name, self.predictor), self.module, outside=[self.predictor])

    def ask(self, table: Table, first: Stage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Answers, expected errors and causes of unfamiliarity. The `first` stage knows the classes of the truth."""
        pair = self.deployment()
        predictions, behind = pair.checked_predictions(table), self._behind if self.identity else None
        if predictions is None or (self.identity and behind and not self.identity.matches_quickly(behind)):
            raise has_changed(f"The stage {self.name!r}", "the cascade was certified", "certificate")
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

    def adopt_change(self, rows: Labelled) -> None:
        """Before certifying: the stage, as it is now, is the one that the certificate will be about."""
        if isinstance(self.predictor, ConfidentModel):
            self.predictor.adopt_any_change(rows)
        elif self.identity and (behind := self._behind):
            self.identity = Identity.of(behind, rows, probes_any=False)[0]
        self._certified = self._wrapper_parts

    @property
    def _wrapper_parts(self) -> tuple[object, ...]:
        """Those that fitting or certifying the wrapper itself would replace, if it had changed."""
        wrapper = self.predictor
        return (wrapper.identity_, wrapper.module_.error_model_.learner) if isinstance(wrapper, ConfidentModel) else ()

    def is_unchanged(self, *, may_ask: bool) -> bool:
        """Unless it `may_ask` the predictor about probes, a change may show only when the stage is next asked."""
        pair = self.deployment()
        identity, predictor = (pair.identity, pair.predictor) if pair.identity else (self.identity, self._behind)
        if any(starmap(is_not, zip_longest(self._certified, self._wrapper_parts))):
            return False
        return not (identity and predictor) or (identity.matches if may_ask else identity.may_match)(predictor)

    def after_loading(self) -> None:
        if isinstance(self.predictor, ConfidentModel):
            self.predictor.after_loading()
        else:
            given = (
                unwrapped(as_estimator(self.predictor)) if self.identity and self.identity.probes else self.predictor
            )
            self.predictor = getattr(given, "predict", given)
        if self.identity and (read := self.identity.fingerprint) and (behind := self._behind) and behind.may_be_probed:
            self.identity.fingerprint = Fingerprint.of(behind.state, read.volatile)  # a library upgrade may alter it
        self._certified = self._wrapper_parts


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
