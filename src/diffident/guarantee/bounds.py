"""Exact tails for an error rate, and what follows from them."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def check_fraction(name: str, value: object, example: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 < value < 1:
        raise ValueError(f"{name}={value!r} is not a fraction between 0 and 1. {example}")
    return float(value)


def check_confidence_level(value: object) -> float:
    return check_fraction("confidence_level", value, "To be 95% sure, pass confidence_level=0.95.")


def binomial_tail(n_errors: ArrayLike, n_rows: ArrayLike, rate: float) -> np.ndarray:
    """P(at most `n_errors` among `n_rows`) if the true error is `rate`. Counts need not be whole."""
    n_errors, n_rows = np.asarray(n_errors, float), np.asarray(n_rows, float)
    n_right = n_rows - n_errors
    return np.where(n_right > 0, special.betainc(np.maximum(n_right, 1e-9), n_errors + 1, 1 - rate), 1.0)


def bounded_tail(total: ArrayLike, n_rows: ArrayLike, rate: float) -> np.ndarray:
    """The same for a sum of losses in [0, 1]: the smaller of Hoeffding's and Bentkus's bounds."""
    total, n_rows = np.asarray(total, float), np.asarray(n_rows, float)
    mean = np.minimum(total / np.maximum(n_rows, 1e-9), rate)
    hoeffding = np.exp(-n_rows * (special.rel_entr(mean, rate) + special.rel_entr(1 - mean, 1 - rate)))
    tail: np.ndarray = np.minimum(hoeffding, math.e * binomial_tail(np.ceil(total), n_rows, rate))
    return tail


def upper_bound(n_errors: ArrayLike, n_rows: ArrayLike, level: float) -> np.ndarray:
    """The error rate at which `binomial_tail` falls to `level` (Clopper and Pearson)."""
    n_errors, n_rows = np.asarray(n_errors, float), np.asarray(n_rows, float)
    n_right = n_rows - n_errors
    return np.where(n_right > 0, special.betaincinv(n_errors + 1, np.maximum(n_right, 1e-9), 1 - level), 1.0)


def fewest_rows(max_error: float, level: float) -> int:
    """How many accepted rows a promise takes when none of them is wrong."""
    return math.ceil(math.log(level) / math.log1p(-max_error))
