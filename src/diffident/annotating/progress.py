"""Calls made and calls expected, on standard error."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

_SECONDS_PER_LINE = 10


class CallsProgress:
    """A bar in a terminal, and a line now and then in a log."""

    def __init__(self, bar: progress.Progress) -> None:
        self._bar, self._task = bar, bar.add_task("", total=None)
        self._n_made, self._n_expected, self._due = 0, 0, 0.0

    def made(self, n_calls: int) -> None:
        self._n_made = n_calls
        self._show()

    def expect(self, n_calls: float) -> None:
        self._n_expected = math.ceil(n_calls)
        self._show()

    def _show(self) -> None:
        total = self._n_expected and max(self._n_expected, self._n_made)
        words = f"{self._n_made:,} calls made" + f", about {total:,} expected" * bool(total)
        self._bar.update(self._task, description=words, completed=self._n_made, total=total or None)
        if self._bar.disable and total and time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_PER_LINE
            self._bar.console.print(words)


@contextmanager
def calls_progress(verbose: int) -> Iterator[CallsProgress]:
    console = Console(stderr=True, highlight=False, quiet=not verbose)
    columns = progress.TextColumn("{task.description:<44}"), progress.BarColumn(), progress.TimeElapsedColumn()
    is_shown = bool(verbose) and console.is_terminal
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not is_shown
    ) as bar:
        yield CallsProgress(bar)
