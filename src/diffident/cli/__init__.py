"""The command line. Each command imports its work when it runs, so that `--help` is instant."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from diffident import __version__

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(path_type=Path)


class Fraction(click.ParamType):
    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().replace(",", ".")
        try:
            number = float(text[:-1] + "e-2") if text.endswith("%") else float(text)
        except ValueError:
            number = -1.0
        if not 0 < number < 1:
            self.fail(f"{value!r} is not between 0 and 1. Write it as 0.02 or as 2%.", param, ctx)
        return number


class Mistake(click.ClickException):
    exit_code = 2


def explains_mistakes(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input raises ValueError throughout the library. Here it becomes one message and exit status 2."""

    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            command(**options)
        except BrokenPipeError:
            raise
        except (ValueError, OSError) as error:
            from diffident.report.terminal import plain

            raise Mistake(plain(" ".join(str(error).splitlines())).plain) from None

    return guarded


def summary_options(command: Callable[..., None]) -> Callable[..., None]:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON on standard output.")
    return as_json(click.option("-q", "--quiet", is_flag=True, help="Show no progress or summary.")(command))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="diffident")
def main() -> None:
    """Small models that know when they are wrong."""


@main.command()
@click.argument("data", type=_INPUT)
@click.option("--target", required=True, metavar="COL", help="The column with the true answers.")
@click.option("-o", "--output", required=True, type=_OUTPUT, metavar="MODEL", help="The model file to write.")
@click.option("--max-error", type=Fraction(), help="The error to promise among accepted rows, as 0.02 or 2%.")
@click.option("--confidence-level", type=Fraction(), default=0.95, show_default=True, help="How sure the promise is.")
@click.option("--prediction", metavar="COL", help="Learn the errors of the answers logged in this column.")
@click.option("--score", metavar="COL", help="The logged score of each answer; higher is surer.")
@click.option("--tolerance", type=click.FloatRange(0, min_open=True), help="A number this close to the truth is right.")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="For a target that could be either.")
@click.option("--ignore", multiple=True, metavar="COL", help="Leave a column out. May be repeated.")
@click.option(
    "--kind", "kinds", multiple=True, metavar="COL=KIND", help="Read a column as number, category, date or text."
)
@click.option("--group", metavar="COL", help="Rows that share this value, such as a customer, are not independent.")
@click.option("--time", metavar="COL", help="Certify on the latest rows by this column.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For splits and training."
)
@click.option("--jobs", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
@summary_options
@explains_mistakes
def fit(**options: Any) -> None:
    """Learn a model from labelled DATA, or the errors in a log of predictions."""
    from diffident.cli.fitting import FitRequest, run

    run(FitRequest(**options))


@main.command()
@click.argument("model", type=_INPUT)
@click.argument("data", type=_INPUT)
@click.option("-o", "--output", required=True, type=_OUTPUT, metavar="OUT", help="The table to write.")
@click.option("--prefix", default="", help="Put this before the names of the new columns.")
@summary_options
@explains_mistakes
def predict(**options: Any) -> None:
    """Write DATA's columns with prediction, expected_error and accept beside them."""
    from diffident.cli.predicting import run

    run(**options)


@main.command()
@summary_options
@explains_mistakes
def demo(**options: Any) -> None:
    """Do the whole job on the handwritten digits that ship with scikit-learn."""
    from diffident.cli.demonstrating import run

    run(**options)
