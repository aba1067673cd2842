"""A file of lines, as text."""

import io
from collections.abc import Iterator
from typing import IO

from diffident.io.batches import Reader
from diffident.io.sources import Source
from diffident.table.cells import MAX_CELL_LENGTH

LONGEST_LINE = 4 * MAX_CELL_LENGTH
_SAMPLE_BYTES = 200_000


class TextReader(Reader):
    def __init__(self, source: Source) -> None:
        self.source, self.encoding = source, source.encoding or _detect_encoding(source)
        # A lone CR ends a line only if the first line ends so. Otherwise it is in a cell, as pandas writes it.
        with io.TextIOWrapper(source.open(), self.encoding, newline="") as file:
            self._newline = None if file.readline(LONGEST_LINE).endswith("\r") else "\n"

    def _open(self) -> IO[str]:
        return io.TextIOWrapper(self.source.open(), self.encoding, newline=self._newline)

    def _lines(self, file: IO[str]) -> Iterator[str]:
        while line := file.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise ValueError(f"{self.source} has a line of over {LONGEST_LINE:,} characters, which is the limit.")
            yield _tidied(line)

    def _block(self, file: IO[str], n_characters: int) -> str:
        """Whole lines."""
        return _tidied(file.read(n_characters) + next(self._lines(file), ""))


def _tidied(lines: str) -> str:
    return (lines.replace("\r\n", "\n") if "\r" in lines else lines).lstrip("\ufeff")


def _detect_encoding(source: Source) -> str:
    """The file may not fit in memory, so chardet gets it from its first block that is more than plain ASCII text."""
    import chardet

    with source.open() as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        sample += file.read(_SAMPLE_BYTES + 1)  # past `max_bytes`, so that chardet knows its last letter may be cut
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(sample, encoding_era=era, prefer_superset=True, max_bytes=2 * _SAMPLE_BYTES)["encoding"]
    if encoding is None:
        raise ValueError(f"{source} is not text. Data is read from CSV, TSV, Parquet, JSON Lines and xlsx files.")
    return encoding
