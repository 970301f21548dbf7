"""Clocks and memory gauges."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Table = Iterator[list[Any]]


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
