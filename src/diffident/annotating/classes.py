"""Telling which class an answer is, if any."""

from collections.abc import Iterable

from diffident.annotating.labeller import Answer, as_reply
from diffident.table.cells import as_answer, as_text, loose_index, loosely
from diffident.table.labels import MAX_CLASSES

_WRAPPING = " \n\"'`*."


class Classes:
    """A list that was given; or without one, any answer that is not blank."""

    def __init__(self, given: Iterable[object] | None) -> None:
        if isinstance(given, str):
            raise ValueError(f"classes={given!r:.60} is one text. Pass a list of classes.")
        by_name = {_name(each): each for each in map(as_reply, () if given is None else given) if _name(each)}
        if given is not None and not 2 <= len(by_name) <= MAX_CLASSES:
            raise ValueError(f"There must be from 2 to {MAX_CLASSES:,} classes, and {len(by_name):,} are given.")
        self.given: list[Answer] | None = list(by_name.values()) or None
        self._exact, self._loose = by_name, loose_index(by_name)

    def of(self, answer: Answer) -> Answer:
        """Letter case, quotes and a full stop are forgiven. A class within a sentence is not: it may follow "not"."""
        if self.given is None:
            return answer if _name(answer) else None
        for name in (_name(answer), _name(answer).strip(_WRAPPING)):
            if name in self._exact:
                return self._exact[name]
            if loosely(name) in self._loose:
                return self.given[self._loose[loosely(name)]]
        return None


def _name(answer: Answer) -> str:
    return as_answer(as_text(answer))
