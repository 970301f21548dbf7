"""Figures of predictions, outliers and choices."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from tensorhuber._arrays import Array
from tensorhuber._estimators.verdicts import COLOURS
from tensorhuber._screening.domain import CUTOFF
from tensorhuber.plotting._common import canvas, fitted, text


def predicted_against_observed(
    observed: Any, predicted: Any, ax: Axes | None = None, *, verdicts: Any = None
) -> Axes:
    """Draw held-out predictions against observations, coloured by the `verdicts` of `diagnose`."""
    ax, observed, predicted = canvas(ax), np.asarray(observed, float), np.asarray(predicted, float)
    low, high = _window(np.append(observed, predicted))
    ax.plot([low, high], [low, high], color="0.7", linewidth=0.8, zorder=0)
    _scatter(ax, observed, predicted, verdicts, (low, high), (low, high))
    ax.set(xlabel="observed", ylabel="predicted", aspect="equal")
    return ax


def response_curve(model: Any, X: Any, y: Any = None, ax: Axes | None = None, *, output: int = 0) -> Axes:
    """Draw the predictions, and y, along the projection of the images on which they depend most.

    For a linear model that is the images' score. `output` chooses among responses or classes.
    """
    fitted(model, "importance_")
    reading, ax = model._read(X), canvas(ax)
    is_known = np.isfinite(reading.eta[:, output])
    along, predicted = reading.leading[is_known, output], model._expected(reading.eta)[is_known, output]
    along = (along - np.median(along)) / (np.ptp(np.quantile(along, [0.16, 0.84])) / 2 or 1)
    shown = predicted
    if y is not None:
        observed = model._encode(y)[output, is_known]
        ax.scatter(along, observed, s=10, color=COLOURS["ok"], alpha=0.6, linewidths=0, label="observed")
        shown = np.append(shown, observed)
    ax.scatter(along, predicted, s=8, color=COLOURS["repaired"], alpha=0.6, linewidths=0, label="predicted")
    bins = np.array_split(along.argsort(), max(int(len(along) ** 0.5), 1))
    means = np.array([[along[rows].mean(), predicted[rows].mean()] for rows in bins])
    ax.plot(*means.T, color=COLOURS["outlier"], label="mean prediction")
    ax.set(xlabel="leading projection (deviations)", xlim=_window(along), ylim=_window(shown))
    ax.set_ylabel("probability" if hasattr(model, "classes_") else "response")
    ax.legend(fontsize=8, framealpha=0.6)
    return ax


def roc_curves(observed: Any, probabilities: Any, ax: Axes | None = None, *, folds: Any = None) -> Axes:
    """Draw each class against the rest. Given `folds`, the curve is the mean of those within each."""
    ax, grid = canvas(ax), np.linspace(0, 1, 201)
    for name, marks, chances in _against_the_rest(observed, probabilities):
        parts = [folds == fold for fold in np.unique(folds)] if folds is not None else []
        parts = [rows for rows in parts if 0 < marks[rows].mean() < 1] or [np.ones(len(marks), bool)]
        lines = [np.interp(grid, *roc_curve(marks[rows], chances[rows])[:2]) for rows in parts]
        line = np.average(lines, axis=0, weights=[marks[rows].var() * rows.sum() for rows in parts])
        ax.plot(np.r_[0, grid], np.r_[0, line], label=name)
    return _unit_square(ax, "1 − specificity", "sensitivity")


def calibration_curves(observed: Any, probabilities: Any, ax: Axes | None = None) -> Axes:
    """Draw how often each class occurs against its predicted probability, in bins of equal size."""
    ax = canvas(ax)
    for name, marks, chances in _against_the_rest(observed, probabilities):
        bins = np.array_split(chances.argsort(), np.clip(len(marks) // 20, 2, 10))
        ax.plot(*np.array([[chances[rows].mean(), marks[rows].mean()] for rows in bins]).T, "o-", label=name)
    return _unit_square(ax, "predicted probability", "observed share")


def _against_the_rest(observed: Any, probabilities: Any) -> list[tuple[str, Array, Array]]:
    classes, probabilities = np.unique(observed), np.asarray(probabilities)
    if probabilities.shape != (len(observed), len(classes)):
        raise ValueError(f"probabilities has shape {probabilities.shape}. Give a column for each class.")
    every = [
        (text(name), np.asarray(observed) == name, column) for name, column in zip(classes, probabilities.T)
    ]
    return every[len(classes) == 2 :]


def _unit_square(ax: Axes, across: str, up: str) -> Axes:
    if len(ax.lines) <= 10:
        ax.legend(ax.lines, [str(line.get_label()) for line in ax.lines], fontsize=8, frameon=False)
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=0.8, zorder=0)
    ax.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return ax


def outlier_map(diagnosis: Any, ax: Axes | None = None, *, distances: bool = False) -> Axes:
    """Draw residuals against the outlyingness of images, from a table of `diagnose` or a model.

    With `distances`, or where the table has no residuals, draw the orthogonal against the score distance.
    """
    table, ax = fitted(diagnosis, "diagnosis_") if hasattr(diagnosis, "fit") else diagnosis, canvas(ax)
    table = table.assign(residual=table.filter(like="residual").iloc[:, 0]).dropna(subset="outlyingness")
    if distances or table["residual"].isna().all():
        if "score_distance" not in table:
            raise ValueError("The table has no distances. Give one from diagnose.")
        x, y = table["score_distance"].to_numpy(), table["orthogonal_distance"].to_numpy()
        _scatter(ax, x, y, table["verdict"], (0, _window(x, 40)[1]), (0, _window(y, 40)[1]))
        ax.set(xlabel="score distance", ylabel="orthogonal distance")
        return ax
    x, y = table["outlyingness"].to_numpy(), table["residual"].to_numpy()
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.axvline(CUTOFF, color="0.7", linewidth=0.8, linestyle="--", zorder=0)
    _scatter(ax, x, y, table["verdict"], (0, 1.05 * max(x.max(), CUTOFF + 1)), _window(y, 40))
    ax.set(xlabel="image outlyingness", ylabel="residual")
    return ax


def rank_path(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the evidence for each rank that was tried, and mark the low-rank candidate's."""
    table = fitted(model, "selection_")
    table = table[table["response"] == 0] if "response" in table else table
    path, final = table.dropna(subset="evidence"), table[table["evidence"].isna()]["rank"].dropna()
    if path.empty:
        raise ValueError(
            "The model tried no ranks. Fit with structure='auto', 'cp' or 'tucker', and no penalty."
        )
    chosen = final.iloc[0] if len(final) else None
    ax, ranks, evidence = canvas(ax), [str(rank) for rank in path["rank"]], path["evidence"].to_numpy()
    ax.plot(ranks, evidence - evidence.max(), "o-", color=COLOURS["repaired"])
    if str(chosen) in ranks:
        ax.axvline(str(chosen), color=COLOURS["outlier"], label="chosen", zorder=0)  # type: ignore[arg-type]
        ax.legend(frameon=False)
    ax.set(xlabel="rank", ylabel="log evidence, from the best")
    return ax


