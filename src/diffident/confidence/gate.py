"""Handing off rows that are unlike those of training, whatever their expected error.

The gate is fixed before the certifying rows are seen, so it leaves the promise exact.

It is lenient with rows that are far from their class under a promise with no `max_error`. Such a promise is about named
classes and workload, and often hands off fewer rows in all than the strict gate would alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffident.confidence.class_distance import ClassDistance
from diffident.confidence.embedding_limit import EmbeddingLimit
from diffident.confidence.learners import FitData
from diffident.confidence.novelty import Novelty
from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, Predictions
from diffident.confidence.support import FAR_FROM_CLASS, LEAST_IMPORTANCE, UNLIKE_ALL, Support
from diffident.confidence.verdicts import are_verdicts
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.table.encoder import Encoder
from diffident.table.inputs import Inputs
from diffident.table.source import Table
from diffident.table.splits import Fold

LOUD_ALARM = 0.5
ALARM_PER_IMPORTANCE = 2.0  # columns that account for half of the answer leave it a toss of a coin
_SURE = 0.2  # an expected error at which rows are commonly accepted
_MOST_ROWS = 12_000


@kernel
def _name_causes(departures: np.ndarray, alarm: np.ndarray, causes: np.ndarray) -> bool:
    """Fill in each row's gravest cause, and raise its alarm by what it departs in. Return whether any was raised."""
    is_raised = False
    for i in range(len(alarm)):
        total, gravest = 0.0, 0
        for cause in range(departures.shape[1]):
            total += departures[i, cause]
            gravest = cause if departures[i, cause] > departures[i, gravest] else gravest
        causes[i] = gravest if total >= LEAST_IMPORTANCE else UNLIKE_ALL if alarm[i] >= LOUD_ALARM else -1
        if total >= LEAST_IMPORTANCE:
            alarm[i], is_raised = max(alarm[i], min(ALARM_PER_IMPORTANCE * total, 1.0)), True
    return is_raised


class Familiarity(NamedTuple):
    """What the inputs of some rows show, before any answer is known."""

    inputs: Inputs
    strangeness: np.ndarray  # the measures of `Novelty`
    alarm: np.ndarray  # from 0 to 1: how far to take the row's error for a large one
    is_alarmed: bool
    causes: np.ndarray | None

    @classmethod
    def of(cls, table: Table, encoder: Encoder, novelty: Novelty, gate: Gate | None, owner: str) -> Familiarity:
        inputs = encoder.encode(table, owner)
        strangeness = novelty.measures(inputs, encoder.unknown_shares(table, inputs))
        (alarm, is_alarmed), causes = novelty.alarm(strangeness), None
        if gate:
            causes = np.empty(table.n_rows, np.int64)
            is_alarmed |= _name_causes(gate.support.departures(table, encoder, inputs), alarm, causes)
        return cls(inputs, strangeness, alarm, is_alarmed, causes)


@stored("Gate", "support class_distance embedding_limit")
@dataclass
class Gate:
    support: Support
    class_distance: ClassDistance | None
    embedding_limit: EmbeddingLimit | None = None

    @classmethod
    def fit(cls, data: FitData, held_out: np.ndarray | None, schema: OutputSchema | None) -> Gate:
        rows, encoder, errors, fitter = data.rows, data.encoder, data.errors, data.fitter
        inputs, prediction = data.given.inputs, data.given.predictions.answers
        support = Support.fit(rows.table, encoder, inputs, prediction, held_out, fitter.rng)
        if schema is None or schema.kind != CLASSES or held_out is None or not data.is_probability:
            return cls(support, None)
        some = np.sort(fitter.rng.permutation(rows.n_rows)[:_MOST_ROWS])
        numbers, is_right = fitter.fold_of_row[some], errors[some, 0] == 0
        is_sure, predictions = is_right & (held_out[some, 0] <= _SURE), data.given.predictions
        limit = None if predictions.distances is None else EmbeddingLimit.fit(predictions.take(some), is_right, is_sure)
        folds = [Fold(np.flatnonzero(numbers != at), np.flatnonzero(numbers == at)) for at in np.unique(numbers)]
        columns, labels = (
            encoder.timeless_columns(inputs),
            schema.truth_codes((prediction if are_verdicts(rows.y) else rows.y)[some]),
        )
        known = labels, schema.codes(prediction[some]), is_sure
        return cls(support, ClassDistance.fit(inputs.dense[some], columns, *known, folds, fitter.rng), limit)

    def causes(
        self, familiarity: Familiarity, predictions: Predictions, codes: np.ndarray | None, is_lenient: bool
    ) -> np.ndarray:
        """`codes` are the classes that the rows are given."""
        causes, distance = familiarity.causes, self.class_distance
        assert causes is not None
        if distance and codes is not None:
            is_far = distance.scores(familiarity.inputs.dense, codes) > distance.limits[is_lenient]
            causes[is_far & (causes < 0)] = FAR_FROM_CLASS
        if self.embedding_limit:
            causes[self.embedding_limit.is_beyond(predictions, is_lenient) & (causes < 0)] = FAR_FROM_CLASS
        return causes
