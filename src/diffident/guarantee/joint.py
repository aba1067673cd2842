"""Setting the thresholds of several promises so that all hold together.

Each promise has a share of the level. They are tested in turn: those on truths, those on answers, the error, and the
hand-offs. A test whose rows depend on an earlier threshold pays for that by `grid`. docs/promise.md has the proof.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.candidates import Sample, thresholds_at
from diffident.guarantee.certificate import Certificate, ErrorTest, certify_each, certify_sample, run_tests
from diffident.guarantee.class_plans import ClassPlans
from diffident.guarantee.grid import Cell, cell_of
from diffident.guarantee.policy import Options, Policy, Proposals
from diffident.guarantee.promises.base import AnswerPromise, ClassPromise, Outcomes, Promise, TruthPromise
from diffident.guarantee.promises.error import MaxError
from diffident.guarantee.promises.handoff import MaxHandoff
from diffident.guarantee.sequence import RiskCoverageCurve
from diffident.guarantee.tally import Tally

_CLEARANCE = 1e-6  # relative, as between tied scores
_LAST_DOUBT_PER_RATE = 4  # with no plan: the doubt of the last row that a promised rate lets in
_SHARE_TO_SHOW_RUNS = 0.2


@dataclass
class CertifyingRows:
    sample: Sample  # of the predictor's own answers
    options: Options | None = None  # this and the truths only for promises on classes
    truths: np.ndarray | None = None  # as columns of the options; -1 for none of them
    parts_of: Callable[[np.ndarray | None], np.ndarray] | None = None  # for `by`, given the columns answered
    are_parts_answers: bool = False
    design_effect_of: Callable[[np.ndarray, np.ndarray], float] = lambda rows, losses: 1.0  # from their order


class Terms(NamedTuple):
    """All but the promises and the rows. The plans are from other rows."""

    confidence_level: float
    level: float
    next_level: float
    bound: float | None = None
    may_change_answers: bool = False
    curve: RiskCoverageCurve | None = None
    reference: np.ndarray | None = None
    class_plans: ClassPlans | None = None
    is_calibrated: bool = False  # whether the scores may plan their own tests, where there is no curve for them


class Refusal(NamedTuple):
    """The promise that could not be met, and what its test saw."""

    promise: Promise
    tally: Tally | None = None
    share: float = 1.0  # of the level, that the test had
    found: float = math.nan  # the share of rows that would be handed off
    reason: str | None = None  # if the test has put it in words


class _RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def share_of(promise: Promise, promises: Sequence[Promise]) -> float:
    return promise.weight / sum(each.weight for each in promises)


def least_level(rows: CertifyingRows, promises: Sequence[Promise], bound: float | None) -> float:
    """Below this level, these rows could not pass even if none counted against any promise."""
    dependence, policy, levels = rows.sample.dependence, policy_for(promises, False), []
    for promise in promises:
        counted = np.arange(len(rows.sample.scores))
        if isinstance(promise, TruthPromise):
            counted = np.flatnonzero((rows.truths == policy.column(promise)) == promise.counts_class)
        rate = promise.rate / ((bound or 1) if isinstance(promise, MaxError) else 1)
        levels.append((1 - rate) ** dependence.take(counted).n_units(len(counted)) / share_of(promise, promises))
    return max(levels)


def policy_for(promises: Sequence[Promise], may_change_answers: bool) -> Policy:
    """An answer is changed only for a promise on truths, and only where another promise gains by that."""
    n_on_truths = sum(isinstance(each, TruthPromise) for each in promises)
    changes_answers = may_change_answers and 0 < n_on_truths < len(promises)
    return Policy(tuple(promises), changes_answers, any(isinstance(each, MaxError) for each in promises))


def attempt(rows: CertifyingRows, promises: Sequence[Promise], terms: Terms) -> Certificate | Refusal:
    try:
        return _Attempt(rows, promises, terms).certificate()
    except _RefusedError as error:
        return error.refusal


def _most_losses(tally: Tally, rate: float, level: float) -> int:
    """How many of its first rows may count against a promise on all of them; -1 if not even none."""
    n_rows = len(tally.scores)
    p_values = tally.p_values(np.arange(min(n_rows, int(2 * rate * n_rows) + 50) + 1), rate)
    return int(np.argmax(np.append(p_values, 1) > level)) - 1


class _Attempt:
    def __init__(self, rows: CertifyingRows, promises: Sequence[Promise], terms: Terms) -> None:
        self.rows, self.promises, self.terms = rows, promises, terms
        self.policy = policy_for(promises, terms.may_change_answers)
        self.error, self.handoff = (
            next((each for each in promises if isinstance(each, kind)), None) for kind in (MaxError, MaxHandoff)
        )
        sample, self.n_rows = rows.sample, len(rows.sample.scores)
        self.is_familiar = np.ones(self.n_rows, bool) if sample.is_familiar is None else sample.is_familiar
        self.cells: dict[str, Cell] = {}  # of the thresholds set so far, by the name of their promise
        self.group_caps: list[int | None] = []
        self.run_lengths = [sample.dependence.design_effect]

    def certificate(self) -> Certificate:
        for promise in self.policy.on_truths:
            self._test_truths(promise)
        certificate = self._test_answers_and_error()
        if self.handoff:
            certificate = self._test_handoff(self.handoff, certificate)
        return certificate if [self.error] == list(self.promises) else self._with_counts(certificate)

    # What the tests share

    def _test(self, promise: Promise, weight: float = 1.0) -> ErrorTest:
        terms, share = self.terms, share_of(promise, self.promises) * weight
        bound = terms.bound if promise is self.error else None
        return ErrorTest(promise.rate, terms.confidence_level, bound, terms.level * share, terms.next_level * share)

    def _refused(
        self, promise: Promise, test: ErrorTest, tally: Tally | None, found: float = math.nan
    ) -> _RefusedError:
        return _RefusedError(Refusal(promise, tally, test.level / self.terms.level, found))

    def _weight(self, promises: Sequence[Promise]) -> float:
        return math.prod(self.cells[each.name].weight for each in promises)

    def _sample(self, members: np.ndarray, scores: np.ndarray, losses: np.ndarray) -> Sample:
        return Sample(scores, losses.astype(np.float64), self.rows.sample.dependence.take(members))

    def _with_runs(self, sample: Sample, members: np.ndarray, losses: np.ndarray) -> Sample:
        """One promise's losses may come in runs though errors as a whole do not."""
        design_effect = max(sample.dependence.design_effect, self.rows.design_effect_of(members, 1.0 * losses))
        self.run_lengths.append(design_effect)
        return sample._replace(dependence=replace(sample.dependence, design_effect=design_effect))

    def _drawn_for_all(self, members: np.ndarray, scores: np.ndarray, test: ErrorTest) -> Sample:
        """For a promise that counts all these rows, of which those with the lowest scores are lost first."""
        ranks = np.argsort(np.argsort(scores, kind="stable"))
        lowest = scores < scores[ranks == int(max(test.rate, _SHARE_TO_SHOW_RUNS) * len(scores))]
        sample = self._with_runs(self._sample(members, scores, np.ones(len(members))), members, lowest)
        sample = sample.with_draw(fewest_rows(test.rate, test.level))
        self.group_caps.append(sample.dependence.group_cap)
        return sample

    def _propose(self, policy: Policy) -> Proposals:
        """Unfamiliar rows get no answer."""
        options = self.rows.options
        columns, scores = policy.propose(options) if options else (np.zeros(self.n_rows, int), self.rows.sample.scores)
        return Proposals(columns, np.where(self.is_familiar, scores, np.inf))

    def _parts(self, proposals: Proposals) -> np.ndarray | None:
        return self.rows.parts_of(proposals.columns if self.rows.options else None) if self.rows.parts_of else None

    def _at_cell_ends(self, promises: Sequence[Promise], end: str) -> Policy:
        policy = self.policy
        for each in promises:
            policy = policy.with_threshold(each, getattr(self.cells[each.name], end))
        return policy

    # Promises on truths

    def _test_truths(self, promise: TruthPromise) -> None:
        """Its losses only grow with its threshold, and no other promise adds to them."""
        policy, options, truths, test = self.policy, self.rows.options, self.rows.truths, self._test(promise)
        assert options
        members = np.flatnonzero((truths == policy.column(promise)) == promise.counts_class)
        if not len(members):
            raise self._refused(promise, test, None)
        can_be_lost = self.is_familiar & (policy.barred_by(promise)[options.own] | policy.changes_answers)
        risks = np.where(can_be_lost, policy.risks(promise, options), np.inf)[members]
        sample = self._drawn_for_all(members, risks, test)
        tally = Tally(sample.scores, sample.losses, sample.dependence, counts_all=True)
        if (n_lost := _most_losses(tally, promise.rate, test.level)) < 0:
            raise self._refused(promise, test, tally)
        threshold = min(float(np.append(tally.scores, 1)[n_lost]), 1) * (1 - _CLEARANCE) - 1e-300
        plans = self.terms.class_plans
        planned = plans.chance_at(promise.code, promise.rate / 2) if plans and promise.counts_class else promise.rate
        self.cells[promise.name] = cell = cell_of(threshold, planned)
        is_last = not (
            self.error or self.handoff or any(promise in self._bearing_on(each) for each in policy.on_answers)
        )
        self.policy = policy.with_threshold(promise, threshold if is_last else min(cell.low, threshold))

    # Promises on answers

    def _bearing_on(self, promise: AnswerPromise) -> list[TruthPromise]:
        """Those whose thresholds have a say in the rows that contend for this one's class."""
        policy = self.policy
        has_rivals = policy.changes_answers and len(policy.on_answers) > 1
        return [each for each in policy.on_truths if has_rivals or policy.barred_by(each)[policy.column(promise)]]

    def _test_answers(self, promise: AnswerPromise, is_usable: np.ndarray, weight: float) -> None:
        policy, options, plans = self.policy, self.rows.options, self.terms.class_plans
        assert options
        assert self.rows.truths is not None
        test, column = self._test(promise, weight * self._weight(self._bearing_on(promise))), policy.column(promise)
        contenders, doubts = policy.contenders(options, *policy.open_answers(options))
        members = np.flatnonzero((contenders == column) & (doubts < np.inf) & is_usable)
        if not len(members):
            raise self._refused(promise, test, None)
        sample = self._sample(members, doubts[members], self.rows.truths[members] != column)
        likely = np.flatnonzero(sample.scores < 0.5)
        sample = self._with_runs(sample, members[likely], sample.losses[likely])
        if plans:
            share = len(members) / self.n_rows
            tested = run_tests(sample, test, plans.reference(promise.code, share), plans.curve(promise.code, share))
        else:
            tested = run_tests(sample, test, is_calibrated=True)
        if not len(tested.passed):
            raise self._refused(promise, test, tested.tally)
        threshold = self._least_needed(promise, tested.passed)
        planned = plans.doubt_at(promise.code, promise.rate / 2) if plans else _last_doubt(promise.rate)
        self.cells[promise.name] = cell_of(threshold, planned)
        self.policy = policy.with_threshold(promise, threshold)
        self.group_caps.append(tested.dependence.group_cap)

    def _least_needed(self, promise: AnswerPromise, passed: np.ndarray) -> float:
        """Any threshold that passed will do. A wider one than spares hand-offs would only add errors."""
        if self.error:
            passed = passed[: max(np.searchsorted(passed, self._doubt_within(self.error), side="right"), 1)]
        column, policy = self.policy.column(promise), self.policy
        barring = [each.threshold or 0 for each in policy.on_truths if each.code == promise.code]
        wanted = max(1 - min(barring, default=0), 0.5) if policy.may_gain[column] else 1.0
        return float(passed[min(int(np.searchsorted(passed, wanted)), len(passed) - 1)])

    def _doubt_within(self, error: Promise) -> float:
        """About the threshold that the promise on all errors would have alone."""
        test = self._test(error)
        tally = test.tally(self.rows.sample)
        sizes = np.unique(np.linspace(1, self.n_rows, 200).astype(int))
        sizes = sizes[tally.p_values(sizes, test.rate) <= test.level / 10]
        return float(tally.scores[sizes[-1] - 1]) if len(sizes) else 0.0

    def _test_answers_and_error(self) -> Certificate:
        """A group that fails its own promise is not accepted at all, so precision is then tested again without it."""
        has_groups = bool(self.policy.on_answers and self.rows.parts_of and not self.rows.are_parts_answers)
        is_usable, weight, closed = self.is_familiar, 1 / math.e if has_groups else 1.0, set[object]()
        while True:
            for promise in self.policy.on_answers:
                self._test_answers(promise, is_usable, weight)
            if not self.error:
                dependence = self.rows.sample.dependence
                return replace(Certificate.unmet(self.terms.confidence_level, self.n_rows, dependence), threshold=0.0)
            certificate = self._test_error(self.error, closed)
            if not has_groups:
                return certificate
            thresholds = certificate.thresholds or {}
            is_open = certificate.limits(self._parts(self._propose(self.policy))) > -math.inf
            if not np.any(is_usable & ~is_open):
                return certificate
            closed = {key for key, threshold in thresholds.items() if threshold == -math.inf}
            is_usable, weight = is_usable & is_open, float(len(thresholds)) ** -len(closed) / math.e

    # The error

    def _test_error(self, promise: Promise, closed: set[object]) -> Certificate:
        policy, terms = self.policy, self.terms
        test = self._test(promise, self._weight([*policy.on_truths, *policy.on_answers]))
        sample, parts = (
            self._error_sample() if self.rows.options else (self.rows.sample, self._parts(self._propose(policy)))
        )
        if not len(sample.scores):
            raise self._refused(promise, test, None)
        if parts is not None:
            found = certify_each(parts, sample, test, is_calibrated=bool(self.rows.options or terms.is_calibrated))
        elif self.rows.options:
            found = certify_sample(sample, test, is_calibrated=True)
        else:
            found = certify_sample(sample, test, terms.reference, terms.curve, terms.is_calibrated and not terms.curve)
        # A threshold must take in every row that a promise on answers has settled.
        least = max((self.cells[each.name].high - 1 for each in policy.on_answers), default=-math.inf)

        def usable(key: object, threshold: float) -> float:
            is_enough = threshold > least and key not in closed
            return -math.inf if not is_enough else max(threshold, 0.0) if self.rows.options else threshold

        thresholds = found.thresholds and {key: usable(key, each) for key, each in found.thresholds.items()}
        found = replace(found, threshold=usable((), found.threshold), thresholds=thresholds)
        if len(self.promises) == 1:  # it says itself why it accepts nothing
            return found
        if max([found.threshold, *(thresholds or {}).values()]) == -math.inf:
            raise _RefusedError(Refusal(promise, reason=None if self.rows.options else found.reason))
        self.group_caps.append(found.group_cap)
        return found

    def _error_sample(self) -> tuple[Sample, np.ndarray | None]:
        """Rows that a threshold could decide either way within its cell count only where they would be wrong."""
        low, high = (self._propose(self._at_cell_ends(self.policy.on_answers, end)) for end in ("low", "high"))
        is_uncertain, truths = low.scores != high.scores, self.rows.truths
        kept = [~is_uncertain | (low.columns != truths), is_uncertain & (high.columns != truths)]
        chosen = [np.flatnonzero(rows & (each.scores < np.inf)) for rows, each in zip(kept, (low, high), strict=True)]

        def joined(value: Callable[[Proposals], np.ndarray | None]) -> np.ndarray:
            return np.concatenate([np.asarray(value(each))[at] for each, at in zip((low, high), chosen, strict=True)])

        scores, losses = joined(lambda each: each.scores), joined(lambda each: each.columns != truths)
        return self._sample(np.concatenate(chosen), scores, losses), joined(self._parts) if self.rows.parts_of else None

    # The hand-offs

    def _test_handoff(self, promise: Promise, certificate: Certificate) -> Certificate:
        """Hand-offs only fall as one threshold rises, so that one is free. The others are rounded down to a cell."""
        policy, rounded = self.policy, list[Promise](self.policy.on_answers)
        # With no promise on the error, the threshold is raised for as many doubtful answers as the workload calls for.
        is_raised = not self.error and (not policy.codes or any(policy.may_gain & np.isnan(policy.answer_limits)))
        if rounded and not (self.error or is_raised):
            rounded.pop()
        weight, lowered = self._weight([*policy.on_truths, *rounded]), certificate
        if self.error and certificate.thresholds:
            lowered, weight_of_parts = _with_parts_rounded(certificate, self.error)
            weight *= weight_of_parts
        test, everyone = self._test(promise, weight), np.arange(self.n_rows)
        proposals = self._propose(self._at_cell_ends(rounded, "low"))
        scores = proposals.scores
        if not is_raised:
            scores = np.where(lowered.within(scores, self._parts(proposals)), 0, np.inf)
        own = np.where(self.is_familiar, self.rows.sample.scores, np.inf)
        drawn = self._drawn_for_all(everyone, -own, self._test(promise))  # alike for every threshold
        tally = Tally(-scores, drawn.losses, drawn.dependence, counts_all=True)
        n_allowed, n_refused = _most_losses(tally, promise.rate, test.level), int(np.sum(scores == np.inf))
        if n_allowed < n_refused or n_refused == self.n_rows:
            raise self._refused(promise, test, tally, n_refused / self.n_rows)
        if not is_raised:
            return certificate
        threshold = float(thresholds_at(np.sort(scores), np.array([self.n_rows - n_allowed]))[0])
        is_needed = not policy.codes or np.sum(scores > 0) > n_allowed
        return replace(certificate, threshold=threshold) if is_needed else certificate

    # The result

    def _with_counts(self, certificate: Certificate) -> Certificate:
        rows, policy, proposals = self.rows, self.policy, self._propose(self.policy)
        parts = self._parts(proposals)
        accepted = certificate.within(proposals.scores, parts)
        losses = rows.sample.losses if rows.options is None else 1.0 * (proposals.columns != rows.truths)
        outcomes, kept = Outcomes(accepted, losses, proposals.columns, rows.truths), []
        for promise in policy.promises:
            as_columns = (
                replace(promise, label=policy.column(promise)) if isinstance(promise, ClassPromise) else promise
            )
            counted, lost = as_columns.count(outcomes)
            if not counted.any():
                raise _RefusedError(Refusal(self.error or promise))
            kept.append(replace(promise, n_rows=int(counted.sum()), n_errors=round(lost[counted].sum())))
        if not accepted.any():
            raise _RefusedError(Refusal(policy.on_truths[0], found=1.0))
        n_independent = Tally(1.0 - accepted, losses, rows.sample.dependence).n_independent[accepted.sum()]
        return replace(
            certificate.with_counts(accepted, losses, parts),
            n_independent=certificate.n_independent if self.error else round(n_independent),
            further_promises=[each for each in kept if not isinstance(each, MaxError)],
            changes_answers=policy.changes_answers,
            group_cap=min(filter(None, self.group_caps), default=None),
            run_length=max(self.run_lengths),
        )


def _last_doubt(rate: float) -> float:
    return min(_LAST_DOUBT_PER_RATE * rate, 0.5)


def _with_parts_rounded(certificate: Certificate, error: Promise) -> tuple[Certificate, float]:
    """With each part's threshold at the low end of its cell, and the weight of all those cells."""
    unit, thresholds, weight = certificate.bound or 1.0, {}, 1.0
    for key, threshold in (certificate.thresholds or {}).items():
        cell = cell_of(threshold / unit, _last_doubt(error.rate / unit))
        # A part that accepts nothing, or all that its rows can have, is common enough to have a weight of its own.
        is_extreme = not 0 < threshold < unit / 2
        thresholds[key] = min(threshold, unit / 2) if is_extreme else cell.low * unit
        weight *= 1 / 5 if is_extreme else cell.weight * 2 / 5
    return replace(certificate, thresholds=thresholds), weight
