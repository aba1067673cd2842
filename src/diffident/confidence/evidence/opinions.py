"""Second opinions: models that learned the truth from the inputs, and may disagree with the predictor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from diffident.confidence.crossfit import FittedModel
from diffident.confidence.evidence.base import (
    Candidate,
    Evidence,
    EvidenceData,
    EvidenceInput,
    Job,
    ModelJob,
    has_columns,
    proposes,
)
from diffident.confidence.predictions import CLASSES, LABELS
from diffident.confidence.scores import EvidenceFeatures, all_right_odds, compress, read_opinion
from diffident.core.stored_types import stored
from diffident.differential.calibration import Calibration, per_class
from diffident.differential.task import Task, gains_of
from diffident.table.labels import as_numbers


@stored("ClassOpinion", "fitted")
@dataclass
class ClassOpinion(Evidence):
    """The odds that a second model, which learned the classes from the inputs, gives to the answer."""

    fitted: FittedModel

    @staticmethod
    def features_of(outputs: np.ndarray, calibration: Calibration | None, given: EvidenceInput) -> EvidenceFeatures:
        assert calibration is not None
        log_p = calibration.log_probabilities(per_class(outputs))
        columns = np.empty((len(log_p), 1, 1))
        read_opinion(log_p, given.codes, columns)
        return EvidenceFeatures(columns, log_p)

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        return self.features_of(self.fitted.model.outputs(given.inputs), self.fitted.calibration, given)


@stored("LabelOpinion", "fitted per_output")
@dataclass
class LabelOpinion(Evidence):
    """The same for answers that are sets of labels."""

    fitted: FittedModel
    per_output: bool

    @staticmethod
    def features_of(outputs: np.ndarray, per_output: bool, given: EvidenceInput) -> EvidenceFeatures:
        odds = outputs * (2 * given.numbers - 1)
        return EvidenceFeatures(compress(odds if per_output else all_right_odds(odds))[:, :, None])

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        return self.features_of(self.fitted.model.outputs(given.inputs), self.per_output, given)


@proposes
def second_opinions(data: EvidenceData) -> Iterator[Job]:
    if data.scores_say_all:
        return
    if data.truth_kind == CLASSES and has_columns(data.given.inputs) and len(data.given.output_schema.classes) > 1:
        yield from _class_opinions(data)
    if data.truth_kind == LABELS and has_columns(data.given.inputs):
        yield from _label_opinions(data)


def _class_opinions(data: EvidenceData) -> Iterator[Job]:
    given, encoder = data.given, data.encoder
    labels, n_classes = given.output_schema.truth_codes(data.y), len(given.output_schema.classes)
    named = given.output_schema.codes(data.y)  # an opinion cannot be right about a label that it has no name for
    gains = gains_of(None, np.ones(n_classes))
    task = Task(given.inputs, encoder.n_many_valued, encoder.n_numbers, "cross_entropy", gains, labels, data.weights)

    def candidate(name: str, job: ModelJob) -> Candidate:
        fit = job()
        features = ClassOpinion.features_of(fit.outputs, fit.calibration, given)
        assert features.log_p is not None
        wrong = features.log_p.argmax(axis=1) != named if data.measure.error == "failure" else None
        return Candidate(name, features, lambda: ClassOpinion(fit.finish()), fit.n_numbers, wrong)

    for name, job in data.models(task, 96 if n_classes > 3 else 32):
        yield partial(candidate, name, job)
    per_class = min(16, len(labels) // (15 * n_classes), 300 // n_classes)
    if per_class and not given.inputs.sparse_width:
        yield partial(candidate, "prototypes", partial(data.fitter.spawn().net, task, "rbf", per_class))


def _label_opinions(data: EvidenceData) -> Iterator[Job]:
    truth, per_output = as_numbers(data.y, "y"), data.measure.per_output

    def candidate(name: str, job: ModelJob) -> Candidate:
        fit = job()
        features = LabelOpinion.features_of(fit.outputs, per_output, data.given)
        wrong = None if callable(data.measure.error) else data.measure(truth, fit.outputs > 0).mean(axis=1)
        return Candidate(name, features, lambda: LabelOpinion(fit.finish(), per_output), fit.n_numbers, wrong)

    for name, job in data.models(data.task(data.given.inputs, "bernoulli", truth), 32):
        yield partial(candidate, name, job)
