"""Which rows to label: close calls, spread out, away from regions where labels have looked random."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning

from diffident.core.stored_types import stored
from diffident.monitor.bins import bin_effects

CANDIDATES_PER_ROW = 3
_ROWS_PER_ROUND = 250
_SCORES_PER_STEP = 500_000
_NOISY = 0.43  # of the way from a usual region to pure chance


@stored("NoiseMap", "offset effects regions usual span")
@dataclass
class NoiseMap:
    """How near to chance the held-out answers were, 0 for perfect and 1 for chance, by bin and by region.

    Bins catch noise that follows a column, and regions noise that lies in a cluster.
    """

    offset: float
    effects: np.ndarray
    regions: np.ndarray
    usual: float
    span: float

    @classmethod
    def fit(
        cls, chance: np.ndarray, members: sparse.csr_array, regions: np.ndarray, n_regions: int, is_size: bool
    ) -> NoiseMap | None:
        """`chance` is each row's loss over the mean loss of shuffled labels."""
        effects = bin_effects(members, chance, 30 + 2 * members.nnz / len(chance))
        if effects is None:
            return None
        totals, sizes = np.bincount(regions, chance, n_regions), np.bincount(regions, minlength=n_regions)
        typical = np.median(totals[sizes > 0] / sizes[sizes > 0])
        means = ((totals + 3 * typical) / (sizes + 3)).astype(np.float16).astype(np.float32)
        found = cls(float(np.mean(chance - members @ effects)), effects, means, 0.0, 1.0)
        found.usual = max(float(np.quantile(found._level(members, regions), 0.25)), 0.0)
        # A noisy amount can still be far better than chance.
        found.span = float(np.clip(4 * found.usual, 0.15, 0.6)) if is_size else max(1 - found.usual, 0.4)
        return found

    def _level(self, members: sparse.csr_array, regions: np.ndarray) -> np.ndarray:
        by_bins = members @ self.effects + self.offset
        return np.asarray((by_bins + self.regions[regions]) / 2 if len(self.regions) > 1 else by_bins)

    def reducible(self, members: sparse.csr_array, regions: np.ndarray) -> np.ndarray:
        """Near 1 where labels have helped, and near 0 where they have not."""
        return np.asarray(special.expit(18 * (_NOISY - (self._level(members, regions) - self.usual) / self.span)))


def rank_chance(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How far down the scores each true class came, over the mean for shuffled labels.

    A near miss at a boundary counts for little here, while a random label counts in full.
    """

    def ranks(codes: np.ndarray) -> np.ndarray:
        own = np.take_along_axis(scores, codes[:, None], axis=1)
        return np.asarray(np.sum(scores > own, axis=1) + (np.sum(scores == own, axis=1) - 1) / 2)

    rng = np.random.default_rng(0)
    return np.asarray(ranks(labels) / (np.mean([ranks(rng.permutation(labels)) for _ in range(3)]) + 1e-12))


def closeness(scores: np.ndarray) -> np.ndarray:
    """1 where the two best classes tie, falling as the best one pulls ahead."""
    low, high = scores.min(), scores.max()
    if not np.isfinite([low, high]).all():
        return closeness(np.nan_to_num(scores, posinf=1e30, neginf=-1e30))
    gaps = []
    for some in np.array_split(scores, scores.size // _SCORES_PER_STEP + 1):
        best = np.partition(special.softmax(some, axis=1) if low < 0 or high > 1 + 1e-6 else some, -2, axis=1)
        gaps.append(best[:, -1] - best[:, -2])
    return np.exp(-3 * np.concatenate(gaps, dtype=np.float64))


def _narrowed(points: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Dense points at the same distances from each other, in no more dimensions than there are points."""
    points = points.astype(np.float64)  # or k-means converts them for each centre
    if isinstance(points, np.ndarray) and points.shape[1] <= points.shape[0]:
        return points
    products = points @ points.T
    sizes, directions = np.linalg.eigh(products if isinstance(products, np.ndarray) else products.toarray())
    return np.asarray(directions * np.sqrt(np.maximum(sizes, 0)))


def spread_out(points: np.ndarray | sparse.csr_array, priority: np.ndarray, n: int) -> np.ndarray:
    """Cluster the rows of highest priority and take the middle of each. Returns `n` positions, the best first."""
    from sklearn.cluster import KMeans  # answering never needs it

    chosen: list[int] = []
    left = np.argsort(-priority, kind="stable")
    while len(chosen) < n:
        n_now = min(n - len(chosen), _ROWS_PER_ROUND)
        candidates = left[: CANDIDATES_PER_ROW * n_now]
        weights = priority[candidates] / (priority[candidates[0]] + 1e-300) + 1e-6
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than clusters
            clusters = KMeans(n_now, n_init=1, max_iter=5, random_state=0)
            middles = clusters.fit_transform(_narrowed(points[candidates]), sample_weight=weights).argmin(axis=0)
        picks = np.sort(np.argsort(~np.isin(np.arange(len(candidates)), middles), kind="stable")[:n_now])
        chosen += candidates[picks].tolist()
        left = np.delete(left, picks)
    return np.array(chosen, np.intp)
