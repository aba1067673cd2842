"""What a job of annotating gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from diffident.guarantee.certificate import Certificate
from diffident.models.classifier import ConfidentClassifier
from diffident.models.rounds.certifying import Outcome
from diffident.models.rounds.learning import UNANSWERED, UNASKED, Rounds

GIVEN, LABELLER, MODEL = "given", "labeller", "model"


def percent_at_least(share: float) -> str:
    """Rounded up, as a bound must be."""
    return f"{math.ceil(round(share * 10_000, 6)) / 100:g}%"


class FileCertificate(Certificate):
    """With probability `confidence_level`, at most `max_error` of the `n_rows` labels that were made differ from what
    the labeller would have given. It is about these very rows, and not about new ones.

    `n_accepted` rows have the model's label, and `threshold` is their largest expected error. The random check asked
    about `n_independent` rows, and mended `n_errors` guesses. If `max_error` is more than was asked for, `reason` says
    why.
    """

    @classmethod
    def of(
        cls, rounds: Rounds, outcome: Outcome, max_error: float, confidence_level: float, max_calls: int | None
    ) -> FileCertificate:
        (outlook, most_wrong, drawn), labels, sizes = outcome, rounds.labels, rounds.sizes
        n_rows, n_guessed = int(sizes.sum()), int(sizes[labels < 0].sum())
        is_mended = np.isin(outlook.rows, drawn[labels[drawn] >= 0]) & (outlook.guesses.first != labels[outlook.rows])
        reached, reason = min(most_wrong, n_guessed) / max(n_rows, 1), None
        if reached > max_error + 1e-9:
            causes = [f"the limit of {max_calls} calls is reached"] * (rounds.n_calls >= (max_calls or math.inf))
            causes += ["too many rows get no class from the labeller"] * (UNANSWERED in labels or not causes)
            reason = f"{percent_at_least(max_error)} cannot be promised: {', and '.join(causes)}."
        return cls(
            threshold=float(outlook.risks[labels[outlook.rows] == UNASKED].max(initial=-math.inf)),
            coverage=n_guessed / max(n_rows, 1),
            max_error=reached if reason else float(max_error),
            confidence_level=float(confidence_level),
            n_rows=n_rows,
            n_accepted=n_guessed,
            n_errors=int(is_mended.sum()),
            n_independent=len(drawn),
            reason=reason,
        )

    def __str__(self) -> str:
        return (
            f"With {100 * self.confidence_level:g}% confidence, at most {percent_at_least(self.max_error or 0)} of "
            f"the {self.n_rows:,} new labels differ from what the labeller would have given. "
            "That says nothing of whether the labeller is right."
        )


@dataclass(frozen=True, eq=False)
class Annotation:
    """Each array has an entry for each row of X, in order.

    Attributes
    ----------
    labels : every row's label
    source : who gave it: "labeller", "model", or "given" in `y`. Copies of a row share its label and source.
    asked : True where the labeller was asked about this very row, and gave its label
    expected_error : the chance that the label is not the labeller's; 1 where it was asked in vain
    certificate : the promise; `print` it to have it in words
    n_calls : the rows that the labeller was asked about, in this run and in those that it resumed
    n_unanswered : the rows, copies included, for which it gave no class. They have the model's label.
    model : a `ConfidentClassifier` for new rows, fitted on first use. The promise does not extend to it.
    """

    labels: np.ndarray = field(repr=False)
    source: np.ndarray = field(repr=False)
    asked: np.ndarray = field(repr=False)
    expected_error: np.ndarray = field(repr=False)
    certificate: FileCertificate
    n_calls: int
    n_unanswered: int
    _fit_model: Callable[[], ConfidentClassifier] = field(repr=False)

    @cached_property
    def model(self) -> ConfidentClassifier:
        return self._fit_model()
