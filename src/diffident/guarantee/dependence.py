"""Noticing errors that run together in row order."""

import numpy as np

_SURE_ENOUGH = 4.0  # standard errors; independent rows raise a false alarm about once in 10,000
_MATERIAL = 1.3


def _autocovariances(values: np.ndarray) -> np.ndarray:
    spectrum = np.fft.rfft(values, 1 << (2 * len(values)).bit_length())
    return np.fft.irfft(np.abs(spectrum) ** 2)[: len(values)] / len(values)


def rows_per_independent_row(errors: np.ndarray, *explanations: np.ndarray) -> float:
    """1 for independent rows; otherwise the factor by which runs inflate the variance of the mean error.

    `explanations` are codes, such as the class, whose own mean errors are taken out first: rows
    that are merely sorted by them are not dependent.
    """
    residuals = errors - errors.mean()
    for codes in explanations:
        codes = np.unique(codes, return_inverse=True)[1]
        residuals = residuals - (np.bincount(codes, residuals) / np.bincount(codes))[codes]
    n_rows = len(errors)
    if n_rows < 50 or np.abs(residuals).max() < 1e-9:
        return 1.0

    # Each row against the sum of the few before it. Scaling by the products themselves keeps the
    # test honest when errors are rare, or much commoner in one stretch of classes.
    running = np.concatenate([[0], np.cumsum(residuals)])
    each = np.arange(n_rows)
    products = (residuals * (running[each] - running[np.maximum(each - window, 0)]) for window in (1, 8, 64))
    if not any(terms.sum() > _SURE_ENOUGH * np.sqrt(terms @ terms) for terms in products):
        return 1.0

    # Sum the correlations for as long as neighbouring pairs of them stay positive (Geyer, 1992).
    covariances = _autocovariances(residuals)
    pairs = covariances[: n_rows // 2 * 2].reshape(-1, 2).sum(axis=1)
    end = int(np.argmax(np.append(pairs, 0) <= 0))
    inflation = float(2 * pairs[:end].sum() / covariances[0] - 1)
    return inflation if inflation > _MATERIAL else 1.0
