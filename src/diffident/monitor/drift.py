"""When rows began to differ from the training rows, and when they stopped: a change-point scan over sums by period.

Every span that reaches the last period is tested, and overlapping spans of each length before it; they share the
level. The ends of a span that passes are then placed by likelihood, with the rows outside it taken to be like the
training rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from diffident.monitor.bins import BinnedColumn
from diffident.monitor.reference_profile import MATERIAL_SHARE, ReferenceProfile, likelihood_ratios

DRIFT_LEVEL = 0.001
_DECISIVE = 10.0  # twice a log likelihood ratio; chance gives as much less than once in 100
_MOST_COLUMNS = 30  # whose own spans are placed
_MOST_SPANS = 4  # for a column
_FEWEST_PERIODS, _FEWEST_ROWS = 8, 5  # to measure how much periods vary


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0)])


@dataclass
class Series:
    """Running sums of some features of the rows over the periods, and their means in training."""

    sums: np.ndarray
    sizes: np.ndarray
    before: np.ndarray
    n_before: float
    dispersion: float  # rows per independent row
    are_shares: bool = True  # or else they have a variance of 1

    def _distance(self, sums: np.ndarray, size: np.ndarray, rest: np.ndarray, n_rest: np.ndarray) -> np.ndarray:
        """Twice the log likelihood ratio of two sets of rows being unlike. The training rows join the second."""
        size, n_rest = np.maximum(size / self.dispersion, 1e-9)[..., None], n_rest[..., None] / self.dispersion
        n_rest, rest = n_rest + self.n_before, rest / self.dispersion + self.before * self.n_before
        own, others = sums / self.dispersion / size, rest / n_rest
        if self.are_shares:
            return likelihood_ratios(own, size, others, n_rest).sum(axis=-1)
        return np.sum((own - others) ** 2 / (1 / size + 1 / n_rest), axis=-1)

    def fit(self, start: np.ndarray | int, stop: np.ndarray | int, within: range) -> np.ndarray:
        """How well each span explains the periods `within`. Each change between periods has to earn its place."""
        start, stop = np.broadcast_arrays(start, stop)
        sums, size = self.sums[stop] - self.sums[start], self.sizes[stop] - self.sizes[start]
        rest = self.sums[within.stop] - self.sums[within.start] - sums
        n_rest = self.sizes[within.stop] - self.sizes[within.start] - size
        n_changes = np.add(start > within.start, stop < within.stop, dtype=int)
        return np.asarray(self._distance(sums, size, rest, n_rest) - _DECISIVE * n_changes)

    def is_made_up_for(self, periods: range) -> bool:
        """Whether the other rows lean the other way, as they do in a file that is merely sorted."""
        sums = np.array([self.sums[-1], self.sums[-1] - self.sums[periods.stop] + self.sums[periods.start]])
        sizes = self.sizes[-1] - np.array([0, self.sizes[periods.stop] - self.sizes[periods.start]])
        whole, others = self._distance(sums, sizes, 0 * sums, 0 * sizes)
        return bool(others > max(whole + _DECISIVE, special.chdtri(len(self.before), DRIFT_LEVEL)))


@dataclass
class Span:
    periods: range
    within: range  # the periods that it was found among
    series: list[Series]
    columns: list[BinnedColumn] = field(default_factory=list)

    def fit(self, start: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        return np.sum([each.fit(start, stop, self.within) for each in self.series], axis=0)

    def placed(self) -> Span:
        """With each end moved in turn to its likeliest place."""
        start, stop = self.periods.start, self.periods.stop
        for _ in range(2):
            start = self.within.start + int(self.fit(np.arange(self.within.start, stop), stop).argmax())
            stop = start + 1 + int(self.fit(start, np.arange(start, self.within.stop) + 1).argmax())
        return replace(self, periods=range(start, stop))

    def allows(self, periods: range) -> bool:
        """Whether these periods would explain it about as well."""
        if periods.start < self.within.start or periods.stop > self.within.stop:
            return False
        return bool(self.fit(periods.start, periods.stop) > self.fit(self.periods.start, self.periods.stop) - _DECISIVE)


def _candidates(within: range) -> np.ndarray:
    """Starts, then stops."""
    n_periods = len(within)
    pairs = {(start, n_periods) for start in range(n_periods)}
    for length in (2**power for power in range(n_periods.bit_length())):
        pairs |= {(start, start + length) for start in range(0, n_periods - length + 1, max(length // 2, 1))}
    return np.asarray(within.start + np.array(sorted(pairs)).T)


def _dispersion(sums: np.ndarray, sizes: np.ndarray, variances: np.ndarray, degrees: int) -> float:
    """How much more neighbouring periods differ than independent rows would. A median passes over the changes."""
    if len(sizes) <= _FEWEST_PERIODS or np.median(sizes) < _FEWEST_ROWS or not variances.any():
        return 1.0
    steps = np.diff(sums[:, variances > 0] / sizes[:, None], axis=0) ** 2 / variances[variances > 0]
    steps = steps.mean(axis=1) / (1 / sizes[1:] + 1 / sizes[:-1])
    return max(float(np.median(steps) * degrees / special.chdtri(degrees, 0.5)), 1.0)


class ColumnScan:
    """`counts` are periods by the bins of `columns`, of which the last is the model's answer."""

    def __init__(
        self,
        reference: ReferenceProfile,
        columns: list[BinnedColumn],
        counts: np.ndarray,
        sizes: np.ndarray,
        design_effect: float,
    ) -> None:
        self.reference, self.counts, self.sizes, self.design_effect = reference, counts, sizes, design_effect
        self.answer, self.all = columns[-1], range(len(sizes))
        self.columns = columns if counts[:, self.answer.bins].any() else columns[:-1]
        self.n_candidates, self.running_counts = _candidates(self.all).shape[1], _running(counts)

    def spans(self) -> list[Span]:
        """In order of their start. Columns that moved together share a span."""
        moved = self._moved(self.columns, self.all, self.design_effect)
        own = [span for column, _ in moved[:_MOST_COLUMNS] for span in self._spans_of(column)]
        # The answers follow the inputs, so they place a span only where no input does.
        own.sort(key=lambda s: (s.columns[0] is self.answer, -s.fit(s.periods.start, s.periods.stop)))
        joined: list[Span] = []
        for span in own:
            if together := next((each for each in joined if self._belongs(span, each)), None):
                if all(span.columns[0] is not column for column in together.columns):
                    together.columns += span.columns
                    together.series += span.series if span.allows(together.periods) else []
            else:
                joined.append(span)
        for span in joined if len(moved) > _MOST_COLUMNS else []:
            rest = [column for column, _ in moved[_MOST_COLUMNS:]]
            span.columns += [column for column, _ in self._moved(rest, span.periods, self.design_effect, is_whole=True)]
        return sorted((span.placed() for span in joined), key=lambda span: span.periods.start)

    def _belongs(self, span: Span, other: Span) -> bool:
        overlaps = max(span.periods.start, other.periods.start) < min(span.periods.stop, other.periods.stop)
        return overlaps and (span.columns[0] is self.answer or span.allows(other.periods))

    def _spans_of(self, column: BinnedColumn) -> Iterator[Span]:
        """The clearest span, then those of the periods on either side of it."""
        counts, n_before = self.counts[:, column.bins], self.reference.n_rows
        shares = counts.sum(axis=0) / self.sizes.sum()
        variances = shares * (1 - shares)
        dispersion = max(
            _dispersion(counts, self.sizes, variances, max(np.sum(variances > 0) - 1, 1)), self.design_effect
        )
        before = self.reference.counts[column.bins] / n_before
        series = Series(self.running_counts[:, column.bins], _running(self.sizes), before, n_before, dispersion)
        left, n_found = [self.all], 0
        while left and n_found < _MOST_SPANS:
            within = left.pop()
            for _, passed in self._moved([column], within, dispersion) if within else []:
                best = passed[:, series.fit(passed[0], passed[1], within).argmax()]
                span = Span(range(*best), within, [series], [column]).placed()
                left += [range(within.start, span.periods.start), range(span.periods.stop, within.stop)]
                n_found += 1
                yield span

    def _moved(
        self, columns: list[BinnedColumn], within: range, dispersion: float, *, is_whole: bool = False
    ) -> list[tuple[BinnedColumn, np.ndarray]]:
        """The columns that moved beyond chance and by enough to matter, the clearest first, and in which spans."""
        spans = np.array([[within.start], [within.stop]]) if is_whole else _candidates(within)
        n_rows = np.diff(_running(self.sizes)[spans], axis=0)[0]
        n_before, found = self.reference.n_rows, []
        for column in columns:
            before = column.with_runs(self.reference.counts[column.bins]) / n_before
            running = column.with_runs(self.running_counts[:, column.bins])
            now = (running[spans[1]] - running[spans[0]]) / n_rows[:, None]
            at, bins = np.nonzero(np.abs(now - before) >= MATERIAL_SHARE)
            ratios = likelihood_ratios(now[at, bins], n_rows[at] / dispersion, before[bins], n_before)
            level = DRIFT_LEVEL / (self.n_candidates * len(self.columns) * max(len(before), 1))
            if (is_sure := ratios > special.chdtri(1, level)).any():
                found.append((ratios.max(), column, spans[:, np.unique(at[is_sure])]))
        return [each[1:] for each in sorted(found, key=lambda each: -each[0])]


