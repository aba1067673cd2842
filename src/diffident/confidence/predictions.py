"""What a predictor said about some rows, and what is then decided about them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

import narwhals.stable.v2 as nw
import numpy as np

from diffident.table.cells import is_number
from diffident.table.labelled import Labelled
from diffident.table.labels import as_values
from diffident.table.source import Table

# What the predictor's answers are.
CLASSES, LABELS, NUMBERS, OPEN, UNSTATED = "classes", "labels", "numbers", "open", "unstated"
NO_PREDICTION = "(not given)"  # each answer of a judged log that has none


class Predictions(NamedTuple):
    """A predictor's answers and scores, as checked arrays."""

    prediction: np.ndarray | None
    scores: np.ndarray | None  # rows by columns
    score_names: tuple[object, ...] = ()  # if they came as a frame
    distances: np.ndarray | None = None  # of an embedding from the class answered; NaN for a row that has none

    @classmethod
    def of(cls, prediction: Any, scores: Any, n_rows: int) -> Predictions:
        names = _column_names(scores)
        outputs = _column_names(prediction) if names else ()
        if prediction is not None:
            prediction = as_values(prediction, "prediction", n_rows)
        if scores is not None:
            try:
                scores = as_values(scores, "scores", n_rows).astype(np.float64).reshape(n_rows, -1)
            except TypeError as error:
                raise ValueError(f"scores must be numbers: {error}.") from None
        return cls(prediction, scores, names).in_order_of(outputs)

    @classmethod
    def join(cls, parts: list[Predictions]) -> Predictions:
        names = parts[0].score_names
        predictions, scores, _, distances = zip(*(part.in_order_of(names) for part in parts), strict=True)
        joined = [None if each[0] is None else np.concatenate(each) for each in (scores, distances)]
        return cls(np.concatenate(predictions), joined[0], names, joined[1])

    @property
    def answers(self) -> np.ndarray:
        """`prediction`, where it cannot be done without."""
        if self.prediction is None:
            raise ValueError("prediction= is needed: pass the predictor's answers for these rows.")
        return self.prediction

    def embedding_distances(self) -> np.ndarray:
        if self.distances is None:
            raise ValueError("This module reads its predictor's text encoder, so it works only within its wrapper.")
        return self.distances

    def unstated(self, n_rows: int) -> Predictions:
        """For a judged log with no answers. Of several scores, that of the answer is taken to be the top one."""
        scores = None if self.scores is None else self.scores.max(axis=1, keepdims=True)
        return Predictions(np.full(n_rows, NO_PREDICTION), scores)

    def in_order_of(self, names: tuple[object, ...]) -> Predictions:
        """With the scores in the order of `names`, if those are the names of their columns."""
        if self.scores is None or names == self.score_names or set(names) != set(self.score_names):
            return self
        return self._replace(scores=self.scores[:, list(map(self.score_names.index, names))], score_names=names)

    def take(self, rows: np.ndarray | slice) -> Predictions:
        prediction, scores = (None if values is None else values[rows] for values in (self.prediction, self.scores))
        return Predictions(
            prediction, scores, self.score_names, None if self.distances is None else self.distances[rows]
        )


def _column_names(values: Any) -> tuple[object, ...]:
    frame = nw.from_native(values, eager_only=True, pass_through=True)
    return tuple(frame.columns) if isinstance(frame, nw.DataFrame) and len(frame.columns) > 1 else ()


class LogColumns(TypedDict):
    """Where a file keeps another system's answers."""

    prediction: str | None
    score: str | None
    is_numeric: bool
    has_verdicts: bool  # in place of truths


def read_log(X: Any, prediction: Any, scores: Any) -> tuple[Table, Predictions]:
    """Rows with the answers that came with them. A log with no inputs is a table with one constant column."""
    if isinstance(X, np.ndarray | list) and len(X) and is_number(X[0]):
        X = np.reshape(X, (-1, 1))
    given = scores if prediction is None else prediction
    table = Table.of(np.zeros((len(given), 1)) if X is None and given is not None else X)
    return table, Predictions.of(prediction, scores, table.n_rows)


@dataclass(slots=True)
class DetailedDecisions:
    """All that a model says about some rows."""

    predictions: Predictions
    expected_error: np.ndarray  # NaN without a module
    causes: np.ndarray  # why each row is unfamiliar, as a position in `CAUSES`; -1 if it is not
    accept: np.ndarray | None = None  # None without a certificate; rows by outputs, with a promise for each
    stage: np.ndarray | None = None  # of a cascade, by name
    own_prediction: np.ndarray | None = None  # the predictor's, if a promise has changed any answer

    @property
    def as_certified(self) -> np.ndarray:
        """The expected errors, with columns only if there are several."""
        expected = self.expected_error
        return expected.ravel() if expected.size == len(expected) else expected

    def by_row(self) -> DetailedDecisions:
        """With a promise for each output: a row is accepted if all are, and has the gravest error of the others."""
        if self.accept is None or self.accept.ndim == 1:
            return self
        accept = self.accept.all(axis=1)
        expected = self.expected_error.max(axis=1, where=~self.accept | accept[:, None], initial=0)
        return replace(self, expected_error=expected, accept=accept)


@dataclass
class HeldOutResults:
    """Rows that the predictor had not seen, with their expected and real errors."""

    rows: Labelled
    predictions: Predictions
    expected: np.ndarray | None
    errors: np.ndarray
    accepted: np.ndarray | None = None
