"""Huber's function, and his criterion, which is convex in the fitted values and the scale together.

L = σ Σ w_i ρ_c(r_i/σ) + α (N − K) σ. With c = ∞ its minimiser is that of least squares.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtr, chdtrc

from tensorhuber._arrays import Array


def psi(e: Array, c: float) -> Array:
    return np.minimum(np.maximum(e, -c), c)


def rho(e: Array, c: float) -> Array:
    """e²/2 up to c, and straight from there."""
    slope = psi(e, c)
    return slope * (e - slope / 2)


def weight(e: Array, c: float) -> Array:
    """ψ(e)/e: one for an inlier, and less the further out a residual lies."""
    return 1 / np.maximum(np.abs(e) / c, 1)


def consistency(c: float) -> float:
    """α = E[ψ_c(e)²]/2 for standard normal e, which makes σ estimate its standard deviation."""
    return 0.5 if np.isinf(c) else float(c * c / 2 * chdtrc(1, c * c) + chdtr(3, c * c) / 2)


@dataclass(frozen=True)
class Misfit:
    """Fitted values, their residuals, a scale, and ψ_c of the scaled residuals."""

    fitted: Array
    residuals: Array
    scale: float
    psi: Array


@dataclass(frozen=True)
class HuberCriterion:
    """L for responses `y` with frequencies `weights`, and K = `n_parameters`."""

    y: Array
    weights: Array
    c: float
    n_parameters: int

    @cached_property
    def total(self) -> float:
        """N."""
        return float(self.weights.sum())

    @cached_property
    def price(self) -> float:
        """α (N − K), the price of a unit of scale."""
        return consistency(self.c) * (self.total - self.n_parameters)

    def at(self, fitted: Array, floor: float) -> Misfit:
        """The misfit at the best scale that is not below `floor`."""
        return self.at_scale(fitted, max(self.best_scale(self.y - fitted), floor))

    def at_scale(self, fitted: Array, scale: float) -> Misfit:
        residuals = self.y - fitted
        return Misfit(fitted, residuals, scale, psi(residuals / scale, self.c))

    def best_scale(self, residuals: Array) -> float:
        """Solve Σ w min(r², c²σ²) = 2α(N − K)σ².

        The left side is the least of the lines that come from calling the k smallest residuals
        inliers, so the root is the least of their roots.
        """
        squares = np.minimum(np.abs(residuals), 1e140) ** 2
        if np.isinf(self.c):
            return float(np.sqrt(self.weights @ squares / (2 * self.price)))
        order = squares.argsort()
        weights = self.weights[order]
        room = 2 * self.price - self.c**2 * (self.total - weights.cumsum())
        first = min(int(room.searchsorted(0, side="right")), len(room) - 1)
        return float(np.sqrt(((weights * squares[order]).cumsum()[first:] / room[first:]).min()))

    def value(self, misfit: Misfit, reach: float = np.inf) -> float:
        """L, with each residual counted up to `reach` times the scale."""
        e = psi(misfit.residuals / misfit.scale, reach)
        return float((self.weights @ rho(e, self.c) + self.price) * misfit.scale)

    def decrease(self, old: Misfit, new: Misfit) -> float:
        """L(old) − L(new), in a form from which a huge outlier cancels exactly."""
        terms = (old.psi - new.psi) * new.residuals + old.psi * (new.fitted - old.fitted)
        terms -= (old.psi**2 * old.scale - new.psi**2 * new.scale) / 2
        return float(self.weights @ terms + self.price * (old.scale - new.scale))

    def influence(self, misfit: Misfit) -> Array:
        return weight(misfit.residuals / misfit.scale, self.c)
