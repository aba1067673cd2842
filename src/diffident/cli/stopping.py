"""Ending a command early without leaving files, or tracebacks, behind."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SECONDS_TO_REPEAT = 0.1


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """A request to stop unwinds the command as Ctrl-C does, which removes its drafts and temporary files."""
    repeats: list[threading.Timer] = []

    def stop(number: int, frame: FrameType | None) -> None:
        if isinstance(sys.exception(), SystemExit):  # `timeout` signals twice, and the second must not stop the first
            return
        # Compiled libraries can swallow an exception that is raised within them, so ask again until it gets out.
        repeats.append(threading.Timer(_SECONDS_TO_REPEAT, signal.raise_signal, [number]))
        repeats[-1].start()
        sys.exit(128 + number)

    with ExitStack() as stack:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup, for one, has chosen otherwise
                stack.callback(signal.signal, number, signal.signal(number, stop))
        try:
            yield
        finally:
            for repeat in repeats:
                repeat.cancel()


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
