"""`diffident export`."""

from pathlib import Path

from diffident.cli.output import messages, print_json
from diffident.core.progress import progress_bar
from diffident.core.writing import PathLike, check_destination
from diffident.onnx import ShippedEncoder
from diffident.persist.model_file import load
from diffident.report.sections import file_size
from diffident.report.terminal import plain
from diffident.table.source import quoted


def _on_encoder(encoder: ShippedEncoder | None) -> list[str]:
    if encoder is None:
        return []
    revision = f" at revision {encoder['revision']}" if encoder["revision"] else ""
    return [
        f"Ship {' and '.join(encoder['files'])} of {encoder['name']}{revision} beside it. Fill "
        f"{quoted(list(encoder['inputs']))} by running that on one text at a time, with {encoder['pooling']} pooling "
        f"over at most {encoder['max_tokens']} tokens, scaled to length 1. The graph's metadata has all the settings."
    ]


def run(
    model: Path,
    output: Path,
    data: PathLike | None = None,
    prefix: str = "",
    as_json: bool = False,
    quiet: bool = False,
    text_encoder: str | None = None,
) -> None:
    try:
        from diffident.onnx.export import Export
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None

    check_destination(output, model, *([] if data is None else [data]))
    loaded = load(model, text_encoder=text_encoder)
    with progress_bar("Exporting and checking", None, not quiet):
        export = Export(loaded, prefix)
        if data:
            from diffident.io.predicting import FilePredictor, TablePredictor

            for rows in FilePredictor(TablePredictor(loaded), data):
                export.check(rows.typed)
    summary = export.write(output)

    checked = f"{summary['n_made_up_rows']:,} made-up rows"
    checked += f" and the {summary['n_given_rows']:,} of {data}" if data else ""
    for line in [
        f"Wrote {output} ({file_size(summary['file']['bytes'])}). In onnxruntime, {checked} got the same answers.",
        f"Inputs: {quoted(list(summary['inputs']))}. Outputs: {quoted(summary['outputs'])}.",
        *_on_encoder(summary["text_encoder"]),
    ]:
        messages(quiet).print(plain(line), soft_wrap=True)
    if as_json:
        print_json(summary)
