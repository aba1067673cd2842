"""From a comparison's numbers to whether the new model should replace the old, and why."""

from typing import NamedTuple

from diffident.guarantee.wording import amount
from diffident.monitor.findings import short
from diffident.report.compare_schema import Comparison, ComparisonFigures, Outcome
from diffident.report.paired import Difference
from diffident.report.schema import Status
from diffident.table.source import quoted

SAFE_OUTCOMES = "better", "same"
# A rise of up to a quarter, or of one point in a share, need not be ruled out.
_MARGIN, _LEAST_MARGIN = 0.25, 0.01
_HEADLINES: dict[Outcome, tuple[Status, str]] = {
    "better": ("ok", "The new model is better."),
    "same": ("ok", "The new model is about as good as the old one."),
    "undecided": ("warning", "These rows are too few to show that the new model is as good."),
    "mixed": ("warning", "The new model is better in some ways, and worse in others."),
    "worse": ("broken", "The new model is worse. Keep the old one."),
}
_ADVICE: dict[Outcome, str] = {
    "undecided": "Label more rows at random, and compare again.",
    "mixed": "Decide whether the gain is worth the loss. With the same promise, the two are easier to compare.",
}


class Measure(NamedTuple):
    name: str
    found: Difference
    is_share: bool
    harmless: float = 0.0  # a rise that costs nothing
    is_gain: bool = True  # whether a fall is worth anything

    def shown(self, value: float) -> str:
        return amount(value, self.is_share)

    def interval(self) -> str:
        scale, form = (
            (100, "+.1f" if self.found["high"] - self.found["low"] > 0.003 else "+.2g")
            if self.is_share
            else (1, "+.3g")
        )
        return f"{scale * self.found['low']:{form}} to {scale * self.found['high']:{form}}" + " points" * self.is_share

    def sentence(self) -> str:
        old, new = self.shown(self.found["old"]), self.shown(self.found["new"])
        if (has_risen := self.found["low"] > 0) or self.found["high"] < 0:
            return f"{self.name} {'rose' if has_risen else 'fell'} from {old} to {new}."
        return f"{self.name} did not clearly change: {old}, then {new}."

    @property
    def is_better(self) -> bool:
        return self.is_gain and self.found["high"] < 0

    @property
    def is_worse(self) -> bool:
        return self.found["low"] > self.harmless

    @property
    def is_settled(self) -> bool:
        """Whether a rise that matters is ruled out."""
        return self.found["high"] <= self.harmless + max(_MARGIN * self.found["old"], _LEAST_MARGIN * self.is_share)


def measures(summary: ComparisonFigures) -> list[Measure]:
    """Those that decide the outcome."""
    is_share, old = summary["is_probability"], summary["old"]
    found = [Measure("Error on all rows", summary["error"], is_share)]
    if accepted := summary["accepted_error"]:  # within both promises, more error only buys fewer hand-offs
        harmless = max((old["max_error"] or 0) - accepted["old"], 0)
        is_gain = accepted["old"] > (summary["new"]["max_error"] or 0)
        found.append(Measure("Error on accepted rows", accepted, is_share, harmless, is_gain))
    if handed_off := summary["handed_off"]:  # the old share is no standard, if it came of breaking the promise
        found.append(Measure("Hand-offs", handed_off, True, 1.0 if _is_mended(summary) else 0.0))
    return found


def _is_mended(summary: ComparisonFigures) -> bool:
    is_broken = [summary[model]["promise_status"] == "broken" for model in ("old", "new")]
    return is_broken == [True, False] and summary["accepted_error"] is not None


def _outcome(summary: ComparisonFigures) -> Outcome:
    each, classes = measures(summary), summary["classes"]
    is_better = any(measure.is_better for measure in each)
    # A better model often gives up a little on a class that the old one favoured, but it gains more on the others.
    is_made_up_for = is_better and sum(one["error"]["new"] - one["error"]["old"] for one in classes) <= 0
    is_worse = any(measure.is_worse for measure in each) or summary["new"]["promise_status"] == "broken"
    if is_worse or (any(one["is_worse"] for one in classes) and not is_made_up_for):
        return "mixed" if is_better else "worse"
    if not all(measure.is_settled for measure in each):
        return "undecided"
    return "better" if is_better else "same"


def judge(summary: ComparisonFigures) -> Comparison:
    outcome, reasons, notes = _outcome(summary), [measure.sentence() for measure in measures(summary)], []
    for name, model in {"old": summary["old"], "new": summary["new"]}.items():
        if model["promise_status"] == "broken":
            reasons.append(f"The {name} model breaks its promise on these rows.")
        if unknown := [short(label) for label in model["unknown_labels"]]:
            notes.append(f"The {name} model has no class {quoted(unknown, 4)}. Such rows count as errors.")
    if worse := [short(one["class"]) for one in summary["classes"] if one["is_worse"]]:
        reasons.append(f"It makes more errors on {quoted(worse, 4)}.")
    if summary["handed_off"] and summary["old"]["max_error"] != summary["new"]["max_error"]:
        notes.append("The models make different promises. A stricter one hands off more rows.")
    if summary["are_labels_copied"]:
        notes.append("The labels look copied from a model's answers, which favours that model.")
    status, headline = _HEADLINES[outcome]
    advice = [_ADVICE[outcome]] if outcome in _ADVICE else []
    return {
        **summary,
        "outcome": outcome,
        "verdict": {"status": status, "headline": headline, "reasons": reasons, "advice": advice},
        "notes": notes,
    }
