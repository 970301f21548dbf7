"""`KruskalRegressor`: the paper's KTR-Hub and KTR-LS."""

import warnings
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tensorhuber._arrays import Array, typical_size, weighted_median
from tensorhuber._data.device import find_device
from tensorhuber._data.passes import exact_scores
from tensorhuber._data.store import Store
from tensorhuber._estimators import checks
from tensorhuber._estimators.information import Information
from tensorhuber._estimators.low_rank import LowRankMixin
from tensorhuber._estimators.progress import showing_progress
from tensorhuber._estimators.spectra import preprocessed
from tensorhuber._losses.huber import HuberCriterion
from tensorhuber._solvers import alternating, starts
from tensorhuber._solvers.pattern import pattern
from tensorhuber._solvers.problem import Problem, Solution
from tensorhuber._structures.covariates import Covariates
from tensorhuber._structures.cp import CP
from tensorhuber._threads import own_threads

# Below this many cells in all, float32 saves no time worth having.
SINGLE_PRECISION_CELLS = 2**19
BROKEN_SCALE = 1.25


class KruskalRegressor(RegressorMixin, LowRankMixin, BaseEstimator):
    """Robust regression on tensors with a coefficient of given CP rank (Ollila & Kim, 2022).

    Fits ``y = intercept + Z @ β + <B, X> + error`` by minimising, with no penalty,
    ``σ Σ ρ_c(r_i/σ) + α (N − K) σ`` over the coefficients and the scale σ. Here
    ``K = 1 + I0 + rank · Σ I_d``, and I0 counts the independent covariates, the intercept included.
    N must exceed K.

    Parameters
    ----------
    rank : int, default=1
        The number of outer products in B.
    loss : {"huber", "squared"}, default="huber"
        KTR-Hub or KTR-LS.
    c : float, default=0.732
        Residuals beyond ``c · σ`` count linearly.
    solver : {"newton", "alternating"}, default="newton"
        Damped Gauss-Newton on all factors together, or the paper's Algorithm 1.
    n_init : int, optional
        The number of starts. By default "newton" adds starts where it sees signs of local minima,
        and "alternating" takes 10.
    tol : float, optional
        "newton" stops when fitted values move by less than this times σ (default 0.015).
        "alternating" stops when the criterion changes by less than this share (default 5e-4).
    max_iter : int, default=500
        The most iterations, or sweeps over the modes, of one start.
    preprocess : str or list of str, optional
        As for `TensorRegressor`.
    fit_intercept : bool, default=True
    device : {None, "cpu", "cuda"} or torch.device, default=None
        Where the passes over X run. None is where X lies.
    random_state : int, generator or None, default=0
        Seeds the random starts.
    verbose : bool, default=False
        Report each start on standard error.

    Attributes
    ----------
    coef_ : array of shape (I1, ..., ID)
        B. It is zero in cells that were NaN in every sample.
    pattern_ : array of shape (I1, ..., ID)
        Each cell's covariance with ``<B, X>`` once covariates are removed.
    factors_ : list of arrays of shape (I_d, rank)
        B's components, largest first, with equally long vectors. In every mode but the last, a
        vector's largest entry is positive. A matrix's components are its singular vectors.
    covariate_coef_ : array of shape (I0,)
    coef_std_, covariate_coef_std_ : arrays
        Their standard errors.
    intercept_ : float
    scale_ : float
        σ.
    criterion_ : float
        The minimum reached: the criterion above, or the residual sum of squares for KTR-LS.
    n_iter_ : int
        The iterations of the best start, at the full rank.

    Examples
    --------
    >>> from tensorhuber import Samples, datasets
    >>> X, Z, y = datasets.simulate(datasets.cross(), 500, "contaminated", seed=0)
    >>> model = KruskalRegressor(rank=2).fit(Samples(X, covariates=Z), y)
    >>> model.coef_.shape, model.covariate_coef_.round().tolist()
    ((64, 64), [1.0, 1.0, 1.0, 1.0, 1.0])
    """

    def __init__(
        self,
        rank: int = 1,
        *,
        loss: str = "huber",
        c: float = 0.732,
        solver: str = "newton",
        n_init: int | None = None,
        tol: float | None = None,
        max_iter: int = 500,
        preprocess: Any = None,
        fit_intercept: bool = True,
        device: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.rank = rank
        self.loss = loss
        self.c = c
        self.solver = solver
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.preprocess = preprocess
        self.fit_intercept = fit_intercept
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : Samples, or array of shape (N, I1, ..., ID)
        y : array of shape (N,)
        sample_weight : array of shape (N,), optional
            Frequencies: weight 2 repeats a row, weight 0 deletes it, and N is their sum.
        groups : array of shape (N,), optional
            Not used, for nothing is tuned. It lets one pipeline serve every estimator.
        """
        self._check_settings()
        data = checks.training_data(self, X, y, sample_weight, groups)
        nuisance = np.hstack([data.Z, data.confounds])
        linear = Covariates.of(nuisance, data.weights, self.fit_intercept)
        n_parameters = self._count_parameters(data, linear.basis.shape[1])
        c = self.c if self.loss == "huber" else np.inf
        level = weighted_median(data.y, data.weights) if linear.has_constant else 0.0
        unit = _response_unit(data.y - level, data.weights, robust=self.loss == "huber")
        device = find_device(self.device, data.samples)
        with (
            own_threads(),
            showing_progress(self.verbose),
            preprocessed(self, data.samples) as (step, samples),
        ):
            store = Store(samples, data.weights, self._precision(data), linear.has_constant, device)
            criterion = HuberCriterion((data.y - level) / (unit or 1), data.weights, c, n_parameters)
            problem = Problem(store, linear.basis, criterion, self.rank)
            solution = self._solve(problem)
            information = Information.of(problem, solution, linear, unit)
            form = solution.form.scaled(unit / store.unit).canonical()
            coef = np.where(store.ignored, 0, form.dense())
            image = exact_scores(samples, coef, store.ignored)
            effect = pattern(store, image / (unit or 1), nuisance, data.weights) * unit

        checks.remember_inputs(self, X, data)
        self._preprocessing = step
        self.coef_, self.ignored_ = coef.reshape(store.shape), store.ignored.reshape(store.shape)
        self.pattern_ = effect.reshape(store.shape)
        padded = form.joined(CP.zeros(store.shape, self.rank - form.rank))
        self.factors_ = [factor.T.copy() for factor in padded.factors]
        self.intercept_, slopes = linear.in_user_units(solution.beta * unit, level - coef @ store.centre)
        self.covariate_coef_ = slopes[: data.Z.shape[1]]
        self.n_iter_, self._information = solution.n_iter, information
        self._measure(
            HuberCriterion(data.y, data.weights, c, n_parameters), image + nuisance @ slopes + self.intercept_
        )
        # A sound fit has a scale below the spread of y, or near it if there is no signal.
        if self.loss == "huber" and self.scale_ > BROKEN_SCALE * unit > 0:
            warnings.warn(
                f"Gross outliers in y have broken the fit down: its scale is {self.scale_ / unit:.3g} times "
                "the robust deviation of y. Correct or drop them, lower the rank, or use TensorRegressor.",
                stacklevel=2,
            )
        if not solution.converged:
            warnings.warn(
                f"KruskalRegressor did not converge in max_iter={self.max_iter} iterations. "
                "Raise max_iter or tol, or lower the rank.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Return ``<coef_, X> + Z @ covariate_coef_ + intercept_`` for each sample."""
        samples, Z = checks.new_data(self, X)
        with own_threads(), samples.opened(many=False) as samples:
            return exact_scores(
                samples.transformed(self._preprocessing), self.coef_, self.ignored_
            ) + self._linear_part(Z)

    @property
    def coef_std_(self) -> Array:
        """The standard error of each cell of `coef_`, if the rank is right."""
        return np.where(self.ignored_, 0, self._information.coef_std())

    @property
    def covariate_coef_std_(self) -> Array:
        """The standard errors of `covariate_coef_`."""
        return self._information.linear_std()[1 : 1 + len(self.covariate_coef_)]

    def summary(self) -> str:
        """Return a table of the fit and its covariates, with standard errors and 95% intervals, to print."""
        check_is_fitted(self, "coef_")
        names = self.covariate_names_ or [f"z{index}" for index in range(len(self.covariate_coef_))]
        values, errors = (
            np.append(self.intercept_, self.covariate_coef_),
            self._information.linear_std()[: 1 + len(names)],
        )
        columns = {
            "estimate": values,
            "std. error": errors,
            "2.5%": values - 1.96 * errors,
            "97.5%": values + 1.96 * errors,
        }
        table = pd.DataFrame(columns, ["intercept", *names])[int(not self.fit_intercept) :]
        clear = np.abs(self.coef_) > 1.96 * self.coef_std_
        return _Printed(
            f"{'KTR-Hub' if self.loss == 'huber' else 'KTR-LS'} at rank {self.rank}, "
            f"N = {self._information.total:g}: "
            f"scale {self.scale_:.4g}, criterion {self.criterion_:.6g}\n\n"
            + (f"{table.to_string(float_format='{:.4g}'.format)}\n\n" if len(table) else "")
            + f"{clear.sum()} of {clear.size} cells have a 95% interval without zero. By chance 5% would."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _linear_part(self, Z: Array) -> Array:
        return np.vecdot(np.ascontiguousarray(Z), self.covariate_coef_) + self.intercept_

    def _check_settings(self) -> None:
        checks.require_count("rank", self.rank)
        checks.require_choice("loss", self.loss, ("huber", "squared"))
        checks.require_positive("c", self.c)
        checks.require_choice("solver", self.solver, ("newton", "alternating"))
        checks.require_count("n_init", self.n_init, optional=True)
        checks.require_positive("tol", self.tol, optional=True)
        checks.require_count("max_iter", self.max_iter)
        checks.require_choice("fit_intercept", self.fit_intercept, (True, False))

    def _count_parameters(self, data: checks.Training, n_linear: int) -> int:
        """K. Refuses a model that has as many parameters as there are samples."""
        per_rank, total = sum(data.samples.shape[1:]), data.weights.sum()
        count = 1 + n_linear + int(self.rank) * per_rank
        if count < total * (1 - 1e-12):
            return count
        largest = int(np.ceil((total - 1 - n_linear) / per_rank)) - 1
        remedy = f"The largest rank that fits is {largest}."
        if largest < 1:
            remedy = f"No rank fits: rank 1 needs {2 + n_linear + per_rank} samples."
        if len(data.kept) > count:
            remedy += (
                f" Weights count as frequencies, so N is their sum and not the {len(data.kept)} rows:"
                " if they are relative, scale them to a mean of 1."
            )
        raise ValueError(
            f"Rank {self.rank} has K = {count} parameters, but there are only N = {total:g} sample(s), "
            f"and the criterion needs K < N. {remedy}"
        )

    def _precision(self, data: checks.Training) -> type:
        shape = data.samples.shape
        is_large = prod(shape) >= SINGLE_PRECISION_CELLS and len(shape) > 2
        return np.float32 if is_large and self.solver == "newton" else np.float64

    def _solve(self, problem: Problem) -> Solution:
        rng = checks.generator(self.random_state)
        if self.solver == "alternating":
            return alternating.solve(problem, self.n_init or 10, self.tol or 5e-4, self.max_iter, rng)
        return starts.solve(problem, self.n_init, self.tol or starts.SEARCH_TOL, self.max_iter, rng)

    def _measure(self, criterion: HuberCriterion, fitted: Array) -> None:
        """Set the scale and the criterion from the very values that `predict` gives."""
        residuals = criterion.y - fitted
        self.scale_ = criterion.best_scale(residuals)
        if self.loss == "squared":
            self.criterion_ = float(criterion.weights @ residuals**2)
        elif self.scale_:
            self.criterion_ = criterion.value(criterion.at_scale(fitted, self.scale_))
        else:
            self.criterion_ = float(self.c * criterion.weights @ np.abs(residuals))


class _Printed(str):
    """Text that a prompt or a notebook shows as it is."""

    __repr__ = str.__str__


def _response_unit(centred: Array, weights: Array, robust: bool) -> float:
    return typical_size(centred, weights) if robust else float(np.abs(centred).max())
