"""What a predictor said about some rows, in the forms that evidence reads."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from diffident.confidence.score_order import FEWEST_ROWS, misplaced_classes
from diffident.core.stored_types import stored
from diffident.table.cells import as_answer, as_text, factorize_texts, is_number
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.kinds import CATEGORY, NUMBER, TEXT, find_kinds
from diffident.table.labels import as_numbers, as_values, is_present
from diffident.table.source import Table, quoted
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, digest, is_secret

# What the predictor's answers are.
CLASSES, LABELS, NUMBERS, OPEN = "classes", "labels", "numbers", "open"
_MOST_CLASSES = 1000
_MOST_SCORES_COMPARED = 100_000
_PLAIN_LABEL = str | int
_OTHER = 0  # in place of a digest: the last class, if some labels are too rare or too secret to be stored


class Predictions(NamedTuple):
    """A predictor's answers and scores, as checked arrays."""

    prediction: np.ndarray | None
    scores: np.ndarray | None  # rows by columns
    score_names: tuple[Any, ...] = ()  # if they came as a frame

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
        predictions, scores, _ = zip(*(part.in_order_of(names) for part in parts), strict=True)
        return cls(np.concatenate(predictions), None if scores[0] is None else np.concatenate(scores), names)

    def in_order_of(self, names: tuple[Any, ...]) -> Predictions:
        """With the scores in the order of `names`, if those are the names of their columns."""
        if self.scores is None or names == self.score_names or set(names) != set(self.score_names):
            return self
        return Predictions(self.prediction, self.scores[:, list(map(self.score_names.index, names))], names)

    def take(self, rows: np.ndarray | slice) -> Predictions:
        prediction, scores = (None if values is None else values[rows] for values in (self.prediction, self.scores))
        return Predictions(prediction, scores, self.score_names)


def _column_names(values: Any) -> tuple[Any, ...]:
    frame = nw.from_native(values, eager_only=True, pass_through=True)
    return tuple(frame.columns) if isinstance(frame, nw.DataFrame) and len(frame.columns) > 1 else ()


def _chosen_names(predictions: Predictions) -> np.ndarray:
    """The names of the scores' columns, unless they are the numbers that pandas gives to unnamed ones."""
    is_default = predictions.score_names == tuple(range(len(predictions.score_names)))
    return np.array(() if is_default else predictions.score_names, object)


@lru_cache(maxsize=4096, typed=True)
def _label_digest(label: str | int) -> int:
    return digest(as_answer(as_text(label)))


def as_rows(X: Any, prediction: Any) -> Any:
    """A log with no inputs is a table with one constant column; a flat run of numbers is one column too."""
    if isinstance(X, np.ndarray | list) and len(X) and is_number(X[0]):
        return np.reshape(X, (-1, 1))
    return np.zeros((len(prediction), 1)) if X is None and prediction is not None else X


