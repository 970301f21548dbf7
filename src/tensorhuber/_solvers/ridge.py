"""Weighted ridge regression under a `Prior`, for all the fits of a batch at once, and any loss through it.

Fit k minimises ``Σ w_i (t_i − ⟨B, X_i⟩ − z_iᵀβ)² + λ (Bᵀ C⁻¹ B − 2 ⟨pull, B⟩)``. With few samples
that is solved exactly, through the N×N kernel. With many it is solved by conjugate gradients,
preconditioned by a sketch of XᵀX, in time linear in N.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from tensorhuber._algebra import Cholesky, conjugate_gradients, row_dots, row_squares, submatrix
from tensorhuber._arrays import (
    Array,
    DeviceArray,
    beside,
    double,
    each_like,
    empty,
    host,
    is_tensor,
    like,
    place_for,
    space,
)
from tensorhuber._data.passes import correlations, covariance_times, scores, scores_and_back
from tensorhuber._data.store import Store
from tensorhuber._solvers.batch import Batch, Fits, Projection
from tensorhuber._structures.smoothness import Prior
from tensorhuber._threads import spread

MOST_KERNEL_ROWS = 5000
# The kernel and its factors for all folds take about this many bytes an entry.
KERNEL_BYTES = 60
SKETCH_ROWS = 256
# Conjugate gradients take this many steps in one solve.
MOST_STEPS, MOST_SOLVES = 8, 30
# Reweighting stops after this many rounds, or once the fit moves by this share of the noise's variance.
REWEIGHTINGS, SETTLED = 4, 0.003


class Ridge(ABC):
    """`level` is the mean prior variance of a sample's score, by which strengths are measured."""

    level: float

    @abstractmethod
    def weigh(self, weights: Array, strengths: Array) -> None:
        """Set w, (fits, N), and λ, (fits,)."""

    @abstractmethod
    def solve(self, targets: Array) -> Fits:
        """The minimum with no pull."""

    @abstractmethod
    def step(self, targets: Array, pull: DeviceArray) -> DeviceArray:
        """B at the minimum, or a step towards it from the last B."""


def path(
    batch: Batch,
    ridge: Ridge,
    strengths: Iterable[float],
    start: Array,
    left_out: Array | None,
    goes_on: Callable[[Fits, Fits], bool] = lambda *_: True,
) -> Iterator[Fits]:
    """Reweighted least squares at each strength in turn, from the fitted values `start`.

    A strength is that of least squares with the same shrinkage. Robustness weights come from `left_out`
    predictions if there are any, and else from each fit's own. A solve that has not converged is resumed only
    if the caller, given its fits and the last ones, says that it `goes_on`.
    """
    works, fitted = batch.working_at(start, left_out), start
    curvatures = np.array([work.weights.sum() / work.base.sum() for work in works])
    for strength in strengths:
        solved, last = 0, None
        for _ in range(MOST_SOLVES):
            ridge.weigh(np.array([work.weights for work in works]), strength * ridge.level * curvatures)
            fits = ridge.solve(np.array([work.targets for work in works]))
            old, before, fitted = works[-1], fitted, fits.fitted
            works = [work.moved(eta, left_out) for work, eta in zip(works, fitted)]
            solved += fits.converged
            is_same = np.array_equal(old.weights, works[-1].weights) and np.array_equal(
                old.targets, works[-1].targets
            )
            moves = np.mean((fitted[-1] - before[-1]) ** 2 @ old.weights) / old.weights.sum()
            is_done = is_same or moves < SETTLED * old.loss.scale**2 or solved == REWEIGHTINGS
            if is_done := is_done if fits.converged else last is not None and not goes_on(fits, last):
                break
            last = fits
        yield replace(fits, setting=f"strength {strength:.1g}", converged=is_done)


def suits_kernel(store: Store) -> bool:
    """Factoring costs N³, and conjugate gradients some hundred passes of N × cells."""
    n, room = store.n_samples, max(store.samples.memory_limit, 2**27)
    return n <= MOST_KERNEL_ROWS and n**2 <= min(max(400 * store.width, 400**2), room / KERNEL_BYTES)


class KernelFit:
    """Generalised least squares with the covariance ``kernel + diag(noise)``."""

    def __init__(self, kernel: DeviceArray, basis: Array, noise: Array) -> None:
        self._factor, self._basis = Cholesky.damped(kernel, noise), basis
        self._solved = self._factor.solve(basis.T)
        gram = self._solved @ basis
        self._to_beta = Cholesky.damped(gram, np.full(len(gram), 1e-11 * np.trace(gram) or 1)).solve(
            self._solved.T
        )

    def solve(self, targets: Array) -> tuple[Array, Array]:
        """The dual coefficients, and those of the covariates."""
        beta = targets @ self._to_beta
        return self._factor.solve(targets - beta @ self._basis.T), beta

    def precision(self) -> Array:
        """The inverse, with the covariates solved out."""
        root = self._factor.inverse_root()
        to_beta, solved = each_like(root, [self._to_beta, self._solved])
        return root @ root.T - to_beta @ solved


