"""Giving types to columns that were read as text, however their numbers are spelled."""

from collections.abc import Mapping

import polars as pl

from diffident.table.cells import MISSING_WORDS, CellError
from diffident.table.kinds import NUMBER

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
        elif text.head(1000).str.contains(".", literal=True).any():
            is_grouped = text.head(1000).str.contains(_COMMA_FORM).all()
            self.with_comma = _read(text, comma=True) if is_grouped else self.plain.clear(len(text))

    @property
    def says_comma(self) -> bool | None:
        """Whether the decimal mark is a comma, if this column shows it."""
        n_point, n_comma = self.with_point.count(), self.with_comma.count()
        return n_comma > n_point if n_point != n_comma and max(n_point, n_comma) > self.present.sum() / 2 else None

    def numbers(self, comma: bool | None) -> pl.Series:
        """`comma` is what the rest of the file says, for a column that reads both ways."""
        if self.says_comma is not None:
            comma = self.says_comma
        elif comma is None and self.plain.null_count() > self.with_point.null_count():
            both_ways = (self.with_point != self.with_comma).fill_null(False)
            if both_ways.any():
                raise self.refuse(
                    both_ways, "which may have a decimal comma or a thousands comma. Write 1234 or 1.234."
                )
        return self.with_comma if comma else self.with_point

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


def give_types(frame: pl.DataFrame, kinds: Mapping[str, str | None], comma: bool | None) -> tuple[pl.DataFrame, bool]:
    """Turn text into numbers where `kinds` says so, or has None and the cells look like it.

    `comma` is the decimal mark to assume if no column shows it. Also return the mark that was used.
    """
    wanted = [name for name, kind in kinds.items() if kind in (None, NUMBER) and frame.schema[name] == pl.String]
    columns = [NumberColumn(frame[name]) for name in wanted]
    columns = [column for column in columns if kinds[column.text.name] == NUMBER or column.is_meant_as_numbers()]
    marks = {column.says_comma for column in columns} - {None}
    comma = marks.pop() if len(marks) == 1 else comma
    typed = []
    for column in columns:
        numbers = column.numbers(comma)
        name, strays = column.text.name, column.present & numbers.is_null()
        if (
            kinds[name] == NUMBER
            and column.text.filter(strays).str.to_lowercase().str.strip_chars().is_in(["true", "false"]).all()
            and strays.any()
        ):
            continue  # the table reads these itself
        if strays.any():
            hint = (
                ""
                if kinds[name]
                else f" Correct it or leave it empty; if the column holds codes, pass --kind '{name}=category'."
            )
            raise column.refuse(strays, f"where a number is due.{hint}")
        typed.append(numbers.alias(name))
    return frame.with_columns(typed), bool(comma)
