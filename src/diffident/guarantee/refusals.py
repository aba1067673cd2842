"""Why several promises cannot all be met, and what could be."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.joint import CertifyingRows, Refusal, Terms, attempt, policy_for
from diffident.guarantee.promises.base import AnswerPromise, ClassPromise, Promise, TruthPromise
from diffident.guarantee.promises.error import MaxError
from diffident.guarantee.sequence import rows_to_show
from diffident.guarantee.wording import listed, percent, rounded

_ROUND_RATES = (
    np.concatenate([[0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5], range(2, 20), range(20, 40, 2), range(40, 100, 5)]) / 100
)
_MOST_EASED = 4


def certify_together(rows: CertifyingRows, promises: Sequence[Promise], terms: Terms) -> Certificate:
    """A certificate for all of the promises, or one that accepts nothing and says why."""
    found = attempt(rows, promises, terms)
    if isinstance(found, Certificate):
        return found
    sample, advisor = rows.sample, _Advisor(rows, promises, terms)
    error = next((each.limit for each in promises if isinstance(each, MaxError)), None)
    return replace(
        Certificate.unmet(terms.confidence_level, len(sample.scores), sample.dependence, error, terms.bound),
        further_promises=[each for each in promises if not isinstance(each, MaxError)],
        reason=" ".join(filter(None, [advisor.why(found), advisor.within_reach(found)])),
    )


class _Advisor:
    def __init__(self, rows: CertifyingRows, promises: Sequence[Promise], terms: Terms) -> None:
        """Its advice is for the next look, which has less of the level."""
        self.rows, self.promises, self.terms = rows, list(promises), terms
        self.next_terms, self.n_rows = terms._replace(level=terms.next_level), len(rows.sample.scores)

    def _named(self, promise: Promise) -> str:
        has_bound = isinstance(promise, MaxError) and self.terms.bound
        return f"{promise.name} of {promise.limit:,.3g}" if has_bound else str(promise)

    def why(self, refusal: Refusal) -> str:
        promise, rows = refusal.promise, f"{self.n_rows:,} certifying rows"
        lead = f"The {self._named(promise)} cannot be met"
        if refusal.reason:
            return f"{lead}. {refusal.reason}"
        if refusal.found == 1:
            return f"{lead} unless every row is handed off."
        if isinstance(promise, ClassPromise):
            return f"{lead}: {self._rows_wanted(promise, refusal)}"
        if isinstance(promise, MaxError):
            return f"{lead} beside the other promises, on {rows}."
        if not refusal.found:
            needed = fewest_rows(promise.rate, self.terms.next_level * refusal.share)
            return f"{lead}: it takes at least {needed:,} independent rows, and there are {rows}."
        cause = "the other promises call for" if len(self.promises) > 1 else "rows that are unfamiliar come to"
        margin = ", which is too close to the limit to be sure" if refusal.found <= promise.rate else ""
        return f"{lead}: {cause} {percent(refusal.found)} of the {rows}{margin}."

    def _rows_wanted(self, promise: ClassPromise, refusal: Refusal) -> str:
        tally, level, label = refusal.tally, self.terms.next_level * refusal.share, repr(promise.label)
        column = policy_for(self.promises, False).column(promise)
        is_others = isinstance(promise, TruthPromise) and not promise.counts_class
        n_class = int(np.sum((self.rows.truths == column) != is_others))
        such = f"rows {'not ' * is_others}of class {label}"
        found = f"{n_class:,} of the {self.n_rows:,} certifying rows are {such.removeprefix('rows ')}"
        if tally is None:
            return f"{found}, and none is answered so." if n_class else f"{found}. Certify on rows that have some."
        n_tested, n_worth = len(tally.scores), float(tally.n_independent[-1])
        needed: float | None = fewest_rows(promise.rate, level) * n_tested / max(n_worth, 1)
        if n_worth < 0.9 * n_tested:
            found += f", and related rows count as {percent(n_worth / n_tested)} of their number"
        if isinstance(promise, AnswerPromise):
            sizes = np.unique(np.geomspace(1, n_tested, 200).astype(int))
            size = int(sizes[tally.upper_bounds(sizes, level).argmin()])
            error = tally.error(size)
            found += f". Of its {size:,} surest answers {label}, {percent(1 - error)} are right"
            enough = rows_to_show(error, promise.rate, level)
            needed = enough and enough * n_class / max(tally.n_independent[size], 1)
        if not needed or not n_class:
            return f"{found}, so more rows to certify on are unlikely to help."
        needed = max(math.ceil(needed), n_class + 1)
        sample = rounded(1.05 * needed * self.n_rows / n_class)
        return (
            f"{found}. It takes about {needed:,} {such}, which is {needed - n_class:,} more: "
            f"certify on a fresh random sample of about {sample} labelled rows."
        )

    def _eased(
        self, promises: list[Promise], name: str, will_do: Callable[[Certificate | Refusal], bool]
    ) -> list[Promise] | None:
        """The same promises, with the one of that name eased as little as will do."""
        promise = next(each for each in promises if each.name == name)
        rates = _ROUND_RATES * ((self.terms.bound or 1) if isinstance(promise, MaxError) else 1)
        rates, best = rates[rates > promise.rate * 1.001], None
        while len(rates):
            middle = len(rates) // 2
            eased = replace(promise, limit=promise.limit_at(float(rates[middle])))
            tried = [eased if each is promise else each for each in promises]
            if will_do(attempt(self.rows, tried, self.next_terms)):
                rates, best = rates[:middle], tried
            else:
                rates = rates[middle + 1 :]
        return best

    def _nearest(self, refusal: Refusal) -> list[Promise] | None:
        """Ease whichever binds, until none does."""
        promises, found = self.promises, attempt(self.rows, self.promises, self.next_terms)
        found = found if isinstance(found, Refusal) else refusal
        for _ in range(_MOST_EASED):
            name = found.promise.name
            eased = self._eased(promises, name, lambda each: not _is_about(each, name))  # noqa: B023
            if eased is None:
                return None
            promises, found = eased, attempt(self.rows, eased, self.next_terms)
            if isinstance(found, Certificate):
                return promises
        return None

    def within_reach(self, refusal: Refusal) -> str:
        if refusal.reason:
            return ""
        ways = [self._nearest(refusal)]
        if not isinstance(refusal.promise, ClassPromise):  # it binds only beside the others, so one of those may give
            others = [each.name for each in self.promises if each.name != refusal.promise.name][:_MOST_EASED]
            ways += [self._eased(self.promises, name, lambda each: isinstance(each, Certificate)) for name in others]
        changes = [listed([self._named(each) for each in way if each not in self.promises]) for way in ways if way]
        rest = ", with the rest as they are" * (len(self.promises) > 1)
        return f"Within reach{rest}: {'; or '.join(changes)}." if changes else ""


def _is_about(found: Certificate | Refusal, name: str) -> bool:
    return isinstance(found, Refusal) and found.promise.name == name
