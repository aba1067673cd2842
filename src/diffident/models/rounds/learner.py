"""The model that learns between rounds. It is fitted dozens of times, on few rows, and answers only the rows at hand.

So it may hold its training rows, which a saved model may not: kernel ridge regression takes one solve, needs no search,
and gives every row's left-out answer with it. Each block of features has its own models, and their outputs are pooled.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special
from threadpoolctl import ThreadpoolController

from diffident.core.threads import map_threads
from diffident.differential.calibration import fit_softmax_weights
from diffident.table.encoder import Encoder, Layout, text_columns
from diffident.table.prototypes import squared_distances
from diffident.table.sentence_encoder import SentenceEncoder
from diffident.table.source import Table

MOST_ROWS = 16_000
_ROWS_PER_SOLVE = 4000  # a solve is cubic, so more rows are split among several
_ROWS_PER_CHUNK = 1000
_MOST_NUMBERS = 1024
_MOST_CLASSES = 1000
_MOST_CLASSES_FOR_TREES = 64  # every node holds a number for each class
_N_FOLDS, _FEWEST_ROWS_TO_BOOST = 3, 300
_MOST_TO_BOOST = 600  # classes times columns, which its time grows with


class Features(NamedTuple):
    """Of all rows. A block that the table lacks has no columns."""

    numbers: np.ndarray
    terms: sparse.csr_array
    embeddings: np.ndarray

    @classmethod
    def of(cls, table: Table, layout: Layout, text_encoder: SentenceEncoder | None, n_jobs: int | None) -> Features:
        inputs = Encoder.fit_encode(table, layout.kinds)[1]
        numbers, embeddings = inputs.dense, np.empty((table.n_rows, 0), np.float32)
        if numbers.shape[1] > _MOST_NUMBERS:
            numbers = numbers @ np.random.default_rng(0).standard_normal((numbers.shape[1], _MOST_NUMBERS), np.float32)
        if text_encoder:
            embeddings = np.hstack([text_encoder.embed(table, column, n_jobs) for column in text_columns(layout)])
            embeddings -= embeddings.mean(axis=0)
            embeddings /= np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-6)
        terms = inputs.matrix
        terms.indices, terms.indptr = sparse.safely_cast_index_arrays(terms)  # k-means takes only 32 bits
        return cls(_standardised(numbers), terms, embeddings)

    def take(self, rows: np.ndarray) -> Features:
        return Features(self.numbers[rows], self.terms[rows], self.embeddings[rows])

    def points(self, rows: np.ndarray) -> np.ndarray | sparse.csr_array:
        """Where these rows lie, for telling which are alike."""
        dense = np.hstack([self.numbers[rows], self.embeddings[rows]])
        if self.embeddings.size or not self.terms.shape[1]:
            return dense if dense.size else np.zeros((len(rows), 1))
        return sparse.hstack([sparse.csr_array(dense), self.terms[rows]], format="csr")


def _standardised(numbers: np.ndarray) -> np.ndarray:
    """Centred, and at a mean squared distance of 1 from the centre."""
    centred = numbers - numbers.mean(axis=0)
    return np.asarray(centred / np.float32(math.sqrt(centred.var(axis=0).sum()) or 1))


class _Part(NamedTuple):
    """Models that share their work. Outputs are models by rows by classes."""

    left_out: np.ndarray  # for each training row, from a fit without it
    outputs: Callable[[Features], np.ndarray]


def _solve(kernel: np.ndarray, targets: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and the left-out outputs: targets - coefficients / diag(inverse)."""
    # Rounding grows with the kernel's size, and must not undo the ridge.
    steadied = kernel + np.diag(np.float32(ridge) + 1e-4 * kernel.diagonal())
    root = linalg.cholesky(steadied, lower=True, overwrite_a=True, check_finite=False)
    inverse_root = linalg.lapack.strtri(root, lower=1, overwrite_c=1)[0]
    coefficients = inverse_root.T @ (inverse_root @ targets)
    return coefficients, targets - coefficients / np.einsum("ij,ij->j", inverse_root, inverse_root)[:, None]


