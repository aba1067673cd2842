"""Giving each feature a line of weights as it appears, and learning its scale."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.stream.calls import check_positions
from diffident.stream.positions import fill_vacancy, vacated
from diffident.table.scaling import LINEAR_RANGE
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT

# Past these many lines, new categories and words share lines by hash, and later new numbers do too.
_LINES_FOR_CATEGORIES, _OWN_LINES, _SHARED_LINES = 512, 2048, 8192
_COUNT, _BIRTH, _MEAN, _VARIANCE, _REACH, N_STATISTICS = range(6)
_WINDOW = 5000
_LEAST_SPREAD = 0.4  # of the reach: a column that is nearly always one value must not drown the others
_FARTHEST = 4.0  # in reaches; a wilder value is learned as if it lay there
_REVIEW_AT = 16
_LARGEST = 1e150  # beyond this, squares overflow
_PRESENCE = 2.0


@stored("FeatureIndex", "positions=lines n_positions=n_lines n_secret", is_stream=True)
@dataclass
class Features:
    lines: dict[int, int] = field(default_factory=dict)  # by the ids of `Row`
    n_lines: int = 0
    n_secret: dict[int, int] = field(default_factory=dict)  # by line: the rows in which it stood for a secret

    def __post_init__(self) -> None:
        self._ids: tuple[int, ...] | None = None
        self._located = np.empty(0, np.int64)

    def locate(self, ids: tuple[int, ...]) -> np.ndarray:
        """The line of each entry; -1 for a feature not met yet."""
        if ids is self._ids or ids == self._ids:
            return self._located
        is_sharing, find = self.n_lines > _OWN_LINES, self.lines.get
        lines = list(map(find, ids, itertools.repeat(-1)))
        if is_sharing:
            pairs = zip(ids, lines, strict=True)
            lines = [_shared_line(id_) if line < 0 and self._is_late(id_) else line for id_, line in pairs]
        located = np.array(lines, np.int64)
        if -1 not in lines:
            self._ids, self._located = ids, located
        return located

    def meet(self, ids: tuple[int, ...]) -> bool:
        """Make sure that every entry has a line. Return whether any is new."""
        if ids is self._ids or self.locate(ids) is self._located:
            return False
        for id_ in sorted(ids, key=lambda id_: id_ & 1):  # numbers first: the first lines get the most care
            if id_ in self.lines:
                continue
            if self._is_late(id_):
                self.n_lines = _OWN_LINES + _SHARED_LINES
            elif len(self.lines) >= _LINES_FOR_CATEGORIES or not fill_vacancy(self.lines, id_):
                self.lines[id_] = len(self.lines)
                self.n_lines = max(self.n_lines, len(self.lines))
        return True

    def count_secrets(self, ids: tuple[int, ...]) -> None:
        """`ids` have been met."""
        for id_ in ids:
            line = self.lines.get(id_, _shared_line(id_))
            self.n_secret[line] = self.n_secret.get(line, 0) + 1

    def without_rare(self, statistics: np.ndarray) -> tuple[Features, np.ndarray]:
        """Without the features that few rows had, or had only as secrets. Also return their lines, to be cleared."""
        n_rows = statistics[: self.n_lines, _COUNT].copy()
        n_rows[list(self.n_secret)] -= list(self.n_secret.values())
        rare = np.flatnonzero(n_rows < MIN_ROWS_AS_TEXT)
        return Features(vacated(self.lines, set(rare.tolist())), self.n_lines), rare

    def _is_late(self, id_: int) -> bool:
        return len(self.lines) >= (_LINES_FOR_CATEGORIES if id_ & 1 else _OWN_LINES)

    @property
    def room(self) -> int:
        """Lines to allocate; it doubles, so that arrays are seldom copied."""
        return min(1 << max(self.n_lines - 1, 7).bit_length(), _OWN_LINES + _SHARED_LINES)

    def check(self) -> None:
        check_positions(self.lines, _OWN_LINES)
        if self.n_lines not in (len(self.lines), _OWN_LINES + _SHARED_LINES):
            raise ValueError("its count of features is wrong")
        if not all(0 <= line < self.n_lines and 0 < count < 1 << 62 for line, count in self.n_secret.items()):
            raise ValueError("its counts of secrets are wrong")


def _shared_line(id_: int) -> int:
    return _OWN_LINES + (id_ >> 1) % _SHARED_LINES


def grown(array: np.ndarray, *shape: int, fill: float = 0.0) -> np.ndarray:
    """`array` padded to `shape` along its first axes; itself if it has that shape."""
    shape += array.shape[len(shape) :]
    if shape == array.shape:
        return array
    padded = np.full(shape, fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def cleared(array: np.ndarray, lines: np.ndarray, fill: float = 0.0) -> np.ndarray:
    copy = array.copy()
    copy[lines] = fill
    return copy


def without_rare_values(statistics: np.ndarray) -> np.ndarray:
    return cleared(statistics, statistics[:, _COUNT] < MIN_ROWS_AS_TEXT)


@kernel
def standardized(statistics: np.ndarray, line: int, value: float) -> float:
    """A few units around zero, as `Scaler` gives for a table."""
    spread = max(np.sqrt(statistics[line, _VARIANCE]), _LEAST_SPREAD * statistics[line, _REACH])
    if not (spread > 0 and abs(value) < _LARGEST):
        return 0.0
    z = (value - statistics[line, _MEAN]) / spread
    if abs(z) <= LINEAR_RANGE:
        return z
    return np.sign(z) * (LINEAR_RANGE + np.log1p(min(abs(z) - LINEAR_RANGE, 10.0)))


@kernel
def scale(statistics: np.ndarray, n_rows: int, lines: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each entry's amount. A missing one is 0, which stands for the mean.

    An entry that is often absent also says something by being there: it is raised by its rarity. That is
    all that a category or a word says.
    """
    out, rarities, total = np.zeros(len(lines), np.float32), np.zeros(len(lines), np.float32), 0.0
    for k in range(len(lines)):
        line = lines[k]
        if line >= 0 and statistics[line, _COUNT] and abs(values[k]) < _LARGEST:
            out[k] = standardized(statistics, line, values[k])
            rarities[k] = max(1 - statistics[line, _COUNT] / (n_rows - statistics[line, _BIRTH]), 0.0)
            total += rarities[k] * rarities[k]
    share = _PRESENCE / np.sqrt(max(total / 4, 1.0))  # a long text weighs no more than a short one
    for k in range(len(lines)):
        out[k] += share * rarities[k]
    return out


@kernel
def observe(statistics: np.ndarray, n_rows: int, line: int, value: float) -> None:
    """Learn one value of the row that follows `n_rows` others."""
    if not abs(value) < _LARGEST:
        return
    count, reach = statistics[line, _COUNT] + 1, statistics[line, _REACH]
    # Nothing can tell a wild value among the first few. If one has made nearly all the variance, start again.
    if count == _REVIEW_AT and reach * reach > 0.9 * count * statistics[line, _VARIANCE]:
        count = 1
    if count == 1:
        statistics[line, _BIRTH], statistics[line, _MEAN], statistics[line, _VARIANCE] = n_rows, value, 0.0
        reach = 0.0
    gap = value - statistics[line, _MEAN]
    if reach > 0 and count >= _REVIEW_AT:
        gap = min(max(gap, -_FARTHEST * reach), _FARTHEST * reach)
    rate = 1 / min(count, _WINDOW)
    statistics[line, _COUNT] = count
    statistics[line, _MEAN] += rate * gap
    statistics[line, _VARIANCE] = (1 - rate) * (statistics[line, _VARIANCE] + rate * gap * gap)
    statistics[line, _REACH] = max(reach * (1 - 1 / _WINDOW), abs(gap))
