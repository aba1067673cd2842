"""The arguments of `diffident audit`."""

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


@click.command(short_help="Say how a model is doing, with or without labels.")
@click.argument("model", type=INPUT)
@click.argument("data", type=DATA_PATH, nargs=-1, required=True)
@target_option
@column_option("--time", help="Estimate the error per period of this column.")
@click.option("--strict", is_flag=True, help="Also exit with 1 on a warning, such as shifted rows.")
@report_option
@encoder_option
@data_options
@summary_options
@explains_mistakes
def audit(**options: Any) -> None:
    """Say how MODEL is doing on DATA, with or without labels. Exits with 1 if the promise is broken."""
    from diffident.cli.auditing import run

    run(**options)
