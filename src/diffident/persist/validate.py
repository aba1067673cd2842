"""Telling whether what a model file describes is a model. A checksum shows only that nobody changed it by accident.

Three checks catch the rest: the fields are those declared, with their types; the rules below, by tag, cover what
kernels trust and what decides the size of an array; and the model has to answer one row.
"""

import functools
import itertools
import math
import re
import types
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Set
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from diffident.core.stored_types import StoredType, tag_of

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
    from diffident.differential.calibration import Calibration
    from diffident.differential.classifier import DifferentialClassifier
    from diffident.differential.network import Network
    from diffident.differential.polynomial import Polynomial
    from diffident.differential.regressor import NetRegressor
    from diffident.differential.text_heads import TextHeads
    from diffident.guarantee.certificate import Certificate
    from diffident.guarantee.looks import Looks
    from diffident.models.base import ConfidentModel
    from diffident.models.cascade.estimator import Cascade
    from diffident.models.identity import Identity
    from diffident.models.probes import Probes
    from diffident.monitor.reference_profile import ReferenceProfile
    from diffident.stream.classifier import DifferentialClassifier as StreamClassifier
    from diffident.stream.classifier import DriftSchedule
    from diffident.stream.learners import CountLearner as StreamCountLearner
    from diffident.stream.module import ConfidenceModule as StreamModule
    from diffident.stream.threshold import AdaptiveThreshold
    from diffident.table.encoder import Encoder, Layout
    from diffident.table.scaling import Scaler
    from diffident.table.sentence_encoder import SentenceEncoder
    from diffident.table.sketch import RowSketch
    from diffident.table.text import Terms
    from diffident.table.vocabulary import Vocabulary
    from diffident.trees.ensemble import Trees

_MOST_OUTPUTS = 100_000
_PROBE_DTYPE = re.compile(r"(category )?(str|bool|u?int\d+|float\d+|datetime64\[\w+\])")


def _has_type(value: object, due: object) -> bool:
    container, inner = typing.get_origin(due) or due, typing.get_args(due)
    if container in (types.UnionType, typing.Union):
        return any(_has_type(value, each) for each in inner)
    if typing.is_typeddict(due):
        fields = _declared_types(due)
        return (
            isinstance(value, dict)
            and value.keys() == fields.keys()
            and all(_has_type(value[at], fields[at]) for at in value)
        )
    if container is float:
        return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e300)
    if container is typing.Any or not isinstance(container, type):
        return True
    if not isinstance(value, container):
        return False
    if isinstance(value, list) and inner:
        return set(map(type, value)) <= set(inner) or all(_has_type(item, inner[0]) for item in value)
    if isinstance(value, dict) and inner:
        return all(_has_type(key, inner[0]) and _has_type(item, inner[1]) for key, item in value.items())
    if isinstance(value, tuple) and inner and ... not in inner:
        return len(value) == len(inner) and all(map(_has_type, value, inner, strict=True))
    return True


_declared_types = functools.cache(typing.get_type_hints)


def check_names(stored: StoredType, names: Set[str]) -> None:
    """A batch estimator has all of its state, or none if it is unfitted. Nothing is left to a default."""
    tag = stored.tag
    is_unfitted = not stored.is_stream and names.isdisjoint(stored.state)
    due = stored.arguments.keys() | (() if is_unfitted else stored.state)
    if missing := due - names:
        raise ValueError(f"a {tag} lacks {', '.join(sorted(missing))}")
    if unknown := names - due:
        raise ValueError(f"a {tag} has the unknown field {min(unknown)!r:.60}")


def check_arguments(stored: StoredType, arguments: Mapping[str, object]) -> None:
    tag = stored.tag
    if stored.is_estimator:  # they check their own parameters
        return
    for attribute, value in arguments.items():
        if not _has_type(value, _declared_types(stored.cls).get(attribute)):
            raise ValueError(f"{tag}.{attribute} has the wrong type")
        if stored.is_stream and isinstance(value, np.ndarray) and not np.isfinite(value).all():
            raise ValueError(f"{tag}.{attribute} is not finite")


def check_stream_state(fresh: object, state: Mapping[str, object]) -> None:
    """`fresh` has the same parameters and has learned nothing."""
    if any(type(part) is not type(getattr(fresh, attribute)) for attribute, part in state.items()):
        raise ValueError("its parts do not fit its parameters")


