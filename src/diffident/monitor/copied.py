"""Noticing labels that are the model's own answers: they show next to no error where much is expected."""

import numpy as np
from scipy import special

from diffident.guarantee.certificate import Certificate
from diffident.monitor.observed import Observed

_MOST_FOUND = 0.1  # of the expected error
_LEVEL = 1e-4
_FEWEST_SIZES = 20


class CopiedLabels:
    """Of all labelled rows, and of the accepted ones: people often label the rest, and keep the accepted answers."""

    def __init__(self, training_error: float, is_probability: bool, certificate: Certificate | None) -> None:
        certified = certificate.n_errors / certificate.n_accepted if certificate and certificate.n_accepted else 0.0
        self.measured, self.is_probability = (training_error, certified), is_probability
        self._sums = np.zeros((2, 3))  # rows, errors and expected errors

    def add(self, rows: Observed) -> None:
        labelled = rows.is_labelled
        for sums, some in zip(
            self._sums, (labelled, labelled & (rows.accepted is not None and rows.accepted)), strict=True
        ):
            sums += some.sum(), rows.errors[some].sum(), rows.expected[some].sum()

    def result(self, design_effect: float) -> dict[str, float] | None:
        for is_of_accepted, (n_rows, errors, expected) in enumerate(self._sums):
            # A module doubts unfamiliar rows on principle, so expect no more than labels have shown before.
            expected = min(expected, self.measured[is_of_accepted] * n_rows)
            if self.is_probability:  # beyond chance, even if the model expects twice its true error
                is_sure = special.gammaincc(errors / design_effect + 1, expected / design_effect / 2) < _LEVEL
            else:
                is_sure = n_rows / design_effect >= _FEWEST_SIZES
            if is_sure and errors < _MOST_FOUND * expected:
                found = {"n_labelled": round(n_rows), "is_of_accepted": bool(is_of_accepted)}
                return found | {"error": float(errors / n_rows), "expected": float(expected / n_rows)}
        return None
