"""A finished study as tables and files."""

import json
import platform
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tensorhuber._arrays import Array, typical_size
from tensorhuber._data.samples import Samples
from tensorhuber._formats.files import names_of
from tensorhuber._losses import huber
from tensorhuber.io.models import save
from tensorhuber.io.spreadsheets import write_csv
from tensorhuber.io.staging import SUMMARY
from tensorhuber.io.study import Study
from tensorhuber.report.evaluation import Evaluation

DISTANCES = ["score_distance", "orthogonal_distance"]


@dataclass(frozen=True)
class Results:
    """`evaluations` may be empty. `samples` are the study's, opened."""

    study: Study
    samples: Samples
    model: Any
    method: str
    evaluations: list[Evaluation]
    notes: list[str]
    command: str

    @property
    def leading(self) -> list[Evaluation]:
        """Each response's evaluation on the split to believe."""
        return self.evaluations[: len(self.study.responses)]

    @property
    def map_names(self) -> list[str]:
        """One for each map: the responses, or the classes that a positive weight speaks for."""
        if self.study.task == "regression":
            return self.study.responses
        return [str(label) for label in self.model.classes_[len(self.model.classes_) == 2 :]]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each sample, all of it from one fit: an outer fold's, or else an inner one's."""
        study, model, y = self.study, self.model, np.asarray(self.study.y)
        diagnosis = self.leading[0].diagnosis if self.leading else getattr(model, "diagnosis_", None)
        held_out = (
            np.column_stack([test.predictions["model"] for test in self.leading]) if self.leading else None
        )
        columns: dict[str, Any] = {"id": study.ids}
        if study.task == "classification":
            columns |= {
                "observed": y,
                "prediction": model.diagnosis_["prediction"],
                "residual": model.diagnosis_["residual"],
            }
            if held_out is not None:
                errors = (y[:, None] == model.classes_) - held_out
                residual = errors[:, 1] if len(model.classes_) == 2 else errors.max(axis=1)
                columns |= {"prediction": model.classes_[held_out.argmax(axis=1)], "residual": residual}
                columns |= probability_columns(model, held_out)
        else:
            if held_out is None:
                held_out = (
                    np.full(y.shape, np.nan)
                    if diagnosis is None
                    else diagnosis.filter(like="prediction").to_numpy().reshape(y.shape)
                )
            held_out = held_out.reshape(y.shape)
            columns |= response_columns(
                study.responses, observed=y, prediction=held_out, residual=y - held_out
            )
        if diagnosis is not None:
            return pd.DataFrame(columns).join(
                diagnosis[["weight", "verdict", "outlyingness", "missing", "replaced", *DISTANCES]]
            )
        residuals = y - (held_out if self.leading else model.predict(self.samples))
        scale = typical_size(residuals, np.ones(len(y))) if self.leading else model.scale_
        sizes = np.abs(residuals) / (scale or np.finfo(float).tiny ** 0.5)
        weight = huber.weight(sizes, model.c) if model.loss == "huber" else 1.0
        return pd.DataFrame(columns | {"weight": weight, "verdict": np.where(sizes > 3.5, "outlier", "ok")})

    @cached_property
    def summary(self) -> dict[str, Any]:
        model = self.model
        fitted = (
            "rank",
            "blend",
            "strength",
            "classes",
            "criterion",
            "scale",
            "intercept",
            "covariate_coef",
            "covariate_coef_std",
        )
        summary = {
            "method": self.method,
            "task": self.study.task,
            "responses": self.study.responses,
            "n_samples": len(self.samples),
            "shape": self.samples.shape[1:],
            "covariates": model.covariate_names_,
            "rank": model.rank,
            **{name: getattr(model, f"{name}_") for name in fitted if hasattr(model, f"{name}_")},
            "verdicts": {test.response: test.verdict for test in self.leading},
            "cross_validation": [
                {
                    "response": e.response,
                    "split": e.split.name,
                    "reason": e.split.reason,
                    "scores": e.scores,
                    "measure": e.measure,
                    "gain": dict(zip(("estimate", "low", "high"), e.gain)),
                    "verdict": e.verdict,
                    "confusion": e.confusion,
                }
                for e in self.evaluations
            ],
            "samples": self.table["verdict"].value_counts().to_dict(),
            "notes": self.notes,
            "files": file_names(self.study),
            "command": self.command,
            "versions": {name: version(name) for name in ("tensorhuber", "numpy", "scipy", "scikit-learn")}
            | {"python": platform.python_version()},
        }
        return json.loads(json.dumps(summary, default=lambda value: value.tolist()))

    def write(self, folder: Path) -> None:
        """All of `file_names` but the page."""
        save(self.model, folder / "model.npz")
        for name, maps in (("coefficients", self.model.coef_), ("pattern", self.model.pattern_)):
            np.save(folder / f"{name}.npy", maps)
            for stem, values in zip(_stems(name, self.study), maps.reshape(-1, *self.samples.shape[1:])):
                self.study.write_map(folder / stem, values)
        write_csv(folder / "samples.csv", self.table)
        (folder / SUMMARY).write_text(json.dumps(self.summary, indent=2) + "\n", encoding="utf-8")


def file_names(study: Study) -> list[str]:
    """All that a fit to `study` writes."""
    names = ["model.npz", "report.html", "samples.csv", SUMMARY]
    for name in ("coefficients", "pattern"):
        names += [
            f"{name}.npy",
            *(file for stem in _stems(name, study) for file in names_of(stem, study.geometry)),
        ]
    return names


def _stems(name: str, study: Study) -> list[str]:
    """Of the maps in the images' format: one for each response, or for each of three or more classes."""
    count = len(study.responses) if study.task == "regression" else len(np.unique(np.asarray(study.y)))
    if study.geometry.suffix == ".npy":
        return []
    return [name] if count <= 1 + (study.task != "regression") else [f"{name}-{k}" for k in range(count)]


def response_columns(responses: list[str], **values: Array) -> dict[str, Array]:
    """Columns of a table. With several responses, each name ends in its response's."""
    suffixes = [f" {name}" for name in responses] if len(responses) > 1 else [""]
    return {
        name + suffix: array.reshape(len(array), -1)[:, k]
        for k, suffix in enumerate(suffixes)
        for name, array in values.items()
    }


def probability_columns(model: Any, chances: Array) -> dict[str, Array]:
    return {f"probability {label}": column for label, column in zip(model.classes_, chances.T)}
