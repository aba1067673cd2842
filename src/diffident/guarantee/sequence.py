"""The order in which candidates are tested, and the share of the level that each may spend.

Candidates run from few accepted rows to many. Some are starts, which hold a share of the level; a
candidate that passes hands all it holds to the next one (Wiens's fallback procedure). Everything
here is settled without the scores or the errors of the certifying rows.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from diffident.core.stored_types import stored
from diffident.guarantee.bounds import binomial_tail, fewest_rows

PLANNED_SHARE = 0.9  # of the level, for a start planned on other rows
_RISK_FLOOR = 0.2  # of the promised rate
_LAST_START_SHARE = 1 / 8  # about what the widest candidate has of the level, if none is handed on to it
_GROWTH = 1.02
_STEEP, _PARTS = 2, 6  # times the promised rate; and into how many parts such a step is cut


@stored("RiskCoverageCurve", "coverage risk")
@dataclass(frozen=True)
class RiskCoverageCurve:
    """The error to expect when the surest `coverage[i]` of rows are accepted, known from other rows."""

    coverage: np.ndarray
    risk: np.ndarray

    @classmethod
    def of(cls, expected_error: np.ndarray, errors: np.ndarray) -> RiskCoverageCurve:
        """From held-out expected errors. Averaging them with the real errors steadies a small sample."""
        order = np.argsort(expected_error, kind="stable")
        sizes = np.unique(np.ceil(len(order) * np.geomspace(0.002, 1, 100)).astype(int))
        risk = np.cumsum((expected_error + errors)[order] / 2)[sizes - 1] / sizes
        return cls(*np.array([sizes / len(order), risk]).astype(np.float16).astype(np.float64))  # small in a file

    def _chances(self, n_errors: np.ndarray, sizes: np.ndarray, n_rows: float, floor: float = 0.0) -> np.ndarray:
        """The chance of at most `n_errors` among the surest `sizes` of `n_rows`, if `floor` is added to the risk."""
        risks = np.interp(sizes / max(n_rows, 1), self.coverage, self.risk) + floor
        chances: np.ndarray = special.bdtr(n_errors, sizes.astype(int), risks.clip(0, 1))
        return chances

    def best_start(self, n_rows: float, rate: float, level: float) -> float | None:
        """The number of accepted rows that is likeliest to pass; None if none is likely to."""
        n_errors, sizes = _steps(n_rows, rate, level)
        # Wrong labels put errors among the surest rows, too seldom for a plan to show. Without a floor, a start
        # that allows no error would look certain, and one such row would lose the level.
        chances = self._chances(n_errors, sizes, n_rows, _RISK_FLOOR * rate)
        if chances.max(initial=0) < 0.05:
            return None
        # The widest of the near-certain starts: it has no earlier test to stumble at.
        return float(sizes[np.flatnonzero(chances >= chances.max() - 0.01)[-1]])

    def likely_coverage(self, n_rows: float, rate: float, level: float) -> float:
        """About the mean share that a certificate on `n_rows` independent rows would accept."""
        n_errors, sizes = _steps(n_rows, rate, PLANNED_SHARE * level)
        if len(sizes):  # the last test takes every row, so an easy promise does not stop at the last step
            n_errors, sizes = np.append(n_errors, n_errors[-1]), np.append(sizes, n_rows)
        chances = self._chances(n_errors, sizes, n_rows)
        reached = np.maximum.accumulate(chances[::-1])[::-1]  # by passing at that size or a wider one
        return float(reached @ np.diff(sizes, prepend=0)) / max(n_rows, 1)

    def coverage_within(self, rate: float) -> float:
        """The share that endless certifying rows would accept."""
        return float(self.coverage[self.risk < rate].max(initial=0))

    def rows_needed(self, rate: float, level: float, coverage: float) -> int | None:
        """The fewest rows that are likely to certify this share; None if a million are not."""
        for n_rows in fewest_rows(rate, level) * 1.15 ** np.arange(80):
            if n_rows > 1e6:
                break
            if self.likely_coverage(n_rows, rate, level) >= coverage:
                return math.ceil(float(f"{n_rows * 1.03:.2g}"))
        return None


def _rows_allowing(n_errors: np.ndarray, rate: float, level: float | np.ndarray) -> np.ndarray:
    """The fewest rows among which that many errors still pass."""
    sizes: np.ndarray = np.ceil(special.nbdtrik(1 - level, n_errors + 1.0, rate) + n_errors + 1 - 1e-9)
    return sizes


def _steps(n_rows: float, rate: float, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of errors, and the sizes up to `n_rows` that first allow them.

    A test between two such sizes allows no more errors than the smaller, and so is only a further
    chance to stumble.
    """
    n_errors = np.unique(np.floor(_GROWTH ** np.arange(math.log(n_rows * rate + 2, _GROWTH)))) - 1
    sizes = _rows_allowing(n_errors, rate, level)
    return n_errors[sizes <= n_rows], sizes[sizes <= n_rows]


