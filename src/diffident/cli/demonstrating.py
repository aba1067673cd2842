"""`diffident demo`: the real commands, run in a temporary folder."""

import contextlib
import tempfile
from pathlib import Path

import polars as pl
from sklearn.datasets import load_digits

from diffident.cli import fitting, predicting
from diffident.cli.output import messages, print_json
from diffident.cli.reporting import check_report
from diffident.guarantee.wording import percent

_N_NEW = 300


def run(as_json: bool, quiet: bool, report: Path | None = None) -> None:
    check_report(report)
    report = report and report.resolve()  # before the change of folder
    console, digits = messages(quiet), load_digits()
    table = pl.DataFrame(digits.data, list(digits.feature_names)).with_columns(digit=digits.target).cast(pl.Int64)
    table = table.sample(fraction=1, shuffle=True, seed=0)
    console.print(f"{table.height - _N_NEW:,} labelled images of handwritten digits, and {_N_NEW} new ones to answer.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table[_N_NEW:].write_csv("digits.csv")
        table[:_N_NEW].drop("digit").write_csv("new.csv")

        console.print("\n$ diffident fit digits.csv --target digit --max-error 2% -o digits.dfd", style="bold")
        fitted = fitting.run(
            fitting.FitRequest(Path("digits.csv"), "digit", Path("digits.dfd"), 0.02, report=report, quiet=quiet)
        )
        console.print("\n$ diffident predict digits.dfd new.csv -o answers.csv", style="bold")
        predicted = predicting.run(Path("digits.dfd"), Path("new.csv"), Path("answers.csv"), quiet=quiet)
        answers = pl.read_csv("answers.csv")

    wrong = answers["prediction"] != table["digit"][:_N_NEW]
    n_wrong, n_accepted_wrong = int(wrong.sum()), int((wrong & answers["accept"]).sum())
    share = percent(n_accepted_wrong / max(int(answers["accept"].sum()), 1))
    console.print(
        f"\nAgainst the true digits: {n_accepted_wrong} of the accepted answers were wrong ({share}), "
        f"and {n_wrong - n_accepted_wrong} wrong ones were handed off."
    )
    if as_json:
        print_json({"fit": fitted, "predict": predicted, "n_wrong": n_wrong, "n_accepted_wrong": n_accepted_wrong})