def _digests(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and a digest for each distinct label, so that no label is stored as text."""
    if labels.dtype.kind in "iu":  # their digests are cached under the numbers, which spares spelling them
        numbers, codes = np.unique(labels.ravel(), return_inverse=True)
        distinct = numbers.tolist()
    else:
        codes, distinct = factorize_texts(labels.ravel())
    return codes, np.array([_label_digest(label) for label in distinct], np.int64)


@stored("OutputSchema", "kind n_outputs n_scores classes encoder score_names watches_order")
@dataclass
class OutputSchema:
    """The kind of a predictor's answers, and how to read them."""

    kind: str
    n_outputs: int
    n_scores: int
    classes: np.ndarray  # digests; the first `n_scores` own the columns of per-class scores
    encoder: Encoder  # of the answers as columns of a table
    score_names: list[str] = field(default_factory=list)  # if the scores came as a frame
    watches_order: bool = False  # whether the scores' columns agreed with the answers in `fit`

    @classmethod
    def fit(cls, y: np.ndarray, predictions: Predictions, classes: Any, wants_numbers: bool) -> OutputSchema:
        prediction = predictions.prediction
        assert prediction is not None
        columns = prediction.reshape(len(prediction), -1)
        n_outputs, n_scores = columns.shape[1], 0 if predictions.scores is None else predictions.scores.shape[1]
        if classes is None and len(names := _chosen_names(predictions)):
            answered = _digests(prediction[is_present(prediction)])[1]
            classes = names if np.isin(answered, _digests(names)[1]).all() else None
        kind = _kind_of(y, columns, classes is not None, n_scores, wants_numbers)
        known = _class_digests(y, prediction, n_scores, classes) if kind == CLASSES else np.empty(0, np.int64)
        table = Table(columns)
        kinds = [NUMBER if kind in (NUMBERS, LABELS) else CATEGORY] * n_outputs
        if kind == OPEN:
            kinds = [
                TEXT if found == TEXT else NUMBER if found == NUMBER else CATEGORY
                for found in find_kinds(table, reads_lists=False)
            ]
        answers = cls(kind, n_outputs, n_scores, known, Encoder.fit_encode(table, kinds)[0])
        answers.check(predictions)
        answers.score_names = list(map(str, predictions.score_names))
        if kind == CLASSES and n_scores > 1:
            disorder = answers._disorder(predictions)
            if disorder and classes is None:
                raise ValueError(
                    f"The columns of scores= do not seem to be the classes in sorted order: {disorder}. Give their "
                    "order with classes=, or pass a frame with columns named after the classes. If a lower score "
                    "is surer, negate the scores."
                )
            if disorder:
                _warn_of_order(disorder)
            answers.watches_order = not disorder
        return answers

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Positions among the classes; -1 for a label that is not one."""
        if labels.size == 1 and isinstance(label := labels.item(), _PLAIN_LABEL):
            return np.array([self._positions.get(_label_digest(label), -1)])
        codes, digests = _digests(labels)
        return np.array([self._positions.get(key, -1) for key in digests.tolist()])[codes]

    def truth_codes(self, y: np.ndarray) -> np.ndarray:
        """`codes` for the labels given to `fit`, where those that were not stored make one class."""
        return self.codes(y) % len(self.classes)

    def encoded(self, prediction: np.ndarray) -> Inputs:
        """The answers as inputs. One class at a time is the usual case in a service, so those are remembered."""
        key = repr(prediction.item()) if self.kind == CLASSES and prediction.size == 1 else None
        if (inputs := self._encoded_classes.get(key)) is None:
            inputs = self.encoder.encode(Table(prediction.reshape(len(prediction), -1)))
            if key and len(self._encoded_classes) < _MOST_CLASSES and self.codes(prediction)[0] >= 0:
                self._encoded_classes[key] = inputs
        return inputs

    @cached_property
    def _encoded_classes(self) -> dict[str | None, Inputs]:
        return {}

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {key: at for at, key in enumerate(self.classes.tolist())}

    def check(self, predictions: Predictions) -> None:
        if predictions.prediction is None:
            raise ValueError('prediction= is needed: with learner="auto", the module weighs the answer too.')
        if predictions.prediction.size != self.n_outputs * len(predictions.prediction):
            raise ValueError(
                f"prediction has shape {predictions.prediction.shape}; in fit it had {self.n_outputs} per row."
            )
        n_scores = 0 if predictions.scores is None else predictions.scores.shape[1]
        if self.n_scores and n_scores != self.n_scores:
            raise ValueError(f"scores= has {n_scores} columns, but the module was fitted with {self.n_scores}.")
        if predictions.score_names and self.n_scores:
            self._check_names(predictions)
        if (
            self.watches_order
            and len(predictions.prediction) >= FEWEST_ROWS
            and (disorder := self._disorder(predictions))
        ):
            _warn_of_order(disorder)  # not refused: one may ask what other answers would have risked

    def _check_names(self, predictions: Predictions) -> None:
        if (names := list(map(str, predictions.score_names))) == self.score_names:
            return
        if sorted(names) == sorted(self.score_names):
            raise ValueError(
                "The columns of scores= are in another order than in fit. "
                f"Put them in this one: {quoted(self.score_names, 30)}."
            )
        if self.kind == CLASSES and len(chosen := _chosen_names(predictions)):
            codes = self.codes(chosen)
            if sorted(codes) == list(range(self.n_scores)) != codes.tolist():
                in_order = [predictions.score_names[at] for at in np.argsort(codes)]
                raise ValueError(
                    "The columns of scores= are named after the classes, but the module reads them in another "
                    f"order. Put them in this one: {quoted(in_order, 30)}."
                )

    def _disorder(self, predictions: Predictions) -> str:
        """In words, how the scores' columns plainly disagree with the answers; empty if they do not."""
        assert predictions.prediction is not None
        assert predictions.scores is not None
        step = predictions.scores.size // _MOST_SCORES_COMPARED + 1
        answers = predictions.prediction.ravel()[::step]
        codes = self.codes(answers)
        for code, column in misplaced_classes(codes, predictions.scores[::step]).items():
            answer = as_text(answers[np.argmax(codes == code)])[:60]
            return (
                f"where the answer is {answer!r}, the top score is in column {column} and not {code} (counting from 0)"
            )
        return ""


def _warn_of_order(disorder: str) -> None:
    message = f"The columns of scores= do not seem to be in the order of the classes: {disorder}."
    warnings.warn(f"{message} Check their order, or the expected errors will be wrong.", stacklevel=2)


def _kind_of(y: np.ndarray, answers: np.ndarray, has_classes: bool, n_scores: int, wants_numbers: bool) -> str:
    if y.size != answers.size:
        return OPEN
    sample = np.concatenate([y.ravel()[:2000].astype(object), answers.ravel()[:2000].astype(object)])
    numeric = all(map(is_number, sample))
    if answers.shape[1] > 1 and numeric and not wants_numbers and np.isin(np.append(y, answers), [0, 1]).all():
        return LABELS
    if wants_numbers:
        return NUMBERS
    if answers.shape[1] == 1:
        n_distinct = len(factorize_texts(y.ravel())[1])
        whole = not numeric or all(value != value or float(value).is_integer() for value in sample)
        if (
            has_classes
            or n_distinct == n_scores > 1
            or (whole and n_distinct <= min(_MOST_CLASSES, max(len(y) / 4, 10)))
        ):
            return CLASSES
    return NUMBERS if numeric and all(value == value for value in sample) else OPEN


def _digests_in_order(labels: np.ndarray) -> list[int]:
    codes, digests = _digests(labels)
    return list(dict.fromkeys(digests[codes].tolist()))


def _class_digests(y: np.ndarray, prediction: np.ndarray, n_scores: int, classes: Any) -> np.ndarray:
    """The scores' classes in their order, then the other labels in `y` that may be stored, then one for the rest."""
    if classes is None and n_scores > 1:
        seen = sorted(
            {*y.ravel().tolist(), *prediction[is_present(prediction)].ravel().tolist()},
            key=lambda c: (isinstance(c, str), c if is_number(c) else str(c)),
        )
        is_index = all(is_number(label) and label in range(n_scores) for label in seen)
        if len(seen) != n_scores and not is_index:
            raise ValueError(
                f"scores has {n_scores} columns, and the rows show {len(seen)} classes. "
                "Say which class each column is for with classes=, such as classes=model.classes_."
            )
        classes = list(range(n_scores)) if is_index else seen
    given = [] if classes is None else _digests_in_order(as_values(classes, "classes"))
    if n_scores > 1 and len(given) != n_scores:
        raise ValueError(f"scores has {n_scores} columns, but classes= names {len(given)} distinct classes.")
    codes, texts = factorize_texts(y.ravel())
    others = [
        key if (key := _label_digest(text)) in given or (n_rows >= MIN_ROWS_AS_TEXT and not is_secret(text)) else _OTHER
        for text, n_rows in zip(texts, np.bincount(codes).tolist(), strict=True)
    ]
    return np.array(sorted(dict.fromkeys(given + others), key=_OTHER.__eq__), np.int64)


@dataclass
class EvidenceInput:
    """Encoded rows with what was said about them. Each form is computed when first asked for."""

    inputs: Inputs
    strangeness: np.ndarray  # the measures of `Novelty`
    predictions: Predictions
    answers: OutputSchema
    sureness: np.ndarray | None = None  # a few columns from the predictor's scores, set once they are read

    def __post_init__(self) -> None:
        assert self.predictions.prediction is not None
        if self.answers.kind == CLASSES:
            self.codes = self.answers.codes(self.predictions.prediction)

    @cached_property
    def numbers(self) -> np.ndarray:
        assert self.predictions.prediction is not None
        return as_numbers(self.predictions.prediction, "prediction").reshape(self.inputs.n_rows, -1)

    @cached_property
    def told(self) -> Inputs:
        """The inputs, then the answer and the sureness."""
        assert self.predictions.prediction is not None
        answer = self.answers.encoded(self.predictions.prediction)
        sureness = [] if self.sureness is None else [self.sureness / 3]
        dense = np.concatenate([self.inputs.dense, answer.dense, *sureness], axis=1, dtype=np.float32)
        blocks = [part.matrix for part in (self.inputs, answer) if part.sparse_width]
        return Inputs.of(dense, sparse.hstack(blocks, format="csr") if blocks else None)
