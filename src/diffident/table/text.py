"""Free text as TF-IDF over words, word pairs and pieces of words, in any script."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from diffident.table.cells import factorize
from diffident.table.vocabulary import Vocabulary

# Punctuation, symbols, emoji, kana and ideographs stand alone; all else runs together as a word.
# `\w` would not do: it cuts Indic and Thai words at every vowel sign.
_ALONE = r"!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u060c\u061f\u0964\u2000-\u2bff\u3000-\u9fff\U0001f000-\U0003ffff"
_TOKEN = re.compile(rf"[^\s{_ALONE}]+|\S")
_pieces = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False).build_analyzer()

_LONG = 200  # words in a mean text
MAX_TERMS = 50_000  # of words with word pairs, and again of pieces


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def _flattened(lists: list[list[str]]) -> tuple[np.ndarray, list[str], np.ndarray]:
    """All items as codes, the distinct ones, and where each list starts."""
    return *factorize(list(itertools.chain.from_iterable(lists))), np.cumsum([0, *map(len, lists)])


def _counts(codes: np.ndarray, starts: np.ndarray, n_terms: int) -> sparse.csr_array:
    """Lists by terms, without the codes of -1. A repeated term has repeated entries."""
    known = codes >= 0
    starts = np.concatenate([[0], np.cumsum(known)])[starts]
    return sparse.csr_array((np.ones(starts[-1], np.float32), codes[known], starts), (len(starts) - 1, n_terms))


def _summed(counts: sparse.csr_array) -> sparse.csr_array:
    """With one entry per term, sorted so that sums run in one order, whatever else is in the batch."""
    if counts.nnz > counts.shape[1]:
        counts = counts.tocsc().tocsr()  # sorts in linear time
    counts.sum_duplicates()
    return counts


class Corpus:
    """Texts as runs of word codes. Each distinct word is looked at once, however common it is."""

    def __init__(self, texts: Sequence[str]) -> None:
        chunks, spellings, starts = _flattened([text.casefold().split() for text in texts])
        codes, self.words, firsts = _flattened([_TOKEN.findall(spelling) for spelling in spellings])
        sizes = np.diff(firsts)[chunks]
        ends = np.concatenate([[0], np.cumsum(sizes)])
        self.codes = codes[np.repeat(firsts[chunks] - ends[:-1], sizes) + np.arange(ends[-1])]
        self.starts = ends[starts]

    @cached_property
    def phrases(self) -> tuple[np.ndarray, np.ndarray, "_Phrases"]:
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
        return codes, starts, _Phrases([*self.words, ""], *np.divmod(pairs, nothing + 1))

    @cached_property
    def pieces(self) -> tuple[np.ndarray, list[str], np.ndarray]:
        """Those of each distinct word."""
        return _flattened([_pieces(word) for word in self.words])

    def piece_counts(self, codes: np.ndarray, n_pieces: int) -> sparse.csr_array:
        return _counts(self.codes, self.starts, len(self.words)) @ _counts(codes, self.pieces[2], n_pieces)


class _Phrases(Sequence[str]):
    """Words, then pairs, which are spelled out only when asked for: most occur once and are never kept."""

    def __init__(self, words: list[str], lefts: np.ndarray, rights: np.ndarray) -> None:
        self.words, self.lefts, self.rights, self.n_words = words, lefts, rights, len(words) - 1

    def __len__(self) -> int:
        return self.n_words + len(self.lefts)

    def __getitem__(self, at: Any) -> Any:
        if at < self.n_words:
            return self.words[at]
        return f"{self.words[self.lefts[at - self.n_words]]} {self.words[self.rights[at - self.n_words]]}"

    def pairs(self, chosen: np.ndarray) -> list[str]:
        words = self.words
        return [
            f"{words[a]} {words[b]}"
            for a, b in zip(self.lefts[chosen].tolist(), self.rights[chosen].tolist(), strict=True)
        ]


@dataclass
class Terms:
    """One family of terms, with their inverse document frequencies."""

    vocabulary: Vocabulary
    idf: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_array, terms: Sequence[str], most: int) -> "Terms":
        counts = _summed(counts)
        vocabulary, kept = Vocabulary.fit(terms, np.bincount(counts.indices, minlength=len(terms)), most)
        idf = TfidfTransformer().fit(counts).idf_[kept] if len(kept) else np.empty(0)
        return cls(vocabulary, idf.astype(np.float16).astype(np.float32))

    def weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """`counts` has a column per known term."""
        counts = _summed(counts)
        counts.data = (1 + np.log(counts.data)) * self.idf[counts.indices]
        sizes = np.diff(counts.indptr)
        squares = np.add.reduceat(np.square(counts.data, dtype=np.float64), counts.indptr[:-1][sizes > 0])
        counts.data /= np.repeat(np.sqrt(squares), sizes[sizes > 0])
        return counts


@dataclass
class TextEncoder:
    phrases: Terms
    pieces: Terms

    @classmethod
    def fit(cls, corpus: Corpus, most_terms: int) -> "TextEncoder":
        most, (codes, starts, terms) = min(most_terms // 2, MAX_TERMS), corpus.phrases
        phrases = Terms.fit(_counts(codes, starts, len(terms)), terms, most)
        encoder = cls(phrases, Terms(Vocabulary([], np.empty(0, np.int64)), np.empty(0, np.float32)))
        # Pieces stand in for words that are missing or unknown. Long texts of known words lack none,
        # and their pieces would be most of the work.
        n_unknown, n_words = encoder.count_unknown_words(corpus)
        if n_words.mean() < _LONG or n_unknown.sum() > 0.2 * n_words.sum():
            codes, pieces, _ = corpus.pieces
            encoder.pieces = Terms.fit(corpus.piece_counts(codes, len(pieces)), pieces, most)
        return encoder

    def encode(self, corpus: Corpus) -> sparse.csr_array:
        codes, starts, terms = corpus.phrases
        known, maybe = self.phrases.vocabulary, self._pairs_maybe_known(terms)
        positions = np.full(len(terms) + 1, -1)
        positions[: terms.n_words] = known.positions(corpus.words)
        positions[terms.n_words + maybe] = known.positions(terms.pairs(maybe))
        phrases = self.phrases.weigh(_counts(positions[codes], starts, len(known)))
        if not len(known := self.pieces.vocabulary):
            return phrases
        codes, pieces, _ = corpus.pieces
        counts = corpus.piece_counts(known.positions(pieces)[codes], len(known))
        return sparse.hstack([phrases, self.pieces.weigh(counts)], format="csr")

    def _pairs_maybe_known(self, terms: _Phrases) -> np.ndarray:
        """Among very many pairs, it pays to match the known ones by number before spelling any out."""
        known = self.phrases.vocabulary
        if len(known.digests) or len(terms) < 2 * len(known):
            return np.arange(len(terms.lefts))
        code_of, base = {word: code for code, word in enumerate(terms.words)}, len(terms.words)
        halves = (text.split(" ") for text in known.texts if " " in text)
        keys = [code_of[a] * base + code_of[b] for a, b in halves if a in code_of and b in code_of]
        given = terms.lefts * base + terms.rights  # in rising order
        return np.unique(np.minimum(np.searchsorted(given, keys), len(given) - 1))

    def count_unknown_words(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Per text, how many of its words are not in the vocabulary, and how many it has."""
        is_unknown = (self.phrases.vocabulary.positions(corpus.words) < 0)[corpus.codes]
        return np.diff(np.concatenate([[0], np.cumsum(is_unknown)])[corpus.starts]), np.diff(corpus.starts)

    @property
    def width(self) -> int:
        return len(self.phrases.idf) + len(self.pieces.idf)
