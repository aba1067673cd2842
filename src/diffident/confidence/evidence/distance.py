"""Rows far from those of training are wrong more often."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffident.confidence.evidence.base import Candidate, Evidence, EvidenceData, EvidenceInput, Job, proposes
from diffident.confidence.scores import EvidenceFeatures
from diffident.core.stored_types import stored


@stored("Distance", "")
@dataclass
class Distance(Evidence):
    """How unlike the training rows a row is."""

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        columns = np.log1p(given.strangeness)[:, None, ::3]  # the first measure, and the last as it is
        columns[:, 0, 1] = given.strangeness[:, 3]
        return EvidenceFeatures(columns)


@proposes
def distance(data: EvidenceData) -> Iterator[Job]:
    yield lambda: Candidate("distance", Distance().read(data.given), Distance)
