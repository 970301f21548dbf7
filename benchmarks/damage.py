"""Screening: what it saves on damaged images, and what it costs on clean ones."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks import problems, real, signals
from benchmarks.measure import Table, each, timed
from tensorhuber import Samples, TensorRegressor
from tensorhuber.datasets import STUDIES, cross, draw_noise, simulate


def _patched(X: np.ndarray, rng: np.random.Generator, value: float) -> None:
    for row in np.flatnonzero(rng.random(len(X)) < 0.3):
        top, left = rng.integers(0, 53, 2)
        X[row, top : top + 12, left : left + 12] += value


def _loud(X: np.ndarray, rng: np.random.Generator) -> None:
    X[: len(X) // 10] = 10 * simulate(cross(), len(X) // 10, "gaussian", rng.integers(2**31), blur=1.5)[0]


def _scattered(X: np.ndarray, rng: np.random.Generator) -> None:
    X[rng.random(X.shape) < 0.1] = np.nan


def _lost_bands(X: np.ndarray, rng: np.random.Generator) -> None:
    for row in np.flatnonzero(rng.random(len(X)) < 0.3):
        X[row, ..., rng.choice(X.shape[-1], 3, replace=False)] = np.nan


DAMAGE = {
    "none": lambda *_: None,
    "a tenth of images replaced at 10 times the gain": _loud,
    "a 12×12 cloud at +8 SD on 30% of images": partial(_patched, value=8),
    "a tenth of all cells missing": _scattered,
    "a 12×12 hole in 30% of images": partial(_patched, value=np.nan),
    "both the clouds and the holes": lambda X, rng: [_patched(X, rng, value) for value in (8, np.nan)],
    "24×24×20, three bands lost in 30% of images": _lost_bands,
}


def _damaged(name: str, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    truth = signals.signal("slanted", (24, 24, 20), rng) if DAMAGE[name] is _lost_bands else cross()
    clean, Z, y = simulate(truth, 1100, "contaminated", seed, blur=1.5)
    wanted = (clean.reshape(1100, -1) @ truth.ravel() + Z.sum(axis=1))[500:]
    X = clean.copy()
    for part in (X[:500], X[500:]):
        DAMAGE[name](part, rng)
    model = TensorRegressor().fit(Samples(X, Z)[:500], y[:500])
    error = np.sqrt(np.mean((model.predict(Samples(clean, Z)[500:]) - wanted) ** 2))
    if DAMAGE[name] is _loud or not (hit := (clean != X).reshape(1100, -1).any(axis=1)[500:]).any():
        return [error, np.nan, np.nan]
    filled = Samples(np.where(np.isnan(X), np.nanmean(X[:500], axis=0), X), Z)
    plain = TensorRegressor(screen=False).fit(filled[:500], y[:500]).predict(filled[500:])
    return [
        error,
        *(np.median(np.abs(values - wanted)[hit]) for values in (model.predict(Samples(X, Z)[500:]), plain)),
    ]


def damage(_: Path | None) -> Table:
    yield ["Damage", "RMS error, clean new images", "Median error, damaged ones", "Mean-filled, unscreened"]
    for name in DAMAGE:
        figures = np.mean(each(_damaged, [(name, seed) for seed in range(200, 204)]), axis=0)
        yield [name, *("" if np.isnan(figure) else f"{figure:.2f}" for figure in figures)]


CLEAN = {
    "skewed": lambda rng, shape: np.exp(4 * gaussian_filter(rng.normal(size=shape), (0, 1, 1))),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
    "sparse": lambda rng, shape: rng.exponential(size=shape) * (rng.random(shape) < 0.05),
    "binary": lambda rng, shape: (rng.random(shape) < 0.2).astype(float),
    "counts": lambda rng, shape: rng.poisson(0.7, shape).astype(float),
}


def _both_ways(name: str, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if study := STUDIES.get(name):
        truth, n = study.signal(), study.n_samples
        X, noise = rng.normal(size=(n + 500, *truth.shape)), study.noise
    else:
        truth, n = signals.signal(signals.KINDS[seed % 6], (32, 32), rng), 500
        X, noise = CLEAN[name](rng, (n + 500, 32, 32)), "contaminated"
    wanted = X.reshape(len(X), -1) @ truth.ravel() / X.std()
    y, found = wanted[:n] + draw_noise(noise, n, rng), []
    for screen in (True, False):
        seconds, model = timed(TensorRegressor(screen=screen).fit, X[:n], y)
        found.append([np.abs(model.predict(X[n:]) - wanted[n:]).mean(), seconds])
    return np.divide(*found)


def no_harm(data: Path | None) -> Table:
    yield ["Clean data", "Error, over that with `screen=False`", "Time, likewise"]
    for name in (*STUDIES, *CLEAN):
        ratios = np.mean(each(_both_ways, [(name, seed) for seed in range(200, 204)]), axis=0)
        yield [name, f"{ratios[0]:.3f}", f"{ratios[1]:.2f}"]
    if data:
        X, y = (problems.real(data, "lob_bitstamp")[key] for key in "Xy")
        on, off = (
            timed(real.mae, partial(real.regressor, screen=screen), X, y, 2) for screen in (True, False)
        )
        yield ["lob_bitstamp", f"{on[1] / off[1]:.3f}", f"{on[0] / off[0]:.2f}"]


SUITES = {"damage": damage, "no-harm": no_harm}
