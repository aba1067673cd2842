"""The parts of a model that are code, and so stay outside its file: other libraries' estimators, and functions."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from diffident.confidence.class_chances import Proposed
from diffident.confidence.predictions import Predictions
from diffident.core.writing import PathLike
from diffident.models.deployment import Deployment, deployment_of
from diffident.models.predictors import as_predictor, unwrapped
from diffident.table.estimator import TableEstimator
from diffident.table.sentence_encoder import EncoderName
from diffident.table.source import Table

type Outside = dict[str | None, object]  # by the name of a cascade's stage; None for a wrapper alone
type Needs = str | dict[str | None, str] | None  # the kinds of those objects, as the file's header names them


def kept_outside(model: object) -> tuple[Needs, list[tuple[str | None, object]]]:
    """The header's `needs`, and every object that `load` will replace by what it is given."""
    deployment, needs, outside = deployment_of(model), dict[str | None, str](), []
    if deployment.certificate is None:
        deployment.check_certificate()
    for stage, pair in deployment.pairs.items():
        pair.check_certificate()
        pair.check_intervals()
        if pair.outside:
            needs[stage] = pair.predictor.name if pair.identity and pair.predictor else "function"
            outside += [(stage, part) for part in pair.outside if part is not None]
    return needs.get(None, needs or None), outside


def supplied(needs: Needs, estimator: object, path: PathLike) -> Outside:
    """What `load` was given, if it is all that the file needs."""
    if not isinstance(needs, dict):
        if needs and (estimator is None or isinstance(estimator, Mapping)):
            raise ValueError(
                f"{path} wraps a {needs!s:.60}, which is kept outside the file. "
                "In Python, use load(path, estimator=...)."
            )
        return {} if estimator is None else {None: unwrapped(estimator)}
    given = estimator if isinstance(estimator, Mapping) else {}
    for stage, kind in needs.items():
        if given.get(stage) is None:
            raise ValueError(
                f"The stage {stage!r:.60} of {path} is a {kind!s:.60}, which is kept outside the file. "
                f"In Python, use load(path, estimator={{{stage!r:.60}: ...}})."
            )
    return {stage: unwrapped(each) for stage, each in given.items()}


def vouch_for(model: object, outside: Outside) -> None:
    """Try every part that came from the file. Nothing from outside it is called."""
    for pair in deployment_of(model).pairs.values():
        if pair.outside and not any(pair.outside[0] is each for each in outside.values()):
            raise ValueError("a part of it is absent")
        _try_one_row(pair)


def _try_one_row(pair: Deployment) -> None:
    """Answer a row with every cell missing. Arrays that do not fit each other fail on any row."""
    if not (layouts := pair.layouts):
        return
    layout, module = layouts[0], pair.module
    table = Table(np.full((1, layout.n_columns), np.nan) if layout.kinds else sparse.csr_array((1, layout.n_columns)))
    table.names = layout.names
    if pair.network:
        predictions = pair.predictions(table)
    else:
        schema = module.output_schema if module else None
        scores = np.zeros((1, schema.n_scores)) if schema and schema.n_scores else None
        predictions = Predictions(np.zeros((1, schema.n_outputs if schema else 1)), scores)
    own = predictions.answers if predictions.scores is None else predictions.scores
    found = module.expected_errors(table, predictions) if module else own
    if len(found) != 1 or not np.isfinite(found).all():
        raise ValueError("its outputs are not numbers")
    if module and (certificate := module.certificate_):
        judged = module.judge(table, predictions)
        if certificate.policy:
            Proposed.of(certificate.policy, module.require_sets().alternatives, judged)
        certificate.within(judged.as_certified, np.zeros(1))  # the column of `by` need not be one that it reads


def check_supplied(model: TableEstimator, outside: Outside, path: PathLike) -> None:
    model.after_loading()
    pairs = deployment_of(model).pairs
    for stage, given in outside.items():
        if (pair := pairs.get(stage)) is None or not (pair.identity or pair.outside):
            whole = f"holds a whole {type(model).__name__}. Leave estimator= out"
            raise ValueError(f"{path} {whole if stage is None else f'has no stage {stage!r}'}.")
        if pair.identity is None:
            if not callable(pair.outside[0]):
                raise ValueError(f"The stage {stage!r} of {path} is a function, and not a {type(given).__name__}.")
        elif not (pair.is_unchanged if pair.outside else pair.identity.matches(as_predictor(given, has_classes=True))):
            home = "model.estimator_" if stage is None else f"predictor.estimator_ of the stage {stage!r}"
            raise ValueError(
                f"This {type(given).__name__} is not the same estimator as the one that {path} was made for, "
                f"or it has changed since. Pass the fitted {home}, wrapped as it was, or fit and certify again."
            )


def open_text_encoders(model: object, given: EncoderName, path: PathLike) -> None:
    encoders = deployment_of(model).sentence_encoders
    if given is not None and not encoders:
        raise ValueError(f"{path} was fitted without a text encoder. Leave it out here, or fit again with it.")
    for encoder in encoders:
        encoder.open(given)
