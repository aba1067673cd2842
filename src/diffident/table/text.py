"""Free text as TF-IDF over words, word pairs and pieces of words, in any script."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from diffident.compiled import kernel
from diffident.table.corpus import Corpus, Phrases, term_counts
from diffident.table.vocabulary import Vocabulary

_LONG = 200  # words in a mean text
MAX_TERMS = 50_000  # of words with word pairs, and again of pieces


def _summed(counts: sparse.csr_array) -> sparse.csr_array:
    """With one entry per term, sorted so that sums run in one order, whatever else is in the batch."""
    if counts.nnz > counts.shape[1]:
        counts = counts.tocsc().tocsr()  # sorts in linear time
    counts.sum_duplicates()
    return counts


@kernel
def _count_texts(starts: np.ndarray, terms: np.ndarray, n_texts: np.ndarray, latest: np.ndarray) -> None:
    """Count the texts that have each term. `latest` starts at -1."""
    for text in range(len(starts) - 1):
        for term in terms[starts[text] : starts[text + 1]]:
            n_texts[term] += latest[term] != text
            latest[term] = text


def texts_per_term(counts: sparse.csr_array) -> np.ndarray:
    """How many rows have each term, however often they repeat it."""
    n_texts, latest = np.zeros(counts.shape[1], np.int64), np.full(counts.shape[1], -1, np.int32)
    _count_texts(counts.indptr.astype(np.int64), counts.indices.astype(np.int32, copy=False), n_texts, latest)
    return n_texts


@dataclass
class Terms:
    """One family of terms, with their inverse document frequencies."""

    vocabulary: Vocabulary
    idf: np.ndarray

    @classmethod
    def fit(cls, counts: sparse.csr_array, terms: Sequence[str], most: int) -> Terms:
        n_texts = texts_per_term(counts)
        vocabulary, kept = Vocabulary.fit(terms, n_texts, most)
        idf = 1 + np.log((1 + counts.shape[0]) / (1 + n_texts[kept]))
        return cls(vocabulary, idf.astype(np.float16).astype(np.float32))

    @classmethod
    def empty(cls) -> Terms:
        return cls(Vocabulary.empty(), np.empty(0, np.float32))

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
    def fit(cls, corpus: Corpus, most_terms: int) -> TextEncoder:
        most, (codes, starts, terms) = min(most_terms // 2, MAX_TERMS), corpus.phrases
        phrases = Terms.fit(term_counts(codes, starts, len(terms)), terms, most)
        encoder = cls(phrases, Terms.empty())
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
        phrases = self.phrases.weigh(term_counts(positions[codes], starts, len(known)))
        if not len(known := self.pieces.vocabulary):
            return phrases
        codes, pieces, _ = corpus.pieces
        counts = corpus.piece_counts(known.positions(pieces)[codes], len(known))
        return sparse.hstack([phrases, self.pieces.weigh(counts)], format="csr")

    def _pairs_maybe_known(self, terms: Phrases) -> np.ndarray:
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
