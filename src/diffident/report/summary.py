"""A fitted model's summary, as plain data. The terminal, the JSON and the page show the same one."""

import dataclasses
import math
from typing import Any

import numpy as np

from diffident.confidence.module import ConfidenceModule
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.wording import amount, percent, promise, wrong
from diffident.models.deployment import Deployment, deployment_of
from diffident.monitor.findings import short
from diffident.monitor.slices import slices_of
from diffident.report.imbalance import find_imbalance
from diffident.table.cells import CellError
from diffident.table.dates import read_dates
from diffident.table.encoder import Layout
from diffident.table.kinds import CATEGORY, CLOCK, DATE, IDENTIFIER, IGNORE, NUMBER, TAGS, TEXT
from diffident.table.source import Table, quoted

_SIZE_WORDS = {
    "linear": "a linear model",
    "logistic": "a logistic-linear model",
    "polynomial": "a polynomial of degree {}",
    "rbf": "a radial basis net with {} prototypes per class",
    "mlp": "a net with {} hidden units",
}
_MOST_CELLS_SHOWN = 16


def module_of(deployment: Deployment) -> ConfidenceModule:
    if deployment.module is None:
        raise ValueError(
            "This model has no single confidence module to report on. "
            "Use a ConfidentClassifier, a ConfidentRegressor or a ConfidenceModule."
        )
    return deployment.module


def describe(deployment: Deployment) -> dict[str, Any]:
    """What a model says of itself, also after loading."""
    module, predictor, certificate = module_of(deployment), deployment.network, deployment.certificate
    summary: dict[str, Any] = {
        "measure": module.error if isinstance(module.error, str) else "custom",
        "is_probability": module.is_probability_,
        "tolerance": float(module.tolerance),
        "training_error": module.usual_error,
        "model": None,
        "evidence": module.evidence_,
        "second_opinion": module.second_opinion_,
        "related": module.related_,
        "n_looks": module.looks_.count,
        "certificate": certificate and _plain_certificate(certificate),
        "promise": certificate and promise(certificate, module.tolerance),
    }
    if predictor:
        description = _SIZE_WORDS[predictor.discriminator_].format(predictor.size_)
        sizes = [
            {name: step[name] for name in ("discriminator", "n_parameters", "error", "chosen")}
            for step in predictor.size_path_
        ]
        summary["model"] = {"description": description, "n_parameters": predictor.n_parameters_, "sizes": sizes}
        summary["model"]["has_classes"] = hasattr(predictor, "classes_")
    return summary


def _plain_certificate(certificate: Certificate) -> dict[str, Any]:
    """JSON has no infinity, and only text for keys."""

    def finite(threshold: float) -> float | None:
        return threshold if math.isfinite(threshold) else None

    plain = dataclasses.asdict(certificate)
    thresholds, counts = plain.pop("thresholds") or {}, plain.pop("counts")
    parts = [
        {"value": short(key), "threshold": finite(threshold)}
        | dict(zip(("n_rows", "n_accepted", "n_errors"), counts[key], strict=True))
        for key, threshold in thresholds.items()
    ]
    return plain | {"threshold": finite(certificate.threshold), "parts": parts}


def summarize(model: object, X: Any = None) -> dict[str, Any]:
    """What `fit` or the latest `certify` found on held-out rows, with the promise and notes in plain words.

    Given the `X` of that call, it also finds slices, and shows the cells of the most confident mistakes.
    """
    deployment = deployment_of(model)
    summary, module, certificate = describe(deployment), module_of(deployment), deployment.certificate
    summary = {"kind": "fit", "error": summary["training_error"], **deployment.assessment, **summary}
    positions, errors = summary.pop("judged", (None, None))
    if X is not None and positions is not None:
        table = Table.of(X)
        if table.n_rows <= positions.max():
            raise ValueError(f"X has {table.n_rows:,} rows, so it is not the X of the latest fit or certify.")
        summary["slices"] = plain_slices(table.take(positions.astype(np.intp)), module.layout_, errors.astype(float))
        mistakes = summary.get("mistakes", [])
        summary["mistakes"] = with_cells(mistakes, table, [each["row"] for each in mistakes], module.layout_)
    level = certificate.confidence_level if certificate else deployment.confidence_level or 0.95
    if not (certificate and certificate.n_accepted):
        summary["levels"] = [
            each | {"n_rows_needed": rows_to_promise(module, each["max_error"], level)}
            for each in summary.get("levels", [])
        ]
    summary["notes"] = _notes(summary)
    summary["verdict"] = _verdict(summary)
    return summary


def rows_to_promise(module: ConfidenceModule, max_error: float, confidence_level: float) -> int | None:
    try:
        return module.rows_needed(max_error, confidence_level)
    except ValueError:  # no number would do
        return None


