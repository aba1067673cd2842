"""The arguments of `diffident predict`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    INPUT,
    OUTPUT,
    Fraction,
    data_options,
    encoder_option,
    explains_mistakes,
    scheduler_option,
    summary_options,
)


@click.command(short_help="Answer rows, each with its expected error.")
@click.argument("model", type=INPUT)
@click.argument("data", type=DATA_PATH)
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="OUT", help="The table to write, or -.")
@click.option("--prefix", default="", help="Put this before the names of the new columns.")
@click.option("--interval", type=Fraction(), help="For amounts, add low and high ends with this coverage, such as 90%.")
@click.option(
    "--set", "set_coverage", type=Fraction(), help="For classes, add a short list with this coverage, such as 95%."
)
@click.option(
    "--set-by",
    type=click.Choice(["class", "accept"]),
    help="Hold that coverage for each true class, or for the accepted and the handed-off rows apart.",
)
@click.option("--reasons", "has_reasons", is_flag=True, help="Add a phrase that says why each row is handed off.")
@scheduler_option
@encoder_option
@data_options
@summary_options
@explains_mistakes
def predict(**options: Any) -> None:
    """Write DATA's columns with prediction, expected_error and accept beside them."""
    from diffident.cli.predicting import run

    run(**options)
