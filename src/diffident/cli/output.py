"""What the commands share in talking to the user."""

import json
import os
from collections.abc import Mapping

import click
from rich.console import Console

from diffident.core.writing import PathLike
from diffident.io.sources import STANDARD


def messages(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False)


def check_json_has_room(output: PathLike, as_json: bool) -> None:
    if as_json and os.fspath(output) == STANDARD:
        raise ValueError("--json and -o - would both use standard output. Write the table to a file, or drop --json.")


def print_json(summary: Mapping[str, object]) -> None:
    click.echo(json.dumps(summary, indent=2, allow_nan=False))
