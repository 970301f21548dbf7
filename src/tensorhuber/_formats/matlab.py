"""MATLAB files: version 5 through SciPy, and 7.3 through h5py. Fields are named `a.b`, and cells `a.{0}`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, savemat, whosmat
from scipy.io.matlab import matfile_version

from tensorhuber._arrays import Array
from tensorhuber._formats import hdf5
from tensorhuber._formats.image import DEFLATE_RATIO, Geometry, check_size


class _Reversed:
    """HDF5 holds MATLAB's axes in reverse."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self._path, self._dataset, self.shape, self.dtype = path, dataset, dataset.shape[::-1], dataset.dtype

    def __array__(self, *_: Any, **__: Any) -> Array:
        check_size(self._path, self.shape, self.dtype.itemsize)
        return self._dataset[()].T


def variables(path: Path) -> dict[str, Any]:
    if matfile_version(str(path), appendmat=False)[0] == 2:
        return {
            name.replace("/", "."): _Reversed(path, item)
            for name, item in hdf5.variables(path).items()
            if not name.startswith("#")
            and item.attrs.get("MATLAB_class") != b"char"
            and "MATLAB_empty" not in item.attrs
        }
    for _, shape, kind in whosmat(path, appendmat=False):
        if kind != "sparse":
            check_size(path, shape, 1, DEFLATE_RATIO * path.stat().st_size)
    contents = loadmat(path, appendmat=False)
    return dict(
        leaf for name, value in contents.items() if not name.startswith("__") for leaf in _leaves(name, value)
    )


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if not isinstance(value, np.ndarray) or not value.size:
        return
    if value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _leaves(f"{name}.{field}", value[field].flat[0])
    elif value.dtype != object:
        yield name, value
    elif all(getattr(cell, "shape", None) == (1,) and cell.dtype.kind == "U" for cell in value.flat):
        yield name, np.concatenate(value.ravel())
    else:
        for index, cell in enumerate(value.ravel("F")):
            yield from _leaves(f"{name}.{{{index}}}", cell)


def write(path: Path, values: Array, _: Geometry) -> None:
    savemat(path, {path.stem.replace("-", "_"): values})
