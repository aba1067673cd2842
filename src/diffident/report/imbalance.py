"""What a promise on all rows leaves unsaid where one class has nearly all of them."""

from typing import NamedTuple

from diffident.report.schema import Figures, granted


class Imbalance(NamedTuple):
    commonest: str
    n_missed: int  # rows of the other classes that were accepted with a wrong answer
    n_others: int

    def note(self) -> str:
        return (
            f"Always answering {self.commonest!r} would also have passed, so the promise says little about the other "
            f"classes: {self.n_missed:,} of their {self.n_others:,} rows were accepted with a wrong answer. "
            "To limit that, promise --max-missed CLASS=5% (in Python, max_missed=)."
        )


def find_imbalance(summary: Figures) -> Imbalance | None:
    """None unless always answering the commonest class would keep the promise on the labelled rows."""
    certificate, classes = granted(summary), summary.get("classes")
    if not (certificate and classes and certificate["max_error"]):
        return None
    if any(each["label"] is not None for each in certificate["promises"]):
        return None
    commonest = max(classes, key=lambda entry: entry["n_rows"])
    if 1 - commonest["n_rows"] / summary["n_judged"] > certificate["max_error"]:
        return None
    others = [entry for entry in classes if entry is not commonest]
    n_missed = sum(entry["n_accepted_errors"] for entry in others)
    return Imbalance(commonest["class"], n_missed, sum(entry["n_rows"] for entry in others))
