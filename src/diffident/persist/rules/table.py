"""Rules for the parts that `table/` stores."""

import itertools
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from diffident.persist.rules.base import MOST_OUTPUTS, are_distinct, are_numbers, are_positions, is_array, rule

if TYPE_CHECKING:
    from diffident.table.encoder import Encoder, Layout
    from diffident.table.scaling import Scaler
    from diffident.table.sentence_encoder import SentenceEncoder
    from diffident.table.sketch import RowSketch
    from diffident.table.text import Terms
    from diffident.table.vocabulary import Vocabulary


@rule("Layout")
def _layout(layout: Layout) -> bool:
    from diffident.table.kinds import IDENTIFIER, IGNORE, INPUT_KINDS

    names_fit = layout.names is None or len(set(layout.names)) == len(layout.names) == layout.n_columns
    kinds_fit = len(layout.kinds) in (0, layout.n_columns) and set(layout.kinds) <= {*INPUT_KINDS, IGNORE, IDENTIFIER}
    return names_fit and kinds_fit and 0 < layout.n_columns < 1 << 31


@rule("Encoder")
def _encoder(encoder: Encoder) -> bool:
    from diffident.table.kinds import INPUT_KINDS, NUMBER

    layout, scales, columns = encoder.layout, encoder.sparse_scales, encoder.column_encoders
    runs = [(kind, len(list(run))) for kind, run in itertools.groupby(each.kind for each in columns)]
    due = Counter(kind for kind in layout.kinds if kind in INPUT_KINDS and kind != NUMBER)
    sizes = [each.n_numbers for each in columns]
    if sorted(runs) != sorted(due.items()) or min(sizes, default=0) < 0 or sum(sizes) > MOST_OUTPUTS:
        return False
    if layout.kinds:
        return scales is None
    return are_numbers(scales, layout.n_columns, dtype=np.float32) and bool(scales.all()) and not encoder.scaler


@rule("Scaler")
def _scaler(scaler: Scaler) -> bool:
    size = len(scaler.columns)
    types_fit = all(is_array(each, np.float64, size) for each in (scaler.centers, scaler.scales))
    places_fit = are_positions(scaler.columns, 1 << 31) and are_positions(scaler.gaps, size)
    return types_fit and places_fit and are_distinct(scaler.columns) and are_distinct(scaler.gaps)


@rule("SentenceEncoder")
def _sentence_encoder(encoder: SentenceEncoder) -> bool:
    from diffident.table.encoder_folder import GRAPHS

    return encoder.graph in GRAPHS and 0 < encoder.width <= MOST_OUTPUTS


@rule("RowSketch")
def _sketch(sketch: RowSketch) -> bool:
    return is_array(sketch.bits, np.uint8, None) and len(sketch.bits) > 0 and sketch.agreement > 0


@rule("Terms")
def _terms(terms: Terms) -> bool:
    return are_numbers(terms.idf, len(terms.vocabulary), least=1, dtype=np.float32)


@rule("Vocabulary")
def _vocabulary(vocabulary: Vocabulary) -> bool:
    return is_array(vocabulary.digests, np.int64, None)
