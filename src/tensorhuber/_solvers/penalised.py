"""A low-rank fit under a penalty that the user chose, by the same Gauss-Newton steps as the learned one.

Kinks are rounded, and the rounding shrinks as the fit settles, as in a barrier method. What is left
within the rounding at the end is an exact zero.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from tensorhuber._arrays import Array
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.passes import scores
from tensorhuber._losses.base import Working
from tensorhuber._losses.kink import soft_abs
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.evidence import State
from tensorhuber._solvers.posterior import Chain, Posterior
from tensorhuber._structures.cp import CP

# For each penalty, the weights of Σ|θ|, Σθ²/2 and Σ|θ_{j+1} − θ_j|.
PENALTIES = {"ridge": (0, 1, 0), "lasso": (1, 0, 0), "elastic_net": (0.5, 0.5, 0), "fused": (0.5, 0, 1)}
# The last rounding, as a share of the noise's variance: enough to compare strengths, and exact.
ROUGH, EXACT = 1e-2, 1e-9
# A rough descent may stop early, since the next strength on the path carries on from it.
MOST_STEPS = {ROUGH: 15, EXACT: 300}


@dataclass(frozen=True)
class Penalty:
    """The weights of the three sums, beside a loss that is a mean over samples."""

    l1: float
    l2: float
    fused: float
    positive: bool

    def times(self, strength: float) -> "Penalty":
        return Penalty(self.l1 * strength, self.l2 * strength, self.fused * strength, self.positive)

    def terms(
        self, vector: Array, linked: Array, softness: float, damping: float
    ) -> tuple[float, Array, Chain]:
        """Its value, gradient and curvature."""
        size, slope, values = soft_abs(vector, self.l1, softness, damping)
        steps, tension, links = soft_abs(np.roll(vector, -1) - vector, self.fused * linked, softness, damping)
        gradient = slope + self.l2 * vector - tension + np.roll(tension, 1)
        return (
            size.sum() + steps.sum() + self.l2 * vector @ vector / 2,
            gradient,
            Chain(values + self.l2, links),
        )


def feasible(batch: Batch, state: State, positive: bool) -> State:
    """The state with no negative parameter, if that is asked for."""
    if not positive:
        return state
    vector, (owners, _) = state.form.vector(), state.form.layout(batch.ordered)
    if len(state.form.factors) > 1:
        vector = vector * np.where(np.bincount(owners, vector**3) < 0, -1, 1)[owners]
    form = state.form.with_vector(np.maximum(vector, 0.01 * np.abs(vector).mean() + 1e-12))
    return replace(state, form=form, fitted=scores(batch.store, form.dense()) + batch.basis @ state.beta)


def descend(
    batch: Batch,
    state: State,
    penalty: Penalty,
    precision: float,
    offset: Array | float = 0.0,
    first: float = 0.3,
) -> State:
    """Minimise from `state` as the rounding falls from `first` to `precision`. `offset` adds to η."""
    store, basis, work = batch.store, batch.basis, state.work
    (_, linked), q = state.form.layout(batch.ordered), len(state.beta)
    width, theta, fitted = len(linked), np.append(state.form.vector(), state.beta), state.fitted
    penalty, variance = penalty.times(work.base.sum()), max(work.loss.scale**2, 1e-6)
    rounding, damping, form, jacobian = (
        max(first, precision),
        1.0 if first > precision else 1e-3,
        state.form,
        None,
    )
    for count in range(1, MOST_STEPS[precision] + 1):  # noqa: B007
        softness = rounding * variance
        work = Working.at(work.loss.sharpened(softness, damping), work.y, work.base, fitted + offset)
        if jacobian is None or len(form.factors) > 1 or width != store.n_cells:
            jacobian = Jacobian(store, form, basis)
        _, gradient, curvature = penalty.terms(theta[:width], linked, softness, damping)
        slope = jacobian.transpose_times(work.weights * (work.targets - fitted - offset)) - np.pad(
            gradient, (0, q)
        )
        values = curvature.values + 1e-9 * np.maximum(curvature.links, np.roll(curvature.links, 1))
        if penalty.positive:  # Coleman and Li's scaling: a step towards the bound stops at it.
            values = values + np.maximum(-slope[:width], 0) / theta[:width]
        least = work.base.sum() * 1e-7
        prior = Chain(np.append(values + least * damping, np.full(q, least)), np.pad(curvature.links, (0, q)))
        step = Posterior(jacobian, work.weights, prior).solve(slope)

        def objective(vector: Array, eta: Array, work: Working = work, softness: float = softness) -> Array:
            losses = work.base * work.trust * work.loss.energy(work.y, eta + offset)
            return np.append(losses, penalty.terms(vector[:width], linked, softness, 1)[0])

        before, promise, gain = objective(theta, fitted), slope @ step, 0.0
        for length in 0.4 ** np.arange(12):
            trial = theta + length * step
            if penalty.positive:
                trial[:width] = np.maximum(trial[:width], np.maximum(0.02 * theta[:width], 1e-14))
            eta = scores(store, form.with_vector(trial).dense()) + basis @ trial[width:]
            if (gain := (before - objective(trial, eta)).sum()) > 0:
                theta, fitted, form = trial, eta, form.with_vector(trial)
                break
        damping = max(damping * 0.3, 1e-6) if length == 1 else min(damping * 3, 1)
        # A product of factors has valleys along which the last digits come slowly and change nothing.
        if gain <= 0 or promise < max(
            softness * (1 if rounding == precision else 10), 1e-3 * variance * (len(form.factors) > 1)
        ):
            if rounding == precision:
                break
            rounding = max(rounding * 0.2, precision)
    return replace(
        state, form=form, beta=theta[width:], fitted=fitted, work=work, n_iter=state.n_iter + count
    )


def snapped(batch: Batch, state: State, penalty: Penalty) -> State:
    """After an exact descent: zero for what lies within the rounding."""
    vector = state.form.vector()
    reach = 1e-6 * max(np.abs(vector).max(), state.work.loss.scale) if penalty.l1 or penalty.positive else 0
    form = state.form.with_vector(np.where(np.abs(vector) < reach, 0, vector))
    return replace(state, form=form, fitted=scores(batch.store, form.dense()) + batch.basis @ state.beta)


def multinomial(batch: Batch, states: list[State], penalty: Penalty) -> list[State]:
    """Turn one-against-the-rest fits into the softmax fit. Given the others, each class is a logistic fit."""
    states = list(states)
    for sweep in range(500):
        before = np.array([state.fitted for state in states])
        for k, state in enumerate(states):
            offset = -logsumexp([other.fitted for other in states if other is not state], axis=0)
            states[k] = descend(batch, state, penalty, EXACT, offset, first=0.3 * 0.2**sweep)
        if (
            not (penalty.l1 or penalty.positive)
            and len(batch.store.shape) == 1
            and isinstance(states[0].form, CP)
        ):
            states = _centred(states)
        change = np.array([state.fitted for state in states]) - before
        if sweep > 12 and np.abs(change - change.mean(axis=0)).max() < (
            1e-6 if len(batch.store.shape) == 1 else 1e-2
        ):
            break
    return [snapped(batch, state, penalty) for state in states]


def _centred(states: list[State]) -> list[State]:
    """Softmax ignores what all classes share, and a ridge is least without it."""
    vector, beta, fitted = (
        np.mean(parts, axis=0) for parts in zip(*((s.form.vector(), s.beta, s.fitted) for s in states))
    )
    return [
        replace(
            s, form=s.form.with_vector(s.form.vector() - vector), beta=s.beta - beta, fitted=s.fitted - fitted
        )
        for s in states
    ]
