"""What the report's slider says: for each level of error, the share of rows that could be answered."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from diffident.guarantee.bounds import binomial_tail
from diffident.guarantee.looks import Looks
from diffident.report.schema import Summary, granted, max_error_in_full, n_certifying_rows

_RATES = [percent / 100 for percent in [0.1, 0.2, 0.3, 0.5, 1.5, 2.5, *range(1, 30), *range(30, 100, 5)]]
_USUAL_HOLDOUT, _USUAL_CONFIDENCE = 0.25, 0.95
_LEAST_LEVEL_SHOWN = 0.01  # of those at which no row is answered


class Step(NamedTuple):
    level: float
    share: float
    error: float  # among that share
    is_certified: bool  # whether this is the model's own certificate, and no estimate


def certifying_rows(summary: Summary) -> int:
    """The number of labelled rows that the slider supposes."""
    certificate = summary["certificate"]
    if summary["kind"] == "audit" and not summary.get("is_curve_estimated"):
        return summary["n_labelled"]
    if certificate:
        return n_certifying_rows(certificate)
    return math.ceil(_USUAL_HOLDOUT * (summary["n_rows"] if summary["kind"] == "audit" else summary["n_judged"]))


def steps(summary: Summary) -> list[Step]:
    """Failures are put to a test like that of `certify`. Amounts have no such test without a bound."""
    curve, is_probability, own = summary["curve"], summary["is_probability"], granted(summary)
    if summary["certificate"] and summary["certificate"]["per_output"]:  # the curve is of whole rows
        return []
    if len(curve["error"]) < 2 or not (is_probability or any(curve["error"])):
        return []
    shares = np.union1d(np.linspace(curve["coverage"][0], 1, 1000), curve["coverage"])
    errors = np.interp(shares, curve["coverage"], np.multiply(curve["coverage"], curve["error"])) / shares
    confidence = certificate["confidence_level"] if (certificate := summary["certificate"]) else _USUAL_CONFIDENCE
    n_accepted = shares * certifying_rows(summary) * (own["n_independent"] / own["n_accepted"] if own else 1)

    def step(level: float) -> Step:
        passes = errors <= level
        if is_probability:
            n_errors = np.ceil(errors * n_accepted - 1e-6)
            passes &= binomial_tail(n_errors, n_accepted, level) <= (1 - confidence) * Looks().next_share
        share = float(shares[passes].max(initial=0))
        is_own = level == asked and summary["kind"] == "fit"
        if own and asked and summary["kind"] == "fit":  # the real test's result bounds the estimates on each side
            share = own["coverage"] if is_own else (min if level < asked else max)(share, own["coverage"])
        return Step(level, share, float(np.interp(share, shares, errors)) if share else 0.0, is_own and bool(own))

    asked = max_error_in_full(summary)
    levels = _RATES if is_probability else MaxNLocator(50, steps=[1, 2, 5, 10]).tick_values(errors.min(), errors.max())
    found = [step(level) for level in sorted({float(f"{level:.12g}") for level in [*levels, asked] if level})]
    widest = max(min(each.level for each in found if each.share == found[-1].share), asked or 0)
    return [
        each
        for each in found
        if each.level == asked or (each.level <= widest and (each.share or each.level >= _LEAST_LEVEL_SHOWN))
    ]


def first_shown(summary: Summary, found: list[Step]) -> int:
    """The promised level, or else the one nearest to half of the error on all rows."""
    wanted = max_error_in_full(summary) or summary["curve"]["error"][-1] / 2
    return min(range(len(found)), key=lambda at: abs(found[at].level - wanted))
