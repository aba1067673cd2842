"""What a module offers once it is in use: the error of unlabelled rows, and which of them to label."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from diffident.confidence.auto import Auto
from diffident.confidence.cases import CLASSES, Said, as_rows
from diffident.confidence.notebook import with_summary
from diffident.insight.baseline import Baseline, Scale
from diffident.insight.choosing import CANDIDATES_PER_ROW, NoiseMap, closeness, rank_chance, spread_out
from diffident.insight.estimate import Estimate, Estimator
from diffident.insight.monitor import Monitor
from diffident.insight.observed import Observed, Reservoir
from diffident.table.copies import repeats_are_expected, row_keys
from diffident.table.estimator import check_choice, is_count
from diffident.table.kinds import CATEGORY, NUMBER
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column, as_values, is_present
from diffident.table.prototypes import squared_distances
from diffident.table.source import Table

_DEFAULT_ROWS = 100
_ROWS_PER_STEP = 20_000


class ModuleAuditing:
    """A part of `ConfidenceModule`."""

    baseline_: Baseline | None

    def estimate_mean_error(
        self: Any, X: Any, y: Any = None, *, prediction: Any = None, scores: Any = None, time: Any = None
    ) -> Estimate:
        """The mean error of these rows, with a band, and whether they differ from the training rows.

        `y` may hold labels for a random few, and None or NaN for the rest. `time` is a column of X,
        or a value per row, for an estimate per period.
        """
        return estimate(self, self.observe(X, y, prediction=prediction, scores=scores), time)

    def choose_to_label(
        self: Any,
        X: Any,
        n: int | None = None,
        purpose: str = "improve",
        *,
        prediction: Any = None,
        scores: Any = None,
        max_error: float | None = None,
        random_state: Any = 0,
    ) -> np.ndarray:
        """Positions of the rows most worth labelling; see `ConfidentClassifier.choose_to_label`."""
        self._check_fitted()
        chooser, table = Chooser(self, n, purpose, max_error, None, random_state), Table.of(as_rows(X, prediction))
        said = Said.of(prediction, scores, table.n_rows)
        chooser.offer(self.observe(table, prediction=prediction, scores=scores), said.scores)
        return chooser.chosen()

    def observe(self: Any, X: Any, y: Any = None, *, prediction: Any = None, scores: Any = None) -> Observed:
        """The rows with their expected errors, and the real errors of those that have a label."""
        table = Table.of(as_rows(X, prediction))
        expected = self.predict(table, prediction=prediction, scores=scores)
        accepted = None if self.certificate_ is None else self.accepted(table, expected, prediction)
        return observed(self, table, Said.of(prediction, None, table.n_rows).prediction, expected, accepted, y)

    def _repr_mimebundle_(self: Any, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        if not hasattr(self, "learner_"):
            return bundle
        return with_summary(bundle, self, self.certificate_, float(np.mean(self.mean_error_)))

    def take_baseline(self: Any, rows: Labelled, said: Said, errors: np.ndarray, held_out: np.ndarray | None) -> None:
        """The end of `fit`: keep what later rows will be compared with."""
        assert said.prediction is not None
        expected, losses = (errors if held_out is None else held_out).mean(axis=1), errors.mean(axis=1)
        seen = Observed(rows.table, np.arange(rows.n_rows), expected, losses, said.prediction, rows.y)
        is_amount = said.prediction.dtype.kind in "iuf" and (self.error != "failure" or self.tolerance > 0)
        kind = NUMBER if is_amount else CATEGORY
        baseline, some, members = Baseline.fit(seen, self.layout_, kind, _scale(self), held_out is not None)
        scores = _class_scores(self, said.take(some.positions).scores)
        n_regions = len(self.novelty_.centers) if self.novelty_ else 1
        chance, regions = _chance(self, some, scores), _regions(self, some.table)[0]
        baseline.noise = NoiseMap.fit(chance, members, regions, n_regions, is_amount)
        self.baseline_ = baseline


def _scale(module: Any) -> Scale:
    return Scale(module.is_probability_, 1.0 if module.is_probability_ else float(np.mean(module.mean_error_)) or 1.0)


def observed(
    module: Any,
    table: Table,
    prediction: np.ndarray | None,
    expected: np.ndarray,
    accepted: np.ndarray | None,
    y: Any,
    first_row: int = 0,
) -> Observed:
    """With several outputs, a row's error is their mean."""
    n_rows = table.n_rows
    rows = np.arange(first_row, first_row + n_rows)
    found = Observed(table, rows, expected.reshape(n_rows, -1).mean(axis=1), np.full(n_rows, np.nan), prediction)
    found.accepted = accepted
    if y is not None:
        if prediction is None:
            raise ValueError("prediction= is needed to compare with y.")
        found.truth = as_values(y, "y", n_rows)
        if (known := is_present(found.truth)).any():
            errors = module.measure_errors(found.truth[known], prediction[known])
            found.errors[known] = errors.reshape(len(errors), -1).mean(axis=1)
    return found


def start_monitor(module: Any) -> Monitor:
    return Monitor(Estimator(module.layout_, _scale(module), getattr(module, "baseline_", None)))


def find_time(table: Table, time: Any) -> tuple[Table, int] | None:
    if time is None:
        return None
    if isinstance(time, str | int):
        return table, table.position(time)
    return Table(as_column(time, "time", table.n_rows)[:, None]), 0


def estimate(module: Any, rows: Observed, time: Any) -> Estimate:
    monitor = start_monitor(module)
    monitor.add(rows, find_time(rows.table, time))
    return monitor.estimate()


def _class_scores(module: Any, scores: np.ndarray | None) -> np.ndarray | None:
    """The scores, if they are known to have a column for each class."""
    has_classes = isinstance(module.learner_, Auto) and module.learner_.answers.kind == CLASSES
    return scores if has_classes and scores is not None and scores.shape[1] > 1 else None


