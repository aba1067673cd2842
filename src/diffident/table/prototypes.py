"""Averages of neighbouring rows, which stand in for training rows that a model may not keep."""

import numpy as np
from scipy import sparse

MIN_ROWS_PER_PROTOTYPE = 5
_N_ITERATIONS = 6

type Points = np.ndarray | sparse.csr_array


def squared_distances(points: Points, centers: np.ndarray) -> np.ndarray:
    """Rows by centres. `points` may be sparse."""
    squares = np.einsum("ij,ij->i", points, points) if isinstance(points, np.ndarray) else (points * points).sum(axis=1)
    distances: np.ndarray = points @ (-2 * centers.T)
    distances += np.einsum("ij,ij->i", centers, centers)
    distances += squares[:, None]
    np.maximum(distances, 0, out=distances)
    return distances


def prototypes(points: Points, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `most` k-means centres, each the mean of five or more distinct rows.

    scikit-learn's KMeans has no least cluster size, and costs more to set up than these few passes.
    """
    signature = points @ rng.standard_normal(points.shape[1])
    points = points[np.unique(signature.astype(np.float32), return_index=True)[1]]
    n_rows = points.shape[0]
    n_centers = min(most, n_rows // MIN_ROWS_PER_PROTOTYPE)
    if not n_centers:
        return np.empty((0, points.shape[1]), np.float32)
    centers = _dense(points[rng.choice(n_rows, n_centers, replace=False)])
    for _ in range(_N_ITERATIONS):
        nearest = squared_distances(points, centers).argmin(axis=1)
        sizes = np.bincount(nearest)
        shares = (1 / sizes[nearest]).astype(np.float32)
        averaging = sparse.csc_array((shares, nearest, np.arange(n_rows + 1)), (len(sizes), n_rows))
        centers = _dense(averaging @ points)[sizes >= MIN_ROWS_PER_PROTOTYPE]  # the largest always is
    return centers


def _dense(centers: Points) -> np.ndarray:
    return np.asarray(centers if isinstance(centers, np.ndarray) else centers.toarray())


def class_prototypes(
    points: Points, labels: np.ndarray, n_classes: int, per_class: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Prototypes of each class, and the class of each prototype."""
    found = [prototypes(points[np.flatnonzero(labels == label)], per_class, rng) for label in range(n_classes)]
    return np.concatenate(found), np.repeat(np.arange(n_classes), [len(centers) for centers in found])
