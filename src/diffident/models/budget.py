"""Fitting a predictor and its module into a file of a given size."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diffident.core.packing import stored_bytes
from diffident.differential.sizing import TooSmallError
from diffident.models.deployment import Deployment
from diffident.table.cells import factorize_texts

_MOST_ATTEMPTS = 8
_PREDICTOR_SHARE = 0.85  # of what can be chosen: right answers matter more than sharper expected errors


class Limits(NamedTuple):
    n_parameters: int | None = None  # of the predictor
    evidence_bytes: float = math.inf
    is_lean: bool = False  # whether the module's fixed parts are kept to their least


class Sizes(NamedTuple):
    total: int
    predictor: int  # 0 if it cannot be made smaller
    evidence: int
    n_parameters: int

    @classmethod
    def of(cls, saved: object, pair: Deployment, is_frozen: bool, reserve: int) -> Sizes:
        """`saved` is what a file of this pair would hold."""
        assert pair.module
        total = stored_bytes(saved, pair.outside) + reserve
        evidence = stored_bytes(list(pair.module.error_model_.learner.evidence_by_name.values())) - stored_bytes([])
        if pair.network is None or is_frozen:
            return cls(total, 0, evidence, 0)
        return cls(total, stored_bytes(pair.network), evidence, pair.network.n_parameters_)


def certificate_bytes(parts: np.ndarray | None) -> int:
    """Room for the certificate, which comes later and has an entry for each class or group."""
    return 900 + (
        0 if parts is None else sum(40 + 2 * len(text.encode()) for text in factorize_texts(parts.ravel())[1])
    )


def fit_within[Result](max_bytes: int, fit: Callable[[Limits], tuple[Result, Sizes]]) -> Result:
    """Fit with no limit, then with tighter ones until the measured file is small enough."""
    limits, smallest = Limits(), math.inf
    for _ in range(_MOST_ATTEMPTS):
        try:
            result, sizes = fit(limits)
        except TooSmallError:
            break
        if sizes.total <= max_bytes:
            return result
        smallest = min(smallest, sizes.total)
        if (tighter := _tightened(limits, sizes, max_bytes)) == limits:
            break
        limits = tighter
    raise ValueError(
        f"No model fits in max_bytes={max_bytes:,}; the smallest tried takes {smallest:,} bytes. Allow more, "
        'use fewer columns, or leave the discriminator and its size at "auto".'
    )


def _tightened(limits: Limits, sizes: Sizes, max_bytes: int) -> Limits:
    fixed = sizes.total - sizes.predictor - sizes.evidence
    is_lean = limits.is_lean or fixed > max_bytes / 4
    if is_lean and not limits.is_lean:
        fixed = min(fixed, max(max_bytes // 4, 5000))  # a guess, which the next fit measures
    free = max_bytes - fixed
    for_predictor = min(sizes.predictor, max(_PREDICTOR_SHARE * free, free - sizes.evidence))
    n_parameters = limits.n_parameters
    if for_predictor < sizes.predictor:
        n_parameters = max(int(0.95 * sizes.n_parameters * max(for_predictor / sizes.predictor, 0.0)), 1)
    for_evidence = min(free - for_predictor, 0.8 * limits.evidence_bytes)
    return Limits(n_parameters, for_evidence if for_evidence > 1000 else 0, is_lean)
