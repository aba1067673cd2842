"""From a module's expected errors to short lists of classes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from diffident.confidence.alternatives import Alternatives
from diffident.confidence.dependence import fresh_rows, order_design_effect
from diffident.confidence.error_model import ErrorModel
from diffident.confidence.measures import Measure
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import DetailedDecisions, HeldOutResults, Predictions
from diffident.confidence.verdicts import are_verdicts
from diffident.core.arguments import check_choice
from diffident.core.stored_types import stored
from diffident.guarantee.sets import ALWAYS_LISTED, NO_CLASS, cutoffs, cutoffs_at, nonconformity
from diffident.table.labelled import Labelled

BY_CLASS, BY_ACCEPT = "class", "accept"
_NO_PROMISE = 'Sets by "accept" need a promise that was certified on rows with their true classes. Give a max_error.'


@stored("SetModel", "alternatives overall by_class by_accept")
@dataclass
class SetModel:
    """A set has the answer, and each class whose share of the expected error is large enough.

    The arrays are rows of `cutoffs`, or None until there were rows to set them on.
    """

    alternatives: Alternatives
    overall: np.ndarray | None = None
    by_class: np.ndarray | None = None
    by_accept: np.ndarray | None = None  # of rows handed off, then of those accepted

    @classmethod
    def fit(
        cls, errors: ErrorModel, measure: Measure, held_out: HeldOutResults, classes: ArrayLike | None
    ) -> SetModel | None:
        """With cut-offs that are set on the cross-fitted rows. None unless errors are wrong classes."""
        rows, predictions, schema = held_out.rows, held_out.predictions, errors.learner.output_schema
        if measure.error != "failure" or measure.is_for_amounts:
            return None
        if schema is None and classes is not None:
            schema = OutputSchema.fit(rows.y, predictions, classes, False)
        if not schema or not (alternatives := Alternatives.fit(schema, rows.y, predictions, classes)):
            return None
        if held_out.expected is None:
            return cls(alternatives)
        return cls(alternatives)._conformalized(rows, predictions, held_out.expected, are_learned=True)

    def conformalized_on_fresh(
        self, rows: Labelled, decided: DetailedDecisions, seen_keys: np.ndarray, unknown: np.ndarray | None
    ) -> SetModel:
        """With cut-offs from those of the rows that nothing was fitted on. The `unknown` ones count as missed."""
        is_unknown, fresh = np.zeros(rows.n_rows, bool), fresh_rows(rows, seen_keys)
        if unknown is not None:
            is_unknown[unknown] = True
        used = np.arange(rows.n_rows) if fresh is None else np.flatnonzero(fresh | is_unknown)
        given = rows.take(used), decided.predictions.take(used), decided.expected_error.ravel()[used]
        return self._conformalized(
            *given, None if decided.accept is None else decided.accept.ravel()[used], is_unknown[used]
        )

    def _conformalized(
        self,
        rows: Labelled,
        predictions: Predictions,
        expected: np.ndarray,
        accepted: np.ndarray | None = None,
        is_unknown: np.ndarray | bool = False,
        are_learned: bool = False,
    ) -> SetModel:
        if are_verdicts(rows.y):  # which do not say what the right class is
            return replace(self, by_accept=None)
        schema = self.alternatives.schema
        answers, truths = schema.codes(predictions.answers), np.where(is_unknown, -1, schema.codes(rows.y))
        of_truth = np.where(truths < 0, NO_CLASS, ALWAYS_LISTED)
        for some in self.alternatives.chunks(np.flatnonzero((truths >= 0) & (answers != truths))):
            learned = truths[some] if are_learned else None
            scores = self._scores(predictions.take(some), answers[some], expected[some], learned)
            of_truth[some] = scores[np.arange(len(some)), truths[some]]
        design_effect = order_design_effect(rows, expected, 1.0 * (of_truth > ALWAYS_LISTED))

        def for_each(parts: np.ndarray, n_parts: int) -> np.ndarray:
            order = np.argsort(parts, kind="stable")
            members = np.split(order, np.searchsorted(parts[order], np.arange(n_parts + 1)))[1:-1]
            return np.array(
                [cutoffs(of_truth[at], rows.weights[at], _n_independent(rows, at) / design_effect) for at in members]
            )

        overall, by_class = for_each(np.zeros(rows.n_rows), 1), for_each(truths, len(schema.classes))
        return SetModel(self.alternatives, overall, by_class, None if accepted is None else for_each(1 * accepted, 2))

    def sets(self, decided: DetailedDecisions, coverage: float, by: str | None) -> np.ndarray:
        """Rows by classes."""
        return self.ranks(decided, coverage, by) < NO_CLASS

    def ranks(self, decided: DetailedDecisions, coverage: float, by: str | None) -> np.ndarray:
        """Rows by classes: lower for a likelier class, and `NO_CLASS` for one that is not in the set."""
        predictions, expected, schema = decided.predictions, decided.expected_error.ravel(), self.alternatives.schema
        schema.check(predictions)
        limits, answers = self._cutoffs(coverage, by), schema.codes(predictions.answers)
        parts = np.zeros(len(answers), np.intp)
        if by == BY_ACCEPT:
            if decided.accept is None:
                raise ValueError(_NO_PROMISE)
            parts += decided.accept.ravel()
        ranks = np.where(answers[:, None] == np.arange(limits.shape[1]), np.uint8(ALWAYS_LISTED), np.uint8(NO_CLASS))
        # No other class has more than the whole expected error, which settles most rows.
        is_open = (nonconformity(expected) <= limits.max(axis=1)[parts]) | (answers < 0)
        for some in self.alternatives.chunks(np.flatnonzero(is_open)):
            scores = self._scores(predictions.take(some), answers[some], expected[some])
            ranks[some] = np.where(scores <= limits[parts[some]], scores, NO_CLASS)
        return ranks

    def _cutoffs(self, coverage: float, by: str | None) -> np.ndarray:
        """A column for each class. With by="accept" there is a row for each decision, and otherwise one."""
        if by is not None:
            check_choice("by", by, (BY_CLASS, BY_ACCEPT))
        if self.overall is None or self.by_class is None:
            raise ValueError(
                "Sets need held-out rows with their true classes, which verdicts and scikit-learn learners do not "
                "give. Call conformalize on fresh labelled rows first."
            )
        if by == BY_CLASS:
            return cutoffs_at(self.by_class, coverage)[None]
        if (table := self.by_accept if by else self.overall) is None:
            raise ValueError(_NO_PROMISE)
        return np.repeat(cutoffs_at(table, coverage)[:, None], len(self.by_class), axis=1)

    def _scores(
        self, predictions: Predictions, answers: np.ndarray, expected: np.ndarray, learned: np.ndarray | None = None
    ) -> np.ndarray:
        """Where there is no answer, the likeliest class takes its place, so that no set is empty."""
        shares, has_answer = self.alternatives.shares(predictions, answers, learned), answers >= 0
        scores = nonconformity(shares * np.where(has_answer, expected, 1)[:, None])
        scores[np.arange(len(scores)), np.where(has_answer, answers, shares.argmax(axis=1))] = ALWAYS_LISTED
        return scores


def _n_independent(rows: Labelled, some: np.ndarray) -> float:
    """Kish's effective size, in which a set of related rows is one row with all their weight."""
    weights = rows.weights[some]
    if rows.units is not None:
        weights = np.bincount(rows.units[some], weights)
    return float(weights.sum() ** 2 / (weights @ weights)) if len(some) else 0.0