def _is(array: object, dtype: DTypeLike, *shape: int | None) -> TypeGuard[np.ndarray]:
    """None stands for any size. Exact types matter: a kernel would be compiled anew for another."""
    if not isinstance(array, np.ndarray) or not np.issubdtype(array.dtype, dtype) or array.ndim != len(shape):
        return False
    return all(due in (None, size) for size, due in zip(array.shape, shape, strict=True))


def _are_numbers(
    array: object, *shape: int | None, least: float = -math.inf, dtype: DTypeLike = np.float64
) -> TypeGuard[np.ndarray]:
    return _is(array, dtype, *shape) and bool(np.isfinite(array).all() and np.all(array >= least))


def _are_positions(array: object, end: int) -> bool:
    return _is(array, np.int64, None) and bool(np.all((array >= 0) & (array < end)))


def _are_distinct(array: np.ndarray) -> bool:
    return len(set(array.tolist())) == len(array)


RULES: dict[str, Callable[..., bool]] = {}  # by tag


def _rule[Part](*tags: str) -> Callable[[Callable[[Part], bool]], Callable[[Part], bool]]:
    def register(rule: Callable[[Part], bool]) -> Callable[[Part], bool]:
        RULES.update(dict.fromkeys(tags, rule))
        return rule

    return register


@_rule("Layout")
def _layout(layout: Layout) -> bool:
    from diffident.table.kinds import IDENTIFIER, IGNORE, INPUT_KINDS

    names_fit = layout.names is None or len(set(layout.names)) == len(layout.names) == layout.n_columns
    kinds_fit = len(layout.kinds) in (0, layout.n_columns) and set(layout.kinds) <= {*INPUT_KINDS, IGNORE, IDENTIFIER}
    return names_fit and kinds_fit and 0 < layout.n_columns < 1 << 31


@_rule("Encoder")
def _encoder(encoder: Encoder) -> bool:
    from diffident.table.kinds import INPUT_KINDS, NUMBER

    layout, scales, columns = encoder.layout, encoder.sparse_scales, encoder.column_encoders
    runs = [(kind, len(list(run))) for kind, run in itertools.groupby(each.kind for each in columns)]
    due = Counter(kind for kind in layout.kinds if kind in INPUT_KINDS and kind != NUMBER)
    sizes = [each.n_numbers for each in columns]
    if sorted(runs) != sorted(due.items()) or min(sizes, default=0) < 0 or sum(sizes) > _MOST_OUTPUTS:
        return False
    if layout.kinds:
        return scales is None
    return _are_numbers(scales, layout.n_columns, dtype=np.float32) and bool(scales.all()) and not encoder.scaler


@_rule("Scaler")
def _scaler(scaler: Scaler) -> bool:
    size = len(scaler.columns)
    types_fit = all(_is(each, np.float64, size) for each in (scaler.centers, scaler.scales))
    places_fit = _are_positions(scaler.columns, 1 << 31) and _are_positions(scaler.gaps, size)
    return types_fit and places_fit and _are_distinct(scaler.columns) and _are_distinct(scaler.gaps)


@_rule("Network")
def _network(network: Network) -> bool:
    arrays = network.weights
    if not all(_is(each, np.float32, None, None) for each in (*arrays, network.knots)):
        return False
    knots = network.knots
    knots_rise = np.isfinite(knots[:, :1]).all() and np.all(knots[:, 1:] >= knots[:, :-1])
    sizes_fit = len(arrays.bias) == len(arrays.output_bias) == 1 and arrays.bias.size and network.n_outputs
    used_fit = _is(network.used, np.uint32, len(arrays.dense)) and len(arrays.curves) <= len(network.used)
    is_finite = all(np.isfinite(each).all() for each in arrays)
    if (polynomial := network.polynomial) and not (
        polynomial.n_others <= len(network.used) and len(polynomial.degrees) == network.n_outputs
    ):
        return False
    return bool(network.kind in range(3) and knots_rise and sizes_fit and used_fit and is_finite)


