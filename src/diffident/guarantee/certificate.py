"""Choosing a threshold with a promise on the error of the rows below it.

The error of accepted rows need not fall as the threshold does, so each candidate threshold is its
own hypothesis ("the true error here is above max_error"), and the chance of wrongly rejecting any
is held to 1 - confidence_level (Learn then Test, Angelopoulos et al., 2021).
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffident.guarantee.bounds import check_confidence_level, check_fraction, fewest_rows, rows_to_show
from diffident.guarantee.sequence import Plan, candidate_sizes, last_to_pass
from diffident.guarantee.tally import Relations, Tally, candidate_thresholds
from diffident.metrics import scores_and_errors
from diffident.table.cells import as_answer, as_text, factorize_texts
from diffident.table.labels import as_column
from diffident.table.splits import group_codes
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT


@dataclass(frozen=True)
class Certificate:
    """With probability `confidence_level`, rows with `expected_error <= threshold` have a mean error of
    at most `max_error`, if they are independent draws from the source of the certifying rows.

    The counts are of the certifying rows as given; `n_independent` is what the accepted ones were
    worth after allowing for copies, groups and order. A threshold of -inf accepts nothing, and
    `reason` then says why.

    With `by`, the promise holds for each class or group and for all at once. Each then has its own
    entry in `thresholds` and `counts`, and `threshold` is -inf.
    """

    threshold: float
    coverage: float
    max_error: float
    confidence_level: float
    n_rows: int
    n_accepted: int
    n_errors: float
    n_independent: int
    reason: str | None = None
    bound: float | None = None  # the largest loss, where errors are not 0 or 1
    by: str | int | None = None
    thresholds: dict[Any, float] | None = None
    counts: dict[Any, tuple[int, int, float]] | None = None  # n_rows, n_accepted and n_errors

    def accepts(self, expected_error: ArrayLike, by: Any = None) -> np.ndarray:
        """`by` is each row's class or group, for a promise on each. One never certified is not accepted."""
        scores, limits = np.asarray(expected_error, np.float64), np.asarray(self.threshold)
        if self.thresholds is not None:
            if by is None:
                raise ValueError("This promise is for each class or group: pass each row's as by=.")
            limits = np.array([*self.thresholds.values(), -math.inf])[self.parts(as_column(by, "by", len(scores)))]
        return (scores <= limits) & (limits > -math.inf)

    def parts(self, by: np.ndarray) -> np.ndarray:
        """The position of each value among the keys of `thresholds`, or -1."""
        known = {as_answer(as_text(key)): at for at, key in enumerate(self.thresholds or ())}
        codes, names = _parts(by)
        return np.array([known.get(name, -1) for name in names])[codes]


