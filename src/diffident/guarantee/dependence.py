"""Rows that are not independent: copies, groups, and errors that run together in row order."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

_SURE_ENOUGH = 4.0  # standard errors; independent rows raise a false alarm about once in 10,000
_MATERIAL = 1.15
_WINDOWS = 1, 8, 64
_ROWS_TO_SPARE = 8  # times the fewest that a promise takes; with fewer, a higher cap would leave it no chance


@dataclass(frozen=True)
class Dependence:
    """What makes rows less than independent."""

    groups: np.ndarray | None = None  # a code per row
    copies: np.ndarray | None = None  # a code per row
    first_copies: np.ndarray | None = None  # True for one copy of each row that the model has not seen
    design_effect: float = 1.0  # rows per independent row, from their order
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
        drawn[rows] = running_sum_within(codes, np.ones(len(rows))) == picks[codes]
        return replace(self, drawn=drawn, group_cap=cap)


def running_sum(values: np.ndarray) -> np.ndarray:
    """Of the first 0, 1, 2... values."""
    return np.cumulative_sum(values, dtype=np.float64, include_initial=True)


def running_sum_within(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of the values of its code up to and including its own."""
    order = np.argsort(codes, kind="stable")
    totals, sums = running_sum(values[order]), np.empty(len(values))
    sums[order] = totals[1:] - totals[np.searchsorted(codes[order], codes[order])]
    return sums


def _autocovariances(values: np.ndarray) -> np.ndarray:
    spectrum = np.fft.rfft(values, 1 << (2 * len(values)).bit_length())
    return np.fft.irfft(np.abs(spectrum) ** 2)[: len(values)] / len(values)


def _sums_before(values: np.ndarray, window: int) -> np.ndarray:
    totals = running_sum(values)[:-1]
    sums: np.ndarray = totals - totals[np.maximum(np.arange(len(values)) - window, 0)]
    return sums


def _are_correlated(residuals: np.ndarray) -> bool:
    """Each row against the sum of the few before it. Scaling by the products themselves allows for uneven spreads."""
    products = (residuals * _sums_before(residuals, window) for window in _WINDOWS)
    return any(terms.sum() > _SURE_ENOUGH * np.sqrt(terms @ terms) for terms in products)


def _follow_each_other(is_wrong: np.ndarray, rates: np.ndarray) -> bool:
    """Whether more errors come just after another than chance would have it. One run is enough to show this."""
    after = (_sums_before(is_wrong, window) > 0 for window in _WINDOWS)
    tails = (special.pdtrc(is_wrong[rows].sum() - 1, rates[rows].sum()) for rows in after if is_wrong[rows].any())
    return any(tail < special.ndtr(-_SURE_ENOUGH) for tail in tails)


def rows_per_independent_row(errors: np.ndarray, *explanations: np.ndarray) -> float:
    """1 for independent rows; otherwise the factor by which runs inflate the variance of the mean error.

    `explanations` are codes, such as the class, whose own mean errors are taken out first: rows
    that are merely sorted by them are not dependent.
    """
    n_rows, means = len(errors), np.full(len(errors), errors.mean())
    for codes in explanations:
        codes = np.unique(codes, return_inverse=True)[1]
        means *= (np.bincount(codes, errors) / np.maximum(np.bincount(codes, means), 1e-300))[codes]
    residuals = errors - means
    if n_rows < 50 or np.abs(residuals).max() < 1e-9:
        return 1.0
    is_binary = np.all((errors == 0) | (errors == 1))
    if not (_are_correlated(residuals) or (is_binary and _follow_each_other(errors, means))):
        return 1.0

    # Sum the correlations for as long as neighbouring pairs of them stay positive (Geyer, 1992).
    covariances = _autocovariances(residuals)
    pairs = covariances[: n_rows // 2 * 2].reshape(-1, 2).sum(axis=1)
    end = int(np.argmax(np.append(pairs, 0) <= 0))
    design_effect = float(2 * pairs[:end].sum() / covariances[0] - 1)
    if design_effect <= _MATERIAL:
        return 1.0
    # The fewer the runs, the likelier it is that the long ones were missed.
    n_runs = errors.sum() ** 2 / (errors @ errors) / design_effect
    return design_effect * float(1 + 6 / n_runs)
