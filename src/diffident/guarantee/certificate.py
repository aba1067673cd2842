"""Choosing a threshold with a promise on the error of the rows below it.

The error of accepted rows need not fall as the threshold does, so each candidate threshold is its
own hypothesis ("the true error here is above max_error"), and the chance of wrongly rejecting any
is held to 1 - confidence_level (Learn then Test, Angelopoulos et al., 2021).
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_confidence_level, check_fraction, fewest_rows
from diffident.guarantee.candidates import Sample, by_rank, by_reference
from diffident.guarantee.dependence import Dependence
from diffident.guarantee.policy import Policy, doubts_of
from diffident.guarantee.promises.base import Promise
from diffident.guarantee.promises.error import MaxError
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
    "by thresholds counts group_cap has_copies run_length further_promises changes_answers per_output per_stage",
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
    entry in `thresholds` and `counts`, and `threshold` is -inf. With `per_output`, each output has.

    `promises` lists all that hold together, and `max_error` is None if it is not among them. Promises on classes
    have thresholds of their own, on the chances of those classes, so only the model can then say what is accepted.
    """

    threshold: float
    coverage: float
    max_error: float | None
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
    further_promises: list[Promise] = field(default_factory=list)  # than `max_error`
    changes_answers: bool = False  # whether a row may be accepted as another class than the predictor's
    per_output: bool = False  # if so, `n_rows` and the counts beside it are of single outputs
    per_stage: bool = False  # if so, `thresholds` are those of a cascade's stages, which make one promise between them

    @classmethod
    def unmet(
        cls,
        confidence_level: float,
        n_rows: int,
        dependence: Dependence,
        max_error: float | None = None,
        bound: float | None = None,
    ) -> Certificate:
        """One that accepts nothing."""
        empty = cls(-math.inf, 0.0, max_error, confidence_level, n_rows, 0, 0, 0, None, bound)
        has_copies = dependence.first_copies is not None
        return replace(
            empty, group_cap=dependence.group_cap, has_copies=has_copies, run_length=dependence.design_effect
        )

    @property
    def promises(self) -> list[Promise]:
        """Each with its `limit` and `label`, and with the `n_rows` that it counts and their `n_errors`."""
        if self.max_error is None:
            return list(self.further_promises)
        return [MaxError(self.max_error, n_rows=self.n_accepted, n_errors=self.n_errors), *self.further_promises]

    @cached_property
    def policy(self) -> Policy | None:
        """None unless promises on classes have a say in each answer."""
        if not self.n_accepted or all(each.threshold is None for each in self.further_promises):
            return None
        return Policy(tuple(self.further_promises), self.changes_answers, self.max_error is not None)

    def accepts(self, expected_error: ArrayLike, by: Any = None) -> np.ndarray:
        """`by` is each row's class or group, for a promise on each. One never certified is not accepted."""
        if self.policy:
            raise ValueError("Promises on classes go by the chance of each class. Use the model's accept or decide.")
        scores = np.asarray(expected_error, np.float64)
        return self.within(scores, None if by is None or not self.thresholds else as_column(by, "by", len(scores)))

    def within(self, scores: np.ndarray, by: np.ndarray | None) -> np.ndarray:
        limits = self.limits(by)
        return (scores <= limits) & (limits > -math.inf)

    def limits(self, by: np.ndarray | None) -> np.ndarray:
        """The threshold: of all rows, of each row's part, or of each output."""
        if not self.thresholds:
            return np.asarray(self.threshold)
        if self.per_output:
            return np.array(list(self.thresholds.values()))
        if by is None:
            raise ValueError("This promise is for each class or group: pass each row's as by=.")
        limits: np.ndarray = np.array([*self.thresholds.values(), -math.inf])[self.parts(by)]
        return limits

    def with_counts(self, accepted: np.ndarray, losses: np.ndarray, by: np.ndarray | None = None) -> Certificate:
        """Those of the certifying rows."""
        is_count = self.bound is None and bool(np.all((losses == 0) | (losses == 1)))

        def counts(rows: np.ndarray | bool) -> tuple[int, int, float]:
            total = float(losses[accepted & rows].sum())
            return int(np.sum(rows)), int(np.sum(accepted & rows)), round(total) if is_count else total

        n_rows, n_accepted, n_errors = counts(np.ones(len(accepted), bool))
        counted = replace(self, coverage=n_accepted / n_rows, n_rows=n_rows, n_accepted=n_accepted, n_errors=n_errors)
        if by is None or self.thresholds is None:
            return counted
        parts = self.parts(by)
        return replace(counted, counts={key: counts(parts == at) for at, key in enumerate(self.thresholds)})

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
    return check_fraction("max_error", max_error, MaxError.example)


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
    test = ErrorTest.checked(max_error, confidence_level, bound, losses)
    if by is not None:
        return certify_each(as_column(by, "by", len(scores)), sample, test)
    others = None if reference is None else np.asarray(reference, np.float64).ravel()
    if others is not None and np.isnan(others).any():
        raise ValueError("reference has NaN among its scores. Leave those rows out.")
    return certify_sample(sample, test, others)


