"""The arguments of `diffident label`."""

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
    summary_options,
    target_option,
)


@click.command(short_help="Choose the rows most worth labelling.")
@click.argument("model", type=INPUT)
@click.argument("data", type=DATA_PATH)
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="OUT", help="The table of rows to label, or -.")
@click.option("-n", "n", type=click.IntRange(1), help="How many rows.  [default: 100, or as many as certifying needs]")
@click.option(
    "--purpose",
    type=click.Choice(["improve", "certify"]),
    default="improve",
    show_default=True,
    help="Rows that teach the most, or a random sample.",
)
@click.option("--max-error", type=Fraction(), help="With --purpose certify, the error to size the sample for.")
@target_option
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For sampling.")
@encoder_option
@data_options
@summary_options
@explains_mistakes
def label(**options: Any) -> None:
    """Write the rows of DATA that are most worth labelling."""
    from diffident.cli.labelling import run

    run(**options)
