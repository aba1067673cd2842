"""The thresholds to test on some certifying rows, and the share of the level that each starts with.

docs/promise.md proves that both ways of placing them keep the level.
"""

from typing import NamedTuple

import numpy as np

from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.looks import checksum_of
from diffident.guarantee.sequence import RiskCoverageCurve, candidate_sizes
from diffident.guarantee.tally import Dependence
from diffident.guarantee.thresholds import n_to_set_aside, thresholds_below, thresholds_for

_SHARE_FOR_ALL_ROWS = 0.1  # of the level, in case the reference proves to be a poor guide


class Sample(NamedTuple):
    """The certifying rows, as checked arrays."""

    scores: np.ndarray
    losses: np.ndarray
    dependence: Dependence = Dependence()
    is_familiar: np.ndarray | None = None  # the others are never accepted

    def take(self, rows: np.ndarray) -> Sample:
        is_familiar = None if self.is_familiar is None else self.is_familiar[rows]
        return Sample(self.scores[rows], self.losses[rows], self.dependence.take(rows), is_familiar)

    def checksum(self, question: str = "") -> int:
        return checksum_of(self.scores, self.scores[self.losses > 0], self.losses, question)

    def any_order(self) -> tuple[np.ndarray, np.random.Generator]:
        """An order of the rows and random numbers, both the same however the rows were given."""
        return np.lexsort((self.losses, self.scores)), np.random.default_rng(self.checksum())

    def with_draw(self, n_needed: int) -> Sample:
        """See `Dependence.with_draw`."""
        if self.dependence.groups is None:
            return self
        order, rng = self.any_order()
        return self._replace(dependence=self.dependence.with_draw(order, n_needed, rng))

    @property
    def is_counted(self) -> np.ndarray:
        """The independent rows that may be accepted."""
        counted = np.ones(len(self.scores), bool)
        for rows in (self.is_familiar, self.dependence.independent):
            counted &= True if rows is None else rows
        return counted


class Candidates(NamedTuple):
    thresholds: np.ndarray
    levels: np.ndarray
    tested: Sample


def by_rank(
    sample: Sample, order: np.ndarray, rate: float, level: float, plan: RiskCoverageCurve | None
) -> Candidates | None:
    """At set numbers of rows in `order` of score. None if scores tie there, which the proof does not cover."""
    scores, design_effect = sample.scores[order[sample.is_counted[order]]], sample.dependence.inflation
    sizes, levels = candidate_sizes(max(len(scores) / design_effect, 1), rate, level, plan)
    thresholds = thresholds_below(scores, np.ceil(sizes * design_effect - 1e-6).astype(int))
    return None if thresholds is None else Candidates(thresholds, levels, sample)


def by_reference(
    sample: Sample, rate: float, level: float, plan: RiskCoverageCurve | None, reference: np.ndarray | None
) -> Candidates:
    """At quantiles of the scores of other rows. If there are none, a few of these are set aside."""
    variance = 0.0
    if reference is None:
        order, rng = sample.any_order()
        counted = rng.permutation(order[sample.is_counted[order]])
        aside = counted[: n_to_set_aside(len(counted), fewest_rows(rate, level))]
        reference, variance = sample.scores[aside], 1 / max(len(aside), 1)
        sample = sample.take(np.delete(np.arange(len(order)), aside))
    n_counted = max(int(sample.is_counted.sum()), 1)
    n_independent = max(n_counted / sample.dependence.inflation, 1)
    sizes, levels = candidate_sizes(n_independent, rate, level * (1 - _SHARE_FOR_ALL_ROWS), plan)
    # A start with too few rows cannot pass, so each is widened by a standard error.
    shares = sizes / n_independent
    shares += (levels > 0) * np.sqrt(shares * (1 - shares).clip(0) * (1 / n_counted + variance))
    thresholds = thresholds_for(reference, np.append(shares, [1 - 1e-9, 1]))
    return Candidates(thresholds, np.append(levels, [0, level * _SHARE_FOR_ALL_ROWS]), sample)
