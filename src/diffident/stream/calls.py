"""Taking the overhead out of kernels that are called for every row."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numba
import numpy as np
from numba.experimental import structref
from numba.extending import intrinsic

from diffident.core.compiled import kernel

if TYPE_CHECKING:
    from llvmlite import ir


type Arrays = np.ndarray | tuple[Arrays, ...]


class Direct[**Arguments, Result]:
    """numba works out the type of every argument on each call, which can take longer than our kernels do.

    `call` goes straight to the compiled code from the second time on, so argument types must never vary.
    """

    def __init__(self, kernel: Callable[Arguments, Result]) -> None:
        self._kernel: numba.core.dispatcher.Dispatcher = kernel
        self.call: Callable[Arguments, Result] = self._first_call

    def _first_call(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        self.call = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self.call(*arguments, **keywords)


@structref.register
class _HeldType(numba.types.StructRef):
    pass


class Held(structref.StructRefProxy):
    """A nested tuple of arrays as one object, which reaches a kernel in the time that one array takes."""

    state: Arrays  # only inside kernels


structref.define_proxy(Held, _HeldType, ["state"])


@kernel
def hold(state: Arrays) -> Held:
    """It shares the arrays, and cannot be pickled."""
    return Held(state)


@intrinsic
def borrowed(_: object, state_type: numba.types.Type) -> tuple[object, Callable[..., object]]:
    """Inside a kernel, the same nested tuple of arrays without their reference counts.

    Every slice of an array otherwise costs two atomic operations. The caller must keep the arrays alive, and the
    kernel must return no view of them.
    """

    def strip(
        context: numba.core.base.BaseContext, builder: ir.IRBuilder, kind: numba.types.Type, value: ir.Value
    ) -> ir.Value:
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
    floats: np.ndarray = borrowed(np.frombuffer(packed, np.float64))
    return floats


def owned[State: Arrays](state: State) -> State:
    """A copy that kernels may write to. Unpickled arrays can be read-only, as joblib's are in its workers."""
    copy = np.array(state, order="C") if isinstance(state, np.ndarray) else type(state)(*map(owned, state))
    return cast(State, copy)


def check_alike(state: Arrays, due: Arrays) -> None:
    """Kernels check neither types nor indices, and `state` may have come from a file."""
    if type(state) is not type(due):
        raise ValueError(f"a {type(state).__name__} stands where a {type(due).__name__} is due")
    if isinstance(due, tuple):
        for part, due_part in zip(state, due, strict=True):
            check_alike(part, due_part)
    elif isinstance(state, np.ndarray) and (state.shape, state.dtype) != (due.shape, due.dtype):
        raise ValueError("its arrays do not fit each other")
