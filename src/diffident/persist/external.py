"""The parts of a model that are code, and so stay outside its file: other libraries' estimators, and functions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffident.core.stored_types import stored_type_of, tag_of
from diffident.core.writing import PathLike

Outside = dict[str | None, Any]  # by the name of a cascade's stage; None for a wrapper alone


def _unwrapped(estimator: Any) -> Any:
    from diffident.models.base import unwrapped

    return unwrapped(estimator)


def _is_wrapper(model: Any) -> bool:
    return tag_of(model) in ("ConfidentClassifier", "ConfidentRegressor")


def _is_own(estimator: Any) -> bool:
    return tag_of(_unwrapped(estimator)) in ("DifferentialClassifier", "NetRegressor")


def _predictors(model: Any) -> Outside:
    """The wrappers and functions in a model."""
    if tag_of(model) == "Cascade":
        return {stage.name: stage.predictor for stage in model.stages_}
    return {None: model} if _is_wrapper(model) else {}


def kept_outside(model: Any) -> tuple[Any, list[tuple[str | None, Any]]]:
    """The header's `needs`, and every object that `load` will replace by what it is given."""
    is_cascade, needs, outside = tag_of(model) == "Cascade", {}, []
    if is_cascade and model.certificate_ is None:
        raise ValueError("A stage has changed since the cascade was certified. Fit or certify again before saving.")
    for stage, predictor in _predictors(model).items():
        given = _unwrapped(dict(model.stages).get(stage)) if is_cascade else None
        if not _is_wrapper(predictor):
            needs[stage], parts = "function", [predictor, given]
        elif predictor.certificate_ is None and predictor.module_.certificate_ is not None:
            raise ValueError("The estimator has changed since it was certified. Fit or certify again before saving.")
        elif predictor.module_.interval_model_ and not predictor.fingerprint_.matches(_unwrapped(predictor.estimator_)):
            raise ValueError("The estimator has changed, which voids the intervals. Fit or certify again first.")
        elif _is_own(predictor.estimator_):
            continue
        else:
            parts = [
                predictor.estimator_,
                predictor.estimator,
                getattr(given, "estimator", None) if _is_wrapper(given) else given,
            ]
            needs[stage] = type(_unwrapped(parts[0])).__name__
        outside += [(stage, _unwrapped(part)) for part in parts if part is not None]
    return (needs or None) if is_cascade else needs.get(None), outside


def supplied(needs: Any, estimator: Any, path: PathLike) -> Outside:
    """What `load` was given, if it is all that the file needs."""
    if not isinstance(needs, dict):
        if needs and (estimator is None or isinstance(estimator, Mapping)):
            raise ValueError(
                f"{path} wraps a {needs!s:.60}, which is kept outside the file. "
                "In Python, use load(path, estimator=...)."
            )
        return {} if estimator is None else {None: _unwrapped(estimator)}
    given = estimator if isinstance(estimator, Mapping) else {}
    for stage, kind in needs.items():
        if given.get(stage) is None:
            raise ValueError(
                f"The stage {stage!r:.60} of {path} is a {kind!s:.60}, which is kept outside the file. "
                f"In Python, use load(path, estimator={{{stage!r:.60}: ...}})."
            )
    return {stage: _unwrapped(each) for stage, each in given.items()}


def try_one_row(model: Any, *, has_predictor: bool) -> None:
    """Answer a row with every cell missing. Arrays that do not fit each other fail on any row."""
    from scipy import sparse

    from diffident.table.source import Table

    module = model if hasattr(model, "learner_") else getattr(model, "module_", None)
    layout = module.layout_ if module else model.encoder_.layout
    table = Table(np.full((1, layout.n_columns), np.nan) if layout.kinds else sparse.csr_array((1, layout.n_columns)))
    table.names = layout.names
    if module is None:
        found = model.predict_proba(table) if hasattr(model, "classes_") else model.predict(table)
    elif module is not model and has_predictor:
        found = model.predict_error(table)
    else:
        answers = getattr(module.learner_, "answers", None)
        scores = np.zeros((1, answers.n_scores)) if answers and answers.n_scores else None
        found = module.predict(table, prediction=np.zeros((1, answers.n_outputs if answers else 1)), scores=scores)
    if len(found) != 1 or not np.isfinite(found).all():
        raise ValueError("its outputs are not numbers")
    if module and module.certificate_:
        module.certificate_.accepts(found.ravel(), np.zeros(1))


def vouch_for(model: Any, outside: Outside) -> None:
    """Try every part that came from the file. Nothing from outside it is called."""
    if not ((declared := stored_type_of(model)) and declared.is_estimator and not declared.is_stream):
        raise ValueError("it holds no estimator")
    if not (predictors := _predictors(model)):
        try_one_row(model, has_predictor=True)
    for stage, predictor in predictors.items():
        if any(predictor is each for each in outside.values()):
            continue
        is_outside = any(_unwrapped(predictor.estimator_) is each for each in outside.values())
        parts = tag_of(predictor.module_), tag_of(predictor.fingerprint_)
        if parts != ("ConfidenceModule", "Fingerprint") or not (is_outside or _is_own(predictor.estimator_)):
            raise ValueError("a part of it is absent")
        try_one_row(predictor, has_predictor=not is_outside)
        if stage not in outside:  # the checksum has vouched for it
            predictor.fingerprint_ = predictor.fingerprint_.of(_unwrapped(predictor.estimator_), [])
    for stage in getattr(model, "stages_", ()):
        if stage.module is not None:
            try_one_row(stage.module, has_predictor=False)
        if any(stage.predictor is each for each in outside.values()) and hasattr(stage.predictor, "predict"):
            stage.predictor = stage.predictor.predict
        stage.fingerprint = stage.state()


def check_supplied(model: Any, outside: Outside, path: PathLike) -> None:
    predictors = _predictors(model)
    for stage, given in outside.items():
        if stage not in predictors:
            whole = f"holds a whole {type(model).__name__}. Leave estimator= out"
            raise ValueError(f"{path} {whole if stage is None else f'has no stage {stage!r}'}.")
        if not _is_wrapper(predictor := predictors[stage]):
            if not callable(predictor):
                raise ValueError(f"The stage {stage!r} of {path} is a function, and not a {type(given).__name__}.")
        elif not predictor.fingerprint_.matches(given):
            home = "model.estimator_" if stage is None else f"predictor.estimator_ of the stage {stage!r}"
            raise ValueError(
                f"This {type(given).__name__} is not the same estimator as the one that {path} was made for, "
                f"or it has changed since. Pass the fitted {home}, or fit and certify again."
            )
