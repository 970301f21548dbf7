"""`TensorRegressor`: the estimator that tunes itself."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from tensorhuber._arrays import Array
from tensorhuber._data.samples import as_numbers, name_rows
from tensorhuber._estimators import checks
from tensorhuber._estimators.self_tuning import SelfTuning
from tensorhuber._losses.likelihood import Poisson
from tensorhuber._losses.quantile import Quantile
from tensorhuber._losses.residual import Huber, Mixture, Squared, Student
from tensorhuber._screening.screen import SUSPECT
from tensorhuber._selection import judges
from tensorhuber._selection.tasks import QuantileRegression, Regression, Task

LOSSES = {"auto": Mixture, "huber": Huber, "student": Student, "squared": Squared}
MOST_ERRORS = 4000


class TensorRegressor(RegressorMixin, SelfTuning):
    """Robust regression on tensors that chooses its own structure, rank and penalty.

    Fits ``y = intercept + Z @ β + <B, X> + error``. It fills missing cells, replaces corrupt ones,
    and distrusts samples whose image or y is wrong.

    Parameters
    ----------
    structure : {"auto", "cp", "tucker", "smooth", "sharp"}, default="auto"
        The form of B: low rank, smooth, or regions with edges. "auto" blends "cp", "smooth" and
        "sharp" by held-out loss. `rank`, `penalty` and `positive` confine it to low rank.
    rank : int, or tuple for "tucker", optional
        Learned by default.
    loss : {"auto", "huber", "student", "squared", "poisson", "quantile"}, default="auto"
        "auto" learns the tails of the noise. "poisson" predicts the exponential of the linear model.
    quantile : float, default=0.5
        The level for ``loss="quantile"``.
    penalty : {"ridge", "lasso", "elastic_net", "fused"}, optional
        A penalty on the factors, in place of learned priors.
    strength : float, optional
        The penalty's weight beside the mean loss, like scikit-learn's `alpha`. Tuned by default.
    positive : bool, default=False
        Allow no negative factor entry.
    unordered : int, str or sequence of them, optional
        Modes whose cells have no neighbours, by number from 0 or by the name in `Samples.axes`.
    mask : array of shape (I1, ..., ID), optional
        True in the cells to use.
    screen : bool, default=True
        Look for corrupt cells and samples. Missing cells are filled either way.
    cv : int, splitter or (train, test) pairs, optional
        The inner folds. By default five shuffled ones, which keep `Samples.groups` whole.
    scoring : str or scorer, optional
        Chooses settings and the blend, in place of the loss's own measure.
    fit_intercept : bool, default=True
    device : {None, "cpu", "cuda"} or torch.device, default=None
        Where the passes over X run. None is where X lies.
    random_state : int, generator or None, default=0
        Seeds the folds.
    verbose : bool, default=False
        Report progress on standard error.

    Attributes
    ----------
    coef_, pattern_ : arrays of shape (I1, ..., ID)
        The weights B, which predict, and each cell's covariance with ``<B, X>`` once covariates are
        removed, which locates an effect. Several responses add a leading axis, here and below.
    covariate_coef_ : array of shape (I0,)
    intercept_ : float
    scale_ : float
        The standard deviation of the held-out errors, without the outliers.
    blend_ : dict
        Each structure's weight.
    selection_ : DataFrame
        What was tried, with its held-out score (higher is better).
    rank_, factors_, core_
        The low-rank candidate, which is all of `coef_` only if it has all the weight. None without one.
    strength_ : float or None
        The penalty's weight.
    outliers_ : array of shape (N,), or (N, q)
        True where a training sample's y does not fit.
    damaged_ : array of shape (N,)
        The share of each training sample's cells that were missing or replaced; 1 if it was rejected.
    diagnosis_ : DataFrame
        `diagnose` for the training samples, from held-out predictions.
    n_iter_ : int

    Examples
    --------
    >>> from tensorhuber import Samples, datasets
    >>> X, Z, y = datasets.simulate(datasets.cross(), 500, "contaminated", seed=0)
    >>> model = TensorRegressor().fit(Samples(X, covariates=Z), y)
    >>> bool(np.linalg.norm(model.coef_ - datasets.cross()) < 0.5)
    True
    """

    def __init__(
        self,
        structure: str = "auto",
        *,
        rank: Any = None,
        loss: str = "auto",
        quantile: float = 0.5,
        penalty: str | None = None,
        strength: float | None = None,
        positive: bool = False,
        unordered: Any = None,
        mask: Any = None,
        screen: bool = True,
        cv: Any = None,
        scoring: Any = None,
        fit_intercept: bool = True,
        device: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            structure, rank, loss, penalty, strength, positive, unordered, mask, screen, cv, scoring,
            fit_intercept, device, random_state, verbose,
        )  # fmt: skip
        self.quantile = quantile

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : Samples, or array of shape (N, I1, ..., ID)
        y : array of shape (N,) or (N, q)
        sample_weight : array of shape (N,), optional
            Relative weights. Weight 0 deletes a row.
        """
        task = self._task()
        data = checks.training_data(self, X, y, sample_weight, "several")
        Y = data.y.reshape(len(data.y), -1).T
        if self.loss == "poisson":
            _require_counts(Y, np.flatnonzero(data.kept))
        self._is_counts = self.loss == "poisson"
        fitted, folds = self._fit(X, data, Y, task, is_stacked=data.y.ndim == 2)
        self._review(fitted, Y, data.kept)

        # The errors of undamaged samples calibrate intervals, and damage widens them from there.
        rows, eta = (
            folds.rows,
            np.column_stack([folds.held_out(response.fitted) for response in fitted.responses]),
        )
        errors = np.abs(Y.T[rows] - self._centres(eta)) / self._spreads(eta)
        is_sound = ~fitted.suspicion.suspect[rows] & (
            fitted.doubts[rows] <= 0.25 * np.square(self.scale_)
        ).all(axis=1)
        errors = np.sort(errors[is_sound] if is_sound.sum() >= min(30, len(rows) / 2) else errors, axis=0)
        self._errors = errors[np.linspace(0, len(errors) - 1, min(len(errors), MOST_ERRORS)).astype(int)]
        return self

    def predict(self, X: Any) -> Array:
        """Return ``<coef_, X> + Z @ covariate_coef_ + intercept_``, after repairing any damage in X."""
        return self._shaped(self._mean(self._read(X).eta))

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Return intervals that hold y with probability `level`, calibrated on held-out errors.

        They widen for a sample that is damaged or unusual.

        Returns
        -------
        array of shape (N, 2), or (N, q, 2): the lower and the upper ends
        """
        checks.require("level", level, isinstance(level, Real) and 0 < level < 1, "between 0 and 1")
        reading = self._read(X, doubts=True)
        eta, suspicion, n = reading.eta, reading.suspicion, len(self._errors)
        place = min(int(np.ceil(level * (n + 1))), n)
        deviations = ndtri((1 + level) / 2)
        # Beyond the largest error seen, normal tails are assumed.
        reach = self._errors[place - 1] * max(deviations / ndtri((1 + place / (n + 1)) / 2), 1)
        spreads = np.array([critic.spread for critic in self._critics])
        # An image just past the limit is more often an extreme one than a corrupt one.
        risk = np.where(
            reading.found.suspect, np.minimum(reading.found.outlyingness / SUSPECT / 2 - 0.5, 1) ** 2, 1
        )
        strange = (suspicion.suspect * suspicion.loudness * risk)[:, None] * spreads
        doubt = deviations * np.sqrt(reading.found.doubts + strange**2)
        centre = self._centres(eta)
        half = np.hypot(reach * self._spreads(eta), doubt * (centre if self._is_counts else 1))
        ends = np.stack(
            [np.maximum(centre - half, 0 if self._is_counts else -np.inf), centre + half], axis=-1
        )
        return self._shaped(ends)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _task(self) -> Task:
        checks.require_choice("loss", self.loss, (*LOSSES, "poisson", "quantile"))
        checks.require(
            "quantile",
            self.quantile,
            isinstance(self.quantile, Real) and 0 < self.quantile < 1,
            "between 0 and 1",
        )
        if self.loss == "quantile":
            return QuantileRegression(Quantile(level=self.quantile), judges.pinball(self.quantile))
        checks.require("quantile", self.quantile, self.quantile == 0.5, "left out unless loss='quantile'")
        if self.loss == "poisson":
            return Task(Poisson(guard=4.0 if self.screen else np.inf), judges.counts)
        return Regression(LOSSES[self.loss](), judges.squared if self.loss == "squared" else judges.huber)

    def _mean(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 700)) if self._is_counts else eta

    def _centres(self, eta: Array) -> Array:
        """The middle of an interval. A quantile is not in the middle of its y."""
        return self._mean(eta) + [critic.bias * (self.loss == "quantile") for critic in self._critics]

    def _spreads(self, eta: Array) -> Array | float:
        return np.sqrt(self._mean(eta) + 0.25) if self._is_counts else 1.0

    def _shaped(self, values: Array) -> Array:
        return values if self.coef_.ndim > self.ignored_.ndim else values[:, 0]

    def _encode(self, y: Any) -> Array:
        y = checks.require_finite(as_numbers(y, "y"), "y")
        if y.size != len(y) * len(self._critics):
            raise ValueError(
                f"y has shape {y.shape}, but the model has {len(self._critics)} response(s). "
                "Give y as at fit."
            )
        return y.reshape(len(y), -1).T

    def _stand_in(self, eta: Array, y: Array, is_alone: bool) -> tuple[Any, Array]:
        return _Predicted(self._mean(eta)), y

    def _columns(self, eta: Array, Y: Array | None) -> dict[str, Array]:
        predictions = self._mean(eta).T
        parts = {
            "prediction": predictions,
            "residual": np.full_like(predictions, np.nan) if Y is None else Y - predictions,
        }
        suffixes = [f"_{index}" for index in range(len(predictions))] if len(predictions) > 1 else [""]
        return {name + suffix: row for name, rows in parts.items() for suffix, row in zip(suffixes, rows)}


class _Predicted(RegressorMixin, BaseEstimator):
    def __init__(self, values: Array) -> None:
        self.values = values

    def predict(self, _: Any) -> Array:
        return self.values


def _require_counts(Y: Array, numbers: Array) -> None:
    if (negative := (Y < 0).any(axis=0)).any():
        raise ValueError(
            f"y is negative in {name_rows(numbers[negative])}, but loss='poisson' is for counts. "
            "Use another loss."
        )
    if not Y.any(axis=1).all():
        raise ValueError("Every count in y is zero, so loss='poisson' has nothing to fit.")
