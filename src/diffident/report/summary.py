"""A fitted model's summary, as plain data. The terminal, the JSON and the page show the same one."""

import dataclasses
import math
from typing import Any, cast

import numpy as np

from diffident.confidence.module import ConfidenceModule
from diffident.differential.fitting import NetworkEstimator
from diffident.guarantee.certificate import Certificate
from diffident.guarantee.wording import amount, listed, percent, promise, wrong
from diffident.models.deployment import Deployment, deployment_of
from diffident.monitor.findings import Mistake, short
from diffident.monitor.slices import slices_of
from diffident.report.cascades import as_certified, cascade_of, certificate_of, first_module
from diffident.report.imbalance import find_imbalance
from diffident.report.promises import plain_promises
from diffident.report.schema import (
    CertificateSummary,
    Description,
    FitFigures,
    FitSummary,
    NetworkSummary,
    Part,
    SizeTried,
    SliceSummary,
    Verdict,
    answers_are,
    granted,
)
from diffident.table.cells import CellError
from diffident.table.dates import read_dates
from diffident.table.encoder import Layout
from diffident.table.encoder_folder import SUGGESTED
from diffident.table.kinds import CATEGORY, CLOCK, DATE, IDENTIFIER, IGNORE, NUMBER, TAGS, TEXT
from diffident.table.labelled import Related
from diffident.table.source import Table, quoted

_SIZE_WORDS = {
    "linear": "a linear model",
    "logistic": "a logistic-linear model",
    "polynomial": "a polynomial of degree {}",
    "rbf": "a radial basis net with {} prototypes per class",
    "mlp": "a net with {} hidden units",
}
_MOST_CELLS_SHOWN = 16
_WITH_AN_ENCODER = (
    f"Texts were read by their words alone. With --text-encoder {SUGGESTED} (in Python, text_encoder=), a download of "
    "23 MB for English, a third fewer of the public banking77 texts are handed off, though each takes longer."
)


def module_of(deployment: Deployment) -> ConfidenceModule:
    if cascade := cascade_of(deployment):
        deployment.check_certificate()
        return first_module(cascade)
    if deployment.module is None:
        raise ValueError(
            "This model has no confidence module to report on. "
            "Use a ConfidentClassifier, a ConfidentRegressor, a Cascade or a ConfidenceModule."
        )
    return deployment.module


def describe(deployment: Deployment) -> Description:
    module, certificate = module_of(deployment), certificate_of(deployment)
    described: Description = {
        "measure": module.error if isinstance(module.error, str) else "custom",
        "is_probability": module.is_probability_,
        "tolerance": float(module.tolerance),
        "target": getattr(module, "target_", None),
        "model": _plain_network(deployment.network) if deployment.network else None,
        "evidence": module.evidence_,
        "second_opinion": module.second_opinion_,
        "related": module.related_,
        "n_looks": module.looks_.count,
        "certificate": _plain_certificate(certificate) if certificate else None,
        "promise": promise(certificate, module.tolerance) if certificate else None,
    }
    if cascade := cascade_of(deployment):
        return {**described, "evidence": [], "second_opinion": None, "cascade": as_certified(cascade)}
    return {**described, "training_error": module.usual_error}


def _plain_network(network: NetworkEstimator) -> NetworkSummary:
    sizes = [
        SizeTried(
            discriminator=step["discriminator"],
            n_parameters=step["n_parameters"],
            error=step["error"],
            chosen=step["chosen"],
        )
        for step in network.size_path_
    ]
    parts = [_SIZE_WORDS[network.discriminator_].format(network.size_)]
    if network.pool_:
        parts.append(f"{len(network.pool_.trees.columns)} trees")
    if network.encoder_.sentence_encoders or getattr(network, "text_heads_", None):
        parts.append("a text encoder")
    return {
        "description": listed(parts),
        "n_parameters": network.n_parameters_,
        "sizes": sizes,
        "has_classes": hasattr(network, "classes_"),
    }


def _plain_certificate(certificate: Certificate) -> CertificateSummary:
    """JSON has no infinity, and only text for keys."""

    def finite(threshold: float) -> float | None:
        return threshold if math.isfinite(threshold) else None

    plain = dataclasses.asdict(certificate)
    thresholds, counts = plain.pop("thresholds"), plain.pop("counts") or {}
    parts = [
        Part(value=short(key), threshold=finite(thresholds[key]), n_rows=n_rows, n_accepted=n_accepted, n_errors=total)
        for key, (n_rows, n_accepted, total) in counts.items()
    ]
    plain |= {"threshold": finite(certificate.threshold), "parts": parts, "promises": plain_promises(certificate)}
    del plain["further_promises"]
    return cast(CertificateSummary, plain)


