"""A volume in three planes, as brain maps are published."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.optimize import linear_sum_assignment

from tensorhuber._arrays import Array
from tensorhuber.plotting._common import canvas

# Each plane's cut, its axes across and up, and the letters of its left and right edges.
PLANES = (0, 1, 2, "PA"), (1, 0, 2, "LR"), (2, 0, 1, "LR")


def three_planes(
    values: Any,
    ax: Axes | None = None,
    *,
    at: tuple[int, ...] | None = None,
    background: Any = None,
    affine: Any = None,
    limit: float | None = None,
) -> Axes:
    """Draw a 3-D map in three planes through the voxel `at`, by default its peak. Weak values fade out.

    Parameters
    ----------
    values, background : arrays of shape (I1, I2, I3)
        The background is drawn in grey.
    affine : array of shape (4, 4), optional
        From voxels to NIfTI's millimetres. With it the planes are sagittal, coronal and axial, and the
        subject's left is on the left, however the file orders its voxels.
    limit : float, optional
        The value of the deepest colour.
    """
    values, ax = np.nan_to_num(np.asarray(values, float)), canvas(ax)
    if values.ndim != 3:
        raise ValueError(f"A map of order {values.ndim} is no volume. Use coefficient_map.")
    point = np.array(np.unravel_index(np.abs(values).argmax(), values.shape) if at is None else at)
    grid = np.eye(4) if affine is None else np.asarray(affine, float)
    sizes, place = np.linalg.norm(grid[:3, :3], axis=0), grid @ [*point, 1]
    order = linear_sum_assignment(-np.abs(grid[:3, :3] / sizes))[1]
    flipped = tuple(np.flatnonzero(grid[np.arange(3), order] < 0).tolist())
    grey = np.zeros(values.shape) if background is None else np.nan_to_num(np.asarray(background, float))
    values, grey = (np.flip(volume.transpose(order), flipped) for volume in (values, grey))
    point, sizes = point[order], sizes[order]
    point[list(flipped)] = (np.array(values.shape) - 1 - point)[list(flipped)]
    limit, lengths, left = limit or float(np.abs(values).max()) or 1.0, sizes * values.shape, 0.0
    height, tones = lengths[1:].max(), np.quantile(grey, [0.02, 0.995])
    for cut, across, up, edges in PLANES:
        bottom = (height - lengths[up]) / 2
        style: dict[str, Any] = {"origin": "lower", "interpolation": "nearest"}
        style["extent"] = left, left + lengths[across], bottom, bottom + lengths[up]
        ax.imshow(
            _plane(grey, point, cut), cmap="gray", vmin=tones[0], vmax=tones[1] + 0.3 * np.ptp(tones), **style
        )
        part = _plane(values, point, cut)
        alpha = np.clip(3 * np.abs(part) / limit - 0.4, 0, 1)
        image = ax.imshow(part, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=alpha, **style)
        x, y = left + (point[across] + 0.5) * sizes[across], bottom + (point[up] + 0.5) * sizes[up]
        ax.plot([x], [y], "+", color="#35d07f", markersize=9)
        title = f"mode {cut} = {point[cut]}" if affine is None else f"{'xyz'[cut]} = {place[cut]:.3g} mm"
        ax.text(left + lengths[across] / 2, -0.02 * height, title, ha="center", va="top")
        for side, letter, align in zip((0, 1), edges * (affine is not None), ("left", "right")):
            ax.text(
                left + side * lengths[across], 1.01 * height, letter, ha=align, va="bottom", weight="bold"
            )
        left += lengths[across] + 0.06 * height
    ax.set(xlim=(0, left), ylim=(-0.1 * height, 1.1 * height), aspect="equal")
    ax.set_axis_off()
    ax.figure.colorbar(ScalarMappable(image.norm, image.cmap), cax=ax.inset_axes((1.0, 0.1, 0.012, 0.8)))
    return ax


def _plane(volume: Array, point: Array, cut: int) -> Array:
    return volume.take(point[cut], axis=cut).T
