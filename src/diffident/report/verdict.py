"""From an audit's numbers to plain words: whether to keep trusting the model, why, and what to do next."""

from collections.abc import Iterator

from diffident.guarantee.wording import amount, percent, wrong
from diffident.monitor.faults import UNKNOWN, FaultSummary
from diffident.monitor.findings import short
from diffident.monitor.promise_tests import Result
from diffident.report.imbalance import find_imbalance
from diffident.report.promises import tested_promises, what_was_found
from diffident.report.schema import (
    AuditFigures,
    Band,
    CertificateSummary,
    Description,
    DriftSummary,
    EstimateSummary,
    Status,
    Verdict,
    bound_of,
    granted,
    max_error_in_full,
    share_accepted,
)
from diffident.table.sketch import share_in_words
from diffident.table.source import quoted

ANSWERS = "the mix of answers"
_SHIFTED = "The rows differ from the training rows."
_WORSE = "The model does worse here than on its training rows."
_IN_DOUBT, _PROBABLY_BROKEN = "The promise is in doubt.", "The promise is probably broken."
_RISE = 1.25
_MOST_MISSED = 0.25  # of the rows outside the commonest class, before the headline says so
_MOST_NAMED = 4


def band(estimate: Band, is_probability: bool) -> str:
    """With every label known there is nothing left to estimate."""
    value, low, high = (amount(estimate[name], is_probability) for name in ("value", "low", "high"))
    return value if estimate["n_labelled"] == estimate["n_rows"] else f"about {value} ({low} to {high})"


def promised(certificate: CertificateSummary) -> str:
    """The error; empty if only other things are promised."""
    if certificate["max_error"] is None:
        return ""
    return f"{certificate['max_error']:,.12g}" if certificate["bound"] else f"{100 * certificate['max_error']:g}%"


def _against(certificate: CertificateSummary) -> str:
    return f"; the promise is {promised(certificate)}" if certificate["max_error"] else ""


def capped(summary: Description) -> str:
    """How a promise with a bound counts errors; empty for any other."""
    bound = bound_of(summary)
    return f"each counted as at most {bound:,.12g}" if bound else ""


def _inputs(summary: AuditFigures, columns: list[str]) -> list[str]:
    return [name for name in columns if name != summary["answers_column"]]


def column_title(summary: AuditFigures, column: str) -> str:
    return ANSWERS if column == summary["answers_column"] else column


def named(summary: AuditFigures, columns: list[str], most: int) -> str:
    """The model's answers are watched as the columns are, but the user has no such column."""
    inputs = _inputs(summary, columns)
    return " and ".join([quoted(inputs, most)] * bool(inputs) + [ANSWERS] * (inputs != columns))


def _shift_words(summary: AuditFigures, estimate: EstimateSummary) -> str:
    columns = estimate["shifted_columns"]
    moved = f"differ from the training rows in {named(summary, columns, 4)}" if columns else ""
    unfamiliar = "leave the model far less sure than its training rows did" if estimate["unfamiliar"] else ""
    otherwise = "differ from the training rows a little in many columns" if estimate["shift"] else ""
    return ", and ".join(filter(None, [moved, unfamiliar])) or otherwise or "look like the training rows"


def _when(start: str | int) -> str:
    return start if isinstance(start, str) else f"about row {start + 1:,}"


def _span(drift: DriftSummary) -> str:
    start, end = _when(drift["start"]), drift["end"]
    if drift["is_from_first"]:
        start = f"the first period, {start}," if drift["period"] else "the first row"
    elif drift["period"] not in (None, start):
        start += f" (in the period from {drift['period']})"
    return f"since {start}" if end is None else f"from {start} until {_when(end)}"


