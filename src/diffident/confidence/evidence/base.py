"""What a kind of evidence reads, learns from and gives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from operator import call
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy import sparse

from diffident.confidence.crossfit import CrossFit, CrossFitter
from diffident.confidence.measures import Measure
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, Predictions
from diffident.confidence.scores import EvidenceFeatures, ScoreReader
from diffident.confidence.verdicts import are_verdicts
from diffident.core.threads import map_threads
from diffident.differential.task import Task
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.labels import as_numbers

SURENESS_SCALE = 3  # brings log odds to the size of the encoded inputs
_FEWEST_ROWS_FOR_MODELS = 30
_NO_CODES = np.empty(0, np.int64)


class EvidenceInput:
    """Encoded rows with the predictor's answers. The costlier forms are computed when first asked for."""

    def __init__(
        self,
        inputs: Inputs,
        strangeness: np.ndarray,
        predictions: Predictions,
        output_schema: OutputSchema,
        score_reader: ScoreReader | None,
    ) -> None:
        self.inputs, self.output_schema, self.answers = inputs, output_schema, predictions.answers
        self.predictions = predictions
        self.strangeness = strangeness  # the measures of `Novelty`
        self.codes = output_schema.codes(self.answers) if output_schema.kind == CLASSES else _NO_CODES
        self.score_features = score_reader.read(predictions, output_schema, self.codes) if score_reader else None

    @property
    def sureness(self) -> np.ndarray | None:
        """The predictor's own, for each output."""
        return None if self.score_features is None else self.score_features.columns[:, :, 0]

    @cached_property
    def numbers(self) -> np.ndarray:
        return as_numbers(self.answers, "prediction").reshape(self.inputs.n_rows, -1)

    @cached_property
    def meta_features(self) -> Inputs:
        """The inputs, then the answer and the sureness."""
        answer, sureness = self.output_schema.encoded(self.answers), self.sureness
        scaled = [] if sureness is None else [sureness / SURENESS_SCALE]
        dense = np.concatenate([self.inputs.dense, answer.dense, *scaled], axis=1, dtype=np.float32)
        blocks = [part.matrix for part in (self.inputs, answer) if part.sparse_width]
        return Inputs.of(dense, sparse.hstack(blocks, format="csr") if blocks else None)


@runtime_checkable
class Evidence(Protocol):
    def read(self, given: EvidenceInput) -> EvidenceFeatures: ...

    def forecast(self, given: EvidenceInput) -> ResidualForecast | None:
        """The signed residual of an amount, from a kind that foresees it. Intervals are built on it."""
        return None


class Candidate(NamedTuple):
    """A piece of evidence before it is chosen."""

    name: str
    features: EvidenceFeatures  # of the training rows, each from a fit that did not see it
    finish: Callable[[], Evidence]  # fits on all rows, which is done only for what is chosen
    n_numbers: int = 0  # that it would add to the file
    opinion_errors: np.ndarray | None = None  # its errors if it stood in for the predictor
    forecast: ResidualForecast | None = None
    opinion: np.ndarray | None = None  # for amounts, what a net makes of the inputs alone


type Job = Callable[[], Candidate]
type ModelJob = Callable[[], CrossFit]
type Proposer = Callable[[EvidenceData], Iterable[Job]]
PROPOSERS: list[Proposer] = []


def proposes[Function: Proposer](function: Function) -> Function:
    """Register a function that yields a job for each candidate that suits the data. Jobs run side by side."""
    PROPOSERS.append(function)
    return function


@dataclass
class EvidenceData:
    """What evidence learns from."""

    given: EvidenceInput
    encoder: Encoder
    y: np.ndarray  # truths, or verdicts
    errors: np.ndarray  # sizes are in units of their mean
    weights: np.ndarray
    is_probability: bool
    measure: Measure
    fitter: CrossFitter
    is_pooled: bool  # whether the predictor is a net and trees already

    @property
    def truth_kind(self) -> str | None:
        """That of the answers; None where there are only verdicts."""
        return None if are_verdicts(self.y) else self.given.output_schema.kind

    @property
    def scores_say_all(self) -> bool:
        """A pool's own probabilities foresee its failures as well as any further model does."""
        return self.is_pooled and self.truth_kind == CLASSES and self.measure.error == "failure"

    @property
    def has_rows_for_models(self) -> bool:
        return self.given.inputs.n_rows >= _FEWEST_ROWS_FOR_MODELS and len(self.fitter.folds) >= 2

    def candidates(self, proposers: Iterable[Proposer]) -> dict[str, Candidate]:
        jobs = [job for propose in proposers for job in propose(self)] if self.has_rows_for_models else []
        return {candidate.name: candidate for candidate in self.run(jobs)}

    def run[Result](self, jobs: list[Callable[[], Result]]) -> list[Result]:
        return map_threads(call, jobs, self.fitter.n_jobs)

    def task(self, inputs: Inputs, objective: str, values: np.ndarray) -> Task:
        return Task.for_values(self.encoder, inputs, objective, values, self.weights)

    def models(self, task: Task, n_units: int) -> Iterator[tuple[str, ModelJob]]:
        """A net and trees, as far as the inputs allow. `n_units` of 0 asks for a net only where trees will not do."""
        inputs, of_trees = task.inputs, task.for_trees()
        if inputs.is_text or (inputs.is_wide and task.n_outputs > 8):
            yield "net", partial(self.fitter.spawn().net, task, "linear", 1)
        elif inputs.sparse_width or n_units or not of_trees:
            yield "net", partial(self.fitter.spawn().net, task, "mlp", 16 if inputs.is_wide else n_units or 16)
        if of_trees:
            yield "trees", partial(self.fitter.spawn().trees, task, of_trees)


def has_columns(inputs: Inputs) -> bool:
    return bool(inputs.dense.shape[1] + inputs.sparse_width)
