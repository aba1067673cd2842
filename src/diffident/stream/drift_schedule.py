"""How far along its course of learning the stream classifier is. A rise in errors sends it back."""

import math
from dataclasses import dataclass

from diffident.core.stored_types import stored
from diffident.differential.schedule import count_exponent

_HALF_WAY = 10_000  # rows until the objective has moved half as far towards the count as it ever will
_FAST, _SLOW = 1 / 30, 1 / 1000
_SURE_ENOUGH = 4.0  # standard errors


@stored("DriftSchedule", "age recent_error usual_error n_rows", is_stream=True)
@dataclass(slots=True)
class DriftSchedule:
    """Near the count, a row far on the wrong side has almost no gradient, and after drift all rows are such."""

    age: float = 0.0
    recent_error: float = 1.0
    usual_error: float = 1.0
    n_rows: int = 0

    def advance(self, is_wrong: bool) -> bool:
        """Count a row. Return whether errors are clearly above their usual rate."""
        self.n_rows += 1
        self.recent_error += max(_FAST, 1 / self.n_rows) * (is_wrong - self.recent_error)
        usual = self.usual_error = self.usual_error + max(_SLOW, 1 / self.n_rows) * (is_wrong - self.usual_error)
        is_drifting = self.recent_error > usual + 0.1 + _SURE_ENOUGH * math.sqrt(usual * (1 - usual) * _FAST / 2)
        self.age = 0.9 * self.age if is_drifting else self.age + 1
        return is_drifting

    @property
    def exponent(self) -> float:
        return float(count_exponent(0.8 * self.age / (self.age + _HALF_WAY)))
