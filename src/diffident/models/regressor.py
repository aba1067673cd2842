"""A regressor with the expected error of each prediction."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from diffident.confidence.module import ConfidenceModule
from diffident.core.arguments import Seed
from diffident.core.stored_types import stored
from diffident.differential.regressor import NetRegressor
from diffident.models.base import ConfidentModel
from diffident.table.sentence_encoder import EncoderName
from diffident.table.source import Table
from diffident.trees.boosting import MOST_TREES


@stored(
    "ConfidentRegressor",
    "estimator tolerance module max_error max_handoff confidence_level cv holdout by bound group_column time_column "
    "max_bytes text_encoder random_state n_jobs verbose",
    state="n_features_in_ feature_names_in_ estimator_ module_ identity_",
    unsaved="assessment_",
)
class ConfidentRegressor(RegressorMixin, ConfidentModel):
    """A regressor paired with a confidence module.

    Parameters
    ----------
    estimator : a regressor, or None for `NetRegressor(max_trees=300)`; treated as in `ConfidentClassifier`
    tolerance : float, optional
        Without it, `predict_error` is the expected absolute error, summed over outputs. With it,
        the probability of missing by more (in Euclidean distance), which `max_error` then bounds.
    bound : float, optional
        Instead of a tolerance: `max_error` then bounds the mean error, each counted as at most this much.
    module : a `ConfidenceModule`, for another error or for an error and a promise per output

    The other parameters and the attributes are those of `ConfidentClassifier`.
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        tolerance: float | None = None,
        module: ConfidenceModule | None = None,
        max_error: float | None = None,
        max_handoff: float | None = None,
        confidence_level: float = 0.95,
        cv: int = 5,
        holdout: float | str = "auto",
        by: str | int | None = None,
        bound: float | None = None,
        group_column: str | int | None = None,
        time_column: str | int | None = None,
        max_bytes: int | None = None,
        text_encoder: EncoderName = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            estimator,
            module=module,
            max_error=max_error,
            max_handoff=max_handoff,
            confidence_level=confidence_level,
            cv=cv,
            holdout=holdout,
            by=by,
            bound=bound,
            group_column=group_column,
            time_column=time_column,
            max_bytes=max_bytes,
            text_encoder=text_encoder,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.tolerance = tolerance

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _default_estimator(self) -> NetRegressor:
        return NetRegressor(max_trees=MOST_TREES)

    def _adapted(self, module: ConfidenceModule) -> ConfidenceModule:
        if self.tolerance is not None:
            module.set_params(error="failure", tolerance=self.tolerance)
        elif module.error == "failure" and not module.tolerance:  # no number is ever matched exactly
            module.set_params(error="absolute")
        return module

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Ends between which the truth lies with probability `coverage`; see `ConfidenceModule.predict_interval`."""
        pair, table = self.deployment(), Table.of(X)
        return pair.interval(table, pair.checked_predictions(table) or pair.predictions(table), coverage)
