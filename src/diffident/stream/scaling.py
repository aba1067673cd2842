"""Learning the scale of each feature as rows come."""

import numpy as np

from diffident.core.compiled import kernel
from diffident.table.scaling import LINEAR_RANGE
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

_COUNT, _BIRTH, _MEAN, _VARIANCE, _REACH, N_STATISTICS = range(6)
_WINDOW = 5000
_LEAST_SPREAD = 0.4  # of the reach: a column that is nearly always one value must not drown the others
_FARTHEST = 4.0  # in reaches; a wilder value is learned as if it lay there
_REVIEW_AT = 16
_LARGEST = 1e150  # beyond this, squares overflow
_PRESENCE = 2.0


def grown(array: np.ndarray, *shape: int, fill: float = 0.0) -> np.ndarray:
    """`array` padded to `shape` along its first axes; itself if it has that shape."""
    shape += array.shape[len(shape) :]
    if shape == array.shape:
        return array
    padded = np.full(shape, fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def cleared(array: np.ndarray, positions: np.ndarray, fill: float = 0.0) -> np.ndarray:
    copy = array.copy()
    copy[positions] = fill
    return copy


def n_values(statistics: np.ndarray) -> np.ndarray:
    return statistics[:, _COUNT].copy()


def without_rare_values(statistics: np.ndarray) -> np.ndarray:
    return cleared(statistics, statistics[:, _COUNT] < MIN_ROWS_AS_TEXT)


@kernel
def standardized(statistics: np.ndarray, position: int, value: float) -> float:
    """A few units around zero, as `Scaler` gives for a table."""
    spread = max(np.sqrt(statistics[position, _VARIANCE]), _LEAST_SPREAD * statistics[position, _REACH])
    if not (spread > 0 and abs(value) < _LARGEST):
        return 0.0
    z: float = (value - statistics[position, _MEAN]) / spread
    if abs(z) <= LINEAR_RANGE:
        return z
    return float(np.sign(z) * (LINEAR_RANGE + np.log1p(min(abs(z) - LINEAR_RANGE, 10.0))))


@kernel
def scale(statistics: np.ndarray, n_rows: int, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each entry's amount. A missing one is 0, which stands for the mean.

    An entry that is often absent also says something by being there: it is raised by its rarity. That is
    all that a category or a word says.
    """
    out, rarities, total = np.zeros(len(positions), np.float32), np.zeros(len(positions), np.float32), 0.0
    for k in range(len(positions)):
        position = positions[k]
        if position >= 0 and statistics[position, _COUNT] and abs(values[k]) < _LARGEST:
            out[k] = standardized(statistics, position, values[k])
            rarities[k] = max(1 - statistics[position, _COUNT] / (n_rows - statistics[position, _BIRTH]), 0.0)
            total += rarities[k] * rarities[k]
    share = _PRESENCE / np.sqrt(max(total / 4, 1.0))  # a long text weighs no more than a short one
    for k in range(len(positions)):
        out[k] += share * rarities[k]
    return out


@kernel
def observe(statistics: np.ndarray, n_rows: int, position: int, value: float) -> None:
    """Learn one value of the row that follows `n_rows` others."""
    if not abs(value) < _LARGEST:
        return
    count, reach = statistics[position, _COUNT] + 1, statistics[position, _REACH]
    # Nothing can tell a wild value among the first few. If one has made nearly all the variance, start again.
    if count == _REVIEW_AT and reach * reach > 0.9 * count * statistics[position, _VARIANCE]:
        count = 1
    if count == 1:
        statistics[position, _BIRTH], statistics[position, _MEAN], statistics[position, _VARIANCE] = n_rows, value, 0.0
        reach = 0.0
    gap = value - statistics[position, _MEAN]
    if reach > 0 and count >= _REVIEW_AT:
        gap = min(max(gap, -_FARTHEST * reach), _FARTHEST * reach)
    rate = 1 / min(count, _WINDOW)
    statistics[position, _COUNT] = count
    statistics[position, _MEAN] += rate * gap
    statistics[position, _VARIANCE] = (1 - rate) * (statistics[position, _VARIANCE] + rate * gap * gap)
    statistics[position, _REACH] = max(reach * (1 - 1 / _WINDOW), abs(gap))
