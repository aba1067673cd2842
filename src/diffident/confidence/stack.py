"""Weighing evidence: a small linear model over the pieces that pay on held-out rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffident.confidence.glm import GLM, GLMFit, fit_glm, mean_of
from diffident.confidence.scores import EvidenceFeatures, pooled_odds
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.core.threads import map_threads
from diffident.differential.calibration import fit_softmax_weights

SCORE, MARGIN = "score", "margin"
_LEAST_SLOPE = 0.01
_POOL_CELLS = 300_000
_BYTES_PER_NUMBER, _BYTES_PER_MODEL = 3, 1200


def _design(
    pieces: list[EvidenceFeatures], pool: np.ndarray, codes: np.ndarray | None, n_rows: int, n_outputs: int
) -> np.ndarray:
    """Rows by outputs by features. The last is the answer's odds when all opinions on the class are pooled."""
    blocks = [piece.columns for piece in pieces]
    if len(pool):
        assert codes is not None
        blocks.append(pooled_odds(np.array([each.log_p for each in pieces if each.log_p is not None]), pool, codes))
    if n_outputs > 1:
        blocks = [np.broadcast_to(block, (n_rows, n_outputs, block.shape[2])) for block in blocks]
    return np.concatenate(blocks or [np.empty((n_rows, n_outputs, 0))], axis=2)


