"""One plain phrase for each row that is handed off. Each says only what the model checked on that row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from diffident.confidence.alternatives import Alternatives
from diffident.confidence.certifying import PREDICTION, parts_by
from diffident.confidence.class_chances import Choices
from diffident.confidence.predictions import DetailedDecisions, Predictions
from diffident.confidence.support import BLANK, FAR_FROM_CLASS, NO_ANSWER, UNLIKE_ALL
from diffident.confidence.unfamiliar_wording import odd_cells, one_line, shortened, unlike_all
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.wording import percent
from diffident.monitor.rules import in_words, rows_meeting
from diffident.table.cells import as_text, factorize_texts
from diffident.table.source import Table

if TYPE_CHECKING:
    from diffident.confidence.module import ConfidenceModule

_CLOSE = 0.25  # the runner-up's chance over the answer's
_MAIN_SHARE = 0.5  # of the chance of error, that a class must have to be named
_OFTEN = 0.2  # a lesser chance of error is mentioned only where there is nothing else to say


def reasons_for(
    module: ConfidenceModule | None,
    certificate: Certificate,
    table: Table,
    decided: DetailedDecisions,
    classes: np.ndarray | None = None,
) -> np.ndarray:
    """Empty where accepted. `classes` name those that the module may not store; it is absent for a function's stage."""
    assert decided.accept is not None
    reasons, rows = np.full(table.n_rows, "", object), np.flatnonzero(~decided.accept)
    is_unanswered = decided.causes[rows] == NO_ANSWER
    reasons[rows[is_unanswered]], rows = "no answer, or one that is not a known class", rows[~is_unanswered]
    if module is None:
        reasons[rows] = "no stage accepts it"
    elif len(rows):
        given = table.take(rows), decided.predictions.take(rows), decided.expected_error.ravel()[rows]
        reasons[rows] = _HandOffs(module, certificate, *given, decided.causes[rows], classes).reasons()
    return reasons


def _for_each(values: np.ndarray, phrase: Callable[..., str]) -> np.ndarray:
    """Each distinct phrase is built once."""
    distinct, places = np.unique(values, return_inverse=True)
    phrases: np.ndarray = np.array(list(map(phrase, distinct.tolist())), object)[places]
    return phrases


def _to_two_digits(values: np.ndarray, phrase: Callable[[float], str]) -> np.ndarray:
    unit = 10.0 ** (np.floor(np.log10(np.maximum(values, 1e-30))) - 1)
    return _for_each(np.rint(values / unit) * unit, phrase)


def _chance(chance: float) -> str:
    return f"{percent(min(chance, 0.99)).replace('.0%', '%')} chance"


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    has_first = first != ""
    phrases, has_both = np.where(has_first, first, second), has_first & (second != "")
    phrases[has_both] += "; " + second[has_both]
    return phrases