def _parts(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Codes and names, such that a value is the same part however a file spells it."""
    codes, texts = factorize_texts(values)
    merged, names = factorize_texts(np.array([as_answer(text) for text in texts], object))
    return merged[codes], names


def check_max_error(max_error: object) -> float:
    return check_fraction("max_error", max_error, "To allow 2% errors among accepted rows, pass max_error=0.02.")


def check_bound(max_error: float, bound: float) -> None:
    if not 0 < max_error < bound < math.inf:
        raise ValueError(f"max_error={max_error!r} must lie between 0 and a finite bound={bound!r}.")


def certify(
    expected_error: ArrayLike,
    errors: ArrayLike,
    max_error: float = 0.02,
    confidence_level: float = 0.95,
    groups: Any = None,
    *,
    bound: float | None = None,
    by: Any = None,
) -> Certificate:
    """Find the widest threshold on any score at which the mean error can be promised.

    Parameters
    ----------
    expected_error : one score per row; lower is surer. The rows must be a random sample that had no
        part in fitting or choosing the model or the score.
    errors : 0 or 1 per row, or a loss in [0, bound].
    max_error : the mean error to promise among accepted rows.
    confidence_level : the probability that the promise is true.
    groups : rows that share a value, such as one customer's, do not count as independent.
    bound : the largest loss possible, where errors are not 0 or 1.
    by : a value per row, such as its predicted class, for a promise on each value's rows.
    """
    scores, losses = scores_and_errors(expected_error, errors)
    relations = Relations(group_codes(groups, len(scores)))
    if by is not None:
        return certify_each(
            as_column(by, "by", len(scores)), scores, losses, max_error, confidence_level, relations, bound
        )
    return certify_related(scores, losses, max_error, confidence_level, relations, bound=bound)


def certify_related(
    scores: np.ndarray,
    losses: np.ndarray,
    max_error: float,
    confidence_level: float,
    relations: Relations,
    *,
    bound: float | None = None,
    plan: Plan | None = None,
) -> Certificate:
    """`certify` on checked arrays, for callers that know more about the rows."""
    level = 1 - check_confidence_level(confidence_level)
    rate, unit = _checked_rate(losses, max_error, bound)
    tally = Tally(scores, losses / unit, relations, bound is None)
    worth = np.maximum.accumulate(tally.n_independent)
    sizes, levels = candidate_sizes(worth[-1], rate, level, plan)
    wanted = candidate_thresholds(tally.scores, np.searchsorted(worth, sizes * (1 - 1e-12)))
    thresholds, candidate = np.unique(wanted, return_inverse=True)
    n_accepted = tally.n_accepted(thresholds)
    best = last_to_pass(tally.p_values(n_accepted, rate), np.bincount(candidate, levels[: len(wanted)]))
    promise = float(max_error), float(confidence_level), len(scores)
    if best is None:
        return Certificate(-math.inf, 0.0, *promise, 0, 0, 0, refusal(tally, rate, level, unit), bound)
    size = int(n_accepted[best])
    total = float(tally.total_loss(n_accepted)[best]) * unit
    counts = size, round(total) if bound is None else total, round(tally.n_independent[size])
    return Certificate(float(thresholds[best]), size / len(scores), *promise, *counts, None, bound)


def certify_each(
    by: np.ndarray,
    scores: np.ndarray,
    losses: np.ndarray,
    max_error: float,
    confidence_level: float,
    relations: Relations,
    bound: float | None = None,
    is_calibrated: bool = False,
) -> Certificate:
    """A promise for each value of `by`. The level is shared out among those with enough rows to use it.

    Scores that are calibrated can plan each part's tests, which needs none of its errors.
    """
    level, rate = 1 - check_confidence_level(confidence_level), _checked_rate(losses, max_error, bound)[0]
    codes, names = _parts(by)
    sizes = np.bincount(codes)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    largest_first = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_ROWS_AS_TEXT) or 1].tolist()
    n_tested = max(sum(sizes[at] >= fewest_rows(rate, level / n) for n, at in enumerate(largest_first, 1)), 1)

    def certify_part(rows: np.ndarray) -> Certificate:
        plan = Plan.of(scores[rows], scores[rows]) if is_calibrated else None
        shared = 1 - level / n_tested
        return certify_related(
            scores[rows], losses[rows], max_error, shared, relations.take(rows), bound=bound, plan=plan
        )

    parts = {at: certify_part(members[at]) for at in largest_first[:n_tested]}
    thresholds, counts = {}, {}
    for at in sorted(largest_first, key=lambda at: (len(names[at]) * names[at].isdigit(), names[at])):
        part = parts.get(at)
        if sizes[at] >= MIN_ROWS_AS_TEXT or (part and part.n_accepted):  # a model file names no rarer value
            key = by[members[at][:1]].tolist()[0] if names[at] else None
            key = key if isinstance(key, str | int | float | None) else names[at]
            thresholds[key] = part.threshold if part else -math.inf
            counts[key] = (int(sizes[at]), part.n_accepted, part.n_errors) if part else (int(sizes[at]), 0, 0)
    n_accepted, n_errors, n_independent = (
        sum(getattr(part, name) for part in parts.values()) for name in ("n_accepted", "n_errors", "n_independent")
    )
    first = parts[largest_first[0]]
    reason = None if n_accepted else f"No class or group passed. For the largest of {len(names):,}: {first.reason}"
    totals = len(scores), n_accepted, n_errors, n_independent
    whole = Certificate(-math.inf, n_accepted / len(scores), first.max_error, float(confidence_level), *totals)
    return replace(whole, reason=reason, bound=bound, thresholds=thresholds, counts=counts)


def rows_needed(max_error: float, confidence_level: float = 0.95, *, error: float = 0.0) -> int:
    """How many accepted, labelled rows a promise takes, to pass four times in five if their true error is `error`.

    Divide by the share of rows that will be accepted. A fitted model knows both: see its own `rows_needed`.
    """
    rate, level = check_max_error(max_error), 1 - check_confidence_level(confidence_level)
    if not 0 <= error < rate:
        raise ValueError(f"error={error!r} must be 0 or more, and below max_error={max_error!r}.")
    if (needed := rows_to_show(error, rate, level)) is None:
        raise ValueError(f"error={error!r} is so close to max_error that ten million rows would not tell them apart.")
    return needed


def _checked_rate(losses: np.ndarray, max_error: float, bound: float | None) -> tuple[float, float]:
    """`max_error` as a share of the largest loss, and that loss."""
    if bound is None:
        if not np.all((losses == 0) | (losses == 1)):
            raise ValueError(
                "errors must be 0 or 1. An unbounded mean cannot be promised: pass bound=, the largest "
                "loss possible, or count errors beyond a tolerance."
            )
        return check_max_error(max_error), 1.0
    check_bound(max_error, bound)
    if losses.max() > bound:
        raise ValueError(f"An error of {losses.max():g} is above bound={bound!r}.")
    return max_error / bound, float(bound)


def refusal(tally: Tally, rate: float, level: float, unit: float = 1.0) -> str:
    """Why nothing can be promised, and what could be."""

    def shown(share: float) -> str:
        return f"{100 * share:.3g}%" if unit == 1 else f"{share * unit:.3g}"

    n_rows, worth = len(tally.scores), int(tally.n_independent[-1])
    rows = f"{n_rows:,} certifying rows"
    if worth < n_rows:
        rows += f", worth {worth:,} independent ones after allowing for copies, groups and order"
    needed = fewest_rows(rate, level)
    if worth < needed:
        reason = f"Promising {shown(rate)} takes at least {needed:,} accepted rows with no error; there are {rows}."
    else:
        reason = f"No threshold can be shown to keep the error within {shown(rate)} on {rows}."
    n_accepted = tally.n_accepted(candidate_thresholds(tally.scores, np.geomspace(1, n_rows, 200)))
    if not len(n_accepted) or not worth:
        return reason
    bounds = tally.upper_bounds(n_accepted, level / 4)
    best = int(bounds.argmin())
    size = int(n_accepted[best])
    if bounds[best] <= rate:  # in hindsight a threshold would have passed, but it was not among those reached
        reason += " It was a near miss."
    elif bounds[best] < 0.5:
        reason += f" About {shown(bounds[best])} is within reach."
    enough = rows_to_show(float(tally.total_loss(n_accepted)[best]) / size, rate, level / 2)
    if enough is not None and enough * n_rows / size > worth:
        sample = enough * n_rows / size
        reason += f" For {shown(rate)}, certify on a fresh random sample of about {_rounded(sample)} labelled rows"
        is_related = worth < 0.9 * n_rows
        reason += f" if they are independent, or {_rounded(sample * n_rows / worth)} like these." if is_related else "."
    return reason


def _rounded(n_rows: float) -> str:
    return f"{float(f'{n_rows:.2g}'):,.0f}"
