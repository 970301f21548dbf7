"""Checks of what users pass to `fit` and `predict`."""

from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from tensorhuber._arrays import Array, host
from tensorhuber._data.samples import Samples, as_numbers, name_rows
from tensorhuber._formats.image import Geometry
from tensorhuber._structures.nuisance import curves


@dataclass(frozen=True)
class Training:
    """Checked training data, without the rows of weight zero. `kept` marks the rows that remain.

    `confounds` include their curves. They are centred, so that to leave them out is to take their mean.
    """

    samples: Samples
    Z: Array
    y: Array
    weights: Array
    kept: Array
    confounds: Array


def training_data(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, groups: Any, kind: str = "one"
) -> Training:
    """Check the arguments of `fit`. For each sample, y holds "one" number, "several", or "labels"."""
    samples = X if isinstance(X, Samples) else Samples(X)
    samples = samples if groups is None else samples.grouped(groups)
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    y = np.asarray(host(y)) if kind == "labels" else as_numbers(y, "y")
    if y.ndim == 0 or not (y.shape[1:] in ((), (1,)) or (kind == "several" and y.ndim == 2 and y.size)):
        raise ValueError(f"y should be a 1d array, but has shape {y.shape}. Give one value for each sample.")
    samples.check_length("y", len(y))
    y = y if kind == "several" else column_or_1d(y, warn=True)
    weights = _weights(samples, sample_weight)
    kept = weights > 0
    numbers = y if y.dtype.kind == "f" else np.where(pd.isna(y), np.nan, 0)
    require_finite(np.where(kept, numbers.T, 0).T, "y")
    if kind == "labels":
        check_classification_targets(y[kept])
    if not kept.all():
        samples, y, weights = samples[kept], y[kept], weights[kept]
    confounds = confounds_of(samples)
    confounds = np.hstack([confounds, curves(confounds)])
    return Training(
        samples, covariates_of(samples), y, weights, kept, confounds - weights @ confounds / weights.sum()
    )


def remember_inputs(estimator: BaseEstimator, X: Any, training: Training) -> None:
    """Note on `estimator` what `predict` must be given."""
    validate_data(estimator, X, skip_check_array=True)
    estimator.n_features_in_ = training.samples.shape[1]
    estimator.axes_, estimator.schema_ = training.samples.axes, training.samples.schema
    estimator._geometry = training.samples.geometry and asdict(training.samples.geometry)
    estimator.covariate_names_ = training.samples.covariate_names
    estimator._encoding = training.samples.encoding or (training.samples.schema or {}).get("encoding", {})


def new_data(estimator: BaseEstimator, X: Any) -> tuple[Samples, Array]:
    """Check the argument of `predict` against what `fit` saw. Returns the samples and covariates."""
    check_is_fitted(estimator, "coef_")
    name, shape = type(estimator).__name__, estimator.ignored_.shape
    samples = X if isinstance(X, Samples) else Samples(X)
    samples = samples.encoded(estimator._encoding)
    # A bare DataFrame keeps scikit-learn's own check of names.
    is_bare = isinstance(X, pd.DataFrame) and hasattr(estimator, "feature_names_in_")
    if len(shape) == 1 and len(samples.shape) == 2 and (is_bare or not (samples.axes and estimator.axes_)):
        validate_data(estimator, X, skip_check_array=True, reset=False)
    samples = samples.aligned(estimator.axes_) if estimator.axes_ else samples
    if samples.shape[1:] != shape:
        sizes = ", ".join(map(str, shape))
        remedy = "For a single sample, pass X[None]." if samples.shape == shape else "Give X in that layout."
        raise ValueError(f"X has shape {samples.shape}, but {name} was fitted on (N, {sizes}). {remedy}")
    if (
        samples.geometry
        and estimator._geometry
        and (part := samples.geometry.difference(Geometry(**estimator._geometry)))
    ):
        raise ValueError(f"X differs from the model in its {part}. Convert the images to the model's {part}.")
    Z, expected = covariates_of(samples), estimator.covariate_coef_.shape[-1]
    if Z.shape[1] != expected:
        raise ValueError(
            f"{name} was fitted with {expected} covariates, but got {Z.shape[1]}. "
            "Pass Samples(X, covariates=Z) with the same columns as at fit."
        )
    if samples.covariate_names and estimator.covariate_names_ not in ([], samples.covariate_names):
        raise ValueError(
            f"The covariates are {samples.covariate_names}, but {name} was fitted with "
            f"{estimator.covariate_names_}. Give the same columns in the same order."
        )
    return samples, Z


def require(name: str, value: Any, is_valid: bool, wanted: str) -> None:
    """Refuse a setting that is not valid."""
    if not is_valid:
        raise ValueError(f"{name}={value!r} is not valid: {name} must be {wanted}.")


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    is_valid = isinstance(value, str | bool | np.bool_ | None) and value in choices
    require(name, value, is_valid, "one of " + ", ".join(map(repr, choices)))


def require_count(name: str, value: Any, optional: bool = False) -> None:
    is_count = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1
    require(
        name, value, is_count or (optional and value is None), "a positive integer" + " or None" * optional
    )


def require_positive(name: str, value: Any, optional: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf
    require(
        name, value, is_number or (optional and value is None), "a positive number" + " or None" * optional
    )


def generator(random_state: Any) -> np.random.Generator:
    """A generator for any `random_state` that scikit-learn or NumPy would take."""
    if isinstance(random_state, np.random.RandomState) or random_state is None:
        return np.random.default_rng(check_random_state(random_state).randint(2**31))
    is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
    is_valid = is_seed or isinstance(random_state, np.random.Generator)
    require("random_state", random_state, is_valid, "a non-negative integer, a generator or None")
    return np.random.default_rng(random_state)


def group_codes(samples: Samples) -> Array | None:
    """The groups, numbered from zero."""
    if samples.groups is None:
        return None
    codes = pd.factorize(samples.groups)[0]
    if (codes < 0).any():
        raise ValueError(
            f"groups is missing in {name_rows(samples.row_numbers(codes < 0))}. Give every sample a group."
        )
    return codes


def confounds_of(samples: Samples) -> Array:
    if samples.confounds is None:
        return np.empty((len(samples), 0))
    return require_finite(samples.confounds, "confounds", samples)


def covariates_of(samples: Samples) -> Array:
    if samples.covariates is None:
        return np.empty((len(samples), 0))
    require_finite(samples.covariates, "covariates", samples)
    return samples.covariates


def _weights(samples: Samples, sample_weight: Any) -> Array:
    if sample_weight is None:
        return np.ones(len(samples))
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(len(samples), weights)
    if weights.ndim > 1:
        raise ValueError(f"sample_weight has shape {weights.shape}. Give one number for each sample.")
    samples.check_length("sample_weight", len(weights))
    require_finite(weights, "sample_weight")
    if (weights < 0).any():
        rows = name_rows(np.flatnonzero(weights < 0))
        raise ValueError(
            f"sample_weight is negative in {rows}. Weights count as frequencies: use 0 to drop a row."
        )
    if not weights.any():
        raise ValueError("Every sample weight is zero. Give at least some rows a positive weight.")
    return weights


def require_finite(values: Array, name: str, samples: Samples | None = None) -> Array:
    for test, what in ((np.isnan, "NaN"), (np.isinf, "infinity")):
        bad = np.asarray(test(values).any(axis=tuple(range(1, values.ndim))))
        if bad.any():
            rows = np.flatnonzero(bad) if samples is None else samples.row_numbers(bad)
            raise ValueError(f"Found {what} in {name}, in {name_rows(rows)}. Correct or drop those samples.")
    return values
