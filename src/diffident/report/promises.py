"""What a summary says of the promises other than `max_error`."""

from diffident.guarantee.certificate import Certificate
from diffident.guarantee.wording import percent
from diffident.monitor.promise_tests import Result
from diffident.report.schema import Description, PromiseSummary, granted


def plain_promises(certificate: Certificate) -> list[PromiseSummary]:
    return [
        {
            "parameter": each.parameter,
            "label": each.label,
            "limit": each.limit,
            "name": str(each),
            "counted": each.counted,
            "lost": each.lost_rows,
            "needs_labels": each.needs_labels,
            "rate": each.rate,
            "threshold": each.threshold,
            "n_rows": each.n_rows,
            "n_errors": each.n_errors,
        }
        for each in certificate.further_promises
    ]


def tested_promises(summary: Description, check: Result | None) -> list[tuple[PromiseSummary, Result]]:
    certificate = granted(summary)
    return list(zip(certificate["promises"], check["promises"], strict=True)) if certificate and check else []


def what_was_found(promise: PromiseSummary, result: Result) -> str:
    status = {"broken": "is broken", "holds": "holds", "open": "is not settled"}[result["status"]]
    return (
        f"The {promise['name']} {status}: of {promise['counted']}{' that have a label' * promise['needs_labels']}, "
        f"{result['n_errors']:,.0f} of {result['n_labelled']:,} ({percent(result['error'])}) are {promise['lost']}."
    )
