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


def blocks_of(positions: np.ndarray) -> np.ndarray:
    """Runs of rows that lengthen as they go. A row's block does not depend on the rows after it."""
    return (np.log1p(positions * (_GROWTH - 1) / _FIRST_BLOCK) / np.log(_GROWTH)).astype(np.intp)


def first_row_of(block: int) -> int:
    return int(np.ceil((_GROWTH**block - 1) * _FIRST_BLOCK / (_GROWTH - 1)))


def _log_ratios(errors: np.ndarray, sizes: np.ndarray, rate: float, direction: int) -> np.ndarray:
    """For each count, the mean likelihood ratio of rates above `rate` (direction 1) or below it (-1)."""
    tilts = direction * _LOG_ODDS_RATIOS[:, None]
    each = tilts * errors - sizes * np.log1p(rate * np.expm1(tilts))
    return special.logsumexp(each, axis=0) - np.log(len(tilts))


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
