"""Finding what a model must not store however many rows have it: e-mail addresses and long runs of digits."""

import re
from collections.abc import Iterator

# The shortest telephone numbers have seven digits, and postcodes have up to six.
_SECRET_DIGITS = 7
SECRET_DIGITS_IN_TEXT = 6  # among words, six digits are more often a passcode

_ADDRESS = re.compile(r"(?<![\w.+%'-])[\w.+%'-]++@[\w-]++(?:\.[\w-]++)+")
_DIGITS = re.compile(r"\d(?:[\s()./-]{0,3}+\d){5,}+")
_YEAR, _DAY, _ROUND = r"(?:19|20)\d\d", r"[0-3]?\d", r"(?:0|[1-9]\d{0,2}(?:[ .]?(?:000?|001|999?)){1,2})"
_DATE_OR_BAND = re.compile(
    rf"{_YEAR}[./-]{_DAY}(?:[./-]{_DAY})?|{_DAY}[./-]{_DAY}[./-]{_YEAR}|{_YEAR} ?[/-] ?{_YEAR}"
    rf"|{_ROUND}(?: ?- ?{_ROUND})?"
)

may_be_secret = re.compile(r"[@\d]").search  # spares most texts the full search


def secret_spans(text: str, fewest_digits: int) -> Iterator[tuple[int, int]]:
    """Digits count across separators. A date, a span of years, a round amount and a band such as 50000-74999 do not."""
    if "@" in text:
        yield from (found.span() for found in _ADDRESS.finditer(text))
    for found in _DIGITS.finditer(text):
        if sum(map(str.isdecimal, found[0])) >= fewest_digits and not _DATE_OR_BAND.fullmatch(found[0]):
            yield found.span()


def is_secret(text: str) -> bool:
    """Whether a category or a label has an e-mail address or a long run of digits in it."""
    return may_be_secret(text) is not None and any(secret_spans(text, _SECRET_DIGITS))
