"""A summary's charts, as matplotlib figures that pyplot does not hold on to."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from diffident.monitor.reference_profile import Shift
from diffident.report.schema import (
    AuditSummary,
    Band,
    NetworkSummary,
    Summary,
    bound_of,
    granted,
    max_error_in_full,
    share_accepted,
)
from diffident.report.verdict import column_title

_BLUE, _GREY, _RED, _AMBER, _INK, _GRID = "#2563c9", "#98a2b3", "#c62f2f", "#c77700", "#475467", "#eaecf0"
CSS_VARIABLES = {_BLUE: "blue", _GREY: "grey", _RED: "red", _AMBER: "amber", _INK: "soft", _GRID: "line"}
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")
_SIZE = 4.6, 3.1


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE, layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)
    axes.tick_params(color=_GREY, labelcolor=_INK, labelsize=9)
    axes.grid(axis="y", color=_GRID)
    axes.set_axisbelow(True)
    axes.set_xlabel(x_label, color=_INK)
    axes.set_ylabel(y_label, color=_INK)
    return figure, axes


def _error_chart(x_label: str, y_label: str, is_probability: bool, bound: float | None = None) -> tuple[Figure, Axes]:
    figure, axes = _chart(x_label, y_label + ", in full" * bool(bound))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if is_probability:
        axes.yaxis.set_major_formatter(_PERCENT)
    return figure, axes


def _finish(axes: Axes, headroom: float = 1.05, n_columns: int = 1) -> None:
    axes.set_ylim(0, max(axes.get_ylim()[1], 1e-300) * headroom)
    axes.legend(frameon=False, fontsize=9, labelcolor=_INK, loc="upper left", ncols=n_columns)


def _mark_promise(axes: Axes, summary: Summary) -> None:
    if limit := max_error_in_full(summary):
        axes.axhline(limit, color=_RED, linestyle="--", linewidth=1, label="promised error")


def _tradeoff(summary: Summary) -> Figure:
    figure, axes = _error_chart(
        "share of rows answered", "error among them", summary["is_probability"], bound_of(summary)
    )
    label = "estimated" if summary.get("is_curve_estimated") else "on labelled rows"
    axes.plot(summary["curve"]["coverage"], summary["curve"]["error"], color=_BLUE, linewidth=2, label=label)
    _mark_promise(axes, summary)
    if granted(summary):
        axes.axvspan(0, share_accepted(summary), color=_BLUE, alpha=0.07, linewidth=0, label="accepted")
    axes.set_xlim(0, 1.02)
    axes.xaxis.set_major_formatter(_PERCENT)
    is_high = (max_error_in_full(summary) or 0) > 0.7 * max(summary["curve"]["error"])
    _finish(axes, 1.35 if is_high else 1.05)  # the legend goes above the promise
    return figure


def _calibration(summary: Summary) -> Figure:
    figure, axes = _error_chart("expected error", "real error", summary["is_probability"], bound_of(summary))
    expected, errors, low, high = (
        np.array([each[name] for each in summary["calibration"]]) for name in ("expected", "error", "low", "high")
    )
    reach = np.maximum([errors - low, high - errors], 0)
    top = max(expected.max(), errors.max(), 1e-300) * 1.03
    axes.plot([0, top], [0, top], color=_GREY, linewidth=1, label="as expected")
    axes.errorbar(
        expected, errors, reach, fmt="o", color=_BLUE, markersize=4, linewidth=1, label="found, with its range"
    )
    axes.set_xlim(0, top)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if summary["is_probability"]:
        axes.xaxis.set_major_formatter(_PERCENT)
    _finish(axes)
    return figure


def _sizes(model: NetworkSummary) -> Figure:
    has_classes, sizes = model["has_classes"], model["sizes"]
    figure, axes = _error_chart("numbers stored", "error" if has_classes else "loss", has_classes)
    for chosen, colour, label in [(False, _GREY, "tried"), (True, _BLUE, "chosen")]:
        points = [(step["n_parameters"], step["error"]) for step in sizes if step["chosen"] == chosen]
        axes.plot(*np.transpose(points), "o", color=colour, markersize=5 + 3 * chosen, label=label)
    axes.set_xscale("log")
    is_narrow = sizes[-1]["n_parameters"] < 100 * sizes[0]["n_parameters"]
    axes.set_xlim(sizes[0]["n_parameters"] / 1.7, sizes[-1]["n_parameters"] * 1.7)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5) if is_narrow else (1,)),
        major_formatter=FuncFormatter(lambda size, _: f"{size / 1000:g}k" if size >= 1000 else f"{size:g}"),
        minor_formatter=NullFormatter(),
    )
    _finish(axes, 1.3)
    return figure


def _periods(summary: AuditSummary) -> Figure:
    figure, axes = _error_chart("", "error", summary["is_probability"], bound_of(summary))
    periods = summary["periods"]
    places = np.arange(len(periods))
    series: list[tuple[str, str, Sequence[Band | None]]] = [("all rows", _INK, periods)]
    if summary["check"]:
        series.append(("accepted", _BLUE, [each["accepted"] for each in periods]))
    for label, colour, estimates in series:
        value, low, high = ([each[name] if each else np.nan for each in estimates] for name in ("value", "low", "high"))
        axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(places, value, ".-", color=colour, label=label)
    _mark_promise(axes, summary)
    names: list[str | None] = [each["period"] for each in periods]
    for number, drift in enumerate(summary["drifts"]):
        label = "" if number else "a drift began"
        axes.axvline(names.index(drift["period"]), color=_AMBER, linestyle=":", linewidth=1.5, label=label)
    if shifted := [at for at, each in enumerate(periods) if each["shift"]]:
        (marks,) = axes.plot(shifted, np.ones(len(shifted)), "v", transform=axes.get_xaxis_transform(), clip_on=False)
        marks.set(color=_AMBER, markersize=5, label="shifted")
    named = places[:: -(-len(periods) // (3 if len(periods[0]["period"]) > 10 else 4))]
    axes.set_xticks(named, [periods[at]["period"][:16] for at in named], parse_math=False)
    _finish(axes, 1.4, 2)
    return figure


def _drift(shift: Shift, title: str) -> Figure:
    before, now = np.array(shift["before"]), np.array(shift["now"])
    shown = np.sort(np.argsort(-np.abs(now - before), kind="stable")[:9])
    shown = shown[before[shown] + now[shown] > 1e-9]
    figure, axes = _chart("share of rows", "")
    places = np.arange(len(shown))
    axes.barh(places - 0.2, before[shown], 0.4, color=_GREY, label="in training")
    axes.barh(places + 0.2, now[shown], 0.4, color=_AMBER, label="now")
    axes.set_yticks(places, [shift["cells"][at][:22] for at in shown], parse_math=False)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_formatter(_PERCENT)
    axes.set_title(title[:24], loc="left", fontsize=10, color=_INK, parse_math=False)
    axes.legend(frameon=False, fontsize=9, labelcolor=_INK, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))
    return figure


def figures(summary: Summary) -> dict[str, Figure]:
    """The charts that a summary from `summarize` or `audit` has the data for.

    Their names are "tradeoff", "periods", "drift", "calibration" and "sizes".
    """
    drawn = {}
    if summary.get("curve"):
        drawn["tradeoff"] = _tradeoff(summary)
    if summary["kind"] == "audit" and summary["periods"]:
        drawn["periods"] = _periods(summary)
    if summary["kind"] == "audit" and summary["shifts"]:
        drawn["drift"] = _drift(summary["shifts"][0], column_title(summary, summary["shifts"][0]["column"]))
    if summary.get("calibration"):
        drawn["calibration"] = _calibration(summary)
    if summary["model"] and summary["model"]["sizes"][1:]:
        drawn["sizes"] = _sizes(summary["model"])
    return drawn
