"""One Gauss-Newton step on a form's factors under a Gaussian prior, with the uncertainty that is left.

The prior's precision is tridiagonal: a weight on each entry, and one on each difference between
neighbours. With few parameters the step goes through the K×K matrix, and else through the N×N one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs

from tensorhuber._algebra import Cholesky, add_to_diagonal, row_squares
from tensorhuber._arrays import Array, double, host, like
from tensorhuber._data.designs import Jacobian


@dataclass(frozen=True)
class Chain:
    """The quadratic form ``Σ values θ² + Σ links (θ_{j+1} − θ_j)²``. The last link is zero."""

    values: Array
    links: Array

    @cached_property
    def diagonal(self) -> Array:
        return self.values + self.links + np.roll(self.links, 1)

    def times(self, vector: Array) -> Array:
        tension, result = self.links[:-1] * (vector[1:] - vector[:-1]), self.values * vector
        result[:-1] -= tension
        result[1:] += tension
        return result

    def solve(self, rows: Array) -> Array:
        return dpttrs(*self._factored, rows.T)[0].T

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._factored[0]).sum())

    def variances(self) -> tuple[Array, Array]:
        """Those of each entry, and of each difference."""
        ahead, behind = self._factored[0], dpttrf(self.diagonal[::-1], -self._off[::-1])[0][::-1]
        # With the link cut, its two sides are independent, each with the precision that is left to it.
        left, right = ahead - self.links, np.roll(behind, -1) - self.links
        apart = 1 / np.maximum(left, self.values) + 1 / np.maximum(right, np.roll(self.values, -1))
        return 1 / np.maximum(ahead + behind - self.diagonal, self.values), 1 / (1 / apart + self.links)

    @property
    def _off(self) -> Array:
        return self.links[: max(len(self.links) - 1, 1)]

    @cached_property
    def _factored(self) -> tuple[Array, Array]:
        return dpttrf(self.diagonal, -self._off)[:2]


class Posterior:
    """The matrix H = Jᵀ diag(weights) J + prior."""

    def __init__(self, jacobian: Jacobian, weights: Array, prior: Chain) -> None:
        self._jacobian, self._weights, self._prior = jacobian, weights, prior
        self._rows = np.flatnonzero(weights)
        whole = jacobian.whole() if len(self._rows) < 0.8 * len(prior.values) else None
        self._is_dual = whole is not None
        if whole is not None:
            designs = double(host(whole[self._rows]))
            on_device = double(whole[:0])
            if prior.links.any():
                self._spread = prior.solve(designs)
                kernel = like(on_device, self._spread) @ like(on_device, designs).T
            else:  # The product of a matrix with itself takes half the time.
                self._spread = designs / prior.values
                designs = like(on_device, np.divide(designs, np.sqrt(prior.values), out=designs))
                kernel = designs @ designs.T
            self._factor = Cholesky.damped(kernel, 1 / weights[self._rows])
        else:
            gram = jacobian.gram(weights)
            # Rounding must not outweigh the prior along directions that only rescale factors.
            rounding = 2 * np.finfo(host(gram[:0]).dtype).eps * host(double(gram.diagonal()))
            gram = double(gram)
            for offset in (-1, 1):
                add_to_diagonal(gram, -prior.links[:-1], offset)
            self._factor = Cholesky.damped(gram, prior.diagonal + rounding)

    def solve(self, vector: Array) -> Array:
        if not self._is_dual:
            return self._factor.solve(vector)
        return self._prior.solve(vector) - self._factor.solve(self._spread @ vector) @ self._spread

    @property
    def complexity(self) -> float:
        """Half the log of det H over det prior: what the evidence charges for the parameters."""
        if self._is_dual:
            return (self._factor.log_determinant + float(np.log(self._weights[self._rows]).sum())) / 2
        return (self._factor.log_determinant - self._prior.log_determinant) / 2

    def uncertainty(self) -> tuple[Array, Array, Array]:
        """Each sample's leverage, and the prior variance that each entry and difference has lost."""
        root, leverage = self._factor.inverse_root(), np.zeros(len(self._weights))
        if self._is_dual:
            leverage[self._rows] = 1 - row_squares(root) / self._weights[self._rows]
            root = like(root, self._spread).T @ root
        entries, differences = row_squares(root), np.append(row_squares(root[1:] - root[:-1]), 0)
        if self._is_dual:
            return leverage, entries, differences
        before = self._prior.variances()
        return self._weights * self._jacobian.row_norms(root), before[0] - entries, before[1] - differences
