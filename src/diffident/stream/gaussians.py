"""Prototypes with a shape of their own: a few heavy-tailed Gaussians for each class, learned without keeping rows.

A net needs many passes to learn what a mean and a covariance learn in one. Each prototype holds P, the inverse of
its scatter, which a row changes by a rank-one update. Its squared distance from a row x is

    (x - c) @ P @ (x - c) = [P, -2 * P @ c, c @ P @ c] . [outer(x, x), x, 1]

The left side of that product is its `form`. One long product for each prototype vectorises; many short ones do not.
"""

from typing import NamedTuple

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.objectives import ONE, ZERO

MOST_CHANNELS = 64  # wider rows are folded onto these
ROWS, _LOG_SCATTER, _LOG_WEIGHT, _VISITS = range(4)
_MOST_PER_CLASS, _NUMBERS_PER_CLASS = 8, 6000
_PRIOR_ROWS, _PRIOR_SCATTER = 10.0, 3.0
_RIDGE = 0.015
_TAIL = 10.0  # degrees of freedom of Student's t
_MOST_ROWS = 1000.0
_SPLIT_ROWS, _SPLIT_SHARE = 6.0, 0.4  # a new prototype weighs as so many rows, and lies this far towards the row
_ROWS_PER_CHANNEL = 1.5  # before a prototype may split
_SETBACK, _DRIFT_SETBACK = 0.97, 0.5