def _window(values: Array, reach: float = 8) -> tuple[float, float]:
    """Limits that one wild value cannot stretch."""
    lower, upper = np.quantile(values, [0.15, 0.85])
    near = (
        values[np.abs(values - (lower + upper) / 2) <= reach * (upper - lower)] if upper > lower else values
    )
    margin = 0.05 * np.ptp(near) or 1.0
    return near.min() - margin, near.max() + margin


def _scatter(
    ax: Axes, x: Array, y: Array, verdicts: Any, x_limits: tuple[float, float], y_limits: tuple[float, float]
) -> None:
    """A point beyond the limits is drawn on the edge, as a triangle."""
    verdicts = np.full(len(x), "ok") if verdicts is None else np.asarray(verdicts)
    near_x, near_y = x.clip(*x_limits), y.clip(*y_limits)
    beyond = (near_x != x) | (near_y != y)
    for verdict in sorted(
        set(verdicts), key=lambda name: list(COLOURS).index(name) if name in COLOURS else 0
    ):
        style: dict[str, Any] = {
            "color": COLOURS.get(verdict, COLOURS["ok"]),
            "s": 14,
            "alpha": 0.8,
            "linewidths": 0,
            "clip_on": False,
        }
        for marker, marks in (("o", ~beyond), ("^", beyond)):
            marks = marks & (verdicts == verdict)
            ax.scatter(
                near_x[marks], near_y[marks], marker=marker, label=verdict if marker == "o" else None, **style
            )
    ax.set(xlim=x_limits, ylim=y_limits)
    if len(set(verdicts)) > 1:
        ax.legend(fontsize=8, framealpha=0.6)
