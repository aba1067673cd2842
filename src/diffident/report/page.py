"""A summary as one HTML file that needs no network."""

import base64
import hashlib
import io
import re
import warnings
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from diffident import __version__
from diffident.core.writing import PathLike, replacing
from diffident.guarantee.wording import amount, percent
from diffident.report import compare_sections, sections, slider
from diffident.report.compare_schema import Comparison
from diffident.report.compare_verdict import measures
from diffident.report.plots import CSS_VARIABLES, figures
from diffident.report.schema import (
    Band,
    SavedFile,
    Summary,
    answers_are,
    granted,
    share_accepted,
)
from diffident.report.sections import Section
from diffident.report.verdict import capped, promised

_MOST_CLASSES, _MOST_PERIODS = 200, 100
_POINTS_PER_INCH = 72
_PHONE_CHARACTERS = 40
_UNBROKEN = re.compile(r"[^\s_/]{1,24}[\s_/]*|[\s_/]+")

type Tile = tuple[str, str, str]  # a name, a figure, and what to hold it against


def write_report(summary: Summary | Comparison, path: PathLike) -> SavedFile:
    """Write a summary from `summarize`, `audit` or `compare` as a page. Returns its path and its size in bytes."""
    if not isinstance(summary, dict) or "verdict" not in summary:
        raise TypeError("write_report takes a summary: summarize(model, X) after fitting, or audit(model, X) later.")
    page = _render_comparison(summary) if summary["kind"] == "compare" else render(summary)
    content = page.encode(errors="replace")
    with replacing(path) as file:
        file.write(content)
    return {"path": str(Path(path)), "bytes": len(content)}


def render(summary: Summary) -> str:
    drawn = figures(summary)
    script = resources.files("diffident.report").joinpath("templates/slider.js").read_text(encoding="utf-8")
    tables = {
        "slices": sections.slices(summary),
        "confusions": sections.confusions(summary),
        "mistakes": sections.mistakes(summary),
        "classes": sections.classes(summary, _MOST_CLASSES),
        "promises": sections.promises(summary),
        "parts": sections.parts(summary, _MOST_CLASSES),
    }
    if summary["kind"] == "fit":
        tables["levels"] = sections.levels(summary)
    else:
        tables |= {"shifts": sections.shifts(summary, 12), "periods": sections.periods(summary, _MOST_PERIODS)}
    return _template("report.html").render(
        kind=summary["kind"],
        source=_source(summary),
        verdict=summary["verdict"],
        summary=summary,
        tiles=_tiles(summary),
        facts=sections.facts(summary),
        charts={name: _svg(figure) for name, figure in drawn.items()},
        tables=tables,
        slider=_slider(summary, drawn["tradeoff"]) if "tradeoff" in drawn else None,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _render_comparison(summary: Comparison) -> str:
    tiles = [
        (each.name, each.shown(each.found["new"]), f"{each.shown(each.found['old'])} for the old model")
        for each in measures(summary)
    ]
    return _template("page.html").render(
        kind=summary["kind"],
        source=", ".join(source["name"] for source in summary.get("sources", [])),
        verdict=summary["verdict"],
        tiles=tiles,
        tables=[compare_sections.changes(summary), compare_sections.classes(summary, _MOST_CLASSES)],
        facts=compare_sections.facts(summary),
    )


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("diffident.report")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["breakable"], templates.tests["crowded"] = _breakable, _is_crowded
    return templates.get_template(name, globals={"version": __version__})


def _breakable(text: str) -> Markup:
    """A name such as card_payment_fee may wrap between its words. A word is split only if it is very long."""
    return Markup("<wbr>").join(_UNBROKEN.findall(text)).replace(Markup(" <wbr>"), " ")


def _is_crowded(section: Section) -> bool:
    """Whether its columns would not fit side by side on a phone."""
    columns = zip(section.headings, *section.rows, strict=True)
    widths = (max(*map(len, cells), *map(len, heading.split())) for heading, *cells in columns)
    return sum(width + 2 for width in widths) > _PHONE_CHARACTERS


def _source(summary: Summary) -> str:
    names = [source["name"] for source in summary.get("sources", [])]
    files = f"{names[0]} and {len(names) - 1} more" if names[1:] else "".join(names)
    return " · ".join(filter(None, [files, summary["target"] and f"target {summary['target']!r}"]))


def _svg(figure: Figure) -> str:
    """In the page's own colours, so that it follows the dark theme."""
    figure.set_dpi(_POINTS_PER_INCH)  # so that the figure's pixels are the picture's units
    text, metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "diffident"}), warnings.catch_warnings():
        # The browser draws the text.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(text, format="svg", metadata=metadata, transparent=True)
    in_tags = rf"(?:{'|'.join(CSS_VARIABLES)})(?=[^<>]*>)"
    return re.sub(
        in_tags, lambda found: f"var(--{CSS_VARIABLES[found[0]]})", "<svg" + text.getvalue().partition("<svg")[2]
    )


