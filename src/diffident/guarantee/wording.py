"""Shares, errors and promises in words."""

from diffident.guarantee.certificate import Certificate


def percent(share: float) -> str:
    """One decimal, or more where that would round to nothing or to everything."""
    for decimals in (1, 2, 3):
        if share in (0, 1) or 0 < round(100 * share, decimals) < 100:
            break
    return f"{100 * share:.{decimals}f}%"


def amount(error: float, is_probability: bool) -> str:
    return percent(error) if is_probability else f"{error:,.0f}" if error >= 999.5 else f"{error:.3g}"


def wrong(tolerance: float) -> str:
    return f"off by more than {tolerance:,.12g}" if tolerance else "wrong"


def promise(certificate: Certificate, tolerance: float) -> str:
    if not certificate.n_accepted:
        return f"Nothing can be promised, so every row is handed off. {certificate.reason}"
    claim = f"at most {100 * certificate.max_error:g}% of the answers it accepts are {wrong(tolerance)}"
    if certificate.bound is not None:
        claim = (
            f"the mean error of the answers it accepts, each counted as at most {certificate.bound:,.12g}, "
            f"is at most {certificate.max_error:,.12g}"
        )
    if certificate.thresholds is not None:
        claim += " for each " + (
            "predicted class" if certificate.by == "prediction" else f"value of {certificate.by!r}"
        )
    if cap := certificate.group_cap:
        claim += f" (a group counts for at most {cap:,} {'rows' if cap > 1 else 'row'})"
    if certificate.has_copies:
        claim += " (copies of a row count as one)"
    sure = f"{100 * certificate.confidence_level:g}%"
    return f"With {sure} confidence, {claim}, as long as new rows come from the same source as those that certified it."
