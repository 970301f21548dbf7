"""What the self-tuning solvers take and return: one fit for each fold, and a last one on all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorhuber._algebra import Cholesky
from tensorhuber._arrays import Array
from tensorhuber._data.store import Store
from tensorhuber._losses.base import Loss, Working

MOST_REWEIGHTINGS = 12


@dataclass(frozen=True)
class Fits:
    """One setting of a solver. Where y has an axis of classes, each shape here has it after the first.

    `fitted` is (fits, N), and `betas` (fits, covariates). `coefs` gives B of some fits as (n, cells).
    """

    setting: str
    fitted: Array
    betas: Array
    coefs: Callable[[slice], Array]
    n_iter: int = 1
    converged: bool = True
    form: Any = None


@dataclass(frozen=True)
class Batch:
    """`weights` is (fits, N), and zero in the rows that a fit holds out. `Working` hides their y from it."""

    store: Store
    basis: Array
    y: Array
    weights: Array
    loss: Loss
    ordered: tuple[bool, ...]

    def __len__(self) -> int:
        return len(self.weights)

    def working_at(self, fitted: Array, left_out: Array | None = None) -> list[Working]:
        return [Working.at(self.loss, self.y, *fit, left_out) for fit in zip(self.weights, fitted)]

    @cached_property
    def convex(self) -> Batch:
        """The batch with the convex loss that a fit starts from."""
        return self if self.loss.convex is self.loss else replace(self, loss=self.loss.convex)

    def without_images(self, fit: int) -> Array:
        """The coefficients of the covariates alone."""
        weights = self.weights[fit]
        fitted = np.broadcast_to(self.loss.start(self.y * (weights > 0), weights), self.y.shape)
        for _ in range(MOST_REWEIGHTINGS):
            work = Working.at(self.loss, self.y, weights, fitted)
            beta = Projection(self.basis, work.weights).coefficients(work.targets)
            before, fitted = fitted, beta @ self.basis.T
            if has_settled(work, before, fitted):
                break
        return beta


def has_settled(work: Working, before: Array, fitted: Array) -> bool:
    """Whether a step moved the fit by less than a tenth of the standard error of a mean."""
    return bool(np.mean((fitted - before) ** 2 @ work.weights) < 0.01 * work.loss.scale**2)


class Projection:
    """Weighted least squares on the covariates. A trace of ridge covers a column that a fold never sees."""

    def __init__(self, basis: Array, weights: Array) -> None:
        self._basis, self._weights, self._weighted = basis, weights, basis.T * weights
        self._factor = Cholesky.damped(self._weighted @ basis, np.full(basis.shape[1], 1e-9 * weights.sum()))

    def coefficients(self, targets: Array) -> Array:
        return self._factor.solve(targets @ self._weighted.T)

    def residuals(self, targets: Array) -> Array:
        return targets - self.coefficients(targets) @ self._basis.T

    def evidence(self, left: Array, right: Array) -> float:
        """Their partial correlation, in standard errors. Rows, such as classes, are pooled."""
        (left, right), weights = map(self.residuals, (left, right)), self._weights
        chance = np.sqrt(np.sum((left**2 @ weights) * (right**2 @ weights)) / weights.sum())
        return float(np.sum(left * right @ weights) / (chance or 1))
