"""The paper's estimator: speed, depth of the minimum, large input and accuracy."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.model_selection import KFold, cross_val_predict
from threadpoolctl import threadpool_limits

from benchmarks import problems
from benchmarks.measure import Table, each, iteration_seconds, peak_bytes, short_fit, timed
from benchmarks.rivals import algorithm1, tensorly_cp
from tensorhuber import KruskalRegressor, Samples
from tensorhuber.datasets import STUDIES, Study, simulate


def _seconds(study: Study, seed: int) -> list[float]:
    """Ours, the baseline's and TensorLy's. Ours is timed around theirs, as a machine's speed drifts."""
    X, Z, y = simulate(study.signal(), study.n_samples, study.noise, seed)
    ours = partial(timed, KruskalRegressor(study.rank).fit, Samples(X, Z), y, repeats=7)
    rivals = (
        partial(timed, fit, X, Z, y, study.rank) for fit in (algorithm1.ktr_hub, tensorly_cp.coefficients)
    )
    with threadpool_limits(1):
        seconds = [run()[0] for run in (ours, next(rivals), ours, next(rivals), ours)]
    return [np.median(seconds[::2]), *seconds[1::2]]


def speed(_: Path | None) -> Table:
    yield ["Study", "Ours (ms)", "Baseline (s)", "Ratio", "TensorLy (s)", "Ratio"]
    ratios = []
    for name, study in STUDIES.items():
        ours, baseline, peer = gmean([_seconds(study, seed) for seed in range(800, 803)])
        ratios.append([baseline / ours, peer / ours])
        times = [f"{ours * 1e3:.0f}", f"{baseline:.1f}", f"{baseline / ours:.0f}×", f"{peer:.2f}"]
        yield [name, *times, f"{peer / ours:.0f}×"]
    over_baseline, over_peer = gmean(ratios)
    yield ["geometric mean", "", "", f"{over_baseline:.0f}×", "", f"{over_peer:.0f}×"]


def _against_baseline(case: problems.Case) -> tuple[str, float]:
    Z = np.column_stack([np.ones(len(case.y)), case.Z])
    ours = KruskalRegressor(case.rank, fit_intercept=False).fit(Samples(case.X, Z), case.y)
    return case.kind, ours.criterion_ / algorithm1.ktr_hub(case.X, Z, case.y, case.rank).criterion


def minimum(data: Path | None) -> Table:
    yield ["Problems", "Count", "Within 1.001", "Within 1.01", "Median ratio", "Worst ratio"]
    cases = [problems.ordinary(seed) for seed in range(100)]
    cases += [problems.difficult(seed, data) for seed in range(100, 200)]
    kinds = defaultdict(list)
    for kind, ratio in each(_against_baseline, [(case,) for case in cases]):
        kinds[kind].append(ratio)
    for kind, ratios in kinds.items():
        within = [sum(ratio <= limit for ratio in ratios) for limit in (1.001, 1.01)]
        yield [kind, len(ratios), *within, f"{np.median(ratios):.4f}", f"{max(ratios):.3f}"]


def large(_: Path | None) -> Table:
    yield ["Mean of X", "One read (ms)", "One iteration (ms)", "In reads", "Extra memory, as a share of X"]
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 64, 64, 64), np.float32)
    flat, signal = X.reshape(1000, -1), problems.low_rank(X.shape[1:], 5, rng).ravel().astype(np.float32)
    y = flat @ signal + rng.standard_t(3, 1000)

    for mean in (0, 5, 1000):
        X += np.float32(mean - X[0].mean())
        with threadpool_limits(1):
            read = timed(np.matmul, flat, signal, repeats=9)[0]
        iteration, share = iteration_seconds(X, y, 5), peak_bytes(short_fit, X, y, 5, 2) / X.nbytes
        yield [mean, f"{read * 1e3:.0f}", f"{iteration * 1e3:.0f}", f"{iteration / read:.2f}", f"{share:.3f}"]


def sugar(data: Path | None) -> Table:
    yield ["Sugar colour, rank 1", "Shuffled five-fold MAE"]
    for loss in ("huber", "squared") if data else ():
        X, y = (problems.real(data, "sugar_color")[key] for key in "Xy")
        held_out = cross_val_predict(
            KruskalRegressor(loss=loss), X, y, cv=KFold(5, shuffle=True, random_state=0)
        )
        yield [f'`loss="{loss}"`', f"{np.abs(held_out - y).mean():.2f}"]


SUITES = {"kruskal-speed": speed, "kruskal-minimum": minimum, "kruskal-large": large, "kruskal-sugar": sugar}
