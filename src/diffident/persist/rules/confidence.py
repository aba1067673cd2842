"""Rules for the parts that `confidence/` stores."""

import math
from typing import TYPE_CHECKING

import numpy as np

from diffident.core.stored_types import tag_of
from diffident.persist.rules.base import (
    MOST_OUTPUTS,
    are_distinct,
    are_numbers,
    are_positions,
    has_type,
    is_array,
    rule,
)

if TYPE_CHECKING:
    from diffident.confidence.certifying import Certifier
    from diffident.confidence.class_distance import ClassDistance
    from diffident.confidence.error_model import ErrorModel
    from diffident.confidence.glm import GLM
    from diffident.confidence.lag_model import LagModel
    from diffident.confidence.learners.plain import CountLearner
    from diffident.confidence.learners.stacked import StackedLearner
    from diffident.confidence.module import ConfidenceModule
    from diffident.confidence.novelty import Novelty
    from diffident.confidence.output_schema import OutputSchema
    from diffident.confidence.scores import ScoreReader
    from diffident.confidence.stack import Head
    from diffident.confidence.support import Support


@rule("Novelty")
def _novelty(novelty: Novelty) -> bool:
    size = len(novelty.columns)
    ranges_fit = all(are_numbers(each, size, dtype=np.float32) for each in (novelty.lowest, novelty.highest))
    columns_fit = are_positions(novelty.columns, 1 << 31) and are_distinct(novelty.columns)
    centers_fit = are_numbers(novelty.centers, None, size, dtype=np.float32) and 0 < len(novelty.centers) <= 1000
    return ranges_fit and columns_fit and centers_fit and are_numbers(novelty.limits, 4, least=0)


@rule("Support")
def _support(support: Support) -> bool:
    limits_fit = is_array(support.limits, np.float64, len(support.columns), 4) and are_numbers(
        support.limits[:, 2:], None, 2
    )
    weights_fit = are_numbers(support.importances, None, least=0)
    return limits_fit and weights_fit and are_positions(support.columns, 1 << 31) and are_distinct(support.columns)


@rule("ClassDistance")
def _class_distance(distance: ClassDistance) -> bool:
    if not (are_numbers(distance.means, None, None) and are_positions(distance.starts, len(distance.means))):
        return False
    if len(distance.limits) != 2:
        return False
    n_gaussians, width = distance.means.shape
    n_columns, projection = len(distance.columns), distance.projection
    columns_fit = (
        width == n_columns if projection is None else are_numbers(projection, n_columns, width, dtype=np.float32)
    )
    triangles_fit = are_numbers(distance.triangles, n_gaussians, width * (width + 1) // 2)
    sizes_fit = 1 < len(distance.starts) < 200_000 / max(width, 1) and set(np.diff(distance.starts)) <= set(range(9))
    return columns_fit and triangles_fit and sizes_fit and width > 0 and are_positions(distance.columns, 1 << 31)


@rule("OutputSchema")
def _output_schema(schema: OutputSchema) -> bool:
    sizes_fit = schema.n_outputs == len(schema.encoder.layout.kinds) and 0 <= schema.n_scores <= MOST_OUTPUTS
    if schema.kind == "classes" and not 0 < len(schema.classes) >= schema.n_scores:
        return False
    return (
        sizes_fit
        and schema.kind in ("classes", "labels", "numbers", "open", "unstated")
        and is_array(schema.classes, np.int64, None)
    )


@rule("StackedLearner")
def _stacked_learner(learner: StackedLearner) -> bool:
    from diffident.confidence.evidence.answer_record import AnswerRecord

    records = [each for each in learner.evidence if isinstance(each, AnswerRecord)]
    records_fit = all(are_numbers(each.log_rates, len(learner.output_schema.classes) + 1) for each in records)
    return (
        records_fit
        and are_distinct(np.array(learner.names, object))
        and are_numbers(learner.scales, len(learner.stack.heads))
    )


@rule("ConfidenceModule")
def _module(module: ConfidenceModule) -> bool:
    from diffident.confidence.measures import Measure
    from diffident.confidence.predictions import LogColumns

    Measure(module.error, module.per_output, module.tolerance)
    log_fits = has_type(module.log_columns_, LogColumns | None)
    parts = module.error_model_, module.certifier_, module.looks_
    parts_fit = list(map(tag_of, parts)) == ["ErrorModel", "Certifier", "Looks"]
    parts_fit = parts_fit and (module.set_model_ is None or tag_of(module.set_model_) == "SetModel")
    if parts_fit and (plans := module.certifier_.class_plans):
        parts_fit = bool(module.set_model_ and len(module.set_model_.alternatives.labels) == len(plans.shares))
    columns = module.layout_.names or range(module.layout_.n_columns) if parts_fit else ()
    spots_fit = all(
        tag_of(spot) == "WeakSpot" and all(at in columns for at in spot.columns) for spot in module.weak_spots_
    )
    return (
        log_fits
        and parts_fit
        and spots_fit
        and (module.certificate_ is None or tag_of(module.certificate_) == "Certificate")
    )


@rule("ErrorModel")
def _error_model(model: ErrorModel) -> bool:
    scaler = model.encoder.scaler if model.encoder else None
    # A kernel reads the gate's columns.
    gate_fits = not model.gate or np.isin(model.gate.support.columns, scaler.columns if scaler else []).all()
    layouts_agree = model.encoder is None or model.encoder.layout == model.layout
    return bool(gate_fits) and layouts_agree and are_numbers(model.unsafe_error, None, least=0)


@rule("Certifier")
def _certifier(certifier: Certifier) -> bool:
    quantiles = certifier.reference_quantiles
    return certifier.design_effect >= 1 and (quantiles is None or are_numbers(quantiles, None, dtype=np.float32))


@rule("CountLearner")
def _counts(counts: CountLearner) -> bool:
    return is_array(counts.keys, np.uint64, None) and are_numbers(counts.means, len(counts.keys) + 1, None)


@rule("GLM")
def _glm(glm: GLM) -> bool:
    return are_numbers(glm.slopes, None) and math.isfinite(glm.intercept)


@rule("Head")
def _head(head: Head) -> bool:
    return are_numbers(head.knots, len(head.spline.slopes) - 1)


@rule("LagModel")
def _lag_model(model: LagModel) -> bool:
    return tag_of(model.module) == "ConfidenceModule" and are_numbers(model.residual_scales, None)


@rule("ScoreReader")
def _reader(reader: ScoreReader) -> bool:
    return reader.floor > 0 and reader.scale > 0 and math.isfinite(reader.if_missing)
