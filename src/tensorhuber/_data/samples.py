"""`Samples`: tensors with their covariates and groups, sliced together."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tensorhuber._arrays import Array, host, is_tensor
from tensorhuber._data import cache, categories, cluster, labels, mapped, sources
from tensorhuber._data.blocks import TALL_CELLS, Blocks, LocalBlocks
from tensorhuber._formats import nifti
from tensorhuber._formats.image import Geometry
from tensorhuber._formats.stored import StoredArray
from tensorhuber._memory import memory_bytes
from tensorhuber._threads import own_threads


class Samples:
    """Tensors, covariates and groups as one object that scikit-learn can split.

    scikit-learn passes only ``X`` to ``predict``, so whatever a prediction needs travels here.
    Taking rows never copies the tensors.

    Parameters
    ----------
    X : array of shape (N, I1, ..., ID)
        One tensor for each sample, samples first. Masked cells count as NaN. It may also be a memory
        map, an HDF5 or Zarr array, a list of image files, a PyTorch tensor or a Dask array. A DataFrame,
        an xarray DataArray and MNE's epochs bring their own `axes`, as do nibabel's images: a list of them,
        or one with the samples on its last axis.
    covariates : array of shape (N, I0) or (N,), optional
        They enter the model linearly. A column of text becomes indicators against its first category
        in alphabetical order, and dates and durations become days.
    groups : array of shape (N,), optional
        Labels of samples that belong together, such as a subject or a field. They steer the
        folds inside tensorhuber's estimators. scikit-learn's splitters need ``groups=`` as well.
    axes : mapping, optional
        For each mode in order, its name and its coordinates (or None). They label plots, and
        ``predict`` brings modes and cells into the order that ``fit`` saw.
    memory_limit : int or str, optional
        The bytes, or a size such as "2GB", that blocks and working copies of X may take. The default
        is half of the memory that the process can have.
    confounds : array of shape (N, c) or (N,), optional
        Numbers or text, such as the site, that the maps and the scores must owe nothing to. A fit
        adjusts for them, curves included, and ``predict`` does not need them.

    Examples
    --------
    >>> data = Samples(np.zeros((10, 4, 3)), covariates=np.arange(10), axes={"time": None, "band": [1, 2, 5]})
    >>> data[[2, 7]].shape, data[[2, 7]].covariates.tolist()
    ((2, 4, 3), [[2.0], [7.0]])
    """

    def __init__(
        self,
        X: Any,
        covariates: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        axes: Mapping[str, ArrayLike | None] | None = None,
        memory_limit: int | str | None = None,
        *,
        confounds: ArrayLike | None = None,
    ) -> None:
        geometry: Geometry | None = None
        if nifti.is_volume(X):
            X, geometry = _volumes(X)
        X, own = labels.unlabelled(X)
        self._array = sources.as_source(X)
        # Where the cells lie, if X came from files.
        self.geometry: Geometry | None = getattr(self._array, "geometry", geometry)
        if self.geometry and (geometry or nifti.is_volume(X[0] if isinstance(X, list | tuple) else None)):
            own = dict(self.geometry.axes)
        axes = own if axes is None else axes
        self.memory_limit = memory_bytes(memory_limit)
        self._rows: Array | None = None
        self._numbers: Array | None = None
        self.axes = None if axes is None else labels.as_axes(axes, self.shape[1:])
        # How `read_study` read these samples, for a model to keep.
        self.schema: dict[str, Any] | None = None
        # For windows of a scene, (N, 2): their places, in units of their width.
        self.footprints: Array | None = None
        self._describe(covariates, groups)
        self._confound(confounds)

    def described(
        self, covariates: ArrayLike | None, groups: ArrayLike | None, confounds: ArrayLike | None = None
    ) -> Samples:
        """The same tensors with other covariates, groups and confounds."""
        part = copy(self)
        part._describe(covariates, groups)
        part._confound(confounds)
        return part

    def grouped(self, groups: ArrayLike | None) -> Samples:
        """The same samples in other groups."""
        part = copy(self)
        part._group(groups)
        return part

    def encoded(self, encoding: categories.Encoding) -> Samples:
        """The same samples with their text covariates in the categories that a model knows."""
        if self._text is None:
            return self
        if dates := [name for name, levels in self.encoding.items() if levels == [] != encoding.get(name)]:
            raise ValueError(f"Covariate {dates[0]!r} holds dates, but the model had numbers. Give it those.")
        part = copy(self)
        part._describe(self._text, self.groups, encoding)
        return part

    def aligned(self, known: labels.Axes) -> Samples:
        """The same samples with their modes and cells in the order of a model's axes."""
        order, places = labels.alignment(self.axes or known, known)
        if all((np.diff(part) > 0).all() for part in (np.array(order), *places)):
            return self
        part = copy(self)
        part._array, part.axes = sources.rearranged(self._array, order, places), known
        part.geometry = None
        return part

    def transformed(self, step: Callable[[Array], Array] | None) -> Samples:
        """The same samples, each after a step that keeps its shape."""
        if step is None:
            return self
        part = copy(self)
        part._array = sources.transformed(self._array, step)
        return part

    def _describe(
        self, covariates: Any, groups: ArrayLike | None, encoding: categories.Encoding | None = None
    ) -> None:
        self._text, self.encoding = None, {}
        if covariates is not None and np.ndim(covariates) in (1, 2) and _may_hold_text(covariates):
            table = pd.DataFrame(covariates)
            self.encoding = categories.learn_encoding(table) if encoding is None else encoding
            if any(levels is not None for levels in self.encoding.values()):
                self._text, covariates = table, categories.encode(table, self.encoding)
        self.covariates = None if covariates is None else as_numbers(covariates, "covariates")
        self.covariate_names = [str(name) for name in getattr(covariates, "columns", [])]
        if self.covariates is not None:
            if self.covariates.ndim not in (1, 2):
                raise ValueError(f"covariates has shape {self.covariates.shape}. Give one row a sample.")
            self.check_length("covariates", len(self.covariates))
            self.covariates = self.covariates.reshape(len(self), -1)
        self._group(groups)

    def _confound(self, confounds: Any) -> None:
        self.confounds: Array | None = None
        self.confound_names: list[str] = []
        if confounds is None:
            return
        if np.ndim(confounds) not in (1, 2):
            raise ValueError(f"confounds has shape {np.shape(confounds)}. Give one row a sample.")
        self.check_length("confounds", len(confounds))
        table = pd.DataFrame(host(confounds))
        # Whole numbers in a categorical column are codes.
        table = table.apply(
            lambda column: (
                column.cat.rename_categories("#{}".format) if column.dtype == "category" else column
            )
        )
        table = categories.encode(table, categories.learn_encoding(table))
        self.confounds, self.confound_names = as_numbers(table, "confounds"), list(table.columns)

    def _group(self, groups: ArrayLike | None) -> None:
        self.groups = None if groups is None else np.asarray(host(groups))
        if self.groups is not None:
            if self.groups.shape[1:] not in ((), (1,)) or not self.groups.ndim:
                raise ValueError(f"groups has shape {self.groups.shape}. Give one label a sample.")
            self.check_length("groups", len(self.groups))
            self.groups = self.groups.ravel()

    @property
    def shape(self) -> tuple[int, ...]:
        """(N, I1, ..., ID)."""
        return len(self), *self._array.shape[1:]

    @property
    def X(self) -> Array:
        """The tensors. Rows that were taken by indexing are gathered into a new array."""
        return self.read(slice(None))

    @property
    def dtype(self) -> np.dtype:
        """The type of the tensors' cells."""
        return sources.cell_type(self._array)

    @property
    def tensor_device(self) -> Any:
        """The PyTorch device that X lies on, or None."""
        return self._array.device if is_tensor(self._array) else None

    @property
    def is_on_cluster(self) -> bool:
        return sources.is_dask(self._array)

    def read(self, rows: slice | Array) -> Array:
        """Return some of the tensors as a NumPy array, a view where that is possible."""
        return host(sources.read(self._array, self._chosen(rows)))

    def apply(self, task: Callable[[Array], Any], rows: Array) -> Any:
        """``task(self.read(rows))``, run where X lies."""
        if sources.is_dask(self._array):
            return cluster.apply(task, self._array[self._chosen(rows)])
        return task(self.read(rows))

    def blocks(self) -> Blocks:
        """The tensors as they are, flattened, in blocks of rows."""
        if sources.is_dask(self._array):
            return cluster.Shards.of(self._array[self._chosen(slice(None))], self.memory_limit)
        are_views = self._rows is None and sources.is_packed(self._array)

        def read(rows: slice) -> Array:
            return sources.read(self._array, self._chosen(rows)).reshape(rows.stop - rows.start, -1)

        size = len(self), prod(self.shape[1:])
        return LocalBlocks(read, size, self.memory_limit, are_views, on_device=is_tensor(self._array))

    @contextmanager
    def opened(self, many: bool = True) -> Iterator[Samples]:
        """The same samples, ready for `many` passes: files are decoded once, and a cluster holds its shards.

        For one pass, only a file that keeps no sample in one piece is decoded first.
        """
        with ExitStack() as stack:
            part = copy(self)
            if sources.is_dask(self._array) and many:
                part._array = cluster.persisted(self._array[self._chosen(slice(None))], self.memory_limit)
            elif sources.is_encoded(self._array) and (many or self._array.is_interleaved):
                with own_threads():
                    part._array = stack.enter_context(
                        cache.decoded(self._decode, self.shape, self.dtype, self.memory_limit)
                    )
            else:
                yield self
                return
            part._rows, part._numbers = None, self.row_numbers(np.ones(len(self), bool))
            yield part

    def _decode(self, write: cache.Write) -> None:
        """Read each part of the file once: by rows, or else by slices of the first mode."""
        if not self._array.is_interleaved:
            self.blocks().map(lambda block, rows: write(block, rows, 0), isinstance(self._array, StoredArray))
            return
        (n, depth, *rest), rows = self._array.shape, self._chosen(slice(None))
        step = max(min(self.memory_limit // 64, TALL_CELLS) // (n * prod(rest)), 1)
        for start in range(0, depth, step):
            block = self._array[:, start : start + step][rows]
            write(block.reshape(len(self), -1), slice(0, len(self)), start * prod(rest))

    def on_cluster(self) -> Samples:
        """The same samples as a Dask array, which the workers read from the files."""
        part = copy(self)
        part._array = cluster.spread_out(self._array)
        return part

    def _chosen(self, rows: slice | Array) -> slice | Array:
        return rows if self._rows is None else self._rows[rows]

    def row_numbers(self, chosen: Array) -> Array:
        """Where the samples marked in `chosen` stand in the array that was wrapped."""
        return np.flatnonzero(chosen) if self._numbers is None else self._numbers[chosen]

    def check_length(self, name: str, length: int) -> None:
        """Raise a `ValueError` unless `length` is the number of samples."""
        if length == len(self):
            return
        remedy = f"Give {name} one entry for each sample."
        if length == self.shape[-1]:
            remedy = "The last axis of X has that length: put samples first with np.moveaxis(X, -1, 0)."
        raise ValueError(
            f"Inconsistent numbers of samples: X has {len(self)} (shape {self.shape}) "
            f"but {name} has {length}. {remedy}"
        )

    def __len__(self) -> int:
        return int(self._array.shape[0]) if self._rows is None else len(self._rows)

    def __getitem__(self, key: Any) -> Samples:
        if isinstance(key, tuple):
            if len(key) != 2 or key[1] is not Ellipsis:
                raise IndexError(
                    "Samples can be indexed by rows only. Slice the cells of X before wrapping it."
                )
            key = key[0]
        taken = np.array(np.arange(len(self))[key], ndmin=1)
        part = copy(self)
        part._rows = taken if self._rows is None else self._rows[taken]
        part._numbers = taken if self._numbers is None else self._numbers[taken]
        part.covariates = None if self.covariates is None else self.covariates[taken]
        part.groups = None if self.groups is None else self.groups[taken]
        part.confounds = None if self.confounds is None else self.confounds[taken]
        part.footprints = None if self.footprints is None else self.footprints[taken]
        part._text = None if self._text is None else self._text.iloc[taken]
        return part

    def __copy__(self) -> Samples:
        part = object.__new__(type(self))
        vars(part).update(vars(self))
        return part

    def __getstate__(self) -> dict[str, Any]:
        """A slice of an array pickles only its own rows. Files and Dask arrays travel as references."""
        if self._rows is None or sources.is_dask(self._array) or sources.is_encoded(self._array):
            return vars(self)
        if place := mapped.place_of(self._array):
            return vars(self) | {"_array": place}
        return vars(self) | {"_array": sources.read(self._array, self._rows), "_rows": None}

    def __repr__(self) -> str:
        covariates = 0 if self.covariates is None else self.covariates.shape[1]
        return f"Samples(shape={self.shape}, covariates={covariates}, grouped={self.groups is not None})"


def _volumes(volume: Any) -> tuple[Array, Geometry]:
    image = nifti.from_volume(volume)
    if image.values.ndim < 4:
        raise ValueError(
            "X is a single volume. Give a list of volumes, or a 4-D image with one for each sample."
        )
    return np.moveaxis(image.values, -1, 0), image.geometry.without_axis(image.values.ndim - 1)


def _may_hold_text(covariates: Any) -> bool:
    return np.asarray(host(covariates)).dtype.kind in "OSUmM"


def as_numbers(values: ArrayLike, name: str) -> Array:
    """Convert to float64, with NaN for masked entries."""
    values = host(values)
    if np.iscomplexobj(np.asarray(values)):
        raise ValueError(f"Complex data not supported: give {name} as real numbers.")
    if np.asarray(values).dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or durations. Give numbers, such as days, with NaN for NaT.")
    try:
        return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only ({error}). Correct those values.") from error


def name_rows(rows: Array) -> str:
    """Row numbers for a message, such as 'rows 3, 8 (from 0)'."""
    listed = ", ".join(str(row) for row in rows[:8])
    more = f" and {len(rows) - 8} more" if len(rows) > 8 else ""
    return f"row{'s' * (len(rows) > 1)} {listed}{more} (from 0)"
