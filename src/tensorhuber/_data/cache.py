"""Decoding compressed X once for all the passes of a fit."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from tempfile import TemporaryFile, gettempdir

import numpy as np
from tqdm import tqdm

from tensorhuber._arrays import Array

# It takes a block, its rows, and its first cell.
Write = Callable[[Array, slice, int], None]


@contextmanager
def decoded(
    decode: Callable[[Write], None], shape: tuple[int, ...], dtype: np.dtype, memory_limit: int
) -> Iterator[Array]:
    """Yield X as an array: in memory if it fits, and else mapped from a temporary file."""
    dtype = dtype.newbyteorder("=")
    row_bytes = prod(shape[1:]) * dtype.itemsize
    if shape[0] * row_bytes <= memory_limit // 2:
        array = np.empty((shape[0], prod(shape[1:])), dtype)
        _copy(decode, shape, lambda block, rows, at: np.copyto(array[rows, at : at + block.shape[1]], block))
        yield array.reshape(shape)
        return
    lock = threading.Lock()
    # The file has no name, so it goes away however the process ends.
    with TemporaryFile(prefix="tensorhuber-") as file:

        def write(block: Array, rows: slice, at: int) -> None:
            # Unlike a write through a map, this reports a full disk as an error.
            try:
                with lock:
                    is_whole = block.shape[1] == prod(shape[1:])
                    for row, run in enumerate([block] if is_whole else block, rows.start):
                        file.seek(row * row_bytes + at * dtype.itemsize)
                        file.write(np.ascontiguousarray(run, dtype).data)
                    file.flush()
            except OSError as error:
                raise OSError(
                    f"X needs a cache of {shape[0] * row_bytes / 1e9:.3g} GB in {gettempdir()} ({error}). "
                    "Point TMPDIR at a larger disk."
                ) from error

        _copy(decode, shape, write)
        yield np.memmap(file, dtype, "r", shape=shape)


def _copy(decode: Callable[[Write], None], shape: tuple[int, ...], write: Write) -> None:
    style = {"desc": "Reading", "unit": " cells", "unit_scale": True, "delay": 1, "leave": False}
    with tqdm(total=prod(shape), disable=None, **style) as bar:

        def counted(block: Array, rows: slice, at: int) -> None:
            write(block, rows, at)
            bar.update(block.size)

        decode(counted)
