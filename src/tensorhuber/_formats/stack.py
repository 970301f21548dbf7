"""A list of image files that reads like one array."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._formats import nifti
from tensorhuber._formats.files import loaded, open_image
from tensorhuber._formats.image import MOST_CELLS, Geometry, Image, Stream


class FileStack(Stream):
    """Rows are files, or images of nibabel. Each is checked against the first when it is read."""

    def __init__(self, items: Sequence[Any], variable: str | None = None) -> None:
        self.variable, self._volumes = variable, list(items) if nifti.is_volume(items[0]) else None
        self.paths = [
            Path(item.get_filename() or f"image {row}") if self._volumes else Path(item).absolute()
            for row, item in enumerate(items)
        ]
        first = self._open(0)
        check_cells(self.paths[0], first.values.shape)
        self.geometry, self.shape = first.geometry, (len(items), *first.values.shape)
        # Floats leave room for holes in any file.
        self.dtype = np.result_type(loaded(self.paths[0], first.values).dtype, np.float32)

    def __getitem__(self, rows: slice | Array) -> Array:
        chosen = np.arange(self.shape[0])[rows]
        block = np.empty((len(chosen), *self.shape[1:]), self.dtype)
        for out, row in zip(block, chosen):
            path, image = self.paths[row], self._open(row)
            check_match(path, image, self.shape[1:], self.geometry, str(self.paths[0]))
            out[...] = loaded(path, image.values)
        return block

    def _open(self, row: int) -> Image:
        if self._volumes:
            return nifti.from_volume(self._volumes[row])
        return open_image(self.paths[row], self.variable)


def on_grid(source: Any, shape: tuple[int, ...], geometry: Geometry | None) -> Array:
    """A mask or a background, from a path or an image of nibabel, on the samples' grid.

    A volume is resampled, and an image of the leading modes is repeated along the others.
    """
    path = Path("the image" if nifti.is_volume(source) else source)
    image = nifti.from_volume(source) if nifti.is_volume(source) else open_image(path)
    values, own, geometry = (
        np.nan_to_num(loaded(path, image.values)),
        image.geometry,
        geometry or Geometry(""),
    )
    own = replace(own, grid={name: value for name, value in own.grid.items() if name != "bit depth"})
    if values.ndim == 3 <= len(shape) and "voxel grid" in own.grid.keys() & geometry.grid.keys():
        if values.shape != shape[:3] or own.difference(geometry):
            values, own = nifti.resampled(Image(values, own), shape, geometry), geometry
            if not values.any():
                raise ValueError(f"{path} is zero wherever the images lie. Register it to their space.")
    elif values.shape != shape and values.shape[:-1] == shape[:2] and dict(own.axes[-1:]) == {"band": None}:
        values = values[..., :3].mean(axis=-1)
    if values.shape == shape[: values.ndim]:
        values = np.broadcast_to(values.reshape(values.shape + (1,) * (len(shape) - values.ndim)), shape)
    check_match(path, Image(values, own), shape, geometry, "the study")
    return values


def check_cells(path: Path, shape: tuple[int, ...]) -> None:
    if prod(shape) > MOST_CELLS:
        raise ValueError(
            f"{path} claims {prod(shape):,} cells a sample, and the limit is {MOST_CELLS:,}. "
            "Crop or downsample it."
        )


def check_match(path: Path, image: Image, shape: tuple[int, ...], geometry: Geometry, reference: str) -> None:
    """Refuse an image whose cells do not mean what those of `reference` do."""
    if tuple(image.values.shape) != tuple(shape):
        remedy = (
            "Give all the same wavelengths"
            if geometry.suffix == ".csv"
            else "Resample all images to one grid"
        )
        raise ValueError(
            f"{path} has shape {tuple(image.values.shape)}, but {reference} has {tuple(shape)}. {remedy}."
        )
    if name := image.geometry.difference(geometry):
        raise ValueError(
            f"{path} differs from {reference} in its {name}. Convert all images to the same {name}."
        )