@dataclass
class _HandOffs:
    """Each private method gives a phrase for every row, which is "" where it has nothing to say."""

    module: ConfidenceModule
    certificate: Certificate
    table: Table
    predictions: Predictions
    expected: np.ndarray
    causes: np.ndarray
    classes: np.ndarray | None

    def reasons(self) -> np.ndarray:
        """A cell that stopped a row at the gate is its whole reason. Otherwise each clear finding is told."""
        phrases = _joined(self._without_promise(), self._unfamiliar())
        is_open = (self.causes < 0) | (self.causes == FAR_FROM_CLASS) | (phrases == "")
        if not is_open.any():
            return phrases
        (close_call, runner_up), (often_wrong, more_often_wrong) = self._rivals(), self._weak_spots()
        is_doubtful = (phrases == "") | (self.expected >= _OFTEN)
        at_stake = self._at_stake()
        phrases[is_open], is_doubtful = _joined(phrases, at_stake)[is_open], is_doubtful & (at_stake == "")
        rival = np.where((close_call == "") & is_doubtful, runner_up, close_call)
        phrases[is_open] = _joined(_joined(phrases, rival), often_wrong)[is_open]
        phrases = np.where(phrases == "", more_often_wrong, phrases)
        is_open = phrases == ""
        phrases[is_open] = self._unsure(self.expected[is_open])
        return phrases

    def _nothing(self) -> np.ndarray:
        return np.full(self.table.n_rows, "", object)

    def _unfamiliar(self) -> np.ndarray:
        phrases = odd_cells(self.module.error_model_, self.table)
        phrases[self.causes == BLANK] = "all its numbers are zero or missing"
        if len(rows := np.flatnonzero((self.causes == UNLIKE_ALL) & (phrases == ""))):
            phrases[rows] = unlike_all(self.module.error_model_, self.table.take(rows))
        if len(rows := np.flatnonzero((self.causes == FAR_FROM_CLASS) & (phrases == ""))):
            codes, answers = factorize_texts(self.predictions.answers.ravel()[rows])
            phrases[rows] = _for_each(codes, lambda at: f"unlike the usual rows of class {shortened(answers[at])}")
        is_unfamiliar = phrases != ""
        phrases[is_unfamiliar] = "unfamiliar: " + phrases[is_unfamiliar]
        return phrases

    def _without_promise(self) -> np.ndarray:
        """Where no row is accepted, however sure: anywhere, or of one class or group."""
        phrases, by = self._nothing(), self.certificate.by
        if not self.certificate.n_accepted:
            phrases[:] = "no promise: the model accepts no row"
        elif by is not None and self.certificate is self.module.certificate_:  # a cascade's is by stage
            sure = DetailedDecisions(self.predictions, np.zeros(len(phrases)), np.full(len(phrases), -1))
            accept = self.module.with_acceptance(self.table, sure).accept
            assert accept is not None
            codes, parts = factorize_texts(parts_by(by, self.table, self.predictions.prediction)[~accept])
            name = "the answer" if by == PREDICTION else shortened(self.table.name(self.table.position(by)))
            phrases[~accept] = _for_each(
                codes, lambda at: f"no promise where {name} is {shortened(parts[at]) or 'missing'}"
            )
        return phrases

    def _at_stake(self) -> np.ndarray:
        """Where a class whose misses are limited is too likely for the answer to be accepted."""
        phrases, policy, sets = self._nothing(), self.certificate.policy, self.module.set_model_
        if policy and policy.on_truths and sets:
            judged = DetailedDecisions(self.predictions, self.expected, self.causes)
            options = Choices.of(sets.alternatives, judged, policy.codes).options
            for promise in policy.on_truths:
                risks = policy.risks(promise, options)
                if promise.counts_class and promise.threshold is not None:
                    is_barred = (risks > promise.threshold) & policy.barred_by(promise)[options.own]
                    lead = f"may be {self._class_names[promise.code]}: "
                    phrases[is_barred] = lead + _to_two_digits(risks[is_barred], _chance)
        return phrases

    def _weak_spots(self) -> tuple[np.ndarray, np.ndarray]:
        """Of those with many errors, and of the milder ones."""
        grave, mild, layout = self._nothing(), self._nothing(), self.module.layout_
        for spot in reversed(self.module.weak_spots_):
            phrases, lead = (grave, "often wrong") if spot.error >= _OFTEN else (mild, "more often wrong")
            if not self.module.is_probability_:
                phrases, lead = grave, "larger errors"
            conditions = spot.conditions(layout)
            phrases[rows_meeting(self.table, layout, conditions)] = f"{lead} where {one_line(in_words(conditions))}"
        return grave, mild

    def _unsure(self, expected: np.ndarray) -> np.ndarray:
        if not self.module.is_probability_:
            return _to_two_digits(expected, lambda size: f"unsure: its expected error is {size:,.12g}")
        mistake = f"missing by more than {self.module.tolerance:,.12g}" if self.module.tolerance else "a wrong answer"
        return _to_two_digits(expected, lambda chance: f"unsure: {_chance(chance)} of {mistake}")

    def _rivals(self) -> tuple[np.ndarray, np.ndarray]:
        """Of close calls, and of rows whose answer is likely to be one certain other class if it is wrong."""
        close, main, sets = self._nothing(), self._nothing(), self.module.set_model_
        if sets is None or len(sets.alternatives.labels) < 2:
            return close, main
        alternatives = sets.alternatives
        if alternatives.score_reader and self.predictions.scores is None:  # a cascade keeps no scores
            return close, main
        answers = alternatives.schema.codes(self.predictions.answers)
        for rows in alternatives.chunks(np.flatnonzero(answers >= 0)):
            rivals, is_close, is_main = self._runners_up(alternatives, rows, answers[rows])
            pairs = answers[rows] * len(self._class_names) + rivals
            close[rows[is_close]] = self._naming("close call: {} or {}", pairs[is_close])
            main[rows[is_main]] = self._naming("unsure: {}, or else {}", pairs[is_main])
        return close, main

    def _naming(self, form: str, pairs: np.ndarray) -> np.ndarray:
        names = self._class_names
        return _for_each(pairs, lambda pair: form.format(names[pair // len(names)], names[pair % len(names)]))

    def _runners_up(
        self, alternatives: Alternatives, rows: np.ndarray, answers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's likeliest other class, whether that is close to the answer, and whether it is worth naming."""
        predictions, each, reader = self.predictions.take(rows), np.arange(len(rows)), alternatives.score_reader
        shares = alternatives.shares(predictions, answers)
        rivals = shares.argmax(axis=1)
        share, expected = shares[each, rivals], self.expected[rows]
        odds = expected * share / np.maximum(1 - expected, 1e-9)
        if reader and reader.is_probability and (scores := predictions.scores) is not None:
            odds = scores[each, rivals] / np.maximum(scores[each, answers], 1e-9)
        elif not reader:  # with no scores, nothing shows that the predictor hesitated
            odds = np.zeros(len(rows))
        return rivals, (odds >= _CLOSE) & (odds <= 1 / _CLOSE), (share >= _MAIN_SHARE) & (shares.shape[1] > 2)

    @cached_property
    def _class_names(self) -> list[str]:
        assert self.module.set_model_
        labels = self.module.set_model_.alternatives.labels if self.classes is None else self.classes.tolist()
        return [
            f"the class at position {at}" if each is None else shortened(as_text(each))
            for at, each in enumerate(labels)
        ]
