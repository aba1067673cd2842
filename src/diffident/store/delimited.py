"""CSV and its relatives, as people save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import polars as pl

from diffident.store.batches import (
    BATCH_BYTES,
    BLANK_ROW,
    MOST_TITLE_ROWS,
    Batch,
    Reader,
    check_width,
    find_header,
    name_columns,
)
from diffident.store.encodings import find_encoding
from diffident.store.sources import Source
from diffident.table.cells import MAX_CELL_LENGTH

_DIALECT_SAMPLE = 10_000
_LONGEST_LINE = 4 * MAX_CELL_LENGTH
_HIDDEN_RETURN = "\udc0d"  # `csv` ends a row at any CR, so it sees this instead, which no decoded text has
_BLANKS = " \t\r\u00a0\ufeff\x1a"


class TextReader(Reader):
    """A file of lines."""

    def __init__(self, source: Source, known: Sequence[str]) -> None:
        self.source, self.encoding = source, find_encoding(source, known)
        # A lone CR ends a line only if the first line ends so. Otherwise it is in a cell, as pandas writes it.
        with io.TextIOWrapper(source.open(), self.encoding, newline="") as file:
            self._newline = None if file.readline(_LONGEST_LINE).endswith("\r") else "\n"

    def _open(self) -> IO[str]:
        return io.TextIOWrapper(self.source.open(), self.encoding, newline=self._newline)

    def _lines(self, file: IO[str]) -> Iterator[str]:
        while line := file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise ValueError(f"{self.source} has a line of over {_LONGEST_LINE:,} characters, which is the limit.")
            yield _tidied(line)

    def _block(self, file: IO[str], n_characters: int) -> str:
        """Whole lines."""
        return _tidied(file.read(n_characters) + next(self._lines(file), ""))


def _tidied(lines: str) -> str:
    return (lines.replace("\r\n", "\n") if "\r" in lines else lines).lstrip("\ufeff")


def _find_separator(sample: str) -> str:
    if set(sample).isdisjoint(";\t|"):  # nothing to choose from, so the library's slow import is spared
        return ","
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    return (dialect and dialect.delimiter) or ","


class DelimitedReader(TextReader):
    is_laid_out = True

    def __init__(self, source: Source, wanted: Sequence[str], known: Sequence[str]) -> None:
        super().__init__(source, [*wanted, *known])
        csv.field_size_limit(MAX_CELL_LENGTH + 1)
        with self._open() as file:
            sample = self._block(file, _DIALECT_SAMPLE)
        if not sample.strip():
            raise ValueError(f"{source} is empty.")
        self.separator = _find_separator(sample[: 2 * _DIALECT_SAMPLE].replace("\0", ""))

        with self._open() as file:
            records = itertools.islice(self._records(self._lines(file), 1, after_spaces=True), MOST_TITLE_ROWS)
            top = [(after, cells) for _, after, cells in records if any(map(str.strip, cells))]
        if not top:
            raise ValueError(f"{source} has no header row.")
        self._first_line, self._header = top[find_header([cells for _, cells in top], wanted)[0]]
        check_width(len(self._header), source)
        has_values = [False] * len(self._header)
        if not all(map(str.strip, self._header)):
            for batch in itertools.islice(self._read_all_columns(), 1):
                has_values = [bool(column.str.strip_chars().str.len_bytes().sum()) for column in batch.frame]
        self._positions = name_columns(self._header, has_values, source)
        self.names = list(self._positions)

    def read(self) -> Iterator[Batch]:
        unnamed = sorted(set(range(len(self._header))) - set(self._positions.values()))
        for batch in self._read_all_columns():
            for position in unnamed:
                if (is_used := batch.frame.to_series(position).str.strip_chars() != "").any():
                    place = batch.place_of(is_used.arg_true()[0])
                    raise ValueError(f"Column {position + 1} has a value {place}, but no heading. Give it one.")
            batch.frame = batch.frame[:, list(self._positions.values())]
            batch.frame.columns = self.names
            yield batch

    def _read_all_columns(self) -> Iterator[Batch]:
        line, schema = self._first_line, dict.fromkeys(map(str, range(len(self._header))), pl.String)
        with self._open() as file:
            for _ in itertools.islice(self._lines(file), line - 1):
                pass
            while text := self._block(file, max(BATCH_BYTES, 2000 * len(schema))):
                text += "" if text.endswith("\n") else "\n"
                frame, lines = self._parse_regular(text, line, schema) or self._parse(text, line, schema, file)
                line = int(lines[-1])
                yield self._without_filler(Batch(frame, lines[:-1], ("on line", str(self.source))))

    def _parse_regular(self, text: str, line: int, schema: dict) -> tuple[pl.DataFrame, np.ndarray] | None:
        """Lines that follow RFC 4180, at the speed of polars. Return their numbers too, and that of the next line."""
        separator = str(self.separator)
        if '"' in text:  # polars would join the lines between two stray quotes, as in 5" and 7"
            ends = f"\\x{ord(separator):02x}\\n"
            if not pl.Series([text]).str.contains(f'^(?:(?:"(?:[^"]|"")*"|[^"{ends}]*)[{ends}])*$').item():
                return None
        try:
            content = (separator.join(schema) + "\n" + text).encode()
            frame = pl.read_csv(content, separator=separator, schema=schema, truncate_ragged_lines=False)
        except pl.exceptions.PolarsError:
            return None
        heights = np.ones(frame.height, np.int64)
        if '"' in text and text.count("\n") > frame.height:
            heights += frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series().to_numpy()
        return frame, line + np.append(0, np.cumsum(heights))

    def _parse(self, text: str, line: int, schema: dict, file: IO[str]) -> tuple[pl.DataFrame, np.ndarray]:
        """Any other lines, as a spreadsheet reads them. A quoted cell may go on into `file`."""
        width, end, rows, lines = len(schema), line + text.count("\n"), [], [line]
        after_spaces = bool(re.search(f'{re.escape(str(self.separator))} +"', text))
        for first, after, cells in self._records(
            itertools.chain(io.StringIO(text), self._lines(file)), line, after_spaces
        ):
            if any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"Line {first} of {self.source} has {len(cells)} cells, but the header has {width}. "
                    f"Put quotes around a cell that contains {self.separator!r}."
                )
            is_quoted_gap = width == 1 and cells == [""]  # in a single column, this tells a row from an empty line
            rows.append(cells if is_quoted_gap else [cell or None for cell in cells[:width]])
            rows[-1] += [None] * (width - len(rows[-1]))
            lines.append(after)
            if after >= end:
                break
        return pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col"), np.array(lines)

    def _records(self, lines: Iterable[str], line: int, after_spaces: bool) -> Iterator[tuple[int, int, list[str]]]:
        """Each record, with the numbers of its first line and of the line after it."""
        taken: list[str] = []

        def taking() -> Iterator[str]:
            for text in itertools.chain(lines, ["\n"]):  # the extra line shows a quote left open on the last one
                taken.append(text.replace("\r", _HIDDEN_RETURN))
                yield taken[-1]

        def reader(texts: Iterable[str], strict: bool) -> Iterator[list[str]]:
            return csv.reader(texts, delimiter=str(self.separator), skipinitialspace=after_spaces, strict=strict)

        try:
            for cells in reader(taking(), strict=False):
                if len(taken) > 1:  # a stray quote must not swallow the rows below it
                    next(reader(taken, strict=True))
                if any(_HIDDEN_RETURN in text for text in taken):
                    cells = [cell.replace(_HIDDEN_RETURN, "\r") for cell in cells]
                yield line, line + len(taken), cells
                line += len(taken)
                taken.clear()
        except csv.Error:
            if len(taken) == 1:
                raise ValueError(
                    f"Line {line} of {self.source} has a cell of over {MAX_CELL_LENGTH:,} characters, "
                    "which is the limit. Shorten it."
                ) from None
            raise ValueError(
                f"Line {line} of {self.source} opens a quote that is not closed at the end of a cell. "
                'Close it, and write a quote inside a quoted cell as "".'
            ) from None

    def _without_filler(self, batch: Batch) -> Batch:
        """Drop blank rows, and the header where files were joined end to end."""
        blanks, headers = self._find_filler(batch.frame)
        if not len(blanks) + len(headers):
            return batch
        self.left_out.add(BLANK_ROW, batch.lines[blanks], batch.place)
        self.left_out.add("repeated header", batch.lines[headers], batch.place)
        return batch.take(np.delete(np.arange(batch.frame.height), np.append(blanks, headers)))

    def _find_filler(self, frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        if frame.width == 1:
            return np.flatnonzero(frame.to_series().is_null().to_numpy()), np.empty(0, np.intp)
        first = frame.to_series().str.strip_chars(_BLANKS).fill_null("")
        suspects = np.flatnonzero(first.is_in(["", self._header[0].strip()]).to_numpy())
        if not len(suspects):
            return suspects, suspects
        cells = frame[suspects].select(pl.all().str.strip_chars(_BLANKS).fill_null(""))
        is_header = pl.all_horizontal(pl.nth(at) == name.strip() for at, name in enumerate(self._header))
        found = cells.select(blank=pl.all_horizontal(pl.all() == ""), header=is_header)
        return suspects[found["blank"].to_numpy()], suspects[found["header"].to_numpy()]
