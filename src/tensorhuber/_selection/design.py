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
    def pilot(self) -> "Design":
        return self if len(self.pilot_rows) == self.store.n_samples else self._part

    def prior(self, settings: Smoothness) -> Prior:
        return Prior.smooth(self.store.shape, settings, self.store.power, self.store.template)

    def spectral(self, settings: Smoothness) -> Spectral:
        if settings in self._spectra:
            return self._spectra[settings]
        store, finer = self.store, self.folds.finer
        splits = finer and [
            (np.flatnonzero(~train), np.flatnonzero(test[~train]))
            for train, test in zip(*finer)
            if test.any()
        ]
        eps = float(np.finfo(store.dtype).eps)
        found = Spectral(
            self._kernel(self.prior(settings)), self.basis, store.weights, splits, eps, store.width
        )
        self._spectra[settings] = found
        return found

    def release(self, settings: Smoothness) -> None:
        """Let a decomposition go, unless other responses will want it and there is room."""
        size = 32 * self.store.n_samples**2 * len(self._spectra)
        if not self._is_shared or size > self.store.samples.memory_limit / 4:
            self._spectra.pop(settings, None)

    def tiles(self, settings: Smoothness) -> Tiles:
        tiles = self._tiles.get(settings) or Tiles(
            self.store, self.prior(settings), tiling(self.store.shape, self.ordered)
        )
        self._tiles = {settings: tiles}
        return tiles

    def ridge(self, settings: Smoothness | None) -> ridge.Ridge:
        """A solver under this prior, or for None under the one that total variation needs."""
        store = self.store
        prior = (
            self.prior(settings) if settings else Prior.differences(store.shape, self.ordered, store.template)
        )
        if not ridge.suits_kernel(store):
            return ridge.Primal(store, self.basis, prior, *self._sketch)
        known = self._spectra.get(settings) if settings else None
        kernel = known.kernel if known else self._kernel(prior) if settings else self._differences_kernel
        return ridge.Dual(store, self.basis, prior, kernel)

    def _kernel(self, prior: Prior) -> Array:
        return kernels(self.store, prior.features, [slice(None)])[0]

    @cached_property
    def _differences_kernel(self) -> Array:
        return self._kernel(Prior.differences(self.store.shape, self.ordered, self.store.template))

    @cached_property
    def _sketch(self) -> tuple[Array, Array]:
        return ridge.sketch(self.store)

    @cached_property
    def _part(self) -> "Design":
        rows = self.pilot_rows
        return Design(
            self.store.take(rows),
            self.basis[rows],
            self.folds.take(rows),
            self.ordered,
            len(rows),
            self._is_shared,
        )
