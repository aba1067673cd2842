"""What the readers of all formats share: batches of rows, and finding the header."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from diffident.io.sources import Source
from diffident.table.cells import MAX_CELL_LENGTH, loosely
from diffident.table.source import MAX_COLUMNS

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_BYTES = 4 << 20
MOST_TITLE_ROWS = 100
BLANK_ROW = "blank row"


@dataclass
class Batch:
    """Neighbouring rows of a file. Those of a text file are all text, exactly as typed."""

    frame: pl.DataFrame
    lines: np.ndarray  # of each row, as the user's editor counts
    place: tuple[str, str]  # the words before and after a line's number

    def place_of(self, row: int) -> str:
        return f"{self.place[0]} {self.lines[row]} of {self.place[1]}"

    def take(self, rows: slice | np.ndarray) -> Batch:
        return Batch(self.frame[rows], self.lines[rows], self.place)


class LeftOut:
    """Counts of the lines under the header that are not rows. Passing over them again changes nothing."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, tuple[str, str]], dict[int, int]] = {}  # by the first such line of each batch

    def add(self, what: str, lines: np.ndarray, place: tuple[str, str]) -> None:
        if len(lines):
            self._counts.setdefault((what, place), {})[int(lines[0])] = len(lines)

    def notes(self) -> Iterator[str]:
        for (what, (before, after)), counts in self._counts.items():
            total = sum(counts.values())
            counted = f"1 {what}" if total == 1 else f"{total:,} {what}s, the first"
            yield f"Left out {counted} {before} {min(counts)} of {after}."


class Reader:
    """One file of one format. `read` may be called any number of times."""

    source: Source
    names: list[str]
    is_laid_out = False  # whether people arrange it by eye, with titles and totals
    separator: str | None = None  # None unless it is delimited text
    encoding = "utf-8"
    stored_types: Mapping[str, pa.DataType] = MappingProxyType({})  # of the columns that polars can hold only as text
    piped_as = ""  # the suffix of the format in which its rows go to standard output; "" for delimited text

    def read(self) -> Iterator[Batch]:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Complete after one pass."""
        return list(self.left_out.notes())

    @cached_property
    def left_out(self) -> LeftOut:
        return LeftOut()


def check_cell_lengths(batch: Batch) -> None:
    if batch.frame.estimated_size() <= MAX_CELL_LENGTH:
        return
    for column in batch.frame.select(pl.col(pl.String).str.len_chars() > MAX_CELL_LENGTH):
        if column.any():
            raise ValueError(
                f"Column {column.name!r} has a cell of over {MAX_CELL_LENGTH:,} characters "
                f"{batch.place_of(column.arg_true()[0])}, which is the limit. Shorten it."
            )


def check_width(n_columns: int, source: Source) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{source} has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def find_header(top: Sequence[Sequence[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The first row with most of the `wanted` names; failing that, the first that fills over half of the table.

    Return its position, and how many of the names it has.
    """
    names, n_filled = set(map(loosely, wanted)), [len(list(filter(str.strip, cells))) for cells in top]
    half, ranks = max(n_filled) / 2, []
    for cells, n_cells in zip(top, n_filled, strict=True):
        ranks.append((len(names.intersection(map(loosely, cells))), n_cells > half))
        if ranks[-1] == (len(names), True):  # no later row can do better
            break
    return ranks.index(max(ranks)), max(ranks)[0]


def name_columns(header: Sequence[str], has_values: Sequence[bool], source: Source) -> dict[str, int]:
    """Positions by name, without the empty columns that spreadsheets leave."""
    check_width(len(header), source)
    positions: dict[str, int] = {}
    for position, (heading, is_used) in enumerate(zip(header, has_values, strict=True)):
        if heading.strip() or is_used:
            name = heading.strip() or f"Unnamed: {position}"
            if name in positions:
                raise ValueError(f"{source} has two columns named {name!r}. Rename one.")
            positions[name] = position
    return positions