def _on_terms(rows: Features, targets: np.ndarray) -> _Part:
    """Linear. Only the terms that these rows have get weights, as a sparse matrix may have millions."""
    used = np.unique(rows.terms.indices)
    terms = rows.terms[:, used]
    kernel = (terms @ terms.T).toarray()
    coefficients, left_out = _solve(kernel, targets, max(kernel.diagonal().mean() / 4, 1e-3))
    weights = terms.T @ coefficients
    return _Part(left_out[None], lambda new: (new.terms[:, used] @ weights)[None])


def _on_embeddings(rows: Features, targets: np.ndarray) -> _Part:
    def kernel(new: Features) -> np.ndarray:
        return np.asarray(np.exp(-squared_distances(new.embeddings, rows.embeddings)))

    coefficients, left_out = _solve(kernel(rows), targets, 0.05)
    return _Part(left_out[None], lambda new: (kernel(new) @ coefficients)[None])


def _on_numbers(rows: Features, targets: np.ndarray) -> _Part:
    """Distances count most in the directions in which a class varies least. One ridge suits clean labels, one noisy."""
    n_rows, width = rows.numbers.shape
    means = targets.T @ rows.numbers / np.maximum(targets.sum(axis=0), 1)[:, None]
    within = (rows.numbers - targets @ means).astype(np.float64)
    variances, directions = np.linalg.eigh(within.T @ within / n_rows)
    metric = directions / np.sqrt(variances + (0.3 + 5 * width / n_rows) * variances.mean() + 1e-6)
    metric = (metric / (math.sqrt((rows.numbers @ metric).var(axis=0).sum()) or 1)).astype(np.float32)
    center = rows.numbers.mean(axis=0)
    points = (rows.numbers - center) @ metric

    def kernel(new: Features) -> np.ndarray:
        return np.asarray(np.exp(-np.sqrt(squared_distances((new.numbers - center) @ metric, points))))

    own = kernel(rows)
    np.fill_diagonal(own, 1)
    coefficients, left_out = zip(*(_solve(own, targets, ridge) for ridge in (0.02, 1.0)), strict=True)
    stacked = np.stack(coefficients)
    return _Part(np.stack(left_out), lambda new: kernel(new) @ stacked)


def _in_blocks(fit: Callable[[Features, np.ndarray], _Part], rows: Features, targets: np.ndarray) -> _Part:
    """The mean of fits to blocks of the rows, which come in random order."""
    blocks = np.array_split(np.arange(len(targets)), math.ceil(len(targets) / _ROWS_PER_SOLVE))
    parts = [fit(rows.take(block), targets[block]) for block in blocks]
    left_out = [
        np.mean([part.left_out if part is own else part.outputs(rows.take(block)) for part in parts], axis=0)
        for own, block in zip(parts, blocks, strict=True)
    ]
    return _Part(np.concatenate(left_out, axis=1), lambda new: np.mean([part.outputs(new) for part in parts], axis=0))


def _trees(rows: Features, targets: np.ndarray, seed: int) -> _Part:
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import, and texts do without it

    width = rows.numbers.shape[1]
    n_tried = math.ceil(min(0.3 * width, 3 * math.sqrt(width)))
    forest = ExtraTreesClassifier(60, max_features=n_tried, bootstrap=True, oob_score=True, random_state=seed)
    forest.fit(rows.numbers, targets.argmax(axis=1))
    return _Part(forest.oob_decision_function_[None], lambda new: forest.predict_proba(new.numbers)[None])


