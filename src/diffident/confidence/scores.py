"""Reading a predictor's own scores: probabilities, margins, or one number of any scale."""

import math
from dataclasses import dataclass

import numpy as np

from diffident.confidence.output_schema import OutputSchema
from diffident.confidence.predictions import CLASSES, LABELS, Predictions
from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.differential.elementary import exp, largest, log
from diffident.table.labels import as_numbers
from diffident.table.rounding import rounded

LEAST_LOG = -700.0
_LOG_OF_TINIEST = math.log(1e-300)
CREDIBLE_ODDS = 6.0
_HUGE = 1e100  # stands in for an infinite score


@dataclass(slots=True)
class EvidenceFeatures:
    """What one piece of evidence says."""

    columns: np.ndarray  # rows by outputs (or 1, for all alike) by features
    log_p: np.ndarray | None = None  # rows by classes, if it has an opinion on the class


@kernel
def _compressed(logit: float) -> float:
    size = min(abs(logit) / CREDIBLE_ODDS, 1e150)  # its square is finite
    return math.copysign(CREDIBLE_ODDS * log(size + np.sqrt(size * size + 1)), logit)  # asinh, but faster


@kernel
def _compress_flat(logits: np.ndarray) -> np.ndarray:
    result = np.empty(len(logits))
    for k in range(len(logits)):
        result[k] = _compressed(logits[k])
    return result


def compress(logits: np.ndarray) -> np.ndarray:
    """Keep the order of extreme log odds, but not their size, which no sample can vouch for."""
    return _compress_flat(np.array(logits, np.float64, order="C").ravel()).reshape(logits.shape)


@kernel
def _answer_odds(log_p: np.ndarray, code: int) -> tuple[float, float, float]:
    """For one row: the answer's log odds against all its rivals and against the best one, and the row's log sum.

    An answer that is not among the classes gets the worst score in its row.
    """
    is_known, total = 0 <= code < len(log_p), 0.0
    best = max(largest(log_p[:code]), largest(log_p[code + 1 :])) if is_known else largest(log_p)
    for j in range(len(log_p)):
        total += 0.0 if j == code else exp(min(log_p[j] - best, 0.0))
    rivals = best + np.log(total)
    if not is_known:
        worst = np.inf
        for j in range(len(log_p)):
            worst = min(worst, log_p[j])
        return worst - 5 - rivals, worst - 5 - best, rivals
    own = log_p[code]
    return own - rivals, own - best, max(own, rivals) + np.log(1 + np.exp(-abs(own - rivals)))


@kernel
def read_opinion(log_p: np.ndarray, codes: np.ndarray, columns: np.ndarray) -> None:
    """Fill one feature with the compressed odds of each answer. `log_p` is floored and compressed in place."""
    for i in range(len(log_p)):
        for j in range(log_p.shape[1]):
            log_p[i, j] = max(log_p[i, j], _LOG_OF_TINIEST)
        columns[i, 0, 0] = _compressed(_answer_odds(log_p[i], codes[i])[0])
        for j in range(log_p.shape[1]):
            log_p[i, j] = _compressed(log_p[i, j])


