"""Standard errors for the paper's estimator, from the joint information of all factors and covariates."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tensorhuber._arrays import Array, host
from tensorhuber._data.designs import Jacobian
from tensorhuber._solvers.problem import Problem, Solution
from tensorhuber._structures.covariates import Covariates
from tensorhuber._structures.cp import CP


@dataclass(frozen=True)
class Information:
    """What a fit keeps so that standard errors can be formed later, if they are asked for.

    `gram` is JᵀJ at `factors`. `to_user` takes parameters to the intercept and the covariates'
    coefficients, and `gain` takes B to the user's units. Of `total` samples, a share `inside` has
    residuals within Huber's limit, and `energy` is the sum of the squared, clipped residuals.
    """

    factors: tuple[Array, ...]
    gram: Array
    to_user: Array
    gain: float
    total: float
    inside: float
    energy: float

    @classmethod
    def of(cls, problem: Problem, solution: Solution, linear: Covariates, unit: float) -> Information:
        store, criterion, misfit, form = (
            problem.store.finest,
            problem.criterion,
            solution.misfit,
            solution.form,
        )
        gram = host(Jacobian(store, form, problem.basis).gram(criterion.weights))
        # X was centred, so the constant gives back the score of the mean image.
        level = form.contraction(store.centre)(store.centre[None] / store.unit)
        constant = linear.to_user[:, :1] if linear.has_constant else np.zeros((len(linear.to_user), 1))
        inside = criterion.weights @ (np.abs(misfit.psi) < criterion.c) / criterion.total
        energy = criterion.weights @ (misfit.psi * misfit.scale) ** 2
        return cls(
            form.factors,
            gram,
            unit * np.hstack([-constant * level, linear.to_user]),
            unit / store.unit,
            criterion.total,
            inside,
            float(energy),
        )

    def linear_std(self) -> Array:
        """For the intercept, and then the covariates."""
        return np.linalg.norm(self.to_user @ self._root, axis=1)

    def coef_std(self) -> Array:
        """For each cell of B, by the delta method. A cell depends on one entry of each factor vector."""
        form = CP(self.factors)
        covariance, modes, variance = self._root @ self._root.T, range(len(form.shape)), np.zeros(form.shape)
        r, s = len(modes), len(modes) + 1
        for d, e in itertools.combinations_with_replacement(modes, 2):
            block = covariance[form.columns[d], form.columns[e]].reshape(
                form.rank, form.shape[d], form.rank, form.shape[e]
            )
            others = [
                item
                for skip, index in ((d, r), (e, s))
                for m in modes
                if m != skip
                for item in (self.factors[m], [index, m])
            ]
            variance += (1 + (d != e)) * np.einsum(block, [r, d, s, e], *others, list(modes), optimize=True)
        return np.sqrt(np.maximum(variance, 0)) * self.gain

    @cached_property
    def _root(self) -> Array:
        """A root of the parameters' covariance, without directions that only rescale or rotate."""
        sizes = np.sqrt(np.where(self.gram.diagonal() > 0, self.gram.diagonal(), np.inf)).astype(np.float64)
        values, vectors = np.linalg.eigh(self.gram / sizes / sizes[:, None])
        kept = values > 20 * np.finfo(self.gram.dtype).eps * max(values[-1], 1)
        # Huber's (1981, section 7.6) correction for the number of parameters.
        inside = max(self.inside, 1 / self.total)
        correction = 1 + kept.sum() / self.total * (1 - inside) / inside
        noise = correction * np.sqrt(self.energy / (self.total - kept.sum())) / inside
        return noise * vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]
