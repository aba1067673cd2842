"""Telling requests that belong to no class by their embeddings."""

from dataclasses import dataclass

import numpy as np

from diffident.confidence.class_distance import STRICTNESS
from diffident.confidence.predictions import Predictions
from diffident.core.stored_types import stored

_HANDED_OFF = 0.015  # of the rows that would be accepted, and be right
_MOST_HANDED_OFF = 0.06  # of all right answers, in case few are sure
_FEWEST_ROWS = 100
LEAST_DOUBT, MOST_DOUBT = 1e-9, 0.3  # past the second, it would mark rows that are near their class


def _views(predictions: Predictions) -> np.ndarray:
    """Neither a long distance nor some doubt shows such a request alone as well as both together."""
    assert predictions.scores is not None
    doubt = np.clip(1 - predictions.scores.max(axis=1), LEAST_DOUBT, MOST_DOUBT)
    return np.column_stack([predictions.embedding_distances(), np.log(doubt / (1 - doubt))])


@stored("EmbeddingLimit", "weights limits")
@dataclass
class EmbeddingLimit:
    weights: np.ndarray  # of the distance, and of the log odds against the answer
    limits: list[float]  # strict, then lenient

    @classmethod
    def fit(cls, predictions: Predictions, is_right: np.ndarray, is_sure: np.ndarray) -> EmbeddingLimit | None:
        views = _views(predictions)
        is_embedded = ~np.isnan(views[:, 0])
        if is_sure.sum() < _FEWEST_ROWS or np.sum(is_sure & is_embedded) < 10:
            return None
        weights = 1 / (views[is_sure & is_embedded].std(axis=0) + 1e-12)

        def reached_by(share: float, rows: np.ndarray) -> float:
            embedded = views[rows & is_embedded]
            return float(np.quantile(embedded @ weights, 1 - min(share * rows.sum() / len(embedded), 0.5)))

        shares = (_HANDED_OFF, is_sure), (_MOST_HANDED_OFF, is_right)
        return cls(weights, [max(reached_by(share * factor, rows) for share, rows in shares) for factor in STRICTNESS])

    def is_beyond(self, predictions: Predictions, is_lenient: bool) -> np.ndarray:
        """False for a row that was not embedded."""
        is_beyond: np.ndarray = _views(predictions) @ self.weights > self.limits[is_lenient]
        return is_beyond
