"""P-values, verdicts and corrected maps: false alarms, power and speed, beside nilearn's `permuted_ols`."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks.measure import Table, each, timed
from tensorhuber import Samples, TensorClassifier, TensorRegressor, evaluate, significance_map
from tensorhuber._inference import evaluation
from tensorhuber._inference.significance import response_rows
from tensorhuber._inference.splits import Split
from tensorhuber._threads import own_threads

SHAPE = 12, 12
NULLS = (
    "covariates",
    "a curve in a covariate",
    "wild y",
    "groups, one y each",
    "groups, y varies",
    "sites as groups",
    "sites as confounds",
    "classes, by site",
)


def fields(rng: np.random.Generator, n: int, shape: tuple[int, ...] = SHAPE) -> np.ndarray:
    """Smooth noise of variance one."""
    noise = gaussian_filter(rng.normal(size=(n, *shape)), (0, *[1] * len(shape)), mode="wrap")
    return noise / noise.std()


def null_study(kind: str, seed: int, n: int = 120) -> tuple[Samples, np.ndarray]:
    """X and y share nothing but what `Samples` is told of."""
    rng = np.random.default_rng([seed, NULLS.index(kind)])
    X, y, age = fields(rng, n), rng.normal(size=n), rng.uniform(2, 80, n)
    if kind.startswith("groups"):
        groups = np.sort(rng.integers(40, size=n))
        y = rng.normal(size=40)[groups] + 0.5 * y * ("varies" in kind)
        return Samples(0.5 * X + fields(rng, 40)[groups], groups=groups), y
    if "site" in kind:
        site = rng.choice(3, n, p=[0.2, 0.3, 0.5])
        X = X * np.array([2, 1, 0.7])[site, None, None] + 2 * fields(rng, 3)[site]
        y = y * np.array([2, 1, 0.7])[site] + 2 * rng.normal(size=3)[site]
        if kind == "classes, by site":
            y = rng.random(n) < np.array([0.15, 0.5, 0.85])[site]
        return Samples(X, groups=site) if "groups" in kind else Samples(X, confounds=site), y
    effect = 3 * np.log(age) if "curve" in kind else age / 20
    y = y + effect + 30 * rng.normal(size=n) * (rng.random(n) < 0.1) * (kind == "wild y")
    return Samples(X + effect[:, None, None] * fields(rng, 1), age), y


def alarms(kind: str, seed: int) -> tuple[bool, bool]:
    """The p-value is that of `evaluate`, without the folds that it does not depend on."""
    data, y = null_study(kind, seed)
    model, split = TensorRegressor(), Split("", [], data.groups)
    with own_threads():
        design = evaluation._design(model, data)
        p = evaluation._p_value(model, design, response_rows(data, y, None), split, 499, seed)
    return p <= 0.05, len(significance_map(data, y, n_permutations=499, random_state=seed).clusters) > 0


def claims(kind: str, seed: int) -> bool:
    data, y = null_study(kind, seed)
    model = TensorClassifier("smooth") if y.dtype == bool else TensorRegressor("smooth")
    return evaluate(model, data, y, n_permutations=499, random_state=seed).verdict == "help"


def false_alarms(_: Path | None) -> Table:
    yield ["Null studies", "p ≤ 0.05, of 400", "Any cluster, of 400", '"The images help", of 60']
    for kind in NULLS:
        shares = (
            *np.mean(each(alarms, [(kind, seed) for seed in range(400)]), axis=0),
            np.mean(each(claims, [(kind, seed) for seed in range(60)])),
        )
        yield [kind, *(f"{share:.1%}" for share in shares)]


def planted(seed: int, is_wild: bool, n: int = 150, shape: tuple[int, ...] = (16, 16, 16)) -> tuple:
    rng, region = np.random.default_rng(seed), np.zeros(shape, bool)
    region[4:8, 5:9, 6:10] = True
    age, score = rng.normal(size=(2, n))
    X = (
        fields(rng, n, shape)
        + 0.4 * np.multiply.outer(score, region)
        + np.multiply.outer(age, fields(rng, 1, shape)[0])
    )
    return X, age, score + age + 14 * rng.choice([-1, 1], n) * (rng.random(n) < 0.1) * is_wild, region


def nilearn_p(X: np.ndarray, age: np.ndarray, y: np.ndarray, count: int) -> np.ndarray:
    from nilearn.mass_univariate import permuted_ols

    found = permuted_ols(
        y[:, None], X.reshape(len(X), -1), age[:, None], n_perm=count, random_state=0, output_type="dict"
    )
    return 10 ** -found["logp_max_t"].reshape(X.shape[1:])


def found_shares(seed: int, is_wild: bool) -> list[float]:
    X, age, y, region = planted(seed, is_wild)
    ours = significance_map(Samples(X, age), y, n_permutations=1000).p_corrected
    return [np.mean(p[region] <= 0.05) for p in (ours, nilearn_p(X, age, y, 1000))]


def power(_: Path | None) -> Table:
    yield ["Share of the region found", "Ours", "`permuted_ols`"]
    for label, is_wild in (("clean y", False), ("a tenth of y moved by 10 SD", True)):
        yield [
            label,
            *(
                f"{share:.3f}"
                for share in np.mean(each(found_shares, [(seed, is_wild) for seed in range(20)]), axis=0)
            ),
        ]


def speed(_: Path | None) -> Table:
    yield ["Job", "Ours (s)", "Beside (s)", "Ratio"]
    for n, shape in ((100, (16, 16, 16)), (300, (28, 28, 28))):
        X, age, y, _ = planted(0, False, n, shape)
        data, model, size = Samples(X, age), TensorRegressor(), f"{n} of {shape[0]}³"
        ours, theirs = timed(significance_map, data, y, repeats=3)[0], timed(nilearn_p, X, age, y, 5000)[0]
        yield [
            f"A map of {size}, beside `permuted_ols`",
            f"{ours:.2f}",
            f"{theirs:.2f}",
            f"{theirs / ours:.0f} times as fast",
        ]

        def test(data: Samples = data, y: np.ndarray = y, model: TensorRegressor = model) -> float:
            with own_threads():
                return evaluation._p_value(
                    model, evaluation._design(model, data), y[None], Split("", [], None), 1000, 0
                )

        ours, theirs = timed(test)[0], timed(partial(model.fit, data, y))[0]
        yield [
            f"A p-value for {size}, beside one fit",
            f"{ours:.2f}",
            f"{theirs:.2f}",
            f"{ours / theirs:.2f} fits",
        ]


SUITES = {"false-alarms": false_alarms, "map-power": power, "inference-speed": speed}
