"""Reading a predictor's own scores: probabilities, margins, or one number of any scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from diffident.confidence.cases import CLASSES, LABELS, Cases

_LEAST_LOG = -700.0
_CREDIBLE_ODDS = 6.0


class Reading(NamedTuple):
    """What one piece of evidence says."""

    columns: np.ndarray  # rows by outputs (or 1, for all alike) by features
    log_p: np.ndarray | None = None  # rows by classes, if it has an opinion on the class


def compress(logits: np.ndarray) -> np.ndarray:
    """Keep the order of extreme log odds, but not their size, which no sample can vouch for."""
    return _CREDIBLE_ODDS * np.arcsinh(logits / _CREDIBLE_ODDS)


def answer_odds(log_p: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of each answer against all its rivals, and against the best one.

    An answer that is not among the classes gets the worst score in its row.
    """
    each, known = np.arange(len(codes)), (codes >= 0) & (codes < log_p.shape[1])
    own = np.where(known, log_p[each, np.where(known, codes, 0)], log_p.min(axis=1) - 5)
    rivals = log_p.copy()
    rivals[each[known], codes[known]] = -np.inf
    best = rivals.max(axis=1)
    margin = own - best
    return margin - np.log(np.exp(rivals - best[:, None]).sum(axis=1)), margin


def all_right_odds(odds: np.ndarray) -> np.ndarray:
    """From the log odds that each output is right, those that all are, were they independent."""
    log_all = -np.logaddexp(0, -odds).sum(axis=1, keepdims=True)
    return log_all - np.log(-np.expm1(np.minimum(log_all, -1e-300)))


@dataclass
class ScoreReader:
    """Turns scores into log odds, or into standard units where they are not probabilities."""

    is_probability: bool
    floor: float  # stands in for a probability of exactly 0
    center: float
    scale: float
    if_missing: float  # the least sure score seen
    per_output: bool

    @classmethod
    def fit(cls, scores: np.ndarray, per_output: bool) -> "ScoreReader":
        finite = scores[np.isfinite(scores)][:1_000_000]
        if not len(finite):
            raise ValueError("scores has no finite number. Leave scores= out if the predictor gives none.")
        is_probability = bool(finite.min() >= 0 and finite.max() <= 1 + 1e-6)
        inner = np.minimum(finite, 1 - finite) if scores.shape[1] == 1 else finite
        floor = max(float(inner[inner > 0].min(initial=0.02)) / 2, 1e-300)
        low, center, high = np.quantile(finite, [0.1, 0.5, 0.9])
        scale = float(high - low) / 5 or float(finite.std()) or 1.0
        return cls(is_probability, floor, float(center), scale, float(finite.min()), per_output)

    def _filled(self, scores: np.ndarray) -> np.ndarray:
        return np.nan_to_num(scores, nan=self.if_missing, posinf=1e100, neginf=-1e100)

    def _logs(self, scores: np.ndarray) -> np.ndarray:
        if self.is_probability:
            return np.log(np.clip(scores, self.floor, 1))
        return (scores - self.center) / self.scale

    def _odds(self, scores: np.ndarray) -> np.ndarray:
        return self._logs(scores) - self._logs(1 - scores) if self.is_probability else self._logs(scores)

    def read(self, cases: Cases) -> Reading:
        """The first feature is the predictor's own sureness of its answer; others are further views of it."""
        assert cases.said.scores is not None
        scores, answers = self._filled(cases.said.scores), cases.answers
        if answers.kind == CLASSES and scores.shape[1] > 1:
            logs = self._logs(scores)
            odds, margin = answer_odds(logs, cases.codes)
            if not self.is_probability:
                odds, margin = margin, logs.max(axis=1)  # margins have no scale in which to add up rivals
            log_p = np.full((len(logs), len(answers.classes)), -8.0)  # for classes that it never answers
            log_p[:, : logs.shape[1]] = np.maximum(logs - logsumexp(logs, axis=1, keepdims=True), _LEAST_LOG)
            return Reading(
                np.stack([compress(odds), np.arcsinh(odds), compress(margin)], axis=1)[:, None], compress(log_p)
            )

        odds = self._odds(scores)
        if answers.kind == LABELS and scores.shape[1] == answers.n_outputs:
            signed = odds if self.is_probability else scores / self.scale
            toward_answer = signed * (2 * cases.numbers - 1)
            if not self.per_output:
                toward_answer, odds = all_right_odds(toward_answer), all_right_odds(odds)
            return Reading(np.stack([compress(toward_answer), np.arcsinh(toward_answer), compress(odds)], axis=2))

        if not (self.per_output and scores.shape[1] == answers.n_outputs):
            odds = odds.mean(axis=1, keepdims=True)
        views = [compress(odds), np.arcsinh(odds)]
        if answers.kind == CLASSES and len(answers.classes) == 2:
            # One column for two classes is often the score of one class, and not of the answer.
            side = np.where(cases.codes == 0, 1.0, -1.0)[:, None]
            views += [side * views[0], side]
        return Reading(np.stack(views, axis=2))
