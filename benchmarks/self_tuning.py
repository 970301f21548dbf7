"""`TensorRegressor` on simulated data: accuracy, what it learns, time and growth."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.linalg import norm
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks import signals
from benchmarks.measure import Table, each, peak_bytes, timed
from benchmarks.rivals import algorithm1, spacenet
from tensorhuber import KruskalRegressor, Samples, TensorRegressor
from tensorhuber.datasets import STUDIES, cross, simulate

SEEDS = range(200, 211)


def _study(name: str, seed: int, n_samples: int = 0, blur: float = 0, gross: float = 0) -> tuple:
    study = STUDIES[name]
    X, Z, y = simulate(study.signal(), n_samples or study.n_samples, study.noise, seed, blur)
    count = int(gross * len(y))
    y[:count] = 1e4 * (-1) ** np.arange(count)
    return Samples(X, Z), y


def _errors(name: str, seed: int, changes: dict) -> list[float]:
    data, study = _study(name, seed, **changes), STUDIES[name]
    models = TensorRegressor(), KruskalRegressor(study.rank, n_init=4)
    return [norm(model.fit(*data).coef_ - study.signal()) for model in models]


def studies(_: Path | None) -> Table:
    yield ["Study", "Median Err", "Worst Err", "KTR-Hub's median, rank given"]
    cases = {name: (name, {}) for name in STUDIES} | {
        "cross, 300 samples": ("cross", {"n_samples": 300}),
        "cross, `blur=1`": ("cross", {"blur": 1}),
        "cross, a tenth of y at ±10⁴": ("cross", {"gross": 0.1}),
    }
    for label, (name, changes) in cases.items():
        ours, paper = np.transpose(each(_errors, [(name, seed, changes) for seed in SEEDS]))
        yield [label, f"{np.median(ours):.3f}", f"{ours.max():.3f}", f"{np.median(paper):.2f}"]


def _varied(seed: int) -> tuple[str, float, float]:
    kind, truth, X, Z, y = signals.trial(seed)
    ranks = range(1, min((len(y) - 10) // sum(truth.shape), 6) + 1)
    paper = min(norm(KruskalRegressor(r, n_init=3).fit(Samples(X, Z), y).coef_ - truth) for r in ranks)
    return kind, norm(TensorRegressor().fit(Samples(X, Z), y).coef_ - truth), paper


def varied(_: Path | None) -> Table:
    yield ["Signal", "Median Err", "KTR-Hub at its best rank", "Median ratio", "Worst ratio"]
    found = defaultdict(list)
    for kind, *errors in each(_varied, [(seed,) for seed in range(600, 636)]):
        found[kind].append(errors)
    for kind, errors in found.items():
        ours, paper = np.transpose(errors)
        figures = np.median(ours), np.median(paper), np.median(ours / paper), (ours / paper).max()
        yield [kind, *(f"{figure:.2f}" for figure in figures)]


def _rank(name: str, seed: int) -> bool:
    return TensorRegressor("cp").fit(*_study(name, seed)).rank_ == STUDIES[name].rank


def _efficiency(seed: int) -> float:
    truth = signals.trial(seed).signal
    X, Z, y = simulate(truth, 600, "gaussian", seed)
    ours, squared = (TensorRegressor(loss=loss).fit(Samples(X, Z), y).coef_ for loss in ("auto", "squared"))
    return norm(ours - truth) / norm(squared - truth)


def _coverage(seed: int) -> float:
    truth, noise = signals.trial(seed).signal, ("gaussian", "contaminated", "cauchy")[seed // 6 % 3]
    X, Z, y = simulate(truth, 2600, noise, seed)
    lower, upper = TensorRegressor().fit(Samples(X, Z)[:600], y[:600]).predict_interval(Samples(X, Z)[600:]).T
    return np.mean((lower <= y[600:]) & (y[600:] <= upper))


def learned(_: Path | None) -> Table:
    yield ["Measure", "Result"]
    for name in ("cross", "cubes"):
        right = each(_rank, [(name, seed) for seed in range(200, 220)])
        yield [f'`rank_` right with `structure="cp"`, {name}', f"{sum(right)} of {len(right)}"]
    seeds = [(seed,) for seed in range(600, 618)]
    yield ['Gaussian noise: Err over that of `loss="squared"`', f"{gmean(each(_efficiency, seeds)):.3f}"]
    covered = np.array(each(_coverage, seeds))
    yield ["90% intervals cover", f"{covered.mean():.1%} ({covered.min():.1%} to {covered.max():.1%})"]


def speed(_: Path | None) -> Table:
    yield ["Study", "Ours, all tuning (s)", "One baseline fit (s)", "Ours over baseline"]
    ratios = []
    for name, study in STUDIES.items():
        data, y = _study(name, 100)
        with threadpool_limits(1):
            ours = timed(TensorRegressor().fit, data, y, repeats=3)[0]
            baseline = timed(algorithm1.ktr_hub, data.X, data.covariates, y, study.rank)[0]
        ratios.append(ours / baseline)
        yield [name, f"{ours:.2f}", f"{baseline:.2f}", f"{ratios[-1]:.2f}"]
    yield ["geometric mean", "", "", f"{gmean(ratios):.2f}"]


def against_spacenet(_: Path | None) -> Table:
    yield ["Cross", "Err", "Seconds", "SpaceNet's Err", "Seconds"]
    for noise in ("gaussian", "contaminated"):
        X, Z, y = simulate(cross(), 500, noise, 200)
        ours, model = timed(TensorRegressor().fit, Samples(X, Z), y)
        theirs, coef = timed(spacenet.coefficients, X, Z, y)
        figures = norm(model.coef_ - cross()), ours, norm(coef - cross()), theirs
        yield [f"{noise} noise", *(f"{figure:.2f}" for figure in figures)]


def growth(_: Path | None) -> Table:
    yield ["From", "To", "Time", "Memory, with X"]

    def cost(n_samples: int, side: int) -> np.ndarray:
        truth = signals.signal("slanted", (side, side), np.random.default_rng(0))
        X, Z, y = simulate(truth, n_samples, "contaminated", 0)
        fit = TensorRegressor().fit
        return np.array([timed(fit, Samples(X, Z), y)[0], X.nbytes + peak_bytes(fit, Samples(X, Z), y)])

    for sizes in [
        ((100, 32), (1000, 32)),
        ((500, 32), (5000, 32)),
        ((300, 32), (300, 101)),
        ((300, 80), (300, 253)),
    ]:
        small, large = (cost(*size) for size in sizes)
        yield [*(f"{n} of {side}²" for n, side in sizes), *(f"{ratio:.1f}×" for ratio in large / small)]


SUITES = {
    "studies": studies,
    "signals": varied,
    "learned": learned,
    "speed": speed,
    "spacenet": against_spacenet,
    "growth": growth,
}
