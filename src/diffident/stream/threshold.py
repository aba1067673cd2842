"""A threshold that moves to hold the error of accepted rows at a level, whatever the stream does.

The debt is the number of accepted errors beyond those allowed. Three rules keep it small:

1. The threshold is the widest at which recent rows, accepted or not, met a target.
2. The target lies below `max_error` while there is debt, and above it while there is credit. Credit is capped, so
   that a long easy spell cannot pay for a long bad one.
3. When the debt passes a limit, nothing is accepted for some labels. Then the limit is set a margin above the debt,
   and the next pause is twice as long.

The first two do the work. The third makes the bound in `AdaptiveThreshold` hold for any sequence.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from diffident.core.compiled import kernel
from diffident.core.stored_types import stored
from diffident.guarantee.certificate import check_max_error
from diffident.stream.calls import owned

_N_BINS, _LOWEST_ODDS, _BINS_PER_UNIT = 160, -11.0, 10.0
_ERRORS_IN_WINDOW, _ERRORS_IN_SPELL = 75.0, 20.0  # their rows are these over `max_error`
_LEAST_SPARE = 1.5
_DEBT_SCALE = 60.0  # a debt of this many errors would bring the target to 0
_MOST_CREDIT, _LEAST_TARGET = 20.0, 0.4
_MARGIN, _FIRST_PAUSE = 25.0, 20


@kernel
def _widest(tallies: np.ndarray, target: float) -> tuple[int, float]:
    """How many of the surest bins meet the target with something to spare, and their share of the rows."""
    n_rows, n_errors, n_bins, n_within = 1e-9, 0.0, 0, 0.0
    for k in range(tallies.shape[1]):
        n_rows, n_errors = n_rows + tallies[0, k], n_errors + tallies[1, k]
        spare = target * n_rows - n_errors - _LEAST_SPARE
        if spare > 0 and spare * spare > 0.25 * n_errors and tallies[0, k] > 0.05:
            n_bins, n_within = k + 1, n_rows
    return n_bins, n_within / n_rows


@kernel
def _count(tallies: np.ndarray, at: int, error: float, kept: float, target: float, ends_spell: bool) -> int:
    """Count a row in bin `at`, and return how many bins to accept.

    There are two tallies of rows and errors: a fading one, and one of the latest spell alone. A burst of errors
    would keep the first shut long after it has passed, so a spell that does far better takes its place.
    """
    fading, spell = tallies[0], tallies[1]
    for k in range(fading.shape[1]):
        fading[0, k], fading[1, k] = kept * fading[0, k] + 1e-30, kept * fading[1, k] + 1e-30
    for which in range(2):
        tallies[which, 0, at] += 1
        tallies[which, 1, at] += error
    if ends_spell:
        is_better = _widest(spell, target)[1] > 2 * _widest(fading, target)[1]
        for k in range(fading.shape[1]):
            for part in range(2):
                fading[part, k], spell[part, k] = spell[part, k] if is_better else fading[part, k], 0
    return _widest(fading, target)[0]


@stored(
    "AdaptiveThreshold",
    "max_error threshold n_labelled n_accepted n_errors debt limit n_pauses pause_left tallies",
    is_stream=True,
)
@dataclass
class AdaptiveThreshold:
    """Decides which rows to accept from their expected errors, and learns from the real ones.

    For any sequence, with t labels of which at most d are awaited at once, the labelled rows that it accepts have

        n_errors <= max_error * n_accepted + (26 + d) * (1 + log2(1 + t / 20))

    Attributes
    ----------
    threshold : rows with a lower expected error are accepted; 0 accepts nothing
    n_labelled, n_accepted, n_errors : labelled rows, those of them that were accepted, and their errors
    """

    max_error: float
    threshold: float = 0.0
    n_labelled: int = 0
    n_accepted: int = 0
    n_errors: float = 0.0
    debt: float = 0.0
    limit: float = _MARGIN
    n_pauses: int = 0
    pause_left: int = 0
    tallies: np.ndarray = field(default_factory=lambda: np.zeros((2, 2, _N_BINS)), repr=False, compare=False)

    def __post_init__(self) -> None:
        self.max_error = check_max_error(self.max_error)

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update(fields)
        self.tallies = owned(self.tallies)

    def accepts(self, expected_error: float) -> bool:
        return bool(expected_error < self.threshold)

    def update(self, expected_error: float, error: float, accepted: bool) -> None:
        """Learn a row's real error, given with its expected error and the decision at the time."""
        if not (0 <= error <= 1 and expected_error >= 0):
            raise ValueError(
                f"error={error!r} must be from 0 to 1, and expected_error={expected_error!r} 0 or more. "
                "Only a bounded error can be held at a level."
            )
        self.n_labelled += 1
        if accepted:
            self.n_accepted += 1
            self.n_errors += error
            self.debt = max(self.debt + error - self.max_error, -_MOST_CREDIT)
        if self.pause_left:
            self.pause_left -= 1
            self.limit = max(self.limit, self.debt + _MARGIN)
        elif self.debt > self.limit:
            self.pause_left = _FIRST_PAUSE << self.n_pauses
            self.n_pauses += 1

        share = min(max(expected_error, 1e-9), 1 - 1e-9)
        at = min(max(int((math.log(share / (1 - share)) - _LOWEST_ODDS) * _BINS_PER_UNIT), 0), _N_BINS - 1)
        target = self.max_error * max(1 - self.debt / _DEBT_SCALE, _LEAST_TARGET)
        ends_spell = self.n_labelled % math.ceil(_ERRORS_IN_SPELL / self.max_error) == 0
        n_bins = _count(self.tallies, at, float(error), 1 - self.max_error / _ERRORS_IN_WINDOW, target, ends_spell)
        if self.pause_left or not n_bins:
            self.threshold = 0.0
        else:  # with the cap, a module that notices drift stops the errors before the tallies have to
            self.threshold = min(
                1 / (1 + math.exp(-_LOWEST_ODDS - n_bins / _BINS_PER_UNIT)), max(0.5, 2 * self.max_error)
            )
