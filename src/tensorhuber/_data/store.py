"""The store: it hands X to the passes in blocks, in working precision.

Solvers see ``(X - centre) / unit``. Every pass is linear in X, so the store only brings blocks
near enough to that for float32 to be safe, and a pass corrects its small result with `offset` and
`gain`. X that is already near enough is never copied.
"""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorhuber._arrays import Array, DeviceArray, double, host, is_tensor, like, place_for, product, space
from tensorhuber._data.device import room_on, template_on
from tensorhuber._data.layout import Box, Columns
from tensorhuber._data.preparation import Conversion, Preparation
from tensorhuber._data.samples import Samples, name_rows

SMALL_COPY_BYTES = 2**26
# Kernels take seconds to compile, which only X of this many cells repays.
COMPILED_CELLS = 2**23


def refuse_non_finite(samples: Samples, ignored: Array) -> None:
    """Raise a `ValueError` naming the samples with an infinity, or with NaN outside `ignored`."""

    def flag(block: Array, _: slice) -> Array:
        block = host(block)
        return np.column_stack([np.isinf(block).any(axis=1), (np.isnan(block) & ~ignored).any(axis=1)])

    infinite, missing = (samples.row_numbers(mask) for mask in samples.blocks().join(flag).T)
    if len(infinite):
        raise ValueError(f"X contains infinity in {name_rows(infinite)}. Correct or drop those samples.")
    if len(missing):
        raise ValueError(
            f"X contains NaN in {name_rows(missing)}. "
            "This estimator ignores only cells that are NaN in every "
            "training sample. Use TensorRegressor (--method auto), which fills holes, or drop those samples."
        )


class Store:
    """X as `blocks` of shape (n, `width`), which may be the caller's own memory and are never written to.

    Attributes
    ----------
    box : the part of a sample that `shape`, and all that has a value for each cell, cover.
    centre, unit : solvers see ``(X - centre) / unit``, whose cells have a mean square of one.
    offset, gain : the same values from a block, as ``(block - offset) * gain``.
    power : each cell's mean square, as solvers see it.
    ignored : the cells that read as zero.
    columns : which cells a block holds.
    template : an empty array of the blocks' type, on their device.
    """

    def __init__(
        self,
        samples: Samples,
        weights: Array,
        dtype: DTypeLike,
        centred: bool = True,
        device: Any = None,
        preparation: Preparation | None = None,
        is_brief: bool = False,
    ) -> None:
        self.samples, self.weights, self.centred, self.device = samples, weights, centred, device
        self.dtype: np.dtype = np.dtype(dtype)
        self.template = template_on(device, dtype)
        self._preparation = preparation or Preparation.guess(samples)
        convert = Conversion(self._preparation, centred, samples.dtype, self.template)
        self.box = Box.around(convert.columns, samples.shape[1:])
        self.n_samples, self.shape, self.n_cells = len(samples), self.box.shape, prod(self.box.shape)
        self.blocks, self.ignored = samples.blocks(), self.box.cropped(self._preparation.ignored)
        packs = convert.columns.width < self.n_cells
        self.columns = Columns(
            self.n_cells, np.flatnonzero(~self.ignored) if packs else None, self.repays_compiling
        )
        self.width = self.columns.width
        is_there = samples.tensor_device == (None if device is None else self.template.device)
        is_ready = convert.is_plain and self.blocks.are_views and samples.dtype == self.dtype and is_there
        if not is_ready:
            self.blocks = self.blocks.derive(
                convert, self.width, self.template, not is_brief and self._affords_copy()
            )
        self._offsets: dict[Any, DeviceArray] = {}
        self._summarise()
        self.centre = self.offset / convert.factor + self.box.cropped(convert.shift)
        self.unit = 1 / (self.gain * convert.factor)

    @property
    def repays_compiling(self) -> bool:
        return self.device is None and self.n_samples * self.n_cells >= COMPILED_CELLS

    @cached_property
    def slice_power(self) -> list[Array]:
        """For each mode, the mean `power` of each of its slices: one where a slice is constant."""
        power = self.power.reshape(self.shape)
        means = [np.moveaxis(power, d, 0).reshape(size, -1).mean(axis=1) for d, size in enumerate(self.shape)]
        return [np.where(mean > 0, mean, 1) for mean in means]

    @cached_property
    def double(self) -> Store:
        """The same data in float64."""
        if self.dtype == np.float64:
            return self
        return Store(self.samples, self.weights, np.float64, self.centred, self.device, self._preparation)

    @property
    def finest(self) -> Store:
        """`double` if a solver has needed it, and else this store."""
        return vars(self).get("double", self)

    @property
    def has_room(self) -> bool:
        """Whether a working copy of X fits in memory."""
        size = self.n_samples * self.width * self.dtype.itemsize
        return size <= room_on(self.device, self.samples.memory_limit)

    def offset_beside(self, array: DeviceArray) -> DeviceArray:
        """`offset` with the device and the type of `array`."""
        if array.dtype not in self._offsets:
            self._offsets[array.dtype] = like(array, self.offset)
        return self._offsets[array.dtype]

    def placed_for(self, passes: int) -> Store:
        """This store, or one on the host if that many passes are too little work for a device."""
        if self.device is None or is_tensor(place_for(passes * self.n_samples * self.width, self.template)):
            return self
        return Store(self.samples, self.weights, self.dtype, self.centred, None, self._preparation)

    def take(self, rows: Array, is_brief: bool = False) -> Store:
        """The store of some rows, with a centre and unit of its own. One that `is_brief` repays no copy."""
        parts = self.samples[rows], self.weights[rows], self.dtype, self.centred, self.device
        return Store(*parts, self._preparation.take(rows), is_brief)

    def _affords_copy(self) -> bool:
        size = self.n_samples * self.width * self.dtype.itemsize
        if not self.has_room:
            return False
        is_half = 2 * size <= prod(self.samples.shape) * self.samples.dtype.itemsize
        if self.device is not None or is_half:
            return True
        if self._preparation.patches:
            return size <= SMALL_COPY_BYTES
        # The paper's estimator makes dozens of passes, and the others make hundreds.
        return size <= SMALL_COPY_BYTES or not self._preparation.strict

    def _summarise(self) -> None:
        share = like(self.template, self.weights / self.weights.sum())
        even = not np.ptp(self.weights)

        def moments(block: DeviceArray, rows: slice) -> DeviceArray:
            xp = space(block)
            with np.errstate(invalid="ignore", over="ignore"):
                weighted, gain = (block, share[0]) if even else (block * share[rows, None], 1)
                return xp.stack([product(share[rows], block), gain * xp.einsum("ij,ij->j", weighted, block)])

        with np.errstate(invalid="ignore"):
            mean, square = self.columns.unpacked(host(double(self.blocks.sum(moments))))
        if not np.isfinite(square).all():
            if self._preparation.strict:
                refuse_non_finite(self.samples, self.ignored & np.isfinite(square))
            raise ValueError(
                "Some values of X are too far from the rest to compute with. Look for a fill value."
            )
        if self.ignored.all():
            raise ValueError("Every cell of X is NaN. Check how X was read.")
        self.offset = mean if self.centred else np.zeros_like(mean)
        variance = np.maximum(square - self.offset**2, 0)
        self.gain = float(variance.mean() ** -0.5) if variance.any() else 1.0
        self.power = variance * self.gain**2
