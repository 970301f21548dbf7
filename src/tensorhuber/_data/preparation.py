"""From a raw block to working values: shifted, scaled, repaired, and without the cells that are not used."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, DeviceArray, host, like, space
from tensorhuber._data.samples import Samples

# Smoothing and the mode designs need whole boxes, so leaving cells out pays only from this share on.
PACKED_SHARE = 0.2


@dataclass(frozen=True)
class Patch:
    """New values for some cells of one sample. Repairs are kept apart from X, which never changes."""

    cells: Array
    values: Array

    @classmethod
    def of(cls, marked: Array, values: Array) -> "Patch":
        return cls(np.flatnonzero(marked).astype(np.min_scalar_type(len(marked))), values)


Patches = dict[int, Patch]


def standardise(raw: DeviceArray, shift: Array, factor: Array | float, out: DeviceArray) -> None:
    """Write ``(raw - shift) * factor`` into `out`. The subtraction runs in the type of `shift`."""
    xp = space(out)
    with np.errstate(invalid="ignore", over="ignore"):
        if xp is not np:
            exact = xp.asarray(shift, device=out.device)
            out[:] = (like(exact, raw) - exact) * like(exact, np.asarray(factor))
        elif np.any(np.abs(np.log10(np.max(factor))) > 8):  # The differences may not fit in float32.
            np.multiply(host(raw) - shift, factor, out=out)
        else:
            np.subtract(host(raw), shift, out=out) if shift.any() else np.copyto(out, host(raw), "unsafe")
            if np.ndim(factor) or factor != 1:
                out *= like(out, factor)


@dataclass(frozen=True)
class Columns:
    """The cells that a block holds: all of them, or those `used`."""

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
    def around(cls, columns: Columns, shape: tuple[int, ...]) -> "Box":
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


@dataclass(frozen=True)
class Preparation:
    """What is known of X before the first pass. `centre` and `size` need only be rough.

    With `strict`, a value in an `ignored` cell is an error.
    """

    centre: Array
    size: float
    ignored: Array
    is_near_zero: bool
    strict: bool = False
    patches: Patches = field(default_factory=dict)

    @classmethod
    def guess(cls, samples: Samples) -> "Preparation":
        """From a few samples of X that has no holes but those that all samples share."""

        def look(tensors: Array) -> Preparation:
            few = tensors.reshape(7, -1).astype(np.float64)
            a, b, c = few[1::2]
            centre = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
            with np.errstate(invalid="ignore"):
                span = np.ptp(few, axis=0)
            size = float(span.max(initial=0, where=np.isfinite(span)))
            is_near_zero = bool((np.abs(centre) <= 100 * span).all())
            return cls(np.where(np.isfinite(centre), centre, 0), size, np.isnan(few[0]), is_near_zero, True)

        return samples.apply(look, np.linspace(0, len(samples) - 1, 7).astype(int))

    def take(self, rows: Array) -> "Preparation":
        kept = {place: self.patches[row] for place, row in enumerate(rows.tolist()) if row in self.patches}
        return replace(self, patches=kept)


class Conversion:
    """A `Preparation` as a step on blocks. It holds no reference to X, so it can travel to a worker."""

    def __init__(
        self, preparation: Preparation, centred: bool, dtype: np.dtype, template: DeviceArray
    ) -> None:
        size, self._patches, self._strict = preparation.size, preparation.patches, preparation.strict
        ignored = preparation.ignored
        self.factor = 1.0 if not size or 1e-8 < size < 1e8 else 1 / size
        packs = not self._strict and ignored.mean() >= PACKED_SHARE
        self.columns = Columns(len(ignored), np.flatnonzero(~ignored) if packs else None)
        shifts = centred and not preparation.is_near_zero
        # The subtraction runs in X's own precision or better, and the shift is rounded to it.
        is_single = np.result_type(dtype, host(template).dtype) == np.float32 and self.factor == 1
        shift = (preparation.centre * shifts).astype(np.float32 if is_single else np.float64)
        self._shift, self.shift = self.columns.packed(shift), shift.astype(np.float64)
        self._holes = np.flatnonzero(self.columns.packed(ignored))
        self.is_plain = not (shifts or self.factor != 1 or ignored.any() or self._patches)

    def __call__(self, raw: DeviceArray, rows: slice, out: DeviceArray) -> None:
        standardise(self.columns.packed(raw), self._shift, self.factor, out)
        if patched := [row for row in range(rows.start, rows.stop) if row in self._patches]:
            patches, used = [self._patches[row] for row in patched], self.columns.used
            cells = np.concatenate([patch.cells for patch in patches], dtype=np.intp)
            values = (np.concatenate([patch.values for patch in patches]) - self.shift[cells]) * self.factor
            places = np.repeat(np.subtract(patched, rows.start), [len(patch.cells) for patch in patches])
            out[places, cells if used is None else used.searchsorted(cells)] = like(out, values)
        if self._holes.size and self._strict:
            # A value in an ignored cell becomes NaN, so that the summary finds it.
            xp = space(out)
            out[:, self._holes] = like(out, xp.where(xp.isnan(out[:, self._holes]), 0, np.nan))
        elif self._holes.size:
            out[:, self._holes] = 0
