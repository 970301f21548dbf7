"""A list of image files that reads like one array."""

from collections.abc import Sequence
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._formats.files import loaded, open_image
from tensorhuber._formats.image import MOST_CELLS, Geometry, Image, Stream


class FileStack(Stream):
    """Rows are files. Each is checked against the first when it is read."""

    def __init__(self, paths: Sequence[str | PathLike[str]], variable: str | None = None) -> None:
        self.paths, self.variable = [Path(path).absolute() for path in paths], variable
        first = open_image(self.paths[0], variable)
        check_cells(self.paths[0], first.values.shape)
        self.geometry, self.shape = first.geometry, (len(paths), *first.values.shape)
        # Floats leave room for holes in any file.
        self.dtype = np.result_type(loaded(self.paths[0], first.values).dtype, np.float32)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: slice | Array) -> Array:
        chosen = np.arange(len(self))[rows]
        block = np.empty((len(chosen), *self.shape[1:]), self.dtype)
        for out, row in zip(block, chosen):
            path = self.paths[row]
            image = open_image(path, self.variable)
            check_match(path, image, self.shape[1:], self.geometry, str(self.paths[0]))
            out[...] = loaded(path, image.values)
        return block


def check_cells(path: Path, shape: tuple[int, ...]) -> None:
    if prod(shape) > MOST_CELLS:
        raise ValueError(
            f"{path} claims {prod(shape):,} cells a sample, and the limit is {MOST_CELLS:,}. "
            "Crop or downsample it."
        )


def check_match(path: Path, image: Image, shape: tuple[int, ...], geometry: Geometry, reference: str) -> None:
    """Refuse an image whose cells do not mean what those of `reference` do."""
    if tuple(image.values.shape) != tuple(shape):
        raise ValueError(
            f"{path} has shape {tuple(image.values.shape)}, but {reference} has {tuple(shape)}. "
            "Resample all images to one grid."
        )
    if name := image.geometry.difference(geometry):
        raise ValueError(
            f"{path} differs from {reference} in its {name}. Convert all images to the same {name}."
        )
