"""The loss for counts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tensorhuber._arrays import Array, typical_size, weighted_quantile
from tensorhuber._losses.base import Loss

# A target lies no further than this from the current fit, which keeps steps finite on separable data.
REACH = 4.0


@dataclass(frozen=True)
class Poisson(Loss):
    """Counts with a log link and overdispersion `scale`². Those beyond `guard` deviations lose weight."""

    guard: float = np.inf

    def energy(self, y: Array, eta: Array) -> Array:
        return deviance(y, eta) / 2

    def linearised(self, y: Array, weights: Array) -> Array:
        return np.log(y + 0.5)

    def start(self, y: Array, weights: Array) -> float:
        top = max(3 * weighted_quantile(y, weights, 0.8), 3) if np.isfinite(self.guard) else np.inf
        return float(np.log(max(weights @ np.minimum(y, top), 1e-3) / weights.sum()))

    def value(self, y: Array, eta: Array) -> Array:
        squares = deviance(y, eta) / self.scale**2
        if np.isfinite(self.guard):
            top = self.guard**2
            squares = np.minimum(squares, top) + top * (1 - top / np.maximum(squares, top))
        return squares / 2 + np.log(self.scale)

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta.clip(-30, 60))
        # The secant of exp lands on log y from far below, where Newton's step overshoots.
        gap = np.log(np.maximum(y / mean, 1 + 1e-6))
        return newton_target(eta, y - mean, mean * np.expm1(gap) / gap)

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        sizes = np.sqrt(deviance(y, predicted))
        sizes = np.minimum(sizes, 2.5 * max(typical_size(sizes, weights), 1))
        return replace(self, scale=max(np.sqrt(weights @ sizes**2 / weights.sum()), 1.0))

    def tempered(self, y: Array, left_out: Array, variance: Array) -> Array:
        seen = np.log(y + 0.5)
        return seen - (seen - left_out) / np.sqrt(1 + variance * np.exp(np.minimum(left_out, seen)))

    def robustness(self, y: Array, predicted: Array) -> Array:
        return np.maximum(deviance(y, predicted) / (self.scale * self.guard) ** 2, 1) ** -2


def deviance(y: Array, eta: Array) -> Array:
    """Poisson's deviance of each count."""
    eta = eta.clip(-30, 60)
    return np.maximum(2 * (y * (np.log(np.where(y > 0, y, 1)) - eta) - y + np.exp(eta)), 0)


def newton_target(eta: Array, pull: Array, curvature: Array) -> tuple[Array, Array]:
    """The weights and targets of a Newton step, for a loss with slope −`pull`."""
    curvature = np.maximum(curvature, np.abs(np.atleast_2d(pull)).max(axis=0) / REACH)
    return curvature, eta + pull / curvature