def _hinges(scores: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The part of each score that falls between each pair of knots; positive slopes keep the order."""
    edges = np.array([-np.inf, *knots.tolist(), np.inf])
    hinges: np.ndarray = np.minimum(np.maximum(scores[:, None], edges[:-1]), edges[1:])
    return hinges


@kernel
def _read_head(
    features: np.ndarray,
    slopes: np.ndarray,
    intercept: float,
    knots: np.ndarray,
    spline_slopes: np.ndarray,
    spline_intercept: float,
    scores: np.ndarray,
) -> None:
    """Fill `scores` with spline(_hinges(glm(features), knots)), in one call and without the hinges' memory."""
    for i in range(len(features)):
        score, scores[i] = intercept, spline_intercept
        for j in range(len(slopes)):
            score += features[i, j] * slopes[j]
        for k in range(len(knots) + 1):
            low, high = knots[k - 1] if k else -np.inf, knots[k] if k < len(knots) else np.inf
            scores[i] += spline_slopes[k] * min(max(score, low), high)


@stored("Head", "glm knots spline factor")
@dataclass
class Head:
    """From features to one output's expected error."""

    glm: GLM
    knots: np.ndarray
    spline: GLM  # a rising piecewise-linear map of the GLM's score
    factor: float  # for sizes: their unit, corrected so that the means agree

    def __call__(self, features: np.ndarray, is_probability: bool) -> np.ndarray:
        glm, spline, scores = self.glm, self.spline, np.empty(len(features))
        if features.shape[1] != len(glm.slopes):
            raise ValueError("The weights of the evidence do not fit it: the model is damaged.")
        features = np.ascontiguousarray(features)
        _read_head(features, glm.slopes, glm.intercept, self.knots, spline.slopes, spline.intercept, scores)
        means = mean_of(scores, is_probability)
        return means if self.factor == 1 else self.factor * means


@stored("Stack", "pool heads is_probability")
@dataclass
class Stack:
    pool: np.ndarray
    heads: list[Head]
    is_probability: bool

    def __call__(self, pieces: list[EvidenceFeatures], codes: np.ndarray | None, n_rows: int) -> np.ndarray:
        features = _design(pieces, self.pool, codes, n_rows, len(self.heads))
        if len(self.heads) == 1:
            return self.heads[0](features[:, 0], self.is_probability)[:, None]
        return np.column_stack([head(features[:, at], self.is_probability) for at, head in enumerate(self.heads)])


def falling_stack(score: EvidenceFeatures, errors: np.ndarray, weights: np.ndarray) -> Stack:
    """Chances of failure that fall as the score rises, even if these rows say otherwise."""
    features = score.columns[:, 0]
    glm = fit_glm(features, errors, weights, True, np.array([-1.0])).glm
    slopes = np.minimum(glm.slopes, -_LEAST_SLOPE)
    glm = GLM(slopes, glm.intercept + float((glm.slopes - slopes) @ features.mean(axis=0)))
    return Stack(np.empty(0), [Head(glm, np.empty(0), GLM(np.ones(1), 0.0), 1.0)], True)


class Attempt(NamedTuple):
    names: list[str]
    pool: np.ndarray
    features: np.ndarray
    fits: list[GLMFit]
    losses: np.ndarray


@dataclass
class ForwardSelector:
    """Starts from the predictor's own score, and adds evidence only while held-out rows show a gain."""

    pieces: dict[str, EvidenceFeatures]
    sizes: dict[str, int]  # the numbers that each piece would add to the file
    errors: np.ndarray
    weights: np.ndarray
    cluster_ids: np.ndarray | None
    is_probability: bool
    codes: np.ndarray | None
    labels: np.ndarray | None
    n_jobs: int | None

    def _attempt(self, names: list[str]) -> Attempt:
        pieces = [self.pieces[name] for name in names]
        opinions = [piece.log_p for piece in pieces if piece.log_p is not None]
        pool = np.empty(0)
        if len(opinions) > 1 and self.labels is not None:
            some = slice(max(_POOL_CELLS // opinions[0].shape[1], 2000))
            stacked = np.stack([log_p[some] for log_p in opinions])
            pool = fit_softmax_weights(
                stacked, self.labels[some], self.weights[some], np.full(len(stacked), 1 / len(stacked))
            )
        features = _design(pieces, pool, self.codes, *self.errors.shape).transpose(1, 0, 2)
        prior = np.zeros(features.shape[2])
        if names[:1] == [SCORE]:
            prior[0] = -1.0  # until errors show otherwise, a surer answer is a safer one
        fits = [
            fit_glm(each, errors, self.weights, self.is_probability, prior)
            for each, errors in zip(features, self.errors.T, strict=True)
        ]
        return Attempt(names, pool, features, fits, np.sum([fit.losses for fit in fits], axis=0))

    def _price(self, name: str) -> float:
        """The share of the loss that a piece must remove: more for one that would swell the file."""
        return min(0.003 + self.sizes.get(name, 0) / 2_000_000, 0.1)

    def has_room(self, names: list[str], room: float) -> bool:
        stored = [self.sizes[name] for name in names if name in self.sizes]
        return sum(_BYTES_PER_NUMBER * size + (_BYTES_PER_MODEL if size else 0) for size in stored) <= room

    def _pays(self, before: np.ndarray, after: np.ndarray, least_share: float) -> bool:
        gains = before - after if self.cluster_ids is None else np.bincount(self.cluster_ids, before - after)
        noise = np.sqrt(gains @ gains)
        # Of many candidates on few rows, one will look good by luck.
        doubt = 2.5 if len(before) < 400 else 1.5 if len(before) < 1000 else 1.0
        floor = np.sum(before if self.is_probability else self.weights * self.errors.shape[1]) * least_share
        return bool(gains.sum() > max(doubt * noise, floor, 2.0))

    def choose(self, among: list[str], room: float = np.inf) -> Attempt:
        """`room` is the bytes that the evidence may take in the model file."""
        best = self._attempt([SCORE] if SCORE in among else [])
        while others := [name for name in among if name not in best.names and self.has_room([*best.names, name], room)]:
            attempts = map_threads(self._attempt, [[*best.names, name] for name in others], self.n_jobs)
            paying = [each for each in attempts if self._pays(best.losses, each.losses, self._price(each.names[-1]))]
            if not paying:
                break
            best = min(paying, key=lambda each: each.losses.sum())
        return best

    def stack(self, chosen: Attempt) -> tuple[Stack, np.ndarray]:
        """The stack over the evidence kept, and each row's held-out expected error."""
        heads, held_out = zip(*map(self._head, chosen.features, chosen.fits, self.errors.T, strict=True), strict=True)
        return Stack(chosen.pool, list(heads), self.is_probability), np.column_stack(held_out)

    def _head(self, features: np.ndarray, fit: GLMFit, errors: np.ndarray) -> tuple[Head, np.ndarray]:
        """Bend the GLM's score where a straight one is miscalibrated."""
        head, held_out = Head(fit.glm, np.empty(0), GLM(np.ones(1), 0.0), 1.0), fit.held_out_scores
        scores = fit.glm(features)
        for n_knots in (4, 2, 1):
            # Knots go where the errors are, as well as where the rows are.
            order = np.argsort(scores)
            mass = np.cumsum(errors[order] / (errors.mean() + 1e-12) + 1)
            knots = np.unique(
                scores[order][np.searchsorted(mass, mass[-1] * np.arange(1, n_knots + 1) / (n_knots + 1))]
            )
            hinges = _hinges(scores, knots)
            bent = fit_glm(hinges, errors, self.weights, self.is_probability, hinges.std(axis=0))
            straight = fit_glm(scores[:, None], errors, self.weights, self.is_probability, scores.std(keepdims=True))
            slopes = np.where(hinges.std(axis=0) > 1e-9, bent.glm.slopes, 1.0)
            if slopes.min() > 0.02 and self._pays(straight.losses, bent.losses, 0.0):
                idle = (slopes - bent.glm.slopes) @ hinges[0]  # stretches that no row fell in keep slope 1
                head.knots, head.spline = knots, GLM(slopes, bent.glm.intercept - float(idle))
                held_out = head.spline(_hinges(held_out, knots))
                break
        expected = mean_of(held_out, self.is_probability)
        if not self.is_probability and errors.any():
            head.factor = float(errors @ self.weights / (head(features, False) @ self.weights))
        return head, expected * head.factor
