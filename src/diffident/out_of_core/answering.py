"""Answering a table part by part, on a cluster's workers."""

import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from diffident.core.writing import PathLike
from diffident.io.batches import Batch
from diffident.io.cell_formats import CellFormats
from diffident.io.data_files import DataFile
from diffident.io.predicting import MatchedPredictor, TablePredictor, Totals
from diffident.out_of_core.workers import Workers
from diffident.table.kinds import DATE, NUMBER


def _shown_by(answering: MatchedPredictor, batch: Batch, first_row: int) -> CellFormats:
    return answering.formats.shown_by(batch.frame, answering.kinds)


def _answer_part(context: tuple[MatchedPredictor, str], batch: Batch, first_row: int) -> tuple[pl.DataFrame, Totals]:
    (answering, prefix), totals = context, Totals()
    return pl.concat(answering.frames([batch], prefix, totals)), totals


def _write_part(context: tuple[MatchedPredictor, str, Path], batch: Batch, first_row: int) -> Totals:
    frame, totals = _answer_part(context[:2], batch, first_row)
    frame.write_parquet(context[2] / f"part-{first_row:015}.parquet")
    return totals


def _prepared(table_predictor: TablePredictor, workers: Workers, table: object, prefix: str) -> MatchedPredictor:
    """Numbers and dates that are stored as text take a pass of their own, so that all parts read them alike."""
    file = table if isinstance(table, DataFile) else None
    table_predictor.check_new_names(workers.names, prefix, file.source if file else "The table")
    answering = MatchedPredictor(table_predictor, workers.names, table_predictor.formats(file))
    has_text = any(answering.kinds.get(name) in (NUMBER, DATE) for name in workers.text_columns)
    for shown in workers.over_parts(_shown_by, answering) if has_text else ():
        answering.formats.learn_from(shown)
    return answering


def answered_frames(
    table_predictor: TablePredictor, workers: Workers, table: object, prefix: str, totals: Totals
) -> Iterator[pl.DataFrame]:
    """The answered parts in order, brought here a few at a time."""
    for frame, counted in workers.over_parts(
        _answer_part, (_prepared(table_predictor, workers, table, prefix), prefix)
    ):
        totals.add(counted)
        yield frame


def write_answers(
    table_predictor: TablePredictor, workers: Workers, table: object, output: PathLike, prefix: str
) -> Totals:
    """Each worker writes its own parts. The folder gets its name once all are there."""
    folder = Path(output).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{output} exists already, and a folder of answers replaces nothing. Choose another name.")
    if not folder.parent.is_dir():
        raise ValueError(f"The folder {Path(output).parent} does not exist. Create it, or write somewhere else.")
    answering, totals = _prepared(table_predictor, workers, table, prefix), Totals()
    draft = folder.with_name(f".{folder.name[:100]}.{secrets.token_hex(4)}.part")
    draft.mkdir()
    try:
        for counted in workers.over_parts(_write_part, (answering, prefix, draft)):
            totals.add(counted)
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return totals


def _answer_partition(rows: Any, answering: MatchedPredictor, prefix: str, empty: Any) -> Any:
    if not len(rows):
        return empty
    read = pl.from_pandas(rows[list(answering.kinds) or rows.columns[:1]])  # the others may hold any objects
    batch = Batch(read, np.arange(len(rows)), ("in row", "a partition (counting from 0)"))
    added = _answer_part((answering, prefix), batch, 0)[0][:, read.width :]
    return rows.assign(**{column.name: column.to_numpy() for column in added})


def answer_frame(table_predictor: TablePredictor, table: Any, prefix: str) -> Any:
    """A lazy Dask DataFrame. One row is answered now, to find the types of the new columns."""
    import dask
    from dask import dataframe

    rows = dataframe.read_parquet(Path(table.source).resolve()) if isinstance(table, DataFile) else table
    table_predictor.check_new_names(list(rows.columns), prefix, "The table")
    answering = MatchedPredictor(table_predictor, list(rows.columns), table_predictor.formats(None))
    spelled = {
        name: kind
        for name, kind in answering.kinds.items()
        if kind in (NUMBER, DATE) and rows.dtypes[name].kind in "OUT"
    }
    if spelled:
        show = dask.delayed(lambda part: CellFormats(None).shown_by(pl.from_pandas(part), spelled))
        for shown in dask.compute(*map(show, rows[list(spelled)].to_delayed())):
            answering.formats.learn_from(shown)
    heads = (part.head(1, compute=True) for part in rows.partitions)
    first = next((head for head in heads if len(head)), None)
    if first is None:
        raise ValueError("The table has no rows.")
    empty = _answer_partition(first, answering, prefix, None)[:0]
    return rows.map_partitions(
        _answer_partition,
        dask.delayed(answering, traverse=False),
        prefix,
        dask.delayed(empty, traverse=False),
        meta=empty,
    )
