"""A text whose embedding lies far from the class answered is wrong more often."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from diffident.confidence.evidence.base import Candidate, Evidence, EvidenceData, EvidenceInput, Job, proposes
from diffident.confidence.scores import EvidenceFeatures
from diffident.core.stored_types import stored


@stored("EmbeddingDistance", "")
@dataclass
class EmbeddingDistance(Evidence):
    """Also whether the words answered alone, since their score then means something else than the pool's."""

    def read(self, given: EvidenceInput) -> EvidenceFeatures:
        distances, sureness = given.predictions.embedding_distances(), given.sureness
        assert sureness is not None
        is_skipped = np.isnan(distances)
        columns = np.column_stack([np.nan_to_num(distances), is_skipped, is_skipped * sureness[:, 0]])
        return EvidenceFeatures(columns[:, None])


@proposes
def embedding_distance(data: EvidenceData) -> Iterator[Job]:
    if data.given.predictions.distances is not None:
        yield lambda: Candidate("embedding", EmbeddingDistance().read(data.given), EmbeddingDistance)
