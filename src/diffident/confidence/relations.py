"""Finding what makes certifying rows less than a fresh, independent sample."""

import numpy as np

from diffident.guarantee.dependence import rows_per_independent_row
from diffident.guarantee.tally import Relations
from diffident.table.copies import repeats_are_expected
from diffident.table.encoder import Layout
from diffident.table.labelled import Labelled
from diffident.table.source import Table


def order_inflation(rows: Labelled, expected: np.ndarray, errors: np.ndarray) -> float:
    """Rows per independent row, beyond what sorting by class, by difficulty or by a known unit explains."""
    difficulty = np.searchsorted(np.quantile(expected, 1 - 0.75 ** np.arange(1, 16)), expected)
    explanations = [difficulty] if rows.strata is None else [difficulty, rows.strata]
    if rows.units is not None:  # runs within a unit are allowed for already
        one_each = np.sort(np.unique(rows.units, return_index=True)[1])
        errors, explanations = errors[one_each], [codes[one_each] for codes in explanations]
    return rows_per_independent_row(errors, *explanations)


def first_unseen(table: Table, layout: Layout, keys: np.ndarray, seen_keys: np.ndarray) -> np.ndarray | None:
    """True for one copy of each row that nothing was fitted on; None if that is all, or if rows repeat by chance."""
    together = np.sort(np.concatenate([keys, seen_keys]))  # many times faster than finding which rows repeat
    if np.all(together[1:] != together[:-1]):
        return None
    _, first = np.unique(keys, return_index=True)
    fresh = np.zeros(len(keys), bool)
    fresh[first] = ~np.isin(keys[first], seen_keys)
    return None if fresh.all() or repeats_are_expected(table, layout, first) else fresh


def fresh_rows(rows: Labelled, seen_keys: np.ndarray) -> np.ndarray | None:
    """The rows that count when certifying; None for all."""
    fresh = first_unseen(rows.table, rows.layout, rows.keys, seen_keys)
    if fresh is not None and not fresh.any():
        raise ValueError(
            "Every one of these rows was used in fitting, so they cannot vouch for the model. "
            "Certify on labelled rows that it has not seen."
        )
    return fresh


def find_relations(rows: Labelled, expected: np.ndarray, errors: np.ndarray, seen_keys: np.ndarray) -> Relations:
    return Relations(rows.groups, fresh_rows(rows, seen_keys), order_inflation(rows, expected, errors))
