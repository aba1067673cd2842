"""What the training rows looked like, in a few kB: shares of cells, and how error varied over them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from diffident.core.stored_types import stored
from diffident.monitor.bins import BinnedColumn, Bins, cell_effects, usable_columns
from diffident.monitor.choosing import NoiseMap
from diffident.monitor.observed import Observed
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, NUMBER, TEXT
from diffident.table.source import Table

_MOST_COLUMNS = 1000
_CELLS = 400  # about; more only where the columns are many
_SAMPLE_CELLS = _SAMPLE_CHARACTERS = 500_000
_RIDGE = 30.0  # in rows
_NONE = np.empty(0)

N_STRETCHES, BINS_PER_STRETCH = 11, 4
N_BINS = N_STRETCHES * BINS_PER_STRETCH

SHIFT_LEVEL = 0.002  # the chance of calling rows from the same source shifted
MATERIAL_SHARE = 0.05


def _answer_layout(kind: str) -> Layout:
    return Layout(["prediction"], [kind], 1)


def unsureness(expected: np.ndarray, is_probability: bool) -> np.ndarray:
    """An answer known to be wrong is no sign of unfamiliar rows, so a probability counts as p (1 - p)."""
    return expected * (1 - expected) if is_probability else expected


@dataclass
class Scale:
    """Expected errors as log odds, or as logarithms of sizes, in a few dozen bins."""

    is_probability: bool
    unit: float

    def scores(self, expected: np.ndarray) -> np.ndarray:
        if self.is_probability:
            return special.logit(np.clip(expected, 1e-12, 1 - 1e-12))
        return np.log(np.maximum(expected / self.unit, 1e-12))

    def expected(self, scores: np.ndarray) -> np.ndarray:
        return special.expit(scores) if self.is_probability else self.unit * np.exp(scores)

    def bins(self, expected: np.ndarray) -> np.ndarray:
        return np.clip(2 * self.scores(expected) + 26, 0, N_BINS - 1).astype(np.intp)


@stored(
    "ReferenceProfile",
    "bins=cells output_bins=answer_cells output_kind=answer_kind n_rows counts effective_errors=worth "
    "dispersion uncertainty=unsureness uncertainty_spread=unsureness_spread "
    "uncertainty_effects=unsureness_effects bias=miss bias_effects=miss_effects noise reliance",
)
@dataclass
class ReferenceProfile:
    """The columns that a model reads, then its answer. Dates are left out: they are expected to move on."""

    cells: Bins
    answer_cells: Bins
    answer_kind: str
    n_rows: int
    counts: np.ndarray  # of rows in each cell
    # The rest is known only where the module could be tried on rows left out.
    worth: np.ndarray | None = None  # per bin of expected error: how many errors its calibration rests on
    dispersion: float = 1.0  # for sizes: a row's variance over its expected error squared
    unsureness: float = 0.0
    unsureness_spread: float = 0.0
    unsureness_effects: np.ndarray | None = None  # what each cell adds to it
    miss: float = 0.0  # real error less expected error
    miss_effects: np.ndarray | None = None
    noise: NoiseMap | None = None
    reliance: np.ndarray | None = None  # per column: about the share of answers that would change without it

    @classmethod
    def fit(
        cls, batch: Observed, layout: Layout, answer_kind: str, scale: Scale, is_held_out: bool
    ) -> tuple[ReferenceProfile, Observed, sparse.csr_array]:
        """Also return the sample that the cells were counted on, and its `members`."""
        columns = usable_columns(batch.table, layout, NUMBER, CATEGORY, TEXT)
        columns = columns[:: len(columns) // _MOST_COLUMNS + 1]
        most_rows = int(np.clip(_SAMPLE_CELLS // (len(columns) + 1), 2000, 20_000))
        if texts := layout.locate(batch.table)[layout.of_kind(TEXT)].tolist():
            few = batch.sample(50).table
            length = sum(len(text) for column in texts for text in few.texts(column)[1]) / few.n_rows
            most_rows = int(np.clip(_SAMPLE_CHARACTERS / (length + 1), 150, min(most_rows, 6000)))
        some = batch.sample(most_rows)
        each = _CELLS // (len(columns) + 1)

        def cut_by(rows: Observed) -> tuple[ReferenceProfile, sparse.csr_array]:
            cells = Bins.fit(rows.table, layout, columns, int(np.clip(each - 1, 2, 8)), int(np.clip(each, 3, 40)))
            predictions = Table(np.zeros((1, 1)) if rows.answers is None else rows.answers[:, None])
            found = cls(
                cells, Bins.fit(predictions, _answer_layout(answer_kind), [0], 8, 30), answer_kind, some.n_rows, _NONE
            )
            members = found.members(some.table, layout, some.answers)
            found.counts = members.sum(axis=0, dtype=np.int64)
            return found, members

        baseline, members = cut_by(some)
        # The commonest of many words or categories look commoner than they are: pick them on other rows.
        if some.n_rows >= 30 and baseline._has_long_tail(layout):
            picking = np.random.default_rng(0).permutation(some.n_rows) < some.n_rows // 3
            baseline, members = cut_by(some.take(np.flatnonzero(picking)))
            baseline.counts, baseline.n_rows = members[~picking].sum(axis=0, dtype=np.int64), int(np.sum(~picking))
        baseline._learn_reliance(
            layout, members, unsureness(some.expected, scale.is_probability) if is_held_out else None
        )
        if is_held_out:
            baseline._learn_errors(batch, some, members, scale)
        return baseline, some, members

    def _has_long_tail(self, layout: Layout) -> bool:
        columns = self.columns(layout)
        others = [self.counts[column.cells][-1] for column in columns if column.kind == CATEGORY and column.texts]
        return TEXT in layout.kinds or max(others, default=0) > 0.1 * self.n_rows

    def _learn_reliance(self, layout: Layout, members: sparse.csr_array, unsure: np.ndarray | None) -> None:
        """A column that acts only together with another shows in how sure the answers are, and not in what they are."""
        *columns, answer = self.columns(layout)
        outcomes = [members[:, answer.cells].toarray()]
        if unsure is not None:
            outcomes.append(np.eye(2, dtype=np.float32)[(unsure > np.median(unsure)).astype(np.intp)])
        found = np.zeros(len(columns))
        for outcome in outcomes:
            table, shares = members.T @ outcome, outcome.mean(axis=0)
            found = np.maximum(found, [reliance_of(table[column.cells], shares) for column in columns])
        self.reliance = np.rint(64 * found) / 64

    def _learn_errors(self, batch: Observed, some: Observed, members: sparse.csr_array, scale: Scale) -> None:
        misses, relative = batch.errors - batch.expected, batch.expected / scale.unit
        self.miss = float(misses.mean())
        if scale.is_probability:
            worth = unsureness(batch.expected, True)
        else:
            self.dispersion = float(np.sum((misses / scale.unit) ** 2) / (relative @ relative + 1e-300)) + 1e-6
            worth = np.full(batch.n_rows, 1 / self.dispersion)
        self.worth = np.bincount(scale.bins(batch.expected) // BINS_PER_STRETCH, worth, N_STRETCHES).astype(np.float32)
        unsure, misses = unsureness(some.expected, scale.is_probability), some.errors - some.expected
        self.unsureness, self.unsureness_spread = float(unsure.mean()), float(unsure.std())
        self.unsureness_effects = cell_effects(members, unsure, _RIDGE)
        self.miss_effects = cell_effects(members, misses, _miss_ridge(members, misses / scale.unit))

    def members(self, table: Table, layout: Layout, answers: np.ndarray | None) -> sparse.csr_array:
        """Rows by cells. With no answers, their cells are empty."""
        answer_layout = _answer_layout(self.answer_kind)
        if answers is None:
            predictions = sparse.csr_array((table.n_rows, self.answer_cells.columns(answer_layout)[0].cells.stop))
        else:
            predictions = self.answer_cells.members(Table(answers[:, None]), answer_layout)
        return sparse.hstack([self.cells.members(table, layout), predictions], format="csr")

    def columns(self, layout: Layout) -> list[BinnedColumn]:
        own = self.cells.columns(layout)
        answer = self.answer_cells.columns(_answer_layout(self.answer_kind))[0]
        return [*own, answer._replace(cells=slice(len(self.counts) - answer.cells.stop, len(self.counts)))]

    def moves(self, layout: Layout, counts: np.ndarray, n_rows: float) -> np.ndarray:
        """How far each cell's share has moved in `n_rows` new rows, of which `counts` fall in each."""
        moves, answers = counts / n_rows - self.counts / self.n_rows, self.columns(layout)[-1].cells
        moves[answers] *= counts[answers].any()
        return moves

    def shifts(self, layout: Layout, moves: np.ndarray, n_independent: float, level: float) -> list[dict[str, Any]]:
        """The columns that have moved by more than chance, and by enough to matter; the largest move first."""
        before = self.counts / self.n_rows
        now, found = np.clip(before + moves, 0, 1), []
        for column in (columns := self.columns(layout)):
            pair = np.stack([before[column.cells], now[column.cells]])
            if column.kind == NUMBER:  # also every run of ranges from the lowest up
                pair = np.hstack([pair, np.cumsum(pair[:, :-2], axis=1)])
            sizes = np.abs(pair[1] - pair[0])
            if sizes.max(initial=0) < MATERIAL_SHARE:
                continue
            is_sure = are_unlike(pair, np.array([self.n_rows, n_independent]), level / len(columns))
            if (size := float(sizes[is_sure].max(initial=0))) >= MATERIAL_SHARE:
                shares = {"before": before[column.cells].tolist(), "now": now[column.cells].tolist()}
                found.append(
                    {"column": column.name, "kind": column.kind, "size": size, "cells": column.labels()} | shares
                )
        return sorted(found, key=lambda shift: -shift["size"])


