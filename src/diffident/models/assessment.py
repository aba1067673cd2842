"""What held-out rows showed during `fit`, as counts."""

from typing import NotRequired, TypedDict

import numpy as np

from diffident.confidence.predictions import HeldOutResults
from diffident.confidence.verdicts import are_verdicts
from diffident.metrics import coverage_at_error
from diffident.monitor.findings import Findings, findings
from diffident.monitor.observed import Observed
from diffident.table.cells import as_text
from diffident.table.kinds import IDENTIFIER
from diffident.table.labelled import Labelled
from diffident.table.leaks import leaking_columns

_LEVELS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)
_ROWS_FOR_SLICES = 20_000


ClassCounts = TypedDict(
    "ClassCounts",
    {
        "class": str,
        "n_rows": int,
        "n_errors": int,
        "n_accepted": NotRequired[int],
        "n_accepted_errors": NotRequired[int],
    },
)


class Level(TypedDict):
    """The share of rows that is within an error."""

    max_error: float
    coverage: float
    n_rows_needed: NotRequired[int | None]


class HeldOutFindings(Findings, total=False):
    n_judged: int
    classes: list[ClassCounts]


class Assessment(HeldOutFindings, total=False):
    """From `facts_of` and `assess`. A loaded model has none of it."""

    n_rows: int
    n_unlabelled: int
    n_fitting: int
    n_copies: int
    ordered: bool
    identifiers: list[str]
    leaks: list[str]
    error: float
    levels: list[Level]
    error_of_surest: list[dict[str, float]]
    judged: tuple[np.ndarray, np.ndarray]  # the positions and errors of some rows, which a summary leaves out


def facts_of(rows: Labelled, n_given: int, n_fitting: int, is_ordered: bool) -> Assessment:
    return {
        "n_rows": n_given,
        "n_unlabelled": n_given - rows.n_rows,
        "n_fitting": n_fitting,
        "n_copies": 0 if rows.exact_copies is None else rows.n_rows - int(rows.exact_copies.max()) - 1,
        "ordered": is_ordered,
        "identifiers": [rows.table.name(column) for column in rows.layout.of_kind(IDENTIFIER)],
        "leaks": leaking_columns(rows) if rows.table.names else [],
    }


def assess(held_out: HeldOutResults, is_failure: bool, has_classes: bool) -> Assessment:
    expected, errors, accepted = held_out.expected, held_out.errors, held_out.accepted
    found: Assessment = {"n_judged": len(errors), "error": float(errors.mean()), "levels": [], "classes": []}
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

    has_classes = has_classes and not are_verdicts(held_out.rows.y)
    rows, doubts = held_out.rows, np.zeros(len(errors)) if expected is None else expected
    seen = Observed(rows.table, rows.positions, doubts, errors, held_out.predictions.prediction, rows.y)
    if expected is not None:
        found = {**found, **findings(seen, has_classes)}
    some = seen.sample(_ROWS_FOR_SLICES)  # found later, by `summarize(model, X)`
    found["judged"] = some.positions.astype(np.uint32), some.errors.astype(np.float32)

    if has_classes and rows.strata is not None:
        found["classes"] = _class_counts(rows.y, rows.strata, errors, accepted)
    return found


def _class_counts(
    y: np.ndarray, strata: np.ndarray, errors: np.ndarray, accepted: np.ndarray | None
) -> list[ClassCounts]:
    def per_class(values: np.ndarray | None) -> list[int]:
        return [int(total) for total in np.bincount(strata, values)]

    labels = y.ravel()[np.unique(strata, return_index=True)[1]]
    counts: list[ClassCounts] = [
        {"class": as_text(label), "n_rows": n_rows, "n_errors": n_errors}
        for label, n_rows, n_errors in zip(labels, per_class(None), per_class(errors), strict=True)
    ]
    if accepted is not None:
        for each, n_accepted, n_errors in zip(counts, per_class(accepted), per_class(accepted * errors), strict=True):
            each["n_accepted"], each["n_accepted_errors"] = n_accepted, n_errors
    return sorted(counts, key=lambda each: (len(each["class"]) * each["class"].isdigit(), each["class"]))
