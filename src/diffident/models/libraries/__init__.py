"""Running the models of other libraries, one library to a file. A library is imported only for a model of its own."""

import importlib
import pkgutil
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np


class Meaning(Enum):
    """Of a model's outputs. With classes, one column is for the second of two."""

    ANSWERS = auto()
    PROBABILITIES = auto()
    LOGITS = auto()  # if the task has classes; otherwise amounts
    SCORES = auto()  # the same, on no known scale
    AMOUNTS = auto()


class Outputs(NamedTuple):
    meaning: Meaning
    values: np.ndarray
    scores: np.ndarray | None = None  # beside answers


class Runner:
    """A library overrides what differs for its models."""

    batch_size: int | None = None  # None for all rows at once
    classes: np.ndarray | None = None  # as far as the model names or counts them
    gives_amounts = False
    gives_scores = True  # unless it gives amounts

    def __init__(self, model: Any, classes: np.ndarray | None) -> None:
        """`classes` are those that the user named."""
        self.model = model

    def run(self, X: Any) -> Outputs:
        raise NotImplementedError

    @staticmethod
    def needs_wrapping(model: Any) -> bool:
        """False for one that answers as a scikit-learn estimator does."""
        return True

    @staticmethod
    def state(model: Any) -> object:
        """Plain values, from the library's public methods, that change with the model and survive storing it."""
        raise NotImplementedError


_RUNNERS: dict[tuple[str, str], type[Runner]] = {}


def runs[Class: type[Runner]](library: str, class_name: str) -> Callable[[Class], Class]:
    """Register a runner for a library's class and its subclasses."""

    def register(runner: Class) -> Class:
        _RUNNERS[library, class_name] = runner
        return runner

    return register


def public_name(cls: type) -> tuple[str, str]:
    return str(cls.__module__).partition(".")[0], cls.__name__


def runner_for(model: object) -> type[Runner] | None:
    return next((_RUNNERS[name] for base in type(model).__mro__ if (name := public_name(base)) in _RUNNERS), None)


for _library in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_library.name}")
