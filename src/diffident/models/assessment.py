"""What held-out rows showed during `fit`, as counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffident.confidence.cases import Said
from diffident.insight.findings import findings
from diffident.insight.observed import Observed
from diffident.metrics import coverage_at_error
from diffident.table.cells import as_text
from diffident.table.labelled import Labelled

_LEVELS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_ROWS_FOR_SLICES = 20_000


@dataclass
class Judged:
    """Rows that the predictor had not seen, with their expected and real errors."""

    rows: Labelled
    said: Said
    expected: np.ndarray | None
    errors: np.ndarray
    accepted: np.ndarray | None = None


def assess(judged: Judged, is_failure: bool, has_classes: bool) -> dict[str, Any]:
    expected, errors, accepted = judged.expected, judged.errors, judged.accepted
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

    rows, doubts = judged.rows, np.zeros(len(errors)) if expected is None else expected
    seen = Observed(rows.table, rows.positions, doubts, errors, judged.said.prediction, rows.y)
    found |= findings(seen, has_classes) if expected is not None else {}
    some = seen.sample(_ROWS_FOR_SLICES)  # found later, by `summarize(model, X)`
    found["judged"] = some.positions.astype(np.uint32), some.errors.astype(np.float32)

    strata = judged.rows.strata if has_classes else None
    if strata is not None:
        labels = judged.rows.y.ravel()[np.unique(strata, return_index=True)[1]]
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
