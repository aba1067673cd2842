"""CSV and its relatives, as people save them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv

from diffident.io.batches import (
    BATCH_BYTES,
    BLANK_ROW,
    MOST_TITLE_ROWS,
    Batch,
    check_width,
    find_header,
    name_columns,
)
from diffident.io.sources import Source
from diffident.io.text_files import LONGEST_LINE, TextReader

_DIALECT_SAMPLE = 10_000
_MOST_SPARE_CELLS = 100  # empty ones, past the end of the header
_ESCAPE = "\x01"
_BLANKS = " \t\r\u00a0\ufeff\x1a"


def _find_separator(sample: str) -> str:
    if set(sample).isdisjoint(";\t|"):  # nothing to choose from, so the library's slow import is spared
        return ","
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=list(",;\t|"))
    return (dialect and dialect.delimiter) or ","


def _parse(text: str, separator: str, width: int, empty_is_null: bool) -> tuple[pl.DataFrame, list[csv.InvalidRow]]:
    """The rows that fit in `width` cells, and those that do not."""
    if ' "' in text:  # Arrow takes a quote for the start of a cell only if no space comes first
        text = re.sub(rf'([{separator}\n]) *("[^"]*+(?:""[^"]*+)*+"?)', r"\1\2", "\n" + text)[1:]
    text = text.replace(_ESCAPE, 2 * _ESCAPE).replace("\r", _ESCAPE + "\r")  # Arrow ends a row at any bare CR
    content, names = text.encode(), list(map(str, range(width)))
    too_long: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        too_long.append(row)
        return "skip"

    table = csv.read_csv(
        pa.py_buffer(content),
        csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
        csv.ParseOptions(
            delimiter=separator,
            escape_char=_ESCAPE,
            newlines_in_values=True,
            ignore_empty_lines=False,
            pad_short_rows=True,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=empty_is_null,
            quoted_strings_can_be_null=False,  # in a single column, quotes tell a missing cell from an empty line
        ),
    )
    return pl.DataFrame(table), too_long


class DelimitedReader(TextReader):
    is_laid_out = True
    separator: str

    def __init__(self, source: Source, wanted: Sequence[str]) -> None:
        super().__init__(source)
        with self._open() as file:
            sample = self._block(file, _DIALECT_SAMPLE)
        if not sample.strip():
            raise ValueError(f"{source} is empty.")
        self.separator = _find_separator(sample[: 2 * _DIALECT_SAMPLE].replace("\0", ""))
        self._first_line, self._header = self._find_header(wanted)
        has_values = [False] * len(self._header)
        if not all(map(str.strip, self._header)):
            for batch in itertools.islice(self._read_all_columns(), 1):
                has_values = [bool(column.str.strip_chars().str.len_bytes().sum()) for column in batch.frame]
        self._positions = name_columns(self._header, has_values, source)
        self.names = list(self._positions)

    def _find_header(self, wanted: Sequence[str]) -> tuple[int, list[str]]:
        """The number of the line after the header, and the header's cells."""
        with self._open() as file:
            blocks = map("".join, itertools.batched(self._lines(file), MOST_TITLE_ROWS, strict=False))
            rows = (
                (int(after), [cell for cell in cells if cell is not None])
                for frame, lines in self._records(blocks, 1, None)
                for after, cells in zip(lines[1:], frame.rows(), strict=True)
            )
            top = [row for row in itertools.islice(rows, MOST_TITLE_ROWS) if any(map(str.strip, row[1]))]
        if not top:
            raise ValueError(f"{self.source} has no header row.")
        return top[find_header([cells for _, cells in top], wanted)[0]]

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
        width = len(self._header)
        with self._open() as file:
            for _ in itertools.islice(self._lines(file), self._first_line - 1):
                pass
            blocks = iter(lambda: self._block(file, max(BATCH_BYTES, 2000 * width)), "")
            for frame, lines in self._records(blocks, self._first_line, width):
                yield self._without_filler(Batch(frame, lines[:-1], ("on line", str(self.source))))

    def _records(
        self, blocks: Iterable[str], line: int, width: int | None
    ) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        """Whole rows, with the numbers of their first lines and of the line after them.

        Without a `width`, they may have any number of cells, and only those past the end of a row are null.
        """
        unfinished = ""
        for block in blocks:
            # The last row is then this extra line, or else one whose quoted cell goes on in the next block.
            text = unfinished + block.removesuffix("\n") + "\n\n"
            frame, lines = self._split(text, line, width)
            n_left = text.count("\n") - int(lines[-1] - line)
            unfinished, line = "\n".join(text.rsplit("\n", n_left + 1)[-n_left - 1 : -1]), int(lines[-1])
            if len(unfinished) > LONGEST_LINE:
                break
            yield frame, lines
        if unfinished:
            raise self._open_quote(line)

    def _split(self, text: str, line: int, width: int | None) -> tuple[pl.DataFrame, np.ndarray]:
        """All rows but the last, and the first lines of all."""
        frame, too_long = _parse(text, self.separator, width or 1, bool(width))
        if too_long:
            most = max(row.actual_columns for row in too_long)
            if not width:
                check_width(most, self.source)
            room = min(most, width + _MOST_SPARE_CELLS) if width else most
            frame, too_long = _parse(text, self.separator, room, bool(width))
        if too_long:
            frame = frame[: too_long[0].number - 1]
        heights = np.ones(frame.height, np.int64)
        if '"' in text and text.count("\n") > frame.height:
            breaks = pl.all().str.count_matches("\n", literal=True)
            heights += frame.select(pl.sum_horizontal(breaks)).to_series().to_numpy()
        lines = line + np.append(0, np.cumsum(heights))
        self._check_quotes(text, frame, lines if too_long else lines[:-1])
        if width and frame.width > width:
            is_used = pl.any_horizontal(pl.all().str.strip_chars() != "")
            for row in frame[:, width:].select(is_used).to_series().arg_true()[:1]:
                n_cells = max(at for at, cell in enumerate(frame.row(row), 1) if cell)
                raise self._too_many_cells(lines[row], n_cells)
            frame = frame[:, :width]
        if too_long:
            raise self._too_many_cells(lines[-1], too_long[0].actual_columns)
        return frame.head(-1), lines[:-1]

    def _check_quotes(self, text: str, frame: pl.DataFrame, lines: np.ndarray) -> None:
        """A stray quote must not swallow the rows below it, so a cell of several lines must end at its last quote."""
        tall = np.flatnonzero(np.diff(lines) > 1)
        if not len(tall):
            return
        typed, starts = text.split("\n"), (lines - lines[0]).tolist()
        for row, cells in zip(tall.tolist(), frame[tall].rows(), strict=True):
            record = "\n".join(typed[starts[row] : starts[row + 1]]) + self.separator
            for cell in cells:
                if cell and "\n" in cell and '"' + cell.replace('"', '""') + '"' + self.separator not in record:
                    raise self._open_quote(lines[row])

    def _open_quote(self, line: int) -> ValueError:
        return ValueError(
            f"Line {line} of {self.source} opens a quote that is not closed at the end of a cell. "
            'Close it, and write a quote inside a quoted cell as "".'
        )

    def _too_many_cells(self, line: int, n_cells: int) -> ValueError:
        return ValueError(
            f"Line {line} of {self.source} has {n_cells} cells, but the header has {len(self._header)}. "
            f"Put quotes around a cell that contains {self.separator!r}."
        )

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
