"""The arguments of `diffident predict`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    INPUT,
    OUTPUT,
    data_options,
    encoder_option,
    explains_mistakes,
    output_options,
    scheduler_option,
    summary_options,
)


@click.command(short_help="Answer rows, each with its expected error.")
@click.argument("model", type=INPUT)
@click.argument("data", type=DATA_PATH)
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="OUT", help="The table to write, or -.")
@click.option("--prefix", default="", help="Put this before the names of the new columns.")
@output_options
@scheduler_option
@encoder_option
@data_options
@summary_options
@explains_mistakes
def predict(**options: Any) -> None:
    """Write DATA's columns with prediction, expected_error and accept beside them."""
    from diffident.cli.predicting import run

    run(**options)
