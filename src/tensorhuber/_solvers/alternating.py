"""Algorithm 1 of Ollila & Kim (2022): block relaxation from random starts.

With all factors but one held, the criterion is Huber's linear regression. Each such block is
solved by the majorisation-minimisation steps of Ollila & Mian (2020), with their adaptive sizes.
"""

import logging

import numpy as np

from tensorhuber._algebra import Cholesky
from tensorhuber._arrays import Array, host
from tensorhuber._data.designs import Jacobian
from tensorhuber._losses.huber import HuberCriterion, Misfit
from tensorhuber._solvers.problem import EXACT, Problem, Solution, best_of
from tensorhuber._structures.cp import CP, useful_rank

log = logging.getLogger(__name__)

MOST_INNER_STEPS = 500
STEP_LIMITS = 0.01, 1.99
# One huge y would swamp L and end the loop at once, so the stopping rule counts a residual up to here.
REACH = 1e3


def solve(problem: Problem, n_init: int, tol: float, max_iter: int, rng: np.random.Generator) -> Solution:
    """Return the best of `n_init` runs, each until L changes by less than `tol` of itself."""
    criterion, store = problem.criterion, problem.store
    covariates = Jacobian(store, CP.zeros(store.shape), problem.basis)
    zero = criterion.at_scale(np.zeros(store.n_samples), 1.0)
    beta, misfit = _regress(criterion, covariates, slice(None), zero, tol, fit_scale=True)
    # The covariates alone may fit most y exactly, and from a scale of zero no factor could move.
    misfit = criterion.at_scale(misfit.fitted, max(misfit.scale, 1e-2))
    runs = []
    for run in range(n_init):
        form = CP.random(store.shape, min(problem.rank, useful_rank(store.shape)), rng)
        runs.append(_relax(problem, covariates, Solution(form, beta, misfit), tol, max_iter))
        log.info("start %d of %d: %d sweeps", run + 1, n_init, runs[-1].n_iter)
    return best_of(criterion, runs)


def _relax(problem: Problem, covariates: Jacobian, start: Solution, tol: float, max_iter: int) -> Solution:
    criterion, form, beta, misfit = problem.criterion, start.form, start.beta, start.misfit
    for sweep in range(1, max_iter + 1):
        before, linear = misfit, problem.basis @ beta
        for columns in form.columns:
            designs, vector = Jacobian(problem.store, form, problem.basis[:, :0]), form.vector()
            misfit = criterion.at_scale(linear + designs.times(vector[columns], columns), misfit.scale)
            change, misfit = _regress(criterion, designs, columns, misfit, tol, fit_scale=False)
            vector[columns] += change
            form = form.with_vector(vector).balanced()
        change, misfit = _regress(criterion, covariates, slice(None), misfit, tol, fit_scale=True)
        beta = beta + change
        stalled = sweep > 1 and abs(criterion.decrease(before, misfit)) < tol * criterion.value(misfit, REACH)
        if stalled or misfit.scale <= EXACT:
            return Solution(form, beta, misfit, sweep, converged=True)
    return Solution(form, beta, misfit, max_iter)


def _regress(
    criterion: HuberCriterion, designs: Jacobian, columns: slice, misfit: Misfit, tol: float, fit_scale: bool
) -> tuple[Array, Misfit]:
    """Improve `misfit` along some columns. Returns the change in their coefficients."""
    weights = criterion.weights
    gram = designs.gram(weights, columns)
    # A trace of damping stands in for the pseudo-inverse. It does not move the fixed point.
    diagonal = host(gram.diagonal())
    factor = Cholesky.damped(gram, 1e-13 * np.where(diagonal > 0, diagonal, 1))
    total, power, size = np.zeros(len(gram)), 0.0, 0.0
    for _ in range(MOST_INNER_STEPS):
        previous = misfit.scale
        if fit_scale:
            misfit, power = _scale_step(criterion, misfit, power)
        delta = factor.solve(designs.transpose_times(weights * misfit.psi * misfit.scale, columns))
        direction = designs.times(delta, columns)
        ahead = weights * criterion.influence(
            criterion.at_scale(misfit.fitted + size * direction, misfit.scale)
        )
        curvature = ahead @ direction**2
        size = np.clip(ahead @ (direction * misfit.residuals) / curvature, *STEP_LIMITS) if curvature else 1.0
        total += size * delta
        misfit = criterion.at_scale(misfit.fitted + size * direction, misfit.scale)
        movement = np.sqrt(weights @ direction**2 / criterion.total) + abs(misfit.scale - previous)
        if movement <= max(np.sqrt(tol) / 10 * misfit.scale, EXACT / 10):
            break
    return total, misfit


def _scale_step(criterion: HuberCriterion, misfit: Misfit, power: float) -> tuple[Misfit, float]:
    """σ ← σ τ^λ, with λ adapted from its last value."""

    def ratio(scale: float) -> float:
        psi = criterion.at_scale(misfit.fitted, max(scale, EXACT)).psi
        return max(float(np.sqrt(criterion.weights @ psi**2 / (2 * criterion.price))), EXACT)

    tau = ratio(misfit.scale)
    if tau != 1:
        power = float(np.clip(power + np.log(ratio(misfit.scale * tau**power)) / np.log(tau), *STEP_LIMITS))
    return criterion.at_scale(misfit.fitted, max(misfit.scale * tau**power, EXACT)), power
