"""The promises that a user asks for, checked."""

from typing import Any, NamedTuple

import numpy as np

from diffident.confidence.class_chances import unknown_class
from diffident.confidence.measures import Measure
from diffident.guarantee.bounds import check_confidence_level
from diffident.guarantee.certificate import Certificate, check_bound, check_max_error
from diffident.guarantee.promises.base import KINDS, ClassPromise, Promise, promises_of
from diffident.guarantee.promises.error import MaxError
from diffident.table.cells import factorize_texts

PROMISE_PARAMETERS = "max_error", *KINDS


class PromiseRequest(NamedTuple):
    max_error: float | None
    confidence_level: float
    bound: float | None = None
    by: str | int | None = None
    further: tuple[Promise, ...] = ()  # than `max_error`
    classes: np.ndarray | None = None  # of a predictor whose answers may be changed

    @classmethod
    def of(cls, defaults: object = None, **given: object) -> PromiseRequest:
        """Parameters that are not given, or are None, are the attributes of `defaults`."""
        names = *PROMISE_PARAMETERS, "confidence_level", "bound", "by"
        found: dict[str, Any] = {
            name: getattr(defaults, name, None) if given.get(name) is None else given[name] for name in names
        }
        return cls(
            found["max_error"], found["confidence_level"], found["bound"], found["by"], tuple(promises_of(found))
        )

    @property
    def promises(self) -> tuple[Promise, ...]:
        return self.further if self.max_error is None else (MaxError(float(self.max_error)), *self.further)

    @property
    def on_classes(self) -> list[ClassPromise]:
        return [each for each in self.further if isinstance(each, ClassPromise)]

    def losses(self, errors: np.ndarray) -> np.ndarray:
        return errors if self.bound is None else np.minimum(errors, self.bound)

    def check(self, measure: Measure) -> None:
        """That it can be asked of a module with this measure."""
        check_confidence_level(self.confidence_level)
        if self.max_error is None and not self.further:
            raise ValueError(
                "certify needs max_error, here or in the constructor: 0.02 allows 2% errors. "
                f"Or give another promise: {', '.join(KINDS)}."
            )
        if self.on_classes and (measure.error != "failure" or measure.tolerance or measure.per_output or self.bound):
            raise ValueError(f"{self.on_classes[0].parameter} is for one class to a row, that is right or wrong.")
        if self.max_error is None:
            if self.by is not None or self.bound is not None:
                raise ValueError(f"{'bound' if self.by is None else 'by'} describes max_error, so give that too.")
        elif self.bound is not None:
            check_bound(self.max_error, self.bound)
        elif not callable(measure.error) and measure.error != "failure":
            raise ValueError(
                f"The mean {measure.error} error has no upper bound, so it cannot be promised. Give a tolerance: "
                "max_error is then the share of accepted predictions that may miss by more. "
                "Or give a bound, the most that one error can count."
            )
        else:
            check_max_error(self.max_error)

    def check_classes(self, y: np.ndarray) -> None:
        """Before any time is spent on fitting."""
        for promise in self.on_classes:
            if y.size > len(y):
                raise ValueError(
                    f"{promise.parameter} is for one class to a row, and y has several columns. For a promise on "
                    "each, give max_error and module=ConfidenceModule(per_output=True)."
                )
            if not promise.is_class(y).any():
                raise unknown_class(promise, sorted(factorize_texts(y.ravel())[1]))


def is_lenient(terms: Certificate | PromiseRequest | None) -> bool:
    """Whether the gate is, under this promise."""
    return terms is not None and terms.max_error is None