def _chance(module: Any, rows: Observed, scores: np.ndarray | None) -> np.ndarray:
    """Each row's loss, over the mean loss of shuffled labels."""
    assert rows.truth is not None
    if scores is not None:
        labels = module.learner_.answers.codes(rows.truth)  # a class with no score comes last
        return rank_chance(
            np.column_stack([scores, np.full(len(scores), -np.inf)]), np.minimum(labels, scores.shape[1])
        )
    if callable(module.error):  # it may not take pairs that do not belong together
        return np.minimum(rows.errors / (3 * rows.errors.mean() + 1e-300), 3)
    shuffled = module.measure_errors(np.random.default_rng(0).permutation(rows.truth), rows.prediction)
    return np.minimum(rows.errors / (shuffled.mean() + 1e-300), 3)


def _regions(module: Any, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest prototype, and its distance as a share of the largest in training."""
    novelty = module.novelty_
    if novelty is None or not len(novelty.columns):
        return np.zeros(table.n_rows, np.intp), np.full(table.n_rows, 0.5)
    distances = squared_distances(module.encoder_.encode(table).dense[:, novelty.columns], novelty.centers)
    return distances.argmin(axis=1), np.sqrt(distances.min(axis=1)) / (novelty.limits[0] + 1e-9)


class Chooser:
    """Chooses rows to label from any number of batches. A row that has a label is passed over."""

    def __init__(
        self, module: Any, n: int | None, purpose: str, max_error: float | None, level: float | None, random_state: Any
    ) -> None:
        check_choice("purpose", purpose, ("improve", "certify"))
        if n is not None and not is_count(n):
            raise ValueError(f"n={n!r} is not a number of rows, 1 or more.")
        self.module, self.is_random, self.rng = module, purpose == "certify", np.random.default_rng(random_state)
        self.is_needed = n is None and self.is_random
        self.n = n or (_rows_to_certify(module, max_error, level) if self.is_random else _DEFAULT_ROWS)
        # Room for copies, which are known as such only within a batch.
        self.shortlist = Reservoir(self.n if self.is_random else 5 * CANDIDATES_PER_ROW * self.n)

    def offer(self, rows: Observed, scores: np.ndarray | None) -> None:
        keys = self.rng.exponential(size=rows.n_rows)
        if not self.is_random:
            steps = np.array_split(np.arange(rows.n_rows), rows.n_rows // _ROWS_PER_STEP + 1)
            scores = _class_scores(self.module, scores)
            worth = [self._worth(rows.take(at), None if scores is None else scores[at], keys[at]) for at in steps]
            keys = -np.concatenate(worth) * np.where(self._is_fresh(rows), 1, 1e-100)
        self.shortlist.offer(rows, np.where(rows.is_labelled, np.inf, keys))

    def _is_fresh(self, rows: Observed) -> np.ndarray:
        """False for a row that fitting has seen, and for all copies of a row but one, unless rows repeat by chance."""
        keys, fresh = row_keys(rows.table, self.module.layout_), np.zeros(rows.n_rows, bool)
        first = np.unique(keys, return_index=True)[1]
        fresh[first] = ~np.isin(keys[first], self.module.seen_keys)
        is_moot = fresh.all() or len(first) == 1 or repeats_are_expected(rows.table, self.module.layout_, first)
        return fresh | is_moot

    def _worth(self, rows: Observed, scores: np.ndarray | None, luck: np.ndarray) -> np.ndarray:
        module, baseline = self.module, getattr(self.module, "baseline_", None)
        regions, distances = _regions(module, rows.table)
        if scores is not None:
            worth = closeness(scores)
        elif module.is_probability_:
            worth = np.minimum(rows.expected, 0.5)
        else:  # the largest errors are the noisiest rows, so sample widely, leaning to those far from any label
            relative = np.minimum(rows.expected / _scale(module).unit, 2)
            worth = np.sqrt(relative) * np.minimum(distances, 1) / (luck + 1e-3) ** 0.25
        if baseline is None or baseline.noise is None:
            return worth
        reducible = baseline.noise.reducible(baseline.members(rows.table, module.layout_, rows.answers), regions)
        return worth * np.maximum(reducible, np.clip(2 * distances - 2.4, 0, 1))  # the map does not reach far rows

    def chosen(self) -> np.ndarray:
        rows, keys = self.shortlist.rows, self.shortlist.keys
        if rows is None:
            raise ValueError("Every row has a label already.")
        if self.is_needed and rows.n_rows < self.n:
            warnings.warn(f"Certifying needs about {self.n:,} rows, and there are only {rows.n_rows:,}.", stacklevel=3)
        inputs = None if self.is_random or not self.module.encoder_ else self.module.encoder_.encode(rows.table)
        if inputs is None or not inputs.dense.shape[1] + inputs.sparse_width:
            return rows.positions[np.argsort(keys, kind="stable")[: self.n]]
        points: Any = inputs.dense
        if inputs.sparse_width:  # as a matrix, whose indices are as narrow as scikit-learn wants them
            points = sparse.csr_matrix(sparse.hstack([inputs.dense, inputs.matrix]).tocoo())
        worth = -keys * np.where(self._is_fresh(rows), 1, 1e-100)
        return rows.positions[spread_out(points, worth, min(self.n, rows.n_rows))]


def _rows_to_certify(module: Any, max_error: float | None, level: float | None) -> int:
    certificate = module.certificate_
    if certificate is not None and max_error is None:
        max_error = certificate.max_error
    level = level or (certificate.confidence_level if certificate else 0.95)
    return module.rows_needed(0.02 if max_error is None else max_error, level)
