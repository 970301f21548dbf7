"""Losses for labels and counts."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from tensorhuber._arrays import Array, typical_size, weighted_quantile
from tensorhuber._losses.base import Loss

# A target lies no further than this from the current fit, which keeps steps finite on separable data.
REACH = 4.0


@dataclass(frozen=True)
class Logistic(Loss):
    """Labels 0 and 1, of which a share `flips` is wrong. That share is learned, unless it is zero."""

    flips: float = 0.0
    cutoff: ClassVar[float] = 1.28  # The label had less than one chance in ten.

    @property
    def opening(self) -> Loss:
        return Logistic()

    def energy(self, y: Array, eta: Array) -> Array:
        return np.logaddexp(0, (1 - 2 * y) * eta)

    def start(self, y: Array, weights: Array) -> float:
        return float(logit((weights @ y + 0.5) / (weights.sum() + 1)))

    def value(self, y: Array, eta: Array) -> Array:
        margin = (2 * y - 1) * eta
        return (
            -np.log(self.flips + (1 - 2 * self.flips) * expit(margin)) if self.flips else self.energy(y, eta)
        )

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        chance = expit(eta.clip(-30, 30))
        return _newton(eta, y - chance, chance * (1 - chance))

    def honest(self, y: Array, left_out: Array, variance: Array) -> Array:
        return left_out / np.sqrt(1 + np.pi / 8 * variance)

    def adapted(self, y: Array, honest: Array, weights: Array) -> Self:
        if not self.flips:
            return self
        rates = np.array([0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2])[:, None]
        fits = np.log(rates + (1 - 2 * rates) * expit((2 * y - 1) * honest)) @ weights - 20 * rates[:, 0]
        return replace(self, flips=float(rates[fits.argmax(), 0]))

    def trust(self, y: Array, honest: Array) -> Array:
        right = (1 - 2 * self.flips) * expit(((2 * y - 1) * honest).clip(-30))
        return right / (right + self.flips)

    def surprise(self, y: Array, honest: Array) -> Array:
        return (2 * y - 1) * -ndtri(expit((2 * y - 1) * honest).clip(1e-15, 0.5))


@dataclass(frozen=True)
class Poisson(Loss):
    """Counts with a log link and overdispersion `scale`². Those beyond `guard` deviations lose trust."""

    guard: float = np.inf

    def energy(self, y: Array, eta: Array) -> Array:
        return deviance(y, eta) / 2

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
        return _newton(eta, y - mean, mean * np.expm1(gap) / gap)

    def adapted(self, y: Array, honest: Array, weights: Array) -> Self:
        sizes = np.sqrt(deviance(y, honest))
        sizes = np.minimum(sizes, 2.5 * max(typical_size(sizes, weights), 1))
        return replace(self, scale=max(np.sqrt(weights @ sizes**2 / weights.sum()), 1.0))

    def honest(self, y: Array, left_out: Array, variance: Array) -> Array:
        seen = np.log(y + 0.3)
        return seen - (seen - left_out) / np.sqrt(1 + variance * np.exp(np.minimum(left_out, seen)))

    def trust(self, y: Array, honest: Array) -> Array:
        excess = np.maximum(np.abs(self.surprise(y, honest)) / self.guard, 1)
        return excess**-4

    def surprise(self, y: Array, honest: Array) -> Array:
        return np.sign(y - np.exp(honest.clip(-30, 60))) * np.sqrt(deviance(y, honest)) / self.scale


def deviance(y: Array, eta: Array) -> Array:
    """Poisson's deviance of each count."""
    eta = eta.clip(-30, 60)
    return np.maximum(2 * (y * (np.log(np.where(y > 0, y, 1)) - eta) - y + np.exp(eta)), 0)


def _newton(eta: Array, pull: Array, curvature: Array) -> tuple[Array, Array]:
    curvature = np.maximum(curvature, np.abs(pull) / REACH)
    return curvature, eta + pull / curvature
