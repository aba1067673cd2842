"""Fitting a wrapper by passes: the predictor trains on every shard, and all else on samples of bounded size."""

import copy
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from diffident.confidence.certifying import PREDICTION
from diffident.confidence.predictions import HeldOutResults
from diffident.core.arguments import generator_of
from diffident.core.progress import progress_bar
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.task import Task
from diffident.io.file_schema import FileSchema
from diffident.models.base import ConfidentModel
from diffident.models.fitting import Training
from diffident.models.holdout import (
    Split,
    error_group_column,
    has_error_runs,
    holdout_share,
    places_in_order,
    time_values,
)
from diffident.out_of_core.copy_keys import CopyKeys
from diffident.out_of_core.passes import PassContext, draw_samples, encode_part, find_group_starts
from diffident.out_of_core.shards import Shards, ShardTuner
from diffident.out_of_core.splitting import CERTIFYING, JUDGING, TRAINING, VALIDATING, Clock, HashSplitter
from diffident.out_of_core.survey import Survey, naming_sampled_lines
from diffident.out_of_core.workers import Workers
from diffident.table.columns.category import CategoryEncoder
from diffident.table.copies import repeats_are_expected
from diffident.table.encoder import MAX_CATEGORIES, Encoder, Layout
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, find_kinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers, class_codes, find_classes
from diffident.table.related import find_related, with_group_column, without_named_groups
from diffident.table.row_order import is_trajectory
from diffident.table.sketch import RowSketch, n_buckets_for, repeat_share, rounded_keys
from diffident.table.source import Table, find_column
from diffident.table.splits import Fold
from diffident.table.vocabulary import Vocabulary, merge_slips


def _vocabulary(counts: Counter[str]) -> Vocabulary:
    texts = sorted(counts)
    return Vocabulary.fit(texts, merge_slips(texts, np.array([counts[text] for text in texts])), MAX_CATEGORIES)[0]


def _targets(classes: np.ndarray | None, estimator: NetworkEstimator, y: np.ndarray) -> np.ndarray:
    if classes is None:
        return np.asarray(estimator.scaled_targets(as_numbers(y, "y")), np.float32)
    return class_codes(y, classes)


