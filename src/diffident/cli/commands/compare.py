"""The arguments of `diffident compare`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    INPUT,
    column_option,
    data_options,
    encoder_option,
    explains_mistakes,
    report_option,
    summary_options,
    target_option,
)


@click.command(short_help="Say whether a new model should replace an old one.")
@click.argument("old", type=INPUT)
@click.argument("new", type=INPUT)
@click.argument("data", type=DATA_PATH)
@target_option
@column_option("--group", help="Rows that share this value, such as a customer, are not independent.")
@click.option("--strict", is_flag=True, help="Exit with 0 only if NEW is clearly better, and no class is worse.")
@report_option
@encoder_option
@data_options
@summary_options
@explains_mistakes
def compare(**options: Any) -> None:
    """Try OLD and NEW on the same labelled rows. Exits with 0 if NEW is better or about as good, and else with 1."""
    from diffident.cli.comparing import run

    run(**options)
