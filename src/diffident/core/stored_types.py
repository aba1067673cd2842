"""Every type that a model file can hold, with its tag and its fields. No other type is ever built from a file.

A field is written `stored_name=attribute`, or once where the two are the same. Tags and stored names are the file
format: to change one, raise `packing.FORMAT` and add a migration. Class paths and attributes follow the code: after a
rename, change them here, and files stay as they were.
"""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Collection
from typing import Any


def _attributes_by_name(declared: str) -> dict[str, str]:
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in declared.split()}


class StoredType:
    def __init__(self, path: str, arguments: str, state: str = "", unsaved: str = "") -> None:
        """`arguments` go to the constructor. An estimator's `state` is set afterwards, and `unsaved` is left out."""
        self.path = f"diffident.{path}"
        self.arguments, self.state = _attributes_by_name(arguments), _attributes_by_name(state)
        self.unsaved = set(unsaved.split())

    @functools.cached_property
    def cls(self) -> Any:
        """Imported only for a file that needs it."""
        module, _, name = self.path.rpartition(".")
        return getattr(importlib.import_module(module), name)

    @functools.cached_property
    def parameters(self) -> list[str]:
        """What the class really takes, or for a dataclass holds."""
        if dataclasses.is_dataclass(self.cls):
            return [field.name for field in dataclasses.fields(self.cls)]
        return list(inspect.signature(self.cls).parameters)


_COLUMNS = "n_features_in_ feature_names_in_"
_RUNNING = "random_state n_jobs verbose"
_NETWORK = f"size_path_ {_COLUMNS} discriminator_ size_ regularization_ encoder_ network_ calibration_"
_WRAPPER = f"module max_error confidence_level cv holdout by bound group_column time_column max_bytes {_RUNNING}"
_PAIR = f"{_COLUMNS} estimator_ module_ fingerprint_"
ABSENT_IF_NULL = {"feature_names_in_", "target_"}  # stored names of state that a fitted estimator may lack

ESTIMATORS = {
    "Cascade": StoredType(
        "models.cascade.Cascade",
        f"stages max_error confidence_level costs module holdout group_column time_column {_RUNNING}",
        f"{_COLUMNS} stages_ is_unlabelled_ looks_ thresholds_ certificate_=issued_ cost_",
    ),
    "ConfidenceModule": StoredType(
        "confidence.module.ConfidenceModule",
        f"error per_output tolerance learner rows_are_new column_kinds {_RUNNING}",
        f"{_COLUMNS} layout_ encoder_ novelty_ learner_ is_probability_ gate_ mean_error_ unsafe_error_ "
        "risk_coverage_=plan_ reference_quantiles_=reference_ design_effect_=inflation_ looks_ related_ sketch_ "
        "interval_model_=ranges_ certificate_ log_columns_ lag_model_=memory_ reference_profile_=baseline_ target_",
    ),
    # The assessment names classes that only a few rows had.
    "ConfidentClassifier": StoredType(
        "models.classifier.ConfidentClassifier", f"estimator {_WRAPPER}", _PAIR, unsaved="assessment_"
    ),
    "ConfidentRegressor": StoredType(
        "models.regressor.ConfidentRegressor", f"estimator tolerance {_WRAPPER}", _PAIR, unsaved="assessment_"
    ),
    "DifferentialClassifier": StoredType(
        "differential.classifier.DifferentialClassifier",
        f"discriminator size objective cost_matrix class_weight epochs max_parameters column_kinds {_RUNNING}",
        f"{_NETWORK} classes_ n_rows_seen_",
    ),
    "NetRegressor": StoredType(
        "differential.regressor.NetRegressor",
        f"discriminator size epochs max_parameters column_kinds {_RUNNING}",
        f"target_center_ target_scale_ {_NETWORK}",
    ),
}

