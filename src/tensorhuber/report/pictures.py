"""The report's pictures, as data for a page."""

import base64
import io
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from tensorhuber import plotting
from tensorhuber._arrays import Array
from tensorhuber._data.passes import cell_means
from tensorhuber._data.samples import Samples
from tensorhuber._formats.image import millimetres
from tensorhuber._formats.scene import Scene, Windows
from tensorhuber.io.mapping import class_colours
from tensorhuber.plotting._common import text
from tensorhuber.plotting._maps import unordered_modes
from tensorhuber.report.results import Results

MOST_PEAKS = 3
# The pixels along the longer side of a scene's picture.
PREVIEW = 150


class MapPainter:
    """It draws all maps of a study alike. Volumes are cut at the same voxels in every one."""

    def __init__(self, results: Results) -> None:
        self._results, geometry = results, results.study.geometry
        self._axes, self._unordered = results.model.axes_, unordered_modes(results.model)
        shape, self._affine = results.samples.shape[1:], None
        if "voxel grid" in geometry.grid:
            self._affine = np.diag([millimetres(geometry.place)] * 3 + [1]) @ geometry.grid["voxel grid"]
        is_cube = not geometry.axes and not self._unordered and 8 <= min(shape) >= max(shape) / 4
        self.is_volume = len(shape) == 3 and min(shape) > 1 and (self._affine is not None or is_cube)

    def __call__(self, values: Array, is_small: bool = False) -> str:
        if self.is_volume:
            cuts = [None] if is_small else self._peaks
            style: dict[str, Any] = {"background": self._background, "affine": self._affine}
            draws = [partial(plotting.three_planes, values, at=at, **style) for at in cuts]
            return picture(*draws, size=(4.8, 1.9) if is_small else (9.6, 3.3))
        axes = self._axes
        if self._results.study.scene:  # A window is small, and its bands say more.
            values, axes = values.mean(axis=(0, 1)), dict(list(axes.items())[2:])
        if values.ndim > 4:
            values, axes = values.reshape(*values.shape[:3], -1), None
        draw = partial(
            plotting.coefficient_map,
            values,
            axes=axes,
            unordered=() if self._results.study.scene else self._unordered,
        )
        return picture(draw, size=(4.4, 3.3) if is_small else (5.6, 4.2))

    @cached_property
    def _peaks(self) -> list[Any]:
        """Those of the strongest clusters, or else of the pattern."""
        peaks = [at for found in self._results.significance for at in found.clusters["index"]]
        pattern = (
            np.abs(self._results.model.pattern_).reshape(-1, *self._results.samples.shape[1:]).max(axis=0)
        )
        return peaks[:MOST_PEAKS] or [np.unravel_index(pattern.argmax(), pattern.shape)]

    @cached_property
    def _background(self) -> Array:
        given, samples = self._results.background, self._results.samples
        return cell_means(samples).reshape(samples.shape[1:]) if given is None else given


def scene_picture(results: Results, scene: Scene) -> str:
    """The prediction for a lattice of pixels."""
    model, step = results.model, -(-max(scene.shape) // PREVIEW)
    pixels = np.moveaxis(np.mgrid[: scene.shape[0] : step, : scene.shape[1] : step], 0, -1)
    size, flat = model.ignored_.shape[0], pixels.reshape(-1, 2)
    is_known = scene.has_data(flat)
    shown = np.full(len(flat), np.nan)
    eta = model._read(Samples(Windows(scene, flat[is_known], size))).eta
    has_classes = hasattr(model, "classes_")
    shown[is_known] = model._probabilities(eta).argmax(axis=1) if has_classes else model._expected(eta)[:, 0]

    def draw(ax: Axes) -> None:
        style: dict[str, Any] = {"extent": (0, scene.shape[1], scene.shape[0], 0), "interpolation": "nearest"}
        if has_classes:
            colours = np.array(class_colours(model)) / 255
            style |= {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(colours) - 0.5}
        else:
            style |= dict(zip(("vmin", "vmax"), np.nanquantile(shown, [0.01, 0.99])))
        bar = ax.figure.colorbar(ax.imshow(shown.reshape(pixels.shape[:2]), **style), ax=ax)
        if has_classes:
            bar.set_ticks(list(range(len(colours))), labels=list(map(text, model.classes_)))
        ax.set(xlabel="column", ylabel="row")

    return picture(draw, size=(8, 6))


def picture(*draws: Callable[[Axes], Any], size: tuple[float, float] = (5.6, 4.2)) -> str:
    """One figure with a row for each of `draws`."""
    figure, stream = Figure(figsize=(size[0], size[1] * len(draws)), layout="constrained"), io.BytesIO()
    for draw, ax in zip(draws, figure.subplots(len(draws), squeeze=False)[:, 0]):
        draw(ax)
    figure.savefig(stream, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
