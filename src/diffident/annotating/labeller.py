"""What every labeller is, and the plainest one: a Python function."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from narwhals.dependencies import is_into_dataframe

from diffident.table.cells import is_missing, is_number
from diffident.table.labels import as_column
from diffident.table.source import Table

type Answer = str | int | float | bool | None  # None where the labeller would not or could not tell

_ROWS_PER_CALL = 100


class Replies(Protocol):
    """Takes what a labeller says of a row, from any thread, and has it on disk before it returns."""

    @property
    def answers(self) -> Mapping[int, Answer]: ...
    @property
    def rows_hash(self) -> str: ...
    def answer(self, row: int, answer: Answer) -> None: ...
    def fail(self, row: int, problem: str, *, is_about_row: bool = False) -> None: ...
    def withdraw(self, row: int) -> None: ...


class LabellerError(OSError):
    """The labeller is out of order, so that asking on would be in vain."""


class Labeller:
    fewest_per_round = 25
    needs_classes = False

    @property
    def identity(self) -> object:
        """What, besides the rows, decides the answers. A journal holds only its hash."""
        return None

    def prepare(self, table: Table, classes: list[Answer] | None, replies: Replies) -> None:
        """Called once, before anything is asked."""

    def ask(self, table: Table, rows: np.ndarray, replies: Replies) -> None:
        """Give `replies` an answer or a failure for each of these rows of `table`, as soon as it is there."""
        raise NotImplementedError


def as_reply(value: object) -> Answer:
    """A label in a type that JSON keeps."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | int):
        return value
    if is_missing(value):
        return None
    if is_number(value) and (number := float(value)).is_integer():  # type: ignore[arg-type]
        return number
    raise ValueError(
        f"The labeller gave {value!r:.60}, which is no class. A label is a text, a whole number or a truth value, "
        "or None for no answer."
    )


def records(table: Table) -> Iterator[dict[str, object]]:
    """Each row as names and values, with None for a gap."""
    if table.is_sparse:
        raise ValueError("This labeller reads rows as JSON, which a sparse matrix has no names for. Pass a function.")
    names = [table.name(at) for at in range(table.n_columns)]
    if table.frame is None:
        rows = zip(*(table.values(at).tolist() for at in range(table.n_columns)), strict=True)
    else:
        rows = Table(table.as_given()).frame.iter_rows()  # type: ignore[union-attr,assignment]
    for cells in rows:
        values = (cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell for cell in cells)
        yield {name: None if is_missing(value) else value for name, value in zip(names, values, strict=True)}


@dataclass
class Function(Labeller):
    function: Callable[[Any], Iterable[object]]

    def ask(self, table: Table, rows: np.ndarray, replies: Replies) -> None:
        for start in range(0, len(rows), _ROWS_PER_CALL):
            some = rows[start : start + _ROWS_PER_CALL]
            labels = self.function(table.take(some).as_given())
            if isinstance(labels, str | Mapping) or not isinstance(labels, Iterable):
                raise ValueError(f"The labeller must return a label for each row, and returned {labels!r:.60}.")
            if isinstance(labels, np.ndarray) or is_into_dataframe(labels):
                labels = as_column(labels, "The labeller's result")
            if isinstance(labels, Sized) and len(labels) != len(some):
                raise ValueError(f"The labeller got {len(some)} rows and returned {len(labels)} labels.")
            answer_in_order(some.tolist(), labels, replies)


def answer_in_order(rows: list[int], labels: Iterable[object], replies: Replies) -> None:
    """Labels are kept as they come. If they end too soon or too late, any may be another row's, so none stands."""
    n_labels = 0
    for n_labels, label in enumerate(labels, 1):
        if n_labels > len(rows):
            break
        replies.answer(rows[n_labels - 1], as_reply(label))
    if n_labels != len(rows):
        for row in rows[:n_labels]:
            replies.withdraw(row)
        given = "more" if n_labels > len(rows) else n_labels
        raise ValueError(
            f"The labeller got {len(rows)} rows and gave {given} labels, so they cannot be matched. "
            "It must give one for each row, in order."
        )
