"""The options that state a promise, for every command that certifies."""

from collections.abc import Callable

import click

from diffident.cli.options import Fraction, MaxError, column_option


def _by_class(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, float] | None:
    limits: dict[str, float] = {}
    for each in given:
        label, _, share = (part.strip() for part in each.rpartition("="))
        if not label:
            raise click.BadParameter(f"{each!r} should be a class and a share, such as fraud=5% or fraud=95%.")
        if label in limits:
            raise click.BadParameter(f"the class {label!r} is given twice. Keep one.")
        limits[label] = Fraction().convert(share, param, ctx)
    return limits or None


def _class_option(name: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(name, multiple=True, metavar="CLASS=SHARE", callback=_by_class, help=f"{help} May be repeated.")


def promise_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them under the names, and in the forms, that `certify` takes in Python; None if not given."""
    options = [
        click.option("--max-error", type=MaxError(), help="The error to promise among accepted rows, as 0.02 or 2%."),
        _class_option("--min-precision", "Of the accepted answers of this class, at least this share is right."),
        _class_option("--max-missed", "Of the rows truly of this class, at most this share is accepted as another."),
        click.option("--max-handoff", type=Fraction(), help="At most this share of rows is handed off."),
        column_option(
            "--by",
            metavar="COL|prediction",
            help="Promise --max-error for each value of a column, or each predicted class.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
