"""Weighted ridge regression under a `Prior`, for all the fits of a batch at once.

Fit k minimises ``Σ w_i (t_i − ⟨B, X_i⟩ − z_iᵀβ)² + λ (Bᵀ C⁻¹ B − 2 ⟨pull, B⟩)``. With few samples
that is solved exactly, through the N×N kernel. With many it is solved by conjugate gradients,
preconditioned by a sketch of XᵀX, in time linear in N.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorhuber._algebra import Cholesky, row_squares, submatrix
from tensorhuber._arrays import Array, double, host, like, space
from tensorhuber._data.passes import correlations, covariance_times, kernel, scores
from tensorhuber._data.store import Store
from tensorhuber._solvers.batch import Batch, Projection
from tensorhuber._structures.smoothness import Prior
from tensorhuber._threads import spread

MOST_KERNEL_ROWS = 5000
# The kernel and its factors for all folds take about this many bytes an entry.
KERNEL_BYTES = 60
SKETCH_ROWS = 256
SKETCH_CELLS = 2**24
MOST_STEPS = 60


@dataclass(frozen=True)
class Solved:
    """`coefs` gives B of some fits, on the device, and `left_out` leave-one-out means and variances."""

    fitted: Array
    betas: Array
    coefs: Callable[[slice], Array]
    left_out: Callable[[], list[tuple[Array, ...]]]


class Ridge(ABC):
    """`level` is the mean prior variance of a sample's score, by which strengths are measured."""

    level: float

    @staticmethod
    def of(batch: Batch, prior: Prior, name: object) -> "Ridge":
        store = batch.store
        if not _suits_kernel(store):
            if "sketch" not in batch.shared:
                batch.shared["sketch"] = _sketch(store)
            return _Primal(store, batch.basis, prior, *batch.shared["sketch"])
        matrix = batch.shared.get(name)
        if matrix is None:
            matrix = kernel(store, prior.covariance)
            if batch.shared.get("keeps kernels"):
                batch.shared[name] = matrix
        return _Dual(store, batch.basis, prior, matrix)

    @abstractmethod
    def weigh(self, weights: Array, strengths: Array) -> None:
        """Set w, (fits, N), and λ, (fits,)."""

    @abstractmethod
    def solve(self, targets: Array) -> Solved:
        """The minimum with no pull."""

    @abstractmethod
    def step(self, targets: Array, pull: Array) -> Array:
        """B at the minimum, or a step towards it from the last B."""


class _KernelFit:
    """One fit's factored kernel, with the covariates solved out."""

    def __init__(self, matrix: Array, basis: Array, weights: Array, strength: float, eps: float) -> None:
        self.rows = np.flatnonzero(weights)
        self._noise, self._strength = strength / weights[self.rows], strength
        self._factor, self._basis = (
            Cholesky.damped(submatrix(matrix, self.rows), self._noise + eps),
            basis[self.rows],
        )
        self._solved = self._factor.solve(self._basis.T)
        gram = self._solved @ self._basis
        self._to_beta = Cholesky.damped(gram, np.full(len(gram), 1e-11 * np.trace(gram))).solve(
            self._solved.T
        )

    def solve(self, targets: Array) -> tuple[Array, Array]:
        alpha, beta = np.zeros(len(targets)), targets[self.rows] @ self._to_beta
        alpha[self.rows] = self._factor.solve(targets[self.rows] - self._basis @ beta)
        return alpha, beta

    def left_out(self, targets: Array, alpha: Array) -> tuple[Array, Array]:
        whole = row_squares(self._factor.inverse_root())
        precision = np.maximum(whole - np.vecdot(self._to_beta, self._solved.T), 1e-6 * whole)
        mean, variance = targets.copy(), np.zeros(len(targets))
        mean[self.rows] -= alpha[self.rows] / precision
        variance[self.rows] = np.maximum(1 / precision - self._noise, 0) / self._strength
        return mean, variance


class _Dual(Ridge):
    def __init__(self, store: Store, basis: Array, prior: Prior, matrix: Array) -> None:
        self._store, self._basis, self._prior, self._matrix = store, basis, prior, matrix
        self.level = float(store.weights @ matrix.diagonal() / store.weights.sum()) or 1.0
        self._on_device = like(store.template, matrix)

    def weigh(self, weights: Array, strengths: Array) -> None:
        eps = 10 * np.finfo(self._store.dtype).eps * self.level
        self._fits: list[_KernelFit] = []
        self._fits = spread(
            lambda fit: _KernelFit(self._on_device, self._basis, *fit, eps), list(zip(weights, strengths))
        )

    def solve(self, targets: Array) -> Solved:
        store, prior, fits = self._store, self._prior, self._fits
        alphas, betas = self._solve(targets)
        return Solved(
            alphas @ self._matrix + betas @ self._basis.T,
            betas,
            lambda which: prior.covariance(correlations(store, alphas[which], stay=True)),
            lambda: spread(lambda k: fits[k].left_out(targets[k], alphas[k]), range(len(fits))),
        )

    def step(self, targets: Array, pull: Array) -> Array:
        centre = self._prior.covariance(pull)
        alphas, _ = self._solve(targets - scores(self._store, centre))
        centre += self._prior.covariance(correlations(self._store, alphas, stay=True))
        return centre

    def _solve(self, targets: Array) -> tuple[Array, Array]:
        alphas, betas = zip(*(fit.solve(row) for fit, row in zip(self._fits, targets)))
        return np.array(alphas), np.array(betas)


