"""What held-out rows showed during `fit`, as counts."""

from typing import Any

import numpy as np

from diffident.confidence.predictions import HeldOutResults
from diffident.metrics import coverage_at_error
from diffident.monitor.findings import findings
from diffident.monitor.observed import Observed
from diffident.table.cells import as_text
from diffident.table.kinds import IDENTIFIER
from diffident.table.labelled import Labelled
from diffident.table.leaks import leaking_columns

_LEVELS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_ROWS_FOR_SLICES = 20_000


def facts_of(rows: Labelled, n_given: int, n_fitting: int, is_ordered: bool) -> dict[str, Any]:
    return {
        "n_rows": n_given,
        "n_unlabelled": n_given - rows.n_rows,
        "n_fitting": n_fitting,
        "n_copies": 0 if rows.exact_copies is None else rows.n_rows - int(rows.exact_copies.max()) - 1,
        "ordered": is_ordered,
        "identifiers": [rows.table.name(column) for column in rows.layout.of_kind(IDENTIFIER)],
        "leaks": leaking_columns(rows) if rows.table.names else [],
    }


def assess(held_out: HeldOutResults, is_failure: bool, has_classes: bool) -> dict[str, Any]:
    expected, errors, accepted = held_out.expected, held_out.errors, held_out.accepted
    found: dict[str, Any] = {"n_judged": len(errors), "error": float(errors.mean()), "levels": [], "classes": []}
    if expected is not None and is_failure:
        for level in _LEVELS:
            coverage = coverage_at_error(expected, errors, level)
            if coverage * len(errors) * level >= 1:  # fewer rows than that say nothing about the level
                found["levels"].append({"max_error": level, "coverage": coverage})
            if coverage == 1 and found["levels"]:
                break
    elif expected is not None:
        surest = errors[np.argsort(expected, kind="stable")]
        found["error_of_surest"] = [
            {"coverage": share, "error": float(surest[: max(round(share * len(errors)), 1)].mean())}
            for share in (0.25, 0.5, 0.75)
        ]

    rows, doubts = held_out.rows, np.zeros(len(errors)) if expected is None else expected
    seen = Observed(rows.table, rows.positions, doubts, errors, held_out.predictions.prediction, rows.y)
    found |= findings(seen, has_classes) if expected is not None else {}
    some = seen.sample(_ROWS_FOR_SLICES)  # found later, by `summarize(model, X)`
    found["judged"] = some.positions.astype(np.uint32), some.errors.astype(np.float32)

    strata = held_out.rows.strata if has_classes else None
    if strata is not None:
        labels = held_out.rows.y.ravel()[np.unique(strata, return_index=True)[1]]
        counts = {"n_rows": np.bincount(strata), "n_errors": np.bincount(strata, errors)}
        if accepted is not None:
            counts |= {
                "n_accepted": np.bincount(strata, accepted),
                "n_accepted_errors": np.bincount(strata, accepted * errors),
            }
        found["classes"] = [
            {"class": as_text(label), **{name: int(values[at]) for name, values in counts.items()}}
            for at, label in enumerate(labels)
        ]
        found["classes"].sort(key=lambda entry: (len(entry["class"]) * entry["class"].isdigit(), entry["class"]))
    return found