@_rule("Polynomial")
def _polynomial(polynomial: Polynomial) -> bool:
    from diffident.differential.polynomial import fits_limits

    if not (_are_numbers(polynomial.shifts, None, None) and _are_numbers(polynomial.norms, *polynomial.shifts.shape)):
        return False
    degree, n_numbers = polynomial.shifts.shape
    degrees_fit = 1 <= degree <= 50 and _are_positions(polynomial.degrees, degree + 1)
    return degrees_fit and fits_limits(1, n_numbers, degree) and polynomial.n_others >= 0


@_rule("Trees")
def _trees(trees: Trees) -> bool:
    types_fit = all(_is(each, np.int32, None) for each in (trees.roots, trees.tree_outputs, trees.columns))
    types_fit = types_fit and _is(trees.values, np.float32, None) and _is(trees.jumps, np.uint8, len(trees.values))
    roots_rise = types_fit and len(trees.roots) > 0 and trees.roots[0] == 0 and np.all(np.diff(trees.roots) > 0)
    if not roots_rise or np.isnan(trees.values).any():
        return False
    each = np.arange(len(trees.values))
    sizes_fit = len(trees.columns) == len(each) and len(trees.roots) == len(trees.tree_outputs)
    outputs_fit = np.all((trees.tree_outputs >= 0) & (trees.tree_outputs < trees.n_outputs))
    if not (sizes_fit and outputs_fit and max(trees.roots[-1], (each + trees.jumps).max()) < len(each)):
        return False
    tree_of = np.searchsorted(trees.roots, each, "right")
    stay_inside = np.array_equal(tree_of[each + trees.jumps], tree_of)
    sparse_fit = _are_positions(trees.sparse_columns, 1 << 31) and _are_distinct(trees.sparse_columns)
    return stay_inside and sparse_fit and 0 < trees.n_outputs <= len(trees.roots)


@_rule("Novelty")
def _novelty(novelty: Novelty) -> bool:
    size = len(novelty.columns)
    ranges_fit = all(_are_numbers(each, size, dtype=np.float32) for each in (novelty.lowest, novelty.highest))
    columns_fit = _are_positions(novelty.columns, 1 << 31) and _are_distinct(novelty.columns)
    centers_fit = _are_numbers(novelty.centers, None, size, dtype=np.float32) and 0 < len(novelty.centers) <= 1000
    return ranges_fit and columns_fit and centers_fit and _are_numbers(novelty.limits, 4, least=0)


@_rule("Support")
def _support(support: Support) -> bool:
    limits_fit = _is(support.limits, np.float64, len(support.columns), 4) and _are_numbers(
        support.limits[:, 2:], None, 2
    )
    weights_fit = _are_numbers(support.importances, None, least=0)
    return limits_fit and weights_fit and _are_positions(support.columns, 1 << 31) and _are_distinct(support.columns)


