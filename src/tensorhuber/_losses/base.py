"""What a solver may ask of a loss.

Every solver repeats weighted least squares. A loss supplies the weights and targets, and learns its
own scale and tails in between. It judges a sample by its *honest* prediction, made without that
sample's y, because a flexible fit passes close to an outlier and would never distrust it.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tensorhuber._arrays import Array


@dataclass(frozen=True)
class Loss:
    """A sample of weight w has a variance of ``scale² / w`` about its target."""

    scale: float = 1.0
    # A sample whose `surprise` is beyond this is an outlier.
    cutoff: ClassVar[float] = 3.5

    @property
    def opening(self) -> "Loss":
        """A convex relative, which is safe before anything has been fitted."""
        return self

    @property
    def trusting(self) -> "Loss":
        """The relative that believes every sample."""
        return self.opening

    def sharpened(self, softness: float, damping: float) -> "Loss":
        """The loss itself where it is a smoothed one, with its kink rounded by `softness` only."""
        return self

    def start(self, y: Array, weights: Array) -> float:
        """A rough constant prediction."""
        raise NotImplementedError

    def value(self, y: Array, eta: Array) -> Array:
        """Each sample's negative log-likelihood at the linear predictor `eta`."""
        raise NotImplementedError

    def energy(self, y: Array, eta: Array) -> Array:
        """The convex loss that `quadratic` stands in for, without the scale or any distrust."""
        raise NotImplementedError

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The weights and targets of the quadratic that stands in for the loss near `eta`."""
        return np.ones_like(eta), y

    def honest(self, y: Array, left_out: Array, variance: Array) -> Array:
        """A leave-one-out prediction, tempered by its variance in units of ``scale²``."""
        return left_out

    def adapted(self, y: Array, honest: Array, weights: Array) -> Self:
        """This loss with its scale and tails learned from these predictions."""
        return self

    def trust(self, y: Array, honest: Array) -> Array:
        """A factor on each sample's weight, which is small where y does not fit."""
        return np.ones_like(honest)

    def surprise(self, y: Array, honest: Array) -> Array:
        """How far each y lies from its prediction, in normal standard deviations."""
        raise NotImplementedError


@dataclass(frozen=True)
class Working:
    """The least-squares problem that stands in for `loss`, for a sample of frequency `base`."""

    loss: Loss
    y: Array
    base: Array
    weights: Array
    targets: Array
    trust: Array

    @classmethod
    def at(cls, loss: Loss, y: Array, base: Array, eta: Array, honest: Array | None = None) -> "Working":
        # A held-out sample has no frequency and no y, and its prediction could be anything.
        eta = np.where(base > 0, eta, 0)
        honest = eta if honest is None else np.where(base > 0, honest, 0)
        loss = loss.adapted(y, honest, base)
        weights, targets = loss.quadratic(y, eta)
        trust = loss.trust(y, honest)
        return cls(loss, y, base, base * np.maximum(weights * trust, 1e-12), targets, trust)

    def moved(self, eta: Array, left_out: Array | None = None, variance: Array | None = None) -> "Working":
        """The problem at new fitted values, with their leave-one-out form where that is known."""
        honest = None if left_out is None else self.loss.honest(self.y, left_out, variance)
        return self.at(self.loss, self.y, self.base, eta, honest)
