"""Losses of the residual y − η, with a scale. Responses have a typical size of one."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import gammaln

from tensorhuber._arrays import Array, typical_size, weighted_median, weighted_quantile
from tensorhuber._losses import huber
from tensorhuber._losses.base import Loss

LEAST_SCALE = 1e-6
# Robust deviations beyond which a held-out error is gross. At 1.345, fits that extrapolate wildly won.
GROSS = 4.0


@dataclass(frozen=True)
class Squared(Loss):
    is_linear: ClassVar[bool] = True

    def start(self, y: Array, weights: Array) -> Array | float:
        return weighted_median(y, weights) if y.ndim == 1 else (y @ weights / weights.sum())[:, None]

    def value(self, y: Array, eta: Array) -> Array:
        return self._standard_value((y - eta) / self.scale) + np.log(self.scale)

    def energy(self, y: Array, eta: Array) -> Array:
        return (y - eta) ** 2 / 2

    def tempered(self, y: Array, left_out: Array, variance: Array) -> Array:
        return y - (y - left_out) / np.sqrt(1 + variance)

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        return replace(
            self, scale=max(np.sqrt(np.mean((y - predicted) ** 2 @ weights) / weights.sum()), LEAST_SCALE)
        )

    def _standard_value(self, e: Array) -> Array:
        return e**2 / 2


@dataclass(frozen=True)
class Huber(Squared):
    c: float = 1.345  # 95% efficient on normal noise (Huber, 1981)

    @property
    def validation(self) -> Loss:
        return Huber(c=GROSS)

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        return replace(self, scale=robust_scale(y - predicted, weights))

    def robustness(self, y: Array, predicted: Array) -> Array:
        return huber.weight((y - predicted) / self.scale, self.c)

    def _standard_value(self, e: Array) -> Array:
        return huber.rho(e, self.c)


@dataclass(frozen=True)
class _Rejecting(Squared):
    """A loss under which a far outlier has no pull at all."""

    @property
    def convex(self) -> Loss:
        return Huber()

    @property
    def validation(self) -> Loss:
        return Huber().validation


@dataclass(frozen=True)
class Student(_Rejecting):
    """Student's t, whose degrees of freedom `nu` are learned."""

    nu: float = 4.0

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        size, share = robust_scale(y - predicted, weights), weights / weights.sum()
        nus, squares = np.array([1, 1.5, 2, 3, 5, 10, 30, 100])[:, None], (y - predicted) ** 2
        variances = np.full(nus.shape, size**2)
        for _ in range(5):
            precision = (nus + 1) / (nus + squares / variances)
            variances = np.maximum((precision * squares) @ share / (precision @ share), size**2 / 9)[:, None]
        fits = [replace(self, scale=v**0.5, nu=nu) for v, nu in zip(variances[:, 0], nus[:, 0])]
        return min(fits, key=lambda fit: share @ fit.value(y, predicted))

    def robustness(self, y: Array, predicted: Array) -> Array:
        return (self.nu + 1) / (self.nu + ((y - predicted) / self.scale) ** 2)

    def _standard_value(self, e: Array) -> Array:
        nu = self.nu
        return (
            (nu + 1) / 2 * np.log1p(e**2 / nu) + gammaln(nu / 2) - gammaln((nu + 1) / 2) + np.log(nu / 2) / 2
        )


_WIDTHS = np.array([1.0, 2.5, 7, 20, 60])[:, None]
# Beyond this the tail is that of Cauchy. With a lighter one, gross outliers outweigh the evidence for a rank.
_FAR = 60 * np.sqrt(2)


@dataclass(frozen=True)
class Mixture(_Rejecting):
    """Normal noise of several widths, in learned shares, with at least half in the narrowest.

    It is as efficient as least squares on the inliers, and as heavy-tailed as the outliers require.
    """

    shares: tuple[float, ...] = (0.9, 0.04, 0.02, 0.02, 0.02)

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        size, total = robust_scale(y - predicted, weights), weights.sum()
        fit = replace(self, scale=size, shares=Mixture.shares)
        for _ in range(6):
            e = np.minimum(np.abs(y - predicted) / fit.scale, _FAR)
            owners = fit._densities(e)
            owners *= weights / owners.sum(axis=0)
            # Half a sample in each tail keeps it from vanishing for good.
            counts = owners.sum(axis=1) + 0.5
            counts[0] = max(counts[0], counts[1:].sum())
            growth = np.sqrt(
                (owners[:2] @ e**2 / _WIDTHS[:2, 0] ** 2).sum() / max(owners[:2].sum(), 1e-9 * total)
            )
            fit = replace(fit, scale=max(fit.scale * growth, size / 3), shares=tuple(counts / counts.sum()))
        return fit

    def robustness(self, y: Array, predicted: Array) -> Array:
        e = np.abs(y - predicted) / self.scale
        return self._precision(np.minimum(e, _FAR)) * (_FAR / np.maximum(e, _FAR)) ** 2

    def _standard_value(self, e: Array) -> Array:
        near = np.minimum(np.abs(e), _FAR)
        beyond = self._precision(near) * _FAR**2 * np.log(np.maximum(np.abs(e) / _FAR, 1))
        return beyond - np.log(self._densities(near).sum(axis=0))

    def _precision(self, e: Array) -> Array:
        owners = self._densities(e)
        return (owners / _WIDTHS**2).sum(axis=0) / owners.sum(axis=0)

    def _densities(self, e: Array) -> Array:
        return np.array(self.shares)[:, None] / _WIDTHS * np.exp(np.maximum(e**2 / (-2 * _WIDTHS**2), -200))


def hampel_weights(residuals: Array, weights: Array, start: float = GROSS) -> Array:
    """One up to `start` robust deviations, and zero from twice that."""
    return np.clip(2 - np.abs(residuals) / (start * robust_scale(residuals, weights)), 0, 1)


def robust_scale(residuals: Array, weights: Array) -> float:
    """A standard deviation that resists a quarter of outliers, and survives half of y being equal."""
    upper = weighted_quantile(np.abs(residuals), weights, 0.72)
    return max(typical_size(residuals, weights), upper / 3, LEAST_SCALE)
