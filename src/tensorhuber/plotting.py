"""Figures of a fit. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from tensorhuber._arrays import Array
from tensorhuber._screening.domain import CUTOFF

__all__ = ["coefficient_map", "factor_profiles", "outlier_map", "predicted_against_observed", "rank_path"]

MOST_SLICES = 12
MOST_PROFILES = 8
COLOURS = {
    "ok": "#8c96a3",
    "filled": "#2a9d8f",
    "repaired": "#1f6fb2",
    "unusual": "#8e5bb5",
    "out of domain": "#5b3a8e",
    "outlier": "#e08a00",
    "rejected": "#c62828",
}


def coefficient_map(
    values: Any,
    ax: Axes | None = None,
    *,
    axes: Mapping[str, Any] | None = None,
    limit: float | None = None,
    colorbar: bool = True,
) -> Axes:
    """Draw a map of order 1 to 4, in colours centred on zero. A volume is drawn as its strongest slices.

    Parameters
    ----------
    values : fitted estimator, or array
        An estimator gives its `coef_` and its axes. For a pattern, pass ``model.pattern_``.
    axes : mapping, optional
        Each mode's name and coordinates, as in `Samples`.
    limit : float, optional
        The value of the deepest colour.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> coefficient_map(np.eye(3), Figure().subplots()).images[0].get_clim()
    (-1.0, 1.0)
    """
    if hasattr(values, "fit"):
        _fitted(values, "coef_")
        if values.coef_.ndim > values.ignored_.ndim:
            raise ValueError(
                "The model has a map for each response or class. Pass one, such as model.coef_[0]."
            )
        values, axes = values.coef_, axes or values.axes_
    values = np.asarray(values, float)
    named = _named_axes(axes, values.shape)
    named, values = (
        [axis for axis, size in zip(named, values.shape) if size > 1] or named[:1],
        np.atleast_1d(values.squeeze()),
    )
    if values.ndim > 4:
        raise ValueError(f"A map of order {values.ndim} cannot be drawn. Slice or sum it to order 4 or less.")
    ax, limit = _canvas(ax), limit or float(np.nanmax(np.abs(values), initial=0)) or 1.0
    if values.ndim == 1:
        ax.axhline(0, color="0.7", linewidth=0.8)
        ax.plot(values, color=COLOURS["repaired"], marker="o" if len(values) < 30 else "")
        ax.set_ylim(-1.05 * limit, 1.05 * limit)
        _label(ax.xaxis, *named[0])
        return ax
    # NIfTI's first axis runs from side to side, and its second upward.
    is_anatomical = named[0][0] in ("x (mm)", "y (mm)", "z (mm)", "i")
    if is_anatomical:
        values, named = values.swapaxes(0, 1), [named[1], named[0], *named[2:]]
    picture = values if values.ndim == 2 else _montage(ax, values, named[2:], is_anatomical)
    is_square = 0.2 < values.shape[0] / values.shape[1] < 5
    image = ax.imshow(
        picture,
        cmap="RdBu_r",
        vmin=-limit,
        vmax=limit,
        interpolation="nearest",
        aspect="equal" if is_square else "auto",
        origin="lower" if is_anatomical else "upper",
    )
    image.set_cmap(image.get_cmap().with_extremes(bad="0.75"))
    for axis, (name, coordinates), length in zip((ax.yaxis, ax.xaxis), named, picture.shape):
        _label(axis, name, coordinates, length)
    if colorbar:
        ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.03, 1)))
    return ax


def factor_profiles(model: Any, mode: int | str = 0, ax: Axes | None = None) -> Axes:
    """Draw each leading component's vector along one `mode`, given by number or name."""
    if _fitted(model, "factors_") is None or model.coef_.ndim > model.ignored_.ndim:
        raise ValueError(
            "The model has no factors, or has a set for each response. Fit one response with structure='cp'."
        )
    named = _named_axes(model.axes_, model.coef_.shape)
    names = [name for name, _ in named]
    if mode not in (*names, *range(-len(names), len(names))):
        raise ValueError(f"mode={mode!r} is not valid: give 0 to {len(names) - 1}, or one of {names}.")
    index, ax = names.index(mode) if isinstance(mode, str) else mode, _canvas(ax)
    ax.axhline(0, color="0.7", linewidth=0.8)
    for number, vector in enumerate(model.factors_[index].T[:MOST_PROFILES], 1):
        ax.plot(vector, label=f"component {number}")
    _label(ax.xaxis, *named[index])
    ax.set_ylabel("loading")
    ax.legend(frameon=False)
    return ax


