"""The arguments of `diffident serve`."""

from typing import Any

import click

from diffident.cli.options import INPUT, OUTPUT, Fraction, Size, encoder_option, explains_mistakes, output_options


class _Share(Fraction):
    """All rows are allowed too."""

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        return 1.0 if value in ("100%", "1", "1.0") else super().convert(value, param, ctx)


@click.command(short_help="Answer rows over HTTP, and log the decisions.")
@click.argument("model", type=INPUT)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes any free port.")
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    show_default=True,
    help="Any but loopback needs a token in DIFFIDENT_TOKEN.",
)
@click.option("--log", type=OUTPUT, metavar="FILE", help="Keep decisions and their labels in this SQLite file.")
@click.option("--spot-check", type=_Share(), help="The share of logged rows to mark for labelling.  [default: 5%]")
@click.option("--max-body", type=Size(), default="4MB", show_default=True, help="A larger request is refused.")
@output_options
@encoder_option
@explains_mistakes
def serve(**options: Any) -> None:
    """Serve MODEL at POST /predict, with the decisions that `predict` would give."""
    from diffident.cli.serving import run

    run(**options)
