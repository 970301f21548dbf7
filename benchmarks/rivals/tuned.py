"""Rivals as a careful user would run them: holes mean-filled, X centred and scaled, and tuned.

Each takes training X, y and groups (or None) and new X, and returns predictions.
"""

import warnings
from collections.abc import Callable, Iterable

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from tensorly.regression import CP_PLSR, CPRegressor


def prepared(X: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = np.nansum(X, axis=0) / np.maximum((~np.isnan(X)).sum(axis=0), 1)
    X, new = np.nan_to_num(X - centre), np.nan_to_num(new - centre)
    return X / X.std(), new / X.std()


def flat(X: np.ndarray) -> np.ndarray:
    return X.reshape(len(X), -1)


def _inner(X: np.ndarray, groups: np.ndarray | None) -> list:
    return list(
        (KFold(4, shuffle=True, random_state=0) if groups is None else GroupKFold(4)).split(X, None, groups)
    )


def _tuned(predict: Callable, settings: Iterable, X, y, groups, new) -> np.ndarray:
    (X, new), level, unit = prepared(X, new), y.mean(), y.std()
    y, folds = (y - level) / unit, _inner(X, groups)

    def error(setting) -> float:
        return sum(np.abs(predict(setting, X[a], y[a], X[b]).ravel() - y[b]).sum() for a, b in folds)

    with warnings.catch_warnings(action="ignore"):
        return predict(min(settings, key=error), X, y, new).ravel() * unit + level


def ridge(X, y, groups, new) -> np.ndarray:
    X, new = map(flat, prepared(X, new))
    folds = None if groups is None else _inner(X, groups)
    return (
        RidgeCV(np.logspace(-6, 3, 28) * X.shape[1], cv=folds, scoring="neg_mean_absolute_error")
        .fit(X, y)
        .predict(new)
    )


def pls(*data) -> np.ndarray:
    def predict(count, X, y, new):
        return PLSRegression(count, scale=False).fit(flat(X), y).predict(flat(new))

    return _tuned(predict, range(1, min(12, data[0][0].size) + 1), *data)


def cp_regressor(*data) -> np.ndarray:
    def predict(setting, X, y, new):
        model = CPRegressor(setting[0], reg_W=setting[1], n_iter_max=30, random_state=0, verbose=0)
        return model.fit(X - X.mean(axis=0), y - y.mean()).predict(new - X.mean(axis=0)) + y.mean()

    return _tuned(predict, [(rank, penalty) for rank in (1, 2, 3) for penalty in (1, 10, 100)], *data)


def cp_plsr(*data) -> np.ndarray:
    return _tuned(
        lambda count, X, y, new: CP_PLSR(count).fit(X, y).predict(new), (1, 2, 3, 4, 6, 8, 12), *data
    )


def logistic(X, y, groups, new, scoring="roc_auc") -> np.ndarray:
    """Scores, from the better of scaling all cells alike and scaling each one."""
    X, new = map(flat, prepared(X, new))
    splitter = StratifiedKFold(5, shuffle=True, random_state=0) if groups is None else StratifiedGroupKFold(5)
    found = []
    for scale in (1, np.where(X.std(axis=0) > 0, X.std(axis=0), 1)):
        search = GridSearchCV(
            LogisticRegression(max_iter=300), {"C": np.logspace(-4, 2, 7)}, cv=splitter, scoring=scoring
        )
        with warnings.catch_warnings(action="ignore"):
            search.fit(X / scale, y, **({} if groups is None else {"groups": groups}))
        found.append((search.best_score_, search.decision_function(new / scale)))
    return max(found, key=lambda pair: pair[0])[1]


REGRESSORS = {"RidgeCV": ridge, "PLS": pls, "CPRegressor": cp_regressor, "CP_PLSR": cp_plsr}
