"""One reading of X with its covariates, weights and folds, and the decompositions that responses share."""

from functools import cached_property

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.passes import kernels
from tensorhuber._data.store import Store
from tensorhuber._losses.base import Loss
from tensorhuber._selection.folds import Folds
from tensorhuber._solvers import ridge
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.relevance import Tiles, tiling
from tensorhuber._solvers.spectral import Spectral
from tensorhuber._structures.smoothness import Prior, Smoothness


class Design:
    """A decomposition costs N³, so beyond `most_rows` priors are compared on a `pilot` of that many."""

    def __init__(
        self,
        store: Store,
        basis: Array,
        folds: Folds,
        ordered: tuple[bool, ...],
        most_rows: int,
        is_shared: bool,
    ) -> None:
        self.store, self.basis, self.folds, self.ordered = store, basis, folds, ordered
        self.plain = Smoothness((0.0,) * len(ordered))
        self._most_rows, self._is_shared = most_rows, is_shared
        self._kernels: dict[Smoothness | None, Array] = {}
        self._spectra: dict[Smoothness, Spectral] = {}
        self._tiles: dict[Smoothness, Tiles] = {}

    def batch(self, y: Array, loss: Loss, factors: Array) -> Batch:
        weights = self.store.weights * factors * self.folds.training
        return Batch(self.store, self.basis, y, weights, loss, self.ordered)

    @cached_property
    def pilot_rows(self) -> Array:
        rows, rng = np.flatnonzero(self.store.weights), np.random.default_rng(0)
        return (
            np.sort(rng.choice(rows, self._most_rows, replace=False)) if len(rows) > self._most_rows else rows
        )

    @property
    def pilot(self) -> Design:
        return self if len(self.pilot_rows) == self.store.n_samples else self._part

    def prior(self, settings: Smoothness | None) -> Prior:
        """For None, the prior that total variation needs."""
        if settings is None:
            return Prior.differences(self.store.shape, self.ordered, self.store.template)
        return Prior.smooth(self.store.shape, settings, self.store.power, self.store.template)

    def spectral(self, settings: Smoothness, deleted: Array | None = None) -> Spectral:
        """The decomposition that all responses share, or one of its own without the `deleted` rows."""
        if deleted is None and settings in self._spectra:
            return self._spectra[settings]
        store, finer = self.store, self.folds.finer
        splits = finer and [
            (np.flatnonzero(~train), np.flatnonzero(test[~train]))
            for train, test in zip(*finer)
            if test.any()
        ]
        # A trace of weight keeps a deleted row's prediction.
        weights = store.weights if deleted is None else np.where(deleted, 1e-10, 1) * store.weights
        found = Spectral(
            self.kernel(settings), self.basis, weights, splits, float(np.finfo(store.dtype).eps), store.width
        )
        if deleted is None:
            self._spectra[settings] = found
        return found

    def release(self, settings: Smoothness) -> None:
        """Let a decomposition go, unless other responses will want it and there is room."""
        size = 32 * self.store.n_samples**2 * len(self._kernels)
        if not self._is_shared or size > self.store.samples.memory_limit / 4:
            self._spectra.pop(settings, None)
            self._kernels.pop(settings, None)

    def tiles(self, settings: Smoothness) -> Tiles:
        if (tiles := self._tiles.get(settings)) is None:
            prior = self.prior(settings)
            tiles = Tiles(self.store, prior, tiling(prior.cosines.kept, self.ordered))
        self._tiles = {settings: tiles}
        return tiles

    def ridge(self, settings: Smoothness | None) -> ridge.Ridge:
        if ridge.suits_kernel(self.store):
            return ridge.Dual(self.store, self.basis, self.prior(settings), self.kernel(settings))
        return ridge.Primal(self.store, self.basis, self.prior(settings), *self._sketch)

    def kernel(self, settings: Smoothness | None) -> Array:
        if (kernel := self._kernels.get(settings)) is None:
            kernel = self._kernels[settings] = kernels(
                self.store, self.prior(settings).features, [slice(None)]
            )[0]
        return kernel

    @cached_property
    def _sketch(self) -> tuple[Array, Array]:
        return ridge.sketch(self.store)

    @cached_property
    def _part(self) -> Design:
        rows = self.pilot_rows
        return Design(
            self.store.take(rows),
            self.basis[rows],
            self.folds.take(rows),
            self.ordered,
            len(rows),
            self._is_shared,
        )
