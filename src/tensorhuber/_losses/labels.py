"""Losses for labels, some of which may be wrong."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

from tensorhuber._arrays import Array
from tensorhuber._losses.base import Loss
from tensorhuber._losses.counts import newton_target
from tensorhuber._losses.residual import Squared

NOISE_SHARES = np.array([0.02, 0.04, 0.08, 0.14, 0.2, 0.3, 0.4])
# An exponential prior with a mean of a tenth, so that a weak fit is not taken for wrong labels.
NOISE_PRIOR = 10


@dataclass(frozen=True)
class Logistic(Loss):
    """Labels 0 and 1. A share `noise` of them was drawn at random, with the classes' `frequencies`.

    Noise that follows the frequencies does not explain a rare class away. It `learns` that share.
    """

    noise: float = 0.0
    learns: bool = False
    frequencies: Array | float = 0.5

    @property
    def convex(self) -> Loss:
        return type(self)()

    @property
    def validation(self) -> Loss:
        # Bounded, so that a few badly predicted groups cannot outweigh the rest.
        return Squared()

    def probabilities(self, eta: Array) -> Array:
        return expit(eta)

    def of_label(self, y: Array, probabilities: Array | float) -> Array:
        """The probability of the label that each sample has."""
        return np.where(y > 0, probabilities, 1 - probabilities)

    def energy(self, y: Array, eta: Array) -> Array:
        return np.logaddexp(0, (1 - 2 * y) * eta)

    def start(self, y: Array, weights: Array) -> Array | float:
        return logit(class_frequencies(y, weights))

    def value(self, y: Array, eta: Array) -> Array:
        return -np.log(sum(self._chances(y, eta, self.noise))) if self.noise else self.energy(y, eta)

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        chance = expit(eta.clip(-30, 30))
        return newton_target(eta, y - chance, chance * (1 - chance))

    def tempered(self, y: Array, left_out: Array, variance: Array) -> Array:
        return left_out / np.sqrt(1 + np.pi / 8 * variance)  # MacKay (1992)

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        loss = replace(self, frequencies=class_frequencies(y, weights))
        if not self.learns:
            return loss
        fits = np.log(sum(loss._chances(y, predicted, NOISE_SHARES[:, None]))) @ weights
        return replace(loss, noise=float(NOISE_SHARES[np.argmax(fits - NOISE_PRIOR * NOISE_SHARES)]))

    def robustness(self, y: Array, predicted: Array) -> Array:
        right, drawn = self._chances(y, predicted, self.noise)
        return right / (right + drawn)

    def _chances(self, y: Array, eta: Array, noise: Array | float) -> tuple[Array, Array]:
        """Those of each label being right, and being drawn at random."""
        right = np.maximum(self.of_label(y, self.probabilities(eta)), 1e-15)
        return (1 - noise) * right, noise * np.maximum(self.of_label(y, self.frequencies), 1e-15)


@dataclass(frozen=True)
class Multinomial(Logistic):
    """Indicators of three or more classes. All share a weight, and so one factorisation."""

    @property
    def one_class(self) -> Loss:
        return Logistic(noise=self.noise, learns=self.learns)

    def probabilities(self, eta: Array) -> Array:
        return softmax(eta, axis=-2)

    def of_label(self, y: Array, probabilities: Array | float) -> Array:
        return (y * probabilities).sum(axis=-2)

    def energy(self, y: Array, eta: Array) -> Array:
        return -np.log(np.maximum(self.of_label(y, self.probabilities(eta)), 1e-300))

    def start(self, y: Array, weights: Array) -> Array | float:
        return np.log(class_frequencies(y, weights))

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        chances = self.probabilities(eta)
        # Gershgorin's bound on the Hessian, which is never above Böhning's 1/2.
        bound = np.maximum(2 * (chances * (1 - chances)).max(axis=0), 1e-13)
        return newton_target(eta, y - chances, bound)


def class_frequencies(y: Array, weights: Array) -> Array:
    """Each row's share, as a column. Half a sample keeps it from zero."""
    return ((y @ weights + 0.5) / (weights.sum() + 1))[..., None]
