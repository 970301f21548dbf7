"""NPY and NPZ, never with pickle."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from tensorhuber._arrays import Array
from tensorhuber._formats.image import Geometry, Image, Unreadable, check_size

PICKLED = (
    "holds Python objects, and loading those could run code. Save it with .astype(str) or .astype(float)"
)


class _Member:
    """An array in an NPZ file, read when it is asked for."""

    def __init__(self, path: Path, archive: ZipFile, name: str) -> None:
        self._path, self._name, self._size = path, name, archive.getinfo(name).file_size
        with archive.open(name) as stream:
            read_header = (
                npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            )
            self.shape, _, self.dtype = read_header(stream)

    def __array__(self, *_: Any, **__: Any) -> Array:
        check_size(self._path, self.shape, self.dtype.itemsize, self._size)
        with ZipFile(self._path) as archive, archive.open(self._name) as stream:
            return npy.read_array(stream, allow_pickle=False)


def read(path: Path) -> Image:
    return Image(npy.open_memmap(path, "r"), Geometry(".npy"))


def variables(path: Path) -> dict[str, Any]:
    with ZipFile(path) as archive:
        found = {
            name[:-4]: _Member(path, archive, name) for name in archive.namelist() if name.endswith(".npy")
        }
    return {
        name: Unreadable(path, name, PICKLED) if item.dtype.hasobject else item
        for name, item in found.items()
    }


def write(path: Path, values: Array, _: Geometry) -> None:
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        arrays: dict[str, Any] = {path.stem: values}
        np.savez(path, **arrays)
