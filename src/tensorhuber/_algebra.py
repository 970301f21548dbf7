"""Solving positive-definite systems, on either kind of array: by a factor, or by conjugate gradients."""

from contextlib import suppress
from typing import Protocol

import numpy as np
from scipy.linalg import get_lapack_funcs

from tensorhuber._arrays import Array, DeviceArray, beside, host, is_tensor, like, space


class Cholesky:
    """L Lᵀ = `matrix`, which is overwritten. Raises `LinAlgError` unless it is positive definite."""

    def __init__(self, matrix: DeviceArray) -> None:
        self._size = len(matrix)
        if isinstance(matrix, np.ndarray):
            # LAPACK reads a C array transposed, so its lower factor is our upper one.
            lower, info = get_lapack_funcs("potrf", [matrix])(matrix.T, lower=True, overwrite_a=True)
            self._upper = lower.T
        else:
            self._upper, info = space(matrix).linalg.cholesky_ex(matrix, upper=True)
        self.pivots = host(self._upper.diagonal() * (info == 0)).astype(np.float64)
        if not (np.isfinite(self.pivots).all() and self.pivots.all()):
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    @classmethod
    def damped(cls, matrix: DeviceArray, ridge: Array) -> Cholesky:
        """Factor ``matrix + diag(ridge)``, with a larger ridge if rounding has made that indefinite."""
        for growth in 10.0 ** np.arange(12):
            total = space(matrix).asarray(matrix, copy=True)
            add_to_diagonal(total, growth * ridge)
            with suppress(np.linalg.LinAlgError):
                return cls(total)
        raise np.linalg.LinAlgError("The data's values span too wide a range to compute with.")

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.pivots).sum())

    def solve(self, rows: DeviceArray) -> Array:
        """The solution for a vector, or for each row of a matrix, as NumPy's float64."""
        return host(self._divide(self._divide(like(self._upper, rows), False), True)).astype(np.float64)

    def whiten(self, rows: DeviceArray) -> DeviceArray:
        """L⁻¹ times each row, beside the factor."""
        return self._divide(like(self._upper, rows), False)

    def inverse_root(self) -> DeviceArray:
        """The triangle T with T Tᵀ equal to the inverse, beside the factor."""
        if not isinstance(self._upper, np.ndarray):
            return self.whiten(space(self._upper).eye(self._size, device=self._upper.device))
        invert = get_lapack_funcs("trtri", [self._upper])
        return invert(self._upper.T, lower=True)[0].T if self._size else self._upper

    def _divide(self, rows: DeviceArray, transposed: bool) -> DeviceArray:
        if not isinstance(rows, np.ndarray):
            factor = self._upper.T if transposed else self._upper
            solve = space(rows).linalg.solve_triangular
            return solve(
                factor, rows[None] if rows.ndim == 1 else rows, upper=not transposed, left=False
            ).reshape(rows.shape)
        solve = get_lapack_funcs("trtrs", [rows])
        return solve(self._upper.T, rows.T, lower=True, trans=transposed)[0].T if rows.size else rows


class Quadratics(Protocol):
    """Independent convex quadratics, one a row, each with a current point."""

    def descent(self) -> tuple[DeviceArray, DeviceArray]:
        """The negative gradients, plain and preconditioned."""

    def curvature(self, directions: DeviceArray) -> Array:
        """The second derivative along each direction."""

    def move(self, directions: DeviceArray, lengths: Array, gains: Array) -> Array:
        """Take the steps, which lower the quadratics by `gains`/2. Returns which have converged."""


def conjugate_gradients(system: Quadratics, most_steps: int) -> bool:
    """Minimise every row, each as if it were alone. Returns whether all converged."""
    directions: DeviceArray = None
    for _ in range(most_steps):
        plain, scaled = system.descent()
        sizes = row_dots(plain, scaled)
        if directions is None:
            directions, before, is_live = scaled, sizes, sizes > 0
        else:
            directions = scaled + like(scaled, _ratio(sizes, before))[:, None] * directions
        lengths, before = is_live * _ratio(sizes, system.curvature(directions)), sizes
        is_live &= ~system.move(directions, lengths, lengths * sizes)
        if not is_live.any():
            return True
    return False


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


def add_to_diagonal(matrix: DeviceArray, values: Array, offset: int = 0) -> None:
    """Add to a diagonal of `matrix` in place."""
    if is_tensor(matrix):
        matrix.diagonal(offset).add_(like(matrix, values))
        return
    steps = np.arange(len(matrix) - abs(offset))
    matrix[steps + max(-offset, 0), steps + max(offset, 0)] += like(matrix, values)


def row_dots(left: DeviceArray, right: DeviceArray) -> Array:
    """The product of each row with its partner, as NumPy's float64."""
    return host(space(left).linalg.vecdot(left, right)).astype(np.float64)


def row_squares(matrix: DeviceArray) -> Array:
    return row_dots(matrix, matrix)


def submatrix(matrix: DeviceArray, kept: Array) -> DeviceArray:
    """The `kept` rows and columns. NumPy's indexing would return them in Fortran order, and slowly."""
    kept = beside(matrix, kept)
    return matrix[kept].take(kept, axis=1) if isinstance(matrix, np.ndarray) else matrix[kept[:, None], kept]
