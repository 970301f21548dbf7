"""What a fitted model makes of each sample: whether its y fits, and whether to believe its image."""

from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array, typical_size, weighted_median
from tensorhuber._losses.base import Loss
from tensorhuber._losses.residual import Squared
from tensorhuber._screening.survey import Survey, covariate_loudness

# A covariate this loud, in `covariate_loudness`, makes its row a suspect.
WILD = 2.0


@dataclass(frozen=True)
class Critic:
    """The `loss` and `bias` of held-out errors, and the `middle` and `spread` of the predictions."""

    loss: Loss
    bias: float
    middle: float
    spread: float

    @classmethod
    def of(cls, loss: Loss, y: Array, held_out: Array, weights: Array) -> "Critic":
        bias = weighted_median(y - held_out, weights) if isinstance(loss, Squared) else 0.0
        middle = weighted_median(held_out, weights)
        return cls(
            loss.adapted(y, held_out + bias, weights), bias, middle, typical_size(held_out - middle, weights)
        )

    def in_units(self, level: float, unit: float) -> "Critic":
        loss = replace(self.loss, scale=float(self.loss.scale * unit))
        return Critic(loss, self.bias * unit, self.middle * unit + level, self.spread * unit)

    def surprise(self, y: Array, eta: Array, doubts: Array | float = 0.0) -> Array:
        return np.abs(self.loss.surprise(y, eta + self.bias)) / np.sqrt(1 + doubts / self.loss.scale**2)

    def misfit(self, y: Array, eta: Array, suspect: Array, doubts: Array | float = 0.0) -> Array:
        """A suspect's error may grow with its prediction: if that is extreme and nearly right, it fits."""
        is_near = (
            isinstance(self.loss, Squared) & suspect & (np.abs(y - eta) < 0.2 * np.abs(eta - self.middle))
        )
        return (self.surprise(y, eta, doubts) > self.loss.cutoff) & ~is_near

    def vouches(self, y: Array, eta: Array, loudness: Array) -> Array:
        """Whether y fits where that of a corrupt sample this loud would be unlikely to."""
        is_telling = isinstance(self.loss, Squared) & (
            self.loss.cutoff * self.loss.scale < 0.3 * loudness * self.spread
        )
        return is_telling & ~self.misfit(y, eta, np.ones(len(y), bool))

    def weight(self, y: Array, eta: Array) -> Array:
        """The loss's trust, which is one for a perfect fit."""
        trust = self.loss.trust(y, eta + self.bias)
        return trust / self.loss.trust(y, y) if isinstance(self.loss, Squared) else trust


@dataclass(frozen=True)
class Suspicion:
    """What X and the covariates alone say of each sample. `loudness` is one unless it is a `suspect`."""

    suspect: Array
    loudness: Array
    filled: Array

    @classmethod
    def of(cls, found: Survey, Z: Array, usual: tuple[Array, Array], detects: bool) -> "Suspicion":
        covariates = covariate_loudness(Z, *usual)
        images, wild = found.suspect & detects, (covariates > WILD) & detects
        loudness = np.maximum(np.where(images, found.loudness, 1), np.where(wild, covariates, 1))
        return cls(images | wild, np.maximum(loudness, 1), found.missing + found.corrupt)

    def trust(self, vouched: Array | bool = False) -> Array:
        """Until y vouches for a loud sample, it has no more leverage than a usual one."""
        return np.maximum(1 - self.filled, 0.01) ** 2 * np.where(
            vouched, 1, np.minimum(1.5 / self.loudness, 1) ** 2
        )


def verdicts(found: Survey, suspect: Array, misfit: Array) -> Array:
    """The first that applies to each sample."""
    cases = {
        "rejected": suspect & misfit,
        "outlier": misfit,
        "unusual": suspect,
        "repaired": found.corrupt > 0,
        "filled": found.missing > 0,
    }
    return np.select(list(cases.values()), list(cases), "ok")
