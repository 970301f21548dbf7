"""`tensorhuber reproduce`: the paper's figures 1 to 5 and its table I."""

import json
import time
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.kruskal import KruskalRegressor
from tensorhuber._estimators.regressor import TensorRegressor
from tensorhuber.cli.panels import save_panels
from tensorhuber.datasets import STUDIES, simulate
from tensorhuber.io.staging import replacing_file

RANKS = {"cross": (1, 2, 3), "logo": (3, 4, 5), "cubes": (4,)}
METHODS = {"ktr-hub": "KTR-Hub", "ktr-ls": "KTR-LS", "auto": "TensorRegressor"}
# Each figure's study, and for each of its columns a rank and a trial.
FIGURES = {
    2: ("cross", [(2, "smallest"), (2, "median"), (2, "largest")]),
    3: ("cross", [(1, "median"), (3, "median")]),
    4: ("logo", [(4, "smallest"), (4, "median")]),
    5: ("cubes", [(4, "smallest"), (4, "median")]),
}


def run(options: Namespace) -> None:
    if not options.trials:
        raise ValueError("--trials must be at least 1.")
    studies, methods = (
        list(dict.fromkeys(given or every))
        for given, every in ((options.study, STUDIES), (options.method, METHODS))
    )
    trials = _trials(options.out / "trials.json", studies, methods, options.trials)
    table = trials.groupby(["study", "method", "rank"], sort=False).agg(
        smallest=("error", "min"),
        median=("error", "median"),
        largest=("error", "max"),
        seconds=("seconds", "mean"),
    )
    table = table.rename(index={0: "learned"}, level="rank").round(3)
    table.to_csv(options.out / "table1.csv")
    save_panels(options.out / "figure1.png", [{name: study.signal() for name, study in STUDIES.items()}])
    for number, (study, columns) in FIGURES.items():
        if study in studies:
            rows = [dict(_panel(trials, study, method, *column) for column in columns) for method in methods]
            save_panels(options.out / f"figure{number}.png", rows)
    print(f"Err of {options.trials} trial(s), and the mean seconds of a fit\n{table.to_string()}")
    print(f"The figures and table1.csv are in {options.out}")


def _trials(path: Path, studies: list[str], methods: list[str], count: int) -> pd.DataFrame:
    """Run what `path` does not hold yet, and add to it after every trial."""
    try:
        saved: Any = (
            json.loads(path.read_text(encoding="utf-8"))
            if path.exists()
            else {"version": version("tensorhuber"), "fits": {}}
        )
        done = saved["fits"] if saved["version"] == version("tensorhuber") else None
    except ValueError, KeyError, TypeError:
        done = None
    if done is None:
        raise ValueError(
            f"{path} is not from this version of tensorhuber. Remove it, or choose another --out."
        )
    wanted = {
        (study, seed): [
            (method, rank) for method in methods for rank in ((0,) if method == "auto" else RANKS[study])
        ]
        for study in studies
        for seed in range(count)
    }
    due = [
        (trial, left)
        for trial, fits in wanted.items()
        if (left := [fit for fit in fits if _key(*trial, *fit) not in done])
    ]
    # Starting workers takes seconds, which a few trials do not repay.
    parallel = Parallel(-1 if len(due) > 8 else 1, return_as="generator_unordered")
    for found in tqdm(
        parallel(delayed(_trial)(*trial, fits) for trial, fits in due),
        total=len(due),
        unit=" trials",
        mininterval=2,
        smoothing=0,
    ):
        done |= found
        with replacing_file(path) as new:
            new.write_text(json.dumps(saved), encoding="utf-8")
    records = [(*trial, *fit, *done[_key(*trial, *fit)]) for trial, fits in wanted.items() for fit in fits]
    return pd.DataFrame(records, columns=["study", "seed", "method", "rank", "error", "seconds"])


def _key(study: str, seed: int, method: str, rank: int) -> str:
    return f"{study} {seed} {method} {rank}"


def _trial(study: str, seed: int, fits: list[tuple[str, int]]) -> dict[str, tuple[float, float]]:
    """Each fit's Err and seconds."""
    data, found = _simulated(study, seed), {}
    for fit in fits:
        start = time.perf_counter()
        error = np.linalg.norm(_coefficients(*data, *fit) - STUDIES[study].signal())
        found[_key(study, seed, *fit)] = float(error), time.perf_counter() - start
    return found


def _simulated(name: str, seed: int) -> tuple[Samples, Array]:
    study = STUDIES[name]
    X, Z, y = simulate(study.signal(), study.n_samples, study.noise, seed)
    return Samples(X, covariates=Z), y


def _coefficients(samples: Samples, y: Array, method: str, rank: int) -> Array:
    model: Any = (
        TensorRegressor()
        if method == "auto"
        else KruskalRegressor(rank, loss="huber" if method == "ktr-hub" else "squared")
    )
    return model.fit(samples, y).coef_


def _panel(trials: pd.DataFrame, study: str, method: str, rank: int, which: str) -> tuple[str, Array]:
    """Fits are repeatable, so the chosen trial is fitted again."""
    rank *= method != "auto"
    own = trials[
        (trials["study"] == study) & (trials["method"] == method) & (trials["rank"] == rank)
    ].sort_values("error")
    trial = own.iloc[{"smallest": 0, "median": len(own) // 2, "largest": -1}[which]]
    title = METHODS[method] + f", rank {rank}" * bool(rank)
    return f"{title}\n{which} Err {trial['error']:.2f}", _coefficients(
        *_simulated(study, trial["seed"]), method, rank
    )
