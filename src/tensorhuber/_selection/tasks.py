"""What differs between kinds of response: units, which candidates stand, and the last calibration."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from tensorhuber._arrays import Array, typical_size, weighted_median
from tensorhuber._losses.base import Loss
from tensorhuber._losses.residual import Mixture, Squared, hampel_weights
from tensorhuber._selection import calibration
from tensorhuber._selection.design import Design
from tensorhuber._selection.scoring import Candidate, CVScorer, UserScorer
from tensorhuber._selection.search import Plan, Result, Search
from tensorhuber._selection.smooth import SmoothSearch

log = logging.getLogger(__name__)

# Under a robust loss a y this many typical sizes out is no different from any further out.
FARTHEST = 1e7
# Standard errors by which X must predict the outliers. Real subgroups gave 7 to 10, and wrong values below 0.
PREDICTABLE = 4.0


@dataclass(frozen=True)
class Task:
    """A response that has no units, such as counts. The loss grows with y's unit to `power`.

    With `cleans`, the fits of least squares that guide the search give outliers no weight.
    """

    loss: Loss
    cleans: bool = True
    power: int = 0
    n_folds: int = 5

    def scaled(self, y: Array, weights: Array, centred: bool) -> tuple[Array, float, float]:
        """y in working units, with the level and the unit that were taken out."""
        return y, 0.0, 1.0

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        return self._finished(self._begun(design, y, plan, user))

    def _begun(
        self, design: Design, y: Array, plan: Plan, user: UserScorer | None, factors: Array | None = None
    ) -> Search:
        def adopt(candidate: Candidate, scorer: CVScorer, is_squared: bool) -> Candidate | None:
            return self._adopted(candidate, scorer, is_squared, design, plan)

        factors = np.ones(y.shape[-1]) if factors is None else factors
        search = Search(design, y, self.loss, plan, user, adopt, self.cleans, factors)
        if plan.structure not in ("cp", "tucker"):
            search.add_smooth()
        return search

    def _finished(self, search: Search) -> Result:
        search.add_dear()
        if search.plan.structure in ("auto", "smooth"):
            search.add_empty()
        return search.stacked()

    def _adopted(
        self, candidate: Candidate, scorer: CVScorer, is_squared: bool, design: Design, plan: Plan
    ) -> Candidate | None:
        return None if is_squared else candidate


@dataclass(frozen=True)
class Regression(Task):
    """A number, under the very loss that the user named."""

    power: int = 2

    def scaled(self, y: Array, weights: Array, centred: bool) -> tuple[Array, float, float]:
        level = weighted_median(y, weights) if centred else 0.0
        unit = typical_size(y - level, weights) or 1.0
        if self.loss.is_linear and not self.cleans:
            unit = max(unit, np.abs(y - level).max() / 1e3)
        return np.clip((y - level) / unit, -FARTHEST, FARTHEST), level, unit


@dataclass(frozen=True)
class LeastSquares(Regression):
    """A number for which fits of least squares stand, on cleaned y if the loss is robust."""

    def _adopted(
        self, candidate: Candidate, scorer: CVScorer, is_squared: bool, design: Design, plan: Plan
    ) -> Candidate:
        return candidate


@dataclass(frozen=True)
class AutoRegression(LeastSquares):
    """Outliers that X predicts are a subgroup, or the values above a floor. Least squares then takes over."""

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        search = self._begun(design, y, plan, user)
        # Asking before the dear candidates saves fitting them twice, but they may uncover more.
        factors = _believed(search, search.leader) if search.candidates else None
        if factors is None:
            result = self._finished(search)
            factors = None if plan.strength or plan.structure == "smooth" else _believed(search, result.model)
            if factors is None:
                return result
        log.info("the images predict the outliers, so they are fitted by least squares")
        squared = LeastSquares(Squared(), cleans=False)
        result = squared._finished(squared._begun(design, y, plan, user, factors))
        return replace(
            result,
            table=[row | {"note": row.get("note") or "X predicts the outliers"} for row in result.table],
        )


def _believed(search: Search, fit: Candidate) -> Array | None:
    """Robustness weights that spare the far residuals which X predicts, or None if it predicts none."""
    design, residuals = search.design, search.y - fit.held_out
    weights = design.store.weights
    factors = hampel_weights(residuals, weights)
    signs = np.sign(residuals) * (1 - factors)
    if np.abs(signs) @ weights < 3:
        return None
    predicted = SmoothSearch(design, signs, np.ones(len(signs)), start=search.smoothness).predictions()
    left, right = (values - np.average(values, weights=weights) for values in (signs, predicted))
    if weights @ (left * right) <= PREDICTABLE * np.sqrt(
        weights @ left**2 * (weights @ right**2) / weights.sum()
    ):
        return None
    agreement = np.sign(residuals) * right
    return np.where(
        agreement > np.average(agreement, weights=np.abs(signs)) / 3, 1, np.maximum(factors, 1e-12)
    )


@dataclass(frozen=True)
class QuantileRegression(Regression):
    power: int = 1
    # The folds' errors set the level, so their fits should be nearly as good as that of all rows.
    n_folds: int = 8
    cleans: bool = False
    level: float = 0.5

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
            weights = design.store.weights * design.folds.is_tested
            model = calibration.at_level(model, CVScorer(design.folds, y, weights, self.loss), self.level)
        return replace(result, model=model)


@dataclass(frozen=True)
class Classification(Task):
    """y is 0 or 1, or the indicators of several classes. Candidates are stacked as linear fits to y."""

    cleans: bool = False

    def fit(self, design: Design, y: Array, plan: Plan, user: UserScorer | None) -> Result:
        weights, has_intercept = design.store.weights, design.store.centred
        shares, start = (y @ weights / weights.sum())[..., None], self.loss.start(y, weights)
        # A probability's slope by its log odds, which is the first term of the way back to them.
        gain = 1 / np.maximum(shares * (1 - shares if y.ndim == 1 else 1), 1e-9)
        search = self._begun(
            design, y, plan, user and (lambda rows, eta: user(rows, start + gain * (eta - shares)))
        )
        search.add_dear()
        result = search.stacked()
        if plan.strength:
            return result
        return replace(
            result,
            model=calibration.as_log_odds(
                result.model.affine(gain, 0), search.scorer, self.loss, has_intercept
            ),
        )

    def _adopted(
        self, candidate: Candidate, scorer: CVScorer, is_squared: bool, design: Design, plan: Plan
    ) -> Candidate:
        return (
            candidate if plan.strength else calibration.as_linear_fit(candidate, scorer, design.store.centred)
        )
