"""Rules on the user's own columns, and a beam search for the one with the largest likelihood ratio.

Each condition of a rule has a price, which is taken off that ratio.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from diffident.core.compiled import kernel
from diffident.monitor.bins import BinnedColumn, read_columns, word_members
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, IGNORE, TEXT
from diffident.table.source import Table

FEWEST_ROWS = 8  # of a slice, in each half
_BEAM = 8
_MOST_VALUES = 4  # in one "is one of"
_IN, _NOT_IN, _UP_TO, _OVER = range(4)


class Condition(NamedTuple):
    column: BinnedColumn
    test: str  # "<=", ">", "is", "is not", "contains" or "lacks"
    values: tuple[Any, ...]  # a cut, a word or some categories; none for a gap among numbers

    def __str__(self) -> str:
        name, test = self.column.name, self.test
        if test in ("<=", ">"):
            return f"{name} {test} {self.column.shown(self.values[0])}"
        return f"{name} {test} {' or '.join(repr(text) if text else 'missing' for text in self.values or [''])}"

    def holds(self, given: Any) -> np.ndarray:
        """`given` is the column as `read_columns` gives it."""
        if self.test in ("<=", ">"):
            found: np.ndarray = given <= self.values[0] if self.test == "<=" else given > self.values[0]
        elif self.column.kind == TEXT:
            found = word_members(given[1], self.values, 0, 1).toarray()[given[0], 0] > 0
        else:
            found = np.array([text in self.values for text in given[1]])[given[0]] if self.values else np.isnan(given)
        return ~found if self.test in ("is not", "lacks") else found


def rows_meeting(table: Table, layout: Layout, conditions: tuple[Condition, ...]) -> np.ndarray:
    positions = [condition.column.position for condition in conditions]
    layout = replace(layout, kinds=[kind if at in positions else IGNORE for at, kind in enumerate(layout.kinds)])
    each = list(map(Condition.holds, conditions, read_columns(table, layout, positions), strict=True))
    return np.asarray(np.logical_and.reduce(each))


def in_words(conditions: tuple[Condition, ...]) -> str:
    """With the two ends of a range written as one."""
    parts: dict[int | str, str] = {}
    for condition in sorted(conditions, key=lambda each: (each.column.position, each.test)):
        key = condition.column.position if condition.test in ("<=", ">") else str(condition)
        is_range = key in parts and condition.test == ">"
        parts[key] = f"{condition.column.shown(condition.values[0])} < {parts[key]}" if is_range else str(condition)
    return " and ".join(parts.values())


class Choice(NamedTuple):
    """A condition as bins: a row meets it if it is in one of them, or with `negated` in none."""

    condition: Condition
    bins: tuple[int, ...]
    negated: bool = False


Rule = tuple[Choice, ...]


def _families(columns: list[BinnedColumn]) -> np.ndarray:
    """Sets of near alternatives, one to a row: the column's number, the test, the first bin and the end.

    The cuts of a column make one family for each direction. Any other condition is a family by itself.
    """
    found = []
    for number, column in enumerate(columns):
        first, last = column.bins.start, column.bins.stop - 1
        if len(column.cuts):
            found += [(number, _UP_TO, first, last), (number, _OVER, first, last)]
        alone = range(first, first + len(column.texts)) if column.kind in (CATEGORY, TEXT) else [last]
        found += [(number, test, at, at + 1) for at in alone for test in (_IN, _NOT_IN)]
    return np.array(found, np.int64).reshape(-1, 4)


@kernel
def _sum_by_bin(starts: np.ndarray, bins: np.ndarray, rows: np.ndarray, losses: np.ndarray, sums: np.ndarray) -> None:
    """Add the rows and their losses to their bins' entries in `sums`."""
    for row in rows:
        for at in bins[starts[row] : starts[row + 1]]:
            sums[at, 0] += 1
            sums[at, 1] += losses[row]


@kernel
def _log_likelihood(size: float, total: float) -> float:
    """Of losses from 0 to 1 at their own mean."""
    return total * np.log(total / size) + (size - total) * np.log(1 - total / size) if 0 < total < size else 0.0


@kernel
def _fit(size: float, total: float, n_open: float, open_total: float) -> float:
    """The log likelihood with one mean for a slice and one for the other open rows, if the slice does worse."""
    if size < FEWEST_ROWS or total * n_open <= open_total * size:
        return -np.inf
    return _log_likelihood(size, total) + _log_likelihood(n_open - size, open_total - total)