class _Passes:
    def __init__(
        self, model: ConfidentModel, workers: Workers, survey: Survey, reading: FileSchema, layout: Layout
    ) -> None:
        self.model, self.workers, self.n_given, self.rng = (
            model,
            workers,
            survey.n_rows,
            generator_of(model.random_state),
        )
        self.trains = not model.is_frozen
        self.plan = PassContext(
            reading, layout, HashSplitter(int(self.rng.integers(1 << 62)), _name(layout, model.group_column), True)
        )
        with naming_sampled_lines(workers, survey.sample):
            surveyed = self.plan.part(survey.sample.frame, survey.sample.positions)
        if surveyed is None:
            raise ValueError(f"Too few rows have a label in {survey.target!r}. Keep those that do, and fit on them.")
        self.surveyed, self.n_labelled = surveyed, survey.n_rows * len(surveyed.y) / survey.sample.frame.height
        distinct = np.unique(surveyed.keys, return_index=True)[1]
        self.plan.splitter.joins_copies = not repeats_are_expected(surveyed.table, self.plan.layout, distinct)
        self.seen, self.declared = np.empty(0, np.uint64), model.declared_kinds()
        self.sample = find_related(self.plan.labelled(survey.sample), model.has_classes, self.declared)
        self.follow_relations()

    def follow_relations(self) -> None:
        """From here on, the rows that the sample shows to be related share a role."""
        plan, self.sample = self.plan, without_named_groups(self.sample)
        plan.layout, plan.related = self.sample.layout, self.sample.related
        plan.splitter.group = plan.related.group_column or plan.splitter.group
        plan.splitter.copy_keys = None if self.sample.near_copies is None else CopyKeys.of(self.sample)
        self.surveyed.keys = self.sample.keys

    def follow_order(self, column: str | None) -> None:
        """From here on, places rise with time; with no column, with the order of the rows."""
        splitter, part = self.plan.splitter, self.surveyed
        splitter.clock = Clock.of(column, part.table, self.n_given)
        if splitter.group is not None:
            splitter.starts = find_group_starts(self.workers, self.plan)
        ticks = splitter.starting_ticks(part.table, part.keys, part.positions)
        order = np.argsort(ticks, kind="stable")
        strata = Labelled(part.table, self.plan.layout, part.y, ticks, None, part.positions).strata
        places = places_in_order(order, strata if self.trains and self.model.has_classes else None, None)
        splitter.ticks = ticks[order], places[order]

    def fit(self) -> tuple[Labelled, Split, HeldOutResults]:
        model, plan = self.model, self.plan
        scale = self.n_labelled / self.sample.n_rows
        holdout = holdout_share(model.holdout, model.request, self.sample, scale) if model.has_promise else 0
        places = plan.places(self.surveyed)
        plan.splitter = plan.splitter.with_cuts(places, self.n_labelled, holdout, self.trains)
        keys = rounded_keys(self.surveyed.table, plan.layout)
        plan.n_buckets = n_buckets_for(self.n_labelled * (1 - holdout) * len(np.unique(keys)) / len(keys))
        n_expected = np.bincount(plan.splitter.roles(places), minlength=4) * self.n_labelled / len(places)
        with progress_bar("Drawing samples", None, model.verbose):
            self.split_samples = draw_samples(self.workers, plan, n_expected)

        held = self.split_samples.samples[JUDGING], self.split_samples.samples[CERTIFYING]
        rows, n_judging = plan.labelled(*held), held[0].frame.height
        rows.positions = positions = np.concatenate([sample.positions for sample in held])
        if self.sample.near_copies is not None:
            rows = find_related(rows, model.has_classes, self.declared)
        places = plan.splitter.places(rows.table, rows.keys, positions)
        clock = plan.splitter.clock
        times = time_values(rows.table, clock.column) if clock and clock.column else positions
        order = np.lexsort((positions, times))
        fitting, certifying = order[order < n_judging], order[order >= n_judging]
        self.watched = np.unique(rows.keys[certifying])
        split = Split(fitting, certifying, places[fitting], np.zeros(len(certifying), bool), clock is not None)
        held_out = model.fit_split(rows, split, Training(train=self.train))
        model.module_.note_seen(self.seen)
        if model.max_bytes is None:  # otherwise that of the module's own rows stays, for which there is room
            fitted = self.split_samples.bucket_counts, int(self.split_samples.n_rows[:CERTIFYING].sum())
            model.module_.sketch_ = RowSketch.of_counts(*fitted, repeat_share(keys), plan.splitter.joins_copies)
        return rows, split, held_out

    def train(self, estimator: NetworkEstimator) -> None:
        """Under a limit on size this is called again, with a smaller estimator."""
        training, validating = self.split_samples.samples[TRAINING], self.split_samples.samples[VALIDATING]
        examples = self.split_samples.examples
        training = training.extended(examples.take(np.flatnonzero(examples.priorities >= training.cutoff)))
        rows, n_training = self.plan.labelled(training, validating), training.frame.height
        classes = find_classes(rows.y) if self.model.has_classes else None
        encoder, inputs = estimator.fit_encoder(rows, 1 if classes is None else len(classes))
        if estimator.max_parameters is None and self.split_samples.categories:  # a sample misses most of the rarer ones
            encoder = encoder.replacing([CategoryEncoder(_vocabulary(each)) for each in self.split_samples.categories])
            inputs = encoder.encode(rows.table)

        def make_tuner(task: Task, folds: Any, *settings: Any, **named: Any) -> ShardTuner:
            # By now a regressor knows the scale of its targets.
            shards = self._make_shards(encoder, partial(_targets, classes, copy.copy(estimator)))
            fold = Fold(np.arange(n_training), np.arange(n_training, rows.n_rows))
            return ShardTuner(shards, fold, task, *settings, **named)

        estimator.fit_encoded(rows, encoder, inputs, make_tuner)

    def _make_shards(self, encoder: Encoder, targets_of: Callable[[np.ndarray], np.ndarray]) -> Shards:
        workers = self.workers
        parts = workers.keep_parts(encode_part, (self.plan, encoder, targets_of, self.watched), 2)
        n_rows, n_bytes, seen = zip(*workers.gather([report for _, report in parts]), strict=True)
        handles = [shard for (shard, _), n in zip(parts, n_rows, strict=True) if n]
        del parts
        self.seen = np.unique(np.concatenate(seen))
        return Shards(workers, handles, sum(n_rows), sum(n_bytes), self.rng)


