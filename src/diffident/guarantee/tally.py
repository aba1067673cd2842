"""Counting accepted rows and their errors at each candidate threshold, and testing the counts."""

from functools import cached_property

import numpy as np

from diffident.guarantee.bounds import binomial_tail, bounded_tail, upper_bound
from diffident.guarantee.dependence import Dependence, running_sum, running_sum_within


class Tally:
    """Rows in order of score, counted up to any thresholds, in each of the ways that a promise must hold in."""

    def __init__(
        self,
        scores: np.ndarray,
        losses: np.ndarray,
        dependence: Dependence,
        is_binary: bool = True,
        is_familiar: np.ndarray | None = None,
        counts_all: bool = False,
    ) -> None:
        """Rows that are not familiar are handed off, but a threshold must hold for those who apply it alone too.

        If it `counts_all`, the losses below a threshold are a share of all rows, and not of the rows below it.
        """
        self.order = order = np.argsort(scores)
        self.scores, losses, dependence = scores[order], losses[order], dependence.take(order)
        self._tail = binomial_tail if is_binary else bounded_tail
        self._ways: list[tuple[np.ndarray, np.ndarray]] = []  # running losses and sizes
        every = np.ones(len(scores), bool)
        for counted in [every] if is_familiar is None or is_familiar.all() else [every, is_familiar[order]]:
            # The promise counts copies once and groups up to a cap. The plain share of rows is held to it as well,
            # as far as its spread can be estimated: repeats may be the source's own, and large groups may fail more.
            repeats = _repeats(losses * counted, dependence.copies if dependence.groups is None else dependence.groups)
            ways = [(counted, np.maximum(repeats, _usual_size(dependence.groups)) * dependence.design_effect)]
            if dependence.independent is not None:
                ways.append((counted & dependence.independent, dependence.design_effect))
            for rows, each in ways:
                sizes = np.full(len(rows) + 1, rows.sum()) if counts_all else running_sum(rows)
                self._ways.append((running_sum(losses * rows) / each, sizes / each))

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
    pairs = values * (2 * running_sum_within(codes, values) - values)
    design_effects: np.ndarray = np.maximum(running_sum(pairs) / np.maximum(running_sum(values**2), 1e-300), 1)
    return design_effects
