"""Running independent jobs on threads, with BLAS kept out of their way."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Job = TypeVar("Job")
Result = TypeVar("Result")

_thread = threading.local()
_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


class _Turns:
    """A semaphore that serves threads in the order in which they came."""

    def __init__(self, n_free: int) -> None:
        self._n_free, self._lock = n_free, threading.Lock()
        self.waiting: deque[threading.Event] = deque()

    def take(self) -> None:
        with self._lock:
            if self._n_free:
                self._n_free -= 1
                return
            self.waiting.append(called := threading.Event())
        called.wait()

    def give(self) -> None:
        with self._lock:
            if self.waiting:
                self.waiting.popleft().set()
            else:
                self._n_free += 1


def map_threads(work: Callable[[Job], Result], jobs: Sequence[Job], n_jobs: int | None) -> list[Result]:
    """Return `[work(job) for job in jobs]`; `n_jobs` has its scikit-learn meaning.

    Calls may nest. They share the outermost call's `n_jobs` turns, and a job that waits lends its own.
    """
    n_threads = effective_n_jobs(n_jobs) if len(jobs) > 1 else 1
    if n_threads <= 1:
        return [work(job) for job in jobs]
    held = getattr(_thread, "turns", None)
    turns = held or _Turns(n_threads)

    def take_turn(job: Job) -> Result:
        _thread.turns = turns
        turns.take()
        try:
            return work(job)
        finally:
            turns.give()

    # Jobs that would be left over start early and share turns, so that no core idles at the end.
    pool = ThreadPoolExecutor(min(n_threads + len(jobs) % n_threads, len(jobs)))
    if held:
        held.give()
    try:
        return list(pool.map(take_turn, jobs))
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, start nothing new
        if held:
            held.take()


def give_way() -> None:
    """In a long job: let the jobs that are waiting have a turn."""
    if (turns := getattr(_thread, "turns", None)) and turns.waiting:
        turns.give()
        turns.take()


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  loads the BLAS that numba calls, so that it is found

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: our products are too small to share out.

    The limit is process-wide, so the last thread to leave is the one that lifts it.
    """
    global _n_holders
    with _lock:
        if _n_holders == 0:
            _limit.enter_context(_blas().limit(limits=1))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if _n_holders == 0:
                _limit.close()
