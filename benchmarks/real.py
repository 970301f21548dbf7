"""Real data without signal, and the ranking of two classes beside logistic regression."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedGroupKFold, StratifiedKFold
from tensorly.datasets import load_covid19_serology

from benchmarks import problems
from benchmarks.measure import Table, each
from benchmarks.real_sets import cached
from benchmarks.rivals.logistic import logistic
from tensorhuber import Samples, TensorClassifier, TensorRegressor


def regressor(X, y, groups, new, **settings) -> np.ndarray:
    return TensorRegressor(**settings).fit(Samples(X, groups=groups), y).predict(new)


def classifier(X, y, groups, new) -> np.ndarray:
    return TensorClassifier().fit(Samples(X, groups=groups), y).decision_function(new)


def _fold(method: Callable, X, y, groups, split: tuple, spoil: Callable | None) -> np.ndarray:
    train, test = split
    labels = spoil(y[train], np.random.default_rng(test[:3])) if spoil else y[train]
    method = cached(method) if method is logistic else method
    return method(X[train], labels, None if groups is None else groups[train], X[test])


def _flipped(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.permutation(len(y)) < 0.1 * len(y), 1 - y, y)


def mae(method: Callable, X, y, shuffles: int) -> float:
    """Five-fold MAE, as the mean of some shuffles."""
    splits = [
        split for seed in range(shuffles) for split in KFold(5, shuffle=True, random_state=seed).split(X)
    ]
    found = each(_fold, [(method, X, y, None, split, None) for split in splits])
    return np.abs(np.concatenate([y[test] - values for (_, test), values in zip(splits, found)])).mean()


def auc(method: Callable, X, y, groups, shuffles: int, spoil: Callable | None = None) -> float:
    """The mean AUC within folds."""
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    splits = [
        s for seed in range(shuffles) for s in kind(5, shuffle=True, random_state=seed).split(X, y, groups)
    ]
    splits = [split for split in splits if np.ptp(y[split[1]])]
    found = each(_fold, [(method, X, y, groups, split, spoil) for split in splits])
    return np.mean([roc_auc_score(y[test], values) for (_, test), values in zip(splits, found)])


def _serology() -> tuple[np.ndarray, np.ndarray]:
    """Antibody profiles, and the severity of COVID-19 from 0 (negative) to 4 (deceased)."""
    data, grades = load_covid19_serology(), ["Negative", "Mild", "Moderate", "Severe", "Deceased"]
    return np.asarray(data.tensor), np.array([grades.index(grade) for grade in data.ticks[0]], float)


def no_signal(data: Path | None) -> Table:
    yield ["Data", "Ours", "The median", "Ratio"]
    for name in ("lob_bitstamp", "sugar_color") if data else ():
        X, y = (problems.real(data, name)[key] for key in "Xy")
        if name != "lob_bitstamp":
            name, y = f"{name}, y shuffled", np.random.default_rng(0).permutation(y)
        ours, median = (
            mae(method, X, y, shuffles=1) for method in (regressor, lambda _, y, *__: np.median(y))
        )
        yield [name, f"{ours:.3f}", f"{median:.3f}", f"{ours / median:.3f}"]


def classes(data: Path | None) -> Table:
    yield ["Data", "Ours", "Logistic", "Ours, a tenth flipped", "Logistic, a tenth flipped"]
    digits, (profiles, grades) = load_digits(), _serology()
    sets = {name: problems.real(data, name) for name in ("eeg_alcohol", "haxby_slice") if data}
    sets["serology, severe or worse"] = {"X": profiles, "y": grades >= 3}
    sets["300 digits, odd or even"] = {"X": digits.images[:300], "y": digits.target[:300] % 2}
    for name, arrays in sets.items():
        case = arrays["X"], np.unique(arrays["y"], return_inverse=True)[1], arrays.get("groups"), 3
        figures = [
            auc(method, *case, spoil) for spoil in (None, _flipped) for method in (classifier, logistic)
        ]
        yield [name, *(f"{figure:.3f}" for figure in figures)]
    if data:
        X, y, fields = (problems.real(data, "indian_pines")[key] for key in ("X", "y", "groups"))
        y = np.unique(y, return_inverse=True)[1]
        ours, rival = (
            auc(classifier, X, y, fields, 10),
            auc(logistic, X.mean(axis=(1, 2)), y, fields, 10),
        )
        yield ["indian_pines (logistic on mean spectra)", f"{ours:.3f}", f"{rival:.3f}", "", ""]


SUITES = {"no-signal": no_signal, "classes": classes}
