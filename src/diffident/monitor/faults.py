"""Columns whose values no reweighting of the training rows would give: gone empty, stuck, or in other units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from diffident.monitor.bins import BinnedColumn, read_columns
from diffident.monitor.reference_profile import ReferenceProfile, are_unlike
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, NUMBER, TEXT
from diffident.table.source import Table

EMPTY = "has gone empty"
UNKNOWN = "has values unlike those in training"
STUCK = "is stuck at or near one value"
CONFINED = "keeps to a small part of its range"
RESCALED = "seems to be in other units"

_LEVEL = 0.001
_RISE, _PLAIN_RISE = 1.5, 4.0  # factors: beyond a mild change in the mix of rows, and beyond a strong one
_ALL = 0.995
_MOST_LEFT = 0.1  # of the other values, where a column is stuck
# So many scales from the centre, and the share of training rows taken to lie beyond.
_FAR = {16.0: 0.002, 4.0: 0.02, 2.5: 0.04}
_NARROW, _LESS_NARROW = 0.05, 0.25  # of the distance between the first cut and the last
_POINTS = 500


class Scaling(NamedTuple):
    center: float
    scale: float  # at least a quarter of the span of the bulk of the training rows
    has_many_values: bool


@dataclass
class ColumnProfile:
    """What is known of one column's training rows."""

    column: BinnedColumn
    shares: np.ndarray  # of its bins
    n_rows: int
    scaling: Scaling | None = None

    @property
    def cumulative(self) -> np.ndarray:
        """Among the numbers, the share up to each cut."""
        return np.asarray(np.cumsum(self.shares[:-2]) / max(self.shares[:-1].sum(), 1e-12))

    def draw(self, quantiles: np.ndarray) -> np.ndarray | None:
        """Values like those of training, or None where the bins do not show what they were."""
        cuts, texts = self.column.cuts, self.column.texts
        if self.column.kind == CATEGORY and (known := self.shares[:-1]).any():
            values = np.array([text or None for text in texts], object)
            return values[np.searchsorted(np.cumsum(known)[:-1] / known.sum(), quantiles)]
        if self.column.kind != NUMBER or len(cuts) < (1 if self.scaling else 2):
            return None
        center, scale, has_many_values = self.scaling or (0, 0, False)
        below, above = 2 * np.diff(cuts)[[0, -1]] if len(cuts) > 1 else (scale, scale)
        if len(cuts) == 1 and has_many_values and self.cumulative[0] > 0.75:  # mostly one value: the rest fill the span
            above = 3 * scale
        is_never_negative = cuts[0] >= 0 and (len(cuts) > 1 or center - cuts[0] > 0.1 * scale)
        ends = max(cuts[0] - below, 0 if is_never_negative else -np.inf), cuts[-1] + above
        values = np.interp(quantiles, [0, *self.cumulative, 1], [ends[0], *cuts, ends[1]])
        return np.asarray(np.ceil(values) if np.all(cuts == np.floor(cuts)) else values)


class Fault(NamedTuple):
    profile: ColumnProfile
    kind: str
    rows: np.ndarray
    chance: float  # that such a row's value is at fault, and not one that training had too
    values: np.ndarray | None  # the numbers that they hold
    searched: np.ndarray  # the rows that it was found among
    is_plain: bool

    @property
    def could_be_real(self) -> np.ndarray | bool:
        """Whether each value is one that training had, so that the rows themselves may have changed."""
        if self.values is None or not (scaling := self.profile.scaling):
            return self.kind not in (EMPTY, UNKNOWN)
        return np.asarray(np.abs(self.values - scaling.center) <= min(_FAR) * scaling.scale)


class FaultSummary(TypedDict):
    column: str
    fault: str
    share: float


class _Sign(NamedTuple):
    kind: str
    rows: np.ndarray  # a mask
    usual: float  # the share that such rows would have with no fault
    is_plain: bool  # or else a strong change in the mix of rows could give it too

    @property
    def chance(self) -> float:
        share = self.rows.mean()
        return float(np.clip((share - self.usual) / (1 - self.usual) / share, 0, 1))


