"""Giving types to columns that were read as text, however their numbers and dates are spelled."""

from collections.abc import Iterator, Mapping

import polars as pl

from diffident.store.batches import Batch
from diffident.store.data_files import DataFile, naming_lines
from diffident.table.cells import MISSING_WORDS, TRUTH_WORDS, CellError, loosely
from diffident.table.dates import DateColumn
from diffident.table.kinds import DATE, NUMBER
from diffident.table.source import Table

_SPACES = "[ '\u00a0\u202f\u2009\u2019]"
_POINT_FORM = r"^[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})?(\.\d*)?([eE][+-]?\d+)?$"  # 1,234.5
_COMMA_FORM = r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?$"  # 1.234,5
_MOST_STRAY_SPELLINGS = 10


class NumberColumn:
    """One column of text, read as numbers with either decimal mark."""

    def __init__(self, text: pl.Series) -> None:
        self.text = text
        self.plain = text.cast(pl.Float64, strict=False)
        self.present = text.is_not_null()
        self.with_point = self.with_comma = self.plain
        if self.plain.null_count() > text.null_count():
            bare = text.str.normalize("NFKC").str.strip_chars()
            self.present = ~bare.str.to_lowercase().is_in(list(MISSING_WORDS)).fill_null(True)
            self.with_point, self.with_comma = (_read(bare, comma).set(~self.present, None) for comma in (False, True))
        elif text.str.contains(".", literal=True).any():
            is_grouped = all(cells.str.contains(_COMMA_FORM).all() for cells in (text.head(100), text))
            self.with_comma = _read(text, comma=True) if is_grouped else self.plain.clear(len(text))

    @property
    def says_comma(self) -> bool | None:
        """Whether the decimal mark is a comma, if this column shows it."""
        n_point, n_comma = self.with_point.count(), self.with_comma.count()
        return n_comma > n_point if n_point != n_comma and max(n_point, n_comma) > self.present.sum() / 2 else None

    @property
    def both_ways(self) -> pl.Series:
        """The cells, like 1,234, whose value depends on the decimal mark."""
        return (self.with_point != self.with_comma).fill_null(False)

    def refuse(self, where: pl.Series, problem: str) -> CellError:
        row = where.arg_true()[0]
        return CellError(self.text.name, row, self.text[row], problem)

    def is_meant_as_numbers(self) -> bool:
        """True also where a few cells are not numbers, which is then an error and not a category."""
        numbers = self.with_comma if self.says_comma else self.with_point
        strays = self.text.filter(self.present & numbers.is_null())
        n_numbers = numbers.count()
        # Leading zeros, or more digits than a float can hold, mark a code.
        if not n_numbers or self.text.head(1000).str.contains(r"^\s*(0\d+|\d{17,})\s*$").any():
            return False
        if not len(strays):
            return True
        is_measure = numbers.n_unique() > 20 and strays.n_unique() <= _MOST_STRAY_SPELLINGS
        is_slip = len(strays) <= max(1, n_numbers // 50) and n_numbers >= 5
        return is_slip or (is_measure and n_numbers > len(strays))


def _read(text: pl.Series, comma: bool) -> pl.Series:
    is_percent = text.str.ends_with("%")
    bare = (
        text.str.replace_all("\u2212", "-")
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
        .str.replace(r"\s*[%\p{Sc}]\s*", "")
    )
    bare = bare.str.replace_all(rf"{_SPACES}(\d{{3}})", "${1}")
    fits = bare.str.contains(_COMMA_FORM if comma else _POINT_FORM) | bare.str.contains(r"(?i)^[+-]?inf(inity)?$")
    bare = bare.str.replace_all("." if comma else ",", "", literal=True).str.replace(",", ".", literal=True)
    numbers = bare.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)
    return (numbers / 100).zip_with(is_percent.fill_null(False), numbers)