def summarize(model: object, X: Any = None) -> FitSummary:
    """What `fit` or the latest `certify` found on held-out rows, with the promise and notes in plain words.

    Given the `X` of that call, it also finds slices, and shows the cells of the most confident mistakes.
    """
    deployment = deployment_of(model)
    module, certificate = module_of(deployment), deployment.certificate
    summary: FitFigures = {"kind": "fit", **deployment.assessment, **describe(deployment)}
    if "training_error" in summary:
        summary.setdefault("error", summary["training_error"])
    judged = summary.pop("judged", None)
    if X is not None and judged:
        table, (positions, errors) = Table.of(X), judged
        if table.n_rows <= positions.max():
            raise ValueError(f"X has {table.n_rows:,} rows, so it is not the X of the latest fit or certify.")
        summary["slices"] = plain_slices(table.take(positions.astype(np.intp)), module.layout_, errors.astype(float))
        mistakes = summary.get("mistakes", [])
        summary["mistakes"] = with_cells(mistakes, table, [each["row"] for each in mistakes], module.layout_)
    level = certificate.confidence_level if certificate else deployment.confidence_level or 0.95
    if not granted(summary):
        summary["levels"] = [
            each | {"n_rows_needed": rows_to_promise(module, each["max_error"], level)}
            for each in summary.get("levels", [])
        ]
    notes = _notes(summary, Related(**module.related_ or {}))
    if deployment.network and module.layout_.of_kind(TEXT) and not deployment.sentence_encoders:
        notes.append(_WITH_AN_ENCODER)
    return {**summary, "notes": notes, "verdict": _verdict(summary)}


def rows_to_promise(module: ConfidenceModule, max_error: float, confidence_level: float) -> int | None:
    try:
        return module.rows_needed(max_error, confidence_level)
    except ValueError:  # no number would do
        return None


def plain_slices(
    table: Table, layout: Layout, errors: np.ndarray, groups: np.ndarray | None = None
) -> list[SliceSummary]:
    kinds, positions = list(layout.kinds), layout.locate(table)
    for column in layout.of_kind(DATE):
        try:
            read_dates(table, positions[column])
        except CellError:  # these rows alone do not show whether the day comes first
            kinds[column] = IGNORE
    return [
        {
            "rule": each.rule,
            "n_rows": each.n_rows,
            "error": each.error,
            "confirmed_error": each.confirmed_error,
            "error_elsewhere": each.error_elsewhere,
            "share": each.n_rows / table.n_rows,
        }
        for each in slices_of(table, dataclasses.replace(layout, kinds=kinds), errors, groups)
    ]


def with_cells(mistakes: list[Mistake], table: Table, rows: list[int], layout: Layout) -> list[Mistake]:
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


def _overall(summary: FitFigures) -> str:
    error = amount(summary["error"], summary["is_probability"])
    if summary["is_probability"]:
        return f"{error} of its answers are {wrong(summary['tolerance'])}"
    return f"its mean error is {error}"


def _verdict(summary: FitFigures) -> Verdict:
    certificate = summary["certificate"]
    if certificate is None:
        reasons = ["No promise was asked for, so it hands nothing off."]
        headline = f"On rows it had not seen, {_overall(summary)}."
        return {"status": "none", "headline": headline, "reasons": reasons, "advice": []}
    reasons = [summary["promise"] or ""]
    if "error" in summary:
        reasons.append(f"If it answers every row, {_overall(summary)}.")
    if not certificate["n_accepted"]:
        return {"status": "warning", "headline": "Nothing can be promised yet.", "reasons": reasons, "advice": []}
    headline = f"It can answer {percent(certificate['coverage'])} of {answers_are(certificate)}"
    headline += " and hand off the rest." if certificate["coverage"] < 1 else "."
    return {"status": "ok", "headline": headline, "reasons": reasons, "advice": []}


def _notes_on_relations(related: Related) -> list[str]:
    notes = []
    if related.n_near_copies:
        differing = f", and differ only in {quoted(related.stamps)}" if related.stamps else ""
        notes.append(
            f"{related.n_near_copies:,} rows are near copies of others{differing}. "
            "They were kept together and counted once."
        )
    if (column := related.group_column) is not None:
        notes.append(
            f"Rows with the same {column!r} are related, so they were kept together as {related.n_groups:,} groups, "
            f"and the figures are for new groups. If new rows will have these same values, declare {column!r} a "
            "category, with --kind or column_kinds."
        )
    return notes


def _notes(summary: FitFigures, related: Related) -> list[str]:
    notes = []
    if leaks := summary.get("leaks"):
        notes.append(f"{quoted(leaks)} alone gives the target away. If it is not known at prediction time, ignore it.")
    if identifiers := summary.get("identifiers"):
        notes.append(f"Left out as identifiers: {quoted(identifiers)}.")
    if n_copies := summary.get("n_copies"):
        found = f"{n_copies:,} rows are exact copies of others" if n_copies > 1 else "1 row is an exact copy of another"
        notes.append(f"{found}. Copies were kept together and counted once.")
    notes += _notes_on_relations(related)
    if (certificate := granted(summary)) and certificate["changes_answers"]:
        notes.append("Where the promises call for it, a row is accepted as a class that is not its likeliest.")
    if summary["n_looks"] > 1:
        notes.append(f"This model has been certified {summary['n_looks']} times, and all of them share the level.")
    if summary.get("ordered"):
        notes.append("The order of the rows matters, so later rows were held out. Drift after them is not covered.")
    if better := summary["second_opinion"]:
        is_failure = summary["measure"] == "failure"
        own, other = (amount(float(better[name]), is_failure) for name in ("error", "predictor_error"))
        notes.append(
            f"A second opinion ({better['evidence']}) had an error of {own} against the "
            f"predictor's {other}: a better predictor is within reach."
        )
    if imbalance := find_imbalance(summary):
        notes.append(imbalance.note())
    return notes
