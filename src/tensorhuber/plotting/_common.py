"""Axes and labels that all figures share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from tensorhuber._arrays import Array

MOST_NAMES = 160


def fitted(model: Any, name: str) -> Any:
    if not hasattr(model, name):
        remedy = "Use TensorRegressor or TensorClassifier" if hasattr(model, "coef_") else "Fit it first"
        raise ValueError(f"This {type(model).__name__} has no {name} to draw. {remedy}.")
    return getattr(model, name)


def canvas(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def named_axes(axes: Mapping[str, Any] | None, shape: tuple[int, ...]) -> list[tuple[str, Array]]:
    axes = axes or {f"mode {mode}": None for mode in range(len(shape))}
    return [
        (name, np.arange(size) if values is None else np.asarray(values))
        for (name, values), size in zip(axes.items(), shape, strict=True)
    ]


def text(value: Any) -> str:
    return (f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)).replace("$", r"\$")


def label(axis: Any, name: str, coordinates: Array, length: int = 0, is_ordered: bool = True) -> None:
    """Cells are drawn at their indices, so that any coordinates will do. In a montage they repeat."""
    size = len(coordinates)
    starts = np.arange(0, max(length, size), size + 1)
    ticks = np.array(MaxNLocator(max(6 // len(starts), 2), integer=True).tick_values(0, size - 1))
    ticks = ticks[(ticks >= 0) & (ticks < size * (1 if len(starts) == 1 else 0.8))]
    if not is_ordered and size <= MOST_NAMES and len(starts) == 1:
        ticks = np.arange(size)
        axis.set_tick_params(labelsize=min(9, 330 / size), labelrotation=90 * (axis.axis_name == "x"))
    axis.set_ticks(np.add.outer(starts, ticks).ravel())
    axis.set_major_formatter(
        FuncFormatter(lambda at, _: text(coordinates[min(round(at) % (size + 1), size - 1)]))
    )
    axis.set_label_text(text(name))
