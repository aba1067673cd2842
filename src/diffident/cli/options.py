"""The argument types and options that commands share."""

import functools
import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from diffident.cli.stopping import abandon_writes, exiting_on_signals

_READING = "sheet", "encoding", "decimal", "dates", "since"
INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
DATA_PATH = click.Path(exists=True, allow_dash=True, path_type=Path)
OUTPUT = click.Path(path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)
report_option = click.option(
    "--report", type=OUTPUT, metavar="FILE.html", help="Also write a report as one offline page."
)
encoder_option = click.option(
    "--text-encoder",
    metavar="NAME",
    help="The model's text encoder: its folder if it has moved, or its name to download.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster. DATA must be Parquet."
)


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """What may be added to each answer. They reach the command under the names that `TablePredictor` takes."""
    options = [
        click.option(
            "--interval", type=Fraction(), help="For amounts, add low and high ends with this coverage, such as 90%."
        ),
        click.option(
            "--set",
            "set_coverage",
            type=Fraction(),
            help="For classes, add a short list with this coverage, such as 95%.",
        ),
        click.option(
            "--set-by",
            type=click.Choice(["class", "accept"]),
            help="Hold that coverage for each true class, or for the accepted and the handed-off rows apart.",
        ),
        click.option(
            "--reasons", "has_reasons", is_flag=True, help="Add a phrase that says why each row is handed off."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _only_one(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> str | None:
    if len(set(names)) > 1:
        raise click.BadParameter(f"it names one column, but was given {', '.join(map(repr, names))}. Keep one.")
    return names[0] if names else None


# Left to itself, click would keep the last of several columns without a word.
column_option = functools.partial(click.option, metavar="COL", multiple=True, callback=_only_one)
target_option = column_option("--target", help="The true answers, if not named as in training.")


class Fraction(click.ParamType[float]):
    name = "fraction"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().replace(",", ".")
        try:
            number = float(text[:-1] + "e-2") if text.endswith("%") else float(text)
        except ValueError:
            number = -1.0
        if not 0 < number < 1:
            self.fail(f"{value!r} is not between 0 and 1. Write it as 0.02 or as 2%.", param, ctx)
        return number


class MaxError(Fraction):
    """With --bound it is an amount, in the target's units."""

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if ctx is not None and isinstance(ctx.params.get("bound"), float):
            return float(POSITIVE(value, param, ctx))
        return super().convert(value, param, ctx)


class Holdout(Fraction):
    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value if value == "auto" else super().convert(value, param, ctx)


class Size(click.ParamType[int]):
    name = "size"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmg])(i?))?b?", str(value).strip().lower())
        if not found:
            self.fail(f"{value!r} is not a size. Write it as 200kB, 1.5MB or 64KiB.", param, ctx)
        unit: int = (1024 if found[3] else 1000) ** " kmg".index(found[2] or " ")
        return round(float(found[1]) * unit)


class Moment(click.ParamType[datetime]):
    """Without a zone, it is local time."""

    name = "time"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return datetime.fromisoformat(str(value)).astimezone()
        except ValueError, OverflowError:
            self.fail(f"{value!r} is not a date or time. Write it as 2027-03-01 or 2027-03-01T09:30Z.", param, ctx)


class Mistake(click.ClickException):
    exit_code = 2


def explains_mistakes(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input raises ValueError throughout the library. Here it becomes one message and exit status 2."""

    @functools.wraps(command)
    def guarded(**options: object) -> None:
        try:
            with exiting_on_signals():
                command(**options)
        except BrokenPipeError:
            raise
        except (ValueError, OSError) as error:
            from diffident.report.terminal import plain

            if isinstance(error, OSError):
                abandon_writes(error)
            raise Mistake(plain(" ".join(str(error).splitlines())).plain) from None

    return guarded


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that settle how DATA is read. They reach the command inside `data`, as a `Source`."""

    @click.option("--sheet", metavar="NAME", help="The sheet to read, if a workbook has several that fit.")
    @click.option("--encoding", metavar="NAME", callback=_known_encoding, help="Such as cp1252.  [default: detected]")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the file does not show it.")
    @click.option("--dates", type=click.Choice(["day-first", "month-first"]), help="How to read 01/02/2024.")
    @click.option("--since", type=Moment(), help="Read a server's log from this date or time on.")
    @functools.wraps(command)
    def reading(data: Any, **options: Any) -> None:
        from diffident.io.sources import Source

        settings = {name: options.pop(name) for name in _READING}

        def source(path: Path) -> Source:
            return Source(path, **settings)

        command(data=tuple(map(source, data)) if isinstance(data, tuple) else data and source(data), **options)

    return reading


def _known_encoding(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is not an encoding. Try utf-8, cp1252 or shift_jis.") from None
    return name


def summary_options(command: Callable[..., None]) -> Callable[..., None]:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON on standard output.")
    return as_json(click.option("-q", "--quiet", is_flag=True, help="Show no progress or summary.")(command))
