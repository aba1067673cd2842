"""A model as the bytes of its file: a tree of JSON values beside a few flat tensors, in safetensors.

It is here, and not in `persist`, because fitting to `max_bytes` measures the file.
"""

import hashlib
import json
import math
import os
import re
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from sklearn.frozen import FrozenEstimator

from diffident import __version__
from diffident.core.stored_types import StoredType, UnsavedFunction, stored_type_of

FORMAT = 2
KEY, TREE = "diffident", "tree"
MAX_HEADER_BYTES = 50_000_000  # also of the tree
MOST_DEFLATED_BYTES = 1_000_000  # a larger tree is stored as it is, so that a small file cannot swell

_FEWEST_TO_MASK = 1000

NUMBER_KINDS = "biuf"
DTYPE = re.compile(r"[<>|]([biuf][1248]|O|[US]\d{1,8}|[Mm]8\[\w{1,2}\])")
SHARED, MOST_SHARES = ("Encoder", "Layout"), 100  # an object with such a tag is stored once, whatever uses it
BETWEEN_TEXTS = b"\xff"  # never part of UTF-8

type Tree = bool | int | float | str | Sequence[Tree] | Mapping[str, Tree] | None  # as JSON holds it


class Packer:
    def __init__(self, outside: list[tuple[str | None, object]]) -> None:
        """`outside` holds the objects that stay out of the file, each with its stage if it is in a cascade."""
        self.outside = outside
        self._pieces: dict[str, list[np.ndarray]] = {}  # by type, in the order in which the tree takes them
        self._shared: list[object] = []
        self._n_shares = 0

    def pack(self, value: Any) -> Tree:
        for stage, kept_out in self.outside:
            if value is kept_out:
                return {"type": "outside"} | ({} if stage is None else {"stage": stage})
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": repr(value)}
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            plain: Tree = value
            return plain
        if kind is list:
            return self._pack_list(value)
        if kind is np.ndarray:
            return self._pack_array(value)
        if kind is bytes:
            return {"type": "bytes", "value": value.hex()}
        if kind is tuple:
            return {"type": "tuple", "value": self.pack(list(value))}
        if kind in (dict, OrderedDict):
            columns = self.pack([list(value), list(value.values())])
            return {"type": "dict" if kind is dict else "ordered_dict", "value": columns}
        if declared := stored_type_of(value):
            return self._pack_part(value, declared)
        return self._stand_in(value)

    def _pack_list(self, items: list[object]) -> Tree:
        """Thousands of a stream's rows may wait for labels, so such a list names each field once."""
        declared = stored_type_of(items[0]) if len(items) > 1 else None
        if not declared or not declared.is_stream or declared.is_estimator or len(set(map(type, items))) > 1:
            return [self.pack(item) for item in items]
        rows = [self._fields(item, declared) for item in items]
        return {"type": declared.tag, "columns": {name: self.pack([row[name] for row in rows]) for name in rows[0]}}

    def _stand_in(self, value: Any) -> Tree:
        """The tree for a value of a type that the format lacks, where another does as well for predicting."""
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, FrozenEstimator):
            return {"type": "frozen", "value": self.pack(value.estimator)}
        for container in (list, tuple, dict):
            if isinstance(value, container):
                return self.pack(container(value))
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # it has no bearing on predictions
        if hasattr(value, "__array__"):
            return self._pack_array(np.asarray(value))
        if callable(value) and not hasattr(value, "fit"):
            return self.pack(UnsavedFunction(getattr(value, "__name__", "f")))
        raise ValueError(
            f"This model holds a {type(value).__name__}, which cannot be saved without saving code. "
            'A module can be saved with learner="auto", "counts" or "net".'
        )

    def _fields(self, part: object, declared: StoredType) -> dict[str, Any]:
        return declared.fields_of(part)

    def _pack_part(self, part: object, declared: StoredType) -> Tree:
        tag = declared.tag
        for number, earlier in enumerate(self._shared if self._n_shares < MOST_SHARES else ()):
            if part is earlier:
                self._n_shares += 1
                return {"type": "same", "as": number}
        fields = {
            field: self._pack_texts(item) if (tag, field) == ("Vocabulary", "texts") and item else self.pack(item)
            for field, item in self._fields(part, declared).items()
        }
        if tag in SHARED:
            self._shared.append(part)
        return {"type": tag, "fields": fields}

    def _pack_texts(self, texts: list[str]) -> Tree:
        """Words from users' rows stay plain, so that a search of the file shows which ones it holds."""
        content = BETWEEN_TEXTS.join(text.encode(errors="surrogatepass") for text in texts)
        return {"type": "texts", "tensor": self._add(np.frombuffer(content, np.uint8)), "size": len(content)}

    def _add(self, values: np.ndarray) -> str:
        name = values.dtype.str[1:]
        self._pieces.setdefault(name, []).append(values)
        return name

    def to_bytes(self, value: object, needs: object = None) -> bytes:
        tree = self.pack(value)
        return seal(needs, tree, {name: np.concatenate(pieces) for name, pieces in self._pieces.items()})

    def _pack_array(self, array: np.ndarray) -> Tree:
        array = array.astype(object) if array.dtype.kind == "T" else array
        described: dict[str, Tree] = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
        if not DTYPE.fullmatch(array.dtype.str):
            raise ValueError(f"This model holds an array of {array.dtype}, which cannot be saved.")
        if array.dtype.kind not in NUMBER_KINDS:
            items = array.astype({"M": np.int64, "m": np.int64, "S": str}.get(array.dtype.kind, array.dtype))
            return described | {"items": self.pack(items.ravel().tolist())}
        if array.size <= (4 if array.dtype.kind == "f" else 16):
            return described | {"items": self.pack(array.ravel().tolist())}
        narrow, exponent = narrowest(array.ravel())
        if array.dtype.kind == "i" and array.size > _FEWEST_TO_MASK and 2 * np.count_nonzero(narrow) < array.size:
            described["mask"] = self._add(np.packbits(narrow != 0))  # most leaves of a tree are empty
            narrow = narrow[narrow != 0]
        return described | {"tensor": self._add(narrow)} | ({"exponent": exponent} if exponent else {})


