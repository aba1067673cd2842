"""Telling whether what a model file describes is a model. A checksum shows only that nobody changed it by accident.

Three checks catch the rest: the fields are those declared, with their types; those in `rules/`, by tag, cover what
kernels trust and what decides the size of an array; and the model has to answer one row.
"""

from collections.abc import Mapping, Set

import numpy as np

from diffident.core.stored_types import StoredType
from diffident.persist.rules.base import RULES, declared_types, has_type


def check_names(stored: StoredType, names: Set[str]) -> None:
    """A batch estimator has all of its state, or none if it is unfitted. Nothing is left to a default."""
    tag = stored.tag
    is_unfitted = not stored.is_stream and names.isdisjoint(stored.state)
    due = stored.arguments.keys() | (() if is_unfitted else stored.state)
    if missing := due - names:
        raise ValueError(f"a {tag} lacks {', '.join(sorted(missing))}")
    if unknown := names - due:
        raise ValueError(f"a {tag} has the unknown field {min(unknown)!r:.60}")


def check_arguments(stored: StoredType, arguments: Mapping[str, object]) -> None:
    tag = stored.tag
    if stored.is_estimator:  # they check their own parameters
        return
    for attribute, value in arguments.items():
        if not has_type(value, declared_types(stored.cls).get(attribute)):
            raise ValueError(f"{tag}.{attribute} has the wrong type")
        if stored.is_stream and isinstance(value, np.ndarray) and not np.isfinite(value).all():
            raise ValueError(f"{tag}.{attribute} is not finite")


def check_stream_state(fresh: object, state: Mapping[str, object]) -> None:
    """`fresh` has the same parameters and has learned nothing."""
    if any(type(part) is not type(getattr(fresh, attribute)) for attribute, part in state.items()):
        raise ValueError("its parts do not fit its parameters")


def check_part(tag: str, part: object) -> None:
    if tag in RULES and not RULES[tag](part):
        raise ValueError(f"the parts of a {tag} do not fit each other")
