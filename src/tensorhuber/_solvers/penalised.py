"""A low-rank fit under a penalty that the user chose, by the same Gauss-Newton steps as the learned one.

Kinks are rounded, and the rounding shrinks as the fit settles, as in a barrier method. What is left
within the rounding at the end is an exact zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from tensorhuber._arrays import Array
from tensorhuber._data.designs import Jacobian
from tensorhuber._losses.base import Working
from tensorhuber._losses.kink import soft_abs
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.evidence import State
from tensorhuber._solvers.gauss_newton import gauss_newton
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

    def times(self, strength: float) -> Penalty:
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
    return state.at(batch, np.append(np.maximum(vector, 0.01 * np.abs(vector).mean() + 1e-12), state.beta))


class _Descent:
    """The rounding falls from `first` to `precision`, a stage whenever little is left to gain."""

    def __init__(
        self,
        batch: Batch,
        state: State,
        penalty: Penalty,
        precision: float,
        offset: Array | float,
        first: float,
    ) -> None:
        self._batch, self.state, self._precision, self._offset = batch, state, precision, offset
        self._linked, self._penalty = (
            state.form.layout(batch.ordered)[1],
            penalty.times(state.work.base.sum()),
        )
        self._variance, self._rounding = max(state.work.loss.scale**2, 1e-6), max(first, precision)
        self._damping = 1.0 if first > precision else 1e-3
        # With one mode and rank 1 the model is linear, and its Jacobian never changes.
        is_linear = len(state.form.factors) == 1 and len(self._linked) == batch.store.n_cells
        self._jacobian = Jacobian(batch.store, state.form, batch.basis) if is_linear else None

    def proposals(self, is_last: bool) -> Iterator[State]:
        batch, state, penalty, damping = self._batch, self.state, self._penalty, self._damping
        width, q, theta, eta = len(self._linked), len(state.beta), state.theta, state.fitted + self._offset
        self._softness = self._rounding * self._variance
        work = Working.at(
            state.work.loss.sharpened(self._softness, damping), state.work.y, state.work.base, eta
        )
        state = self.state = replace(state, work=work)
        jacobian = self._jacobian or Jacobian(batch.store, state.form, batch.basis)
        _, gradient, curvature = penalty.terms(theta[:width], self._linked, self._softness, damping)
        slope = jacobian.transpose_times(work.weights * (work.targets - eta)) - np.pad(gradient, (0, q))
        values = curvature.values + 1e-9 * np.maximum(curvature.links, np.roll(curvature.links, 1))
        if penalty.positive:  # Coleman and Li's scaling: a step towards the bound stops at it.
            values = values + np.maximum(-slope[:width], 0) / theta[:width]
        least = work.base.sum() * 1e-7
        prior = Chain(np.append(values + least * damping, np.full(q, least)), np.pad(curvature.links, (0, q)))
        step = Posterior(jacobian, work.weights, prior).solve(slope)
        self._before, self._promise = self._terms(state), slope @ step
        for self._length in 0.4 ** np.arange(12):
            trial = theta + self._length * step
            if penalty.positive:
                trial[:width] = np.maximum(trial[:width], np.maximum(0.02 * theta[:width], 1e-14))
            yield state.at(batch, trial)

    def improves(self, proposal: State) -> bool:
        return bool((self._before - self._terms(proposal)).sum() > 0)

    def advance(self, proposal: State | None) -> bool:
        self.state, is_final = proposal or self.state, self._rounding == self._precision
        if isinstance(self.state.form, CP) and not (self._penalty.l1 or self._penalty.fused):
            # A ridge is least where a component's vectors are equally long, and steps only crawl there.
            self.state = replace(self.state, form=self.state.form.balanced())
        self._damping = max(self._damping * 0.3, 1e-6) if self._length == 1 else min(self._damping * 3, 1)
        # A product of factors has valleys along which the last digits come slowly and change nothing.
        valley = 1e-3 * self._variance * (len(self.state.form.factors) > 1)
        if proposal and self._promise >= max(self._softness * (1 if is_final else 10), valley):
            return False
        self._rounding = max(self._rounding * 0.2, self._precision)
        return is_final

    def _terms(self, state: State) -> Array:
        """The objective term by term, so that a huge outlier cancels from a difference."""
        work = state.work
        losses = work.base * work.robustness * work.loss.energy(work.y, state.fitted + self._offset)
        return np.append(losses, self._penalty.terms(state.form.vector(), self._linked, self._softness, 1)[0])


def descend(
    batch: Batch,
    state: State,
    penalty: Penalty,
    precision: float,
    offset: Array | float = 0.0,
    first: float = 0.3,
) -> State:
    """Minimise from `state`. `offset` adds to η."""
    descent = _Descent(batch, state, penalty, precision, offset, first)
    n_iter, converged = gauss_newton(descent, MOST_STEPS[precision])
    return replace(descent.state, n_iter=state.n_iter + n_iter, converged=converged or precision == ROUGH)


def snapped(batch: Batch, state: State, penalty: Penalty) -> State:
    """After an exact descent: zero for what lies within the rounding."""
    vector = state.form.vector()
    reach = 1e-6 * max(np.abs(vector).max(), state.work.loss.scale) if penalty.l1 or penalty.positive else 0
    return state.at(batch, np.append(np.where(np.abs(vector) < reach, 0, vector), state.beta))


def multinomial(batch: Batch, states: list[State], penalty: Penalty) -> list[State]:
    """Turn one-against-the-rest fits into the softmax fit. Given the others, each class is a logistic fit."""
    states, is_linear, converged = list(states), len(batch.store.shape) == 1, False
    for sweep in range(MOST_STEPS[EXACT]):
        before = np.array([state.fitted for state in states])
        for k, state in enumerate(states):
            offset = -logsumexp([other.fitted for other in states if other is not state], axis=0)
            states[k] = descend(batch, state, penalty, EXACT, offset, first=0.3 * 0.2**sweep)
        if is_linear and isinstance(states[0].form, CP) and not (penalty.l1 or penalty.positive):
            # Softmax ignores what all classes share, and a ridge is least without it.
            shared = np.mean([state.theta for state in states], axis=0)
            states = [state.at(batch, state.theta - shared) for state in states]
        change = np.array([state.fitted for state in states]) - before
        converged = sweep > 12 and np.abs(change - change.mean(axis=0)).max() < (1e-6 if is_linear else 1e-2)
        if converged:
            break
    return [replace(state, converged=converged) for state in states]
