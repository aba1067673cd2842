"""A comparison as one HTML file that needs no network."""

from diffident.report import compare_sections
from diffident.report.compare_schema import Comparison
from diffident.report.compare_verdict import measures
from diffident.report.page import render_page

_MOST_CLASSES = 200


def render(summary: Comparison) -> str:
    tiles = [
        (each.name, each.shown(each.found["new"]), f"{each.shown(each.found['old'])} for the old model")
        for each in measures(summary)
    ]
    tables = [compare_sections.changes(summary), compare_sections.classes(summary, _MOST_CLASSES)]
    source = ", ".join(source["name"] for source in summary.get("sources", []))
    return render_page("compare", source, summary["verdict"], tiles, tables, compare_sections.facts(summary))
