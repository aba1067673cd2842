"""What rules are written with."""

import functools
import math
import types
import typing
from collections.abc import Callable
from typing import TypeGuard

import numpy as np
from numpy.typing import DTypeLike

MOST_OUTPUTS = 100_000


def has_type(value: object, due: object) -> bool:
    container, inner = typing.get_origin(due) or due, typing.get_args(due)
    if container in (types.UnionType, typing.Union):
        return any(has_type(value, each) for each in inner)
    if typing.is_typeddict(due):
        fields = declared_types(due)
        return (
            isinstance(value, dict)
            and value.keys() == fields.keys()
            and all(has_type(value[at], fields[at]) for at in value)
        )
    if container is float:
        return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1e300)
    if container is typing.Any or not isinstance(container, type):
        return True
    if not isinstance(value, container):
        return False
    if isinstance(value, list) and inner:
        return set(map(type, value)) <= set(inner) or all(has_type(item, inner[0]) for item in value)
    if isinstance(value, dict) and inner:
        return all(has_type(key, inner[0]) and has_type(item, inner[1]) for key, item in value.items())
    if isinstance(value, tuple) and inner and ... not in inner:
        return len(value) == len(inner) and all(map(has_type, value, inner, strict=True))
    return True


declared_types = functools.cache(typing.get_type_hints)


def is_array(array: object, dtype: DTypeLike, *shape: int | None) -> TypeGuard[np.ndarray]:
    """None stands for any size. Exact types matter: a kernel would be compiled anew for another."""
    if not isinstance(array, np.ndarray) or not np.issubdtype(array.dtype, dtype) or array.ndim != len(shape):
        return False
    return all(due in (None, size) for size, due in zip(array.shape, shape, strict=True))


def are_numbers(
    array: object, *shape: int | None, least: float = -math.inf, dtype: DTypeLike = np.float64
) -> TypeGuard[np.ndarray]:
    return is_array(array, dtype, *shape) and bool(np.isfinite(array).all() and np.all(array >= least))


def are_positions(array: object, end: int) -> bool:
    return is_array(array, np.int64, None) and bool(np.all((array >= 0) & (array < end)))


def are_distinct(array: np.ndarray) -> bool:
    return len(set(array.tolist())) == len(array)


RULES: dict[str, Callable[..., bool]] = {}  # by tag


def rule[Part](*tags: str) -> Callable[[Callable[[Part], bool]], Callable[[Part], bool]]:
    def register(rule: Callable[[Part], bool]) -> Callable[[Part], bool]:
        RULES.update(dict.fromkeys(tags, rule))
        return rule

    return register
