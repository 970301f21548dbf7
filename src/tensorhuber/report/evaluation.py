"""Cross-validation of a model beside two baselines, and the verdict on whether the images help."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.base import clone, is_classifier
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.classifier import TensorClassifier
from tensorhuber._estimators.regressor import TensorRegressor
from tensorhuber.report.splits import Split

N_RESAMPLES = 2000
# Shares of the baseline's error: a gain below the first is no help, and below the second not of note.
TRIVIAL, SMALL = 0.005, 0.05


@dataclass(frozen=True, eq=False)
class Evaluation:
    """For the "model", "covariates" and "ridge": held-out `predictions` or probabilities, and `scores`.

    `gain` is the model's gain on the covariates in `measure`, with its 95% interval. `diagnosis` has what
    each fold's model made of the samples that it held out, unless it is the paper's estimator.
    """

    split: Split
    response: str
    predictions: dict[str, Array]
    scores: dict[str, dict[str, float]]
    measure: str
    gain: tuple[float, float, float]
    verdict: str
    confusion: list[list[int]] | None
    diagnosis: pd.DataFrame | None = None


def evaluate(
    model: Any, samples: Samples, y: Array, responses: list[str], split: Split, done: Callable[[], Any]
) -> list[Evaluation]:
    """One for each response. Every fold repeats all tuning. `done` is called after each."""
    classes = np.unique(y) if is_classifier(model) else None
    samples = samples.grouped(split.units)
    blank = Samples(np.zeros((len(y), 1)), samples.covariates, split.units)
    covariates, ridge = _baselines(model, len(samples.shape) - 1)
    entrants = {"model": (model, samples), "covariates": (covariates, blank), "ridge": (ridge, samples)}
    predictions = {
        name: np.zeros(y.shape if classes is None else (len(y), len(classes))) for name in entrants
    }
    tables = []
    for test in split.tests:
        train = np.delete(np.arange(len(y)), test)
        for name, (estimator, data) in entrants.items():
            # One group cannot be split again.
            data = data if split.units is None or np.ptp(split.units[train]) else data.grouped(None)
            # The table of samples says what was repaired, so no fold need warn of it.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                fitted = clone(estimator).fit(data[train], y[train])
                if classes is None:
                    predictions[name][test] = fitted.predict(data[test])
                else:
                    known = np.ix_(test, classes.searchsorted(fitted.classes_))
                    predictions[name][known] = fitted.predict_proba(data[test])
            if name == "model" and hasattr(fitted, "diagnose"):
                tables.append(_diagnosis(fitted, data, y, test))
        done()

    level = model.quantile if getattr(model, "loss", "") == "quantile" else None
    columns: list[Any] = [...] if y.ndim == 1 else [np.s_[:, k] for k in range(len(responses))]
    evaluations = [
        _judged(
            split,
            response,
            y[column],
            {name: values[column] for name, values in predictions.items()},
            classes,
            level,
        )
        for response, column in zip(responses, columns)
    ]
    diagnosis = pd.concat(tables).sort_index() if tables else None
    return [replace(evaluation, diagnosis=diagnosis) for evaluation in evaluations]


def _diagnosis(model: Any, samples: Samples, y: Array, rows: Array) -> pd.DataFrame:
    """A class that the fold never saw cannot fit."""
    known = np.isin(y[rows], model.classes_) if is_classifier(model) else np.ones(len(rows), bool)
    table = model.diagnose(
        samples[rows], y[rows] if known.all() else np.where(known, y[rows], model.classes_[0])
    )
    table.loc[~known, ["weight", "verdict"]] = 0.0, "outlier"
    return table.set_axis(rows)


def _judged(
    split: Split,
    response: str,
    y: Array,
    predictions: dict[str, Array],
    classes: Array | None,
    level: float | None,
) -> Evaluation:
    measure = "Brier score" if classes is not None else "pinball loss" if level else "MAE"
    losses = {name: _losses(y, values, classes, level) for name, values in predictions.items()}
    scores = {
        name: _scores(y, values, classes) | {measure: float(losses[name].mean())}
        for name, values in predictions.items()
    }
    model_loss, base_loss = losses["model"], losses["covariates"]
    gain = _gain(base_loss - model_loss, split.units)
    typical = np.minimum(base_loss, 5 * np.quantile(base_loss, 0.8)).mean()
    verdict = (
        "help"
        if gain[1] > TRIVIAL * typical
        else "add nothing"
        if gain[2] <= SMALL * typical
        else "cannot tell"
    )
    confusion = (
        None
        if classes is None
        else confusion_matrix(y, classes[predictions["model"].argmax(axis=1)]).tolist()
    )
    return Evaluation(split, response, predictions, scores, measure, gain, verdict, confusion)


def _baselines(model: Any, order: int) -> tuple[Any, Any]:
    """The covariates under the model's own loss, and plain ridge on the flattened images."""
    settings = model.get_params()
    flat = {
        "unordered": tuple(range(order)),
        "screen": False,
        "mask": settings.get("mask"),
        "device": model.device,
    }
    if is_classifier(model):
        weights = {"class_weight": model.class_weight}
        return TensorClassifier("smooth", loss=model.loss, **weights), TensorClassifier(
            "smooth", loss="logistic", **weights, **flat
        )
    own = {"loss": model.loss, "quantile": settings.get("quantile", 0.5)}
    return TensorRegressor("smooth", **own), TensorRegressor(
        "smooth", **(own if model.loss in ("poisson", "quantile") else {"loss": "squared"}), **flat
    )


def _losses(y: Array, predicted: Array, classes: Array | None, level: float | None) -> Array:
    if classes is not None:
        return ((y[:, None] == classes) - predicted) ** 2 @ np.full(len(classes), 0.5)
    residuals = y - predicted
    return np.maximum(level * residuals, (level - 1) * residuals) if level else np.abs(residuals)


def _scores(y: Array, predicted: Array, classes: Array | None) -> dict[str, float]:
    if classes is None:
        errors = np.abs(y - predicted)
        return {
            "MAE": float(errors.mean()),
            "median error": float(np.median(errors)),
            "RMSE": float(np.sqrt((errors**2).mean())),
        }
    auc = np.mean([roc_auc_score(y == label, chances) for label, chances in zip(classes, predicted.T)])
    return {
        "AUC": float(auc),
        "balanced accuracy": float(balanced_accuracy_score(y, classes[predicted.argmax(axis=1)])),
    }


def _gain(gains: Array, units: Array | None) -> tuple[float, float, float]:
    """A paired bootstrap over units. Student's factor widens it where they are few."""
    units = np.arange(len(gains)) if units is None else units
    sums, sizes, rng = np.bincount(units, gains), np.bincount(units), np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(N_RESAMPLES))
    spread = np.std([sums[draw].sum() / sizes[draw].sum() for draw in draws]) * np.sqrt(
        len(sums) / (len(sums) - 1)
    )
    half = stdtrit(len(sums) - 1, 0.975) * spread
    return float(gains.mean()), float(gains.mean() - half), float(gains.mean() + half)
