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
from tensorhuber._estimators.verdicts import Reading
from tensorhuber._losses.labels import NOISE_SHARES, Logistic, Multinomial, class_frequencies
from tensorhuber._selection.tasks import Classification

MOST_CLASSES = 100
# A label is an outlier if the image makes it this many times less likely than it is overall.
UNLIKELY = 5


class TensorClassifier(ClassifierMixin, SelfTuning):
    """Robust logistic regression on tensors that chooses its own structure, rank and penalty.

    More than two classes make one multinomial model, with one prior, strength and blend for all.
    Probabilities are calibrated on held-out samples, unless `strength` is given.

    Parameters
    ----------
    loss : {"auto", "logistic"}, default="auto"
        "auto" learns the share of wrong labels, and gives them little weight. "logistic" believes all.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's samples.
    structure, nonlinear, preprocess, rank, penalty, strength, positive, unordered, mask, screen, cv, scoring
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
        nonlinear: bool = False,
        preprocess: Any = None,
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
            structure, nonlinear, preprocess, rank, loss, penalty, strength, positive, unordered, mask,
            screen, cv, scoring, fit_intercept, device, random_state, verbose,
        )  # fmt: skip
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : Samples, or array of shape (N, I1, ..., ID)
        y : array of shape (N,), of any labels
        sample_weight : array of shape (N,), optional
            Relative weights. Weight 0 deletes a row.
        groups : array of shape (N,), optional
            As in `Samples`, for pipelines and metadata routing.
        """
        checks.require_choice("loss", self.loss, ("auto", "logistic"))
        data = checks.training_data(self, X, y, sample_weight, groups, "labels")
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
        Y, is_binary = self._encode(data.y), len(classes) == 2
        loss = (Logistic if is_binary else Multinomial)(
            noise=NOISE_SHARES[0] * (self.loss == "auto"), learns=self.loss == "auto"
        )
        self._fit(X, data, [Y[0] if is_binary else Y], Classification(loss), is_stacked=not is_binary)
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the scores: (N,) log odds for two classes, and else (N, C)."""
        reading = self._read(X)
        reading.warn()
        return reading.eta[:, 0] if len(self.classes_) == 2 else reading.eta

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, as (N, C)."""
        reading = self._read(X)
        reading.warn()
        return _chances(reading.eta)

    def predict(self, X: Any) -> Array:
        """Return the most probable class.

        It warns once if it has repaired samples or met some out of domain.
        An image with no observed cell gets NaN.
        """
        reading = self._read(X)
        reading.warn()
        return _most_probable(reading.eta, self.classes_)

    def _probabilities(self, eta: Array) -> Array:
        return _chances(eta)

    def _expected(self, eta: Array) -> Array:
        return _chances(eta)[:, -eta.shape[1] :]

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

    def _learn_errors(self, eta: Array, Y: Array, weights: Array, groups: Array | None) -> None:
        self._frequencies = class_frequencies(_indicators(Y), weights)[:, 0]
        self.scale_ = 1.0 if len(Y) == 1 else np.ones(len(Y))

    def _excess(self, reading: Reading, Y: Array) -> Array:
        labels = _indicators(Y).T
        chances = np.maximum(np.vecdot(labels, _chances(reading.eta)), 1e-300)
        return (np.log(chances) / np.log(labels @ self._frequencies / UNLIKELY))[:, None]

    def _encode(self, y: Any) -> Array:
        marks = np.asarray(host(y)).ravel() == self.classes_[:, None]
        if not marks.any(axis=0).all():
            raise ValueError(
                f"y has labels that are not among the model's classes, {self.classes_.tolist()}."
            )
        return marks[len(marks) == 2 :].astype(float)

    def _strata(self, y: Array) -> Array:
        return np.unique(y, return_inverse=True)[1].ravel()

    def _stand_in(self, eta: Array, y: Array) -> tuple[Any, Array]:
        return _Scored(np.atleast_2d(eta).T, self.classes_), self.classes_[
            _indicators(np.atleast_2d(y)).argmax(axis=0)
        ]

    def _columns(self, eta: Array, Y: Array | None) -> dict[str, Array]:
        chances = _chances(eta)
        residual = (
            np.full(len(eta), np.nan)
            if Y is None
            else Y[0] - chances[:, 1]
            if len(Y) == 1
            else 1 - np.vecdot(Y.T, chances)
        )
        return {"prediction": _most_probable(eta, self.classes_), "residual": residual}


class _Scored(ClassifierMixin, BaseEstimator):
    def __init__(self, eta: Array, classes_: Array) -> None:
        self.eta, self.classes_ = eta, classes_

    def decision_function(self, _: Any) -> Array:
        return self.eta[:, 0] if len(self.classes_) == 2 else self.eta

    def predict_proba(self, _: Any) -> Array:
        return _chances(self.eta)

    def predict(self, _: Any) -> Array:
        return _most_probable(self.eta, self.classes_)


def _chances(eta: Array) -> Array:
    return softmax(np.array([np.zeros(len(eta)), eta[:, 0]]).T if eta.shape[1] == 1 else eta, axis=1)


def _most_probable(eta: Array, classes: Array) -> Array:
    labels, is_empty = classes[_chances(eta).argmax(axis=1)], np.isnan(eta[:, 0])
    if is_empty.any():
        labels = labels.astype(float if labels.dtype.kind in "iuf" else object)
        labels[is_empty] = np.nan
    return labels


def _indicators(Y: Array) -> Array:
    """A row for each class, where two classes have only that of the second."""
    return np.vstack([1 - Y, Y]) if len(Y) == 1 else Y
