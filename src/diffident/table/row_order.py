"""Telling rows that follow a trajectory from rows that are merely sorted."""

import numpy as np

from diffident.table.kinds import CATEGORY, NUMBER
from diffident.table.labelled import Labelled
from diffident.table.splits import one_each

_FEWEST_ROWS = 50
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 20_000, 64
_SURE_ENOUGH = 4.0  # standard errors
_LAG = 16
N_STRETCHES = 30


def _numbers_in_order(rows: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """A stretch of consecutive unrelated rows, and some of their number columns."""
    stretch = one_each(rows.units, rows.n_rows)
    stretch = stretch[max(len(stretch) - _SAMPLED_ROWS, 0) // 2 :][:_SAMPLED_ROWS]
    columns = rows.layout.located(rows.table)[NUMBER]
    chunks = rows.table.take(stretch).number_chunks(columns[:: len(columns) // _SAMPLED_COLUMNS + 1])
    return stretch, np.nan_to_num(np.vstack([block for _, block in chunks])).clip(-1e99, 1e99)


def _is_sorted(values: np.ndarray) -> np.ndarray:
    """Per column, whether it nearly always moves one way, as a first or second sort key does."""
    n_rises, n_falls = np.sum(values[1:] > values[:-1], axis=0), np.sum(values[1:] < values[:-1], axis=0)
    return np.minimum(n_rises, n_falls) < 0.05 * (n_rises + n_falls)


def is_trajectory(rows: Labelled) -> bool:
    """Whether a row is closer to the next than to one a little later, which sorting would not bring about."""
    if rows.n_rows < _FEWEST_ROWS or NUMBER not in rows.layout.kinds:
        return False
    stretch, values = _numbers_in_order(rows)
    values, at = values[:, ~_is_sorted(values) & (np.ptp(values, axis=0) > 0)], np.arange(len(stretch) - _LAG)
    if rows.strata is not None and is_sorted_by_class(strata := rows.strata[stretch]):
        at = at[strata[at] == strata[at + _LAG]]
    near, far = (np.sqrt(np.abs(values[at + lag] - values[at])) for lag in (1, _LAG))  # roots tame outliers
    gains = far - near
    is_smooth = gains.sum(axis=0) > np.maximum(0.1 * far.sum(axis=0), _SURE_ENOUGH * np.linalg.norm(gains, axis=0))
    return bool(is_smooth.sum() > values.shape[1] / 4)


def in_stretches(rows: Labelled) -> Labelled:
    """With runs of consecutive rows as groups, so that neighbours share a fold."""
    return rows.with_relations(groups=np.arange(rows.n_rows) * N_STRETCHES // rows.n_rows)


def is_sorted_by_class(strata: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.diff(strata)) <= strata.max())


def is_sorted_by_a_column(rows: Labelled) -> bool:
    """By a number, a category or the target; a date or a row number says that the order is that of time."""
    if not rows.layout.kinds:
        return False
    positions = rows.layout.located(rows.table)
    some = np.arange(0, rows.n_rows, rows.n_rows // 500 + 1)
    table = rows.table.take(some)
    blocks = [np.vstack([block for _, block in table.number_chunks(positions[NUMBER])])]
    blocks += [rows.y[some].reshape(len(some), -1)] if rows.y.dtype.kind in "iuf" and rows.strata is None else []
    codes = (table.texts(column)[0] for column in positions[CATEGORY].tolist())
    is_in_blocks = any(each.max() > 0 and is_sorted_by_class(each) for each in codes)
    return is_in_blocks or bool(_is_sorted(np.hstack(blocks)).any())
