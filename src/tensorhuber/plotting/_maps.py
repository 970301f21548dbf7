"""Figures of maps and factors."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tensorhuber._arrays import Array
from tensorhuber._estimators.verdicts import COLOURS
from tensorhuber.plotting._common import canvas, fitted, label, named_axes, text

MOST_SLICES = 12
MOST_PROFILES = 8


def coefficient_map(
    values: Any,
    ax: Axes | None = None,
    *,
    axes: Mapping[str, Any] | None = None,
    limit: float | None = None,
    colorbar: bool = True,
    unordered: Sequence[int] = (),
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
    unordered : sequence of int, optional
        Modes whose cells are all named and never joined by a line, as are those with names for coordinates.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> coefficient_map(np.eye(3), Figure().subplots()).images[0].get_clim()
    (-1.0, 1.0)
    """
    if hasattr(values, "fit"):
        fitted(values, "coef_")
        if values.coef_.ndim > values.ignored_.ndim:
            raise ValueError(
                "The model has a map for each response or class. Pass one, such as model.coef_[0]."
            )
        unordered = unordered or unordered_modes(values)
        values, axes = values.coef_, axes or values.axes_
    values = np.asarray(values, float)
    named = named_axes(axes, values.shape)
    loose = {name for mode, (name, at) in enumerate(named) if mode in unordered or at.dtype.kind in "OSU"}
    named, values = (
        [axis for axis, size in zip(named, values.shape) if size > 1] or named[:1],
        np.atleast_1d(values.squeeze()),
    )
    if values.ndim > 4:
        raise ValueError(f"A map of order {values.ndim} cannot be drawn. Slice or sum it to order 4 or less.")
    ax, limit = canvas(ax), limit or float(np.nanmax(np.abs(values), initial=0)) or 1.0
    if values.ndim == 1:
        ax.axhline(0, color="0.7", linewidth=0.8)
        if named[0][0] in loose:
            ax.bar(np.arange(len(values)), values, color=COLOURS["repaired"])
        else:
            ax.plot(values, color=COLOURS["repaired"], marker="o" if len(values) < 30 else "")
        ax.set_ylim(-1.05 * limit, 1.05 * limit)
        label(ax.xaxis, *named[0], is_ordered=named[0][0] not in loose)
        return ax
    # NIfTI's first axis runs from side to side, and its second upward.
    is_anatomical = named[0][0] in ("x (mm)", "y (mm)", "z (mm)", "i")
    if is_anatomical:
        values, named = values.swapaxes(0, 1), [named[1], named[0], *named[2:]]
    picture = values if values.ndim == 2 else _montage(ax, values, named[2:], is_anatomical)
    is_square = 0.2 < values.shape[0] / values.shape[1] < 5 and not loose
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
        label(axis, name, coordinates, length, name not in loose)
    if colorbar:
        ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.03, 1)))
    return ax


def factor_profiles(model: Any, mode: int | str = 0, ax: Axes | None = None) -> Axes:
    """Draw each leading component's vector along one `mode`, given by number or name."""
    if fitted(model, "factors_") is None or model.coef_.ndim > model.ignored_.ndim:
        raise ValueError(
            "The model has no factors, or has a set for each response. Fit one response with structure='cp'."
        )
    named = named_axes(model.axes_, model.coef_.shape)
    names = [name for name, _ in named]
    if mode not in (*names, *range(-len(names), len(names))):
        raise ValueError(f"mode={mode!r} is not valid: give 0 to {len(names) - 1}, or one of {names}.")
    index, ax = names.index(mode) if isinstance(mode, str) else mode, canvas(ax)
    ax.axhline(0, color="0.7", linewidth=0.8)
    is_ordered = index % len(names) not in unordered_modes(model) and named[index][1].dtype.kind not in "OSU"
    for number, vector in enumerate(model.factors_[index].T[:MOST_PROFILES], 1):
        ax.plot(vector, "-" if is_ordered else "o", label=f"component {number}")
    label(ax.xaxis, *named[index], is_ordered=is_ordered)
    ax.set_ylabel("loading")
    ax.legend(frameon=False)
    return ax


def unordered_modes(model: Any) -> list[int]:
    ordered = model._screen.ordered if hasattr(model, "_screen") else ()
    return [mode for mode, is_ordered in enumerate(ordered) if not is_ordered]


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
            f"{text(name)} = {text(at[k])}" for (name, at), k in zip(named, np.unravel_index(index, rest))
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
