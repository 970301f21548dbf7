"""A low-rank fit that learns its priors, its noise and its rank from the Laplace evidence.

Each factor vector has a Gaussian prior on its entries and on their differences. Fellner-Schall
updates learn the precisions: one of each kind a vector while the rank grows, and at the end one an
entry, which lets a factor be zero here and flat there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.passes import scores
from tensorhuber._losses.base import Working
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.gauss_newton import gauss_newton
from tensorhuber._solvers.posterior import Chain, Posterior
from tensorhuber._solvers.problem import next_component
from tensorhuber._structures.form import Form

# Also below a pinned rank: three there save a quarter of the steps, but lose the minimum with few samples.
GROWING_STEPS = 10
POLISHING_STEPS = 16
# Without these, the error on electricity demand was 2% higher.
CONVEX_STEPS = 4
MOST_RANK = 12
# The gain in log evidence that a further component needs: "strong" for Kass and Raftery (1995).
LEAST_GAIN = 3.0
COVARIATE_PRECISION = 1e-4
# What to try in turn: a step's length, and the share that is kept of its idle part. Shortening
# the whole step alone gave a sixth more error.
SHORTENINGS = (1, 1), (1, 0.3), (1, 0.05), (0.5, 0.05), (0.15, 0)


@dataclass(frozen=True)
class State:
    """One fit. `values` and `links` are the prior's precisions, laid out like the form's vector."""

    form: Form
    beta: Array
    fitted: Array
    work: Working
    values: Array
    links: Array
    evidence: float = -np.inf
    n_iter: int = 0
    converged: bool = True
    left_out: Array = field(default_factory=lambda: np.empty(0))

    @property
    def theta(self) -> Array:
        """The factors, and then the coefficients of the covariates."""
        return np.append(self.form.vector(), self.beta)

    def at(self, batch: Batch, theta: Array) -> State:
        """The same fit with other parameters."""
        return self.at_each(batch, [theta])[0]

    def at_each(self, batch: Batch, thetas: list[Array]) -> list[State]:
        forms = [self.form.with_vector(theta) for theta in thetas]
        betas = [theta[len(theta) - len(self.beta) :] for theta in thetas]
        images = scores(batch.store, np.array([form.dense() for form in forms]))
        return [
            replace(self, form=form, beta=beta, fitted=image + batch.basis @ beta)
            for form, beta, image in zip(forms, betas, images)
        ]


def grow(batch: Batch, fit: int, empty: Form, limit: int, pinned: bool) -> tuple[State, list[State]]:
    """Add up to `limit` components to `empty`. Returns the best fit, and the fit at each rank."""
    # A loss that rejects outright must wait for a first fit, or it would reject what the images explain.
    beta = batch.convex.without_images(fit)
    work = Working.at(batch.convex.loss, batch.y, batch.weights[fit], batch.basis @ beta)
    best = state = State(empty, beta, batch.basis @ beta, work, np.empty(0), np.empty(0))
    path: list[State] = []
    # A matrix gives up its components in order of size. With more modes, one may be found late.
    patience = 1 if len(batch.store.shape) <= 2 else 2
    for _ in range(limit):
        residuals = state.work.targets - state.fitted
        component = next_component(batch.store, residuals, state.work.weights, batch.ordered)
        state = _with_form(batch, state, *state.form.grown(component))
        if not path and batch.convex is not batch:
            state = improve(batch, state, CONVEX_STEPS)
            state = replace(state, work=Working.at(batch.loss, work.y, work.base, state.fitted))
        state = improve(batch, state, GROWING_STEPS)
        path.append(state)
        if pinned or len(path) == 1 or state.evidence > best.evidence + LEAST_GAIN:
            best = state
        elif len(path) > patience and path[-1 - patience] is best:
            break
    while not pinned and (forms := best.form.smaller()):
        path += [improve(batch, _with_form(batch, best, form, None), GROWING_STEPS) for form in forms]
        smaller = max(path[-len(forms) :], key=lambda state: state.evidence)
        # Learned priors let an idle vector cost almost nothing, so a smaller core may lose a little.
        if smaller.evidence < best.evidence - 4 * LEAST_GAIN:
            break
        best = smaller
    return best, path


def polish(batch: Batch, state: State) -> State:
    return replace(improve(batch, state, POLISHING_STEPS, local=True), evidence=state.evidence)


def _with_form(batch: Batch, state: State, form: Form, places: Array | None) -> State:
    """New parameters get a prior of their own size and roughness. Those at `places` keep theirs."""
    vector, (owners, linked) = form.vector(), form.layout(batch.ordered)
    sizes = np.bincount(owners, vector**2) / np.bincount(owners)
    values = 0.5 / np.maximum(sizes, 1e-12)[owners]
    steps = np.bincount(owners, linked * np.diff(vector, append=0) ** 2) / np.bincount(owners)
    links = linked * 0.5 / np.maximum(steps, 1e-3 * sizes + 1e-12)[owners]
    if places is not None:
        values[places], links[places] = state.values, state.links
    return replace(state, form=form, values=values, links=links).at(batch, np.append(vector, state.beta))


class _Descent:
    """Each step is followed by an update of the noise and the priors: for each entry if `local`."""

    def __init__(self, batch: Batch, state: State, local: bool) -> None:
        self._batch, self.state, self._local = batch, state, local
        self._owners, self._calm, self._attempt = state.form.layout(batch.ordered)[0], 0, 0

    def proposals(self, is_last: bool) -> Iterator[State]:
        state, work, q = self.state, self.state.work, len(self.state.beta)
        self._weights, theta = work.weights / work.loss.scale**2, state.theta
        self._prior = Chain(
            np.append(state.values, np.full(q, COVARIATE_PRECISION)), np.pad(state.links, (0, q))
        )
        jacobian = Jacobian(self._batch.store, state.form, self._batch.basis)
        self._posterior = Posterior(jacobian, self._weights, self._prior)
        slope = jacobian.transpose_times(self._weights * (work.targets - state.fitted))
        step = self._posterior.solve(slope - self._prior.times(theta))
        # Only the prior drives the part of a step that rescales or rotates factors. That part bends the
        # fit, so it is shortened first.
        idle, self._before = self._posterior.solve(self._prior.times(step)), self._objective(state)
        # One pass gives the fitted values of three trials for about the cost of one.
        for first in range(max(self._attempt - 1, 0), len(SHORTENINGS), 3):
            trials = [
                theta + length * (step - (1 - share) * idle)
                for length, share in SHORTENINGS[first : first + 3]
            ]
            for self._attempt, trial in enumerate(state.at_each(self._batch, trials), first):  # noqa: B020
                yield trial

    def improves(self, proposal: State) -> bool:
        return self._objective(proposal) <= self._before

    def advance(self, proposal: State | None) -> bool:
        old, new, width = self.state, proposal or self.state, len(self._owners)
        work, fitted, theta = old.work, new.fitted, new.theta
        leverage, *removed = self._posterior.uncertainty()
        odds = 1 / (1 - leverage.clip(0, 0.999)) - 1
        left_out = fitted - odds * (work.targets - fitted)
        variance = odds / np.where(work.weights > 0, work.weights, 1)
        penalty = theta @ self._prior.times(theta) / 2 + self._posterior.complexity
        evidence = float(-(work.base @ work.loss.value(work.y, fitted)) - penalty)
        sizes = theta[:width] ** 2, np.diff(theta, append=0)[:width] ** 2
        values, links = (
            _learned(precision, gain[:width], size, self._owners, self._local)
            for precision, gain, size in zip((old.values, old.links), removed, sizes)
        )
        # Priors for each entry keep raising the evidence long after the fit has stopped moving.
        is_still = self._local and self._weights @ (fitted - old.fitted) ** 2 < 0.3
        self._calm = self._calm + 1 if is_still or abs(evidence - old.evidence) < 0.5 else 0
        self.state = replace(
            new,
            work=work.moved(fitted, work.loss.tempered(work.y, left_out, variance)),
            values=np.maximum(values, 1e-7 * np.maximum(links, np.roll(links, 1))),
            links=links,
            evidence=evidence,
            n_iter=old.n_iter + 1,
            left_out=left_out,
        )
        return self._calm == 2

    def _objective(self, state: State) -> float:
        theta = state.theta
        return float(
            self._weights @ (state.work.targets - state.fitted) ** 2 + theta @ self._prior.times(theta)
        )


def improve(batch: Batch, state: State, steps: int, local: bool = False) -> State:
    """Take up to `steps`. The priors are regularised by stopping there, so that is no failure to converge."""
    descent = _Descent(batch, state, local)
    gauss_newton(descent, steps)
    return descent.state


def _learned(precision: Array, removed: Array, squares: Array, owners: Array, local: bool) -> Array:
    """Fellner and Schall's update: the degrees of freedom that a weight holds, over the energy it meets."""
    freedom, energy = np.maximum(precision * removed, 1e-9), precision * squares
    ratio = (
        freedom / (energy + 1e-12)
        if local
        else (np.bincount(owners, freedom) / (np.bincount(owners, energy) + 1e-12))[owners]
    )
    return np.minimum(precision * ratio.clip(0.3, 3 if local else 2), 1e16)
