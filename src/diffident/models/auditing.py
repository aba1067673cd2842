"""What a wrapper offers once it is in use. The module does the work."""

from typing import Any

import numpy as np

from diffident.confidence.auditing import estimate, observed
from diffident.confidence.html_repr import with_summary
from diffident.confidence.labelling import Chooser
from diffident.core.arguments import Seed
from diffident.monitor.estimate import Estimate
from diffident.monitor.observed import Observed
from diffident.table.source import Table


class ModelAuditing:
    """A part of `ConfidentModel`."""

    def estimate_mean_error(self: Any, X: Any, y: Any = None, *, time: Any = None) -> Estimate:
        """The mean error of these rows, with a band, and whether they differ from the training rows.

        `y` may hold labels for a random few, and None or NaN for the rest. `time` is a column of X,
        or a value per row, for an estimate per period.
        """
        rows = self.observe(X, y)
        return estimate(self.module_, rows, time, self.predict_with_error)

    def choose_to_label(
        self: Any,
        X: Any,
        n: int | None = None,
        purpose: str = "improve",
        *,
        max_error: float | None = None,
        random_state: Seed = 0,
    ) -> np.ndarray:
        """Positions of the rows of X that are most worth labelling, the best first.

        "improve" takes 100 by default: close calls that differ from each other, away from regions
        where labels have looked random. "certify" draws at random, by default as many as a promise of
        `max_error` needs.
        """
        self._check_fitted()
        max_error = self.max_error if max_error is None else max_error
        chooser, table = Chooser(self.module_, n, purpose, max_error, self.confidence_level, random_state), Table.of(X)
        return chooser.choose(table, self._predictions_for(table))

    def _repr_mimebundle_(self: Any, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        if not hasattr(self, "module_"):
            return bundle
        error = getattr(self, "assessment_", {}).get("error", float(np.mean(self.module_.mean_error_)))
        return with_summary(bundle, self.module_, self.certificate_, error)

    def observe(self: Any, X: Any, y: Any = None) -> Observed:
        """The rows with their expected errors, and the real errors of those that have a label."""
        self._check_fitted()
        table = Table.of(X)
        if self.certificate_ is None:  # a void certificate accepts nothing, but errors can still be estimated
            return observed(self.module_, table, *self.predict_with_error(table), None, y)  # type: ignore[call-arg]
        return observed(self.module_, table, *self.decide(table), y)  # type: ignore[call-arg]
