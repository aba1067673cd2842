"""What cross-fitted rows showed of each class, by which the tests of promises on classes are planned."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from diffident.core.stored_types import stored
from diffident.guarantee.sequence import RiskCoverageCurve

# Numbers of rows, as multiples of the rows truly of the class. They are closest where its answers tend to run out.
SIZES = np.concatenate([[0.02, 0.05], np.arange(0.1, 0.69, 0.1), np.arange(0.7, 1.11, 0.04), [1.2, 1.4, 2, 4]])
MISS_RATES = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 0.6])
_MOST_LOG_ODDS = 30.0
_N_REFERENCES = 2000


@stored("ClassPlans", "shares doubts risks misses")
@dataclass(frozen=True)
class ClassPlans:
    """A line for each class. Chances are kept as log odds."""

    shares: np.ndarray  # of all rows
    doubts: np.ndarray  # that the class is the answer, at the last of each of `SIZES` likeliest rows
    risks: np.ndarray  # the error of answering it for those rows
    misses: np.ndarray  # its chance, at each of `MISS_RATES` among its own rows

    @classmethod
    def of(cls, chances: np.ndarray, truths: np.ndarray) -> ClassPlans:
        """From rows by classes, and each row's class."""
        lines = [_plan(column, truths == code) for code, column in enumerate(chances.T)]
        return cls(*(np.array(each).astype(np.float16).astype(np.float64) for each in zip(*lines, strict=True)))

    def _coverage(self, code: int, share: float) -> np.ndarray:
        coverage: np.ndarray = SIZES * max(self.shares[code], 1e-9) / share
        return coverage

    def curve(self, code: int, share: float) -> RiskCoverageCurve:
        """For answering the class, among the `share` of all rows that are likeliest to be of it."""
        return RiskCoverageCurve(self._coverage(code, share), self.risks[code])

    def reference(self, code: int, share: float) -> np.ndarray:
        """Doubts like those of the same rows."""
        places = (np.arange(_N_REFERENCES) + 0.5) / _N_REFERENCES
        doubts: np.ndarray = special.expit(np.interp(places, self._coverage(code, share), self.doubts[code]))
        return doubts

    def doubt_at(self, code: int, rate: float) -> float:
        """The threshold at which answers of the class are wrong about this often."""
        return float(special.expit(np.interp(rate, np.maximum.accumulate(self.risks[code]), self.doubts[code])))

    def chance_at(self, code: int, rate: float) -> float:
        """The chance of the class that about this share of its rows stay below."""
        return float(special.expit(np.interp(np.log(rate), np.log(MISS_RATES), self.misses[code])))


def _plan(chances: np.ndarray, is_class: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    order = np.argsort(-chances)
    sizes = np.ceil(SIZES * is_class.sum()).clip(1, len(order)).astype(int)
    doubts = 1 - chances[order]
    risks = np.cumsum(doubts + ~is_class[order])[sizes - 1] / sizes / 2  # as in a `RiskCoverageCurve`
    misses = np.quantile(chances[is_class], MISS_RATES) if is_class.any() else MISS_RATES
    return float(is_class.mean()), _log_odds(doubts[sizes - 1]), risks, _log_odds(misses)


def _log_odds(chances: np.ndarray) -> np.ndarray:
    """To an eighth, so that a file holds no row's own."""
    log_odds: np.ndarray = np.round(8 * special.logit(chances).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)) / 8
    return log_odds
