"""Models of the errors themselves."""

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
from diffident.confidence.predictions import CLASSES, NUMBERS
from diffident.confidence.scores import EvidenceFeatures, compress
from diffident.core.stored_types import stored
from diffident.differential.task import Task

DISTILLED = "distilled"


@stored("ErrorPattern", "fitted")
@dataclass
class ErrorPattern(Evidence):
    """A model of the errors themselves, from the inputs, the answer and the scores."""

    fitted: FittedModel

    @staticmethod
    def features_of(outputs: np.ndarray) -> EvidenceFeatures:
        return EvidenceFeatures(compress(outputs.astype(np.float64))[:, :, None])

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        return self.features_of(self.fitted.model.outputs(given.meta_features))


def _candidate(name: str, job: ModelJob) -> Candidate:
    fit = job()
    return Candidate(name, ErrorPattern.features_of(fit.outputs), lambda: ErrorPattern(fit.finish()), fit.n_numbers)


def _task(data: EvidenceData, errors: np.ndarray) -> Task:
    return data.task(data.given.meta_features, "bernoulli" if data.is_probability else "tweedie", errors)


@proposes
def error_patterns(data: EvidenceData) -> Iterator[Job]:
    # With classes or numbers, other nets have already drawn what is smooth.
    n_units = 0 if data.truth_kind in (CLASSES, NUMBERS) else 16
    if has_columns(data.given.meta_features) and not data.scores_say_all:
        for name, job in data.models(_task(data, data.errors), n_units):
            yield partial(_candidate, f"error {name}", job)


def distilled(data: EvidenceData, expected: np.ndarray) -> Candidate:
    """One small net that learns what all the evidence concluded, which is far less noisy than the errors."""
    return _candidate(DISTILLED, partial(data.fitter.net, _task(data, expected), "mlp", 16))
