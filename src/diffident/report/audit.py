"""An audit of a model in use, as plain data, from any number of rows in flat memory."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from diffident.confidence.auditing import find_time, observed, start_monitor
from diffident.confidence.certifying import parts_by
from diffident.confidence.predictions import HeldOutResults, Predictions
from diffident.confidence.verdicts import truths_or_verdicts
from diffident.models.assessment import assess
from diffident.models.deployment import Deployment, deployment_of
from diffident.monitor.estimate import Drift, Estimate
from diffident.monitor.findings import N_MISTAKES, CopiedLabels, curve, mistakes, unexpectedness
from diffident.monitor.observed import Observed, Reservoir
from diffident.monitor.promise_tests import PromiseTests
from diffident.report.cascades import StageCounts, cascade_of, certificate_of
from diffident.report.schema import (
    AuditFigures,
    AuditSummary,
    Band,
    DriftSummary,
    EstimateSummary,
)
from diffident.report.summary import describe, module_of, plain_slices, rows_to_promise, with_cells
from diffident.report.verdict import audit_notes, audit_verdict
from diffident.table.cells import as_answer, as_text, factorize_texts
from diffident.table.kinds import CATEGORY
from diffident.table.labelled import Labelled
from diffident.table.labels import as_column
from diffident.table.sketch import rounded_keys
from diffident.table.source import Table

_FEWEST_LABELS_FOR_CURVES = 200
_ANSWERS = "prediction"  # as the reference profile names them
_WORSE = 1.25  # than in training, for a model with no promise


def audit(
    model: object,
    X: Any,
    y: Any = None,
    *,
    correct: Any = None,
    time: Any = None,
    groups: Any = None,
    prediction: Any = None,
    scores: Any = None,
) -> AuditSummary:
    """How a model is doing on new rows: a verdict, the estimated error, shifted columns, slices and mistakes.

    Parameters
    ----------
    model : a fitted wrapper or `Cascade`, or a `ConfidenceModule` with `prediction` and `scores`
    y : labels for any of the rows, with None or NaN for the rest. They test the promise.
    correct : in place of `y`, a judge's verdicts on the answers
    time : a column of X, or a value per row, for an estimate per period
    groups : rows that share a value do not count as independent. By default, the model's `group_column`.
    """
    deployment = deployment_of(model)
    auditor, y = Auditor(deployment), truths_or_verdicts(y, correct)
    if deployment.is_log:
        table, predictions = auditor.module.read_log(X, prediction, scores)
    elif prediction is not None or scores is not None:
        raise ValueError("prediction= and scores= are for a ConfidenceModule. A wrapper makes its own.")
    else:
        table, predictions = Table.of(X), None
    decided = deployment.decide(table, predictions)
    rows = observed(auditor.module, table, decided, y)
    if groups is None and (column := auditor.group_column) is not None and y is not None:
        groups = rows.table.values(rows.table.position(column))
    rows.groups = None if groups is None else as_column(groups, "groups", rows.n_rows)
    auditor.add(rows, find_time(rows.table, time), decided.stage)
    return auditor.summary()


class Auditor:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.module = deployment, module_of(deployment)
        cascade = cascade_of(deployment)
        self.stages = StageCounts(cascade) if cascade else None
        self.group_column = (cascade or deployment).group_column
        may_ask = not (deployment.is_log or cascade)  # a cascade's calls may cost money
        self.monitor = start_monitor(self.module, deployment.predict_with_error if may_ask else None)
        self.labelled, self.mistakes = Reservoir(self.monitor.sample.most), Reservoir(N_MISTAKES)
        certificate = certificate_of(deployment)
        self.test = PromiseTests(certificate) if certificate and certificate.n_accepted else None
        least_error = certificate.n_errors / certificate.n_rows if cascade and certificate else self.module.usual_error
        self.copied = CopiedLabels(least_error, self.module.is_probability_, certificate)

    def add(self, rows: Observed, time: tuple[Table, int] | None, stage_names: np.ndarray | None) -> None:
        if self.stages and stage_names is not None:
            self.stages.add(rows, stage_names)
        # A cascade's profile is its first stage's, whose answers are not those of the whole.
        self.monitor.add(replace(rows, prediction=None) if self.stages else rows, time)
        self.labelled.offer(rows, np.where(rows.is_labelled, self.monitor.rng.random(rows.n_rows), np.inf))
        self.copied.add(rows)
        self.mistakes.offer(rows, unexpectedness(rows))
        if self.test:
            certificate, parts = self.test.certificate, None
            if certificate.by is not None:
                parts = certificate.parts(parts_by(certificate.by, rows.table, rows.prediction))
            self.test.add(rows, parts)

    def summary(self) -> AuditSummary:
        estimate, sample, labelled = self.monitor.estimate(), self.monitor.sample.rows, self.labelled.rows
        assert sample
        layout, check, n_accepted = self.module.layout_, None, None
        design_effect = labelled.design_effect(layout, self.labelled.n_offered, by_group=True) if labelled else 1.0
        training_rows, copied_labels = self._share_of_training_rows(sample), self.copied.result(design_effect)
        if self.test:
            check = self.test.result(design_effect, can_hold=not (copied_labels or training_rows))
            design_effect = check["rows_per_independent_row"]
            n_accepted = estimate.accepted.n_rows if estimate.accepted else 0
        summary: AuditFigures = {
            "kind": "audit",
            "n_rows": estimate.n_rows,
            "n_labelled": estimate.n_labelled,
            **describe(self.deployment),
            "n_accepted": n_accepted,
            "check": check,
            "estimate": _plain(estimate),
            "shifts": estimate.shifts,
            "answers_column": None if self._reads(_ANSWERS) else _ANSWERS,
            "periods": [{"period": name, **_plain(each)} for name, each in estimate.periods.items()],
            "drifts": list(map(_plain_drift, estimate.drifts)),
            "faults": estimate.faults,
            "training_rows": training_rows,
            "copied_labels": copied_labels,
            "error_rise": self.monitor.error_rise(self.test is not None, design_effect),
            "worrying_error": self._worrying_error(),
        }
        if self.stages:
            summary["cascade"] = self.stages.summary()
        elif self.test and (certificate := self.test.certificate).further_promises:
            summary["n_rows_needed"] = max(
                self.module.rows_for_further_promises(certificate.confidence_level), default=None
            )
        elif self.test and (certificate := self.test.certificate).max_error:
            summary["n_rows_needed"] = rows_to_promise(self.module, certificate.max_error, certificate.confidence_level)
        if labelled:
            self._add_findings(summary, labelled)
        # Labels for a few, or for rows that were picked, give no fair curve; the corrected expected errors do.
        corrected = self.monitor.corrected()
        if estimate.n_labelled < estimate.n_rows or not labelled:
            summary |= {"curve": curve(sample.expected, corrected), "is_curve_estimated": True}
        if not summary.get("slices") and estimate.n_labelled < min(_FEWEST_LABELS_FOR_CURVES, estimate.n_rows):
            summary |= {"slices": plain_slices(sample.table, layout, corrected), "are_slices_estimated": True}
        return {**summary, "verdict": audit_verdict(summary), "notes": audit_notes(summary)}

    def _reads(self, column: str) -> bool:
        return column in (self.deployment.input_kinds or self.module.layout_.names or ())

    def _share_of_training_rows(self, sample: Observed) -> float:
        """0 unless they are surely more than new rows would repeat by chance."""
        sketch = self.module.sketch_
        return sketch.share_seen(rounded_keys(sample.table, self.module.layout_)) if sketch else 0.0

    def _worrying_error(self) -> float:
        """No errors in n training rows still allow a rate of 3 / n."""
        baseline = self.monitor.estimator.reference
        unseen = 3 / baseline.n_rows if baseline and self.module.is_probability_ else 0.0
        return max(_WORSE * self.module.usual_error, unseen) or 1e-9

    def _add_findings(self, summary: AuditFigures, rows: Observed) -> None:
        layout, baseline = self.module.layout_, self.monitor.estimator.reference
        assert rows.truth is not None
        known = replace(Labelled.gather(rows.table, rows.truth, layout=layout), positions=rows.positions)
        held_out = HeldOutResults(known, Predictions(rows.prediction, None), rows.expected, rows.errors, rows.accepted)
        has_classes = self.module.error == "failure" and not self.module.tolerance
        has_classes &= baseline is None or baseline.output_kind == CATEGORY
        found = assess(held_out, self.module.is_probability_, has_classes)
        for name in ("n_judged", "classes", "curve", "calibration", "confusions"):
            summary[name] = found[name]
        summary["slices"], summary["mistakes"] = plain_slices(rows.table, layout, rows.errors, rows.groups), []
        if (known_classes := self.deployment.classes) is not None and rows.truth.ndim == 1:
            answers = {as_answer(as_text(label)) for label in known_classes}
            summary["unknown_labels"] = [
                text for text in factorize_texts(rows.truth)[1] if as_answer(text) not in answers
            ][:100]
        if worst := self.mistakes.rows:
            listed = mistakes(worst)
            at = worst.positions.searchsorted([each["row"] for each in listed]).tolist()
            summary["mistakes"] = with_cells(listed, worst.table, at, layout)


def _band(of: Estimate) -> Band:
    return {"value": of.value, "low": of.low, "high": of.high, "n_rows": of.n_rows, "n_labelled": of.n_labelled}


def _plain(estimate: Estimate) -> EstimateSummary:
    return {
        **_band(estimate),
        "shift": estimate.shift,
        "shifted_columns": estimate.shifted_columns,
        "unfamiliar": estimate.unfamiliar,
        "accepted": _band(estimate.accepted) if estimate.accepted else None,
    }


def _plain_drift(drift: Drift) -> DriftSummary:
    return cast(DriftSummary, vars(drift) | {"estimate": _plain(drift.estimate)})
