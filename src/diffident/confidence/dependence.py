"""Finding what makes certifying rows less than a fresh, independent sample."""

from collections.abc import Iterable

import numpy as np

from diffident.guarantee.dependence import Dependence, rows_per_independent_row
from diffident.table.copies import repeats_are_expected
from diffident.table.encoder import Layout
from diffident.table.labelled import Labelled
from diffident.table.row_order import N_STRETCHES, is_sorted_by_a_column
from diffident.table.sketch import RowSketch, rounded_keys, share_in_words
from diffident.table.source import Table
from diffident.table.splits import one_each

_ERRORS_TO_SHOW_RUNS = 20


def order_design_effect(rows: Labelled, expected: np.ndarray, errors: np.ndarray) -> float:
    """Rows per independent row, beyond what sorting by class, difficulty, a column or a known unit explains."""
    difficulty = np.searchsorted(np.quantile(expected, 1 - 0.75 ** np.arange(1, 16)), expected)
    explanations = [difficulty] if rows.strata is None else [difficulty, rows.strata]
    unrelated = one_each(rows.units, rows.n_rows)  # runs within a unit are allowed for already
    errors, explanations = errors[unrelated], [codes[unrelated] for codes in explanations]
    design_effect = rows_per_independent_row(errors, *explanations)
    if design_effect > 1 and is_sorted_by_a_column(rows):
        n_stretches = int(np.clip(len(errors) // 50, 1, N_STRETCHES))
        return rows_per_independent_row(errors, *explanations, np.arange(len(errors)) * n_stretches // len(errors))
    return design_effect


def design_effect_among(rows: Labelled, members: np.ndarray, losses: np.ndarray) -> float:
    """Of one promise's losses, among the rows that it counts."""
    if not losses.any():
        return 1.0
    some = rows if len(members) == rows.n_rows else rows.take(members)
    return order_design_effect(some, np.zeros(len(members)), losses)


def first_unseen(table: Table, layout: Layout, keys: np.ndarray, seen_keys: np.ndarray) -> np.ndarray | None:
    """True for one copy of each row that nothing was fitted on; None if that is all, or if rows repeat by chance."""
    together = np.sort(np.concatenate([keys, seen_keys]))  # many times faster than finding which rows repeat
    if np.all(together[1:] != together[:-1]):
        return None
    _, first = np.unique(keys, return_index=True)
    fresh = np.zeros(len(keys), bool)
    fresh[first] = ~np.isin(keys[first], seen_keys)
    return None if fresh.all() or repeats_are_expected(table, layout, first) else fresh


def _refusal(how_many: str) -> ValueError:
    return ValueError(
        f"{how_many} used in fitting, so they cannot vouch for the model. "
        "Certify on labelled rows that it has not seen."
    )


def fresh_rows(rows: Labelled, seen_keys: np.ndarray) -> np.ndarray | None:
    """The rows that count when certifying, one of each set of copies; None for all."""
    fresh = first_unseen(rows.table, rows.layout, rows.keys, seen_keys)
    if rows.near_copies is not None:
        is_first = np.isin(np.arange(rows.n_rows), one_each(rows.copies, rows.n_rows))
        fresh = is_first if fresh is None else is_first & fresh
    if fresh is not None and not fresh.any():
        raise _refusal("Every one of these rows was")
    return fresh


def check_unseen(rows: Labelled, seen_keys: np.ndarray, sketches: Iterable[tuple[RowSketch, Layout]]) -> None:
    """Refuse training rows that cannot be picked out one by one, because the model was loaded or they were rounded."""
    others = np.flatnonzero(~np.isin(rows.keys, seen_keys))
    for sketch, layout in sketches if len(others) else ():
        if share := sketch.share_seen(rounded_keys(rows.table, layout)[others]):
            raise _refusal(f"{share_in_words(share)} were")


def find_dependence(
    rows: Labelled,
    expected: np.ndarray,
    errors: np.ndarray,
    fresh: np.ndarray | None,
    earlier_design_effect: float = 1.0,
) -> Dependence:
    """A few errors cannot show how long their runs are, so the design effect found in fitting then holds too."""
    design_effect = order_design_effect(rows, expected, errors)
    if np.count_nonzero(errors) < _ERRORS_TO_SHOW_RUNS:
        design_effect = max(design_effect, earlier_design_effect)
    return Dependence(rows.any_groups, None if fresh is None else rows.copies, fresh, design_effect)