def _drifted(drift: DriftSummary, summary: AuditFigures) -> str:
    estimate, is_over, span = drift["estimate"], drift["end"] is not None, _span(drift)
    what = f"the rows {_shift_words(summary, estimate | {'shift': True})}"
    if columns := drift["columns"]:
        what = f"{named(summary, columns, 4)} {'had' if is_over else 'have' if columns[1:] else 'has'} moved"
        earlier = summary["drifts"][: summary["drifts"].index(drift)]
        what += " again" * any(columns[0] in each["columns"] for each in earlier)
    error = f"the error of those {estimate['n_rows']:,} rows is {band(estimate, summary['is_probability'])}"
    return f"{span[0].upper()}{span[1:].removesuffix(',')}, {what}; {error}."


def _tested(summary: AuditFigures, check: Result, certificate: CertificateSummary) -> list[str]:
    bound = certificate["bound"]
    if not (bound or summary["is_probability"]):  # only the hand-offs are promised
        return [f"The accepted answers with a label have a mean error of {amount(check['error'], False)}."]
    error, rows = amount(check["error"], not bound), f"{check['n_labelled']:,} accepted answers with a label"
    found = f"Of the {rows}, {check['n_errors']:,.0f} ({error}) are {wrong(summary['tolerance'])}"
    if bound:
        found = f"The {rows} have a mean error of {error}, {capped(summary)}"
    reasons = [f"{found}{_against(certificate)}."]
    if (since := check.get("since")) and not summary["error_rise"]:
        start = _when(int(since["row"]))
        reasons.append(f"From {start} on, the error among them is {amount(since['error'], not bound)}.")
    if broken := [part["value"] for part in check["parts"] if part["status"] == "broken"]:
        reasons.append(f"It is broken for {quoted(broken)}.")
    return reasons


def _risen(summary: AuditFigures) -> list[str]:
    rise, check = summary["error_rise"], summary["check"]
    if not rise:
        return []
    said = f"Since {rise['start']}, labels show more error{' among accepted answers' if check else ''}"
    now, before = (amount(rise[name], summary["is_probability"]) for name in ("error", "error_before"))
    return [f"{said}." if capped(summary) else f"{said}: {now}, against {before} before."]


def _promises_nothing(summary: AuditFigures) -> bool:
    return bool(summary["certificate"]) and not summary["check"]


def _faults(summary: AuditFigures) -> list[FaultSummary]:
    """Far values alone may be a long tail that training had too. They widen the band, but are not named."""
    moved = {name for drift in summary["drifts"] for name in drift["columns"]}
    moved |= set(summary["estimate"]["shifted_columns"])
    return [each for each in summary["faults"] if each["column"] in moved or each["fault"] != UNKNOWN]


def _worry(summary: AuditFigures, estimate: EstimateSummary, has_moved: bool) -> str | None:
    """The gravest thing short of proof that an estimate shows. `has_moved` is whether its rows differ from training."""
    accepted, limit = estimate["accepted"], max_error_in_full(summary)
    if summary["check"] is None:
        if "training_error" in summary and estimate["low"] > summary["worrying_error"] and estimate["n_rows"] >= 100:
            return _WORSE
    elif limit and accepted and accepted["n_labelled"] < accepted["n_rows"]:
        # On rows like those that certified it, the certificate is better evidence than an estimate with no label.
        if accepted["low"] > limit and accepted["n_rows"] * limit >= 1 and (has_moved or accepted["n_labelled"]):
            return _PROBABLY_BROKEN
        if accepted["value"] > limit and has_moved:
            return _IN_DOUBT
    return None


def _is_settled(summary: AuditFigures, estimate: EstimateSummary) -> bool:
    """Whether labels have shown what a shift of these rows does to the error."""
    check, certificate, accepted = summary["check"], summary["certificate"], estimate["accepted"]
    if not (check and certificate):
        return estimate["n_labelled"] == estimate["n_rows"]
    is_labelled = accepted and accepted["n_labelled"] and accepted["high"] <= (certificate["max_error"] or 1)
    is_labelled = is_labelled or (accepted and accepted["n_labelled"] == accepted["n_rows"])
    return check["status"] == "holds" and bool(is_labelled or estimate is summary["estimate"])


