"""Strings as code points in a graph, with Python's normal form, letter case and spaces.

ONNX has no operator for any of these that agrees with Python, so Unicode's tables go into the graph.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diffident.onnx.graph import RUNTIME, Graph, Value, concat, stack, where
from diffident.onnx.ragged import Spans, count_by, following, pick, previous, unroll
from diffident.table.cells import plainly_punctuated

SPACE = ord(" ")
_N_DESCRIBED = 0x40001  # every character past these has the properties of the last
_CODES = 1 << 21
_LEADS, _VOWELS, _TAILS, _SYLLABLES = 0x1100, 0x1161, 0x11A7, range(0xAC00, 0xD7A4)  # Hangul composes by arithmetic


@functools.cache
def _runs(describe: Callable[[str], int]) -> tuple[np.ndarray, np.ndarray]:
    """A property of characters, as the lengths and values of its runs."""
    values = np.fromiter(map(describe, map(chr, range(_N_DESCRIBED))), np.int64)
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.append(np.diff(starts), 1), values[starts]


def _table(graph: Graph, describe: Callable[[str], int]) -> tuple[Value, int]:
    """The property by code point, and the last one listed."""
    lengths, values = _runs(describe)
    return graph.once(lambda: pick(graph.constant(values), unroll(graph.constant(lengths))[0])), int(lengths.sum()) - 1


def described(codes: Value, describe: Callable[[str], int]) -> Value:
    table, last = _table(codes.graph, describe)
    return pick(table, codes.at_most(last))


def is_space(codes: Value) -> Value:
    return described(codes, str.isspace) > 0


@functools.cache
def _changes(respell: Callable[[str], str]) -> tuple[Callable[[str], int], np.ndarray]:
    """The length of each character's new spelling, or 0 if it stays; and those spellings, end to end."""
    changed = {each: new for each in map(chr, range(_N_DESCRIBED)) if (new := respell(each)) != each}
    return lambda each: len(changed.get(each, "")), np.array([ord(each) for each in "".join(changed.values())])


def _decomposed(character: str) -> str:
    return character if ord(character) in _SYLLABLES else plainly_punctuated(unicodedata.normalize("NFKD", character))


@functools.cache
def _composites() -> tuple[np.ndarray, np.ndarray]:
    """Pairs of code points as one number, and what each composes into."""
    found = {}
    for character in map(chr, range(_N_DESCRIBED)):
        parts = unicodedata.decomposition(character).split()
        if len(parts) == 2 and parts[0][0] != "<" and unicodedata.is_normalized("NFC", character):
            found[int(parts[0], 16) * _CODES + int(parts[1], 16)] = ord(character)
    return np.array(list(found)), np.array(list(found.values()))


def _compose(first: Value, second: Value) -> Value:
    """The character that each pair forms, or 0."""
    lead, vowel, tail, syllable = first - _LEADS, second - _VOWELS, second - _TAILS, first - _SYLLABLES.start
    opens = (lead >= 0) & (lead < 19) & (vowel >= 0) & (vowel < 21)
    closes = (syllable >= 0) & (syllable < len(_SYLLABLES)) & (syllable % 28).equals(0) & (tail > 0) & (tail < 28)
    listed = (first * _CODES + second).look_up(*_composites(), 0)
    return where(opens, _SYLLABLES.start + (lead * 21 + vowel) * 28, where(closes, first + tail, listed))


