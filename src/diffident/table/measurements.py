"""A table's numbers and the measurements in its other columns, side by side."""

from collections.abc import Iterator

import numpy as np

from diffident.table.encoder import Layout
from diffident.table.kinds import INPUT_KINDS, NUMBER
from diffident.table.source import Table


def measurement_chunks(table: Table, layout: Layout) -> Iterator[tuple[slice, np.ndarray]]:
    positions = layout.located(table)
    others = [
        values
        for name, kind in INPUT_KINDS.items()
        for column in positions[name].tolist()
        if name != NUMBER and (values := kind.measurements(table, column)) is not None
    ]
    for rows, block in table.number_chunks(positions[NUMBER], keep_float32=True):
        yield rows, np.hstack([block, *(each[rows] for each in others)]) if others else block


def measurements(table: Table, layout: Layout) -> np.ndarray:
    """Of a sample of rows, as finite numbers whose squares are finite too."""
    blocks = [block for _, block in measurement_chunks(table, layout)]
    return np.nan_to_num(np.vstack(blocks, dtype=np.float64)).clip(-1e99, 1e99)
