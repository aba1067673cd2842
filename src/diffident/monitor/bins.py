"""Cutting the user's own columns into a few bins each: ranges, categories and words."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from diffident.core.stored_types import stored
from diffident.table.corpus import Corpus, term_counts
from diffident.table.dates import AS_WRITTEN, read_dates
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, DATE, NUMBER, TEXT
from diffident.table.source import Table
from diffident.table.text import texts_per_term
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, Vocabulary, is_secret

_MOST_SPARSE_COLUMNS = 200
_LONGEST_TEXT = 60
_CELLS_AT_ONCE = 4_000_000


class BinnedColumn(NamedTuple):
    """A column's bins. Ranges end with one for gaps, and categories with one for all others."""

    position: int
    name: str
    kind: str
    cuts: np.ndarray  # a range includes its upper cut; dates are days since 1970
    texts: list[str]
    bins: slice

    def shown(self, cut: float) -> str:
        if self.kind == DATE:
            return str(np.datetime64(round(cut * 86_400), "s")).removesuffix("T00:00:00").replace("T", " ")
        return f"{cut:.15g}"

    def with_runs(self, by_bin: np.ndarray) -> np.ndarray:
        """Along the last axis: the bins, and for numbers also every run of ranges from the lowest up."""
        if self.kind != NUMBER:
            return by_bin
        return np.concatenate([by_bin, by_bin[..., :-2].cumsum(axis=-1)[..., 1:]], axis=-1)

    def labels(self) -> list[str]:
        if self.kind == TEXT:
            return self.texts
        if self.kind == CATEGORY:
            return [*(text or "missing" for text in self.texts), "other"]
        cuts = [self.shown(cut) for cut in self.cuts]
        inner = [f"{low} to {high}" for low, high in itertools.pairwise(cuts)]
        return [*([f"up to {cuts[0]}", *inner, f"over {cuts[-1]}"] if cuts else ["present"]), "missing"]


def kind_of(layout: Layout, column: int) -> str:
    return layout.kinds[column] if layout.kinds else NUMBER


