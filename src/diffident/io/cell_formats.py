"""Giving types to columns that were read as text, however their numbers and dates are spelled."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import polars as pl

from diffident.io.batches import Batch
from diffident.io.data_files import DataFile, naming_lines
from diffident.io.extension_types import without_extension
from diffident.io.fast_cast import plain_numbers, plain_words
from diffident.io.numbers import NumberColumn
from diffident.io.sources import Source
from diffident.table.cells import MISSING_WORDS, TRUTH_WORDS, as_text, loosely
from diffident.table.columns.date import DateEncoder
from diffident.table.columns.vector import VectorEncoder, read_vectors
from diffident.table.dates import DateColumn, Times, look_like_dates
from diffident.table.encoder import Encoder
from diffident.table.kinds import DATE, NUMBER, VECTOR
from diffident.table.lists import hold_numbers, spell_lists
from diffident.table.source import Table
from diffident.table.zones import UTC


class CellFormats:
    """How one file spells its numbers and dates.

    A cell that reads two ways is settled by the whole file, never by its batch: first by its own column, then by the
    other columns. The file is read ahead only as far as that takes.
    """

    def __init__(self, file: DataFile | None, trained: Iterable[Encoder] = ()) -> None:
        """`trained` have the zones of dates, their order for a file that does not show it, and the widths of vectors.

        Without training, the first rows that are read settle zones and widths.
        """
        columns = [(loosely(name), each) for encoder in trained for name, each in encoder.by_name().items()]
        dates = [(name, each) for name, each in columns if isinstance(each, DateEncoder)]
        dates.sort(key=lambda pair: pair[1].zone is not None)  # where encoders differ, a zone keeps the instants
        self._source = file.source if file else Source(Path())
        self.is_all_text = bool(file and file.reader.separator)
        self._has_semicolons = bool(file and file.reader.separator == ";")
        self._trained = {name: each.day_first for name, each in dates}
        self._zones = {name: each.zone for name, each in dates}
        self._widths = {name: each.width for name, each in columns if isinstance(each, VectorEncoder)}
        self._shown: dict[str, dict[str, bool]] = {NUMBER: {}, DATE: {}}  # by column: a comma, or the day first
        self._kinds: dict[str, str] = {}
        self._guessed: set[str] = set()
        self._ahead: Iterator[Batch] = file.batches() if file else iter(())

    def __getstate__(self) -> dict[str, object]:
        """A copy on another machine knows what was shown so far, and does not read ahead."""
        return vars(self) | {"_ahead": iter(())}

    def shown_by(self, frame: pl.DataFrame, kinds: Mapping[str, str | None]) -> CellFormats:
        """Take note of what these rows show, without giving them types."""
        for name, kind in kinds.items() if frame.height else ():
            if kind in (NUMBER, DATE) and name not in self._shown[kind] and frame[name].dtype == pl.String:
                self._kinds[name] = kind
                self._note(name, _column(frame[name], kind))
        return self

    def learn_from(self, other: CellFormats) -> None:
        for kind, shown in other._shown.items():
            self._shown[kind] = shown | self._shown[kind]

    def day_first(self, name: str) -> bool | None:
        """The order of a date column that was read, if anything has settled it."""
        if self._source.dates:
            return self._source.dates == "day-first"
        shown = set(self._shown[DATE].values())
        return self._shown[DATE].get(name, shown.pop() if len(shown) == 1 and name in self._kinds else None)

    def record_in(self, encoder: Encoder) -> None:
        """Give an encoder that was fitted on typed rows what their spelling showed, for reading later text."""
        for name, each in encoder.by_name().items():
            if isinstance(each, DateEncoder):
                each.day_first = self.day_first(name)

    @property
    def trained_dates(self) -> str | None:
        """As `Source.dates`, if training showed one order."""
        orders = set(self._trained.values()) - {None}
        return None if len(orders) != 1 else "day-first" if orders.pop() else "month-first"

    def has_vectors(self, name: str) -> bool:
        return loosely(name) in self._widths

    @property
    def has_decimal_comma(self) -> bool:
        if self._source.decimal:
            return self._source.decimal == ","
        shown = set(self._shown[NUMBER].values())
        return shown == {True} if shown else self._has_semicolons

    def typed(self, batch: Batch, kinds: Mapping[str, str | None]) -> pl.DataFrame:
        """The columns in `kinds`, with text read as numbers, dates and vectors. With None, the cells show which."""
        with naming_lines(batch):
            return self.give_types(batch.frame, kinds)

    def give_types(self, frame: pl.DataFrame, kinds: Mapping[str, str | None]) -> pl.DataFrame:
        """`typed` for any rows of the file. A bad cell is given by its row in `frame`."""
        columns = {name: frame.get_column(name) for name in kinds}
        for name, kind in kinds.items():
            if kind not in (None, NUMBER, DATE):
                columns[name] = without_extension(columns[name])
            if kind == NUMBER and columns[name].dtype in (pl.Date, pl.Datetime):
                columns[name] = columns[name].cast(pl.String)  # to be refused as any other spelling of a date is
        texts = {name: kind for name, kind in kinds.items() if columns[name].dtype == pl.String}
        for comma in (False, True):
            for numbers in self._plain_numbers(columns, texts, comma):
                columns[numbers.name] = numbers
                del texts[numbers.name]
        for name in plain_words([columns[name] for name, kind in texts.items() if kind is None]):
            del texts[name]
        for name, kind in kinds.items():
            if kind == VECTOR or (kind is None and _holds_vectors(columns[name], name in texts)):
                columns[name] = self._vectors(columns[name])
                texts.pop(name, None)
        read: dict[str, NumberColumn | DateColumn] = {}
        for name, kind in texts.items():
            if kind in (None, NUMBER, DATE):
                column = _column(columns[name], kind or NUMBER)
                if kind or (isinstance(column, NumberColumn) and column.is_meant_as_numbers()):
                    read[name], self._kinds[name] = column, kind or NUMBER
                    self._note(name, column)
                    self._guessed |= set() if kind else {name}
                elif _holds_truths(columns[name]):
                    read[name], self._kinds[name] = column, NUMBER
                elif look_like_dates(Table(columns[name].unique(maintain_order=True).head(200)).texts(0)[1]):
                    read[name], self._kinds[name] = _column(columns[name], DATE), DATE
                    self._note(name, read[name])
        for name, column in read.items():
            if isinstance(column, NumberColumn):
                columns[name] = self._numbers(column)
            else:
                columns[name] = self._dates(column.times(self._day_first(column)))
        return pl.DataFrame(columns)

    def _plain_numbers(
        self, columns: Mapping[str, pl.Series], kinds: Mapping[str, str | None], comma: bool
    ) -> Iterator[pl.Series]:
        if self._source.decimal == ("." if comma else ","):
            return
        shown, guessed = self._shown[NUMBER], {name for name, kind in kinds.items() if kind is None}
        due = [name for name, kind in kinds.items() if kind in (None, NUMBER) and shown.get(name, comma) == comma]
        for numbers, shows_mark in plain_numbers([columns[name] for name in due], comma, guessed):
            self._kinds[numbers.name] = NUMBER
            shown |= {numbers.name: comma} if shows_mark else {}
            self._guessed |= {numbers.name} & guessed
            yield numbers

    def _note(self, name: str, column: NumberColumn | DateColumn) -> None:
        says = column.says_comma if isinstance(column, NumberColumn) else column.says_day_first
        if says is not None:
            self._shown[self._kinds[name]].setdefault(name, says)

    def _settled(self, name: str, is_needed: bool) -> bool | None:
        """What this column shows anywhere in the file, or else what all its fellows show."""
        shown = self._shown[self._kinds[name]]
        while is_needed and name not in shown:
            if (batch := next(self._ahead, None)) is None:
                break
            self.shown_by(batch.frame, dict(self._kinds))
        others = set(shown.values())
        return shown.get(name, others.pop() if len(others) == 1 and is_needed else None)

    def _day_first(self, column: DateColumn) -> bool | None:
        if self._source.dates:
            return self._source.dates == "day-first"
        order = self._settled(column.name, bool(column.both_ways.any()))
        return self._trained.get(loosely(column.name)) if order is None else order

    def _dates(self, times: Times) -> pl.Series:
        """With a zone as part of the type, so that the instants are kept."""
        key = loosely(times.name)
        if key not in self._zones:
            self._zones[key] = times.find_zone()
        zone = self._zones[key]
        # In training, all batches need one type. Afterwards, plain times can stay as they are.
        if zone is None or (times.offsets is None and key in self._trained):
            return pl.Series(times.in_zone(zone))
        return pl.Series(times.instants(zone)).dt.replace_time_zone(UTC).dt.convert_time_zone(zone)

    def _vectors(self, cells: pl.Series) -> pl.Series:
        """Text is read once, here, where a vector of another length can be given by its line."""
        if not len(cells):
            return cells
        vectors = read_vectors(Table(cells.to_frame()), 0, self._widths.get(loosely(cells.name)) or None)
        self._widths[loosely(cells.name)] = vectors.shape[1]
        if cells.dtype != pl.String:
            return cells
        if not vectors.size:
            return pl.Series(cells.name, dtype=pl.List(pl.Float64)).clear(len(cells))
        return pl.Series(cells.name, vectors.astype(float, copy=False)).arr.to_list()

    def _numbers(self, column: NumberColumn) -> pl.Series:
        name, both_ways, source = column.text.name, column.both_ways, self._source
        comma = source.decimal == "," if source.decimal else self._settled(name, both_ways.any())
        if comma is None and both_ways.any():
            # A semicolon suggests a decimal comma, and any other separator a point, but no thousands mark is assumed.
            comma = self._has_semicolons
            doubtful = both_ways & column.text.str.contains("." if comma else ",", literal=True)
            if doubtful.any():
                mark = "point" if comma else "comma"
                raise column.refuse(
                    doubtful, f"which may have a decimal {mark} or a thousands {mark}. Say which with --decimal."
                )
        numbers = column.numbers(bool(comma))
        strays = column.present & numbers.is_null()
        if strays.any() and name not in self._guessed:
            words = column.text.str.strip_chars().str.to_lowercase()
            numbers = numbers.fill_null(words.replace_strict(TRUTH_WORDS, default=None, return_dtype=pl.Float64))
            strays = column.present & numbers.is_null()
        if strays.any():
            raise column.refuse(strays, f"where a number is due. {self._advice(column.text.filter(strays))}")
        return numbers

    def _advice(self, strays: pl.Series) -> str:
        if look_like_dates([as_text(strays[0])]):
            return (
                "It looks like a date. If training had this column's dates as numbers, such as a spreadsheet's count "
                "of days, format them as dates there and fit again."
            )
        for_codes = f"; if the column holds codes, pass --kind '{strays.name}=category'"
        return f"Correct it or leave it empty{for_codes * (strays.name in self._guessed)}."


def _column(text: pl.Series, kind: str) -> NumberColumn | DateColumn:
    return NumberColumn(text) if kind == NUMBER else DateColumn(text.name, *Table(text.to_frame()).texts(0))


def _holds_vectors(cells: pl.Series, may_be_spelled: bool) -> bool:
    if isinstance(cells.dtype, pl.List | pl.Array):
        return cells.dtype.inner.is_numeric()
    head = cells.drop_nulls().head(100).to_list() if may_be_spelled else []
    return spell_lists(head) and hold_numbers(head)


def _holds_truths(text: pl.Series) -> bool:
    """Whether it is the column that another format would hold as booleans."""

    def formats(cells: pl.Series) -> set[str]:
        return set(cells.drop_nulls().unique().str.strip_chars().str.to_lowercase()) - MISSING_WORDS

    return formats(text.head(100)) <= set(TRUTH_WORDS) and set() < formats(text) <= set(TRUTH_WORDS)