@dataclass
class _Search:
    """In some rows of one column."""

    profile: ColumnProfile
    n_independent: float
    level: float

    def _is_more(self, now: float, usual: float, n_tests: int = 1) -> bool:
        sizes = np.array([self.profile.n_rows, self.n_independent])
        return now > usual and bool(are_unlike(np.array([[usual], [now]]), sizes, self.level / n_tests)[0])

    def _risen(self, kind: str, rows: np.ndarray, usual: float) -> Iterator[_Sign]:
        share = float(rows.mean())
        if (share > _RISE * usual and self._is_more(share, usual)) or self._is_nearly_all(share, usual):
            yield _Sign(kind, rows, usual, share > min(_PLAIN_RISE * usual, _ALL))

    def _is_nearly_all(self, share: float, usual: float) -> bool:
        return 1 - share < _MOST_LEFT * (1 - usual) and self._is_more(share, usual)

    def of_words(self, is_empty: np.ndarray) -> Iterator[_Sign]:
        yield from self._risen(EMPTY, is_empty, 1 - self.profile.shares.max(initial=0))

    def of_categories(self, is_empty: np.ndarray, bins: np.ndarray) -> Iterator[_Sign]:
        shares, texts = self.profile.shares, self.profile.column.texts
        yield from self._risen(EMPTY, is_empty, shares[texts.index("")] if "" in texts else shares.min())
        yield from self._risen(UNKNOWN, ~is_empty & (bins == len(texts)), shares[-1])
        commonest = np.bincount(bins).argmax()
        if self._is_nearly_all(share := float(np.mean(rows := ~is_empty & (bins == commonest))), shares[commonest]):
            yield _Sign(STUCK, rows, shares[commonest], share > _ALL)

    def of_numbers(self, values: np.ndarray) -> Iterator[_Sign]:
        is_finite, scaling = np.isfinite(values), self.profile.scaling
        yield from self._risen(EMPTY, ~is_finite, self.profile.shares[-1])
        if not is_finite.any():
            return
        ordered = np.sort(values[is_finite])
        if factor := self._factor(ordered):
            yield _Sign(RESCALED, is_finite, 0.0, not 1 / _PLAIN_RISE < factor < _PLAIN_RISE)
        if scaling:
            distances = np.abs(values - scaling.center) / scaling.scale
            far = [sign for reach, usual in _FAR.items() for sign in self._risen(UNKNOWN, distances > reach, usual)]
            if far:
                best = max(far, key=lambda sign: sign.rows.mean() - sign.usual)
                yield best._replace(is_plain=any(sign.is_plain for sign in far))
        if len(self.profile.column.cuts) and self.profile.shares[:-1].any():
            yield from self._piled(values, ordered)

    def _factor(self, ordered: np.ndarray) -> float | None:
        """If the numbers are unlike those of training, but like them after dividing by some factor."""
        cuts, cumulative = self.profile.column.cuts, self.profile.cumulative

        def misfits(factors: np.ndarray) -> np.ndarray:
            shares = ordered.searchsorted(factors[:, None] * cuts, "right") / len(ordered)
            return np.asarray(np.abs(shares - cumulative).max(axis=1))

        by_chance = 0.01 + np.sqrt(1 / self.n_independent + 1 / self.profile.n_rows)
        if len(cuts) < 3 or misfits(np.ones(1))[0] < max(2.5 * by_chance, 0.08) or by_chance > 0.1:
            return None
        factor = np.median(np.abs(np.quantile(ordered, cumulative.clip(0, 1)))) / np.median(np.abs(cuts))
        factors = factor * np.exp(np.linspace(-0.7, 0.7, 141))
        best = factors[(left := misfits(factors)).argmin()]
        return float(best) if left.min() < 1.2 * by_chance and not 1 / _RISE < best < _RISE else None

    def _piled(self, values: np.ndarray, ordered: np.ndarray) -> Iterator[_Sign]:
        """Nearly all in one range or at one value; or a peak, where a change in the mix of rows gives a slope."""
        cuts, scaling = self.profile.column.cuts, self.profile.scaling
        before = self.profile.shares[:-1] / self.profile.shares[:-1].sum()
        now = np.diff([0, *ordered.searchsorted(cuts, "right"), len(ordered)]) / len(ordered)
        points = ordered[:: len(ordered) // _POINTS + 1]
        spread = cuts[-1] - cuts[0] or (2 * scaling.scale if scaling else 0)
        for width in (_NARROW, _LESS_NARROW):
            stops = points.searchsorted(points + width * spread, "right")
            start = int(np.argmax(stops - np.arange(len(points))))
            low, high = points[start], points[stops[start] - 1]
            first, last = cuts.searchsorted([low, high])
            share, touched = (stops[start] - start) / len(points), slice(first, last + 1)
            if width == _NARROW and self._is_nearly_all(share, before[touched].max()):
                yield _Sign(STUCK, np.isfinite(values), 0.0, share > min(_PLAIN_RISE * before[touched].sum(), _ALL))
            if len(cuts) >= 4 and before[touched].sum() < 0.4:
                beside = [at for at in (first - 1, last + 1) if 0 <= at < len(now)]
                usual = before[touched].sum() * np.max(now[beside] / (before[beside] + 1e-12))
                excess = now[touched].sum() - usual
                # At either end a slope looks like a peak, and the range beside is only a sample too.
                is_peak = excess > usual * (0.3 if len(beside) == 2 else 1.5) and share > 0.7 * excess
                is_peak = is_peak and self._is_more(usual + 0.7 * excess, usual)
                if is_peak and self._is_more(now[touched].sum(), before[touched].sum(), len(now)):
                    is_plain = share > _PLAIN_RISE * before[touched].sum()
                    yield _Sign(STUCK, (values >= low) & (values <= high), max(share - excess, 0), is_plain)
        if self._is_nearly_all(now.max(), before[now.argmax()]):
            yield _Sign(CONFINED, np.isfinite(values), 0.0, now.max() > _ALL)


def find_faults(
    table: Table,
    layout: Layout,
    reference: ReferenceProfile,
    members: sparse.csr_array,
    scalings: dict[int, Scaling],
    drifted: dict[str, list[np.ndarray]],
    design_effect: float,
) -> list[Fault]:
    """`scalings` are by position. `drifted` has, by name, masks of the rows in which a column is searched apart."""
    every = reference.columns(layout)  # the last is the answer
    columns, found = every[:-1] if layout.kinds else [], []
    for column, given in zip(columns, read_columns(table, layout, [each.position for each in columns]), strict=False):
        shares = reference.counts[column.bins] / reference.n_rows
        profile = ColumnProfile(column, shares, reference.n_rows, scalings.get(column.position))
        if column.kind != NUMBER:
            codes, texts = table.texts(int(layout.locate(table)[column.position]))
            is_empty = np.array([not text for text in texts])[codes]
        masks = drifted.get(column.name, [])
        for mask in [*masks, ~np.any([np.zeros(table.n_rows, bool), *masks], axis=0)]:
            if not len(rows := np.flatnonzero(mask)):
                continue
            search = _Search(profile, max(len(rows) / design_effect, 1), _LEVEL / len(columns))
            if column.kind == NUMBER:
                signs = list(search.of_numbers(given[rows]))
            elif column.kind == TEXT:
                signs = list(search.of_words(is_empty[rows]))
            else:
                signs = list(search.of_categories(is_empty[rows], members[rows, column.bins].indices))
            is_open = np.ones(len(rows), bool)
            is_plain = any(sign.is_plain for sign in signs)
            for sign in signs:
                if len(at := rows[sign.rows & is_open]):
                    values = given[at] if column.kind == NUMBER else None
                    found.append(Fault(profile, sign.kind, at, sign.chance, values, rows, is_plain))
                is_open &= ~sign.rows

    # A fault moves its own column, and the answers. A change in the mix of rows moves the columns that go with it too.
    faulty = {fault.profile.column.name for fault in found} | {every[-1].name}

    def has_mix_changed(rows: np.ndarray) -> bool:
        moves = reference.moves(members[rows].sum(axis=0), len(rows))
        shifts = reference.shifts(every, moves, max(len(rows) / design_effect, 1), _LEVEL)
        return any(shift["column"] not in faulty for shift in shifts)

    return [fault for fault in found if fault.is_plain or not has_mix_changed(fault.searched)]


def summarize_faults(faults: list[Fault], n_rows: int) -> list[FaultSummary]:
    """One to a column, by its commonest fault; the widest first."""
    found: dict[str, FaultSummary] = {}
    for fault in sorted(faults, key=lambda fault: -fault.chance * len(fault.rows)):
        name = fault.profile.column.name
        found.setdefault(name, {"column": name, "fault": fault.kind, "share": 0.0})
        found[name]["share"] += fault.chance * len(fault.rows) / n_rows
    return list(found.values())


def repaired(table: Table, layout: Layout, faults: list[Fault]) -> Table | None:
    """With values like those of training in place of the suspect ones, or None if some column has none to draw.

    Numbers keep their order, which undoes a change of units. Ties, and all else, are drawn at random.
    """
    rng, positions = np.random.default_rng(0), layout.locate(table)
    columns: dict[int, np.ndarray] = {}
    for fault in faults:
        keys = np.zeros(len(fault.rows)) if fault.values is None or fault.kind == EMPTY else fault.values
        ranks = np.argsort(np.lexsort([rng.random(len(keys)), keys]))
        if (drawn := fault.profile.draw((ranks + rng.random(len(keys))) / len(keys))) is None:
            return None
        if (position := int(positions[fault.profile.column.position])) not in columns:
            if drawn.dtype == object:
                codes, texts = table.texts(position)
                columns[position] = np.array([text or None for text in texts], object)[codes]
            else:
                columns[position] = np.array(table.numbers(position))
        columns[position][fault.rows] = drawn
    return Table(_with_columns(table, columns))


def _with_columns(table: Table, columns: dict[int, np.ndarray]) -> object:
    if table.frame is None:
        matrix = Table(table.as_given()).matrix
        are_numbers = matrix.dtype.kind in "biuf" and all(values.dtype != object for values in columns.values())
        matrix = matrix.astype(np.float64 if are_numbers else object)
        for position, values in columns.items():
            matrix[:, position] = values
        return matrix
    frame = nw.from_native(table.as_given(), eager_only=True)
    for position, values in columns.items():
        name, dtype = frame.columns[position], nw.String if values.dtype == object else nw.Float64
        series = nw.new_series(name, values.tolist(), dtype, backend=frame.implementation)
        is_coded = values.dtype == object and table.is_categorical(position)
        frame = frame.with_columns(series.cast(nw.Categorical) if is_coded else series)
    return frame.to_native()
