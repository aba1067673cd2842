"""Choosing the rows to label, by what a module knows of them."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from diffident.confidence.dependence import first_unseen
from diffident.confidence.predictions import CLASSES, Predictions
from diffident.confidence.verdicts import are_verdicts
from diffident.core.arguments import Seed, check_choice, is_count
from diffident.monitor.choosing import CANDIDATES_PER_ROW, NoiseMap, closeness, rank_chance, spread_out
from diffident.monitor.observed import Observed, Reservoir
from diffident.table.copies import row_keys
from diffident.table.prototypes import squared_distances
from diffident.table.source import Table

if TYPE_CHECKING:
    from diffident.confidence.module import ConfidenceModule

_DEFAULT_ROWS = 100
_ROWS_PER_STEP = 5_000
_STALE = 1e-100  # of a row's worth, if it is a copy or was fitted on: it is taken only when no other is left


def fit_noise_map(
    module: ConfidenceModule, rows: Observed, scores: np.ndarray | None, members: sparse.csr_array, is_amount: bool
) -> NoiseMap | None:
    n_regions = len(module.error_model_.novelty.centers) if module.error_model_.novelty else 1
    chance = _chance(module, rows, _class_scores(module, scores))
    return NoiseMap.fit(chance, members, _regions(module, rows.table)[0], n_regions, is_amount)


def _class_scores(module: ConfidenceModule, scores: np.ndarray | None) -> np.ndarray | None:
    """The scores, if they are known to have a column for each class."""
    schema = module.output_schema
    has_classes = schema is not None and schema.kind == CLASSES
    return scores if has_classes and scores is not None and scores.shape[1] > 1 else None


def _chance(module: ConfidenceModule, rows: Observed, scores: np.ndarray | None) -> np.ndarray:
    """Each row's loss, over the mean loss of shuffled labels."""
    assert rows.truth is not None
    if scores is not None and not are_verdicts(rows.truth) and (schema := module.output_schema):
        labels = schema.codes(rows.truth)  # a class with no score comes last
        return rank_chance(
            np.column_stack([scores, np.full(len(scores), -np.inf)]), np.minimum(labels, scores.shape[1])
        )
    if callable(module.error):  # it may not take pairs that do not belong together
        by_chance = 3 * rows.errors.mean()
    else:
        by_chance = module.measure_errors(np.random.default_rng(0).permutation(rows.truth), rows.prediction).mean()
    shares: np.ndarray = np.minimum(rows.errors / (by_chance + 1e-300), 3)
    return shares


