"""A summary as one HTML file that needs no network."""

import base64
import hashlib
import io
import warnings
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

from diffident import __version__
from diffident.core.writing import PathLike, replacing
from diffident.guarantee.wording import amount, percent
from diffident.report import sections
from diffident.report.plots import figures
from diffident.report.schema import (
    Band,
    SavedFile,
    Summary,
    granted,
    max_error_in_full,
    share_accepted,
)
from diffident.report.verdict import capped, promised

_MOST_ROWS = 100
_POINTS_PER_INCH = 72


def write_report(summary: Summary, path: PathLike) -> SavedFile:
    """Write a summary from `summarize` or `audit` as a page. Returns its path and its size in bytes."""
    if not isinstance(summary, dict) or "verdict" not in summary:
        raise TypeError("write_report takes a summary: summarize(model, X) after fitting, or audit(model, X) later.")
    content = render(summary).encode(errors="replace")
    with replacing(path) as file:
        file.write(content)
    return {"path": str(Path(path)), "bytes": len(content)}


def render(summary: Summary) -> str:
    drawn = figures(summary)
    charts = {name: _svg(figure) for name, figure in drawn.items()}
    script = resources.files("diffident.report").joinpath("templates/slider.js").read_text(encoding="utf-8")
    tables = {
        "slices": sections.slices(summary),
        "confusions": sections.confusions(summary),
        "mistakes": sections.mistakes(summary),
        "classes": sections.classes(summary, _MOST_ROWS),
        "parts": sections.parts(summary, _MOST_ROWS),
    }
    if summary["kind"] == "fit":
        tables["levels"] = sections.levels(summary)
    else:
        tables |= {"shifts": sections.shifts(summary, 12), "periods": sections.periods(summary, _MOST_ROWS)}
    loader = jinja2.PackageLoader("diffident.report")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("report.html").render(
        summary=summary,
        tiles=_tiles(summary),
        facts=sections.facts(summary),
        charts=charts,
        tables=tables,
        slider=_slider(summary, drawn["tradeoff"]) if "tradeoff" in drawn else None,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )


def _svg(figure: Figure) -> str:
    figure.set_dpi(_POINTS_PER_INCH)  # so that the figure's pixels are the picture's units
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "diffident"}), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing|Matplotlib currently does not support"
        )  # the browser draws text
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _tiles(summary: Summary) -> list[tuple[str, str, str]]:
    """A name, a figure, and what to hold it against."""
    certificate = granted(summary)
    promise = ", ".join(filter(None, [f"promised {promised(certificate)}", capped(summary)])) if certificate else ""
    answered = percent(share_accepted(summary))

    def shown(error: float) -> str:
        return amount(error, summary["is_probability"])

    def within(estimate: Band) -> str:
        is_known = estimate["n_labelled"] == estimate["n_rows"]
        return "" if is_known else f"{shown(estimate['low'])} to {shown(estimate['high'])}; "

    if summary["kind"] == "fit":
        tiles = [("Error on all rows", shown(summary["error"]), "on rows it had not seen")]
        if certificate:
            tiles.append(("Error when it answers", shown(certificate["n_errors"] / certificate["n_accepted"]), promise))
            tiles.append(("Rows answered", answered, f"of {certificate['n_rows']:,} held out"))
        if saved := summary.get("file"):
            tiles.append(("Model file", sections.file_size(saved["bytes"]), Path(saved["path"]).name))
        return tiles
    estimate, check, trained = summary["estimate"], summary["check"], shown(summary["training_error"])
    tiles = [("Error on all rows", shown(estimate["value"]), f"{within(estimate)}{trained} in training")]
    if certificate and check and (accepted := estimate["accepted"]):
        if certificate["bound"]:  # estimates count errors in full, so only labels give the promised measure
            error, against = shown(check["error"]) if check["n_labelled"] else "needs labels", promise
        else:
            error, against = shown(accepted["value"]), within(accepted) + promise
        tiles.append(("Error when it answers", error, against))
        tiles.append(("Rows answered", answered, f"{percent(certificate['coverage'])} when certified"))
    return [*tiles, ("Rows", f"{summary['n_rows']:,}", f"{summary['n_labelled']:,} with a label")]


def _slider(summary: Summary, figure: Figure) -> dict[str, object] | None:
    """For each error level: the share of rows within it, and where that is on the chart."""
    coverage, errors = np.array(summary["curve"]["coverage"]), np.array(summary["curve"]["error"])
    if not errors.any() or len(errors) < 2:
        return None
    lowest = max(errors[errors > 0].min(), errors.max() / 200)
    asked = max_error_in_full(summary) or float(f"{errors[-1] / 2:.1g}")
    levels = sorted({asked, *(float(f"{level:.2g}") for level in np.geomspace(lowest / 1.1, errors.max() * 1.1, 60))})
    steps = []
    for level in levels:
        within = np.flatnonzero(errors <= level)
        share, error = (coverage[within[-1]], errors[within[-1]]) if len(within) else (0.0, 0.0)
        x, y = figure.axes[0].transData.transform((share, error))
        name = f"{100 * level:g}%" if summary["is_probability"] else f"{level:g}"
        place = {"x": round(x, 1), "y": round(figure.bbox.height - y, 1)}
        steps.append({"level": name, "answered": percent(share), **place})
    return {"steps": steps, "start": levels.index(asked)}
