"""Thresholds for a chain of stages, with promises on all that the chain accepts.

A policy is a threshold for each stage. Policies are ranked on planning rows, from the safest to the
cheapest, and then tested in that order on other rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from diffident.guarantee.bounds import binomial_tail
from diffident.guarantee.candidates import thresholds_at
from diffident.guarantee.promises.base import Outcomes, Promise
from diffident.guarantee.sequence import PLANNED_SHARE

_MOST_THRESHOLDS = 60
_MOST_PREFIXES = 2000
_MOST_POLICIES = 60
_EASY = 5e-4  # a planned p-value this small passes about nineteen times in twenty


@dataclass
class Forecast:
    """Planning rows, as stages by rows. `expected` is infinite where a stage was not asked."""

    expected: np.ndarray
    errors: np.ndarray
    costs: np.ndarray  # of asking each stage about a row, then of a row that all refuse
    answers: Sequence[np.ndarray | None] = ()  # this and the truths only for promises on classes
    truths: np.ndarray | None = None

    def __post_init__(self) -> None:
        n_stages = len(self.expected)
        n_each = min(_MOST_THRESHOLDS, max(int(_MOST_PREFIXES ** (1 / max(n_stages - 1, 1))) - 1, 1))
        self._grids = [_grid(row, n_each) for row in self.expected[:-1]] + [_grid(self.expected[-1], _MOST_THRESHOLDS)]
        self._ranks = [np.searchsorted(*both) for both in zip(self._grids, self.expected, strict=True)]

    def _terms(self, promises: Sequence[Promise], stage: int, is_accepted: bool) -> np.ndarray:
        """What each row adds to the rows that each promise counts, and then to its losses."""
        expected = self.expected[stage]
        # As in a `RiskCoverageCurve`, expected errors steady the real ones.
        errors = np.where(np.isfinite(expected), (expected + self.errors[stage]) / 2, 0)
        answers = self.answers[stage] if self.answers else None
        counts = [
            each.count(Outcomes(np.full(len(errors), is_accepted), errors, answers, self.truths)) for each in promises
        ]
        return np.array([counted for counted, _ in counts] + [counted * losses for counted, losses in counts], float)

    def _outcomes(
        self, gains: np.ndarray, rows: np.ndarray, chosen: list[float], cost: float, sums: np.ndarray
    ) -> Iterator[np.ndarray]:
        """For every way to go on from the thresholds `chosen`: the thresholds, the cost, and the sums of the terms."""
        stage = len(chosen)
        grid, ranks = self._grids[stage], self._ranks[stage][rows]
        added = [np.bincount(ranks, each[rows], len(grid) + 1) for each in gains[stage]]
        sums = sums + np.cumsum(added, axis=1).T[:-1]
        costs = cost + np.where(grid > -np.inf, self.costs[stage] * len(rows), 0)  # a stage may be skipped
        if stage < len(self._grids) - 1:
            for at, threshold in enumerate(grid):
                yield from self._outcomes(gains, rows[ranks > at], [*chosen, threshold], costs[at], sums[at])
            return
        refused = len(rows) - np.cumsum(np.bincount(ranks, minlength=len(grid) + 1))[:-1]
        costs = cost + self.costs[stage] * len(rows) + self.costs[-1] * refused  # the last always answers
        yield np.column_stack([np.tile(chosen, (len(grid), 1)), grid, costs, sums])

    def policies(self, n_rows: float, promises: Sequence[Promise], level: float) -> tuple[np.ndarray, int]:
        """Policies from the safest to the cheapest, and the one at which to start on `n_rows` independent rows."""
        n_stages, n_planning = self.expected.shape
        if_refused = self._terms(promises, 0, False)
        gains = np.array([self._terms(promises, stage, True) - if_refused for stage in range(n_stages)])
        outcomes = np.concatenate(list(self._outcomes(gains, np.arange(n_planning), [], 0.0, if_refused.sum(axis=1))))
        costs, (sizes, losses) = outcomes[:, n_stages], np.split(outcomes[:, n_stages + 1 :].T * n_rows / n_planning, 2)
        tails = [binomial_tail(lost, size, each.rate) for lost, size, each in zip(losses, sizes, promises, strict=True)]
        p_values = np.maximum(np.max(tails, axis=0), _EASY**3)
        order = np.lexsort((costs, p_values))
        cheapest_yet = np.minimum.accumulate(costs[order])
        front = order[np.append(True, np.diff(cheapest_yet) < 0)]
        front = front[: max(np.searchsorted(p_values[front], 0.9), 1)]
        front = front[np.unique(np.linspace(0, len(front) - 1, _MOST_POLICIES).astype(int))]
        start = np.searchsorted(p_values[front], max(_EASY * level / 0.05, p_values[front[0]]), side="right") - 1
        return outcomes[front, :n_stages], int(start)


def _grid(expected: np.ndarray, n_thresholds: int) -> np.ndarray:
    """From refusing every row to accepting every row, with steps that shorten as few rows are left."""
    ordered = np.sort(expected[np.isfinite(expected)])
    shares = 1 - np.linspace(1, 0, n_thresholds + 1)[1:] ** 1.5
    return np.unique(np.append(-math.inf, thresholds_at(ordered, shares * len(ordered))))


def cheapest_to_pass(n_policies: int, start: int, level: float, p_value: Callable[[int], float]) -> int | None:
    """Test on from `start` until a policy fails; if `start` itself does, from the safest with the level left.

    Policies are tested only when reached, since a test may have to pay for answers.
    """
    planned = level * PLANNED_SHARE if start else level
    for first, end, share in [(start, n_policies, planned), (0, start, level - planned)]:
        failed = next((at for at in range(first, end) if p_value(at) > share), end)
        if failed > first:
            return failed - 1
    return None
