"""`TensorRegressor`: the estimator that tunes itself."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags

from tensorhuber._arrays import Array, typical_size
from tensorhuber._data.samples import as_numbers, name_rows
from tensorhuber._estimators import checks
from tensorhuber._estimators.self_tuning import SelfTuning
from tensorhuber._estimators.verdicts import Reading
from tensorhuber._losses.counts import Poisson
from tensorhuber._losses.quantile import Quantile
from tensorhuber._losses.residual import Huber, Mixture, Squared, Student
from tensorhuber._screening.domain import CUTOFF
from tensorhuber._selection.residuals import ResidualModel, inlier_deviation
from tensorhuber._selection.tasks import AutoRegression, LeastSquares, QuantileRegression, Regression, Task

# The error of a sound but extreme prediction grows with it, by about this share.
EXTRAPOLATION = 0.05
TASKS = {
    "auto": AutoRegression(Mixture()),
    "huber": Regression(Huber()),
    "student": Regression(Student()),
    "squared": LeastSquares(Squared(), cleans=False),
}


class TensorRegressor(RegressorMixin, SelfTuning):
    """Robust regression on tensors that chooses its own structure, rank and penalty.

    Fits ``y = intercept + Z @ β + <B, X> + error``. It fills missing cells, replaces corrupt ones,
    and gives little weight to samples whose image or y is wrong.

    Parameters
    ----------
    structure : {"auto", "cp", "tucker", "smooth", "sharp"}, default="auto"
        The form of B: low rank, smooth, or regions with edges. "auto" blends "cp", "smooth" and
        "sharp" by held-out loss. `rank`, `penalty` and `positive` confine it to low rank.
    nonlinear : bool, default=False
        Add a smooth function of up to 64 projections of X and of the covariates, where it predicts
        better. `coef_` and `pattern_` stay those of the linear fit.
    preprocess : str or list of str, optional
        Steps along the spectral mode, in order, such as "snv,d1": "snv" (standard normal variate), "msc"
        (multiplicative scatter correction), and "d1" and "d2" (Savitzky-Golay derivatives). The maps then
        refer to the preprocessed X.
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
    mask : array of shape (I1, ..., ID), path or image of nibabel, optional
        True in the cells to use. A volume is resampled onto the grid of the images.
    screen : bool, default=True
        Look for corrupt cells and samples. Missing cells are filled either way.
    cv : int, splitter or (train, test) pairs, optional
        The inner folds. By default shuffled ones, which keep groups and near copies whole.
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
    importance_ : array like `coef_`
        How far the whole model's η moves, as a root mean square, when a cell moves by its usual deviation.
    covariate_coef_ : array of shape (I0,)
    intercept_ : float
    scale_ : float
        The standard deviation of the held-out errors, without the outliers.
    blend_ : dict
        Each structure's weight, and with ``nonlinear=True`` that of the "nonlinear" part.
    selection_ : DataFrame
        What was tried, with its held-out score (higher is better).
    rank_, factors_, core_
        `coef_` in factors: exactly for "cp" and "tucker", and to 5% of its norm for "auto". None otherwise.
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
        nonlinear: bool = False,
        preprocess: Any = None,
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
            structure, nonlinear, preprocess, rank, loss, penalty, strength, positive, unordered, mask,
            screen, cv, scoring, fit_intercept, device, random_state, verbose,
        )  # fmt: skip
        self.quantile = quantile

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : Samples, or array of shape (N, I1, ..., ID)
        y : array of shape (N,) or (N, q)
        sample_weight : array of shape (N,), optional
            Relative weights. Weight 0 deletes a row.
        groups : array of shape (N,), optional
            As in `Samples`, for pipelines and metadata routing.
        """
        task = self._task()
        data = checks.training_data(self, X, y, sample_weight, groups, "several")
        Y = data.y.reshape(len(data.y), -1).T
        if self.loss == "poisson":
            _require_counts(Y, np.flatnonzero(data.kept))
        self._is_counts = self.loss == "poisson"
        self._fit(X, data, list(Y), task, is_stacked=data.y.ndim == 2)
        return self

    def predict(self, X: Any) -> Array:
        """Return ``<coef_, X> + Z @ covariate_coef_ + intercept_``, after repairing any damage in X.

        With ``nonlinear=True`` the curved part is blended in.
        It warns once if it has repaired samples or met some out of domain.
        An image with no observed cell gets NaN.
        """
        reading = self._read(X)
        reading.warn()
        return self._shaped(self._expected(reading.eta))

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Return intervals that hold y with probability `level`, calibrated on held-out errors.

        Their width follows the prediction, and grows for a sample that is damaged or out of domain. Where
        damage cannot be told from signal, they hold both readings.

        Returns
        -------
        array of shape (N, 2), or (N, q, 2): the lower and the upper ends
        """
        checks.require("level", level, isinstance(level, Real) and 0 < level < 1, "between 0 and 1")
        return self._shaped(self._interval(self._read(X, variances=True), level))

    def _interval(self, reading: Reading, level: float) -> Array:
        found, eta, models = reading.found, reading.eta, self._residuals
        half = np.column_stack([model.half_width(column, level) for model, column in zip(models, eta.T)])
        # Out of domain, the error may be as large as the predictions are, and it grows with the distance.
        excess = np.maximum(
            reading.scale_ratio - 1, found.out_of_domain * (1 - CUTOFF / np.maximum(found.outlyingness, 1))
        )
        variances = found.variances + (excess[:, None] * [model.spread for model in models]) ** 2
        half = np.hypot(
            half * self._units(eta), ndtri((1 + level) / 2) * np.sqrt(variances) * self._slopes(eta)
        )
        readings = self._expected(np.array([eta, eta + found.other_scores - found.scores])) + [
            model.bias for model in models
        ]
        lower, upper = readings.min(axis=0) - half, readings.max(axis=0) + half
        return np.stack([np.maximum(lower, 0 if self._is_counts else -np.inf), upper], axis=-1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _task(self) -> Task:
        checks.require_choice("loss", self.loss, (*TASKS, "poisson", "quantile"))
        checks.require(
            "quantile",
            self.quantile,
            isinstance(self.quantile, Real) and 0 < self.quantile < 1,
            "between 0 and 1",
        )
        if self.loss == "quantile":
            return QuantileRegression(Quantile(level=self.quantile), level=self.quantile)
        checks.require("quantile", self.quantile, self.quantile == 0.5, "left out unless loss='quantile'")
        if self.loss == "poisson":
            return Task(Poisson(guard=4.0 if self.screen else np.inf), cleans=bool(self.screen))
        return TASKS[self.loss]

    def _expected(self, eta: Array) -> Array:
        return np.exp(np.minimum(eta, 300)) if self._is_counts else eta

    def _slopes(self, eta: Array) -> Array | float:
        return self._expected(eta) if self._is_counts else 1.0

    def _units(self, eta: Array) -> Array | float:
        """Those of the residual model: a count's residual is Pearson's."""
        return np.sqrt(self._expected(eta) + 0.25) if self._is_counts else 1.0

    def _learn_errors(self, eta: Array, Y: Array, weights: Array, groups: Array | None) -> None:
        residuals = ((Y.T - self._expected(eta)) / self._units(eta)).T
        spreads = [typical_size(column - np.median(column), weights) for column in eta.T]
        self._residuals = [
            ResidualModel.of(*parts, self.loss != "quantile", groups)
            for parts in zip(residuals, eta.T, spreads)
        ]
        scales = [
            inlier_deviation(row - model.bias, weights) for row, model in zip(residuals, self._residuals)
        ]
        self.scale_ = self._shaped(np.array([scales]))[0]

    def _excess(self, reading: Reading, Y: Array) -> Array:
        eta, units = reading.eta, self._units(reading.eta)
        variances = reading.found.variances + reading.stands_out[:, None] * np.square(
            EXTRAPOLATION * (eta - [np.median(model.knots) for model in self._residuals])
        )
        residuals, variances = (
            (Y.T - self._expected(eta)) / units,
            variances * (self._slopes(eta) / units) ** 2,
        )
        return np.column_stack(
            [model.excess(*parts) for model, *parts in zip(self._residuals, residuals.T, eta.T, variances.T)]
        )

    def _shaped(self, values: Array) -> Array:
        return values if self.coef_.ndim > self.ignored_.ndim else values[:, 0]

    def _encode(self, y: Any) -> Array:
        y = checks.require_finite(as_numbers(y, "y"), "y")
        if y.size != len(y) * len(self._residuals):
            raise ValueError(
                f"y has shape {y.shape}, but the model has {len(self._residuals)} response(s). "
                "Give y as at fit."
            )
        return y.reshape(len(y), -1).T

    def _stand_in(self, eta: Array, y: Array) -> tuple[Any, Array]:
        return _Predicted(self._expected(eta)), y

    def _columns(self, eta: Array, Y: Array | None) -> dict[str, Array]:
        predictions = self._expected(eta).T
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
