"""From discriminants to probabilities.

A CFM output says which class wins, not how likely it is. The probability of class j is taken as

    softmax_j(offsets_j - slopes[0] * gap_j - slopes[1] * log(1 + gap_j))

where gap_j is how far g_j lies below the largest discriminant, in units of `scale`. Slopes are not
negative, so the order of the classes is kept. The logarithm gives the heavy tail that noisy labels
call for. Offsets are zero unless costs or class weights have moved the decision on purpose.
"""

from dataclasses import dataclass

import numpy as np

from diffident.compiled import kernel

_LEAST_SLOPE = 1e-4
_MOST_CELLS = 500_000


@kernel
def _to_log_probabilities(log_p: np.ndarray, scale: float, slopes: np.ndarray, offsets: np.ndarray) -> None:
    """`log_p` holds the discriminants to begin with."""
    n_rows, n_classes = log_p.shape
    for i in range(n_rows):
        top, largest, total = -np.inf, -np.inf, 0.0
        for j in range(n_classes):
            top = max(top, log_p[i, j])
        for j in range(n_classes):
            gap = (top - log_p[i, j]) / scale
            log_p[i, j] = (offsets[j] if len(offsets) else 0.0) - slopes[0] * gap
            if len(slopes) == 2:
                log_p[i, j] -= slopes[1] * np.log(1 + gap)
            largest = max(largest, log_p[i, j])
        for j in range(n_classes):
            total += np.exp(log_p[i, j] - largest)
        shift = largest + np.log(total)
        for j in range(n_classes):
            log_p[i, j] -= shift


def _gaps(outputs: np.ndarray) -> np.ndarray:
    """Classes by rows, the layout in which NumPy sums over few classes fastest."""
    by_class = np.ascontiguousarray(outputs.T, np.float64)
    return by_class.max(axis=0) - by_class


def typical_margin(outputs: np.ndarray) -> float:
    """The mean lead of the winning class over the runner-up."""
    if outputs.shape[1] < 2:
        return 1.0
    top_two = np.partition(outputs, -2, axis=1)[:, -2:]
    return max(float(np.mean(top_two[:, 1] - top_two[:, 0], dtype=np.float64)), 1e-9)


def fit_softmax_weights(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: np.ndarray, offsets: np.ndarray | float = 0.0
) -> np.ndarray:
    """Positive w for which softmax(offsets + sum_f w[f] * features[f]) fits `labels` best, by Newton's method.

    `features` is features by classes by rows. Half a row's worth of doubt, spread over all classes,
    keeps w finite when no row is wrong.
    """
    n_features, _, n_rows = features.shape
    shares, doubt = weights / weights.sum(), 0.5 / (n_rows + 1)
    observed = ((1 - doubt) * features[:, labels, np.arange(n_rows)] + doubt * features.mean(axis=1)) @ shares

    def evaluate(w: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("f,fkn->kn", w, features) + offsets
        top = logits.max(axis=0)
        numerators = np.exp(logits - top)
        totals = numerators.sum(axis=0)
        return float((np.log(totals) + top) @ shares - w @ observed), numerators / totals

    w = start.astype(np.float64)
    loss, p = evaluate(w)
    for _ in range(50):
        weighted = features * p
        means = weighted.sum(axis=1)
        gradient = means @ shares - observed
        hessian = (weighted * shares).reshape(n_features, -1) @ features.reshape(n_features, -1).T
        hessian -= (means * shares) @ means.T
        free = np.flatnonzero((w > _LEAST_SLOPE) | (gradient < 0))
        step = np.zeros(n_features)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)] + 1e-9 * np.eye(len(free)), gradient[free])
        if step @ gradient < 1e-5 * abs(loss) + 1e-12:
            break
        step /= max(1.0, np.abs(step).max() / (2 * w.max() + 1))
        for _ in range(20):
            trial = np.maximum(w - step, _LEAST_SLOPE)
            trial_loss, trial_p = evaluate(trial)
            if trial_loss < loss:
                break
            step /= 2
        else:
            break
        w, loss, p = trial, trial_loss, trial_p
    return w


@dataclass
class Calibration:
    scale: float
    slopes: np.ndarray
    offsets: np.ndarray  # per class, or empty

    @classmethod
    def fit(
        cls, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, *, tail: bool = True, offsets: bool = False
    ) -> "Calibration":
        """Fit to the discriminants of rows that the network was not trained on."""
        n_classes = outputs.shape[1]
        some = slice(None, None, max(1, min(outputs.size // _MOST_CELLS, len(outputs) // 1000)))
        outputs, labels, weights = outputs[some], labels[some], weights[some]
        slopes = np.array([0.5, 0.5] if tail else [0.7])
        calibration = cls(typical_margin(outputs) / 5, slopes, np.zeros(n_classes if offsets else 0))
        features = calibration._features(outputs)
        seen = np.bincount(labels, weights / weights.mean(), n_classes)
        for _ in range(30 if offsets else 1):
            shift = calibration.offsets[:, None] if offsets else 0.0
            calibration.slopes = fit_softmax_weights(features, labels, weights, calibration.slopes, shift)
            for _ in range(10 if offsets else 0):  # iterative scaling
                expected = (weights / weights.mean()) @ calibration.probabilities(outputs)
                calibration.offsets += np.log((seen + 0.5) / (expected + 0.5))
        return calibration

    def _features(self, outputs: np.ndarray) -> np.ndarray:
        gaps = _gaps(outputs) / self.scale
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
