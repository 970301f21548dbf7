"""What every format gives: values, and the geometry that they lie in."""

from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._memory import memory_bytes

MOST_CELLS = 2**27
# No compression of these formats packs much more than this into a byte.
DEFLATE_RATIO = 1100
# The tag of TIFF and EXIF.
ORIENTATION = 274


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

    def without_axis(self, axis: int) -> Geometry:
        """For one sample of a stacked file."""
        lost = self.axes[axis][0] if self.axes else ""
        grid = {name: value for name, value in self.grid.items() if name != f"{lost}s"}
        return replace(self, axes=self.axes[:axis] + self.axes[axis + 1 :], grid=grid)

    def difference(self, other: Geometry) -> str | None:
        """The name of something that both know, and in which they differ."""
        for name in sorted(self.grid.keys() & other.grid.keys()):
            mine, theirs, slack = np.asarray(self.grid[name]), np.asarray(other.grid[name]), 0.0
            if name == "voxel grid":
                mine, theirs = mine[:3] * millimetres(self.place), theirs[:3] * millimetres(other.place)
                slack = 1e-3
            if mine.shape != theirs.shape or not np.allclose(mine, theirs, 1e-4, slack):
                return name
        return None


@dataclass(frozen=True)
class Image:
    """`values` may not have been read yet."""

    values: Any
    geometry: Geometry


class Stream:
    """An array that decodes the rows asked of it: a slice, or increasing indices. It can be pickled."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def is_interleaved(self) -> bool:
        """Whether each row is spread over the whole file."""
        return False

    def __getitem__(self, rows: Any) -> Array:
        raise NotImplementedError


@dataclass(frozen=True)
class Unreadable:
    """A variable that is an error only if it is needed."""

    path: Path
    name: str
    cause: str
    shape: ClassVar = ()
    dtype: ClassVar = np.dtype("V1")

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise ValueError(f"{self.path}: {self.name} {self.cause}.")


def millimetres(place: dict[str, Any]) -> float:
    """The length of a NIfTI file's unit. An unknown one is taken for a millimetre."""
    return {1: 1e3, 3: 1e-3}.get(place.get("xyzt_units", 0) % 8, 1.0)


def depth_of(dtype: np.dtype) -> dict[str, Any]:
    """For a grid: a picture's brightness is on the scale of its depth. Wider types hold measurements."""
    return {"bit depth": 8 * dtype.itemsize} if dtype.kind in "iu" and dtype.itemsize <= 2 else {}


def upright(values: Array, orientation: int, rows: int = 0, columns: int = 1) -> Array:
    """`values` as a viewer shows them."""
    flipped = [rows] * (orientation in (3, 4, 6, 7)) + [columns] * (orientation in (2, 3, 7, 8))
    return np.flip(values, tuple(flipped)).swapaxes(rows, columns if orientation in (5, 6, 7, 8) else rows)


def as_stored(value: Any, dtype: np.dtype) -> Any:
    """`value` as a float array of this type holds it. Headers round the type's limit to six digits."""
    if dtype.kind != "f":
        return value
    limit = float(np.finfo(dtype).max)
    return dtype.type(
        value if abs(value) < limit * (1 - 1e-5) or np.isnan(value) else np.copysign(limit, value)
    )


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
