"""Taking the overhead out of kernels that are called for every row."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.experimental import structref
from numba.extending import intrinsic

from diffident.core.compiled import kernel


class Direct:
    """numba works out the type of every argument on each call, which can take longer than our kernels do.

    `call` goes straight to the compiled code from the second time on, so argument types must never vary.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.call: Callable[..., Any] = self._first_call

    def _first_call(self, *arguments: Any) -> Any:
        self.call = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self.call(*arguments)


@structref.register
class _HeldType(numba.types.StructRef):
    pass


class Held(structref.StructRefProxy):
    """A nested tuple of arrays as one object, which reaches a kernel in the time that one array takes."""

    state: Any  # only inside kernels


structref.define_proxy(Held, _HeldType, ["state"])


@kernel
def hold(state: Any) -> Held:
    """It shares the arrays, and cannot be pickled."""
    return Held(state)


@intrinsic
def borrowed(_: Any, state_type: Any) -> Any:
    """Inside a kernel, the same nested tuple of arrays without their reference counts.

    Every slice of an array otherwise costs two atomic operations. The caller must keep the arrays alive, and the
    kernel must return no view of them.
    """

    def strip(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            at = context.data_model_manager[kind].get_field_position("meminfo")
            return builder.insert_value(value, value.type.elements[at](None), at)
        for at, part in enumerate(kind):
            value = builder.insert_value(value, strip(context, builder, part, builder.extract_value(value, at)), at)
        return value

    return state_type(state_type), lambda context, builder, _, given: strip(context, builder, state_type, given[0])


@kernel
def as_floats(packed: bytes) -> np.ndarray:
    """Borrowed, so `packed` must be an argument of the kernel that Python called."""
    return borrowed(np.frombuffer(packed, np.float64))


def owned(state: Any) -> Any:
    """A copy that kernels may write to. Unpickled arrays can be read-only, as joblib's are in its workers."""
    return np.array(state, order="C") if isinstance(state, np.ndarray) else type(state)(*map(owned, state))


def check_alike(state: Any, due: Any) -> None:
    """Kernels check neither types nor indices, and `state` may have come from a file."""
    if type(state) is not type(due):
        raise ValueError(f"a {type(state).__name__} stands where a {type(due).__name__} is due")
    if isinstance(due, tuple):
        for part, due_part in zip(state, due, strict=True):
            check_alike(part, due_part)
    elif (state.shape, state.dtype) != (due.shape, due.dtype):
        raise ValueError("its arrays do not fit each other")


def check_positions(positions: dict[Any, int], most: int) -> None:
    found = list(positions.values())
    if len(found) > most or any(type(position) is not int or position != at for at, position in enumerate(found)):
        raise ValueError("its features, classes or outputs are not numbered in order")
