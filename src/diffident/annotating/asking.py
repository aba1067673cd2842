"""Between the rounds and the labeller: no row is paid for twice, and an outage stops the job."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from diffident.annotating.classes import Classes
from diffident.annotating.journal import Journal
from diffident.annotating.labeller import Answer, Labeller, LabellerError
from diffident.table.source import Table

_FAILURES_IN_AN_OUTAGE = 8  # with no answer between them


class ReplayError(Exception):
    """The rounds ask about other rows than they did before, as they may with another version or processor."""


@dataclass
class Asker:
    labeller: Labeller
    table: Table
    classes: Classes
    journal: Journal
    on_answer: Callable[[int], None]  # is told how many there are
    problem: str | None = None  # of the latest call that failed

    def __post_init__(self) -> None:
        self._lock, self._n_in_a_row, self._is_late = threading.Lock(), 0, False
        self._failures: dict[int, str] = {}
        self._replayed: set[int] = set()

    @property
    def answers(self) -> dict[int, Answer]:
        return self.journal.answers

    @property
    def rows_hash(self) -> str:
        return self.journal.header["rows"]

    def start(self, settings: str, seed: int) -> None:
        self.journal.add(start=settings, seed=seed)
        self._replayed = set()

    def labels(self, rows: np.ndarray) -> list[object]:
        """A class for each row, or None."""
        replay = self.journal.replay
        self._replayed.update(rows.tolist())
        if new := [row for row in rows.tolist() if row not in replay]:
            if replay.keys() - self._replayed:
                raise ReplayError
            # Failures are written only now. Those of an outage then leave no mark, and are asked again on resuming.
            for row, problem in self._ask(list(self._ask(new))).items():
                self.journal.add(row=row, failure=problem)
        return [self.classes.of(replay[row]) for row in rows.tolist()]

    def retry_failures(self) -> None:
        """After the rounds, which never hear of it: they must take the same course on every run."""
        self._is_late = True
        with suppress(LabellerError):
            self._ask(sorted(self.journal.failed))

    def _ask(self, rows: list[int]) -> dict[int, str]:
        """Return the failures."""
        self._failures = {}
        if rows:
            try:
                self.labeller.ask(self.table, np.array(rows), self)
            finally:
                self.journal.sync()
        return dict(sorted(self._failures.items()))

    def answer(self, row: int, answer: Answer) -> None:
        self.journal.add(row=row, answer=answer, **({"is_late": True} if self._is_late else {}))
        self._n_in_a_row = 0
        self.on_answer(len(self.journal.answers))

    def fail(self, row: int, problem: str, *, is_about_row: bool = False) -> None:
        with self._lock:
            self._failures[row] = self.problem = problem
            # A request that is turned down for its content says nothing of the service, once any other was answered.
            self._n_in_a_row += not (is_about_row and self.journal.answers)
            if self._n_in_a_row >= _FAILURES_IN_AN_OUTAGE:
                raise LabellerError(f"{_FAILURES_IN_AN_OUTAGE} calls in a row have failed. The last: {problem}.")

    def withdraw(self, row: int) -> None:
        self.journal.add(row=row, withdrawn=True)