PARTS = {
    "AnswerRecord": StoredType("confidence.evidence.AnswerRecord", "log_rates"),
    "Bins": StoredType("monitor.bins.Bins", "positions=places n_cuts cuts texts"),
    "Blend": StoredType("confidence.evidence.Blend", "parts weights"),
    "Calibration": StoredType("differential.calibration.Calibration", "scale slopes offsets"),
    "Certificate": StoredType(
        "guarantee.certificate.Certificate",
        "threshold coverage max_error confidence_level n_rows n_accepted n_errors n_independent reason bound by "
        "thresholds counts group_cap has_copies run_length",
    ),
    "ClassDistance": StoredType(
        "confidence.class_distance.ClassDistance", "columns projection starts means triangles limit"
    ),
    "ClassOpinion": StoredType("confidence.evidence.ClassOpinion", "fitted"),
    "Conformal": StoredType("guarantee.intervals.Conformal", "coverages quantiles=reaches"),
    "CountLearner": StoredType("confidence.learners.CountLearner", "keys means zone"),
    "Distance": StoredType("confidence.evidence.Distance", ""),
    "Encoder": StoredType(
        "table.encoder.Encoder", "layout scaler day_first categories texts sparse_scales zones widths tags"
    ),
    "ErrorPattern": StoredType("confidence.evidence.ErrorPattern", "fitted"),
    "Fingerprint": StoredType("models.fingerprint.Fingerprint", "digest volatile"),
    "FittedModel": StoredType("confidence.crossfit.FittedModel", "model calibration"),
    "GLM": StoredType("confidence.glm.GLM", "slopes intercept"),
    "Gate": StoredType("confidence.gate.Gate", "support class_distance"),
    "Head": StoredType("confidence.stack.Head", "glm=line knots spline=bend factor"),
    "IntervalModel": StoredType("confidence.intervals.IntervalModel", "typical large conformal bounds"),
    "LabelOpinion": StoredType("confidence.evidence.LabelOpinion", "fitted per_output"),
    "LagModel": StoredType(
        "confidence.lag_model.LagModel",
        "n_lags label_delay longest_silence output_schema=answers error_scale=error_unit "
        "residual_scales=residual_units module",
    ),
    "Layout": StoredType("table.encoder.Layout", "names kinds n_columns by_name"),
    "Looks": StoredType("guarantee.looks.Looks", "count share left checksum"),
    "NetLearner": StoredType("confidence.learners.NetLearner", "network objective factors"),
    "Network": StoredType("differential.network.Network", "kind weights used knots polynomial"),
    "NoiseMap": StoredType("monitor.choosing.NoiseMap", "offset effects regions usual span"),
    "Novelty": StoredType("confidence.novelty.Novelty", "columns centers lowest highest limits"),
    "OutputSchema": StoredType(
        "confidence.predictions.OutputSchema", "kind n_outputs n_scores classes encoder score_names watches_order"
    ),
    "Polynomial": StoredType("differential.polynomial.Polynomial", "degrees shifts norms n_others"),
    "ReferenceProfile": StoredType(
        "monitor.reference_profile.ReferenceProfile",
        "bins=cells output_bins=answer_cells output_kind=answer_kind n_rows counts effective_errors=worth dispersion "
        "uncertainty=unsureness uncertainty_spread=unsureness_spread uncertainty_effects=unsureness_effects "
        "bias=miss bias_effects=miss_effects noise reliance",
    ),
    "ResidualForm": StoredType("confidence.evidence.ResidualForm", "scales spread_scales power tolerance per_output"),
    "Residuals": StoredType("confidence.evidence.Residuals", "mean rival log_spread form"),
    "RiskCoverageCurve": StoredType("guarantee.sequence.RiskCoverageCurve", "coverage risk"),
    "Rival": StoredType("confidence.evidence.Rival", "fitted center scale weights"),
    "RowSketch": StoredType("table.sketch.RowSketch", "bits agreement chance"),
    "Scaler": StoredType("table.scaling.Scaler", "columns centers scales gaps n_many_valued"),
    "ScoreReader": StoredType(
        "confidence.scores.ScoreReader", "is_probability floor center scale if_missing per_output"
    ),
    "Stack": StoredType("confidence.stack.Stack", "pool heads is_probability"),
    "StackedLearner": StoredType(
        "confidence.stacked_learner.StackedLearner",
        "output_schema=answers score_reader names evidence stack scales=units second_opinion",
    ),
    "Stage": StoredType("models.stages.Stage", "name predictor module fingerprint"),
    "Support": StoredType("confidence.support.Support", "columns limits categories texts blank"),
    "Terms": StoredType("table.text.Terms", "vocabulary idf n_buckets"),
    "TextEncoder": StoredType("table.text.TextEncoder", "phrases pieces"),
    "Trees": StoredType("confidence.trees.Trees", "sparse_columns n_outputs roots tree_outputs columns values jumps"),
    "UnsavedFunction": StoredType("confidence.measures.UnsavedFunction", "name"),
    "Vocabulary": StoredType("table.vocabulary.Vocabulary", "texts digests"),
    "Weights": StoredType("differential.forward.Weights", "curves dense bias output output_bias sparse"),
}

