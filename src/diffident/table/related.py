"""Finding related rows that nobody declared: near copies, the rows of one person or document, and trajectories.

Rows that merely look alike are told from related ones by their labels, which only the latter share beyond chance.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diffident.table.cells import factorize_texts, loosely
from diffident.table.copies import find_copies, row_keys
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, DATE, IDENTIFIER, IGNORE, INPUT_KINDS, NUMBER, TEXT, ColumnKinds
from diffident.table.labelled import Labelled
from diffident.table.near_copies import (
    Links,
    agree_in_numbers,
    close_rows,
    large_sets,
    linked_sets,
    points_of,
    similar_texts,
)
from diffident.table.source import Table
from diffident.table.splits import join_units, one_each

Difference = Callable[[np.ndarray, np.ndarray], np.ndarray]  # between the outcomes of two arrays of rows

_NAMES_A_PERSON_OR_DOCUMENT = re.compile(
    r"(.*[\W_])?(account|author|caller|client|conversation|cust|customer|doc|document|e-?mail|employee|household|member"
    r"|participant|patient|person|sender|session|speaker|student|subject|thread|user|visitor|writer)"
    r"([\W_]?(address|code|id|key|name|no|nr|num|number|ref|uuid))?\W?",
    re.IGNORECASE,
)
_FEWEST_ROWS = 50
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 20_000, 64
_LEAST_SHARE = 0.1  # of rows that repeat another; fewer would move an error rate by less than its own noise
_SURE_ENOUGH = 4.0  # standard errors


def find_related(rows: Labelled, has_classes: bool, declared: ColumnKinds = None) -> Labelled:
    """The rows with their near copies and groups. A column declared as an input is never taken for groups."""
    if rows.n_rows < _FEWEST_ROWS:
        return rows
    rng, labels = np.random.default_rng(0), _Labels.of(rows, has_classes)
    rows = _with_groups(_with_stamped_copies(rows, labels, rng), labels.differ, declared)
    for links, sets, least_share in _near_sets(rows, rng):
        if labels.are_shared(links, 0.25) and _are_many(rows, sets, labels.n_classes, least_share):
            rows = _with_copies(rows, sets)
    return rows


def find_error_groups(rows: Labelled, errors: np.ndarray, declared: ColumnKinds = None) -> Labelled:
    """The rows of one document may differ in their labels, and yet be wrong together."""
    return rows if rows.n_rows < _FEWEST_ROWS else _with_groups(rows, _size_difference(errors), declared)


def with_group_column(rows: Labelled, position: int) -> Labelled:
    """Unless its name says that it holds people or documents, the column may be a category that new rows share too."""
    codes, name = _codes(rows.table, position), rows.table.name(position)
    groups = np.where(codes < 0, rows.n_rows + np.arange(rows.n_rows), codes)
    found = replace(rows.related, group_column=name, n_groups=len(np.unique(groups)))
    if _NAMES_A_PERSON_OR_DOCUMENT.fullmatch(name):
        return rows.with_relations(groups=groups, related=found)
    return rows.with_relations(possible_groups=groups, related=found)


def without_named_groups(rows: Labelled) -> Labelled:
    """For fitting: a model that learned who is who would be of no use on other people, and would hold their names."""
    if rows.related.group_column is None or rows.possible_groups is not None:
        return rows
    layout = without(rows.layout, (rows.table.position(rows.related.group_column),))
    return replace(rows, layout=layout) if layout.of_kind(*INPUT_KINDS) else rows


def _with_copies(rows: Labelled, sets: np.ndarray, stamps: tuple[str, ...] = ()) -> Labelled:
    n_more = len(one_each(rows.copies, rows.n_rows)) - len(one_each(join_units(rows.copies, sets), rows.n_rows))
    earlier = rows.related
    found = replace(earlier, n_near_copies=earlier.n_near_copies + n_more, stamps=earlier.stamps + stamps)
    return rows.with_relations(near_copies=join_units(rows.near_copies, sets), related=found)


def _sample(rows: Labelled, rng: np.random.Generator) -> np.ndarray:
    """Of the rows that are no copy of an earlier one."""
    distinct = one_each(rows.copies, rows.n_rows)
    return distinct if len(distinct) <= _SAMPLED_ROWS else np.sort(rng.choice(distinct, _SAMPLED_ROWS, replace=False))


class _Labels(NamedTuple):
    differ: Difference
    n_classes: int

    @classmethod
    def of(cls, rows: Labelled, has_classes: bool) -> _Labels:
        strata = rows.strata if has_classes else None
        if strata is None and rows.y.dtype.kind in "biuf":
            return cls(_size_difference(rows.y.astype(np.float64)), 1)
        codes = factorize_texts(rows.y.reshape(rows.n_rows, -1)[:, 0])[0] if strata is None else strata
        return cls(
            lambda first, second: 1.0 * (codes[first] != codes[second]), 1 if strata is None else codes.max() + 1
        )

    def are_shared(self, links: Links, most: float) -> bool:
        """Whether linked rows differ by at most this share of what outsiders do."""
        own, others = (self.differ(links.rows, rows).sum() for rows in (links.partners, links.outsiders))
        return bool(own <= most * others)


def _size_difference(values: np.ndarray) -> Difference:
    columns = values.reshape(len(values), -1)
    return lambda first, second: np.abs(columns[first] - columns[second]).sum(axis=1)


def _are_many(rows: Labelled, sets: np.ndarray, n_classes: int, least_share: float) -> bool:
    """Whether the sets join enough rows to matter, and are not simply the classes."""
    n_before, n_sets = (len(one_each(codes, rows.n_rows)) for codes in (rows.copies, join_units(rows.copies, sets)))
    return 2.5 * n_classes <= n_sets <= (1 - least_share) * n_before


def _near_sets(rows: Labelled, rng: np.random.Generator) -> Iterator[tuple[Links, np.ndarray, float]]:
    """With their links, and the share of rows that they must join: many independent short texts loosely match."""
    for column in rows.layout.located(rows.table)[TEXT].tolist():
        links, likeness = similar_texts(rows.table, column, rng)
        for least_likeness, least_share in ((0.8, _LEAST_SHARE), (0.6, 1 / 3)):
            alike = links.take(likeness >= least_likeness)
            yield alike, linked_sets(alike, rows.n_rows), least_share
    # Exact repeats that were not taken for copies are to be expected, and so are no sign of near ones.
    distinct = one_each(join_units(rows.near_copies, np.unique(rows.keys, return_inverse=True)[1]), rows.n_rows)
    points = points_of(rows.table, rows.layout, rng)
    close = close_rows(points, distinct, _LEAST_SHARE, rng)
    found = (close, linked_sets(close, rows.n_rows)) if close else large_sets(points, distinct, rng)
    if found and agree_in_numbers(rows.table, rows.layout, found[0], rng):
        yield *found, _LEAST_SHARE


def without(layout: Layout, columns: tuple[int, ...]) -> Layout:
    return replace(layout, kinds=[IGNORE if at in columns else kind for at, kind in enumerate(layout.kinds)])


def _codes(table: Table, position: int) -> np.ndarray:
    """In the order of the values, for numbers. A missing value is -1."""
    if table.is_numeric[position]:
        numbers = table.numbers(position)
        return np.where(numbers == numbers, np.unique(numbers, return_inverse=True)[1], -1)
    codes, texts = table.texts(position)
    return np.where(codes == (texts.index("") if "" in texts else -1), -1, codes)


def _with_stamped_copies(rows: Labelled, labels: _Labels, rng: np.random.Generator) -> Labelled:
    """Rows that agree in all but the dates, or in all but one other column, such as the number of a load."""
    layout, sample = rows.layout, _sample(rows, rng)
    table, keys = rows.table.take(sample), rows.keys[sample]
    choices = [tuple(layout.of_kind(DATE))] if DATE in layout.kinds else []
    if 1 < len(others := layout.of_kind(NUMBER, CATEGORY)) <= _SAMPLED_COLUMNS:  # among more, distances show them
        choices += [(column,) for column in others]

    def count_matches(stamps: tuple[int, ...]) -> int:
        kept = tuple(set(range(layout.n_columns)) - set(stamps))
        ordered = np.sort(keys - row_keys(table, without(layout, kept)))  # a key is a sum over columns
        return int(np.sum(ordered[1:] == ordered[:-1]))

    counts = np.array([*map(count_matches, choices), 0, 0])
    second, best = np.argsort(counts)[-2:]
    # Where rows fill a grid, leaving out another column makes many of them match too.
    if counts[best] > max(_LEAST_SHARE * len(sample) ** 2 / rows.n_rows / 2, 5 * counts[second]):
        stamps = choices[best]
        rest = without(layout, stamps)
        if (sets := find_copies(rows.table, rest, row_keys(rows.table, rest))) is not None:
            order = sample[np.argsort(sets[sample], kind="stable")]
            at = np.flatnonzero(sets[order[1:]] == sets[order[:-1]])
            # Columns that depend on each other repeat by chance too, but then labels differ as they do at random.
            links = Links(order[at], order[at + 1], rng.integers(rows.n_rows, size=len(at)))
            if labels.are_shared(links, 0.1) and _are_many(rows, sets, labels.n_classes, _LEAST_SHARE):
                positions = layout.locate(rows.table)
                return _with_copies(rows, sets, tuple(rows.table.name(positions[at]) for at in stamps))
    return rows


def _with_groups(rows: Labelled, differ: Difference, declared: ColumnKinds) -> Labelled:
    """Look for a column whose rows of one value share an outcome."""
    layout, rng = rows.layout, np.random.default_rng(0)
    if not layout.kinds or layout.n_columns < 2 or rows.groups is not None or rows.possible_groups is not None:
        return rows
    sample, positions = _sample(rows, rng), layout.locate(rows.table)
    table = rows.table.take(sample)
    if layout.names and table.names:  # also those that no model reads
        present = {name: at for at, name in enumerate(table.names)}
        positions = np.where(positions < 0, [present.get(name, -1) for name in layout.names], positions)
    inputs = {column for column, kind in (declared or {}).items() if kind != IGNORE}
    inputs = {loosely(column) if isinstance(column, str) else column for column in inputs}
    columns = [at for at in layout.of_kind(IDENTIFIER, CATEGORY, TEXT, IGNORE, NUMBER) if positions[at] >= 0]
    named = {at for at in columns if _NAMES_A_PERSON_OR_DOCUMENT.fullmatch(table.name(positions[at]))}
    unnamed = [at for at in columns if at not in named and layout.kinds[at] != IGNORE]
    for column in [*sorted(named), *sorted(unnamed, key=lambda at: layout.kinds[at] == NUMBER)[:_SAMPLED_COLUMNS]]:
        position, is_named = int(positions[column]), column in named
        if inputs & {column, loosely(table.name(position))}:
            continue
        is_measured, codes = layout.kinds[column] == NUMBER and not is_named, _codes(table, position)
        if not _could_name_groups(codes, is_named, is_measured, 0):
            continue
        effect, is_sure = _group_effect(codes, is_measured, lambda a, b: differ(sample[a], sample[b]), rng)
        if not is_sure or effect < (0.03 if is_named else 0.2):
            continue
        if _could_name_groups(_codes(rows.table, position), is_named, is_measured, _LEAST_SHARE):
            grouped = with_group_column(rows, position)
            if grouped.possible_groups is not None and is_measured and np.nanmax(table.numbers(position) % 1) > 0:
                return _with_copies(rows, grouped.possible_groups)  # only copies share a measurement exactly
            return grouped
    return rows


def _could_name_groups(codes: np.ndarray, is_named: bool, is_number: bool, least_share: float) -> bool:
    """Values that recur, and are many.

    Unless a name says otherwise, a category that recurs often will do so in new rows, or else the gate hands them off.
    """
    sizes = np.bincount(codes[codes >= 0])
    sizes = sizes[sizes > 0]
    if np.sum(sizes - 1) < max(least_share * len(codes), 20):
        return False
    most = max(30, len(codes) / 100 if is_number else 0)
    return len(sizes) >= 10 if is_named else bool(len(sizes) >= 50 and sizes @ sizes <= most * sizes.sum())


def _group_effect(
    codes: np.ndarray, is_measured: bool, differ: Difference, rng: np.random.Generator
) -> tuple[float, bool]:
    """About the intraclass correlation, and whether it is beyond chance.

    A measurement gets credit only for what the next value up does not share.
    """
    rows = rng.permutation(np.flatnonzero(codes >= 0))
    order = rows[np.argsort(codes[rows], kind="stable")]
    ordered = codes[order]
    at = np.flatnonzero(ordered[1:] == ordered[:-1])
    at_random = rng.choice(rows, len(at))
    next_up = np.searchsorted(ordered, ordered[at], side="right") + at - np.searchsorted(ordered, ordered[at])
    others = order[np.minimum(next_up, len(order) - 1)] if is_measured else at_random
    gains = differ(order[at], others) - differ(order[at], order[at + 1])
    effect = float(gains.sum() / (differ(order[at], at_random).sum() + 1e-300))
    return effect, bool(gains.sum() > _SURE_ENOUGH * np.sqrt(gains @ gains))
