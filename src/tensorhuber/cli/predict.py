"""`tensorhuber predict`."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from tensorhuber._data.samples import Samples
from tensorhuber.cli.data import placed, study_of
from tensorhuber.io.models import load
from tensorhuber.io.spreadsheets import write_csv
from tensorhuber.io.staging import replacing_file
from tensorhuber.report.results import DISTANCES, probability_columns, response_columns


def run(options: Namespace) -> None:
    if not 0 < options.level < 1:
        raise ValueError(f"--level {options.level} is not valid. Give a probability, such as 0.9.")
    if options.out.is_dir() or (options.out.exists() and not options.overwrite):
        remedy = (
            "Give the path of a CSV file"
            if options.out.is_dir()
            else "Add --overwrite, or choose another --out"
        )
        raise ValueError(f"{options.out} exists already. {remedy}.")
    model = load(options.model)
    study = study_of(options, model=model)
    for note in study.notes:
        print(note)
    with (
        replacing_file(options.out) as path,
        placed(study.samples, options.scheduler) as samples,
        samples.opened() as samples,
    ):
        write_csv(path, pd.DataFrame({"id": study.ids, **_columns(model, samples, options.level)}))
    print(f"Wrote {len(study.ids)} prediction(s) to {options.out}")


def _columns(model: Any, samples: Samples, level: float) -> dict[str, Any]:
    schema, verdicts = model.schema_ or {}, {"verdict": "not screened"}
    if hasattr(model, "diagnose"):
        table = model.diagnose(samples)
        verdicts = dict(table[["verdict", *DISTANCES]].items())
    if hasattr(model, "classes_"):
        return {
            "prediction": table["prediction"],
            **probability_columns(model, model.predict_proba(samples)),
            **verdicts,
        }
    predictions = model.predict(samples)
    if hasattr(model, "predict_interval"):
        lower, upper = np.moveaxis(model.predict_interval(samples, level), -1, 0)
    else:  # The paper's estimator has only the errors of the fit's cross-validation, if that ran.
        half = np.quantile(schema.get("errors", [np.nan]), level)
        lower, upper = predictions - half, predictions + half
    names = schema.get("responses") or [str(k) for k in range(predictions[0].size)]
    return {**response_columns(names, prediction=predictions, lower=lower, upper=upper), **verdicts}
