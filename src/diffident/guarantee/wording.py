"""Shares, errors, promises and refusals in words."""

from typing import TYPE_CHECKING

import numpy as np

from diffident.guarantee.bounds import fewest_rows
from diffident.guarantee.candidates import thresholds_at
from diffident.guarantee.sequence import rows_to_show
from diffident.guarantee.tally import Tally

if TYPE_CHECKING:
    from diffident.guarantee.certificate import Certificate


def percent(share: float) -> str:
    """One decimal, or more where that would round to nothing or to everything."""
    for decimals in (1, 2, 3):
        if share in (0, 1) or 0 < round(100 * share, decimals) < 100:
            break
    return f"{100 * share:.{decimals}f}%"


def amount(error: float, is_probability: bool) -> str:
    return percent(error) if is_probability else f"{error:,.0f}" if error >= 999.5 else f"{error:.3g}"


def wrong(tolerance: float) -> str:
    return f"off by more than {tolerance:,.12g}" if tolerance else "wrong"


def listed(phrases: list[str]) -> str:
    return " and ".join(phrases) if len(phrases) < 3 else f"{', '.join(phrases[:-1])}, and {phrases[-1]}"


def _error_claim(certificate: Certificate, max_error: float, tolerance: float) -> str:
    claim = f"at most {100 * max_error:g}% of the answers it accepts are {wrong(tolerance)}"
    if certificate.bound is not None:
        claim = (
            f"the mean error of the answers it accepts, each counted as at most {certificate.bound:,.12g}, "
            f"is at most {max_error:,.12g}"
        )
    if certificate.by is not None and not certificate.per_stage:
        claim += " for each " + (
            "predicted class" if certificate.by == "prediction" else f"value of {certificate.by!r}"
        )
    return claim


def promise(certificate: Certificate, tolerance: float) -> str:
    if not certificate.n_accepted:
        return f"Nothing can be promised, so every row is handed off. {certificate.reason}"
    claims = [each.claim for each in certificate.further_promises]
    if certificate.max_error is not None:
        claims.insert(0, _error_claim(certificate, certificate.max_error, tolerance))
    claim = listed(claims) + " for each output" * certificate.per_output
    if cap := certificate.group_cap:
        claim += f" (a group counts for at most {cap:,} {'rows' if cap > 1 else 'row'})"
    if certificate.has_copies:
        claim += " (copies of a row count as one)"
    sure = f"{100 * certificate.confidence_level:g}%"
    said = f"With {sure} confidence, {claim}, as long as new rows come from the same source as those that certified it."
    if certificate.max_error is not None:
        return said
    error, is_count = certificate.n_errors / certificate.n_accepted, isinstance(certificate.n_errors, int)
    found = f"{percent(error)} were {wrong(tolerance)}" if is_count else f"the mean error was {amount(error, False)}"
    return f"{said} Of the {certificate.n_accepted:,} certifying answers that it accepts, {found}."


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
        reason += f" For {shown(rate)}, certify on a fresh random sample of about {rounded(sample)} labelled rows"
        related = rounded(sample * n_rows / n_independent)
        reason += f" if they are independent, or {related} like these." if is_related else "."
    return reason


def rounded(n_rows: float) -> str:
    return f"{float(f'{n_rows:.2g}'):,.0f}"
