"""The command line."""

import atexit
import gc
import importlib
import pkgutil

import click

from diffident import __version__
from diffident.cli import commands


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="diffident")
def main() -> None:
    """Small models that know when they are wrong."""
    # Searching the libraries' objects for garbage, as they load and again at exit, takes a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


for _command in pkgutil.iter_modules(commands.__path__):
    main.add_command(getattr(importlib.import_module(f"{commands.__name__}.{_command.name}"), _command.name))
