"""For `diffident fit`: the labelled rows that teach but do not certify, from a server's log and from other files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from diffident.io.batches import Batch
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile, joined, naming_lines
from diffident.io.decision_log import IN_SAMPLE
from diffident.io.file_schema import FileSchema
from diffident.io.log_reader import DecisionLogReader
from diffident.io.sources import Source
from diffident.io.table_writing import as_cells
from diffident.io.targets import count_labels, name_labels
from diffident.models.base import ConfidentModel
from diffident.models.extra_rows import fit_with_extra_rows
from diffident.table.source import Table, find_columns


class ExtraRows:
    """All labelled rows are held in memory. Those of the other files come first, as the older."""

    def __init__(self, data: DataFile, others: Sequence[Source]) -> None:
        self.data, self.others = data, others
        self.notes: list[str] = []

    def __bool__(self) -> bool:
        """Known after one pass over the main file."""
        reader = self.data.reader
        return bool(self.others) or (isinstance(reader, DecisionLogReader) and reader.has_other_labels)

    def fit(self, model: ConfidentModel, schema: FileSchema) -> Table:
        """Fit `model` in place, and return its X. `schema` is that of the main file."""
        names = [*schema.kinds, schema.target]
        files = [DataFile(replace(source, with_all_labels=True), names) for source in self.others] + [self.data]
        parts = [_labelled(file, names, is_main=file is self.data) for file in files]
        if self.others:  # one file may hold as lists what another holds as text
            parts = [[replace(batch, frame=as_cells(batch.frame)) for batch in part] for part in parts]
        if schema.labels is not None:
            targets = [joined(part).select(schema.target) for part in parts]
            labels = pl.concat(targets, how="vertical_relaxed").to_series()
            is_all_text = any(file.reader.separator for file in files)
            schema = replace(schema, labels=name_labels(count_labels(labels), is_all_text))
        with naming_lines(*parts[-1]):
            settled = schema.settled(schema(_as_target_type(joined(parts[-1]), schema))[0])
        frames, truths = [], []
        for file, part in zip(files, parts, strict=True):
            reading = settled if file is self.data else replace(settled, formats=CellFormats(file))
            with naming_lines(*part):
                X, y = reading(_as_target_type(joined(part), schema))
            frames.append(X)
            truths.append(y)
        # Instants in two zones are no one type, so they follow the main file's.
        dates = {name: dtype for name, dtype in frames[-1].schema.items() if dtype == pl.Datetime}
        table = Table(pl.concat([frame.cast(dates) for frame in frames], how="vertical_relaxed"))  # type: ignore[arg-type]
        in_sample = np.concatenate([batch.frame[IN_SAMPLE].to_numpy() for part in parts for batch in part])
        fit_with_extra_rows(model, table, np.concatenate(truths), in_sample)
        schema.finish(model)
        self.notes = [note for file in files if not isinstance(file.reader, DecisionLogReader) for note in file.notes]
        self.notes.append(
            f"The figures rest on a random sample: {in_sample.sum():,} labelled rows of {self.data.source}. "
            f"The other {np.sum(~in_sample):,} only taught the model."
        )
        return table


def _as_target_type(frame: pl.DataFrame, schema: FileSchema) -> pl.DataFrame:
    return frame if schema.labels is None else frame.cast({schema.target: schema.labels["cell"].dtype})


def _labelled(file: DataFile, names: list[str], *, is_main: bool) -> list[Batch]:
    """With the columns under these names, and one more that says which rows are in the sample."""
    is_log = is_main and isinstance(file.reader, DecisionLogReader)
    if is_log:
        file = DataFile(replace(file.source, path=file.source.stored, with_all_labels=True, with_own_columns=True))
    try:
        found = [file.names[at] for at in find_columns(names, file.names)]
    except ValueError as error:
        raise ValueError(f"{file.source} needs the same columns as the main file. {error}") from None
    batches = []
    for batch in file.batches():
        columns = {name: batch.frame[own] for name, own in zip(names, found, strict=True)}
        frame = pl.DataFrame(columns).with_columns(
            (batch.frame[IN_SAMPLE] if is_log else pl.lit(is_main)).alias(IN_SAMPLE)
        )
        batches.append(Batch(frame, batch.lines, batch.place).take(np.flatnonzero(frame[names[-1]].is_not_null())))
    return batches
