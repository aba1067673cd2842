"""The terms of a polynomial discriminator."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from diffident.core.stored_types import stored

MAX_TERMS = 20_000
MAX_CELLS = 500_000_000  # rows times terms: 2 GB while training


def count_terms(n_numbers: int, degree: int) -> int:
    return math.comb(n_numbers + degree, degree) - 1


def fits_limits(n_rows: int, n_numbers: int, degree: int) -> bool:
    n_terms = count_terms(n_numbers, degree)
    return degree <= 1 or (n_terms <= MAX_TERMS and n_terms * n_rows <= MAX_CELLS)


@stored("Polynomial", "degrees shifts norms n_others")
@dataclass
class Polynomial:
    """Every product of the first `n_numbers` columns up to a total degree; other columns enter as they are.

    Plain powers are so alike that gradient descent cannot tell them apart, so each column's powers
    are replaced by polynomials that are orthonormal on the training rows (Stieltjes' recurrence):

        P[k + 1] = ((x - shifts[k]) * P[k] - norms[k - 1] * P[k - 1]) / norms[k]

    They span the same functions. A column with too few values for a degree has norm 0 there.
    """

    degrees: np.ndarray  # per class
    shifts: np.ndarray  # degree by column
    norms: np.ndarray
    n_others: int

    @classmethod
    def fit(cls, dense: np.ndarray, n_numbers: int, degrees: np.ndarray) -> Polynomial:
        degree = max(int(degrees.max()), 1)
        if not fits_limits(len(dense), n_numbers, degree):
            raise ValueError(
                f"A polynomial of degree {degree} in {n_numbers} columns has {count_terms(n_numbers, degree):,} "
                f"terms. The limits are {MAX_TERMS:,} terms and {MAX_CELLS:,} rows times terms. "
                'Lower size, or use discriminator="mlp".'
            )
        shifts, norms = np.zeros((2, degree, n_numbers))
        polynomial = cls(degrees, shifts, norms, dense.shape[1] - n_numbers)
        polynomial._basis(dense[:: max(1, len(dense) // 50_000)], fit=True)
        return polynomial

    def _basis(self, dense: np.ndarray, *, fit: bool = False) -> list[np.ndarray]:
        x = dense[:, : self.shifts.shape[1]].astype(np.float64)
        basis = [np.zeros_like(x), np.ones_like(x)]
        for k in range(len(self.shifts)):
            if fit:
                self.shifts[k] = np.mean(x * basis[-1] ** 2, axis=0)
            following = (x - self.shifts[k]) * basis[-1] - self.norms[k - 1] * basis[-2]
            if fit:
                norm = np.sqrt(np.mean(following**2, axis=0))
                self.norms[k] = np.where(norm > 1e-4, norm, 0)
            basis.append(following / np.where(self.norms[k] > 0, self.norms[k], np.inf))
        return basis[1:]

    def _terms(self, dense: np.ndarray) -> list[np.ndarray]:
        """The terms of each total degree from 1 up, built a column at a time."""
        basis = [values.astype(np.float32) for values in self._basis(dense)]
        terms = [np.ones((len(dense), 1), np.float32)]
        terms += [np.empty((len(dense), 0), np.float32) for _ in self.shifts]
        for column in range(self.shifts.shape[1]):
            for total in range(len(self.shifts), 0, -1):  # downwards, so lower totals still lack this column
                powers = [power for power in range(1, total + 1) if self.norms[power - 1, column] > 0]
                products = [terms[total - power] * basis[power][:, column, None] for power in powers]
                terms[total] = np.hstack([terms[total], *products])
        terms[1] = np.hstack([terms[1], dense[:, self.shifts.shape[1] :]])
        return terms[1:]

    def expand(self, dense: np.ndarray) -> np.ndarray:
        expanded = np.empty((len(dense), len(self.allowed)), np.float32)
        for start in range(0, len(dense), 256):  # in pieces that stay in the processor's cache
            expanded[start : start + 256] = np.hstack(self._terms(dense[start : start + 256]))
        return np.clip(expanded, -1e6, 1e6, out=expanded)

    @cached_property
    def allowed(self) -> np.ndarray:
        """Terms by classes: whether the class's degree reaches the term."""
        no_rows = np.empty((0, self.shifts.shape[1] + self.n_others), np.float32)
        sizes = [terms.shape[1] for terms in self._terms(no_rows)]
        return np.repeat(np.arange(1, len(sizes) + 1), sizes)[:, None] <= self.degrees

    @property
    def n_extra_parameters(self) -> int:
        """What the recurrence adds to a linear network's count, less the weights held at zero."""
        return 2 * self.shifts.size - int(np.sum(~self.allowed))
