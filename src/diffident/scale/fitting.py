"""Fitting a wrapper by passes: the predictor trains on every shard, and all else on samples of bounded size."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from diffident.confidence.module import MOST_ROWS, PREDICTION
from diffident.confidence.relations import order_inflation
from diffident.differential.fitting import NetworkEstimator
from diffident.differential.task import Task
from diffident.differential.tuning import Fold
from diffident.models.base import ConfidentModel
from diffident.models.holdout import Split, places_in_order, time_values
from diffident.progress import progress_bar
from diffident.scale.dealing import CERTIFYING, JUDGING, TRAINING, VALIDATING, Clock, Dealer, group_keys
from diffident.scale.samples import Sample
from diffident.scale.shards import Shard, Shards, ShardTuner
from diffident.scale.survey import Survey, naming_sampled_lines
from diffident.scale.workers import Workers
from diffident.store.batches import Batch
from diffident.store.data_files import naming_lines
from diffident.store.reading import Reading
from diffident.table.copies import repeats_are_expected, row_keys
from diffident.table.encoder import MAX_CATEGORIES, Encoder, Layout
from diffident.table.kinds import CATEGORY, IDENTIFIER, IGNORE, find_kinds
from diffident.table.labelled import Labelled
from diffident.table.labels import as_numbers, class_codes, find_classes, is_present
from diffident.table.source import Table, find_column
from diffident.table.vocabulary import Vocabulary, merge_slips

SAMPLED_ROWS = {TRAINING: 80_000, VALIDATING: 30_000, JUDGING: MOST_ROWS, CERTIFYING: 250_000}
_AUTO_HOLDOUT = 0.1  # of a table this large, that is plenty
_ROWS_PER_CLASS = 3  # that the training sample holds at least


@dataclass
class Part:
    """The labelled rows of a batch."""

    frame: pl.DataFrame  # the inputs with their types, and the target as the file has it
    table: Table
    y: np.ndarray
    keys: np.ndarray
    positions: np.ndarray


@dataclass
class Plan:
    """What a pass needs to know about any batch."""

    reading: Reading
    layout: Layout
    dealer: Dealer

    def part(self, frame: pl.DataFrame, positions: np.ndarray) -> Part | None:
        if not frame.height:
            return None
        X, y = self.reading(frame)
        frame = X.with_columns(frame[self.reading.target])
        keys, rows = row_keys(Table(X), self.layout), np.flatnonzero(is_present(y))
        if len(rows) < len(y):
            frame, X, y, keys, positions = frame[rows], X[rows], y[rows], keys[rows], positions[rows]
        return Part(frame, Table(X), y, keys, positions) if len(rows) else None

    def part_of(self, batch: Batch, first_row: int) -> Part | None:
        with naming_lines(batch):
            return self.part(batch.frame, first_row + np.arange(batch.frame.height))

    def places(self, part: Part) -> np.ndarray:
        return self.dealer.places(part.table, part.keys, part.positions)

    def labelled(self, *samples: Sample) -> Labelled:
        X, y = self.reading(pl.concat([sample.frame for sample in samples], how="vertical_relaxed"))
        table = Table(X)
        groups = None if self.dealer.group is None else table.values(table.position(self.dealer.group))
        return Labelled.gather(table, y, None, groups, layout=self.layout)


@dataclass
class Dealt:
    """What the second pass finds."""

    samples: dict[int, Sample]
    n_rows: np.ndarray  # by role
    examples: Sample  # a few training rows of every class
    categories: list[Counter[str]]  # of the training rows


def _few_per_class(sample: Sample, target: str) -> Sample:
    ranks = sample.frame.select(pl.int_range(pl.len()).over(pl.selectors.by_name(target))).to_series()
    return sample.take(np.flatnonzero(ranks.to_numpy() < _ROWS_PER_CLASS))


def _deal_part(context: tuple[Plan, dict[int, int], np.ndarray], batch: Batch, first_row: int) -> Dealt | None:
    plan, most, n_expected = context
    if (part := plan.part_of(batch, first_row)) is None:
        return None
    roles = plan.dealer.roles(plan.places(part))
    rows = Sample(part.frame, part.positions, plan.dealer.priorities(part.keys, part.positions), 0)
    of_role = {role: replace(rows, most=most[role]).take(np.flatnonzero(roles == role)) for role in most}
    examples = replace(of_role[TRAINING], most=1 << 30)
    examples = (
        examples.take(np.arange(0)) if plan.reading.labels is None else _few_per_class(examples, plan.reading.target)
    )
    categories = []
    for column in plan.layout.of_kind(CATEGORY):
        codes, texts = part.table.texts(column)
        counts = np.bincount(codes[roles == TRAINING], minlength=len(texts)).tolist()
        categories.append(+Counter(dict(zip(texts, counts, strict=True))))
    samples = {role: sample.thinned(n_expected[role]) for role, sample in of_role.items()}
    return Dealt(samples, np.bincount(roles, minlength=4), examples, categories)


def _deal(workers: Workers, plan: Plan, n_expected: np.ndarray) -> Dealt:
    parts = filter(None, workers.over_parts(_deal_part, (plan, dict(SAMPLED_ROWS), n_expected)))
    total: Dealt = next(parts)
    for part in parts:
        total.samples = {role: sample.followed_by(part.samples[role]) for role, sample in total.samples.items()}
        total.n_rows += part.n_rows
        total.examples = _few_per_class(total.examples.extended(part.examples), plan.reading.target)
        for at, counts in enumerate(total.categories):
            counts.update(part.categories[at])
            if len(counts) > 4 * MAX_CATEGORIES:
                total.categories[at] = Counter(dict(counts.most_common(2 * MAX_CATEGORIES)))
    total.samples = {role: sample.trimmed() for role, sample in total.samples.items()}
    return total


def _group_starts(plan: Plan, batch: Batch, first_row: int) -> pl.DataFrame | None:
    if (part := plan.part_of(batch, first_row)) is None:
        return None
    assert plan.dealer.clock
    groups = group_keys(part.table, str(plan.dealer.group), np.zeros(len(part.y), np.uint64))
    starts = pl.DataFrame({"group": groups, "start": plan.dealer.clock(part.table, part.positions)})
    return starts.filter(pl.col("group") != 0).group_by("group").min()


def _encode_part(context: Any, batch: Batch, first_row: int) -> list[Any]:
    """A shard of the training rows, if any; its size; and which of `watched` keys the rows that do not certify have."""
    plan, encoder, targets_of, watched = context
    if (part := plan.part_of(batch, first_row)) is None:
        return [None, (0, 0, watched[:0])]
    roles = plan.dealer.roles(plan.places(part))
    seen, rows = watched[np.isin(watched, part.keys[roles != CERTIFYING])], np.flatnonzero(roles == TRAINING)
    if not len(rows):
        return [None, (0, 0, seen)]
    shard = Shard(encoder.encode(part.table.take(rows)), targets_of(part.y[rows]))
    return [shard, (len(rows), shard.n_bytes, seen)]


def _vocabulary(counts: Counter[str]) -> Vocabulary:
    texts = sorted(counts)
    return Vocabulary.fit(texts, merge_slips(texts, np.array([counts[text] for text in texts])), MAX_CATEGORIES)[0]


def _targets(classes: np.ndarray | None, estimator: Any, y: np.ndarray) -> np.ndarray:
    if classes is None:
        return np.asarray(estimator.scaled_targets(as_numbers(y, "y")), np.float32)
    return class_codes(y, classes)


class _Passes:
    def __init__(
        self, model: ConfidentModel, workers: Workers, survey: Survey, reading: Reading, layout: Layout
    ) -> None:
        self.model, self.workers, self.n_given, self.rng = model, workers, survey.n_rows, model._generator()
        self.trains = not model._is_frozen
        self.plan = Plan(
            reading, layout, Dealer(int(self.rng.integers(1 << 62)), _name(layout, model.group_column), True)
        )
        with naming_sampled_lines(workers, survey.sample):
            surveyed = self.plan.part(survey.sample.frame, survey.sample.positions)
        if surveyed is None:
            raise ValueError(f"Too few rows have a label in {survey.target!r}. Keep those that do, and fit on them.")
        self.surveyed, self.n_labelled = surveyed, survey.n_rows * len(surveyed.y) / survey.sample.frame.height
        distinct = np.unique(surveyed.keys, return_index=True)[1]
        self.plan.dealer.joins_copies = not repeats_are_expected(surveyed.table, self.plan.layout, distinct)
        self.seen = np.empty(0, np.uint64)

    def follow_order(self, column: str | None) -> None:
        """From here on, places rise with time; with no column, with the order of the rows."""
        dealer, part = self.plan.dealer, self.surveyed
        dealer.clock = Clock.of(column, part.table, self.n_given)
        if dealer.group is not None:
            starts: list[pl.DataFrame] = []
            for more in self.workers.over_parts(_group_starts, self.plan):
                starts += [] if more is None else [more]
                if sum(map(len, starts[1:])) > len(starts[0] if starts else ()):
                    starts = [pl.concat(starts).group_by("group").min()]
            dealer.starts = pl.concat(starts).group_by("group").min().sort("group").rechunk()
        ticks = dealer.starting_ticks(part.table, part.keys, part.positions)
        order = np.argsort(ticks, kind="stable")
        strata = Labelled(part.table, self.plan.layout, part.y, ticks, None, part.positions).strata
        places = places_in_order(order, strata if self.trains and self.model._has_classes else None, None)
        dealer.ticks = ticks[order], places[order]

    def fit(self) -> tuple[Labelled, Split, Any]:
        model, plan = self.model, self.plan
        holdout: Any = 0 if model.max_error is None else _AUTO_HOLDOUT if model.holdout == "auto" else model.holdout
        places = plan.places(self.surveyed)
        plan.dealer = plan.dealer.with_cuts(places, self.n_labelled, holdout, self.trains)
        n_expected = np.bincount(plan.dealer.roles(places), minlength=4) * self.n_labelled / len(places)
        with progress_bar("Drawing samples", None, model.verbose):
            self.dealt = _deal(self.workers, plan, n_expected)

        held = self.dealt.samples[JUDGING], self.dealt.samples[CERTIFYING]
        rows, n_judging = plan.labelled(*held), held[0].frame.height
        rows.positions = positions = np.concatenate([sample.positions for sample in held])
        places = plan.dealer.places(rows.table, rows.keys, positions)
        clock = plan.dealer.clock
        times = time_values(rows.table, clock.column) if clock and clock.column else positions
        order = np.lexsort((positions, times))
        fitting, certifying = order[order < n_judging], order[order >= n_judging]
        self.watched = np.unique(rows.keys[certifying])
        split = Split(
            fitting, certifying, places[fitting], np.zeros(len(certifying), bool), clock is not None, self.train
        )
        judged = model.fit_split(rows, split)
        model.module_.note_seen(self.seen)
        return rows, split, judged

    def train(self, estimator: Any) -> Any:
        """Under a limit on size this is called again, with a smaller estimator."""
        training, validating = self.dealt.samples[TRAINING], self.dealt.samples[VALIDATING]
        examples = self.dealt.examples
        training = training.extended(examples.take(np.flatnonzero(examples.priorities >= training.cutoff)))
        rows, n_training = self.plan.labelled(training, validating), training.frame.height
        classes = find_classes(rows.y) if self.model._has_classes else None
        encoder, inputs = estimator.fit_encoder(rows, 1 if classes is None else len(classes))
        if estimator.max_parameters is None and self.dealt.categories:  # a sample misses most of the rarer ones
            encoder = replace(encoder, categories=[_vocabulary(counts) for counts in self.dealt.categories])
            inputs = encoder.encode(rows.table)

        def make_tuner(task: Task, folds: Any, *settings: Any, **named: Any) -> ShardTuner:
            # By now a regressor knows the scale of its targets.
            shards = self._make_shards(encoder, partial(_targets, classes, copy.copy(estimator)))
            fold = Fold(np.arange(n_training), np.arange(n_training, rows.n_rows))
            return ShardTuner(shards, fold, task, *settings, **named)

        return estimator.fit_encoded(rows, encoder, inputs, make_tuner)

    def _make_shards(self, encoder: Encoder, targets_of: Callable[[np.ndarray], np.ndarray]) -> Shards:
        workers = self.workers
        parts = workers.keep_parts(_encode_part, (self.plan, encoder, targets_of, self.watched), 2)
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


def _name(layout: Layout, column: Any) -> str | None:
    return None if column is None or not layout.names else layout.names[find_column(column, layout.names)]


def input_kinds(model: ConfidentModel, names: list[str]) -> dict[str, str | None]:
    """How to read each input from text, as far as the model's parameters say."""
    declared: dict[Any, str | None] = {model.by: CATEGORY} if model.by not in (None, PREDICTION) else {}
    declared |= model._parts()[1].column_kinds or {}
    declared |= {} if model.time_column is None else {model.time_column: None}
    kinds: dict[str, str | None] = dict.fromkeys(names)
    for column, kind in declared.items():
        if not isinstance(column, str):
            raise ValueError(f"The columns of a file are known by name. Give a name in place of {column!r}.")
        kinds[names[find_column(column, names)]] = kind
    return kinds


