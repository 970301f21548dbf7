"""The things that X can be, and how to take rows from each."""

import sys
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from sklearn.utils import check_array

from tensorhuber._arrays import Array, DeviceArray, host, is_tensor
from tensorhuber._data import mapped
from tensorhuber._data.labels import is_labelled_array
from tensorhuber._formats.image import Stream
from tensorhuber._formats.nifti import is_volume
from tensorhuber._formats.stack import FileStack
from tensorhuber._formats.stored import StoredArray


class View(Stream):
    """Another source with its modes in `order`, and each mode's cells taken from `places`."""

    def __init__(
        self, source: Any, order: list[int] | None = None, places: list[Array] | None = None
    ) -> None:
        self._source, self._places, self.dtype = source, places or [], source.dtype
        self._order = [0, *(mode + 1 for mode in order)] if order else list(range(len(source.shape)))
        self.shape = tuple(source.shape[axis] for axis in self._order)

    def __getitem__(self, rows: Any) -> Array:
        return _rearranged(read(self._source, rows).transpose(self._order), self._places)


class Transformed(Stream):
    def __init__(self, source: Any, step: Callable[[Array], Array]) -> None:
        self._source, self._step = source, step
        self.shape, self.dtype = tuple(source.shape), np.result_type(cell_type(source), np.float32)

    def __getitem__(self, rows: Any) -> Array:
        return self._step(host(read(self._source, rows)))


def transformed(source: Any, step: Callable[[Array], Array]) -> Any:
    if not is_dask(source):
        return Transformed(source, step)
    whole = source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
    meta = np.empty((0,) * source.ndim, np.result_type(source.dtype, np.float32))
    return whole.map_blocks(lambda block: step(read(block, slice(None))), meta=meta)


def rearranged(source: Any, order: list[int], places: list[Array]) -> Any:
    """As `View`, but a tensor or a Dask array stays one."""
    if not (is_tensor(source) or is_dask(source)):
        return View(source, order, places)
    axes = [0, *(mode + 1 for mode in order)]
    return _rearranged(source.permute(axes) if is_tensor(source) else source.transpose(axes), places)


def _rearranged(array: Any, places: list[Array]) -> Any:
    for axis, cells in enumerate(places, 1):
        array = array[(*[slice(None)] * axis, cells)] if (np.diff(cells) < 0).any() else array
    return array


def as_source(X: Any) -> Any:
    """Check X without reading it, and return something with `shape` whose rows `read` can take."""
    if isinstance(X, str | PathLike):
        raise ValueError(
            f"X is the path {str(X)!r}. Give a list of image files, or use tensorhuber.io.read_study."
        )
    if is_labelled_array(X):  # One that came from a file has an encoding, and may not be in memory.
        X = View(X.variable) if X.ndim > 1 and (X.chunks or X.encoding) else X.data
    elif hasattr(X, "chunks") and hasattr(X, "attrs"):
        X = StoredArray(X)
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) is not None and getattr(X, "ndim", 0) == 1):
        if len(X) and all(isinstance(sample, str | PathLike) or is_volume(sample) for sample in X):
            return FileStack(list(X))
        shapes = [sample.shape for sample in X if isinstance(sample, np.ndarray)]
        if odd := [row for row, shape in enumerate(shapes) if shape != shapes[0]]:
            raise ValueError(
                f"Sample {odd[0]} has shape {shapes[odd[0]]}, but sample 0 has {shapes[0]}. "
                "Resample all to one grid."
            )
        if any(np.ma.isMaskedArray(sample) for sample in X):
            X = np.ma.stack(X)
    if is_tensor(X):
        # Other devices, such as Apple's MPS, lack the float64 that sums and factorisations need.
        X = X.detach() if X.device.type in ("cuda", "cpu") else X.detach().cpu()
        # Half precision is too coarse for sums, and PyTorch has few operations for its wider unsigned types.
        if (X.is_floating_point() and X.element_size() < 4) or (not X.is_signed() and X.element_size() > 1):
            X = X.float() if X.element_size() < 4 else X.double()
    is_array = isinstance(X, np.ndarray) or is_tensor(X) or is_dask(X) or is_encoded(X)
    if is_array and np.isnan(X.shape).any():
        raise ValueError("The Dask array's shape is unknown. Call X.compute_chunk_sizes() first.")
    if is_array and len(X.shape) > 1 and all(X.shape) and cell_type(X).kind in "biuf":
        return np.asarray(X) if isinstance(X, np.matrix) else X
    array = check_array(host(X), allow_nd=True, ensure_all_finite=False, input_name="X")
    if not array.size:
        raise ValueError(f"X has shape {array.shape}. Every mode needs at least one cell.")
    return array.astype(np.float64) if array.dtype.kind not in "biuf" else array


def is_dask(source: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(source, sys.modules["dask.array"].Array)


def is_encoded(source: Any) -> bool:
    """Whether every read decodes a file, or makes a new array."""
    return isinstance(source, Stream)


def is_packed(source: Any) -> bool:
    """Whether a run of rows is a C-ordered view."""
    if is_tensor(source):
        return bool(source.is_contiguous())
    return isinstance(source, np.ndarray) and not np.ma.isMaskedArray(source) and source.flags.c_contiguous


def cell_type(source: Any) -> np.dtype:
    return np.dtype(host(source.new_empty(0)).dtype if is_tensor(source) else source.dtype)


def read(source: Any, rows: slice | Array) -> DeviceArray:
    """Some rows, with NaN in masked cells. A tensor's stay on its device."""
    if is_encoded(source) and not isinstance(rows, slice):
        ordered, places = np.unique(rows, return_inverse=True)  # h5py takes only increasing rows.
        return np.asarray(source[ordered])[places]
    block = source[rows]
    if is_dask(block):
        block = block.compute()
    if np.ma.is_masked(block):
        return np.where(np.ma.getmaskarray(block), np.float32("nan"), np.ma.getdata(block))
    return block if is_tensor(block) else np.asarray(block)


def reader(source: Any, rows: slice) -> Callable[[], Array]:
    """A function that reads `rows` in another process. It holds a path where there is one."""
    if is_encoded(source):
        return partial(read, source, rows)
    if place := mapped.place_of(source[rows]):
        return partial(mapped.read, *astuple(place))
    return partial(np.asarray, host(read(source, rows)))
