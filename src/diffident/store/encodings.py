"""Which encoding a text file has."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from diffident.store.sources import Source

_START_BYTES, _BLOCK_BYTES = 200_000, 1 << 20
_MOST_LINES, _MOST_WORDS, _MOST_KNOWN_WORDS = 1000, 2000, 200
# In East Asian encodings, the byte after a high one may be the second half of its character.
_BETWEEN_WORDS = re.compile(rb'[,;"]|(?<![\x80-\xff])[^A-Za-z\x80-\xff]+')
# chardet takes all code pages for equally common, and so reads the Italian città as Cyrillic.
_COMMONEST, _ITS_ODDS = "Windows-1252", 2
_TOO_CLOSE = 0.7  # a rival's share of the best odds


def find_encoding(source: Source, known: Sequence[str]) -> str:
    """chardet's verdict on the words that are not ASCII, however far into the file they are.

    A few words fit several code pages. The one that spells most of the `known` words then goes first, and a close call
    is left to the user.
    """
    import chardet

    if source.encoding:
        return source.encoding
    sample, words = _sample(source)
    settings: dict[str, Any] = {"encoding_era": chardet.EncodingEra.MODERN_WEB, "prefer_superset": True}
    ranked = chardet.detect_all(words, ignore_threshold=True, max_bytes=len(words) + 1, **settings)
    if ranked[0]["encoding"] is None:
        raise ValueError(f"{source} is not text. Data is read from CSV, TSV, Parquet, JSON Lines and xlsx files.")
    known = [word for word in known if not word.isascii()][:_MOST_KNOWN_WORDS]
    odds = {_COMMONEST: 0.0} | {str(found["encoding"]): found["confidence"] for found in ranked if found["encoding"]}
    odds[_COMMONEST] *= _ITS_ODDS
    n_spelled = {}
    for name in odds:
        text = sample.decode(name, "replace") if known and len(ranked) > 1 else ""
        n_spelled[name] = sum(word in text for word in known)
    best = max(odds, key=lambda name: (n_spelled[name], odds[name]))
    has_no_word = all(len(word) == 1 for word in words.split())  # a lone sign such as Ø shows no language
    for rival in odds if best != _COMMONEST else ():
        if n_spelled[rival] == n_spelled[best] and (odds[rival] >= _TOO_CLOSE * odds[best] or has_no_word):
            _check_agreement(source, words, best, rival)
    return best


def _sample(source: Source) -> tuple[bytes, bytes]:
    """The first lines that are not ASCII, and their distinct words that are not. Digits and commas mislead chardet."""
    with source.open() as file:
        start = file.read(_START_BYTES)
        if b"\0" in start:  # UTF-16 has no lines of bytes
            return start, start
        blocks = iter(lambda: file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES), b"")
        blocks = itertools.chain([start + file.readline(_BLOCK_BYTES)], blocks)
        lines = (line for block in blocks if not block.isascii() for line in block.splitlines(keepends=True))
        sample = b"".join(itertools.islice((line for line in lines if not line.isascii()), _MOST_LINES))
    pieces = itertools.islice((piece for piece in sample.split() if not piece.isascii()), 10 * _MOST_WORDS)
    words = dict.fromkeys(word for word in _BETWEEN_WORDS.split(b",".join(pieces)) if not word.isascii())
    return sample, b"".join(word + b" " for word in itertools.islice(words, _MOST_WORDS))


def _check_agreement(source: Source, words: bytes, encoding: str, rival: str) -> None:
    for word in words.split():
        one, other = word.decode(encoding, "replace"), word.decode(rival, "replace")
        if one != other:
            raise ValueError(
                f"{source} does not show its encoding: one word reads {one[:40]!r} as {encoding} and {other[:40]!r} "
                f"as {rival}. Save it as UTF-8, or name its --encoding."
            )
