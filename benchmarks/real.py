"""The self-tuning estimators on real data, beside tuned rivals. The rivals' predictions are cached."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from joblib import Memory
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from tensorly.datasets import load_covid19_serology

from benchmarks import problems
from benchmarks.measure import Table, each
from benchmarks.rivals import tuned
from tensorhuber import Samples, TensorClassifier, TensorRegressor

_cache = Memory(Path(__file__).parents[1] / ".cache", verbose=0)


def regressor(X, y, groups, new, **settings) -> np.ndarray:
    return TensorRegressor(**settings).fit(Samples(X, groups=groups), y).predict(new)


def classifier(X, y, groups, new) -> np.ndarray:
    return TensorClassifier().fit(Samples(X, groups=groups), y).decision_function(new)


def _fold(method: Callable, X, y, groups, split: tuple, spoil: Callable | None) -> np.ndarray:
    train, test = split
    labels = spoil(y[train], np.random.default_rng(test[:3])) if spoil else y[train]
    method = _cache.cache(method) if getattr(method, "__module__", "") == tuned.__name__ else method
    return method(X[train], labels, None if groups is None else groups[train], X[test])


def _corrupted(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return y + 10 * y.std() * rng.choice([-1, 1], len(y)) * (rng.permutation(len(y)) < 0.1 * len(y))


def _flipped(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.permutation(len(y)) < 0.1 * len(y), 1 - y, y)


def mae(method: Callable, X, y, groups=None, shuffles: int = 5, spoil: Callable | None = None) -> float:
    """Five-fold MAE: by `groups`, or else the mean of some shuffles."""
    shuffled = [KFold(5, shuffle=True, random_state=seed) for seed in range(shuffles)]
    splits = [
        s for folds in (shuffled if groups is None else [GroupKFold(5)]) for s in folds.split(X, y, groups)
    ]
    found = each(_fold, [(method, X, y, groups, split, spoil) for split in splits])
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


def regression(data: Path | None) -> Table:
    yield ["Data", "Folds", "Ours", *tuned.REGRESSORS, "Ours over the best", "Corrupted over clean"]
    sets = {name: problems.real(data, name) for name in ("sugar_color", "sugar_ash", "dorrit") if data}
    sets["serology"] = dict(zip("Xy", _serology()))
    for name, arrays in sets.items():
        X, y = arrays["X"], arrays["y"]
        for groups in [None, arrays["groups"]] if "groups" in arrays else [None]:
            ours = mae(regressor, X, y, groups)
            # Tuning CPRegressor on dorrit's long mode takes a minute a fold.
            is_skipped = {tuned.cp_regressor: name == "dorrit"}.get
            rivals = [
                np.nan if is_skipped(rival) else mae(rival, X, y, groups)
                for rival in tuned.REGRESSORS.values()
            ]
            spoiled = mae(regressor, X, y, groups, spoil=_corrupted)
            figures = ours, *rivals, ours / np.nanmin(rivals), spoiled / ours
            yield [
                name,
                "shuffled" if groups is None else "blocks",
                *(f"{value:.3f}".replace("nan", "") for value in figures),
            ]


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
            auc(method, *case, spoil) for spoil in (None, _flipped) for method in (classifier, tuned.logistic)
        ]
        yield [name, *(f"{figure:.3f}" for figure in figures)]
    if data:
        X, y, fields = (problems.real(data, "indian_pines")[key] for key in ("X", "y", "groups"))
        y = np.unique(y, return_inverse=True)[1]
        ours, rival = (
            auc(classifier, X, y, fields, 10),
            auc(tuned.logistic, X.mean(axis=(1, 2)), y, fields, 10),
        )
        yield ["indian_pines (logistic on mean spectra)", f"{ours:.3f}", f"{rival:.3f}", "", ""]


SUITES = {"real": regression, "no-signal": no_signal, "classes": classes}
