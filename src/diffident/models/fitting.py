"""The steps from split rows to a fitted pair: fit the predictor, cross-fit it, and fit the module."""

from collections.abc import Callable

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

# From here on, one fit that leaves out the module's rows loses less than cross-fitting costs.
_ROWS_FOR_ONE_FOLD = 200_000
_ROWS_LEFT_OUT = 50_000

type Trainer = Callable[[NetworkEstimator], object]  # fits it in place, on rows other than the split's


def fit_predictor(
    predictor: Predictor, rows: Labelled, split: Split, limits: Limits, train: Trainer | None
) -> np.ndarray:
    """Fit it in place. Return which of the fitting rows it has not seen."""
    if network := predictor.network:
        network.max_parameters = limits.n_parameters or network.max_parameters
        column = rows.related.group_column
        if column is not None and rows.layout.kinds[rows.table.position(column)] == IGNORE:
            network.column_kinds = {**(network.column_kinds or {}), column: IGNORE}
        if train:
            train(network)
            return np.ones(len(split.fitting), bool)
    is_left_out = np.zeros(len(split.fitting), bool)
    if len(split.fitting) >= _ROWS_FOR_ONE_FOLD:
        is_last = split.places >= np.quantile(split.places, 1 - _ROWS_LEFT_OUT / len(split.fitting))
        is_left_out = is_last & ~is_last.all()
    predictor.fit(split.part(rows, ~is_left_out))
    return is_left_out


def cross_fit(
    predictor: Predictor,
    rows: Labelled,
    split: Split,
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
            others = split.part(rows, fold_of_row != fold)
            copy = predictor.for_fold(others)
            copy.fit(others)
            predictions = copy.predict(rows.table.take(split.fitting[fold_of_row == fold]))
            advance()
            return _with_all_classes(predictions, copy.classes, predictor.classes)

        answers = map_threads(answer, folds, n_jobs)
    positions = np.concatenate([np.flatnonzero(fold_of_row == fold) for fold in folds])
    return np.isin(fold_of_row, folds), Predictions.join(answers).take(np.argsort(positions))


def _with_all_classes(predictions: Predictions, scored: np.ndarray | None, classes: np.ndarray | None) -> Predictions:
    """A fold that lacked a class gives it the lowest score."""
    scores = predictions.scores
    if scores is None or scored is None or classes is None or not scores.shape[1] == len(scored) < len(classes):
        return predictions
    widened = np.full((len(scores), len(classes)), min(0.0, scores.min()))
    widened[:, class_codes(scored, classes)] = scores
    return Predictions(predictions.prediction, widened)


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
        limits.evidence_bytes,
        limits.is_lean,
        is_in_stretches=split.is_ordered and rows.groups is None,
    )
    held_out = module.fit_rows(split.part(rows, is_answered).unweighted(), predictions, options)
    module.note_seen(split.unshared_keys(rows))
    if not is_answered.all():
        module.sketch_rows(rows.take(split.fitting), limits.is_lean)
    return held_out
