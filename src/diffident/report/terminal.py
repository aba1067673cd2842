"""A summary for a person at a terminal."""

import unicodedata

from rich.console import Console
from rich.table import Table
from rich.text import Text

from diffident.report import sections
from diffident.report.schema import (
    Summary,
    Verdict,
)

_MOST_ROWS = 12
_COLOURS = {"ok": "green", "warning": "yellow", "broken": "red"}


def plain(text: str) -> Text:
    """Users' text with no markup, and with control characters spelled out instead of obeyed."""
    return Text("".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text))


def show_summary(summary: Summary, console: Console) -> None:
    lines, verdict = sections.facts(summary), summary["verdict"]
    promises, parts = sections.promises(summary), sections.parts(summary, _MOST_ROWS)
    if summary["kind"] == "fit":
        tables = [sections.levels(summary), sections.surest(summary), promises, parts]
    else:
        show_verdict(verdict, console)
        lines += [("Next", advice) for advice in verdict["advice"]]
        tables = [promises, parts, sections.periods(summary, _MOST_ROWS), sections.shifts(summary, 5)]
    show_details(lines, [*tables, sections.slices(summary), sections.classes(summary, _MOST_ROWS)], console)


def show_verdict(verdict: Verdict, console: Console) -> None:
    console.print(plain(verdict["headline"]), style=f"bold {_COLOURS[verdict['status']]}")
    console.print(plain(" ".join(verdict["reasons"])), end="\n\n")


def show_details(lines: list[tuple[str, str]], tables: list[sections.Section], console: Console) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for heading, line in lines:
        grid.add_row(heading, plain(line))
    console.print(grid)
    for section in tables:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for position, heading in enumerate(section.headings):
            table.add_column(
                plain(heading), justify="left" if position < section.n_text_columns else "right", overflow="fold"
            )
        for row in section.rows:
            table.add_row(*map(plain, row))
        if section.rows:
            console.print("", Text(section.title, "bold"), table, sep="\n")
