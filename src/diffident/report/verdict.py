"""From an audit's numbers to plain words: whether to keep trusting the model, why, and what to do next."""

from typing import Any

from diffident.guarantee.wording import amount, percent, wrong
from diffident.insight.findings import short
from diffident.table.source import quoted

_SHIFTED = "The rows differ from the training rows."


def band(estimate: dict[str, Any], is_probability: bool) -> str:
    """With every label known there is nothing left to estimate."""
    value, low, high = (amount(estimate[name], is_probability) for name in ("value", "low", "high"))
    return value if estimate["n_labelled"] == estimate["n_rows"] else f"about {value} ({low} to {high})"


def promised(summary: dict[str, Any]) -> str:
    certificate = summary["certificate"]
    return f"{certificate['max_error']:g}" if certificate["bound"] else f"{100 * certificate['max_error']:g}%"


def shift_words(estimate: dict[str, Any]) -> str:
    moved = estimate["shifted_columns"] and f"differ from the training rows in {quoted(estimate['shifted_columns'], 4)}"
    unfamiliar = estimate["unfamiliar"] and "leave the model far less sure than its training rows did"
    otherwise = "differ from the training rows a little in many columns" if estimate["shift"] else ""
    return ", and ".join(filter(None, [moved, unfamiliar])) or otherwise or "look like the training rows"


def _tested(summary: dict[str, Any]) -> list[str]:
    check, is_probability = summary["check"], not summary["certificate"]["bound"]
    error, rows = amount(check["error"], is_probability), f"{check['n_labelled']:,} accepted answers with a label"
    found = f"The {rows} have a mean error of {error}"
    if is_probability:
        found = f"Of the {rows}, {check['n_errors']:,.0f} ({error}) are {wrong(summary['tolerance'])}"
    reasons = [f"{found}; the promise is {promised(summary)}."]
    if since := check.get("since"):
        reasons.append(
            f"From about row {since['row'] + 1:,} on, the error among them is {amount(since['error'], is_probability)}."
        )
    if broken := [part["value"] for part in check["parts"] if part["status"] == "broken"]:
        reasons.append(f"It is broken for {quoted(broken)}.")
    return reasons


def _promises_nothing(summary: dict[str, Any]) -> bool:
    return bool(summary["certificate"]) and not summary["check"]


def _worry(summary: dict[str, Any], estimate: dict[str, Any]) -> str | None:
    """The gravest thing short of proof that an estimate shows."""
    if summary["check"] is None:
        if estimate["low"] > summary["worrying_error"] and estimate["n_rows"] >= 100:
            return "The model does worse here than on its training rows."
    elif accepted := estimate["accepted"]:
        limit, is_whole = summary["certificate"]["max_error"], estimate is summary["estimate"]
        # An estimate of unbounded errors says little about a promise on bounded ones.
        if accepted["n_labelled"] < accepted["n_rows"] and not summary["certificate"]["bound"]:
            if accepted["low"] > limit and accepted["n_rows"] * limit >= 1:
                return "The promise is probably broken."
            if accepted["value"] > limit and (is_whole or estimate["shift"]):
                return "The promise is in doubt."
        elif is_whole and summary["check"].get("error", 0) > limit:
            return "The promise is in doubt."
    return _SHIFTED if estimate["shift"] else None


def audit_verdict(summary: dict[str, Any]) -> dict[str, Any]:
    """The status is "broken" only on the evidence of labels; "warning" for lesser signs; else "ok"."""
    estimate, check, is_probability = summary["estimate"], summary["check"], summary["is_probability"]
    tested = check["status"] if check else "untested"
    reasons = _tested(summary) if tested != "untested" else []
    if (accepted := estimate["accepted"]) and check and accepted["n_labelled"] < accepted["n_rows"]:
        limit = "" if reasons else f"; the promise is {promised(summary)}"
        reasons.append(f"The error among all accepted answers is {band(accepted, is_probability)}{limit}.")
    trained = amount(summary["training_error"], is_probability)
    reasons.append(f"Over every row the error is {band(estimate, is_probability)}, against {trained} in training.")
    reasons.append(f"The rows {shift_words(estimate)}.")

    is_settled = tested == "holds" or (check is None and estimate["n_labelled"] == estimate["n_rows"])
    worry = _worry(summary, estimate | {"shift": False} if is_settled else estimate)
    if len(summary["periods"]) > 1:
        latest = summary["periods"][-1]
        if latest["n_labelled"] < latest["n_rows"] and (lately := _worry(summary, latest)):
            moved = "" if shift_words(latest) == shift_words(estimate) else f"the rows {shift_words(latest)}, and "
            reasons.append(f"From {latest['period']} on, {moved}the error is {band(latest, is_probability)}.")
            if worry in (None, _SHIFTED) and lately != worry:
                worry = f"In the latest period, {lately[0].lower()}{lately[1:]}"
    if check and not summary["n_accepted"]:
        worry = "The model accepts none of these rows."
    elif _promises_nothing(summary) and worry in (None, _SHIFTED):
        worry = "The model could promise nothing, so it hands off every row."

    if tested == "broken":
        status, headline = "broken", "The promise is broken. Stop relying on the accepted answers."
    elif worry:
        status, headline = "warning", worry
    else:
        status, headline = "ok", "The promise holds on these rows." if tested == "holds" else "No sign of trouble."
    return {"status": status, "headline": headline, "reasons": reasons, "advice": _advice(summary, status)}


def _advice(summary: dict[str, Any], status: str) -> list[str]:
    advice, estimate, needed = [], summary["estimate"], summary.get("n_rows_needed")
    sample = (
        f"a fresh random sample{f' of about {needed:,} rows' if needed else ''} (diffident label --purpose certify)"
    )
    if status == "broken":
        advice.append(f"Fit again with recent rows, or certify anew on {sample}.")
    elif _promises_nothing(summary):
        advice.append(f"Allow more error, or certify anew on {sample}.")
    elif estimate["n_labelled"] < estimate["n_rows"]:
        if status == "warning":
            advice.append(
                "To settle it, label some recent rows at random (diffident label --purpose certify) and audit again."
            )
        elif not estimate["n_labelled"]:
            advice.append("Label a small random sample now and then: only labels show a change in the right answers.")
    if columns := estimate["shifted_columns"]:
        advice.append(
            f"Check whether {quoted(columns, 1)} changed in the world, or only in units, coding or collection."
        )
    if slices := summary.get("slices"):
        verb = "is expected to do" if summary.get("are_slices_estimated") else "does"
        advice.append(f"Look at the rows where {slices[0]['rule']}: the model {verb} worst there.")
    if status != "ok":
        advice.append("To improve the model, label the rows that diffident label picks, and fit again with them.")
    return advice


def audit_notes(summary: dict[str, Any]) -> list[str]:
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