def candidate_sizes(
    n_rows: float, rate: float, level: float, plan: RiskCoverageCurve | None
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of independent accepted rows to test, and the level that each starts with."""
    planned = plan.best_start(n_rows, rate, PLANNED_SHARE * level) if plan else None
    spare = level if planned is None else level * (1 - PLANNED_SHARE)
    # Unplanned starts allow 1, 4, 16... errors, and among many rows the last takes them all.
    # Early ones get more of the level, which they need more, and which they hand on if they pass.
    most = _steps(n_rows, rate, spare)[0].max(initial=0)
    n_errors = np.array([n for n in 4.0 ** np.arange(7) if n <= most / 2] or [min(most, 1)])
    shares = np.maximum(4 / 2.0 ** np.arange(len(n_errors) + (most > 12)), 1)
    levels = spare * shares / shares.sum()
    starts = np.append(_rows_allowing(n_errors, rate, levels[: len(n_errors)]), n_rows)[: len(levels)]
    if planned is not None:
        starts, levels = np.append(starts, planned), np.append(levels, PLANNED_SHARE * level)
    order = np.argsort(starts)
    starts, levels = np.minimum(starts[order], n_rows), levels[order]

    between = [np.array([n_rows])]
    for start, end, held in zip(starts, [*starts[1:], n_rows], np.cumsum(levels), strict=True):
        sizes = _steps(end, rate, held)[1]
        between.append(sizes[sizes > start])
    sizes = np.concatenate([starts, *between])
    if plan:
        sizes = np.append(sizes, _finer_sizes(np.unique(sizes), plan, n_rows, rate))
    return sizes, np.pad(levels, (0, len(sizes) - len(levels)))


def _finer_sizes(sizes: np.ndarray, plan: RiskCoverageCurve, n_rows: float, rate: float) -> np.ndarray:
    """More tests where errors come so fast that a stumble would be the end anyway."""
    planned_errors = sizes * np.interp(sizes / n_rows, plan.coverage, plan.risk)
    is_steep = np.diff(planned_errors) > _STEEP * rate * np.diff(sizes)
    finer = sizes[:-1][is_steep, None] + np.diff(sizes)[is_steep, None] * np.arange(1, _PARTS) / _PARTS
    return np.setdiff1d(np.floor(finer), sizes)


def passing(p_values: np.ndarray, levels: np.ndarray) -> list[int]:
    """The positions of the candidates that pass."""
    passed, held = [], 0.0
    for candidate, (p_value, level) in enumerate(zip(p_values.tolist(), levels.tolist(), strict=True)):
        held += level
        if held > 0 and p_value <= held:
            passed.append(candidate)
        else:
            held = 0.0
    return passed


def rows_to_show(true_error: float, rate: float, level: float) -> int | None:
    """How many rows of this error would all be accepted four times in five; None if ten million would not."""
    if not true_error:
        return fewest_rows(rate, level)
    sizes = np.ceil(fewest_rows(rate, level) * 1.03 ** np.arange(450))
    unlucky = np.floor(sizes * true_error + 0.84 * np.sqrt(sizes * true_error * (1 - true_error)) + 0.5)
    enough = sizes[(sizes <= 1e7) & (binomial_tail(unlucky, sizes, rate) <= _LAST_START_SHARE * level)]
    return int(enough[0]) if len(enough) else None