def likeliest_span(
    sums: np.ndarray, sizes: np.ndarray, n_before: int, design_effect: float, has_moved: Callable[[range, int], bool]
) -> Span | None:
    """For features with a mean of 0 and a variance of 1 in training. `has_moved` tests one of so many candidates."""
    within, n_features = range(len(sizes)), sums.shape[1]
    dispersion = max(_dispersion(sums, sizes, np.ones(n_features), n_features), design_effect)
    series = Series(_running(sums), _running(sizes), np.zeros(n_features), n_before, dispersion, are_shares=False)
    starts, stops = _candidates(within)
    best = series.fit(starts, stops, within).argmax()
    span = Span(range(starts[best], stops[best]), within, [series]).placed()
    return span if has_moved(span.periods, len(starts)) else None


class Rise(NamedTuple):
    period: int
    n_labelled: int
    error: float
    error_before: float


def error_rise(errors: np.ndarray, sizes: np.ndarray, dispersions: np.ndarray, design_effect: float) -> Rise | None:
    """The period from which labelled rows do worse than those before, beyond chance.

    `dispersions` bound the variance over the mean, for the errors from each period on.
    """
    periods = np.flatnonzero(sizes)
    errors, sizes, dispersions = errors[periods], sizes[periods], dispersions[periods]
    if len(periods) < 2 or not (mean := errors.sum() / sizes.sum()):
        return None
    early, n_early = np.cumsum(errors)[:-1], np.cumsum(sizes)[:-1]
    late, n_late = np.maximum(errors.sum() - early, 0), sizes.sum() - n_early
    deviances = 2 * (special.rel_entr(early, mean * n_early) + special.rel_entr(late, mean * n_late))
    at = int(np.argmax(deviances * (late > mean * n_late)))
    between = _dispersion(errors[:, None], sizes, np.array([mean]), 1)
    dispersion = max(design_effect * max(dispersions[0], dispersions[at + 1]), between)
    if late[at] <= mean * n_late[at] or deviances[at] / dispersion < special.chdtri(1, DRIFT_LEVEL / len(periods)):
        return None
    return Rise(int(periods[at + 1]), round(n_late[at]), float(late[at] / n_late[at]), float(early[at] / n_early[at]))
