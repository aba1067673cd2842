"""The first pass, and what it settles: how the table's columns and labels are read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from diffident.io.batches import Batch
from diffident.io.cell_formats import CellFormats
from diffident.io.file_schema import FileSchema
from diffident.io.targets import count_labels, name_labels
from diffident.out_of_core.samples import Sample, chances
from diffident.out_of_core.workers import Workers
from diffident.table.cells import CellError
from diffident.table.labels import MAX_CLASSES

SURVEYED_ROWS = 200_000
_MOST_SPELLINGS = 4 * MAX_CLASSES


@dataclass
class Survey:
    target: str
    n_rows: int
    sample: Sample
    labels: pl.DataFrame | None  # as `count_labels` gives them; None where they are too many to be classes

    @classmethod
    def of(cls, workers: Workers, target: str, seed: int) -> Survey:
        parts = workers.over_parts(_survey_part, (target, seed, SURVEYED_ROWS, workers.n_rows))
        total: Survey = next(parts)
        for part in parts:
            labels = None
            if total.labels is not None and part.labels is not None:
                labels = pl.concat([total.labels, part.labels], how="vertical_relaxed")
                labels = _few(labels.group_by("cell", maintain_order=True).sum())
            total = cls(target, total.n_rows + part.n_rows, total.sample.followed_by(part.sample), labels)
        total.sample = total.sample.trimmed()
        return total

    @property
    def is_whole(self) -> bool:
        """Whether the table is so small that the sample is all of it."""
        return self.sample.frame.height == self.n_rows

    def reading(self, formats: CellFormats, kinds: Mapping[str, str | None], has_classes: bool) -> FileSchema:
        if not has_classes:
            return FileSchema(formats, kinds, self.target, None)
        if self.labels is None:
            raise ValueError(
                f"The target {self.target!r} has over {_MOST_SPELLINGS:,} classes; the limit is {MAX_CLASSES:,}. "
                "Is it an identifier?"
            )
        return FileSchema(formats, kinds, self.target, name_labels(self.labels, formats.is_all_text))

    @classmethod
    def of_whole(cls, frame: pl.DataFrame, target: str) -> Survey:
        """Of a table that is in memory."""
        sample = Sample(frame, np.arange(frame.height), np.broadcast_to(0.0, frame.height), frame.height)
        return cls(target, frame.height, sample, _few(count_labels(frame[target])))


def _survey_part(context: tuple[str, int, int, int | None], batch: Batch, first_row: int) -> Survey:
    target, seed, most, n_rows = context
    positions = first_row + np.arange(batch.frame.height)
    sample = Sample(batch.frame, positions, chances(positions, seed), most).thinned(n_rows)
    return Survey(target, len(positions), sample, _few(count_labels(batch.frame[target])))


def _few(labels: pl.DataFrame) -> pl.DataFrame | None:
    return labels if labels.height <= _MOST_SPELLINGS else None


@contextmanager
def naming_sampled_lines(workers: Workers, sample: Sample) -> Iterator[None]:
    """Report a bad cell of a sample by its line in the file, which takes another pass to find."""
    try:
        yield
    except CellError as error:
        place = next(filter(None, workers.over_parts(_place_of, int(sample.positions[error.row]))))
        raise ValueError(error.located(place)) from None


def _place_of(position: int, batch: Batch, first_row: int) -> str | None:
    return batch.place_of(position - first_row) if 0 <= position - first_row < batch.frame.height else None
