"""Turning a table into `Inputs`, the same way in training and afterwards."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from diffident.core.stored_types import stored
from diffident.table.cells import name_order
from diffident.table.columns import INPUT_KINDS, ColumnEncoder
from diffident.table.columns.text import EmbeddedTextEncoder, TextEncoder
from diffident.table.inputs import Inputs
from diffident.table.kinds import NUMBER, TEXT
from diffident.table.rounding import rounded
from diffident.table.scaling import Scaler
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table, find_columns

MAX_CATEGORIES = 200_000
_SAMPLE_CELLS = 1_000_000

type Positions = dict[str, np.ndarray]  # of the columns of each kind


@stored("Layout", "names kinds n_columns by_name")
@dataclass
class Layout:
    """The columns seen in training, and how to find them in another table."""

    names: list[str] | None
    kinds: list[str]  # empty for a sparse matrix
    n_columns: int
    by_name: bool = False  # whether columns are encoded in the order of their names, and not of their positions

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def of_kind(self, *kinds: str) -> list[int]:
        columns = [column for column, kind in enumerate(self.kinds) if kind in kinds]
        names = self.names if self.by_name else None
        return sorted(columns, key=lambda column: name_order(names[column])) if names else columns

    @cached_property
    def columns(self) -> Positions:
        """`of_kind` for each kind that is read, worked out once."""
        return {kind: np.array(self.of_kind(kind), np.intp) for kind in INPUT_KINDS}

    def located(self, table: Table, owner: str = "diffident") -> Positions:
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


@stored("Encoder", "layout scaler column_encoders sparse_scales")
@dataclass
class Encoder:
    """The dense block has the scaled numbers, then each column's dense features. The sparse block has all others."""

    layout: Layout
    scaler: Scaler | None
    column_encoders: list[ColumnEncoder]  # kind by kind, for all columns that are read but those of numbers
    sparse_scales: np.ndarray | None = None  # only for a sparse matrix; negative for a column in under two rows

    @classmethod
    def fit_encode(
        cls,
        table: Table,
        kinds: list[str],
        *,
        keep_constant: bool = False,
        most_terms: int | None = None,
        sentence_encoder: SentenceEncoder | None = None,
    ) -> tuple[Encoder, Inputs]:
        """`keep_constant` holds a place for columns that may start to vary in a later batch.

        `most_terms` limits the words and the categories of large columns, all together. With `sentence_encoder`, texts
        give their embeddings too.
        """
        layout = Layout(table.names, kinds, table.n_columns)
        if sentence_encoder:
            text_columns(layout)
        if table.is_sparse:
            encoder = cls(layout, None, [], _sparse_scales(_finite_csr(table.matrix)))
            return encoder, encoder.encode(table)
        columns = [(kind, at) for name, kind in INPUT_KINDS.items() if name != NUMBER for at in layout.of_kind(name)]
        n_sharing = max(sum(kind.has_many_terms(table, at) for kind, at in columns), 1)
        share = MAX_CATEGORIES if most_terms is None else min(most_terms // n_sharing, MAX_CATEGORIES)
        encoder = cls(layout, None, [kind.fit(table, at, share) for kind, at in columns])
        if sentence_encoder:
            texts = [each for each in encoder.column_encoders if isinstance(each, TextEncoder)]
            encoder = encoder.replacing([EmbeddedTextEncoder(t.phrases, t.pieces, sentence_encoder) for t in texts])
        encoder._fit_scaler(table, keep_constant)
        return encoder, encoder.transform(table)

    def columns(self, positions: Positions | None = None) -> list[tuple[ColumnEncoder, int]]:
        """Each column encoder with its column's position: in training, or among those that `Layout.located` gave."""
        positions = positions or self.layout.columns
        columns = [column for kind in self._kinds for column in positions[kind].tolist()]
        return list(zip(self.column_encoders, columns, strict=True))

    def by_name(self) -> dict[str, ColumnEncoder]:
        return {self.layout.name(column): each for each, column in self.columns()}

    @property
    def sentence_encoders(self) -> list[SentenceEncoder]:
        return [each.sentence_encoder for each in self.column_encoders if isinstance(each, EmbeddedTextEncoder)]

    def replacing(self, fitted: Sequence[ColumnEncoder]) -> Encoder:
        """With these for all columns of their kinds. The scaler is kept, so they must give the same numbers."""
        kinds, new = {each.kind for each in fitted}, iter(fitted)
        return replace(self, column_encoders=[next(new) if old.kind in kinds else old for old in self.column_encoders])

    def without_terms(self) -> Encoder:
        """One that gives the same dense block, and knows no word, and no category or tag of a large column."""
        return replace(self, column_encoders=[each.without_terms() for each in self.column_encoders])

    @cached_property
    def _kinds(self) -> list[str]:
        return list(dict.fromkeys(each.kind for each in self.column_encoders))

    @cached_property
    def n_unscaled(self) -> int:
        """The width of `number_chunks`."""
        return self.layout.kinds.count(NUMBER) + sum(each.n_numbers for each in self.column_encoders)

    @cached_property
    def number_slices(self) -> list[slice]:
        """Per column encoder, where its numbers are in `number_chunks`."""
        return _slices(self.layout.kinds.count(NUMBER), [each.n_numbers for each in self.column_encoders])

    @cached_property
    def dense_slices(self) -> list[slice]:
        """Per column encoder, where its dense features are in the dense block."""
        return _slices(self.scaler.width if self.scaler else 0, [each.n_dense for each in self.column_encoders])

    @cached_property
    def _dense_width(self) -> int:
        return (self.scaler.width if self.scaler else 0) + sum(each.n_dense for each in self.column_encoders)

    @cached_property
    def _has_features(self) -> list[bool]:
        return [each.n_dense + each.n_sparse > 0 for each in self.column_encoders]

    @property
    def n_many_valued(self) -> int:
        """How many of the first dense columns are numbers with more than two values."""
        return self.scaler.n_many_valued if self.scaler else 0

    @property
    def n_numbers(self) -> int:
        return len(self.scaler.columns) if self.scaler else 0

    @property
    def n_parameters(self) -> int:
        """A number has a centre and a scale."""
        n_scales = 0 if self.sparse_scales is None else len(self.sparse_scales)
        return 2 * self.n_numbers + sum(each.n_parameters for each in self.column_encoders) + n_scales

    def scaled_columns(self, numbers: slice) -> np.ndarray:
        """The dense columns that some columns of `number_chunks` become."""
        read = self.scaler.columns if self.scaler else np.empty(0)
        return np.flatnonzero((read >= numbers.start) & (read < numbers.stop))

    def timeless_columns(self, inputs: Inputs) -> np.ndarray:
        """The dense columns that do not come from dates."""
        is_timeless = np.ones(inputs.dense.shape[1], bool)
        for each, numbers in zip(self.column_encoders, self.number_slices, strict=True):
            if each.is_time:
                is_timeless[self.scaled_columns(numbers)] = False
        return np.flatnonzero(is_timeless)

    def encode(self, table: Table, owner: str = "diffident") -> Inputs:
        """`transform`, unless the table has the result already. Errors name `owner`."""
        return table.encoded(self, owner)

    def transform(self, table: Table, owner: str = "diffident") -> Inputs:
        positions = self.layout.located(table, owner)
        if self.sparse_scales is not None:
            matrix = _finite_csr(table.sparse_rows())
            matrix.data /= np.abs(self.sparse_scales[matrix.indices])
            np.clip(matrix.data, -10, 10, out=matrix.data)
            return Inputs.of(np.empty((table.n_rows, 0)), matrix)
        if table.is_sparse:
            raise ValueError(f"X is sparse, but {owner} was fitted on dense rows. Pass X.toarray(), or fit on sparse.")

        dense = np.zeros((table.n_rows, self._dense_width), np.float32)
        if self.scaler and (few := self.few_numbers(table, positions)) is not None:
            self.scaler.scale(few, dense)
        elif self.scaler:
            for rows, block in self.number_chunks(table, positions):
                self.scaler.scale(block, dense[rows])
        if not self.column_encoders:
            return Inputs.of(dense)
        blocks = []
        columns = zip(self.columns(positions), self.dense_slices, strict=True)
        for (each, column), features in itertools.compress(columns, self._has_features):
            if (entries := each.transform(table, column, dense[:, features])) is not None:
                blocks.append(entries)
        return Inputs.of(dense, sparse.hstack(blocks, format="csr") if len(blocks) > 1 else next(iter(blocks), None))

    def unknown_shares(self, table: Table, inputs: Inputs) -> np.ndarray:
        """Per row, the share of its words, or of its sparse entries, that training did not have."""
        if self.sparse_scales is not None:
            unknown = np.diff(np.append(0, np.cumsum(self.sparse_scales[inputs.columns] < 0))[inputs.starts])
            counts = [(unknown, np.diff(inputs.starts))]
        else:
            columns = self.columns(self.layout.located(table)) if self.column_encoders else ()
            counts = [found for each, column in columns if (found := each.count_unknown_words(table, column))]
        if not counts:
            return np.zeros(table.n_rows)
        unknown, total = map(sum, zip(*counts, strict=True))
        shares: np.ndarray = unknown / np.maximum(total, 1)
        return shares

    def few_numbers(self, table: Table, positions: Positions) -> np.ndarray | None:
        """The only block of `number_chunks`, by a short cut, if the rows are few and the cells need no reading."""
        numbers = positions[NUMBER]
        return table.few_numbers(numbers) if len(numbers) == self.n_unscaled else None

    def number_chunks(self, table: Table, positions: Positions) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows as the scaler reads them: the number columns, then the numbers that other columns give."""
        others = [(each, each.read(table, column)) for each, column in self.columns(positions) if each.n_numbers]
        chunks = table.number_chunks(positions[NUMBER], keep_float32=True)
        if not others:
            yield from chunks
            return
        step = max(1, _SAMPLE_CELLS // self.n_unscaled)
        for chunk, block in chunks:
            for start in range(0, len(block), step):
                rows = slice(chunk.start + start, min(chunk.start + start + step, chunk.stop))
                derived = (each.numbers(values[rows]) for each, values in others)
                yield rows, np.hstack([block[start : start + step], *derived])

    def _fit_scaler(self, table: Table, keep_constant: bool) -> None:
        width = self.n_unscaled
        if not width:
            return
        share = max(_SAMPLE_CELLS / width, 1000) / table.n_rows
        rng = np.random.default_rng(0)  # not a stride, which could fall in step with a cycle in the rows
        lowest, highest, has_gaps = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width, bool)
        sample = []
        for _, block in self.number_chunks(table, self.layout.columns):
            low, high = block.min(axis=0), block.max(axis=0)
            if not np.isfinite([low, high]).all():
                has_gaps |= np.isnan(low)
                block = np.where(np.isfinite(block), block, np.nan)
                low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            lowest, highest = np.fmin(lowest, low), np.fmax(highest, high)
            sample.append(block if share >= 1 else block[rng.random(len(block)) < share])
        self.scaler = Scaler.fit(np.concatenate(sample, dtype=np.float64), lowest, highest, has_gaps, keep_constant)


def text_columns(layout: Layout) -> list[int]:
    """For a text encoder, which is a mistake without any."""
    if not (columns := layout.of_kind(TEXT)):
        raise ValueError(
            "A text encoder is given, but no column is read as text. Leave it out, or declare the column's kind: "
            'column_kinds={"message": "text"}, or --kind message=text.'
        )
    return columns


def _slices(start: int, sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(sizes, initial=start))))


def _finite_csr(matrix: sparse.csr_array) -> sparse.csr_array:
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
