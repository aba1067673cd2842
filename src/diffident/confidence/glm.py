"""A small generalised linear model of errors, with each row's leave-one-out loss for free."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from diffident.core.stored_types import stored

LARGEST_LOG = 40.0


def mean_of(scores: np.ndarray, is_probability: bool) -> np.ndarray:
    means: np.ndarray = expit(scores) if is_probability else np.exp(np.clip(scores, -LARGEST_LOG, LARGEST_LOG))
    return means


def _loss(scores: np.ndarray, errors: np.ndarray, is_probability: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's loss and its first two derivatives in the score.

    Sizes use Tweedie's loss with power 1.5: its minimum is the mean, it allows errors of exactly
    zero, and one huge error sways it less than it would Poisson's or the square.
    """
    if is_probability:
        p = expit(scores)
        softplus = np.maximum(scores, 0) - np.log(np.maximum(p, 1 - p))  # reuses p, where logaddexp would not
        return softplus - errors * scores, p - errors, p * (1 - p)
    root = np.exp(np.clip(scores, -LARGEST_LOG, LARGEST_LOG) / 2)
    return 2 * (root + errors / root), root - errors / root, (root + errors / root) / 2


@stored("GLM", "slopes intercept")
@dataclass
class GLM:
    """score = features @ slopes + intercept"""

    slopes: np.ndarray
    intercept: float

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scores: np.ndarray = features @ self.slopes + self.intercept
        return scores


class GLMFit(NamedTuple):
    glm: GLM
    held_out_scores: np.ndarray
    losses: np.ndarray  # of those scores, weighted


def fit_glm(
    features: np.ndarray, errors: np.ndarray, weights: np.ndarray, is_probability: bool, prior: np.ndarray
) -> GLMFit:
    """Newton's method, with the slopes of the standardised features pulled towards `prior`.

    Sizes should have a mean near 1. Half an error is spread over all rows, so that a predictor
    that was never wrong, or never right, still gets a finite score.
    """
    n_rows = len(errors)
    doubt = 0.5 / (n_rows + 1)
    smoothed = errors + doubt * (1 - 2 * errors if is_probability else 1)
    center, spread = features.mean(axis=0), features.std(axis=0)
    spread[spread < 1e-9] = np.inf
    design = np.vstack([((features - center) / spread).T, np.ones(n_rows)])
    pull, prior = np.append(np.ones(len(prior)), 1e-9), np.append(prior, 0.0)
    mean = np.average(smoothed, weights=weights)
    w = np.append(np.zeros(len(center)), np.log(mean / (1 - mean)) if is_probability else np.log(mean))

    def evaluate(w: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        losses, first, second = _loss(w @ design, smoothed, is_probability)
        return losses @ weights + pull @ (w - prior) ** 2 / 2, first * weights, second * weights

    loss, first, second = evaluate(w)
    for _ in range(50):
        gradient = design @ first + pull * (w - prior)
        inverse = np.linalg.inv((design * second) @ design.T + np.diag(pull))
        step = inverse @ gradient
        if step @ gradient < 1e-4:
            break
        for _ in range(30):
            trial = evaluate(w - step)
            if trial[0] <= loss:
                break
            step /= 2
        w, (loss, first, second) = w - step, trial

    # One Newton step away from the fit without row i (Rad and Maleki's approximate leave-one-out).
    leverage = np.sum(design * (inverse @ design), axis=0)
    held_out = w @ design + leverage * first / np.maximum(1 - leverage * second, 0.05)
    slopes = w[:-1] / spread
    glm = GLM(slopes, float(w[-1] - center @ slopes))
    return GLMFit(glm, held_out, weights * _loss(held_out, errors, is_probability)[0])
