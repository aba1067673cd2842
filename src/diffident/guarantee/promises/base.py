"""What every promise is: a limit on a share, with a rule for which rows it counts and which count against it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from diffident.core.stored_types import stored
from diffident.guarantee.bounds import check_fraction
from diffident.table.cells import as_answer, as_text, factorize_texts, is_missing

type ClassLimits = Mapping[object, float] | None


class Outcomes(NamedTuple):
    """What became of some rows."""

    accepted: np.ndarray
    errors: np.ndarray  # NaN where a row has no label
    answers: np.ndarray | None = None
    truths: np.ndarray | None = None


def as_percent(share: float) -> str:
    return f"{100 * share:.10g}%"


@dataclass(frozen=True)
class Promise:
    """A limit on one share of rows. A certificate's own also say what its certifying rows showed."""

    limit: float  # as the user states it
    label: str | int | float | None = None  # the class that it is about, if any
    code: int = -1  # of that class, among the model's
    threshold: float | None = None  # on the chance that an answer counts against it
    n_rows: int = 0  # the certifying rows that it counts
    n_errors: float = 0  # and those that count against it

    parameter: ClassVar[str]  # that asks for it
    example: ClassVar[str]
    weight: ClassVar[float] = 1.0  # for its share of the confidence level, among several promises
    needs_labels: ClassVar[bool] = True
    counted_rows: ClassVar[str]  # in words; "{}" is the class
    lost_rows: ClassVar[str]

    @classmethod
    def of(cls, given: object) -> list[Self]:
        """From the value of its parameter."""
        return [cls(check_fraction(cls.parameter, given, cls.example))]

    @property
    def rate(self) -> float:
        """The most that may count against it."""
        return self.limit

    def limit_at(self, rate: float) -> float:
        return rate

    @property
    def name(self) -> str:
        return self.parameter if self.label is None else f"{self.parameter} for {self.label!r}"

    def __str__(self) -> str:
        return f"{self.parameter} of {as_percent(self.limit)}" + ("" if self.label is None else f" for {self.label!r}")

    @property
    def claim(self) -> str:
        return f"at most {as_percent(self.limit)} of {self.counted} are {self.lost_rows}"

    @property
    def counted(self) -> str:
        return self.counted_rows.format(repr(self.label))

    def count(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        """The rows that it counts, and each row's loss: NaN where that takes a label which the row lacks."""
        raise NotImplementedError

    def may_count(self, outcomes: Outcomes) -> np.ndarray:
        """The rows that it counts for some label of theirs."""
        return self.count(outcomes)[0]

    def at_stake(self, outcomes: Outcomes) -> np.ndarray:
        """Those that count against it for some label."""
        return self.may_count(outcomes)


class ClassPromise(Promise):
    """One for each class that the user names."""

    @classmethod
    def of(cls, given: object) -> list[Self]:
        if not isinstance(given, Mapping):
            raise ValueError(f"{cls.parameter}={given!r} is not a dict from classes to shares. {cls.example}")
        promises = {}
        for key, limit in given.items():
            label = key.item() if isinstance(key, np.generic) else key
            if is_missing(label) or (spelled := as_answer(as_text(label))) in promises:
                raise ValueError(f"{cls.parameter} names the class {label!r} twice, or it is empty. {cls.example}")
            checked = check_fraction(f"{cls.parameter}[{label!r}]", limit, cls.example)
            promises[spelled] = cls(checked, label if isinstance(label, str | int | float) else as_text(label))
        return list(promises.values())

    def is_class(self, values: np.ndarray | None) -> np.ndarray:
        assert values is not None
        (codes, texts), own = factorize_texts(values.ravel()), as_answer(as_text(self.label))
        matches: np.ndarray = np.array([as_answer(text) == own for text in texts], bool)[codes]
        return matches


class AnswerPromise(ClassPromise):
    """On the accepted answers of one class. Its threshold says which rows are accepted as that class."""

    def count(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        return outcomes.accepted & self.is_class(outcomes.answers), outcomes.errors


class TruthPromise(ClassPromise):
    """On the rows with some truth. Where that truth is likelier than its threshold, it bars the answers that lose."""

    counts_class: ClassVar[bool]  # whether it counts the rows that are truly of the class, or those that are not
    weight = 2.0  # its few rows decide most of the hand-offs

    def count(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        if outcomes.truths is None:
            return np.zeros(len(outcomes.errors), bool), outcomes.errors
        losses = np.where(np.isnan(outcomes.errors), np.nan, self.at_stake(outcomes))
        return self.is_class(outcomes.truths) == self.counts_class, losses

    def may_count(self, outcomes: Outcomes) -> np.ndarray:
        return np.ones(len(outcomes.errors), bool)

    def at_stake(self, outcomes: Outcomes) -> np.ndarray:
        at_stake: np.ndarray = outcomes.accepted & (self.is_class(outcomes.answers) != self.counts_class)
        return at_stake


KINDS: dict[str, type[Promise]] = {}  # by parameter


def promise_kind[Kind: type[Promise]](parameter: str) -> Callable[[Kind], Kind]:
    """Let the parameter of that name ask for it, and model files hold it."""

    def register(kind: Kind) -> Kind:
        kind.parameter, KINDS[parameter] = parameter, kind
        return stored(kind.__name__, "limit label code threshold n_rows n_errors")(kind)

    return register


def promises_of(parameters: Mapping[str, object]) -> list[Promise]:
    """Those that these parameters ask for, classes first."""
    asked = [
        promise
        for name, kind in KINDS.items()
        if parameters.get(name) is not None
        for promise in kind.of(parameters[name])
    ]
    return sorted(asked, key=lambda each: (not isinstance(each, AnswerPromise), not isinstance(each, ClassPromise)))
