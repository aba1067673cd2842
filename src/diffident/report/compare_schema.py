"""The keys of a comparison, which is a plain dict that JSON can hold."""

from typing import Literal, NotRequired, TypedDict

from diffident.report.paired import Difference
from diffident.report.schema import SavedFile, Source, Verdict

type Outcome = Literal["better", "same", "undecided", "mixed", "worse"]

ClassChange = TypedDict(
    "ClassChange",
    {
        "class": str,
        "n_rows": int,
        "error": Difference,  # over all rows that are truly of this class
        "is_worse": bool,
        "n_accepted_errors": list[int],  # of the old model and the new
    },
)


class ModelFigures(TypedDict):
    promise: str | None
    max_error: float | None
    promise_status: str | None  # on these rows, as an audit finds it
    unknown_labels: list[str]  # that are no class of this model
    cost: float | None  # of a row, for a cascade
    file: NotRequired[str]


class ComparisonFigures(TypedDict):
    kind: Literal["compare"]
    n_rows: int
    n_labelled: int
    is_probability: bool
    bound: float | None  # the most that one accepted error counts
    old: ModelFigures
    new: ModelFigures
    error: Difference
    # These are None where neither model has a promise, or where there are no such rows.
    accepted_error: Difference | None
    common_error: Difference | None  # on the rows that both accept
    handed_off: Difference | None
    classes: list[ClassChange]
    are_labels_copied: bool


class Comparison(ComparisonFigures):
    outcome: Outcome
    verdict: Verdict
    notes: list[str]
    sources: NotRequired[list[Source]]
    report: NotRequired[SavedFile]
