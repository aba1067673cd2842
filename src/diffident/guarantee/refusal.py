"""What to say when nothing can be promised, and how many rows would do."""

import numpy as np

from diffident.guarantee.bounds import binomial_tail, fewest_rows
from diffident.guarantee.tally import Tally
from diffident.guarantee.thresholds import thresholds_at

_LAST_START_SHARE = 1 / 8  # about what the widest candidate has of the level, if none is handed on to it


def rows_to_show(true_error: float, rate: float, level: float) -> int | None:
    """How many rows of this error would all be accepted four times in five; None if ten million would not."""
    if not true_error:
        return fewest_rows(rate, level)
    sizes = np.ceil(fewest_rows(rate, level) * 1.03 ** np.arange(450))
    unlucky = np.floor(sizes * true_error + 0.84 * np.sqrt(sizes * true_error * (1 - true_error)) + 0.5)
    enough = sizes[(sizes <= 1e7) & (binomial_tail(unlucky, sizes, rate) <= _LAST_START_SHARE * level)]
    return int(enough[0]) if len(enough) else None


def refusal(tally: Tally, n_rows: int, rate: float, level: float, next_level: float, unit: float = 1.0) -> str:
    """Why nothing can be promised at `level`, and what could be at the next look's."""

    def shown(share: float) -> str:
        return f"{100 * share:.3g}%" if unit == 1 else f"{share * unit:.3g}"

    n_tested = len(tally.scores)
    n_independent = round(tally.n_independent[-1] * n_rows / n_tested)
    rows, is_related = f"{n_rows:,} certifying rows", n_independent < 0.9 * n_rows
    if is_related:
        rows += f", worth {n_independent:,} independent ones after allowing for copies, groups and order"
    needed = fewest_rows(rate, level)
    if n_independent < needed:
        reason = f"Promising {shown(rate)} takes at least {needed:,} accepted rows with no error; there are {rows}."
    else:
        reason = f"No threshold can be shown to keep the error within {shown(rate)} on {rows}."
    n_surest = tally.n_within(thresholds_at(tally.scores, np.geomspace(1, n_tested, 200)))
    if not len(n_surest) or not n_independent:
        return reason
    bounds = tally.upper_bounds(n_surest, next_level / 4)
    best = int(bounds.argmin())
    size = int(n_surest[best])
    if bounds[best] <= rate:  # in hindsight a threshold would have passed, but it was not among those reached
        reason += " It was a near miss."
    elif bounds[best] < 0.5:
        reason += f" About {shown(bounds[best])} is within reach."
    enough = rows_to_show(tally.error(size), rate, next_level)
    if enough is not None and (sample := enough * n_tested / size) > n_independent:
        reason += f" For {shown(rate)}, certify on a fresh random sample of about {_rounded(sample)} labelled rows"
        related = _rounded(sample * n_rows / n_independent)
        reason += f" if they are independent, or {related} like these." if is_related else "."
    return reason


def _rounded(n_rows: float) -> str:
    return f"{float(f'{n_rows:.2g}'):,.0f}"
