"""Counting terms in texts, and weighing them by TF-IDF."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.vocabulary import Texts, Vocabulary

MOST_BUCKETS = 64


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


def weighted_texts_per_term(counts: sparse.csr_array, worth: np.ndarray) -> np.ndarray:
    """`texts_per_term`, where each text is worth a number of texts."""
    n_texts = texts_per_term(counts)
    if len(repeated := np.flatnonzero(worth > 1)):
        n_texts += (worth[repeated] - 1) @ _summed(counts[repeated]).astype(bool)
    return n_texts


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
        if not 0 <= self.n_buckets <= MOST_BUCKETS:
            raise ValueError("The number of buckets for rare words is impossible: the model is damaged.")

    @classmethod
    def fit(cls, n_texts: np.ndarray, n_all_texts: int, terms: Texts, most: int) -> Terms:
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
