"""Short rules for the rows on which a model does worst: found on half of the rows, confirmed on the other half."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from diffident.guarantee.bounds import check_confidence_level
from diffident.insight.cells import Cells, Column, read_columns, usable_columns, word_members
from diffident.table.copies import find_copies, row_keys
from diffident.table.encoder import Layout
from diffident.table.estimator import is_count
from diffident.table.kinds import CATEGORY, DATE, IGNORE, NUMBER, TEXT, ColumnKinds, find_kinds
from diffident.table.labels import as_column
from diffident.table.source import Table
from diffident.table.splits import group_codes, join_units, shuffled_places

_MOST_CELLS = 3_000_000  # of the table; more rows are sampled
_FEWEST_ROWS = 8  # of a slice, in each half
_BEAM = 8
_MOST_VALUES = 4  # in one "is one of"
_MATERIAL = 1.25  # a slice's error over that of the other rows


class Condition(NamedTuple):
    column: Column
    test: str  # "<=", ">", "is", "is not", "contains" or "lacks"
    values: tuple[Any, ...]  # a cut, a word or some categories; none for a gap among numbers

    def __str__(self) -> str:
        name, test = self.column.name, self.test
        if test in ("<=", ">"):
            return f"{name} {test} {self.column.shown(self.values[0])}"
        return f"{name} {test} {' or '.join(repr(text) if text else 'missing' for text in self.values or [''])}"

    def holds(self, cells: Any) -> np.ndarray:
        """`cells` is the column as `read_columns` gives it."""
        if self.test in ("<=", ">"):
            return cells <= self.values[0] if self.test == "<=" else cells > self.values[0]
        if self.column.kind == TEXT:
            found = word_members(cells[1], self.values, 0, 1).toarray()[cells[0], 0] > 0
        else:
            found = np.array([text in self.values for text in cells[1]])[cells[0]] if self.values else np.isnan(cells)
        return ~found if self.test in ("is not", "lacks") else found


@dataclass(frozen=True)
class Slice:
    """The rows that meet `rule`. `n_rows` and `error` are over all the rows given.

    `confirmed_error` is over those that had no part in finding the rule, so luck does not inflate it.
    """

    rule: str
    n_rows: int
    error: float
    confirmed_error: float
    error_elsewhere: float
    conditions: tuple[Condition, ...] = field(repr=False, compare=False)
    layout: Layout = field(repr=False, compare=False)

    def mask(self, X: Any) -> np.ndarray:
        """True for each row of X that meets the rule. A frame needs only the rule's columns."""
        return _mask(Table.of(X), self.layout, self.conditions)


def _mask(table: Table, layout: Layout, conditions: tuple[Condition, ...]) -> np.ndarray:
    positions = [condition.column.position for condition in conditions]
    layout = replace(layout, kinds=[kind if at in positions else IGNORE for at, kind in enumerate(layout.kinds)])
    return np.logical_and.reduce(list(map(Condition.holds, conditions, read_columns(table, layout, positions))))


def _rule(conditions: tuple[Condition, ...]) -> str:
    """With the two ends of a range written as one."""
    parts: dict[Any, str] = {}
    for condition in sorted(conditions, key=lambda each: (each.column.position, each.test)):
        key = condition.column.position if condition.test in ("<=", ">") else str(condition)
        is_range = key in parts and condition.test == ">"
        parts[key] = f"{condition.column.shown(condition.values[0])} < {parts[key]}" if is_range else str(condition)
    return " and ".join(parts.values())


class _Choice(NamedTuple):
    """A condition as cells: a row meets it if it is in one of them, or with `negated` in none."""

    condition: Condition
    cells: tuple[int, ...]
    negated: bool = False


def _choices(column: Column) -> list[list[_Choice]]:
    """The conditions on a column, in families of near alternatives."""
    cells = tuple(range(column.cells.start, column.cells.stop))

    def both(tests: tuple[str, str], values: tuple[Any, ...], cell: int) -> list[list[_Choice]]:
        return [[_Choice(Condition(column, test, values), (cell,), test == tests[1])] for test in tests]

    if column.kind in (CATEGORY, TEXT):
        tests = ("contains", "lacks") if column.kind == TEXT else ("is", "is not")
        return [
            family for text, cell in zip(column.texts, cells, strict=False) for family in both(tests, (text,), cell)
        ]
    cuts = list(enumerate(column.cuts.tolist(), 1))
    below = [_Choice(Condition(column, "<=", (cut,)), cells[:end]) for end, cut in cuts]
    above = [_Choice(Condition(column, ">", (cut,)), cells[end:-1]) for end, cut in cuts]
    return [below, above, *both(("is", "is not"), (), cells[-1])]