def narrowest(flat: np.ndarray) -> tuple[np.ndarray, int]:
    """The smallest type that holds every value exactly, as values times 2 ** exponent."""
    if flat.dtype.kind in "iu" and np.abs(flat.astype(float)).max() < 2**31:
        lowest, highest = int(flat.min()), int(flat.max())
        return flat.astype(np.min_scalar_type(highest if lowest >= 0 else min(lowest, -highest - 1))), 0
    if flat.dtype.kind == "f" and np.isfinite(flat).all() and flat.any():
        exponent = math.ceil(math.log2(float(np.abs(flat).max())) - math.log2(127) - 1e-12)
        scaled = np.ldexp(flat, -exponent)
        for narrow in (np.int8, np.float16):
            if np.array_equal(np.ldexp(scaled.astype(narrow).astype(flat.dtype), exponent), flat):
                return scaled.astype(narrow), exponent
    return np.ascontiguousarray(flat), 0


def checksum(header: Mapping[str, object], tensors: dict[str, np.ndarray]) -> str:
    summed = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        summed.update(f"{name}{tensor.dtype.str}{tensor.shape}".encode())
        summed.update(tensor.data)
    return summed.hexdigest()


def seal(needs: object, tree: Tree, tensors: dict[str, np.ndarray]) -> bytes:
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


def stored_bytes(value: object, outside: Iterable[object] = ()) -> int:
    """The size of a file that holds this estimator or part, without the objects in `outside`."""
    return len(Packer([(None, each) for each in outside if each is not None]).to_bytes(value))
