"""`tensorhuber demo`: the paper's contaminated cross, fitted each way."""

import time
from argparse import Namespace
from typing import Any

import numpy as np

from tensorhuber import datasets
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.kruskal import KruskalRegressor
from tensorhuber._estimators.regressor import TensorRegressor
from tensorhuber.cli.panels import save_panels


def run(options: Namespace) -> None:
    study = datasets.STUDIES["cross"]
    truth = study.signal()
    X, Z, y = datasets.simulate(truth, study.n_samples, study.noise, options.seed)
    models: dict[str, Any] = {
        "Least squares (KTR-LS)": KruskalRegressor(study.rank, loss="squared"),
        "The paper's (KTR-Hub)": KruskalRegressor(study.rank),
        "TensorRegressor": TensorRegressor(),
    }
    print(f"{len(y)} images of 64×64. A tenth of the responses have 20 times the noise of the rest.")
    panels = {"Truth": truth}
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(Samples(X, covariates=Z), y)
        seconds, error = time.perf_counter() - start, np.linalg.norm(model.coef_ - truth)
        print(f"{name:<24} error {error:5.2f}  in {seconds:.2f} s")
        panels[f"{name}\nerror {error:.2f}"] = model.coef_

    save_panels(options.out, [panels])
    print(f"Saved {options.out}")