@_rule("ClassDistance")
def _class_distance(distance: ClassDistance) -> bool:
    if not (_are_numbers(distance.means, None, None) and _are_positions(distance.starts, len(distance.means))):
        return False
    n_gaussians, width = distance.means.shape
    n_columns, projection = len(distance.columns), distance.projection
    columns_fit = (
        width == n_columns if projection is None else _are_numbers(projection, n_columns, width, dtype=np.float32)
    )
    triangles_fit = _are_numbers(distance.triangles, n_gaussians, width * (width + 1) // 2)
    return columns_fit and triangles_fit and len(distance.starts) > 0 and _are_positions(distance.columns, 1 << 31)


@_rule("OutputSchema")
def _output_schema(schema: OutputSchema) -> bool:
    sizes_fit = schema.n_outputs == len(schema.encoder.layout.kinds) and 0 <= schema.n_scores <= _MOST_OUTPUTS
    if schema.kind == "classes" and not 0 < len(schema.classes) >= schema.n_scores:
        return False
    return (
        sizes_fit
        and schema.kind in ("classes", "labels", "numbers", "open", "unstated")
        and _is(schema.classes, np.int64, None)
    )


@_rule("StackedLearner")
def _stacked_learner(learner: StackedLearner) -> bool:
    from diffident.confidence.evidence.answer_record import AnswerRecord

    records = [each for each in learner.evidence if isinstance(each, AnswerRecord)]
    records_fit = all(_are_numbers(each.log_rates, len(learner.output_schema.classes) + 1) for each in records)
    return (
        records_fit
        and _are_distinct(np.array(learner.names, object))
        and _are_numbers(learner.scales, len(learner.stack.heads))
    )


@_rule("Certificate")
def _certificate(certificate: Certificate) -> bool:
    thresholds = [certificate.threshold, *(certificate.thresholds or {}).values()]
    sizes_fit = 0 < certificate.confidence_level < 1 and 0 < certificate.max_error < math.inf
    return sizes_fit and all(threshold < math.inf for threshold in thresholds)


@_rule("DifferentialClassifier")
def _classifier(classifier: DifferentialClassifier) -> bool:
    n_classes, heads = classifier.network_.n_outputs, classifier.text_heads_
    if heads is not None:
        n_numbers = heads.sentence_encoder.width * classifier.encoder_.layout.kinds.count("text")
        sizes = {len(heads.prototypes.usual), *(network.n_outputs for network in heads.networks)}
        if sizes != {n_classes} or len(heads.center) != n_numbers:
            return False
    return _is(classifier.classes_, np.generic, n_classes) and _are_distinct(classifier.classes_)


@_rule("NetRegressor")
def _regressor(regressor: NetRegressor) -> bool:
    shape = regressor.target_center_.shape
    numbers_fit = all(_are_numbers(each, *shape) for each in (regressor.target_center_, regressor.target_scale_))
    return numbers_fit and math.prod(shape) == regressor.network_.n_outputs


@_rule("ConfidenceModule")
def _module(module: ConfidenceModule) -> bool:
    from diffident.confidence.measures import Measure
    from diffident.confidence.predictions import LogColumns

    Measure(module.error, module.per_output, module.tolerance)
    log_fits = _has_type(module.log_columns_, LogColumns | None)
    parts = module.error_model_, module.certifier_, module.looks_
    parts_fit = list(map(tag_of, parts)) == ["ErrorModel", "Certifier", "Looks"]
    return log_fits and parts_fit and (module.certificate_ is None or tag_of(module.certificate_) == "Certificate")


@_rule("ErrorModel")
def _error_model(model: ErrorModel) -> bool:
    scaler = model.encoder.scaler if model.encoder else None
    # A kernel reads the gate's columns.
    gate_fits = not model.gate or np.isin(model.gate.support.columns, scaler.columns if scaler else []).all()
    layouts_agree = model.encoder is None or model.encoder.layout == model.layout
    return bool(gate_fits) and layouts_agree and _are_numbers(model.unsafe_error, None, least=0)


@_rule("Certifier")
def _certifier(certifier: Certifier) -> bool:
    quantiles = certifier.reference_quantiles
    return certifier.design_effect >= 1 and (quantiles is None or _are_numbers(quantiles, None, dtype=np.float32))


@_rule("Cascade")
def _cascade(cascade: Cascade) -> bool:
    names = [stage.name for stage in cascade.stages_]
    thresholds = (cascade.issued_ and cascade.issued_.thresholds) or {}
    thresholds_fit = _is(cascade.thresholds_, np.floating, len(names)) and list(thresholds) == names
    return len(names) > 0 and thresholds_fit and cascade.thresholds_.tolist() == list(thresholds.values())


@_rule("StreamConfidenceModule", "StreamDifferentialClassifier")
def _stream_estimator(estimator: StreamModule | StreamClassifier) -> bool:
    """Its `resume` has compared the arrays with those that its parameters lead to."""
    return bool(0 <= estimator.n_rows < 1 << 62)


@_rule("StreamCountLearner")
def _stream_counts(counts: StreamCountLearner) -> bool:
    return bool(counts.overall) and not any(len(tally) % 2 for tally in (counts.overall, *counts.tallies.values()))


@_rule("AdaptiveThreshold")
def _adaptive_threshold(threshold: AdaptiveThreshold) -> bool:
    fresh = type(threshold)(threshold.max_error)
    return _is(threshold.tallies, np.float64, *fresh.tallies.shape) and threshold.n_pauses in range(64)


@_rule("Calibration")
def _calibration(calibration: Calibration) -> bool:
    return calibration.scale > 0 and all(_are_numbers(each, None) for each in (calibration.slopes, calibration.offsets))


@_rule("CountLearner")
def _counts(counts: CountLearner) -> bool:
    return _is(counts.keys, np.uint64, None) and _are_numbers(counts.means, len(counts.keys) + 1, None)


@_rule("DriftSchedule")
def _schedule(schedule: DriftSchedule) -> bool:
    return 0 <= schedule.usual_error <= 1 and schedule.age >= 0 and schedule.n_rows >= 0


@_rule("GLM")
def _glm(glm: GLM) -> bool:
    return _are_numbers(glm.slopes, None) and math.isfinite(glm.intercept)


@_rule("Head")
def _head(head: Head) -> bool:
    return _are_numbers(head.knots, len(head.spline.slopes) - 1)


@_rule("SentenceEncoder")
def _sentence_encoder(encoder: SentenceEncoder) -> bool:
    from diffident.table.encoder_folder import GRAPHS

    return encoder.graph in GRAPHS and 0 < encoder.width <= _MOST_OUTPUTS


@_rule("TextHeads")
def _text_heads(heads: TextHeads) -> bool:
    width, whitening = len(heads.center), heads.prototypes.whitening
    scaling_fits = all(_are_numbers(each, width, dtype=np.float32) for each in (heads.center, heads.scale))
    members_fit = len(heads.calibrations) == len(heads.networks) + 1 and _are_numbers(
        heads.weights, len(heads.calibrations)
    )
    prototypes_fit = _are_numbers(heads.prototypes.prototypes, len(heads.prototypes.owners), width, dtype=np.float32)
    return scaling_fits and members_fit and prototypes_fit and _are_numbers(whitening, width, width, dtype=np.float32)


@_rule("Identity")
def _identity(identity: Identity) -> bool:
    return bool(identity.fingerprint or identity.probes)


@_rule("Probes")
def _probes(probes: Probes) -> bool:
    from diffident.models.probe_rows import LONGEST_TEXT
    from diffident.models.probes import MOST_PROBES

    rows, n_columns = probes.rows, math.prod(probes.rows.shape)
    sizes_fit = min(rows.shape, default=1) > 0 and (rows.container == "sparse" or n_columns <= _MOST_OUTPUTS)
    dtypes_fit = all(_PROBE_DTYPE.fullmatch(dtype) for dtype in rows.dtypes) and len(rows.dtypes) in (1, n_columns)
    outputs_fit = _are_numbers(probes.outputs, None, 4, dtype=np.float32) and 0 < len(probes.outputs) <= MOST_PROBES
    longest = max((len(text) for pool in rows.texts for text in pool), default=0)
    return sizes_fit and dtypes_fit and outputs_fit and longest <= LONGEST_TEXT


@_rule("ConfidentClassifier", "ConfidentRegressor")
def _wrapper(wrapper: ConfidentModel) -> bool:
    return (tag_of(wrapper.module_), tag_of(wrapper.identity_)) == ("ConfidenceModule", "Identity")


@_rule("LagModel")
def _lag_model(model: LagModel) -> bool:
    return tag_of(model.module) == "ConfidenceModule" and _are_numbers(model.residual_scales, None)


@_rule("Looks")
def _looks(looks: Looks) -> bool:
    return looks.count >= 0 and 0 < looks.share <= 1 and 0 < looks.left <= 1


@_rule("ReferenceProfile")
def _profile(profile: ReferenceProfile) -> bool:
    return profile.reliance is None or _are_numbers(
        profile.reliance, len(profile.bins.positions), least=0, dtype=np.floating
    )


@_rule("RowSketch")
def _sketch(sketch: RowSketch) -> bool:
    return _is(sketch.bits, np.uint8, None) and len(sketch.bits) > 0 and sketch.agreement > 0


@_rule("ScoreReader")
def _reader(reader: ScoreReader) -> bool:
    return reader.floor > 0 and reader.scale > 0 and math.isfinite(reader.if_missing)


@_rule("Terms")
def _terms(terms: Terms) -> bool:
    return _are_numbers(terms.idf, len(terms.vocabulary), least=1, dtype=np.float32)


@_rule("Vocabulary")
def _vocabulary(vocabulary: Vocabulary) -> bool:
    return _is(vocabulary.digests, np.int64, None)


def check_part(tag: str, part: object) -> None:
    if tag in RULES and not RULES[tag](part):
        raise ValueError(f"the parts of a {tag} do not fit each other")