def fit_by_passes(model: ConfidentModel, workers: Workers, survey: Survey, reading: Reading) -> Table:
    """Fit `model` in place. Return the rows that `summarize` needs in place of X."""
    with naming_sampled_lines(workers, survey.sample):
        X, y = reading(survey.sample.frame)
        kinds = find_kinds(Table(X), model._parts()[1].column_kinds, survey.n_rows) if X.width else []
        if not model._is_frozen and set(kinds) <= {IGNORE, IDENTIFIER}:
            raise ValueError("The table has no column to learn from beside the target, identifiers and ignored ones.")
        if survey.is_whole:
            model.fit(X, y)
    judged = (
        Table(X)
        if survey.is_whole
        else _fit_large(model, workers, survey, reading.settled(X), Layout(X.columns, kinds, X.width))
    )
    reading.finish(model)
    return judged


def _fit_large(model: ConfidentModel, workers: Workers, survey: Survey, reading: Reading, layout: Layout) -> Table:
    if not model._is_frozen and not isinstance(model._parts()[0], NetworkEstimator):
        raise ValueError(
            f"A {type(model.estimator).__name__} cannot be trained by passes. Leave estimator= out, or fit it "
            "yourself on other rows and pass FrozenEstimator(it)."
        )
    passes = _Passes(model, workers, survey, reading, layout)
    if model.time_column is not None:
        passes.follow_order(_name(layout, model.time_column))
    rows, split, judged = passes.fit()
    if (
        not split.is_ordered
        and judged.expected is not None
        and order_inflation(judged.rows, judged.expected, judged.errors) > 1
    ):
        passes.follow_order(None)
        rows, split, judged = passes.fit()
    model.conclude(rows, rows.n_rows, split, judged)
    n_rows = passes.dealt.n_rows
    n_fitting = n_rows[:CERTIFYING].sum() if passes.trains else len(split.fitting)
    counts = {"n_rows": survey.n_rows, "n_unlabelled": survey.n_rows - n_rows.sum(), "n_fitting": n_fitting}
    model.assessment_ |= {name: int(count) for name, count in counts.items()}
    return _SomeRows(rows, survey.n_rows)
