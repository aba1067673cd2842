"""A hash of an estimator's state.

A hash of its pickle would not do: pickles of equal objects differ in padding and in which strings
are shared. This walks the same state and hashes values alone. A digest is saved, so our own batch estimators and
all stored parts enter it as the file format declares them.
"""

import hashlib
import itertools
import operator
import types
import zlib
from dataclasses import dataclass

import numpy as np

from diffident.core.stored_types import stored, stored_type_of
from diffident.models.libraries import runner_for
from diffident.table.columns.category import CategoryEncoder
from diffident.table.columns.date import DateEncoder
from diffident.table.columns.text import TextEncoder
from diffident.table.encoder import Encoder

_NOT_STATE = {"_sklearn_version", "_increments", "_search_path", "_seen_keys", "assessment_"}
# While empty these do not count, so that a file of format 1 still takes an estimator with one of ours inside it.
_ADDED_FIELDS = {"FeatureIndex": ("n_secret",), "Terms": ("n_buckets",)}
_ADDED_ATTRIBUTES = "max_trees", "pool_", "text_encoder", "text_heads_"
_PLAIN = (str, bytes, int, float, complex, type(None), np.generic, np.dtype, range, slice)
_CONTAINERS = (np.ndarray, list, tuple, set, frozenset, dict)
_MOST_HASHED, _MOST_COPIED = (2000, 2_000_000), (100_000, 20_000_000)  # values, and bytes in arrays


def _field_values(part: object) -> list[object]:
    if (declared := stored_type_of(part)) is None:
        return [getattr(part, name) for name in getattr(part, "__dataclass_fields__", ())]
    fields = {name: getattr(part, attribute) for name, attribute in declared.arguments.items()}
    return [item for name, item in fields.items() if name not in _ADDED_FIELDS.get(declared.tag, ()) or item]


def _as_in_format_1(encoder: Encoder) -> list[object]:
    """The fields that it had then, so that its digest is the same. What they cannot hold follows them."""
    columns = encoder.column_encoders
    dates = [each for each in columns if isinstance(each, DateEncoder)]
    categories = [each.vocabulary for each in columns if isinstance(each, CategoryEncoder)]
    texts = [each for each in columns if isinstance(each, TextEncoder)]
    others = [each for each in columns if not isinstance(each, DateEncoder | CategoryEncoder | TextEncoder)]
    added = [*(dates if any(each.zone for each in dates) else ()), *others]
    day_first = [each.day_first for each in dates]
    return [encoder.layout, encoder.scaler, day_first, categories, texts, encoder.sparse_scales, *added]


def _named_state(estimator: object) -> tuple[str, dict[str, object]]:
    """The name of its type, and its attributes."""
    state = {attribute: item for attribute, item in vars(estimator).items() if attribute not in _NOT_STATE}
    if (declared := stored_type_of(estimator)) is None or not declared.is_estimator or declared.is_stream:
        return type(estimator).__name__, state
    state = {name: item for name, item in state.items() if item is not None or name not in _ADDED_ATTRIBUTES}
    names = {attribute: name for name, attribute in (declared.arguments | declared.state).items()}
    return declared.tag, {names.get(attribute, attribute): item for attribute, item in state.items()}


class _Hasher:
    def __init__(self, skipped: list[str], asks_libraries: bool = True) -> None:
        self.skipped, self.asks_libraries = set(skipped), asks_libraries
        self.by_path: dict[str, bytes] = {}
        self._open: set[int] = set()
        self.mutable_parts: list[object] | None = []  # all that can change; None once a part has hidden state

    def digest(self, value: object, path: str | None) -> bytes:
        """`path` names the attributes of estimators, however nested; other parts have None."""
        if isinstance(value, _PLAIN):
            return repr(value.item() if isinstance(value, np.generic) else value).encode(errors="replace")
        if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType | np.ufunc):
            return value.__name__.encode()
        if id(value) in self._open:
            return b"cycle"
        self._open.add(id(value))
        if self.mutable_parts is not None:
            self.mutable_parts.append(value)
        try:
            return hashlib.blake2b(b"\0".join(self._parts(value, path)), digest_size=16).digest()
        finally:
            self._open.remove(id(value))

    def _parts(self, value: object, path: str | None) -> list[bytes]:
        if isinstance(value, np.ndarray):
            if value.dtype.names:
                return [self.digest(value[name], None) for name in value.dtype.names]
            if value.dtype.kind in "OT":
                return [self.digest(value.tolist(), None)]
            checksum = zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return [f"{value.dtype.str}{value.shape}{checksum}".encode()]
        if isinstance(value, list | tuple):
            return [self.digest(item, None if path is None else f"{path}[{at}]") for at, item in enumerate(value)]
        if isinstance(value, set | frozenset):
            return sorted(self.digest(item, None) for item in value)
        if isinstance(value, dict):
            return sorted(self.digest(key, None) + b":" + self.digest(item, None) for key, item in value.items())
        if isinstance(value, types.FunctionType):
            return [value.__qualname__.encode()]
        if isinstance(value, Encoder):
            if self.mutable_parts is not None:
                self.mutable_parts += [value.column_encoders, *value.column_encoders]
            return [self.digest(item, None) for item in _as_in_format_1(value)]
        if hasattr(value, "__dataclass_fields__"):  # without what its properties have cached
            return [self.digest(item, None) for item in _field_values(value)]
        if self.asks_libraries and (runner := runner_for(value)):
            self.mutable_parts = None
            return [self.digest(runner.state(value), None)]
        if hasattr(value, "model_to_string"):  # as format 1 read LightGBM
            self.mutable_parts = None
            return [value.model_to_string().partition("end of trees")[0].encode()]
        if (hasattr(value, "predict") and hasattr(value, "__dict__")) or hasattr(value, "get_params"):
            return self._attributes(value, path)
        self.mutable_parts = None
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:  # a lock or a connection: no part of what the model computes
            return [type(value).__name__.encode()]
        if isinstance(reduced, str):
            return [reduced.encode()]
        return [self.digest(list(part) if at > 1 and part else part, None) for at, part in enumerate(reduced[1:5])]

    def _attributes(self, estimator: object, path: str | None) -> list[bytes]:
        kind, state = _named_state(estimator)
        parts = [kind.encode()]
        for name, item in sorted(state.items()):
            inner = None if path is None else f"{path}.{name}"
            if inner not in self.skipped:
                parts.append(name.encode() + self.digest(item, inner))
                if inner is not None:
                    self.by_path[inner] = parts[-1]
        return parts


