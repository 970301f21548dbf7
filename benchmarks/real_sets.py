"""The default fit on 24 real data sets: its error beside five tuned rivals, and its time beside 0.1.0."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from joblib import Memory
from scipy.stats import gmean
from sklearn import model_selection

from benchmarks import problems
from benchmarks.measure import ROOT, Table, each, first_release, run_with, timed
from benchmarks.rivals import tuned
from tensorhuber import Samples, TensorClassifier, TensorRegressor, datasets

# No constant was chosen on these.
SET_ASIDE = [
    "abide_age",
    "beijing_pm25",
    "gasoline",
    "soil_nitrogen",
    "sugar_color",
    "abide_autism",
    "haxby_slice",
    "modis_crops",
]
NUMBERS = [
    "abide_age",
    "adelaide_demand",
    "beijing_pm25",
    "corn_protein",
    "dorrit",
    "dti_pasat",
    "eem_wood_smoke",
    "gasoline",
    "milk_bmi",
    "octane_outliers",
    "soil_nitrogen",
    "sugar_ash",
    "sugar_color",
    "tablets_assay",
    "tecator",
]
CLASSES = [
    "abide_autism",
    "eeg_alcohol",
    "haxby_slice",
    "haxby_volume",
    "indian_pines",
    "modis_crops",
    "olivetti_faces",
    "sentinel_clouds",
    "spoken_digits",
]
cached = Memory(ROOT / ".cache", verbose=0).cache


@dataclass(frozen=True)
class Data:
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None
    has_classes: bool

    @classmethod
    def read(cls, folder: Path, name: str) -> Data:
        arrays = problems.real(folder, name)
        y, groups = (
            np.unique(arrays[key], return_inverse=True)[1] if key in arrays else None
            for key in ("y", "groups")
        )
        return cls(arrays["X"].astype(float), y if name in CLASSES else arrays["y"], groups, name in CLASSES)

    def splits(self, seed: int) -> list:
        """Five shuffled folds, which spread the classes and keep the groups whole."""
        kind = "Stratified" * self.has_classes + "Group" * (self.groups is not None) + "KFold"
        count = 5 if self.groups is None else min(5, len(np.unique(self.groups)))
        return list(
            getattr(model_selection, kind)(count, shuffle=True, random_state=seed).split(
                self.y, self.y, self.groups
            )
        )

    def take(self, rows: np.ndarray) -> Data:
        return Data(
            self.X[rows], self.y[rows], None if self.groups is None else self.groups[rows], self.has_classes
        )


def ours(train: Data, new: np.ndarray, **settings) -> np.ndarray:
    model = (TensorClassifier if train.has_classes else TensorRegressor)(**settings)
    return model.fit(train.X, train.y, groups=train.groups).predict(new)


def ours_on_wrong_y(train: Data, new: np.ndarray, **settings) -> np.ndarray:
    rng, n = np.random.default_rng(int(1e6 * train.y.std()) % 2**32), len(train.y)
    moves = 10 * train.y.std() * rng.choice([-1, 1], n) * (rng.permutation(n) < 0.1 * n)
    return ours(Data(train.X, train.y + moves, train.groups, False), new, **settings)


def _rival(method: Callable, train: Data, new: np.ndarray) -> np.ndarray:
    Y = np.eye(train.y.max() + 1)[train.y] if train.has_classes else train.y[:, None]
    predicted = cached(method)(train.X, Y, train.splits(1), new)
    return predicted.argmax(axis=1) if train.has_classes else predicted[:, 0]


def error(method: Callable, data: Data) -> float:
    """RMSE, or the share misclassified plus 0.01. Small sets are shuffled two or three times."""
    repeats = 1 + (len(data.y) < 220) + (len(data.y) < 100)
    splits = [split for seed in range(repeats) for split in data.splits(seed)]
    predicted = np.concatenate(each(method, [(data.take(train), data.X[test]) for train, test in splits]))
    y = np.concatenate([data.y[test] for _, test in splits])
    return np.mean(predicted != y) + 0.01 if data.has_classes else np.sqrt(np.mean((predicted - y) ** 2))


def _with_means(rows: dict[str, list[float]]) -> Table:
    def formatted(values: list[float]) -> list[str]:
        return [f"{value:.2f}" if np.isfinite(value) else "" for value in values]

    yield from ([name + " *" * (name in SET_ASIDE), *formatted(values)] for name, values in rows.items())
    for label, names in (("all", list(rows)), ("set aside *", [name for name in rows if name in SET_ASIDE])):
        yield [
            f"**geometric mean, {label}**",
            *(f"{value:.3f}" for value in gmean([rows[name] for name in names])),
        ]


def accuracy(names: list[str], folder: Path | None) -> Table:
    further = {"`screen=False`": partial(ours, screen=False)}
    further |= {"Wrong y, over ours": ours_on_wrong_y} if names is NUMBERS else {}
    yield ["Data", "Ours", *tuned.RIVALS, *further]
    rows = {}
    for name in names if folder else ():
        data, methods = (
            Data.read(folder, name),
            [partial(_rival, rival) for rival in (tuned.ridge, *tuned.RIVALS.values())],
        )
        ridge, *rivals, own, unscreened = (
            error(method, data) for method in (*methods, ours, further["`screen=False`"])
        )
        rows[name] = [*np.array([own, *rivals, unscreened]) / ridge]
        rows[name] += [] if data.has_classes else [error(ours_on_wrong_y, data) / own]
    yield from _with_means(rows) if rows else ()


TIMED_FIT = """
import pickle, sys, time, tensorhuber as th
X, y, groups, has_classes = pickle.load(open(sys.argv[1], "rb"))
model = th.TensorClassifier() if has_classes else th.TensorRegressor()
th.TensorRegressor().fit(X[:20], y[:20] * 1.0)
start = time.perf_counter()
model.fit(th.Samples(X, groups=groups), y)
print(time.perf_counter() - start)
"""


def speed(folder: Path | None) -> Table:
    yield ["Data", "Ours (s)", "0.1.0 (s)", "Ratio"]
    rows = {}
    with TemporaryDirectory() as scratch, first_release() as release:
        for name in NUMBERS + CLASSES if folder else ():
            data = Data.read(folder, name)
            Path(scratch, "fold").write_bytes(
                pickle.dumps(tuple(vars(data.take(data.splits(0)[0][0])).values()))
            )
            new, old = (run_with(root, 1, TIMED_FIT, Path(scratch, "fold"))[0] for root in (ROOT, release))
            rows[name] = [new, old, new / old]
    yield from _with_means(rows) if rows else ()


def nonlinear(names: list[str], folder: Path | None) -> Table:
    curved, has_numbers = partial(ours, nonlinear=True), names is NUMBERS
    yield ["Data", "`nonlinear=True`", "Best rival, with hindsight", "Over linear", "Time, over linear"] + [
        "Wrong y, over clean"
    ] * has_numbers
    rows = {}
    for name in names if folder else ():
        data = Data.read(folder, name)
        rivals = [error(partial(_rival, rival), data) for rival in (tuned.ridge, *tuned.RIVALS.values())]
        (slow, own), (quick, linear) = (timed(error, method, data) for method in (curved, ours))
        rows[name] = [own / rivals[0], min(rivals) / rivals[0], own / linear, slow / quick]
        rows[name] += [error(partial(ours_on_wrong_y, nonlinear=True), data) / own] if has_numbers else []
    yield from _with_means(rows) if rows else ()


def nonlinear_simulated(_: Path | None) -> Table:
    yield ["Study", "Error, over the linear fit's", "Time, over the linear fit's"]
    cases = {name: [(name, seed) for seed in range(50, 54)] for name in datasets.STUDIES}
    for name, rows in (cases | {"100,000 of 32×32, curved": [("large", 50)]}).items():
        errors, times = np.array(each(_nonlinear_trial, rows)).T
        yield [name, f"{gmean(errors):.2f} (worst {errors.max():.2f})", f"{gmean(times):.2f}"]


def _nonlinear_trial(name: str, seed: int) -> tuple[float, float]:
    """Errors are from the noiseless response of 300 new samples."""
    study, is_large = datasets.STUDIES.get(name), name == "large"
    signal = datasets.cross()[::2, ::2] if is_large else study.signal()
    X, Z, y = datasets.simulate(
        signal,
        300 + (100_000 if is_large else study.n_samples),
        "gaussian" if is_large else study.noise,
        seed,
        3.0 * is_large,
    )
    score = X.reshape(len(X), -1) @ signal.ravel()
    bend = is_large * score**2 / (2 * score.std())
    data, truth, found = Samples(X.astype(np.float32), Z), score + bend + Z.sum(axis=1), []
    for model in (TensorRegressor(nonlinear=True), TensorRegressor()):
        seconds = timed(model.fit, data[300:], (y + bend)[300:])[0]
        found.append([np.linalg.norm(model.predict(data[:300]) - truth[:300]), seconds])
    return tuple(np.divide(*found))


def real_clouds(folder: Path | None) -> Table:
    yield ["`sentinel_clouds`", "Share"]
    if folder:
        data, clouds = (
            Data.read(folder, "sentinel_clouds"),
            problems.real(folder, "sentinel_clouds")["cloud"] > 0,
        )
        marks = (
            TensorClassifier("smooth")
            .fit(data.X, data.y, groups=data.groups)
            .diagnose(data.X, return_cells=True)[1]
        )
        yield ["Cells under the detector's cloud mask", f"{clouds.mean():.2%}"]
        yield ["Of those, cells that the screen replaces", f"{marks[clouds].mean():.2%}"]
        yield ["Of the others, cells that the screen replaces", f"{marks[~clouds].mean():.2%}"]


SUITES = {
    "numbers": partial(accuracy, NUMBERS),
    "labels": partial(accuracy, CLASSES),
    "nonlinear-numbers": partial(nonlinear, NUMBERS),
    "nonlinear-labels": partial(nonlinear, CLASSES),
    "nonlinear-simulated": nonlinear_simulated,
    "real-speed": speed,
    "real-clouds": real_clouds,
}
