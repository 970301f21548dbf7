"""From a raw block to working values: shifted, scaled, repaired, and without the cells that are not used."""

from dataclasses import dataclass, field, replace

import numpy as np

from tensorhuber._arrays import Array, DeviceArray, host, like, space
from tensorhuber._data.layout import Columns
from tensorhuber._data.samples import Samples

# Smoothing and the mode designs need whole boxes, so leaving cells out pays only from this share on.
PACKED_SHARE = 0.2


@dataclass(frozen=True)
class Patch:
    """New values for some cells of one sample. Repairs are kept apart from X, which never changes."""

    cells: Array
    values: Array

    @classmethod
    def of(cls, marked: Array, values: Array) -> Patch:
        return cls(np.flatnonzero(marked).astype(np.min_scalar_type(len(marked))), values)


Patches = dict[int, Patch]


def standardise(raw: DeviceArray, shift: Array, factor: Array | float, out: DeviceArray) -> None:
    """Write ``(raw - shift) * factor`` into `out`. `shift`, a vector or a lone zero, sets the precision."""
    xp = space(out)
    with np.errstate(invalid="ignore", over="ignore"):
        if xp is not np:
            exact = xp.asarray(shift, device=out.device)
            out[:] = (like(exact, raw) - exact) * like(exact, np.asarray(factor))
        elif np.any(np.abs(np.log10(np.max(factor))) > 8):  # The differences may not fit in float32.
            np.multiply(host(raw) - shift, factor, out=out)
        else:
            np.subtract(host(raw), shift, out=out) if shift.ndim else np.copyto(out, host(raw), "unsafe")
            if np.ndim(factor) or factor != 1:
                out *= like(out, factor)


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
    def guess(cls, samples: Samples) -> Preparation:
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

    def take(self, rows: Array) -> Preparation:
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
        self._shift = self.columns.packed(shift) if shifts else np.zeros((), shift.dtype)
        self.shift = shift.astype(np.float64)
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
