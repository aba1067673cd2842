"""A stream estimator as lists, tuples, arrays and plain values, which the model file holds, and back.

A tuple is always a tag and its content. Only the types listed here are ever built.
"""

import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from diffident.confidence.memory import Memory
from diffident.models.fingerprint import Fingerprint
from diffident.stream import discriminants, evidence
from diffident.stream.answers import Answers
from diffident.stream.classifier import DifferentialClassifier
from diffident.stream.course import Course
from diffident.stream.gaussians import Gaussians
from diffident.stream.learners import Counts, Nets, Note
from diffident.stream.module import ConfidenceModule
from diffident.stream.net import Net
from diffident.stream.scaling import Features
from diffident.stream.threshold import AdaptiveThreshold
from diffident.stream.waiting import Asked, Waiting
from diffident.stream.wrappers import ConfidentClassifier, ConfidentModel, ConfidentRegressor
from diffident.table.estimator import is_count

# These names, and the order of the classes' fields, are part of the file format.
_STATE: dict[type, tuple[str, ...]] = {
    DifferentialClassifier: ("n_rows", "_course", "_seed", "_classes", "_features", "_state"),
    ConfidenceModule: ("n_rows", "threshold", "_answers", "_waiting", "_learner", "_is_bounded"),
    ConfidentClassifier: (),
    ConfidentRegressor: (),
}
_PARTS = AdaptiveThreshold, Answers, Asked, Counts, Course, Features, Gaussians, Memory, Net, Nets, Note, Waiting
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*_STATE, *_PARTS)}
_TYPES |= {"Discriminants": discriminants.State, "Evidence": evidence.State}
_TAGS = {kind: tag for tag, kind in _TYPES.items()}
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict}


def outside_model(estimator: Any) -> Any:
    """The model from another library that a wrapper holds, and that stays out of the file; or None."""
    is_foreign = isinstance(estimator, ConfidentModel) and type(estimator.model) not in _STATE
    return estimator.model if is_foreign else None


def fingerprint(model: Any) -> str:
    return Fingerprint.of(model, []).digest


def take_apart(value: Any, outside: Any, keep_rows: bool) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    kind = type(value)
    if value is None or kind in (bool, int, float, str, np.ndarray):
        return value
    if value is outside:
        return "outside", None
    if kind is list:
        return [take_apart(item, outside, keep_rows) for item in value]
    if kind is bytes:
        return "bytes", value.hex()
    if kind is tuple:
        return "tuple", take_apart(list(value), outside, keep_rows)
    if kind in _MAPPINGS.values():
        return kind.__name__, take_apart([list(value), list(value.values())], outside, keep_rows)
    if kind in _STATE:
        fields = {name: getattr(value, name) for name in (*inspect.signature(kind).parameters, *_STATE[kind])}
        if _STATE[kind] and not keep_rows:
            fields |= value.state_without_rows()
        return _TAGS[kind], {name: take_apart(item, outside, keep_rows) for name, item in fields.items()}
    if kind in _TAGS:
        parts = value if isinstance(value, tuple) else [getattr(value, at.name) for at in dataclasses.fields(value)]
        return _TAGS[kind], take_apart(list(parts), outside, keep_rows)
    raise ValueError(f"This stream model holds a {kind.__name__}, which cannot be saved without code. Use pickle.")


def put_together(tree: Any, outside: Any, check_fields: Callable[[type, dict[str, Any]], None]) -> Any:
    if isinstance(tree, list):
        return [put_together(item, outside, check_fields) for item in tree]
    if isinstance(tree, np.ndarray) and not np.isfinite(tree).all():
        raise ValueError("an array is not finite")
    if not isinstance(tree, tuple):
        return tree
    tag, content = tree
    if tag == "outside":
        return outside
    if tag == "bytes":
        return bytes.fromhex(content)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](zip(*put_together(content, outside, check_fields), strict=True))
    if tag == "tuple":
        return tuple(put_together(content, outside, check_fields))
    if (kind := _TYPES[tag]) not in _STATE:
        names = kind._fields if issubclass(kind, tuple) else [at.name for at in dataclasses.fields(kind)]
        parts = put_together(content, outside, check_fields)
        fields = dict(zip(names[: len(parts)], parts, strict=True))  # those added since have defaults
        check_fields(kind, fields)
        return kind(**fields)
    fields = {name: put_together(item, outside, check_fields) for name, item in content.items()}
    state = {name: fields.pop(name) for name in _STATE[kind]}
    if not is_count(state.get("n_rows", 0), 0) or state.get("n_rows", 0) >= 1 << 62:
        raise ValueError("its count of rows is wrong")
    estimator = kind(**fields)
    if any(type(part) is not type(getattr(estimator, name)) for name, part in state.items()):
        raise ValueError("its parts do not fit its parameters")
    if state:
        estimator.resume(state)
    return estimator
