"""The report: one page, with its pictures inside it."""

from functools import partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from tensorhuber import plotting
from tensorhuber.report.methods import methods
from tensorhuber.report.pictures import MapPainter, picture, scene_picture
from tensorhuber.report.results import Results

MOST_MAPS = 10
MOST_SUSPECTS = 6
ANSWERS = {
    "help": "The {} help",
    "add nothing": "The {} add nothing",
    "cannot tell": "The data cannot tell whether the {} help",
}


def render(results: Results) -> str:
    model, table, paint = results.model, results.table, MapPainter(results)
    is_screened, selection = "outlyingness" in table, getattr(model, "selection_", None)
    suspects = table[~table["verdict"].isin(["ok", "filled"])]
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["number"] = _number
    return environment.get_template("page.html").render(
        summary=results.summary,
        noun=results.noun,
        answers={verdict: answer.format(results.noun) for verdict, answer in ANSWERS.items()},
        scene=results.study.scene and scene_picture(results, results.study.scene),
        is_volume=paint.is_volume,
        maps=_maps(results, paint),
        fits=_fits(results),
        outliers=is_screened and picture(partial(plotting.outlier_map, table)),
        distances=is_screened and picture(partial(plotting.outlier_map, table, distances=True)),
        n_suspects=len(suspects),
        suspects=_suspects(results, suspects, paint),
        effects=list(zip(model.covariate_names_, model.covariate_coef_.T)),
        selection=selection is not None
        and selection.astype(object).where(selection.notna(), None).to_dict("records"),
        methods=methods(results),
    )


def _maps(results: Results, paint: MapPainter) -> list[tuple[str, str, str]]:
    """The kind, the response or class, and the picture of each."""
    model, shape = results.model, results.samples.shape[1:]
    maps = [
        ("significance", name, paint(found.statistic * (found.p_corrected <= 0.05)))
        for name, found in zip(results.study.responses[:MOST_MAPS], results.significance)
        if len(found.clusters)
    ]
    kinds = {"weights": model.coef_, "pattern": model.pattern_}
    if _is_curved(model):
        kinds["importance"] = model.importance_
    for place, name in enumerate(results.map_names[:MOST_MAPS]):
        maps += [(kind, name, paint(values.reshape(-1, *shape)[place])) for kind, values in kinds.items()]
    return maps


def _fits(results: Results) -> list[tuple[str, str, str]]:
    table, y, fits = results.table, results.study.y, []
    names = results.study.responses[:MOST_MAPS]
    for name, observed, predicted in zip(
        names, table.filter(regex="^observed"), table.filter(regex="^prediction")
    ):
        if results.study.task == "regression" and table[predicted].notna().all():
            draw = partial(
                plotting.predicted_against_observed,
                table[observed],
                table[predicted],
                verdicts=table["verdict"],
            )
            fits.append(("scatter", name, picture(draw)))
    for test in results.leading if results.study.task == "classification" else ():
        fits.append(
            ("roc", names[0], picture(partial(plotting.roc_curves, y, test.predictions, folds=test.folds)))
        )
        fits.append(
            ("calibration", names[0], picture(partial(plotting.calibration_curves, y, test.predictions)))
        )
    if _is_curved(results.model):
        fits.append(
            (
                "curve",
                results.map_names[0],
                picture(partial(plotting.response_curve, results.model, results.samples, y)),
            )
        )
    return fits


def _is_curved(model: Any) -> bool:
    return any(getattr(model, "_curves", ()))


def _suspects(results: Results, suspects: Any, paint: MapPainter) -> list[dict[str, Any]]:
    """The least trusted of each verdict in turn, each drawn as its difference from the usual image."""
    suspects = suspects.sort_values("weight", kind="stable")
    turns = suspects.groupby("verdict").cumcount()
    chosen = suspects.loc[turns.sort_values(kind="stable").index[:MOST_SUSPECTS]]
    if chosen.empty:
        return []
    samples, shown = results.samples, []
    few = np.linspace(0, len(samples) - 1, 15).astype(int)
    usual = samples.apply(lambda tensors: np.median(np.nan_to_num(tensors), axis=0), few)
    for row, record in zip(chosen.index, chosen.to_dict("records")):
        difference = samples.read(np.array([row]))[0] - usual.astype(float)
        observed, predicted = (
            [value for name, value in record.items() if name.startswith(kind)]
            for kind in ("observed", "prediction")
        )
        shown.append(
            {
                "id": record["id"],
                "verdict": record["verdict"],
                "weight": record["weight"],
                "observed": observed,
                "predicted": predicted,
                "picture": paint(difference, is_small=True),
            }
        )
    return shown


def _number(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return ", ".join(map(_number, value))
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"
    return "–" if value is None else str(value)
