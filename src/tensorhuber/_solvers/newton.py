"""Damped Gauss-Newton descent on all factors and covariates together.

The scale is solved exactly at every point, so each step lowers the criterion itself. A step that
fails is first bent along the valley, and then damped. Where forming the Gauss-Newton matrix costs
much more than reading X, one matrix serves for several steps, updated by secants as in L-BFGS.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tensorhuber._algebra import Cholesky
from tensorhuber._arrays import Array, host
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.passes import correlations, scores
from tensorhuber._solvers.gauss_newton import gauss_newton
from tensorhuber._solvers.problem import EXACT, Problem, Solution
from tensorhuber._structures.cp import CP

FIRST_DAMPING = 0.15
DAMPING_DECAY = 0.25
LIFETIME = 5
# Above this, damping holds the directions that only rescale factors, so an old matrix is safe.
REUSE_DAMPING = 5e-3
# An outlier's true curvature is 0 and its safe bound is ψ(e)/e. This share converges fastest.
OUTLIER_CURVATURE = 0.3


class _Point:
    """The criterion at one set of parameters. Its derivatives are formed only when asked for."""

    def __init__(self, problem: Problem, form: CP, beta: Array, last_scale: float, linearise: bool) -> None:
        self.problem, self.form, self.beta, self.linearised = problem, form, beta, linearise
        if linearise:
            image = self.jacobian.times(form.factors[0].ravel(), form.columns[0])
        else:
            image = scores(problem.store, form.dense())
        # At a scale of zero the criterion has kinks that trap any descent, so the scale falls in stages.
        self.misfit = problem.criterion.at(image + problem.basis @ beta, floor=max(last_scale / 10, EXACT))

    def moved(self, step: Array, linearise: bool) -> _Point:
        width = len(step) - len(self.beta)
        form = self.form.with_vector(self.form.vector() + step[:width])
        return _Point(self.problem, form, self.beta + step[width:], self.misfit.scale, linearise)

    @cached_property
    def jacobian(self) -> Jacobian:
        return Jacobian(self.problem.store, self.form, self.problem.basis)

    @property
    def pull(self) -> Array:
        return self.problem.criterion.weights * self.misfit.psi * self.misfit.scale

    @cached_property
    def descent(self) -> Array:
        """−σ∇L."""
        pull = self.pull
        if self.linearised:
            return self.jacobian.transpose_times(pull)
        by_cell = correlations(self.problem.store, pull)
        return np.append(self.form.contraction(by_cell)(by_cell[None]), pull @ self.problem.basis)


class _Curvature:
    """The Gauss-Newton matrix at a point, and the steps that it gives."""

    def __init__(self, point: _Point) -> None:
        criterion = point.problem.criterion
        influence = criterion.influence(point.misfit)
        influence[influence < 1] *= OUTLIER_CURVATURE
        self.point, self._weights = point, criterion.weights * influence
        self._gram, point.descent = point.jacobian.normal_equations(self._weights, point.pull)
        self.age = 0
        self._pairs: list[tuple[Array, Array]] = []
        self._factored: tuple[float, Cholesky] | None = None
        # Damping weighs each factor entry by its slice's power, and the covariates hardly at all.
        power = np.concatenate([np.tile(mode, point.form.rank) for mode in point.problem.store.slice_power])
        diagonal = host(self._gram.diagonal()).astype(np.float64)
        level = (diagonal[: len(power)] / power).mean() if len(power) else 0.0
        self.metric = np.append(power * (level or 1.0), 0.01 * diagonal[len(power) :])

    def step(self, descent: Array, damping: float) -> Array:
        """L-BFGS's two loops around the damped matrix."""
        if self._factored is None or self._factored[0] != damping:
            self._factored = damping, Cholesky.damped(self._gram, damping * self.metric)
        shares = []
        for step, change in reversed(self._pairs):
            shares.append(step @ descent / (step @ change))
            descent = descent - shares[-1] * change
        result = self._factored[1].solve(descent)
        for (step, change), share in zip(self._pairs, reversed(shares)):
            result += (share - change @ result / (step @ change)) * step
        return result

    def learn(self, step: Array, change: Array, promise: float) -> None:
        """Take in how the slope changed over a step, unless it shows almost no curvature."""
        self.age += 1
        if step @ change > 0.05 * promise:
            self._pairs.append((step, change))

    def correction(self, step: Array, trial: _Point, damping: float) -> Array:
        """A step back to the fitted values that the linear model promised. It follows a curved valley."""
        jacobian = self.point.jacobian
        bend = trial.misfit.fitted - self.point.misfit.fitted - jacobian.times(step)
        return self.step(-jacobian.transpose_times(self._weights * bend), damping)