def _worries(summary: AuditFigures) -> Iterator[str | None]:
    """Headlines, the gravest first."""
    estimate, check, rise = summary["estimate"], summary["check"], summary["error_rise"]
    if share := summary["training_rows"]:
        yield f"{share_in_words(share)} are training rows, so the model looks better on them than it is."
    if check and not share_accepted(summary):
        yield "The model accepts none of these rows."
    if summary["copied_labels"]:
        yield "The labels look copied from the model's answers."
    # Those that go on come before those that are over.
    drifts = sorted(summary["drifts"], key=lambda drift: drift["end"] is not None)
    for drift in drifts:
        if worry := _worry(summary, drift["estimate"], True):
            yield f"{worry[:-1]}, {_span(drift).removesuffix(',')}."
    yield _worry(summary, estimate, estimate["shift"] or bool(_faults(summary)))
    if check and any(each.get("is_above") for each in (check, *check["promises"])):
        yield _IN_DOUBT
    limit = certificate["max_error"] or 0 if (certificate := granted(summary)) else summary["worrying_error"]
    if rise and not capped(summary) and rise["error"] > max(limit, _RISE * rise["error_before"]):
        yield f"{(_IN_DOUBT if check else _WORSE)[:-1]}, since {rise['start']}."
    if _promises_nothing(summary):
        yield "The model could promise nothing, so it hands off every row."
    for drift in drifts:
        if not _is_settled(summary, drift["estimate"]):
            columns = f" in {named(summary, drift['columns'], 2)}" if drift["columns"] else ""
            yield f"{_SHIFTED[:-1]}{columns}, {_span(drift).removesuffix(',')}."
    if (estimate["shift"] or _faults(summary)) and not _is_settled(summary, estimate):
        yield _SHIFTED
    if check and summary["n_labelled"] and not check["n_labelled"]:
        yield "No accepted answer has been checked: only handed-off rows have labels."
    if (imbalance := find_imbalance(summary)) and imbalance.n_missed > max(_MOST_MISSED * imbalance.n_others, 4):
        missed = percent(imbalance.n_missed / imbalance.n_others)
        yield f"The model accepts a wrong answer for {missed} of the rows that are not {imbalance.commonest!r}."


def _reasons(summary: AuditFigures) -> list[str]:
    estimate, check, is_probability = summary["estimate"], summary["check"], summary["is_probability"]
    certificate, is_tested = granted(summary), check and check["n_labelled"]
    reasons = _tested(summary, check, certificate) if check and certificate and is_tested else []
    reasons += [what_was_found(*both) for both in tested_promises(summary, check) if both[1]["n_labelled"]]
    reasons += _risen(summary)
    if copied := summary["copied_labels"]:
        found, expected = (amount(copied[name], is_probability) for name in ("error", "expected"))
        reasons.append(
            f"The {copied['n_labelled']:,} {'accepted ' if copied['is_of_accepted'] else ''}rows with a label "
            f"have an error of {found}, where at least {expected} is expected."
        )
    if (accepted := estimate["accepted"]) and certificate and accepted["n_labelled"] < accepted["n_rows"]:
        limit = "" if is_tested else _against(certificate)
        if not capped(summary):
            reasons.append(f"The error among all accepted answers is {band(accepted, is_probability)}{limit}.")
    trained = ""
    if "training_error" in summary:
        trained = f", against {amount(summary['training_error'], is_probability)} in training"
    overall = f"Over every row{', counted in full,' if capped(summary) else ''} the error is"
    reasons.append(f"{overall} {band(estimate, is_probability)}{trained}.")
    if estimate["shift"] or not (summary["drifts"] or _faults(summary)):
        reasons.append(f"The rows {_shift_words(summary, estimate)}.")
    reasons += [_drifted(drift, summary) for drift in summary["drifts"][:_MOST_NAMED]]
    for each in _faults(summary)[:_MOST_NAMED]:
        reasons.append(f"{quoted([each['column']])} {each['fault']}, in about {percent(each['share'])} of the rows.")
    return reasons


