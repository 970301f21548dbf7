"""Held-out losses, by which candidates are compared."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, stdtrit

from tensorhuber._arrays import Array, typical_size
from tensorhuber._losses.huber import HuberCriterion
from tensorhuber._losses.likelihood import deviance
from tensorhuber._selection.folds import Folds
from tensorhuber._solvers.batch import Rating

# From the held-out y, predictions, weights and folds to each prediction's loss.
Measure = Callable[[Array, Array, Array, Array], Array]
# The AUC is noisier than the Brier score, but a shift between groups does not disturb it.
RANKING_WEIGHT = 0.4


def huber(y: Array, eta: Array, weights: Array, _: Array) -> Array:
    """Huber's criterion at its best scale: like the absolute error, but less noisy."""
    return _criterion(y - eta, weights, 0.732)


def squared(y: Array, eta: Array, *_: Array) -> Array:
    return (y - eta) ** 2


def pinball(level: float) -> Measure:
    return lambda y, eta, *_: np.maximum(level * (y - eta), (level - 1) * (y - eta))


def counts(y: Array, eta: Array, weights: Array, _: Array) -> Array:
    """A wild count's deviance moves with the prediction in proportion to the count, so it is tamed first."""
    return _criterion(10 * np.arcsinh(np.sqrt(deviance(y, eta)) / 10), weights, 2.0)


def labels(y: Array, eta: Array, weights: Array, fits: Array) -> Array:
    """The share of the other class in its fold that a sample fails to outrank, and its Brier score.

    Both are bounded, so a few badly predicted groups cannot outweigh the rest.
    """
    losses = (y - expit(temperature(y, eta, weights) * eta)) ** 2
    for fit in np.unique(fits):
        for label in (0, 1):
            mine, others = (
                (fits == fit) & (y == label),
                np.sort((2 * label - 1) * eta[(fits == fit) & (y != label)]),
            )
            if len(others):
                own = (2 * label - 1) * eta[mine]
                losses[mine] += RANKING_WEIGHT * (
                    1 - (others.searchsorted(own) + others.searchsorted(own, "right")) / (2 * len(others))
                )
    return losses


def temperature(y: Array, eta: Array, weights: Array, offset: Array | float = 0.0) -> float:
    """The factor on `eta` that best predicts labels, of which a few may be wrong. It is always positive."""
    gains = 2 ** np.arange(-4, 3.1, 1 / 3)[:, None]
    chances = 0.005 + 0.99 * expit((2 * y - 1) * (gains * eta + offset))
    return float(gains[np.argmax(np.log(chances) @ weights - np.log(gains[:, 0]) ** 2 / 2), 0])


def _criterion(residuals: Array, weights: Array, c: float) -> Array:
    criterion = HuberCriterion(residuals, weights, c, 0)
    misfit = criterion.at(np.zeros_like(residuals), floor=1e-12)
    return (
        misfit.psi * (residuals - misfit.psi * misfit.scale / 2)
        + criterion.price / criterion.total * misfit.scale
    ) / c


@dataclass(frozen=True)
class Judge:
    """Rates fitted values of (fits, N). `scorer`, the user's, takes a fold's rows and their predictions."""

    folds: Folds
    y: Array
    weights: Array
    measure: Measure
    scorer: Callable[[Array, Array], float] | None = None

    def __call__(self, fitted: Array) -> Rating:
        folds = self.folds
        if self.scorer:
            tests = [(fit, folds.rows[folds.fits == fit]) for fit in np.unique(folds.fits)]
            found = -np.array([self.scorer(rows, fitted[fit, rows]) for fit, rows in tests])
            if not np.isfinite(found).any():
                raise ValueError(
                    "The scorer gives NaN on every inner fold. Use fewer folds (cv=) or another scoring."
                )
            terms = np.where(np.isfinite(found), found, 0) / np.isfinite(found).sum()
            return Rating(float(terms.sum()), 0.0, terms)
        weights = self.weights[folds.rows]
        losses = self.measure(self.y[folds.rows], folds.held_out(fitted), weights, folds.fits)
        terms = np.bincount(self._units, weights * losses / weights.sum())
        return Rating(float(terms.sum()), 1e-3 * typical_size(losses, weights), terms)

    def on_first(self, count: int) -> "Judge":
        """The judge of the first `count` folds."""
        kept = self.folds.fits < count
        return replace(
            self, folds=replace(self.folds, fits=self.folds.fits[kept], rows=self.folds.rows[kept])
        )

    @cached_property
    def _units(self) -> Array:
        rows = self.folds.rows
        return np.unique(rows if self.folds.groups is None else self.folds.groups[rows], return_inverse=True)[
            1
        ]


def is_behind(rating: Rating, leader: Rating, confidence: float = 0.99) -> bool:
    """Whether `rating` is worse than `leader` beyond chance, by a paired test."""
    count = len(rating.terms)
    return count > 2 and leader.beats(rating, float(stdtrit(count - 1, confidence)))
