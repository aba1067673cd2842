"""Labelling a whole set of rows under a promise: learn while that saves calls, then check the guesses at random."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffident.guarantee.bounds import upper_bound
from diffident.guarantee.missed_errors import Check, Plan, cheapest_plan
from diffident.models.rounds.learning import UNANSWERED, UNASKED, Outlook, Rounds

_FIRST_SHARE = 0.9  # of the level; each later check gets half of what is left
_FEWEST_TO_DRAW = 10  # with fewer calls left, a draw would too often overrun them


class Outcome(NamedTuple):
    outlook: Outlook  # of every row that had no label when the check began
    most_wrong: int  # of all copies of those rows, counting the ones that got no answer
    drawn: np.ndarray


@dataclass
class Certifier:
    """Asks until at most `allowed` copies can have a wrong guess or no answer, but for a chance of `level`."""

    rounds: Rounds
    allowed: int
    level: float
    max_calls: float
    on_forecast: Callable[[float], None]  # is told how many calls are still to come

    def run(self) -> Outcome:
        """Some row must have a label already."""
        share, left = _FIRST_SHARE, 1.0
        while True:
            check = Check.at(share * self.level)
            self._learn(check)
            if outcome := self._check(check):
                return outcome
            left -= share
            share = left / 2

    @property
    def _calls_left(self) -> float:
        return max(self.max_calls - self.rounds.n_calls, 0)

    def _copies(self, state: int) -> int:
        return int(self.rounds.sizes[self.rounds.labels == state].sum())

    def _learn(self, check: Check) -> None:
        """Until more learning would cost more calls than it saves or, on a budget, would loosen the bound."""
        rounds = self.rounds
        while True:
            outlook, n_rows = rounds.fit(), rounds.round_size
            if not rounds.can_learn or n_rows >= min(self._calls_left, len(rounds.unasked)):
                return
            # Early forecasts are too unsure to stop on, and late fits are slow.
            price = 0.8 + rounds.n_labelled / 10_000
            plan = self._plan(check, outlook, 0)
            costs = [(plan.most_missed, plan.calls, plan.calls)]
            while n_rows < min(self._calls_left, len(rounds.unasked)) and (len(costs) < 3 or costs[-1] < costs[-2]):
                plan = self._plan(check, rounds.after_more(outlook, n_rows), n_rows)
                costs.append((plan.most_missed, plan.calls + price * n_rows, plan.calls + n_rows))
                n_rows *= 3
            if min(costs) == costs[0]:
                return
            self.on_forecast(min(costs)[2])
            rounds.teach(outlook, rounds.round_size)

    def _plan(self, check: Check, outlook: Outlook, n_spent: int) -> Plan:
        sizes, allowed = self.rounds.sizes[outlook.rows], self._allowed_to_miss(np.empty(0, int))
        return cheapest_plan(check, outlook.risks, sizes, allowed, self._calls_left - n_spent, outlook.scale)

    def _check(self, check: Check) -> Outcome | None:
        """Fix the guesses, and draw until they pass. None if they prove so poor that it pays to learn again."""
        rounds = self.rounds
        outlook = rounds.outlook(np.flatnonzero(rounds.labels < 0))
        rows, guesses, sizes = outlook.rows, outlook.guesses, rounds.sizes[outlook.rows]
        most_missed, drawn, patience = math.inf, np.empty(0, int), 0.0
        while True:
            left, allowed = np.flatnonzero(rounds.labels[rows] == UNASKED), self._allowed_to_miss(drawn)
            most_missed = min(most_missed, sizes[left].sum())
            if most_missed <= allowed or not self._calls_left:
                return Outcome(outlook, int(most_missed) + self._copies(UNANSWERED), drawn)
            n_to_come, stake, chances = self._next_round(check, outlook.risks[left], sizes[left], allowed)
            patience = patience or 2 * n_to_come + rounds.n_calls / 2 + 2 * rounds.round_size
            if n_to_come > patience and rounds.can_learn:
                return None
            self.on_forecast(n_to_come)
            is_drawn = rounds.rng.random(len(left)) < chances
            new, chances = left[is_drawn], chances[is_drawn]
            rounds.labels[rows[new]] = UNANSWERED  # as those stay for which the budget has no call
            rounds.ask(rows[new[: int(min(self._calls_left, len(new)))]])
            drawn, labels = np.append(drawn, rows[new]), rounds.labels[rows[new]]
            is_wrong = labels != guesses.first[new]
            check = check.after(stake, sizes[new][is_wrong], chances[is_wrong])
            most_missed = max(min(most_missed - sizes[new][is_wrong].sum(), check.most_missed), 0)
            rounds.risk_model.note(guesses.log_odds[new], is_wrong)
            outlook = outlook._replace(risks=rounds.risk_model.risks(guesses.log_odds))

    def _next_round(
        self, check: Check, risks: np.ndarray, sizes: np.ndarray, allowed: int
    ) -> tuple[float, float, np.ndarray]:
        """The calls expected in all, then this round's stake and chances."""
        plan = cheapest_plan(check, risks, sizes, allowed, self._calls_left)
        # So many rows may be left whatever they are. For a poor model or a short table, that is the cheaper way.
        order, chances = np.lexsort((risks, sizes)), np.zeros(len(risks))
        others = order[np.cumsum(sizes[order]) > allowed]
        if len(others) <= plan.calls or (len(others) <= self._calls_left and plan.most_missed > allowed):
            chances[others] = 1
        elif self._calls_left < _FEWEST_TO_DRAW:
            chances[np.argsort(-risks * sizes, kind="stable")[: int(self._calls_left)]] = 1
        else:
            # Half at a time, so that the rest can follow what that half shows.
            share = np.clip(self.rounds.fewest_per_round / plan.calls, 0.5, max(1.25, _FEWEST_TO_DRAW / plan.calls))
            return plan.calls, *plan.part(min(share, self._calls_left / 2 / plan.calls), sizes)
        return float(chances.sum()), 0.0, chances

    def _allowed_to_miss(self, drawn: np.ndarray) -> int:
        """Rows with no answer count as wrong. If they alone must break the promise, `allowed` grows by them."""
        n_unanswered, n_unasked = self._copies(UNANSWERED), self._copies(UNASKED)
        drawn = np.append(drawn, self.rounds.sampled)
        n_answered = np.count_nonzero(self.rounds.labels[drawn] >= 0)
        least_rate = 1 - float(upper_bound(n_answered, len(drawn), 0.01))
        if n_unanswered + least_rate * n_unasked > self.allowed:
            most_rate = float(upper_bound(len(drawn) - n_answered, len(drawn), 0.05)) if len(drawn) else 0
            self.allowed += n_unanswered + int(most_rate * n_unasked)
        return self.allowed - n_unanswered
