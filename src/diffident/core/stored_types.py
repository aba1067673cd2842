"""Declaring the types that a model file can hold. No other type is ever built from a file.

A field is written `stored_name=attribute`, or once where the two are the same. Tags and stored names are the file
format: to change one, raise `packing.FORMAT` and add a migration. Attributes follow the code: after a rename, change
the right-hand side, and files stay as they were.
"""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Collection
from typing import NoReturn

# A file's module is imported only when it is opened. That declares the estimator, and all parts that it can hold.
ESTIMATOR_MODULES = {
    "Cascade": "models.cascade.estimator",
    "ConfidenceModule": "confidence.module",
    "ConfidentClassifier": "models.classifier",
    "ConfidentRegressor": "models.regressor",
    "DifferentialClassifier": "differential.classifier",
    "NetRegressor": "differential.regressor",
    "StreamConfidenceModule": "stream.module",
    "StreamConfidentClassifier": "stream.wrappers",
    "StreamConfidentRegressor": "stream.wrappers",
    "StreamDifferentialClassifier": "stream.classifier",
}
ABSENT_IF_NULL = {"feature_names_in_", "target_"}  # stored names of state that a fitted estimator may lack


@dataclasses.dataclass
class StoredType:
    tag: str
    cls: type
    arguments: dict[str, str]  # attributes by stored name; they go to the constructor
    state: dict[str, str]  # an estimator's, which is set afterwards
    unsaved: set[str]
    is_stream: bool

    @property
    def is_estimator(self) -> bool:
        return self.tag in ESTIMATOR_MODULES

    @functools.cached_property
    def parameters(self) -> list[str]:
        """What the class really takes, or for a dataclass holds."""
        if dataclasses.is_dataclass(self.cls):
            return [field.name for field in dataclasses.fields(self.cls)]
        return list(inspect.signature(self.cls).parameters)

    def fields_of(self, value: object) -> dict[str, object]:
        """By stored name. An object that does not match its declaration is refused, since its file would have a gap."""
        self._check_declared(self.parameters, self.arguments.values())
        fields = {name: getattr(value, attribute) for name, attribute in self.arguments.items()}
        if not self.is_estimator:
            return fields
        if self.is_stream:
            present = vars(value).keys() - self.parameters - self.unsaved
        else:
            present = {name for name in vars(value) if name.endswith("_") and name[0] != "_"} - self.unsaved
        if not present:  # it is unfitted, or has no state of its own
            return fields
        optional = {attribute for name, attribute in self.state.items() if name in ABSENT_IF_NULL}
        self._check_declared(present | optional, self.state.values())
        return fields | {name: vars(value).get(attribute) for name, attribute in self.state.items()}

    def _check_declared(self, present: Collection[str], declared: Collection[str]) -> None:
        if differing := set(present) ^ set(declared):
            raise ValueError(
                f"This {self.cls.__name__} cannot be saved: it differs from its declaration with @stored by "
                f"{', '.join(sorted(differing))}. Remove attributes that you added, or fit it again."
            )


STORED_TYPES: dict[str, StoredType] = {}  # those declared so far
_BY_CLASS: dict[type, StoredType] = {}


def _attributes_by_name(declared: str) -> dict[str, str]:
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in declared.split()}


def stored[Class: type](
    tag: str, arguments: str, *, state: str = "", unsaved: str = "", is_stream: bool = False
) -> Callable[[Class], Class]:
    """Let model files hold instances of the class, under `tag`."""

    def declare(cls: Class) -> Class:
        fields = _attributes_by_name(arguments), _attributes_by_name(state)
        STORED_TYPES[tag] = _BY_CLASS[cls] = StoredType(tag, cls, *fields, set(unsaved.split()), is_stream)
        return cls

    return declare


def type_tagged(tag: str) -> StoredType:
    if tag in ESTIMATOR_MODULES:
        importlib.import_module(f"diffident.{ESTIMATOR_MODULES[tag]}")
    return STORED_TYPES[tag]


def stored_type_of(value: object) -> StoredType | None:
    """None unless its very type is declared."""
    return _BY_CLASS.get(type(value))


def tag_of(value: object) -> str | None:
    return None if (declared := stored_type_of(value)) is None else declared.tag


@stored("UnsavedFunction", "name")
@dataclasses.dataclass
class UnsavedFunction:
    """Stands in for a user's error function after loading, since a model file holds no code."""

    name: str

    def __call__(self, y: object, prediction: object) -> NoReturn:
        raise ValueError(
            f"The error function {self.name} is not in the model file, which holds no code. "
            f"Give it back with module.set_params(error={self.name})."
        )
