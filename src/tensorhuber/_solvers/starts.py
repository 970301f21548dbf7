"""The default search for the paper's criterion: where Newton's descent starts, and how often.

The first start grows the rank a component at a time, which is enough when the problem is well
determined. Further starts follow only where there are signs of local minima.
"""

import logging
from dataclasses import replace

import numpy as np

from tensorhuber._algebra import Cholesky
from tensorhuber._arrays import host, khatri_rao, typical_size
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.passes import scores
from tensorhuber._solvers.newton import descend
from tensorhuber._solvers.problem import EXACT, Problem, Solution, best_of, next_component
from tensorhuber._structures.cp import CP, useful_rank

log = logging.getLogger(__name__)

STEPS_PER_COMPONENT = 2
# Starts are compared at this tolerance, and only the best goes on to a tighter one.
SEARCH_TOL = 0.015
MOST_STARTS = 48
# Larger problems get fewer further starts: as many as this over the multiplications of one iteration.
SEARCH_BUDGET = 1e9


def solve(
    problem: Problem, n_init: int | None, tol: float, max_iter: int, rng: np.random.Generator
) -> Solution:
    """Minimise the criterion from `n_init` starts, or from as many as the problem seems to need."""
    criterion, store = problem.criterion, problem.store
    problem = replace(problem, rank=min(problem.rank, useful_rank(store.shape)))
    origin = _origin(problem)
    start = _grow(problem, origin)
    correlation = _correlation(problem, start)
    if correlation > 1 - 1e-4:
        problem = problem.double
    search_tol = max(tol, SEARCH_TOL)
    found = [descend(problem, start, search_tol, max_iter)]
    planned = n_init or _starts_needed(problem, found[0], correlation)
    while len(found) < planned and not (n_init is None and _is_settled(problem, found, correlation)):
        best = best_of(criterion, found)
        start = _restart(problem, origin, best, len(found), rng)
        found.append(descend(problem, start, search_tol, max_iter))
        log.info("start %d of up to %d: %d iterations", len(found), planned, found[-1].n_iter)
    best = best_of(criterion, found)
    # float32 resolves fitted values to about 1e-7 of their size, and the tolerance may ask for more.
    coarse = (
        problem.store.dtype != np.float64
        and tol * best.misfit.scale < 1e-5 * np.abs(best.misfit.fitted).mean()
    )
    if best.n_iter >= max_iter or not (coarse or tol < search_tol):
        return replace(best, converged=best.converged and not (coarse or tol < search_tol))
    final = descend(problem.double if coarse else problem, best, tol, max_iter - best.n_iter, damping=1e-3)
    return replace(final, n_iter=best.n_iter + final.n_iter)


def _origin(problem: Problem) -> Solution:
    """B = 0, with a first robust step for the covariates."""
    criterion, basis = problem.criterion, problem.basis
    fitted, beta = np.zeros(len(basis)), np.zeros(basis.shape[1])
    for _ in range(3):
        limit = 2 * typical_size(criterion.y - fitted, criterion.weights)
        beta += (criterion.weights * (criterion.y - fitted).clip(-limit, limit)) @ basis / criterion.total
        fitted = basis @ beta
    return Solution(CP.zeros(problem.store.shape), beta, criterion.at(fitted, floor=max(limit / 20, EXACT)))


def _grow(problem: Problem, solution: Solution) -> Solution:
    """Add components until the rank is full. Starting them all at once loses some in three or more modes."""
    while True:
        component = next_component(problem.store, solution.misfit.residuals, problem.criterion.weights)
        solution = replace(solution, form=solution.form.orthogonal().joined(component))
        if solution.form.rank == problem.rank:
            return solution
        solution = descend(problem, solution, SEARCH_TOL, STEPS_PER_COMPONENT)


def _restart(
    problem: Problem, origin: Solution, best: Solution, count: int, rng: np.random.Generator
) -> Solution:
    """In turn: all components at random, and the best fit so far with one of them redrawn."""
    store, weights = problem.store, problem.criterion.weights
    if count % 2 or problem.rank == 1:
        base, kept = origin, origin.form
    else:
        base, kept = (
            best,
            best.form.canonical().take(np.delete(np.arange(problem.rank), -(count // 2) % problem.rank)),
        )
    fresh = CP.random(store.shape, problem.rank - kept.rank, rng)
    size = np.sqrt(weights @ scores(store, fresh.dense()) ** 2 / weights.sum())
    fresh = fresh.scaled(0.5 * typical_size(base.misfit.residuals, weights) / size if size else 0)
    return replace(base, form=kept.joined(fresh).balanced(), misfit=origin.misfit)


def _correlation(problem: Problem, start: Solution) -> float:
    """The largest share of a design column that others of its mode explain, beyond chance."""
    store, total = problem.store, problem.criterion.total
    leading = start.form.take(np.arange(1))
    gram = host(Jacobian(store, leading, problem.basis[:, :0]).gram(problem.criterion.weights))
    least = 1.0
    for columns in leading.columns:
        block = gram[columns, columns].astype(np.float64)
        live = block.diagonal() > 0
        block = block[np.ix_(live, live)]
        if live.any():
            pivots = Cholesky.damped(block, 1e-6 * block.diagonal()).pivots ** 2
            least = min(least, (pivots / block.diagonal() / (1 - np.arange(len(block)) / total)).min())
    return 1 - least


def _starts_needed(problem: Problem, first: Solution, correlation: float) -> int:
    criterion, store = problem.criterion, problem.store
    order = sum(size > 1 for size in store.shape)
    if problem.rank == useful_rank(store.shape) and order <= 2:
        return 1  # The rank does not bind, so the problem is convex.
    if first.misfit.scale <= EXACT:
        return 1
    # How far the weakest component stands above one fitted to noise alone.
    sizes = np.sqrt(khatri_rao(first.form.orthogonal().factors) ** 2 @ store.power * criterion.total)
    strength = sizes.min() / first.misfit.scale / np.sqrt(sum(store.shape))
    # With few samples a wrong fit absorbs more of the noise, and so looks stronger.
    is_weak = strength < (1.7 if order == 2 else 2.5) * (
        2 if criterion.total < 2 * criterion.n_parameters else 1
    )
    if not (is_weak or correlation > 0.4 or criterion.total < 1.75 * criterion.n_parameters):
        return 1
    work = store.n_samples * (2 * problem.rank * store.n_cells + criterion.n_parameters**2 / 2)
    return int(np.clip(SEARCH_BUDGET / work, 2, MOST_STARTS))


def _is_settled(problem: Problem, found: list[Solution], correlation: float) -> bool:
    """Whether enough starts have reached the best value so far."""
    criterion = problem.criterion
    best = best_of(criterion, found).misfit
    # Restarts from the best fit often return to it, so only the independent starts bear witness.
    independent = found if problem.rank == 1 else [found[0], *found[1::2]]
    margin = 5e-3 * criterion.price * best.scale
    agreeing = sum(criterion.decrease(run.misfit, best) <= margin for run in independent)
    unanimous = agreeing == len(independent) and correlation < 0.99
    return best.scale <= EXACT or agreeing >= (3 if unanimous else 5)
