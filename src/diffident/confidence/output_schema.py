"""The kind of a predictor's answers, and which class each column of its scores is for."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from diffident.confidence.predictions import CLASSES, LABELS, NO_PREDICTION, NUMBERS, OPEN, UNSTATED, Predictions
from diffident.confidence.verdicts import are_verdicts
from diffident.core.stored_types import stored
from diffident.table.cells import as_answer, as_text, factorize_texts, is_number
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.kinds import CATEGORY, NUMBER, TEXT, find_kinds
from diffident.table.labels import as_values, is_present
from diffident.table.source import Table, quoted
from diffident.table.vocabulary import MIN_ROWS_AS_TEXT, digest, is_secret

_MOST_CLASSES = 1000
_MOST_SCORES_COMPARED, _MOST_ROWS_COMPARED = 100_000, 3000
_PLAIN_LABEL = str | int
_OTHER = 0  # in place of a digest: the last class, if some labels are too rare or too secret to be stored
_FEWEST_ROWS = 10
_NEARLY_ALWAYS, _RARELY = 0.9, 0.2


def _chosen_names(predictions: Predictions) -> np.ndarray:
    """The names of the scores' columns, unless they are the numbers that pandas gives to unnamed ones."""
    is_default = predictions.score_names == tuple(range(len(predictions.score_names)))
    return np.array(() if is_default else predictions.score_names, object)


@lru_cache(maxsize=4096, typed=True)
def _label_digest(label: str | int) -> int:
    return digest(as_answer(as_text(label)))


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
    def fit(
        cls, y: np.ndarray, predictions: Predictions, classes: ArrayLike | None, wants_numbers: bool
    ) -> OutputSchema:
        prediction = predictions.answers
        columns, y = prediction.reshape(len(prediction), -1), prediction if are_verdicts(y) else y
        n_outputs, n_scores = columns.shape[1], 0 if predictions.scores is None else predictions.scores.shape[1]
        if classes is None and len(names := _chosen_names(predictions)):
            answered = _digests(prediction[is_present(prediction)])[1]
            classes = names if np.isin(answered, _digests(names)[1]).all() else None
        kind = _kind_of(y, columns, classes is not None, n_scores, wants_numbers)
        known = (
            _class_digests(y[is_present(y)], prediction, n_scores, classes)
            if kind == CLASSES
            else np.empty(0, np.int64)
        )
        table = Table(columns)
        kinds = [NUMBER if kind in (NUMBERS, LABELS) else CATEGORY] * n_outputs
        if kind == OPEN:
            kinds = [
                TEXT if found == TEXT else NUMBER if found == NUMBER else CATEGORY
                for found in find_kinds(table, reads_lists=False)
            ]
        schema = cls(kind, n_outputs, n_scores, known, Encoder.fit_encode(table, kinds)[0])
        schema.check(predictions)
        schema.score_names = list(map(str, predictions.score_names))
        if kind == CLASSES and n_scores > 1:
            disorder = schema._disorder(predictions)
            if disorder and classes is None:
                raise ValueError(
                    f"The columns of scores= do not seem to be the classes in sorted order: {disorder}. Give their "
                    "order with classes=, or pass a frame with columns named after the classes. If a lower score "
                    "is surer, negate the scores."
                )
            if disorder:
                _warn_of_order(disorder)
            schema.watches_order = not disorder
        return schema

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Positions among the classes; -1 for a label that is not one."""
        if labels.size == 1 and isinstance(label := labels.item(), _PLAIN_LABEL):
            return np.array([self._positions.get(_label_digest(label), -1)])
        codes, digests = _digests(labels)
        positions: np.ndarray = np.array([self._positions.get(key, -1) for key in digests.tolist()])[codes]
        return positions

    def truth_codes(self, y: np.ndarray) -> np.ndarray:
        """`codes` for the labels given to `fit`, where those that were not stored make one class."""
        codes: np.ndarray = self.codes(y) % len(self.classes)
        return codes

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
            and len(predictions.prediction) >= _FEWEST_ROWS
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
        assert predictions.scores is not None
        step = max(predictions.scores.size // _MOST_SCORES_COMPARED, len(predictions.scores) // _MOST_ROWS_COMPARED) + 1
        answers = predictions.answers.ravel()[::step]
        codes = self.codes(answers)
        for code, column in _misplaced_classes(codes, predictions.scores[::step]).items():
            answer = as_text(answers[np.argmax(codes == code)])[:60]
            return (
                f"where the answer is {answer!r}, the top score is in column {column} and not {code} (counting from 0)"
            )
        return ""


def _warn_of_order(disorder: str) -> None:
    message = f"The columns of scores= do not seem to be in the order of the classes: {disorder}."
    warnings.warn(f"{message} Check their order, or the expected errors will be wrong.", stacklevel=2)


def _kind_of(y: np.ndarray, answers: np.ndarray, has_classes: bool, n_scores: int, wants_numbers: bool) -> str:
    if answers.dtype.kind == "U" and np.all(answers == NO_PREDICTION):
        return UNSTATED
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


def _class_digests(y: np.ndarray, prediction: np.ndarray, n_scores: int, classes: ArrayLike | None) -> np.ndarray:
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


def _misplaced_classes(codes: np.ndarray, scores: np.ndarray) -> dict[int, int]:
    """The answers whose own column rarely has the top score, each with the column that nearly always has.

    Empty unless reordering the columns would explain it all: a predictor with a moved threshold or with costs
    also gives answers that are not its top score, but then two answers share a top column.
    """
    n_classes = scores.shape[1]
    is_scored = (codes >= 0) & (codes < n_classes) & ~np.isnan(scores).any(axis=1)
    codes, scores = codes[is_scored], scores[is_scored]
    is_top = scores == scores.max(axis=1, keepdims=True)
    if np.count_nonzero(~is_top[np.arange(len(codes)), codes]) < _FEWEST_ROWS:
        return {}
    answered, lines, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    n_top, each = np.zeros((len(answered), n_classes)), np.arange(len(answered))
    np.add.at(n_top, lines, is_top)
    is_moved = n_top[each, answered] <= _RARELY * sizes
    columns = np.where(is_moved, n_top.argmax(axis=1), answered)
    is_reordering = 1 < len(answered) == len(set(columns.tolist()))
    n_explained = n_top[each, columns][is_moved].sum()
    if is_reordering and n_explained >= max(_NEARLY_ALWAYS * sizes[is_moved].sum(), _FEWEST_ROWS):
        return dict(zip(answered[is_moved].tolist(), columns[is_moved].tolist(), strict=True))
    return {}
