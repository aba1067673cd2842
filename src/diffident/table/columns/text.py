"""Columns of free text, as TF-IDF over words, word pairs and pieces of words, in any script."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from diffident.core.stored_types import stored
from diffident.table.cells import MISSING_WORDS
from diffident.table.columns import ColumnEncoder, column_kind
from diffident.table.corpus import Corpus, Phrases, term_counts
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table
from diffident.table.text import MOST_BUCKETS, Terms, weighted_texts_per_term
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, digest

_LONG = 200  # words in a mean text
MAX_TERMS = 50_000  # of words with word pairs, and again of pieces
_MOST_IN_BUCKETS = 256  # more rare words than this only blur each other
_RARE_SHARE = 0.1  # of all occurrences; below it the common words are enough
_HAS_CONTENT = re.compile(r"[^\W_]")


@column_kind
@stored("TextEncoder", "phrases pieces")
@dataclass
class TextEncoder(ColumnEncoder):
    phrases: Terms
    pieces: Terms
    kind, order, is_verbatim, cause = "text", 30, True, "a text with no content"

    @classmethod
    def has_many_terms(cls, table: Table, column: int) -> bool:
        return True

    @classmethod
    def fit(cls, table: Table, column: int, most_terms: int) -> Self:
        """Five copies of a text count as one: rows that were merely duplicated must not make their words common."""
        corpus, worth = table.corpus(column), -(-np.bincount(table.texts(column)[0]) // MIN_ROWS_AS_TEXT)
        most, (_, starts, terms) = min(most_terms // 2, MAX_TERMS), corpus.phrases
        n_texts = weighted_texts_per_term(term_counts(corpus.public_phrase_codes, starts, len(terms)), worth)
        phrases = Terms.fit(n_texts, int(worth.sum()), terms, most)
        if np.all(corpus.public_codes >= 0):  # or the buckets would learn from a secret's words too
            room = most - len(phrases.idf)
            phrases = replace(phrases, n_buckets=min(_count_buckets(n_texts[: terms.n_words]), room))
        encoder = cls(phrases, Terms.empty())
        # Pieces stand in for words that are missing or unknown. Long texts of known words lack none,
        # and their pieces would be most of the work.
        n_unknown, n_words = encoder._count_unknown(corpus)
        if n_words.mean() < _LONG or n_unknown.sum() > 0.2 * n_words.sum():
            codes, pieces, _ = corpus.pieces
            n_texts = weighted_texts_per_term(corpus.piece_counts(codes, len(pieces), public_only=True), worth)
            encoder.pieces = Terms.fit(n_texts, int(worth.sum()), pieces, most)
        return encoder

    @property
    def n_sparse(self) -> int:
        return len(self.phrases.weights) + len(self.pieces.weights)

    @property
    def n_parameters(self) -> int:
        """A key and a weight per term."""
        return 2 * self.n_sparse

    def without_terms(self) -> Self:
        return replace(self, phrases=Terms.empty(), pieces=Terms.empty())

    def transform(self, table: Table, column: int, dense: np.ndarray) -> sparse.csr_array:
        codes, matrix = table.texts(column)[0], self._weigh(table.corpus(column))
        return matrix if np.array_equal(codes, np.arange(len(codes))) else matrix[codes]

    def count_unknown_words(self, table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
        codes, (n_unknown, n_words) = table.texts(column)[0], self._count_unknown(table.corpus(column))
        return n_unknown[codes], n_words[codes]

    def is_unfamiliar(self, table: Table, column: int) -> np.ndarray:
        codes, texts = table.texts(column)
        is_empty = [not _HAS_CONTENT.search(text) or text[:9].lower() in MISSING_WORDS for text in texts]
        return np.array(is_empty).take(codes)

    def _weigh(self, corpus: Corpus) -> sparse.csr_array:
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

    def _count_unknown(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """Per text, how many of its words are not in the vocabulary, and how many it has."""
        is_unknown = (self.phrases.vocabulary.positions(corpus.words) < 0)[corpus.codes]
        return np.diff(np.concatenate([[0], np.cumsum(is_unknown)])[corpus.starts]), np.diff(corpus.starts)


@stored("EmbeddedTextEncoder", "phrases pieces sentence_encoder")
@dataclass
class EmbeddedTextEncoder(TextEncoder):
    """The words, and a pretrained embedding as numbers."""

    sentence_encoder: SentenceEncoder

    @property
    def n_numbers(self) -> int:
        return self.sentence_encoder.width

    def read(self, table: Table, column: int) -> np.ndarray:
        return self.sentence_encoder.embed(table, column)


def _count_buckets(n_texts: np.ndarray) -> int:
    """From the number of texts that have each word."""
    rare = n_texts[(n_texts > 0) & (n_texts < MIN_ROWS_AS_TEXT)]
    is_needed = rare.sum() > _RARE_SHARE * n_texts.sum() and len(rare) <= _MOST_IN_BUCKETS
    return min(2 * len(rare), MOST_BUCKETS) if is_needed else 0
