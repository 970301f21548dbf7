"""What the self-tuning solvers take and return: one fit for each fold, and a last one on all rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensorhuber._algebra import Cholesky
from tensorhuber._arrays import Array
from tensorhuber._data.store import Store
from tensorhuber._losses.base import Loss, Working


class Rating(NamedTuple):
    """A held-out loss, the least gain on it worth having, and each independent unit's `terms`."""

    value: float
    margin: float
    terms: Array = None

    def beats(self, other: "Rating", deviations: float = 0.0) -> bool:
        """Whether this is lower, by so many standard errors of the paired difference too."""
        return self.value < other.value - max(self.margin, deviations and deviations * self.error(other))

    def error(self, other: "Rating") -> float:
        gaps = self.terms - other.terms
        return float(np.sqrt(len(gaps)) * gaps.std(ddof=1)) if len(gaps) > 1 else 0.0


@dataclass(frozen=True)
class Candidate:
    """A structure at one setting.

    `fitted` is (fits, N), and `betas` (fits, q). `coefs` gives B of some fits as (n, cells) when asked.
    """

    structure: str
    setting: str
    fitted: Array
    betas: Array
    coefs: Callable[[slice], Array]
    rating: Rating
    form: Any = None
    n_iter: int = 1

    def summary(self) -> "Candidate":
        """The same without its coefficients, which may be large."""
        return replace(self, coefs=_dropped)


def _dropped(_: slice) -> Array:
    raise LookupError("This candidate lost, and its coefficients were not kept.")


def best_of(candidates: Iterable[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.rating.value)


@dataclass(frozen=True)
class Batch:
    """`y` and `weights` are (fits, N), and both are zero in the rows that a fit holds out.

    `rate` turns fitted values into a held-out loss. It serves to choose among settings, never to fit one.
    `shared` keeps what comes from X alone, for other responses to use.
    """

    store: Store
    basis: Array
    y: Array
    weights: Array
    loss: Loss
    ordered: tuple[bool, ...]
    rate: Callable[[Array], Rating]
    shared: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    def with_loss(self, loss: Loss) -> "Batch":
        return replace(self, loss=loss)

    @cached_property
    def opening(self) -> "Batch":
        """The batch with the convex loss that a fit starts from."""
        return self if self.loss.opening == self.loss else self.with_loss(self.loss.opening)

    def working_at(self, fitted: Array) -> list[Working]:
        return [Working.at(self.loss, *fit) for fit in zip(self.y, self.weights, fitted)]

    @cached_property
    def empty(self) -> Candidate:
        """The fit of the covariates alone."""
        betas = np.array([self._without_images(*fit) for fit in zip(self.y, self.weights)]).reshape(
            len(self), -1
        )
        fitted, zeros = betas @ self.basis.T, np.broadcast_to(0.0, (len(self), self.store.n_cells))
        return Candidate("smooth", "no images", fitted, betas, zeros.__getitem__, self.rate(fitted))

    def _without_images(self, y: Array, weights: Array) -> Array:
        work = Working.at(self.loss, y, weights, np.full(len(y), self.loss.start(y, weights)))
        beta = np.zeros(self.basis.shape[1])
        for _ in range(12):
            before, beta = beta, Projection(self.basis, work.weights).coefficients(work.targets)
            if np.abs(beta - before).sum() < 1e-3 * work.loss.scale:
                break
            work = work.moved(self.basis @ beta)
        return beta


class Projection:
    """Weighted least squares on the covariates. A trace of ridge covers a column that a fold never sees."""

    def __init__(self, basis: Array, weights: Array) -> None:
        self._weighted = basis.T * weights
        self._factor = Cholesky.damped(self._weighted @ basis, np.full(basis.shape[1], 1e-9 * weights.sum()))

    def coefficients(self, targets: Array) -> Array:
        return self._factor.solve(self._weighted @ targets)
