"""`tensorhuber fit`."""

from argparse import Namespace
from typing import Any

import numpy as np
from tqdm import tqdm

from tensorhuber._data.device import find_device
from tensorhuber._data.samples import Samples
from tensorhuber._estimators.classifier import TensorClassifier
from tensorhuber._estimators.kruskal import KruskalRegressor
from tensorhuber._estimators.regressor import TensorRegressor
from tensorhuber._estimators.settings import outside_mask
from tensorhuber._formats.files import parts_of
from tensorhuber.cli.data import placed, study_of
from tensorhuber.io.staging import replacing
from tensorhuber.io.study import Study
from tensorhuber.report import page
from tensorhuber.report.evaluation import evaluate
from tensorhuber.report.results import Results, file_names
from tensorhuber.report.splits import outer_splits

SETTINGS = (
    "rank",
    "loss",
    "quantile",
    "penalty",
    "strength",
    "positive",
    "class_weight",
    "unordered",
    "mask",
    "screen",
    "device",
)


def run(options: Namespace) -> None:
    is_numeric = (
        options.method.startswith("ktr") or options.quantile or options.loss not in (None, "auto", "logistic")
    )
    columns = {
        name: getattr(options, name) for name in ("response", "covariates", "categorical", "groups", "time")
    }
    study = study_of(options, task=options.task or ("regression" if is_numeric else None), **columns)
    model = _estimator(options, study)
    for note in study.notes:
        print(note)
    inputs = study.inputs + (parts_of(options.mask) if options.mask else [])
    with (
        replacing(options.out, file_names(study), inputs, options.overwrite) as folder,
        placed(study.samples, options.scheduler) as samples,
        samples.opened() as samples,
    ):
        results = _fit(options, study, samples, model)
        results.write(folder)
        (folder / "report.html").write_text(page.render(results), encoding="utf-8")
    for note in results.notes[len(study.notes) :]:
        print(note)
    for test in results.evaluations:
        measure = "AUC" if study.task == "classification" else test.measure
        scores = {name: f"{score[measure]:.3g}" for name, score in test.scores.items()}
        lead = f"{page.ANSWERS[test.verdict]}. " if test in results.leading else ""
        lead = f"{test.response}: " * (len(study.responses) > 1) + lead
        print(
            f"{lead}{measure} on {test.split.name}: "
            f"{scores['model']} (without images {scores['covariates']}, ridge {scores['ridge']})."
        )
    print(f"Fitted {len(study.ids)} samples. Open {options.out / 'report.html'}")


def _estimator(options: Namespace, study: Study) -> Any:
    given = {name: getattr(options, name) for name in SETTINGS if getattr(options, name) is not None}
    is_classifier = study.task == "classification"
    if options.method.startswith("ktr"):
        if is_classifier or "loss" in given:
            raise ValueError(
                f"--method {options.method} has its own loss, for numbers. "
                "Leave out --loss and --task, or --method."
            )
        if len(study.responses) > 1:
            raise ValueError(
                f"--method {options.method} takes one response. Name one, or leave out --method."
            )
        model: Any = KruskalRegressor(loss="huber" if options.method == "ktr-hub" else "squared")
    else:
        model = (TensorClassifier if is_classifier else TensorRegressor)(options.method)
    if foreign := [name for name in given if name not in model.get_params()]:
        flag = "no-screen" if foreign[0] == "screen" else foreign[0].replace("_", "-")
        raise ValueError(
            f"--{flag} does not apply to {study.task} with --method {options.method}. Leave it out."
        )
    if "quantile" in given:
        given.setdefault("loss", "quantile")
    if "mask" in given:
        given["mask"] = study.read_mask(given["mask"])
    if "unordered" in given:
        given["unordered"] = tuple(int(mode) if mode.isdecimal() else mode for mode in given["unordered"])
    find_device(options.device, None)
    return model.set_params(**given, random_state=options.seed, verbose=options.verbose)


def _fit(options: Namespace, study: Study, samples: Samples, model: Any) -> Results:
    y, notes, evaluations = np.asarray(study.y), list(study.notes), []
    outside = outside_mask(getattr(model, "mask", None), samples.shape[1:])
    splits = outer_splits(study, samples, outside, options.cv or 5, options.seed)
    notes += [splits[0].reason] * (len(splits) == 1 and bool(splits[0].reason))
    tested = splits if options.cv else []
    with tqdm(
        total=1 + sum(len(split.tests) for split in tested),
        desc="Fitting",
        unit=" fits",
        disable=options.verbose or None,
        leave=False,
    ) as bar:
        # Blocks of time steer the tuning as groups do.
        model.fit(samples.grouped(splits[0].units), y)
        bar.update()
        try:
            evaluations = [
                test
                for split in tested
                for test in evaluate(model, samples, y, study.responses, split, bar.update)
            ]
        except ValueError as error:
            notes.append(f"Cross-validation was skipped, because a fold could not be fitted: {error}")
    if evaluations and isinstance(model, KruskalRegressor):
        errors = np.abs(y - evaluations[0].predictions["model"])
        model.schema_["errors"] = np.quantile(errors, np.linspace(0, 1, 101), method="higher").tolist()
    return Results(study, samples, model, options.method, evaluations, notes, options.line)
