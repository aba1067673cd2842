"""Free text in a graph: the terms of `table.text`, and their weights."""

from typing import NamedTuple

import numpy as np

from diffident.onnx import hashing
from diffident.onnx.characters import SPACE, Texts
from diffident.onnx.graph import Value, concat, where
from diffident.onnx.ragged import Entries, Spans, count_by, following, pick, previous, sum_by, sum_runs, unroll
from diffident.table.corpus import tokens
from diffident.table.text import Terms, TextEncoder

_PIECE_SIZES = (2, 3, 4)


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

    def encode(self, encoder: TextEncoder) -> tuple[list[Entries], Value, Value]:
        """The blocks of weights; then each row's unknown words, and all its words."""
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
        return blocks, count_by(rows[phrases[: self.n_words] < 0], self.n_rows), count_by(rows, self.n_rows)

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
