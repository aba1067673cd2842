"""Placing candidate thresholds among scores."""

import math

import numpy as np

# Scores this close, in relative terms, are a tie: float32 arithmetic could swap them.
_TIE = 1e-6
_CLOSE_SHARE = 1e-4
_LARGEST = np.finfo(float).max / 16
_N_QUANTILES = 256


def quantiles_of(scores: np.ndarray, most: int = _N_QUANTILES) -> np.ndarray:
    """Evenly spaced ones, which stand for all the scores as a reference in a model file."""
    quantiles: np.ndarray = np.quantile(scores, np.linspace(0, 1, min(most, len(scores)))).astype(np.float32)
    return quantiles


def thresholds_at(ordered_scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each number of rows, a threshold that accepts them and is clear of every block of ties."""
    scores = ordered_scores[ordered_scores < np.inf]
    if not len(scores):
        return scores
    scores = np.clip(scores, -_LARGEST, _LARGEST)
    clearance = _TIE * np.abs(scores) + 1e-300
    following = np.append(scores[1:], scores[-1] + 4 * clearance[-1])
    ends = np.flatnonzero(following - scores > 2 * clearance)
    ends = ends[np.minimum(np.searchsorted(ends + 1, sizes), len(ends) - 1)]
    # Halfway to the next score, but never far into a gap that no row has vouched for.
    reach = np.maximum((scores[ends] - scores[0]) * 0.05, 2 * clearance[ends])
    thresholds: np.ndarray = scores[ends] + np.minimum((following[ends] - scores[ends]) / 2, reach)
    return thresholds


def thresholds_for(reference: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Thresholds that should accept these shares of new rows. That for a share of 1 leaves room for a longer tail."""
    ordered = np.sort(reference.astype(np.float64))
    if not len(finite := np.clip(ordered[ordered < np.inf], -_LARGEST, _LARGEST)):
        return np.full(len(shares), _LARGEST)
    ranks = shares * (len(ordered) + 1)
    below, above = (thresholds_at(ordered, rounded(ranks)) for rounded in (np.floor, np.ceil))
    return np.where(shares < 1, below + (above - below) * (ranks % 1), _beyond(finite))


def thresholds_below(ordered_scores: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """For each number of rows, the highest threshold that accepts no more. None if one would split a tie."""
    if not len(ordered_scores) or not np.all(np.abs(ordered_scores) < _LARGEST):
        return None
    sizes = sizes.clip(1, len(ordered_scores))
    following = np.append(ordered_scores, _beyond(ordered_scores))[sizes]
    clearance = _TIE * np.abs(following) + 1e-300
    # Among very many rows, a few always lie within rounding of any threshold.
    n_close = sizes - np.searchsorted(ordered_scores, following - 2 * clearance)
    return following - clearance if n_close.max() <= len(ordered_scores) * _CLOSE_SHARE else None


def _beyond(ordered_scores: np.ndarray) -> float:
    lowest, highest = ordered_scores[[0, -1]].tolist()
    beyond = highest + (highest - lowest) + abs(highest) + 1e-299
    return min(beyond, 1.0) if 0 <= lowest <= highest < 0.99 else beyond  # probabilities end there


def n_to_set_aside(n_units: int, n_needed: int) -> int:
    """How many rows or groups give up their labels to serve as a reference. A handful would be of no use."""
    n_aside = round(2 * math.sqrt(max(n_units - n_needed, 0)))
    return n_aside if 8 <= n_aside <= (n_units - n_needed) / 3 else 0
