"""The errors that a module can learn: the four methods of Schmidhuber (1991), or the user's own."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffident.confidence.verdicts import Verdict, are_verdicts
from diffident.table.cells import as_answer, factorize_texts
from diffident.table.labels import as_numbers, as_values
from diffident.table.source import quoted

ERRORS = ("failure", "absolute", "squared", "half_squared")
_MOST_COMPARED = 2000

type ErrorFunction = Callable[[Any, Any], Any]  # of truths and answers: whole arrays, or one row's


@dataclass
class Measure:
    error: str | ErrorFunction
    per_output: bool
    tolerance: float

    def __post_init__(self) -> None:
        if not callable(self.error) and self.error not in ERRORS:
            raise ValueError(f"error={self.error!r} is not a function f(y, prediction) or one of {ERRORS}.")
        if not isinstance(self.tolerance, int | float | np.number) or not 0 <= self.tolerance < math.inf:
            raise ValueError(f"tolerance={self.tolerance!r} must be a finite number, 0 or more.")
        if self.tolerance and self.error != "failure":
            raise ValueError('tolerance says how near a match is no failure, so it needs error="failure".')

    @property
    def is_for_amounts(self) -> bool:
        return not callable(self.error) and (self.error != "failure" or self.tolerance > 0)

    def gives_failures(self, errors: np.ndarray) -> bool:
        """Whether errors are 0 or 1, so that their mean is a probability. A function is judged by `errors`."""
        return self.error == "failure" or (callable(self.error) and bool(np.isin(errors, [0, 1]).all()))

    def __call__(self, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """Errors as rows by outputs, with one column unless `per_output`."""
        if are_verdicts(y):
            if self.per_output or not (callable(self.error) or self.error == "failure"):
                raise ValueError('A verdict says whether a whole answer is right, so it needs error="failure".')
            return np.asarray(y == Verdict.WRONG, np.float64)[:, None]
        if callable(self.error):
            each = _call(self.error, y, prediction)
            return each if self.per_output else each.sum(axis=1, keepdims=True)
        if y.size != prediction.size:
            hint = " Probabilities go in scores=." if prediction.size > y.size and not self.is_for_amounts else ""
            raise ValueError(
                f"y has shape {y.shape} and prediction has shape {prediction.shape}; they must match.{hint}"
            )
        y, prediction = y.reshape(len(y), -1), prediction.reshape(len(y), -1)
        if self.error == "failure" and not self.tolerance:
            wrong = differ(y, prediction)
            _refuse_fractions(y, prediction, wrong)
            return np.asarray(wrong if self.per_output else wrong.any(axis=1, keepdims=True), np.float64)
        return self.of_differences(as_numbers(y, "y") - as_numbers(prediction, "prediction"))

    def check_coding(
        self, y: np.ndarray, prediction: np.ndarray, errors: np.ndarray, classes: ArrayLike | None
    ) -> None:
        """Refuse to learn from answers of which none is a class: a predictor that is always wrong still names one."""
        if self.error != "failure" or self.tolerance or not errors.all() or are_verdicts(y):
            return
        truths, answers = _spellings(y), _spellings(prediction)
        if min(len(truths), len(answers)) < 2 or set(truths) & set(answers):
            return
        if classes is None or not set(truths) & set(_spellings(as_values(classes, "classes"))):
            raise ValueError(
                f"No answer is among the truths, so none can be right: the answers are {quoted(answers, 3)}, and the "
                f"truths {quoted(truths, 3)}. Spell the classes alike in both. For amounts, say how far off is still "
                "right with tolerance=; for open-ended answers, give a function as error=."
            )

    def of_differences(self, differences: np.ndarray) -> np.ndarray:
        each = np.abs(differences) if self.error == "absolute" else differences**2
        total = each if self.per_output else each.sum(axis=1, keepdims=True)
        if self.error == "failure":  # the margin keeps 1.1 - 1.0 within a tolerance of 0.1
            return (np.sqrt(total) > self.tolerance * (1 + 1e-9)).astype(np.float64)
        return total / 2 if self.error == "half_squared" else total


def differ(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Where answers are not the truth. The number 7 and the text "7" agree; no answer is a wrong one."""
    if y.dtype.kind in "biuf" and prediction.dtype.kind in "biuf":
        return np.asarray(y != prediction)
    (y_codes, y_texts), (codes, texts) = factorize_texts(y.ravel()), factorize_texts(prediction.ravel())
    truths, answers = (np.array(list(map(as_answer, some)), dtype=object) for some in (y_texts, texts))
    return np.reshape(truths[y_codes] != answers[codes], y.shape)


def _spellings(labels: np.ndarray) -> list[str]:
    return [as_answer(text) for text in factorize_texts(labels.ravel())[1] if text]


def _refuse_fractions(y: np.ndarray, prediction: np.ndarray, wrong: np.ndarray) -> None:
    """Probabilities or amounts cannot be answers where no truth is a fraction. A stray one is merely wrong."""
    if prediction.dtype.kind in "biu":
        return
    step = len(y) // _MOST_COMPARED + 1
    fractions = _fractions(prediction[::step][wrong[::step]])
    if len(set(fractions)) < 3 or len(fractions) < 0.02 * wrong[::step].size or _fractions(y[::step].ravel()):
        return
    if all(0 < fraction < 1 for fraction in fractions):
        raise ValueError(
            f"The answers, such as {fractions[0]:.6g}, look like probabilities, but the truths are classes. Give the "
            "predicted class as prediction= (--prediction), and the probability as scores= (--score)."
        )
    raise ValueError(
        f"The answers, such as {fractions[0]:.6g}, are fractions and no truth is, so they can never be right. For "
        "classes, give the predicted class as prediction= (--prediction) and these as scores= (--score). For "
        "amounts, say how far off is still right with tolerance= (--task regression, --tolerance)."
    )


def _fractions(values: np.ndarray) -> list[float]:
    """The values that are, or spell, numbers with a fractional part."""
    codes, texts = factorize_texts(values)
    numbers = np.zeros(len(texts))
    for at, text in enumerate(texts):
        with contextlib.suppress(ValueError):
            numbers[at] = float(text)
    is_fraction = np.isfinite(numbers) & (numbers != np.floor(numbers))
    return list(map(float, numbers[codes[is_fraction[codes]]]))


def _call(function: ErrorFunction, y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Call it on whole arrays; a function that only takes one row is then called on each."""
    try:
        errors = np.asarray(function(y, prediction), dtype=np.float64)
    except TypeError, ValueError, AttributeError:
        errors = np.empty(0)
    if errors.shape[:1] != (len(y),):
        errors = np.array([function(*pair) for pair in zip(y, prediction, strict=True)], dtype=np.float64)
    errors = errors.reshape(len(y), -1)
    if not (valid := np.isfinite(errors) & (errors >= 0)).all():
        row = int(valid.all(axis=1).argmin())
        raise ValueError(
            f"The error function gave {errors[row].tolist()} in row {row}; errors are finite and 0 or more."
        )
    return errors
