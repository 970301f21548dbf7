"""A smooth prior whose variance is learned for each tile of the image, by MacKay's (1992) updates.

Short modes are cut first, so a tile is often one slice: a band, a date or an instrument.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from tensorhuber._algebra import submatrix
from tensorhuber._arrays import Array, DeviceArray, host, like
from tensorhuber._data.passes import correlations, kernels
from tensorhuber._data.store import Store
from tensorhuber._solvers.batch import Batch, Fits
from tensorhuber._solvers.ridge import KernelFit
from tensorhuber._structures.smoothness import Prior

N_TILES, MOST_TILES = 25, 64
# Cutting a mode this short into its slices took a quarter off the error on corn spectra.
SHORT = 8
# A budget. Fourteen updates changed no real result.
UPDATES, MOST_ROWS = 8, 400
# The degrees of freedom that hold each tile's variance to the common one, so that none dies for good.
SHRINKAGE = 0.02


class Tiles:
    """The smoothed images, cut by the numbers in `tile`. `kernels` has each tile's for a draw of `rows`."""

    def __init__(self, store: Store, prior: Prior, tile: Array) -> None:
        self._store, self._prior, self._tile = store, prior, tile
        self.rows = np.sort(np.random.default_rng(0).permutation(store.n_samples)[:MOST_ROWS])
        part = store if len(self.rows) == store.n_samples else store.take(self.rows, is_brief=True)
        order, smoothed = np.argsort(tile, kind="stable"), partial(_smoothed, prior)
        runs = [slice(*ends) for ends in pairwise([0, *np.cumsum(np.bincount(tile)).tolist()])]
        self.kernels = kernels(part, lambda rows: smoothed(rows)[:, order], runs).astype(
            store.dtype, copy=False
        )

    def kernel(self, variances: Array) -> Array:
        """That of all rows, with these variances of the tiles."""
        gains, smoothed = (
            like(self._store.template, np.sqrt(variances[self._tile])),
            partial(_smoothed, self._prior),
        )
        return kernels(self._store, lambda rows: smoothed(rows) * gains, [slice(None)])[0]

    def coefs(self, duals: Array, variances: Array) -> Array:
        prior, smoothed = self._prior, _smoothed(self._prior, correlations(self._store, duals, stay=True))
        weighted = smoothed * like(smoothed, variances[self._tile])
        return host(prior.synthesise(prior.cosines.coarse(weighted) * prior.spectrum**0.5)).astype(np.float64)


def _smoothed(prior: Prior, rows: DeviceArray) -> DeviceArray:
    return prior.cosines.coarse(prior.analyse(rows) * prior.spectrum**0.5, inverse=True)


class Relevance:
    """Least squares for the fits of a batch, each with variances of its own. `strength` gives the start.

    Samples of one of the `groups` share a random effect, so no tile gains by telling groups apart.
    """

    def __init__(self, batch: Batch, tiles: Tiles, strength: float, groups: Array | None) -> None:
        self._batch, self._tiles, self._strength, self._groups = batch, tiles, strength, groups
        self.setting = f"relevance of {len(tiles.kernels)} tiles"
        self._found: dict[int, tuple[Array, ...]] = {}

    def fit(self, fit: int) -> Array:
        """The fitted values of one fit."""
        batch, weights = self._batch, self._batch.weights[fit]
        variances, noise = np.split(self._learned(weights), [len(self._tiles.kernels)])
        kernel, rows, duals = self._tiles.kernel(variances), np.flatnonzero(weights), np.zeros(batch.y.shape)
        covariance = submatrix(kernel, rows) + np.tensordot(noise, self._noises(weights, rows), 1)
        duals[..., rows], beta = self._factored(covariance, rows).solve(batch.y[..., rows])
        self._found[fit] = duals, variances, beta
        return duals @ kernel + beta @ batch.basis.T

    def fits(self, fitted: Array) -> Fits:
        found = [self._found[fit] for fit in range(len(self._batch))]
        return Fits(
            self.setting,
            fitted,
            np.array([beta for *_, beta in found]),
            lambda which: np.array([self._tiles.coefs(*parts[:2]) for parts in found[which]]),
            UPDATES,
        )

    def _learned(self, weights: Array) -> Array:
        """The variance of each tile, and then of each kind of noise."""
        every, kept = self._tiles.kernels, np.flatnonzero(weights[self._tiles.rows])
        rows, count, dtype = self._tiles.rows[kept], len(every), every.dtype
        y = np.atleast_2d(self._batch.y[..., rows]).astype(dtype)
        parts = np.array(
            [*(submatrix(kernel, kept) for kernel in every), *self._noises(weights, rows)], dtype
        )
        variances = np.where(np.arange(len(parts)) < count, 1, self._strength)
        for _ in range(UPDATES):
            precision = self._factored(np.tensordot(variances.astype(dtype), parts, 1), rows).precision()
            duals = y @ precision
            energy, freedom = (
                variances * np.tensordot(parts, matrix) for matrix in (duals.T @ duals, precision)
            )
            variances = _updated(variances, np.maximum(energy, 0), np.maximum(len(y) * freedom, 1e-12), count)
        return variances

    def _factored(self, covariance: Array, rows: Array) -> KernelFit:
        rounding = 10 * np.finfo(self._batch.store.dtype).eps * covariance.diagonal()
        return KernelFit(covariance, self._batch.basis[rows], rounding)

    def _noises(self, weights: Array, rows: Array) -> Array:
        shared = [] if self._groups is None else [self._groups[rows, None] == self._groups[rows]]
        return np.array([np.diag(1 / weights[rows]), *shared])


def _updated(variances: Array, energy: Array, freedom: Array, count: int) -> Array:
    """Each variance times the energy that it meets, over the degrees of freedom that it holds."""
    sizes = variances * energy
    common = sizes[:count].sum() / freedom[:count].sum()
    shrinkage = SHRINKAGE * (np.arange(len(sizes)) < count)
    new = (sizes + shrinkage * common) / (freedom + shrinkage)
    # Only the ratios matter to the fit, and without energy there is nothing to learn.
    return np.maximum(new / common, 1e-12) if common > 0 else variances


def tiling(shape: Sequence[int], ordered: Sequence[bool]) -> Array:
    """The number of each cell's tile. A mode without order is cut into all its slices, or not at all."""
    counts = [1] * len(shape)
    for mode in np.argsort(shape, kind="stable"):
        if (shape[mode] <= SHORT or not ordered[mode]) and prod(counts) * shape[mode] <= MOST_TILES:
            counts[mode] = shape[mode]
    while prod(counts) < N_TILES and (
        modes := [d for d, size in enumerate(shape) if ordered[d] and counts[d] < size]
    ):
        counts[max(modes, key=lambda mode: shape[mode] / counts[mode])] += 1
    places = np.ix_(*[np.arange(size) * count // size for size, count in zip(shape, counts)])
    return np.ravel_multi_index(places, counts).ravel()
