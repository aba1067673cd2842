"""Averages of neighbouring rows, which stand in for training rows that a model may not keep."""

from typing import Any

import numpy as np
from scipy import sparse

MIN_ROWS_PER_PROTOTYPE = 5
_N_ITERATIONS = 6


def squared_distances(points: Any, centers: np.ndarray) -> np.ndarray:
    """Rows by centres. `points` may be sparse."""
    squares = points.multiply(points).sum(axis=1) if sparse.issparse(points) else np.einsum("ij,ij->i", points, points)
    distances = points @ (-2 * centers.T)
    distances += np.einsum("ij,ij->i", centers, centers)
    distances += squares[:, None]
    return np.maximum(distances, 0, out=distances)


def prototypes(points: Any, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `most` k-means centres, each the mean of five or more distinct rows.

    scikit-learn's KMeans has no least cluster size, and costs more to set up than these few passes.
    """
    signature = points @ rng.standard_normal(points.shape[1])
    points = points[np.unique(signature.astype(np.float32), return_index=True)[1]]
    n_rows = points.shape[0]
    n_centers = min(most, n_rows // MIN_ROWS_PER_PROTOTYPE)
    if not n_centers:
        return np.empty((0, points.shape[1]), np.float32)
    centers = points[rng.choice(n_rows, n_centers, replace=False)]
    for _ in range(_N_ITERATIONS):
        nearest = squared_distances(points, _dense(centers)).argmin(axis=1)
        sizes = np.bincount(nearest)
        shares = (1 / sizes[nearest]).astype(np.float32)
        averaging = sparse.csc_array((shares, nearest, np.arange(n_rows + 1)), (len(sizes), n_rows))
        centers = _dense(averaging @ points)[sizes >= MIN_ROWS_PER_PROTOTYPE]  # the largest always is
    return centers


def _dense(centers: Any) -> np.ndarray:
    return np.asarray(centers.toarray() if sparse.issparse(centers) else centers)


def class_prototypes(
    points: Any, labels: np.ndarray, n_classes: int, per_class: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Prototypes of each class, and the class of each prototype."""
    found = [prototypes(points[np.flatnonzero(labels == label)], per_class, rng) for label in range(n_classes)]
    return np.concatenate(found), np.repeat(np.arange(n_classes), [len(centers) for centers in found])
