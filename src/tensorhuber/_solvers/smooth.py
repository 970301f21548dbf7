"""Robust ridge regression with a smoothness for each mode, found by climbing the held-out loss."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array, double, host
from tensorhuber._losses.base import Loss, Working
from tensorhuber._solvers.batch import Batch, Candidate
from tensorhuber._solvers.ridge import Ridge, Solved
from tensorhuber._structures.smoothness import Prior

WIDTH_RATIO = 2.5
# A strength is 10 to the power of half a step, times the variance that the prior gives a score.
STEPS = range(-20, 9)
FIRST_STEPS = (-4, -8, -12, 0)
# Standard errors by which another prior, or the next strength, must win. Else few samples pick noise.
SHAPE_PROOF, STEP_PROOF = 2.0, 0.5


@dataclass(frozen=True)
class _Shape:
    """A prior: a rung of the ladder of widths for each mode, where 0 is no smoothing."""

    rungs: tuple[int, ...]
    standardised: bool = False

    @property
    def widths(self) -> tuple[float, ...]:
        return tuple(rung and 1.2 * WIDTH_RATIO ** (rung - 1) for rung in self.rungs)

    def __str__(self) -> str:
        widths = ", ".join(f"{width:.3g}" for width in self.widths)
        return f"widths ({widths})" + ", cells standardised" * self.standardised


class SmoothSearch:
    """`best` starts as plain ridge. `sketch` makes a first choice, and `refine` a better one.

    Between reweightings all priors are compared on the same weights, at one factorisation each.
    """

    best: Candidate

    def __init__(self, batch: Batch) -> None:
        self._batch, self._work = batch, batch.working_at(batch.empty.fitted)
        sizes = np.array(batch.store.shape)
        self._tops = tuple(
            (np.ceil(np.log(sizes) / np.log(WIDTH_RATIO)).astype(int) + 1) * (sizes > 1) * batch.ordered
        )
        self._shape, self._step = _Shape((0,) * len(sizes)), FIRST_STEPS[0]
        self._ridge, self._seen = self._ridge_for(self._shape), {self._shape}
        best = self._fit(self._ridge, self._shape, self._step)[0].rating
        for step in FIRST_STEPS[1:]:
            if (rating := self._fit(self._ridge, self._shape, step)[0].rating).beats(best, SHAPE_PROOF):
                self._step, best = step, rating
        self._reweigh(2)
        self.tried = [self.best.summary()]

    def sketch(self) -> Candidate:
        """Try one width for all modes."""
        for rung in range(1, max(self._tops) + 1):
            # Correlated cells already smooth the fit a little, so a narrow width may show no gain.
            if not self._try(_Shape(tuple(min(rung, top) for top in self._tops))) and rung > 1:
                break
        self._reweigh(2)
        return self.best

    def refine(self) -> Candidate:
        """Try each mode's own width, and cells of equal variance."""
        power = self._batch.store.power
        if power.any() and np.std(np.log(power[power > 0])) > 0.4:
            self._try(replace(self._shape, standardised=True))
        for mode, top in enumerate(self._tops):
            start = self._shape.rungs[mode]
            for rungs in (range(start + 1, top + 1), range(start - 1, -1, -1), [0, top]):
                for rung in rungs:
                    moved = (*self._shape.rungs[:mode], rung, *self._shape.rungs[mode + 1 :])
                    if not self._try(replace(self._shape, rungs=moved)) and isinstance(rungs, range):
                        break
        self._reweigh(2)
        return self.best

    def switch(self, loss: Loss) -> "SmoothSearch":
        """The same search, continued under another loss."""
        other = copy(self)
        other._work = [replace(work, loss=loss) for work in self._work]
        other._reweigh(2)
        return other

    def settle(self) -> Candidate:
        """The chosen prior, with weights that have converged at each strength tried."""
        found = {}

        def converged(step: int) -> Candidate:
            work = self._work
            for last in (False, False, True):
                found[step], solved = self._fit(self._ridge, self._shape, step, work)
                work = work if last else _moved(work, solved)
            return found[step]

        return found[_climb(converged, self._step)]

    def _try(self, shape: _Shape) -> bool:
        if shape in self._seen:
            return False
        self._seen.add(shape)
        ridge = self._ridge_for(shape)
        step, candidate = self._tune(ridge, shape)
        self.tried.append(candidate.summary())
        if is_better := candidate.rating.beats(self.best.rating, SHAPE_PROOF):
            self._ridge, self._shape, self._step, self.best = ridge, shape, step, candidate
        return is_better

    def _reweigh(self, rounds: int) -> None:
        for _ in range(rounds):
            self._work = _moved(self._work, self._fit(self._ridge, self._shape, self._step)[1])
        self._step, self.best = self._tune(self._ridge, self._shape)

    def _tune(self, ridge: Ridge, shape: _Shape) -> tuple[int, Candidate]:
        found: dict[int, Candidate] = {}
        step = _climb(lambda step: found.setdefault(step, self._fit(ridge, shape, step)[0]), self._step)
        return step, found[step]

    def _fit(
        self, ridge: Ridge, shape: _Shape, step: int, work: list[Working] | None = None
    ) -> tuple[Candidate, Solved]:
        work, strength = work or self._work, 10 ** (step / 2)
        ridge.weigh(np.array([fit.weights for fit in work]), np.full(len(work), strength * ridge.level))
        solved = ridge.solve(np.array([fit.targets for fit in work]))
        setting, coefs = f"{shape}, strength {strength:.1g}", solved.coefs
        rating = self._batch.rate(solved.fitted)
        return Candidate(
            "smooth", setting, solved.fitted, solved.betas, lambda which: host(double(coefs(which))), rating
        ), solved

    def _ridge_for(self, shape: _Shape) -> Ridge:
        store = self._batch.store
        gains: Array = None
        if shape.standardised:
            gains = (store.power + 1e-3 * np.median(store.power[store.power > 0])) ** -0.5 * (store.power > 0)
        return Ridge.of(self._batch, Prior.smooth(store.shape, shape.widths, gains, store.template), shape)


def _moved(work: list[Working], solved: Solved) -> list[Working]:
    return [fit.moved(eta, *left_out) for fit, eta, left_out in zip(work, solved.fitted, solved.left_out())]


def _climb(fit: Callable[[int], Candidate], step: int) -> int:
    """Walk from `step` while the held-out loss falls."""
    best = fit(step).rating
    for direction in (1, -1):
        start = step
        while step + direction in STEPS and (rating := fit(step + direction).rating).beats(best, STEP_PROOF):
            step, best = step + direction, rating
        if step != start:
            break
    return step
