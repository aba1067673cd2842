"""The same promises for each output of a row, all holding together."""

import math
from collections.abc import Sequence
from dataclasses import replace

from diffident.guarantee.certificate import Certificate


def joined(each: Sequence[Certificate]) -> Certificate:
    """From a certificate for each output, made with an equal share of the level.

    An output whose error cannot be promised is handed off, unless the hand-offs are limited too.
    """
    failed = [at for at, one in enumerate(each) if not one.n_accepted]
    n_rows, first = sum(one.n_rows for one in each), each[0]
    if len(failed) == len(each) or (failed and first.further_promises):
        lead = "No output passed. For" if len(failed) == len(each) else "For"
        reason = f"{lead} output {failed[0]} (counting from 0): {each[failed[0]].reason}"
        return replace(each[failed[0]], reason=reason, per_output=True)
    n_accepted = sum(one.n_accepted for one in each)
    further = [
        replace(alike[0], n_rows=sum(one.n_rows for one in alike), n_errors=sum(one.n_errors for one in alike))
        for alike in zip(*(one.further_promises for one in each), strict=True)
    ]
    return replace(
        first,
        threshold=-math.inf,
        coverage=n_accepted / n_rows,
        n_rows=n_rows,
        n_accepted=n_accepted,
        n_errors=sum(one.n_errors for one in each),
        n_independent=sum(one.n_independent for one in each),
        reason=None,
        thresholds={at: one.threshold for at, one in enumerate(each)},
        counts={at: (one.n_rows, one.n_accepted, one.n_errors) for at, one in enumerate(each)},
        group_cap=min((one.group_cap for one in each if one.n_accepted and one.group_cap), default=None),
        run_length=max(one.run_length for one in each),
        further_promises=further,
        per_output=True,
    )
