"""Passing weights, groups and other metadata to the `fit` of any estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from diffident.table.estimator import TableEstimator
from diffident.table.labelled import Labelled
from diffident.table.source import take_rows


@dataclass
class FitParams:
    """Further arguments for a predictor's `fit`. As in scikit-learn, those as long as X have an entry for each row."""

    values: Mapping[str, object] = field(default_factory=dict)
    n_rows: int = 0

    def of(self, rows: Labelled) -> dict[str, object]:
        return {
            name: take_rows(value, rows.positions) if self._is_per_row(value) else value
            for name, value in self.values.items()
        }

    def _is_per_row(self, value: object) -> bool:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        return tuple(shape[:1]) == (self.n_rows,)


def is_routing() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def fit_with_metadata(
    estimator: BaseEstimator,
    X: object,
    y: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None = None,
    params: Mapping[str, object] | None = None,
) -> BaseEstimator:
    """Weights are passed only if they differ, and groups only to what splits by them."""
    prefix, last = "", estimator
    while isinstance(last, Pipeline):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last.steps[-1][1]
    metadata: dict[str, object] = {"sample_weight": weights} if np.any(weights != 1) else {}
    if groups is not None and (isinstance(estimator, TableEstimator) or _splits_by_group(last)):
        metadata["groups"] = groups
    if not is_routing():
        metadata = {prefix + name: value for name, value in metadata.items()}
    elif _declines_weights(estimator):
        metadata.pop("sample_weight", None)
    estimator.fit(X, y, **{**metadata, **(params or {})})
    return estimator


def takes_weights(estimator: BaseEstimator) -> bool:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return bool(has_fit_parameter(estimator, "sample_weight"))


def _splits_by_group(estimator: BaseEstimator) -> bool:
    splitter = getattr(estimator, "cv", None)
    return hasattr(splitter, "split") and bool(get_routing_for_object(splitter).consumes("split", ["groups"]))


def _declines_weights(estimator: BaseEstimator) -> bool:
    """After `set_fit_request(sample_weight=False)`, or under another name."""
    requests = getattr(getattr(get_routing_for_object(estimator), "fit", None), "requests", {})
    return requests.get("sample_weight") not in (None, True)
