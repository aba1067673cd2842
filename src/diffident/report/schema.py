"""The keys of a summary. Summaries are plain dicts, which JSON can hold."""

from typing import Literal, NotRequired, TypedDict

from diffident.confidence.learners import SecondOpinion
from diffident.models.assessment import Assessment, HeldOutFindings
from diffident.monitor.faults import FaultSummary
from diffident.monitor.monitor import ErrorRise
from diffident.monitor.promise_tests import Result
from diffident.monitor.reference_profile import Shift

type Status = Literal["ok", "warning", "broken", "none"]


class Verdict(TypedDict):
    status: Status
    headline: str
    reasons: list[str]
    advice: list[str]


class Part(TypedDict):
    """A class or group with a promise of its own."""

    value: str
    threshold: float | None
    n_rows: int
    n_accepted: int
    n_errors: float


class PromiseSummary(TypedDict):
    """A promise other than `max_error`, with the certifying rows that it counts."""

    parameter: str
    label: str | int | float | None
    limit: float
    name: str
    counted: str  # in words, as is the next
    lost: str
    needs_labels: bool
    rate: float  # the most that may be lost
    threshold: float | None
    n_rows: int
    n_errors: float


class CertificateSummary(TypedDict):
    """The fields of a `Certificate`, with None for an infinite threshold."""

    threshold: float | None
    coverage: float
    max_error: float | None
    confidence_level: float
    n_rows: int
    n_accepted: int
    n_errors: float
    n_independent: int
    reason: str | None
    bound: float | None
    by: str | int | None
    group_cap: int | None
    has_copies: bool
    run_length: float
    changes_answers: bool
    per_output: bool
    per_stage: bool
    parts: list[Part]
    promises: list[PromiseSummary]


class SizeTried(TypedDict):
    discriminator: str
    n_parameters: int
    error: float
    chosen: bool


class NetworkSummary(TypedDict):
    description: str
    n_parameters: int
    sizes: list[SizeTried]
    has_classes: bool


class SliceSummary(TypedDict):
    rule: str
    n_rows: int
    error: float
    confirmed_error: float
    error_elsewhere: float
    share: float


class StageSummary(TypedDict):
    name: str
    n_calls: int
    n_accepted: int
    n_labelled: int  # of those accepted
    n_errors: int  # of those accepted and labelled
    cost: float


class CascadeSummary(TypedDict):
    """On the audited rows, or else on the certifying ones. Each cost is a mean over all of these rows."""

    stages: list[StageSummary]
    n_rows: int
    n_handed_off: int
    hand_off_cost: float
    cost: float
    certified_cost: float
    has_default_costs: bool
    last_stage_is_truth: bool


class SavedFile(TypedDict):
    path: str
    bytes: int


class Source(TypedDict):
    name: str
    n_rows: int


class Band(TypedDict):
    value: float
    low: float
    high: float
    n_rows: int
    n_labelled: int


class EstimateSummary(Band):
    shift: bool
    shifted_columns: list[str]
    unfamiliar: bool
    accepted: Band | None


class Period(EstimateSummary):
    period: str


class DriftSummary(TypedDict):
    start: str | int
    end: str | int | None
    columns: list[str]
    estimate: EstimateSummary
    period: str | None
    is_from_first: bool


class Description(TypedDict):
    """What a model says of itself, also after loading."""

    measure: str
    is_probability: bool
    tolerance: float
    target: str | None  # the column of true answers, if it was fitted on a file
    training_error: NotRequired[float]  # a cascade has none
    cascade: NotRequired[CascadeSummary]
    model: NetworkSummary | None
    evidence: list[str]
    second_opinion: SecondOpinion | None
    related: dict[str, object] | None
    n_looks: int
    certificate: CertificateSummary | None
    promise: str | None


class Figures(Description, HeldOutFindings, total=False):
    """What both kinds of summary may hold."""

    slices: list[SliceSummary]
    are_slices_estimated: bool
    is_curve_estimated: bool
    sources: list[Source]  # this, the file and the report are added by the command line
    file: SavedFile
    report: SavedFile


class FitFigures(Figures, Assessment):
    kind: Literal["fit"]


class AuditFigures(Figures):
    kind: Literal["audit"]
    n_rows: int
    n_labelled: int
    n_accepted: int | None  # this and the check are None unless the certificate accepts some rows
    check: Result | None
    estimate: EstimateSummary
    shifts: list[Shift]
    answers_column: str | None  # what shifts and drifts call the model's answers; None if an input has that name
    periods: list[Period]
    drifts: list[DriftSummary]
    faults: list[FaultSummary]
    training_rows: float
    copied_labels: dict[str, float] | None
    error_rise: ErrorRise | None
    worrying_error: float
    n_rows_needed: NotRequired[int | None]
    unknown_labels: NotRequired[list[str]]


class FitSummary(FitFigures):
    verdict: Verdict
    notes: list[str]


class AuditSummary(AuditFigures):
    verdict: Verdict
    notes: list[str]


type Summary = FitSummary | AuditSummary


def granted(summary: Description) -> CertificateSummary | None:
    """The certificate, unless there is none or it accepts nothing."""
    certificate = summary["certificate"]
    return certificate if certificate and certificate["n_accepted"] else None


def answers_are(certificate: CertificateSummary) -> str:
    """What its counts are of."""
    return "outputs" if certificate["per_output"] else "rows"


def n_certifying_rows(certificate: CertificateSummary) -> int:
    return (
        certificate["parts"][0]["n_rows"]
        if certificate["per_output"] and certificate["parts"]
        else certificate["n_rows"]
    )


def bound_of(summary: Description) -> float | None:
    return summary["certificate"]["bound"] if summary["certificate"] else None


def max_error_in_full(summary: Description) -> float | None:
    """The promised error, unless it has a bound: estimates and charts count errors in full, so do not compare."""
    certificate = summary["certificate"]
    return certificate["max_error"] if certificate and not certificate["bound"] else None


def share_accepted(summary: FitFigures | AuditFigures) -> float:
    """Of the audited rows, or else of the certifying ones."""
    if summary["kind"] == "audit":
        if summary["check"] and "share_of_outputs" in summary["check"]:
            return summary["check"]["share_of_outputs"]
        return (summary["n_accepted"] or 0) / summary["n_rows"]
    return summary["certificate"]["coverage"] if summary["certificate"] else 0.0
