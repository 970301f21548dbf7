"""The candidates for one response, from cheap to dear, and their stack."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._losses.base import Loss
from tensorhuber._losses.residual import Squared
from tensorhuber._selection.design import Design
from tensorhuber._selection.low_rank import LowRank
from tensorhuber._selection.scoring import Candidate, CVScorer, UserScorer
from tensorhuber._selection.smooth import SmoothSearch
from tensorhuber._selection.stacking import stack
from tensorhuber._solvers import ridge, sharp
from tensorhuber._solvers.batch import Fits
from tensorhuber._solvers.penalised import Penalty
from tensorhuber._solvers.relevance import Relevance
from tensorhuber._threads import spread

log = logging.getLogger(__name__)

# "auto" skips the low-rank candidate if one step at rank 1 takes more than this many passes over X,
# unless that is still less than `CHEAP_STEP` multiplications.
LOW_RANK_PASSES, CHEAP_STEP = 100, 2e7
MOST_FACTORED_CLASSES = 4
STRENGTH_RATIO = 4.0
RACE = True
SHARP_PATIENCE = 2
PARTS = ["ridge", "relevance", "sharp", "cp"]
HOOK = None


@dataclass(frozen=True)
class Plan:
    """What the settings ask for."""

    structure: str
    rank: int | tuple[int, ...] | None = None
    penalty: Penalty | None = None
    strength: float | None = None


@dataclass(frozen=True)
class Result:
    """The stack as one candidate, in working units, with each structure's share and all that was tried."""

    model: Candidate
    shares: dict[str, float]
    table: list[dict[str, Any]]
    strength: float | None = None


class FoldByFold(Protocol):
    def fit(self, fit: int) -> Array:
        """The fitted values of one fit of the batch."""

    def fits(self, fitted: Array) -> Fits:
        """All of them, once each has been made."""


