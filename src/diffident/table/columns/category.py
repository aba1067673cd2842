"""Columns in which each cell is one label."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from diffident.core.stored_types import stored
from diffident.table.columns import ColumnEncoder, column_kind
from diffident.table.source import Table
from diffident.table.vocabulary import Vocabulary, merge_slips

MOST_DENSE_CATEGORIES = 64  # more go to the sparse block, where a row costs one look-up
DENSE_STEP = 2.0  # the step that a two-valued number makes


@dataclass
class VocabularyEncoder(ColumnEncoder):
    """A feature for each known label: dense if they are few, and otherwise sparse."""

    vocabulary: Vocabulary

    @classmethod
    def is_countable(cls, distinct_keys: np.ndarray) -> bool:
        return True

    @property
    def n_dense(self) -> int:
        return len(self.vocabulary) - self.n_sparse

    @property
    def n_sparse(self) -> int:
        return n_labels if (n_labels := len(self.vocabulary)) > MOST_DENSE_CATEGORIES else 0

    @property
    def n_parameters(self) -> int:
        return len(self.vocabulary)

    def without_terms(self) -> Self:
        return replace(self, vocabulary=Vocabulary.empty()) if self.n_sparse else self


@column_kind
@stored("CategoryEncoder", "vocabulary")
class CategoryEncoder(VocabularyEncoder):
    kind, order, is_verbatim, cause = "category", 10, True, "a new category"

    @classmethod
    def has_many_terms(cls, table: Table, column: int) -> bool:
        return len(table.texts(column)[1]) > MOST_DENSE_CATEGORIES

    @classmethod
    def fit(cls, table: Table, column: int, most_terms: int) -> Self:
        codes, texts = table.texts(column)
        most = most_terms if cls.has_many_terms(table, column) else MOST_DENSE_CATEGORIES
        return cls(Vocabulary.fit(texts, merge_slips(texts, np.bincount(codes)), most)[0])

    def transform(self, table: Table, column: int, dense: np.ndarray) -> sparse.csr_array | None:
        codes, texts = table.texts(column)
        found = self.vocabulary.positions(texts, forgiving=True)[codes]
        seen = (found >= 0).nonzero()[0]
        if dense.shape[1]:
            dense[seen, found[seen]] = DENSE_STEP
            return None
        return sparse.csr_array((np.ones(len(seen), np.float32), (seen, found[seen])), (table.n_rows, self.n_sparse))

    def is_unfamiliar(self, table: Table, column: int) -> np.ndarray:
        codes, texts = table.texts(column)
        return (self.vocabulary.positions(texts, forgiving=True) < 0).take(codes)