@kernel
def _best_of_each(
    families: np.ndarray, sums: np.ndarray, size: float, total: float, n_open: float, open_total: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each family, the best `_fit` among `size` rows with `sums` by bin, and the bin at the edge of it."""
    fits, edges = np.full(len(families), -np.inf), np.zeros(len(families), np.int64)
    for family in range(len(families)):
        test, first, end = families[family, 1], families[family, 2], families[family, 3]
        n_inside, inside = 0.0, 0.0
        for step in range(max(end - first - 1, 1)):
            at = end - 1 - step if test == _OVER else first + step
            n_inside, inside = n_inside + sums[at, 0], inside + sums[at, 1]
            if test == _NOT_IN:
                n_inside, inside = size - n_inside, total - inside
            fit = _fit(n_inside, inside, n_open, open_total)
            if fit > fits[family] or (test == _OVER and fit == fits[family]):  # of equal cuts, the lowest
                fits[family], edges[family] = fit, at
    return fits, edges


class Search:
    def __init__(
        self, members: sparse.csr_array, columns: list[BinnedColumn], losses: np.ndarray, dispersion: float
    ) -> None:
        self.columns, self.losses, self.dispersion = columns, losses, dispersion
        self.by_row, self.by_bin = (
            (members.indptr.astype(np.int64), members.indices.astype(np.uint32)),
            members.tocsc(),
        )
        self.categories = [column for column in columns if column.kind == CATEGORY and len(column.texts) > 3]
        self.families = _families(columns)
        n_conditions = np.maximum(self.families[:, 3] - self.families[:, 2] - 1, 1).sum()
        self.price = 0.8 * float(np.log(n_conditions + 20))
        self.open = np.ones(len(losses), bool)  # rows that no earlier slice has claimed

    def rows(self, rule: Rule) -> np.ndarray:
        rows, starts, by_bin = self.open.copy(), self.by_bin.indptr, self.by_bin.indices
        for choice in rule:
            inside, first, end = np.zeros(len(rows), bool), choice.bins[0], choice.bins[-1] + 1
            is_run = choice.bins == tuple(range(first, end))
            for low, high in [(first, end)] if is_run else [(at, at + 1) for at in choice.bins]:
                inside[by_bin[starts[low] : starts[high]]] = True
            rows &= inside != choice.negated
        return rows

    def _choice(self, family: int, edge: int) -> Choice:
        number, test, first, end = self.families[family].tolist()
        column = self.columns[number]
        if test == _UP_TO:
            return Choice(Condition(column, "<=", (column.cuts.item(edge - first),)), tuple(range(first, edge + 1)))
        if test == _OVER:
            return Choice(Condition(column, ">", (column.cuts.item(edge - first - 1),)), tuple(range(edge, end)))
        words = ("contains", "lacks") if column.kind == TEXT else ("is", "is not")
        values = (column.texts[edge - column.bins.start],) if column.texts else ()
        return Choice(Condition(column, words[test], values), (edge,), test == _NOT_IN)

    def _extensions(self, rule: Rule, of_open: tuple[float, float]) -> list[tuple[float, Rule]]:
        """The best rules with one more condition, each with its score; no two from one family."""
        rows, sums = np.flatnonzero(self.rows(rule)), np.zeros((self.by_bin.shape[1], 2))
        _sum_by_bin(*self.by_row, rows, self.losses, sums)
        size, total = float(len(rows)), float(self.losses[rows].sum())
        fits, edges = _best_of_each(self.families, sums, size, total, *of_open)
        leading = np.flatnonzero((fits > -np.inf) & (fits >= np.sort(fits)[-_BEAM:][0]))
        best = leading[np.argsort(-fits[leading], kind="stable")[:_BEAM]].tolist()
        found = [(fits.item(at), self._choice(at, edges.item(at))) for at in best]
        for column in self.categories:
            own = sums[column.bins][:-1]
            worst = np.argsort(-(own[:, 1] + 5 * total / size) / (own[:, 0] + 5))[:_MOST_VALUES].tolist()
            for n_values, (n_inside, inside) in enumerate(np.cumsum(own[worst], axis=0).tolist()[1:], 2):
                if (fit := _fit(n_inside, inside, *of_open)) > -np.inf:
                    some = sorted(worst[:n_values], key=column.texts.__getitem__)
                    condition = Condition(column, "is", tuple(column.texts[at] for at in some))
                    found.append((fit, Choice(condition, tuple(column.bins.start + at for at in some))))
        plain, paid = _log_likelihood(*of_open), sum(map(self._price, rule))
        return [((fit - plain) / self.dispersion - paid - self._price(last), (*rule, last)) for fit, last in found]

    def _price(self, choice: Choice) -> float:
        return self.price + 2 * max(len(choice.condition.values) - 1, 0)

    def best(self, depth: int) -> Rule:
        """Empty if no rule is worth its price."""
        of_open = float(self.open.sum()), float(self.losses @ self.open)
        if not len(self.families) or not 0 < of_open[1] < of_open[0]:
            return ()
        beam: list[Rule] = [()]
        best_score, best = 0.0, beam[0]
        extended: dict[frozenset[tuple[tuple[int, ...], bool]], list[tuple[float, Rule]]] = {}

        def widen(rules: list[Rule]) -> list[Rule]:
            nonlocal best_score, best
            for rule in rules:
                if _key(rule) not in extended:
                    extended[_key(rule)] = self._extensions(rule, of_open)
            found = {_key(rule): (score, rule) for each in rules for score, rule in extended[_key(each)]}
            ranked = sorted(found.values(), key=lambda pair: -pair[0])[:_BEAM]
            if ranked and ranked[0][0] > best_score + 1e-9:
                best_score, best = ranked[0]
            return [rule for _, rule in ranked]

        for _ in range(depth):
            beam = widen(beam)
            for _ in range(3):  # each condition was chosen before the later ones were known: choose it again
                before = best
                widen([best[:at] + best[at + 1 :] for at in range(len(best))] if len(best) > 1 else [])
                if best is before:
                    break
        return best


def _key(rule: Rule) -> frozenset[tuple[tuple[int, ...], bool]]:
    return frozenset((choice.bins, choice.negated) for choice in rule)
