"""Free text as TF-IDF over words, word pairs and pieces of words, in any script."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

from diffident.table.cells import factorize
from diffident.table.vocabulary import Vocabulary

# Punctuation, symbols, emoji, kana and ideographs stand alone; all else runs together as a word.
# `\w` would not do: it cuts Indic and Thai words at every vowel sign.
_ALONE = r"!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u060c\u061f\u0964\u2000-\u2bff\u3000-\u9fff\U0001f000-\U0003ffff"
_TOKEN = re.compile(rf"[^\s{_ALONE}]+|\S")
_pieces = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False).build_analyzer()

MAX_TERMS = 50_000  # of words with word pairs, and again of pieces


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def _count(documents: Sequence[list[str]]) -> tuple[sparse.csr_array, list[str]]:
    """Documents by their distinct terms; a repeated term has repeated entries."""
    codes, terms = factorize(list(itertools.chain.from_iterable(documents)))
    starts = np.cumsum([0, *map(len, documents)])
    counts = sparse.csr_array((np.ones(len(codes), np.float32), codes, starts), (len(documents), len(terms)))
    return counts, terms


def _count_terms(texts: Sequence[str]) -> list[tuple[sparse.csr_array, list[str]]]:
    """Counts of words with word pairs, and of pieces.

    The first and the last word pair up with nothing. A word is cut up once, however common it is.
    """
    documents = [tokens(text) for text in texts]
    word_counts, words = _count(documents)
    pair_counts, pairs = _count(
        [list(map(" ".join, itertools.pairwise(["", *document, ""]))) for document in documents]
    )
    pieces_of_words, pieces = _count([_pieces(word) for word in words])
    phrase_counts = sparse.hstack([word_counts, pair_counts], format="csr")
    phrase_counts.sum_duplicates()
    return [(phrase_counts, words + pairs), (word_counts @ pieces_of_words, pieces)]


@dataclass
class Terms:
    """One family of terms, with their inverse document frequencies."""

    vocabulary: Vocabulary
    idf: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_array, terms: list[str], most: int) -> "Terms":
        vocabulary, kept = Vocabulary.fit(terms, np.bincount(counts.indices, minlength=len(terms)), most)
        idf = TfidfTransformer().fit(counts).idf_[kept] if len(kept) else np.empty(0)
        return cls(vocabulary, idf.astype(np.float16).astype(np.float32))

    def weigh(self, counts: sparse.csr_array, terms: list[str]) -> sparse.csr_array:
        positions = self.vocabulary.positions(terms)[counts.indices]
        known = positions >= 0
        starts = np.concatenate([[0], np.cumsum(known)])[counts.indptr]
        weights = (1 + np.log(counts.data[known])) * self.idf[positions[known]]
        matrix = sparse.csr_array((weights, positions[known], starts), (counts.shape[0], len(self.idf)))
        matrix.sort_indices()  # sums then run in one order, whatever else is in the batch
        return normalize(matrix, copy=False) if matrix.nnz else matrix


@dataclass
class TextEncoder:
    phrases: Terms
    pieces: Terms

    @classmethod
    def fit_encode(cls, texts: Sequence[str], most_terms: int) -> tuple["TextEncoder", sparse.csr_array]:
        phrases, pieces = counted = _count_terms(texts)
        most = min(most_terms // 2, MAX_TERMS)
        encoder = cls(Terms.fit(*phrases, most), Terms.fit(*pieces, most))
        return encoder, encoder._weigh(counted)

    def encode(self, texts: Sequence[str]) -> sparse.csr_array:
        return self._weigh(_count_terms(texts))

    def count_unknown_words(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Per text, how many of its words are not in the vocabulary, and how many it has."""
        counts, words = _count([tokens(text) for text in texts])
        return counts @ (self.phrases.vocabulary.positions(words) < 0), np.diff(counts.indptr)

    def _weigh(self, counted: list[tuple[sparse.csr_array, list[str]]]) -> sparse.csr_array:
        return sparse.hstack([self.phrases.weigh(*counted[0]), self.pieces.weigh(*counted[1])], format="csr")

    @property
    def width(self) -> int:
        return len(self.phrases.idf) + len(self.pieces.idf)