@stored("Gaussians", "centers forms tallies", is_stream=True)
class Gaussians(NamedTuple):
    """Classes by prototypes. One that weighs nothing is not in use."""

    centers: np.ndarray
    forms: np.ndarray
    tallies: np.ndarray

    @classmethod
    def empty(cls) -> Gaussians:
        return cls(np.zeros((0, 1, 0), np.float32), np.zeros((0, 1, 1), np.float32), np.zeros((0, 1, 4)))

    @property
    def rows_per_class(self) -> np.ndarray:
        """All that were learned, whatever they weigh by now."""
        return self.tallies[..., _VISITS].sum(axis=1)

    def without_classes(self, codes: np.ndarray) -> Gaussians:
        """As if those classes had had no rows."""
        copy = Gaussians(*(array.copy() for array in self))
        if len(codes):
            for array, unused in zip(copy, self.empty().resized(1, self.centers.shape[2]), strict=True):
                array[codes] = unused
        return copy

    def resized(self, n_classes: int, n_features: int) -> Gaussians:
        """Wider prototypes are fewer; those that stay are the heaviest."""
        n_old, _, old_width = self.centers.shape
        width = min(-(-max(n_features, 1) // 4) * 4, MOST_CHANNELS)
        if (n_classes, width) == (n_old, old_width):
            return self
        if width == old_width and n_old:  # only new classes, so nothing that is known has to be worked out again
            return Gaussians(
                *map(np.concatenate, zip(self, self.empty().resized(n_classes - n_old, width), strict=True))
            )
        shape = n_classes, min(_MOST_PER_CLASS, _NUMBERS_PER_CLASS // width**2)
        centers, tallies = np.zeros((*shape, width), np.float32), np.zeros((*shape, 4))
        kept = np.arange(n_old)[:, None], np.argsort(-self.tallies[..., ROWS], kind="stable")[:, : shape[1]]
        old = np.s_[:n_old, : kept[1].shape[1]]
        centers[*old, :old_width], tallies[old] = self.centers[kept], self.tallies[kept]
        # In new channels, each is as wide as a prototype that has seen nothing.
        scatters = _PRIOR_SCATTER * (1 + tallies[..., ROWS] / _PRIOR_ROWS)
        inverses = np.eye(width, dtype=np.float32) / scatters[..., None, None].astype(np.float32)
        log_scatters = width * np.log(scatters)
        used = np.nonzero(tallies[..., ROWS])
        earlier = self.forms[kept][used][:, : old_width**2].reshape(len(used[0]), old_width, old_width)
        inverses[used[0], used[1], :old_width, :old_width] = earlier
        log_scatters[used] = tallies[used][:, _LOG_SCATTER] + (width - old_width) * np.log(scatters[used])
        tallies[..., _LOG_SCATTER] = log_scatters
        forms = np.concatenate([inverses.reshape(*shape, -1), np.zeros((*shape, width + 1), np.float32)], axis=2)
        resized = Gaussians(centers, forms, tallies)
        for code, at in zip(*used, strict=True):
            _settle(resized, code, at)
        return resized


@kernel
def _times(forms: np.ndarray, code: int, at: int, vector: np.ndarray, out: np.ndarray) -> float:
    """`out = P @ vector`. Return `vector @ out`."""
    width, length = len(vector), ZERO
    inverse = forms[code, at, : width * width].reshape(width, width)
    for j in range(width):
        total = ZERO
        for i in range(width):
            total += inverse[j, i] * vector[i]
        out[j] = total
        length += total * vector[j]
    return float(length)


@kernel
def _settle(gaussians: Gaussians, code: int, at: int) -> None:
    """Bring what follows from a prototype's centre, scatter and rows up to date."""
    centers, forms, tallies = gaussians
    width, rows = centers.shape[2], tallies[code, at, ROWS]
    linear = forms[code, at, width * width : -1]
    forms[code, at, -1] = _times(forms, code, at, centers[code, at], linear)
    for j in range(width):
        linear[j] *= -2
    log_volume = 0.5 * (tallies[code, at, _LOG_SCATTER] - width * np.log(rows + _PRIOR_ROWS))
    tallies[code, at, _LOG_WEIGHT] = np.log(rows) - log_volume


@kernel
def log_densities(gaussians: Gaussians, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the logarithm of its best prototype's weighted density, and which prototype that is."""
    _, forms, tallies = gaussians
    (n_classes, per_class, n_terms), width = forms.shape, len(channels)
    terms = np.ones(n_terms, np.float32)
    products = terms[:-1].reshape(width + 1, width)
    for j in range(width + 1):
        factor = channels[j] if j < width else ONE
        for i in range(width):
            products[j, i] = factor * channels[i]
    logs, nearest = np.full(n_classes, -1e6), np.zeros(n_classes, np.int64)
    for code in range(n_classes):
        for at in range(per_class):
            rows = tallies[code, at, ROWS]
            if rows > 0:
                distance = ZERO
                for k in range(n_terms):
                    distance += forms[code, at, k] * terms[k]
                spread = np.log(np.float32(1 + max(distance, ZERO) * (rows + _PRIOR_ROWS) / _TAIL))
                log = tallies[code, at, _LOG_WEIGHT] - 0.5 * (_TAIL + width) * spread
                if log > logs[code]:
                    logs[code], nearest[code] = log, at
    return logs, nearest


@kernel
def _recount(gaussians: Gaussians, code: int, at: int, rows: float) -> None:
    """Make a prototype weigh as `rows`, with its shape unchanged."""
    centers, forms, tallies = gaussians
    width, share = centers.shape[2], (rows + _PRIOR_ROWS) / (tallies[code, at, ROWS] + _PRIOR_ROWS)
    inverse, factor = forms[code, at, : width * width].reshape(width, width), np.float32(1 / share)
    for j in range(width):  # forgetting would magnify any asymmetry that rounding has left
        for i in range(j + 1):
            inverse[i, j] = inverse[j, i] = factor * inverse[j, i]
    tallies[code, at, ROWS] = rows
    tallies[code, at, _LOG_SCATTER] += width * np.log(share)
    _settle(gaussians, code, at)


@kernel
def set_back(gaussians: Gaussians, code: int, at: int, is_drifting: bool) -> None:
    """A prototype won a row of another class. It loses weight, so that after drift it soon gives way."""
    _recount(
        gaussians, code, at, (_DRIFT_SETBACK if is_drifting else _SETBACK) * gaussians.tallies[code, at, ROWS] + 0.01
    )


@kernel
def split(gaussians: Gaussians, code: int, at: int, channels: np.ndarray) -> int:
    """Start a prototype between this one and the row, in place of an idle one. Return the one to learn the row."""
    centers, forms, tallies = gaussians
    width, idle = centers.shape[2], 0
    for other in range(centers.shape[1]):
        if tallies[code, other, ROWS] < tallies[code, idle, ROWS]:
            idle = other
    rows = tallies[code, at, ROWS]
    if rows <= max(_ROWS_PER_CHANNEL * width, 3 * _SPLIT_ROWS) or tallies[code, idle, ROWS] > _SPLIT_ROWS / 2:
        return at
    for j in range(width):
        centers[code, idle, j] = centers[code, at, j] + _SPLIT_SHARE * (channels[j] - centers[code, at, j])
    for k in range(width * width):
        forms[code, idle, k] = forms[code, at, k]
    tallies[code, idle, ROWS], tallies[code, idle, _LOG_SCATTER] = rows, tallies[code, at, _LOG_SCATTER]
    for which, n_rows in ((idle, _SPLIT_ROWS), (at, rows / 2)):
        _recount(gaussians, code, which, n_rows)
    return idle


@kernel
def absorb(gaussians: Gaussians, code: int, at: int, channels: np.ndarray, weight: float) -> None:
    """Add a row. A ridge is added too, one channel at a time, since forgetting would wear away a fixed one."""
    centers, forms, tallies = gaussians
    width = centers.shape[2]
    if tallies[code, at, ROWS] > _MOST_ROWS:
        _recount(gaussians, code, at, 0.9 * _MOST_ROWS)
    rows, inverse = tallies[code, at, ROWS] + weight, forms[code, at, : width * width].reshape(width, width)
    gaps, pull = np.empty(width, np.float32), np.empty(width, np.float32)
    for j in range(width):
        gap = channels[j] - centers[code, at, j]
        centers[code, at, j] += gap * weight / rows
        gaps[j] = gap * np.sqrt(weight * (1 - weight / rows))
    for _ in range(2):
        growth = 1.0 + max(_times(forms, code, at, gaps, pull), 0.0)
        tallies[code, at, _LOG_SCATTER] += np.log(growth)
        for j in range(width):
            share, gaps[j] = np.float32(pull[j] / growth), 0
            for i in range(width):
                inverse[j, i] -= share * pull[i]
        gaps[int(tallies[code, at, _VISITS]) % width] = np.sqrt(_RIDGE * width * weight)
    tallies[code, at, ROWS] = rows
    tallies[code, at, _VISITS] += 1
    _settle(gaussians, code, at)
