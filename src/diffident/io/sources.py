"""Where a table's bytes come from: a file, a compressed file, or standard input."""

import os
import shutil
import sys
import tempfile
import weakref
import zipfile
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO

from diffident.core.writing import naming_full_disk

STANDARD = "-"  # in place of a path: standard input or output
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")


def format_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix that names the format: `.csv` for `rows.csv.gz`."""
    path = Path(os.fspath(path).lower())
    return Path(path.stem).suffix if path.suffix in COMPRESSED else path.suffix


@dataclass
class Source:
    """A data file, with what the user has said about how to read it. It stands in for its path."""

    path: Path
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "day-first" or "month-first"
    # The rest is for a log of the server.
    since: datetime | None = None
    with_all_labels: bool = False  # and not those of a random sample alone
    with_own_columns: bool = False
    audited: str | None = None  # a model whose accepted rows need be a fair sample only of their own kind

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return "standard input" if str(self.path) == STANDARD else str(self.path)

    @cached_property
    def stored(self) -> Path:
        """A pipe is copied to a temporary file, because a table may be read more than once."""
        if str(self.path) != STANDARD and self.path.is_file():
            return self.path
        with (
            naming_full_disk(f"a copy of {self} in {tempfile.gettempdir()} (set by TMPDIR)"),
            sys.stdin.buffer if str(self.path) == STANDARD else self.path.open("rb") as pipe,
            tempfile.NamedTemporaryFile(prefix="diffident-", delete=False) as copy,  # Windows reopens only a closed one
        ):
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            shutil.copyfileobj(pipe, copy)
        return Path(copy.name)

    def open(self) -> IO[bytes]:
        """The table's bytes from the start, decompressed."""
        from xopen import xopen

        path = self.stored
        with path.open("rb") as file:
            is_archive = file.read(4) == b"PK\x03\x04"
        if not is_archive:
            return xopen(path, "rb", threads=0)
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
            if {"[Content_Types].xml", "mimetype"} & set(names):  # a workbook is a zip file too
                return path.open("rb")
            names = [name for name in names if not Path(name).name.startswith(".")]
            if len(names) != 1:
                raise ValueError(f"{self} holds {len(names)} files. Unpack it, and name the one to read.")
            if archive.getinfo(names[0]).flag_bits & 1:
                raise ValueError(f"{self} has a password. Unpack it first.")
            return archive.open(names[0])
