"""What the passes after the survey do with each part of the table, and how their results add up."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from diffident.confidence.module import MOST_ROWS
from diffident.io.batches import Batch
from diffident.io.data_files import naming_lines
from diffident.io.file_schema import FileSchema
from diffident.out_of_core.samples import Sample
from diffident.out_of_core.shards import Shard
from diffident.out_of_core.splitting import CERTIFYING, JUDGING, TRAINING, VALIDATING, HashSplitter, group_keys
from diffident.out_of_core.workers import Workers
from diffident.table.copies import row_keys
from diffident.table.encoder import MAX_CATEGORIES, Encoder, Layout
from diffident.table.kinds import CATEGORY
from diffident.table.labelled import Labelled, Related
from diffident.table.labels import is_present
from diffident.table.related import with_group_column
from diffident.table.sketch import bucket_counts, rounded_keys
from diffident.table.source import Table

SAMPLED_ROWS = {TRAINING: 80_000, VALIDATING: 30_000, JUDGING: MOST_ROWS, CERTIFYING: 250_000}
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
class PassContext:
    """What a pass needs to know about any batch."""

    reading: FileSchema
    layout: Layout
    splitter: HashSplitter
    related: Related = field(default_factory=Related)  # as a sample showed
    n_buckets: int = 8  # of the sketch of the fitted rows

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
        return self.splitter.places(part.table, part.keys, part.positions)

    def labelled(self, *samples: Sample) -> Labelled:
        X, y = self.reading(pl.concat([sample.frame for sample in samples], how="vertical_relaxed"))
        table = Table(X)
        if self.related.group_column is not None:
            rows = Labelled.gather(table, y, layout=self.layout)
            return with_group_column(rows, table.position(self.related.group_column))
        groups = None if self.splitter.group is None else table.values(table.position(self.splitter.group))
        return Labelled.gather(table, y, None, groups, layout=self.layout)


@dataclass
class SplitSamples:
    """What the second pass finds."""

    samples: dict[int, Sample]
    n_rows: np.ndarray  # by role
    examples: Sample  # a few training rows of every class
    categories: list[Counter[str]]  # of the training rows
    bucket_counts: np.ndarray  # for the sketch of all rows but the certifying ones


def _few_per_class(sample: Sample, target: str) -> Sample:
    ranks = sample.frame.select(pl.int_range(pl.len()).over(pl.selectors.by_name(target))).to_series()
    return sample.take(np.flatnonzero(ranks.to_numpy() < _ROWS_PER_CLASS))


def _sample_part(
    context: tuple[PassContext, dict[int, int], np.ndarray], batch: Batch, first_row: int
) -> SplitSamples | None:
    plan, most, n_expected = context
    if (part := plan.part_of(batch, first_row)) is None:
        return None
    roles = plan.splitter.roles(plan.places(part))
    rows = Sample(part.frame, part.positions, plan.splitter.priorities(part.table, part.keys, part.positions), 0)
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
    sketched = bucket_counts(rounded_keys(part.table, plan.layout)[roles != CERTIFYING], plan.n_buckets)
    return SplitSamples(samples, np.bincount(roles, minlength=4), examples, categories, sketched)


def draw_samples(workers: Workers, plan: PassContext, n_expected: np.ndarray) -> SplitSamples:
    parts = filter(None, workers.over_parts(_sample_part, (plan, dict(SAMPLED_ROWS), n_expected)))
    total: SplitSamples = next(parts)
    for part in parts:
        total.samples = {role: sample.followed_by(part.samples[role]) for role, sample in total.samples.items()}
        total.n_rows += part.n_rows
        total.bucket_counts += part.bucket_counts
        total.examples = _few_per_class(total.examples.extended(part.examples), plan.reading.target)
        for at, counts in enumerate(total.categories):
            counts.update(part.categories[at])
            if len(counts) > 4 * MAX_CATEGORIES:
                total.categories[at] = Counter(dict(counts.most_common(2 * MAX_CATEGORIES)))
    total.samples = {role: sample.trimmed() for role, sample in total.samples.items()}
    return total


def _group_starts(plan: PassContext, batch: Batch, first_row: int) -> pl.DataFrame | None:
    if (part := plan.part_of(batch, first_row)) is None:
        return None
    assert plan.splitter.clock
    groups = group_keys(part.table, str(plan.splitter.group), np.zeros(len(part.y), np.uint64))
    starts = pl.DataFrame({"group": groups, "start": plan.splitter.clock(part.table, part.positions)})
    return starts.filter(pl.col("group") != 0).group_by("group").min()


def find_group_starts(workers: Workers, plan: PassContext) -> pl.DataFrame:
    starts: list[pl.DataFrame] = []
    for more in workers.over_parts(_group_starts, plan):
        starts += [] if more is None else [more]
        if starts and sum(map(len, starts[1:])) > len(starts[0]):  # merging only at each doubling keeps it linear
            starts = [pl.concat(starts).group_by("group").min()]
    return pl.concat(starts).group_by("group").min().sort("group").rechunk()


def encode_part(
    context: tuple[PassContext, Encoder, Callable[[np.ndarray], np.ndarray], np.ndarray], batch: Batch, first_row: int
) -> list[object]:
    """A shard of the training rows, if any; its size; and the `watched` keys, sorted, that fitted rows have."""
    plan, encoder, targets_of, watched = context
    if (part := plan.part_of(batch, first_row)) is None:
        return [None, (0, 0, watched[:0])]
    roles = plan.splitter.roles(plan.places(part))
    rows, keys = np.flatnonzero(roles == TRAINING), np.sort(part.keys[roles != CERTIFYING])
    seen = np.unique(keys[np.searchsorted(watched, keys) < np.searchsorted(watched, keys, "right")])
    if not len(rows):
        return [None, (0, 0, seen)]
    shard = Shard(encoder.encode(part.table.take(rows)), targets_of(part.y[rows]))
    return [shard, (len(rows), shard.n_bytes, seen)]
