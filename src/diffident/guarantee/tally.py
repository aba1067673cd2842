"""Counting accepted rows and their errors at each candidate threshold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffident.guarantee.bounds import binomial_tail, bounded_tail, upper_bound

# Scores this close, in relative terms, are a tie: float32 arithmetic could swap them.
_TIE = 1e-6


@dataclass(frozen=True)
class Relations:
    """What makes rows less than independent."""

    groups: np.ndarray | None = None  # a code per row
    first_copies: np.ndarray | None = None  # True for one copy of each row that the model has not seen
    inflation: float = 1.0  # rows per independent row, from their order

    def take(self, rows: np.ndarray) -> Relations:
        groups, first_copies = (None if each is None else each[rows] for each in (self.groups, self.first_copies))
        return Relations(groups, first_copies, self.inflation)


def candidate_thresholds(ordered_scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each number of rows, a threshold that accepts them and is clear of every block of ties."""
    scores = ordered_scores[ordered_scores < np.inf]
    if not len(scores):
        return scores
    scores = np.clip(scores, -np.finfo(float).max / 4, np.finfo(float).max / 4)
    clearance = _TIE * np.abs(scores) + 1e-300
    following = np.append(scores[1:], scores[-1] + 4 * clearance[-1])
    ends = np.flatnonzero(following - scores > 2 * clearance)
    ends = ends[np.minimum(np.searchsorted(ends + 1, sizes), len(ends) - 1)]
    # Halfway to the next score, but never far into a gap that no row has vouched for.
    reach = np.maximum((scores[ends] - scores[0]) * 0.05, 2 * clearance[ends])
    return scores[ends] + np.minimum((following[ends] - scores[ends]) / 2, reach)


class Tally:
    """Rows in order of score, counted up to any thresholds."""

    def __init__(self, scores: np.ndarray, losses: np.ndarray, relations: Relations, is_binary: bool = True) -> None:
        order = np.argsort(scores)
        self.scores, losses = scores[order], losses[order]
        self.is_binary = is_binary
        self._losses = _running(losses)
        groups = None if relations.groups is None else relations.groups[order]
        counted = [np.ones(len(scores), bool)]
        if relations.first_copies is not None:
            # Repeats may be accidents or may be the source's own. A promise must hold either way.
            counted.append(relations.first_copies[order])
        self._ways = [_effective_counts(losses, rows, groups, relations.inflation) for rows in counted]

    def n_accepted(self, thresholds: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.scores, thresholds, side="right")

    def total_loss(self, n_accepted: np.ndarray) -> np.ndarray:
        return self._losses[n_accepted]

    @cached_property
    def n_independent(self) -> np.ndarray:
        """What the 0, 1, 2... surest rows are worth in independent rows."""
        return np.minimum.reduce([sizes for _, sizes in self._ways])

    def p_values(self, n_accepted: np.ndarray, rate: float) -> np.ndarray:
        tail = binomial_tail if self.is_binary else bounded_tail
        return np.max([tail(losses[n_accepted], sizes[n_accepted], rate) for losses, sizes in self._ways], axis=0)

    def upper_bounds(self, n_accepted: np.ndarray, level: float) -> np.ndarray:
        return np.max(
            [upper_bound(losses[n_accepted], sizes[n_accepted], level) for losses, sizes in self._ways], axis=0
        )


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0.0], np.cumsum(values)])


def _effective_counts(
    losses: np.ndarray, counted: np.ndarray, groups: np.ndarray | None, inflation: float
) -> tuple[np.ndarray, np.ndarray]:
    """Running losses and sizes, shrunk to the worth of the rows.

    The rows of a group are taken to stand or fall together, so groups with a_g accepted rows are
    worth (sum a_g) ** 2 / sum a_g ** 2 independent ones (Kish's effective sample size).
    """
    sizes = _running(counted)
    shrink: np.ndarray | float = 1 / inflation
    if groups is not None:
        members = np.flatnonzero(counted)
        members = members[np.argsort(groups[members], kind="stable")]
        earlier_in_group = np.arange(len(members)) - np.searchsorted(groups[members], groups[members])
        growth = np.zeros(len(losses))
        growth[members] = 2 * earlier_in_group + 1
        shrink = shrink * sizes / np.maximum(_running(growth), 1)
    return _running(losses * counted) * shrink, sizes * shrink
