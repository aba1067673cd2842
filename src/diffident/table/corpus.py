"""Cutting texts into words, word pairs and pieces of words, in any script."""

import itertools
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from diffident.table.cells import factorize
from diffident.table.secrets import SECRET_DIGITS_IN_TEXT, may_be_secret, secret_spans

# Punctuation, symbols, emoji, kana and ideographs stand alone; all else runs together as a word.
# `\w` would not do: it cuts Indic and Thai words at every vowel sign.
_ALONE = r"!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u060c\u061f\u0964\u2000-\u2bff\u3000-\u9fff\U0001f000-\U0003ffff"
_TOKEN = re.compile(rf"[^\s{_ALONE}]+|\S")
_pieces = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False).build_analyzer()


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def secret_tokens(text: str) -> list[int]:
    """The positions among `tokens(text)` of those that have part of a secret in them."""
    if not (may_be_secret(text) and (spans := list(secret_spans(text := text.casefold(), SECRET_DIGITS_IN_TEXT)))):
        return []
    is_secret = bytearray(len(text))
    for start, end in spans:
        is_secret[start:end] = b"\1" * (end - start)
    return [at for at, token in enumerate(_TOKEN.finditer(text)) if 1 in is_secret[token.start() : token.end()]]


def _flattened(lists: Iterable[list[str]]) -> tuple[np.ndarray, list[str], np.ndarray]:
    """All items as codes, the distinct ones, and where each list starts. Only one list is in memory at a time."""
    sizes = [0]

    def measured(items: list[str]) -> list[str]:
        sizes.append(len(items))
        return items

    return *factorize(itertools.chain.from_iterable(map(measured, lists))), np.cumsum(sizes)


def term_counts(codes: np.ndarray, starts: np.ndarray, n_terms: int) -> sparse.csr_array:
    """Lists by terms, without the codes of -1. A repeated term has repeated entries."""
    known = codes >= 0
    starts = np.concatenate([[0], np.cumsum(known)])[starts]
    return sparse.csr_array((np.ones(starts[-1], np.float32), codes[known], starts), (len(starts) - 1, n_terms))


def _runs(values: np.ndarray, starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen runs of `values`, end to end, and where each of them starts."""
    sizes = np.diff(starts)[chosen]
    new_starts = np.concatenate([[0], np.cumsum(sizes)])
    return values[np.repeat(starts[chosen] - new_starts[:-1], sizes) + np.arange(new_starts[-1])], new_starts


class Corpus:
    """Texts as runs of word codes. Each distinct word is looked at once, however common it is."""

    _whole: Corpus | None = None

    def __init__(self, texts: Sequence[str]) -> None:
        chunks, formats, starts = _flattened(text.casefold().split() for text in texts)
        codes, self.words, firsts = _flattened(map(_TOKEN.findall, formats))
        self.codes, ends = _runs(codes, firsts, chunks)
        self.starts, self._texts = ends[starts], texts

    def take(self, texts: np.ndarray) -> Corpus:
        """Some of the texts. They keep the whole list of words, and share the work of cutting those into pieces."""
        part = Corpus([])
        (part.codes, part.starts), part.words, part._whole = _runs(self.codes, self.starts, texts), self.words, self
        part._texts = [self._texts[at] for at in texts.tolist()]
        return part

    @cached_property
    def public_codes(self) -> np.ndarray:
        """`codes`, with -1 for the words of a secret. Were they counted, their pairs and pieces would spell it out."""
        is_suspect = np.fromiter(map(bool, map(may_be_secret, self.words)), bool, len(self.words))
        suspects = np.unique(self.starts.searchsorted(np.flatnonzero(is_suspect[self.codes]), side="right") - 1)
        secret = [
            start + at
            for text, start in zip(suspects.tolist(), self.starts[suspects].tolist(), strict=True)
            for at in secret_tokens(self._texts[text])
        ]
        codes = self.codes.copy()
        codes[secret] = -1
        return codes

    @property
    def public_phrase_codes(self) -> np.ndarray:
        """The codes of `phrases`, with -1 for the words of a secret and for their pairs."""
        if not (is_secret := self.public_codes < 0).any():
            return self.phrases[0]
        lefts, rights = np.insert(is_secret, self.starts[:-1], False), np.insert(is_secret, self.starts[1:], False)
        return np.where(np.column_stack([rights, lefts | rights]).ravel(), -1, self.phrases[0])

    @cached_property
    def phrases(self) -> tuple[np.ndarray, np.ndarray, Phrases]:
        """Each text's words and pairs as codes, where each text starts, and the terms.

        The first and the last word pair up with nothing.
        """
        nothing = len(self.words)
        lefts, rights = (
            np.insert(self.codes, self.starts[:-1], nothing),
            np.insert(self.codes, self.starts[1:], nothing),
        )
        pairs, pair_codes = np.unique(lefts.astype(np.int64) * (nothing + 1) + rights, return_inverse=True)
        codes = np.column_stack([np.where(rights < nothing, rights, -1), pair_codes + nothing]).ravel()
        starts = 2 * (self.starts + np.arange(len(self.starts)))
        return codes, starts, Phrases([*self.words, ""], *np.divmod(pairs, nothing + 1))

    @cached_property
    def pieces(self) -> tuple[np.ndarray, list[str], np.ndarray]:
        """Those of each distinct word."""
        return self._whole.pieces if self._whole else _flattened(map(_pieces, self.words))

    def piece_counts(self, codes: np.ndarray, n_pieces: int, *, public_only: bool = False) -> sparse.csr_array:
        words = term_counts(self.public_codes if public_only else self.codes, self.starts, len(self.words))
        return words @ term_counts(codes, self.pieces[2], n_pieces)


class Phrases:
    """Words, then pairs, which are spelled out only when asked for: most occur once and are never kept."""

    def __init__(self, words: list[str], lefts: np.ndarray, rights: np.ndarray) -> None:
        self.words, self.lefts, self.rights, self.n_words = words, lefts, rights, len(words) - 1

    def __len__(self) -> int:
        return self.n_words + len(self.lefts)

    def __getitem__(self, at: int) -> str:
        if at < self.n_words:
            return self.words[at]
        return f"{self.words[self.lefts[at - self.n_words]]} {self.words[self.rights[at - self.n_words]]}"

    def pairs(self, chosen: np.ndarray) -> list[str]:
        words = self.words
        return [
            f"{words[a]} {words[b]}"
            for a, b in zip(self.lefts[chosen].tolist(), self.rights[chosen].tolist(), strict=True)
        ]
