"""The candidates for one response, from cheap to dear, and their stack."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._losses.base import Loss, Working
from tensorhuber._losses.residual import Squared
from tensorhuber._selection.design import Design
from tensorhuber._selection.low_rank import LowRank
from tensorhuber._selection.scoring import Candidate, CVScorer, UserScorer
from tensorhuber._selection.smooth import SmoothSearch
from tensorhuber._selection.stacking import stack
from tensorhuber._solvers import ridge, sharp
from tensorhuber._solvers.batch import Fits, Projection
from tensorhuber._solvers.penalised import Penalty
from tensorhuber._solvers.relevance import Relevance
from tensorhuber._structures.smoothness import Smoothness
from tensorhuber._threads import spread

log = logging.getLogger(__name__)

# Budgets for the low-rank candidate in "auto": the passes over X that one step at rank 1 may cost, and the
# classes, each of which needs factors of its own.
LOW_RANK_PASSES, LOW_RANK_CLASSES = 100, 4
# A stage of the sharp solver is only a few iterations, so one may fail to help before the next does.
# Stopping at the first left up to 0.6 of error on the cross, in place of 0.01.
SHARP_PATIENCE = 2
CAPPED = "stopped at its cap"

# From a candidate, and whether it is a fit of least squares, to the scale on which it is scored, or to None.
Adopt = Callable[[Candidate, CVScorer, bool], Candidate | None]


@dataclass(frozen=True)
class Plan:
    """What the settings ask for."""

    structure: str
    rank: int | tuple[int, ...] | None = None
    penalty: Penalty | None = None
    strength: float | None = None

    @property
    def is_low_rank(self) -> bool:
        return self.structure in ("cp", "tucker")


@dataclass(frozen=True)
class Result:
    """The stack as one candidate, in working units, with each structure's share and all that was tried.

    `scorer` compares it with other finished models, and `smoothness` is the best prior.
    """

    model: Candidate
    shares: dict[str, float]
    table: list[dict[str, Any]]
    scorer: CVScorer
    smoothness: Smoothness
    strength: float | None = None


class Search:
    """It starts with the smooth candidates. `factors` are fixed robustness weights, or None to learn some."""

    def __init__(
        self,
        design: Design,
        y: Array,
        loss: Loss,
        plan: Plan,
        user: UserScorer | None,
        adopt: Adopt,
        factors: Array | None,
    ) -> None:
        self.design, self.plan, self._adopt, self._strength = design, plan, adopt, plan.strength
        self.candidates: list[Candidate] = []
        self._rows: list[tuple[Array | None, dict[str, Any]]] = []
        self.smoothness, weights = design.plain, np.ones(y.shape[-1]) if factors is None else factors
        if not plan.is_low_rank:
            linear, is_scored = loss.linearised(y, design.store.weights), loss.validation.is_linear
            self._smooth = SmoothSearch(
                design,
                linear,
                factors,
                user if is_scored else None,
                rescales=is_scored and not loss.is_linear,
            )
            self._smooth.climb()
            self.smoothness, weights = self._smooth.choice.settings, weights * self._smooth.credence
            log.info("smooth: %s", self._smooth.leader.setting)
        self._batch = design.batch(y, loss, weights)
        self.scorer = CVScorer(
            design.folds, y, self._batch.weights[-1] * design.folds.is_tested, loss.validation, user
        )
        if not plan.is_low_rank and design.pilot is design and plan.structure != "sharp":
            self.candidates += filter(None, (self._noted(found, True) for found in self._smooth.candidates))

    @property
    def leader(self) -> Candidate:
        return self.scorer.leader(self.candidates)

    def add_the_rest(self) -> None:
        """The structures that need a fit for each fold."""
        structure = self.plan.structure
        if self.plan.penalty:
            self._add_penalised(self.plan.penalty)
        elif self.plan.is_low_rank:
            self._add_low_rank(structure)
        elif structure == "sharp":
            self._add_sharp(self._under_loss(), None)
        elif structure == "auto":
            start, rival = self._under_loss(), self.leader
            self._add_sharp(start, rival)
            # From a smooth start, total variation can miss what a low-rank fit has found.
            if (factored := self._add_low_rank("cp")) and factored is self.leader:
                self._add_sharp(factored, rival)
            self._add_relevance()
        elif not self.candidates:
            self._under_loss()

    def add_empty(self) -> None:
        """The covariates alone. They are the model unless the images predict better by a standard error."""
        batch = self._batch
        work = Working.at(batch.loss, batch.y, batch.weights[-1], batch.without_images(-1) @ batch.basis.T)
        betas = np.array(
            [
                Projection(batch.basis, work.weights * (row > 0)).coefficients(work.targets)
                for row in batch.weights
            ]
        )
        zeros = np.broadcast_to(0.0, (len(batch), batch.store.n_cells))
        empty = next(
            self._each("smooth", [Fits("no images", betas @ batch.basis.T, betas, zeros.__getitem__)])
        )
        is_enough = self.scorer.is_within_error(empty.held_out, self.leader.held_out)
        self.candidates = [empty] if is_enough else [*self.candidates, empty]

    def stacked(self) -> Result:
        weights = stack(self.scorer, np.array([candidate.held_out for candidate in self.candidates]))
        parts = [pair for pair in zip(weights.tolist(), self.candidates) if pair[0]]
        names = ("cp", "smooth", "sharp") if self.plan.structure == "auto" else [self.plan.structure]
        shares = {
            name: sum((weight for weight, part in parts if part.structure == name), 0.0) for name in names
        }
        log.info("blend: %s", ", ".join(f"{name} {share:.2f}" for name, share in shares.items()))
        model = Candidate(
            self.plan.structure,
            "stack",
            np.sum([weight * part.held_out for weight, part in parts], axis=0),
            np.sum([weight * part.beta for weight, part in parts], axis=0),
            lambda: np.sum([weight * part.coef() for weight, part in parts], axis=0),
            max(part.n_iter for _, part in parts),
            next((part.form for part in self.candidates if part.form), None),
        )
        scored = [(held_out, row) for held_out, row in self._rows if held_out is not None]
        for (held_out, row), loss in zip(
            scored, self.scorer.losses(np.array([pair[0] for pair in scored]), model.held_out)
        ):
            row |= {
                "score": -loss,
                "weight": sum((weight for weight, part in parts if part.held_out is held_out), 0.0),
            }
        table = [{"weight": 0.0, "note": ""} | row for _, row in self._rows]
        return Result(model, shares, table, self.scorer, self.smoothness, self._strength)

    def _under_loss(self) -> Candidate:
        """The best prior, fitted in each fold. It is a candidate only where least squares has given none."""
        design, batch, choice, left_out = self.design, self._batch, self._smooth.choice, None
        system = design.ridge(choice.settings)
        if batch.loss.is_linear:
            starts = np.array([self._smooth.predictions()] * len(batch))
            left_out = starts[0] if design.pilot is design else None
        else:
            starts = np.array([batch.convex.without_images(fit) for fit in range(len(batch))]) @ batch.basis.T

        def goes_on(*both: Fits) -> bool:
            new, old = (
                self._adopt(Candidate.of("smooth", fits, design.folds), self.scorer, False) for fits in both
            )
            return bool(new and old and self.scorer.helps(new.held_out, old.held_out))

        def path(powers: range) -> Iterator[Candidate]:
            strengths = choice.strength * 4.0 ** np.array(powers)
            found = ridge.path(batch, system, strengths, starts, left_out, goes_on)
            return self._each(
                "smooth",
                (replace(fits, setting=f"{choice.settings}, {fits.setting}, by folds") for fits in found),
            )

        first = next(weaker := path(range(0, -8, -1)))
        if self.candidates:
            return first
        best = self.scorer.follow(weaker, first)
        best = self.scorer.follow(path(range(1, 8)), best) if best is first else best
        self.candidates += [best] * (self.plan.structure != "sharp")
        return best

    def _add_relevance(self) -> None:
        design, smooth = self.design, self._smooth
        if design.pilot is not design:
            self._rows.append(
                (None, {"structure": "smooth", "setting": "relevance", "note": "skipped: too many samples"})
            )
        elif self._adopt(smooth.leader, self.scorer, True):
            batch, noise = (
                design.batch(smooth.y, Squared(), smooth.factors),
                smooth.choice.strength * smooth.choice.level,
            )
            self._race(
                "smooth", Relevance(batch, design.tiles(self.smoothness), noise, design.folds.groups), True
            )

    def _add_sharp(self, start: Candidate, rival: Candidate | None) -> None:
        assert start.fits
        paths = sharp.paths(self._batch, self.design.ridge(None), start.fits)
        sharper, weaker = (self._each("sharp", path, f"started from {start.structure}") for path in paths)
        first = next(sharper)
        best = self.scorer.follow(sharper, first, rival, SHARP_PATIENCE)
        if best.n_iter <= 2 * first.n_iter:
            best = self.scorer.follow(weaker, best, rival)
        log.info("sharp: %s", best.setting)
        self.candidates.append(best)

    def _add_low_rank(self, structure: str) -> Candidate | None:
        store, n_classes = self.design.store, len(np.atleast_2d(self._batch.y))
        passes = sum(store.shape) * min(sum(store.shape), store.n_samples) / store.n_cells
        if self.plan.structure == "auto" and (passes > LOW_RANK_PASSES or n_classes > LOW_RANK_CLASSES):
            self._rows.append((None, {"structure": "cp", "note": "skipped: over its budget"}))
            return None
        found = self._race(structure, solver := LowRank(self._batch, structure, self.plan.rank), False)
        row = {"structure": structure, "setting": "priors learned for each vector"}
        self._rows += [(None, row | {"rank": rank, "evidence": value}) for rank, value in solver.ranks]
        return found

    def _add_penalised(self, penalty: Penalty) -> None:
        """Take the strongest within a standard error of the best: the sparsest that the data allow."""
        structure, steps = self.plan.structure, []
        solver = LowRank(self._batch, structure, self.plan.rank)
        for strength, fits in solver.path(penalty, self.plan.strength):
            steps.append(step := next(self._each(structure, [fits])))
            best = self.scorer.leader(steps)
            if step is best or self.scorer.is_within_error(step.held_out, best.held_out):
                self._strength, chosen = strength, (solver.states, penalty.times(strength), step.setting)
            elif len(steps) > 5:
                break
        self.candidates += self._each(structure, [solver.exact(*chosen)], "solved exactly")

    def _race(self, structure: str, solver: LowRank | Relevance, is_squared: bool) -> Candidate | None:
        """Make the first fold, and the other fits only if it helps the leader there."""
        folds, first = self.design.folds, []
        if self.candidates:
            first, leader, scorer = [solver.fit(0)], self.leader, self.scorer.on(folds.testing[0])
            trial = self._adopt(replace(leader, held_out=first[0], form=None), scorer, is_squared)
            if not (trial and scorer.helps(trial.held_out, leader.held_out)):
                row = {
                    "structure": structure,
                    "setting": solver.setting,
                    "note": "stopped after the first fold",
                }
                self._rows.append((None, row))
                return None
        fitted = np.array(first + spread(solver.fit, range(len(first), len(self._batch))))
        found = self._noted(Candidate.of(structure, solver.fits(fitted), folds), is_squared)
        log.info("%s: %s", structure, solver.setting)
        self.candidates += filter(None, [found])
        return found

    def _each(self, structure: str, path: Iterable[Fits], note: str = "") -> Iterator[Candidate]:
        return filter(
            None,
            (self._noted(Candidate.of(structure, fits, self.design.folds), False, note) for fits in path),
        )

    def _noted(self, found: Candidate, is_squared: bool, note: str = "") -> Candidate | None:
        if candidate := self._adopt(found, self.scorer, is_squared):
            row = {
                "structure": found.structure,
                "setting": found.setting,
                "rank": found.form and found.form[0].rank,
            }
            self._rows.append(
                (
                    candidate.held_out,
                    row | {"note": CAPPED if found.fits and not found.fits.converged else note},
                )
            )
        return candidate
