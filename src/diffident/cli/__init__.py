"""The command line. Each command imports its work when it runs, so that `--help` is instant."""

import atexit
import functools
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from diffident import __version__
from diffident.cli.stopping import abandon_writes, exiting_on_signals

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_DATA = click.Path(exists=True, allow_dash=True, path_type=Path)
_OUTPUT = click.Path(path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)
_REPORT = click.option("--report", type=_OUTPUT, metavar="FILE.html", help="Also write a report as one offline page.")
_FIND_ENCODER = click.option(
    "--text-encoder",
    metavar="NAME",
    help="The model's text encoder: its folder if it has moved, or its name to download.",
)
_SCHEDULER = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster. DATA must be Parquet.")


def _only_one(ctx: click.Context, param: click.Parameter, names: tuple[str, ...]) -> str | None:
    if len(set(names)) > 1:
        raise click.BadParameter(f"it names one column, but was given {', '.join(map(repr, names))}. Keep one.")
    return names[0] if names else None


# Left to itself, click would keep the last of several columns without a word.
_column = functools.partial(click.option, metavar="COL", multiple=True, callback=_only_one)
_OTHER_TARGET = _column("--target", help="The true answers, if not named as in training.")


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
            return float(_POSITIVE(value, param, ctx))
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
    @functools.wraps(command)
    def reading(data: Any, sheet: str, encoding: str, decimal: str, dates: str, **options: Any) -> None:
        from diffident.io.sources import Source

        source = functools.partial(Source, sheet=sheet, encoding=encoding, decimal=decimal, dates=dates)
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


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="diffident")
def main() -> None:
    """Small models that know when they are wrong."""
    # Searching the libraries' objects for garbage, as they load and again at exit, takes a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@main.command(short_help="Learn a model, or the errors in a log of predictions.")
@click.argument("data", type=_DATA)
@_column("--target", help="The column with the true answers.")
@_column("--verdict", help="Instead of --target: the column that says whether each logged answer is right.")
@click.option("-o", "--output", required=True, type=_OUTPUT, metavar="MODEL", help="The model file to write.")
@click.option("--max-error", type=MaxError(), help="The error to promise among accepted rows, as 0.02 or 2%.")
@click.option("--confidence-level", type=Fraction(), default=0.95, show_default=True, help="How sure the promise is.")
@_column("--by", metavar="COL|prediction", help="Promise it for each value of a column, or each predicted class.")
@click.option("--holdout", type=Holdout(), help="The share to certify on, or auto.  [default: 0.25]")
@_column("--prediction", help="Learn the errors of the answers logged in this column.")
@_column("--score", help="The logged score of each answer; higher is surer.")
@click.option("--rows-are-new", is_flag=True, help="State that the logged predictor was not trained on these rows.")
@click.option("--tolerance", type=_POSITIVE, help="A number this close to the truth is right.")
@click.option("--bound", type=_POSITIVE, is_eager=True, help="Promise a mean absolute error, each counted up to this.")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="For a target that could be either.")
@click.option("--ignore", multiple=True, metavar="COL", help="Leave a column out. May be repeated.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="COL=KIND",
    help="Read a column as number, category, date, text, clock, vector or tags.",
)
@_column("--group", help="Rows that share this value, such as a customer, are not independent.")
@_column("--time", help="Certify on the latest rows by this column.")
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For splits and training."
)
@click.option("--jobs", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
@click.option("--text-encoder", metavar="NAME", help="A pretrained sentence encoder in ONNX: a hub name or a folder.")
@click.option("--max-bytes", type=Size(), help="The most that the model file may take, such as 200kB.")
@click.option("--in-memory", is_flag=True, help="Hold the whole table, however large, instead of making passes.")
@_SCHEDULER
@_REPORT
@data_options
@summary_options
@explains_mistakes
def fit(**options: Any) -> None:
    """Learn a model from labelled DATA, or the errors in a log of predictions."""
    from diffident.cli.fitting import FitRequest, run

    run(FitRequest(**options))


@main.command(short_help="Answer rows, each with its expected error.")
@click.argument("model", type=_INPUT)
@click.argument("data", type=_DATA)
@click.option("-o", "--output", required=True, type=_OUTPUT, metavar="OUT", help="The table to write, or -.")
@click.option("--prefix", default="", help="Put this before the names of the new columns.")
@click.option("--interval", type=Fraction(), help="For amounts, add low and high ends with this coverage, such as 90%.")
@_SCHEDULER
@_FIND_ENCODER
@data_options
@summary_options
@explains_mistakes
def predict(**options: Any) -> None:
    """Write DATA's columns with prediction, expected_error and accept beside them."""
    from diffident.cli.predicting import run

    run(**options)


@main.command(short_help="Say how a model is doing, with or without labels.")
@click.argument("model", type=_INPUT)
@click.argument("data", type=_DATA, nargs=-1, required=True)
@_OTHER_TARGET
@_column("--time", help="Estimate the error per period of this column.")
@click.option("--strict", is_flag=True, help="Also exit with 1 on a warning, such as shifted rows.")
@_REPORT
@_FIND_ENCODER
@data_options
@summary_options
@explains_mistakes
def audit(**options: Any) -> None:
    """Say how MODEL is doing on DATA, with or without labels. Exits with 1 if the promise is broken."""
    from diffident.cli.auditing import run

    run(**options)


@main.command(short_help="Choose the rows most worth labelling.")
@click.argument("model", type=_INPUT)
@click.argument("data", type=_DATA)
@click.option("-o", "--output", required=True, type=_OUTPUT, metavar="OUT", help="The table of rows to label, or -.")
@click.option("-n", "n", type=click.IntRange(1), help="How many rows.  [default: 100, or as many as certifying needs]")
@click.option(
    "--purpose",
    type=click.Choice(["improve", "certify"]),
    default="improve",
    show_default=True,
    help="Rows that teach the most, or a random sample.",
)
@click.option("--max-error", type=Fraction(), help="With --purpose certify, the error to size the sample for.")
@_OTHER_TARGET
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For sampling.")
@_FIND_ENCODER
@data_options
@summary_options
@explains_mistakes
def label(**options: Any) -> None:
    """Write the rows of DATA that are most worth labelling."""
    from diffident.cli.labelling import run

    run(**options)


@main.command(short_help="Write a model as one ONNX graph.")
@click.argument("model", type=_INPUT)
@click.option("-o", "--output", required=True, type=_OUTPUT, metavar="FILE.onnx", help="The ONNX file to write.")
@click.option("--check", "data", type=_DATA, metavar="DATA", help="Also check that these rows get the same decisions.")
@click.option("--prefix", default="", help="Put this before the names of the outputs.")
@_FIND_ENCODER
@data_options
@summary_options
@explains_mistakes
def export(**options: Any) -> None:
    """Write MODEL as one ONNX graph, after checking in onnxruntime that it decides the same."""
    from diffident.cli.exporting import run

    run(**options)


@main.command(short_help="Do the whole job on handwritten digits.")
@_REPORT
@summary_options
@explains_mistakes
def demo(**options: Any) -> None:
    """Do the whole job on the handwritten digits that ship with scikit-learn."""
    from diffident.cli.demonstrating import run

    run(**options)
