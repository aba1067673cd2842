"""`diffident predict`."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from diffident.cli.output import messages, naming_lines, print_json
from diffident.confidence.module import ConfidenceModule
from diffident.guarantee.certificate import Certificate
from diffident.models.base import ConfidentModel, unwrapped
from diffident.models.log import LogReader
from diffident.progress import progress_bar
from diffident.report.summary import percent, promise
from diffident.report.terminal import plain
from diffident.store.data_files import check_table_destination, read_table, write_table
from diffident.store.model_file import load
from diffident.store.spellings import give_types
from diffident.store.writing import check_destination
from diffident.table.cells import loosely
from diffident.table.kinds import CATEGORY, DATE, NUMBER, TEXT
from diffident.table.source import find_columns

_ROWS_FOR_A_BAR = 50_000


def run(
    model: Path, data: Path, output: Path, prefix: str = "", as_json: bool = False, quiet: bool = False
) -> dict[str, Any]:
    check_destination(output, model, data)
    check_table_destination(output)
    loaded = load(model)
    module = (
        loaded.module_
        if isinstance(loaded, ConfidentModel)
        else loaded
        if isinstance(loaded, ConfidenceModule)
        else None
    )
    certificate: Certificate | None = module.certificate_ if module else None
    kinds = _needed_kinds(loaded)
    given = read_table(data, list(kinds or ()))
    names = given.frame.columns
    if kinds is None:  # fitted on an array: its columns are known by position
        kinds = dict.fromkeys(names)
    found = [names[position] for position in find_columns(list(kinds), names)]
    # A log has its predictions already.
    added = ["prediction"] * (loaded is not module) + ["expected_error"] * bool(module) + ["accept"] * bool(certificate)
    for name in added:
        if loosely(prefix + name) in map(loosely, names):
            raise ValueError(
                f"{data} already has a column {prefix + name!r}. Name the new columns apart with --prefix new_."
            )

    is_long = not quiet and given.frame.height >= _ROWS_FOR_A_BAR
    with naming_lines(given), progress_bar("Answering", None, is_long):
        frame = pl.DataFrame({name: given.frame[spelled] for name, spelled in zip(kinds, found, strict=True)})
        frame, comma = give_types(frame, kinds, True if given.separator == ";" else None)
        answers = _answers(loaded, frame if kinds else given.frame)
    if certificate:
        answers["accept"] = certificate.accepts(answers["expected_error"].ravel())
    columns = [column for name in added for column in _columns(prefix + name, answers[name])]
    write_table(given.frame.hstack(columns), output, given, comma)

    n_rows = given.frame.height
    summary: dict[str, Any] = {"n_rows": n_rows, "output": str(output), "n_accepted": None, "promise": None}
    lines = [f"Wrote {n_rows:,} rows to {output}."]
    if module:
        summary["mean_expected_error"] = float(answers["expected_error"].mean())
    if certificate and module:
        n_accepted = int(answers["accept"].sum())
        summary |= {"n_accepted": n_accepted, "promise": promise(certificate, module.tolerance)}
        lines[0] += f" Accepted {n_accepted:,} ({percent(n_accepted / n_rows)}), handed off {n_rows - n_accepted:,}."
        lines += [] if certificate.n_accepted else [summary["promise"]]
    for line in lines:
        messages(quiet).print(plain(line), soft_wrap=True)
    if as_json:
        print_json(summary)
    return summary


def _needed_kinds(loaded: Any) -> dict[str, str | None] | None:
    """The columns that the model reads, with the kinds that they had in training; None if they had no names."""
    told: dict[str, str | None] = {}
    if isinstance(loaded, ConfidenceModule):
        if (log := loaded.log_columns_) is None:
            raise ValueError("This module was fitted in Python, so it does not know which columns hold the answers.")
        told[log["prediction"]] = NUMBER if log["is_numeric"] else CATEGORY
        told |= {log["score"]: NUMBER} if log["score"] else {}
        layouts = [loaded.layout_]
    elif isinstance(loaded, ConfidentModel):
        layouts = [loaded.module_.layout_, unwrapped(loaded.estimator_).encoder_.layout]
    else:
        layouts = [loaded.encoder_.layout]
    kinds: dict[str, str | None] = {}
    for layout in layouts:
        if layout.names is None or not layout.kinds:
            return None
        kinds |= {layout.names[at]: layout.kinds[at] for at in layout.of_kind(NUMBER, CATEGORY, DATE, TEXT)}
    return kinds | told


def _answers(loaded: Any, frame: pl.DataFrame) -> dict[str, np.ndarray]:
    if isinstance(loaded, ConfidentModel):
        return dict(zip(("prediction", "expected_error"), loaded.predict_with_error(frame), strict=True))
    if isinstance(loaded, ConfidenceModule):
        assert loaded.log_columns_ is not None
        prediction, scores = LogReader(**loaded.log_columns_).read(frame)
        return {"expected_error": loaded.predict(frame, prediction=prediction, scores=scores)}
    return {"prediction": loaded.predict(frame)}


def _columns(name: str, values: np.ndarray) -> list[pl.Series]:
    if values.ndim == 2:
        return [pl.Series(f"{name}_{number}", column) for number, column in enumerate(values.T, 1)]
    return [pl.Series(name, values.tolist() if values.dtype == object else values)]