class Dual(Ridge):
    def __init__(self, store: Store, basis: Array, prior: Prior, kernel: Array) -> None:
        self._store, self._basis, self._prior, self._kernel = store, basis, prior, kernel
        self.level = float(store.weights @ kernel.diagonal() / store.weights.sum()) or 1.0
        self._placed = like(place_for(len(kernel) ** 3, store.template), kernel)

    def weigh(self, weights: Array, strengths: Array) -> None:
        eps = 10 * np.finfo(self._store.dtype).eps * self.level
        self._rows = [np.flatnonzero(row) for row in weights]

        def factor(fit: int) -> KernelFit:
            rows = self._rows[fit]
            return KernelFit(
                submatrix(self._placed, rows), self._basis[rows], strengths[fit] / weights[fit, rows] + eps
            )

        self._fits: list[KernelFit] = []  # The old factors go before the new ones come.
        self._fits = spread(factor, range(len(weights)))
        self._resident: tuple[Array, DeviceArray, DeviceArray] | None = None

    def solve(self, targets: Array) -> Fits:
        store, prior, (duals, betas) = self._store, self._prior, self._solve(targets)
        return Fits(
            "",
            duals @ self._kernel + betas @ self._basis.T,
            betas,
            lambda which: dual_coefs(store, prior, duals[which]),
        )

    def step(self, targets: Array, pull: DeviceArray) -> DeviceArray:
        image = scores(self._store, self._prior.covariance(pull), stay=is_tensor(pull))
        duals = self._solve_there(targets, image) if is_tensor(pull) else self._solve(targets - image)[0]
        return self._prior.covariance(correlations(self._store, duals, stay=True) + pull)

    def _solve_there(self, targets: Array, image: DeviceArray) -> DeviceArray:
        """On a device, one batched product serves all fits, and nothing is transferred."""
        if self._resident is None or self._resident[0] is not targets:
            precisions = empty(self._placed, len(self._fits), *self._kernel.shape)
            precisions[:] = 0
            for matrix, rows, system in zip(precisions, self._rows, self._fits):
                places = beside(matrix, rows)
                matrix[places[:, None], places] = system.precision()
            self._resident = targets, like(image, targets), like(image, precisions)
        _, there, precisions = self._resident
        return ((there - image).reshape(len(image), -1, image.shape[-1]) @ precisions).reshape(image.shape)

    def _solve(self, targets: Array) -> tuple[Array, Array]:
        duals, betas = np.zeros(targets.shape), np.zeros((*targets.shape[:-1], self._basis.shape[1]))
        for fit, (rows, system) in enumerate(zip(self._rows, self._fits)):
            duals[fit][..., rows], betas[fit] = system.solve(targets[fit][..., rows])
        return duals, betas


def dual_coefs(store: Store, prior: Prior, duals: Array) -> Array:
    """B from the dual coefficients of the samples."""
    return host(double(prior.covariance(correlations(store, duals, stay=True))))


