"""Views of memory maps, which travel to other processes as a place in their file."""

import mmap
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from tensorhuber._arrays import Array


@dataclass(frozen=True)
class Place:
    """Unpickling gives the view itself."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    offset: int
    strides: tuple[int, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return view, astuple(self)


def place_of(array: Any) -> Place | None:
    """Where `array` lies, if a named file holds its present values."""
    root = array
    while isinstance(root, np.ndarray) and not isinstance(root.base, mmap.mmap):
        root = root.base
    if np.ma.isMaskedArray(array) or not isinstance(root, np.memmap) or not root.filename or root.mode == "c":
        return None
    if root.flags.writeable:
        root.flush()
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return Place(str(root.filename), array.shape, array.dtype.str, offset, array.strides)


def view(path: str, shape: tuple[int, ...], dtype: str, offset: int, strides: tuple[int, ...]) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), offset, strides)


def read(*place: Any) -> Array:
    return np.array(view(*place), order="C")
