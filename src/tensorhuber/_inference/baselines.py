"""What a model must beat: the covariates alone, plain ridge, and partial least squares."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from tensorhuber._arrays import Array
from tensorhuber._data.passes import correlations, scores
from tensorhuber._data.samples import Samples
from tensorhuber._estimators import checks
from tensorhuber._estimators.classifier import TensorClassifier
from tensorhuber._estimators.regressor import TensorRegressor
from tensorhuber._inference.splits import Split
from tensorhuber._selection.design import Design
from tensorhuber._selection.folds import deal
from tensorhuber._solvers.batch import Projection
from tensorhuber._structures.nuisance import curves

MOST_COMPONENTS, INNER_FOLDS = 20, 3


def covariates_alone(model: Any, samples: Samples) -> tuple[Any, Samples]:
    """Under the model's own loss.

    Their curves stand in for the images, so that those cannot win by a curve.
    """
    Z = checks.covariates_of(samples)
    columns = np.column_stack([np.zeros(len(Z)), curves(Z)])
    groups = np.arange(len(Z)) if samples.groups is None else samples.groups
    return _flat(model, 1, model.loss), Samples(columns, Z, groups, confounds=samples.confounds)


def ridge(model: Any, samples: Samples) -> tuple[Any, Samples]:
    loss = (
        "logistic"
        if is_classifier(model)
        else model.loss
        if model.loss in ("poisson", "quantile")
        else "squared"
    )
    estimator = _flat(model, len(samples.shape) - 1, loss)
    return estimator.set_params(
        mask=getattr(model, "mask", None), device=model.device, preprocess=model.preprocess
    ), samples


def _flat(model: Any, order: int, loss: str) -> Any:
    settings: dict[str, Any] = {"loss": loss, "unordered": tuple(range(order)), "screen": False}
    if is_classifier(model):
        return TensorClassifier("smooth", class_weight=model.class_weight, **settings)
    return TensorRegressor("smooth", quantile=getattr(model, "quantile", 0.5), **settings)


def pls(design: Design, Y: Array, split: Split) -> Array:
    """Held-out predictions of the rows of Y, with the number of components chosen within each fold.

    It needs X only through products with XXᵀ (Rännar et al., 1994), so all folds share two passes a
    component.
    """
    store, n = design.store, Y.shape[1]
    training, testing = np.zeros((2, len(split.tests), 1 + INNER_FOLDS, n))
    for fold, (train, test) in enumerate(split.pairs):
        units = None if split.units is None or not np.ptp(split.units[train]) else split.units[train]
        codes = None if units is None else np.unique(units, return_inverse=True)[1]
        training[fold, :, train] = testing[fold, 0, test] = 1
        for place, rows in enumerate(deal(len(train), INNER_FOLDS, codes, None, np.random.default_rng(0)), 1):
            training[fold, place, train[rows]], testing[fold, place, train[rows]] = 0, 1
    masks = training.reshape(-1, n)
    fits = [Projection(design.basis, mask) for mask in masks]
    rest, errors, outer = np.array([fit.residuals(Y) for fit in fits]), [], []
    earlier: list[Array] = []
    for _ in range(min(MOST_COMPONENTS, int(masks.sum(axis=1).min()) // 2, store.width) or 1):
        seen = rest * masks[:, None]
        images = (
            seen @ design.kernel(design.plain)
            if design.pilot is design
            else scores(store, correlations(store, seen))
        )
        mixture = np.linalg.eigh(images @ seen.mT)[1][..., -1:].mT
        component = np.array([fit.residuals(row) for fit, row in zip(fits, (mixture @ images)[:, 0])])
        size = np.sqrt(np.vecdot(component * masks, component))
        for other in earlier:
            component -= np.vecdot(other * masks, component)[:, None] * other
        left = np.sqrt(np.vecdot(component * masks, component))
        earlier.append(component := component / np.where(left > 1e-6 * size, left, np.inf)[:, None])
        rest = rest - (seen @ component[..., None]) * component[:, None]
        by_fold = rest.reshape(*testing.shape[:2], *Y.shape) * testing[:, :, None]
        errors.append((by_fold[:, 1:] ** 2).sum(axis=(1, 2, 3)))
        outer.append(by_fold[:, 0].sum(axis=0))
    chosen = np.argmin(errors, axis=0)
    return Y - sum(outer[count] * testing[fold, 0] for fold, count in enumerate(chosen))
