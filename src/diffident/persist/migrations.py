"""Bringing the tree of an older file to the present format.

Every name here is a name in files, and none is a name in the code: renaming a class or an attribute leaves this alone.
"""

import itertools

type Fields = dict[str, object]

# Format 1 named a batch type after its class. Those that are not here kept their names, as did the other fields.
_TAGS = {
    "Answers": "OutputSchema",
    "Auto": "StackedLearner",
    "Baseline": "ReferenceProfile",
    "Cells": "Bins",
    "Counts": "CountLearner",
    "Fitted": "FittedModel",
    "Line": "GLM",
    "Net": "NetLearner",
    "Plan": "RiskCoverageCurve",
    "Ranges": "IntervalModel",
    "Recollection": "LagModel",
}
_FIELDS = {
    "Bins": {"places": "positions"},
    "Cascade": {"issued_": "certificate_"},
    "ConfidenceModule": {
        "ranges_": "interval_model_",
        "memory_": "lag_model_",
        "baseline_": "reference_profile_",
    },
    "ConfidentClassifier": {"fingerprint_": "identity_"},
    "ConfidentRegressor": {"fingerprint_": "identity_"},
    "Conformal": {"reaches": "quantiles"},
    "Head": {"line": "glm", "bend": "spline"},
    "LagModel": {"answers": "output_schema", "error_unit": "error_scale", "residual_units": "residual_scales"},
    "ReferenceProfile": {
        "cells": "bins",
        "answer_cells": "output_bins",
        "answer_kind": "output_kind",
        "worth": "effective_errors",
        "unsureness": "uncertainty",
        "unsureness_spread": "uncertainty_spread",
        "unsureness_effects": "uncertainty_effects",
        "miss": "bias",
        "miss_effects": "bias_effects",
    },
    "Stage": {"fingerprint": "identity"},
    "StackedLearner": {"answers": "output_schema", "units": "scales"},
    "StreamConfidenceModule": {
        "_answers": "output_schema",
        "_waiting": "pending",
        "_learner": "learner_state",
        "_is_bounded": "is_bounded",
    },
    "StreamDifferentialClassifier": {
        "_course": "schedule",
        "_seed": "drawn_seed",
        "_classes": "classes",
        "_features": "features",
        "_state": "state",
    },
}
# It stored a stream's parts by position. For each: the tag of format 2, then its names for those positions.
_STREAM_PARTS = {
    "AdaptiveThreshold": "AdaptiveThreshold max_error threshold n_labelled n_accepted n_errors debt limit n_pauses "
    "pause_left tallies",
    "Answers": "StreamOutputSchema has_classes is_keyed codes outputs are_probabilities",
    "Asked": "PendingRow key prediction scores expected cache is_accepted n_labels",
    "Counts": "StreamCountLearner is_probability decay max_inputs overall tallies",
    "Course": "DriftSchedule age recent_error usual_error n_rows",
    "Discriminants": "DiscriminantState statistics linear linear_squares net gaussians mix",
    "Evidence": "EvidenceState statistics output_statistics present past memory weights error_tallies residual_tallies",
    "Features": "FeatureIndex positions n_positions",
    "Gaussians": "Gaussians centers forms tallies",
    "Memory": "LagState inputs feedback codes times",
    "Net": "StreamNet first squares head",
    "Nets": "StreamNetLearner is_probability is_blind seed state features n_rows",
    "Note": "FeatureCache numbers output time",
    "Waiting": "PendingRows max_rows latest rows n_labels n_asked_since_label is_late is_behind",
}
_STREAM_VALUES = {"bytes": "bytes", "dict": "dict", "OrderedDict": "ordered_dict", "tuple": "tuple"}

_EMPTY = {"type": "dict", "value": [[], []]}
_NO_LOOKS = {"type": "Looks", "fields": {"count": 0, "share": 1.0, "left": 1.0, "checksum": -1}}
_ONE_LOOK = {"type": "Looks", "fields": {"count": 1, "share": 0.8, "left": 0.2, "checksum": -1}}
# The fields that format 1 lacked, with the values under which a model behaves as it did.
_ADDED: dict[str, Fields] = {
    "Certificate": {"group_cap": None, "has_copies": False, "run_length": 1.0}
    | {"further_promises": [], "changes_answers": False, "per_output": False, "per_stage": False},
    "Cascade": dict.fromkeys(["min_precision", "max_missed", "max_handoff"]),
    "Certifier": {"class_plans": None},
    "ConfidenceModule": {"rows_are_new": False, "text_encoder": None},
    "ConfidentClassifier": dict.fromkeys(["text_encoder", "min_precision", "max_missed", "max_handoff"]),
    "ConfidentRegressor": {"text_encoder": None, "max_handoff": None},
    "CountLearner": {"zone": ""},
    "DifferentialClassifier": {"max_trees": None, "text_encoder": None},
    "FeatureIndex": {"n_secret": _EMPTY},
    "Fingerprint": {"asks_libraries": False},
    "IntervalModel": {"bounds": None},
    "NetRegressor": {"max_trees": None, "text_encoder": None},
    "OutputSchema": {"score_names": [], "watches_order": False},
    "ReferenceProfile": {"reliance": None},
    "StreamCountLearner": {"secret_keys": _EMPTY},
    "StreamOutputSchema": {"n_rows": _EMPTY, "n_unlike": -1},
    "Terms": {"n_buckets": 0},
}


