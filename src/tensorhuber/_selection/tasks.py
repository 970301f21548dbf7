"""What differs between kinds of response: the loss, the held-out measure, and the last calibration."""

from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array, typical_size, weighted_median, weighted_quantile
from tensorhuber._losses.base import Loss
from tensorhuber._losses.quantile import Quantile
from tensorhuber._losses.residual import Mixture, Squared
from tensorhuber._selection import judges
from tensorhuber._selection.judges import Judge, Measure
from tensorhuber._selection.race import Outcome, Plan, Race
from tensorhuber._solvers.batch import Batch

# Under a robust loss a y this many typical sizes out is no different from any further out.
FARTHEST = 1e7


@dataclass(frozen=True)
class Task:
    """A response that has no units, such as counts. The loss grows with y's unit to `power`."""

    loss: Loss
    measure: Measure
    power: int = 0
    n_folds: int = 5

    def scaled(self, y: Array, weights: Array, centred: bool) -> tuple[Array, float, float]:
        """y in working units, with the level and the unit that were taken out."""
        return y, 0.0, 1.0

    def tune(self, batch: Batch, judge: Judge, plan: Plan) -> Outcome:
        return Race(batch, judge, plan, shrinks=True).run()

    @property
    def critic(self) -> Loss:
        """The loss that says which samples do not fit."""
        return self.loss


@dataclass(frozen=True)
class Regression(Task):
    power: int = 2

    def scaled(self, y: Array, weights: Array, centred: bool) -> tuple[Array, float, float]:
        level = weighted_median(y, weights) if centred else 0.0
        unit = typical_size(y - level, weights) or 1.0
        if type(self.loss) is Squared:
            unit = max(unit, np.abs(y - level).max() / 1e3)
        return np.clip((y - level) / unit, -FARTHEST, FARTHEST), level, unit

    def tune(self, batch: Batch, judge: Judge, plan: Plan) -> Outcome:
        outcome = super().tune(batch, judge, plan)
        ties = np.bincount(np.unique(judge.y, return_inverse=True)[1], judge.weights)
        if not plan.chooses_loss or ties.max() < 0.4 * ties.sum():
            return outcome
        # Above a floor, as of a detection limit, all other values look like outliers. They are none if
        # the images predict them.
        judge = replace(judge, measure=judges.squared)
        batch = replace(batch, loss=Squared(), rate=judge)
        other = super().tune(batch, judge, replace(plan, chooses_loss=False))
        rating = judge(other.fitted)
        is_better = all(
            judges.is_behind(judge(rival.fitted), rating, 0.95) for rival in (outcome, batch.empty)
        )
        return other if is_better else outcome

    @property
    def critic(self) -> Loss:
        return Mixture()


@dataclass(frozen=True)
class QuantileRegression(Regression):
    power: int = 1
    # The folds' errors set the level, so their fits should be nearly as good as that of all rows.
    n_folds: int = 8

    def tune(self, batch: Batch, judge: Judge, plan: Plan) -> Outcome:
        assert isinstance(self.loss, Quantile)
        outcome = (
            self._in_two_steps(batch, judge, plan)
            if plan.structure == "auto"
            else super().tune(batch, judge, plan)
        )
        if plan.strength or not batch.store.centred:
            return outcome
        # A flexible fit holds its level on the training rows only, so the held-out ones set the intercept.
        rows = judge.folds.rows
        shift = weighted_quantile(
            judge.y[rows] - judge.folds.held_out(outcome.fitted), judge.weights[rows], self.loss.level
        )
        return replace(
            outcome, fitted=outcome.fitted + shift, beta=outcome.beta + shift * np.eye(len(outcome.beta))[0]
        )

    def _in_two_steps(self, batch: Batch, judge: Judge, plan: Plan) -> Outcome:
        """A far quantile uses few samples. So find the centre with all, and then the way from there."""
        first = replace(judge, measure=judges.huber, scorer=None)
        centre = Race(
            replace(batch, loss=Mixture(), rate=first), first, replace(plan, chooses_loss=True), shrinks=True
        ).run()
        rest = judge.y - judge.folds.by_sample(centre.fitted)
        second = replace(judge, y=rest, scorer=None)
        tail = Race(
            replace(batch, y=rest * (batch.weights > 0), rate=second), second, Plan("smooth"), shrinks=True
        ).run()
        return replace(
            centre,
            fitted=centre.fitted + tail.fitted,
            coef=centre.coef + tail.coef,
            beta=centre.beta + tail.beta,
        )


@dataclass(frozen=True)
class Classification(Task):
    def tune(self, batch: Batch, judge: Judge, plan: Plan) -> Outcome:
        outcome = Race(batch, judge, plan, shrinks=False).run()
        if plan.strength:
            return outcome
        # Scaling the images' part calibrates the probabilities, and never gives up the ranking.
        folds, empty = judge.folds, batch.opening.empty
        offset = folds.held_out(empty.fitted)
        gain = judges.temperature(
            judge.y[folds.rows], folds.held_out(outcome.fitted) - offset, judge.weights[folds.rows], offset
        )
        return outcome.towards(empty, gain)
