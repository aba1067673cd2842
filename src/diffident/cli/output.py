"""What the commands share in talking to the user."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from rich.console import Console

from diffident.store.data_files import DataFile
from diffident.table.cells import CellError


def messages(quiet: bool) -> Console:
    return Console(stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False)


def print_json(summary: dict[str, Any]) -> None:
    click.echo(json.dumps(summary, indent=2, allow_nan=False))


@contextmanager
def naming_lines(data: DataFile) -> Iterator[None]:
    """Report a bad cell by its line in the file."""
    try:
        yield
    except CellError as error:
        raise ValueError(error.located(data.place_of(error.row))) from None
