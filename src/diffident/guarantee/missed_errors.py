"""A bound on the errors left in a fixed set of rows after a random check, and the cheapest check for a given bound.

The answers are fixed first. In each round, row i is checked with a chance of our choosing, on its own coin, and an
error that is found is mended. A row stands for `size_i` copies. With a `stake` chosen before the coins are tossed,
every error that the round misses multiplies a score by exp(stake * size_i), and every one that it finds by

    kept_i = (1 - (1 - chance_i) * exp(stake * size_i)) / chance_i

so that each factor has a mean of 1, wherever the errors are. The score is then a martingale, and by Ville's inequality
it ever reaches 1 / level with a probability of at most `level`. Solved for the errors still missed, that is a bound
which holds after all rounds at once. So any rule may stop, and any model may set the chances.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

# The least is what one surprise may cost. A row with 1 is sure to be checked.
_KEPT = 1 - 0.8 * np.linspace(1, 0, 24) ** 2
_STAKES = np.geomspace(0.02, 300, 22)  # times the errors allowed
_MOST_EXPONENT = 30.0
_BINS_PER_OCTAVE = 3


def chances_of(stake: float | np.ndarray, sizes: np.ndarray, kept: float | np.ndarray) -> np.ndarray:
    """`kept_i`, solved for the chance. Rows with very many copies are always checked."""
    growth = np.expm1(np.minimum(stake * sizes, _MOST_EXPONENT))
    return np.where(stake * sizes < _MOST_EXPONENT, growth / (growth + (1 - kept)), 1.0)


@dataclass(frozen=True)
class Check:
    """The rounds so far. Fewer than `debt / stakes` errors are left among the rows that were not drawn."""

    debt: float
    stakes: float = 0.0

    @classmethod
    def at(cls, level: float) -> Check:
        return cls(-math.log(level))

    def after(self, stake: float, sizes: np.ndarray, chances: np.ndarray) -> Check:
        """The arrays are of the errors that this round found, which all earlier rounds missed.

        A row that got no answer may be given as one, if the caller adds it to the errors left: should it be right
        after all, it has lowered this bound by less than that.
        """
        exponents = np.where(chances < 1, stake * sizes, 0)
        kept = (1 - (1 - chances) * np.exp(exponents)) / chances
        return Check(self.debt - float(self.stakes * sizes.sum() + np.log(kept).sum()), self.stakes + stake)

    @property
    def most_missed(self) -> float:
        return max(math.ceil(self.debt / self.stakes) - 1, 0) if self.stakes else math.inf


@dataclass(frozen=True)
class Plan:
    """The rest of a check, as if in one round, with what it is expected to cost and to show."""

    calls: float
    most_missed: float
    stake: float
    kept: np.ndarray  # per row

    def part(self, share: float, sizes: np.ndarray) -> tuple[float, np.ndarray]:
        """The stake and the chances of a round that does this share of it."""
        stake = share * self.stake
        least = chances_of(stake, sizes, _KEPT[0])
        return stake, np.minimum(chances_of(stake, sizes, self.kept), np.maximum(least, min(share, 1.0)))


class _Bins(NamedTuple):
    """Rows of about the same risk and size."""

    of_rows: np.ndarray
    counts: np.ndarray
    risks: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, risks: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> _Bins:
        keys = np.round(_BINS_PER_OCTAVE * np.log2(np.maximum(risks, 1e-5))) + 1000 * np.round(np.log2(sizes))
        of_rows = np.unique(keys, return_inverse=True)[1]
        totals = np.bincount(of_rows, counts)
        return cls(of_rows, totals, *(np.bincount(of_rows, counts * each) / totals for each in (risks, sizes)))


def cheapest_plan(
    check: Check, risks: np.ndarray, sizes: np.ndarray, allowed: int, most_calls: float = math.inf, scale: float = 1.0
) -> Plan:
    """The fewest calls expected to bring the bound down to `allowed`; if those are too many, the lowest bound.

    `risks` are the rows' chances of being wrong, and each row stands for `scale` like it. For each stake and each price
    of debt in calls, every row takes the chance with the least calls plus priced debt. The price is bisected.
    """
    bins = _Bins.of(risks, sizes, np.full(len(risks), scale))
    stakes = np.minimum(_STAKES / (allowed + 1), 5.0)
    chances = chances_of(stakes[:, None, None], bins.sizes[:, None], _KEPT)  # stakes by bins by choices
    debts = bins.risks[:, None] * chances * (-np.log(_KEPT) - check.stakes * bins.sizes[:, None])

    def outcome(log_prices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        choices = np.argmin(chances + np.exp(log_prices)[:, None, None] * debts, axis=2)
        calls, debt = (
            np.take_along_axis(each, choices[..., None], 2)[..., 0] @ bins.counts for each in (chances, debts)
        )
        return calls, (check.debt + debt) / (check.stakes + stakes), choices

    low, high = np.full(len(stakes), -8.0), np.full(len(stakes), 24.0)
    for _ in range(14):
        calls, bounds, _ = outcome(middle := (low + high) / 2)
        is_enough = (bounds <= allowed + 1) | (calls > most_calls)
        low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
    # A whole bin changes its choice at once, so the mark lies somewhere between the two ends.
    (few, loose, _), (many, tight, choices) = outcome(low), outcome(high)
    to_bound = (loose - allowed - 1) / np.maximum(loose - tight, 1e-12)
    way = np.clip(np.minimum(to_bound, (most_calls - few) / np.maximum(many - few, 1e-12)), 0, 1)
    calls, bounds = few + way * (many - few), np.maximum(loose + way * (tight - loose) - 1, allowed)
    best = np.lexsort((calls, bounds.round(3), np.maximum(calls - most_calls, 0).round(3)))[0]
    plan = Plan(
        float(calls[best]), round(float(bounds[best]), 3), float(stakes[best]), _KEPT[choices[best]][bins.of_rows]
    )
    return plan if plan.calls <= most_calls + 1 else replace(plan, most_missed=math.inf)
