"""How far a row lies from the class that it is given, by a few Gaussians for each class."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils.extmath import randomized_svd

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.forward import multiply_in_order
from diffident.table.prototypes import prototypes, squared_distances
from diffident.table.splits import Fold

_MOST_DIMENSIONS, _FEWEST_DIMENSIONS = 32, 8
_MOST_NUMBERS = 16_000  # for the Gaussians, and again for the projection
_MOST_GAUSSIANS, _ROWS_PER_GAUSSIAN, _FEWEST_ROWS = 3, 60, 20
_FEWEST_SURE_ROWS = 100
_FLOOR = 0.01  # of the usual variance within a class, in every direction
_FAR_SHARE_OF_SURE, _FAR_SHARE = 0.015, 0.028  # the most of held-out rows to hand off; the second is of them all
STRICTNESS = 1, 0.1  # what those shares are multiplied by in a strict gate, and in a lenient one
BACKGROUND_WEIGHT = 0.3
_BLOCK = 16


@kernel
def _remoteness(
    dense: np.ndarray,
    columns: np.ndarray,
    projection: np.ndarray,
    codes: np.ndarray,
    starts: np.ndarray,
    maps: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Rows of one class go together, since they share its map. `projection` is empty if there is none."""
    size, width = min(len(dense), _BLOCK), maps.shape[1] - 1
    n_maps, rows = maps.shape[2] // width, np.empty((len(maps), size), np.int64)
    n_waiting, x = np.zeros(len(maps), np.int64), np.empty((size, len(columns)), np.float32)
    projected, points = np.empty((size, width), np.float32), np.ones((size, width + 1), np.float32)
    white = np.empty((size, maps.shape[2]), np.float32)
    for turn in range(len(dense) + len(maps)):  # each row, then each class for the rows that still wait
        code = codes[turn] if turn < len(dense) else turn - len(dense)
        if turn < len(dense):
            scores[turn] = -np.inf
            if 0 <= code < len(maps) and starts[code] < starts[code + 1]:
                rows[code, n_waiting[code]] = turn
                n_waiting[code] += 1
        if not 0 <= code < len(maps) or n_waiting[code] < (size if turn < len(dense) else 1):
            continue
        n_rows, n_waiting[code] = n_waiting[code], 0
        for i in range(n_rows):
            for j in range(len(columns)):
                x[i, j] = dense[rows[code, i], np.uint32(columns[j])]
        if len(projection):
            multiply_in_order(x[:n_rows], projection, projected[:n_rows])
        given = projected if len(projection) else x
        for i in range(n_rows):
            for k in range(width):
                points[i, k] = given[i, k]
        multiply_in_order(points[:n_rows], maps[code], white[:n_rows])
        for i in range(n_rows):
            nearest, total = np.float32(np.inf), np.float32(0)
            for at in range(n_maps):
                nearest, total = min(nearest, total) if at else nearest, np.float32(0)
                for k in range(np.uint32(at * width), np.uint32((at + 1) * width)):
                    total += white[i, k] * white[i, k]
            scores[rows[code, i]] = np.log(nearest + 1) - BACKGROUND_WEIGHT * np.log(total + 1)


