"""A classifier with the chance that each answer is wrong, and a promise on those it accepts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from diffident.core.stored_types import stored
from diffident.differential.classifier import DifferentialClassifier
from diffident.models.base import ConfidentModel
from diffident.models.wrapping import as_estimator
from diffident.table.labels import as_column, as_values, find_classes, is_present
from diffident.trees.boosting import MOST_TREES


def _estimator_has(method: str) -> Callable[[ConfidentClassifier], bool]:
    return lambda self: (
        self.estimator is None or hasattr(as_estimator(getattr(self, "estimator_", self.estimator)), method)
    )


@stored(
    "ConfidentClassifier",
    "estimator module max_error min_precision max_missed max_handoff confidence_level cv holdout by bound "
    "group_column time_column max_bytes text_encoder random_state n_jobs verbose",
    state="n_features_in_ feature_names_in_ estimator_ module_ identity_",
    unsaved="assessment_",
)
class ConfidentClassifier(ClassifierMixin, ConfidentModel):
    """A classifier paired with a confidence module.

    Parameters
    ----------
    estimator : a classifier, or None for `DifferentialClassifier(max_trees=300)`
        It is cloned and cross-fitted, and gets X in the type given. A `FrozenEstimator`, or what `wrap` gives, is left
        as it is; the rows given to `fit` must then be new to it.
    module : a `ConfidenceModule`, or None for the default one
    max_error : float, optional
        The error among accepted rows. With this or any of the next three, `fit` holds rows out and certifies them.
        All hold together, or else nothing is accepted and `certificate_.reason` says why.
    min_precision : {class: share}, optional
        Of the accepted answers of this class, at least so many are right.
    max_missed : {class: share}, optional
        Of the rows truly of this class, at most so many are accepted as another. Beside another promise, a row may
        be accepted as a class that is not its likeliest; `predict` then gives that class.
    max_handoff : float, optional
        At most this share of rows is handed off. Alone, it gives the least error at that workload.
    confidence_level : the probability that the promise is true
    cv : the number of folds
    holdout : the share of rows held out to certify on; "auto" plans it from their number and the promise
    by : "prediction", or the name or position of a column of X, optional
        `max_error` for each predicted class or each value of the column, all holding together.
    bound : float, optional
        For errors other than failures: the most that one can count. `max_error` bounds their mean.
    group_column, time_column : name or position of a column of X, optional
        A group's rows stay together and do not count as independent. With a time, the latest rows
        certify. Neither column is an input to our own estimator or the module.
    max_bytes : int, optional
        A limit on the saved file. Our own estimator and the module are cut down to meet it.
    text_encoder : a model hub name or a folder, optional
        A pretrained sentence encoder in ONNX, for our own estimator; around any other, for the module.
    random_state, n_jobs, verbose : as in scikit-learn; our own estimator and the module inherit them

    Attributes
    ----------
    estimator_, module_ : the fitted pair
    certificate_ : a `Certificate`; None before certifying, and after any change to the estimator
    classes_ : the classes that it can answer
    """

    has_classes = True

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        classes: np.ndarray | list[np.ndarray] = self.estimator_.classes_
        return classes

    def _default_estimator(self) -> DifferentialClassifier:
        return DifferentialClassifier(max_trees=MOST_TREES)

    def _checked_target(self, y: Any) -> np.ndarray:
        labels = as_values(y, "y")
        if labels.ndim == 2 and labels.shape[1] > 1:
            if self.estimator is None:
                raise ValueError(
                    "y has several columns. For several labels per row, wrap a classifier that handles them."
                )
            return labels
        labels = as_column(labels, "y")
        find_classes(labels[is_present(labels)])  # refuses continuous targets before any time is spent
        return labels

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """The estimator's own probabilities. For the chance that the answer is wrong, use `predict_error`."""
        return self._call_estimator("predict_proba", X)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """The estimator's own."""
        return self._call_estimator("decision_function", X)
