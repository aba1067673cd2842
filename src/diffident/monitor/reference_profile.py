"""What the training rows looked like, in a few kB: shares of bins, and how error varied over them."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy import linalg, sparse, special

from diffident.core.stored_types import stored
from diffident.monitor.bins import BinnedColumn, Bins, bin_effects, usable_columns
from diffident.monitor.choosing import NoiseMap
from diffident.monitor.observed import Observed
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, NUMBER, TEXT
from diffident.table.source import Table

_MOST_COLUMNS = 1000
_BINS = 400  # about; more only where the columns are many
_SAMPLE_CELLS = _SAMPLE_CHARACTERS = 500_000
_RIDGE = 30.0  # in rows
_NONE = np.empty(0)

N_GROUPS, BINS_PER_GROUP = 11, 4
N_BINS = N_GROUPS * BINS_PER_GROUP

SHIFT_LEVEL = 0.002  # the chance of calling rows from the same source shifted
MATERIAL_SHARE = 0.05
_MATERIAL_DISTANCE = 0.05  # squared standard deviations along the direction of a diffuse move
_MOST_DIFFUSE_BINS, _FEWEST_DIFFUSE_ROWS, _MOST_DIFFUSE_ROWS = 400, 200, 4000


class Shift(TypedDict):
    """A column that has moved, as `Estimate.shifts` describes it."""

    column: str
    kind: str
    size: float
    cells: list[str]
    before: list[float]
    now: list[float]


def _answer_layout(kind: str) -> Layout:
    return Layout(["prediction"], [kind], 1)


def uncertainty(expected: np.ndarray, is_probability: bool) -> np.ndarray:
    """An answer known to be wrong is no sign of unfamiliar rows, so a probability counts as p (1 - p)."""
    return expected * (1 - expected) if is_probability else expected


@dataclass
class Scale:
    """Expected errors as log odds, or as logarithms of sizes, in a few dozen bins."""

    is_probability: bool
    unit: float

    def scores(self, expected: np.ndarray) -> np.ndarray:
        if self.is_probability:
            return np.asarray(special.logit(np.clip(expected, 1e-12, 1 - 1e-12)))
        return np.asarray(np.log(np.maximum(expected / self.unit, 1e-12)))

    def expected(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(scores) if self.is_probability else self.unit * np.exp(scores)

    def bins(self, expected: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(2 * self.scores(expected) + 26, 0, N_BINS - 1), np.intp)


@stored(
    "ReferenceProfile",
    "bins output_bins output_kind n_rows counts effective_errors "
    "dispersion uncertainty uncertainty_spread "
    "uncertainty_effects bias bias_effects noise reliance",
)
@dataclass
class ReferenceProfile:
    """The columns that a model reads, then its answer. Dates are left out: they are expected to move on."""

    bins: Bins
    output_bins: Bins
    output_kind: str
    n_rows: int
    counts: np.ndarray  # of rows in each bin
    # The rest is known only where the module could be tried on rows left out.
    effective_errors: np.ndarray | None = (
        None  # per group of bins of expected error: how many errors its calibration rests on
    )
    dispersion: float = 1.0  # for sizes: a row's variance over its expected error squared
    uncertainty: float = 0.0
    uncertainty_spread: float = 0.0
    uncertainty_effects: np.ndarray | None = None  # what each bin adds to it
    bias: float = 0.0  # real error less expected error
    bias_effects: np.ndarray | None = None
    noise: NoiseMap | None = None
    reliance: np.ndarray | None = None  # per column: about the share of answers that would change without it

    @classmethod
    def fit(
        cls, batch: Observed, layout: Layout, output_kind: str, scale: Scale, is_held_out: bool
    ) -> tuple[ReferenceProfile, Observed, sparse.csr_array]:
        """Also return the sample that the bins were counted on, and its `members`."""
        columns = usable_columns(batch.table, layout, NUMBER, CATEGORY, TEXT)
        columns = columns[:: len(columns) // _MOST_COLUMNS + 1]
        most_rows = int(np.clip(_SAMPLE_CELLS // (len(columns) + 1), 2000, 20_000))
        if texts := layout.locate(batch.table)[layout.of_kind(TEXT)].tolist():
            few = batch.sample(50).table
            length = sum(len(text) for column in texts for text in few.texts(column)[1]) / few.n_rows
            most_rows = int(np.clip(_SAMPLE_CHARACTERS / (length + 1), 150, min(most_rows, 6000)))
        some = batch.sample(most_rows)
        each = _BINS // (len(columns) + 1)

        def cut_by(rows: Observed) -> tuple[ReferenceProfile, sparse.csr_array]:
            bins = Bins.fit(rows.table, layout, columns, int(np.clip(each - 1, 2, 8)), int(np.clip(each, 3, 40)))
            answers = Table(np.zeros((1, 1)) if rows.answers is None else rows.answers[:, None])
            found = cls(
                bins, Bins.fit(answers, _answer_layout(output_kind), [0], 8, 30), output_kind, some.n_rows, _NONE
            )
            members = found.members(some.table, layout, some.answers)
            found.counts = members.sum(axis=0, dtype=np.int64)
            return found, members

        reference, members = cut_by(some)
        # The commonest of many words or categories look commoner than they are: pick them on other rows.
        if some.n_rows >= 30 and reference._has_long_tail(layout):
            picking = np.random.default_rng(0).permutation(some.n_rows) < some.n_rows // 3
            reference, members = cut_by(some.take(np.flatnonzero(picking)))
            reference.counts, reference.n_rows = members[~picking].sum(axis=0, dtype=np.int64), int(np.sum(~picking))
        reference._learn_reliance(
            layout, members, uncertainty(some.expected, scale.is_probability) if is_held_out else None
        )
        if is_held_out:
            reference._learn_errors(batch, some, members, scale)
        return reference, some, members

    def _has_long_tail(self, layout: Layout) -> bool:
        columns = self.columns(layout)
        others = [self.counts[column.bins][-1] for column in columns if column.kind == CATEGORY and column.texts]
        return TEXT in layout.kinds or max(others, default=0) > 0.1 * self.n_rows

    def _learn_reliance(self, layout: Layout, members: sparse.csr_array, uncertainties: np.ndarray | None) -> None:
        """A column that acts only together with another shows in how sure the answers are, and not in what they are."""
        *columns, answer = self.columns(layout)
        outcomes = [members[:, answer.bins].toarray()]
        if uncertainties is not None:
            outcomes.append(np.eye(2, dtype=np.float32)[(uncertainties > np.median(uncertainties)).astype(np.intp)])
        found = np.zeros(len(columns))
        for outcome in outcomes:
            table, shares = members.T @ outcome, outcome.mean(axis=0)
            found = np.maximum(found, [reliance_of(table[column.bins], shares) for column in columns])
        self.reliance = np.rint(64 * found) / 64

    def _learn_errors(self, batch: Observed, some: Observed, members: sparse.csr_array, scale: Scale) -> None:
        residuals, relative = batch.errors - batch.expected, batch.expected / scale.unit
        self.bias = float(residuals.mean())
        if scale.is_probability:
            effective_errors = uncertainty(batch.expected, True)
        else:
            self.dispersion = float(np.sum((residuals / scale.unit) ** 2) / (relative @ relative + 1e-300)) + 1e-6
            effective_errors = np.full(batch.n_rows, 1 / self.dispersion)
        groups = scale.bins(batch.expected) // BINS_PER_GROUP
        self.effective_errors = np.bincount(groups, effective_errors, N_GROUPS).astype(np.float32)
        uncertainties, residuals = uncertainty(some.expected, scale.is_probability), some.errors - some.expected
        self.uncertainty, self.uncertainty_spread = float(uncertainties.mean()), float(uncertainties.std())
        self.uncertainty_effects = bin_effects(members, uncertainties, _RIDGE)
        self.bias_effects = bin_effects(members, residuals, _bias_ridge(members, residuals / scale.unit))

    def members(self, table: Table, layout: Layout, answers: np.ndarray | None) -> sparse.csr_array:
        """Rows by bins. With no answers, their bins are empty."""
        if answers is None:
            of_answers = sparse.csr_array((table.n_rows, self._answer_column().bins.stop))
        else:
            of_answers = self.output_bins.members(Table(answers[:, None]), _answer_layout(self.output_kind))
        return sparse.hstack([self.bins.members(table, layout), of_answers], format="csr")

    def _answer_column(self) -> BinnedColumn:
        return self.output_bins.columns(_answer_layout(self.output_kind))[0]

    def columns(self, layout: Layout) -> list[BinnedColumn]:
        answer, n_bins = self._answer_column(), len(self.counts)
        return [*self.bins.columns(layout), answer._replace(bins=slice(n_bins - answer.bins.stop, n_bins))]

    def moves(self, counts: np.ndarray, n_rows: float) -> np.ndarray:
        """How far each bin's share has moved in `n_rows` new rows, of which `counts` fall in each."""
        moves: np.ndarray = counts / n_rows - self.counts / self.n_rows
        answers = slice(-self._answer_column().bins.stop, None)
        moves[answers] *= counts[answers].any()
        return moves

    def shifts(self, columns: list[BinnedColumn], moves: np.ndarray, n_independent: float, level: float) -> list[Shift]:
        """The columns that have moved by more than chance, and by enough to matter; the largest move first."""
        before = self.counts / self.n_rows
        shares = np.stack([before, np.clip(before + moves, 0, 1)])
        found: list[Shift] = []
        for column in columns:
            pair = column.with_runs(shares[:, column.bins])
            sizes = np.abs(pair[1] - pair[0])
            if sizes.max(initial=0) < MATERIAL_SHARE:
                continue
            is_sure = are_unlike(pair, np.array([self.n_rows, n_independent]), level / len(columns))
            if (size := float(sizes[is_sure].max(initial=0))) >= MATERIAL_SHARE:
                old, new = shares[:, column.bins].tolist()
                labels = column.labels()
                found.append(Shift(column=column.name, kind=column.kind, size=size, cells=labels, before=old, now=new))
        return sorted(found, key=lambda shift: -shift["size"])