@dataclass
class Search:
    """Each method adds candidates. `factors` are fixed robustness weights, for a loss that has none.

    `adopt` takes a candidate, and whether it is a fit of least squares, to the scale of the loss, or to None
    if it has no place there. With `cleans`, least squares learns robustness weights of its own.
    """

    design: Design
    y: Array
    loss: Loss
    plan: Plan
    user: UserScorer | None
    adopt: Callable[[Candidate, CVScorer, bool], Candidate | None]
    cleans: bool
    factors: Array
    candidates: list[Candidate] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        design, folds = self.design, self.design.folds
        self.batch = design.batch(self.y, self.loss, self.factors)
        weights = self.batch.weights[-1] * folds.is_tested
        self.scorer = CVScorer(folds, self.y, weights, self.loss.validation, self.user)
        self.smoothness, self._strength = design.plain, self.plan.strength

    @property
    def leader(self) -> Candidate:
        return self.scorer.leader(self.candidates)

    def add_smooth(self) -> None:
        """Least squares under each prior, and then the loss itself under the best one."""
        design, y = self.design, self.loss.linearised(self.y, self.batch.weights[-1])
        user = self.user if self.scorer.loss.is_linear else None
        search = self._smooth = SmoothSearch(design, y, None if self.cleans else self.factors, user)
        search.climb()
        self.smoothness = search.choice.settings
        log.info("smooth: %s", search.leader.setting)
        if design.pilot is design and self.plan.structure != "sharp":
            self.candidates += filter(
                None, (self._noted(found, is_squared=True) for found in search.candidates)
            )
        if self.plan.structure != "smooth" or not self.candidates:
            self._start = self._under_loss(search)

    def add_dear(self) -> None:
        """The structures that need a fit for each fold."""
        structure = self.plan.structure
        if self.plan.penalty:
            return self._add_penalised(self.plan.penalty)
        if structure in ("cp", "tucker"):
            self._add_low_rank(structure)
        if structure in ("auto", "sharp") and "sharp" in PARTS:
            self._add_sharp(self._start)
        if structure == "auto" and "cp" in PARTS and (factored := self._add_low_rank("cp")) is self.leader:
            # From a smooth start, total variation can miss what a low-rank fit has found.
            self._add_sharp(factored)
        if structure == "auto" and "relevance" in PARTS:
            self._add_relevance()
        return None

    def add_empty(self) -> None:
        """The covariates alone, towards which the stack shrinks where the images say nothing."""
        batch = self.batch
        betas = np.array([batch.without_images(fit) for fit in range(len(batch))])
        zeros = np.broadcast_to(0.0, (*betas.shape[:-1], batch.store.n_cells))
        self.candidates += self._each(
            "smooth", [Fits("no images", betas @ batch.basis.T, betas, zeros.__getitem__)]
        )

    def stacked(self) -> Result:
        if HOOK:
            HOOK(self)
        weights = dict(zip(self.candidates, stack(self.scorer, self.candidates)))
        parts = {candidate: float(weight) for candidate, weight in weights.items() if weight}
        structure = self.plan.structure
        shares = dict.fromkeys(("cp", "smooth", "sharp") if structure == "auto" else [structure], 0.0)
        for candidate, weight in parts.items():
            shares[candidate.structure if structure == "auto" else structure] += weight
        log.info("blend: %s", ", ".join(f"{name} {share:.2f}" for name, share in shares.items()))
        model = Candidate(
            structure,
            "stack",
            np.sum([weight * part.held_out for part, weight in parts.items()], axis=0),
            np.sum([weight * part.beta for part, weight in parts.items()], axis=0),
            lambda: np.sum([weight * part.coef() for part, weight in parts.items()], axis=0),
            max(part.n_iter for part in parts),
            next((part.form for part in self.candidates if part.form), None),
        )
        scored = [row for row in self.rows if "held_out" in row]
        for row, loss in zip(
            scored, self.scorer.losses(np.array([row.pop("held_out") for row in scored]), model.held_out)
        ):
            row["score"] = -loss
        by_identity = {id(part.held_out): weight for part, weight in parts.items()}
        table = [row | {"weight": by_identity.get(row.get("identity", 0), 0.0)} for row in self.rows]
        return Result(model, shares, table, self._strength)

    def _under_loss(self, search: SmoothSearch) -> Candidate:
        """The best prior, fitted in each fold. It is a candidate unless least squares has given some."""
        design, batch, choice = self.design, self.batch, search.choice
        system, left_out = design.ridge(choice.settings), None
        if self.loss.is_linear:
            starts = np.array([search.predictions()] * len(batch))
            left_out = starts[0] if design.pilot is design else None
        else:
            batch = replace(batch, weights=batch.weights * self._pilot_factors(search))
            starts = np.array([batch.convex.without_images(fit) for fit in range(len(batch))]) @ batch.basis.T

        def path(powers: Iterable[int]) -> Iterator[Candidate]:
            found = ridge.path(
                batch, system, (choice.strength * STRENGTH_RATIO**power for power in powers), starts, left_out
            )
            return self._each(
                "smooth",
                (replace(fits, setting=f"{choice.settings}, {fits.setting}, own loss") for fits in found),
            )

        first = next(weaker := path(range(0, -8, -1)))
        if self.candidates:
            return first
        best = self.scorer.follow(weaker, first)
        best = self.scorer.follow(path(range(1, 8)), best) if best is first else best
        self.candidates += [best] * (self.plan.structure != "sharp")
        return best

    def _pilot_factors(self, search: SmoothSearch) -> Array:
        factors = np.ones(len(self.factors))
        factors[self.design.pilot_rows] = np.maximum(search.factors, 1e-9) if self.cleans else 1
        return factors

    def _add_relevance(self) -> None:
        design, choice = self.design, self._smooth.choice
        tiles = design.tiles(choice.settings)
        if tiles is None:
            self.rows.append(
                {"structure": "smooth", "setting": "relevance", "note": "skipped: over the budget of memory"}
            )
        elif self.adopt(self._smooth.leader, self.scorer, True):
            batch = design.batch(self._smooth.y, Squared(), self._smooth.factors)
            self._race(
                "smooth", Relevance(batch, tiles, choice.strength * choice.level, design.folds.groups), True
            )

    def _add_sharp(self, start: Candidate | None) -> None:
        assert start and start.fits
        note = f"started from {start.structure}"
        sharper, weaker = (
            self._each("sharp", path, note)
            for path in sharp.paths(self.batch, self.design.ridge(None), start.fits)
        )
        first = next(sharper)
        best = self.scorer.follow(sharper, first, SHARP_PATIENCE)
        if best.n_iter <= 2 * first.n_iter:
            best = self.scorer.follow(weaker, best)
        log.info("sharp: %s", best.setting)
        self.candidates.append(best)

    def _add_low_rank(self, structure: str) -> Candidate | None:
        store = self.design.store
        size, n = sum(store.shape), store.n_samples
        step = self.y.size * size * min(size, n)
        if self.plan.structure == "auto" and (
            self.y.size > MOST_FACTORED_CLASSES * n
            or step > max(LOW_RANK_PASSES * n * store.n_cells, CHEAP_STEP)
        ):
            self.rows.append({"structure": "cp", "note": "skipped: over the budget of passes"})
            return None
        solver = LowRank(self.batch, structure, self.plan.rank)
        found = self._race(structure, solver, False)
        setting = "priors learned for each vector"
        self.rows += [
            {"structure": structure, "setting": setting, "rank": rank, "evidence": value}
            for rank, value in solver.ranks
        ]
        return found

    def _add_penalised(self, penalty: Penalty) -> None:
        """Take the strongest within a standard error of the best: the sparsest that the data allow."""
        structure, solver, found = (
            self.plan.structure,
            LowRank(self.batch, self.plan.structure, self.plan.rank),
            [],
        )
        for strength, fits in solver.path(penalty, self.plan.strength):
            (step,) = self._each(structure, [fits])
            found.append(step)
            best = self.scorer.leader(found)
            if step is best or self.scorer.is_within_error(step.held_out, best.held_out):
                self._strength, states, setting = strength, solver.states, step.setting
            elif len(found) > 5:
                break
        assert self._strength
        self.candidates += self._each(
            structure, [solver.exact(states, penalty.times(self._strength), setting)], "solved exactly"
        )

    def _race(self, structure: str, solver: FoldByFold, is_squared: bool) -> Candidate | None:
        """Make the first fold, and the other fits only if it helps."""
        folds, first = self.design.folds, []
        if self.candidates and RACE:
            first, leader, scorer = [solver.fit(0)], self.leader, self.scorer.on(folds.testing[0])
            trial = self.adopt(replace(leader, held_out=first[0], form=None), scorer, is_squared)
            if not (trial and scorer.helps(trial.held_out, leader.held_out)):
                setting = "relevance" if is_squared else "priors learned for each entry"
                self.rows.append(
                    {"structure": structure, "setting": setting, "note": "stopped after the first fold"}
                )
                return None
        fitted = np.array(first + spread(solver.fit, range(len(first), len(self.batch))))
        found = self._noted(Candidate.of(structure, solver.fits(fitted), folds), is_squared)
        assert found
        log.info("%s: %s", structure, found.setting)
        self.candidates.append(found)
        return found

    def _each(self, structure: str, path: Iterable[Fits], note: str = "") -> Iterator[Candidate]:
        steps = (self._noted(Candidate.of(structure, fits, self.design.folds), False, note) for fits in path)
        return filter(None, steps)

    def _noted(self, found: Candidate, is_squared: bool, note: str = "") -> Candidate | None:
        candidate = self.adopt(found, self.scorer, is_squared)
        if candidate:
            is_capped = found.fits and not found.fits.converged
            self.rows.append(
                {
                    "structure": found.structure,
                    "setting": found.setting,
                    "rank": found.form and found.form[0].rank,
                    "note": "stopped at its cap" if is_capped else note,
                    "held_out": candidate.held_out,
                    "identity": id(candidate.held_out),
                }
            )
        return candidate