def predicted_against_observed(
    observed: Any, predicted: Any, ax: Axes | None = None, *, verdicts: Any = None
) -> Axes:
    """Draw held-out predictions against observations, coloured by the `verdicts` of `diagnose`."""
    ax, observed, predicted = _canvas(ax), np.asarray(observed, float), np.asarray(predicted, float)
    low, high = _window(np.append(observed, predicted))
    ax.plot([low, high], [low, high], color="0.7", linewidth=0.8, zorder=0)
    _scatter(ax, observed, predicted, verdicts, (low, high), (low, high))
    ax.set(xlabel="observed", ylabel="predicted", aspect="equal")
    return ax


def outlier_map(diagnosis: Any, ax: Axes | None = None, *, distances: bool = False) -> Axes:
    """Draw residuals against the outlyingness of images, from a table of `diagnose` or a model.

    With `distances`, or where the table has no residuals, draw the orthogonal against the score distance.
    """
    table, ax = _fitted(diagnosis, "diagnosis_") if hasattr(diagnosis, "fit") else diagnosis, _canvas(ax)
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
    table = _fitted(model, "selection_")
    table = table[table["response"] == 0] if "response" in table else table
    path, fitted = table.dropna(subset="evidence"), table[table["evidence"].isna()]["rank"].dropna()
    if path.empty:
        raise ValueError(
            "The model tried no ranks. Fit with structure='auto', 'cp' or 'tucker', and no penalty."
        )
    chosen = fitted.iloc[0] if len(fitted) else None
    ax, ranks, evidence = _canvas(ax), [str(rank) for rank in path["rank"]], path["evidence"].to_numpy()
    ax.plot(ranks, evidence - evidence.max(), "o-", color=COLOURS["repaired"])
    if str(chosen) in ranks:
        ax.axvline(str(chosen), color=COLOURS["outlier"], label="chosen", zorder=0)  # type: ignore[arg-type]
        ax.legend(frameon=False)
    ax.set(xlabel="rank", ylabel="log evidence, from the best")
    return ax


def _fitted(model: Any, name: str) -> Any:
    if not hasattr(model, name):
        remedy = "Use TensorRegressor or TensorClassifier" if hasattr(model, "coef_") else "Fit it first"
        raise ValueError(f"This {type(model).__name__} has no {name} to draw. {remedy}.")
    return getattr(model, name)


def _canvas(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _named_axes(axes: Mapping[str, Any] | None, shape: tuple[int, ...]) -> list[tuple[str, Array]]:
    axes = axes or {f"mode {mode}": None for mode in range(len(shape))}
    return [
        (name, np.arange(size) if values is None else np.asarray(values))
        for (name, values), size in zip(axes.items(), shape, strict=True)
    ]


def _text(value: Any) -> str:
    return (f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)).replace("$", r"\$")


def _label(axis: Any, name: str, coordinates: Array, length: int = 0) -> None:
    """Cells are drawn at their indices, so that any coordinates will do. In a montage they repeat."""
    size = len(coordinates)
    starts = np.arange(0, max(length, size), size + 1)
    ticks = np.array(MaxNLocator(max(6 // len(starts), 2), integer=True).tick_values(0, size - 1))
    ticks = ticks[(ticks >= 0) & (ticks < size * (1 if len(starts) == 1 else 0.8))]
    axis.set_ticks(np.add.outer(starts, ticks).ravel())
    axis.set_major_formatter(
        FuncFormatter(lambda at, _: _text(coordinates[min(round(at) % (size + 1), size - 1)]))
    )
    axis.set_label_text(_text(name))


def _montage(ax: Axes, values: Array, named: list[tuple[str, Array]], upward: bool) -> Array:
    """Tile slices: all of a few, or else the strongest of each stretch."""
    height, width, *rest = values.shape
    slices = values.reshape(height, width, prod(rest))
    energy = np.nansum(slices**2, axis=(0, 1))
    live = (
        np.flatnonzero(energy > 0.01 * energy.max())
        if len(energy) > MOST_SLICES and energy.any()
        else np.arange(len(energy))
    )
    chosen = [part[energy[part].argmax()] for part in np.array_split(live, min(MOST_SLICES, len(live)))]
    rows = int(np.clip(round(np.sqrt(len(chosen) / 1.5)), 1, 3))
    columns = -(-len(chosen) // rows)
    picture = np.full((rows * (height + 1) - 1, columns * (width + 1) - 1), np.nan)
    for tile, index in enumerate(chosen):
        row, column = divmod(tile, columns)
        top, left = (rows - 1 - row if upward else row) * (height + 1), column * (width + 1)
        picture[top : top + height, left : left + width] = slices[..., index]
        title = "\n".join(
            f"{_text(name)} = {_text(at[k])}" for (name, at), k in zip(named, np.unravel_index(index, rest))
        )
        ax.text(
            left - 0.3,
            top + (height - 0.8 if upward else -0.2),
            title,
            fontsize=7,
            va="top",
            bbox={"color": "white", "alpha": 0.6, "pad": 0},
        )
    return picture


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
