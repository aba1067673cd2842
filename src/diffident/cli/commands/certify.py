"""The arguments of `diffident certify`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    INPUT,
    OUTPUT,
    POSITIVE,
    Fraction,
    column_option,
    data_options,
    encoder_option,
    explains_mistakes,
    report_option,
    summary_options,
    target_option,
)
from diffident.cli.promise_options import promise_options


@click.command(short_help="Give a model a new promise, from fresh labelled rows.")
@click.argument("model", type=INPUT)
@click.argument("data", type=DATA_PATH)
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="MODEL2", help="The model file to write.")
@promise_options
@click.option("--bound", type=POSITIVE, is_eager=True, help="Promise a mean absolute error, each counted up to this.")
@click.option("--confidence-level", type=Fraction(), help="How sure the promise is.  [default: as before, or 0.95]")
@target_option
@column_option("--group", help="Rows that share this value, such as a customer, are not independent.")
@report_option
@encoder_option
@data_options
@summary_options
@explains_mistakes
def certify(**options: Any) -> None:
    """Choose anew which rows MODEL accepts, on DATA: a random sample of labelled rows that it has never seen.

    Promises that are not given stay as they were. Exits with 1 if nothing can be promised.
    """
    from diffident.cli.certifying import run

    run(**options)
