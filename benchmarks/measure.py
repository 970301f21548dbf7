"""Clocks and memory gauges."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

from tensorhuber import KruskalRegressor

Table = Iterator[list[Any]]
ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "8ba9918"


@contextmanager
def first_release() -> Iterator[Path]:
    """A folder with its source."""
    with TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, check=True, capture_output=True
        )
        subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


def run_with(root: Path, threads: int, program: str, *arguments: Any) -> list[float]:
    """The numbers that a program prints when it runs on the source in `root`."""
    settings = {
        "PYTHONPATH": str(root / "src"),
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
    }
    line = [sys.executable, "-c", program, *map(str, arguments)]
    return list(
        map(
            float,
            subprocess.run(line, env=os.environ | settings, check=True, capture_output=True).stdout.split(),
        )
    )


def timed(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> tuple[float, Any]:
    """The median seconds of a call, and its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def peak_bytes(function: Callable[..., Any], *arguments: Any) -> int:
    """The most memory that a call holds at once, as Python and NumPy count it."""
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_resident(function: Callable[..., Any], *arguments: Any) -> tuple[int, Any]:
    """How far a call raises the process's resident memory, sampled every 10 ms, and its result."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        result = function(*arguments)
    finally:
        done.set()
    return max(sizes) - sizes[0], result


def each(function: Callable[..., Any], cases: list[tuple]) -> list[Any]:
    """Call `function` with each case's arguments, one case a core."""
    return Parallel(n_jobs=-1)(delayed(function)(*case) for case in cases)


def short_fit(X: Any, y: np.ndarray, rank: int, max_iter: int) -> KruskalRegressor:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KruskalRegressor(rank, n_init=1, max_iter=max_iter).fit(X, y)


def iteration_seconds(X: Any, y: np.ndarray, rank: int) -> float:
    """The cost of one more iteration of KTR-Hub."""
    (short, few), (long, many) = (timed(short_fit, X, y, rank, count, repeats=3) for count in (2, 22))
    return (long - short) / (many.n_iter_ - few.n_iter_)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, whose memory no earlier call has shaped."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
