"""`--report`, for every command that has it."""

from pathlib import Path

from diffident.core.writing import PathLike, check_destination
from diffident.report.compare_schema import Comparison
from diffident.report.schema import (
    Summary,
)


def check_report(report: Path | None, *others: PathLike) -> None:
    """Before any work is done. `others` are the files that the command reads or writes."""
    if report is None:
        return
    if report.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"A report is a web page, so its name ends in .html: --report {report.stem or 'report'}.html.")
    if any(report.resolve() == Path(other).resolve() for other in others):
        raise ValueError(f"{report} is named twice. Give the report a name of its own.")
    check_destination(report)


def add_report(summary: Summary | Comparison, report: Path | None) -> None:
    if report is not None:
        from diffident.report.page import write_report  # matplotlib is slow to load

        summary["report"] = write_report(summary, report)
