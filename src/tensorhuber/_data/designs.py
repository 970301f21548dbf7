"""The mode designs: X contracted with every factor but one.

With B = Σ_r a_r ∘ b_r ∘ c_r, the score ⟨B, X_i⟩ is linear in each factor, and a mode's design
holds its derivatives. Side by side the designs form the Jacobian of the scores. Factors are
arrays of (R, I_d), and the Jacobian's columns follow their entries, mode after mode.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tensorhuber._arrays import Array, khatri_rao
from tensorhuber._data.store import Store, add_up

# The fused kernel takes seconds to compile, which only data of this many cells, in long slabs, repays.
FUSED_CELLS = 2**23
GRAM_ROWS = 512


class Contraction:
    """The Jacobian of one block, as a function: (n, cells) gives (n, R Σ I_d)."""

    def __init__(self, factors: Sequence[Array], dtype: DTypeLike = np.float64, fused: bool = False) -> None:
        self._factors = [np.ascontiguousarray(factor, dtype) for factor in factors]
        self._rests = [khatri_rao(self._factors[mode:]) for mode in range(1, len(factors))]
        self._fused = fused

    def __call__(self, block: Array) -> Array:
        n, (rank, size) = len(block), self._factors[0].shape
        if not self._rests or not rank:
            return np.tile(block, rank)
        head, partial = self._both_sides(block.reshape(n, size, -1))
        parts = [head]
        # From here on each component has a small tensor of its own, which loses a mode at a time.
        for factor, rest in zip(self._factors[1:], self._rests[1:]):
            partial = partial.reshape(n, rank, factor.shape[1], -1)
            parts.append(partial @ rest[:, :, None])
            partial = factor[:, None, :] @ partial
        return np.concatenate([part.reshape(n, -1) for part in (*parts, partial)], axis=1)

    def _both_sides(self, block: Array) -> tuple[Array, Array]:
        first, rest = self._factors[0], self._rests[0]
        if self._fused:
            from tensorhuber._data.fused import contract_both

            return contract_both(block, first, rest)
        head = rest @ block.reshape(-1, block.shape[2]).T
        return head.reshape(len(rest), len(block), -1).transpose(1, 0, 2), first @ block


class Jacobian:
    """The derivatives of the fitted values by the factors, and then by the columns of `extra`.

    The matrix stays here, beside X. Only its products leave.
    """

    def __init__(self, store: Store, factors: Sequence[Array], extra: Array) -> None:
        fused = store.n_cells >= 128 * store.shape[0] and store.n_samples * store.n_cells >= FUSED_CELLS
        contract = Contraction(factors, store.dtype, fused)
        offset = Contraction(factors)(store.offset[None]).astype(store.dtype)
        width = offset.shape[1]
        self._matrix = np.empty((store.n_samples, width + extra.shape[1]), store.dtype)
        self._matrix[:, width:] = extra

        def fill(block: Array, rows: slice) -> Array:
            part = contract(block)
            part -= offset
            return np.multiply(part, store.gain, out=self._matrix[rows, :width])

        store.map(fill)

    def times(self, vector: Array, columns: slice = slice(None)) -> Array:
        """J v, for some columns of J."""
        return (self._matrix[:, columns] @ vector.astype(self._matrix.dtype)).astype(np.float64)

    def transpose_times(self, values: Array, columns: slice = slice(None)) -> Array:
        """Jᵀ v, for some columns of J."""
        return (values.astype(self._matrix.dtype) @ self._matrix[:, columns]).astype(np.float64)

    def gram(self, weights: Array, columns: slice = slice(None)) -> Array:
        """Jᵀ diag(weights) J, for some columns of J."""
        roots = np.sqrt(weights).astype(self._matrix.dtype)[:, None]

        def part(rows: slice) -> Array:
            scaled = self._matrix[rows, columns] * roots[rows]
            return scaled.T @ scaled

        return add_up(part, [slice(start, start + GRAM_ROWS) for start in range(0, len(roots), GRAM_ROWS)])
