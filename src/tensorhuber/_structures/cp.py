"""The CP, or Kruskal, form: B is a sum of R outer products."""

import itertools
from dataclasses import dataclass
from math import prod

import numpy as np

from tensorhuber._arrays import Array, khatri_rao
from tensorhuber._data.designs import Contraction
from tensorhuber._structures.form import run_layout


@dataclass(frozen=True)
class CP:
    """One array of (R, I_d) for each mode. Row r of each belongs to component r."""

    factors: tuple[Array, ...]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], rank: int = 0) -> CP:
        return cls(tuple(np.zeros((rank, size)) for size in shape))

    @classmethod
    def random(cls, shape: tuple[int, ...], rank: int, rng: np.random.Generator) -> CP:
        return cls(tuple(rng.uniform(-1, 1, (size, rank)).T for size in shape))

    @classmethod
    def leading(cls, tensor: Array, sweeps: int = 10) -> CP:
        """The best rank-1 approximation of `tensor`, to unit norm, by power iteration."""
        unfolded = [np.moveaxis(tensor, mode, 0).reshape(size, -1) for mode, size in enumerate(tensor.shape)]
        vectors = _split_in_halves(tensor)
        for _ in range(sweeps if tensor.ndim > 2 else 0):
            for mode, matrix in enumerate(unfolded):
                vector = khatri_rao(vectors[:mode] + vectors[mode + 1 :]) @ matrix.T
                if vector.any():
                    vectors[mode] = vector / np.linalg.norm(vector)
        return cls(tuple(vectors))

    @classmethod
    def approximating(cls, tensor: Array, tolerance: float) -> CP:
        """The fewest orthogonal terms that leave at most this share of the norm of `tensor`.

        They come from singular value decompositions, mode after mode (Batselier, Liu & Wong, 2015).
        """
        factors: list[Array] = []
        rest = tensor.reshape(1, -1)
        for size in tensor.shape[:-1]:
            left, values, right = np.linalg.svd(rest.reshape(len(rest), size, -1), full_matrices=False)
            factors = [factor.repeat(values.shape[1], axis=0) for factor in factors] + [
                left.mT.reshape(-1, size)
            ]
            rest = (values[..., None] * right).reshape(values.size, -1)
        order = np.argsort(-(energy := (rest**2).sum(axis=1)), kind="stable")
        count = np.count_nonzero(np.cumsum(energy[order[::-1]]) > tolerance**2 * energy.sum())
        return cls((*factors, rest)).take(order[: max(count, 1)])

    @property
    def rank(self) -> int:
        return len(self.factors[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[1] for factor in self.factors)

    @property
    def columns(self) -> list[slice]:
        """Where each mode lies in `vector`."""
        edges = [0, *np.cumsum([factor.size for factor in self.factors]).tolist()]
        return [slice(start, stop) for start, stop in itertools.pairwise(edges)]

    def vector(self) -> Array:
        return np.concatenate([factor.ravel() for factor in self.factors])

    def with_vector(self, vector: Array) -> CP:
        """The same shape and rank, with the first entries of `vector` as factors."""
        factors, start = [], 0
        for factor in self.factors:
            factors.append(vector[start : start + factor.size].reshape(factor.shape))
            start += factor.size
        return CP(tuple(factors))

    def dense(self) -> Array:
        """B, flattened."""
        first, *rest = self.factors
        return (first.T @ khatri_rao(rest)).ravel() if rest else first.sum(axis=0)

    def contraction(self, template: Array, fused: bool = False) -> Contraction:
        return Contraction(self.factors, template, fused)

    def norms(self) -> Array:
        """Each component's Frobenius norm."""
        return np.prod([np.linalg.norm(factor, axis=1) for factor in self.factors], axis=0)

    def scaled(self, gain: float) -> CP:
        return CP((self.factors[0] * gain, *self.factors[1:]))

    def joined(self, other: CP) -> CP:
        return CP(tuple(np.concatenate(pair) for pair in zip(self.factors, other.factors)))

    def grown(self, component: CP) -> tuple[CP, Array]:
        form = self.joined(component)
        return form, np.concatenate(
            [run.start + np.arange(old.size) for run, old in zip(form.columns, self.factors)]
        )

    def smaller(self) -> list[CP]:
        return []

    def layout(self, ordered: tuple[bool, ...]) -> tuple[Array, Array]:
        return run_layout(self.factors, ordered)

    def take(self, components: Array) -> CP:
        return CP(tuple(factor[components] for factor in self.factors))

    def balanced(self) -> CP:
        """The same B, with each component's vectors equally long."""
        lengths = [np.linalg.norm(factor, axis=1, keepdims=True) for factor in self.factors]
        target = np.prod([length ** (1 / len(lengths)) for length in lengths], axis=0)
        return CP(tuple(f * (target / np.where(n > 0, n, 1)) for f, n in zip(self.factors, lengths)))

    def orthogonal(self) -> CP:
        """The same B, balanced. A matrix has many factorisations, and gets its singular vectors."""
        long = [mode for mode, size in enumerate(self.shape) if size > 1]
        if len(long) != 2 or not 1 < self.rank <= useful_rank(self.shape):
            return self.balanced()
        factors = [np.ones_like(factor) for factor in self.factors]
        gains = np.prod([f for f in self.factors if f.shape[1] == 1] or [np.ones((self.rank, 1))], axis=0)
        (q0, r0), (q1, r1) = (
            np.linalg.qr((gains * self.factors[long[0]]).T),
            np.linalg.qr(self.factors[long[1]].T),
        )
        u, values, vt = np.linalg.svd(r0 @ r1.T)
        factors[long[0]], factors[long[1]] = (q0 @ u * values).T, vt @ q1.T
        return CP(tuple(factors)).balanced()

    def canonical(self) -> CP:
        """The same B, largest component first. In all modes but the last, a vector's peak is positive."""
        form = self.orthogonal()
        *factors, last = form.take(np.argsort(-form.norms(), kind="stable")).factors
        for mode, factor in enumerate(factors):
            peak = np.take_along_axis(factor, np.abs(factor).argmax(axis=1, keepdims=True), axis=1)
            sign = np.where(peak < 0, -1, 1)
            factors[mode], last = factor * sign, last * sign
        return CP((*factors, last))


def useful_rank(shape: tuple[int, ...]) -> int:
    """A rank at which the form can already express every tensor of this shape."""
    return prod(shape) // max(shape)


def _split_in_halves(tensor: Array) -> list[Array]:
    """Unit vectors whose outer product is near `tensor`. The squarest unfolding best resists noise."""
    peak = np.abs(tensor).max()
    tensor = tensor / peak if peak else np.ones_like(tensor)
    if tensor.ndim == 1:
        return [tensor[None] / np.linalg.norm(tensor)]
    cut = 1 + int(np.abs(np.log(np.cumprod(tensor.shape[:-1]) ** 2.0 / tensor.size)).argmin())
    matrix = tensor.reshape(prod(tensor.shape[:cut]), -1)
    tall = len(matrix) > matrix.shape[1]
    gram = matrix.T @ matrix if tall else matrix @ matrix.T
    for _ in range(6):  # Repeated squaring leaves the first singular vector.
        gram /= np.trace(gram)
        gram = gram @ gram
    vector = gram[gram.diagonal().argmax()]
    left, right = (matrix @ vector, vector) if tall else (vector, vector @ matrix)
    return _split_in_halves(left.reshape(tensor.shape[:cut])) + _split_in_halves(
        right.reshape(tensor.shape[cut:])
    )
