"""Testing a promise on labelled rows, as often as one likes.

The evidence is a likelihood ratio against the promised rate, averaged over worse rates and over the
rows at which the worsening might have begun. While the promise holds it is a supermartingale, so the
chance that it ever reaches 1 / level, however often it is looked at, is at most level (Ville, 1939).
That is so for any loss in [0, 1], and for labels that arrive late.
"""

import numpy as np
from scipy import optimize, special

_LOG_ODDS_RATIOS = 0.1 * 1.6 ** np.arange(9)
_FIRST_BLOCK, _GROWTH = 50, 1.02
_MOST_KEPT = 1 << 16
_WINDOWS = (4, 16, 64, 256)
_FEWEST_WINDOWS = 5
_SURE_ENOUGH = 2.0  # standard errors


def blocks_of(positions: np.ndarray) -> np.ndarray:
    """Runs of rows that lengthen as they go. A row's block does not depend on the rows after it."""
    return np.asarray((np.log1p(positions * (_GROWTH - 1) / _FIRST_BLOCK) / np.log(_GROWTH)), np.intp)


def first_row_of(block: int) -> int:
    return int(np.ceil((_GROWTH**block - 1) * _FIRST_BLOCK / (_GROWTH - 1)))


def _log_ratios(errors: np.ndarray, sizes: np.ndarray, rate: float, direction: int) -> np.ndarray:
    """For each count, the mean likelihood ratio of rates above `rate` (direction 1) or below it (-1)."""
    tilts = direction * _LOG_ODDS_RATIOS[:, None]
    each = tilts * errors - sizes * np.log1p(rate * np.expm1(tilts))
    return np.asarray(special.logsumexp(each, axis=0) - np.log(len(tilts)))


def evidence_against(errors: np.ndarray, sizes: np.ndarray, rate: float) -> tuple[float, int]:
    """The log of the evidence that the rate is exceeded, from sums by block; and the likeliest first block of that."""
    later = np.arange(1, len(sizes))
    weights = np.append(0.5, 0.5 * 20 / ((later + 19) * (later + 20)))  # with those still to come, they sum to 1
    logs = _log_ratios(np.cumsum(errors[::-1])[::-1], np.cumsum(sizes[::-1])[::-1], rate, 1) + np.log(weights)
    return float(special.logsumexp(logs)), int(logs.argmax())


def rate_bounds(errors: float, size: float, level: float) -> tuple[float, float]:
    """Rates below and above these are rejected, each at `level`, by a test that may be repeated as rows arrive."""

    def bound(direction: int, far: float) -> float:
        def excess(rate: float) -> float:
            return float(_log_ratios(np.array([errors]), np.array([size]), rate, direction)[0] + np.log(level))

        return optimize.brentq(excess, far, errors / size) if excess(far) > 0 else round(far)

    return float(bound(1, 1e-12)), float(bound(-1, 1 - 1e-12))


class Runs:
    """How much errors that run together inflate the variance of their sum, in flat memory.

    It keeps losses in [0, 1] in their order, summed over `width` rows at a time.
    """

    def __init__(self) -> None:
        self.width, self.n_rows, self.sums = 1, 0, np.zeros(0)

    def add(self, losses: np.ndarray) -> None:
        places = np.arange(self.n_rows, self.n_rows + len(losses))
        self.n_rows += len(losses)
        while self.n_rows > self.width * _MOST_KEPT:
            self.width, self.sums = 2 * self.width, np.bincount(np.arange(len(self.sums)) // 2, self.sums)
        sums = np.bincount(places // self.width, losses, len(self.sums)).astype(np.float64)
        sums[: len(self.sums)] += self.sums
        self.sums = sums

    def rows_per_independent_row(self) -> float:
        """From the differences between neighbouring windows, which a slow trend leaves alone.

        One lasting change in the rate is taken out first: that is what the test of the promise looks for.
        """
        rates = self.sums[: self.n_rows // self.width] / self.width
        if len(rates) < 2 * _FEWEST_WINDOWS:
            return 1.0
        n_before = np.arange(1, len(rates))
        change = np.argmax(np.cumsum(rates - rates.mean())[:-1] ** 2 / n_before / n_before[::-1]) + 1
        means = np.repeat([rates[:change].mean(), rates[change:].mean()], [change, len(rates) - change])
        variance, found = np.sum(means * (1 - means)) / self.width + 1e-300, 1.0
        for window in _WINDOWS:
            if len(rates) >= _FEWEST_WINDOWS * window:
                running = np.cumsum(np.pad(rates - means, 2 * window))
                steps = running[2 * window :] - 2 * running[window:-window] + running[: -2 * window]
                design_effect = float(steps @ steps / (2 * window) / variance)
                if np.log(max(design_effect, 1)) > _SURE_ENOUGH * np.sqrt(4 / 3 * window / len(rates)):
                    found = max(found, design_effect)
        return found
