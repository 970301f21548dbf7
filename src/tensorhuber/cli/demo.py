"""`tensorhuber demo`: the paper's contaminated cross, fitted each way."""

import time
from argparse import Namespace

import numpy as np
from matplotlib.figure import Figure

from tensorhuber import datasets
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.kruskal import KruskalRegressor


def run(options: Namespace) -> None:
    study = datasets.STUDIES["cross"]
    truth = study.signal()
    X, Z, y = datasets.simulate(truth, study.n_samples, study.noise, options.seed)
    models = {
        "Least squares (KTR-LS)": KruskalRegressor(study.rank, loss="squared"),
        "The paper's (KTR-Hub)": KruskalRegressor(study.rank),
    }
    print(f"{len(y)} images of 64×64. A tenth of the responses have 20 times the noise of the rest.")
    panels = {"Truth": truth}
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(Samples(X, covariates=Z), y)
        seconds, error = time.perf_counter() - start, np.linalg.norm(model.coef_ - truth)
        print(f"{name:<24} error {error:5.2f}  in {seconds:.2f} s")
        panels[f"{name}\nerror {error:.2f}"] = model.coef_

    figure = Figure(figsize=(2.6 * len(panels) + 0.8, 3.1), layout="constrained")
    for axes, (title, coef) in zip(figure.subplots(ncols=len(panels)), panels.items()):
        image = axes.imshow(coef, cmap="RdBu_r", vmin=-1.2, vmax=1.2)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=figure.axes, shrink=0.8)
    figure.savefig(options.out, dpi=110)
    print(f"Saved {options.out}")
