"""A row of a stream as numbered entries, in an order that does not depend on the dict's."""

import contextlib
import datetime
import functools
import hashlib
import math
import operator
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffident.table.cells import as_number, as_text, is_missing
from diffident.table.corpus import secret_tokens, tokens
from diffident.table.vocabulary import digest, is_secret

_MINUS_ZERO, _ZERO = struct.pack("d", -0.0), struct.pack("d", 0.0)
_UNCHANGING = {float, int, bool, str, type(None), np.float64, np.float32, np.int64}  # a list could be altered in place
_LONGEST_CATEGORY = 60
_SECONDS_IN_A_YEAR = 31_557_600


@dataclass(slots=True)
class Row:
    """`ids` are digests of names: even for numbers, odd for categories and words."""

    ids: tuple[int, ...]
    values: bytes  # float64; a kernel takes bytes faster than NumPy can build an array
    key: bytes  # the same for equal rows, in any process
    secret_ids: tuple[int, ...] = ()  # those that come from an e-mail address or a long run of digits


@functools.lru_cache(maxsize=1 << 14)
def _id(name: str, category: str | None = None) -> int:
    return digest(name) & ~1 if category is None else digest(f"{name}\0{category}") | 1


def _hasher(ids: tuple[int, ...]) -> hashlib.blake2b:
    return hashlib.blake2b(struct.pack(f"{len(ids)}q", *ids), digest_size=8)


@functools.lru_cache(maxsize=64)
def _layout(
    names: tuple[Hashable, ...],
) -> tuple[tuple[int, ...], Callable[..., Iterable[object]], Callable[..., bytes], hashlib.blake2b]:
    ordered = sorted(names, key=lambda name: _id(str(name)))
    ids = tuple(_id(str(name)) for name in ordered)
    pick = operator.itemgetter(*ordered) if len(ids) > 1 else dict.values
    return ids, pick, struct.Struct(f"{len(ids)}d").pack, _hasher(ids)


class RowReader:
    """A row is read for each question about it, and again for its label, so the latest one is kept."""

    def __init__(self) -> None:
        self._latest: tuple[dict[Hashable, object] | None, Row] = None, Row((), b"", b"")

    def __reduce__(self) -> tuple[type[RowReader], tuple[()]]:
        return RowReader, ()  # a pickle holds no row

    def read(self, x: Any) -> Row:
        if type(x) is not dict:
            x = _as_dict(x)
        latest, row = self._latest
        try:
            if x == latest:
                return row
        except TypeError, ValueError:  # arrays and pandas' NA are neither equal nor unequal
            pass
        row = read_row(x)
        if _UNCHANGING.issuperset(map(type, x.values())):
            self._latest = x.copy(), row
        return row


def read_row(x: dict[Hashable, object]) -> Row:
    ids, pick, pack, hasher = _layout(tuple(x))
    try:
        values = pack(*pick(x))
    except struct.error:
        return _read_mixed(x)
    hasher = hasher.copy()
    hasher.update(values.replace(_MINUS_ZERO, _ZERO))
    return Row(ids, values, hasher.digest())


def _as_dict(x: object) -> dict[Hashable, object]:
    if isinstance(x, str):  # river's text pipelines take the text itself
        return {"text": x}
    if x is None or hasattr(x, "items"):
        return {} if x is None else dict(x.items())
    if isinstance(x, list | tuple | np.ndarray) and np.ndim(x) == 1:
        return dict(enumerate(x))
    raise ValueError(f"x is a {type(x).__name__}. A row is a dict from feature to value, such as {{'age': 31}}.")


def _read_mixed(x: dict[Hashable, Any]) -> Row:
    entries: list[tuple[int, float]] = []
    secret_ids: list[int] = []
    texts: list[str] = []  # whatever the entries do not spell out in full
    for name, value in x.items():
        kind = type(value)
        if kind is float or (kind is int and value.bit_length() < 1000):
            entries.append((_id(str(name)), value))
        elif kind is str and len(value) <= _LONGEST_CATEGORY:
            own, secret = _short_text_entries(str(name), value)
            entries += own
            secret_ids += secret
        else:
            entries += _entries(str(name), value, texts, secret_ids)
    entries.sort()
    ids, numbers = zip(*entries, strict=True) if entries else ((), ())
    values, hasher = struct.pack(f"{len(ids)}d", *numbers), _hasher(ids)
    hasher.update(values.replace(_MINUS_ZERO, _ZERO) + "\0".join(sorted(texts)).encode(errors="replace"))
    return Row(ids, values, hasher.digest(), tuple(secret_ids))


def _entries(name: str, value: object, texts: list[str], secret_ids: list[int]) -> Iterator[tuple[int, float]]:
    if isinstance(value, Mapping | list | tuple | np.ndarray):
        for part, item in value.items() if isinstance(value, Mapping) else enumerate(np.ravel(np.array(value, object))):
            yield from _entries(f"{name}\0{part}", item, texts, secret_ids)
    elif is_missing(value):
        yield _id(name), math.nan
    elif isinstance(value, datetime.date | np.datetime64):
        yield from _date_entries(name, value)
    elif isinstance(value, datetime.timedelta):
        yield _id(name), value.total_seconds()
    elif isinstance(value, np.timedelta64):
        yield _id(name), float(value / np.timedelta64(1, "s"))
    elif isinstance(value, float | np.number | np.bool_):
        yield _id(name), float(value)
    elif len(text := as_text(value)) <= _LONGEST_CATEGORY:
        own, secret = _short_text_entries(name, text)
        secret_ids += secret
        yield from own
    else:
        texts.append(f"{name}\0{text}")
        words = tokens(text)
        secret_ids += {_id(name, words[at]) for at in secret_tokens(text)}
        yield from ((_id(name, word), 1.0) for word in set(words))


@functools.lru_cache(maxsize=1 << 12)
def _short_text_entries(name: str, value: str) -> tuple[tuple[tuple[int, float], ...], tuple[int, ...]]:
    """Text that spells a number is that number, as in a table. Other text is a category; a phrase has words too.

    Also return the ids of those that are secret.
    """
    text = as_text(value)
    with contextlib.suppress(ValueError):
        if not math.isnan(number := as_number(text)) or not text:
            return ((_id(name), number),), ()
    words = tokens(text) if " " in text or not text.isascii() else []
    words = words if len(set(words)) > 1 else []
    secret = {words[at] for at in secret_tokens(text)} if words else set()
    if secret or is_secret(text):
        secret.add(text)
    return tuple((_id(name, term), 1.0) for term in {text, *words}), tuple(_id(name, term) for term in secret)


def _date_entries(name: str, date: datetime.date | np.datetime64) -> Iterator[tuple[int, float]]:
    """Its place in time, and on the circles of the day, the week and the year, by its own clock."""
    moment = np.datetime64(date.replace(tzinfo=None) if isinstance(date, datetime.datetime) else date, "us")
    seconds = int(moment.astype(np.int64)) / 1e6
    yield _id(name), seconds
    for period in (86_400, 7 * 86_400, _SECONDS_IN_A_YEAR):
        yield _id(f"{name}\0sin {period}"), math.sin(math.tau * (seconds % period) / period)
        yield _id(f"{name}\0cos {period}"), math.cos(math.tau * (seconds % period) / period)