class _Descent:
    """It has converged when the fitted values move by less than `tol` times the scale."""

    def __init__(self, problem: Problem, start: Solution, tol: float, damping: float) -> None:
        store, self._criterion, self._tol, self._damping = problem.store, problem.criterion, tol, damping
        self._eps = float(np.finfo(store.dtype).eps)
        # With less, rounding error drives long steps along the directions that only rescale factors.
        self._least_damping = max(50 * self._eps, 1e-10 if len(store.shape) > 1 else 0)
        # Designs cost two reads of X in three or more modes, but for a matrix they cost several more.
        self._lifetime = LIFETIME if len(store.shape) == 2 and store.n_samples * store.n_cells > 2**20 else 1
        self.point = _Point(problem, start.form, start.beta, start.misfit.scale, linearise=True)
        self._curvature: _Curvature | None = None
        self._calm, self._resisted = 0, False

    def proposals(self, is_last: bool) -> Iterator[tuple[Array, _Point]]:
        point, criterion, damping = self.point, self._criterion, self._damping
        curvature = self._curvature = self._curvature or _Curvature(point)
        step = curvature.step(point.descent, damping)
        self._promise = max(float(step @ point.descent), 0)
        self._rounding = self._eps * np.sqrt(criterion.weights @ point.misfit.fitted**2)
        movement, enough = np.sqrt(self._promise), self._tol * point.misfit.scale * np.sqrt(criterion.total)
        # A step that is short only because of damping says nothing, unless less damping has failed.
        is_free = (
            damping <= self._least_damping or damping * (curvature.metric @ step**2) <= 0.3 * self._promise
        )
        is_calm = movement <= max(enough, 4 * self._rounding) and (is_free or self._resisted)
        self._calm = self._calm + 1 if is_calm else 0
        self._converged = bool(self._calm >= 2 or movement <= self._rounding)
        self._goes_on = not (self._converged or is_last)
        renews = self._goes_on and (curvature.age + 1 >= self._lifetime or damping < REUSE_DAMPING)
        yield step, (trial := point.moved(step, linearise=renews))
        if self._goes_on and not curvature.age:
            step = step + curvature.correction(step, trial, damping)
            yield step, point.moved(step, linearise=renews)

    def improves(self, proposal: tuple[Array, _Point]) -> bool:
        step, trial = proposal
        decrease = self._criterion.decrease(self.point.misfit, trial.misfit)
        # Where rounding hides the change in the criterion, the slopes at both ends still show it.
        if abs(decrease) <= 10 * self._rounding:
            return bool(step @ (self.point.descent + trial.descent) >= 0)
        return decrease > 0

    def advance(self, proposal: tuple[Array, _Point] | None) -> bool:
        assert self._curvature
        if proposal is None:
            self._calm = 0
            if self._curvature.age:
                self._curvature = None
            else:
                self._damping, self._resisted = self._damping * 8, True
            return self._converged
        step, trial = proposal
        if trial.linearised:
            self._curvature, self._damping = None, max(self._damping * DAMPING_DECAY, self._least_damping)
        elif self._goes_on:
            self._curvature.learn(step, self.point.descent - trial.descent, self._promise)
        self.point = trial
        return self._converged or trial.misfit.scale <= EXACT


def descend(
    problem: Problem, start: Solution, tol: float, max_iter: int, damping: float = FIRST_DAMPING
) -> Solution:
    """Step from `start` until the fitted values move by less than `tol` times the scale."""
    descent = _Descent(problem, start, tol, damping)
    n_iter, converged = gauss_newton(descent, max_iter)
    return Solution(descent.point.form, descent.point.beta, descent.point.misfit, n_iter, converged)
