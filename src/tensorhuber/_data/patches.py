"""Repairs of X, kept apart from it and applied to a copy of each block."""

from dataclasses import dataclass

import numpy as np

from tensorhuber._arrays import Array, like


@dataclass(frozen=True)
class Patch:
    """New values for some cells of one sample."""

    cells: Array
    values: Array

    @classmethod
    def of(cls, marked: Array, repaired: Array) -> "Patch":
        return cls(np.flatnonzero(marked).astype(np.min_scalar_type(len(marked))), repaired[marked])


Patches = dict[int, Patch]


def apply_patches(patches: Patches, block: Array, rows: slice, shift: Array, factor: float) -> None:
    """Write ``(value - shift) * factor`` into the patched cells of `block`."""
    for row in range(rows.start, rows.stop) if patches else ():
        if patch := patches.get(row):
            cells = patch.cells.astype(np.intp)
            block[row - rows.start, cells] = like(block, (patch.values - shift[cells]) * factor)