def pooled_odds(opinions: np.ndarray, pool: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The same feature for the sum of several `log_p`, weighted by `pool`."""
    if len(opinions) != len(pool):
        raise ValueError("The weights of the opinions do not fit them: the model is damaged.")
    columns = np.empty((len(codes), 1, 1))
    _pool(opinions, pool, codes, columns)
    return columns


@kernel
def _pool(opinions: np.ndarray, pool: np.ndarray, codes: np.ndarray, columns: np.ndarray) -> None:
    pooled = np.empty(opinions.shape[2])
    for i in range(len(codes)):
        for j in range(len(pooled)):
            pooled[j] = 0
        for at in range(len(pool)):
            for j in range(len(pooled)):
                pooled[j] += pool[at] * opinions[at, i, j]
        columns[i, 0, 0] = _compressed(_answer_odds(pooled, codes[i])[0])


@kernel
def _to_logs(
    scores: np.ndarray, is_probability: bool, floor: float, center: float, scale: float, if_missing: float
) -> np.ndarray:
    logs = np.empty_like(scores)
    for i in range(len(scores)):
        for j in range(scores.shape[1]):
            score = scores[i, j] if scores[i, j] == scores[i, j] else if_missing
            score = math.copysign(_HUGE, score) if abs(score) == np.inf else score
            logs[i, j] = log(min(max(score, floor), 1.0)) if is_probability else (score - center) / scale
    return logs


@kernel
def _read_class_scores(
    logs: np.ndarray, codes: np.ndarray, is_probability: bool, columns: np.ndarray, log_p: np.ndarray
) -> None:
    for i in range(len(logs)):
        odds, margin, log_sum = _answer_odds(logs[i], codes[i])
        if not is_probability:  # margins have no scale in which to add up rivals
            odds, margin = margin, largest(logs[i])
        columns[i, 0, 0], columns[i, 0, 1], columns[i, 0, 2] = _compressed(odds), np.arcsinh(odds), _compressed(margin)
        n_scored = min(logs.shape[1], log_p.shape[1])
        for j in range(n_scored):
            log_p[i, j] = _compressed(max(logs[i, j] - log_sum, LEAST_LOG))
        for j in range(n_scored, log_p.shape[1]):  # classes that the predictor never answers
            log_p[i, j] = _compressed(-8.0)


def all_right_odds(odds: np.ndarray) -> np.ndarray:
    """From the log odds that each output is right, those that all are, were they independent."""
    log_all = -np.logaddexp(0, -odds).sum(axis=1, keepdims=True)
    all_right: np.ndarray = log_all - np.log(-np.expm1(np.minimum(log_all, -1e-300)))
    return all_right


@stored("ScoreReader", "is_probability floor center scale if_missing per_output")
@dataclass
class ScoreReader:
    """Turns scores into log odds, or into standard units where they are not probabilities."""

    is_probability: bool
    floor: float  # stands in for a probability of exactly 0
    center: float
    scale: float
    if_missing: float  # a little below the least sure score seen
    per_output: bool

    @classmethod
    def fit(cls, scores: np.ndarray, per_output: bool) -> ScoreReader:
        finite = scores[np.isfinite(scores)][:1_000_000]
        if not len(finite):
            raise ValueError("scores has no finite number. Leave scores= out if the predictor gives none.")
        is_probability = bool(finite.min() >= 0 and finite.max() <= 1 + 1e-6)
        inner = np.minimum(finite, 1 - finite) if scores.shape[1] == 1 else finite
        floor = max(float(inner[inner > 0].min(initial=0.02)) / 2, 1e-300)
        low, center, high = np.quantile(finite, [0.1, 0.5, 0.9])
        scale = float(high - low) / 5 or float(finite.std()) or 1.0
        least = float(finite.min())
        floor, least = rounded(
            [floor, least], [floor / 4, least / 4 if is_probability else scale / 4], np.floor
        ).tolist()
        center, scale = rounded([center, scale], scale / 8).tolist()
        return cls(is_probability, floor, center, scale, least, per_output)

    def _logs(self, scores: np.ndarray) -> np.ndarray:
        scores = scores if scores.flags.carray else scores.copy()
        return _to_logs(scores, self.is_probability, self.floor, self.center, self.scale, self.if_missing)

    def _odds(self, scores: np.ndarray) -> np.ndarray:
        return self._logs(scores) - self._logs(1 - scores) if self.is_probability else self._logs(scores)

    def read(self, predictions: Predictions, schema: OutputSchema, codes: np.ndarray) -> EvidenceFeatures:
        """The first feature is the predictor's own sureness of its answer; others are further views of it."""
        scores = predictions.scores
        assert scores is not None
        if schema.kind == CLASSES and scores.shape[1] > 1:
            columns, log_p = np.empty((len(scores), 1, 3)), np.empty((len(scores), len(schema.classes)))
            _read_class_scores(self._logs(scores), codes, self.is_probability, columns, log_p)
            return EvidenceFeatures(columns, log_p)

        scores = np.nan_to_num(scores, nan=self.if_missing, posinf=_HUGE, neginf=-_HUGE)
        odds = self._odds(scores)
        if schema.kind == LABELS and scores.shape[1] == schema.n_outputs:
            signed = odds if self.is_probability else scores / self.scale
            toward_answer = signed * (2 * as_numbers(predictions.answers, "prediction").reshape(scores.shape) - 1)
            if not self.per_output:
                toward_answer, odds = all_right_odds(toward_answer), all_right_odds(odds)
            return EvidenceFeatures(
                np.stack([compress(toward_answer), np.arcsinh(toward_answer), compress(odds)], axis=2)
            )

        if not (self.per_output and scores.shape[1] == schema.n_outputs):
            odds = odds.mean(axis=1, keepdims=True)
        views = [compress(odds), np.arcsinh(odds)]
        if schema.kind == CLASSES and len(schema.classes) == 2:
            # One column for two classes is often the score of one class, and not of the answer.
            side = np.where(codes == 0, 1.0, -1.0)[:, None]
            views += [side * views[0], side]
        return EvidenceFeatures(np.stack(views, axis=2))
