"""A summary for a person at a terminal."""

import unicodedata
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from diffident.report.summary import percent

_MOST_CLASSES = 12


def plain(text: str) -> Text:
    """Users' text with no markup, and with control characters spelled out instead of obeyed."""
    return Text("".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text))


def file_size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:.1f} MB" if n_bytes >= 1e6 else f"{max(round(n_bytes / 1e3), 1)} kB"


def _headlines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    certificate, is_failure = summary["certificate"], summary["measure"] == "failure"
    rows = f"{summary['n_fitting']:,} to learn from"
    if certificate:
        rows += f", {certificate['n_rows']:,} held out to certify"
    if summary["n_unlabelled"]:
        rows += f", {summary['n_unlabelled']:,} left out for having no label"
    lines = [("Rows", rows)]
    if model := summary["model"]:
        lines.append(("Model", f"{model['description']}, {model['n_parameters']:,} numbers"))
    if not is_failure:
        lines.append(("Error", f"off by {summary['error']:.4g} on average, on rows it had not seen"))
    else:
        wrong = f"off by more than {summary['tolerance']:g}" if summary["tolerance"] else "wrong"
        lines.append(("Error", f"{percent(summary['error'])} {wrong} if it answers every row"))
    lines.append(("Evidence", ", ".join(summary["evidence"]) or "none helped; every row gets the average error"))
    if certificate and certificate["n_accepted"]:
        counts = f"{certificate['n_errors']:,} wrong among {certificate['n_accepted']:,} held out"
        lines.append(("Answers", f"{percent(certificate['coverage'])} of rows ({counts}); hands off the rest"))
    if certificate:
        lines.append(("Promise", summary["promise"]))
    else:
        lines.append(("Promise", "none asked for; add --max-error" + ("" if is_failure else " and --tolerance")))
    if saved := summary.get("file"):
        lines.append(("Saved", f"{saved['path']} ({file_size(saved['bytes'])})"))
    return lines + [("Note", note) for note in summary["notes"]]


def _table(title: str, headings: list[str], rows: list[list[str]]) -> list[Any]:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return ["", Text(title, "bold"), table]


def _class_table(classes: list[dict[str, Any]], with_accepted: bool) -> list[Any]:
    def worst_first(entry: dict[str, Any]) -> tuple[float, float]:
        return -entry.get("n_accepted_errors", 0) / max(entry.get("n_accepted", 1), 1), -entry["n_errors"] / entry[
            "n_rows"
        ]

    title = "By true class"
    if len(classes) > _MOST_CLASSES:
        title += f" (the worst {_MOST_CLASSES // 2} of {len(classes)}; --json has all)"
        classes = sorted(classes, key=worst_first)[: _MOST_CLASSES // 2]
    rows = []
    for entry in classes:
        rows.append([entry["class"][:60], f"{entry['n_rows']:,}", percent(entry["n_errors"] / entry["n_rows"])])
        if with_accepted:
            n_accepted, n_wrong = entry["n_accepted"], entry["n_accepted_errors"]
            among = f"{n_wrong:,} ({percent(n_wrong / n_accepted)})" if n_accepted else "-"
            rows[-1] += [percent(n_accepted / entry["n_rows"]), among]
    return _table(title, ["class", "rows", "error"] + ["answered", "wrong among answered"] * with_accepted, rows)


def show_summary(summary: dict[str, Any], console: Console) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for heading, line in _headlines(summary):
        grid.add_row(heading, plain(line))
    parts: list[Any] = [grid]
    accepts = bool(summary["certificate"] and summary["certificate"]["n_accepted"])
    if summary["levels"] and not accepts:
        rows = [[f"{100 * level['max_error']:g}%", percent(level["coverage"])] for level in summary["levels"]]
        parts += _table("Estimates, not promises: a certified share is lower", ["error", "rows answered"], rows)
    if surest := summary.get("error_of_surest"):
        rows = [[f"{100 * part['coverage']:g}%", f"{part['error']:.4g}"] for part in surest]
        parts += _table("Error on the rows it is surest of", ["rows", "mean error"], rows)
    if summary["classes"]:
        parts += _class_table(summary["classes"], accepts)
    for part in parts:
        console.print(part)
