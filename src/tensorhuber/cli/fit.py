"""`tensorhuber fit`."""

import json
from argparse import Namespace
from pathlib import Path
from zipfile import BadZipFile, is_zipfile

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.kruskal import KruskalRegressor
from tensorhuber.io.staging import replacing


def run(options: Namespace) -> None:
    samples, y = _read(options.data)
    model = KruskalRegressor(options.rank, loss="huber" if options.method == "ktr-hub" else "squared")
    with replacing(options.out, ["coefficients.npy", "summary.json"], options.overwrite) as folder:
        model.fit(samples, y)
        summary = {
            "method": options.method,
            "rank": options.rank,
            "n_samples": len(samples),
            "shape": model.coef_.shape,
            "criterion": model.criterion_,
            "scale": model.scale_,
            "intercept": model.intercept_,
            "covariate_coef": model.covariate_coef_.tolist(),
        }
        np.save(folder / "coefficients.npy", model.coef_)
        (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    print(f"Fitted {len(samples)} samples: scale {model.scale_:.4g}. The results are in {options.out}")


def _read(path: Path) -> tuple[Samples, Array]:
    with path.open("rb") as stream:
        if not is_zipfile(stream):
            raise ValueError(f"{path} is not an NPZ file. Write one with np.savez(path, X=X, y=y).")
    try:
        with np.load(path) as file:
            if not {"X", "y"} <= set(file):
                raise ValueError(f"{path} must hold arrays X and y, but has {', '.join(file) or 'none'}.")
            return Samples(file["X"], file.get("Z"), file.get("groups")), file["y"]
    except BadZipFile as error:
        raise ValueError(f"{path} is damaged ({error}). Write it again.") from error
