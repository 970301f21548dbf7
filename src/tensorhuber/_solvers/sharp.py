"""Reweighted total variation and L1, by ADMM, for regions with edges.

The penalty is λ Σ ω |v| over B's values and its differences between neighbours. Each stage runs a
few iterations, and then updates the sample weights, λ and ω. An ω that falls as |v| grows leaves
the edges that are there unshrunk. λ follows each fit's own noise scale.
"""

from collections.abc import Iterator
from copy import copy
from itertools import chain

import numpy as np

from tensorhuber._arrays import Array, DeviceArray, double, host, like, space
from tensorhuber._data.passes import scores
from tensorhuber._solvers.batch import Batch, Fits, Projection
from tensorhuber._solvers.ridge import Ridge

ITERATIONS = 12
# At one, the error on simulated regions is 6% higher.
VALUE_WEIGHT = 0.3
# ADMM converges fastest when one iteration shrinks by this share of B's root mean square.
THRESHOLD = 0.3
FIRST_STRENGTH = 0.5
MOST_STAGES = 20


class _Split:
    """One of the linear images of B that the penalty weighs: its differences along `axis`, or its values."""

    def __init__(self, axis: int | None, coefs: DeviceArray) -> None:
        before = (slice(None),) * (axis or 0)
        self._ends = None if axis is None else ((*before, slice(1, None)), (*before, slice(-1)))
        self.values = self.image(coefs) + 0
        self.dual = self.values * 0

    def image(self, coefs: DeviceArray) -> DeviceArray:
        return coefs if self._ends is None else coefs[self._ends[0]] - coefs[self._ends[1]]

    def add_pull(self, pull: DeviceArray) -> None:
        force = self.values - self.dual
        if self._ends is None:
            pull += force
        else:
            pull[self._ends[0]] += force
            pull[self._ends[1]] -= force

    def set_limit(self, threshold: DeviceArray, knee: DeviceArray, rescale: DeviceArray) -> None:
        limit = threshold * (VALUE_WEIGHT if self._ends is None else 1)
        self._high = limit if knee is None else limit / (1 + (abs(self.values) / knee) ** 2)
        self._low = -self._high
        self.dual = self.dual * rescale

    def shrink(self, coefs: DeviceArray) -> None:
        xp, total = space(coefs), self.image(coefs) + self.dual
        self.dual = xp.minimum(xp.maximum(total, self._low), self._high)
        total -= self.dual
        self.values = total


class _Run:
    """The state of ADMM for all fits. A copy can go its own way."""

    def __init__(self, batch: Batch, ridge: Ridge, start: Fits) -> None:
        self._batch, self._ridge, rows = batch, ridge, start.fitted.shape[:-1]
        self._shape, self._flat = (*rows, *batch.store.shape), (*rows, -1)
        self._coefs = like(batch.store.template, start.coefs(slice(None))).reshape(self._shape)
        axes = [
            len(rows) + mode
            for mode, size in enumerate(batch.store.shape)
            if size > 1 and batch.ordered[mode]
        ]
        self._splits = [_Split(axis, self._coefs) for axis in (None, *axes)]
        self._work, self._rho = batch.working_at(start.fitted), np.ones(len(batch))
        self._n_iter = 0

    def fork(self) -> _Run:
        other = copy(self)
        other._splits = [copy(split) for split in self._splits]
        return other

    def stage(self, strength: float, knee: float | None) -> Fits:
        batch, store = self._batch, self._batch.store
        weights, targets = (
            np.array(rows) for rows in zip(*((fit.weights, fit.targets) for fit in self._work))
        )
        noise = np.array([fit.loss.scale for fit in self._work]) * np.sqrt(weights.sum(axis=1))
        spread, level = self._sizes(noise / weights.sum(axis=1))
        threshold = THRESHOLD * spread
        rho = strength * noise / threshold
        columns = like(self._coefs, np.array([threshold, level, self._rho / rho]))
        limit, high, rescale = columns.reshape(3, -1, *[1] * (len(self._shape) - 1))
        for split in self._splits:
            split.set_limit(limit, None if knee is None else knee * high, rescale)
        self._rho = rho
        self._ridge.weigh(weights, rho)
        for _ in range(ITERATIONS):
            pull = space(self._coefs).zeros_like(self._coefs)
            for split in self._splits:
                split.add_pull(pull)
            self._coefs = self._ridge.step(targets, pull.reshape(self._flat)).reshape(self._shape)
            for split in self._splits:
                split.shrink(self._coefs)
        self._n_iter += ITERATIONS
        coefs = self._coefs.reshape(self._flat)
        image = scores(store, coefs)
        betas = np.array(
            [Projection(batch.basis, w).coefficients(rest) for w, rest in zip(weights, targets - image)]
        )
        fitted = image + betas @ batch.basis.T
        self._work = [fit.moved(eta) for fit, eta in zip(self._work, fitted)]
        setting = f"strength {strength:.2g}" + ("" if knee is None else ", reweighted")
        return Fits(setting, fitted, betas, lambda which: host(double(coefs[which])), self._n_iter)

    def _sizes(self, resolution: Array) -> tuple[Array, Array]:
        """Each B's root mean square, and the level of its large cells."""
        squares = self._coefs.reshape(len(self._coefs), -1) ** 2
        second, fourth = host(double(space(squares).stack([squares.mean(axis=1), (squares**2).mean(axis=1)])))
        least = resolution * np.sqrt(self._batch.store.n_samples / self._batch.store.n_cells) * 0.3
        return np.maximum(np.sqrt(second), least), np.maximum(
            np.sqrt(fourth / np.maximum(second, 1e-30)), least
        )


def paths(batch: Batch, ridge: Ridge, start: Fits) -> tuple[Iterator[Fits], Iterator[Fits]]:
    """From one convex stage: ever sharper stages, and ever weaker ones. `ridge` has `Prior.differences`."""
    run = _Run(batch, ridge, start)
    first, convex = run.stage(FIRST_STRENGTH, None), run.fork()
    sharper = (
        run.stage(min(FIRST_STRENGTH * 1.2**k, 2), max(0.3 * 0.86**k, 0.07)) for k in range(1, MOST_STAGES)
    )
    return chain([first], sharper), (convex.stage(FIRST_STRENGTH / 2**k, None) for k in range(1, 8))
