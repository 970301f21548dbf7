"""`tensorhuber predict`."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tensorhuber._data.samples import Samples
from tensorhuber.cli.data import placed, refuse, study_of
from tensorhuber.io.mapping import class_codes, predict_scene
from tensorhuber.io.models import load
from tensorhuber.io.spreadsheets import write_csv
from tensorhuber.io.staging import protect, replacing_file
from tensorhuber.report.results import DISTANCES, probability_columns, response_columns


def run(options: Namespace) -> None:
    if not 0 < options.level < 1:
        raise ValueError(f"--level {options.level} is not valid. Give a probability, such as 0.9.")
    if options.out.is_dir():
        raise ValueError(f"{options.out} exists already. Give the path of a CSV file.")
    model = load(options.model)
    if options.out.suffix.lower() in (".tif", ".tiff"):
        refuse(
            options,
            ("table", "id", "paths", "variable", "sample_axis", "scheduler"),
            "does not apply to a map",
        )
        settings = {"clouds": options.clouds, "level": options.level, "overwrite": options.overwrite}
        print("Wrote", ", ".join(map(str, predict_scene(model, options.images, options.out, **settings))))
        if hasattr(model, "classes_") and model.classes_.dtype.kind not in "iuf":
            print(
                "Codes:",
                ", ".join(f"{code} {label}" for code, label in zip(class_codes(model), model.classes_)),
            )
        return
    if "scene" in (model.schema_ or {}):
        raise ValueError(
            f"The model was fitted to a scene, so it makes a map. Give --out as {options.out.stem}.tif."
        )
    study = study_of(options, model=model)
    for note in study.notes:
        print(note)
    protect([options.model, *study.inputs], [options.out])
    with replacing_file(options.out, wait=False) as path:
        _require_free(options.out, options.overwrite)
        with placed(study.samples, options.scheduler) as samples, samples.opened() as samples:
            write_csv(path, pd.DataFrame({"id": study.ids, **_columns(model, samples, options.level)}))
    print(f"Wrote {len(study.ids)} prediction(s) to {options.out}")


def _require_free(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    with path.open("rb") as file:
        header = file.readline(2**20)
    if header and not re.match(rb'id,"?prediction.*,verdict\b', header):
        raise ValueError(f"{path} exists already, and holds no earlier predictions. Choose another --out.")
    if not overwrite:
        raise ValueError(f"{path} exists already. Add --overwrite, or choose another --out.")


def _columns(model: Any, samples: Samples, level: float) -> dict[str, Any]:
    schema, verdicts = model.schema_ or {}, {"verdict": "not screened"}
    if hasattr(model, "diagnose"):
        # One reading serves all columns, for screening is most of the cost.
        reading = model._read(samples, variances=not hasattr(model, "classes_"))
        reading.warn()
        table = model._table(reading, None)[0]
        verdicts = dict(table[["verdict", *DISTANCES]].items())
        if hasattr(model, "classes_"):
            chances = probability_columns(model, model._probabilities(reading.eta))
            return {"prediction": table["prediction"], **chances, **verdicts}
        predictions = model._expected(reading.eta)
        lower, upper = np.moveaxis(model._interval(reading, level), -1, 0)
    else:  # The paper's estimator has only the errors of the fit's cross-validation, if that ran.
        predictions, half = model.predict(samples), np.quantile(schema.get("errors", [np.nan]), level)
        lower, upper = predictions - half, predictions + half
    names = schema.get("responses") or [str(k) for k in range(predictions[0].size)]
    return {**response_columns(names, prediction=predictions, lower=lower, upper=upper), **verdicts}
