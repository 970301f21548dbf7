"""The names and coordinates of X's modes: from pandas, xarray and MNE, and matched to a model's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tensorhuber._arrays import Array
from tensorhuber._formats.cells import numbered

Axes = dict[str, Array]


def unlabelled(X: Any) -> tuple[Any, dict[str, Any] | None]:
    """X's values, and its own labels as `axes` if it has any."""
    if isinstance(X, pd.DataFrame) and not X.columns.equals(pd.RangeIndex(X.shape[1])):
        name, values = numbered(X.columns) or ("", X.columns)
        return X, {str(X.columns.name or name or "column"): values}
    if is_labelled_array(X) and X.ndim > 1:
        axes = {str(name): X.indexes.get(name) for name in X.dims[1:]}
        has_labels = any(not name.startswith("dim_") or index is not None for name, index in axes.items())
        return X, axes if has_labels else None
    if hasattr(X, "ch_names") and hasattr(X, "get_data"):
        axes = {
            "channel": X.ch_names,
            "frequency": getattr(X, "freqs", None),
            "time": getattr(X, "times", None),
        }
        # By name, for some of MNE's classes would leave out bad channels.
        return X.get_data(picks=X.ch_names), {name: at for name, at in axes.items() if at is not None}
    return X, None


def is_labelled_array(X: Any) -> bool:
    """Whether it is a DataArray of xarray."""
    return hasattr(X, "coords") and hasattr(X, "indexes") and hasattr(X, "dtype")


def as_axes(axes: Mapping[str, ArrayLike | None], shape: tuple[int, ...]) -> Axes:
    if not isinstance(axes, Mapping) or len(axes) != len(shape):
        raise ValueError(f"axes must map a name to coordinates, or None, for each of the {len(shape)} modes.")
    named = {}
    for (name, given), size in zip(axes.items(), shape):
        values = np.arange(size) if given is None else np.asarray(given)
        if values.shape != (size,):
            raise ValueError(f"Axis {name!r} has {size} cells but {values.size} coordinates. Give one each.")
        named[name] = np.array(list(map(str, values))) if values.dtype == object else values
    return named


def alignment(axes: Axes, known: Axes) -> tuple[list[int], list[Array]]:
    """For each of the `known` modes, its place in `axes` and the place there of each of its coordinates."""
    names = list(axes)
    if len(names) != len(known) or (len(names) > 1 and set(names) != set(known)):
        raise ValueError(
            f"X has the modes {names}, but the model was fitted on {list(known)}. "
            "Put the samples first, and name the modes as at fit."
        )
    order = [names.index(name) for name in known] if len(names) > 1 else [0]
    return order, [_places(names[mode], axes[names[mode]], own) for mode, own in zip(order, known.values())]


def _places(name: str, values: Array, known: Array) -> Array:
    if len(values) == len(known):
        places = np.empty(len(known), int)
        places[np.argsort(known, kind="stable")] = np.argsort(values, kind="stable")
        if values.dtype.kind in "fiu" and known.dtype.kind in "fiu":
            # Single precision rounds a coordinate, but never halfway to its neighbour.
            steps = np.diff(np.unique(known).astype(float))
            slack = min(1e-6 * np.abs(known).max(), steps.min(initial=np.inf) / 2)
            is_same = np.allclose(values[places], known, 0, slack)
        else:
            is_same = np.array_equal(values[places], known)
        if is_same and (len(np.unique(known)) == len(known) or (np.diff(places) > 0).all()):
            return places
    raise ValueError(
        f"Axis {name!r} differs from the model's in its coordinates: it has {_span(values)}, "
        f"and the model {_span(known)}. Bring X onto the same grid."
    )


def _span(values: Array) -> str:
    return f"{len(values)} ({', '.join(map(str, values[:3]))}, …, {values[-1]})"
