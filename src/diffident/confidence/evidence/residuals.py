"""For amounts: the signed residual, and the spread around it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, logit

from diffident.confidence.crossfit import CrossFit, FittedModel
from diffident.confidence.evidence.base import (
    Candidate,
    Evidence,
    EvidenceData,
    EvidenceInput,
    Job,
    has_columns,
    proposes,
)
from diffident.confidence.predictions import NUMBERS
from diffident.confidence.scores import EvidenceFeatures, compress
from diffident.core.stored_types import stored
from diffident.differential.task import Task
from diffident.guarantee.intervals import ResidualForecast
from diffident.table.inputs import Inputs
from diffident.table.labels import as_numbers

ROOT_MEAN_SQUARE = 1.3  # of noise, over its mean absolute size; about
LOGISTIC_SCALE = 0.72  # of the logistic distribution, over its mean absolute size
_LEAST_RESIDUAL = 0.003
_LARGEST_RESIDUAL = 30  # in typical sizes; one wild target must not steer the nets


@stored("Blend", "parts weights")
@dataclass
class Blend:
    """A weighted sum of models, with a weight for each model and output."""

    parts: list[FittedModel]
    weights: np.ndarray

    def outputs(self, given: EvidenceInput) -> np.ndarray:
        total = np.zeros((given.inputs.n_rows, self.weights.shape[1]))
        for part, weights in zip(self.parts, self.weights, strict=True):
            total += weights * part.model.outputs(given.meta_features)
        return total


@stored("Rival", "fitted center scale weights")
@dataclass
class Rival:
    """A net that learned the target from the inputs alone; its distance from the prediction foresees the residual."""

    fitted: FittedModel
    center: np.ndarray
    scale: np.ndarray
    weights: np.ndarray  # per output

    def residuals(self, given: EvidenceInput) -> np.ndarray:
        residuals: np.ndarray = self.weights * (
            self.fitted.model.outputs(given.inputs) * self.scale + self.center - given.numbers
        )
        return residuals


@stored("ResidualForm", "scales spread_scales power tolerance per_output")
@dataclass
class ResidualForm:
    """From a residual's mean and spread to the error that they imply."""

    scales: np.ndarray  # per output: the unit of the mean
    spread_scales: np.ndarray
    power: float  # 1 for absolute errors, 2 for squares and distances
    tolerance: float
    per_output: bool

    def forecast(self, means: np.ndarray, log_spreads: np.ndarray) -> ResidualForecast:
        return ResidualForecast(means * self.scales, np.exp(np.clip(log_spreads, -12, 12)) * self.spread_scales)

    def features_of(self, means: np.ndarray, log_spreads: np.ndarray) -> EvidenceFeatures:
        bias, spread = map(np.abs, self.forecast(means, log_spreads))
        # Close to E|bias + noise| for noise with that mean absolute size, and to the root mean square.
        size = np.hypot(bias, spread if self.power == 1 else ROOT_MEAN_SQUARE * spread)
        if not self.per_output:
            bias, spread, size = (
                np.linalg.norm(each, self.power, axis=1, keepdims=True) for each in (bias, spread, size)
            )
        views = [np.log(size), np.log(spread)]
        if self.tolerance:
            width = LOGISTIC_SCALE * spread
            beyond = expit((bias - self.tolerance) / width) + expit((-bias - self.tolerance) / width)
            views.append(compress(logit(np.clip(beyond, 1e-15, 1 - 1e-15))))
        return EvidenceFeatures(np.stack(views, axis=2))


@stored("Residuals", "mean rival log_spread form")
@dataclass
class Residuals(Evidence):
    """The signed residual that other models foresee, and the spread around it.

    A model of the error's size alone would have to learn a fold at every change of sign.
    """

    mean: Blend
    rival: Rival | None
    log_spread: Blend
    form: ResidualForm

    def _outputs(self, given: EvidenceInput) -> tuple[np.ndarray, np.ndarray]:
        means = self.mean.outputs(given) + (self.rival.residuals(given) / self.form.scales if self.rival else 0)
        return means, self.log_spread.outputs(given)

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        return self.form.features_of(*self._outputs(given))

    def forecast(self, given: EvidenceInput) -> ResidualForecast:
        return self.form.forecast(*self._outputs(given))


