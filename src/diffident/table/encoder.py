"""Turning a table into `Inputs`, the same way in training and afterwards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from diffident.core.stored_types import stored
from diffident.table.cells import name_order
from diffident.table.clocks import N_CLOCK_FEATURES, clock_features, read_clock_times
from diffident.table.dates import N_DATE_FEATURES, DateStyle, date_features, find_date_style, read_dates
from diffident.table.inputs import Inputs
from diffident.table.kinds import CATEGORY, CLOCK, DATE, INPUT_KINDS, NUMBER, TAGS, TEXT, VECTOR
from diffident.table.rounding import rounded
from diffident.table.scaling import Scaler
from diffident.table.source import Table, find_columns
from diffident.table.tags import read_tags
from diffident.table.text import Terms, TextEncoder
from diffident.table.vectors import read_vectors
from diffident.table.vocabulary import Vocabulary, merge_slips

MAX_CATEGORIES = 200_000
MOST_DENSE_CATEGORIES = 64  # more go to the sparse block, where a row costs one look-up
_SAMPLE_CELLS = 1_000_000


@stored("Layout", "names kinds n_columns by_name")
@dataclass
class Layout:
    """The columns seen in training, and how to find them in another table."""

    names: list[str] | None
    kinds: list[str]  # empty for a sparse matrix
    n_columns: int
    by_name: bool = False  # whether columns are encoded in the order of their names, and not of their positions

    def of_kind(self, *kinds: str) -> list[int]:
        columns = [column for column, kind in enumerate(self.kinds) if kind in kinds]
        names = self.names if self.by_name else None
        return sorted(columns, key=lambda column: name_order(names[column])) if names else columns

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """`of_kind` for each kind that is read, worked out once."""
        return {kind: np.array(self.of_kind(kind), np.intp) for kind in INPUT_KINDS}

    def located(self, table: Table, owner: str = "diffident") -> dict[str, np.ndarray]:
        """`columns`, as positions in `table`."""
        if table.n_columns == self.n_columns and (table.names == self.names or not table.names):
            return self.columns
        positions = self.locate(table, owner)
        return {kind: positions[columns] for kind, columns in self.columns.items()}

    def locate(self, table: Table, owner: str = "diffident") -> np.ndarray:
        """For each training column, its position in `table`: by name where both have names."""
        if self.names and table.names and table.names != self.names:
            needed = self.of_kind(*INPUT_KINDS)
            positions = np.full(self.n_columns, -1)
            positions[needed] = find_columns([self.names[column] for column in needed], table.names)
            return positions
        if table.n_columns != self.n_columns:
            raise ValueError(
                f"X has {table.n_columns} features, but {owner} is expecting {self.n_columns} features as input."
            )
        return np.arange(len(self.kinds))


@stored("Encoder", "layout scaler day_first categories texts sparse_scales zones widths tags")
@dataclass
class Encoder:
    """Dense: scaled numbers, small categories, small sets of tags. Sparse: large categories, text, other tags."""

    layout: Layout
    scaler: Scaler | None
    day_first: list[bool | None]  # per date column
    categories: list[Vocabulary]
    texts: list[TextEncoder]
    sparse_scales: np.ndarray | None = None  # only for a sparse matrix; negative for a column in under two rows
    zones: list[str | None] = field(default_factory=list)  # per date column; empty if all None
    widths: list[int] = field(default_factory=list)  # per vector column; 0 if it had none
    tags: list[Vocabulary] = field(default_factory=list)

    @classmethod
    def fit_encode(
        cls, table: Table, kinds: list[str], *, keep_constant: bool = False, most_terms: int | None = None
    ) -> tuple[Encoder, Inputs]:
        """`keep_constant` holds a place for columns that may start to vary in a later batch.

        `most_terms` limits the words and the categories of large columns, all together.
        """
        layout = Layout(table.names, kinds, table.n_columns)
        if table.is_sparse:
            encoder = cls(layout, None, [], [], [], _sparse_scales(_finite_csr(table.matrix)))
            return encoder, encoder.encode(table)

        large = [at for at in layout.of_kind(CATEGORY) if len(table.texts(at)[1]) > MOST_DENSE_CATEGORIES]
        tag_sets = {column: read_tags(table, column) for column in layout.of_kind(TAGS)}
        large += [at for at, each in tag_sets.items() if np.count_nonzero(each.n_rows_by_tag) > MOST_DENSE_CATEGORIES]
        n_sharing = max(len(large) + len(layout.of_kind(TEXT)), 1)
        share = MAX_CATEGORIES if most_terms is None else min(most_terms // n_sharing, MAX_CATEGORIES)
        categories = []
        for column in layout.of_kind(CATEGORY):
            codes, texts = table.texts(column)
            most = share if column in large else MOST_DENSE_CATEGORIES
            categories.append(Vocabulary.fit(texts, merge_slips(texts, np.bincount(codes)), most)[0])
        text_encoders = [
            TextEncoder.fit(table.corpus(column), share, np.bincount(table.texts(column)[0]))
            for column in layout.of_kind(TEXT)
        ]
        dates = [find_date_style(table, column) for column in layout.of_kind(DATE)]
        day_first, zones = [order for order, _ in dates], [zone for _, zone in dates]
        widths = [read_vectors(table, column).shape[1] for column in layout.of_kind(VECTOR)]
        tags = [each.vocabulary(share if at in large else MOST_DENSE_CATEGORIES) for at, each in tag_sets.items()]
        encoder = cls(layout, None, day_first, categories, text_encoders, None, zones * any(zones), widths, tags)
        positions = layout.columns
        encoder._fit_scaler(table, positions, keep_constant)
        return encoder, encoder._encode(table, positions)

    def without_terms(self) -> Encoder:
        """One that gives the same dense block, and knows no word, and no category or tag of a large column."""
        categories, tags = (
            [known if len(known) <= MOST_DENSE_CATEGORIES else Vocabulary.empty() for known in vocabularies]
            for vocabularies in (self.categories, self.tags)
        )
        texts = [TextEncoder(Terms.empty(), Terms.empty()) for _ in self.texts]
        return replace(self, categories=categories, texts=texts, tags=tags)

    @property
    def date_styles(self) -> list[DateStyle]:
        return list(map(DateStyle, self.day_first, self.zones or [None] * len(self.day_first), strict=True))

    @cached_property
    def number_counts(self) -> dict[str, list[int]]:
        """By kind, in the order of `number_chunks`: how many numbers each column gives."""
        each = {NUMBER: 1, DATE: N_DATE_FEATURES, CLOCK: N_CLOCK_FEATURES}
        return {kind: [count] * self.layout.kinds.count(kind) for kind, count in each.items()} | {VECTOR: self.widths}

    def encode(self, table: Table, owner: str = "diffident") -> Inputs:
        """A predictor and its module may share an encoder, so the table keeps the result for the second."""
        if table.encoded is None or table.encoded[0] is not self:
            table.encoded = self, self._read(table, owner)
        return table.encoded[1]

    def _read(self, table: Table, owner: str) -> Inputs:
        positions = self.layout.located(table, owner)
        if self.sparse_scales is not None:
            matrix = _finite_csr(table.sparse_rows())
            matrix.data /= np.abs(self.sparse_scales[matrix.indices])
            np.clip(matrix.data, -10, 10, out=matrix.data)
            return Inputs.of(np.empty((table.n_rows, 0)), matrix)
        if table.is_sparse:
            raise ValueError(f"X is sparse, but {owner} was fitted on dense rows. Pass X.toarray(), or fit on sparse.")
        return self._encode(table, positions)

    @property
    def n_many_valued(self) -> int:
        """How many of the first dense columns are numbers with more than two values."""
        return self.scaler.n_many_valued if self.scaler else 0

    @property
    def n_numbers(self) -> int:
        return len(self.scaler.columns) if self.scaler else 0

    @property
    def n_parameters(self) -> int:
        """A centre and a scale per number, a key per category or tag, a key and a weight per term."""
        n_scales = 0 if self.sparse_scales is None else len(self.sparse_scales)
        n_terms = sum(text.width for text in self.texts)
        return 2 * self.n_numbers + sum(map(len, self.categories + self.tags)) + 2 * n_terms + n_scales

    def timeless_columns(self, inputs: Inputs) -> np.ndarray:
        """The dense columns that do not come from dates."""
        first, end = np.cumsum([sum(self.number_counts[kind]) for kind in (NUMBER, DATE)])
        read = self.scaler.columns if self.scaler else np.empty(0)
        dated = np.flatnonzero((read >= first) & (read < end))
        return np.delete(np.arange(inputs.dense.shape[1]), dated)

    def unknown_shares(self, table: Table, inputs: Inputs) -> np.ndarray:
        """Per row, the share of its words, or of its sparse entries, that training did not have."""
        unknown = total = np.zeros(table.n_rows)
        if self.sparse_scales is None and not self.texts:
            return unknown
        if self.sparse_scales is not None:
            total = np.diff(inputs.starts)
            unknown = np.diff(np.append(0, np.cumsum(self.sparse_scales[inputs.columns] < 0))[inputs.starts])
        columns = self.layout.located(table)[TEXT].tolist()
        for text, column in zip(self.texts, columns, strict=True):
            codes = table.texts(column)[0]
            n_unknown, n_words = text.count_unknown_words(table.corpus(column))
            unknown, total = unknown + n_unknown[codes], total + n_words[codes]
        return unknown / np.maximum(total, 1)

    def few_numbers(self, table: Table, positions: dict[str, np.ndarray]) -> np.ndarray | None:
        """The only block of `number_chunks`, by a short cut, if the rows are few and the cells need no reading."""
        derives_numbers = self.day_first or self.widths or len(positions[CLOCK])
        return None if derives_numbers else table.few_numbers(positions[NUMBER])

    def number_chunks(self, table: Table, positions: dict[str, np.ndarray]) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows as the scaler reads them: the number columns, then the numbers that other columns give."""
        dates = zip(positions[DATE].tolist(), self.date_styles, strict=True)
        others: list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]] = [
            *((date_features, read_dates(table, column, *style)[0]) for column, style in dates),
            *((clock_features, read_clock_times(table, column)) for column in positions[CLOCK].tolist()),
        ]
        for column, width in zip(positions[VECTOR].tolist(), self.widths, strict=True):
            others += [(np.asarray, read_vectors(table, column, width))] if width else []
        chunks = table.number_chunks(positions[NUMBER], keep_float32=True)
        if not others:
            yield from chunks
            return
        step = max(1, _SAMPLE_CELLS // sum(map(sum, self.number_counts.values())))
        for chunk, block in chunks:
            for start in range(0, len(block), step):
                rows = slice(chunk.start + start, min(chunk.start + start + step, chunk.stop))
                yield rows, np.hstack([block[start : start + step], *(derive(cells[rows]) for derive, cells in others)])

    def _fit_scaler(self, table: Table, positions: dict[str, np.ndarray], keep_constant: bool) -> None:
        width = sum(map(sum, self.number_counts.values()))
        if not width:
            return
        share = max(_SAMPLE_CELLS / width, 1000) / table.n_rows
        rng = np.random.default_rng(0)  # not a stride, which could fall in step with a cycle in the rows
        lowest, highest, has_gaps = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width, bool)
        sample = []
        for _, block in self.number_chunks(table, positions):
            low, high = block.min(axis=0), block.max(axis=0)
            if not np.isfinite([low, high]).all():
                has_gaps |= np.isnan(low)
                block = np.where(np.isfinite(block), block, np.nan)
                low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            lowest, highest = np.fmin(lowest, low), np.fmax(highest, high)
            sample.append(block if share >= 1 else block[rng.random(len(block)) < share])
        self.scaler = Scaler.fit(np.concatenate(sample, dtype=np.float64), lowest, highest, has_gaps, keep_constant)

    @cached_property
    def _dense_width(self) -> int:
        n_categories = sum(len(known) for known in self.categories + self.tags if len(known) <= MOST_DENSE_CATEGORIES)
        return (self.scaler.width if self.scaler else 0) + n_categories

    def _encode(self, table: Table, positions: dict[str, np.ndarray]) -> Inputs:
        dense = np.zeros((table.n_rows, self._dense_width), np.float32)
        if self.scaler and (few := self.few_numbers(table, positions)) is not None:
            self.scaler.scale(few, dense)
        elif self.scaler:
            for rows, block in self.number_chunks(table, positions):
                self.scaler.scale(block, dense[rows])
        if not (self.categories or self.texts or self.tags):
            return Inputs.of(dense)

        blocks, filled = [], self.scaler.width if self.scaler else 0
        for known, column in zip(self.categories, positions[CATEGORY].tolist(), strict=True):
            codes, texts = table.texts(column)
            found = known.positions(texts, forgiving=True)[codes]
            seen = (found >= 0).nonzero()[0]
            if len(known) <= MOST_DENSE_CATEGORIES:
                dense[seen, filled + found[seen]] = 2.0  # the step that a two-valued number makes
                filled += len(known)
            else:
                ones = np.ones(len(seen), np.float32)
                blocks.append(sparse.csr_array((ones, (seen, found[seen])), (table.n_rows, len(known))))
        for text, column in zip(self.texts, positions[TEXT].tolist(), strict=True):
            if text.width:
                codes, matrix = table.texts(column)[0], text.encode(table.corpus(column))
                blocks.append(matrix if np.array_equal(codes, np.arange(len(codes))) else matrix[codes])
        for known, column in zip(self.tags, positions[TAGS].tolist(), strict=True):
            members = read_tags(table, column).encode(known)
            if len(known) <= MOST_DENSE_CATEGORIES:
                dense[:, filled : filled + len(known)] = 2 * members.toarray()
                filled += len(known)
            else:
                blocks.append(members)
        return Inputs.of(dense, sparse.hstack(blocks, format="csr") if len(blocks) > 1 else next(iter(blocks), None))


def _finite_csr(matrix: Any) -> sparse.csr_array:
    """A float32 copy in which a missing value is an absent one."""
    copy = sparse.csr_array(matrix, dtype=np.float32, copy=True)
    copy.sum_duplicates()
    np.nan_to_num(copy.data, copy=False)
    return copy


def _sparse_scales(matrix: sparse.csr_array) -> np.ndarray:
    """Each column's largest value, rounded up; but weights such as TF-IDF, already near 1, keep their proportions."""
    largest = np.zeros(matrix.shape[1], np.float32)
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data))
    above = np.minimum(rounded(largest, largest / 8, np.ceil), np.finfo(np.float32).max).astype(np.float32)
    scales = np.where((largest > 1) | ((largest > 0) & (largest < 1e-3)), above, np.float32(1))
    return np.where(np.bincount(matrix.indices, minlength=len(scales)) < 2, -scales, scales)
