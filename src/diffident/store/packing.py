"""Models as a tree of JSON values beside a list of arrays, and back. Only the types listed here are ever built."""

import dataclasses
import importlib
import math
import re
from typing import Any

import numpy as np

from diffident.store.soundness import check_fields, check_part

# By module, which is imported only for a file that needs it.
# The names of these classes and of their fields are part of the file format; their modules are not.
_ESTIMATORS = {
    "confidence.module": "ConfidenceModule",
    "differential.classifier": "DifferentialClassifier",
    "differential.regressor": "NetRegressor",
    "models.cascade": "Cascade",
    "models.classifier": "ConfidentClassifier",
    "models.regressor": "ConfidentRegressor",
}
_PARTS = {
    "confidence.auto": "Auto",
    "confidence.cases": "Answers",
    "confidence.crossfit": "Fitted",
    "confidence.evidence": "AnswerRecord Blend ClassOpinion Distance ErrorPattern LabelOpinion ResidualForm "
    "Residuals Rival",
    "confidence.learners": "Counts Net",
    "confidence.link": "Line",
    "confidence.measures": "UnsavedFunction",
    "confidence.novelty": "Novelty",
    "confidence.ranges": "Ranges",
    "confidence.scores": "ScoreReader",
    "confidence.stack": "Head Stack",
    "confidence.trees": "Trees",
    "differential.calibration": "Calibration",
    "differential.network": "Network Weights",
    "differential.polynomial": "Polynomial",
    "guarantee.certificate": "Certificate",
    "guarantee.intervals": "Conformal",
    "guarantee.sequence": "Plan",
    "models.fingerprint": "Fingerprint",
    "models.stages": "Stage",
    "table.encoder": "Encoder Layout",
    "table.scaling": "Scaler",
    "table.text": "Terms TextEncoder",
    "table.vocabulary": "Vocabulary",
}
ESTIMATORS = tuple(name for names in _ESTIMATORS.values() for name in names.split())
_HOMES = {
    name: f"diffident.{home}" for home, names in [*_ESTIMATORS.items(), *_PARTS.items()] for name in names.split()
}

_UNSAVED = {"assessment_"}  # it names classes that only a few rows had
_NUMBER_KINDS = "biuf"
_DTYPE = re.compile(r"[<>|]([biuf][1248]|O|[US]\d{1,8}|[Mm]8\[\w{1,2}\])")
_MOST_ITEM_BYTES = 200_000_000  # of arrays written out in the header, where text is padded to the longest
_FEWEST_TEXTS = 16  # longer lists of strings become a tensor
_BETWEEN_TEXTS = b"\xff"  # never part of UTF-8


def stored_name(value: Any) -> str | None:
    """The name under which the type of `value` is stored, if it is one of ours."""
    kind = type(value)
    return kind.__name__ if _HOMES.get(kind.__name__) == kind.__module__ else None


def _stored_type(name: str) -> Any:
    return getattr(importlib.import_module(_HOMES[name]), name)


class Packer:
    def __init__(self, outside: list[tuple[str | None, Any]]) -> None:
        """`outside` holds the objects that stay out of the file, each with its stage if it is in a cascade."""
        self.outside = outside
        self.arrays: list[np.ndarray] = []

    def pack(self, value: Any) -> Any:
        from sklearn.frozen import FrozenEstimator

        for stage, kept_out in self.outside:
            if value is kept_out:
                return {"type": "outside"} | ({} if stage is None else {"stage": stage})
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if name := stored_name(value):
            return {"type": name, "fields": {field: self.pack(item) for field, item in _fields(value).items()}}
        if isinstance(value, FrozenEstimator):
            return {"type": "frozen", "value": self.pack(value.estimator)}
        if isinstance(value, list):
            if len(value) >= _FEWEST_TEXTS and all(isinstance(item, str) for item in value):
                content = _BETWEEN_TEXTS.join(item.encode(errors="surrogatepass") for item in value)
                return {"type": "texts", "tensor": self._add(np.frombuffer(content, np.uint8))}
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
            return self.pack(_stored_type("UnsavedFunction")(getattr(value, "__name__", "f")))
        raise ValueError(
            f"This model holds a {type(value).__name__}, which cannot be saved without saving code. "
            'A module can be saved with learner="auto", "counts" or "net".'
        )

    def _add(self, tensor: np.ndarray) -> int:
        self.arrays.append(tensor)
        return len(self.arrays) - 1

    def _pack_array(self, array: np.ndarray) -> dict[str, Any]:
        array = array.astype(object) if array.dtype.kind == "T" else array
        described = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
        if not _DTYPE.fullmatch(array.dtype.str):
            raise ValueError(f"This model holds an array of {array.dtype}, which cannot be saved.")
        if array.dtype.kind not in _NUMBER_KINDS:
            items = array.astype({"M": np.int64, "m": np.int64, "S": str}.get(array.dtype.kind, array.dtype))
            return described | {"items": self.pack(items.ravel().tolist())}
        if array.size <= 4:
            return described | {"items": self.pack(array.ravel().tolist())}
        narrow, exponent = narrowest(array.ravel())
        return described | {"tensor": self._add(narrow), "exponent": exponent}


