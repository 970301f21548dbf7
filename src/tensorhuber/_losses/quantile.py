"""The pinball loss: smoothed for the self-tuning solvers, and all but exact under a chosen penalty."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import ndtr, ndtri

from tensorhuber._arrays import Array, weighted_median, weighted_quantile
from tensorhuber._losses.base import Loss
from tensorhuber._losses.kink import soft_abs
from tensorhuber._losses.residual import Squared, robust_scale


@dataclass(frozen=True)
class Quantile(Squared):
    """The pinball loss at `level`, smoothed over `width`. `scale` is the noise that it amounts to."""

    is_linear: ClassVar[bool] = False
    level: float = 0.5
    width: float = 1.0

    def sharpened(self, softness: float, damping: float) -> Loss:
        return Pinball(self.scale, self.level, softness, damping)

    def linearised(self, y: Array, weights: Array) -> Array:
        level = np.full(len(y), self.start(y, weights))
        return self.adapted(y, level, weights).quadratic(y, level)[1]

    def start(self, y: Array, weights: Array) -> float:
        return weighted_quantile(y, weights, self.level)

    def value(self, y: Array, eta: Array) -> Array:
        e = (y - eta) / self.width
        smoothed = self.width * (e * (self.level - ndtr(-e)) + _bell(e))
        return smoothed / (self._slope * self.scale**2) + np.log(self.scale)

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return np.ones_like(eta), eta + (self.level - ndtr((eta - y) / self.width)) / self._slope

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        residuals = y - predicted
        spread = robust_scale(residuals - weighted_median(residuals, weights), weights)
        # Far from the solution a step should reach it, so the width covers the distance that is left.
        spread = max(spread, abs(weighted_quantile(residuals, weights, self.level)) / 2)
        fit = replace(self, width=spread * min(weights.sum() ** -0.25 * 1.3, 0.5), scale=spread)
        slope = max(
            weights @ _bell(residuals / fit.width) / weights.sum() / fit.width,
            _bell(ndtri(self.level)) / spread / 2,
        )
        return replace(fit, scale=np.sqrt(self.level * (1 - self.level)) / slope)

    def tempered(self, y: Array, left_out: Array, variance: Array) -> Array:
        return left_out

    @property
    def _slope(self) -> float:
        """The density of the residuals at zero, which is the loss's mean curvature."""
        return float(np.sqrt(self.level * (1 - self.level)) / self.scale)


@dataclass(frozen=True)
class Pinball(Squared):
    level: float = 0.5
    softness: float = 1.0
    damping: float = 1.0

    def sharpened(self, softness: float, damping: float) -> Loss:
        return replace(self, softness=softness, damping=damping)

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        return self

    def energy(self, y: Array, eta: Array) -> Array:
        return soft_abs(y - eta, 0.5, self.softness, self.damping)[0] + (self.level - 0.5) * (y - eta)

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        _, slope, curvature = soft_abs(y - eta, 0.5, self.softness, self.damping)
        curvature = np.maximum(curvature, 1e-12)
        return curvature, eta + (slope + self.level - 0.5) / curvature


def _bell(e: Array) -> Array:
    return np.exp(-np.minimum(e**2, 400) / 2) / np.sqrt(2 * np.pi)