def audit_verdict(summary: AuditFigures) -> Verdict:
    """The status is "broken" only on the evidence of labels, or of hand-offs; "warning" for lesser signs; else "ok"."""
    tested = summary["check"]["status"] if summary["check"] else "untested"
    status: Status
    if tested == "broken":
        status, headline = "broken", "The promise is broken. Stop relying on the accepted answers."
        if summary["check"] and summary["check"]["broken"] == ["max_handoff"]:
            headline = "The promise is broken: more rows are handed off than it allows."
    elif worry := next(filter(None, _worries(summary)), None):
        status, headline = "warning", worry
    else:
        status, headline = "ok", "The promise holds on these rows." if tested == "holds" else "No sign of trouble."
    return {"status": status, "headline": headline, "reasons": _reasons(summary), "advice": _advice(summary, status)}


def _advice(summary: AuditFigures, status: Status) -> list[str]:
    advice, estimate, needed = [], summary["estimate"], summary.get("n_rows_needed")
    sample = (
        f"a fresh random sample{f' of about {needed:,} rows' if needed else ''} (diffident label --purpose certify)"
    )
    if status == "broken":
        advice.append(f"Fit again with recent rows, or certify anew on {sample}.")
    elif _promises_nothing(summary):
        advice.append(f"Allow more error or ease the promise, or certify anew on {sample}.")
    elif summary["copied_labels"]:
        advice.append("Have a random sample labelled by someone who does not see the model's answers, and audit again.")
    elif estimate["n_labelled"] < estimate["n_rows"]:
        if status == "warning":
            advice.append(
                "To settle it, label some recent rows at random (diffident label --purpose certify) and audit again."
            )
        elif not estimate["n_labelled"]:
            advice.append("Label a small random sample now and then: only labels show a change in the right answers.")
    drifted = [name for drift in summary["drifts"] for name in drift["columns"]]
    moved = list(
        dict.fromkeys([*(each["column"] for each in _faults(summary)), *drifted, *estimate["shifted_columns"]])
    )
    if columns := _inputs(summary, moved):
        advice.append(
            f"Check whether {quoted(columns, 1)} changed in the world, or only in units, coding or collection."
        )
    elif moved:
        advice.append("Check whether the mix of cases has changed: the answers have moved, though no one column has.")
    if slices := summary.get("slices"):
        verb = "is expected to do" if summary.get("are_slices_estimated") else "does"
        advice.append(f"Look at the rows where {slices[0]['rule']}: the model {verb} worst there.")
    if status != "ok":
        advice.append("To improve the model, label the rows that diffident label picks, and fit again with them.")
    return advice


def audit_notes(summary: AuditFigures) -> list[str]:
    notes, check = [], summary["check"]
    if summary["n_labelled"] < summary["n_rows"]:
        notes.append(
            "An estimate without labels cannot see a change in the right answer for the same inputs, "
            "nor new kinds of row that look familiar."
        )
    if unknown := summary.get("unknown_labels"):
        notes.append(
            f"The model has no class {quoted([short(label) for label in unknown], 4)}. Such rows count as errors."
        )
    if check and check["n_labelled"] and (imbalance := find_imbalance(summary)):
        notes.append(imbalance.note())
    if check and not check["is_random_sample"]:
        notes.append(
            "The labelled rows are not a random sample of the accepted ones, so they cannot show that the "
            "promise holds, and it takes more errors to show it broken."
        )
    if _promises_nothing(summary):
        notes.append("The model's certificate accepts nothing, so there is no promise to test.")
    if (n_judged := summary.get("n_judged", 0)) < summary["n_labelled"]:
        share = percent(n_judged / summary["n_labelled"])
        notes.append(
            f"Charts, classes, confusions and slices use a random {n_judged:,} ({share}) of the labelled rows."
        )
    return notes
