"""`Samples`: tensors with their covariates and groups, sliced together."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from tensorhuber._arrays import Array


class Samples:
    """Tensors, covariates and groups as one object that scikit-learn can split.

    scikit-learn passes only ``X`` to ``predict``, so whatever a prediction needs travels here.
    Taking rows never copies the tensors.

    Parameters
    ----------
    X : array of shape (N, I1, ..., ID)
        One tensor for each sample, samples first. Masked cells count as NaN.
    covariates : array of shape (N, I0) or (N,), optional
        Numbers that enter the model linearly.
    groups : array of shape (N,), optional
        Labels of samples that belong together, such as a subject or a field. They steer the
        folds inside tensorhuber's estimators. scikit-learn's splitters need ``groups=`` as well.
    axes : mapping, optional
        For each mode in order, its name and its coordinates (or None), for plots and checks.

    Examples
    --------
    >>> data = Samples(np.zeros((10, 4, 3)), covariates=np.arange(10), axes={"time": None, "band": [1, 2, 5]})
    >>> data[[2, 7]].shape, data[[2, 7]].covariates.tolist()
    ((2, 4, 3), [[2.0], [7.0]])
    """

    def __init__(
        self,
        X: ArrayLike,
        covariates: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        axes: Mapping[str, ArrayLike | None] | None = None,
    ) -> None:
        self._array = _as_tensors(X)
        self._rows: Array | None = None
        self.covariates = None if covariates is None else as_numbers(covariates, "covariates")
        self.covariate_names = [str(name) for name in getattr(covariates, "columns", [])]
        self.groups = None if groups is None else np.asarray(groups)
        self.axes = None if axes is None else _as_axes(axes, self.shape[1:])
        if self.covariates is not None:
            if self.covariates.ndim not in (1, 2):
                raise ValueError(f"covariates has shape {self.covariates.shape}. Give one row a sample.")
            self.check_length("covariates", len(self.covariates))
            self.covariates = self.covariates.reshape(len(self), -1)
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
        return self._array.dtype

    def read(self, rows: slice | Array) -> Array:
        """Return some of the tensors, as a view where that is possible."""
        block = self._array[rows if self._rows is None else self._rows[rows]]
        if np.ma.is_masked(block):
            return np.where(np.ma.getmaskarray(block), np.float32("nan"), np.ma.getdata(block))
        return np.asarray(block)

    def is_packed(self, dtype: np.dtype) -> bool:
        """Whether `read` gives C-ordered views of this type."""
        whole = self._rows is None and not np.ma.isMaskedArray(self._array)
        return whole and self.dtype == dtype and self._array.flags.c_contiguous

    def row_numbers(self, chosen: Array) -> Array:
        """Where the samples marked in `chosen` stand in the array that was wrapped."""
        return np.flatnonzero(chosen) if self._rows is None else self._rows[chosen]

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
        return len(self._array if self._rows is None else self._rows)

    def __getitem__(self, key: Any) -> "Samples":
        if isinstance(key, tuple):
            if len(key) != 2 or key[1] is not Ellipsis:
                raise IndexError(
                    "Samples can be indexed by rows only. Slice the cells of X before wrapping it."
                )
            key = key[0]
        taken = np.atleast_1d(np.arange(len(self))[key])
        part = copy(self)
        part._rows = taken if self._rows is None else self._rows[taken]
        part.covariates = None if self.covariates is None else self.covariates[taken]
        part.groups = None if self.groups is None else self.groups[taken]
        return part

    def __repr__(self) -> str:
        covariates = 0 if self.covariates is None else self.covariates.shape[1]
        return f"Samples(shape={self.shape}, covariates={covariates}, grouped={self.groups is not None})"


def as_numbers(values: ArrayLike, name: str) -> Array:
    """Convert to float64, with NaN for masked entries."""
    if np.iscomplexobj(np.asarray(values)):
        raise ValueError(f"Complex data not supported: give {name} as real numbers.")
    try:
        return np.ma.filled(np.ma.asarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only ({error}). Encode text as numbers first.") from error


def name_rows(rows: Array) -> str:
    """Row numbers for a message, such as 'rows 3, 8 (from 0)'."""
    listed = ", ".join(str(row) for row in rows[:8])
    more = f" and {len(rows) - 8} more" if len(rows) > 8 else ""
    return f"row{'s' * (len(rows) > 1)} {listed}{more} (from 0)"


def _as_tensors(X: Any) -> Array:
    if isinstance(X, np.ndarray) and X.ndim > 1 and X.size and X.dtype.kind in "biuf":
        return np.asarray(X) if isinstance(X, np.matrix) else X
    if isinstance(X, list | tuple) and any(np.ma.isMaskedArray(sample) for sample in X):
        return _as_tensors(np.ma.stack(X))
    array = check_array(X, allow_nd=True, ensure_all_finite=False, input_name="X")
    if not array.size:
        raise ValueError(f"X has shape {array.shape}. Every mode needs at least one cell.")
    return array.astype(np.float64) if array.dtype.kind not in "biuf" else array


def _as_axes(axes: Mapping[str, ArrayLike | None], shape: tuple[int, ...]) -> dict[str, Array]:
    if not isinstance(axes, Mapping) or len(axes) != len(shape):
        raise ValueError(f"axes must map a name to coordinates, or None, for each of the {len(shape)} modes.")
    named = {}
    for (name, values), size in zip(axes.items(), shape):
        named[name] = np.arange(size) if values is None else np.asarray(values)
        if named[name].shape != (size,):
            raise ValueError(
                f"Axis {name!r} has {size} cells but {named[name].size} coordinates. Give one each."
            )
    return named
