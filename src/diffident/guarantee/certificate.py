"""Choosing a threshold with a promise on the error of the rows below it.

The error of accepted rows need not fall as the threshold does, so each candidate threshold is its
own hypothesis ("the true error here is above max_error"), and the chance of wrongly rejecting any
is held to 1 - confidence_level (Learn then Test, Angelopoulos et al., 2021). Candidates are tested
from few rows to many. Some are starts, which hold a share of that chance; a candidate that passes
hands all it holds to the next one (Wiens's fallback procedure).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from diffident.guarantee.bounds import (
    binomial_tail,
    check_confidence_level,
    check_fraction,
    fewest_rows,
    rows_to_show,
)
from diffident.guarantee.tally import Relations, Tally, candidate_thresholds
from diffident.metrics import scores_and_errors
from diffident.table.splits import group_codes

_MOST_STARTS = 8
_PLANNED_SHARE = 0.8  # of the level, for a start planned on other rows


@dataclass(frozen=True)
class Certificate:
    """With probability `confidence_level`, rows with `expected_error <= threshold` have a mean error of
    at most `max_error`, if they are independent draws from the source of the certifying rows.

    The counts are of the certifying rows as given; `n_independent` is what the accepted ones were
    worth after allowing for copies, groups and order. A threshold of -inf accepts nothing, and
    `reason` then says why.
    """

    threshold: float
    coverage: float
    max_error: float
    confidence_level: float
    n_rows: int
    n_accepted: int
    n_errors: float
    n_independent: int
    reason: str | None = None

    def accepts(self, expected_error: ArrayLike) -> np.ndarray:
        return (np.asarray(expected_error, np.float64) <= self.threshold) & (self.threshold > -math.inf)


@dataclass(frozen=True)
class Plan:
    """The error to expect when the surest `coverage[i]` of rows are accepted, known from other rows."""

    coverage: np.ndarray
    risk: np.ndarray

    @classmethod
    def of(cls, expected_error: np.ndarray, errors: np.ndarray) -> "Plan":
        """From held-out expected errors. Averaging them with the real errors steadies a small sample."""
        order = np.argsort(expected_error, kind="stable")
        sizes = np.unique(np.ceil(len(order) * np.geomspace(0.002, 1, 100)).astype(int))
        return cls(sizes / len(order), np.cumsum((expected_error + errors)[order] / 2)[sizes - 1] / sizes)

    def best_start(self, n_rows: float, max_error: float, level: float) -> float | None:
        """The coverage at which `n_rows` independent rows are likeliest to pass; None if none is likely to."""
        sizes = np.floor(self.coverage * n_rows)
        # The most errors that pass at each size, by bisection: `low` passes or is -1, `high` fails.
        low, high = np.full(len(sizes), -1.0), np.ceil(sizes * max_error) + 1
        while np.any(high - low > 1):
            middle = np.ceil((low + high) / 2)
            passes = binomial_tail(middle, sizes, max_error) <= level
            low, high = np.where(passes, middle, low), np.where(passes, high, middle)
        power = np.where(low >= 0, special.bdtr(np.maximum(low, 0), sizes.astype(int), np.clip(self.risk, 0, 1)), 0)
        if power.max() < 0.05:
            return None
        # The widest of the near-certain starts: it has no earlier test to stumble at.
        return float(self.coverage[np.flatnonzero(power >= power.max() - 0.01)[-1]])


def check_max_error(max_error: object) -> float:
    return check_fraction("max_error", max_error, "To allow 2% errors among accepted rows, pass max_error=0.02.")


def certify(
    expected_error: ArrayLike,
    errors: ArrayLike,
    max_error: float = 0.02,
    confidence_level: float = 0.95,
    groups: Any = None,
    *,
    bound: float | None = None,
) -> Certificate:
    """Find the widest threshold on any score at which the mean error can be promised.

    Parameters
    ----------
    expected_error : one score per row; lower is surer. The rows must be a random sample that had no
        part in fitting or choosing the model or the score.
    errors : 0 or 1 per row, or a loss in [0, bound].
    max_error : the mean error to promise among accepted rows.
    confidence_level : the probability that the promise is true.
    groups : rows that share a value, such as one customer's, do not count as independent.
    bound : the largest loss possible, where errors are not 0 or 1.
    """
    scores, losses = scores_and_errors(expected_error, errors)
    relations = Relations(group_codes(groups, len(scores)))
    return certify_related(scores, losses, max_error, confidence_level, relations, bound=bound)


def certify_related(
    scores: np.ndarray,
    losses: np.ndarray,
    max_error: float,
    confidence_level: float,
    relations: Relations,
    *,
    bound: float | None = None,
    plan: Plan | None = None,
) -> Certificate:
    """`certify` on checked arrays, for callers that know more about the rows."""
    level = 1 - check_confidence_level(confidence_level)
    rate, unit = _checked_rate(losses, max_error, bound)
    tally = Tally(scores, losses / unit, relations)
    worth = np.maximum.accumulate(tally.n_independent)
    planned = plan.best_start(worth[-1], rate, _PLANNED_SHARE * level) if plan else None
    starts, shares = _starts(worth, rate, level, planned)

    thresholds = candidate_thresholds(tally.scores, starts)
    n_accepted = tally.n_accepted(thresholds)
    best, held = None, 0.0
    if len(thresholds):
        at_start = np.minimum(np.searchsorted(n_accepted, starts), len(thresholds) - 1)
        levels = np.bincount(at_start, level * shares, len(thresholds))
        for candidate, p_value in enumerate(tally.p_values(n_accepted, rate)):
            held += levels[candidate]
            if held > 0 and p_value <= held:
                best = candidate
            else:
                held = 0.0
    promise = float(max_error), float(confidence_level), len(scores)
    if best is None:
        return Certificate(-math.inf, 0.0, *promise, 0, 0, 0, _refusal(tally, n_accepted, rate, level, unit))
    size = int(n_accepted[best])
    total = float(tally.total_loss(n_accepted)[best]) * unit
    counts = size, round(total) if bound is None else total, round(tally.n_independent[size])
    return Certificate(float(thresholds[best]), size / len(scores), *promise, *counts)


def _checked_rate(losses: np.ndarray, max_error: float, bound: float | None) -> tuple[float, float]:
    """`max_error` as a share of the largest loss, and that loss."""
    if bound is None:
        if not np.all((losses == 0) | (losses == 1)):
            raise ValueError(
                "errors must be 0 or 1. An unbounded mean cannot be promised: pass bound=, the largest "
                "loss possible, or count errors beyond a tolerance."
            )
        return check_max_error(max_error), 1.0
    if not 0 < max_error < bound < math.inf:
        raise ValueError(f"max_error={max_error!r} must lie between 0 and a finite bound={bound!r}.")
    if losses.max() > bound:
        raise ValueError(f"An error of {losses.max():g} is above bound={bound!r}.")
    return max_error / bound, float(bound)


def _starts(worth: np.ndarray, rate: float, level: float, planned: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of rows at which testing starts, and their shares of the level. Errors play no part.

    Unplanned starts double in size, from the fewest rows that could pass to all rows.
    """
    n_rows = len(worth) - 1
    spare = level if planned is None else level * (1 - _PLANNED_SHARE)
    n_doublings = math.log2(max(worth[-1] / fewest_rows(rate, spare / 2), 1))
    n_starts = min(int(n_doublings + 1.8), _MOST_STARTS)
    sizes = np.geomspace(worth[-1], min(fewest_rows(rate, spare / n_starts), worth[-1]), n_starts) if worth[-1] else [0]
    starts = np.minimum(np.searchsorted(worth, np.asarray(sizes) * (1 - 1e-12)), n_rows)
    shares = np.full(len(starts), spare / level / len(starts))
    if planned is None:
        return starts, shares
    return np.append(starts, math.ceil(planned * n_rows)), np.append(shares, _PLANNED_SHARE)