def _code_points(characters: Value) -> Value:
    """No operator gives a character's number. But MurmurHash3 of up to four bytes can be run backwards."""

    def undo_product(values: Value, factor: int) -> Value:
        return values * pow(factor, -1, 1 << 32) % (1 << 32)

    def rotate_right(values: Value, bits: int) -> Value:
        return ((values >> bits) + (values << 32 - bits)) % (1 << 32)

    longer = [characters.matches(rf"[\x{{{least:x}}}-\x{{10ffff}}]") for least in (0x80, 0x800, 0x10000)]
    n_bytes = 1 + longer[0].astype(np.int64) + longer[1].astype(np.int64) + longer[2].astype(np.int64)
    state = characters.op("MurmurHash3", dtype=np.uint32, domain=RUNTIME, seed=0, positive=1).astype(np.uint64)
    state = undo_product(state ^ (state >> 16), 0xC2B2AE35)
    state = undo_product(state ^ (state >> 13) ^ (state >> 26), 0x85EBCA6B)
    state = state ^ (state >> 16) ^ n_bytes.astype(np.uint64)
    whole_block = rotate_right(undo_product(state + ((1 << 32) - 0xE6546B64), 5), 13)
    state = where(longer[2], whole_block.astype(np.int64), state.astype(np.int64)).astype(np.uint64)
    packed = undo_product(rotate_right(undo_product(state, 0x1B873593), 15), 0xCC9E2D51).astype(np.int64)

    codes = packed % n_bytes.like([1, 128, 32, 16, 8])[n_bytes]  # UTF-8: the first byte's bits, then six from each
    for at, has_byte in enumerate(longer, 1):
        codes = where(has_byte, codes * 64 + packed // 256**at % 64, codes)
    return codes


class Texts(NamedTuple):
    """The characters of some strings, end to end. Each string starts with an added space, so none is empty."""

    codes: Value
    owners: Value
    n_texts: Value

    @classmethod
    def of(cls, strings: Value) -> Texts:
        """Flat strings in Unicode's NFKC form."""
        graph, filler = strings.graph, "<>"
        spaced = graph.op("StringConcat", " ", strings)
        padded = spaced.op("Tokenizer", domain=RUNTIME, mark=0, mincharnum=1, pad_value=filler, separators=[""])
        characters = padded.reshape(-1)
        codes = characters.position_among(np.array([*map(chr, range(128)), filler], object))
        is_real = ~codes.equals(128)
        owners = (graph.range(characters.size()) // padded.size(1))[is_real]

        def beyond_ascii() -> tuple[Value, Value]:
            at = graph.range(codes.size())[codes < 0]
            return cls(codes.scatter(at, _code_points(characters[at]))[is_real], owners, strings.size())._normal()[:2]

        return cls(*graph.either((codes < 0).any(), beyond_ascii, [codes[is_real], owners]), n_texts=strings.size())  # type: ignore[misc]

    def _respelled(self, respell: Callable[[str], str]) -> Texts:
        graph, (length_of, formats) = self.codes.graph, _changes(respell)
        table, last = _table(graph, length_of)
        at = self.codes.at_most(last)
        lengths, starts = pick(table, at), pick(graph.once(lambda: table.cumsum(exclusive=True)), at)
        sources, places = unroll(lengths.at_least(1))
        new = pick(graph.constant(np.append(formats, 0)), pick(starts, sources) + places)
        codes = where(pick(lengths, sources) > 0, new, pick(self.codes, sources))
        return Texts(codes, pick(self.owners, sources), self.n_texts)

    def _normal(self) -> Texts:
        """Decompose, sort each run of marks, then compose (Unicode Standard Annex 15)."""
        graph, (codes, owners, _) = self.codes.graph, self._respelled(_decomposed)
        ranks = described(codes, unicodedata.combining)
        order = (ranks.equals(0).cumsum() * 256 + ranks).sorted()[1]

        def compose_once(_: Value, codes: Value, owners: Value) -> tuple[Value, Value, Value]:
            each, ranks = graph.range(codes.size()), described(codes, unicodedata.combining)
            is_starter = ranks.equals(0)
            starter = pick(each[is_starter], (is_starter.cumsum(exclusive=True) - 1).at_least(0))
            composites = _compose(pick(codes, starter), codes)
            reaches = (starter + 1).equals(each) | (previous(ranks, 0) < ranks)
            can_join = (composites > 0) & reaches
            can_join = can_join & ~pick(can_join, starter)
            first = graph.full(1 << 62, codes.size()).scatter(starter[can_join], each[can_join], "min")
            joins = pick(first, starter).equals(each)
            return joins.any(), codes.scatter(starter[joins], composites[joins])[~joins], owners[~joins]

        codes, owners = graph.loop(codes.size(), [pick(codes, order), owners], compose_once)
        return Texts(codes, owners, self.n_texts)

    def folded(self) -> Texts:
        return self._respelled(str.casefold)

    def stripped(self) -> Spans:
        """Each text without its outer spaces."""
        graph, inked = self.codes.graph, ~is_space(self.codes)
        owners, at = self.owners[inked], graph.range(self.codes.size())[inked]
        ends = graph.full(0, self.n_texts).scatter(owners, at + 1, "max")
        starts = ends.scatter(owners, at, "min")
        return Spans(self.codes, starts, ends - starts)

    def spaced(self, stands_alone: Callable[[str], int] | None = None) -> Texts:
        """With one space after each word, and no other but the first."""
        gap = is_space(self.codes)
        ends_word = following(gap, True)
        if stands_alone:
            alone = described(self.codes, stands_alone) > 0
            ends_word = ends_word | alone | following(alone, True)
        is_first = self.owners > previous(self.owners, -1)
        kept = stack([~gap, (ends_word & ~gap) | is_first]).reshape(-1)
        codes = stack([self.codes, self.codes.graph.full(SPACE, self.codes.size())]).reshape(-1)
        return Texts(codes[kept], stack([self.owners, self.owners]).reshape(-1)[kept], self.n_texts)

    def loosely(self) -> Spans:
        """As `cells.loosely` spells each text."""
        codes, owners, _ = self.folded().spaced()
        sizes = count_by(owners, self.n_texts)
        starts, lengths = sizes.cumsum(exclusive=True) + 1, (sizes - 2).at_least(0)
        has_stop = pick(codes, starts + lengths - 1).equals(ord("."))
        return Spans(codes, starts, lengths - has_stop.astype(np.int64))

    def answers(self) -> Spans:
        """As `cells.as_answer` spells each text."""
        codes, starts, lengths = spans = self.stripped()

        def at(places: Value) -> Value:
            return pick(codes, (starts + places).at_least(0))

        digits = (described(codes, str.isdecimal)).cumsum(exclusive=True)
        n_digits = pick(digits, starts + (lengths - 2).at_least(0)) - pick(digits, starts)
        is_whole = (n_digits > 0) & (n_digits + pick(codes, starts).equals(ord("-")).astype(np.int64)).equals(
            lengths - 2
        )
        mark = at(lengths - 2)
        is_whole = is_whole & (mark.equals(ord(".")) | mark.equals(ord(","))) & at(lengths - 1).equals(ord("0"))
        lengths = where(is_whole, lengths - 2, lengths)
        for truth, word in enumerate(("false", "true")):
            is_word = spans.reads(word, any_case=True)
            starts, lengths = where(is_word, codes.size() + truth, starts), where(is_word, 1, lengths)
        return Spans(concat([codes, [ord("0"), ord("1")]], 0), starts, lengths)
