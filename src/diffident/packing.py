"""A model as the bytes of its file: a tree of JSON values beside a few flat tensors, in safetensors.

It is here, and not in `store`, because fitting to `max_bytes` measures the file.
"""

import dataclasses
import hashlib
import importlib
import json
import math
import re
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors.numpy
from sklearn.frozen import FrozenEstimator

from diffident import __version__

FORMAT = 2
KEY, TREE = "diffident", "tree"
MAX_HEADER_BYTES = 50_000_000  # also of the tree
MOST_DEFLATED_BYTES = 1_000_000  # a larger tree is stored as it is, so that a small file cannot swell

# The only types that are ever built, by module, which is imported only for a file that needs it.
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
    "confidence.class_distance": "ClassDistance",
    "confidence.crossfit": "Fitted",
    "confidence.evidence": "AnswerRecord Blend ClassOpinion Distance ErrorPattern LabelOpinion ResidualForm "
    "Residuals Rival",
    "confidence.gate": "Gate",
    "confidence.learners": "Counts Net",
    "confidence.link": "Line",
    "confidence.measures": "UnsavedFunction",
    "confidence.memory_in_order": "Recollection",
    "confidence.novelty": "Novelty",
    "confidence.ranges": "Ranges",
    "confidence.scores": "ScoreReader",
    "confidence.stack": "Head Stack",
    "confidence.support": "Support",
    "confidence.trees": "Trees",
    "differential.calibration": "Calibration",
    "differential.forward": "Weights",
    "differential.network": "Network",
    "differential.polynomial": "Polynomial",
    "guarantee.certificate": "Certificate",
    "guarantee.intervals": "Conformal",
    "guarantee.looks": "Looks",
    "guarantee.sequence": "Plan",
    "insight.baseline": "Baseline",
    "insight.cells": "Cells",
    "insight.choosing": "NoiseMap",
    "models.fingerprint": "Fingerprint",
    "models.stages": "Stage",
    "table.encoder": "Encoder Layout",
    "table.scaling": "Scaler",
    "table.sketch": "RowSketch",
    "table.text": "Terms TextEncoder",
    "table.vocabulary": "Vocabulary",
}
ESTIMATORS = tuple(name for names in _ESTIMATORS.values() for name in names.split())
_HOMES = {
    name: f"diffident.{home}" for home, names in [*_ESTIMATORS.items(), *_PARTS.items()] for name in names.split()
}

_UNSAVED = {"assessment_"}  # it names classes that only a few rows had
NUMBER_KINDS = "biuf"
DTYPE = re.compile(r"[<>|]([biuf][1248]|O|[US]\d{1,8}|[Mm]8\[\w{1,2}\])")
SHARED, MOST_SHARES = ("Encoder", "Layout"), 100  # an object of these types is stored once, however many parts use it
BETWEEN_TEXTS = b"\xff"  # never part of UTF-8


def stored_name(value: Any) -> str | None:
    """The name under which the type of `value` is stored, if it is one of ours."""
    kind = type(value)
    return kind.__name__ if _HOMES.get(kind.__name__) == kind.__module__ else None


def stored_type(name: str) -> Any:
    return getattr(importlib.import_module(_HOMES[name]), name)


class Packer:
    def __init__(self, outside: list[tuple[str | None, Any]]) -> None:
        """`outside` holds the objects that stay out of the file, each with its stage if it is in a cascade."""
        self.outside = outside
        self._pieces: dict[str, list[np.ndarray]] = {}  # by type, in the order in which the tree takes them
        self._shared: list[Any] = []
        self._n_shares = 0

    def pack(self, value: Any) -> Any:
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
            return self._pack_part(name, value)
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
            return self.pack(stored_type("UnsavedFunction")(getattr(value, "__name__", "f")))
        raise ValueError(
            f"This model holds a {type(value).__name__}, which cannot be saved without saving code. "
            'A module can be saved with learner="auto", "counts" or "net".'
        )

    def _pack_part(self, name: str, part: Any) -> dict[str, Any]:
        for number, earlier in enumerate(self._shared if self._n_shares < MOST_SHARES else ()):
            if part is earlier:
                self._n_shares += 1
                return {"type": "same", "as": number}
        fields = {
            field: self._pack_texts(item) if (name, field) == ("Vocabulary", "texts") and item else self.pack(item)
            for field, item in _fields(part).items()
        }
        if name in SHARED:
            self._shared.append(part)
        return {"type": name, "fields": fields}

    def _pack_texts(self, texts: list[str]) -> dict[str, Any]:
        """Words from users' rows stay plain, so that a search of the file shows which ones it holds."""
        content = BETWEEN_TEXTS.join(text.encode(errors="surrogatepass") for text in texts)
        return {"type": "texts", "tensor": self._add(np.frombuffer(content, np.uint8)), "size": len(content)}

    def _add(self, values: np.ndarray) -> str:
        name = values.dtype.str[1:]
        self._pieces.setdefault(name, []).append(values)
        return name

    def to_bytes(self, value: Any, needs: Any = None) -> bytes:
        tree = self.pack(value)
        return seal(needs, tree, {name: np.concatenate(pieces) for name, pieces in self._pieces.items()})

    def _pack_array(self, array: np.ndarray) -> dict[str, Any]:
        array = array.astype(object) if array.dtype.kind == "T" else array
        described = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
        if not DTYPE.fullmatch(array.dtype.str):
            raise ValueError(f"This model holds an array of {array.dtype}, which cannot be saved.")
        if array.dtype.kind not in NUMBER_KINDS:
            items = array.astype({"M": np.int64, "m": np.int64, "S": str}.get(array.dtype.kind, array.dtype))
            return described | {"items": self.pack(items.ravel().tolist())}
        if array.size <= (4 if array.dtype.kind == "f" else 16):
            return described | {"items": self.pack(array.ravel().tolist())}
        narrow, exponent = narrowest(array.ravel())
        return described | {"tensor": self._add(narrow)} | ({"exponent": exponent} if exponent else {})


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


def checksum(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    summed = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        summed.update(f"{name}{tensor.dtype.str}{tensor.shape}".encode())
        summed.update(tensor.data)
    return summed.hexdigest()


def seal(needs: Any, tree: Any, tensors: dict[str, np.ndarray]) -> bytes:
    text = json.dumps(tree, separators=(",", ":")).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(
            f"Describing this model takes {len(text):,} bytes; the limit is {MAX_HEADER_BYTES:,}. Use fewer columns."
        )
    deflated = zlib.compress(text, 9 if len(text) <= MOST_DEFLATED_BYTES else 0)
    tensors = tensors | {TREE: np.frombuffer(deflated, np.uint8)}
    header = {"format": FORMAT, "written_by": __version__, "needs": needs}
    header["checksum"] = checksum(header, tensors)
    return safetensors.numpy.save(tensors, {KEY: json.dumps(header, separators=(",", ":"))})


def stored_bytes(value: Any, outside: Iterable[Any] = ()) -> int:
    """The size of a file that holds this estimator or part, without the objects in `outside`."""
    return len(Packer([(None, each) for each in outside if each is not None]).to_bytes(value))
