"""Tucker, standard errors, quantiles and the other losses, on simulated data."""

from pathlib import Path

import numpy as np
from numpy.linalg import norm
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from tensorly.regression import TuckerRegressor

from benchmarks import signals
from benchmarks.measure import Table, each, timed
from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor
from tensorhuber.datasets import cross, simulate


def tucker(_: Path | None) -> Table:
    yield ["Seed", "Err", "Seconds", "TensorLy's Err", "Seconds", "Err with ranks learned", "Ranks"]
    for seed in range(700, 705):
        rng = np.random.default_rng(seed)
        factors = np.linalg.qr(rng.normal(size=(3, 20, 3)))[0]
        truth = 3 * np.einsum("abc,ia,jb,kc->ijk", rng.normal(size=(3, 3, 3)), *factors)
        X, Z, y = simulate(truth, 1000, "contaminated", seed)
        y = y - Z.sum(axis=1)
        ours, model = timed(TensorRegressor("tucker", rank=(3, 3, 3)).fit, X, y)
        theirs, peer = timed(TuckerRegressor([3, 3, 3], random_state=0, verbose=0).fit, X, y)
        free = TensorRegressor("tucker").fit(X, y)
        figures = (
            norm(model.coef_ - truth),
            ours,
            norm(peer.weight_tensor_ - truth),
            theirs,
            norm(free.coef_ - truth),
        )
        yield [seed, *(f"{figure:.2f}" for figure in figures), free.rank_]


def _covered(noise: str, seed: int) -> float:
    X, Z, y = simulate(cross(), 1060, noise, seed)
    model = KruskalRegressor(2).fit(Samples(X, Z), y)
    return np.mean((np.abs(model.coef_ - cross()) < 1.96 * model.coef_std_)[cross() != 0])


def _below(level: float, seed: int) -> float:
    X, Z, y = simulate(signals.trial(seed).signal, 3700, ("gaussian", "contaminated")[seed % 2], seed)
    model = TensorRegressor(loss="quantile", quantile=level).fit(Samples(X, Z)[:700], y[:700])
    return np.mean(y[700:] < model.predict(Samples(X, Z)[700:]))


def _logistic(seed: int) -> float:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 64, 64))
    y = rng.random(3000) < expit(X.reshape(3000, -1) @ cross().ravel())
    return roc_auc_score(y[1000:], TensorClassifier().fit(X[:1000], y[:1000]).decision_function(X[1000:]))


def calibration(_: Path | None) -> Table:
    yield ["Measure", "Mean", "Least", "Most"]
    found = {"Logistic cross, N = 1000: AUC": each(_logistic, [(seed,) for seed in range(200, 204)])}
    for noise in ("gaussian", "contaminated"):
        label = f"Cross, N = 4K, {noise} noise: cover of 95% intervals from `coef_std_`"
        found[label] = each(_covered, [(noise, seed) for seed in range(60)])
    for level in (0.1, 0.9):
        found[f"Share of new y below the {level} quantile"] = each(
            _below, [(level, seed) for seed in range(600, 606)]
        )
    for label, values in found.items():
        yield [label, *(f"{pick(values):.3f}" for pick in (np.mean, np.min, np.max))]


def speed(_: Path | None) -> Table:
    yield ["X", "Regressor (s)", "Binary", "Poisson", "Quantile", "10 responses", '100 with `"smooth"`']
    rng = np.random.default_rng(0)
    for shape in [(500, 64, 64), (600, 16, 16, 16), (250, 200, 8)]:
        X = rng.normal(size=shape)
        truths = np.array(
            [signals.signal(signals.KINDS[k % 6], shape[1:], rng).ravel() for k in range(2, 102)]
        )
        eta = X.reshape(len(X), -1) @ truths.T
        Y = eta + rng.standard_t(3, eta.shape)
        plain = timed(TensorRegressor().fit, X, Y[:, 0], repeats=3)[0]
        cases = [
            (TensorClassifier(), Y[:, 0] > 0),
            (TensorRegressor(loss="poisson"), rng.poisson(np.exp(1 + eta[:, 0] / 15))),
            (TensorRegressor(loss="quantile", quantile=0.9), Y[:, 0]),
        ]
        ratios = [f"{timed(model.fit, X, y)[0] / plain:.1f}×" for model, y in cases]
        one = np.mean([timed(TensorRegressor().fit, X, y)[0] for y in Y.T[:10]])
        smooth = np.mean([timed(TensorRegressor("smooth").fit, X, y)[0] for y in Y.T[:10]])
        yield [
            "×".join(map(str, shape)),
            f"{plain:.2f}",
            *ratios,
            f"{timed(TensorRegressor().fit, X, Y[:, :10])[0] / one:.1f}×",
            f"{timed(TensorRegressor('smooth').fit, X, Y)[0] / smooth:.1f}×",
        ]


SUITES = {"tucker": tucker, "calibration": calibration, "family-speed": speed}
