"""The thresholds to test on some certifying rows, and the share of the level that each starts with.

docs/promise.md proves that both ways of placing them keep the level.
"""

import math
from typing import NamedTuple

import numpy as np

from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.dependence import Dependence
from diffident.guarantee.looks import checksum_of
from diffident.guarantee.sequence import RiskCoverageCurve, candidate_sizes

_SHARE_FOR_ALL_ROWS = 0.1  # of the level, in case the reference proves to be a poor guide
# Scores this close, in relative terms, are a tie: float32 arithmetic could swap them.
_TIE = 1e-6
_CLOSE_SHARE = 1e-4
_LARGEST = np.finfo(float).max / 16
_N_QUANTILES = 256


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
    scores, design_effect = sample.scores[order[sample.is_counted[order]]], sample.dependence.design_effect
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
    n_independent = max(n_counted / sample.dependence.design_effect, 1)
    sizes, levels = candidate_sizes(n_independent, rate, level * (1 - _SHARE_FOR_ALL_ROWS), plan)
    # A start with too few rows cannot pass, so each is widened by a standard error.
    shares = sizes / n_independent
    shares += (levels > 0) * np.sqrt(shares * (1 - shares).clip(0) * (1 / n_counted + variance))
    thresholds = thresholds_for(reference, np.append(shares, [1 - 1e-9, 1]))
    return Candidates(thresholds, np.append(levels, [0, level * _SHARE_FOR_ALL_ROWS]), sample)


def quantiles_of(scores: np.ndarray, most: int = _N_QUANTILES) -> np.ndarray:
    """Evenly spaced ones, which stand for all the scores as a reference in a model file."""
    quantiles: np.ndarray = np.quantile(scores, np.linspace(0, 1, min(most, len(scores)))).astype(np.float32)
    return quantiles


def thresholds_at(ordered_scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each number of rows, a threshold that accepts them and is clear of every block of ties."""
    scores = ordered_scores[ordered_scores < np.inf]
    if not len(scores):
        return scores
    scores = np.clip(scores, -_LARGEST, _LARGEST)
    clearance = _TIE * np.abs(scores) + 1e-300
    following = np.append(scores[1:], scores[-1] + 4 * clearance[-1])
    ends = np.flatnonzero(following - scores > 2 * clearance)
    ends = ends[np.minimum(np.searchsorted(ends + 1, sizes), len(ends) - 1)]
    # Halfway to the next score, but never far into a gap that no row has vouched for.
    reach = np.maximum((scores[ends] - scores[0]) * 0.05, 2 * clearance[ends])
    thresholds: np.ndarray = scores[ends] + np.minimum((following[ends] - scores[ends]) / 2, reach)
    return thresholds


def thresholds_for(reference: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Thresholds that should accept these shares of new rows. That for a share of 1 leaves room for a longer tail."""
    ordered = np.sort(reference.astype(np.float64))
    if not len(finite := np.clip(ordered[ordered < np.inf], -_LARGEST, _LARGEST)):
        return np.full(len(shares), _LARGEST)
    ranks = shares * (len(ordered) + 1)
    below, above = (thresholds_at(ordered, rounded(ranks)) for rounded in (np.floor, np.ceil))
    return np.where(shares < 1, below + (above - below) * (ranks % 1), _beyond(finite))


def thresholds_below(ordered_scores: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """For each number of rows, the highest threshold that accepts no more. None if one would split a tie."""
    if not len(ordered_scores) or not np.all(np.abs(ordered_scores) < _LARGEST):
        return None
    sizes = sizes.clip(1, len(ordered_scores))
    following = np.append(ordered_scores, _beyond(ordered_scores))[sizes]
    clearance = _TIE * np.abs(following) + 1e-300
    # Among very many rows, a few always lie within rounding of any threshold.
    n_close = sizes - np.searchsorted(ordered_scores, following - 2 * clearance)
    return following - clearance if n_close.max() <= len(ordered_scores) * _CLOSE_SHARE else None


def _beyond(ordered_scores: np.ndarray) -> float:
    lowest, highest = ordered_scores[[0, -1]].tolist()
    beyond = highest + (highest - lowest) + abs(highest) + 1e-299
    return min(beyond, 1.0) if 0 <= lowest <= highest < 0.99 else beyond  # probabilities end there


def n_to_set_aside(n_units: int, n_needed: int) -> int:
    """How many rows or groups give up their labels to serve as a reference. A handful would be of no use."""
    n_aside = round(2 * math.sqrt(max(n_units - n_needed, 0)))
    return n_aside if 8 <= n_aside <= (n_units - n_needed) / 3 else 0
