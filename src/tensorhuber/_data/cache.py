"""Decoding compressed X once for all the passes of a fit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from tempfile import TemporaryFile, gettempdir

import numpy as np
from tqdm import tqdm

from tensorhuber._arrays import Array
from tensorhuber._data.blocks import Blocks, Task


@contextmanager
def decoded(blocks: Blocks, shape: tuple[int, ...], dtype: np.dtype, memory_limit: int) -> Iterator[Array]:
    """Yield X as an array: in memory if it fits, and else mapped from a temporary file."""
    dtype = dtype.newbyteorder("=")
    row_bytes = prod(shape[1:]) * dtype.itemsize
    if shape[0] * row_bytes <= memory_limit // 2:
        array = np.empty((shape[0], prod(shape[1:])), dtype)
        _copy(blocks, shape[0], lambda block, rows: np.copyto(array[rows], block))
        yield array.reshape(shape)
        return
    lock = threading.Lock()
    # The file has no name, so it goes away however the process ends.
    with TemporaryFile(prefix="tensorhuber-") as file:

        def write(block: Array, rows: slice) -> None:
            # Unlike a write through a map, this reports a full disk as an error.
            try:
                with lock:
                    file.seek(rows.start * row_bytes)
                    file.write(np.ascontiguousarray(block, dtype).data)
                    file.flush()
            except OSError as error:
                raise OSError(
                    f"X needs a cache of {shape[0] * row_bytes / 1e9:.3g} GB in {gettempdir()} ({error}). "
                    "Point TMPDIR at a larger disk."
                ) from error

        _copy(blocks, shape[0], write)
        yield np.memmap(file, dtype, "r", shape=shape)


def _copy(blocks: Blocks, total: int, write: Task) -> None:
    with tqdm(total=total, desc="Reading", unit=" images", disable=None, delay=1, leave=False) as bar:
        blocks.map(lambda block, rows: (write(block, rows), bar.update(len(block))))
