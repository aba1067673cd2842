"""From a file's tree of values back to a model."""

import math
import operator
from collections import OrderedDict
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from diffident.core.packing import BETWEEN_TEXTS, DTYPE, MOST_SHARES, NUMBER_KINDS, SHARED
from diffident.core.stored_types import ABSENT_IF_NULL, StoredType, type_tagged
from diffident.persist.validate import check_arguments, check_names, check_part, check_stream_state

_MOST_ITEM_BYTES = 100_000_000  # of arrays that are written out in the tree, where text is padded to the longest
_MOST_AXES = 4
_MOST_EMPTY = 100_000  # an empty array costs the file nothing, yet its width may size others


def _build(stored: StoredType, fields: dict[str, Any]) -> Any:
    arguments = {attribute: fields[name] for name, attribute in stored.arguments.items()}
    check_arguments(stored, arguments)
    built = stored.cls(**arguments)
    if stored.state:
        if len(fields) == len(arguments):  # it is unfitted: a parameter of another estimator
            return built
        absent = {name for name in ABSENT_IF_NULL if fields.get(name) is None}
        state = {attribute: fields[name] for name, attribute in stored.state.items() if name not in absent}
        if stored.is_stream:
            check_stream_state(built, state)
            built.resume(state)
        else:
            vars(built).update(state)
    check_part(stored.tag, built)
    return built


class Unpacker:
    """The tree may be anything: whatever it says, what is allocated stays in proportion to the size of the file."""

    def __init__(self, tensors: dict[str, np.ndarray], outside: dict[str | None, object]) -> None:
        self.outside = outside
        self._unused = dict(tensors)
        self._shared: list[object] = []
        self._n_shares = 0
        self._room = _MOST_ITEM_BYTES

    def unpack(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.unpack(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        kind = tree["type"]
        if kind == "outside":
            return self.outside[tree.get("stage")]
        if kind == "same" and self._n_shares < MOST_SHARES:
            self._n_shares += 1
            return self._shared[tree["as"]]
        if kind == "array":
            return self._unpack_array(tree)
        if kind == "texts":
            content = self._take(tree["tensor"], tree["size"]).tobytes()
            return [item.decode(errors="surrogatepass") for item in content.split(BETWEEN_TEXTS)]
        if kind == "frozen":
            return FrozenEstimator(self.unpack(tree["value"]))
        if mapping := {"dict": dict, "ordered_dict": OrderedDict}.get(kind):
            return mapping(zip(*self.unpack(tree["value"]), strict=True))
        if kind == "bytes":
            return bytes.fromhex(tree["value"])
        if plain := {"float": float, "tuple": tuple}.get(kind):
            return plain(self.unpack(tree["value"]))
        stored = type_tagged(kind)
        if stored.is_stream and "columns" in tree:
            check_names(stored, names := tree["columns"].keys())
            rows = zip(*map(self.unpack, tree["columns"].values()), strict=True)
            return [_build(stored, dict(zip(names, row, strict=True))) for row in rows]
        check_names(stored, tree["fields"].keys())
        built = _build(stored, {name: self.unpack(item) for name, item in tree["fields"].items()})
        if kind in SHARED:
            self._shared.append(built)
        return built

    def _take(self, name: str, size: int) -> np.ndarray:
        """The next values of a tensor."""
        if not 0 <= size <= len(self._unused[name]):
            raise ValueError("a tensor is too short")
        taken, self._unused[name] = self._unused[name][:size], self._unused[name][size:]
        return taken

    def _unpack_array(self, tree: dict[str, Any]) -> np.ndarray:
        if not DTYPE.fullmatch(tree["dtype"]):
            raise ValueError(f"an array of {tree['dtype']!r:.40}")
        dtype = np.dtype(tree["dtype"]).newbyteorder("=")
        shape = [operator.index(size) for size in tree["shape"]]
        if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or (0 in shape and max(shape) > _MOST_EMPTY):
            raise ValueError("an array of an impossible shape")
        if "items" in tree:
            items = self.unpack(tree["items"])
            self._room -= len(items) * dtype.itemsize
            if self._room < 0:
                raise ValueError("arrays of text that are too large")
            flat = np.empty(len(items), dtype)
            for at, item in enumerate(items):  # one by one, so that a list among them cannot multiply the size
                flat[at] = item
            return flat.reshape(shape)
        if dtype.kind not in NUMBER_KINDS:
            raise ValueError(f"a tensor of {dtype}")
        size = math.prod(shape)
        if "mask" in tree:
            is_stored = np.unpackbits(self._take(tree["mask"], (size + 7) // 8), count=size).view(bool)
            flat = np.zeros(size, dtype)
            flat[is_stored] = self._take(tree["tensor"], int(is_stored.sum()))
        else:
            flat = self._take(tree["tensor"], size).astype(dtype)
        return (np.ldexp(flat, tree["exponent"]) if "exponent" in tree else flat).reshape(shape)
