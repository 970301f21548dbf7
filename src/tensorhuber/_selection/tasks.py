"""What differs between kinds of response: units, which candidates stand, and the last calibration."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from tensorhuber._arrays import Array, typical_size, weighted_median
from tensorhuber._losses.base import Loss
from tensorhuber._losses.residual import Mixture, Squared, hampel_weights
from tensorhuber._selection import calibration
from tensorhuber._selection.design import Design
from tensorhuber._selection.scoring import Candidate, CVScorer, UserScorer
from tensorhuber._selection.search import Plan, Result, Search
from tensorhuber._selection.smooth import SmoothSearch
from tensorhuber._solvers.batch import Projection

log = logging.getLogger(__name__)

# A y this many typical sizes out is no different from any further out, and leaves the others their digits.
FARTHEST = 1e7
# Standard errors by which X must predict the outliers. Real subgroups gave 7 to 10, and wrong values below 0.
PREDICTABLE = 4.0
# The robust deviations from which the loss starts to doubt a residual.
SUSPECT = 2.5


@dataclass(frozen=True)
class Task:
    """A response that has no units, such as counts. The loss grows with y's unit to `power`.

    With `cleans`, the fits of least squares that guide the search give outliers no weight.
    """

    loss: Loss
    cleans: bool = True
    power: ClassVar[int] = 0
    n_folds: ClassVar[int] = 5
    # The standard errors by which a curve must win, so that it adds no noise to a model that is linear.
    hurdle: ClassVar[float] = 2.0

    def scaled(self, y: Array, weights: Array, centred: bool) -> tuple[Array, float, float]:
        """y in working units, with the level and the unit that were taken out."""
        return y, 0.0, 1.0

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        return _finished(self.search(design, y, plan, user))

    def search(
        self, design: Design, y: Array, plan: Plan, user: UserScorer | None, factors: Array | None = None
    ) -> Search:
        factors = np.ones(y.shape[-1]) if factors is None and not self.cleans else factors
        return Search(design, y, self.loss, plan, user, partial(self._adopted, design, plan), factors)

    def _adopted(
        self, design: Design, plan: Plan, found: Candidate, scorer: CVScorer, is_squared: bool
    ) -> Candidate | None:
        return None if is_squared else found


def _finished(search: Search) -> Result:
    search.add_the_rest()
    if search.plan.structure in ("auto", "smooth"):
        search.add_empty()
    return search.stacked()


class Regression(Task):
    """A number, under the very loss that the user named."""

    power = 2

    def scaled(self, y: Array, weights: Array, centred: bool) -> tuple[Array, float, float]:
        level = weighted_median(y, weights) if centred else 0.0
        unit = typical_size(y - level, weights) or 1.0
        if self.loss.is_linear and not self.cleans:  # Least squares believes every y, so none may be cut off.
            unit = max(unit, np.abs(y - level).max() / np.sqrt(FARTHEST))
        return np.clip((y - level) / unit, -FARTHEST, FARTHEST), level, unit


class LeastSquares(Regression):
    """A number for which the fits of least squares are candidates."""

    def _adopted(
        self, design: Design, plan: Plan, found: Candidate, scorer: CVScorer, is_squared: bool
    ) -> Candidate:
        return found


class AutoRegression(LeastSquares):
    """Outliers that X predicts are a subgroup, or the values above a floor. Least squares then takes over."""

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        search = self.search(design, y, plan, user)
        # Asking before the dear candidates saves fitting them twice, but they may uncover more.
        if search.candidates and (believing := _believing(search, search.leader, user)):
            return believing
        result, is_asked = _finished(search), plan.structure == "smooth" and design.pilot is design
        return result if is_asked or plan.strength else _believing(search, result.model, user) or result


def _believing(search: Search, robust: Candidate, user: UserScorer | None) -> Result | None:
    """The fit of least squares, if X predicts the outliers of `robust` and believing them predicts better."""
    if (factors := _sparing_weights(search, robust)) is None:
        return None
    log.info("the images predict the outliers, so least squares is tried")
    squared = LeastSquares(Squared()).search(search.design, search.scorer.y, search.plan, user, factors)
    result = _finished(squared)
    if squared.scorer.leader([result.model, robust]) is robust:
        return None
    return replace(
        result, table=[row | {"note": row["note"] or "X predicts the outliers"} for row in result.table]
    )


def _sparing_weights(search: Search, fit: Candidate) -> Array | None:
    """Weights that spare residuals as far as those that X predicts, or None if it predicts none."""
    residuals, weights = search.scorer.y - fit.held_out, search.design.store.weights
    factors = hampel_weights(residuals, weights, SUSPECT)
    signs = np.sign(residuals) * (1 - factors)
    if np.count_nonzero(signs) < PREDICTABLE:
        return None
    predicted = SmoothSearch(search.design, signs, np.ones(len(signs)), start=search.smoothness).predictions()
    mean = Projection(np.ones((len(signs), 1)), weights)
    if mean.evidence(signs, predicted) <= PREDICTABLE:
        return None
    right = mean.residuals(predicted)
    # The predictable ones show how far a true value can lie, and on which side.
    size = weighted_median(np.abs(residuals), weights * np.maximum(signs * right, 0))
    spared = np.clip(3 - np.abs(residuals) / size, 0, 1) * (signs * right >= 0)
    return np.maximum(np.maximum(spared, hampel_weights(residuals, weights)), 1e-12)


@dataclass(frozen=True)
class QuantileRegression(Regression):
    cleans: bool = False
    level: float = 0.5
    power = 1
    # The folds' errors set the level, so their fits should be nearly as good as that of all rows.
    n_folds = 8

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        if plan.structure == "auto":
            # A far quantile uses few samples. So all of them find the centre, and a smooth fit adds the rest.
            result = AutoRegression(Mixture()).fit(design, y, plan, None)
            centre = result.model
            tail = super().fit(design, y - centre.held_out, Plan("smooth"), None).model
            model = replace(
                centre,
                held_out=centre.held_out + tail.held_out,
                beta=centre.beta + tail.beta,
                coef=lambda: centre.coef() + tail.coef(),
            )
        else:
            model = (result := super().fit(design, y, plan, user)).model
        if design.store.centred and not plan.strength:
            model = calibration.at_level(model, y, design.store.weights * design.folds.is_tested, self.level)
        return replace(
            result, model=model, scorer=replace(result.scorer, loss=self.loss.validation, user=user)
        )


@dataclass(frozen=True)
class Classification(Task):
    """y is 0 or 1, or the indicators of several classes. Candidates are stacked as linear fits to y."""

    cleans: bool = False
    # Labels tell so little that real gains stay below any hurdle.
    hurdle = 0.0

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        weights = design.store.weights
        shares, start = (y @ weights / weights.sum())[..., None], self.loss.start(y, weights)
        # The slope of the log odds by the probability, which is the first term of the way back to them.
        gain = 1 / np.maximum(shares * (1 - shares if y.ndim == 1 else 1), 1e-9)
        search = self.search(
            design, y, plan, user and (lambda rows, eta: user(rows, start + gain * (eta - shares)))
        )
        search.add_the_rest()
        result = replace(search.stacked(), scorer=replace(search.scorer, loss=self.loss, user=user))
        if plan.strength:
            return result
        # Mixing classes would spoil their factors, and each low-rank score is a log odds already.
        model = result.model.affine(gain.mean() if plan.is_low_rank else gain, 0)
        model = calibration.as_log_odds(
            model, search.scorer, self.loss, design.store.centred, not plan.is_low_rank
        )
        return replace(result, model=model)

    def _adopted(
        self, design: Design, plan: Plan, found: Candidate, scorer: CVScorer, is_squared: bool
    ) -> Candidate:
        return found if plan.strength else calibration.as_linear_fit(found, scorer, design.store.centred)
