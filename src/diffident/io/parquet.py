"""Parquet: one file, or a folder of them."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import compute, parquet

from diffident.core.writing import PARQUET_PARTS
from diffident.io.batches import BATCH_BYTES, Batch, Reader, check_width
from diffident.io.sources import Source


class Piece(NamedTuple):
    """Some row groups of one file, which one worker reads."""

    source: Source
    groups: list[int]
    first_row: int
    n_rows: int
    keys: dict[str, str | None]  # from folders named column=value


class ParquetReader(Reader):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.pieces: list[Piece] = []
        self.stored_types: dict[str, pa.DataType] = {}
        empty = pl.DataFrame()
        for file_source, keys in _files(source):
            with _opened(file_source) as file:
                check_width(len(file.schema_arrow), file_source)
                columns = _with_keys(_as_frame(file.schema_arrow.empty_table()), keys)
                self.stored_types |= _oddly_zoned(file.schema_arrow)
                empty = pl.concat([empty, columns], how="diagonal_relaxed")
                self.pieces += _pieces(file_source, file.metadata, keys)
        self.schema = empty.drop(r"^__(index_level_\d+|null_dask_index)__$").schema  # row numbers, not data
        self.names = self.schema.names()

    def read(self) -> Iterator[Batch]:
        for piece in self.pieces:
            yield from read_piece(piece, self.schema)


def _files(source: Source) -> Iterator[tuple[Source, dict[str, str | None]]]:
    if not source.path.is_dir():
        yield source, {}
        return
    paths = [path.relative_to(source.path) for path in source.path.rglob("*") if path.is_file()]
    paths = [path for path in paths if path.suffix in PARQUET_PARTS]
    paths = [path for path in paths if not any(part.startswith((".", "_")) for part in path.parts)]
    if not paths:
        raise ValueError(f"{source} is a folder with no Parquet file in it. Name a file, or a folder of Parquet files.")
    for path in sorted(paths, key=_in_counting_order):
        # Not Arrow's or polars' reading of these folders, which makes the code 007 a number.
        pairs = [unquote(part).partition("=") for part in path.parts[:-1] if "=" in part]
        keys = {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, _, value in pairs}
        yield Source(source.path / path), keys


def _in_counting_order(path: Path) -> str:
    """part.2 comes before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())


@contextlib.contextmanager
def _opened(source: Source) -> Iterator[parquet.ParquetFile]:
    with source.open() as file:
        is_plain = isinstance(getattr(file, "raw", None), io.FileIO)  # Parquet is read from its end, so it must seek
        yield parquet.ParquetFile(file if is_plain else io.BytesIO(file.read()), buffer_size=1 << 16, pre_buffer=False)


def _pieces(source: Source, metadata: parquet.FileMetaData, keys: dict[str, str | None]) -> Iterator[Piece]:
    groups, first_row, n_rows, n_bytes = [], 0, 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        groups.append(number)
        n_rows, n_bytes = n_rows + group.num_rows, n_bytes + group.total_byte_size
        if n_bytes >= 2 * BATCH_BYTES or n_rows >= 100_000 or number == metadata.num_row_groups - 1:
            yield Piece(source, groups, first_row, n_rows, keys)
            groups, first_row, n_rows, n_bytes = [], first_row + n_rows, 0, 0


def _oddly_zoned(schema: pa.Schema) -> dict[str, pa.DataType]:
    """The columns whose zone is an offset such as +05:30. polars has types for whole hours only."""
    zones = {field: field.type.tz or "" for field in schema if pa.types.is_timestamp(field.type)}
    return {field.name: field.type for field, zone in zones.items() if re.fullmatch(r"[+-]\d\d:?(?!00)\d\d", zone)}


def _as_frame(table: pa.Table) -> pl.DataFrame:
    """Oddly zoned times become ISO 8601 text, which keeps both the instant and the offset."""
    for name in _oddly_zoned(table.schema):
        texts = compute.strftime(table[name], "%Y-%m-%dT%H:%M:%S%Ez")
        table = table.set_column(table.schema.get_field_index(name), name, texts)
    return pl.DataFrame(table)


def _with_keys(frame: pl.DataFrame, keys: dict[str, str | None]) -> pl.DataFrame:
    return frame.with_columns(pl.lit(value, pl.String).alias(name) for name, value in keys.items() if name not in frame)


def read_piece(piece: Piece, schema: pl.Schema) -> Iterator[Batch]:
    with _opened(piece.source) as file:
        n_bytes = sum(file.metadata.row_group(number).total_byte_size for number in piece.groups)
        row_bytes = max(n_bytes / max(piece.n_rows, 1), 8 * len(schema), 64)
        row = piece.first_row + 1
        for rows in file.iter_batches(max(int(2 * BATCH_BYTES / row_bytes), 100), piece.groups, use_threads=False):
            frame = _with_keys(_as_frame(pa.table(rows)), piece.keys)
            if frame.schema != schema:
                frame = pl.concat([pl.DataFrame(schema=schema), frame], how="diagonal_relaxed")[schema.names()]
            yield Batch(frame, row + np.arange(frame.height), ("in row", str(piece.source)))
            row += frame.height
