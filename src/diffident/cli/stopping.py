"""Ending a command early without leaving files, or tracebacks, behind."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """A request to stop unwinds the command as Ctrl-C does, which removes its drafts and temporary files."""
    with ExitStack() as stack:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup, for one, has chosen otherwise
                stack.callback(signal.signal, number, signal.signal(number, _exit))
        yield


def _exit(number: int, frame: FrameType | None) -> None:
    if not isinstance(sys.exception(), SystemExit):  # `timeout` signals twice, and the second must not stop the first
        sys.exit(128 + number)


def abandon_writes(error: OSError) -> None:
    """After a full disk, what libraries and Python still hold would fail again, each with a traceback."""
    from diffident.core.writing import NoRoomError

    if isinstance(error, NoRoomError):
        sys.unraisablehook = lambda _: None
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            sys.stdout.close()
