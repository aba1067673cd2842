"""Finding a column that gives the target away."""

import numpy as np

from diffident.table.kinds import CATEGORY, NUMBER
from diffident.table.labelled import Labelled

_SAMPLE = 5000
_FEWEST_ROWS = 50


def leaking_columns(rows: Labelled) -> list[str]:
    """Columns from which alone the target follows almost without fail.

    Sorted by such a column, each row has the target of its neighbour.
    """
    columns = rows.layout.of_kind(NUMBER, CATEGORY)
    if rows.n_rows < _FEWEST_ROWS or len(columns) < 2 or rows.y.size != rows.n_rows:
        return []
    distinct = np.unique(rows.keys, return_index=True)[1]  # in the order of their hashes, so at random
    sample = rows.take(distinct[:_SAMPLE])
    if sample.n_rows < _FEWEST_ROWS:
        return []
    if rows.strata is not None:
        target = rows.strata[distinct[:_SAMPLE]]
        by_chance = float(1 - np.sum((np.bincount(target) / len(target)) ** 2))
    elif sample.y.dtype.kind in "iuf":
        target = np.unique(sample.y.ravel(), return_inverse=True)[1]
        by_chance = float(np.mean(np.abs(np.diff(target))))
    else:
        return []

    found = []
    for column in columns:
        is_number = rows.layout.kinds[column] == NUMBER
        values = sample.table.numbers(column) if is_number else sample.table.texts(column)[0]
        steps = np.abs(np.diff(target[np.argsort(values, kind="stable")]))
        # Sorting cannot avoid one change per class.
        misses = steps.sum() if rows.strata is None else np.count_nonzero(steps) - (len(np.unique(target)) - 1)
        if by_chance * len(target) >= 30 and misses < 0.01 * by_chance * len(target):
            found.append(rows.table.name(column))
    return found
