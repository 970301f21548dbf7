"""The race between structures for one response, and the blend of those that finish."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._selection.blend import blend
from tensorhuber._selection.judges import Judge, is_behind
from tensorhuber._selection.low_rank import LowRank, penalty_path
from tensorhuber._solvers import sharp
from tensorhuber._solvers.batch import Batch, Candidate, best_of
from tensorhuber._solvers.penalised import Penalty
from tensorhuber._solvers.smooth import SmoothSearch

log = logging.getLogger(__name__)

# "auto" skips the low-rank candidate if one step at rank 1 takes more than this many passes over X,
# unless that is still less than `CHEAP_STEP` multiplications.
LOW_RANK_PASSES = 400
CHEAP_STEP = 2e8


@dataclass(frozen=True)
class Plan:
    """What the settings ask for. With `chooses_loss`, the convex opening may replace the loss."""

    structure: str
    rank: int | tuple[int, ...] | None = None
    penalty: Penalty | None = None
    strength: float | None = None
    chooses_loss: bool = False


@dataclass(frozen=True)
class Outcome:
    """The blend in working units: `fitted` is (fits, N), and `coef` and `beta` are those of the last fit."""

    fitted: Array
    coef: Array
    beta: Array
    shares: dict[str, float]
    table: list[dict[str, Any]]
    n_iter: int
    form: Any = None
    strength: float | None = None
    state: Any = None

    def towards(self, empty: Candidate, gain: float) -> "Outcome":
        """The outcome with its departure from the fit of the covariates multiplied by `gain`."""
        fitted, beta = (
            empty.fitted + gain * (self.fitted - empty.fitted),
            empty.betas[-1] + gain * (self.beta - empty.betas[-1]),
        )
        return replace(
            self, fitted=fitted, coef=gain * self.coef, beta=beta, form=self.form and self.form.scaled(gain)
        )


class Race:
    """Call `run` once. With `shrinks`, the fit of the covariates alone may take a share of the blend."""

    def __init__(self, batch: Batch, judge: Judge, plan: Plan, shrinks: bool) -> None:
        self._batch, self._judge, self._plan, self._shrinks = batch, judge, plan, shrinks
        self._rows: list[tuple[Candidate | None, dict[str, Any]]] = []
        self._form: Any = None

    def run(self) -> Outcome:
        plan = self._plan
        if plan.penalty:
            strength, path, best, state = penalty_path(
                LowRank(self._batch, plan.structure, plan.rank), plan.penalty, plan.strength
            )
            self._note(*path, best)
            self._form = best.form
            return replace(self._blended([best]), strength=strength, state=state)
        if plan.structure in ("cp", "tucker"):
            found = self._low_rank(plan.structure, None)
            if plan.chooses_loss and self._rejects_one_side(found[0]):
                self._batch = self._batch.opening
                found += self._low_rank(plan.structure, None)
            self._form = best_of(found).form
            return self._blended([best_of(found)])
        smooth = SmoothSearch(self._batch.opening)
        smooth.sketch()
        smooth = self._choose_loss(smooth)
        log.info("smooth: %s", smooth.best.setting)
        if plan.structure == "sharp":
            return self._blended([self._sharp(smooth.best)])
        finishers = self._rivals_of(smooth.best) if plan.structure == "auto" else []
        # Where edges are what the smooth fit lacks, no other width will save it.
        if not (finishers and is_behind(smooth.best.rating, finishers[0].rating, 0.9999)):
            smooth.refine()
            smooth.best = smooth.settle()
        self._note(*smooth.tried, smooth.best, self._batch.empty)
        return self._blended([smooth.best, *finishers, *[self._batch.empty] * self._shrinks])

    def _choose_loss(self, opened: SmoothSearch) -> SmoothSearch:
        """Where y is a skewed mixture and not corrupted, a loss that rejects its small group loses."""
        batch = self._batch
        losses = [batch.opening.loss, batch.loss.trusting] * self._plan.chooses_loss + [batch.loss]
        searches = {
            loss: opened if loss == batch.opening.loss else opened.switch(loss)
            for loss in dict.fromkeys(losses)
        }
        leader = losses[0]
        for loss, search in searches.items():
            leader = loss if search.best.rating.beats(searches[leader].best.rating) else leader
        # A better structure may uncover outliers that this one cannot see, so the others need proof.
        if is_behind(searches[batch.loss].best.rating, searches[leader].best.rating, 0.95):
            self._batch = batch.opening
        return searches[leader]

    def _rejects_one_side(self, candidate: Candidate) -> bool:
        """Whether the distrusted samples lie mostly on one side, as the small group of a mixture does."""
        work = self._batch.working_at(candidate.fitted)[-1]
        doubt = work.base * (1 - work.trust / work.trust.max())
        lean = abs(doubt @ np.sign(work.targets - candidate.fitted[-1]))
        return bool(lean > max(3 * np.linalg.norm(doubt), doubt.sum() / 2))

    def _rivals_of(self, smooth: Candidate) -> list[Candidate]:
        store = self._batch.store
        edges = self._sharp(smooth)
        size = sum(store.shape)
        step = store.n_samples * size * min(size, store.n_samples)
        if step > max(LOW_RANK_PASSES * store.n_samples * store.n_cells, CHEAP_STEP):
            self._rows.append((None, {"structure": "cp", "note": "skipped: over the budget of passes"}))
            return [edges]
        factored = self._low_rank("cp", best_of([smooth, edges]))
        # From a smooth start, total variation can miss what a low-rank fit has found.
        if factored and is_behind(best_of([smooth, edges]).rating, factored[0].rating, 0.9999):
            edges = best_of([edges, self._sharp(factored[0])])
        return [edges, *factored]

    def _sharp(self, start: Candidate) -> Candidate:
        stages = sharp.stages(self._batch, start)
        self._note(*stages, note=f"started from {start.structure}")
        log.info("sharp: %s, after %d stages", best_of(stages).setting, len(stages))
        return best_of(stages)

    def _low_rank(self, structure: str, leader: Candidate | None) -> list[Candidate]:
        """The candidate, or nothing if the first fold shows that it is far behind `leader`."""
        batch, judge, note = self._batch, self._judge, ""
        low_rank = LowRank(batch, structure, self._plan.rank)
        if leader and len(batch) > 2:
            low_rank.fit([len(batch) - 1, 0])
            fitted, first = low_rank.candidate().fitted, judge.on_first(1)
            if is_behind(first(fitted), first(leader.fitted)):
                judge, note = first, "stopped after the first fold"
        if not note:
            low_rank.fit(list(range(len(batch)))[::-1])
        for state, fitted in low_rank.by_rank():
            row = {
                "structure": structure,
                "setting": "priors learned for each vector",
                "rank": state.form.rank,
            }
            score = np.nan if fitted is None else -judge(fitted).value
            self._rows.append((None, {**row, "score": score, "evidence": state.evidence, "note": note}))
        candidate = low_rank.candidate()
        candidate, self._form = replace(candidate, rating=judge(candidate.fitted)), candidate.form
        self._note(candidate, note=note)
        log.info("%s: rank %s%s", structure, candidate.form.rank, note and f", {note}")
        return [] if note else [candidate]

    def _note(self, *candidates: Candidate, note: str = "") -> None:
        for candidate in candidates:
            row = {
                "structure": candidate.structure,
                "setting": candidate.setting,
                "rank": candidate.form and candidate.form.rank,
            }
            self._rows.append((candidate, {**row, "score": -candidate.rating.value, "note": note}))

    def _blended(self, finishers: list[Candidate]) -> Outcome:
        weights = blend(self._judge, [candidate.fitted for candidate in finishers])
        parts = [(float(weight), candidate) for weight, candidate in zip(weights, finishers) if weight]
        shares = dict.fromkeys(
            ("cp", "smooth", "sharp") if self._plan.structure == "auto" else [self._plan.structure], 0.0
        )
        for weight, candidate in parts:
            shares[candidate.structure] += weight
        log.info("blend: %s", ", ".join(f"{name} {share:.2f}" for name, share in shares.items()))
        return Outcome(
            sum(weight * candidate.fitted for weight, candidate in parts),
            sum(weight * candidate.coefs(slice(-1, None))[0] for weight, candidate in parts),
            sum(weight * candidate.betas[-1] for weight, candidate in parts),
            shares,
            [
                {**row, "weight": sum((w for w, part in parts if part is candidate), 0.0)}
                for candidate, row in self._rows
            ],
            max(candidate.n_iter for _, candidate in parts),
            self._form,
        )
