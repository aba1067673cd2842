"""The arguments of `diffident fit`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    OUTPUT,
    POSITIVE,
    Fraction,
    Holdout,
    Size,
    column_option,
    data_options,
    explains_mistakes,
    report_option,
    scheduler_option,
    summary_options,
)
from diffident.cli.promise_options import promise_options


@click.command(short_help="Learn a model, or the errors in a log of predictions.")
@click.argument("data", type=DATA_PATH)
@column_option("--target", help="The column with the true answers.")
@column_option("--verdict", help="Instead of --target: the column that says whether each logged answer is right.")
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="MODEL", help="The model file to write.")
@promise_options
@click.option("--confidence-level", type=Fraction(), default=0.95, show_default=True, help="How sure the promise is.")
@click.option("--holdout", type=Holdout(), help="The share to certify on, such as 25%.  [default: auto]")
@column_option("--prediction", help="Learn the errors of the answers logged in this column.")
@column_option("--score", help="The logged score of each answer; higher is surer.")
@click.option("--rows-are-new", is_flag=True, help="State that the logged predictor was not trained on these rows.")
@click.option("--tolerance", type=POSITIVE, help="A number this close to the truth is right.")
@click.option("--bound", type=POSITIVE, is_eager=True, help="Promise a mean absolute error, each counted up to this.")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="For a target that could be either.")
@click.option(
    "--learn-from",
    type=DATA_PATH,
    multiple=True,
    metavar="FILE",
    help="More labelled rows, such as older ones, that teach but do not certify. May be repeated.",
)
@click.option("--ignore", multiple=True, metavar="COL", help="Leave a column out. May be repeated.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="COL=KIND",
    help="Read a column as number, category, date, text, clock, vector or tags.",
)
@column_option("--group", help="Rows that share this value, such as a customer, are not independent.")
@column_option("--time", help="Certify on the latest rows by this column.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For splits and training."
)
@click.option("--jobs", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
@click.option("--text-encoder", metavar="NAME", help="A pretrained sentence encoder in ONNX: a hub name or a folder.")
@click.option("--max-bytes", type=Size(), help="The most that the model file may take, such as 200kB.")
@click.option("--in-memory", is_flag=True, help="Hold the whole table, however large, instead of making passes.")
@scheduler_option
@report_option
@data_options
@summary_options
@explains_mistakes
def fit(**options: Any) -> None:
    """Learn a model from labelled DATA, or the errors in a log of predictions."""
    from diffident.cli.fitting import FitRequest, run

    run(FitRequest(**options))