def read_columns(table: Table, layout: Layout, columns: Sequence[int]) -> Iterator[Any]:
    """Each column as numbers, or as codes with their distinct texts; those of free text as a `Corpus`."""
    if not layout.kinds:
        chosen = table.sparse_rows()[:, list(columns)].tocsc()
        yield from (chosen[:, [at]].toarray()[:, 0].astype(np.float64) for at in range(len(columns)))
        return
    positions = layout.locate(table)
    numbers = _read_numbers(table, positions[[column for column in columns if layout.kinds[column] == NUMBER]])
    for column in columns:
        kind, position = layout.kinds[column], int(positions[column])
        if kind == DATE:
            yield (read_dates(table, position, zone=AS_WRITTEN)[0] - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        elif kind == TEXT:
            yield table.texts(position)[0], table.corpus(position)
        else:
            yield next(numbers) if kind == NUMBER else table.texts(position)


def _read_numbers(table: Table, positions: np.ndarray) -> Iterator[np.ndarray]:
    """Many columns at once: taking one out of a frame costs as much as reading thousands of its cells."""
    step = max(_CELLS_AT_ONCE // table.n_rows, 1)
    for start in range(0, len(positions), step):
        distinct, places = np.unique(positions[start : start + step], return_inverse=True)
        columns = np.empty((len(distinct), table.n_rows))
        for rows, block in table.number_chunks(distinct, keep_float32=True):
            columns[:, rows] = block.T
        yield from (columns[place] for place in places)


def _bins_by_text(corpus: Corpus, bin_of_word: np.ndarray, n_bins: int) -> sparse.csr_array:
    """Distinct texts by bins, 1 where the text has a word of the bin. A word of bin -1 is left out."""
    found = term_counts(bin_of_word[corpus.codes], corpus.starts, n_bins).tocsc()  # turning it sorts it, and faster
    found.sum_duplicates()
    found.data[:] = 1
    return found.tocsr()


def word_members(corpus: Corpus, words: Sequence[str], first_bin: int, n_bins: int) -> sparse.csr_array:
    """Distinct texts by bins, of which `words` have those from `first_bin` on."""
    bin_of = {word: at for at, word in enumerate(words, first_bin)}
    bins = np.fromiter(map(bin_of.get, corpus.words, itertools.repeat(-1)), np.int32, len(corpus.words))
    return _bins_by_text(corpus, bins, n_bins)


def usable_columns(table: Table, layout: Layout, *kinds: str) -> list[int]:
    """Of a sparse matrix, the columns that most rows have."""
    if layout.kinds:
        return layout.of_kind(*kinds)
    counts = np.bincount(table.sparse_rows().indices, minlength=layout.n_columns)
    return sorted(np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS].tolist())


def _read_order(layout: Layout) -> np.ndarray:
    return np.array(layout.of_kind(NUMBER, CATEGORY, DATE, TEXT), int) if layout.kinds else np.arange(layout.n_columns)


@stored("Bins", "positions n_cuts cuts texts")
@dataclass
class Bins:
    """The bins of several columns, flat so that they store small."""

    positions: np.ndarray  # among the columns that a model reads, which outlasts a reordering of the layout
    n_cuts: np.ndarray
    cuts: np.ndarray
    texts: list[list[str]]  # for each column of categories or words

    @classmethod
    def fit(cls, table: Table, layout: Layout, columns: list[int], n_ranges: int, n_texts: int) -> Bins:
        """Ranges of about equal shares, the commonest categories, and the commonest words."""
        cuts, texts = [], []
        for column, values in zip(columns, read_columns(table, layout, columns), strict=True):
            kind = kind_of(layout, column)
            cuts.append(_cuts(values, n_ranges) if kind in (NUMBER, DATE) else [])
            if kind in (CATEGORY, TEXT):
                counts = _count_texts(values[0], values[1])
                common = heapq.nsmallest(n_texts, counts, key=lambda text: (-counts[text], text))
                common = [text for text in common if counts[text] >= MIN_ROWS_AS_TEXT and len(text) <= _LONGEST_TEXT]
                texts.append([text for text in common if not is_secret(text)])
        positions = np.argsort(order := _read_order(layout))[np.searchsorted(np.sort(order), columns)]
        return cls(positions, np.array(list(map(len, cuts)), int), np.concatenate([[], *cuts]), texts)

    def columns(self, layout: Layout) -> list[BinnedColumn]:
        found, first, texts = [], 0, iter(self.texts)
        for position, cuts in zip(_read_order(layout)[self.positions].tolist(), self._split_cuts, strict=False):
            kind = kind_of(layout, position)
            own = next(texts) if kind in (CATEGORY, TEXT) else []
            width = {CATEGORY: len(own) + 1, TEXT: len(own)}.get(kind, len(cuts) + 2)
            name = layout.names[position] if layout.names else f"x{position}"
            found.append(BinnedColumn(position, name, kind, cuts, own, slice(first, first + width)))
            first += width
        return found

    @cached_property
    def _split_cuts(self) -> list[np.ndarray]:
        return np.split(self.cuts, np.cumsum(self.n_cuts)[:-1])

    def members(self, table: Table, layout: Layout) -> sparse.csr_array:
        """Rows by bins, 1 where the row is in the bin."""
        columns = self.columns(layout)
        shape = table.n_rows, columns[-1].bins.stop if columns else 0
        codes = np.empty((sum(column.kind != TEXT for column in columns), table.n_rows), np.int32)
        by_column, with_words = iter(codes), []
        read = read_columns(table, layout, [column.position for column in columns])
        for column, values in zip(columns, read, strict=True):
            if column.kind == TEXT:
                with_words.append(word_members(values[1], column.texts, column.bins.start, shape[1])[values[0]])
            elif column.kind == CATEGORY:
                found = Vocabulary(column.texts, np.empty(0, np.int64)).positions(values[1], forgiving=True)
                next(by_column)[:] = (found % (len(column.texts) + 1) + column.bins.start)[values[0]]
            else:
                # Among so few cuts, comparing with each is several times faster than searching.
                ranges = (values > column.cuts[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
                np.add(ranges, column.bins.start, out=(own := next(by_column)), dtype=np.int32)
                own[values != values] = column.bins.stop - 1
        starts = np.arange(table.n_rows + 1) * len(codes)
        return sum(with_words, sparse.csr_array((np.ones(codes.size, np.float32), codes.T.ravel(), starts), shape))


def bin_effects(members: sparse.csr_array, values: np.ndarray, ridge: float) -> np.ndarray | None:
    """A ridge regression on the bins, rounded so that it stores in a byte per bin.

    Its change between two sets of rows is what reweighting the first to look like the second would give.
    """
    unit = float(values.std())
    if not 0 < unit < np.inf or ridge == np.inf:
        return None
    shares, turned = members.mean(axis=0), members.T
    centred = LinearOperator(
        members.shape, lambda w: members @ w - shares @ w, lambda r: turned @ r - shares * r.sum(), dtype=np.float32
    )
    targets = ((values - values.mean()) / unit).astype(np.float32)
    effects = lsqr(centred, targets, np.sqrt(ridge), iter_lim=20)[0].astype(np.float64) * unit
    step = 2.0 ** np.ceil(np.log2(np.abs(effects).max() / 127 + 1e-300))
    return np.asarray(np.rint(effects / step) * step)


def _count_texts(codes: np.ndarray, texts: list[str] | Corpus) -> dict[str, int]:
    if isinstance(texts, Corpus):  # copies of a text count once, so that none alone can put its words in a model file
        counts = texts_per_term(term_counts(texts.public_codes, texts.starts, len(texts.words))).tolist()
        return {word: count for word, count in zip(texts.words, counts, strict=True) if word[0].isalnum()}
    return dict(zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True))


def _cuts(values: np.ndarray, n_ranges: int) -> list[float]:
    """Round numbers between neighbouring values, at the gaps nearest to even shares."""
    ordered = np.sort(values[np.isfinite(values)])
    below = np.append((ordered[1:] != ordered[:-1]).nonzero()[0] + 1, len(ordered))  # rows up to each distinct value
    gaps = np.arange(*below.searchsorted([MIN_ROWS_AS_TEXT, len(ordered) - MIN_ROWS_AS_TEXT + 1]))
    if not len(gaps):
        return []
    if len(gaps) >= n_ranges:
        wanted = np.arange(1, n_ranges) * len(ordered) / n_ranges
        gaps = gaps[np.rint(np.interp(wanted, below[gaps], gaps - gaps[0])).astype(int)]
    # A cut may move by a fifth of a range to reach a rounder number.
    slack, distinct = len(ordered) / n_ranges / 5, ordered[below - 1]
    lows = distinct[np.maximum(below.searchsorted(below[gaps] - slack), gaps[0] // 2)]
    highs = distinct[np.minimum(below.searchsorted(below[gaps] + slack, side="right"), len(distinct) - 1)]
    is_whole = bool((distinct == np.floor(distinct)).all())
    return sorted(
        {_round_between(low, high, is_whole) for low, high in zip(lows.tolist(), highs.tolist(), strict=True)}
    )


def _round_between(low: float, high: float, is_whole: bool) -> float:
    """The number with the fewest digits from `low` up to, but short of, `high`."""
    middle = low / 2 + high / 2 - is_whole / 2
    first = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    # Clear of both, or the same value read as float32 and as float64 could fall on different sides.
    margin = 0.0 if is_whole else (high - low) / 100
    for digits in range(max(first, -300), first + 17):
        if low + margin <= (cut := round(middle, digits)) < high - margin:
            return cut + 0.0
    return low
