"""What a solver may ask of a loss.

Every solver repeats weighted least squares. A loss supplies the weights and targets, and learns its
own scale and tails in between. Where it can, it judges a sample by a prediction made without that
sample's y, because a flexible fit passes close to an outlier and would never doubt it.

y and the linear predictor η are (N,), or (classes, N) for more than two classes. Weights are (N,).
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tensorhuber._arrays import Array


@dataclass(frozen=True)
class Loss:
    """A sample of weight w has a variance of ``scale² / w`` about its target."""

    scale: float = 1.0
    # Whether η estimates y itself, as a fit of least squares does.
    is_linear: ClassVar[bool] = False

    @property
    def convex(self) -> Loss:
        """A convex relative, which is safe before anything has been fitted."""
        return self

    @property
    def validation(self) -> Loss:
        """The relative by which held-out predictions are compared and stacked."""
        return self

    @property
    def one_class(self) -> Loss:
        """The relative for one row of y against the rest."""
        return self

    def sharpened(self, softness: float, damping: float) -> Loss:
        """The loss itself where it is a smoothed one, with its kink rounded by `softness` only."""
        return self

    def linearised(self, y: Array, weights: Array) -> Array:
        """A response whose least-squares fit has about the map that this loss would find."""
        return y

    def start(self, y: Array, weights: Array) -> Array | float:
        """A rough constant prediction."""
        raise NotImplementedError

    def value(self, y: Array, eta: Array) -> Array:
        """Each sample's negative log-likelihood. `eta` may have further leading axes."""
        raise NotImplementedError

    def energy(self, y: Array, eta: Array) -> Array:
        """The convex loss that `quadratic` stands in for, without the scale or robustness weights."""
        raise NotImplementedError

    def quadratic(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """The weights and targets of the quadratic that stands in for the loss near `eta`."""
        return np.ones(y.shape[-1]), y

    def tempered(self, y: Array, left_out: Array, variance: Array) -> Array:
        """A leave-one-out prediction, allowing for its variance in units of ``scale²``."""
        return left_out

    def adapted(self, y: Array, predicted: Array, weights: Array) -> Self:
        """This loss with its scale and tails learned from these predictions."""
        return self

    def robustness(self, y: Array, predicted: Array) -> Array:
        """A factor on each sample's weight, which is small where y does not fit."""
        return np.ones(y.shape[-1])


@dataclass(frozen=True)
class Working:
    """The least-squares problem that stands in for `loss`, for samples of frequency `base`."""

    loss: Loss
    y: Array
    base: Array
    weights: Array
    targets: Array
    robustness: Array

    @classmethod
    def at(cls, loss: Loss, y: Array, base: Array, eta: Array, left_out: Array | None = None) -> Working:
        # A held-out sample has no frequency and no y, and its prediction could be anything.
        y, eta = np.where(base > 0, y, 0), np.where(base > 0, eta, 0)
        predicted = eta if left_out is None else np.where(base > 0, left_out, 0)
        loss = loss.adapted(y, predicted, base)
        weights, targets = loss.quadratic(y, eta)
        robustness = loss.robustness(y, predicted)
        return cls(loss, y, base, base * np.maximum(weights * robustness, 1e-12), targets, robustness)

    def moved(self, eta: Array, left_out: Array | None = None) -> Working:
        """The problem at new fitted values, with their leave-one-out form where that is known."""
        return self.at(self.loss, self.y, self.base, eta, left_out)
