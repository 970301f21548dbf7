"""A finished study as tables and files."""

import json
import platform
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom
from sklearn.metrics import confusion_matrix

from tensorhuber._arrays import Array, typical_size
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.spectra import SPECTRAL
from tensorhuber._formats.files import names_of
from tensorhuber._inference.evaluation import Evaluation
from tensorhuber._inference.significance import SignificanceMap
from tensorhuber._losses import huber
from tensorhuber.io.models import save
from tensorhuber.io.spreadsheets import write_csv
from tensorhuber.io.staging import SUMMARY
from tensorhuber.io.study import Study

TESTS = "statistic", "p_corrected"
MOST_GROUPS = 50
DISTANCES = ["score_distance", "orthogonal_distance"]


@dataclass(frozen=True)
class Results:
    """`evaluations` has each split's for each response, and `significance` a map for each response.

    Either may be empty. `samples` are the study's, opened.
    """

    study: Study
    samples: Samples
    model: Any
    method: str
    evaluations: list[Evaluation]
    significance: list[SignificanceMap]
    n_permutations: int
    background: Array | None
    notes: list[str]
    command: str

    @property
    def noun(self) -> str:
        names = list(self.model.axes_ or ())
        is_spectral = any(map(SPECTRAL.search, names)) and "row" not in names and "page" not in names
        return "spectra" if is_spectral or len(self.samples.shape) == 2 else "images"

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
        """A row for each sample."""
        study, folds = self.study, self.leading[0].folds if self.leading else None
        table = self._judged().assign(group=self.samples.groups, fold=folds)
        if study.scene and study.pixels is not None:
            table[["row", "column"]] = study.pixels
            table["x"], table["y"] = study.scene.transform @ tuple(study.pixels.T[::-1] + 0.5)
        return table

    @cached_property
    def clusters(self) -> pd.DataFrame:
        tables = dict(zip(self.study.responses, (found.clusters for found in self.significance)))
        return pd.concat(tables, names=["response"]).reset_index(0).reset_index(drop=True)

    @cached_property
    def all_notes(self) -> list[str]:
        names = [f"{name}: " * (len(self.leading) > 1) for name in self.study.responses]
        notes = self.notes + [name + note for name, test in zip(names, self.leading) for note in test.notes]
        is_odd = self.table["verdict"].isin(["outlier", "rejected"])
        for kind in ["group"] + ["class"] * (self.study.task == "classification"):
            counts = is_odd.groupby(self.table["observed" if kind == "class" else kind]).agg(["sum", "size"])
            chances = hypergeom.sf(counts["sum"] - 1, len(is_odd), is_odd.sum(), counts["size"]) * len(counts)
            notes += [
                f"Outliers gather in {kind} {label}: it has {count} of the {is_odd.sum()}, and {size} of the "
                f"{len(is_odd)} samples. It may differ in a way that the model lacks."
                for label, count, size in counts.iloc[
                    [np.argmin(chances)] if (chances < 0.01).any() else []
                ].itertuples()
            ]
        return notes

    def _judged(self) -> pd.DataFrame:
        """All of a sample's row is from one fit: an outer fold's, or else an inner one's."""
        study, model, y = self.study, self.model, np.asarray(self.study.y)
        diagnosis = self.leading[0].diagnosis if self.leading else getattr(model, "diagnosis_", None)
        held_out = np.column_stack([test.predictions for test in self.leading]) if self.leading else None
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
            "confounds": self.samples.confound_names,
            "rank": model.rank,
            **{name: getattr(model, f"{name}_") for name in fitted if hasattr(model, f"{name}_")},
            "verdicts": {name: test.verdict for name, test in zip(self.study.responses, self.leading)},
            "cross_validation": [
                self._described(name, test)
                for name, test in zip(cycle(self.study.responses), self.evaluations)
            ],
            "clusters": self.clusters.to_dict("records") if self.significance else None,
            "samples": self.table["verdict"].value_counts().to_dict(),
            "notes": self.all_notes,
            "command": self.command,
            "versions": {name: version(name) for name in ("tensorhuber", "numpy", "scipy", "scikit-learn")}
            | {"python": platform.python_version()},
        }
        # JSON has no NaN.
        return json.loads(
            json.dumps(summary, default=lambda value: value.tolist()), parse_constant=lambda _: None
        )

    def _described(self, response: str, test: Evaluation) -> dict[str, Any]:
        y, groups, confusion = self.study.y, self.samples.groups, None
        if self.study.task == "classification":
            confusion = confusion_matrix(y, self.model.classes_[test.predictions.argmax(axis=1)])
        # A scene's own groups are numbers that mean nothing to the user.
        is_shown = groups is not None and groups.dtype.kind == "U" and len(np.unique(groups)) <= MOST_GROUPS
        by_group = test.by_group if is_shown else None
        return {
            "response": response,
            "split": test.split.name,
            "reason": test.split.reason,
            "scores": test.scores.to_dict(),
            "spread": test.spread.to_dict(),
            "by_fold": test.by_fold.reset_index().to_dict("records"),
            "by_group": None if by_group is None else by_group.reset_index().to_dict("records"),
            "measure": test.measure,
            "gain": dict(zip(("estimate", "low", "high"), test.gain)),
            "p_value": test.p_value,
            "verdict": test.verdict,
            "confusion": confusion,
        }

    def write(self, folder: Path, page: str) -> None:
        model = self.model
        save(model, folder / "model.npz")
        maps = {"coefficients": model.coef_, "pattern": model.pattern_}
        if getattr(model, "nonlinear", False):
            maps["importance"] = model.importance_
        if self.significance:
            for name in TESTS:
                parts = [getattr(found, name) for found in self.significance]
                maps[name] = np.array(parts) if len(parts) > 1 else parts[0]
            write_csv(folder / "clusters.csv", self.clusters.astype({"index": str}))
        for name, values in maps.items():
            np.save(folder / f"{name}.npy", values)
            for stem, part in zip(_stems(name, self.study), values.reshape(-1, *self.samples.shape[1:])):
                self.study.write_map(folder / stem, part)
        write_csv(folder / "samples.csv", self.table)
        (folder / "report.html").write_text(page, encoding="utf-8")
        summary = self.summary | {"files": sorted([SUMMARY, *(path.name for path in folder.iterdir())])}
        (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def file_names(study: Study) -> list[str]:
    """All that a fit to `study` may write."""
    names = ["model.npz", "report.html", "samples.csv", "clusters.csv", SUMMARY]
    for name in ("coefficients", "pattern", "importance", *TESTS):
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
    count = len(study.responses) if name in TESTS else count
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
