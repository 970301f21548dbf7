"""One place on Earth, in one raster or in one for each date, read a tile or a window at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats import envi, raster
from tensorhuber._formats.files import header_of, reading, suffix_of
from tensorhuber._formats.image import Geometry, Stream

TILE = 256
# GDAL's own cache would grow to a twentieth of the machine's memory.
CACHE_BYTES = 2**27
DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?!\d)")


class Scene:
    """`clouds` has one mask, or one for each date. `cells` is (bands,) or (bands, dates)."""

    def __init__(self, paths: Sequence[Path], clouds: Sequence[Path] = ()) -> None:
        self.paths, self.clouds = [path.absolute() for path in paths], [path.absolute() for path in clouds]
        if len(clouds) not in (0, 1, len(paths)):
            raise ValueError(
                f"There are {len(clouds)} cloud masks for {len(paths)} date(s). Give one, or one each."
            )
        with opened(paths[0]) as first:
            self.shape, self.crs, self.transform = first.shape, first.crs, first.transform
            self.geometry, self.cells = (
                raster.geometry_of(first),
                (first.count, len(paths))[: 1 + (len(paths) > 1)],
            )
            # GDAL makes up the names of ENVI's bands.
            self.band_names = [(name or "") * (first.driver != "ENVI") for name in first.descriptions]
        for path in paths[1:]:
            with opened(path) as file:
                cause = "bands" * (file.count != self.cells[0]) or raster.geometry_of(file).difference(
                    self.geometry
                )
                if cause := cause or "extent or CRS" * (not self.has_grid_of(file)):
                    raise ValueError(
                        f"{path} differs from {paths[0]} in its {cause}. Warp all dates to one grid."
                    )

    def has_grid_of(self, file: Any) -> bool:
        """A raster with no place at all is taken to lie on a scene of its size."""
        is_placed = file.crs or not file.transform.is_identity
        is_same = file.crs == self.crs and np.allclose(
            ~self.transform @ file.transform, np.eye(3).ravel(), atol=0.01
        )
        return bool(file.shape == self.shape and (is_same or not is_placed))

    def require_crs(self, other: Path) -> None:
        if not self.crs:
            raise ValueError(
                f"{self.paths[0]} has no CRS, so {other.name} cannot be placed on it. "
                "Georeference the scene, or give a raster with the same pixels."
            )

    @contextmanager
    def on_grid(self, path: Path) -> Iterator[Any]:
        """Another raster with the scene's pixels, each from its nearest one."""
        with opened(path) as file:
            if self.has_grid_of(file):
                yield file
                return
            self.require_crs(path)
            if not file.crs:
                raise ValueError(
                    f"{path} has no CRS, and not the scene's {self.shape} pixels. Georeference it."
                )
            box = needed("rasterio.warp", "io", "Scenes").transform_bounds(file.crs, self.crs, *file.bounds)
            corners = np.array(~self.transform @ (np.array(box[::2]), np.array(box[1::2])))[::-1]
            if (corners.max(axis=1) <= 0).any() or (corners.min(axis=1) >= self.shape).any():
                raise ValueError(
                    f"{path} lies outside the scene, {self.paths[0].name}. Check its tile and its CRS."
                )
            grid = {
                "crs": self.crs,
                "transform": self.transform,
                "height": self.shape[0],
                "width": self.shape[1],
            }
            with needed("rasterio.vrt", "io", "Scenes").WarpedVRT(file, **grid) as warped:
                yield warped

    def has_data(self, pixels: Array) -> Array:
        return np.isfinite(Windows(self, pixels, 1)[:].reshape(len(pixels), -1)).sum(axis=1) > 0

    def window_geometry(self, size: int) -> Geometry:
        """That of the windows, whose maps have no place."""
        offsets = list(map(float, range(-(size // 2), size // 2 + 1)))
        axes = [
            ("row", offsets),
            ("column", offsets),
            *(self.geometry.axes[2:] or [("band", None)]),
            ("date", None),
        ]
        return replace(self.geometry, suffix=".npy", axes=axes[: 2 + len(self.cells)], place={})

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        with ExitStack() as stack:
            stack.enter_context(needed("rasterio", "io", "Scenes").Env(GDAL_CACHEMAX=CACHE_BYTES))
            dates = [stack.enter_context(opened(path)) for path in self.paths]
            yield Reader(self, dates, [stack.enter_context(self.on_grid(path)) for path in self.clouds])


class Reader:
    def __init__(self, scene: Scene, dates: list[Any], clouds: list[Any]) -> None:
        self._scene, self._dates, self._clouds = scene, dates, clouds
        counts = (1, scene.cells[0]) + (len(dates),) * (len(clouds) == 1)
        for path, mask in zip(scene.clouds, clouds):
            if mask.count not in counts:
                raise ValueError(
                    f"{path} has {mask.count} bands. A cloud mask has one, or one for each band or date."
                )

    def read(self, rows: slice, columns: slice, margin: int) -> tuple[Array, Array]:
        """(cells, rows, columns) with a margin, mirrored at the scene's edge, and where it has no data."""
        wanted = [(part.start - margin, part.stop + margin) for part in (rows, columns)]
        window = tuple(
            (max(start, 0), min(stop, size)) for (start, stop), size in zip(wanted, self._scene.shape)
        )
        parts = []
        for path, file in zip(self._scene.paths, self._dates):
            with reading(path):
                parts.append(raster.bands_of(file, window))
        values = np.stack(parts, axis=1, dtype=np.float32)
        is_nodata: Any = np.isnan(values).all(axis=(0, 1))
        for place, mask in enumerate(self._clouds):
            cloudy = mask.read(window=window, masked=True).filled(0) != 0
            is_dated = len(self._clouds) == 1 and mask.count == len(parts) > 1
            dates = values[:, place : place + 1] if len(self._clouds) > 1 else values
            np.copyto(dates, np.nan, where=cloudy[None] if is_dated else cloudy[:, None])
        pads = [(inner[0] - outer[0], outer[1] - inner[1]) for inner, outer in zip(window, wanted)]
        values = values.reshape(-1, *values.shape[2:])
        inside = tuple(
            slice(part.start - start, part.stop - start) for part, (start, _) in zip((rows, columns), window)
        )
        return np.pad(values, [(0, 0), *pads], "reflect") if np.any(pads) else values, is_nodata[inside]


class Windows(Stream):
    """The windows around some pixels. They are cut from the files when they are asked for."""

    def __init__(self, scene: Scene, pixels: Array, size: int) -> None:
        self._scene, self._pixels = scene, pixels
        self.shape, self.dtype = (len(pixels), size, size, *scene.cells), np.dtype(np.float32)

    def __getitem__(self, rows: Any) -> Array:
        pixels, size = self._pixels[rows], self.shape[1]
        block = np.empty((len(pixels), *self.shape[1:]), self.dtype)
        tiles = pixels // TILE @ [self._scene.shape[1], 1]
        with self._scene.reader() as reader:
            for chosen in (tiles == tile for tile in np.unique(tiles)):
                first, last = pixels[chosen].min(axis=0), pixels[chosen].max(axis=0) + 1
                values = reader.read(slice(first[0], last[0]), slice(first[1], last[1]), size // 2)[0]
                block[chosen] = windows_of(values, size)[tuple((pixels[chosen] - first).T)].reshape(
                    -1, *self.shape[1:]
                )
        return block


def windows_of(values: Array, size: int) -> Array:
    """A view of (cells, rows, columns) as (rows, columns, size, size, cells)."""
    return np.moveaxis(sliding_window_view(values, (size, size), axis=(1, 2)), 0, -1)


def date_of(path: Path) -> date | None:
    """The one in a file's name."""
    with suppress(ValueError):
        return date(*map(int, found.groups())) if (found := DATE.search(path.name)) else None
    return None


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    with ExitStack() as stack:
        with reading(path):
            if suffix_of(path) in (".tif", ".tiff"):
                file = stack.enter_context(raster.opened(path, driver="GTiff"))
            elif header := header_of(path):
                file = stack.enter_context(
                    raster.opened(stack.enter_context(envi.unpacked(path, header)), driver="ENVI")
                )
            else:
                raise ValueError(f"{path} is no GeoTIFF or ENVI cube. Convert it to one.")
            raster.require_whole(file)
        yield file