def _refusal(tally: Tally, n_accepted: np.ndarray, rate: float, level: float, unit: float) -> str:
    """Why nothing can be promised, and what could be."""

    def shown(share: float) -> str:
        return f"{100 * share:.3g}%" if unit == 1 else f"{share * unit:.3g}"

    n_rows, worth = len(tally.scores), int(tally.n_independent[-1])
    rows = f"{n_rows:,} certifying rows"
    if worth < n_rows:
        rows += f", worth {worth:,} independent ones after allowing for copies, groups and order"
    needed = fewest_rows(rate, level)
    if worth < needed:
        reason = f"Promising {shown(rate)} takes at least {needed:,} accepted rows with no error; there are {rows}."
    else:
        reason = f"No threshold can be shown to keep the error within {shown(rate)} on {rows}."
    if not len(n_accepted) or not worth:
        return reason
    bounds = tally.upper_bounds(n_accepted, level / 4)
    best = int(bounds.argmin())
    size = int(n_accepted[best])
    if bounds[best] < 0.5:
        reason += f" About {shown(bounds[best])} is within reach."
    enough = rows_to_show(float(tally.total_loss(n_accepted)[best]) / size, rate, level / 2)
    if enough is not None and enough * n_rows / size > worth:
        sample = float(f"{enough * n_rows / size:.2g}")
        reason += f" For {shown(rate)}, certify on a fresh random sample of about {sample:,.0f} labelled rows."
    return reason
