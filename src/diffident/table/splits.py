"""Splitting rows so that related ones stay together."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from diffident.table.cells import factorize_texts
from diffident.table.labels import as_column


class Fold(NamedTuple):
    train: np.ndarray
    held_out: np.ndarray


def group_codes(groups: Any, n_rows: int) -> np.ndarray | None:
    """Groups as whole numbers. A row with no group is a group of its own."""
    if groups is None:
        return None
    codes, texts = factorize_texts(as_column(groups, "groups", n_rows))
    alone = codes == (texts.index("") if "" in texts else -1)
    return np.where(alone, len(texts) + np.arange(n_rows), codes)


def join_units(*codings: np.ndarray | None) -> np.ndarray | None:
    """The smallest sets of rows that keep each coding's sets whole. None means single rows."""
    given = [codes for codes in codings if codes is not None]
    if len(given) < 2:
        return given[0] if given else None
    first, second = given[0], given[1] + given[0].max() + 1
    size = second.max() + 1
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), (size, size))
    return join_units(connected_components(links, directed=False)[1][first], *given[2:])


def one_each(codes: np.ndarray | None, n_rows: int) -> np.ndarray:
    """The position of the first row of each code, in order."""
    return np.arange(n_rows) if codes is None else np.sort(np.unique(codes, return_index=True)[1])


def shuffled_places(
    n_rows: int, units: np.ndarray | None, strata: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """A random place in [0, 1) for each row: one per unit, spread evenly within each stratum.

    Any interval of places is then a stratified sample of that share of the units.
    """
    if units is not None:
        _, first, codes = np.unique(units, return_index=True, return_inverse=True)
        return shuffled_places(len(first), None, None if strata is None else strata[first], rng)[codes]
    strata = np.zeros(n_rows, np.int8) if strata is None else strata
    order = rng.permutation(n_rows)
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    places = np.empty(n_rows)
    places[order] = (np.arange(n_rows) - np.repeat(starts - rng.random(len(starts)), sizes)) / np.repeat(sizes, sizes)
    return places


def fold_numbers(places: np.ndarray, n_folds: int) -> np.ndarray:
    """Folds of neighbouring places with nearly equal numbers of units; fewer if the units are fewer."""
    distinct, rank = np.unique(places, return_inverse=True)
    return rank * min(n_folds, len(distinct)) // len(distinct)
