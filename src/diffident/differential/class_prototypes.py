"""How far an embedding lies from the class that it is given."""

from dataclasses import dataclass

import numpy as np

from diffident.core.stored_types import stored
from diffident.table.prototypes import class_prototypes

_SHRINKAGE, _ROWS_PER_AXIS = 0.5, 2
_MOST_PER_CLASS, _MOST_ROWS = 8, 20_000
_OWN_SCALE = 0.7  # how far a class is judged by its own tightness, and not by that of all


def _directions(points: np.ndarray) -> np.ndarray:
    directions: np.ndarray = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)
    return directions


def _coarse(values: np.ndarray) -> np.ndarray:
    """For a smaller file."""
    return values.astype(np.float16).astype(np.float32)


@stored("ClassPrototypes", "whitening prototypes owners usual")
@dataclass
class ClassPrototypes:
    """Cosines, after stretching the directions in which the rows of one class vary least."""

    whitening: np.ndarray
    prototypes: np.ndarray  # each is the mean of five rows or more
    owners: np.ndarray  # the class of each
    usual: np.ndarray  # per class, a share of its rows' cosine with their mean

    @classmethod
    def fit(cls, centred: np.ndarray, labels: np.ndarray, n_classes: int, rng: np.random.Generator) -> ClassPrototypes:
        some = rng.permutation(len(labels))[:_MOST_ROWS]
        centred, labels = centred[some], labels[some]
        members = np.eye(n_classes, dtype=np.float32)[labels]
        shares = members / np.maximum(members.sum(axis=0), 1)
        within = centred - members @ (shares.T @ centred)
        variances, axes = np.linalg.eigh(within.T @ within / len(within))
        scales = (1 - _SHRINKAGE) * variances / (variances.mean() + 1e-30) + _SHRINKAGE
        # With few rows the axes would span just those rows, and so confirm a guess at one.
        has_rows = len(centred) >= _ROWS_PER_AXIS * len(axes)
        whitening = _coarse(axes / np.sqrt(scales) if has_rows else np.eye(len(axes)))
        points = _directions(centred @ whitening)
        prototypes, owners = class_prototypes(points, labels, n_classes, _MOST_PER_CLASS, rng)
        usual = _OWN_SCALE * np.linalg.norm(shares.T @ points, axis=1)
        return cls(whitening, _coarse(_directions(prototypes)), owners.astype(np.int64), usual.astype(np.float64))

    def distances(self, centred: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Larger is farther. A class with too few rows for a prototype counts as at a right angle."""
        points = _directions(centred.astype(np.float64) @ self.whitening)
        cosines = np.where(self.owners == answers[:, None], points @ self.prototypes.T, 0)
        distances: np.ndarray = self.usual[answers] - cosines.max(axis=1, initial=0)
        return distances

    @property
    def n_parameters(self) -> int:
        return self.whitening.size + self.prototypes.size + self.owners.size + self.usual.size
