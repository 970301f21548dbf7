"""The mode designs: X contracted with every factor but one.

With B = Σ_r a_r ∘ b_r ∘ c_r, the score ⟨B, X_i⟩ is linear in each factor, and a mode's design
holds its derivatives. Side by side the designs form the Jacobian of the scores. Factors are
arrays of (R, I_d), and the Jacobian's columns follow their entries, mode after mode.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tensorhuber._arrays import (
    Array,
    DeviceArray,
    double,
    each_like,
    host,
    khatri_rao,
    like,
    place_for,
    product,
    space,
)
from tensorhuber._data.blocks import LocalBlocks
from tensorhuber._data.store import Store


class Factored(Protocol):
    """A coefficient whose scores are linear in each of its factors."""

    def contraction(self, template: DeviceArray, fused: bool = False) -> Callable[[DeviceArray], DeviceArray]:
        """The function from a block like `template` to its rows of the Jacobian."""


class Contraction:
    """The Jacobian of one block for the CP form, as a function: (n, cells) gives (n, R Σ I_d)."""

    def __init__(self, factors: Sequence[Array], template: DeviceArray, fused: bool = False) -> None:
        self._factors = each_like(template, [np.ascontiguousarray(factor) for factor in factors])
        self._rests = [khatri_rao(self._factors[mode:]) for mode in range(1, len(factors))]
        self._fused = fused

    def __call__(self, block: DeviceArray) -> DeviceArray:
        n, (rank, size), xp = len(block), self._factors[0].shape, space(block)
        if not self._rests or not rank:
            return xp.tile(block, (1, rank))
        head, partial = both_sides(block.reshape(n, size, -1), self._factors[0], self._rests[0], self._fused)
        parts = [head]
        # From here on each component has a small tensor of its own, which loses a mode at a time.
        for factor, rest in zip(self._factors[1:], self._rests[1:]):
            partial = partial.reshape(n, rank, factor.shape[1], -1)
            parts.append(partial @ rest[:, :, None])
            partial = factor[:, None, :] @ partial
        return xp.concatenate([part.reshape(n, -1) for part in (*parts, partial)], axis=1)


def both_sides(block: DeviceArray, first: DeviceArray, rest: DeviceArray, fused: bool) -> tuple[Array, Array]:
    """For a block of (n, I, M), its products with `rest` (R, M) and with `first` (R, I)."""
    if fused:
        from tensorhuber._data.fused import contract_both

        return contract_both(block, first, rest)
    # Sample by sample, BLAS need not repack X. As one product this took up to five times as long.
    return (block @ rest.T).mT, first @ block


class Jacobian:
    """The derivatives of the fitted values by the factors, and then by the columns of `extra`.

    Unless it is small, the matrix stays beside X, and only its products leave.
    """

    def __init__(self, store: Store, form: Factored, extra: Array) -> None:
        gain, columns, offset = store.gain, store.columns, form.contraction(store.offset)(store.offset[None])
        width, fused = offset.shape[1], store.n_cells >= 128 * store.shape[0] and store.repays_compiling
        self.shape = store.n_samples, width + extra.shape[1]
        self._template = place_for(store.n_samples * self.shape[1] ** 2, store.template)
        contract = form.contraction(store.template, fused)
        offset, extra = each_like(self._template, [offset, extra])

        def fill(block: DeviceArray, rows: slice, out: DeviceArray) -> None:
            part = like(out, contract(columns.unpacked(block)))
            part -= offset
            part *= gain
            out[:, :width], out[:, width:] = part, extra[rows]

        self._blocks = store.blocks.derive(fill, self.shape[1], self._template, keep=True)

    def times(self, vector: Array, columns: slice = slice(None)) -> Array:
        """J v, for some columns of J."""
        vector = like(self._template, vector)
        return double(self._blocks.join(lambda block, _: block[:, columns] @ vector))

    def transpose_times(self, values: Array, columns: slice = slice(None)) -> Array:
        """Jᵀ v, for some columns of J."""
        values = like(self._template, values)
        return double(host(self._blocks.sum(lambda block, rows: values[rows] @ block[:, columns])))

    def gram(self, weights: Array, columns: slice = slice(None)) -> DeviceArray:
        """Jᵀ diag(weights) J for some columns of J, on the device."""
        roots = like(self._template, np.sqrt(weights))[:, None]

        def part(block: DeviceArray, rows: slice) -> DeviceArray:
            scaled = block[:, columns] * roots[rows]
            return scaled.T @ scaled

        return self._blocks.sum(part)

    def normal_equations(self, weights: Array, values: Array) -> tuple[Array, Array]:
        """`gram` and `transpose_times` in one round."""
        roots, values = each_like(self._template, [np.sqrt(weights)[:, None], values])

        def part(block: DeviceArray, rows: slice) -> DeviceArray:
            scaled = block * roots[rows]
            return space(block).vstack([scaled.T @ scaled, values[rows] @ block])

        both = self._blocks.sum(part)
        return both[:-1], double(host(both[-1]))

    def row_norms(self, matrix: Array) -> Array:
        """The squared length of each row of J M."""
        matrix = like(self._template, matrix)
        return double(self._blocks.join(lambda block, _: (product(block, matrix) ** 2).sum(axis=1)))

    def whole(self) -> DeviceArray:
        """J itself, unless it lies on a cluster."""
        return self._blocks.read(slice(None)) if isinstance(self._blocks, LocalBlocks) else None
