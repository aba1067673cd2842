"""The model inside a module: what it learns from, what it reads, and what it must offer."""

from typing import NamedTuple, Protocol, TypedDict, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from diffident.confidence.crossfit import CrossFitter
from diffident.confidence.in_sample import Source
from diffident.confidence.measures import Measure
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import Predictions
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.encoder import Encoder, Layout
from diffident.table.inputs import Inputs
from diffident.table.labelled import Labelled
from diffident.table.source import Table


class LearnerInput(NamedTuple):
    table: Table
    layout: Layout
    predictions: Predictions
    inputs: Inputs  # no columns, for a module with no encoder
    strangeness: np.ndarray  # the measures of `Novelty`


class FitData(NamedTuple):
    rows: Labelled
    given: LearnerInput
    encoder: Encoder
    classes: ArrayLike | None  # of the scores' columns
    source: Source
    measure: Measure
    errors: np.ndarray  # rows by outputs
    is_probability: bool  # whether they are 0 or 1, and not sizes
    fitter: CrossFitter
    room: float  # bytes that evidence may add to the model file
    is_pooled: bool


class SecondOpinion(TypedDict):
    evidence: str
    error: float
    predictor_error: float


@runtime_checkable
class Learner(Protocol):
    """The defaults are for one that sees only the inputs."""

    def expected(self, given: LearnerInput) -> np.ndarray:
        """Expected errors, as rows by outputs."""

    def forecast(self, given: LearnerInput) -> ResidualForecast | None:
        return None

    def as_saved(self) -> Learner:
        """Without what a model file may not hold."""
        return self

    @property
    def output_schema(self) -> OutputSchema | None:
        return None

    @property
    def evidence_by_name(self) -> dict[str, object]:
        return {}

    @property
    def better_opinion(self) -> SecondOpinion | None:
        return None


class LearnerFit(NamedTuple):
    learner: Learner
    expected: np.ndarray | None = None  # for each training row, from a fit that did not see it
    forecast: ResidualForecast | None = None  # likewise
