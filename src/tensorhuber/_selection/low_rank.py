"""Low-rank fits for the folds of a batch: under learned priors, or along the path of a penalty."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._solvers import evidence, penalised
from tensorhuber._solvers.batch import Batch, Fits
from tensorhuber._solvers.evidence import State
from tensorhuber._solvers.penalised import Penalty
from tensorhuber._structures.cp import CP, useful_rank
from tensorhuber._structures.form import Form
from tensorhuber._structures.tucker import Tucker
from tensorhuber._threads import spread

# Multiples of the strength at which a penalty costs about what fitting noise gains.
STRENGTHS = 10 ** np.arange(-2, 3, 0.4)
# About what one fit takes, each waiting for the last.
PASSES = 100


class LowRank:
    """Each of several classes has factors of its own, and is first fitted against the rest.

    `states` has, for each fit made so far, one for each class.
    `ranks` has the first class's evidence for each rank.
    """

    setting = "priors learned for each entry"

    def __init__(self, batch: Batch, structure: str, rank: int | tuple[int, ...] | None) -> None:
        self._batch, self._is_pinned, shape = batch, rank is not None, batch.store.shape
        store = batch.store.placed_for(PASSES)
        self._parts = [
            replace(batch, store=store, y=y, loss=batch.loss.one_class) for y in np.atleast_2d(batch.y)
        ]
        self._limit = int(np.max(rank or min(evidence.MOST_RANK, useful_rank(shape))))
        self._empty: Form = CP.zeros(shape)
        if structure == "tucker":
            self._empty = Tucker.zeros(shape, tuple(np.minimum(rank or self._limit, shape).tolist()))
        else:
            self._limit = min(self._limit, useful_rank(shape))
        self.states: dict[int, list[State]] = {}
        self.ranks: list[tuple[object, float]] = []

    def fit(self, fit: int, polished: bool = True) -> Array:
        """The fitted values of one fit."""
        grown = spread(
            lambda part: evidence.grow(part, fit, self._empty, self._limit, self._is_pinned), self._parts
        )
        if fit == len(self._batch) - 1 or not self.ranks:
            self.ranks = [(state.form.rank, state.evidence) for state in grown[0][1]]
        self.states[fit] = [
            evidence.polish(part, state) if polished else state
            for part, (state, _) in zip(self._parts, grown)
        ]
        return np.reshape([state.fitted for state in self.states[fit]], self._batch.y.shape)

    def fits(self, _: Array) -> Fits:
        last = self.states[len(self._batch) - 1]
        # Rows that no fold holds out are judged by the fit of all rows, which must not flatter them.
        self.states[len(self._batch) - 1] = [replace(state, fitted=state.left_out) for state in last]
        fits = self._gathered(self.setting)
        is_capped = not self._is_pinned and any(
            np.max(state.form.rank) == evidence.MOST_RANK for state in last
        )
        return replace(fits, converged=not is_capped)

    def path(self, penalty: Penalty, strength: float | None) -> Iterator[tuple[float, Fits]]:
        """Rough fits at `strength`, or from weak to strong, since a factor that reaches zero stays there."""
        spread(partial(self.fit, polished=False), range(len(self._batch)))
        self._update(lambda part, state: penalised.feasible(part, state, penalty.positive))
        for value in [strength] if strength else self._strength_of_noise(penalty) * STRENGTHS:
            self._update(partial(penalised.descend, penalty=penalty.times(value), precision=penalised.ROUGH))
            yield float(value), self._gathered(f"strength {value:.3g}")

    def exact(self, states: dict[int, list[State]], penalty: Penalty, setting: str) -> Fits:
        """These rough fits, with that of all rows at its minimum: for several classes, the softmax's."""
        last = [
            penalised.descend(part, state, penalty, penalised.EXACT)
            for part, state in zip(self._parts, states[len(self._batch) - 1])
        ]
        if len(last) > 1:
            last = penalised.multinomial(self._batch, last, penalty)
        self.states = states | {
            len(self._batch) - 1: [penalised.snapped(self._batch, state, penalty) for state in last]
        }
        return self._gathered(setting)

    def _update(self, step: Callable[[Batch, State], State]) -> None:
        def moved(fit: int) -> list[State]:
            return [step(part, state) for part, state in zip(self._parts, self.states[fit])]

        self.states = dict(enumerate(spread(moved, range(len(self._batch)))))

    def _gathered(self, setting: str) -> Fits:
        states, classes = [self.states[fit] for fit in range(len(self._batch))], self._batch.y.shape[:-1]
        forms = [[state.form for state in row] for row in states]

        def shaped(values: list[list[Array]]) -> Array:
            return np.reshape(values, (len(values), *classes, len(values[0][0])))

        return Fits(
            setting,
            shaped([[state.fitted for state in row] for row in states]),
            shaped([[state.beta for state in row] for row in states]),
            lambda which: shaped([[form.dense() for form in row] for row in forms[which]]),
            max(state.n_iter for state in states[-1]),
            all(state.converged for state in states[-1]),
            forms[-1],
        )

    def _strength_of_noise(self, penalty: Penalty) -> float:
        state, n = self.states[len(self._batch) - 1][0], self._batch.store.n_samples
        vector, (_, linked) = state.form.vector(), state.form.layout(self._batch.ordered)
        size = penalty.terms(vector, linked, 1e-30, 1)[0]
        return state.work.loss.scale**2 * min(len(vector), n) / (max(size, 1e-12) * n)
