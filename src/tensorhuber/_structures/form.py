"""What the self-tuning solvers ask of a low-rank form."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.designs import Factored


class Form(Factored, Protocol):
    """B as a multilinear function of a vector of parameters, in which each factor vector is one run."""

    @property
    def rank(self) -> Any: ...

    @property
    def factors(self) -> tuple[Array, ...]: ...

    def vector(self) -> Array: ...

    def with_vector(self, vector: Array) -> Self: ...

    def dense(self) -> Array: ...

    def scaled(self, gain: float) -> Self: ...

    def grown(self, component: Any) -> tuple[Self, Array | None]:
        """The form with a rank-1 term added, and where the old parameters stand in its vector, if they do."""

    def smaller(self) -> Sequence[Self]:
        """Forms of a lower rank that growing has not passed through."""

    def layout(self, ordered: tuple[bool, ...]) -> tuple[Array, Array]:
        """For each parameter, the number of its run, and whether the next one is its neighbour."""


def run_layout(factors: Sequence[Array], ordered: Sequence[bool]) -> tuple[Array, Array]:
    """`Form.layout` for arrays whose rows are runs."""
    lengths = np.concatenate([np.full(len(factor), factor.shape[1]) for factor in factors])
    linked = np.concatenate(
        [np.full(factor.size, is_ordered) for factor, is_ordered in zip(factors, ordered)]
    )
    linked[np.cumsum(lengths) - 1] = False
    return np.repeat(np.arange(len(lengths)), lengths), linked
