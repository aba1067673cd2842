"""Quick hashes of 64-bit values, by the column that each is in."""

import numpy as np

from diffident.core.compiled import kernel


@kernel
def _scrambled(bits: np.uint64, column: int) -> np.uint64:
    """Differently in each column, so that sums over a row rarely agree."""
    mixed = bits + np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


@kernel
def hash_rows(bits: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The sum over each row. `columns` has one row for all, or one for each."""
    sums = np.empty(len(bits), np.uint64)
    for i in range(len(bits)):
        total, positions = np.uint64(0), columns[i if len(columns) > 1 else 0]
        for j in range(bits.shape[1]):
            total += _scrambled(bits[i, j], positions[j])
        sums[i] = total
    return sums


def hash_each(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit value in its column."""
    bits = np.array(values).view(np.uint64)
    return hash_rows(bits.reshape(-1, 1), np.array(columns, np.int64).reshape(-1, 1))


def sum_between(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """From each start to the next. Sums of hashes wrap around."""
    sums: np.ndarray = np.diff(np.append(values.dtype.type(0), np.cumsum(values))[starts])
    return sums
