"""MATLAB files: version 5 through SciPy, and 7.3 through h5py. Fields are named `a.b`, and cells `a.{0}`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, savemat, whosmat
from scipy.io.matlab import MatlabOpaque, matfile_version, varmats_from_mat

from tensorhuber._arrays import Array
from tensorhuber._formats import hdf5
from tensorhuber._formats.image import DEFLATE_RATIO, Geometry, Unreadable, check_size
from tensorhuber._formats.stored import StoredArray

OBJECT = "is a MATLAB {}, which only MATLAB reads. Save it as numbers, or as text with cellstr"


def variables(path: Path) -> dict[str, Any]:
    version = matfile_version(str(path), appendmat=False)[0]
    if version == 2:
        items = ((name.replace("/", "."), item) for name, item in hdf5.walk(path) if name[0] != "#")
        return {name: _stored(path, name, item) for name, item in items if "MATLAB_empty" not in item.attrs}
    found: dict[str, Any] = {}
    with path.open("rb") as file:
        # An object has no shape, so SciPy fails to list a file with one. Each variable is listed alone.
        for name, part in varmats_from_mat(file) if version else [("version 4", file)]:
            with suppress(TypeError):
                for _, shape, kind in whosmat(part):
                    if kind != "sparse":
                        check_size(path, shape, 1, DEFLATE_RATIO * path.stat().st_size)
            for label, value in loadmat(part).items() if name else ():
                found |= () if label.startswith("__") else _leaves(path, label, value)
            part.close()
    return found


def _stored(path: Path, name: str, item: Any) -> Any:
    """A variable of version 7.3, whose axes HDF5 holds in reverse."""
    kind = item.attrs.get("MATLAB_class", b"")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    if "MATLAB_object_decode" in item.attrs:
        return Unreadable(path, name, OBJECT.format(kind))
    if kind == "char" and item.ndim == 2:
        return np.array(_lines(item))
    if kind == "cell" and item.size == max(item.shape):
        cells = [item.file[reference] for reference in item[()].flat]
        if all(cell.attrs.get("MATLAB_class") in (b"char", "char", b"canonical empty") for cell in cells):
            return np.array(["" if "MATLAB_empty" in cell.attrs else "".join(_lines(cell)) for cell in cells])
    return StoredArray(item).transpose(range(item.ndim)[::-1])


def _lines(characters: Any) -> list[str]:
    return [line.astype("<u2").tobytes().decode("utf-16-le", "replace") for line in characters[()].T]


def _leaves(path: Path, name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, np.ndarray) or not value.size:
        return
    if isinstance(value, MatlabOpaque):
        yield name, Unreadable(path, name, OBJECT.format(value["_Class"].item()))
    elif value.dtype.names:
        for field in value.dtype.names if value.size == 1 else ():
            yield from _leaves(path, f"{name}.{field}", value[field].flat[0])
    elif value.dtype != object:
        yield name, value
    elif all(getattr(cell, "shape", None) == (1,) and cell.dtype.kind == "U" for cell in value.flat):
        yield name, np.concatenate(value.ravel())
    else:
        for index, cell in enumerate(value.ravel("F")):
            yield from _leaves(path, f"{name}.{{{index}}}", cell)


def write(path: Path, values: Array, _: Geometry) -> None:
    savemat(path, {path.stem.replace("-", "_"): values})
