"""The arguments of `diffident demo`."""

from typing import Any

import click

from diffident.cli.options import (
    explains_mistakes,
    report_option,
    summary_options,
)


@click.command(short_help="Do the whole job on handwritten digits.")
@report_option
@summary_options
@explains_mistakes
def demo(**options: Any) -> None:
    """Do the whole job on the handwritten digits that ship with scikit-learn."""
    from diffident.cli.demonstrating import run

    run(**options)
