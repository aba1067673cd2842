"""Free text as TF-IDF over words, word pairs and pieces of words, in any script."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.corpus import Corpus, Phrases, term_counts
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, Vocabulary, digest

_LONG = 200  # words in a mean text
MAX_TERMS = 50_000  # of words with word pairs, and again of pieces
_MOST_BUCKETS = 64
_MOST_IN_BUCKETS = 256  # more rare words than this only blur each other
_RARE_SHARE = 0.1  # of all occurrences; below it the common words are enough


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


def _weighted_texts_per_term(counts: sparse.csr_array, worth: np.ndarray) -> np.ndarray:
    """`texts_per_term`, where each text is worth a number of texts."""
    if not len(repeated := np.flatnonzero(worth > 1)):
        return texts_per_term(counts)
    return texts_per_term(counts) + (worth[repeated] - 1) @ _summed(counts[repeated]).astype(bool)


@stored("Terms", "vocabulary idf n_buckets")
@dataclass
class Terms:
    """One family of terms, with their inverse document frequencies.

    In a few dozen texts most words are rare. All words outside the vocabulary then share a few buckets by hash,
    so few that a wrong guess often meets a bucket in use. Pairs and pieces get none: together, the many buckets
    of one word would confirm it.
    """

    vocabulary: Vocabulary
    idf: np.ndarray
    n_buckets: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.n_buckets <= _MOST_BUCKETS:
            raise ValueError("The number of buckets for rare words is impossible: the model is damaged.")

    @classmethod
    def fit(cls, n_texts: np.ndarray, n_all_texts: int, terms: Sequence[str], most: int) -> Terms:
        vocabulary, kept = Vocabulary.fit(terms, n_texts, most)
        idf = 1 + np.log((1 + n_all_texts) / (1 + n_texts[kept]))
        return cls(vocabulary, idf.astype(np.float16).astype(np.float32))

    @cached_property
    def weights(self) -> np.ndarray:
        """One for each term, then for each bucket that of the rarest term."""
        return np.append(self.idf, np.full(self.n_buckets, self.idf.max(initial=1), np.float32))

    @classmethod
    def empty(cls) -> Terms:
        return cls(Vocabulary.empty(), np.empty(0, np.float32))

    def weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """`counts` has a column per known term and bucket."""
        counts = _summed(counts)
        counts.data = (1 + np.log(counts.data)) * self.weights[counts.indices]
        sizes = np.diff(counts.indptr)
        squares = np.add.reduceat(np.square(counts.data, dtype=np.float64), counts.indptr[:-1][sizes > 0])
        counts.data /= np.repeat(np.sqrt(squares), sizes[sizes > 0])
        return counts


def _count_buckets(n_texts: np.ndarray) -> int:
    """From the number of texts that have each word."""
    rare = n_texts[(n_texts > 0) & (n_texts < MIN_ROWS_AS_TEXT)]
    is_needed = rare.sum() > _RARE_SHARE * n_texts.sum() and len(rare) <= _MOST_IN_BUCKETS
    return min(2 * len(rare), _MOST_BUCKETS) if is_needed else 0


@stored("TextEncoder", "phrases pieces")
@dataclass
class TextEncoder:
    phrases: Terms
    pieces: Terms

    @classmethod
    def fit(cls, corpus: Corpus, most_terms: int, n_copies: np.ndarray | None = None) -> TextEncoder:
        """Five copies of a text count as one: rows that were merely duplicated must not make their words common."""
        worth = np.ones(len(corpus.starts) - 1, int) if n_copies is None else -(-n_copies // MIN_ROWS_AS_TEXT)
        most, (_, starts, terms) = min(most_terms // 2, MAX_TERMS), corpus.phrases
        n_texts = _weighted_texts_per_term(term_counts(corpus.public_phrase_codes, starts, len(terms)), worth)
        phrases = Terms.fit(n_texts, int(worth.sum()), terms, most)
        if np.all(corpus.public_codes >= 0):  # or the buckets would learn from a secret's words too
            room = most - len(phrases.idf)
            phrases = replace(phrases, n_buckets=min(_count_buckets(n_texts[: terms.n_words]), room))
        encoder = cls(phrases, Terms.empty())
        # Pieces stand in for words that are missing or unknown. Long texts of known words lack none,
        # and their pieces would be most of the work.
        n_unknown, n_words = encoder.count_unknown_words(corpus)
        if n_words.mean() < _LONG or n_unknown.sum() > 0.2 * n_words.sum():
            codes, pieces, _ = corpus.pieces
            n_texts = _weighted_texts_per_term(corpus.piece_counts(codes, len(pieces), public_only=True), worth)
            encoder.pieces = Terms.fit(n_texts, int(worth.sum()), pieces, most)
        return encoder

    def encode(self, corpus: Corpus) -> sparse.csr_array:
        codes, starts, terms = corpus.phrases
        known, maybe = self.phrases.vocabulary, self._pairs_maybe_known(terms)
        positions = np.full(len(terms) + 1, -1)
        positions[: terms.n_words] = known.positions(corpus.words)
        if n_buckets := self.phrases.n_buckets:
            unknown = np.flatnonzero(positions[: terms.n_words] < 0).tolist()
            positions[unknown] = [len(known) + digest(corpus.words[at]) % n_buckets for at in unknown]
        positions[terms.n_words + maybe] = known.positions(terms.pairs(maybe))
        phrases = self.phrases.weigh(term_counts(positions[codes], starts, len(self.phrases.weights)))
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
        return len(self.phrases.weights) + len(self.pieces.weights)
