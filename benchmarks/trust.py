"""Signal that looks like damage, honest intervals, and samples that are out of domain."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks import problems
from benchmarks.measure import Table, each, timed
from benchmarks.rivals.logistic import logistic
from tensorhuber import TensorClassifier, TensorRegressor
from tensorhuber.datasets import cross, simulate

SEEDS = range(900, 912)
Figures = dict[str, float]


def textured(rng: np.random.Generator, n: int, side: int, blur: float) -> np.ndarray:
    X = gaussian_filter(rng.normal(size=(n, side, side)), (0, blur, blur))
    return X / X.std()


def covered(model: TensorRegressor, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


def overdose(seed: int, shape: tuple[int, ...] = (16, 16)) -> Figures:
    rng = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, size) for size in shape], indexing="ij"), axis=-1)
    places = rng.permutation([0.25, 0.5, 0.75])[:, None] + rng.uniform(-0.1, 0.1, (3, len(shape)))
    peaks = np.array(
        [np.exp(-((grid - place) ** 2).sum(axis=-1) / (0.01 * len(shape) ** 2 / 2)) for place in places]
    )

    def images(first: np.ndarray) -> np.ndarray:
        amounts = np.column_stack([first, rng.uniform(0.5, 1.5, (len(first), 2))])
        return np.tensordot(amounts, peaks, 1) + 0.02 * rng.normal(size=(len(first), *shape))

    y, new = rng.normal(1, 0.1, 150), np.repeat([0, 2.5, 4], 10)
    predicted = TensorRegressor().fit(images(y), y + 0.01 * rng.normal(size=150)).predict(images(new))
    kind = "images" if len(shape) > 1 else "spectra"
    label = f"Amounts 0, 2.5 and 4 after 1.0 ± 0.1, in {kind}: worst relative error"
    return {label: np.max(np.abs(predicted - new) / np.maximum(new, 1))}


def severe_lesions(seed: int) -> Figures:
    rng, side, blur = np.random.default_rng(seed), (12, 16, 24)[seed % 3], seed % 2 * 1.2
    X, y = textured(rng, 400, side, blur), np.arange(400) % 2
    sizes = np.where(np.arange(400) < 200, y * rng.uniform(0.5, 1.5, 400), 12)
    X[:, 4:8, 5:9] += sizes[:, None, None]
    return {
        "Lesions of 12 SD after 0.5 to 1.5: share called ill": TensorClassifier()
        .fit(X[:200], y[:200])
        .predict(X[200:])
        .mean()
    }


def wandering_lesions(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    X, y = textured(rng, 700, 12, 1.0), rng.random(700) < 0.2
    for row, (top, left) in zip(np.flatnonzero(y), rng.integers(0, 10, (700, 2))):
        X[row, top : top + 3, left : left + 3] += 10
    on, off = (
        roc_auc_score(
            y[200:], TensorClassifier(screen=screen).fit(X[:200], y[:200]).decision_function(X[200:])
        )
        for screen in (True, False)
    )
    return {
        "Lesions of 10 SD at random places are the label: AUC": on,
        "… less that with `screen=False`": on - off,
    }


def subgroup(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    X, is_high = textured(rng, 1300, 12, seed % 2 * 1.0), rng.random(1300) < 0.1
    X[is_high, 7:10, 7:10] += 3
    y = X[:, 1:4, 1:5].mean(axis=(1, 2)) * 3 + 10 * is_high + rng.normal(size=1300)
    auto, squared = (
        np.sqrt(np.mean((TensorRegressor(loss=loss).fit(X[:300], y[:300]).predict(X[300:]) - y[300:]) ** 2))
        for loss in ("auto", "squared")
    )
    return {'A tenth have a blob and y higher by 10: RMSE over that of `loss="squared"`': auto / squared}


def near_copies(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    subjects, order = textured(rng, 550, 14, seed % 2 * 1.5), rng.permutation(np.repeat(np.arange(50), 4))
    y, noise = rng.normal(size=550), (0.05, 0.15, 0.3)[seed % 3]
    X = subjects[order] + noise * rng.normal(size=(200, 14, 14))
    model = TensorRegressor().fit(X, y[order])
    new = subjects[50:] + noise * rng.normal(size=(500, 14, 14))
    return {"Four near copies of each subject: cover of new subjects": covered(model, new, y[50:]).mean()}


def uneven_noise(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    X = textured(rng, 3400, 10, 1.0)
    if seed % 2:
        is_adult = rng.random(3400) < 0.2
        age = np.where(is_adult, rng.uniform(20, 60, 3400), rng.uniform(3, 12, 3400))
        X[:, 2:6, 2:6] += age[:, None, None] / 3
        y = age + np.where(is_adult, 6, 0.5) * rng.normal(size=3400)
    else:
        mean = 10 + 4 * X[:, 2:6, 2:6].mean(axis=(1, 2))
        y = mean + 0.003 * np.maximum(mean, 2) ** 2.5 * rng.normal(size=3400)
    model = TensorRegressor().fit(X[:400], y[:400])
    hits = covered(model, X[400:], y[400:])[np.argsort(model.predict(X[400:]))]
    return {
        "Noise that grows with y: cover overall": hits.mean(),
        "… in the worst fifth of the predictions": hits.reshape(5, -1).mean(axis=1).min(),
    }


def clean_responses(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    X = textured(rng, 300, 10, 1.0)
    score, noise = 2 * X[:, 2:6, 2:6].mean(axis=(1, 2)), rng.normal(size=300)
    kinds = {
        "skewed": np.exp(0.4 * score + 0.4 * noise),
        "heteroscedastic": score + 0.5 * np.exp(0.5 * score) * noise,
        "a third zeros": np.maximum(score + 0.6 + 0.3 * noise, 0),
    }
    return {
        f'Clean y, {name}: share called "outlier"': TensorRegressor().fit(X, y).outliers_.mean()
        for name, y in kinds.items()
    }


def rare_class(seed: int) -> Figures:
    rng = np.random.default_rng(seed)
    X = textured(rng, 6600, 12, (0.0, 1.0, 2.0)[seed % 3])
    score = X[:, 3:8, 4:8].mean(axis=(1, 2))
    latent = (1 + seed % 2) * score / score.std() + rng.logistic(size=6600)
    y = (latent > np.quantile(latent, 0.97)).astype(int)
    ours = TensorClassifier().fit(X[:600], y[:600]).decision_function(X[600:])
    theirs = logistic(X[:600], y[:600], None, X[600:], "neg_log_loss")
    losses = [np.logaddexp(0, (1 - 2 * y[600:]) * eta).mean() for eta in (ours, theirs)]
    return {"3% positives: log loss over that of tuned logistic regression": losses[0] / losses[1]}


def _summary(cases: list[Callable[[int], Figures]]) -> Table:
    yield ["Case", "Mean", "Least", "Most"]
    for case in cases:
        found = each(case, [(seed,) for seed in SEEDS])
        for label in found[0]:
            values = [figures[label] for figures in found]
            yield [label, *(f"{pick(values):.3f}" for pick in (np.mean, np.min, np.max))]


def signal_or_damage(_: Path | None) -> Table:
    return _summary(
        [overdose, lambda seed: overdose(seed, (200,)), severe_lesions, wandering_lesions, subgroup]
    )


def honest_uncertainty(_: Path | None) -> Table:
    return _summary([near_copies, uneven_noise, clean_responses, rare_class])


def out_of_domain(data: Path | None) -> Table:
    yield ["Training data", "New samples", 'Share "out of domain"']
    if not data:
        return
    corn, meat, eeg = (problems.real(data, name) for name in ("corn_protein", "tecator", "eeg_alcohol"))
    shifts: list[tuple[str, np.ndarray, np.ndarray, dict[str, np.ndarray]]] = [
        (
            f"corn, spectrometer {k + 1}",
            corn["X"][:, k],
            corn["y"],
            {f"spectrometer {other + 1}": corn["X"][:, other] for other in range(3) if other != k},
        )
        for k in range(3)
    ]
    X = meat["X"]
    changes = {
        "shifted down a channel": np.column_stack([X[:, 1:], X[:, -1]]),
        "shifted up a channel": np.column_stack([X[:, 0], X[:, :-1]]),
        "rolled up a channel": np.roll(X, 1, axis=1),
        "a flat line": 0 * X + X.mean(axis=1, keepdims=True),
    }
    shifts += [
        ("tecator", X, meat["y"], changes),
        ("EEG", eeg["X"], eeg["y"] * 1.0, {"volts for microvolts": 1e-6 * eeg["X"]}),
    ]
    for name, X, y, others in shifts:
        shares: dict[str, list[bool]] = {label: [] for label in ("ordinary", *others)}
        for test in np.array_split(np.random.default_rng(0).permutation(len(y)), 5):
            model = TensorRegressor("smooth").fit(np.delete(X, test, axis=0), np.delete(y, test))
            for label, new in ({"ordinary": X} | others).items():
                shares[label] += list(model.diagnose(new[test])["verdict"] == "out of domain")
        yield from ([name, label, f"{np.mean(flags):.0%}"] for label, flags in shares.items())


def predict_cost(_: Path | None) -> Table:
    yield ["X", "Undamaged", "5% of cells missing"]
    for signal, n, blur in [
        (cross(), 2000, 1.5),
        (cross(), 2000, 0),
        (np.ones((24, 24, 24)), 1000, 1),
        (np.ones(700), 5000, 4),
    ]:
        X, _, y = simulate(signal, n, seed=0, blur=blur)
        model, flat = TensorRegressor("smooth").fit(X[:300], y[:300]), X.reshape(n, -1)
        holed = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
        with threadpool_limits(1):
            read = timed(np.matmul, flat, flat[0], repeats=9)[0]
            costs = [timed(model.predict, images, repeats=3)[0] / read for images in (X, holed)]
        yield [f"{'×'.join(map(str, X.shape))}, `blur={blur}`", *(f"{cost:.0f}" for cost in costs)]


SUITES = {
    "signal-or-damage": signal_or_damage,
    "uncertainty": honest_uncertainty,
    "domain": out_of_domain,
    "predict-cost": predict_cost,
}
