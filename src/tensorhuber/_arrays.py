"""The array type and the small dense algebra that every layer shares."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_blas_funcs, get_lapack_funcs

Array = NDArray[Any]


class Cholesky:
    """A factored positive-definite matrix. Raises `LinAlgError` for any other. Overwrites `matrix`."""

    def __init__(self, matrix: Array) -> None:
        # The transpose of a symmetric C array is the same matrix in LAPACK's order, with no copy.
        self.lower, info = get_lapack_funcs("potrf", (matrix,))(matrix.T, lower=True, overwrite_a=True)
        if info or not np.isfinite(self.lower.diagonal()).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self._trsv = get_blas_funcs("trsv", (matrix,))

    @classmethod
    def damped(cls, matrix: Array, ridge: Array) -> "Cholesky":
        """Factor ``matrix + diag(ridge)``, with a larger ridge if rounding has made that indefinite."""
        for growth in 10.0 ** np.arange(12):
            total = matrix.copy()
            total.flat[:: len(matrix) + 1] += growth * ridge
            with suppress(np.linalg.LinAlgError):
                return cls(total)
        raise np.linalg.LinAlgError("The data's values span too wide a range to compute with.")

    def solve(self, vector: Array) -> Array:
        if not len(vector):
            return vector
        half = self._trsv(self.lower, vector, lower=True)
        return self._trsv(self.lower, half, lower=True, trans=1).astype(np.float64)


def khatri_rao(factors: Sequence[Array]) -> Array:
    """Each component's outer product, flattened: arrays of (R, I_d) give (R, ∏ I_d)."""
    product = factors[0]
    for factor in factors[1:]:
        size = product.shape[1] * factor.shape[1]
        product = (product[:, :, None] * factor[:, None, :]).reshape(len(factor), size)
    return product


def weighted_median(values: Array, weights: Array) -> float:
    """The lower median, with weights as frequencies."""
    order = np.argsort(values)
    mass = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(mass, mass[-1] / 2)]])


def typical_size(values: Array, weights: Array) -> float:
    """A robust standard deviation about zero that stays positive when most values are zero."""
    size = np.abs(values)
    if not size.any():
        return 0.0
    return 1.4826 * weighted_median(size, weights * (size > 0))
