"""Models as a tree of JSON values beside a list of arrays, and back. Only the types listed here are ever built."""

import dataclasses
import math
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from diffident.confidence import (
    auto,
    cases,
    crossfit,
    evidence,
    learners,
    link,
    measures,
    novelty,
    scores,
    stack,
    trees,
)
from diffident.confidence.module import ConfidenceModule
from diffident.differential import calibration, network, polynomial
from diffident.differential.classifier import DifferentialClassifier
from diffident.differential.regressor import NetRegressor
from diffident.guarantee.certificate import Certificate, Plan
from diffident.models.classifier import ConfidentClassifier
from diffident.models.fingerprint import Fingerprint
from diffident.models.regressor import ConfidentRegressor
from diffident.table import encoder, scaling, text, vocabulary

ESTIMATORS = (ConfidenceModule, ConfidentClassifier, ConfidentRegressor, DifferentialClassifier, NetRegressor)
# The names of these classes and of their fields are part of the file format.
_PARTS = (
    *(encoder.Encoder, encoder.Layout, scaling.Scaler, text.Terms, text.TextEncoder, vocabulary.Vocabulary),
    *(network.Network, network.Weights, polynomial.Polynomial, calibration.Calibration),
    *(auto.Auto, cases.Answers, scores.ScoreReader, stack.Stack, stack.Head, link.Line, novelty.Novelty),
    *(evidence.AnswerRecord, evidence.Distance, evidence.ClassOpinion, evidence.LabelOpinion, evidence.ErrorPattern),
    *(evidence.Residuals, evidence.ResidualForm, evidence.Blend, evidence.Rival, crossfit.Fitted, trees.Trees),
    *(learners.Counts, learners.Net, measures.UnsavedFunction, Certificate, Plan, Fingerprint),
)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*ESTIMATORS, *_PARTS)}
_UNSAVED = {"assessment_"}  # it names classes that only a few rows had
_NUMBER_KINDS = "biuf"


class Packer:
    def __init__(self, outside: list[Any]) -> None:
        """`outside` holds the objects that stay out of the file, to be supplied when it is loaded."""
        self.outside = outside
        self.arrays: list[np.ndarray] = []

    def pack(self, value: Any) -> Any:
        if value is not None and any(value is each for each in self.outside):
            return {"type": "outside"}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) is _TYPES.get(type(value).__name__):
            return {"type": type(value).__name__, "fields": {name: self.pack(v) for name, v in _fields(value).items()}}
        if isinstance(value, FrozenEstimator):
            return {"type": "frozen", "value": self.pack(value.estimator)}
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"type": "tuple", "value": self.pack(list(value))}
        if isinstance(value, dict):
            return {"type": "dict", "value": [self.pack(list(pair)) for pair in value.items()]}
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # it has no bearing on predictions
        if hasattr(value, "__array__"):
            return self._pack_array(np.asarray(value))
        if callable(value) and not hasattr(value, "fit"):
            return self.pack(measures.UnsavedFunction(getattr(value, "__name__", "f")))
        raise ValueError(
            f"This model holds a {type(value).__name__}, which cannot be saved without saving code. "
            'A module can be saved with learner="auto", "counts" or "net".'
        )

    def _pack_array(self, array: np.ndarray) -> dict[str, Any]:
        described = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
        if array.dtype.kind not in _NUMBER_KINDS:
            items = array.astype(str) if array.dtype.kind in "MmS" else array
            return described | {"items": self.pack(items.ravel().tolist())}
        if array.size <= 4:
            return described | {"items": self.pack(array.ravel().tolist())}
        narrow, exponent = _narrowest(array.ravel())
        self.arrays.append(narrow)
        return described | {"tensor": len(self.arrays) - 1, "exponent": exponent}


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, ESTIMATORS):
        fitted = {name: item for name, item in vars(value).items() if name.endswith("_") and name[0] != "_"}
        return value.get_params(deep=False) | {name: item for name, item in fitted.items() if name not in _UNSAVED}
    names = value._fields if isinstance(value, tuple) else [field.name for field in dataclasses.fields(value)]  # type: ignore[attr-defined]
    return {name: getattr(value, name) for name in names}


def _narrowest(flat: np.ndarray) -> tuple[np.ndarray, int]:
    """The smallest type that holds every value exactly, as values times 2 ** exponent."""
    if flat.dtype.kind in "iu" and np.abs(flat.astype(float)).max() < 2**31:
        return flat.astype(np.result_type(np.min_scalar_type(flat.min()), np.min_scalar_type(flat.max()))), 0
    if flat.dtype.kind == "f" and np.isfinite(flat).all() and flat.any():
        exponent = math.ceil(math.log2(float(np.abs(flat).max()) / 127))
        scaled = np.ldexp(flat, -exponent)
        for narrow in (np.int8, np.float16):
            if np.array_equal(np.ldexp(scaled.astype(narrow).astype(flat.dtype), exponent), flat):
                return scaled.astype(narrow), exponent
    return np.ascontiguousarray(flat), 0


def unpack(tree: Any, arrays: list[np.ndarray], outside: Any) -> Any:
    if isinstance(tree, list):
        return [item if isinstance(item, str) else unpack(item, arrays, outside) for item in tree]
    if not isinstance(tree, dict):
        return tree
    kind = tree["type"]
    if kind == "outside":
        return outside
    if kind == "array":
        return _unpack_array(tree, arrays)
    if plain := {"float": float, "tuple": tuple, "dict": dict, "frozen": FrozenEstimator}.get(kind):
        return plain(unpack(tree["value"], arrays, outside))
    fields = {name: unpack(item, arrays, outside) for name, item in tree["fields"].items()}
    if _TYPES[kind] in _PARTS:
        return _TYPES[kind](**fields)
    estimator = _TYPES[kind](**{name: item for name, item in fields.items() if not name.endswith("_")})
    vars(estimator).update({name: item for name, item in fields.items() if name.endswith("_") and name[0] != "_"})
    return estimator


def _unpack_array(tree: dict[str, Any], arrays: list[np.ndarray]) -> np.ndarray:
    dtype = np.dtype(tree["dtype"])
    if "items" in tree:
        return np.array(unpack(tree["items"], [], None), dtype).reshape(tree["shape"])
    if dtype.kind not in _NUMBER_KINDS:
        raise ValueError(f"a tensor of type {dtype}")
    flat = arrays[tree["tensor"]].astype(dtype)
    return (np.ldexp(flat, tree["exponent"]) if tree["exponent"] else flat).reshape(tree["shape"])
