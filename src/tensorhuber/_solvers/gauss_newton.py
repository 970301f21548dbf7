"""The loop of every Gauss-Newton solver. They differ in the objective, and in how they back off."""

from collections.abc import Iterator
from typing import Protocol


class Descent[Proposal](Protocol):
    def proposals(self, is_last: bool) -> Iterator[Proposal]:
        """The step from the current point, and then ever more cautious ones."""

    def improves(self, proposal: Proposal) -> bool: ...

    def advance(self, proposal: Proposal | None) -> bool:
        """Move there, or stay if none improved, and update the damping or the priors. True once converged."""


def gauss_newton[Proposal](descent: Descent[Proposal], max_iter: int) -> tuple[int, bool]:
    """Returns the number of iterations, and whether they converged."""
    for n_iter in range(1, max_iter + 1):
        if descent.advance(next(filter(descent.improves, descent.proposals(n_iter == max_iter)), None)):
            return n_iter, True
    return max_iter, False
