"""A low-rank fit that learns its priors, its noise and its rank from the Laplace evidence.

Each factor vector has a Gaussian prior on its entries and on their differences. Fellner-Schall
updates learn the precisions: one of each kind a vector while the rank grows, and at the end one an
entry, which lets a factor be zero here and flat there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.passes import scores
from tensorhuber._losses.base import Working
from tensorhuber._solvers.batch import Batch, Candidate
from tensorhuber._solvers.posterior import Chain, Posterior
from tensorhuber._solvers.problem import next_component
from tensorhuber._structures.form import Form

GROWING_STEPS = 10
POLISHING_STEPS = 16
MOST_RANK = 12
# A further component must raise the log evidence by this much.
LEAST_GAIN = 3.0
# How strongly an entry's precision is held to its vector's.
KINSHIP = 0.05
COVARIATE_PRECISION = 1e-4
# What to try in turn: a step's length, and the share that is kept of its idle part.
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
    left_out: Array = None


def grow(batch: Batch, fit: int, empty: Form, limit: int, pinned: bool) -> tuple[State, list[State]]:
    """Add up to `limit` components to `empty`. Returns the best fit, and the fit at each rank."""
    # A loss that rejects outright must wait for a first fit, or it would reject what the images explain.
    opening = batch.opening
    work = Working.at(opening.loss, batch.y[fit], batch.weights[fit], opening.empty.fitted[fit])
    best = state = State(
        empty, opening.empty.betas[fit], opening.empty.fitted[fit], work, np.empty(0), np.empty(0)
    )
    path: list[State] = []
    # A matrix gives up its components in order of size. With more modes, one may be found late.
    patience = 1 if len(batch.store.shape) <= 2 else 2
    for count in range(1, limit + 1):
        residuals = state.work.targets - state.fitted
        component = next_component(batch.store, residuals, state.work.weights, batch.ordered)
        state = _with_form(batch, state, *state.form.grown(component))
        if not path and opening is not batch:
            state = improve(batch, state, 4)
            state = replace(state, work=Working.at(batch.loss, work.y, work.base, state.fitted))
        state = improve(batch, state, 3 if pinned and count < limit else GROWING_STEPS)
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


def as_candidate(batch: Batch, structure: str, setting: str, states: Sequence[State]) -> Candidate:
    """The fits of all folds, and last the fit of all rows."""
    fitted, forms = np.array([state.fitted for state in states]), [state.form for state in states]
    betas = np.array([state.beta for state in states])
    return Candidate(
        structure,
        setting,
        fitted,
        betas,
        lambda which: np.array([form.dense() for form in forms[which]]),
        batch.rate(fitted),
        forms[-1],
        states[-1].n_iter,
    )


def _with_form(batch: Batch, state: State, form: Form, places: Array | None) -> State:
    """New parameters get a prior of their own size and roughness. Those at `places` keep theirs."""
    vector, (owners, linked) = form.vector(), form.layout(batch.ordered)
    sizes = np.bincount(owners, vector**2) / np.bincount(owners)
    values = 0.5 / np.maximum(sizes, 1e-12)[owners]
    steps = np.bincount(owners, linked * np.diff(vector, append=0) ** 2) / np.bincount(owners)
    links = linked * 0.5 / np.maximum(steps, 1e-3 * sizes + 1e-12)[owners]
    if places is not None:
        values[places], links[places] = state.values, state.links
    fitted = scores(batch.store, form.dense()) + batch.basis @ state.beta
    return replace(state, form=form, fitted=fitted, values=values, links=links)


def improve(batch: Batch, state: State, steps: int, local: bool = False) -> State:
    """Alternate a Gauss-Newton step with an update of the noise and the priors."""
    store, basis = batch.store, batch.basis
    owners, _ = state.form.layout(batch.ordered)
    width, calm, attempt = len(owners), 0, 0
    for _ in range(steps):
        work, form, variance = state.work, state.form, state.work.loss.scale**2
        weights, theta = work.weights / variance, np.append(form.vector(), state.beta)
        prior = Chain(
            np.append(state.values, np.full(len(state.beta), COVARIATE_PRECISION)),
            np.pad(state.links, (0, len(state.beta))),
        )
        jacobian = Jacobian(store, form, basis)
        posterior = Posterior(jacobian, weights, prior)
        step = posterior.solve(
            jacobian.transpose_times(weights * (work.targets - state.fitted)) - prior.times(theta)
        )

        before, fitted = (
            weights @ (work.targets - state.fitted) ** 2 + theta @ prior.times(theta),
            state.fitted,
        )
        # Only the prior drives the part of a step that rescales or rotates factors. That part bends the
        # fit, so it is shortened first.
        idle = posterior.solve(prior.times(step))
        for attempt in range(max(attempt - 1, 0), len(SHORTENINGS)):  # noqa: B020
            length, share = SHORTENINGS[attempt]
            trial = theta + length * (step - (1 - share) * idle)
            eta = scores(store, form.with_vector(trial).dense()) + basis @ trial[width:]
            if weights @ (work.targets - eta) ** 2 + trial @ prior.times(trial) <= before:
                theta, fitted = trial, eta
                break

        leverage, *removed = posterior.uncertainty()
        odds = 1 / (1 - leverage.clip(0, 0.999)) - 1
        left_out = fitted - odds * (work.targets - fitted)
        work = work.moved(fitted, left_out, odds / np.where(weights > 0, work.weights, 1))
        evidence = (
            -(work.base @ state.work.loss.value(work.y, fitted))
            - theta @ prior.times(theta) / 2
            - posterior.complexity
        )
        sizes = theta[:width] ** 2, np.diff(theta, append=0)[:width] ** 2
        values, links = (
            _learned(precision, gain[:width], size, owners, local)
            for precision, gain, size in zip((state.values, state.links), removed, sizes)
        )
        values = np.maximum(values, 1e-7 * np.maximum(links, np.roll(links, 1)))
        is_still = local and weights @ (fitted - state.fitted) ** 2 < 0.3
        calm = calm + 1 if is_still or abs(evidence - state.evidence) < 0.5 else 0
        state = State(
            form.with_vector(theta),
            theta[width:],
            fitted,
            work,
            values,
            links,
            evidence,
            state.n_iter + 1,
            left_out,
        )
        if calm == 2:
            break
    return state


def _learned(precision: Array, removed: Array, squares: Array, owners: Array, local: bool) -> Array:
    """Fellner and Schall's update: the degrees of freedom that a weight holds, over the energy it meets."""
    freedom, energy = np.maximum(precision * removed, 1e-9), precision * squares
    if not local:
        ratio = np.bincount(owners, freedom) / (np.bincount(owners, energy) + 1e-12)
        return np.minimum(precision * ratio.clip(0.3, 2)[owners], 1e16)
    live = precision > 0
    logs = np.log(np.where(live, precision, 1))
    typical = np.exp(np.bincount(owners, logs) / np.maximum(np.bincount(owners, live), 1))[owners]
    ratio = (freedom + KINSHIP) / (energy + KINSHIP * np.exp(logs) / typical)
    return np.minimum(precision * ratio.clip(0.3, 3), 1e16)
