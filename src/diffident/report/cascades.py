"""What a summary says of a cascade: the calls, answers and cost of each stage."""

import copy
from dataclasses import replace

import numpy as np

from diffident.confidence.module import ConfidenceModule
from diffident.guarantee.certificate import Certificate
from diffident.models.cascade.estimator import Cascade
from diffident.models.cascade.stages import modules_of
from diffident.models.deployment import Deployment
from diffident.monitor.observed import Observed
from diffident.monitor.reference_profile import ReferenceProfile
from diffident.report.schema import CascadeSummary, StageSummary


def cascade_of(deployment: Deployment) -> Cascade | None:
    return getattr(deployment, "cascade", None)


def certificate_of(deployment: Deployment) -> Certificate | None:
    """A cascade has a threshold for each stage, but they make one promise between them, and not one each."""
    certificate = deployment.certificate
    if certificate and cascade_of(deployment):
        return replace(certificate, by=None, thresholds=None, counts=None)
    return certificate


def first_module(cascade: Cascade) -> ConfidenceModule:
    """That of the first stage, which saw every training row, with the cascade's own meaning of an error.

    What it knows of its stage's errors does not hold for the whole, so its profile keeps the columns alone.
    """
    module, meaning = copy.copy(modules_of(cascade.stages_)[0]), cascade._error_module()
    module.error, module.tolerance, module.looks_ = meaning.error, meaning.tolerance, cascade.looks_
    if own := module.baseline_:
        module.baseline_ = ReferenceProfile(
            own.bins, own.output_bins, own.output_kind, own.n_rows, own.counts, reliance=own.reliance
        )
    return module


def as_certified(cascade: Cascade) -> CascadeSummary:
    assert cascade.issued_
    n_calls, n_accepted, n_errors = np.transpose(list((cascade.issued_.counts or {}).values()))
    return _summary(cascade, cascade.issued_.n_rows, n_calls, n_accepted, n_accepted, n_errors)


class StageCounts:
    def __init__(self, cascade: Cascade) -> None:
        self.cascade = cascade
        self._counts = np.zeros((4, len(cascade.stages_)))  # rows that ended here; accepted; with a label; wrong

    def add(self, rows: Observed, stage_names: np.ndarray) -> None:
        assert rows.accepted is not None
        checked = rows.accepted & rows.is_labelled
        for at, stage in enumerate(self.cascade.stages_):
            here = stage_names == stage.name
            wrong = rows.errors[here & checked]
            self._counts[:, at] += here.sum(), rows.accepted[here].sum(), len(wrong), wrong.sum()

    def summary(self) -> CascadeSummary:
        n_ended, *counts = self._counts
        is_asked = np.append(self.cascade.thresholds_[:-1] > -np.inf, True)
        return _summary(self.cascade, int(n_ended.sum()), np.cumsum(n_ended[::-1])[::-1] * is_asked, *counts)


def _summary(cascade: Cascade, n_rows: int, *counts: np.ndarray) -> CascadeSummary:
    *prices, hand_off_price = cascade._checked_costs().tolist()
    stages = [
        StageSummary(
            name=stage.name,
            n_calls=int(n_calls),
            n_accepted=int(n_accepted),
            n_labelled=int(n_labelled),
            n_errors=int(n_errors),
            cost=float(n_calls * price / n_rows),
        )
        for stage, price, n_calls, n_accepted, n_labelled, n_errors in zip(
            cascade.stages_, prices, *counts, strict=True
        )
    ]
    n_handed_off = n_rows - sum(stage["n_accepted"] for stage in stages)
    hand_off_cost = n_handed_off * hand_off_price / n_rows
    return {
        "stages": stages,
        "n_rows": n_rows,
        "n_handed_off": n_handed_off,
        "hand_off_cost": hand_off_cost,
        "cost": sum(stage["cost"] for stage in stages) + hand_off_cost,
        "certified_cost": cascade.cost_,
        "has_default_costs": cascade.costs is None,
        "last_stage_is_truth": cascade.is_unlabelled_,
    }
