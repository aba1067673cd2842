"""Reading a table from a file of any format, a batch at a time."""

import codecs
import lzma
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from diffident.core.writing import PathLike
from diffident.io.batches import Batch, Reader, check_cell_lengths
from diffident.io.footers import data_rows
from diffident.io.sources import Source, format_suffix
from diffident.table.cells import CellError

_JSON = (".jsonl", ".ndjson", ".json")


class DataFile:
    def __init__(self, path: PathLike, wanted: Sequence[str] = ()) -> None:
        """`wanted` are names that the header should have, by which it is told from a title above it."""
        self.source = path if isinstance(path, Source) else Source(Path(os.fspath(path)))
        with explaining_damage(self.source):
            self.reader = _reader(self.source, wanted)
        self.source, self.names = self.reader.source, self.reader.names  # a log says how its cells are spelled
        if patterns := [name for name in self.names if name.startswith("^") and name.endswith("$")]:
            raise ValueError(f"The column name {patterns[0]!r} would be taken for a pattern of names. Rename it.")
        self._skipped: dict[str, None] = {}

    def batches(self) -> Iterator[Batch]:
        """One pass over the rows. No batch is empty."""
        n_rows, batches = 0, (batch for batch in self.reader.read() if batch.frame.height)
        with explaining_damage(self.source):
            for batch in data_rows(batches, self._skipped) if self.reader.is_laid_out else batches:
                check_cell_lengths(batch)
                n_rows += batch.frame.height
                yield batch
        if not n_rows:
            raise ValueError(f"{self.source} has no rows.")

    @property
    def notes(self) -> list[str]:
        """What was guessed or left out, in words; complete after one pass."""
        encoding = self.reader.encoding
        is_sure = self.source.encoding or encoding.lower().startswith("utf")
        guess = f"Read {self.source} as {encoding}. If letters with accents come out wrong, name its --encoding."
        return [guess] * (not is_sure) + [*self.reader.notes(), *self._skipped]


def _reader(source: Source, wanted: Sequence[str]) -> Reader:
    """The content decides where it can, so that pipes and misnamed files are read too."""
    start, suffix = b"PAR1", format_suffix(source)
    if not source.path.is_dir():
        with source.open() as file:
            start = file.read(100)
    if start.startswith(b"SQLite format 3\0"):
        from diffident.io.log_reader import DecisionLogReader

        return DecisionLogReader(source)
    if source.since:
        raise ValueError(f"--since is for a log of diffident serve, and {source} is not one. Leave it out.")
    if start.startswith(b"PAR1"):
        from diffident.io.parquet import ParquetReader

        return ParquetReader(source)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from diffident.io.workbooks import WorkbookReader

        return WorkbookReader(source, wanted)
    if not start:
        raise ValueError(f"{source} is empty.")
    if suffix in _JSON or start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b'{"', b'{ "', b'[{"')):
        from diffident.io.json_lines import JsonLinesReader

        return JsonLinesReader(source)
    from diffident.io.delimited import DelimitedReader

    return DelimitedReader(source, wanted)


@contextmanager
def explaining_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{source} is not all {getattr(error, 'encoding', 'valid')} text. Save it as UTF-8, or name its --encoding."
        ) from None
    except Exception as error:
        # Each codec and format has error types of its own, which are known here by where they come from.
        library = type(error).__module__.partition(".")[0]
        is_damage = isinstance(error, EOFError | lzma.LZMAError | zipfile.BadZipFile | NotImplementedError)
        is_damage |= isinstance(error, OSError) and error.errno is None
        if not is_damage and not any(name in library for name in ("polars", "pyarrow", "zlib", "zstd", "gzip")):
            raise
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(f"{source} cannot be read as a table; it may be cut short or damaged: {reason}.") from None


@contextmanager
def naming_lines(*batches: Batch) -> Iterator[None]:
    """Report a bad cell, given by its row among these batches, by its line in the file."""
    try:
        yield
    except CellError as error:
        row = error.row
        for batch in batches:
            if row < batch.frame.height:
                raise ValueError(error.located(batch.place_of(row))) from None
            row -= batch.frame.height
        raise


def joined(batches: Sequence[Batch]) -> pl.DataFrame:
    return pl.concat([batch.frame for batch in batches], rechunk=False)
