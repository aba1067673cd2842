"""A summary's lines and tables as text, which the terminal and the page both lay out."""

from collections.abc import Callable
from typing import NamedTuple

from diffident.guarantee.wording import amount, percent, wrong
from diffident.models.assessment import ClassCounts
from diffident.report.promises import tested_promises
from diffident.report.schema import (
    AuditSummary,
    Band,
    CascadeSummary,
    FitSummary,
    Summary,
    answers_are,
    bound_of,
    granted,
    n_certifying_rows,
    share_accepted,
)
from diffident.report.verdict import band, capped, column_title, named


class Section(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    n_text_columns: int = 1  # the others hold numbers
    caption: str = ""


def file_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{max(round(n_bytes / 1e3), 1)} kB"


def facts(summary: Summary) -> list[tuple[str, str]]:
    lines = _audit_facts(summary) if summary["kind"] == "audit" else _fit_facts(summary)
    if cascade := summary.get("cascade"):
        lines += _cascade_facts(cascade, summary["kind"] == "audit")
    for heading, saved in {"Saved": summary.get("file"), "Report": summary.get("report")}.items():
        if saved:
            lines.append((heading, f"{saved['path']} ({file_size(saved['bytes'])})"))
    return lines + [("Note", note) for note in summary["notes"]]


def _counts_errors(summary: Summary) -> bool:
    return summary["is_probability"] and not bound_of(summary)


def _fit_facts(summary: FitSummary) -> list[tuple[str, str]]:
    certificate, is_probability, lines = summary["certificate"], summary["is_probability"], []
    data = [source["name"] for source in summary.get("sources", [])]
    if data := data + [f"target {summary['target']!r}"] * bool(summary["target"]):
        lines.append(("Data", ", ".join(data)))
    if "n_fitting" in summary:
        rows = f"{summary['n_fitting']:,} to learn from"
        if certificate:
            rows += f", {n_certifying_rows(certificate):,} held out to certify"
        if summary["n_unlabelled"]:
            rows += f", {summary['n_unlabelled']:,} left out for having no label"
        lines.append(("Rows", rows))
    if model := summary["model"]:
        lines.append(("Model", f"{model['description']}, {model['n_parameters']:,} numbers"))
    if "error" in summary:
        error = f"off by {amount(summary['error'], False)} on average, on rows it had not seen"
        if is_probability:
            error = f"{percent(summary['error'])} {wrong(summary['tolerance'])} if it answers every row"
        evidence = ", ".join(summary["evidence"]) or "none helped; every row gets the average error"
        lines += [("Error", error), ("Evidence", evidence)]
    if certificate := granted(summary):
        n_errors, n_accepted = certificate["n_errors"], certificate["n_accepted"]
        mean = amount(n_errors / n_accepted, False)
        found = f"{n_errors:,} wrong" if _counts_errors(summary) else f"a mean error of {mean}"
        counts = f"{found} among {n_accepted:,} held out"
        lines.append(
            (
                "Answers",
                f"{percent(certificate['coverage'])} of {answers_are(certificate)} ({counts}); hands off the rest",
            )
        )
    unasked = "none asked for; add --max-error" + ("" if is_probability else " and --tolerance")
    return [*lines, ("Promise", summary["promise"] or unasked)]


def _audit_facts(summary: AuditSummary) -> list[tuple[str, str]]:
    n_rows, n_labelled = summary["n_rows"], summary["n_labelled"]
    labels = "all" if n_labelled == n_rows else f"{n_labelled:,}" if n_labelled else "none"
    lines = [("Rows", f"{n_rows:,}, {labels} with a label")]
    if certificate := granted(summary):
        now, then = percent(share_accepted(summary)), percent(certificate["coverage"])
        lines.append(("Answers", f"{now} of {answers_are(certificate)}, against {then} when certified"))
        lines.append(("Promise", summary["promise"] or ""))
    return lines


def _cascade_facts(cascade: CascadeSummary, is_audit: bool) -> list[tuple[str, str]]:
    cost = f"{amount(cascade['cost'], False)} a row"
    if is_audit:
        cost += f", against {amount(cascade['certified_cost'], False)} when certified"
    if cascade["has_default_costs"]:
        cost += ", if the first stage costs 1 and each next step ten times more (set costs= for real ones)"
    truth = f"The answers of {cascade['stages'][-1]['name']!r} count as right, so an error is a disagreement with it."
    return [("Cost", cost)] + [("Truth", truth)] * cascade["last_stage_is_truth"]


def _most[T](
    title: str, entries: list[T], most: int, badness: Callable[[T], float | tuple[float, float]]
) -> tuple[str, list[T]]:
    if len(entries) <= most:
        return title, entries
    worst = sorted(entries, key=badness, reverse=True)[: most // 2]
    return f"{title} (the worst {len(worst)} of {len(entries):,}; --json has all)", worst


def _among(n_errors: float, n_rows: int, is_count: bool = True) -> str:
    if not n_rows:
        return "-"
    return f"{n_errors:,.0f} ({percent(n_errors / n_rows)})" if is_count else amount(n_errors / n_rows, False)


def levels(summary: FitSummary) -> Section:
    rows = [
        [f"{100 * level['max_error']:g}%", percent(level["coverage"]), f"{needed:,}" if needed else "-"]
        for level in ([] if granted(summary) else summary.get("levels", []))
        for needed in [level["n_rows_needed"]]
    ]
    headings = ["error", "rows answered", "labels to certify most"]
    return Section("Estimates, not promises: a certified share is lower", headings, rows)


def surest(summary: FitSummary) -> Section:
    rows = [
        [f"{100 * part['coverage']:g}%", amount(part["error"], False)] for part in summary.get("error_of_surest", [])
    ]
    return Section("Error on the rows it is surest of", ["rows", "mean error"], rows)


def classes(summary: Summary, most: int) -> Section:
    def badness(entry: ClassCounts) -> tuple[float, float]:
        """As if each class had some more rows with no error, or classes of one row would fill the list."""
        among_accepted = entry.get("n_accepted_errors", 0) / (entry.get("n_accepted", 0) + 20)
        return among_accepted, entry["n_errors"] / (entry["n_rows"] + 20)

    def shares_wrong(entry: ClassCounts) -> tuple[float, float]:
        return entry.get("n_accepted_errors", 0) / max(entry.get("n_accepted", 0), 1), entry["n_errors"] / entry[
            "n_rows"
        ]

    title, entries = _most("By true class", summary.get("classes", []), most, badness)
    entries = sorted(entries, key=shares_wrong, reverse=True)
    with_accepted = bool(granted(summary)) and all("n_accepted" in entry for entry in entries)
    rows = []
    for entry in entries:
        rows.append([entry["class"][:60], f"{entry['n_rows']:,}", percent(entry["n_errors"] / entry["n_rows"])])
        if with_accepted:
            rows[-1] += [
                percent(entry["n_accepted"] / entry["n_rows"]),
                _among(entry["n_accepted_errors"], entry["n_accepted"]),
            ]
    headings = ["class", "rows", "error"] + ["answered", "wrong among answered"] * with_accepted
    return Section(title, headings, rows, caption=f"The worst come first, by {headings[-1]!r}.")


def _stages(cascade: CascadeSummary) -> Section:
    def share(n_rows: int) -> str:
        return f"{n_rows:,} ({percent(n_rows / cascade['n_rows'])})"

    rows = [
        [
            each["name"],
            share(each["n_calls"]),
            share(each["n_accepted"]),
            _among(each["n_errors"], each["n_labelled"]),
            amount(each["cost"], False),
        ]
        for each in cascade["stages"]
    ]
    if cascade["n_handed_off"]:
        rows.append(["(handed off)", share(cascade["n_handed_off"]), "-", "-", amount(cascade["hand_off_cost"], False)])
    caption = "The promise is on all stages together. Wrong answers are counted among those with a label."
    return Section("By stage", ["stage", "calls", "answered", "wrong", "cost per row"], rows, 1, caption)


def parts(summary: Summary, most: int) -> Section:
    """A cascade's stages, or the classes or groups with a promise each: as certified, or as the audit finds them."""
    if cascade := summary.get("cascade"):
        return _stages(cascade)
    certificate, is_count = summary["certificate"], _counts_errors(summary)
    by = "output" if certificate and certificate["per_output"] else str(certificate and certificate["by"])
    error = "wrong among answered" if is_count else "mean error of answered"
    if summary["kind"] == "audit":
        tested = summary["check"]["parts"] if summary["check"] else []
        title, tested = _most("Each promise", tested, most, lambda part: -part["p_value"])
        rows = [
            [
                each["value"][:60],
                each["status"],
                f"{each['n_labelled']:,}",
                _among(each["n_errors"], each["n_labelled"], is_count),
            ]
            for each in tested
        ]
        return Section(title, [by, "promise", "labelled", error], rows, 2)
    certified = certificate["parts"] if certificate else []
    title, certified = _most("Each promise", certified, most, lambda part: -part["n_accepted"] / part["n_rows"])
    rows = [
        [
            each["value"],
            f"{each['n_rows']:,}",
            percent(each["n_accepted"] / each["n_rows"]),
            _among(each["n_errors"], each["n_accepted"], is_count),
        ]
        for each in certified
    ]
    return Section(title, [by, "rows", "answered", error], rows)


def promises(summary: Summary) -> Section:
    """Those other than `max_error`: on the certifying rows, or as the audit finds them."""
    certificate, is_audit, rows = granted(summary), summary["kind"] == "audit", []
    if summary["kind"] == "audit":
        for promise, found in tested_promises(summary, summary["check"]):
            counts = f"{found['n_labelled']:,}", _among(found["n_errors"], found["n_labelled"])
            rows.append([promise["name"], found["status"], *counts])
    elif certificate:
        rows = [
            [each["name"], f"{each['n_rows']:,}", _among(each["n_errors"], each["n_rows"])]
            for each in certificate["promises"]
        ]
    title = "Promises on these rows" if is_audit else "Promises on the certifying rows"
    return Section(title, ["promise", *["status"] * is_audit, "rows counted", "against it"], rows, 1 + is_audit)


def slices(summary: Summary) -> Section:
    rows = [
        [
            each["rule"],
            percent(each["share"]),
            *(amount(each[name], summary["is_probability"]) for name in ("error", "error_elsewhere")),
        ]
        for each in summary.get("slices", [])
    ]
    title, caption = "Where it fails", "Each rule was found on half of the rows and confirmed on the other half."
    if summary.get("are_slices_estimated"):
        caption = "These are the model's own expectations. Labels would show the failures that it does not expect."
        title = "Where it expects to fail"
    return Section(title, ["rule", "rows", "error", "elsewhere"], rows, 1, caption)


def periods(summary: AuditSummary, most: int) -> Section:
    def shown(estimate: Band | None) -> str:
        return band(estimate, summary["is_probability"]).removeprefix("about ") if estimate else "-"

    entries, with_accepted, rows = summary["periods"], bool(granted(summary)), []
    for each in entries[-most:]:
        moved = named(summary, each["shifted_columns"], 1) or ("yes" if each["shift"] else "")
        rows.append(
            [each["period"], moved, f"{each['n_rows']:,}", shown(each)] + [shown(each["accepted"])] * with_accepted
        )
    answered = "among answered" + ", in full" * bool(capped(summary))
    title = "By period" + (f" (the latest {most} of {len(entries)}; --json has all)" if len(entries) > most else "")
    return Section(title, ["from", "shift", "rows", "error"] + [answered] * with_accepted, rows, 2)


def shifts(summary: AuditSummary, most: int) -> Section:
    entries, rows = summary["shifts"], []
    for each in entries[:most]:
        cell, before, now = max(
            zip(each["cells"], each["before"], each["now"], strict=True), key=lambda c: abs(c[2] - c[1])
        )
        change = f"has {cell!r}" if each["kind"] == "text" else cell
        rows.append([column_title(summary, each["column"]), change, percent(before), percent(now)])
    title = "Columns that moved" + (f" (the first {most} of {len(entries)})" if len(entries) > most else "")
    return Section(title, ["column", "largest change", "in training", "now"], rows, 2)


def confusions(summary: Summary) -> Section:
    rows = [
        [each["truth"], each["prediction"] or "(none)", f"{each['n_rows']:,}", percent(each["share"])]
        for each in summary.get("confusions", [])
    ]
    return Section("Commonest confusions", ["true class", "answered as", "rows", "of that class"], rows, 2)


def mistakes(summary: Summary) -> Section:
    entries, rows = summary.get("mistakes", []), []
    has_cells = any(each.get("cells") for each in entries)
    for each in entries:
        place = f"{each['row'] + 1:,}" + (f" of {each['file']}" if "file" in each else "")
        cells = ["; ".join(f"{name}: {cell or '–'}" for name, cell in each["cells"].items())] if has_cells else []
        rows.append(
            [place, each["truth"], each["prediction"], *cells, amount(each["expected"], summary["is_probability"])]
        )
    headings = ["row", "label", "answer", *["cells"] * has_cells, "expected error"]
    caption = "Check these labels first: a confident mistake is often a wrong label. Rows count from 1."
    return Section("Most confident mistakes", headings, rows, len(headings) - 1, caption)
