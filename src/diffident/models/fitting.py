"""The steps from split rows to a fitted pair: fit the predictor, cross-fit it, and fit the module."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diffident.confidence.error_model import FitOptions
from diffident.confidence.in_sample import Source
from diffident.confidence.module import ConfidenceModule
from diffident.confidence.predictions import HeldOutResults, Predictions
from diffident.core.progress import progress_bar
from diffident.core.threads import map_threads
from diffident.differential.fitting import NetworkEstimator
from diffident.models.budget import Limits
from diffident.models.holdout import Split
from diffident.models.predictors import Predictor
from diffident.table.kinds import IGNORE
from diffident.table.labelled import Labelled
from diffident.table.labels import class_codes
from diffident.table.metadata import FitParams, takes_weights

# From here on, one fit that leaves out the module's rows loses less than cross-fitting costs.
_ROWS_FOR_ONE_FOLD = 200_000
_ROWS_LEFT_OUT = 50_000

_NO_WEIGHT = 1e-6


class Training(NamedTuple):
    """How a predictor is fitted, where that is not just on the split's rows and labels."""

    params: FitParams = FitParams()
    train: Callable[[NetworkEstimator], object] | None = None  # fits it in place, on rows other than the split's


def fit_predictor(predictor: Predictor, rows: Labelled, split: Split, limits: Limits, how: Training) -> np.ndarray:
    """Fit it in place. Return which of the fitting rows it has not seen."""
    if network := predictor.network:
        network.max_parameters = limits.n_parameters or network.max_parameters
        column = rows.related.group_column
        if column is not None and rows.layout.kinds[rows.table.position(column)] == IGNORE:
            network.column_kinds = {**(network.column_kinds or {}), column: IGNORE}
        if how.train:
            how.train(network)
            return np.ones(len(split.fitting), bool)
    is_left_out = np.zeros(len(split.fitting), bool)
    if len(split.fitting) >= _ROWS_FOR_ONE_FOLD:
        is_last = split.places >= np.quantile(split.places, 1 - _ROWS_LEFT_OUT / len(split.fitting))
        is_left_out = is_last & ~is_last.all()
    predictor.fit(split.part(rows, ~is_left_out), how.params)
    return is_left_out


def cross_fit(
    predictor: Predictor,
    rows: Labelled,
    split: Split,
    params: FitParams,
    n_folds: int,
    has_classes: bool,
    n_jobs: int | None,
    verbose: int,
) -> tuple[np.ndarray, Predictions]:
    """Which fitting rows got an answer from a copy of the predictor that did not see them, and those answers."""
    fold_of_row = split.folds(n_folds)

    def can_train(fold: int) -> bool:
        others = split.fitting[fold_of_row != fold]
        if rows.strata is None or not has_classes:
            return len(others) > 0
        return len(np.unique(rows.strata[others])) > 1

    folds = list(filter(can_train, range(fold_of_row.max() + 1)))
    if not folds:
        raise ValueError(
            f"{len(split.fitting)} sample(s) are too few to cross-fit: no row or group can be left out "
            "with enough to train on remaining. Give more labelled rows, or more groups."
        )
    with progress_bar("Testing it on rows left out", len(folds), verbose) as advance:

        def answer(fold: int) -> Predictions:
            copy = _fitted_copy(predictor, split.part(rows, fold_of_row != fold), params)
            predictions = copy.predict(rows.table.take(split.fitting[fold_of_row == fold]))
            advance()
            return _with_all_classes(predictions, copy.classes, predictor.classes)

        answers = map_threads(answer, folds, n_jobs)
    positions = np.concatenate([np.flatnonzero(fold_of_row == fold) for fold in folds])
    return np.isin(fold_of_row, folds), Predictions.join(answers).take(np.argsort(positions))


def _fitted_copy(predictor: Predictor, rows: Labelled, params: FitParams) -> Predictor:
    copy, classes = predictor.for_fold(rows), predictor.classes
    try:
        copy.fit(rows, params)
    except ValueError:
        if classes is None or rows.y.ndim > 1 or not len(absent := np.delete(classes, class_codes(rows.y, classes))):
            raise
        # Some estimators, such as XGBoost's, need every class. One row stands in for each, with next to no weight.
        padded, copy = rows.take(np.append(np.arange(rows.n_rows), [0] * len(absent))), predictor.for_fold(rows)
        padded.y[rows.n_rows :] = absent
        padded.weights[rows.n_rows :] = _NO_WEIGHT if takes_weights(copy.estimator) else 1
        copy.fit(padded, params)
    return copy


def _with_all_classes(predictions: Predictions, scored: np.ndarray | None, classes: np.ndarray | None) -> Predictions:
    """A fold that lacked a class gives it the lowest score."""
    scores = predictions.scores
    if scores is None or scored is None or classes is None or not scores.shape[1] == len(scored) < len(classes):
        return predictions
    widened = np.full((len(scores), len(classes)), min(0.0, scores.min()))
    widened[:, class_codes(scored, classes)] = scores
    return predictions._replace(scores=widened)


def fit_module(
    module: ConfidenceModule,
    predictor: Predictor,
    rows: Labelled,
    split: Split,
    is_answered: np.ndarray,
    predictions: Predictions,
    source: Source,
    limits: Limits,
) -> HeldOutResults:
    """Fit it in place, on the fitting rows that have an answer. It then knows all rows that the pair has seen."""
    options = FitOptions(
        predictor.classes,
        source,
        predictor.network.encoder_ if predictor.network and source is Source.UNSEEN else None,
        room=limits.evidence_bytes,
        is_lean=limits.is_lean,
        is_in_stretches=split.is_ordered and rows.groups is None,
        is_pooled=bool(predictor.network and predictor.network.pool_),
    )
    held_out = module.fit_rows(split.part(rows, is_answered).unweighted(), predictions, options)
    module.note_seen(split.unshared_keys(rows))
    if not is_answered.all():
        module.sketch_rows(rows.take(split.fitting), limits.is_lean)
    return held_out
