"""exp, log and max in double precision, for loops over classes. Unlike the C library's, they vectorise."""

import math

import numpy as np

from diffident.core.compiled import ordered_kernel

_LN2 = math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the lowest bits
_EXP_TERMS = tuple(1 / math.factorial(n) for n in range(11, -1, -1))
_LOG_TERMS = tuple(2 / n for n in range(17, 0, -2))
_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@ordered_kernel
def exp(x: float) -> float:
    """For x up to 700, to 13 digits. Below -700 it gives exp(-700).

    exp(x) = 2 ** k * exp(x - k * log(2)), with k the whole number that leaves least to the series.
    """
    x = -700.0 if x < -700.0 else x
    shifted = np.float64(x / _LN2 + _ROUNDER)
    rest, series = x - (shifted - _ROUNDER) * _LN2, 0.0
    for term in _EXP_TERMS:
        series = series * rest + term
    return series * np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)


@ordered_kernel
def log(x: float) -> float:
    """For finite x from 1e-300 up, to 14 digits.

    log(x) = k * log(2) + 2 * atanh((m - 1) / (m + 1)), with x = 2 ** k * m and m within a factor sqrt(2) of 1.
    """
    bits = np.float64(x).view(np.int64)
    k = (bits - _BITS_OF_ROOT_HALF) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    ratio, series = (m - 1) / (m + 1), 0.0
    for term in _LOG_TERMS:
        series = series * (ratio * ratio) + term
    return np.int32(k) * _LN2 + ratio * series


@ordered_kernel
def largest(values: np.ndarray) -> float:
    """The maximum, found among whole numbers that sort as the floats do: a maximum of floats does not vectorise."""
    best = _flip_negative(np.float64(-np.inf).view(np.int64))
    for j in range(len(values)):
        best = max(best, _flip_negative(np.float64(values[j]).view(np.int64)))
    return np.int64(_flip_negative(best)).view(np.float64)


@ordered_kernel
def _flip_negative(bits: np.int64) -> np.int64:
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)
