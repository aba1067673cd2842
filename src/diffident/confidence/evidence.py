"""The pieces of evidence on whether an answer is wrong. Each turns `EvidenceInput` into a `EvidenceFeatures`."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from diffident.confidence.crossfit import FittedModel, per_class
from diffident.confidence.predictions import EvidenceInput
from diffident.confidence.scores import EvidenceFeatures, all_right_odds, compress, read_opinion
from diffident.core.stored_types import stored
from diffident.differential.calibration import Calibration
from diffident.guarantee.intervals import ResidualForecast


@stored("AnswerRecord", "log_rates")
@dataclass
class AnswerRecord:
    """How often each answer has been wrong, as a logarithm; the last entry is for unknown answers."""

    log_rates: np.ndarray

    @classmethod
    def fit(cls, codes: np.ndarray, errors: np.ndarray, weights: np.ndarray, n_classes: int) -> AnswerRecord:
        codes, mean = codes % (n_classes + 1), np.average(errors, weights=weights) + 1e-9
        totals, sizes = (np.bincount(codes, values, n_classes + 1) for values in (errors * weights, weights))
        prior = min(2 / mean, 200)  # rows' worth of the overall rate: about two errors
        return cls(np.log((totals + prior * mean) / (sizes + prior)))

    def read(self, cases: EvidenceInput) -> EvidenceFeatures:
        return EvidenceFeatures(self.log_rates[cases.codes][:, None, None])


@stored("Distance", "")
@dataclass
class Distance:
    """How unlike the training rows a row is."""

    def read(self, cases: EvidenceInput) -> EvidenceFeatures:
        columns = np.log1p(cases.strangeness)[:, None, ::3]  # the first measure, and the last as it is
        columns[:, 0, 1] = cases.strangeness[:, 3]
        return EvidenceFeatures(columns)


@stored("ClassOpinion", "fitted")
@dataclass
class ClassOpinion:
    """The odds that a second model, which learned the classes from the inputs, gives to the answer."""

    fitted: FittedModel

    @staticmethod
    def reading(outputs: np.ndarray, calibration: Calibration | None, cases: EvidenceInput) -> EvidenceFeatures:
        assert calibration is not None
        log_p = calibration.log_probabilities(per_class(outputs))
        columns = np.empty((len(log_p), 1, 1))
        read_opinion(log_p, cases.codes, columns)
        return EvidenceFeatures(columns, log_p)

    def read(self, cases: EvidenceInput) -> EvidenceFeatures:
        return self.reading(self.fitted.model.outputs(cases.inputs), self.fitted.calibration, cases)


@stored("LabelOpinion", "fitted per_output")
@dataclass
class LabelOpinion:
    """The same for answers that are sets of labels."""

    fitted: FittedModel
    per_output: bool

    @staticmethod
    def reading(outputs: np.ndarray, per_output: bool, cases: EvidenceInput) -> EvidenceFeatures:
        odds = outputs * (2 * cases.numbers - 1)
        return EvidenceFeatures(compress(odds if per_output else all_right_odds(odds))[:, :, None])

    def read(self, cases: EvidenceInput) -> EvidenceFeatures:
        return self.reading(self.fitted.model.outputs(cases.inputs), self.per_output, cases)


@stored("ErrorPattern", "fitted")
@dataclass
class ErrorPattern:
    """A model of the errors themselves, from the inputs, the answer and the scores."""

    fitted: FittedModel

    @staticmethod
    def reading(outputs: np.ndarray) -> EvidenceFeatures:
        return EvidenceFeatures(compress(outputs.astype(np.float64))[:, :, None])

    def read(self, cases: EvidenceInput) -> EvidenceFeatures:
        return self.reading(self.fitted.model.outputs(cases.told))


@stored("Blend", "parts weights")
@dataclass
class Blend:
    """A weighted sum of models, with a weight for each model and output."""

    parts: list[FittedModel]
    weights: np.ndarray

    def outputs(self, cases: EvidenceInput) -> np.ndarray:
        total = np.zeros((cases.inputs.n_rows, self.weights.shape[1]))
        for part, weights in zip(self.parts, self.weights, strict=True):
            total += weights * part.model.outputs(cases.told)
        return total


@stored("Rival", "fitted center scale weights")
@dataclass
class Rival:
    """A net that learned the target from the inputs alone; its distance from the prediction foresees the residual."""

    fitted: FittedModel
    center: np.ndarray
    scale: np.ndarray
    weights: np.ndarray  # per output

    def residuals(self, cases: EvidenceInput) -> np.ndarray:
        return self.weights * (self.fitted.model.outputs(cases.inputs) * self.scale + self.center - cases.numbers)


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

    def reading(self, means: np.ndarray, log_spreads: np.ndarray) -> EvidenceFeatures:
        bias, spread = map(np.abs, self.forecast(means, log_spreads))
        # Close to E|bias + noise| for noise with that mean absolute size, and to the root mean square.
        size = np.hypot(bias, spread if self.power == 1 else 1.3 * spread)
        if not self.per_output:
            bias, spread, size = (
                np.linalg.norm(each, self.power, axis=1, keepdims=True) for each in (bias, spread, size)
            )
        views = [np.log(size), np.log(spread)]
        if self.tolerance:
            width = 0.72 * spread  # of the logistic distribution with that mean absolute size
            beyond = expit((bias - self.tolerance) / width) + expit((-bias - self.tolerance) / width)
            views.append(compress(logit(np.clip(beyond, 1e-15, 1 - 1e-15))))
        return EvidenceFeatures(np.stack(views, axis=2))


@stored("Residuals", "mean rival log_spread form")
@dataclass
class Residuals:
    """The signed residual that other models foresee, and the spread around it.

    A model of the error's size alone would have to learn a fold at every change of sign.
    """

    mean: Blend
    rival: Rival | None
    log_spread: Blend
    form: ResidualForm

    def _outputs(self, cases: EvidenceInput) -> tuple[np.ndarray, np.ndarray]:
        means = self.mean.outputs(cases) + (self.rival.residuals(cases) / self.form.scales if self.rival else 0)
        return means, self.log_spread.outputs(cases)

    def read(self, cases: EvidenceInput) -> EvidenceFeatures:
        return self.form.reading(*self._outputs(cases))

    def forecast(self, cases: EvidenceInput) -> ResidualForecast:
        return self.form.forecast(*self._outputs(cases))
