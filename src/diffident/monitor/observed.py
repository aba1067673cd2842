"""Rows with a model's predictions for them, and bounded samples of any number of such rows."""

from dataclasses import dataclass, fields, replace

import narwhals.stable.v2 as nw
import numpy as np

from diffident.table.copies import find_copies, row_keys
from diffident.table.encoder import Layout
from diffident.table.source import Table
from diffident.table.splits import group_codes, join_units


@dataclass
class Observed:
    table: Table
    positions: np.ndarray  # among all the rows given
    expected: np.ndarray
    errors: np.ndarray  # NaN where a row has no label
    prediction: np.ndarray | None = None
    truth: np.ndarray | None = None
    accepted: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None  # as `Periods` reads them
    own_prediction: np.ndarray | None = None  # the predictor's, where a promise may change answers
    accepted_outputs: np.ndarray | None = None  # this and the next are rows by outputs, with a promise for each
    output_errors: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return len(self.positions)

    @property
    def is_labelled(self) -> np.ndarray:
        return ~np.isnan(self.errors)

    @property
    def answers(self) -> np.ndarray | None:
        """The predictions, if there is one to a row."""
        return None if self.prediction is None or self.prediction.size != self.n_rows else self.prediction.ravel()

    @property
    def own_answers(self) -> np.ndarray | None:
        """`answers` as the predictor gave them, which is how a reference profile has them."""
        return self.answers if self.own_prediction is None else self.own_prediction.ravel()

    def _arrays(self) -> dict[str, np.ndarray]:
        return {field.name: values for field in fields(self)[1:] if (values := getattr(self, field.name)) is not None}

    def take(self, rows: np.ndarray) -> Observed:
        if len(rows) == self.n_rows and np.array_equal(rows, np.arange(len(rows))):
            return self  # its table keeps the texts that it has read
        arrays = {name: values[rows] for name, values in self._arrays().items()}
        return replace(self, table=self.table.take(rows), **arrays)

    def sample(self, most: int) -> Observed:
        if self.n_rows <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(self.n_rows, most, replace=False)))

    def followed_by(self, other: Observed) -> Observed:
        """For batches of data frames with the same columns."""
        frames = [nw.from_native(batch.table.as_given(), eager_only=True) for batch in (self, other)]
        schema = frames[0].schema
        if unlike := [name for name, dtype in frames[1].schema.items() if dtype != schema[name]]:  # two files
            cast = [
                nw.col(name).cast(nw.Float64 if all(f.schema[name].is_numeric() for f in frames) else nw.String)
                for name in unlike
            ]
            frames = [frame.with_columns(cast) for frame in frames]
        arrays = {name: _joined(values, getattr(other, name)) for name, values in self._arrays().items()}
        return replace(self, table=Table(nw.concat(frames).to_native()), **arrays)

    def design_effect(self, layout: Layout, n_all: int, *, by_group: bool) -> float:
        """Rows per independent row, among the `n_all` rows of which these are a random sample."""
        copies = find_copies(self.table, layout, row_keys(self.table, layout))
        cluster_ids = join_units(copies, group_codes(self.groups, self.n_rows) if by_group else None)
        if cluster_ids is None:
            return 1.0
        # The size of the average row's cluster: the variance of a mean is that much larger if its rows agree.
        return 1 + (float(np.sum(np.bincount(cluster_ids) ** 2.0)) / self.n_rows - 1) * (n_all - 1) / max(
            self.n_rows - 1, 1
        )


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.concatenate([first, second], dtype=None if first.dtype.kind == second.dtype.kind else object)


class Reservoir:
    """The `most` rows with the lowest keys so far, in their order. With random keys they are a random sample."""

    def __init__(self, most: int) -> None:
        self.most, self.n_offered = most, 0
        self.rows: Observed | None = None
        self.keys = np.empty(0)

    def offer(self, batch: Observed, keys: np.ndarray) -> None:
        """A row whose key is inf is not offered."""
        self.n_offered += int(np.sum(keys < np.inf))
        n_held, keys = len(self.keys), np.concatenate([self.keys, keys])
        highest = np.partition(keys, self.most)[self.most] if len(keys) > self.most else np.inf
        open_to = np.flatnonzero((keys < np.inf) & (keys <= highest))  # spares sorting the rest
        kept = np.sort(open_to[np.argsort(keys[open_to], kind="stable")[: self.most]])
        old, new = kept[kept < n_held], kept[kept >= n_held] - n_held
        if len(new):
            self.rows = self.rows.take(old).followed_by(batch.take(new)) if self.rows and len(old) else batch.take(new)
            self.keys = keys[kept]
