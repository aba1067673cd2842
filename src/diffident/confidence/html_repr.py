"""The few lines that a fitted model shows in a notebook, above scikit-learn's diagram."""

import html
from typing import TYPE_CHECKING

from diffident.guarantee.certificate import Certificate
from diffident.guarantee.wording import amount, percent, promise, wrong

if TYPE_CHECKING:
    from diffident.confidence.module import ConfidenceModule


def with_summary(
    bundle: dict[str, str], module: ConfidenceModule, certificate: Certificate | None, error: float
) -> dict[str, str]:
    kind = wrong(module.tolerance) if module.is_probability_ else "on average"
    lines = {"Error": f"{amount(error, module.is_probability_)} {kind}, on rows that the predictor had not seen"}
    if module.evidence_:
        lines["Evidence"] = ", ".join(module.evidence_)
    if certificate and certificate.n_accepted:
        lines["Answers"] = (
            f"{percent(certificate.coverage)} of {'outputs' if certificate.per_output else 'rows'}; hands off the rest"
        )
    lines["Promise"] = promise(certificate, module.tolerance) if certificate else "none"
    row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    table = "".join(row.format(heading, html.escape(line)) for heading, line in lines.items())
    return bundle | {"text/html": f"<table>{table}</table>{bundle.get('text/html', '')}"}
