"""Free text in a graph: the terms of `TextEncoder`, and their weights."""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.characters import SPACE, Texts
from diffident.onnx.converters import ODD_STRINGS, ColumnConverter, Features, converts
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.ragged import Entries, Spans, count_by, following, pick, previous, sum_by, sum_runs, unroll
from diffident.table.cells import MISSING_WORDS
from diffident.table.columns.text import TextEncoder
from diffident.table.corpus import tokens
from diffident.table.text import Terms

if TYPE_CHECKING:
    from diffident.onnx.columns import GraphInputs

_PIECE_SIZES = (2, 3, 4)
_NO_CONTENT = rf"(?is)[^\pL\pN]*|\s*({'|'.join(map(re.escape, sorted(MISSING_WORDS)))})\s*"


@converts(TextEncoder)
class TextConverter(ColumnConverter[TextEncoder]):
    description = "Text; an empty string where it is missing."

    def transform(self, encoder: TextEncoder, cells: GraphInputs, name: str, at: int) -> Features:
        return cells.parsed(name, at, Words.of).encode(encoder)

    def numbers(self, encoder: TextEncoder, cells: GraphInputs, name: str) -> Value:
        return cells.embedding(name)

    def is_unfamiliar(self, encoder: TextEncoder, cells: GraphInputs, name: str) -> Value:
        return cells.values[name].matches(_NO_CONTENT)

    def like_training(self, encoder: TextEncoder, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        terms = np.array(encoder.phrases.vocabulary.texts + encoder.pieces.vocabulary.texts[:20] + ODD_STRINGS, object)
        picks = (len(terms) ** rng.random((len(numbers), 8))).astype(int) - 1  # common terms come first, and more often
        return np.array([[" ".join(terms[row[: 1 + at % 8]])] for at, row in enumerate(picks)], object)


def _stands_alone(character: str) -> bool:
    return tokens(character * 2) == [character] * 2


class Words(NamedTuple):
    """The terms of each row, as spans of its words joined by spaces, with the row of each."""

    phrases: Spans  # the words, then the pairs
    phrase_rows: Value
    pieces: Spans
    piece_rows: Value
    n_words: Value
    n_rows: Value

    @classmethod
    def of(cls, cells: Value) -> Words:
        codes, owners, n_rows = Texts.of(cells[:, 0]).folded().spaced(_stands_alone)
        spaces = codes.graph.range(codes.size())[codes.equals(SPACE)]
        rows = pick(owners, spaces)
        has_next, next_space = following(rows, -1).equals(rows), following(spaces, 0)
        words, word_rows = Spans(codes, spaces + 1, next_space - spaces - 1).take(has_next), rows[has_next]
        # Every space is the middle of a pair; the first and the last have nothing on one side.
        starts = where(previous(rows, -1).equals(rows), previous(spaces, 0) + 1, spaces)
        pairs = Spans(codes, starts, where(has_next, next_space, spaces + 1) - starts)

        pieces, piece_rows = [], []
        for size in _PIECE_SIZES:  # of the word between its two spaces
            of_word, places = unroll(words.lengths + (3 - size))
            pieces.append(Spans(codes, pick(words.starts, of_word) - 1 + places, places * 0 + size))
            piece_rows.append(pick(word_rows, of_word))
        phrases = words.join(pairs), concat([word_rows, rows], 0)
        return cls(*phrases, Spans.join(*pieces), concat(piece_rows, 0), word_rows.size(), n_rows)

    def encode(self, encoder: TextEncoder) -> Features:
        phrases, pieces = (
            hashing.positions(spans, terms.vocabulary.texts, terms.vocabulary.digests)
            for spans, terms in [(self.phrases, encoder.phrases), (self.pieces, encoder.pieces)]
        )
        columns = phrases
        if n_buckets := encoder.phrases.n_buckets:
            is_missed = (phrases < 0) & (phrases.graph.range(phrases.size()) < self.n_words)
            columns = hashing.with_buckets(self.phrases, phrases, is_missed, len(encoder.phrases.idf), n_buckets)
        blocks = [self._weigh(encoder.phrases, columns, self.phrase_rows)]
        blocks.append(self._weigh(encoder.pieces, pieces, self.piece_rows))
        rows = self.phrase_rows[: self.n_words]
        n_unknown = count_by(rows[phrases[: self.n_words] < 0], self.n_rows)
        return Features(sparse=blocks, words=(n_unknown, count_by(rows, self.n_rows)))

    def _weigh(self, terms: Terms, found: Value, rows: Value) -> Entries:
        """TF-IDF with each row of unit length, rounded where Python's is."""
        width = max(n_columns := len(terms.weights), 1)
        cells = (rows * width + found)[found >= 0].sorted()[0]  # quicker than `unique`
        cells, counts = sum_runs(cells, cells.graph.full(1, cells.size()))
        rows, columns = cells // width, cells % width
        idf = cells.graph.compact(np.append(terms.weights, np.float32(0)), columns).astype(np.float32)
        weights = (1 + counts.astype(float).log().astype(np.float32)) * idf
        lengths = sum_by(rows, (weights * weights).astype(float), self.n_rows).sqrt()
        return Entries(rows, columns, (weights.astype(float) / pick(lengths, rows)).astype(np.float32), n_columns)
