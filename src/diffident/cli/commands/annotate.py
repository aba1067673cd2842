"""The arguments of `diffident annotate`."""

from typing import Any

import click

from diffident.cli.options import (
    DATA_PATH,
    INPUT,
    OUTPUT,
    POSITIVE,
    Fraction,
    column_option,
    data_options,
    explains_mistakes,
    summary_options,
)


@click.command(short_help="Label a whole file with few calls of an LLM, a program or people.")
@click.argument("data", type=DATA_PATH)
@click.option("-o", "--output", required=True, type=OUTPUT, metavar="OUT", help="The labelled table to write, or -.")
@click.option("--max-error", type=Fraction(), default="3%", show_default=True, help="Of the labels, that may differ.")
@click.option("--confidence-level", type=Fraction(), default=0.95, show_default=True, help="How sure the promise is.")
@click.option("--max-calls", type=click.IntRange(1), metavar="N", help="Ask about at most so many rows.")
@click.option("--classes", type=INPUT, metavar="FILE", help="The classes, one to a line. Other answers are no labels.")
@column_option("--target", help="The column for the labels. Those that it has are kept.  [default: label]")
@click.option("--llm", metavar="URL", help="Ask this OpenAI-compatible endpoint. Its key is in OPENAI_API_KEY.")
@click.option("--llm-model", metavar="NAME", help="The model to ask there.")
@click.option("--prompt", type=INPUT, metavar="FILE", help="What to tell it. The classes and the row are added.")
@click.option("--llm-option", "llm_options", multiple=True, metavar="NAME=VALUE", help="A field of each request.")
@click.option("--concurrency", type=click.IntRange(1, 1000), default=8, show_default=True, help="Requests at a time.")
@click.option("--timeout", type=POSITIVE, default=120, show_default=True, help="Seconds to wait for a reply.")
@click.option("--retries", type=click.IntRange(0), default=4, show_default=True, help="Of a request that fails.")
@click.option("--command", metavar="CMD", help="Ask this program, which reads and writes JSON Lines.")
@click.option("--batch", type=OUTPUT, metavar="FILE", help="For people to fill in.  [default: OUT's name, .batch.csv]")
@click.option("--journal", type=OUTPUT, metavar="FILE", help="Keeps every answer.  [default: OUT.journal]")
@click.option("--save-model", type=OUTPUT, metavar="MODEL", help="Also fit and save a model for new rows.")
@click.option("--text-encoder", metavar="NAME", help="A pretrained sentence encoder in ONNX: a hub name or a folder.")
@click.option("--ignore", multiple=True, metavar="COL", help="Hide a column from the labeller and the model.")
@click.option("--kind", "kinds", multiple=True, metavar="COL=KIND", help="How the model reads a column, as in fit.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For sampling.")
@click.option("--jobs", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
@data_options
@summary_options
@explains_mistakes
def annotate(**options: Any) -> None:
    """Label every row of DATA, and promise how few labels differ from the labeller's.

    The labeller is --llm or --command. With neither, it writes the next batch for people to fill in, and stops.
    The same command resumes, and pays for no answer twice.
    """
    from diffident.cli.annotating import AnnotateRequest, run

    run(AnnotateRequest(**options))
