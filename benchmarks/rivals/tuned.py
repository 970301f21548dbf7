"""Five rivals as a careful user would run them: holes mean-filled, X scaled, and tuned on inner folds.

Each takes training X, Y as (N, columns), the inner splits and new X, and predicts Y.
Classes come as indicators.
"""

import warnings
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import KernelCenterer


def filled(X: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The training samples and then the new ones."""
    both = np.ma.masked_invalid(np.concatenate([X, new]))
    return np.where(both.mask, both[: len(X)].mean(axis=0).filled(0), both.data)


def scaled(both: np.ndarray, n: int, by_cell: bool = False) -> np.ndarray:
    """Flattened, centred and scaled by the first `n` rows."""
    flat = both.reshape(len(both), -1)
    deviations = flat[:n].std(axis=0)
    deviations = deviations if by_cell else deviations.mean()
    return (flat - flat[:n].mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def _best(views: Iterable[np.ndarray], path: Callable, Y: np.ndarray, splits: list) -> np.ndarray:
    """`path` gives the predictions at each of its settings. The least inner error wins."""
    lowest, chosen = np.inf, None
    for view in views:
        errors = sum(
            np.square(path(view, Y, train, test) - Y[test]).sum(axis=(1, 2)) for train, test in splits
        )
        if np.nanmin(errors) < lowest:
            lowest, chosen = np.nanmin(errors), (view, np.nanargmin(errors))
    view, setting = chosen
    return path(view, Y, *np.split(np.arange(len(view)), [len(Y)]))[setting]


def _kernel_ridge(kernel: np.ndarray, Y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    centring, level = KernelCenterer().fit(kernel[train][:, train]), Y[train].mean(axis=0)
    values, vectors = np.linalg.eigh(centring.transform(kernel[train][:, train]))
    shrunk = 1 / (values.clip(0) + np.logspace(-7, 3, 31)[:, None] * values.clip(0).mean())
    return (
        centring.transform(kernel[test][:, train])
        @ vectors
        @ (shrunk[..., None] * (vectors.T @ (Y[train] - level)))
        + level
    )


def _components(flat: np.ndarray, Y: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        model = PLSRegression(min(25, int(0.6 * len(Y)), flat.shape[1]), scale=False, max_iter=20).fit(
            flat[train], Y[train]
        )
    steps = model.transform(flat[test]).T[:, :, None] * model.y_loadings_.T[:, None]
    return steps.cumsum(axis=0) + Y[train].mean(axis=0)


def _narrowed(flat: np.ndarray) -> np.ndarray:
    """The same distances between rows in no more columns than rows, which PLS cannot tell apart."""
    return np.linalg.qr(flat.T, "r").T if flat.shape[1] > len(flat) else flat


def ridge(X, Y, splits, new) -> np.ndarray:
    views = (scaled(filled(X, new), len(X), by_cell) for by_cell in (False, True))
    return _best((view @ view.T for view in views), _kernel_ridge, Y, splits)


def pls(X, Y, splits, new) -> np.ndarray:
    return _best([_narrowed(scaled(filled(X, new), len(X)))], _components, Y, splits)


def pls_preprocessed(X, Y, splits, new) -> np.ndarray:
    """It may also standardise each cell, or use SNV and Savitzky-Golay derivatives along the longest mode."""
    both = np.moveaxis(filled(X, new), 1 + np.argmax(X.shape[1:]), -1)
    spectra = [both, (both - both.mean(axis=-1, keepdims=True)) / (both.std(axis=-1, keepdims=True) + 1e-12)]
    if (length := both.shape[-1]) >= 20:
        window = min(length // 4 | 1, 15)
        spectra += [savgol_filter(part, window, 2, deriv=order) for part, order in product(spectra, (1, 2))]
    views = [scaled(both, len(X), by_cell=True), *(scaled(part, len(X)) for part in spectra)]
    return _best(map(_narrowed, views), _components, Y, splits)


def rbf(X, Y, splits, new) -> np.ndarray:
    squares = [
        euclidean_distances(scaled(filled(X, new), len(X), by_cell), squared=True)
        for by_cell in (False, True)
    ]
    kernels = (
        np.exp(-gamma * part / np.median(part)) for part, gamma in product(squares, (0.01, 0.1, 0.5, 2))
    )
    return _best(kernels, _kernel_ridge, Y, splits)


def trees(X, Y, splits, new) -> np.ndarray:
    train, test = np.split(filled(X, new).reshape(len(X) + len(new), -1), [len(X)])
    tried = 1 + int(min(train.shape[1] / 3, 3 * np.sqrt(train.shape[1])))
    return (
        ExtraTreesRegressor(150, max_features=tried, random_state=0)
        .fit(train, Y.squeeze())
        .predict(test)
        .reshape(len(new), -1)
    )


RIVALS = {"PLS": pls, "PLS, preprocessed": pls_preprocessed, "RBF": rbf, "Extra trees": trees}
