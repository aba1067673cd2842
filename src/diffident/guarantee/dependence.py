"""Noticing errors that run together in row order."""

import numpy as np
from scipy import special

_SURE_ENOUGH = 4.0  # standard errors; independent rows raise a false alarm about once in 10,000
_MATERIAL = 1.15
_WINDOWS = 1, 8, 64


def _autocovariances(values: np.ndarray) -> np.ndarray:
    spectrum = np.fft.rfft(values, 1 << (2 * len(values)).bit_length())
    return np.fft.irfft(np.abs(spectrum) ** 2)[: len(values)] / len(values)


def running_sum(values: np.ndarray) -> np.ndarray:
    """Of the first 0, 1, 2... values."""
    return np.cumulative_sum(values, dtype=np.float64, include_initial=True)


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
