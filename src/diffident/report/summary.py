"""A fitted model's summary, as plain data. The terminal and the JSON show the same one."""

import dataclasses
import math
from typing import Any

from sklearn.utils.validation import check_is_fitted

from diffident.differential.fitting import NetworkEstimator
from diffident.guarantee.certificate import Certificate
from diffident.models.base import ConfidentModel, unwrapped
from diffident.table.source import quoted

_SIZE_WORDS = {
    "linear": "a linear model",
    "logistic": "a logistic-linear model",
    "polynomial": "a polynomial of degree {}",
    "rbf": "a radial basis net with {} prototypes per class",
    "mlp": "a net with {} hidden units",
}


def percent(share: float) -> str:
    """One decimal, or more where that would round to nothing or to everything."""
    for decimals in (1, 2, 3):
        if share in (0, 1) or 0 < round(100 * share, decimals) < 100:
            break
    return f"{100 * share:.{decimals}f}%"


def summarize(model: ConfidentModel) -> dict[str, Any]:
    """What `fit` or the latest `certify` found on held-out rows, with the promise and notes in plain words."""
    check_is_fitted(model)
    module, predictor, certificate = model.module_, unwrapped(model.estimator_), model.certificate_
    summary = {
        **getattr(model, "assessment_", {}),
        "measure": module.error if isinstance(module.error, str) else "custom",
        "tolerance": module.tolerance,
        "model": None,
        "evidence": module.evidence_,
        "second_opinion": module.second_opinion_,
        "certificate": None,
        "promise": None,
    }
    summary.pop("judged", None)
    if isinstance(predictor, NetworkEstimator):
        description = _SIZE_WORDS[predictor.discriminator_].format(predictor.size_)
        summary["model"] = {"description": description, "n_parameters": predictor.n_parameters_}
    if certificate is not None:
        threshold = certificate.threshold if math.isfinite(certificate.threshold) else None
        summary["certificate"] = dataclasses.asdict(certificate) | {"threshold": threshold}
        summary["promise"] = promise(certificate, module.tolerance)
    summary["notes"] = _notes(summary, certificate)
    return summary


def promise(certificate: Certificate, tolerance: float) -> str:
    if not certificate.n_accepted:
        return f"Nothing can be promised, so every row is handed off. {certificate.reason}"
    wrong = f"off by more than {tolerance:g}" if tolerance else "wrong"
    return (
        f"With {100 * certificate.confidence_level:g}% confidence, at most {100 * certificate.max_error:g}% of the "
        f"answers it accepts are {wrong}, as long as new rows come from the same source as these."
    )


def _notes(summary: dict[str, Any], certificate: Certificate | None) -> list[str]:
    notes = []
    if leaks := summary.get("leaks"):
        notes.append(f"{quoted(leaks)} alone gives the target away. If it is not known at prediction time, ignore it.")
    if identifiers := summary.get("identifiers"):
        notes.append(f"Left out as identifiers: {quoted(identifiers)}.")
    if n_copies := summary.get("n_copies"):
        notes.append(f"{n_copies:,} rows are exact copies of others. Copies were kept together and counted once.")
    if summary.get("ordered"):
        notes.append("The order of the rows matters, so later rows were held out. Drift after them is not covered.")
    if better := summary["second_opinion"]:
        show = percent if summary["measure"] == "failure" else "{:.4g}".format
        notes.append(
            f"A second opinion ({better['evidence']}) had an error of {show(better['error'])} against the "
            f"predictor's {show(better['predictor_error'])}: a better predictor is within reach."
        )
    classes = summary.get("classes")
    if certificate is not None and certificate.n_accepted and classes:
        commonest = max(classes, key=lambda entry: entry["n_rows"])
        if 1 - commonest["n_rows"] / summary["n_judged"] <= certificate.max_error:
            others = [entry for entry in classes if entry is not commonest]
            missed, total = (sum(entry[name] for entry in others) for name in ("n_accepted_errors", "n_rows"))
            notes.append(
                f"Always answering {commonest['class']!r} would also have passed, so the promise says little about "
                f"the other classes: {missed:,} of their {total:,} rows were accepted with a wrong answer."
            )
    return notes