def are_unlike(shares: np.ndarray, sizes: np.ndarray, level: float) -> np.ndarray:
    """Which pairs of shares differ between two samples, all tested within `level`.

    The test is by likelihood ratio, which is sounder than z for rare bins.
    """
    least = float(special.chdtri(1, level / shares.shape[1]))
    return likelihood_ratios(shares[0], sizes[0], shares[1], sizes[1]) > least


def likelihood_ratios(
    first: np.ndarray, n_first: np.ndarray | float, second: np.ndarray, n_second: np.ndarray | float
) -> np.ndarray:
    """Twice the log of the likelihood ratio, for each pair of shares being unlike."""
    pooled = np.clip((n_first * first + n_second * second) / (n_first + n_second), 1e-12, 1 - 1e-12)

    def divergence(shares: np.ndarray) -> np.ndarray:
        shares = np.clip(shares, 0, 1)
        return np.asarray(special.rel_entr(shares, pooled) + special.rel_entr(1 - shares, 1 - pooled))

    return np.asarray(2 * (n_first * divergence(first) + n_second * divergence(second)))


def reliance_of(table: np.ndarray, shares: np.ndarray, n_rows: float = np.inf) -> float:
    """The share of rows whose outcome would have to change for every bin to show `shares`; 0 if chance explains it.

    `table` counts rows by bin and outcome, and `shares` rest on `n_rows` other rows.
    """
    sizes = table.sum(axis=1, keepdims=True)
    found = np.abs(table - sizes * shares).sum()
    variances = (sizes + sizes**2 / n_rows) * np.clip(shares * (1 - shares), 0, 1)
    by_chance = np.sqrt(2 / np.pi * variances).sum()
    if found <= by_chance + 3 * np.sqrt(2 * (1 - 2 / np.pi) * variances.sum()):
        return 0.0
    return float(np.sqrt(found**2 - by_chance**2) / 2 / sizes.sum())


