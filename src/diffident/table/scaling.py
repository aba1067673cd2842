"""Bringing numbers of any size to a few units around zero."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.rounding import rounded

# Values keep their spacing up to this many scales from the centre, and are compressed beyond.
LINEAR_RANGE = 3.0
FARTHEST = 100.0
_LARGEST = 1e300  # some tools mark a gap with the largest float, whose differences would overflow


@kernel
def _scale(
    block: np.ndarray, columns: np.ndarray, centers: np.ndarray, scales: np.ndarray, gaps: np.ndarray, out: np.ndarray
) -> None:
    n_scaled, is_in_order = len(columns), True
    for j in range(n_scaled):
        is_in_order &= columns[j] == j
    for i in range(len(block)):
        given, scaled, n_usual = block[i], out[i], 0
        if is_in_order:  # with no look-up and no branch, these loops vectorise
            for j in range(n_scaled):
                scaled[j] = (given[j] - centers[j]) / scales[j]
        else:
            for j in range(n_scaled):
                scaled[j] = (given[np.uint32(columns[j])] - centers[j]) / scales[j]
        for j in range(n_scaled):
            n_usual += abs(scaled[j]) < LINEAR_RANGE
        for j in range(n_scaled if n_usual < n_scaled else 0):
            if not abs(scaled[j]) < LINEAR_RANGE:
                z = (given[columns[j]] - centers[j]) / scales[j]
                if abs(z) > LINEAR_RANGE:
                    size = LINEAR_RANGE + np.log(1 + min(abs(z) - LINEAR_RANGE, FARTHEST))
                    z = size if z > 0 else -size
                scaled[j] = z if z == z else 0.0
        for j in range(len(gaps)):
            is_usual = abs(block[i, columns[gaps[j]]] - centers[gaps[j]]) / scales[gaps[j]] < FARTHEST
            out[i, n_scaled + j] = 0.0 if is_usual else 2.0


@stored("Scaler", "columns centers scales gaps n_many_valued")
@dataclass
class Scaler:
    """Output columns: numbers with many values, numbers with two, then flags.

    A flag marks a value that is missing or wild, such as the code 99999, in a column that had one.
    """

    columns: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    gaps: np.ndarray  # positions in `columns`
    n_many_valued: int

    @classmethod
    def fit(
        cls, sample: np.ndarray, lowest: np.ndarray, highest: np.ndarray, has_gaps: np.ndarray, keep_constant: bool
    ) -> Scaler:
        """Fit to a sample of rows. The other arguments describe every row, so rare values count."""
        ordered = np.array(sample.T, order="C")
        ordered[np.isinf(ordered)] = np.nan
        np.clip(ordered, -_LARGEST, _LARGEST, out=ordered).sort(axis=1)
        lowest, highest = (np.where(np.isinf(end), end, np.clip(end, -_LARGEST, _LARGEST)) for end in (lowest, highest))
        last = np.maximum((ordered == ordered).sum(axis=1) - 1, 0)

        def span(tail: float) -> tuple[np.ndarray, np.ndarray]:
            n_trimmed = np.minimum(np.ceil(tail * last).astype(int), last // 4)
            each = np.arange(len(ordered))
            return ordered[each, n_trimmed], ordered[each, last - n_trimmed]

        (low, high), (inner_low, inner_high) = span(0.005), span(0.05)
        # A long tail or a code such as 99999 must not flatten the bulk of the column.
        reach = np.where(inner_high > inner_low, 3 * (inner_high - inner_low), np.inf)
        low, high = np.maximum(low, inner_low - reach), np.minimum(high, inner_high + reach)
        nearly_constant = ~(high > low)
        low, high = np.where(nearly_constant, lowest, low), np.where(nearly_constant, highest, high)
        two_valued = ~((ordered > lowest[:, None]) & (ordered < highest[:, None])).any(axis=1)

        # In units of the span, so that squares of huge or tiny values stay finite.
        varies = highest > lowest
        low = np.where(np.isfinite(low), low, 0.0)
        width = np.where(varies, high - low, np.maximum(np.abs(low), 1.0))
        ordered -= low[:, None]
        with np.errstate(over="ignore"):
            ordered /= width[:, None]
        np.clip(ordered, 0, 1, out=ordered)
        np.nan_to_num(ordered, copy=False)
        mean = ordered.sum(axis=1) / (last + 1)
        variance = np.einsum("ij,ij->i", ordered, ordered) / (last + 1) - mean**2
        # The floor keeps a column that is nearly always one value from drowning the others.
        spread = np.where(two_valued, 0.5, np.sqrt(np.maximum(variance, 0.25**2)))

        many_valued = np.flatnonzero(varies & ~two_valued)
        is_read = varies | keep_constant | (has_gaps & np.isfinite(lowest))
        columns = np.concatenate([many_valued, np.flatnonzero(is_read & two_valued)])
        centers, scales = rounded([low + mean * width, spread * width], spread * width / 32)
        with np.errstate(over="ignore"):
            has_wild = np.maximum(highest - centers, centers - lowest) >= FARTHEST * scales
        gaps = np.flatnonzero((has_gaps | has_wild)[columns])
        return cls(columns, centers[columns], scales[columns], gaps, len(many_valued))

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.gaps)

    @cached_property
    def _n_columns_read(self) -> float:
        """Infinite if the arrays do not fit each other. The kernel trusts its indices, and they may be from a file."""
        sizes_fit = len(self.columns) == len(self.centers) == len(self.scales)
        if not sizes_fit or np.any(self.gaps.astype(np.uint64) >= len(self.columns)):
            return np.inf
        return float(self.columns.astype(np.uint64).max()) + 1 if len(self.columns) else 0

    def scale(self, block: np.ndarray, out: np.ndarray) -> None:
        """Write a block of floats into the first columns of `out`."""
        if block.shape[1] < self._n_columns_read:
            raise ValueError("The scaler does not fit the columns: the model is damaged.")
        _scale(block, self.columns, self.centers, self.scales, self.gaps, out)
