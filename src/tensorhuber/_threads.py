"""One pool of threads for a whole fit.

NumPy and SciPy each bring a BLAS whose idle threads spin, and the products here are too thin
for either to split well. So a fit holds BLAS to one thread and spreads blocks of samples over as
many threads as BLAS had, which honours ``OMP_NUM_THREADS``, threadpoolctl and joblib.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

PART_CELLS = 2**20


class _BlasLimit:
    """The process-wide limit: the first fit to start sets it, and the last to end lifts it.

    A thread of its own does both, for threadpoolctl lets only the thread that set a limit lift it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._undo = ExitStack()
        self._threads = 1

    def __enter__(self) -> int:
        with self._lock:
            if not self._holders:
                self._threads = _blas_threads()
                if self._threads > 1:
                    keeper = self._undo.enter_context(ThreadPoolExecutor(1))
                    limit = keeper.submit(_one_thread).result()
                    self._undo.callback(keeper.submit, limit.close)
            self._holders += 1
            return self._threads

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()


def _blas_threads() -> int:
    if counts := [library["num_threads"] for library in _blas().info()]:
        return int(min(counts))
    # Apple's Accelerate cannot be asked, but it reads these.
    setting = os.environ.get("VECLIB_MAXIMUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    return max(int(setting), 1) if setting.isdecimal() else int(cpu_count(only_physical_cores=True))


def _one_thread() -> ExitStack:
    """Limit the libraries that have more, until the result is closed. MKL counts for each calling thread."""
    stack = ExitStack()
    if paths := [library["filepath"] for library in _blas().info() if library["num_threads"] > 1]:
        stack.enter_context(_blas().select(filepath=paths).limit(limits=1))
    return stack


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_limit = _BlasLimit()
_local = threading.local()


@contextmanager
def own_threads() -> Iterator[None]:
    """Let `spread` use the threads that BLAS would have used."""
    with _limit as threads, _one_thread(), ThreadPoolExecutor(threads, initializer=_one_thread) as pool:
        before = getattr(_local, "pool", None)
        _local.pool = pool if threads > 1 else None
        try:
            yield
        finally:
            _local.pool = before


def spread[Item, Result](task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return ``[task(item) for item in items]``. A call from inside a task runs on that task's thread."""
    pool = getattr(_local, "pool", None) if len(items) > 1 else None
    return list(pool.map(task, items) if pool else map(task, items))


def in_parts[Result](task: Callable[[slice], Result], length: int, width: int) -> list[Result]:
    """`spread` over stretches of an axis with `width` cells at each place. Temporaries stay in the cache."""
    step = max(PART_CELLS // max(width, 1), 1)
    return spread(task, [slice(start, start + step) for start in range(0, length, step)])
