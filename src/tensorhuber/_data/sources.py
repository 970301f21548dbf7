"""The things that X can be, and how to take rows from each."""

import sys
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import check_array

from tensorhuber._arrays import Array, DeviceArray, host, is_tensor
from tensorhuber._formats.files import open_image
from tensorhuber._formats.stack import FileStack


def as_source(X: Any) -> Any:
    """Check X without reading it, and return something with `shape` whose rows `read` can take."""
    if isinstance(X, str | PathLike):
        raise ValueError(
            f"X is the path {str(X)!r}. Give a list of image files, or use tensorhuber.io.read_study."
        )
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) is not None and getattr(X, "ndim", 0) == 1):
        if len(X) and all(isinstance(sample, str | PathLike) for sample in X):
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
        X = X.detach()
        X = X.float() if X.is_floating_point() and X.element_size() < 4 else X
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
    """Whether every read decodes a file: a list of images, or an array of h5py or Zarr."""
    return isinstance(source, FileStack) or (
        hasattr(source, "chunks") and hasattr(source, "attrs") and not hasattr(source, "dims")
    )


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
    if isinstance(source, FileStack):
        return partial(
            _read_files,
            [path.absolute() for path in source.paths[rows]],
            source.paths[0].absolute(),
            source.variable,
        )
    if isinstance(source, np.memmap) and source.flags.c_contiguous and str(source.filename).endswith(".npy"):
        return partial(_read_stacked, Path(str(source.filename)), None, rows)
    if is_encoded(source) and hasattr(source, "file"):
        return partial(_read_stacked, Path(source.file.filename).absolute(), source.name, rows)
    return partial(read, source, rows) if is_encoded(source) else partial(np.asarray, read(source, rows))


def _read_files(paths: list[Path], first: Path, variable: str | None) -> Array:
    return FileStack([first, *paths], variable)[1:]


def _read_stacked(path: Path, variable: str | None, rows: slice) -> Array:
    return np.array(open_image(path, variable).values[rows])
