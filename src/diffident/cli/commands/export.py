"""The arguments of `diffident export`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    INPUT,
    OUTPUT,
    data_options,
    encoder_option,
    explains_mistakes,
    summary_options,
)


@click.command(short_help="Write a model as one ONNX graph.")
@click.argument("model", type=INPUT)
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="FILE.onnx", help="The ONNX file to write.")
@click.option(
    "--check", "data", type=DATA_PATH, metavar="DATA", help="Also check that these rows get the same decisions."
)
@click.option("--prefix", default="", help="Put this before the names of the outputs.")
@encoder_option
@data_options
@summary_options
@explains_mistakes
def export(**options: Any) -> None:
    """Write MODEL as one ONNX graph, after checking in onnxruntime that it decides the same."""
    from diffident.cli.exporting import run

    run(**options)
