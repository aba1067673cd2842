"""What faulty columns do to the error: how far the answers are from those that sound values would have had."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from diffident.monitor.faults import ColumnProfile, Fault, Scaling, repaired
from diffident.monitor.observed import Observed
from diffident.monitor.reference_profile import ReferenceProfile, reliance_of
from diffident.table.encoder import Layout
from diffident.table.kinds import NUMBER
from diffident.table.source import Table

_MARGIN = 2.0  # the sound values are only drawn, so the harm may be this many times what they show
_CORRELATION = 3.0  # per unit of reliance, for normal amounts


class Harm(NamedTuple):
    """Expected errors by row. Those of rows that are not suspect are the module's own."""

    is_suspect: np.ndarray
    expected: np.ndarray
    sound: np.ndarray  # had there been no fault
    lowest: np.ndarray  # rows by cases, as is `highest`: the mean of some rows lies within the means of the cases
    highest: np.ndarray

    def take(self, rows: np.ndarray) -> Harm:
        return Harm(*(values[rows] for values in self))


@dataclass
class Prober:
    """What an audit needs of a model to judge a fault."""

    measure: Callable[[np.ndarray, np.ndarray], np.ndarray]  # the error of each answer, from truths and answers
    error: str | None  # the name of that measure
    is_probability: bool
    training_error: float
    unsafe_error: float
    scalings: dict[int, Scaling]
    answer: Callable[[Table], tuple[np.ndarray, np.ndarray]] | None  # with expected errors; a log has no predictor

    def harm(
        self,
        rows: Observed,
        layout: Layout,
        reference: ReferenceProfile,
        members: sparse.csr_array,
        faults: list[Fault],
    ) -> Harm:
        chances, could_be_real = np.zeros(rows.n_rows), np.ones(rows.n_rows, bool)
        for fault in faults:
            chances[fault.rows] = np.maximum(chances[fault.rows], fault.chance)
            could_be_real[fault.rows] &= fault.could_be_real
        at = np.flatnonzero(chances)
        own = rows.expected[at]
        found = self._asked(rows, at, layout, reference, faults)
        sound, losses, most = found or self._guessed(rows, at, layout, reference, members, faults)
        if self.is_probability:
            expected = sound + losses * (1 - 2 * sound)
        else:
            expected = np.hypot(sound, losses) if self.error == "absolute" else sound + losses

        def by_row(values: np.ndarray, margin: float = 1.0) -> np.ndarray:
            mixed = rows.expected.astype(np.float64)
            mixed[at] += np.minimum(margin * chances[at], 1) * (values - own)
            return mixed

        if_real = by_row(np.where(could_be_real[at], own, expected))
        # Drawn values may not go with the rest of their row, which makes it look harder than it was.
        lowest = np.column_stack([if_real, by_row(self._at_most_as_in_training(sound))])
        highest = np.column_stack([by_row(sound + most, _MARGIN), if_real])
        return Harm(chances > 0, by_row(expected), by_row(sound), lowest, highest)

    def _at_most_as_in_training(self, expected: np.ndarray) -> np.ndarray:
        return np.asarray(expected * min(self.training_error / (expected.mean() + 1e-300), 1))

    def _losses(
        self, sound: np.ndarray, given: np.ndarray, reference: ReferenceProfile
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of the given answers if the sound ones were true, and the most that they could come to."""
        losses = self.measure(sound, given)
        if reference.output_kind != NUMBER or self.error is None:
            return losses, _MARGIN * losses
        # A move within the tolerance costs nothing alone, but it adds to the error that the answer had.
        return losses, np.maximum(_MARGIN * losses, self.measure(sound, sound + _MARGIN * (given - sound)))

    def _asked(
        self, rows: Observed, at: np.ndarray, layout: Layout, reference: ReferenceProfile, faults: list[Fault]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """From the predictor's answers to the rows with their faults repaired."""
        if self.answer is None or rows.prediction is None or not (table := repaired(rows.table, layout, faults)):
            return None
        try:
            prediction, expected = self.answer(table.take(at))
            losses = self._losses(prediction, rows.prediction[at], reference)
        except Exception:  # another library's estimator may refuse a drawn value, with an error of any type
            return None
        return expected.reshape(len(at), -1).mean(axis=1), *losses

    def _guessed(
        self,
        rows: Observed,
        at: np.ndarray,
        layout: Layout,
        reference: ReferenceProfile,
        members: sparse.csr_array,
        faults: list[Fault],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From how closely the answers went with each column in training, or do so now."""
        *columns, answer = reference.columns(layout)
        usual, reliance = reference.counts[answer.bins] / reference.n_rows, np.zeros(rows.n_rows)
        for fault in faults:
            column, some = fault.profile.column, members[fault.rows]
            place = [each.position for each in columns].index(column.position)
            trained = (1 - usual @ usual) / _MARGIN if reference.reliance is None else reference.reliance[place]
            answers = some[:, answer.bins]
            tables = (some[:, column.bins].T @ answers).toarray(), answers.sum(axis=0)[None]
            reliance[fault.rows] += max(trained, *(reliance_of(table, usual, reference.n_rows) for table in tables))
        sound, reliance = self._at_most_as_in_training(rows.expected[at]), reliance[at]
        drawn = ColumnProfile(answer, usual, reference.n_rows).draw(np.random.default_rng(0).random(len(at)))
        if rows.answers is not None and self.error == "failure" and answer.kind != NUMBER:
            chance = 1 - members[at][:, answer.bins] @ np.append(usual[:-1], 0)  # that a random answer differs
            losses = chance * np.minimum(reliance / (chance.mean() + 1e-300), 1)
        elif rows.answers is not None and self.error and drawn is not None:
            given = rows.answers[at].astype(np.float64)
            moved = given + np.minimum(_CORRELATION * reliance, 1) * (drawn - given)
            return sound, *self._losses(moved, given, reference)
        else:
            losses = np.minimum(_CORRELATION * reliance, 1) * self.unsafe_error
        return sound, losses, _MARGIN * losses
