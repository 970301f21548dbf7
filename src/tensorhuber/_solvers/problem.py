"""What the solvers of the paper's criterion take and return."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.fft import dct
from scipy.ndimage import gaussian_filter1d

from tensorhuber._arrays import Array, typical_size
from tensorhuber._data.passes import correlations, scores
from tensorhuber._data.store import Store
from tensorhuber._losses.huber import HuberCriterion, Misfit
from tensorhuber._structures.cp import CP

# Responses have a typical size of one, so a scale below this is rounding error: the fit is exact.
EXACT = 1e-13


@dataclass(frozen=True)
class Problem:
    """Minimise `criterion` over the fitted values ``⟨B, X⟩ + basis @ beta``, with B of this rank."""

    store: Store
    basis: Array
    criterion: HuberCriterion
    rank: int

    @cached_property
    def double(self) -> Problem:
        """The same problem in float64."""
        return replace(self, store=self.store.double)


@dataclass(frozen=True)
class Solution:
    """Where a solver stopped."""

    form: CP
    beta: Array
    misfit: Misfit
    n_iter: int = 0
    converged: bool = False


def best_of(criterion: HuberCriterion, solutions: list[Solution]) -> Solution:
    """The solution with the lowest criterion."""
    return max(solutions, key=lambda solution: criterion.decrease(solutions[0].misfit, solution.misfit))


def next_component(store: Store, residuals: Array, weights: Array, ordered: tuple[bool, ...] = ()) -> CP:
    """A rank-1 term that explains part of `residuals`. Along `ordered` modes it may be smoothed."""
    # Clipping at two robust deviations keeps more signal than the loss's own, tighter limit.
    limit = 2 * typical_size(residuals, weights)
    target = residuals.clip(-limit, limit)
    # Where X is not centred, a level in the residuals would only point at the mean image.
    varying = target if store.centred else target - weights @ target / weights.sum()
    spread = np.sqrt(np.where(store.power > 0, store.power, 1)).reshape(store.shape)
    gradient = correlations(store, weights * varying).reshape(store.shape) / spread
    form = CP.leading(_denoised(gradient, ordered))
    form = CP(tuple(f / np.sqrt(p) for f, p in zip(form.factors, store.slice_power)))
    fitted = scores(store, form.dense())
    energy = weights @ fitted**2
    # The direction was chosen on these same residuals, so its least-squares step overshoots.
    gain = 0.5 * (weights * target) @ fitted / energy if energy else 0.0
    return form.scaled(gain).balanced()


def _denoised(gradient: Array, ordered: tuple[bool, ...]) -> Array:
    """Blur along each mode whose neighbours agree only a little, by the width at which that is clearest.

    Without it, a smooth factor of 150 cells is not found from 90 samples.
    """
    for mode in np.flatnonzero(ordered) if gradient.any() else ():
        size = gradient.shape[mode]
        energy = (dct(np.moveaxis(gradient, mode, 0).reshape(size, -1), axis=0, norm="ortho") ** 2).mean(
            axis=1
        )
        angles, widths = np.pi * np.arange(size) / size, 1.2 * 2.0 ** np.arange(max(np.log2(size / 8), 1))
        passed = np.exp(-((widths[:, None] * angles) ** 2))
        passed -= passed.mean(axis=1, keepdims=True)
        # How far the energy that each blur passes exceeds that of white noise, in standard deviations.
        excess = (
            passed
            @ energy
            / (energy.mean() * np.sqrt(2 * size / gradient.size * (passed**2).sum(axis=1)) + 1e-300)
        )
        if excess.max() > 1.5 and np.cos(angles) @ energy < 0.4 * energy.sum():
            gradient = gaussian_filter1d(gradient, widths[np.argmax(excess > 0.85 * excess.max())], axis=mode)
    return gradient
