"""Columns in which each cell is a set of labels, in any order."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from diffident.core.stored_types import stored
from diffident.table.cells import CellError, as_text, factorize
from diffident.table.columns import ColumnSample, column_kind
from diffident.table.columns.category import DENSE_STEP, MOST_DENSE_CATEGORIES, VocabularyEncoder
from diffident.table.hashing import sum_between
from diffident.table.lists import as_list, is_container, is_gap, is_nested
from diffident.table.source import Table
from diffident.table.vocabulary import Vocabulary, digest, merge_slips
from diffident.table.zones import UTC

_SEPARATOR = re.compile(r"[;|,]")
_FEWEST_TO_JUDGE = 10


@column_kind
@stored("TagsEncoder", "vocabulary")
class TagsEncoder(VocabularyEncoder):
    kind, order = "tags", 60

    @classmethod
    def detect(cls, sample: ColumnSample) -> bool:
        """Lists of numbers have been taken as vectors by now."""
        may_be_separated = sample.reads_lists and not sample.are_documents
        return sample.lists is not None or (may_be_separated and _look_separated(sample.texts))

    @classmethod
    def keys(cls, table: Table, column: int, zone: str = UTC) -> np.ndarray:
        sets = read_tags(table, column)
        digests = np.array([digest(tag) for tag in sets.tags], np.int64)
        return sum_between(digests[sets.members.indices], sets.members.indptr)

    @classmethod
    def has_many_terms(cls, table: Table, column: int) -> bool:
        return bool(np.count_nonzero(read_tags(table, column).n_rows_by_tag) > MOST_DENSE_CATEGORIES)

    @classmethod
    def fit(cls, table: Table, column: int, most_terms: int) -> Self:
        sets = read_tags(table, column)
        most = most_terms if cls.has_many_terms(table, column) else MOST_DENSE_CATEGORIES
        return cls(Vocabulary.fit(sets.tags, merge_slips(sets.tags, sets.n_rows_by_tag), most)[0])

    def transform(self, table: Table, column: int, dense: np.ndarray) -> sparse.csr_array | None:
        sets = read_tags(table, column)
        found = self.vocabulary.positions(sets.tags, forgiving=True)[sets.members.indices]
        members = _members(found, sets.members.indptr, len(self.vocabulary)).astype(np.float32)
        if self.n_sparse:
            return members
        dense[:] = DENSE_STEP * members.toarray()
        return None


@dataclass
class TagSets:
    members: sparse.csr_array  # rows by `tags`, True where the row has the tag
    tags: list[str]

    def __getitem__(self, rows: np.ndarray) -> TagSets:
        return TagSets(self.members[rows], self.tags)

    @property
    def n_rows_by_tag(self) -> np.ndarray:
        return np.bincount(self.members.indices, minlength=len(self.tags))


def _members(codes: np.ndarray, starts: np.ndarray, n_tags: int) -> sparse.csr_array:
    """Without repeats, and without the codes of -1."""
    kept = codes >= 0
    starts = np.append(0, np.cumsum(kept))[starts]
    members = sparse.csr_array((np.ones(starts[-1], bool), codes[kept], starts), (len(starts) - 1, n_tags))
    members.sum_duplicates()
    return members


def read_tags(table: Table, column: int) -> TagSets:
    """A missing cell has no tags."""
    return table.parsed(column, _parse)


def _parse(table: Table, column: int) -> TagSets:
    cells, of_text, lists = table.values(column), dict[str, list[object]](), []
    for row, cell in enumerate(cells):
        if (items := of_text.get(cell) if isinstance(cell, str) else None) is None:
            if (items := _as_tags(cell)) is None:
                problem = 'where a list of tags is due. Write it in full like ["red", "sale"], or leave it empty.'
                raise CellError(table.name(column), row, cell, problem)
            if isinstance(cell, str):
                of_text[cell] = items
        lists.append(items)
    codes, distinct = factorize(itertools.chain.from_iterable(lists))
    merged, tags = factorize(["", *map(as_text, distinct)])
    starts = np.cumsum([0, *map(len, lists)])
    return TagSets(_members(merged[1:][codes] - 1, starts, len(tags) - 1), tags[1:])


def _as_tags(cell: object) -> list[object] | None:
    if (items := as_list(cell)) is not None:
        kinds = set(map(type, items)) - {str}
        return None if type(...) in kinds or any(map(is_container, kinds)) else items
    if is_nested(cell):
        return None
    if is_gap(cell):
        return []
    return [*_separated(cell)] if isinstance(cell, str) else [cell]


def _separated(text: str) -> list[str]:
    text = text.strip()
    return [tag.strip() for tag in _SEPARATOR.split(text[1:-1] if text[:1] + text[-1:] in ("[]", "{}") else text)]


def _look_separated(texts: Sequence[str]) -> bool:
    """Whether distinct texts are like "red;sale": short labels that recur, at any place in the list.

    In "Paris, France" or "1,234,567" each part has a place of its own, which a set would lose.
    """
    sample = [text for text in texts[:500] if not is_gap(text)]
    if sum(bool(_SEPARATOR.search(text)) for text in sample) < max(len(sample) / 2, _FEWEST_TO_JUDGE):
        return False
    lists = [_separated(text[:1000]) for text in sample]
    labels = list(itertools.chain.from_iterable(lists))
    firsts, others = {each[0] for each in lists}, {label for each in lists for label in each[1:]}
    are_words = np.mean([len(label.split()) <= 3 and any(map(str.isalpha, label)) for label in labels]) > 0.9
    move_about = np.mean([each[0] in others for each in lists]) > 0.5
    return bool(are_words and move_about and len(firsts | others) <= len(labels) / 3)
