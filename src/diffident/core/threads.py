"""Running independent jobs on threads, with BLAS kept out of their way."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

_thread = threading.local()
_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


def map_threads[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job], n_jobs: int | None) -> list[Result]:
    """Return `[work(job) for job in jobs]`; `n_jobs` has its scikit-learn meaning.

    Calls may nest. They share the outermost call's `n_jobs` turns, and a job that waits lends its own.
    """
    n_threads = effective_n_jobs(n_jobs) if len(jobs) > 1 else 1
    if n_threads <= 1:
        return [work(job) for job in jobs]
    held = getattr(_thread, "turns", None)
    turns = held or threading.Semaphore(n_threads)

    def take_turn(job: Job) -> Result:
        _thread.turns = turns
        with turns:
            return work(job)

    pool = ThreadPoolExecutor(min(n_threads, len(jobs)))
    if held:
        held.release()
    try:
        return list(pool.map(take_turn, jobs))
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, start nothing new
        if held:
            held.acquire()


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
