"""Kernel ridge regression through one eigendecomposition, which serves every strength, fold and response.

With K the kernel and the covariates projected out, R = λ (K + λI)⁻¹ takes y to its residuals. Leaving out
the rows f turns theirs into R_ff⁻¹ (R y)_f, so no fold is ever fitted (Allen, 1974; An et al., 2007).
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpstrf

from tensorhuber._arrays import Array

# As multiples of the mean variance that the prior gives a score, from strong to weak.
STRENGTHS = np.logspace(2, -8, 21)


class Spectral:
    """`splits` has, for each fold, the rows left out and the places among them to predict. None is each row.

    y is (N,) or (classes, N). `eps` is the kernel's precision, and `width` bounds its rank.
    """

    def __init__(
        self,
        kernel: Array,
        basis: Array,
        weights: Array,
        splits: Sequence[tuple[Array, Array]] | None,
        eps: float,
        width: int,
    ) -> None:
        self.kernel, self._splits, self._roots = kernel, splits, np.sqrt(weights)
        self.level = float(weights @ kernel.diagonal() / weights.sum()) or 1.0
        self.strengths = STRENGTHS[300 * eps < STRENGTHS]
        linear, triangle = np.linalg.qr(basis * self._roots[:, None])
        self._to_beta = np.linalg.pinv(triangle) @ linear.T * self._roots
        matrix = kernel * self._roots * (self._roots[:, None] / self.level)
        matrix -= linear @ (linear.T @ matrix)
        matrix -= matrix @ linear @ linear.T
        # R is `_rest` times the identity, plus `_gains` along `_vectors`. A covariate leaves no residual.
        self._rest, strengths = float(width < 0.75 * len(matrix)), self.strengths[:, None]
        if self._rest:
            values, vectors = _thin_eigh(matrix, 10 * eps)
            self._vectors = np.hstack([linear, vectors])
            self._gains = -np.hstack(
                [np.ones((len(strengths), linear.shape[1])), values / (values + strengths)]
            )
        else:
            values, vectors = np.linalg.eigh(matrix - linear @ linear.T)
            self._vectors = np.ascontiguousarray(vectors[:, linear.shape[1] :])
            self._gains = strengths / (np.maximum(values[linear.shape[1] :], 0) + strengths)
        diagonals = self._rest + self._gains @ (self._vectors**2).T
        # This covers a covariate that only the held-out rows have.
        self._jitter = 1e-9 * diagonals.mean(axis=1) + 1e-300
        self.diagonals = np.maximum(diagonals, self._jitter[:, None])
        self._inverses: dict[int, list[Array]] = {}

    def held_out(self, y: Array, steps: Array) -> Array:
        """Each row's prediction from the other folds, at these strengths."""
        residuals = self._residuals(y, steps)
        errors = residuals / self.diagonals[steps].reshape(len(steps), *[1] * (y.ndim - 1), -1)
        if self._splits:
            counts = np.bincount(
                np.concatenate([rows[kept] for rows, kept in self._splits]), None, y.shape[-1]
            )
            errors[..., counts > 0] = 0
            for step, residual, error in zip(steps, residuals, errors):
                for (rows, kept), inverse in zip(self._splits, self._fold_inverses(step)):
                    error[..., rows[kept]] += residual[..., rows] @ inverse
            errors /= np.maximum(counts, 1)
        return y - errors / self._roots

    def solve(self, y: Array, step: int) -> tuple[Array, Array]:
        """For the fit of all rows: each sample's dual coefficient, and the coefficients of the covariates."""
        duals = self._residuals(y, np.array([step]))[0] * self._roots / (self.strengths[step] * self.level)
        return duals, (y - duals @ self.kernel) @ self._to_beta.T

    def reweighted(self, y: Array, factors: Array, step: int) -> Array:
        """y with each row moved to keep a share `factors` of its leave-one-out residual.

        Few may be below one. The fit to the result is the fit to y without the rows whose factor is zero.
        """
        rows = np.flatnonzero(factors < 1)
        if not len(rows):
            return y
        block = self._block(rows, step)
        block[np.diag_indices(len(rows))] += block.diagonal() * factors[rows] / (1 - factors[rows])
        cleaned = y.copy()
        cleaned[rows] -= (
            np.linalg.solve(block, self._residuals(y, np.array([step]))[0, rows]) / self._roots[rows]
        )
        return cleaned

    def _residuals(self, y: Array, steps: Array) -> Array:
        scaled = y * self._roots
        parts = self._gains[steps].reshape(len(steps), *[1] * (y.ndim - 1), -1) * (scaled @ self._vectors)
        rows = parts.reshape(len(steps) * (y.size // y.shape[-1]), -1) @ self._vectors.T
        return self._rest * scaled + rows.reshape(len(steps), *y.shape)

    def _block(self, rows: Array, step: int) -> Array:
        part = self._vectors[rows] * np.sqrt(np.abs(self._gains[step]))
        block = part @ part.T * (1 - 2 * self._rest)
        block[np.diag_indices(len(rows))] += self._rest + self._jitter[step]
        return block

    def _fold_inverses(self, step: int) -> list[Array]:
        if step not in self._inverses:
            self._inverses[step] = [
                np.linalg.inv(self._block(rows, step))[:, kept] for rows, kept in self._splits or ()
            ]
        return self._inverses[step]


def _thin_eigh(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """The eigenvalues above rounding error, and their vectors, at a cost that grows with their number."""
    upper, order, rank, _ = dpstrf(matrix, tol=tolerance * max(matrix.diagonal().max(), 1))
    factor = np.triu(upper[:rank])[:, np.argsort(order)]
    values, turn = np.linalg.eigh(factor @ factor.T)
    kept = values > max(tolerance, 1e-13 * values.max(initial=0))
    return values[kept], factor.T @ (turn[:, kept] / np.sqrt(values[kept]))
