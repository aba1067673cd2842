"""Some answers are wrong more often than others."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffident.confidence.evidence.base import Candidate, Evidence, EvidenceData, EvidenceInput, Job, proposes
from diffident.confidence.predictions import CLASSES
from diffident.confidence.scores import EvidenceFeatures
from diffident.core.stored_types import stored


@stored("AnswerRecord", "log_rates")
@dataclass
class AnswerRecord(Evidence):
    """How often each answer has been wrong, as a logarithm; the last entry is for unknown answers."""

    log_rates: np.ndarray

    @classmethod
    def fit(cls, codes: np.ndarray, errors: np.ndarray, weights: np.ndarray, n_classes: int) -> AnswerRecord:
        codes, mean = codes % (n_classes + 1), np.average(errors, weights=weights) + 1e-9
        totals, sizes = (np.bincount(codes, values, n_classes + 1) for values in (errors * weights, weights))
        prior = min(2 / mean, 200)  # rows' worth of the overall rate: about two errors
        return cls(np.log((totals + prior * mean) / (sizes + prior)))

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        return EvidenceFeatures(self.log_rates[given.codes][:, None, None])


@proposes
def answer_record(data: EvidenceData) -> Iterator[Job]:
    codes, errors, schema = data.given.codes, data.errors[:, 0], data.given.output_schema

    def record(rows: np.ndarray | slice) -> AnswerRecord:
        return AnswerRecord.fit(codes[rows], errors[rows], data.weights[rows], len(schema.classes))

    def candidate() -> Candidate:
        held_out = np.empty(len(codes))
        for fold in data.fitter.folds:
            held_out[fold.held_out] = record(fold.train).log_rates[codes[fold.held_out]]
        return Candidate("answer", EvidenceFeatures(held_out[:, None, None]), lambda: record(slice(None)))

    if schema.kind == CLASSES:
        yield candidate
