"""`TensorClassifier`: logistic regression on tensors that tunes itself."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight

from tensorhuber._arrays import Array, host
from tensorhuber._estimators import checks
from tensorhuber._estimators.self_tuning import SelfTuning
from tensorhuber._losses.likelihood import Logistic
from tensorhuber._selection import judges
from tensorhuber._selection.tasks import Classification

MOST_CLASSES = 100


class TensorClassifier(ClassifierMixin, SelfTuning):
    """Robust logistic regression on tensors that chooses its own structure, rank and penalty.

    With more than two classes, each is fitted against the rest, and the scores meet in a softmax
    that is calibrated on held-out samples. At a given `strength`, the softmax itself is fitted.

    Parameters
    ----------
    loss : {"auto", "logistic"}, default="auto"
        "auto" learns the share of wrong labels, and distrusts them. "logistic" believes every label.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's samples.
    structure, rank, penalty, strength, positive, unordered, mask, screen, cv, scoring
        As for `TensorRegressor`. The default folds spread each class evenly.
    fit_intercept, device, random_state, verbose
        As for `TensorRegressor`.

    Attributes
    ----------
    classes_ : array of shape (C,)
    coef_ : array of shape (I1, ..., ID), or (C, I1, ..., ID) for more than two classes
        With two classes, a positive score speaks for ``classes_[1]``.
    outliers_ : array of shape (N,)
        True where a training label is probably wrong. The other attributes are `TensorRegressor`'s.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 8, 8))
    >>> y = np.where(X[:, 2:5, 2:6].sum(axis=(1, 2)) > 0, "ill", "well")
    >>> TensorClassifier().fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.85
    True
    """

    def __init__(
        self,
        structure: str = "auto",
        *,
        rank: Any = None,
        loss: str = "auto",
        class_weight: Any = None,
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
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : Samples, or array of shape (N, I1, ..., ID)
        y : array of shape (N,), of any labels
        sample_weight : array of shape (N,), optional
            Relative weights. Weight 0 deletes a row.
        """
        checks.require_choice("loss", self.loss, ("auto", "logistic"))
        data = checks.training_data(self, X, y, sample_weight, "labels")
        classes, codes = np.unique(data.y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}. A classifier needs samples of at least two."
            )
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes)} classes, and the limit is {MOST_CLASSES}. "
                "For numbers, use TensorRegressor."
            )
        self.classes_ = classes
        data = replace(data, weights=data.weights * self._class_factors(data, codes)[codes])
        Y, task = (
            self._encode(data.y),
            Classification(Logistic(flips=0.02 * (self.loss == "auto")), judges.labels),
        )
        fitted, folds = self._fit(X, data, Y, task, is_stacked=len(classes) > 2)
        if len(classes) > 2 and not self.strength:
            eta = np.column_stack([folds.held_out(response.fitted) for response in fitted.responses])
            self._sharpen(_softmax_gain(eta, codes[folds.rows], data.weights[folds.rows]))
        self._review(fitted, Y, data.kept)
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the linear scores: (N,) log odds for two classes, and else (N, C)."""
        eta = self._read(X).eta
        return eta[:, 0] if len(self.classes_) == 2 else eta

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, as (N, C)."""
        return _chances(self._read(X).eta)

    def predict(self, X: Any) -> Array:
        """Return the most probable class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _class_factors(self, data: checks.Training, codes: Array) -> Array:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return 1 / np.bincount(codes, data.weights)
        is_valid = isinstance(self.class_weight, dict | None)
        checks.require("class_weight", self.class_weight, is_valid, "None, 'balanced' or a dict")
        factors = compute_class_weight(self.class_weight, classes=self.classes_, y=data.y)
        checks.require(
            "class_weight", self.class_weight, bool((factors > 0).all()), "positive for each class"
        )
        return factors

    def _sharpen(self, gain: float) -> None:
        for name in ("coef_", "pattern_", "covariate_coef_", "intercept_"):
            setattr(self, name, gain * getattr(self, name))
        for factors, core in zip(self.factors_, self.core_):
            for part in (factors or []) if core is None else [core]:
                part *= gain ** (1 / len(factors) if core is None else 1)

    def _encode(self, y: Any) -> Array:
        marks = np.asarray(host(y)).ravel() == self.classes_[:, None]
        if not marks.any(axis=0).all():
            raise ValueError(
                f"y has labels that are not among the model's classes, {self.classes_.tolist()}."
            )
        return marks[len(marks) == 2 :].astype(float)

    def _strata(self, y: Array) -> Array:
        return np.unique(y, return_inverse=True)[1].ravel()

    def _stand_in(self, eta: Array, y: Array, is_alone: bool) -> tuple[Any, Array]:
        classes = self.classes_ if is_alone else np.arange(2)
        return _Scored(eta, classes), classes[y.astype(int)]

    def _columns(self, eta: Array, Y: Array | None) -> dict[str, Array]:
        chances = _chances(eta)
        residual = (
            np.full(len(eta), np.nan)
            if Y is None
            else Y[0] - chances[:, 1]
            if len(Y) == 1
            else 1 - np.vecdot(Y.T, chances)
        )
        return {"prediction": self.classes_[chances.argmax(axis=1)], "residual": residual}


class _Scored(ClassifierMixin, BaseEstimator):
    def __init__(self, eta: Array, classes_: Array) -> None:
        self.eta, self.classes_ = eta, classes_

    def decision_function(self, _: Any) -> Array:
        return self.eta

    def predict_proba(self, _: Any) -> Array:
        return _chances(self.eta[:, None])

    def predict(self, _: Any) -> Array:
        return self.classes_[(self.eta > 0).astype(int)]


def _chances(eta: Array) -> Array:
    return softmax(np.column_stack([np.zeros(len(eta)), eta]) if eta.shape[1] == 1 else eta, axis=1)


def _softmax_gain(eta: Array, codes: Array, weights: Array) -> float:
    gains = 2 ** np.arange(-2, 1.1, 0.25)
    fits = [
        weights / weights.mean() @ np.log(0.002 + softmax(gain * eta, axis=1)[np.arange(len(eta)), codes])
        for gain in gains
    ]
    return float(gains[np.argmax(fits)])
