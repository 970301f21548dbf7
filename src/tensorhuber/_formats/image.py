"""What every format gives: values, and the geometry that they lie in."""

from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._memory import memory_bytes

MOST_CELLS = 2**27
# No compression of these formats packs much more than this into a byte.
DEFLATE_RATIO = 1100


@dataclass(frozen=True)
class Geometry:
    """Plain values only, for it is kept in model files.

    `grid` holds what all images of a study must share, and `place` what is only copied to maps.
    `axes` has a name and coordinates, or None, for each mode.
    """

    suffix: str
    axes: list[tuple[str, list[float] | None]] = field(default_factory=list)
    grid: dict[str, Any] = field(default_factory=dict)
    place: dict[str, Any] = field(default_factory=dict)

    def without_axis(self, axis: int) -> "Geometry":
        """For one sample of a stacked file."""
        lost = self.axes[axis][0] if self.axes else ""
        grid = {name: value for name, value in self.grid.items() if name != f"{lost}s"}
        return replace(self, axes=self.axes[:axis] + self.axes[axis + 1 :], grid=grid)

    def difference(self, other: "Geometry") -> str | None:
        """The name of something that both know, and in which they differ."""
        for name in self.grid.keys() & other.grid.keys():
            mine, theirs = np.asarray(self.grid[name]), np.asarray(other.grid[name])
            if mine.shape != theirs.shape or not np.allclose(
                mine, theirs, 1e-4, 1e-3 * (name == "voxel grid")
            ):
                return name
        return None


@dataclass(frozen=True)
class Image:
    """`values` may be an array of h5py or Zarr that has not been read yet."""

    values: Any
    geometry: Geometry


def check_size(path: Path, shape: tuple[int, ...], itemsize: int, most_bytes: float = np.inf) -> None:
    """Refuse, before reading, what the file cannot hold (`most_bytes`) or memory cannot take."""
    size, described = prod(map(int, shape)) * itemsize, " × ".join(map(str, shape))
    if size > most_bytes or min(shape, default=0) < 0:
        raise ValueError(
            f"{path} claims {described} cells, more than a file of its size holds. It is damaged or cut off."
        )
    if size > memory_bytes(None):
        raise ValueError(
            f"{path} claims {described} cells ({size / 1e9:.3g} GB), "
            "and the limit for a file that is read whole is "
            f"half of memory ({memory_bytes(None) / 1e9:.3g} GB). "
            "Save one file a sample, or NPY, HDF5 or Zarr."
        )


def with_holes(values: Array, holes: Array) -> Array:
    """`values` with NaN in `holes`, in a float type that loses nothing."""
    if not np.any(holes):
        return values
    return np.where(holes, np.result_type(values, np.float32).type("nan"), values)
