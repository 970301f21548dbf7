"""An array of HDF5 or Zarr that stays on disk, and can be opened again in another process."""

import os
from collections.abc import Callable
from copy import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._formats.conventions import coding_of, decoded
from tensorhuber._formats.image import Stream


class StoredArray(Stream):
    """Its axes are the stored ones in `order`, and its values follow the CF conventions."""

    def __init__(self, array: Any) -> None:
        self._array, self._coding, self._stored = array, coding_of(array), tuple(array.shape)
        self._reopen: Callable[[], Any] | None = None
        self.order, self.shape = tuple(range(array.ndim)), self._stored
        self.dtype = decoded(np.zeros(1, array.dtype), self._coding).dtype

    @property
    def array(self) -> Any:
        if self._array is None and self._reopen:
            self._array = self._reopen()
        return self._array

    @property
    def is_interleaved(self) -> bool:
        return self.order[0] != 0

    def transpose(self, order: Any) -> StoredArray:
        view = copy(self)
        view.order = tuple(self.order[axis] for axis in order)
        view.shape = tuple(self._stored[axis] for axis in view.order)
        return view

    def __getitem__(self, key: Any) -> Array:
        """`key` is increasing rows, or a slice for each of the leading axes."""
        places: list[Any] = [slice(None)] * len(self.order)
        for axis, place in zip(self.order, key if isinstance(key, tuple) else (key,)):
            places[axis] = place
        raw = np.asarray(getattr(self.array, "oindex", self.array)[tuple(places)])
        return decoded(raw, self._coding).transpose(self.order)

    def __array__(self, *_: Any, **__: Any) -> Array:
        return self[()]

    def __copy__(self) -> StoredArray:
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def __getstate__(self) -> dict[str, Any]:
        """Only the place travels, so that a process which lacks the file fails and reads no fill values."""
        array = self._array
        if hasattr(array, "file"):
            if array.file.driver in ("core", "fileobj"):
                return vars(self) | {"_array": array[()]}
            array.file.flush()
            path = Path(array.file.filename).absolute()
            return vars(self) | {
                "_array": None,
                "_reopen": partial(_open_hdf5, path, array.name, os.getpid()),
            }
        if root := getattr(getattr(array, "store", None), "root", None):
            reopen = partial(import_module("zarr").open_array, root.absolute(), path=array.path, mode="r")
            return vars(self) | {"_array": None, "_reopen": reopen}
        return vars(self)


def _open_hdf5(path: Path, name: str, owner: int) -> Any:
    # The owner may hold the writer's lock. Within one process, HDF5 wants one setting for a file.
    return import_module("h5py").File(path, "r", locking=None if os.getpid() == owner else False)[name]
