"""The chance that a guess is wrong, learned from guesses that were made before the labeller answered.

Left-out answers would overstate it several times: the training rows were chosen for being hard.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, special

_FADING = 0.6  # per fit: what an earlier learner got wrong says less of this one
_BEND = 2.0  # beyond these log odds, errors thin out more slowly than the learner thinks
# The prior of the offset, the log of the slope, and the logit of the floor.
_USUAL, _SPREAD = np.array([-0.4, 0.6, -7.5]), np.array([2.0, 0.2, 2.5])


def _risks(parameters: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Logistic, above a floor for the labeller's own noise and for classes not yet seen."""
    offset, slope, floor = parameters[0], np.exp(parameters[1]), special.expit(parameters[2])
    sureness = _BEND * np.arcsinh(log_odds.astype(np.float64) / _BEND)
    return np.asarray(floor + (1 - floor) * special.expit(offset - slope * sureness))


@dataclass
class RiskModel:
    _seen: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # log odds, is wrong, weight

    def note(self, log_odds: np.ndarray, is_wrong: np.ndarray) -> None:
        self._seen = np.vstack([self._seen, np.column_stack([log_odds, is_wrong, np.ones(len(log_odds))])])

    def note_new_learner(self) -> None:
        self._seen[:, 2] *= _FADING

    def risks(self, log_odds: np.ndarray) -> np.ndarray:
        seen, is_wrong, weights = self._seen.T

        def loss(parameters: np.ndarray) -> float:
            risks = np.clip(_risks(parameters, seen), 1e-9, 1 - 1e-9)
            surprise = -weights @ np.log(np.where(is_wrong, risks, 1 - risks))
            return float(surprise + np.sum(((parameters - _USUAL) / _SPREAD) ** 2) / 2)

        bounds = [(-20, 20), (-5, 3), (-12, 5)]
        return _risks(optimize.minimize(loss, _USUAL, method="L-BFGS-B", bounds=bounds).x, log_odds)
