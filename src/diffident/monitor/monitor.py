"""Everything that an audit keeps of the rows that pass through it: sums, and samples of a fixed size."""

from dataclasses import replace
from typing import TypedDict

import numpy as np
from scipy import sparse

from diffident.monitor.drift import DRIFT_LEVEL, ColumnScan, Span, error_rise, likeliest_span
from diffident.monitor.estimate import (
    ERRORS,
    LABELLED,
    ROWS,
    SQUARED_RESIDUALS,
    UNCERTAINTY,
    Drift,
    Estimate,
    PerformanceEstimator,
    Sums,
)
from diffident.monitor.faults import Fault, find_faults, summarize_faults
from diffident.monitor.harm import Harm, Prober
from diffident.monitor.observed import Observed, Reservoir
from diffident.monitor.periods import Blocks, Periods, Timeline
from diffident.monitor.reference_profile import DiffuseTest
from diffident.table.source import Table

_CELLS_PER_STEP = 2_000_000
_ROWS_PER_PERIOD = 30


def sample_size(n_columns: int) -> int:
    return int(np.clip(2_000_000 // n_columns, 5_000, 50_000))


def _totals(timeline: Timeline) -> np.ndarray:
    """Periods, by handed off or accepted, by SUMS."""
    return np.array([Sums.of(flat).bins.sum(axis=1) for flat in timeline.sums])


class ErrorRise(TypedDict):
    start: str | int
    n_labelled: int
    error: float
    error_before: float


class Monitor:
    """Call `estimate` after the last `add`, and before the other methods."""

    def __init__(self, estimator: PerformanceEstimator, prober: Prober) -> None:
        self.estimator, self.prober = estimator, prober
        self.periods, self.blocks = Periods(), Blocks()
        self.sample = Reservoir(sample_size(estimator.layout.n_columns))
        self.rng = np.random.default_rng(0)
        self._total: np.ndarray | float = 0.0
        self._harm: Harm | None = None

    def add(self, batch: Observed, time: tuple[Table, int] | None = None) -> None:
        """`time` is a table of the same rows, and the position of their time in it."""
        batch.times = self.periods.times(*time) if time else None
        self.sample.offer(batch, self.rng.random(batch.n_rows))
        keys = self.blocks.keys(batch.positions) if batch.times is None else self.periods.keys(batch.times)
        kept, reference = (self.periods if time else self.blocks).sums, self.estimator.reference
        step = _CELLS_PER_STEP // (len(reference.bins.positions) + 10 if reference else 10)
        for rows in np.array_split(np.arange(batch.n_rows), batch.n_rows // step + 1):
            distinct, codes = np.unique(keys[rows], return_inverse=True)
            sums = self.estimator.sums(part := batch.take(rows), codes, len(distinct))
            # Summed in row order, since rounding sways the draws of a band and must not depend on the periods.
            bins = self.estimator.bins(part, 0 * codes, 1)[0]
            self._total += np.append(bins, sums[:, len(bins) :].sum(axis=0))
            for key, each in zip(distinct.tolist(), sums, strict=True):
                kept[key] = kept.get(key, 0) + each

    def estimate(self) -> Estimate:
        sample = self.sample.rows
        assert sample
        estimator, members = self.estimator, None
        estimator.design_effect = sample.design_effect(estimator.layout, self.sample.n_offered, by_group=False)
        if reference := estimator.reference:
            members = reference.members(sample.table, estimator.layout, sample.own_answers)
            estimator.diffuse = DiffuseTest.of(members, reference.counts / reference.n_rows)
        shown = None
        if sample.times is None:
            self._scanned = self.blocks.timeline(sample.positions)
        else:
            shown, self._scanned = self.periods.timelines(
                _ROWS_PER_PERIOD, lambda flat: Sums.of(flat).bins[..., ROWS].sum(), sample.times
            )
        spans = self._spans(is_by_row=shown is None)
        faults = self._find_faults(sample, members, spans)
        estimate = self._estimate(np.asarray(self._total), np.ones(sample.n_rows, bool))
        periods = {
            str(name): self._estimate(shown.sums[at], shown.places == at, len(shown.names))
            for at, name in enumerate(shown.names if shown else [])
            if shown
        }
        drifts = [self._drift(span, spans, shown) for span in spans]
        if shown is None:  # all of the rows are no span among them
            drifts = [drift for drift in drifts if not drift.is_from_first or drift.end is not None]
        return replace(estimate, periods=periods, drifts=drifts, faults=summarize_faults(faults, sample.n_rows))

    def _estimate(self, flat: np.ndarray, among: np.ndarray, n_looks: int | None = None) -> Estimate:
        """`among` marks these rows in the sample. `n_looks` is given where they are one part of many."""
        sums, harm, sample = Sums.of(flat), self._harm, self.sample.rows
        assert sample
        # The labels of rows with a fault say nothing about other rows.
        whole = Sums.of(np.asarray(self._total)) if n_looks and harm is None else None
        estimate = self.estimator.estimate(sums, whole, n_looks or 1)
        if harm is None or not harm.is_suspect[rows := np.flatnonzero(among)].any():
            return estimate
        return self.estimator.with_harm(estimate, sums, sample.take(rows), harm.take(rows))

    def _spans(self, is_by_row: bool) -> list[Span]:
        estimator, reference, flats = self.estimator, self.estimator.reference, self._scanned.sums
        if reference is None or len(flats) < 2:
            return []
        totals = _totals(self._scanned).sum(axis=1)
        counts, sizes = np.array([Sums.of(flat).counts.sum(axis=0) for flat in flats]), totals[:, ROWS]
        spans = ColumnScan(reference, estimator.columns, counts, sizes, estimator.design_effect).spans()

        def has_moved(periods: range, n_candidates: int) -> bool:
            sums = Sums.of(flats[periods.start : periods.stop].sum(axis=0))
            return estimator.is_shifted(sums, DRIFT_LEVEL / 2 / n_candidates)

        # What no one column shows: small moves in many, and a module that has grown uncertain.
        features = []
        if (diffuse := estimator.diffuse) and not spans:
            moves = counts - sizes[:, None] * reference.counts / reference.n_rows
            features.append(moves[:, diffuse.bins] @ diffuse.whitening.T)
        if reference.uncertainty_spread and not spans:
            features.append(
                (totals[:, [UNCERTAINTY]] - sizes[:, None] * reference.uncertainty) / reference.uncertainty_spread
            )
        for sums in features:
            if not spans and (
                span := likeliest_span(sums, sizes, reference.n_rows, estimator.design_effect, has_moved)
            ):
                spans = [span]
        is_sorted = is_by_row and any(each.is_made_up_for(span.periods) for span in spans for each in span.series)
        return [] if is_sorted else spans

    def _among(self, periods: range) -> np.ndarray:
        return (self._scanned.places >= periods.start) & (self._scanned.places < periods.stop)

    def _drift(self, span: Span, spans: list[Span], shown: Timeline | None) -> Drift:
        names, start, stop = self._scanned.names, span.periods.start, span.periods.stop
        columns = [column.name for column in span.columns]
        for later in spans:  # a column that moves again has not come back
            if later.periods.start == stop and {column.name for column in later.columns} & set(columns[:1]):
                stop = later.periods.stop
        estimate = self._estimate(self._scanned.sums[start:stop].sum(axis=0), self._among(range(start, stop)), 1)
        period = None
        if shown:
            key = next(key for key, place in self._scanned.place_of.items() if place == start)
            period = str(shown.names[shown.place_of[key]])
        return Drift(names[start], names[stop] if stop < len(names) else None, columns, estimate, period, start == 0)

    def _find_faults(self, sample: Observed, members: sparse.csr_array | None, spans: list[Span]) -> list[Fault]:
        layout, reference = self.estimator.layout, self.estimator.reference
        if reference is None:
            return []
        drifted: dict[str, list[np.ndarray]] = {}
        for span in spans:
            for column in span.columns:
                drifted.setdefault(column.name, []).append(self._among(span.periods))
        scalings, design_effect = self.prober.scalings, self.estimator.design_effect
        if faults := find_faults(sample.table, layout, reference, members, scalings, drifted, design_effect):
            self._harm = self.prober.harm(sample, layout, reference, members, faults)
        return faults

    def corrected(self) -> np.ndarray:
        """The expected errors of the sample, with the corrections that `estimate` made."""
        assert self.sample.rows
        if self._harm:
            return self._harm.expected
        return self.estimator.corrected(Sums.of(np.asarray(self._total)), self.sample.rows.expected)

    def error_rise(self, is_of_accepted: bool, design_effect: float) -> ErrorRise | None:
        """The period from which labels show more error than before. Rows with no time may be merely sorted."""
        scale = self.estimator.scale
        if not self.periods.sums or len(self._scanned.sums) < 2:
            return None
        totals = _totals(self._scanned)[:, int(is_of_accepted) :].sum(axis=1)
        errors, dispersions = totals[:, ERRORS] / scale.unit, np.ones(len(totals))
        if not scale.is_probability:
            later = np.cumsum([totals[::-1, SQUARED_RESIDUALS], errors[::-1]], axis=1)[:, ::-1]
            dispersions = later[0] / (later[1] + 1e-300) + 1e-9
        if (rise := error_rise(errors, totals[:, LABELLED], dispersions, design_effect)) is None:
            return None
        start, now, before = self._scanned.names[rise.period], rise.error * scale.unit, rise.error_before * scale.unit
        return {"start": start, "n_labelled": rise.n_labelled, "error": now, "error_before": before}
