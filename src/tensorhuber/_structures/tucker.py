"""The Tucker form: B is a small core, multiplied by a factor along each mode."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tensorhuber._arrays import Array, along, each_like, space
from tensorhuber._data.designs import both_sides
from tensorhuber._structures.cp import CP
from tensorhuber._structures.form import run_layout


@dataclass(frozen=True)
class Tucker:
    """`factors` are arrays of (R_d, I_d), `core` is (R_1, ..., R_D), and growth stops at the ranks `most`."""

    factors: tuple[Array, ...]
    core: Array
    most: tuple[int, ...]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], most: tuple[int, ...]) -> Tucker:
        return cls(CP.zeros(shape).factors, np.zeros((0,) * len(shape)), most)

    @property
    def rank(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    def vector(self) -> Array:
        return np.append(CP(self.factors).vector(), self.core)

    def with_vector(self, vector: Array) -> Tucker:
        start = sum(factor.size for factor in self.factors)
        core = vector[start : start + self.core.size].reshape(self.rank)
        return replace(self, factors=CP(self.factors).with_vector(vector).factors, core=core)

    def dense(self) -> Array:
        return along([factor.T for factor in self.factors], self.core.reshape(1, -1), self.rank)[0]

    def scaled(self, gain: float) -> Tucker:
        return replace(self, core=self.core * gain)

    def layout(self, ordered: tuple[bool, ...]) -> tuple[Array, Array]:
        return run_layout([*self.factors, self.core.reshape(1, -1)], [*ordered, False])

    def contraction(self, template: Array, fused: bool = False) -> Callable[[Array], Array]:
        shape, ranks = CP(self.factors).shape, self.rank
        slabs = along([None, *(factor.T for factor in self.factors[1:])], self.core.reshape(1, -1), ranks)
        cores = [slabs.reshape(ranks[0], -1), *(_unfolded(self.core, d) for d in range(1, len(shape)))]
        both = each_like(template, [np.ascontiguousarray(part) for part in (*self.factors, *cores)])
        factors, cores = both[: len(shape)], both[len(shape) :]

        def contract(block: Array) -> Array:
            n, xp = len(block), space(block)
            head, rest = both_sides(block.reshape(n, shape[0], -1), factors[0], cores[0], fused)
            parts, rest = [head.reshape(n, -1)], rest.reshape(n, -1)
            for mode, size in enumerate(shape[1:], 1):
                # `rest` has lost the modes before this one.
                layout = (*ranks[:mode], *shape[mode:])
                partial = along([None] * (mode + 1) + factors[mode + 1 :], rest, layout)
                partial = partial.reshape(n, prod(ranks[:mode]), size, -1).swapaxes(2, 3).reshape(n, -1, size)
                parts.append((cores[mode] @ partial).reshape(n, -1))
                rest = along([*[None] * mode, factors[mode]], rest, layout)
            return xp.concatenate([*parts, rest], axis=1)

        return contract

    def grown(self, component: CP) -> tuple[Tucker, None]:
        factors = tuple(np.concatenate(pair) for pair in zip(self.factors, component.factors))
        core = np.pad(self.core, (0, 1))
        core.flat[-1] = 1
        ranks = tuple(min(rank + 1, most) for rank, most in zip(self.rank, self.most))
        return replace(self, factors=factors, core=core).canonical(ranks), None

    def smaller(self) -> list[Tucker]:
        if len(self.rank) < 3:
            return []
        options = [(*self.rank[:d], rank - 1, *self.rank[d + 1 :]) for d, rank in enumerate(self.rank)]
        return [self.canonical(ranks) for ranks in options if min(ranks) and max(ranks) ** 2 <= prod(ranks)]

    def canonical(self, ranks: tuple[int, ...] | None = None) -> Tucker:
        """B's higher-order singular value decomposition, cut to `ranks`. Each vector's peak is positive."""
        bases, triangles = zip(*(np.linalg.qr(factor.T) for factor in self.factors))
        sizes = tuple(len(triangle) for triangle in triangles)
        core = along(triangles, self.core.reshape(1, -1), self.rank).reshape(sizes)
        turns = [
            np.linalg.svd(_unfolded(core, d))[0][:, :rank].T for d, rank in enumerate(ranks or self.rank)
        ]
        for turn, basis in zip(turns, bases):
            vectors = turn @ basis.T
            turn *= np.sign(
                np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1, keepdims=True), axis=1)
            )
        core = along(turns, core.reshape(1, -1), sizes).reshape([len(turn) for turn in turns])
        return replace(self, factors=tuple(turn @ basis.T for turn, basis in zip(turns, bases)), core=core)


def _unfolded(core: Array, mode: int) -> Array:
    return np.moveaxis(core, mode, 0).reshape(core.shape[mode], -1)
