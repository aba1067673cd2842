"""What held-out rows showed during `fit`, as counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diffident.confidence.cases import Said
from diffident.metrics import coverage_at_error
from diffident.table.cells import as_text
from diffident.table.labelled import Labelled

_LEVELS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)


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
