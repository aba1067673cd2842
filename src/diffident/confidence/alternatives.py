"""Which class is the right one, if a predictor's answer is not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, Predictions
from diffident.confidence.scores import ScoreReader
from diffident.confidence.verdicts import are_verdicts
from diffident.core.stored_types import stored
from diffident.differential.calibration import fit_softmax_weights
from diffident.table.cells import as_text, factorize, is_number
from diffident.table.labels import as_values, is_present
from diffident.table.vocabulary import is_secret

_CELLS_AT_ONCE = 300_000
_FEWEST_ERRORS = 30  # to fit a temperature to
_FEWEST_OF_PAIR, _MOST_PAIRS = 2, 2000
_PRIOR_ERRORS = 4.0  # of each answer, spread evenly over the classes


@stored("Alternatives", "output_schema=schema labels score_reader inverse_temperature confusions")
@dataclass
class Alternatives:
    """It goes by the scores where each class has one, and otherwise by how that answer was wrong before."""

    schema: OutputSchema  # its classes are the columns of every result here
    labels: list[object]  # None for one that may not be stored
    score_reader: ScoreReader | None
    inverse_temperature: float
    confusions: np.ndarray  # lines of an answer, a truth, and the number of rows with both

    @classmethod
    def fit(
        cls, schema: OutputSchema, y: np.ndarray, predictions: Predictions, classes: ArrayLike | None
    ) -> Alternatives | None:
        """None unless the answers are classes."""
        if schema.kind != CLASSES:
            return None
        schema, labels = _listed_classes(schema, y, predictions, classes)
        if not labels:
            return None
        scores = predictions.scores if schema.n_scores > 1 else None
        found = cls(schema, labels, None if scores is None else ScoreReader.fit(scores, False), 1.0, _count_pairs())
        if are_verdicts(y):
            return found
        answers, truths = schema.codes(predictions.answers), schema.codes(y)
        wrong = np.flatnonzero((answers != truths) & (answers >= 0) & (truths >= 0))
        if scores is None:
            found.confusions = _count_pairs(answers[wrong], truths[wrong])
        elif len(wrong) >= _FEWEST_ERRORS and len(labels) > 2:
            some = wrong[:: len(wrong) // max(_CELLS_AT_ONCE // len(labels), 10 * _FEWEST_ERRORS) + 1]
            logs = found._log_scores(predictions.take(some), answers[some])
            others = logs[np.arange(len(labels)) != answers[some, None]].reshape(1, len(some), -1)
            among_others = truths[some] - (truths[some] > answers[some])
            found.inverse_temperature = float(
                fit_softmax_weights(others, among_others, np.ones(len(some)), np.ones(1))[0]
            )
        return found

    def chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Few enough at a time that a number for each row and class takes little memory."""
        step = _CELLS_AT_ONCE // len(self.labels) + 1
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def _log_scores(self, predictions: Predictions, answers: np.ndarray) -> np.ndarray:
        assert self.score_reader
        logs = self.score_reader.read(predictions, self.schema, answers).log_p
        assert logs is not None
        return logs

    @cached_property
    def _confusion_matrix(self) -> sparse.csr_array:
        """With an empty last row, for an answer that is no class."""
        answers, truths, counts = self.confusions.T
        return sparse.csr_array((counts, (answers, truths)), (len(self.labels) + 1, len(self.labels)), np.float64)

    def shares(self, predictions: Predictions, answers: np.ndarray, learned: np.ndarray | None = None) -> np.ndarray:
        """Rows by classes: the chance of each, given that the answer is wrong. `answers` are its codes.

        For rows of `fit`, `learned` has their truths, which are then left out of the counts.
        """
        each = np.arange(len(answers))
        if self.score_reader:
            logs = self.inverse_temperature * self._log_scores(predictions, answers)
        else:
            counts = self._confusion_matrix[answers].toarray()
            if learned is not None:
                counts[each, learned] -= 1
            logs = np.log(np.where(counts < _FEWEST_OF_PAIR, 0, counts) + _PRIOR_ERRORS / len(self.labels))
        logs[each[answers >= 0], answers[answers >= 0]] = -1e300
        shares: np.ndarray = special.softmax(logs, axis=1)
        return shares


def _count_pairs(answers: ArrayLike = (), truths: ArrayLike = ()) -> np.ndarray:
    pairs, counts = np.unique(np.array([answers, truths], np.int64).T, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: min(np.sum(counts >= _FEWEST_OF_PAIR), _MOST_PAIRS)]
    return np.column_stack([pairs, counts])[commonest]


def _listed_classes(
    schema: OutputSchema, y: np.ndarray, predictions: Predictions, classes: ArrayLike | None
) -> tuple[OutputSchema, list[object]]:
    """The classes that were given or scored, in that order; or else those that the schema knows, sorted."""
    if classes is None:
        shown = [predictions.answers.ravel()] if are_verdicts(y) else [predictions.answers.ravel(), y.ravel()]
        spellings = [label for each in shown for label in factorize(each[is_present(each)].tolist())[1]]
        spellings += [*predictions.score_names, *range(schema.n_scores)]
    else:
        spellings = as_values(classes, "classes").tolist()
    by_code = dict(zip(schema.codes(np.array(spellings, object))[::-1].tolist(), spellings[::-1], strict=True))
    if schema.n_scores > 1:
        codes = list(range(schema.n_scores))
    else:
        codes = sorted(by_code.keys() - {-1})
        if classes is None:
            codes.sort(key=lambda code: (0, by_code[code]) if is_number(by_code[code]) else (1, str(by_code[code])))
    return replace(schema, classes=schema.classes[codes]), [_storable(by_code.get(code)) for code in codes]


def _storable(label: object) -> object:
    if label is None or is_secret(text := as_text(label)):
        return None
    return label if isinstance(label, str | int | float) else text
