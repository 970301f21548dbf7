"""The store: it hands X to the passes in blocks, in working precision, and adds up their results.

Solvers see ``(X - centre) / unit``. Every pass is linear in X, so the store only brings blocks
near enough to that for float32 to be safe, and a pass corrects its small result with `offset` and
`gain`. X that is already near enough is never copied.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples, name_rows
from tensorhuber._threads import spread

SMALL_COPY_BYTES = 2**26
# Sums run in this many fixed lanes, so that a result does not depend on the number of threads.
LANES = 8


def row_blocks(n_samples: int, n_cells: int) -> list[slice]:
    """Split the samples into equal blocks that fit in the processor's cache."""
    total = n_samples * n_cells
    count = min(n_samples, -(-total // min(max(total // 64, 2**20), 2**21)))
    if 1 < count < n_samples:
        count += count % 2
    edges = [n_samples * index // count for index in range(count + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def refuse_non_finite(samples: Samples, ignored: Array) -> None:
    """Raise a `ValueError` naming the samples with an infinity, or with NaN outside `ignored`."""
    flags = []
    for rows in row_blocks(len(samples), ignored.size):
        block = samples.read(rows).reshape(-1, ignored.size)
        flags.append([np.isinf(block).any(axis=1), (np.isnan(block) & ~ignored).any(axis=1)])
    infinite, missing = (samples.row_numbers(mask) for mask in np.concatenate(flags, axis=1))
    if len(infinite):
        raise ValueError(f"X contains infinity in {name_rows(infinite)}. Correct or drop those samples.")
    if len(missing):
        raise ValueError(
            f"X contains NaN in {name_rows(missing)}. Only cells that are NaN in every training sample "
            "are ignored. Fill the others, or drop those samples."
        )


@dataclass(frozen=True)
class _Pilot:
    """A rough look at X from a few samples. It decides only how blocks are held."""

    centre: Array
    size: float
    empty: Array
    is_near_zero: bool

    @classmethod
    def of(cls, samples: Samples) -> "_Pilot":
        few = samples.read(np.linspace(0, len(samples) - 1, 7).astype(int)).reshape(7, -1).astype(np.float64)
        a, b, c = few[1::2]
        centre = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        finite = np.isfinite(centre)
        with np.errstate(invalid="ignore"):
            span = np.ptp(few, axis=0)
        size = float(span.max(initial=0, where=np.isfinite(span)))
        return cls(
            np.where(finite, centre, 0), size, np.isnan(few[0]), bool((np.abs(centre) <= 100 * span).all())
        )


class Store:
    """X in memory or in a memory map, as blocks of shape (n, cells).

    Attributes
    ----------
    centre, unit : solvers see ``(X - centre) / unit``, whose cells have a mean square of one.
    offset, gain : the same values from a block, as ``(block - offset) * gain``.
    power : each cell's mean square, as solvers see it.
    ignored : the cells that are NaN in every sample. They read as zero.
    """

    def __init__(self, samples: Samples, weights: Array, dtype: DTypeLike, centred: bool = True) -> None:
        self.samples, self.weights, self.centred = samples, weights, centred
        self.dtype: np.dtype = np.dtype(dtype)
        self.n_samples, self.shape = len(samples), samples.shape[1:]
        self.n_cells = prod(self.shape)
        self.blocks = row_blocks(self.n_samples, self.n_cells)

        pilot = _Pilot.of(samples)
        self.ignored = pilot.empty
        self._holes = np.flatnonzero(pilot.empty)
        self._shift = pilot.centre if centred and not pilot.is_near_zero else None
        self._factor = 1.0 if not pilot.size or 1e-8 < pilot.size < 1e8 else 1 / pilot.size
        is_plain = self._shift is None and self._factor == 1 and not self._holes.size
        self._in_place = is_plain and samples.is_packed(self.dtype)
        cells = self.n_samples * self.n_cells
        affordable = cells * self.dtype.itemsize <= max(SMALL_COPY_BYTES, cells * samples.dtype.itemsize // 2)
        keeps = affordable and not self._in_place
        self._copy = np.empty((self.n_samples, self.n_cells), self.dtype) if keeps else None
        self._summarise()

    def map(self, task: Callable[[Array, slice], Array]) -> list[Array]:
        """Run ``task(block, rows)`` on every block, and return the results in order."""
        return spread(lambda rows: task(self.block(rows), rows), self.blocks)

    def sum(self, task: Callable[[Array, slice], Array]) -> Array:
        """Add up ``task(block, rows)`` over the blocks. The task returns a new array."""
        return add_up(lambda rows: task(self.block(rows), rows), self.blocks)

    def block(self, rows: slice) -> Array:
        """One of `blocks`. It may be the caller's own memory, so it is never written to."""
        return self._prepare(rows) if self._copy is None else self._copy[rows]

    @cached_property
    def slice_power(self) -> list[Array]:
        """For each mode, the mean `power` of each of its slices: one where a slice is constant."""
        power = self.power.reshape(self.shape)
        means = [np.moveaxis(power, d, 0).reshape(size, -1).mean(axis=1) for d, size in enumerate(self.shape)]
        return [np.where(mean > 0, mean, 1) for mean in means]

    @cached_property
    def double(self) -> "Store":
        """The same data in float64."""
        return (
            self if self.dtype == np.float64 else Store(self.samples, self.weights, np.float64, self.centred)
        )

    def _prepare(self, rows: slice) -> Array:
        raw = self.samples.read(rows)
        if self._in_place:
            return raw.reshape(len(raw), -1)
        block = np.empty((len(raw), self.n_cells), self.dtype) if self._copy is None else self._copy[rows]
        out = block.reshape(raw.shape)
        shift = np.zeros(()) if self._shift is None else self._shift.reshape(self.shape)
        if self._factor != 1:
            np.multiply(raw - shift, self._factor, out=out)
        elif self._shift is None:
            out[:] = raw
        else:
            # The shift is made of X's own values, so X's own precision holds it exactly.
            np.subtract(raw, shift.astype(np.result_type(raw, self.dtype)), out=out)
        # A value in an ignored cell becomes NaN, so that the summary finds it.
        block[:, self._holes] = np.where(np.isnan(block[:, self._holes]), 0, np.nan)
        return block

    def _summarise(self) -> None:
        share = (self.weights / self.weights.sum()).astype(self.dtype)
        even = not np.ptp(share)

        def moments(rows: slice) -> Array:
            with np.errstate(invalid="ignore", over="ignore"):
                block = self._prepare(rows)
                weighted, gain = (block, share[0]) if even else (block * share[rows, None], 1)
                return np.stack([share[rows] @ block, gain * np.einsum("ij,ij->j", weighted, block)])

        with np.errstate(invalid="ignore"):
            mean, square = add_up(moments, self.blocks).astype(np.float64)
        if not np.isfinite(square).all():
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
        self.centre = self.offset / self._factor + (0 if self._shift is None else self._shift)
        self.unit = 1 / (self.gain * self._factor)


def add_up(task: Callable[[slice], Array], blocks: list[slice]) -> Array:
    """Sum `task` over `blocks`, on all threads, in an order that does not depend on them."""

    def lane(first: int) -> Array:
        total = task(blocks[first])
        for rows in blocks[first + LANES :: LANES]:
            total += task(rows)
        return total

    total, *rest = spread(lane, range(min(LANES, len(blocks))))
    for part in rest:
        total += part
    return total