STREAM_ESTIMATORS = {
    "StreamConfidenceModule": StoredType(
        "stream.module.ConfidenceModule",
        "error per_output tolerance learner memory clock max_error forgetting max_inputs max_waiting seed",
        "n_rows threshold output_schema=_answers pending=_waiting learner_state=_learner is_bounded=_is_bounded",
        unsaved="_measure",
    ),
    "StreamConfidentClassifier": StoredType("stream.wrappers.ConfidentClassifier", "model max_error module"),
    "StreamConfidentRegressor": StoredType("stream.wrappers.ConfidentRegressor", "model tolerance max_error module"),
    "StreamDifferentialClassifier": StoredType(
        "stream.classifier.DifferentialClassifier",
        "seed size objective",
        "n_rows schedule=_course drawn_seed=_seed classes=_classes features=_features state=_state",
        unsaved="_latest _held",
    ),
}

STREAM_PARTS = {
    "AdaptiveThreshold": StoredType(
        "stream.threshold.AdaptiveThreshold",
        "max_error threshold n_labelled n_accepted n_errors debt limit n_pauses pause_left tallies",
    ),
    "DiscriminantState": StoredType("stream.discriminants.State", "statistics linear linear_squares net gaussians mix"),
    "DriftSchedule": StoredType("stream.drift_schedule.DriftSchedule", "age recent_error usual_error n_rows"),
    "EvidenceState": StoredType(
        "stream.evidence.State",
        "statistics output_statistics=said_statistics present past memory weights error_tallies residual_tallies",
    ),
    "FeatureCache": StoredType("stream.learners.FeatureCache", "numbers output=said time"),
    "FeatureIndex": StoredType("stream.scaling.Features", "positions=lines n_positions=n_lines n_secret"),
    "Gaussians": StoredType("stream.gaussians.Gaussians", "centers forms tallies"),
    "LagState": StoredType("confidence.memory.Memory", "inputs feedback codes times"),
    "PendingRow": StoredType(
        "stream.pending.PendingRow", "key prediction scores expected cache=note is_accepted n_labels"
    ),
    "PendingRows": StoredType(
        "stream.pending.PendingRows", "max_rows=most latest rows n_labels n_asked_since_label is_late is_behind"
    ),
    "StreamCountLearner": StoredType(
        "stream.learners.Counts", "is_probability decay=kept max_inputs=most_inputs overall tallies secret_keys"
    ),
    "StreamNet": StoredType("stream.net.Net", "first squares head"),
    "StreamNetLearner": StoredType("stream.learners.Nets", "is_probability is_blind seed state features n_rows"),
    "StreamOutputSchema": StoredType(
        "stream.answers.StreamOutputSchema", "has_classes is_keyed codes outputs are_probabilities n_rows n_unlike"
    ),
}

STORED_TYPES = ESTIMATORS | PARTS | STREAM_ESTIMATORS | STREAM_PARTS
_TAGS = {stored.path: tag for tag, stored in STORED_TYPES.items()}


def tag_of(value: object) -> str | None:
    """The tag under which `value` is stored, if its very type is one of ours."""
    return _TAGS.get(f"{type(value).__module__}.{type(value).__qualname__}")


def fields_of(value: object, tag: str) -> dict[str, Any]:
    """By stored name. An object that does not match its declaration is refused, since its file would have a gap."""
    stored = STORED_TYPES[tag]
    _check_declared(stored, stored.parameters, stored.arguments.values())
    fields = {name: getattr(value, attribute) for name, attribute in stored.arguments.items()}
    if tag in ESTIMATORS:
        present = {name for name in vars(value) if name.endswith("_") and name[0] != "_"} - stored.unsaved
    elif tag in STREAM_ESTIMATORS:
        present = vars(value).keys() - stored.parameters - stored.unsaved
    else:
        return fields
    if not present:  # it is unfitted, or has no state of its own
        return fields
    optional = {attribute for name, attribute in stored.state.items() if name in ABSENT_IF_NULL}
    _check_declared(stored, present | optional, stored.state.values())
    return fields | {name: vars(value).get(attribute) for name, attribute in stored.state.items()}


def _check_declared(stored: StoredType, present: Collection[str], declared: Collection[str]) -> None:
    if differing := set(present) ^ set(declared):
        raise ValueError(
            f"This {stored.path} cannot be saved: it differs from its declaration in {__name__} by "
            f"{', '.join(sorted(differing))}. Remove attributes that you added, or fit it again."
        )