@stored("ClassDistance", "columns projection starts means triangles limits")
@dataclass
class ClassDistance:
    """A row is far if its Mahalanobis distance to its class is large beside its distance to all rows."""

    columns: np.ndarray  # of the dense inputs
    projection: np.ndarray | None  # onto the principal components, if the columns are many
    starts: np.ndarray  # each class's first Gaussian, then the end of the last class's
    means: np.ndarray  # the last Gaussian is that of all rows
    triangles: np.ndarray  # the lower triangle of the matrix that whitens each Gaussian
    limits: list[float]  # strict, then lenient

    @classmethod
    def fit(
        cls,
        dense: np.ndarray,
        columns: np.ndarray,
        labels: np.ndarray,
        answers: np.ndarray,
        is_sure: np.ndarray,
        folds: list[Fold],
        rng: np.random.Generator,
    ) -> ClassDistance | None:
        """`is_sure` marks right answers with a low expected error.

        None where classes or columns are too many to describe in a few kB, or rows too few.
        """
        n_classes = max(int(np.sum(np.bincount(labels) >= _FEWEST_ROWS)), 1)
        room = min(int(np.sqrt(2 * _MOST_NUMBERS / n_classes)), _MOST_NUMBERS // max(len(columns), 1))
        width = min(len(columns), _MOST_DIMENSIONS, room)
        if (
            not width
            or width < min(len(columns), _FEWEST_DIMENSIONS)
            or len(folds) < 2
            or is_sure.sum() < _FEWEST_SURE_ROWS
        ):
            return None
        projection, points = None, dense[:, columns]
        if width < len(columns):
            axes = randomized_svd(points[:2000] - points[:2000].mean(axis=0), width, n_iter=2, random_state=0)[2]
            projection = np.rint(axes.T * 64).astype(np.float32) / 64 if len(axes) == width else None
            if projection is None:
                return None
            points = points @ projection
        most = int(np.clip(2 * _MOST_NUMBERS // (n_classes * width**2), 1, _MOST_GAUSSIANS))
        counts = np.minimum(np.bincount(labels) // max(_ROWS_PER_GAUSSIAN, 4 * width), most)  # the same in every fold

        def fitted(rows: np.ndarray | slice) -> ClassDistance:
            return cls(columns, projection, *_gaussians(points[rows], labels[rows], counts, rng), [])

        scores, whole = np.empty(len(labels)), fitted(slice(None))
        for rest, held in folds:
            scores[held] = fitted(rest).scores(dense[held], answers[held])
        shares = (scores[is_sure], _FAR_SHARE_OF_SURE), (scores, _FAR_SHARE)
        whole.limits = [
            max(float(np.quantile(some, 1 - share * factor, method="higher")) for some, share in shares)
            for factor in STRICTNESS
        ]
        return whole if np.isfinite(whole.limits).all() else None

    @cached_property
    def whitenings(self) -> np.ndarray:
        width = self.means.shape[1]
        whitenings = np.zeros((len(self.means), width, width), np.float32)
        whitenings[:, *np.tril_indices(width)] = self.triangles
        return whitenings

    @cached_property
    def _projection(self) -> tuple[np.ndarray, int]:
        """As the kernel takes it, and how many dense columns there must be."""
        projection = np.empty((0, 0)) if self.projection is None else self.projection
        return np.ascontiguousarray(projection, np.float32), int(self.columns.max(initial=-1)) + 1

    @cached_property
    def _maps(self) -> np.ndarray:
        """Per class: from a point, and then a 1, to its whitened gaps from each Gaussian, the overall one last."""
        whitenings, firsts = self.whitenings.transpose(0, 2, 1), self.starts[:-1, None]
        maps = np.concatenate([whitenings, -self.means[:, None] @ whitenings], axis=1, dtype=np.float32)
        # A class with fewer Gaussians than another repeats its last.
        own = np.minimum(firsts + np.arange(max(np.diff(self.starts).max(), 1)), self.starts[1:, None] - 1)
        chosen = maps[np.pad(own, ((0, 0), (0, 1)), constant_values=-1)]
        return np.ascontiguousarray(chosen.transpose(0, 2, 1, 3).reshape(len(own), maps.shape[1], -1))

    def scores(self, dense: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """-inf for an answer whose class had too few rows to be described."""
        projection, n_columns_read = self._projection
        if dense.shape[1] < n_columns_read:
            raise ValueError("The distances to the classes do not fit the inputs: the model is damaged.")
        codes, scores = answers.astype(np.int64), np.empty(len(dense))
        _remoteness(dense, self.columns, projection, codes, self.starts, self._maps, scores)
        return scores


def _gaussians(
    points: np.ndarray, labels: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts, means and triangles. Each Gaussian rests on many rows, and so shows none."""
    parts, starts = [], [0]
    for label, count in enumerate(counts.tolist()):
        own = points[labels == label]
        centers = prototypes(own, count, rng) if count > 1 else own[:0]
        nearest = squared_distances(own, centers).argmin(axis=1) if len(centers) else np.zeros(len(own), int)
        parts += [own[nearest == at] for at in np.flatnonzero(np.bincount(nearest) >= _FEWEST_ROWS)]
        starts.append(len(parts))
    parts.append(points)
    width, sizes = points.shape[1], np.array([len(part) for part in parts])
    means = np.array([part.mean(axis=0, dtype=np.float64) for part in parts])
    covariances = np.array(
        [(part - mean).T @ (part - mean) / len(part) for part, mean in zip(parts, means, strict=True)]
    )
    usual = np.average(covariances[:-1], 0, sizes[:-1]) if len(parts) > 1 else covariances[0]
    # A Gaussian of few rows borrows from the others, as if it had a row of theirs for every other dimension.
    borrowed = (width / 2 / (sizes + width / 2))[:, None, None]
    covariances += borrowed * (usual - covariances) + (_FLOOR * np.trace(usual) / width + 1e-6) * np.eye(width)
    triangles = np.linalg.inv(np.linalg.cholesky(covariances))[:, *np.tril_indices(width)]
    step = 2.0 ** np.ceil(np.log2(np.abs(triangles).max() / 127))  # so that each number stores in a byte
    return np.array(starts), np.rint(means * 64) / 64, np.rint(triangles / step) * step
