"""Choosing a threshold with a promise on the error of the rows below it.

The error of accepted rows need not fall as the threshold does, so each candidate threshold is its
own hypothesis ("the true error here is above max_error"), and the chance of wrongly rejecting any
is held to 1 - confidence_level (Learn then Test, Angelopoulos et al., 2021).
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_confidence_level, check_fraction, fewest_rows
from diffident.guarantee.candidates import Sample, by_rank, by_reference
from diffident.guarantee.dependence import Dependence
from diffident.guarantee.looks import Looks
from diffident.guarantee.sequence import RiskCoverageCurve, passing, rows_to_show
from diffident.guarantee.tally import Tally
from diffident.guarantee.wording import refusal
from diffident.metrics import scores_and_errors
from diffident.table.cells import as_answer, as_text, factorize_texts
from diffident.table.labels import as_column
from diffident.table.splits import group_codes
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT


@stored(
    "Certificate",
    "threshold coverage max_error confidence_level n_rows n_accepted n_errors n_independent reason bound "
    "by thresholds counts group_cap has_copies run_length",
)
@dataclass(frozen=True)
class Certificate:
    """With probability `confidence_level`, rows with `expected_error <= threshold` have a mean error of
    at most `max_error`, if they are independent draws from the source of the certifying rows.

    The counts are of the certifying rows as given; `n_independent` is the effective sample size of
    the accepted ones, allowing for copies, groups and order. A threshold of -inf accepts nothing, and
    `reason` then says why. A model also hands off unfamiliar rows below the threshold; its counts
    leave those out, and the promise holds with or without them.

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
    group_cap: int | None = None  # with groups, the most rows that one of them counts for in the promise
    has_copies: bool = False  # whether it counts the copies of a row as one
    run_length: float = 1.0  # rows per independent row, where errors ran together in row order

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
        positions: np.ndarray = np.array([known.get(name, -1) for name in names])[codes]
        return positions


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
    reference: ArrayLike | None = None,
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
    reference : the scores of other rows from the same source, which need no labels. Where scores tie, candidate
        thresholds are placed among these; without them, a few rows are set aside for that.
    """
    scores, losses = scores_and_errors(expected_error, errors)
    sample = Sample(scores, losses, Dependence(group_codes(groups, len(scores))))
    promise = Promise.checked(max_error, confidence_level, bound, losses)
    if by is not None:
        return certify_each(as_column(by, "by", len(scores)), sample, promise)
    others = None if reference is None else np.asarray(reference, np.float64).ravel()
    if others is not None and np.isnan(others).any():
        raise ValueError("reference has NaN among its scores. Leave those rows out.")
    return certify_sample(sample, promise, others)


class Promise(NamedTuple):
    """What is asked, and the chance of a false promise that this test and the next may each take."""

    max_error: float
    confidence_level: float
    bound: float | None
    level: float
    next_level: float

    @classmethod
    def checked(cls, max_error: float, confidence_level: float, bound: float | None, losses: np.ndarray) -> Promise:
        level = 1 - check_confidence_level(confidence_level)
        if bound is None:
            if not np.all((losses == 0) | (losses == 1)):
                raise ValueError(
                    "errors must be 0 or 1. An unbounded mean cannot be promised: pass bound=, the largest "
                    "loss possible, or count errors beyond a tolerance."
                )
            check_max_error(max_error)
        else:
            check_bound(max_error, bound)
            if losses.max() > bound:
                raise ValueError(f"An error of {losses.max():g} is above bound={bound!r}.")
        return cls(float(max_error), float(confidence_level), bound, level, level)

    @property
    def unit(self) -> float:
        """The largest loss."""
        return float(self.bound or 1)

    @property
    def rate(self) -> float:
        return self.max_error / self.unit

    def as_look(self, earlier: Looks, n_units: int, checksum: int) -> tuple[Promise, Looks]:
        """The same promise at the level that earlier looks leave it, and the looks with this one."""
        looks = earlier.after(checksum, (1 - self.rate) ** n_units / self.level)
        return self._replace(level=self.level * looks.share, next_level=self.level * looks.next_share), looks

    def tally(self, sample: Sample) -> Tally:
        losses, is_binary = sample.losses / self.unit, self.bound is None
        return Tally(sample.scores, losses, sample.dependence, is_binary, sample.is_familiar)

    def unmet(self, n_rows: int, dependence: Dependence) -> Certificate:
        """A certificate that accepts nothing."""
        empty = Certificate(-math.inf, 0.0, self.max_error, self.confidence_level, n_rows, 0, 0, 0, None, self.bound)
        has_copies = dependence.first_copies is not None
        return replace(
            empty, group_cap=dependence.group_cap, has_copies=has_copies, run_length=dependence.design_effect
        )


def certify_sample(
    sample: Sample,
    promise: Promise,
    reference: np.ndarray | None = None,
    plan: RiskCoverageCurve | None = None,
    is_calibrated: bool = False,
) -> Certificate:
    """`certify`, for callers that know more about the rows. Scores that are calibrated can plan their own tests."""
    rate, level, n_rows = promise.rate, promise.level, len(sample.scores)
    sample = sample.with_draw(fewest_rows(rate, level))
    whole = promise.tally(sample)
    plan = RiskCoverageCurve.of(whole.scores, whole.scores) if is_calibrated else plan
    candidates = by_rank(sample, whole.order, rate, level, plan)
    wanted, levels, tested = candidates or by_reference(sample, rate, level, plan, reference)
    thresholds, candidate = np.unique(wanted, return_inverse=True)
    tally = whole if tested is sample else promise.tally(tested)
    n_within = tally.n_within(thresholds)
    passed = passing(tally.p_values(n_within, rate), np.bincount(candidate, levels))

    unmet = promise.unmet(n_rows, tested.dependence)
    if not passed:
        return replace(unmet, reason=refusal(tally, n_rows, rate, level, promise.next_level, promise.unit))
    # Of those that accept as many rows, the lowest strays least from what was seen.
    best = passed[whole.n_within(thresholds[passed]).argmax()]
    accepted = (sample.scores <= thresholds[best]) & (True if sample.is_familiar is None else sample.is_familiar)
    n_accepted, total = int(accepted.sum()), float(sample.losses[accepted].sum())
    return replace(
        unmet,
        threshold=float(thresholds[best]),
        coverage=n_accepted / n_rows,
        n_accepted=n_accepted,
        n_errors=round(total) if promise.bound is None else total,
        n_independent=round(tally.n_independent[n_within[best]]),
    )


def certify_each(by: np.ndarray, sample: Sample, promise: Promise, is_calibrated: bool = False) -> Certificate:
    """A promise for each value of `by`. The level is shared out among those with enough rows to use it."""
    level, rate, scores = promise.level, promise.rate, sample.scores
    codes, names = _parts(by)
    sizes = np.bincount(codes)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    largest_first = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_ROWS_AS_TEXT) or 1].tolist()
    n_tested = max(sum(sizes[at] >= fewest_rows(rate, level / n) for n, at in enumerate(largest_first, 1)), 1)
    each = promise._replace(level=level / n_tested, next_level=promise.next_level / n_tested)
    parts = {
        at: certify_sample(sample.take(members[at]), each, is_calibrated=is_calibrated)
        for at in largest_first[:n_tested]
    }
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
    caps = [part.group_cap for part in parts.values() if part.n_accepted and part.group_cap]
    return replace(
        promise.unmet(len(scores), sample.dependence),
        coverage=n_accepted / len(scores),
        n_accepted=n_accepted,
        n_errors=n_errors,
        n_independent=n_independent,
        reason=reason,
        thresholds=thresholds,
        counts=counts,
        group_cap=min(caps, default=None),
    )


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
