"""The one way that kernels are compiled: serial, without the GIL, cached on disk."""

import functools
import hashlib
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching, event

# These flags let loops vectorise. Full fastmath would also assume that NaN never occurs.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    # A kernel called by another exists in two builds that round differently, and which of them runs
    # would depend on what came from the cache. Inlined, a seed gives the same model on every run.
    "forceinline": True,
}


def kernel_sources() -> list[Path]:
    """The files that compiled code is made from: those that import this one, and the types that kernels take."""
    package = Path(__file__).parents[1]
    others = Path(__file__), package / "table" / "inputs.py"
    return [
        path
        for path in sorted(package.rglob("*.py"))
        if path in others or b"diffident.core.compiled" in path.read_bytes()
    ]


# numba checks only a kernel's own file, yet its cached code holds the kernels and constants of other files.
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, kernel_sources()))).hexdigest()[:12]


class _NamedBySources:
    def get_disambiguator(self) -> str:
        """A part of each cached file's name."""
        return _DIGEST


class _GivenFolder(_NamedBySources, caching.UserProvidedCacheLocator): ...


class _BesideSource(_NamedBySources, caching.InTreeCacheLocator): ...


class _InHome(_NamedBySources, caching.UserWideCacheLocator): ...


_LOCATORS = ",".join(f"{__name__}.{each.__name__}" for each in (_GivenFolder, _BesideSource, _InHome))
_choosing_locators = threading.Lock()


def kernel[Function: Callable[..., Any]](function: Function, **changed: Any) -> Function:
    """Compile `function` on first use; where no cache folder is writable, in every process."""
    with _choosing_locators:  # the setting is the whole program's, so it is put back
        usual, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, _LOCATORS
        try:
            return cast(Function, numba.njit(cache=True, **_OPTIONS | changed)(function))
        except RuntimeError:
            return cast(Function, numba.njit(**_OPTIONS | changed)(function))
        finally:
            numba.config.CACHE_LOCATOR_CLASSES = usual


def ordered_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that adds in the order written, so that two loops over the same terms agree to the bit."""
    return kernel(function, fastmath={"contract"})


@functools.cache
def _remove_stale_code(folder: str) -> None:
    """Each folder of source has a cache folder of its own, so all that is here is ours."""
    for path in Path(folder).glob("*.nb[ic]"):
        if _DIGEST not in path.name:
            with suppress(OSError):
                path.unlink()


class _Compilation(event.Listener):
    """Explains the pause, and tidies the cache. numba sends this event only when its cache has no copy."""

    told = False

    def on_start(self, started: event.Event) -> None:
        dispatcher = started.data["dispatcher"]
        if not (dispatcher.py_func.__module__ or "").startswith("diffident."):
            return
        if folder := dispatcher.stats.cache_path:
            _remove_stale_code(folder)
        if not self.told:
            self.told = True
            later = (
                "They are kept for later runs; another kind of data or model may need a few more."
                if folder
                else "No folder for them is writable, so every run does this. Set NUMBA_CACHE_DIR to keep them."
            )
            logging.getLogger("diffident").warning("Compiling the parts of diffident that this task needs. %s", later)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Compilation())
