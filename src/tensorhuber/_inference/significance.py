"""A map of each cell's association with y, corrected by the largest statistic (Nichols & Holmes, 2002)."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from tensorhuber._arrays import Array, host
from tensorhuber._data.samples import Samples, as_numbers
from tensorhuber._estimators import checks, settings
from tensorhuber._formats.image import millimetres
from tensorhuber._inference.permutations import Adjustment, Null
from tensorhuber._threads import own_threads, spread

# The statistics of this many cells by as many permutations stay in the cache.
TILE = 384
# A cell's values are cut off at this multiple of the 0.9 quantile of their distances from the median,
# which is four deviations of normal noise. This many samples measure it.
REACH, N_MEASURED = 2.5, 101


@dataclass(frozen=True, eq=False)
class SignificanceMap:
    """The result of `significance_map`.

    Attributes
    ----------
    statistic : array shaped like one sample
        Student's t, which with two classes is positive where the second is higher. With more, Fisher's F.
    p_corrected : array shaped like one sample
        The chance that, were there no association, any cell would have so large a statistic.
    clusters : DataFrame
        Each connected region of one sign with ``p_corrected <= alpha``: its `peak` statistic, `size` in
        cells, the `p` of its peak, and that cell's coordinates and `index`.
    """

    statistic: Array
    p_corrected: Array
    clusters: pd.DataFrame


def significance_map(
    data: Any,
    y: Any,
    mask: Any = None,
    n_permutations: int = 5000,
    *,
    task: str | None = None,
    alpha: float = 0.05,
    unordered: Any = None,
    time: Any = None,
    random_state: Any = 0,
) -> SignificanceMap:
    """Test each cell for an association with y beyond the covariates and confounds.

    No model is fitted. Far values of y and of X are bounded, holes are passed over, and permutations respect
    the groups. The chance of any false alarm in the map is at most `alpha`.

    Parameters
    ----------
    data : Samples, or array of shape (N, I1, ..., ID)
    y : array of shape (N,)
    mask, unordered
        As for `TensorRegressor`. A cluster does not extend along an unordered mode.
    task : {"regression", "classification"}, optional
        By default text, a categorical and two values are classes.
    time : array of shape (N,), optional
        For a time series, which is then shifted and not shuffled.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 8, 8))
    >>> significance_map(X, X[:, 2, 3] + X[:, 2, 4]).clusters[["size", "mode 0"]].values.tolist()
    [[2, 2]]
    """
    samples = data if isinstance(data, Samples) else Samples(data)
    checks.require_count("n_permutations", n_permutations)
    checks.require_choice("task", task, (None, "regression", "classification"))
    checks.require("alpha", alpha, 0 < alpha < 1, "between 0 and 1")
    outside, ordered = settings.outside_mask(mask, samples), settings.ordered_modes(unordered, samples)
    null = Null.of(
        response_rows(samples, y, task),
        nuisance_of(samples),
        checks.group_codes(samples),
        order_of(samples, time),
        None,
    )
    if not len(null.scores) or null.adjust.freedom <= len(null.scores):
        warnings.warn("The covariates, confounds and groups leave nothing of y to test.", stacklevel=2)
        correlations, peaks = np.zeros(outside.size), np.zeros(1)
    else:
        draws = null.draws(n_permutations, checks.generator(random_state))
        with own_threads(), samples.opened() as opened:
            correlations, peaks = cell_correlations(opened, outside, null.adjust, draws)
    p = 1 - np.sort(peaks).searchsorted(np.abs(correlations) * (1 - 1e-5)) / len(peaks)
    count = max(len(null.scores), 1)
    ratios = correlations**2 / np.maximum(1 - correlations**2, 1e-7) * (null.adjust.freedom - count) / count
    statistic = (ratios if count > 1 else np.copysign(np.sqrt(np.abs(ratios)), correlations)).reshape(
        samples.shape[1:]
    )
    p = p.reshape(statistic.shape)
    return SignificanceMap(statistic, p, _clusters(statistic, p, alpha, ordered, samples))


def response_rows(samples: Samples, y: Any, task: str | None) -> Array:
    """y as `Null` takes it."""
    task = task or ("classification" if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype) else None)
    y = np.asarray(host(y))
    if y.shape[1:] not in ((), (1,)) or not y.ndim:
        raise ValueError(f"y has shape {y.shape}. Give one number or label for each sample.")
    samples.check_length("y", len(y := y.ravel()))
    checks.require_finite(np.where(pd.isna(y), np.nan, 0), "y")
    if task is None:
        is_text = any(isinstance(value, str | bytes) for value in y[:1])
        task = "classification" if is_text or len(np.unique(y)) == 2 else "regression"
    if task == "regression":
        return checks.require_finite(as_numbers(y, "y"), "y")[None]
    if len(classes := np.unique(y)) > max(len(y) // 2, 2):
        raise ValueError(
            f"y has {len(classes)} different labels, too many for classes. Give numbers as numbers."
        )
    return y == classes[:, None]


def nuisance_of(samples: Samples) -> Array:
    return np.hstack([checks.confounds_of(samples), checks.covariates_of(samples)])


def order_of(samples: Samples, time: Any) -> Array | None:
    if time is None:
        return None
    samples.check_length("time", len(time))
    checks.require_finite(np.where(pd.isna(time), np.nan, 0), "time")
    return np.argsort(np.asarray(time), kind="stable")


def cell_correlations(
    samples: Samples, outside: Array, adjust: Adjustment, draws: Array
) -> tuple[Array, Array]:
    """Each cell's correlation with the first of `draws`, and each draw's largest one in any cell."""
    count, contrasts, n = draws.shape
    correlations, peaks, used = np.zeros(outside.size), np.zeros(count), np.flatnonzero(~outside)
    tiles = [
        part.reshape(-1, n).T.copy()
        for part in np.array_split(draws, min(-(-count * contrasts // TILE), count))
    ]

    def test(values: Array) -> tuple[Array, Array]:
        cells = _unit_cells(values, adjust)
        largest: list[Array] = []
        for tile in tiles:
            found = cells @ tile
            if contrasts > 1:
                found = np.sqrt(np.square(found, out=found).reshape(len(cells), -1, contrasts).sum(axis=2))
            if not largest:
                own = found[:, 0].copy()
            largest.append(np.abs(found, out=found).max(axis=0))
        return own, np.concatenate(largest)

    # A cell's test needs all samples, so X is read in as few stretches of cells as memory allows.
    stretch = max(min(samples.memory_limit // 32, 2**26) // n, 1)
    for cells in np.split(used, range(stretch, len(used), stretch)):
        values = samples.blocks().join(partial(_columns, cells))
        results = spread(test, np.split(values, range(TILE, len(cells), TILE), axis=1))
        correlations[cells] = np.concatenate([own for own, _ in results])
        peaks = np.max([peaks, *(largest for _, largest in results)], axis=0)
    return correlations, peaks


def _columns(cells: Array, block: Array, _: slice) -> Array:
    return block[:, cells]


def _unit_cells(values: Array, adjust: Adjustment) -> Array:
    """(cells, N): bounded, adjusted and of norm one. A cell that does not vary is zero, and so is a hole."""
    values = np.array(values.T, float, order="C")
    holes = ~np.isfinite(values)
    values[holes] = np.nan
    few = np.linspace(0, values.shape[1] - 1, min(values.shape[1], N_MEASURED)).astype(int)
    centre = _quantile(values[:, few], 0.5)
    values -= centre
    limit = REACH * _quantile(np.abs(values[:, few]), 0.9)
    values[holes] = 0
    limit = np.where(limit > 0, limit, np.inf)
    values = values.clip(-limit, limit, out=values)
    rest = adjust(values)
    if holes.any():
        rest = adjust(np.where(holes, 0, rest))
    sizes, before = (np.sqrt(np.vecdot(part, part))[:, None] for part in (rest, values))
    return (rest / np.where(sizes > 1e-5 * before, sizes, np.inf)).astype(np.float32)


def _quantile(values: Array, level: float) -> Array:
    """Of each row's observed values, as a column. NumPy's `nanquantile` loops over rows in Python."""
    places = (level * np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True) - 1, 0)).astype(int)
    return np.nan_to_num(np.take_along_axis(np.sort(values), places, axis=1))


def _clusters(
    statistic: Array, p: Array, alpha: float, ordered: tuple[bool, ...], samples: Samples
) -> pd.DataFrame:
    touch = ndimage.generate_binary_structure(p.ndim, 1)
    for mode in np.flatnonzero(np.logical_not(ordered)):
        touch.swapaxes(0, mode)[[0, 2]] = False
    above, below = (
        ndimage.label((p <= alpha) & (sign * statistic > 0), touch)[0].ravel() for sign in (1, -1)
    )
    labels = above + np.where(below, below + above.max(), 0)
    cells = np.flatnonzero(labels)
    cells = cells[np.argsort(-np.abs(statistic.flat[cells]), kind="stable")]
    peaks = cells[np.sort(np.unique(labels[cells], return_index=True)[1])]
    index = np.unravel_index(peaks, p.shape)
    table = {"peak": statistic[index], "size": np.bincount(labels)[labels[peaks]], "p": p[index]}
    indices = pd.Series(list(zip(*(part.tolist() for part in index))), dtype=object)
    return pd.DataFrame(table | _coordinates(index, samples) | {"index": indices})


def _coordinates(index: tuple[Array, ...], samples: Samples) -> dict[str, Array]:
    geometry = samples.geometry
    axes: dict[str, Any] = dict(geometry.axes) if geometry and not samples.axes else samples.axes or {}
    axes = axes or dict.fromkeys(f"mode {mode}" for mode in range(len(index)))
    found = {
        name: at if values is None else np.asarray(values)[at]
        for (name, values), at in zip(axes.items(), index)
    }
    if (
        geometry and "voxel grid" in geometry.grid and len(index) >= 3
    ):  # An oblique grid needs the whole affine.
        world = np.array(geometry.grid["voxel grid"])[:3] @ [*index[:3], np.ones(len(index[0]))]
        return dict(zip(("x (mm)", "y (mm)", "z (mm)"), world * millimetres(geometry.place))) | dict(
            list(found.items())[3:]
        )
    return found
