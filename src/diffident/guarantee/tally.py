"""Counting accepted rows and their errors at each candidate threshold, and testing the counts."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffident.guarantee.bounds import binomial_tail, bounded_tail, upper_bound
from diffident.guarantee.dependence import running_sum

_ROWS_TO_SPARE = 8  # times the fewest that a promise takes; with fewer, a higher cap would leave it no chance


@dataclass(frozen=True)
class Dependence:
    """What makes rows less than independent."""

    groups: np.ndarray | None = None  # a code per row
    copies: np.ndarray | None = None  # a code per row
    first_copies: np.ndarray | None = None  # True for one copy of each row that the model has not seen
    inflation: float = 1.0  # rows per independent row, from their order
    drawn: np.ndarray | None = None  # True for at most one row of each group
    group_cap: int | None = None  # the most rows that a group counts for in that draw

    def take(self, rows: np.ndarray) -> Dependence:
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)})

    @property
    def independent(self) -> np.ndarray | None:
        """The rows that the exact test counts; None for all."""
        return self.first_copies if self.drawn is None else self.drawn

    def n_units(self, n_rows: int) -> int:
        """The most independent rows that these can be worth."""
        n_distinct = n_rows if self.independent is None else int(self.independent.sum())
        return n_distinct if self.groups is None else min(n_distinct, len(np.unique(self.groups)))

    def with_draw(self, order: np.ndarray, n_needed: int, rng: np.random.Generator) -> Dependence:
        """Draw a row from each group: with the chance 1 / cap for each of its rows, or 1 / size if that is less.

        The rows drawn are independent, and their error is that of all rows if no group counts for more than the cap.
        A few groups set the cap, and give no row. `order` is any order of the rows that does not depend on the file's.
        """
        if self.groups is None or len(np.unique(self.groups)) == len(self.groups):
            return replace(self, groups=None)
        rows = order if self.first_copies is None else order[self.first_copies[order]]
        _, first, codes, sizes = np.unique(
            self.groups[rows], return_index=True, return_inverse=True, return_counts=True
        )
        shuffled = np.argsort(first)[rng.permutation(len(sizes))]
        aside, others = np.split(shuffled, [min(math.isqrt(len(sizes)) + 1, len(sizes))])
        affordable = sizes[aside].sum() / max(len(aside), 1) * max(len(others) / (_ROWS_TO_SPARE * n_needed), 2)
        cap = max(int(min(sizes[aside].max(initial=1), affordable)), 1)
        picks, drawn = np.full(len(sizes), -1), np.zeros(len(self.groups), bool)
        picks[others] = 1 + rng.integers(np.maximum(sizes[others], cap))
        drawn[rows] = _running_within(codes, np.ones(len(rows))) == picks[codes]
        return replace(self, drawn=drawn, group_cap=cap)


class Tally:
    """Rows in order of score, counted up to any thresholds, in each of the ways that a promise must hold in."""

    def __init__(
        self,
        scores: np.ndarray,
        losses: np.ndarray,
        dependence: Dependence,
        is_binary: bool = True,
        is_familiar: np.ndarray | None = None,
    ) -> None:
        """Rows that are not familiar are handed off, but a threshold must hold for those who apply it alone too."""
        self.order = order = np.argsort(scores)
        self.scores, losses, dependence = scores[order], losses[order], dependence.take(order)
        self._tail = binomial_tail if is_binary else bounded_tail
        self._ways: list[tuple[np.ndarray, np.ndarray]] = []  # running losses and sizes
        every = np.ones(len(scores), bool)
        for counted in [every] if is_familiar is None or is_familiar.all() else [every, is_familiar[order]]:
            # The promise counts copies once and groups up to a cap. The plain share of rows is held to it as well,
            # as far as its spread can be estimated: repeats may be the source's own, and large groups may fail more.
            repeats = _repeats(losses * counted, dependence.copies if dependence.groups is None else dependence.groups)
            ways = [(counted, np.maximum(repeats, _usual_size(dependence.groups)) * dependence.inflation)]
            if dependence.independent is not None:
                ways.append((counted & dependence.independent, dependence.inflation))
            self._ways += [(running_sum(losses * rows) / each, running_sum(rows) / each) for rows, each in ways]

    def n_within(self, thresholds: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.scores, thresholds, side="right")

    @cached_property
    def n_independent(self) -> np.ndarray:
        """The effective sample size of the 0, 1, 2... surest rows."""
        least: np.ndarray = np.min([sizes for _, sizes in self._ways], axis=0)
        return least

    def error(self, n_surest: int) -> float:
        return max(float(losses[n_surest] / max(sizes[n_surest], 1e-9)) for losses, sizes in self._ways)

    def p_values(self, n_surest: np.ndarray, rate: float) -> np.ndarray:
        return np.max([self._tail(losses[n_surest], sizes[n_surest], rate) for losses, sizes in self._ways], axis=0)

    def upper_bounds(self, n_surest: np.ndarray, level: float) -> np.ndarray:
        return np.max([upper_bound(losses[n_surest], sizes[n_surest], level) for losses, sizes in self._ways], axis=0)


def _running_within(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of the values of its code up to and including its own."""
    order = np.argsort(codes, kind="stable")
    totals, sums = running_sum(values[order]), np.empty(len(values))
    sums[order] = totals[1:] - totals[np.searchsorted(codes[order], codes[order])]
    return sums


def _usual_size(groups: np.ndarray | None) -> float:
    """That of the average row's group. A sample tends to lack the largest, so its own counts for more."""
    if groups is None or not len(groups):
        return 1.0
    sizes = np.unique(groups, return_counts=True)[1].astype(float)
    usual = sizes @ sizes / sizes.sum()
    return float(usual + 3 * (sizes.max() - usual) * sizes.max() / sizes.sum())


def _repeats(values: np.ndarray, codes: np.ndarray | None) -> np.ndarray | float:
    """Among the 0, 1, 2... surest rows, the factor by which a sum varies more because a code's rows go together."""
    if codes is None:
        return 1.0
    pairs = values * (2 * _running_within(codes, values) - values)
    design_effects: np.ndarray = np.maximum(running_sum(pairs) / np.maximum(running_sum(values**2), 1e-300), 1)
    return design_effects