class _Search:
    """A beam search for the rule with the largest likelihood ratio, less a price for each condition."""

    def __init__(self, members: sparse.csr_array, columns: list[Column], losses: np.ndarray, dispersion: float) -> None:
        self.members, self.by_cell, self.losses, self.dispersion = members, members.tocsc(), losses, dispersion
        self.categories = [column for column in columns if column.kind == CATEGORY and len(column.texts) > 3]
        families = [family for column in columns for family in _choices(column) if family]
        self.choices = [choice for family in families for choice in family]
        self.families = np.repeat(np.arange(len(families)), list(map(len, families)))
        self.negated = np.array([choice.negated for choice in self.choices], bool)
        cells = [cell for choice in self.choices for cell in choice.cells]
        starts = np.cumsum([0, *(len(choice.cells) for choice in self.choices)])
        self.sums = sparse.csr_array((np.ones(len(cells)), cells, starts), (len(self.choices), members.shape[1]))
        self.price = 0.8 * np.log(len(self.choices) + 20)
        self.open = np.ones(len(losses), bool)  # rows that no earlier slice has claimed

    def rows(self, rule: tuple[_Choice, ...]) -> np.ndarray:
        rows = self.open.copy()
        for choice in rule:
            inside = np.zeros(len(rows), bool)
            for cell in choice.cells:
                inside[self.by_cell.indices[self.by_cell.indptr[cell] : self.by_cell.indptr[cell + 1]]] = True
            rows &= inside != choice.negated
        return rows

    def _gains(self, sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
        n_open, total = self.open.sum(), self.losses @ self.open
        mean = total / n_open

        def divergence(sizes: np.ndarray, totals: np.ndarray) -> np.ndarray:
            means = np.clip(totals / np.maximum(sizes, 1), 0, 1)
            return sizes * (special.rel_entr(means, mean) + special.rel_entr(1 - means, 1 - mean))

        gains = (divergence(sizes, totals) + divergence(n_open - sizes, total - totals)) / self.dispersion
        return np.where((totals > mean * sizes) & (sizes >= _FEWEST_ROWS), gains, -np.inf)

    def _price(self, rule: tuple[_Choice, ...]) -> float:
        return sum(self.price + 2 * max(len(choice.condition.values) - 1, 0) for choice in rule)

    def extensions(self, rule: tuple[_Choice, ...]) -> list[tuple[float, tuple[_Choice, ...]]]:
        """The best rules with one more condition, each with its score; no two from one family."""
        rows = np.flatnonzero(self.rows(rule))
        terms = np.column_stack([np.ones(len(rows)), self.losses[rows]])
        by_cell = self.members[rows].T @ terms
        sums = self.sums @ by_cell
        sums[self.negated] = terms.sum(axis=0) - sums[self.negated]
        gains = self._gains(*sums.T)
        order = np.argsort(-gains, kind="stable")
        best = order[np.sort(np.unique(self.families[order], return_index=True)[1])[:_BEAM]]
        found = [(gains[at], self.choices[at]) for at in best]
        for column in self.categories:
            own = by_cell[column.cells][:-1]
            worst = np.argsort(-(own[:, 1] + 5 * terms[:, 1].mean()) / (own[:, 0] + 5))[:_MOST_VALUES]
            for size, gain in enumerate(self._gains(*np.cumsum(own[worst], axis=0).T)[1:], 2):
                some = sorted(worst[:size].tolist(), key=column.texts.__getitem__)
                condition = Condition(column, "is", tuple(column.texts[at] for at in some))
                found.append((gain, _Choice(condition, tuple(column.cells.start + at for at in some))))
        return [(gain - self._price((*rule, last)), (*rule, last)) for gain, last in found if gain > -np.inf]

    def best(self, depth: int) -> tuple[_Choice, ...]:
        """Empty if no rule is worth its price."""
        if not self.choices or not 0 < self.losses @ self.open < self.open.sum():
            return ()
        beam: list[tuple[_Choice, ...]] = [()]
        best_score, best = 0.0, beam[0]

        def widen(rules: list[tuple[_Choice, ...]]) -> list[tuple[_Choice, ...]]:
            nonlocal best_score, best
            found = {_key(rule): (score, rule) for each in rules for score, rule in self.extensions(each)}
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


def _key(rule: tuple[_Choice, ...]) -> frozenset[Any]:
    return frozenset((choice.cells, choice.negated) for choice in rule)


def _crowding(terms: np.ndarray, units: np.ndarray) -> float:
    """How many times the variance of a sum of centred terms grows because those of a unit agree."""
    return max(float(np.sum(np.bincount(units, terms) ** 2) / (terms @ terms + 1e-300)), 1.0)


def _p_value(inside: np.ndarray, outside: np.ndarray, crowding: float) -> float:
    """The chance that rows drawn at random would do as badly as those inside."""
    sizes = np.array([len(inside), len(outside)]) / crowding
    if sizes.min() < 2 or len(inside) < _FEWEST_ROWS:
        return 1.0
    if np.isin(np.append(inside, outside), [0, 1]).all():  # Fisher's exact test
        totals = np.array([inside.sum(), outside.sum()]) / crowding
        wrong = np.arange(np.floor(totals.sum()) + 1)
        wrong = np.concatenate([totals[0] + wrong, totals[0] - wrong[1:]])
        table = np.stack([wrong, sizes[0] - wrong, totals.sum() - wrong, sizes[1] - totals.sum() + wrong])
        possible = table.min(axis=0) > -1e-9
        chances = special.softmax(-special.gammaln(table[:, possible] + 1).sum(axis=0))
        return float(chances[wrong[possible] >= totals[0]].sum())
    variances = np.array([max(inside.var(ddof=1), outside.var(ddof=1)), outside.var(ddof=1)])
    t = (inside.mean() - outside.mean()) / np.sqrt(np.sum(variances / sizes) + 1e-300)
    return float(special.stdtr(sizes.min() - 1, -t))


def find_slices(
    X: Any,
    errors: Any,
    *,
    groups: Any = None,
    max_slices: int = 5,
    max_conditions: int = 3,
    confidence_level: float = 0.99,
    column_kinds: ColumnKinds = None,
    random_state: Any = 0,
) -> list[Slice]:
    """Find where the errors gather. Returns the worst slice first, and none if errors fall at random.

    Parameters
    ----------
    X : a table of any kind. Rules use its numbers, dates, categories, words and gaps.
    errors : 0 or 1 per row, or any loss. Rows with NaN are left out.
    groups : rows that share a value, such as one customer's, do not count as independent. Nor do copies.
    confidence_level : the probability of finding nothing when there is nothing.
    """
    table = Table.of(X)
    try:
        losses = as_column(errors, "errors", table.n_rows).astype(np.float64)
    except TypeError as error:
        raise ValueError(f"errors must be numbers: {error}.") from None
    if np.isinf(losses).any() or (losses < 0).any():
        raise ValueError("errors must be finite and not negative: pass 1 for a wrong answer and 0 for a right one.")
    for name, count in {"max_slices": max_slices, "max_conditions": max_conditions}.items():
        if not is_count(count):
            raise ValueError(f"{name}={count!r} is not a whole number, 1 or more.")
    layout = Layout(table.names, find_kinds(table, column_kinds), table.n_columns)
    level = 1 - check_confidence_level(confidence_level)
    return slices_of(table, layout, losses, groups, max_slices, max_conditions, level, random_state)


def slices_of(
    table: Table,
    layout: Layout,
    errors: np.ndarray,
    groups: Any = None,
    max_slices: int = 5,
    max_conditions: int = 3,
    level: float = 0.01,
    random_state: Any = 0,
) -> list[Slice]:
    """`find_slices` on checked arguments. Each slice must stand out among the rows that earlier ones leave."""
    rng, known = np.random.default_rng(random_state), np.flatnonzero(~np.isnan(errors))
    columns, codes = usable_columns(table, layout, NUMBER, CATEGORY, DATE, TEXT), group_codes(groups, table.n_rows)
    if len(known) < 4 * _FEWEST_ROWS or not columns or np.ptp(errors[known]) == 0:
        return []
    used = np.sort(rng.permutation(known)[: int(np.clip(_MOST_CELLS // len(columns), 6000, 100_000))])
    some, losses = table.take(used), errors[used]
    units = join_units(find_copies(some, layout, row_keys(some, layout)), None if codes is None else codes[used])
    # One wild error must not make a slice.
    losses = np.minimum(losses / (np.quantile(losses[losses > 0], 0.99, method="lower") if losses.any() else 1), 1)
    finding = shuffled_places(len(used), units, None, rng) < 0.5
    if min(finding.sum(), (~finding).sum()) < 2 * _FEWEST_ROWS:
        return []
    units = np.arange(len(used)) if units is None else units

    first, mean = some.take(np.flatnonzero(finding)), losses[finding].mean()
    cells = Cells.fit(first, layout, columns, int(np.clip(4000 // len(columns), 4, 40)), 500)
    dispersion = (
        _crowding(losses[finding] - mean, units[finding]) * losses[finding].var() / (mean * (1 - mean) + 1e-300) + 1e-12
    )
    search = _Search(cells.members(first, layout), cells.columns(layout), losses[finding], dispersion)

    found: list[Slice] = []
    confirming, truth, unclaimed = used[~finding], losses[~finding], np.ones((~finding).sum(), bool)
    while len(found) < max_slices and (rule := search.best(max_conditions)):
        conditions = tuple(choice.condition for choice in rule)
        mask = _mask(table, layout, conditions)
        inside, outside = truth[mask[confirming] & unclaimed], truth[~mask[confirming] & unclaimed]
        terms = (mask[confirming] - mask[confirming].mean()) * (truth - truth.mean()) * unclaimed
        crowding = _crowding(terms, units[~finding])
        if _p_value(inside, outside, crowding) > level or inside.mean() < _MATERIAL * outside.mean():
            break
        own, others = errors[known[mask[known]]], errors[known[~mask[known]]]
        # A rule that mostly repeats the earlier ones, or is no worse than average, tells nothing new.
        if len(inside) >= mask[confirming].sum() / 2 and own.mean() > others.mean():
            means = own.mean(), errors[confirming[mask[confirming]]].mean(), others.mean()
            found.append(Slice(_rule(conditions), len(own), *map(float, means), conditions, layout))  # type: ignore[call-arg, arg-type]
        search.open &= ~search.rows(rule)
        unclaimed &= ~mask[confirming]
    return sorted(found, key=lambda each: -each.error)
