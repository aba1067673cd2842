"""A judge's verdicts on answers, which stand in for `y` where nobody wrote down the truth."""

from enum import Enum
from typing import Any

import numpy as np

from diffident.table.cells import MISSING_WORDS, CellError, as_answer, factorize_texts, loosely
from diffident.table.labels import as_column


class Verdict(Enum):
    """No class of a user's can be one of these, so an array of them is known wherever it goes."""

    RIGHT = "right"
    WRONG = "wrong"

    def __str__(self) -> str:
        return f"judged {self.value}"


_RIGHT = "1 yes y right correct pass passed ok good accept accepted approved"
_WRONG = "0 no n wrong incorrect fail failed bad reject rejected"
_MEANINGS: dict[str, Verdict | None] = dict.fromkeys(MISSING_WORDS)
_MEANINGS |= dict.fromkeys(_RIGHT.split(), Verdict.RIGHT) | dict.fromkeys(_WRONG.split(), Verdict.WRONG)


def as_verdicts(correct: Any, name: str = "correct") -> np.ndarray:
    """None where a row was not judged."""
    codes, texts = factorize_texts(as_column(correct, name))
    spellings = [loosely(as_answer(text)) for text in texts]
    for code, spelling in enumerate(spellings):
        if spelling not in _MEANINGS:
            advice = "where a verdict is due. Write true or false, 1 or 0, yes or no, or leave it empty."
            raise CellError(name, int(np.argmax(codes == code)), texts[code], advice)
    return np.array([_MEANINGS[spelling] for spelling in spellings], object).take(codes)


def truths_or_verdicts(y: Any, correct: Any) -> Any:
    if correct is not None and y is not None:
        raise ValueError("Both y and correct= are given. Pass the truths as y, or a judge's verdicts as correct=.")
    return y if correct is None else as_verdicts(correct)


def are_verdicts(y: np.ndarray) -> bool:
    return y.dtype == object and isinstance(next((each for each in y.flat if each is not None), None), Verdict)