def _fields(value: Any) -> dict[str, Any]:
    if stored_name(value) in ESTIMATORS:
        fitted = {name: item for name, item in vars(value).items() if name.endswith("_") and name[0] != "_"}
        return value.get_params(deep=False) | {name: item for name, item in fitted.items() if name not in _UNSAVED}
    names = value._fields if isinstance(value, tuple) else [field.name for field in dataclasses.fields(value)]  # type: ignore[attr-defined]
    return {name: getattr(value, name) for name in names}


def narrowest(flat: np.ndarray) -> tuple[np.ndarray, int]:
    """The smallest type that holds every value exactly, as values times 2 ** exponent."""
    if flat.dtype.kind in "iu" and np.abs(flat.astype(float)).max() < 2**31:
        return flat.astype(np.result_type(np.min_scalar_type(flat.min()), np.min_scalar_type(flat.max()))), 0
    if flat.dtype.kind == "f" and np.isfinite(flat).all() and flat.any():
        exponent = math.ceil(math.log2(float(np.abs(flat).max())) - math.log2(127) - 1e-12)
        scaled = np.ldexp(flat, -exponent)
        for narrow in (np.int8, np.float16):
            if np.array_equal(np.ldexp(scaled.astype(narrow).astype(flat.dtype), exponent), flat):
                return scaled.astype(narrow), exponent
    return np.ascontiguousarray(flat), 0


class Unpacker:
    """The tree may be anything: whatever it says, no more is allocated than a few times the size of the file."""

    def __init__(self, arrays: list[np.ndarray], outside: dict[str | None, Any]) -> None:
        self.outside = outside
        self._unused = dict(enumerate(arrays))
        self._room = _MOST_ITEM_BYTES

    def unpack(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.unpack(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        kind = tree["type"]
        if kind == "outside":
            return self.outside[tree.get("stage")]
        if kind == "array":
            return self._unpack_array(tree)
        if kind == "texts":
            content = self._unused.pop(tree["tensor"]).tobytes()
            return [item.decode(errors="surrogatepass") for item in content.split(_BETWEEN_TEXTS)]
        if kind == "frozen":
            from sklearn.frozen import FrozenEstimator

            return FrozenEstimator(self.unpack(tree["value"]))
        if plain := {"float": float, "tuple": tuple, "dict": dict}.get(kind):
            return plain(self.unpack(tree["value"]))
        build, fields = _stored_type(kind), {name: self.unpack(item) for name, item in tree["fields"].items()}
        if kind in ESTIMATORS:
            built = build(**{name: item for name, item in fields.items() if not name.endswith("_")})
            fitted = {name: item for name, item in fields.items() if name.endswith("_") and name[0] != "_"}
            if not fitted:  # a parameter of another estimator
                return built
            vars(built).update(fitted)
        else:
            check_fields(build, fields)
            built = build(**fields)
        check_part(built)
        return built

    def _unpack_array(self, tree: dict[str, Any]) -> np.ndarray:
        if not _DTYPE.fullmatch(tree["dtype"]):
            raise ValueError(f"an array of {tree['dtype']!r:.40}")
        dtype = np.dtype(tree["dtype"]).newbyteorder("=")
        if "items" in tree:
            items = self.unpack(tree["items"])
            self._room -= len(items) * dtype.itemsize
            if self._room < 0 or not dtype.itemsize:
                raise ValueError("arrays of text that are too large")
            return np.fromiter(items, dtype, len(items)).reshape(tree["shape"])
        if dtype.kind not in _NUMBER_KINDS:
            raise ValueError(f"a tensor of {dtype}")
        flat = self._unused.pop(tree["tensor"]).astype(dtype)
        return (np.ldexp(flat, tree["exponent"]) if tree["exponent"] else flat).reshape(tree["shape"])
