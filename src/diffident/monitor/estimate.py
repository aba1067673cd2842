"""The mean error of rows with few labels or none, from sums over bins of expected error.

Expected errors are corrected in three steps. Reweighting the training rows to look like the new ones
shows the module's bias on them, and how uncertain it should be. Uncertainty beyond that means
unfamiliar rows, on which modules are too sure, so their log odds are shrunk. What remains unknown is
one offset on the log odds, whose prior is the spread of the module's calibration and whose data are the labels.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from diffident.monitor.bins import BinnedColumn
from diffident.monitor.faults import FaultSummary
from diffident.monitor.harm import Harm
from diffident.monitor.observed import Observed
from diffident.monitor.reference_profile import (
    BINS_PER_GROUP,
    N_BINS,
    SHIFT_LEVEL,
    DiffuseTest,
    ReferenceProfile,
    Scale,
    Shift,
    are_unlike,
    uncertainty,
)
from diffident.table.encoder import Layout

# What is summed in each bin. The labelled rows are among the rows.
ROWS, EXPECTED, UNCERTAINTY, LABELLED, LABELLED_EXPECTED, ERRORS, SQUARED_RESIDUALS = SUMS = range(7)

BAND = 0.95
_OFFSETS = 0.2 * np.sinh(np.linspace(-5, 5, 3001))
_N_DRAWS = 4000
_TAIL = 4  # degrees of freedom: labels can overrule a prior that proves far off

# From shifts made by holding writers and clusters out of training rows, and by perturbing them.
_SHRINK = 0.55  # of the log odds, at most. On held-out clusters the band holds 90% of the time, and 83% without.
# Spreads of the offset where columns have moved, and for each e-fold of unexplained uncertainty. Without them,
# the coverage of bands falls by 5 points, and by 2.
_SHIFT_UP, _SHIFT_DOWN = 0.3, 0.1
_SURPRISE_UP, _SURPRISE_DOWN = 0.55, 0.4
_LEAST_SPREAD = 0.08  # without it, the coverage of a regressor's bands falls by 3 points
_FEWEST_EFFECTIVE_ERRORS = 0.25  # in a group of bins; or a few rows past the training range widen a band by 45%
_HIGHEST = np.array([0.99, 0.99, 1 - 1e-5])  # mean chances of error: the lowest, the likeliest and the highest
_FARTHEST = 9.0  # a reach that stays within the offsets
_LARGE_MOVE = 0.15  # in a bin's share


@dataclass(frozen=True)
class Estimate:
    """The mean error of some rows, with a band that should hold it 19 times in 20.

    Without labels it cannot see a change in what the right answer is for the same inputs.

    Attributes
    ----------
    shift : whether the rows differ from the training rows
    shifts : for each column that has moved, the largest first: its name, the size of the move as a
        share of rows, its `cells` (ranges, categories or words), and their shares `before` and `now`
    unfamiliar : whether the module is less sure than the moves of the columns explain
    accepted : the same for the accepted rows alone; None if there are none
    periods : with a time column, an estimate for each period, by the name of its start
    drifts : the spans of periods, or of rows if there is no time column, that differ from the training rows
    faults : for each column that has gone empty, stuck or changed units: its name, the `fault` in words,
        and the `share` of the rows that show it
    """

    value: float
    low: float
    high: float
    n_rows: int
    n_labelled: int
    shift: bool = False
    unfamiliar: bool = field(default=False, repr=False)
    shifts: list[Shift] = field(default_factory=list, repr=False)
    accepted: Estimate | None = field(default=None, repr=False)
    periods: dict[str, Estimate] = field(default_factory=dict, repr=False)
    drifts: list[Drift] = field(default_factory=list, repr=False)
    faults: list[FaultSummary] = field(default_factory=list, repr=False)

    @property
    def shifted_columns(self) -> list[str]:
        return [shift["column"] for shift in self.shifts]


@dataclass(frozen=True)
class Drift:
    """A span of periods that differ from the training rows.

    Attributes
    ----------
    start : the name of its first period; with no time column, about its first row, counted from 0
    end : the same for the first period after it; None if it has not ended
    columns : those that moved then, the clearest first; none where many moved a little, or the module grew uncertain
    estimate : of its rows
    period : the key of `Estimate.periods` that `start` falls in, which may be a week where `start` is a day
    is_from_first : whether the rows begin with it, so that it may have begun earlier
    """

    start: str | int
    end: str | int | None
    columns: list[str]
    estimate: Estimate = field(repr=False)
    period: str | None = field(default=None, repr=False)
    is_from_first: bool = field(default=False, repr=False)


class Sums(NamedTuple):
    bins: np.ndarray  # handed off or accepted, by bins of expected error, by SUMS
    counts: np.ndarray  # rows with no label or with one, by the columns' bins

    @classmethod
    def of(cls, flat: np.ndarray) -> Sums:
        size = 2 * N_BINS * len(SUMS)
        return cls(flat[:size].reshape(2, N_BINS, len(SUMS)), flat[size:].reshape(2, -1))


class _Prior(NamedTuple):
    shrink: float = 0.0
    center: float = 0.0
    down: float = 0.0  # spreads beyond that on familiar rows
    up: float = 0.0
    inflation: float = 1.0  # of the variance on familiar rows
    gap: float = 0.0  # from 0 to 1: how unlike the rest the labelled rows are
    is_shifted: bool = False


@dataclass
class PerformanceEstimator:
    layout: Layout
    scale: Scale
    reference: ReferenceProfile | None
    design_effect: float = 1.0  # rows per independent row
    diffuse: DiffuseTest | None = None

    @cached_property
    def columns(self) -> list[BinnedColumn]:
        return self.reference.columns(self.layout) if self.reference else []

    def sums(self, batch: Observed, codes: np.ndarray, n_codes: int) -> np.ndarray:
        """For each code, the flat form of its rows' `Sums`."""
        bins = self.bins(batch, codes, n_codes)
        if self.reference is None:
            return bins
        members = self.reference.members(batch.table, self.layout, batch.own_answers)
        n_bins = members.shape[1]
        places = members.indices + np.repeat((2 * codes + batch.is_labelled) * n_bins, np.diff(members.indptr))
        return np.hstack([bins, np.bincount(places, minlength=n_codes * 2 * n_bins).reshape(n_codes, -1)])

    def bins(self, batch: Observed, codes: np.ndarray, n_codes: int) -> np.ndarray:
        """The first part of `sums`."""
        known, expected = batch.is_labelled, batch.expected
        errors = np.where(known, batch.errors, 0)
        residuals = known * (errors - expected) / self.scale.unit
        uncertainties = uncertainty(expected, self.scale.is_probability)
        terms = None, expected, uncertainties, known, known * expected, errors, residuals**2
        places = (2 * codes + (0 if batch.accepted is None else batch.accepted)) * N_BINS + self.scale.bins(expected)
        return np.stack([np.bincount(places, term, n_codes * 2 * N_BINS) for term in terms], 1).reshape(n_codes, -1)

    def is_shifted(self, sums: Sums, level: float) -> bool:
        return self._prior(sums, level)[0].is_shifted

    def estimate(self, sums: Sums, whole: Sums | None = None, n_looks: int = 1) -> Estimate:
        """`whole` includes rows beside these, whose labels also say something about them."""
        bins, level = sums.bins.sum(axis=0), SHIFT_LEVEL / n_looks
        prior, shifts, unfamiliar = self._prior(sums, level)
        if whole is not None:
            prior = self._informed(prior, whole.bins.sum(axis=0) - bins, self._prior(whole, level)[0])
        found = prior.is_shifted, unfamiliar, shifts
        accepted = None
        if sums.bins[1, :, ROWS].any():
            of_accepted = sums.bins[1], self._informed(prior, sums.bins[0], prior)
            accepted = Estimate(*self._band(sums.bins[1], of_accepted), *found)
        return Estimate(*self._band(bins, (bins, prior)), *found, accepted)

    def with_harm(self, estimate: Estimate, sums: Sums, sample: Observed, harm: Harm) -> Estimate:
        """`estimate` of `sums` made anew from a random sample of its rows, of which some have a fault."""
        sound, prior = np.zeros_like(sums.bins), _Prior()
        if len(rows := np.flatnonzero(~harm.is_suspect)):
            of_sound = Sums.of(self.sums(sample.take(rows), np.zeros(len(rows), int), 1)[0])
            sound, prior = of_sound.bins, self._prior(of_sound, SHIFT_LEVEL)[0]

        def anew(old: Estimate, bins: np.ndarray, of_sound: tuple[np.ndarray, _Prior], among: np.ndarray) -> Estimate:
            parts = [of_sound]
            if len(at := np.flatnonzero(among & harm.is_suspect)):
                parts.append(self._suspect(sample.take(at), harm.take(at)))
            if not sum(np.sum(part[:, ROWS] - part[:, LABELLED]) for part, _ in parts):
                return old
            value, low, high, *_ = self._band(bins, *parts)
            return replace(old, value=value, low=low, high=high)

        found = anew(estimate, sums.bins.sum(axis=0), (sound.sum(axis=0), prior), np.ones(sample.n_rows, bool))
        if estimate.accepted is None or sample.accepted is None:
            return found
        of_accepted = sound[1], self._informed(prior, sound[0], prior)
        return replace(found, accepted=anew(estimate.accepted, sums.bins[1], of_accepted, sample.accepted))

    def _suspect(self, rows: Observed, harm: Harm) -> tuple[np.ndarray, _Prior]:
        """The rows in one bin, with a prior that reaches from no harm to the most."""

        def binned(expected: np.ndarray) -> np.ndarray:
            return Sums.of(self.bins(replace(rows, expected=expected), np.zeros(rows.n_rows, int), 1)[0]).bins.sum(0)

        means = np.array([harm.lowest.mean(axis=0).min(), harm.expected.mean(), harm.highest.mean(axis=0).max()])
        means[0] *= max(means[0] / (means[1] + 1e-300), 0.5)  # "no harm" must lie within the band, not at its edge
        means = np.minimum(means, _HIGHEST) if self.scale.is_probability else means
        low, middle, high = self.scale.scores(means)
        reaches = np.clip([middle - low, high - middle], 0, _FARTHEST) / special.ndtri(0.5 + BAND / 2)
        down, up = np.hypot(reaches, self._familiar_spread(binned(harm.sound), _Prior()))
        return binned(np.full(rows.n_rows, means[1])), _Prior(down=down, up=up, inflation=0.0)

    def corrected(self, sums: Sums, expected: np.ndarray) -> np.ndarray:
        """Some rows' expected errors, with the corrections that `estimate` makes to all of `sums`."""
        prior = self._prior(sums, SHIFT_LEVEL)[0]
        offset = self._offsets(sums.bins.sum(axis=0), prior, np.array([0.5]))
        return np.asarray(self._means(expected, np.ones(1), prior, offset)[0])

    def _prior(self, sums: Sums, level: float) -> tuple[_Prior, list[Shift], bool]:
        reference, totals = self.reference, sums.bins.sum(axis=(0, 1))
        if reference is None:
            return _Prior(gap=_gap(sums)), [], False
        n_independent = max(totals[ROWS] / self.design_effect, 1)
        moves = reference.moves(sums.counts.sum(axis=0), totals[ROWS])
        shifts = reference.shifts(self.columns, moves, n_independent, level / 3)
        moved = min(shifts[0]["size"] / _LARGE_MOVE, 1) if shifts else 0.0
        if self.diffuse and not shifts:
            moved = min(self.diffuse.distance(moves, 1 / n_independent + 1 / reference.n_rows, level / 3), 1)
        # Reweighting leaves fewer training rows to rest on: by this much, for the column that moved most.
        # Without that, the coverage of bands falls by 2 points.
        inflation = max((_weights_variance(shift, reference.n_rows) for shift in shifts), default=1.0)

        def reweighted(mean: float, effects: np.ndarray | None) -> float:
            return mean + (0.0 if effects is None else float(moves @ effects))

        surprise, unfamiliar, center = 0.0, False, 0.0
        if reference.uncertainty > 0:
            mean_uncertainty = totals[UNCERTAINTY] / totals[ROWS]
            # Without reweighting, moves of the columns pass for unfamiliar rows: estimates lie 5% further off.
            usual = max(reweighted(reference.uncertainty, reference.uncertainty_effects), reference.uncertainty)
            noise = reference.uncertainty_spread / np.sqrt(reference.uncertainty) / np.sqrt(usual)
            noise *= np.sqrt(1 / n_independent + inflation / reference.n_rows)
            excess = float(np.log(max(mean_uncertainty / usual, 1)))
            # Less what chance gives, which brings the estimates for 80 rows 3% nearer.
            surprise = min(max(excess - noise**2 / excess, 0), 2) if excess else 0.0
            unfamiliar = bool(excess > np.log(1.2) - special.ndtri(level / 3) * noise)
            bias = reference.bias + reweighted(0, reference.bias_effects)
            center = float(np.clip(bias / max(mean_uncertainty, reference.uncertainty), -1, 1))
        down = np.hypot(_SHIFT_DOWN * moved, _SURPRISE_DOWN * surprise)
        up = np.hypot(_SHIFT_UP * moved, _SURPRISE_UP * surprise)
        # An offset on the log odds moves a mean by about this share of itself. Without it, bands are 50% wider.
        if not self.scale.is_probability:
            down, up = 0.6 * down, 0.6 * up
        shrink, is_shifted = _SHRINK * (1 - np.exp(-surprise)), bool(moved or unfamiliar)
        return _Prior(shrink, center, down, up, inflation, _gap(sums), is_shifted), shifts, unfamiliar

    def _informed(self, prior: _Prior, others: np.ndarray, of_others: _Prior) -> _Prior:
        """Move as far as the labels of other rows have moved their own offset, and be that much less sure.

        With labels for some rows, it brings the estimate for the accepted ones about a third nearer.
        """
        if others[:, LABELLED].sum() < 0.5:
            return prior
        moved = float(self._offsets(others, of_others, np.array([0.5]))[0] - of_others.center)
        down, up = np.hypot([prior.down, prior.up], moved / 2)
        return prior._replace(center=prior.center + moved, down=down, up=up)

    def _means(self, totals: np.ndarray, sizes: np.ndarray, prior: _Prior, offsets: np.ndarray) -> np.ndarray:
        """Offsets by bins: the corrected mean error of rows whose expected errors sum to `totals`."""
        scores = self.scale.scores(totals / sizes)
        scores = scores * (1 - prior.shrink) if self.scale.is_probability else scores + prior.shrink / 2
        return self.scale.expected(scores + offsets[:, None])

    @property
    def _dispersion(self) -> float:
        return self.reference.dispersion if self.reference else 1.0

    def _familiar_spread(self, bins: np.ndarray, prior: _Prior) -> float:
        """The spread of the offset on familiar rows: it rests on the training errors in the same groups of bins."""
        if self.reference is None or self.reference.effective_errors is None:
            return 0.5
        masses = bins[:, UNCERTAINTY].reshape(-1, BINS_PER_GROUP).sum(axis=1) + 1e-300
        shares = masses / masses.sum()
        effective_errors = self.reference.effective_errors + 0.5 * shares + 1e-300
        if not self.scale.is_probability:  # the gate raises a few rows above every training row's expected error
            effective_errors = np.maximum(effective_errors, _FEWEST_EFFECTIVE_ERRORS)
        variance = np.sum(shares**2 / effective_errors) * prior.inflation
        return float(np.hypot(min(np.sqrt(variance), 1.5), _LEAST_SPREAD))

    def _offsets(self, bins: np.ndarray, prior: _Prior, quantiles: np.ndarray) -> np.ndarray:
        """Quantiles of the offset, given the labels."""
        spreads = np.hypot(self._familiar_spread(bins, prior), np.where(_OFFSETS < 0, prior.down, prior.up))
        spreads *= special.ndtri(0.5 + BAND / 2) / special.stdtrit(_TAIL, 0.5 + BAND / 2)
        log_p = -(_TAIL + 1) / 2 * np.log1p((_OFFSETS / spreads) ** 2 / _TAIL) - np.log(spreads)
        offsets, some = _OFFSETS + prior.center, bins[bins[:, LABELLED] > 0.5]
        sizes, errors = some[:, LABELLED], some[:, ERRORS]
        means = self._means(some[:, LABELLED_EXPECTED], sizes, prior, offsets)
        if self.scale.is_probability:
            log_p += (
                np.log(means + 1e-300) @ errors + np.log(1 - means + 1e-16) @ (sizes - errors)
            ) / self.design_effect
        elif len(some):  # the gamma likelihood of the total, with as many rows as the largest sizes leave it
            each = some[:, LABELLED_EXPECTED] / self.scale.unit / sizes + 1e-12
            shape = (each @ sizes) ** 2 / (each**2 @ sizes) / self._dispersion / self.design_effect
            totals = means @ sizes / self.scale.unit
            log_p -= shape * (errors.sum() / self.scale.unit / totals + np.log(totals))
        masses = np.exp(log_p - log_p.max()) * np.gradient(offsets)
        return np.asarray(np.interp(quantiles * masses.sum(), np.cumsum(masses) - masses / 2, offsets))

    def _band(self, whole: np.ndarray, *parts: tuple[np.ndarray, _Prior]) -> tuple[float, float, float, int, int]:
        """`parts` make up the rows of `whole`, or a random sample of them, and each has a prior of its own."""
        n_rows, n_labelled, known = whole[:, [ROWS, LABELLED, ERRORS]].sum(axis=0)
        rng, value, draws, n_drawn = np.random.default_rng(0), 0.0, np.zeros(_N_DRAWS), 0.0
        for bins, prior in parts:
            if not len(rest := bins[bins[:, ROWS] - bins[:, LABELLED] > 0.5]):
                continue
            sizes = rest[:, ROWS] - rest[:, LABELLED]
            offsets = self._offsets(bins, prior, (np.arange(_N_DRAWS) + 0.5) / _N_DRAWS)
            unsettled = prior.gap * rng.standard_normal(_N_DRAWS)  # labels vouch only for rows like their own
            offsets += unsettled * np.hypot(_SHIFT_DOWN, np.where(unsettled < 0, prior.down, prior.up))
            means = self._means(np.maximum(rest[:, EXPECTED] - rest[:, LABELLED_EXPECTED], 0), sizes, prior, offsets)
            draws += self._draw_totals(means, sizes, rng)
            value, n_drawn = value + np.median(means @ sizes), n_drawn + sizes.sum()
        low, high = np.quantile(draws, [0.5 - BAND / 2, 0.5 + BAND / 2])
        totals = np.array([value, min(low, value), max(high, value)]) * ((n_rows - n_labelled) / max(n_drawn, 1))
        value, low, high = ((known + totals) / n_rows).tolist()
        return value, low, high, round(n_rows), round(n_labelled)

    def _draw_totals(self, means: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The errors that these very rows might add up to, for each row of `means`."""
        design_effect = min(self.design_effect, sizes.sum())
        if self.scale.is_probability:
            totals = means @ sizes + 1e-300
            chances = np.clip(means**2 @ sizes / totals, 1e-12, 1)  # of the binomial with that mean and variance
            n_trials = np.ceil(totals / chances / design_effect)
            draws = design_effect * rng.binomial(
                n_trials.astype(np.int64), np.minimum(totals / design_effect / n_trials, 1)
            )
            return np.asarray(np.minimum(draws, sizes.sum()))
        relative = means / self.scale.unit
        shapes = (relative @ sizes) ** 2 / (relative**2 @ sizes) / self._dispersion / design_effect
        return np.asarray(means @ sizes * rng.gamma(shapes) / shapes)


def _weights_variance(shift: Shift, n_rows: int) -> float:
    """The mean square of the weights that would turn one column's old shares into its new ones."""
    before, now = np.array(shift["before"]), np.array(shift["now"])
    return 1.0 if shift["kind"] == "text" else float(np.clip(np.sum(now**2 / (before + 1 / n_rows)), 1, 4))


def _gap(sums: Sums) -> float:
    """The largest difference between labelled rows and the rest, in any bin or in how sure the module is.

    Where only one end of a column is labelled, bands hold 96% of the time with it, and 87% without.
    """
    bins = sums.bins.sum(axis=0)
    surest = np.cumsum([bins[:, ROWS] - bins[:, LABELLED], bins[:, LABELLED]], axis=1)
    sizes = surest[:, -1]
    if sizes.min() < 0.5:
        return 0.0
    shares = np.hstack([surest, sums.counts]) / sizes[:, None]
    differences = np.abs(shares[1] - shares[0])[are_unlike(shares, sizes, 0.01)]
    return float(min(differences.max(initial=0) / _LARGE_MOVE, 1))
