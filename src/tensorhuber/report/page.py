"""The report: one page, with its pictures inside it."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tensorhuber import plotting
from tensorhuber.report.results import Results

MOST_MAPS = 10
MOST_SUSPECTS = 6
ANSWERS = {
    "help": "The images help",
    "add nothing": "The images add nothing",
    "cannot tell": "The data cannot tell whether the images help",
}


def render(results: Results) -> str:
    model, table, shape = results.model, results.table, results.samples.shape[1:]
    names = results.map_names[:MOST_MAPS]
    maps = [
        (name, *(_picture(partial(_draw_map, values, axes=model.axes_)) for values in pair))
        for name, *pair in zip(names, model.coef_.reshape(-1, *shape), model.pattern_.reshape(-1, *shape))
    ]
    fits = []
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
            fits.append((name, _picture(draw)))
    is_screened = "outlyingness" in table
    suspects = table[~table["verdict"].isin(["ok", "filled"])]
    selection = getattr(model, "selection_", None)
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["number"] = _number
    return environment.get_template("page.html").render(
        summary=results.summary,
        answers=ANSWERS,
        maps=maps,
        fits=fits,
        outliers=_picture(lambda ax: plotting.outlier_map(table, ax)) if is_screened else None,
        distances=_picture(lambda ax: plotting.outlier_map(table, ax, distances=True))
        if is_screened
        else None,
        n_suspects=len(suspects),
        suspects=_suspects(results, suspects),
        effects=list(zip(model.covariate_names_, model.covariate_coef_.T)),
        selection=None
        if selection is None
        else selection.astype(object).where(selection.notna(), None).to_dict("records"),
    )


def _suspects(results: Results, suspects: Any) -> list[dict[str, Any]]:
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
        picture = _picture(partial(_draw_map, difference, axes=results.model.axes_), 4.4, 3.3)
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
                "picture": picture,
            }
        )
    return shown


def _draw_map(values: Any, ax: Axes, axes: Any) -> None:
    if values.ndim > 4:
        values, axes = values.reshape(*values.shape[:3], -1), None
    plotting.coefficient_map(values, ax, axes=axes)


def _picture(draw: Callable[[Axes], Any], width: float = 5.6, height: float = 4.2) -> str:
    figure, stream = Figure(figsize=(width, height), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(stream, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()


def _number(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return ", ".join(map(_number, value))
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"
    return "–" if value is None else str(value)
