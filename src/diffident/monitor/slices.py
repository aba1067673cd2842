"""Short rules for the rows on which a model does worst: found on half of the rows, confirmed on the other half."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from diffident.core.arguments import Seed, is_count
from diffident.guarantee.bounds import check_confidence_level
from diffident.monitor.bins import Bins, usable_columns
from diffident.monitor.rules import FEWEST_ROWS, Condition, Search, in_words, rows_meeting
from diffident.table.copies import find_copies, row_keys
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, DATE, NUMBER, TEXT, ColumnKinds, find_kinds
from diffident.table.labels import as_column, is_present
from diffident.table.source import Table
from diffident.table.splits import group_codes, join_units, shuffled_places

_MOST_CELLS = 3_000_000  # of the table; more rows are sampled
_MATERIAL = 1.25  # a slice's error over that of the other rows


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
        return rows_meeting(Table.of(X), self.layout, self.conditions)


def _design_effect(terms: np.ndarray, cluster_ids: np.ndarray) -> float:
    """How many times the variance of a sum of centred terms grows because those of a cluster agree."""
    return max(float(np.sum(np.bincount(cluster_ids, terms) ** 2) / (terms @ terms + 1e-300)), 1.0)


def _p_value(inside: np.ndarray, outside: np.ndarray, design_effect: float) -> float:
    """The chance that rows drawn at random would do as badly as those inside."""
    sizes = np.array([len(inside), len(outside)]) / design_effect
    if sizes.min() < 2 or len(inside) < FEWEST_ROWS:
        return 1.0
    if np.isin(np.append(inside, outside), [0, 1]).all():  # Fisher's exact test
        totals = np.array([inside.sum(), outside.sum()]) / design_effect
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
    random_state: Seed = 0,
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
    given = as_column(errors, "errors", table.n_rows)
    try:
        losses = np.where(is_present(given), given, np.nan).astype(np.float64)
    except TypeError, ValueError:
        raise ValueError("errors must be numbers: pass 1 for a wrong answer and 0 for a right one.") from None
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
    random_state: Seed = 0,
) -> list[Slice]:
    """`find_slices` on checked arguments. Each slice must stand out among the rows that earlier ones leave."""
    rng, known = np.random.default_rng(random_state), np.flatnonzero(~np.isnan(errors))
    columns, codes = usable_columns(table, layout, NUMBER, CATEGORY, DATE, TEXT), group_codes(groups, table.n_rows)
    if len(known) < 4 * FEWEST_ROWS or not columns or np.ptp(errors[known]) == 0:
        return []
    used = np.sort(rng.permutation(known)[: int(np.clip(_MOST_CELLS // len(columns), 6000, 100_000))])
    some, losses = table.take(used), errors[used]
    cluster_ids = join_units(find_copies(some, layout, row_keys(some, layout)), None if codes is None else codes[used])
    # One wild error must not make a slice.
    losses = np.minimum(losses / (np.quantile(losses[losses > 0], 0.99, method="lower") if losses.any() else 1), 1)
    finding = shuffled_places(len(used), cluster_ids, None, rng) < 0.5
    if min(finding.sum(), (~finding).sum()) < 2 * FEWEST_ROWS:
        return []
    cluster_ids = np.arange(len(used)) if cluster_ids is None else cluster_ids

    first, mean = some.take(np.flatnonzero(finding)), losses[finding].mean()
    bins = Bins.fit(first, layout, columns, int(np.clip(4000 // len(columns), 4, 40)), 500)
    dispersion = (
        _design_effect(losses[finding] - mean, cluster_ids[finding])
        * losses[finding].var()
        / (mean * (1 - mean) + 1e-300)
        + 1e-12
    )
    search = Search(bins.members(first, layout), bins.columns(layout), losses[finding], dispersion)

    found: list[Slice] = []
    confirming, truth, unclaimed = used[~finding], losses[~finding], np.ones((~finding).sum(), bool)
    while len(found) < max_slices and (rule := search.best(max_conditions)):
        conditions = tuple(choice.condition for choice in rule)
        mask = rows_meeting(table, layout, conditions)
        inside, outside = truth[mask[confirming] & unclaimed], truth[~mask[confirming] & unclaimed]
        terms = (mask[confirming] - mask[confirming].mean()) * (truth - truth.mean()) * unclaimed
        design_effect = _design_effect(terms, cluster_ids[~finding])
        if _p_value(inside, outside, design_effect) > level or inside.mean() < _MATERIAL * outside.mean():
            break
        own, others = errors[known[mask[known]]], errors[known[~mask[known]]]
        # A rule that mostly repeats the earlier ones, or is no worse than average, tells nothing new.
        if len(inside) >= mask[confirming].sum() / 2 and own.mean() > others.mean():
            means = float(own.mean()), float(errors[confirming[mask[confirming]]].mean()), float(others.mean())
            found.append(Slice(in_words(conditions), len(own), *means, conditions, layout))
        search.open &= ~search.rows(rule)
        unclaimed &= ~mask[confirming]
    return sorted(found, key=lambda each: -each.error)
