"""`tensorhuber fit`."""

from argparse import Namespace
from functools import partial
from itertools import cycle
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
from tensorhuber._formats.stack import on_grid
from tensorhuber._inference.evaluation import cross_validate
from tensorhuber._inference.significance import significance_map
from tensorhuber._inference.splits import outer_splits
from tensorhuber.cli.data import placed, refuse, study_of
from tensorhuber.io.scenes import read_scene
from tensorhuber.io.staging import replacing
from tensorhuber.io.study import Study
from tensorhuber.report import page
from tensorhuber.report.results import Results, file_names

SETTINGS = (
    "nonlinear",
    "preprocess",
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
        name: getattr(options, name)
        for name in ("response", "covariates", "confounds", "categorical", "groups", "time")
    }
    task = options.task or ("regression" if is_numeric else None)
    study = _scene(options, task) if options.labels else study_of(options, task=task, **columns)
    model = _estimator(options, study)
    for note in study.notes:
        print(note)
    inputs = study.inputs + [
        part for path in (options.mask, options.background) if path for part in parts_of(path)
    ]
    with (
        replacing(options.out, file_names(study), inputs, options.overwrite) as folder,
        placed(study.samples, options.scheduler) as samples,
        samples.opened() as samples,
    ):
        results = _fit(options, study, samples, model)
        results.write(folder, page.render(results))
    for note in results.all_notes[len(study.notes) :]:
        print(note)
    for name, test in zip(cycle(study.responses), results.evaluations):
        scores = {entrant: f"{score:.3g}" for entrant, score in test.scores.loc[test.measure].items()}
        lead = f"{page.ANSWERS[test.verdict].format(results.noun)}. " * (test in results.leading)
        print(
            f"{name}: "
            * (len(study.responses) > 1)
            + f"{lead}{test.measure[0].upper()}{test.measure[1:]} on {test.split.name}: {scores['model']} "
            f"(without {results.noun} {scores['covariates']}, ridge {scores['ridge']}, PLS {scores['pls']})"
            + f", p = {test.p_value:.3g}" * bool(np.isfinite(test.p_value))
            + "."
        )
    if results.significance:
        print(f"{len(results.clusters)} significant cluster(s) at a family-wise error of 5%.")
    print(f"Fitted {len(study.ids)} samples. Open {options.out / 'report.html'}")


def _scene(options: Namespace, task: str | None) -> Study:
    others = (
        "table",
        "covariates",
        "categorical",
        "time",
        "id",
        "paths",
        "variable",
        "sample_axis",
        "background",
    )
    refuse(options, others, "does not apply to a scene, whose every pixel is predicted from its window alone")
    if options.method.startswith("ktr"):
        raise ValueError(f"--method {options.method} cannot fill the holes of a scene. Use --method cp.")
    names = "window", "clouds", "groups", "confounds", "max_pixels", "memory_limit"
    given = {name: getattr(options, name) for name in names if getattr(options, name) is not None}
    return read_scene(options.images, options.labels, options.response, task=task, **given)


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
    find_device(options.device, study.samples)
    return model.set_params(**given, random_state=options.seed, verbose=options.verbose)


def _fit(options: Namespace, study: Study, samples: Samples, model: Any) -> Results:
    y, notes, evaluations = np.asarray(study.y), list(study.notes), []
    outside = outside_mask(getattr(model, "mask", None), samples)
    background = options.background and on_grid(options.background, samples.shape[1:], study.geometry)
    labels = np.unique(y, return_inverse=True)[1] if study.task == "classification" else None
    splits = outer_splits(samples, y, labels, outside, options.cv or 5, options.seed, study.time, study.lines)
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
        model.fit(samples.grouped(splits[0].units) if splits[0].steers else samples, y)
        bar.update()
        try:
            for split in tested:
                count = options.permutations * (split is splits[0])
                evaluations += cross_validate(model, samples, y, split, count, options.seed, bar.update)
        except ValueError as error:
            notes.append(f"Cross-validation was skipped, because a fold could not be fitted: {error}")
    if evaluations and isinstance(model, KruskalRegressor):
        errors = np.abs(y - evaluations[0].predictions)
        model.schema_["errors"] = np.quantile(errors, np.linspace(0, 1, 101), method="higher").tolist()
    test = partial(
        significance_map,
        samples.grouped(splits[0].units).transformed(model._preprocessing),
        mask=~outside.reshape(samples.shape[1:]),
        n_permutations=options.permutations,
        task=study.task,
        unordered=getattr(model, "unordered", None),
        time=splits[0].moments,
        random_state=options.seed,
    )
    maps = [test(column) for column in y.reshape(len(y), -1).T] if options.permutations else []
    return Results(
        study,
        samples,
        model,
        options.method,
        evaluations,
        maps,
        options.permutations,
        background,
        notes,
        options.line,
    )