def _boosted(rows: Features, targets: np.ndarray) -> _Part:
    """On tables whose classes overlap, these rank the rows by risk far better than the others do."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    labels, folds = targets.argmax(axis=1), np.empty(len(targets), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _N_FOLDS
    left_out, models = np.empty_like(targets), []

    def outputs(model: HistGradientBoostingClassifier, numbers: np.ndarray) -> np.ndarray:
        with _openmp().limit(limits=1):
            return np.asarray(np.log(model.predict_proba(numbers) + 1e-6) / 10)  # on the scale of the others

    for fold in range(_N_FOLDS):
        model = HistGradientBoostingClassifier(max_iter=50, max_depth=4, early_stopping=False, random_state=0)
        with _openmp().limit(limits=1):
            models.append(model.fit(rows.numbers[folds != fold], labels[folds != fold]))
        left_out[folds == fold] = outputs(model, rows.numbers[folds == fold])
    return _Part(left_out[None], lambda new: np.mean([outputs(model, new.numbers) for model in models], axis=0)[None])


@cache
def _openmp() -> ThreadpoolController:
    """Its threads would ignore `n_jobs`."""
    return ThreadpoolController().select(user_api="openmp")


class Guesses(NamedTuple):
    """The two likeliest classes of each row."""

    first: np.ndarray
    second: np.ndarray
    lead: np.ndarray  # of the first over the second, in log probability
    log_odds: np.ndarray  # of the first against all others

    @classmethod
    def of(cls, outputs: np.ndarray, classes: np.ndarray) -> Guesses:
        """`outputs` is overwritten."""
        each, first = np.arange(len(outputs)), outputs.argmax(axis=1)
        best = outputs[each, first]
        outputs[each, first] = outputs.min(axis=1) - 30
        lead, log_odds = best - outputs.max(axis=1), best - special.logsumexp(outputs, axis=1)
        return cls(classes[first], classes[outputs.argmax(axis=1)], lead, log_odds)


@dataclass
class Learner:
    classes: np.ndarray
    parts: list[_Part]
    weights: np.ndarray

    @classmethod
    def fit(cls, features: Features, labels: np.ndarray, rng: np.random.Generator, n_jobs: int | None) -> Learner:
        """`labels` has a class code for each row of `features`, or a negative number."""
        counts = np.bincount(labels[labels >= 0])
        commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_CLASSES)]
        known = rng.permutation(np.flatnonzero(np.isin(labels, commonest)))[:MOST_ROWS]
        classes, codes = np.unique(labels[known], return_inverse=True)
        rows, targets, seed = features.take(known), np.eye(len(classes), dtype=np.float32)[codes], rng.integers(1 << 31)

        def fits() -> Iterator[Callable[[Features, np.ndarray], _Part]]:
            for block, fit in zip(rows, (_on_numbers, _on_terms, _on_embeddings), strict=True):
                if block.shape[1]:
                    yield partial(_in_blocks, fit)
            if rows.numbers.size and len(classes) <= _MOST_CLASSES_FOR_TREES and len(known) >= 10:
                yield partial(_trees, seed=int(seed))
            is_quick = 2 <= len(classes) <= 4 and 0 < len(classes) * rows.numbers.shape[1] <= _MOST_TO_BOOST
            if is_quick and len(known) >= _FEWEST_ROWS_TO_BOOST and targets.sum(axis=0).min() >= _N_FOLDS:
                yield _boosted

        shares = targets.mean(axis=0)
        parts = map_threads(lambda fit: fit(rows, targets), list(fits()), n_jobs) or [
            _Part(np.tile(shares, (1, len(known), 1)), lambda new: np.tile(shares, (1, len(new.numbers), 1)))
        ]
        left_out = np.concatenate([part.left_out for part in parts], dtype=np.float64)
        weights = np.full(len(left_out), 3.0)
        if len(classes) > 1:
            weights = fit_softmax_weights(left_out, codes, np.ones(len(codes)), weights)
        return cls(classes, parts, weights.astype(np.float32))

    def guess(self, features: Features, rows: np.ndarray, n_jobs: int | None) -> Guesses:
        def for_chunk(chunk: np.ndarray) -> Guesses:
            new = features.take(chunk)
            outputs = np.concatenate([part.outputs(new) for part in self.parts], dtype=np.float32)
            return Guesses.of(np.tensordot(self.weights, outputs, 1), self.classes)

        if not len(rows):
            return Guesses(rows, rows, np.empty(0), np.empty(0))
        found = map_threads(for_chunk, np.array_split(rows, len(rows) // _ROWS_PER_CHUNK + 1), n_jobs)
        return Guesses(*map(np.concatenate, zip(*found, strict=True)))