class _SomeRows(Table):
    """Stands for the whole table, of which it holds the rows at `positions`."""

    def __init__(self, rows: Labelled, n_rows: int) -> None:
        super().__init__(rows.table.as_given())
        self.n_rows, self._held = n_rows, rows

    def take(self, rows: np.ndarray) -> Table:
        order = np.argsort(self._held.positions)
        return self._held.table.take(order[np.searchsorted(self._held.positions, rows, sorter=order)])


def _name(layout: Layout, column: str | int | None) -> str | None:
    return None if column is None or not layout.names else layout.names[find_column(str(column), layout.names)]


def input_kinds(model: ConfidentModel, names: list[str]) -> dict[str, str | None]:
    """How to read each input from text, as far as the model's parameters say."""
    declared: dict[str | int | None, str | None] = {model.by: CATEGORY} if model.by not in (None, PREDICTION) else {}
    declared |= model.unfitted_parts()[1].column_kinds or {}
    declared |= {} if model.time_column is None else {model.time_column: None}
    kinds: dict[str, str | None] = dict.fromkeys(names)
    for column, kind in declared.items():
        if not isinstance(column, str):
            raise ValueError(f"The columns of a file are known by name. Give a name in place of {column!r}.")
        kinds[names[find_column(column, names)]] = kind
    return kinds


def fit_by_passes(model: ConfidentModel, workers: Workers, survey: Survey, reading: FileSchema) -> Table:
    """Fit `model` in place. Return the rows that `summarize` needs in place of X."""
    with naming_sampled_lines(workers, survey.sample):
        X, y = reading(survey.sample.frame)
        kinds = find_kinds(Table(X), model.unfitted_parts()[1].column_kinds, survey.n_rows) if X.width else []
        if not model.is_frozen and set(kinds) <= {IGNORE, IDENTIFIER}:
            raise ValueError("The table has no column to learn from beside the target, identifiers and ignored ones.")
        if survey.is_whole:
            model.fit(X, y)
    if not survey.is_whole:
        table = _fit_large(model, workers, survey, reading.settled(X), Layout(X.columns, kinds, X.width))
    reading.finish(model)
    return Table(X) if survey.is_whole else table


def _fit_large(model: ConfidentModel, workers: Workers, survey: Survey, reading: FileSchema, layout: Layout) -> Table:
    if not model.is_frozen and not isinstance(model.unfitted_parts()[0], NetworkEstimator):
        raise ValueError(
            f"A {type(model.estimator).__name__} cannot be trained by passes. Leave estimator= out, or fit it "
            "yourself on other rows and pass FrozenEstimator(it)."
        )
    passes = _Passes(model, workers, survey, reading, layout)
    if model.time_column is not None:
        passes.follow_order(_name(layout, model.time_column))
    elif is_trajectory(passes.sample):
        passes.follow_order(None)
    rows, split, held_out = passes.fit()
    if (column := error_group_column(rows, held_out, passes.declared)) is not None:
        passes.sample = with_group_column(passes.sample, column)
        passes.follow_relations()
        if clock := passes.plan.splitter.clock:
            passes.follow_order(clock.column)
        rows, split, held_out = passes.fit()
    if not split.is_ordered and has_error_runs(held_out):
        passes.follow_order(None)
        rows, split, held_out = passes.fit()
    model.conclude(rows, rows.n_rows, split, held_out)
    n_rows = passes.split_samples.n_rows
    n_fitting = n_rows[:CERTIFYING].sum() if passes.trains else len(split.fitting)
    n_given, n_labelled = int(survey.n_rows), int(n_rows.sum())
    model.assessment_ |= {"n_rows": n_given, "n_unlabelled": n_given - n_labelled, "n_fitting": int(n_fitting)}
    return _SomeRows(rows, survey.n_rows)
