"""The one way that kernels are compiled: serial, without the GIL, cached on disk."""

import logging
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event

# These flags let loops vectorise. Full fastmath would also assume that NaN never occurs.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    # A kernel called by another exists in two builds that round differently, and which of them runs
    # would depend on what came from the cache. Inlined, a seed gives the same model on every run.
    "forceinline": True,
}


def kernel[Function: Callable[..., Any]](function: Function, **changed: Any) -> Function:
    """Compile `function` on first use; where no cache folder is writable, in every process."""
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS | changed)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS | changed)(function))


def ordered_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that adds in the order written, so that two loops over the same terms agree to the bit."""
    return kernel(function, fastmath={"contract"})


class _CompilationNotice(event.Listener):
    """Explains the pause. numba sends this event only when its cache has no copy."""

    told = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.told and module.startswith("diffident."):
            self.told = True
            logging.getLogger("diffident").warning(
                "Compiling diffident for this machine, for up to 20 seconds. Later runs skip this."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