class ErrorTest(NamedTuple):
    """The mean loss that is asked for, and the chance of a false promise that this test and the next may each take."""

    max_error: float
    confidence_level: float
    bound: float | None
    level: float
    next_level: float

    @classmethod
    def checked(cls, max_error: float, confidence_level: float, bound: float | None, losses: np.ndarray) -> ErrorTest:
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

    def tally(self, sample: Sample) -> Tally:
        losses, is_binary = sample.losses / self.unit, self.bound is None
        return Tally(sample.scores, losses, sample.dependence, is_binary, sample.is_familiar)

    def unmet(self, n_rows: int, dependence: Dependence) -> Certificate:
        """A certificate that accepts nothing."""
        return Certificate.unmet(self.confidence_level, n_rows, dependence, self.max_error, self.bound)


class Tested(NamedTuple):
    passed: np.ndarray  # thresholds, rising; all of them hold together
    tally: Tally  # of the rows that were tested
    dependence: Dependence


def run_tests(
    sample: Sample,
    test: ErrorTest,
    reference: np.ndarray | None = None,
    plan: RiskCoverageCurve | None = None,
    is_calibrated: bool = False,
) -> Tested:
    """Scores that are calibrated can plan their own tests."""
    rate, level = test.rate, test.level
    sample = sample.with_draw(fewest_rows(rate, level))
    whole = test.tally(sample)
    if is_calibrated:  # the curve averages its arguments, so these give it the doubts in the order of the scores
        plan = RiskCoverageCurve.of(whole.scores, 2 * doubts_of(whole.scores) - whole.scores)
    candidates = by_rank(sample, whole.order, rate, level, plan)
    wanted, levels, tested = candidates or by_reference(sample, rate, level, plan, reference)
    thresholds, candidate = np.unique(wanted, return_inverse=True)
    tally = whole if tested is sample else test.tally(tested)
    passed = passing(tally.p_values(tally.n_within(thresholds), rate), np.bincount(candidate, levels))
    return Tested(thresholds[passed], tally, tested.dependence)


def certify_sample(
    sample: Sample,
    test: ErrorTest,
    reference: np.ndarray | None = None,
    plan: RiskCoverageCurve | None = None,
    is_calibrated: bool = False,
) -> Certificate:
    """`certify`, for callers that know more about the rows."""
    n_rows, (passed, tally, dependence) = len(sample.scores), run_tests(sample, test, reference, plan, is_calibrated)
    unmet = test.unmet(n_rows, dependence)
    if not len(passed):
        return replace(unmet, reason=refusal(tally, n_rows, test.rate, test.level, test.next_level, test.unit))
    # Of those that accept as many rows, the lowest strays least from what was seen.
    threshold = passed[np.searchsorted(passed, sample.scores.max(where=sample.scores <= passed[-1], initial=-np.inf))]
    accepted = (sample.scores <= threshold) & (True if sample.is_familiar is None else sample.is_familiar)
    n_independent = round(tally.n_independent[tally.n_within(threshold)])
    return replace(unmet, threshold=float(threshold), n_independent=n_independent).with_counts(accepted, sample.losses)


def certify_each(by: np.ndarray, sample: Sample, test: ErrorTest, is_calibrated: bool = False) -> Certificate:
    """A promise for each value of `by`. The level is shared out among those with enough rows to use it."""
    level, rate, scores = test.level, test.rate, sample.scores
    codes, names = _parts(by)
    sizes = np.bincount(codes)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    largest_first = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= MIN_ROWS_AS_TEXT) or 1].tolist()
    n_tested = max(sum(sizes[at] >= fewest_rows(rate, level / n) for n, at in enumerate(largest_first, 1)), 1)
    each = test._replace(level=level / n_tested, next_level=test.next_level / n_tested)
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
        test.unmet(len(scores), sample.dependence),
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
