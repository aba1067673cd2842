"""Telling requests that belong to no class by their embeddings."""

from dataclasses import dataclass

import numpy as np

from diffident.confidence.predictions import Predictions
from diffident.core.stored_types import stored

_HANDED_OFF = 0.015  # of the rows that would be accepted, and be right
_FEWEST_ROWS = 100
LEAST_DOUBT = 1e-9


def _views(predictions: Predictions) -> np.ndarray:
    """Neither a long distance nor some doubt shows such a request alone as well as both together."""
    assert predictions.scores is not None
    top = predictions.scores.max(axis=1)
    return np.column_stack([predictions.embedding_distances(), np.log(np.maximum(1 - top, LEAST_DOUBT) / top)])


@stored("EmbeddingLimit", "weights limit")
@dataclass
class EmbeddingLimit:
    weights: np.ndarray  # of the distance, and of the log odds against the answer
    limit: float

    @classmethod
    def fit(cls, predictions: Predictions, is_sure: np.ndarray) -> EmbeddingLimit | None:
        views = _views(predictions)[is_sure]
        embedded = views[~np.isnan(views[:, 0])]
        if len(views) < _FEWEST_ROWS or len(embedded) < 10:
            return None
        weights = 1 / (embedded.std(axis=0) + 1e-12)
        share = min(_HANDED_OFF * len(views) / len(embedded), 0.5)
        return cls(weights, float(np.quantile(embedded @ weights, 1 - share)))

    def is_beyond(self, predictions: Predictions) -> np.ndarray:
        """False for a row that was not embedded."""
        is_beyond: np.ndarray = _views(predictions) @ self.weights > self.limit
        return is_beyond