def _regions(module: ConfidenceModule, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest prototype, and its distance as a share of the largest in training."""
    novelty, encoder = module.error_model_.novelty, module.error_model_.encoder
    if novelty is None or encoder is None or not len(novelty.columns):
        return np.zeros(table.n_rows, np.intp), np.full(table.n_rows, 0.5)
    distances = squared_distances(encoder.encode(table).dense[:, novelty.columns], novelty.centers)
    return distances.argmin(axis=1), np.sqrt(distances.min(axis=1)) / (novelty.limits[0] + 1e-9)


class Chooser:
    """Chooses rows to label from any number of batches. A row that has a label is passed over."""

    def __init__(
        self,
        module: ConfidenceModule,
        n: int | None,
        purpose: str,
        max_error: float | None,
        level: float | None,
        random_state: Seed,
    ) -> None:
        check_choice("purpose", purpose, ("improve", "certify"))
        if n is not None and not is_count(n):
            raise ValueError(f"n={n!r} is not a number of rows, 1 or more.")
        self.module, self.is_random, self.rng = module, purpose == "certify", np.random.default_rng(random_state)
        self.is_needed = n is None and self.is_random
        self.n = n or (_rows_to_certify(module, max_error, level) if self.is_random else _DEFAULT_ROWS)
        # Room for copies, which are known as such only within a batch.
        self.shortlist = Reservoir(self.n if self.is_random else 5 * CANDIDATES_PER_ROW * self.n)

    def choose(self, table: Table, predictions: Predictions) -> np.ndarray:
        """From one table with no labels. Expected errors cost more than the choice, and most choices need none."""
        module, unknown = self.module, np.full(table.n_rows, np.nan)
        if self.is_random or _class_scores(module, predictions.scores) is not None:
            module.layout_.locate(table, type(module).__name__)
            if schema := module.output_schema:
                schema.check(predictions)
            expected = unknown
        else:
            expected = module.expected_errors(table, predictions).reshape(table.n_rows, -1).mean(axis=1)
        self.offer(
            Observed(table, np.arange(table.n_rows), expected, unknown, predictions.prediction), predictions.scores
        )
        return self.chosen()

    def offer(self, rows: Observed, scores: np.ndarray | None) -> None:
        luck = self.rng.exponential(size=rows.n_rows)
        keys = luck if self.is_random else -self._worth(rows, _class_scores(self.module, scores), luck)
        self.shortlist.offer(rows, np.where(rows.is_labelled, np.inf, keys))

    def _worth(self, rows: Observed, scores: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        """Each row's appeal, less a discount for where it lies; 0 for rows that cannot make the shortlist."""
        by_size = scores is None and not self.module.is_probability_
        if by_size:  # the largest errors are the noisiest rows, so sample widely
            relative = np.minimum(rows.expected / (self.module.usual_error or 1.0), 2)
            appeal = np.sqrt(relative) / (luck + 1e-3) ** 0.25
        else:
            appeal = np.minimum(rows.expected, 0.5) if scores is None else closeness(scores)
        appeal *= self._freshness(rows) * ~rows.is_labelled
        order, worth = np.argsort(-appeal), np.zeros(rows.n_rows)
        for start in range(0, rows.n_rows, _ROWS_PER_STEP):
            if np.count_nonzero(worth > appeal[order[start]]) >= self.shortlist.most:
                break
            at = np.sort(order[start : start + _ROWS_PER_STEP])
            worth[at] = appeal[at] * self._discount(rows.take(at), by_size)
        return worth

    def _discount(self, rows: Observed, favours_far_rows: bool) -> np.ndarray:
        """From 0 to 1: low where labels have looked random."""
        module, baseline = self.module, self.module.baseline_
        regions, distances = _regions(module, rows.table)
        discount: np.ndarray = np.minimum(distances, 1) if favours_far_rows else np.ones(rows.n_rows)
        if baseline is None or baseline.noise is None:
            return discount
        reducible = baseline.noise.reducible(baseline.members(rows.table, module.layout_, rows.answers), regions)
        discount *= np.maximum(reducible, np.clip(2 * distances - 2.4, 0, 1))  # the map does not reach far rows
        return discount

    def _freshness(self, rows: Observed) -> np.ndarray | float:
        layout = self.module.layout_
        keys = row_keys(rows.table, layout)
        has_inputs = np.any(keys != keys[0])  # the rows of a log with no inputs are all alike
        fresh = first_unseen(rows.table, layout, keys, self.module.seen_keys) if has_inputs else None
        return 1.0 if fresh is None else np.where(fresh, 1, _STALE)

    def chosen(self) -> np.ndarray:
        rows, keys = self.shortlist.rows, self.shortlist.keys
        if rows is None:
            raise ValueError("Every row has a label already.")
        if self.is_needed and rows.n_rows < self.n:
            warnings.warn(f"Certifying needs about {self.n:,} rows, and there are only {rows.n_rows:,}.", stacklevel=4)
        by_key = rows.positions[np.argsort(keys, kind="stable")[: self.n]]
        if self.is_random or not self.module.error_model_.encoder:
            return by_key
        worth = -keys * self._freshness(rows)
        best = np.sort(np.argsort(-worth, kind="stable")[: CANDIDATES_PER_ROW * self.n])
        inputs = self.module.error_model_.encoder.encode(rows.take(best).table)
        if not inputs.dense.shape[1] + inputs.sparse_width:
            return by_key
        points = sparse.hstack([inputs.dense, inputs.matrix], format="csr") if inputs.sparse_width else inputs.dense
        chosen: np.ndarray = rows.positions[best[spread_out(points, worth[best], min(self.n, rows.n_rows))]]
        return chosen


def _rows_to_certify(module: ConfidenceModule, max_error: float | None, level: float | None) -> int:
    certificate = module.certificate_
    if certificate is not None and max_error is None:
        max_error = certificate.max_error
    level = level or (certificate.confidence_level if certificate else 0.95)
    needed = module.rows_for_further_promises(level)
    if max_error is not None or not needed:
        needed.append(module.rows_needed(0.02 if max_error is None else max_error, level))
    return max(needed)
