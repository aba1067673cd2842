"""From discriminants to probabilities.

A CFM output says which class wins, not how likely it is. The probability of class j is taken as

    softmax_j(offsets_j - slopes[0] * gap_j - slopes[1] * log(1 + gap_j))

where gap_j is how far g_j lies below the largest discriminant, in units of `scale`. Slopes are not
negative, so the order of the classes is kept. The logarithm gives the heavy tail that noisy labels
call for. Offsets are zero unless costs or class weights have moved the decision on purpose.
"""

from dataclasses import dataclass

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.elementary import exp, largest, log

_LEAST_SLOPE = 1e-4
_MOST_CELLS = 500_000
_HALVES = np.array([-0.5, 0.5])


@kernel
def _to_log_probabilities(log_p: np.ndarray, scale: float, slopes: np.ndarray, offsets: np.ndarray) -> None:
    """`log_p` holds the discriminants to begin with."""
    (n_rows, n_classes), slope, tail_slope = log_p.shape, slopes[0], slopes[1] if len(slopes) == 2 else 0.0
    for i in range(n_rows):
        row, total = log_p[i], 0.0
        top = largest(row)
        for j in range(n_classes):
            gap = (top - row[j]) / scale
            row[j] = -slope * gap - tail_slope * log(1 + gap)
        for j in range(len(offsets)):
            row[j] += offsets[j]
        top = largest(row) if len(offsets) else 0.0
        for j in range(n_classes):
            total += exp(row[j] - top)
        shift = top + np.log(total)
        for j in range(n_classes):
            row[j] -= shift


def per_class(outputs: np.ndarray) -> np.ndarray:
    """Trees give one output for two classes; everything else gives one per class."""
    return outputs if outputs.shape[1] > 1 else outputs * _HALVES


def typical_margin(outputs: np.ndarray) -> float:
    """The mean lead of the winning class over the runner-up."""
    if outputs.shape[1] < 2:
        return 1.0
    top_two = np.partition(outputs, -2, axis=1)[:, -2:]
    return max(float(np.mean(top_two[:, 1] - top_two[:, 0], dtype=np.float64)), 1e-9)


@kernel
def _add_softmax_terms(
    features: np.ndarray,
    offsets: np.ndarray,
    shares: np.ndarray,
    w: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> float:
    """The mean over rows of log sum_j exp(offsets_j + sum_f w_f * features_fj). Its derivatives are added in."""
    n_features, n_rows, n_classes = features.shape
    p, means, value = np.empty(n_classes), np.empty(n_features), 0.0
    for i in range(n_rows):
        for j in range(n_classes):
            p[j] = offsets[j]
        for f in range(n_features):
            for j in range(n_classes):
                p[j] += w[f] * features[f, i, j]
        top, total = largest(p), 0.0
        for j in range(n_classes):
            p[j] = exp(max(p[j] - top, -100.0))  # products with less would be denormal, and slow
            total += p[j]
        value += shares[i] * (top + np.log(total))
        for f in range(n_features):
            mean = 0.0
            for j in range(n_classes):
                mean += p[j] * features[f, i, j]
            means[f] = mean / total
            gradient[f] += shares[i] * means[f]
            for g in range(f + 1):
                product = 0.0
                for j in range(n_classes):
                    product += p[j] * features[f, i, j] * features[g, i, j]
                hessian[f, g] += shares[i] * (product / total - means[f] * means[g])
                hessian[g, f] = hessian[f, g]
    return value


def fit_softmax_weights(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: np.ndarray, offsets: np.ndarray | None = None
) -> np.ndarray:
    """Positive w for which softmax(offsets + sum_f w[f] * features[f]) fits `labels` best, by Newton's method.

    `features` is features by rows by classes. Half a row's worth of doubt, spread over all classes,
    keeps w finite when no row is wrong.
    """
    n_features, n_rows, n_classes = features.shape
    shares, doubt = np.divide(weights, weights.sum(), dtype=np.float64), 0.5 / (n_rows + 1)
    of_truth, of_any = features[:, np.arange(n_rows), labels], features @ np.full(n_classes, 1 / n_classes)
    observed = ((1 - doubt) * of_truth + doubt * of_any) @ shares
    offsets = np.zeros(n_classes) if offsets is None else offsets

    def evaluate(w: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        gradient, hessian = -observed, np.zeros((n_features, n_features))
        return _add_softmax_terms(features, offsets, shares, w, gradient, hessian) - w @ observed, gradient, hessian

    w = start.astype(np.float64)
    loss, gradient, hessian = evaluate(w)
    for _ in range(50):
        free = np.flatnonzero((w > _LEAST_SLOPE) | (gradient < 0))
        step = np.zeros(n_features)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)] + 1e-9 * np.eye(len(free)), gradient[free])
        if step @ gradient < 1e-5 * abs(loss) + 1e-12:
            break
        step /= max(1.0, np.abs(step).max() / (2 * w.max() + 1))
        for _ in range(20):
            trial = np.maximum(w - step, _LEAST_SLOPE)
            if (found := evaluate(trial))[0] < loss:
                break
            step /= 2
        else:
            break
        w, (loss, gradient, hessian) = trial, found
    return w


@stored("Calibration", "scale slopes offsets")
@dataclass
class Calibration:
    scale: float
    slopes: np.ndarray
    offsets: np.ndarray  # per class, or empty

    @classmethod
    def fit(
        cls, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, *, tail: bool = True, offsets: bool = False
    ) -> Calibration:
        """Fit to the discriminants of rows that the network was not trained on."""
        n_classes = outputs.shape[1]
        some = slice(None, None, max(1, min(outputs.size // _MOST_CELLS, len(outputs) // 1000)))
        outputs, labels, weights = outputs[some], labels[some], weights[some]
        slopes = np.array([0.5, 0.5] if tail else [0.7])
        calibration = cls(typical_margin(outputs) / 5, slopes, np.zeros(n_classes if offsets else 0))
        features = calibration._features(outputs)
        seen = np.bincount(labels, weights / weights.mean(), n_classes)
        for _ in range(30 if offsets else 1):
            shift = calibration.offsets if offsets else None
            calibration.slopes = fit_softmax_weights(features, labels, weights, calibration.slopes, shift)
            for _ in range(10 if offsets else 0):  # iterative scaling
                expected = (weights / weights.mean()) @ calibration.probabilities(outputs)
                calibration.offsets += np.log((seen + 0.5) / (expected + 0.5))
        return calibration

    def _features(self, outputs: np.ndarray) -> np.ndarray:
        gaps = np.subtract(outputs.max(axis=1, keepdims=True), outputs, dtype=np.float64, order="C") / self.scale
        return -np.stack([gaps, np.log1p(gaps)]) if len(self.slopes) == 2 else -gaps[None]

    def log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if len(self.offsets) not in (0, outputs.shape[1]) or len(self.slopes) not in (1, 2):
            raise ValueError("The calibration does not fit the classes: the model is damaged.")
        log_p = outputs.astype(np.float64, order="C")
        _to_log_probabilities(log_p, float(self.scale), self.slopes, self.offsets)
        return log_p

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probabilities(outputs))

    @property
    def n_parameters(self) -> int:
        return 1 + len(self.slopes) + len(self.offsets)
