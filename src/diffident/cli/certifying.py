"""`diffident certify`."""

import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from diffident.cli.observing import ObservedFile
from diffident.cli.output import messages, print_json
from diffident.cli.reporting import add_report, check_report
from diffident.confidence.certifying import PREDICTION
from diffident.confidence.module import ConfidenceModule
from diffident.core.writing import check_destination
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.promises.base import ClassPromise
from diffident.io.predicting import TablePredictor
from diffident.io.sources import Source
from diffident.monitor.random_sample import check_labelled_at_random
from diffident.persist.model_file import load, save
from diffident.report.cascades import cascade_of, certificate_of
from diffident.report.schema import granted
from diffident.report.summary import summarize
from diffident.report.terminal import show_summary
from diffident.table.source import Table, find_column


class _Sample(NamedTuple):
    X: pl.DataFrame
    y: np.ndarray
    groups: np.ndarray | None
    positions: np.ndarray  # in the file


def run(
    model: Path,
    data: Source,
    output: Path,
    confidence_level: float | None,
    target: str | None,
    group: str | None,
    report: Path | None,
    text_encoder: str | None,
    as_json: bool,
    quiet: bool,
    **asked: Any,  # the options of a promise
) -> None:
    check_destination(output, model, data)
    check_report(report, model, data, output)
    loaded = load(model, text_encoder=text_encoder)
    table_predictor = TablePredictor(loaded)
    deployment, file = table_predictor.deployment, ObservedFile(table_predictor, data, target)
    file.require_target()
    earlier = certificate_of(deployment)
    promise = _promise({name: value for name, value in asked.items() if value is not None}, earlier)
    if promise.get("by") not in (None, PREDICTION) and asked["by"]:
        promise["by"] = file.names[find_column(asked["by"], file.names)]
    sample = _read_sample(file, promise.get("by"), group)
    if confidence_level or earlier:
        promise["confidence_level"] = confidence_level or (earlier and earlier.confidence_level)

    if isinstance(loaded, ConfidenceModule):
        logged = deployment.predictions(Table(sample.X))
        promise |= {"prediction": logged.prediction, "scores": logged.scores}
    elif cascade_of(deployment):
        if others := [name for name in promise if name not in ("max_error", "confidence_level")]:
            raise ValueError(f"A cascade promises --max-error alone. Leave out --{others[0].replace('_', '-')}.")
    else:
        loaded.set_params(bound=promise.pop("bound", None), by=promise.get("by"))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the summary has them
        loaded.certify(sample.X, sample.y, groups=sample.groups, **promise)
    save(loaded, output)

    summary = summarize(loaded, sample.X if report else None)
    for mistake in summary.get("mistakes", []):
        mistake["row"] = int(sample.positions[mistake["row"]])
    summary["sources"] = [{"name": str(data), "n_rows": len(sample.y)}]
    summary["file"] = {"path": str(output), "bytes": output.stat().st_size}
    summary["notes"] += file.answered.file.notes
    add_report(summary, report)
    show_summary(summary, messages(quiet))
    if as_json:
        print_json(summary)
    if not granted(summary):
        sys.exit(1)


def _promise(asked: dict[str, Any], earlier: Certificate | None) -> dict[str, Any]:
    """The arguments of `certify`. What is not asked for stays as it was."""
    if earlier is None:
        if not asked.keys() - {"by", "bound"}:
            raise ValueError("The model has no promise yet. Say what to promise, such as --max-error 2%.")
        return asked
    if earlier.bound and "max_error" in asked and "bound" not in asked:
        raise ValueError(f"This model's promise is on a mean error, so give --bound too. It was {earlier.bound:g}.")
    renewed: dict[str, Any] = {"max_error": earlier.max_error, "bound": earlier.bound, "by": earlier.by}
    for each in earlier.further_promises:
        if isinstance(each, ClassPromise):
            renewed.setdefault(each.parameter, {})[each.label] = each.limit
        else:
            renewed[each.parameter] = each.limit
    return {name: value for name, value in renewed.items() if value is not None} | asked


def _read_sample(file: ObservedFile, by: object, group: str | None) -> _Sample:
    """The labelled rows, with the columns that a promise needs though the model does not read them."""
    group = group and file.names[find_column(group, file.names)]
    wanted = [*(file.module.layout_.names or ()), *([by] if isinstance(by, str) and by != PREDICTION else [])]
    unread = {name: found for name in wanted if (found := file.find(name))}
    frames, truths, groups, expected, is_labelled = [], [], [], [], []
    for rows, seen in file.batches():
        cells, known = rows.batch.frame, seen.is_labelled
        assert seen.truth is not None
        others = [cells[found].alias(name) for name, found in unread.items() if name not in rows.typed.columns]
        frames.append(rows.typed.hstack(others).filter(known))
        truths += seen.truth[known].tolist()
        groups += cells[group].filter(known).to_list() if group else []
        expected.append(seen.expected)
        is_labelled.append(known)
    if not truths:
        raise ValueError(
            " ".join([f"No row of {file.answered.file.source} has a label to use.", *file.answered.file.notes])
        )
    if not file.log:
        check_labelled_at_random(np.concatenate(expected), np.concatenate(is_labelled))
    X, positions = pl.concat(frames, how="vertical_relaxed"), np.flatnonzero(np.concatenate(is_labelled))
    return _Sample(X, np.array(truths, object), np.array(groups, object) if group else None, positions)