def _tiles(summary: Summary) -> list[Tile]:
    certificate = granted(summary)
    promise = ""
    if certificate and certificate["max_error"]:
        promise = ", ".join(filter(None, [f"promised {promised(certificate)}", capped(summary)]))
    answered = percent(share_accepted(summary))

    def shown(error: float) -> str:
        return amount(error, summary["is_probability"])

    def within(estimate: Band) -> str:
        is_known = estimate["n_labelled"] == estimate["n_rows"]
        return "" if is_known else f"{shown(estimate['low'])} to {shown(estimate['high'])}; "

    costs = []
    if cascade := summary.get("cascade"):
        then = f"{amount(cascade['certified_cost'], False)} when certified"
        costs = [("Cost per row", amount(cascade["cost"], False), then if summary["kind"] == "audit" else "on average")]
    if summary["kind"] == "fit":
        tiles = (
            [("Error on all rows", shown(summary["error"]), "on rows it had not seen")] if "error" in summary else []
        )
        if certificate:
            tiles.append(("Error when it answers", shown(certificate["n_errors"] / certificate["n_accepted"]), promise))
            tiles.append(
                (f"{answers_are(certificate).title()} answered", answered, f"of {certificate['n_rows']:,} held out")
            )
        if saved := summary.get("file"):
            tiles.append(("Model file", sections.file_size(saved["bytes"]), Path(saved["path"]).name))
        return tiles + costs
    estimate, check = summary["estimate"], summary["check"]
    trained = f"{shown(summary['training_error'])} in training" if "training_error" in summary else ""
    tiles = [("Error on all rows", shown(estimate["value"]), (within(estimate) + trained).removesuffix("; "))]
    if certificate and check and (accepted := estimate["accepted"]):
        if certificate["bound"]:  # estimates count errors in full, so only labels give the promised measure
            error, against = shown(check["error"]) if check["n_labelled"] else "needs labels", promise
        else:
            error, against = shown(accepted["value"]), (within(accepted) + promise).removesuffix("; ")
        tiles.append(("Error when it answers", error, against))
        then = f"{percent(certificate['coverage'])} when certified"
        tiles.append((f"{answers_are(certificate).title()} answered", answered, then))
    return [*tiles, *costs, ("Rows", f"{summary['n_rows']:,}", f"{summary['n_labelled']:,} with a label")]


def _slider(summary: Summary, figure: Figure) -> dict[str, object] | None:
    """The words for each step, and where it is on the chart, which must have been drawn."""
    steps, is_probability, shown = slider.steps(summary), summary["is_probability"], []
    if len(steps) < 2:
        return None
    for level, share, error, is_certified in steps:
        x, y = figure.axes[0].transData.transform((share, error))
        texts = {
            "level": f"{100 * level:g}%" if is_probability else f"{level:,.12g}",
            "verb": "answers" if is_certified else "could answer about",
            "answered": percent(share) if is_certified else f"{share:.0%}",
            "handed": percent(1 - share) if is_certified else f"{1 - round(share, 2):.0%}",
        }
        shown.append({"texts": texts, "x": round(x, 1), "y": round(figure.bbox.height - y, 1)})
    lead, caption = "At a mean error of", "An estimate, not a promise: a certified share is lower."
    if is_probability:
        lead = "To promise an error of at most"
        caption = (
            f"The slider shows what can be certified on {slider.certifying_rows(summary):,} labelled rows. "
            "A promise leaves a margin for chance, so it stops before the curve reaches its level. "
            "Unfamiliar rows may add a few hand-offs."
        )
    return {"steps": shown, "start": slider.first_shown(summary, steps), "lead": lead, "caption": caption}
