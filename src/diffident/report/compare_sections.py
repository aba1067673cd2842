"""A comparison's lines and tables as text, which the terminal and the page both lay out."""

from diffident.guarantee.wording import amount
from diffident.monitor.findings import short
from diffident.report.compare_schema import Comparison
from diffident.report.compare_verdict import Measure, measures
from diffident.report.sections import Section, file_size


def facts(summary: Comparison) -> list[tuple[str, str]]:
    n_rows, n_labelled = summary["n_rows"], summary["n_labelled"]
    lines = [("Rows", f"{n_rows:,}, {'all' if n_labelled == n_rows else f'{n_labelled:,}'} with a label")]
    for name, model in {"Old": summary["old"], "New": summary["new"]}.items():
        cost = "" if model["cost"] is None else f" A row costs {amount(model['cost'], False)}."
        file = f"{model['file']}. " if "file" in model else ""
        lines.append((name, f"{file}{model['promise'] or 'It makes no promise, so it answers every row.'}{cost}"))
    if saved := summary.get("report"):
        lines.append(("Report", f"{saved['path']} ({file_size(saved['bytes'])})"))
    return lines + [("Note", note) for note in summary["notes"]]


def _cells(measure: Measure) -> list[str]:
    return [measure.shown(measure.found["old"]), measure.shown(measure.found["new"]), measure.interval()]


def changes(summary: Comparison) -> Section:
    shown = measures(summary)
    if common := summary["common_error"]:
        shown.append(Measure("Error where both accept", common, summary["is_probability"]))
    caption = "Each change is new less old, with a 95% interval from the same rows. A rise is for the worse."
    rows = [[measure.name, *_cells(measure)] for measure in shown]
    return Section("On the same rows", ["measure", "old", "new", "change"], rows, 1, caption)


def classes(summary: Comparison, most: int) -> Section:
    """Those that clearly got worse."""
    worse = [each for each in summary["classes"] if each["is_worse"]]
    rows = [
        [short(each["class"]), f"{each['n_rows']:,}", *_cells(Measure("", each["error"], True))]
        for each in worse[:most]
    ]
    title = "Classes that got worse" + f" (the first {most} of {len(worse)}; --json has all)" * (len(worse) > most)
    caption = "Errors on all rows of the class. The intervals allow for the number of classes."
    return Section(title, ["class", "rows", "old", "new", "change"], rows, 1, caption)
