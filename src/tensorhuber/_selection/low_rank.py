"""Low-rank candidates: with learned priors, or along the path of a chosen penalty."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tensorhuber._losses.base import Working
from tensorhuber._solvers import evidence, penalised
from tensorhuber._solvers.batch import Batch, Candidate, best_of
from tensorhuber._solvers.evidence import State
from tensorhuber._solvers.penalised import Penalty
from tensorhuber._structures.cp import CP, useful_rank
from tensorhuber._structures.form import Form
from tensorhuber._structures.tucker import Tucker
from tensorhuber._threads import spread


@dataclass
class LowRank:
    """The fits of a batch, made a few at a time so that a race can stop after the first fold."""

    batch: Batch
    structure: str
    rank: int | tuple[int, ...] | None
    best: dict[int, State] = field(default_factory=dict)
    paths: dict[int, list[State]] = field(default_factory=dict)

    def fit(self, fits: list[int], polished: bool = True) -> None:
        shape = self.batch.store.shape
        limit = int(np.max(self.rank or min(evidence.MOST_RANK, useful_rank(shape))))
        empty: Form = CP.zeros(shape)
        if self.structure == "tucker":
            empty = Tucker.zeros(shape, tuple(np.minimum(self.rank or limit, shape).tolist()))
        else:
            limit = min(limit, useful_rank(shape))
        _ = self.batch.opening.empty  # Made once, before the threads need it.

        def run(fit: int) -> None:
            state, self.paths[fit] = evidence.grow(self.batch, fit, empty, limit, self.rank is not None)
            self.best[fit] = evidence.polish(self.batch, state) if polished else state

        spread(run, [fit for fit in fits if fit not in self.best])
        if polished and len(self.best) == len(self.batch):
            self._rescue()

    def _rescue(self) -> None:
        """If the fit of all rows is stuck far above that of a fold, carry on from the fold's."""
        batch, last = self.batch, len(self.batch) - 1
        stuck, y, weights = self.best[last], batch.y[last], batch.weights[last]

        def moved(state: State) -> State:
            return replace(state, work=Working.at(batch.loss, y, weights, state.fitted))

        def cost(state: State) -> float:
            return float(weights @ state.work.loss.value(y, state.fitted) / weights.sum())

        start = min((moved(self.best[fit]) for fit in range(last)), key=cost)
        if cost(start) < cost(moved(stuck)) - 0.3:
            self.best[last] = evidence.polish(batch, start)

    def candidate(self) -> Candidate:
        """Folds that were not fitted stand in with the fit of all rows, and must not be judged."""
        last = self.best[len(self.batch) - 1]
        states = [self.best.get(fit, last) for fit in range(len(self.batch))]
        # Rows that no fold holds out are judged by this fit, which must not flatter them.
        states[-1] = replace(last, fitted=last.left_out)
        return evidence.as_candidate(self.batch, self.structure, "priors learned for each entry", states)

    def by_rank(self) -> list[tuple[State, np.ndarray | None]]:
        """Each rank that the fit of all rows tried, with all folds' fitted values if they tried it too."""
        known = {fit: {state.form.rank: state.fitted for state in path} for fit, path in self.paths.items()}
        last, found = len(self.batch) - 1, []
        for state in self.paths[last]:
            rows = [known.get(fit, known[last]).get(state.form.rank) for fit in range(len(self.batch))]
            found.append((state, None if any(row is None for row in rows) else np.array(rows)))
        return found


def penalty_path(
    low_rank: LowRank, penalty: Penalty, strength: float | None
) -> tuple[float, list[Candidate], Candidate, State]:
    """Fit at `strength`, or along a path from weak to strong, since a factor that reaches zero stays there.

    Returns the strength, the path, and the exact fit at that strength as a candidate and a state.
    """
    batch, structure = low_rank.batch, low_rank.structure
    low_rank.fit(list(range(len(batch))), polished=False)
    states = [penalised.feasible(batch, low_rank.best[fit], penalty.positive) for fit in range(len(batch))]
    strengths = (
        [strength]
        if strength
        else _strength_of_noise(batch, states[-1], penalty) * 10 ** np.arange(-2, 3, 0.4)
    )
    path: list[Candidate] = []
    for value in strengths:
        step = partial(penalised.descend, batch, penalty=penalty.times(value), precision=penalised.ROUGH)
        states = spread(step, states)
        path.append(evidence.as_candidate(batch, structure, f"strength {value:.3g}", states))
        # The strongest within a standard error of the best, which is the sparsest that the data allow.
        if not best_of(path).rating.beats(path[-1].rating, 1):
            chosen, kept, winner = float(value), states, path[-1]
        elif len(path) > 5 and all(best_of(path).rating.beats(late.rating) for late in path[-2:]):
            break
    exact = penalised.descend(batch, kept[-1], penalty.times(chosen), penalised.EXACT)
    final = [*kept[:-1], penalised.snapped(batch, exact, penalty.times(chosen))]
    return (
        chosen,
        [step for step in path if step is not winner],
        replace(evidence.as_candidate(batch, structure, winner.setting, final)),
        exact,
    )


def _strength_of_noise(batch: Batch, state: State, penalty: Penalty) -> float:
    """The strength at which the penalty costs about what fitting noise gains."""
    vector, (_, linked) = state.form.vector(), state.form.layout(batch.ordered)
    size = penalty.terms(vector, linked, 1e-30, 1)[0]
    return (
        state.work.loss.scale**2
        * min(len(vector), batch.store.n_samples)
        / (max(size, 1e-12) * batch.store.n_samples)
    )