def _added_state(tag: str, fields: Fields) -> Fields:
    """For a fitted estimator. Modules gain no gate and no sketch, which only their training rows could give."""
    added: Fields = {"feature_names_in_": None}
    if tag == "Cascade":
        added["looks_"] = _ONE_LOOK
        if isinstance(certificate := fields["certificate_"], dict):
            certificate["fields"]["per_stage"] = True
    elif tag == "DifferentialClassifier":
        added |= {"text_heads_": None, "pool_": None}
    elif tag == "NetRegressor":
        added["pool_"] = None
    elif tag == "ConfidenceModule":
        added |= dict.fromkeys(["sketch_", "related_", "target_", "set_model_"]) | {"weak_spots_": []}
        added |= {"looks_": _NO_LOOKS if fields["certificate_"] is None else _ONE_LOOK}
    return added


def _items(tree: object) -> list[object]:
    if not isinstance(tree, list):
        raise TypeError("a list is due")
    return tree


def _with_column_encoders(fields: Fields) -> Fields:
    """An Encoder had a list for each kind of column."""
    columns = [
        *(_object("CategoryEncoder", {"vocabulary": each}) for each in _items(fields["categories"])),
        *(_object("DateEncoder", {"day_first": each, "zone": None}) for each in _items(fields["day_first"])),
        *_items(fields["texts"]),
    ]
    kept = {name: fields[name] for name in ("layout", "scaler")}
    return kept | {"column_encoders": columns, "sparse_scales": fields["sparse_scales"]}


def _with_module_parts(fields: Fields) -> Fields:
    """A fitted module held these fields itself, one after another."""
    names = "layout encoder novelty learner is_probability mean_error unsafe_error"
    errors = {name: fields.pop(f"{name}_") for name in names.split()} | {"gate": None}
    plan = {"risk_coverage": fields.pop("plan_"), "reference_quantiles": None, "design_effect": 1.0}
    if isinstance(log := fields["log_columns_"], dict):
        log["value"] = [[*log["value"][0], "has_verdicts"], [*log["value"][1], False]]
    before = dict(itertools.takewhile(lambda field: field[0] != "ranges_", fields.items()))
    return before | {"error_model_": _object("ErrorModel", errors), "certifier_": _object("Certifier", plan)} | fields


def _object(tag: str, fields: Fields) -> Fields:
    """The fields keep their order, which is that of their arrays in the tensors."""
    fields = {_FIELDS.get(tag, {}).get(name, name): item for name, item in fields.items()}
    added = _ADDED.get(tag, {}) | (_added_state(tag, fields) if "n_features_in_" in fields else {})
    return {"type": tag, "fields": fields | {name: item for name, item in added.items() if name not in fields}}


def _batch_from_format_1(tree: object) -> object:
    if isinstance(tree, list):
        return [_batch_from_format_1(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "fields" in tree:
        kind: str = tree["type"]
        fields = {name: _batch_from_format_1(item) for name, item in tree["fields"].items()}
        if kind == "Encoder":
            fields = _with_column_encoders(fields)
        elif "learner_" in fields:
            fields = _with_module_parts(fields)
        elif kind == "Fingerprint":
            return _object("Identity", {"fingerprint": _object(kind, fields), "probes": None, "classes": None})
        return _object(_TAGS.get(kind, kind), fields)
    tree = {key: _batch_from_format_1(item) for key, item in tree.items()}
    if tree["type"] == "dict":  # it was a list of pairs
        pairs = list(map(_items, _items(tree["value"])))
        tree["value"] = [[key for key, _ in pairs], [item for _, item in pairs]]
    return tree


def _stream_from_format_1(tree: object) -> object:
    """All but lists, arrays and single values was a tuple of a name and its content."""
    if isinstance(tree, list):
        return [_stream_from_format_1(item) for item in tree]
    if not isinstance(tree, dict) or tree["type"] != "tuple":
        return tree
    name, content = tree["value"]
    if name == "outside":
        return {"type": "outside"}
    if name in _STREAM_VALUES:
        return {"type": _STREAM_VALUES[name], "value": _stream_from_format_1(content)}
    if name in _STREAM_PARTS:
        tag, *names = _STREAM_PARTS[name].split()
        return _object(tag, dict(zip(names, map(_stream_from_format_1, content), strict=True)))
    return _object(f"Stream{name}", {field: _stream_from_format_1(item) for field, item in content["value"]})


def migrated(tree: object, version: int) -> object:
    if version < 2:
        tree = _stream_from_format_1(tree) if isinstance(tree, list) else _batch_from_format_1(tree)
    return tree