class Spellings:
    """How one file spells its numbers and dates.

    A cell that reads two ways is settled by the whole file, never by its batch: first by its own column, then by the
    other columns. The file is read ahead only as far as that takes.
    """

    def __init__(self, file: DataFile, day_first: Mapping[str, bool | None] | None = None) -> None:
        """`day_first` is how training spelled each date column, for a file that does not show it."""
        self.file, self._trained = file, {loosely(name): order for name, order in (day_first or {}).items()}
        self._shown: dict[str, dict[str, bool]] = {NUMBER: {}, DATE: {}}  # by column: a comma, or the day first
        self._kinds: dict[str, str] = {}
        self._ahead: Iterator[Batch] | None = None

    @property
    def has_decimal_comma(self) -> bool:
        if self.file.source.decimal:
            return self.file.source.decimal == ","
        shown = set(self._shown[NUMBER].values())
        return shown == {True} if shown else self.file.reader.separator == ";"

    def typed(self, batch: Batch, kinds: Mapping[str, str | None]) -> pl.DataFrame:
        """The columns in `kinds`, with text read as numbers and dates. None means numbers if they look like it."""
        with naming_lines(batch):
            return self.give_types(batch.frame, kinds)

    def give_types(self, frame: pl.DataFrame, kinds: Mapping[str, str | None]) -> pl.DataFrame:
        """`typed` for any rows of the file. A bad cell is given by its row in `frame`."""
        columns = {name: frame.get_column(name) for name in kinds}
        read: dict[str, NumberColumn | DateColumn] = {}
        for name, kind in kinds.items():
            if columns[name].dtype == pl.String and kind in (None, NUMBER, DATE):
                column = _column(columns[name], kind or NUMBER)
                if kind or (isinstance(column, NumberColumn) and column.is_meant_as_numbers()):
                    read[name], self._kinds[name] = column, kind or NUMBER
                    self._note(name, column)
        for name, column in read.items():
            if isinstance(column, NumberColumn):
                columns[name] = self._numbers(column, was_guessed=kinds[name] is None)
            else:
                columns[name] = pl.Series(column.moments(self._day_first(column)))
        return pl.DataFrame(columns)

    def _note(self, name: str, column: NumberColumn | DateColumn) -> None:
        says = column.says_comma if isinstance(column, NumberColumn) else column.says_day_first
        if says is not None:
            self._shown[self._kinds[name]].setdefault(name, says)

    def _settled(self, name: str, is_needed: bool) -> bool | None:
        """What this column shows anywhere in the file, or else what all its fellows show."""
        shown = self._shown[self._kinds[name]]
        while is_needed and name not in shown:
            self._ahead = self._ahead or self.file.batches()
            if (batch := next(self._ahead, None)) is None:
                break
            for other, kind in self._kinds.items():
                if other not in self._shown[kind]:
                    self._note(other, _column(batch.frame[other], kind))
        others = set(shown.values())
        return shown.get(name, others.pop() if len(others) == 1 and is_needed else None)

    def _day_first(self, column: DateColumn) -> bool | None:
        if self.file.source.dates:
            return self.file.source.dates == "day-first"
        order = self._settled(column.name, bool(column.both_ways.any()))
        return self._trained.get(loosely(column.name)) if order is None else order

    def _numbers(self, column: NumberColumn, was_guessed: bool) -> pl.Series:
        name, both_ways, source = column.text.name, column.both_ways, self.file.source
        comma = source.decimal == "," if source.decimal else self._settled(name, both_ways.any())
        if comma is None and both_ways.any():
            # A semicolon suggests a decimal comma, and any other separator a point, but no thousands mark is assumed.
            comma = self.file.reader.separator == ";"
            doubtful = both_ways & column.text.str.contains("." if comma else ",", literal=True)
            if doubtful.any():
                mark = "point" if comma else "comma"
                raise column.refuse(
                    doubtful, f"which may have a decimal {mark} or a thousands {mark}. Say which with --decimal."
                )
        numbers = column.with_comma if comma else column.with_point
        if comma and numbers.count() < column.present.sum():
            numbers = _read(column.text.str.normalize("NFKC").str.strip_chars(), comma).set(~column.present, None)
        strays = column.present & numbers.is_null()
        if strays.any() and not was_guessed:
            words = column.text.str.strip_chars().str.to_lowercase()
            numbers = numbers.fill_null(words.replace_strict(TRUTH_WORDS, default=None, return_dtype=pl.Float64))
            strays = column.present & numbers.is_null()
        if strays.any():
            hint = f" Correct it or leave it empty; if the column holds codes, pass --kind '{name}=category'."
            raise column.refuse(strays, f"where a number is due.{hint * was_guessed}")
        return numbers


def _column(text: pl.Series, kind: str) -> NumberColumn | DateColumn:
    return NumberColumn(text) if kind == NUMBER else DateColumn(text.name, *Table(text).texts(0))