def _bias_ridge(members: sparse.csr_array, residuals: np.ndarray) -> float:
    """Noise over signal, from how much more the bins' mean residuals vary than chance would have them."""
    residuals = residuals - residuals.mean()
    sizes = members.sum(axis=0)
    spare = 1 - sizes / len(residuals)
    noise = (members.T @ residuals**2) * spare
    excess = np.sum((members.T @ residuals) ** 2 - noise) - 2 * np.sqrt(2 * noise @ noise)
    n_columns = members.nnz / len(residuals)  # related columns each show the same bias
    return float(residuals.var() * np.sum((sizes * spare) ** 2) * n_columns / excess) if excess > 0 else np.inf


@dataclass
class DiffuseTest:
    """Notices a shift that moves many columns, each by too little to show.

    It measures the length of the bins' moves against how the bins vary together. Half of the rows give
    that measure, and the other half show what it comes to by chance.
    """

    bins: np.ndarray
    whitening: np.ndarray
    mean: float
    degrees: float

    @classmethod
    def of(cls, members: sparse.csr_array, shares: np.ndarray) -> DiffuseTest | None:
        """`members` are a sample of the new rows, and `shares` those of the training rows."""
        now = members.mean(axis=0)
        bins = np.flatnonzero((np.minimum(shares, now) > 0.03) & (np.maximum(shares, now) < 0.97))
        if members.shape[0] < _FEWEST_DIFFUSE_ROWS or len(bins) < 2:
            return None
        bins = bins[:: len(bins) // _MOST_DIFFUSE_BINS + 1]
        rows = members[np.random.default_rng(0).permutation(members.shape[0])[:_MOST_DIFFUSE_ROWS]][:, bins].toarray()
        first, second = (half - half.mean(axis=0) for half in np.array_split(rows, 2))
        doubt = np.diag((now * (1 - now))[bins]) * (0.1 + len(bins) / len(first))
        whitening = linalg.inv(linalg.cholesky(first.T @ first / len(first) + doubt, lower=True))
        white = second @ whitening.T.astype(np.float32)
        covariance = white.T @ white / (len(white) - 1)
        mean = float(np.trace(covariance))
        return cls(bins, whitening, mean, mean**2 / float(np.sum(covariance**2))) if mean else None

    def distance(self, moves: np.ndarray, variance: float, level: float) -> float:
        """0 unless the move is beyond chance and large enough to matter. `variance` is 1 / n, summed over both sets."""
        squared = float(np.sum((self.whitening @ moves[self.bins]) ** 2))
        by_chance = self.mean * variance
        is_shift = squared > max(
            by_chance * special.chdtri(self.degrees, level) / self.degrees, by_chance + _MATERIAL_DISTANCE
        )
        return float(np.sqrt(squared - by_chance)) if is_shift else 0.0
