"""Where the cells in use lie: among the columns of a block, and within a sample."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, DeviceArray, space


@dataclass(frozen=True)
class Columns:
    """The cells that a block holds: all of them, or those `used`. `is_compiled` allows numba."""

    n_cells: int
    used: Array | None = None
    is_compiled: bool = False

    @property
    def width(self) -> int:
        return self.n_cells if self.used is None else len(self.used)

    def packed(self, by_cell: DeviceArray) -> DeviceArray:
        if self.used is None:
            return by_cell
        return by_cell.take(self.used, axis=-1) if space(by_cell) is np else by_cell[..., self.used]

    def unpacked(self, packed: DeviceArray) -> DeviceArray:
        if self.used is None:
            return packed
        shape = *packed.shape[:-1], self.n_cells
        by_cell = space(packed).zeros(shape, dtype=packed.dtype, device=packed.device)
        if self.is_compiled and space(packed) is np:
            from tensorhuber._data.thin import scatter

            scatter(packed.reshape(-1, self.width), self._runs, by_cell.reshape(-1, self.n_cells))
        else:
            by_cell[..., self.used] = packed
        return by_cell

    @cached_property
    def _runs(self) -> Array:
        """For each run of neighbours: its first column, its first cell, and its length."""
        assert self.used is not None
        starts = np.flatnonzero(np.diff(self.used, prepend=-2) > 1)
        return np.column_stack([starts, self.used[starts], np.diff(starts, append=self.width)])


@dataclass(frozen=True)
class Box:
    """The smallest box of cells that holds those in use. Solvers see only this part of a sample."""

    whole: tuple[int, ...]
    sides: tuple[slice, ...]

    @classmethod
    def around(cls, columns: Columns, shape: tuple[int, ...]) -> Box:
        if columns.used is None:
            return cls(shape, tuple(slice(0, size) for size in shape))
        places = np.unravel_index(columns.used, shape)
        return cls(shape, tuple(slice(int(place.min()), int(place.max()) + 1) for place in places))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.sides)

    @property
    def margins(self) -> list[tuple[int, int]]:
        return [(side.start, size - side.stop) for side, size in zip(self.sides, self.whole)]

    def cropped(self, by_cell: Array) -> Array:
        return by_cell.reshape(self.whole)[self.sides].ravel()

    def padded(self, rows: Array, value: Any = 0) -> Array:
        """(m, cells of the box) as (m, cells of a sample)."""
        tensors = np.pad(rows.reshape(len(rows), *self.shape), [(0, 0), *self.margins], constant_values=value)
        return tensors.reshape(len(rows), prod(self.whole))