def plain_slices(table: Table, layout: Layout, errors: np.ndarray, groups: Any = None) -> list[dict[str, Any]]:
    kinds, positions = list(layout.kinds), layout.locate(table)
    for column in layout.of_kind(DATE):
        try:
            read_dates(table, positions[column])
        except CellError:  # these rows alone do not show whether the day comes first
            kinds[column] = IGNORE
    return [
        {name: getattr(each, name) for name in ("rule", "n_rows", "error", "confirmed_error", "error_elsewhere")}
        | {"share": each.n_rows / table.n_rows}
        for each in slices_of(table, dataclasses.replace(layout, kinds=kinds), errors, groups)
    ]


def with_cells(mistakes: list[dict[str, Any]], table: Table, rows: list[int], layout: Layout) -> list[dict[str, Any]]:
    """Add each mistake's own cells, where the columns are few enough to read."""
    if not mistakes or not layout.kinds or layout.n_columns == 1 == len(layout.of_kind(NUMBER)):
        return mistakes
    positions = layout.locate(table)
    columns = [at for at in layout.of_kind(IDENTIFIER, TEXT, CATEGORY, NUMBER, DATE, CLOCK, TAGS) if positions[at] >= 0]
    if len(columns) > _MOST_CELLS_SHOWN:
        columns = [at for at in columns if layout.kinds[at] in (IDENTIFIER, TEXT)][:_MOST_CELLS_SHOWN]
    some = table.take(np.array(rows))
    cells = {table.name(positions[at]): some.values(positions[at]) for at in columns}
    return [
        each | {"cells": {name: short(values[at]) for name, values in cells.items()}}
        for at, each in enumerate(mistakes)
    ]


def _verdict(summary: dict[str, Any]) -> dict[str, Any]:
    certificate, error = summary["certificate"], amount(summary["error"], summary["is_probability"])
    overall = f"its mean error is {error}"
    if summary["is_probability"]:
        overall = f"{error} of its answers are {wrong(summary['tolerance'])}"
    if certificate is None:
        reasons = ["No promise was asked for, so it hands nothing off."]
        return {"status": "none", "headline": f"On rows it had not seen, {overall}.", "reasons": reasons, "advice": []}
    reasons = [summary["promise"], f"If it answers every row, {overall}."]
    if not certificate["n_accepted"]:
        return {"status": "warning", "headline": "Nothing can be promised yet.", "reasons": reasons, "advice": []}
    headline = f"It can answer {percent(certificate['coverage'])} of rows"
    headline += " and hand off the rest." if certificate["coverage"] < 1 else "."
    return {"status": "ok", "headline": headline, "reasons": reasons, "advice": []}


def _notes_on_relations(related: dict[str, Any]) -> list[str]:
    notes = []
    if related.get("n_near_copies"):
        differing = f", and differ only in {quoted(related['stamps'])}" if related["stamps"] else ""
        notes.append(
            f"{related['n_near_copies']:,} rows are near copies of others{differing}. "
            "They were kept together and counted once."
        )
    if (column := related.get("group_column")) is not None:
        notes.append(
            f"Rows with the same {column!r} are related, so they were kept together as {related['n_groups']:,} groups, "
            f"and the figures are for new groups. If new rows will have these same values, declare {column!r} a "
            "category, with --kind or column_kinds."
        )
    return notes


def _notes(summary: dict[str, Any]) -> list[str]:
    notes = []
    if leaks := summary.get("leaks"):
        notes.append(f"{quoted(leaks)} alone gives the target away. If it is not known at prediction time, ignore it.")
    if identifiers := summary.get("identifiers"):
        notes.append(f"Left out as identifiers: {quoted(identifiers)}.")
    if n_copies := summary.get("n_copies"):
        found = f"{n_copies:,} rows are exact copies of others" if n_copies > 1 else "1 row is an exact copy of another"
        notes.append(f"{found}. Copies were kept together and counted once.")
    notes += _notes_on_relations(summary["related"] or {})
    if summary["n_looks"] > 1:
        notes.append(f"This model has been certified {summary['n_looks']} times, and all of them share the level.")
    if summary.get("ordered"):
        notes.append("The order of the rows matters, so later rows were held out. Drift after them is not covered.")
    if better := summary["second_opinion"]:
        own, other = (amount(better[name], summary["measure"] == "failure") for name in ("error", "predictor_error"))
        notes.append(
            f"A second opinion ({better['evidence']}) had an error of {own} against the "
            f"predictor's {other}: a better predictor is within reach."
        )
    if imbalance := find_imbalance(summary):
        notes.append(imbalance.note())
    return notes