class _Primal(Ridge):
    """It works on the prior's independent coefficients, and each solve starts from the last."""

    def __init__(self, store: Store, basis: Array, prior: Prior, roots: Array, rest: Array) -> None:
        self._store, self._basis, self._prior = store, basis, prior
        self._roots = double(prior.analyse(roots))
        self._rest = float((rest if prior.gains is None else rest * host(prior.gains) ** 2).mean())
        self.level = float(((self._roots**2).sum(axis=0) + self._rest) @ double(prior.spectrum)) or 1.0
        self._point: Array = None

    def weigh(self, weights: Array, strengths: Array) -> None:
        self._weights, self._strengths = weights, like(self._store.template, strengths)[:, None]
        self._projections = [Projection(self._basis, row) for row in weights]
        # One preconditioner serves all fits, and the middle ratio keeps any one fold from setting it.
        ratio = float(np.median(strengths / weights.sum(axis=1)))
        self._diagonal = 1 / (self._rest + ratio / double(self._prior.spectrum))
        inner = (self._roots * self._diagonal) @ self._roots.T
        self._inner = Cholesky.damped(inner, np.ones(len(inner))).inverse_root()
        if self._point is None:
            self._point = like(self._store.template, np.zeros((len(weights), self._store.n_cells)))
            self._image = np.zeros(weights.shape)

    def solve(self, targets: Array) -> Solved:
        self._descend(targets, None, MOST_STEPS)
        point, prior = self._point, self._prior
        betas = np.array(
            [fit.coefficients(row) for fit, row in zip(self._projections, targets - self._image)]
        )
        # With this many samples, each one's leverage is much like another's.
        return Solved(
            self._image + betas @ self._basis.T,
            betas,
            lambda which: prior.synthesise(point[which]),
            lambda: [()] * len(betas),
        )

    def step(self, targets: Array, pull: Array) -> Array:
        self._descend(targets, self._prior.analyse(pull), 1)
        return self._prior.synthesise(self._point)

    def _descend(self, targets: Array, pull: Array | None, steps: int) -> None:
        store, prior, direction, before = self._store, self._prior, 0, None
        for _ in range(steps):
            forces = self._forces(targets - self._image)
            slope = prior.analyse(correlations(store, forces, stay=True))
            slope -= self._strengths * (self._point / prior.spectrum - (0 if pull is None else pull))
            scaled = double(slope) * self._diagonal
            scaled -= scaled @ self._roots.T @ self._inner @ self._inner.T @ self._roots * self._diagonal
            scaled = like(slope, scaled)
            size = _dots(scaled, slope)
            direction = (
                scaled if before is None else scaled + like(slope, _ratio(size, before))[:, None] * direction
            )
            change, before = scores(store, prior.synthesise(direction)), size
            curvature = np.vecdot(change, self._forces(change)) + _dots(
                direction * self._strengths, direction / prior.spectrum
            )
            promise = _dots(direction, slope)
            length = _ratio(promise, curvature)[:, None]
            self._point = self._point + like(slope, length) * direction
            self._image = self._image + length * change
            if (length[:, 0] * promise <= 2e-4 * np.vecdot(forces, targets - self._image)).all():
                break

    def _forces(self, residuals: Array) -> Array:
        betas = np.array([fit.coefficients(row) for fit, row in zip(self._projections, residuals)])
        return self._weights * (residuals - betas @ self._basis.T)


def _suits_kernel(store: Store) -> bool:
    """Factoring costs N³, and conjugate gradients some hundred passes of N × cells."""
    n, room = store.n_samples, max(store.samples.memory_limit, 2**27)
    return n <= MOST_KERNEL_ROWS and n**2 <= min(max(400 * store.n_cells, 400**2), room / KERNEL_BYTES)


def _dots(left: Array, right: Array) -> Array:
    return host(double((left * right).sum(axis=1)))


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.inf)


def _sketch(store: Store) -> tuple[Array, Array]:
    """Nyström's sketch of X's covariance: V with VᵀV just below it, and each cell's other variance."""
    count = min(
        store.n_cells,
        SKETCH_ROWS,
        max(min(SKETCH_CELLS, store.samples.memory_limit // 64) // store.n_cells, 4),
    )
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