@proposes
def residuals(data: EvidenceData) -> Iterator[Job]:
    if data.truth_kind == NUMBERS and has_columns(data.given.meta_features):
        yield partial(_candidate, replace(data, fitter=data.fitter.spawn()))


def _candidate(data: EvidenceData) -> Candidate:
    given, measure = data.given, data.measure
    truth = as_numbers(data.y, "y").reshape(given.numbers.shape)
    residuals = truth - given.numbers
    scales = _typical_size(residuals)
    targets = np.clip(residuals / scales, -_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)

    def spread_task(sizes: np.ndarray) -> Task:
        return data.task(given.meta_features, "gamma", np.clip(sizes, _LEAST_RESIDUAL, _LARGEST_RESIDUAL))

    # Where residuals are small, a small bias matters. Without these weights the noisy rows would drown it.
    rough = data.fitter.net(spread_task(np.abs(targets)), "mlp", 8).outputs.mean(axis=1)
    weights = data.weights * np.exp(-np.clip(rough, -2, 2))

    def mean_task(inputs: Inputs, values: np.ndarray) -> Task:
        return Task.for_values(data.encoder, inputs, "squared", values, weights)

    mean_fits = data.run([job for _, job in data.models(mean_task(given.meta_features, targets / 2), 64)])
    foreseen = [fit.outputs for fit in mean_fits]
    center, scale = truth.mean(axis=0), truth.std(axis=0) + 1e-300
    rival = None
    if given.inputs.dense.shape[1] and not given.inputs.is_wide:
        rival = data.fitter.net(mean_task(given.inputs, (truth - center) / scale), "mlp", 64)
        foreseen.append((rival.outputs * scale + center - given.numbers) / scales)
    outputs, roots = np.stack(foreseen, dtype=np.float64), np.sqrt(weights)
    mean_weights = np.array(
        [nnls((outputs[:, :, j] * roots).T, targets[:, j] * roots)[0] for j in range(len(scales))]
    ).T
    means = np.sum(mean_weights[:, None] * outputs, axis=0)

    left = residuals - means * scales
    spread_scales = _typical_size(left)
    spread_fits = data.run([job for _, job in data.models(spread_task(np.abs(left) / spread_scales), 16)])
    spread_weights = np.full((len(spread_fits), len(scales)), 1 / len(spread_fits))
    log_spreads = np.mean([fit.outputs for fit in spread_fits], axis=0)

    power = 1 if measure.error == "absolute" or callable(measure.error) else 2
    per_output = data.errors.shape[1] == len(scales)
    form = ResidualForm(scales, spread_scales, power, float(measure.tolerance), per_output)

    def finish() -> Residuals:
        used = Rival(rival.finish(), center, scale, mean_weights[-1]) if rival and mean_weights[-1].any() else None
        mean = _blend(mean_fits, mean_weights[: len(mean_fits)])
        return Residuals(mean, used, _blend(spread_fits, spread_weights), form)

    corrected = None if callable(measure.error) else measure.of_differences(left).mean(axis=1)
    n_numbers = sum(fit.n_numbers for fit in (*mean_fits, *spread_fits, rival) if fit)
    features, forecast = form.features_of(means, log_spreads), form.forecast(means, log_spreads)
    opinion = None if rival is None else rival.outputs * scale + center
    return Candidate("residuals", features, finish, n_numbers, corrected, forecast, opinion)


def _typical_size(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals)
    typical = np.minimum(sizes, np.quantile(sizes, 0.99, axis=0, method="lower") * 3).mean(axis=0)
    return np.where(typical > 0, typical, sizes.mean(axis=0) + 1e-12)


def _blend(fits: list[CrossFit], weights: np.ndarray) -> Blend:
    useful = np.flatnonzero(weights.any(axis=1))
    return Blend([fits[at].finish() for at in useful], weights[useful])
