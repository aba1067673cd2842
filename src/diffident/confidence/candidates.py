"""Gathering the evidence that suits a predictor, read on rows that it was not fitted to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from diffident.confidence.crossfit import MOST_TREE_OUTPUTS, CrossFit, CrossFitter, can_grow_trees
from diffident.confidence.evidence import (
    AnswerRecord,
    Blend,
    ClassOpinion,
    Distance,
    ErrorPattern,
    LabelOpinion,
    ResidualForm,
    Residuals,
    Rival,
)
from diffident.confidence.measures import Measure
from diffident.confidence.predictions import CLASSES, LABELS, NUMBERS, EvidenceInput
from diffident.confidence.scores import EvidenceFeatures
from diffident.core.threads import map_threads
from diffident.differential.task import Task, gains_of
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.labels import as_numbers

Job = Callable[[], CrossFit]
RESIDUALS, DISTILLED = "residuals", "distilled"
_FEWEST_ROWS_FOR_MODELS = 30
_LEAST_RESIDUAL = 0.003
_LARGEST_RESIDUAL = 30  # in typical sizes; one wild target must not steer the nets


class Candidate(NamedTuple):
    name: str
    reading: EvidenceFeatures
    finish: Callable[[], Any]  # makes the evidence that reads new rows
    n_numbers: int = 0
    opinion_errors: np.ndarray | None = None  # its errors if it stood in for the predictor
    forecast: ResidualForecast | None = None
    opinion: np.ndarray | None = None  # for amounts, what a net makes of the inputs alone


@dataclass
class CandidateBuilder:
    cases: EvidenceInput
    encoder: Encoder
    y: np.ndarray
    errors: np.ndarray  # sizes are in units of their mean
    weights: np.ndarray
    is_probability: bool
    measure: Measure
    fitter: CrossFitter

    def candidates(self) -> list[Candidate]:
        return self._run(list(self._jobs()))

    def second_opinions(self) -> list[Candidate]:
        return self._run(list(self._opinion_jobs())) if self._has_rows_for_models else []

    def share_unexplained(self) -> float:
        """Of the variance of the amounts, by a net that learns them from the inputs."""
        truth = as_numbers(self.y, "y").reshape(self.cases.numbers.shape)
        if not self._has_rows_for_models or not self.cases.inputs.dense.shape[1]:
            return 0.0
        scaled = (truth - truth.mean(axis=0)) / (truth.std(axis=0) + 1e-300)
        outputs = self.fitter.spawn().net(self._task(self.cases.inputs, "squared", scaled), "mlp", 64).outputs
        return float(np.mean((outputs - scaled) ** 2))

    @property
    def _has_rows_for_models(self) -> bool:
        return self.cases.inputs.n_rows >= _FEWEST_ROWS_FOR_MODELS and len(self.fitter.folds) >= 2

    def _opinion_jobs(self) -> Iterator[Callable[[], Candidate]]:
        inputs, answers = self.cases.inputs, self.cases.answers
        has_inputs = inputs.dense.shape[1] + inputs.sparse_width > 0
        if answers.kind == CLASSES and has_inputs and len(answers.classes) > 1:
            yield from self._class_opinions()
        if answers.kind == LABELS and has_inputs:
            yield from self._label_opinions()

    def _run(self, jobs: list[Callable[[], Any]]) -> list[Any]:
        return map_threads(call, jobs, self.fitter.n_jobs)

    def _jobs(self) -> Iterator[Callable[[], Candidate]]:
        cases, kind = self.cases, self.cases.answers.kind
        if not self._has_rows_for_models:
            return
        yield lambda: Candidate("distance", Distance().read(cases), Distance)
        if kind == CLASSES:
            yield self._answer_record
        yield from self._opinion_jobs()
        if cases.told.dense.shape[1] + cases.told.sparse_width == 0:
            return
        if kind == NUMBERS:
            yield replace(self, fitter=self.fitter.spawn())._residuals
        yield from self._error_patterns()

    def _task(self, inputs: Inputs, objective: str, values: np.ndarray) -> Task:
        return Task.for_values(self.encoder, inputs, objective, values, self.weights)

    def _models(self, task: Task, n_units: int) -> Iterator[tuple[str, Job]]:
        """A net and trees, as far as the inputs allow. `n_units` of 0 asks for a net only where trees will not do."""
        inputs, has_trees = task.inputs, task.n_outputs <= MOST_TREE_OUTPUTS and can_grow_trees()
        if inputs.is_text or (inputs.is_wide and task.n_outputs > 8):
            yield "net", partial(self.fitter.spawn().net, task, "linear", 1)
        elif inputs.sparse_width or n_units or not has_trees:
            yield "net", partial(self.fitter.spawn().net, task, "mlp", 16 if inputs.is_wide else n_units or 16)
        if has_trees:
            yield "trees", partial(self.fitter.spawn().trees, task)

    def _answer_record(self) -> Candidate:
        codes, errors = self.cases.codes, self.errors[:, 0]

        def record(rows: np.ndarray | slice) -> AnswerRecord:
            return AnswerRecord.fit(codes[rows], errors[rows], self.weights[rows], len(self.cases.answers.classes))

        held_out = np.empty(len(codes))
        for fold in self.fitter.folds:
            held_out[fold.held_out] = record(fold.train).log_rates[codes[fold.held_out]]
        return Candidate("answer", EvidenceFeatures(held_out[:, None, None]), lambda: record(slice(None)))

    def _class_opinions(self) -> Iterator[Callable[[], Candidate]]:
        cases, encoder = self.cases, self.encoder
        labels, n_classes = cases.answers.truth_codes(self.y), len(cases.answers.classes)
        named = cases.answers.codes(self.y)  # an opinion cannot be right about a label that it has no name for
        gains = gains_of(None, np.ones(n_classes))
        task = Task(
            cases.inputs, encoder.n_many_valued, encoder.n_numbers, "cross_entropy", gains, labels, self.weights
        )

        def candidate(name: str, job: Job) -> Candidate:
            fit = job()
            reading = ClassOpinion.reading(fit.outputs, fit.calibration, cases)
            assert reading.log_p is not None
            wrong = reading.log_p.argmax(axis=1) != named if self.measure.error == "failure" else None
            return Candidate(name, reading, lambda: ClassOpinion(fit.finish()), fit.n_numbers, wrong)

        for name, job in self._models(task, 96 if n_classes > 3 else 32):
            yield partial(candidate, name, job)
        per_class = min(16, len(labels) // (15 * n_classes), 300 // n_classes)
        if per_class and not cases.inputs.sparse_width:
            yield partial(candidate, "prototypes", partial(self.fitter.spawn().net, task, "rbf", per_class))

    def _label_opinions(self) -> Iterator[Callable[[], Candidate]]:
        truth, per_output = as_numbers(self.y, "y"), self.measure.per_output

        def candidate(name: str, job: Job) -> Candidate:
            fit = job()
            reading = LabelOpinion.reading(fit.outputs, per_output, self.cases)
            wrong = None if callable(self.measure.error) else self.measure(truth, fit.outputs > 0).mean(axis=1)
            return Candidate(name, reading, lambda: LabelOpinion(fit.finish(), per_output), fit.n_numbers, wrong)

        for name, job in self._models(self._task(self.cases.inputs, "bernoulli", truth), 32):
            yield partial(candidate, name, job)

    def _error_patterns(self) -> Iterator[Callable[[], Candidate]]:
        def candidate(name: str, job: Job) -> Candidate:
            fit = job()
            return Candidate(
                f"error {name}", ErrorPattern.reading(fit.outputs), lambda: ErrorPattern(fit.finish()), fit.n_numbers
            )

        task = self._task(self.cases.told, "bernoulli" if self.is_probability else "tweedie", self.errors)
        # With classes or numbers, other nets have already drawn what is smooth.
        for name, job in self._models(task, 0 if self.cases.answers.kind in (CLASSES, NUMBERS) else 16):
            yield partial(candidate, name, job)

    def distilled(self, expected: np.ndarray) -> Candidate:
        """One small net that learns what all the evidence concluded, which is far less noisy than the errors."""
        task = self._task(self.cases.told, "bernoulli" if self.is_probability else "tweedie", expected)
        fit = self.fitter.net(task, "mlp", 16)
        return Candidate(
            DISTILLED, ErrorPattern.reading(fit.outputs), lambda: ErrorPattern(fit.finish()), fit.n_numbers
        )

    def _residuals(self) -> Candidate:
        cases, measure = self.cases, self.measure
        truth = as_numbers(self.y, "y").reshape(cases.numbers.shape)
        residuals = truth - cases.numbers
        scales = _typical_size(residuals)
        targets = np.clip(residuals / scales, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)

        def spread_task(sizes: np.ndarray) -> Task:
            return self._task(cases.told, "gamma", np.clip(sizes, _LEAST_RESIDUAL, _LARGEST_RESIDUAL))

        # Where residuals are small, a small bias matters. Without these weights the noisy rows would drown it.
        rough = self.fitter.net(spread_task(np.abs(targets)), "mlp", 8).outputs.mean(axis=1)
        weights = self.weights * np.exp(-np.clip(rough, -2, 2))

        def mean_task(inputs: Inputs, values: np.ndarray) -> Task:
            return Task.for_values(self.encoder, inputs, "squared", values, weights)

        mean_fits = self._run([job for _, job in self._models(mean_task(cases.told, targets / 2), 64)])
        foreseen = [fit.outputs for fit in mean_fits]
        center, scale = truth.mean(axis=0), truth.std(axis=0) + 1e-300
        rival = None
        if cases.inputs.dense.shape[1] and not cases.inputs.is_wide:
            rival = self.fitter.net(mean_task(cases.inputs, (truth - center) / scale), "mlp", 64)
            foreseen.append((rival.outputs * scale + center - cases.numbers) / scales)
        outputs, roots = np.stack(foreseen, dtype=np.float64), np.sqrt(weights)
        mean_weights = np.array(
            [nnls((outputs[:, :, j] * roots).T, targets[:, j] * roots)[0] for j in range(len(scales))]
        ).T
        means = np.sum(mean_weights[:, None] * outputs, axis=0)

        left = residuals - means * scales
        spread_scales = _typical_size(left)
        spread_fits = self._run([job for _, job in self._models(spread_task(np.abs(left) / spread_scales), 16)])
        spread_weights = np.full((len(spread_fits), len(scales)), 1 / len(spread_fits))
        log_spreads = np.mean([fit.outputs for fit in spread_fits], axis=0)

        power = 1 if measure.error == "absolute" or callable(measure.error) else 2
        per_output = self.errors.shape[1] == len(scales)
        form = ResidualForm(scales, spread_scales, power, float(measure.tolerance), per_output)

        def finish() -> Residuals:
            used = Rival(rival.finish(), center, scale, mean_weights[-1]) if rival and mean_weights[-1].any() else None
            mean = _blend(mean_fits, mean_weights[: len(mean_fits)])
            return Residuals(mean, used, _blend(spread_fits, spread_weights), form)

        corrected = None if callable(measure.error) else measure.of_differences(left).mean(axis=1)
        n_numbers = sum(fit.n_numbers for fit in (*mean_fits, *spread_fits, rival) if fit)
        reading, forecast = form.reading(means, log_spreads), form.forecast(means, log_spreads)
        opinion = None if rival is None else rival.outputs * scale + center
        return Candidate(RESIDUALS, reading, finish, n_numbers, corrected, forecast, opinion)


def _typical_size(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals)
    typical = np.minimum(sizes, np.quantile(sizes, 0.99, axis=0, method="lower") * 3).mean(axis=0)
    return np.where(typical > 0, typical, sizes.mean(axis=0) + 1e-12)


def _blend(fits: list[CrossFit], weights: np.ndarray) -> Blend:
    useful = np.flatnonzero(weights.any(axis=1))
    return Blend([fits[at].finish() for at in useful], weights[useful])