class Primal(Ridge):
    """It works on the prior's independent coefficients, and each solve starts from the last."""

    def __init__(self, store: Store, basis: Array, prior: Prior, roots: DeviceArray, rest: Array) -> None:
        self._store, self._basis, self._prior = store, basis, prior
        self._roots = double(prior.analyse(roots))
        self._rest = float((rest if prior.gains is None else rest * host(prior.gains) ** 2).mean())
        self.level = float(((self._roots**2).sum(axis=0) + self._rest) @ double(prior.spectrum)) or 1.0
        self._point: DeviceArray = None
        self._slope: DeviceArray = None
        self._covariates: DeviceArray = None
        self._image: Array = np.empty(0)

    def weigh(self, weights: Array, strengths: Array) -> None:
        self._weights, self._strengths = weights, like(self._store.template, strengths)[:, None]
        self._projections = [Projection(self._basis, row) for row in weights]
        self._targets: Any = None
        # One preconditioner serves all fits, and the middle ratio keeps any one fold from setting it.
        ratio = float(np.median(strengths / weights.sum(axis=1)))
        self._diagonal = 1 / (self._rest + ratio / double(self._prior.spectrum))
        inner = (self._roots * self._diagonal) @ self._roots.T
        self._inner = Cholesky.damped(inner, np.ones(len(inner))).inverse_root()

    def solve(self, targets: Array) -> Fits:
        converged = self._descend(targets, 0, MOST_STEPS)
        point, prior, betas = self._by_class(self._point), self._prior, self._betas(targets - self._image)
        fitted = self._image + betas @ self._basis.T
        return Fits(
            "", fitted, betas, lambda which: host(double(prior.synthesise(point[which]))), 1, converged
        )

    def step(self, targets: Array, pull: DeviceArray) -> DeviceArray:
        self._descend(targets, self._prior.analyse(pull), 1)
        return self._prior.synthesise(self._by_class(self._point))

    def descent(self) -> tuple[DeviceArray, DeviceArray]:
        prior, self._force = self._prior, self._forces(self._targets - self._image)
        slope = self._slope.reshape(self._point.shape) - self._strengths * (
            self._by_class(self._point) / prior.spectrum - self._pull
        ).reshape(self._point.shape)
        scaled = double(self._by_class(slope)) * self._diagonal
        scaled -= scaled @ self._roots.T @ self._inner @ self._inner.T @ self._roots * self._diagonal
        return slope, like(slope, scaled).reshape(slope.shape)

    def curvature(self, directions: DeviceArray) -> Array:
        by_class = self._by_class(directions)
        weights = self._weights.reshape(len(by_class), *[1] * (by_class.ndim - 2), -1)
        self._change, back = scores_and_back(self._store, self._prior.synthesise(by_class), weights)
        betas = like(back, self._betas(self._change).reshape(len(back), prod(back.shape[1:-1]), -1))
        self._bend = self._prior.analyse(back).reshape(directions.shape) - (betas @ self._covariates).reshape(
            directions.shape
        )
        penalty = row_dots(
            directions * self._strengths, (by_class / self._prior.spectrum).reshape(directions.shape)
        )
        return _totals(self._change * self._forces(self._change)) + penalty

    def move(self, directions: DeviceArray, lengths: Array, gains: Array) -> Array:
        steps = like(directions, lengths)[:, None]
        self._point, self._slope = self._point + steps * directions, self._slope - steps * self._bend
        self._image = self._image + (self._change.T * lengths).T
        return gains <= 2e-4 * _totals(self._force * (self._targets - self._image))

    def _descend(self, targets: Array, pull: DeviceArray, steps: int) -> bool:
        is_new, self._targets, self._pull = targets is not self._targets, targets, pull
        if self._point is None:
            width = targets[0, ..., 0].size * len(self._prior.spectrum)
            self._point = like(self._store.template, np.zeros((len(targets), width)))
            self._image = np.zeros(targets.shape)
        # From here on, the pass that measures a direction also tells how the slope changes along it.
        if is_new:
            forces = self._forces(targets - self._image).reshape(len(targets), -1, targets.shape[-1])
            rows = np.concatenate([forces, self._weights[:, None] * self._basis.T], axis=1)
            found = self._prior.analyse(correlations(self._store, rows, stay=True))
            self._slope = found[:, : forces.shape[1]].reshape(self._point.shape)
            self._covariates = found[:, forces.shape[1] :]
        return conjugate_gradients(self, steps)

    def _by_class(self, rows: DeviceArray) -> DeviceArray:
        return rows.reshape(*self._targets.shape[:-1], -1)

    def _betas(self, residuals: Array) -> Array:
        return np.array([fit.coefficients(row) for fit, row in zip(self._projections, residuals)])

    def _forces(self, residuals: Array) -> Array:
        rest = residuals - self._betas(residuals) @ self._basis.T
        return np.array([weights * rows for weights, rows in zip(self._weights, rest)])


def _totals(values: Array) -> Array:
    return values.reshape(len(values), -1).sum(axis=1)


def sketch(store: Store) -> tuple[DeviceArray, Array]:
    """Nyström's sketch of X's covariance: V with VᵀV just below it, and each cell's other variance."""
    room = min(2**24, store.samples.memory_limit // 64)
    count = min(store.n_cells, SKETCH_ROWS, max(room // store.n_cells, 4))
    xp, share = space(store.template), store.weights / store.weights.sum()
    images = like(
        store.template, np.random.default_rng(0).standard_normal((count, store.n_cells), np.float32)
    )
    for _ in range(2):
        probes = xp.linalg.qr(images.T)[0].T
        images = covariance_times(store, probes, share)
    inner = double(images) @ double(probes).T
    floor = 10 * np.finfo(store.dtype).eps * max(float(inner.diagonal().max()), 1.0)
    roots = Cholesky.damped(inner, np.full(count, floor)).whiten(images.T).T
    return like(store.template, roots), np.maximum(store.power - row_squares(roots.T), floor / store.n_cells)
