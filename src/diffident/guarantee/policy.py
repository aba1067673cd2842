"""Which class a row is accepted as, under promises on classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffident.guarantee.promises.base import AnswerPromise, Promise, TruthPromise

LEAST_DOUBT = 1e-300


class Options(NamedTuple):
    """The answers that each row could get: a column for each class with a promise, then one for another class."""

    chances: np.ndarray  # that each is the truth; 0 where there is no such answer
    own: np.ndarray  # the column of the predictor's answer


class Proposals(NamedTuple):
    """An answer for each row, and a score to compare with a certificate's threshold.

    The score is the chance that the answer is wrong. It is that less 1 where the promises on classes have settled the
    row, so that any threshold accepts it; and infinite where they leave no answer.
    """

    columns: np.ndarray
    scores: np.ndarray


def doubts_of(scores: np.ndarray) -> np.ndarray:
    """The chance that each proposed answer is wrong."""
    doubts: np.ndarray = scores + (scores < 0)
    return doubts


@dataclass(frozen=True)
class Policy:
    """A promise on truths bars answers, and then a promise on answers takes the surest rows for its class."""

    promises: tuple[Promise, ...]
    changes_answers: bool  # whether a row may be accepted as another class than the predictor's
    limits_all: bool  # whether the threshold applies to every answer that no promise on answers has taken

    @cached_property
    def codes(self) -> list[int]:
        """Of the classes of the columns, but for the last."""
        return sorted({each.code for each in self.promises if each.code >= 0})

    @cached_property
    def on_answers(self) -> list[AnswerPromise]:
        return [each for each in self.promises if isinstance(each, AnswerPromise)]

    @cached_property
    def on_truths(self) -> list[TruthPromise]:
        return [each for each in self.promises if isinstance(each, TruthPromise)]

    def column(self, promise: Promise) -> int:
        return self.codes.index(promise.code)

    def with_threshold(self, promise: Promise, threshold: float) -> Policy:
        changed = [replace(each, threshold=threshold) if each.name == promise.name else each for each in self.promises]
        return replace(self, promises=tuple(changed))

    def barred_by(self, promise: TruthPromise) -> np.ndarray:
        """For each column, whether that answer counts against the promise."""
        barred: np.ndarray = (np.arange(len(self.codes) + 1) == self.column(promise)) != promise.counts_class
        return barred

    def risks(self, promise: TruthPromise, options: Options) -> np.ndarray:
        """The chance that each row is one that the promise counts."""
        chances = options.chances[:, self.column(promise)]
        return chances if promise.counts_class else 1 - chances

    @cached_property
    def swaps(self) -> np.ndarray:
        """For each pair of columns: whether a promise counts a row of the first that is accepted as the second."""
        swaps = np.zeros((len(self.codes) + 1,) * 2, bool)
        for barred in map(self.barred_by, self.on_truths):
            swaps |= ~barred[:, None] & barred & self.changes_answers
        return swaps

    @cached_property
    def answer_limits(self) -> np.ndarray:
        """For each column, the most doubt with which it is accepted; NaN if it has no promise on its answers."""
        limits = np.full(len(self.codes) + 1, np.nan)
        for each in self.on_answers:
            limits[self.column(each)] = -np.inf if each.threshold is None else each.threshold
        return limits

    @cached_property
    def may_gain(self) -> np.ndarray:
        """For each column, whether it may take rows from the predictor's answer: so if a promise counts its misses."""
        gains: np.ndarray = self.swaps.any(axis=1)
        return gains

    @cached_property
    def sure_limits(self) -> np.ndarray:
        """For each column: the doubt below which the predictor's answer stands, however the others share it."""
        taken_from = 1 - np.max(self.answer_limits, where=self.may_gain & ~np.isnan(self.answer_limits), initial=0.5)
        limits: np.ndarray = np.fmin(self.answer_limits, taken_from)
        for each in self.on_truths:
            limits = np.minimum(limits, np.where(self.barred_by(each), each.threshold or 0, 1))
        return np.asarray(limits * (1 - 1e-9) - 1e-15)  # clear of rounding

    @cached_property
    def sure_offsets(self) -> np.ndarray:
        """For each column: such an answer's doubt less its score."""
        return np.where(self.limits_all & np.isnan(self.answer_limits), 0.0, 1.0)

    def open_answers(self, options: Options) -> tuple[np.ndarray, np.ndarray]:
        """Rows by columns: those that are not barred, and those that are the predictor's own."""
        is_own = options.own[:, None] == np.arange(len(self.codes) + 1)
        is_open = is_own | (options.chances > 0) if self.changes_answers else is_own
        for each in self.on_truths:
            assert each.threshold is not None
            is_open = is_open & ~((self.risks(each, options) > each.threshold)[:, None] & self.barred_by(each))
        return is_open, is_own

    def contenders(self, options: Options, is_open: np.ndarray, is_own: np.ndarray) -> Proposals:
        """Each row's likeliest class among those with a promise on their answers. Their thresholds have no say."""
        return _likeliest(options.chances, is_open & ~np.isnan(self.answer_limits) & (is_own | self.may_gain))

    def propose(self, options: Options) -> Proposals:
        is_open, is_own = self.open_answers(options)
        is_free = is_open & np.isnan(self.answer_limits)
        keeps_own, is_barred = (is_free & is_own).any(axis=1), ~(is_open & is_own).any(axis=1)
        # An answer that is merely not sure enough is swapped only where a promise counts what that loses.
        allowed = np.where(keeps_own[:, None], is_own, is_free & (is_barred[:, None] | self.swaps[options.own]))
        columns, scores = _likeliest(options.chances, allowed)
        if not self.limits_all:
            scores = scores - ~is_barred
        if not self.on_answers:
            return Proposals(columns, scores)
        contenders, doubts = self.contenders(options, is_open, is_own)
        is_taken = doubts <= self.answer_limits[contenders]
        return Proposals(np.where(is_taken, contenders, columns), np.where(is_taken, doubts - 1, scores))


def _likeliest(chances: np.ndarray, allowed: np.ndarray) -> Proposals:
    chances = np.where(allowed, chances, -np.inf)
    return Proposals(chances.argmax(axis=1), np.maximum(1 - chances.max(axis=1), LEAST_DOUBT))