class _TooSlowError(Exception):
    pass


class _LimitedHasher(_Hasher):
    """Gives up on a state that could not be checked in about the time of one prediction."""

    n_values = n_bytes = 0

    def digest(self, value: object, path: str | None) -> bytes:
        self.n_values, self.n_bytes = (
            self.n_values + 1,
            self.n_bytes + (value.nbytes if type(value) is np.ndarray else 0),
        )
        most_values, most_bytes = _MOST_HASHED if self.mutable_parts is None else _MOST_COPIED
        if (
            self.n_values > most_values
            or self.n_bytes > most_bytes
            or (not isinstance(value, _PLAIN) and runner_for(value))
        ):
            raise _TooSlowError
        return super().digest(value, path)


def is_quick_to_read(estimator: object) -> bool:
    try:
        _LimitedHasher([]).digest(estimator, "")
    except _TooSlowError, ValueError:  # the second, where a native handle cannot be read at all
        return False
    return True


class _ShallowCopy:
    """A shallow copy of every part of an estimator. Comparing it is many times faster than hashing."""

    def __init__(self, parts: list[object]) -> None:
        self.estimator = parts[0]
        self._arrays = [part for part in parts if isinstance(part, np.ndarray)]
        self._lists = [part for part in parts if isinstance(part, list | set | dict)]
        self._dicts = [part for part in parts if isinstance(part, dict)]
        self._objects = [part for part in parts if not isinstance(part, _CONTAINERS)]
        self._members, self._bytes = self._now()

    @classmethod
    def of(cls, parts: list[object] | None) -> _ShallowCopy | None:
        if not parts or not all(isinstance(part, _CONTAINERS) or hasattr(part, "__dict__") for part in parts):
            return None
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        is_plain = all(array.dtype.kind != "T" for array in arrays)
        return cls(parts) if is_plain and sum(array.nbytes for array in arrays) <= _MOST_COPIED[1] else None

    def _now(self) -> tuple[list[object], list[bytes]]:
        values = [each.values() for each in (*self._dicts, *map(vars, self._objects))]
        return [*itertools.chain(*self._lists, *values)], [*map(np.ndarray.tobytes, self._arrays)]

    def holds(self, estimator: object) -> bool:
        members, content = self._now()
        is_same = estimator is self.estimator and len(members) == len(self._members) and content == self._bytes
        return is_same and all(map(operator.is_, members, self._members, strict=True))


@stored("Fingerprint", "digest volatile asks_libraries")
@dataclass
class Fingerprint:
    digest: str
    volatile: list[str]  # attributes that merely predicting changes, such as a cache or a call counter
    asks_libraries: bool = True  # for the state of their own models; False in files of format 1
    _copy = None  # of the estimator that last matched

    @classmethod
    def of(cls, estimator: object, volatile: list[str]) -> Fingerprint:
        return cls(_Hasher(volatile).digest(estimator, "").hex(), volatile)

    def matches(self, estimator: object) -> bool:
        if self._copy and self._copy.holds(estimator):
            return True
        hasher = _Hasher(self.volatile, self.asks_libraries)
        is_same = hasher.digest(estimator, "").hex() == self.digest
        self._copy = _ShallowCopy.of(hasher.mutable_parts) if is_same and not self.volatile else None
        return is_same

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_copy"}


def snapshot(estimator: object) -> dict[str, bytes]:
    hasher = _Hasher([])
    hasher.digest(estimator, "")
    return hasher.by_path


def changed_attributes(before: dict[str, bytes], after: dict[str, bytes]) -> list[str]:
    """The innermost attributes that differ between two snapshots."""
    changed = [path for path in {*before, *after} if before.get(path) != after.get(path)]
    return sorted(path for path in changed if not any(other.startswith((f"{path}.", f"{path}[")) for other in changed))
