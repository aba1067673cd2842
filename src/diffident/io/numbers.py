"""Numbers as people write them: with either decimal mark, in groups, with signs and units around them."""

import polars as pl

from diffident.table.cells import MISSING_WORDS, CellError

_SPACES = "[ '\u00a0\u202f\u2009\u2019]"
_POINT_FORM = r"^[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})?(\.\d*)?([eE][+-]?\d+)?$"  # 1,234.5
COMMA_FORM = r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?$"  # 1.234,5
CODE = r"^\s*(0\d+|\d{17,})\s*$"
_MOST_STRAY_SPELLINGS = 10


class NumberColumn:
    """One column of text, read as numbers with either decimal mark."""

    def __init__(self, text: pl.Series) -> None:
        self.text = text
        self.plain = text.cast(pl.Float64, strict=False).fill_nan(None)
        self.present = text.is_not_null()
        self.with_point = self.with_comma = self.plain
        if self.plain.null_count() > text.null_count():
            # Usually only gaps are left, and the distinct ones among them are few.
            others = text.filter(self.present & self.plain.is_null())
            if _is_gap(others.head(100)).all() and _is_gap(others.unique()).all():
                self.present = self.plain.is_not_null()
            else:
                self.with_point, self.with_comma = self._read_both_ways()
                return
        if text.str.contains(".", literal=True).any():
            written = text.filter(self.present)
            is_grouped = all(cells.str.contains(COMMA_FORM).all() for cells in (written.head(100), written))
            self.with_comma = self._read(comma=True) if is_grouped else self.plain.clear(len(text))

    @property
    def says_comma(self) -> bool | None:
        """Whether the decimal mark is a comma, if this column shows it."""
        n_point, n_comma = self.with_point.count(), self.with_comma.count()
        return n_comma > n_point if n_point != n_comma and max(n_point, n_comma) > self.present.sum() / 2 else None

    @property
    def both_ways(self) -> pl.Series:
        """The cells, like 1,234, whose value depends on the decimal mark."""
        return (self.with_point != self.with_comma).fill_null(False)

    def numbers(self, comma: bool) -> pl.Series:
        """Null where a cell is missing, or is no number with this decimal mark."""
        if comma and self.with_comma.count() == 0:  # it may not have been worth reading
            return self._read(comma)
        return self.with_comma if comma else self.with_point

    def _read_both_ways(self) -> tuple[pl.Series, pl.Series]:
        if (
            not self.text.head(100).str.contains(_POINT_FORM).all()
            and not self.text.str.contains(".", literal=True).any()
        ):
            swapped = self.text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)
            if swapped.null_count() == self.text.null_count():  # decimal commas, and nothing else to make out
                return self.plain, swapped
        self.present = ~_is_gap(self.text)
        return self._read(comma=False), self._read(comma=True)

    def _read(self, comma: bool) -> pl.Series:
        return _read(self.text.str.normalize("NFKC").str.strip_chars(), comma).set(~self.present, None)

    def refuse(self, where: pl.Series, problem: str) -> CellError:
        row = where.arg_true()[0]
        return CellError(self.text.name, row, self.text[row], problem)

    def is_meant_as_numbers(self) -> bool:
        """True also where a few cells are not numbers, which is then an error and not a category."""
        numbers = self.with_comma if self.says_comma else self.with_point
        strays = self.text.filter(self.present & numbers.is_null())
        n_numbers = numbers.count()
        # Leading zeros, or more digits than a float can hold, mark a code.
        if not n_numbers or self.text.head(1000).str.contains(CODE).any():
            return False
        if not len(strays):
            return True
        is_measure = numbers.n_unique() > 20 and strays.n_unique() <= _MOST_STRAY_SPELLINGS
        is_slip = len(strays) <= max(1, n_numbers // 50) and n_numbers >= 5
        return is_slip or (is_measure and n_numbers > len(strays))


def _is_gap(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.strip_chars().str.to_lowercase().is_in(list(MISSING_WORDS)).fill_null(True)


def _read(text: pl.Series, comma: bool) -> pl.Series:
    is_percent = text.str.ends_with("%")
    bare = (
        text.str.replace_all("\u2212", "-")
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
        .str.replace(r"\s*[%\p{Sc}]\s*", "")
    )
    bare = bare.str.replace_all(rf"{_SPACES}(\d{{3}})", "${1}")
    fits = bare.str.contains(COMMA_FORM if comma else _POINT_FORM) | bare.str.contains(r"(?i)^[+-]?inf(inity)?$")
    bare = bare.str.replace_all("." if comma else ",", "", literal=True).str.replace(",", ".", literal=True)
    numbers = bare.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)
    return (numbers / 100).zip_with(is_percent.fill_null(False), numbers)