def are_unlike(shares: np.ndarray, sizes: np.ndarray, level: float) -> np.ndarray:
    """Which pairs of shares differ between two samples, all tested within `level`.

    The test is by likelihood ratio, which is sounder than z for rare cells.
    """
    return likelihood_ratios(shares[0], sizes[0], shares[1], sizes[1]) > special.chdtri(1, level / shares.shape[1])


def likelihood_ratios(
    first: np.ndarray, n_first: np.ndarray | float, second: np.ndarray, n_second: np.ndarray | float
) -> np.ndarray:
    """Twice the log of the likelihood ratio, for each pair of shares being unlike."""
    pooled = np.clip((n_first * first + n_second * second) / (n_first + n_second), 1e-12, 1 - 1e-12)

    def divergence(shares: np.ndarray) -> np.ndarray:
        shares = np.clip(shares, 0, 1)
        return special.rel_entr(shares, pooled) + special.rel_entr(1 - shares, 1 - pooled)

    return 2 * (n_first * divergence(first) + n_second * divergence(second))


def reliance_of(table: np.ndarray, shares: np.ndarray, n_rows: float = np.inf) -> float:
    """The share of rows whose outcome would have to change for every cell to show `shares`; 0 if chance explains it.

    `table` counts rows by cell and outcome, and `shares` rest on `n_rows` other rows.
    """
    sizes = table.sum(axis=1, keepdims=True)
    found = np.abs(table - sizes * shares).sum()
    variances = (sizes + sizes**2 / n_rows) * np.clip(shares * (1 - shares), 0, 1)
    by_chance = np.sqrt(2 / np.pi * variances).sum()
    if found <= by_chance + 3 * np.sqrt(2 * (1 - 2 / np.pi) * variances.sum()):
        return 0.0
    return float(np.sqrt(found**2 - by_chance**2) / 2 / sizes.sum())


def _miss_ridge(members: sparse.csr_array, misses: np.ndarray) -> float:
    """Noise over signal, from how much more the cells' mean misses vary than chance would have them."""
    misses = misses - misses.mean()
    sizes = members.sum(axis=0)
    spare = 1 - sizes / len(misses)
    noise = (members.T @ misses**2) * spare
    excess = np.sum((members.T @ misses) ** 2 - noise) - 2 * np.sqrt(2 * noise @ noise)
    n_columns = members.nnz / len(misses)  # related columns each show the same miss
    return float(misses.var() * np.sum((sizes * spare) ** 2) * n_columns / excess) if excess > 0 else np.inf
