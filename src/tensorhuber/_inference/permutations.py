"""Responses as they might have been if the images told nothing, after Freedman & Lane (1983).

What the covariates and confounds leave of y is bounded, shuffled, and freed of them again.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from tensorhuber._arrays import Array, typical_size
from tensorhuber._structures.covariates import Covariates
from tensorhuber._structures.nuisance import absorbs, curves, strata

# From this mean size on, groups such as sites or subjects with many trials are compared only within.
LARGE_GROUP = 5
# Huber's bends. The widest costs normal noise no power, so another must save variance beyond chance.
BENDS, HANDICAPS = np.array([3.0, 2.0, 1.345, 0.8]), np.array([1, 1.1, 1.2, 1.35])
# Curves that y does not show at this generous level only cost degrees of freedom.
CURVED = 0.1


@dataclass(frozen=True)
class Adjustment:
    """It takes out of rows of N values their mean in each of the `levels`, and their part along `basis`."""

    levels: Array
    basis: Array

    @classmethod
    def of(cls, columns: Array, levels: Array | None = None) -> Adjustment:
        n = len(columns)
        means = cls(np.zeros(n, int) if levels is None else levels, columns[:, :0])
        basis = Covariates.of(columns, np.ones(n), True).basis / np.sqrt(n)
        vectors, sizes, _ = np.linalg.svd(means(basis.T).T, full_matrices=False)
        return replace(means, basis=vectors[:, sizes > 1e-7])

    @property
    def freedom(self) -> int:
        return len(self.levels) - len(np.unique(self.levels)) - self.basis.shape[1]

    def __call__(self, values: Array) -> Array:
        rest = values - _means(values, self.levels)[..., self.levels if self.levels.any() else [0]]
        rest -= rest @ self.basis @ self.basis.T
        return rest

    def robustly(self, y: Array) -> Array:
        """The residuals of Huber's fit."""
        residuals, weights = y - np.median(y), np.ones(len(y))
        # The scale may not shrink to nothing where most of y has one value.
        least = typical_size(residuals, weights) * max(np.mean(residuals == 0) * 2 - 1, 0)
        for _ in range(200):
            limit = 1.345 * max(typical_size(residuals, weights), least)
            bounded = residuals.clip(-limit, limit)
            residuals = residuals - (step := bounded - self(bounded))
            if np.abs(step).max() <= 1e-3 * limit:
                break
        return residuals


@dataclass(frozen=True)
class Null:
    """`scores` is (contrasts, N). Samples trade places within `blocks`, and `units` as wholes.

    A time series is turned around its `order` instead, which keeps neighbours together.
    """

    adjust: Adjustment
    scores: Array
    blocks: Array
    units: Array | None
    order: Array | None

    @classmethod
    def of(
        cls, Y: Array, nuisance: Array, groups: Array | None, order: Array | None, is_curved: bool | None
    ) -> Null:
        """`Y` is one row of numbers, or classes' indicators as Booleans.

        Curves count if `is_curved`, or if y shows them.
        """
        levels, blocks = None, strata(nuisance)
        if groups is not None and order is None:
            groups = np.unique(groups, return_inverse=True)[1]
            varies = (Y[:, np.unique(groups, return_index=True)[1][groups]] != Y).any()
            if absorbs(nuisance, groups) or (varies and len(groups) >= LARGE_GROUP * (groups.max() + 1)):
                levels, blocks, groups = groups, groups, None
        adjust = Adjustment.of(nuisance, levels)
        scores, curved = _scores(Y, adjust), Adjustment.of(np.hstack([nuisance, curves(nuisance)]), levels)
        explained = len(scores) - np.sum(curved(scores) ** 2)
        count = (adjust.freedom - curved.freedom) * len(scores)
        if count and (is_curved or chdtrc(count, max(explained, 0) * adjust.freedom) < CURVED):
            adjust, scores = curved, _scores(Y, curved)
        return cls(adjust, scores, blocks, groups, order)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """(1 + count, contrasts, N): the scores and their permutations, each with orthonormal rows."""
        draws = np.empty((1 + count, *self.scores.shape), np.float32)
        draws[0], step = self.scores, max(2**20 // max(self.scores.size, 1), 1)
        for start in range(1, len(draws), step) if len(self.scores) else ():
            part = draws[start : start + step]
            shuffled = self.adjust(self._shuffled(len(part), rng).swapaxes(0, 1))
            gram = shuffled @ shuffled.mT + 1e-12 * np.eye(len(self.scores))
            part[:] = np.linalg.inv(np.linalg.cholesky(gram)) @ shuffled
        return draws

    def _shuffled(self, count: int, rng: np.random.Generator) -> Array:
        scores, units, n = self.scores, self.units, len(self.blocks)
        if self.order is not None:
            return scores[:, self.order[(self.order.argsort() + rng.integers(n, size=(count, 1))) % n]]
        if units is None:
            return scores[:, _permutations(self.blocks, count, rng)]
        means, sizes = _means(scores, units), np.bincount(units)
        deviations = scores - means[:, units]
        # The mean of a small group varies more, so means trade places in their own deviations.
        within = np.sum(deviations**2) / max(n - len(sizes), 1) / sizes
        spread = np.sqrt(max(np.mean((means**2).sum(axis=0) - within), 0) + within)
        places = _permutations(self.blocks[np.unique(units, return_index=True)[1]], count, rng)
        moved = (means / spread)[:, places] * spread
        return moved[..., units] + deviations[:, _permutations(units, count, rng)]


def _scores(Y: Array, adjust: Adjustment) -> Array:
    """Orthonormal rows. There are none if nothing is left of y."""
    values = Y.astype(float)
    if Y.dtype != bool:
        residuals, weights = adjust.robustly(values[0]), np.ones(Y.shape[1])
        ties = np.mean(values == np.median(values))
        size = typical_size(values[0] - np.median(values) if ties > 0.5 else residuals, weights)
        bounded = residuals.clip(-BENDS[:, None] * size, BENDS[:, None] * size)
        variances = (bounded**2).mean(axis=1) / np.maximum((bounded == residuals).mean(axis=1), 1e-9) ** 2
        values, Y = bounded[[np.argmin(variances * HANDICAPS)]], Y - np.median(Y)
    scale = typical_size(np.ravel(Y).astype(float), np.ones(Y.size))
    turn, sizes, rows = np.linalg.svd(adjust(values), full_matrices=False)
    return (rows * np.copysign(1, turn[-1])[:, None])[sizes > 1e-8 * scale]


def _permutations(blocks: Array, count: int, rng: np.random.Generator) -> Array:
    keys = blocks + rng.random((count, len(blocks)))
    return keys.argsort(axis=1)[:, np.argsort(blocks, kind="stable").argsort()]


def _means(values: Array, codes: Array) -> Array:
    if not codes.any():
        return values.mean(axis=-1, keepdims=True)
    shares = csr_array((1 / np.bincount(codes)[codes], (codes, np.arange(len(codes)))))
    return (shares @ values.reshape(-1, len(codes)).T).T.reshape(*values.shape[:-1], shares.shape[0])
