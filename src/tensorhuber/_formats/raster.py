"""Rasters with a place on Earth, through rasterio."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import Geometry, Image, as_stored, check_size, depth_of, with_holes

_filters = threading.Lock()


def read(path: Path, driver: str = "GTiff") -> Image:
    with opened(path, driver=driver) as file:
        require_whole(file)
        check_size(path, (file.height, file.width, file.count), np.dtype(file.dtypes[0]).itemsize)
        values = np.moveaxis(bands_of(file), 0, -1)
        return Image(values if file.count > 1 else values[..., 0], geometry_of(file))


def require_whole(file: Any) -> None:
    """GDAL would fill a cut-off ENVI file with zeros."""
    size = file.height * file.width * file.count * np.dtype(file.dtypes[0]).itemsize
    if file.driver == "ENVI" and Path(file.name).stat().st_size < size + int(
        _header(file).get("header_offset", 0)
    ):
        raise ValueError(
            f"its header claims {file.height} × {file.width} × {file.count} cells, more than it holds"
        )


def bands_of(file: Any, window: Any = None) -> Array:
    """(bands, rows, columns) in physical units, with NaN for nodata and in bad bands."""
    header, masked = _header(file), file.read(masked=True, window=window)
    values, holes = masked.data, masked.mask
    if "data_ignore_value" in header:  # rasterio drops one that rounding has put outside the type's range.
        holes = holes | (values == as_stored(float(header["data_ignore_value"]), values.dtype))
    values = with_holes(values, holes | (_for_each_band(file, "bbl", 1) == 0))
    gains, offsets = _calibration(file)
    return values * gains + offsets if (gains != 1).any() or offsets.any() else values


def _calibration(file: Any) -> tuple[Array, Array]:
    """ENVI's gains to radiance, or else those to reflectance, or else GDAL's own."""
    header = _header(file)
    kind = "data" if "data_gain_values" in header or "data_offset_values" in header else "data_reflectance"
    gains = _for_each_band(file, f"{kind}_gain_values", file.scales)
    offsets = _for_each_band(file, f"{kind}_offset_values", file.offsets)
    is_reflectance = "data_reflectance_gain_values" in header
    return gains / (1 if is_reflectance else float(header.get("reflectance_scale_factor", 1)) or 1), offsets


def _header(file: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in file.tags(ns="ENVI").items()}


def _for_each_band(file: Any, name: str, default: Any) -> Array:
    text = _header(file).get(name)
    values = np.array(default if text is None else text.strip("{} ").replace(",", " ").split(), float)
    if values.size not in (1, file.count):
        raise ValueError(f"its header has {values.size} entries in {name!r}, for {file.count} bands")
    return values.reshape(-1, 1, 1)


def geometry_of(file: Any) -> Geometry:
    tags = [{name.lower(): value for name, value in file.tags(band).items()} for band in file.indexes]
    axes: list[tuple[str, list[float] | None]] = [("row", None), ("column", None), ("band", None)]
    gains, offsets = _calibration(file)
    grid: dict[str, Any] = {} if (gains != 1).any() or offsets.any() else depth_of(np.dtype(file.dtypes[0]))
    place = {"crs": file.crs and file.crs.to_wkt(), "transform": list(file.transform)[:6]}
    if all("wavelength" in band for band in tags):
        wavelengths = [float(band["wavelength"]) for band in tags]
        place["units"], axes[2] = tags[0].get("wavelength_units", ""), ("wavelength", wavelengths)
        factor = 1000 if place["units"].lower() in ("micrometers", "um") else 1
        grid["wavelengths"] = [value * factor for value in wavelengths]
    # Patches of a scene lie in different places, so only the size and direction of their pixels must agree.
    if not file.transform.is_identity:
        steps = np.array(file.transform.column_vectors[:2])
        grid["pixel size"] = list(file.res)
        grid["orientation"] = (steps / np.linalg.norm(steps, axis=1, keepdims=True)).round().tolist()
        if file.crs:
            grid["unit of length"] = file.crs.units_factor[1]
    return Geometry(".img" if file.driver == "ENVI" else ".tif", axes[: 2 + (file.count > 1)], grid, place)


def write(path: Path, values: Array, geometry: Geometry) -> None:
    with created(path, "GTiff", np.atleast_3d(values).shape, values.dtype, geometry) as file:
        file.write(np.moveaxis(np.atleast_3d(values), -1, 0))
        for band, value in enumerate(dict(geometry.axes).get("wavelength") or [], 1):
            file.update_tags(band, wavelength=value, wavelength_units=geometry.place["units"])


@contextmanager
def created(
    path: Path, driver: str, shape: tuple[int, ...], dtype: Any, geometry: Geometry, **options: Any
) -> Iterator[Any]:
    """A new raster of (rows, columns, bands) in the place of `geometry`, with no sidecar."""
    rasterio, place = needed("rasterio", "io", "Writing rasters"), geometry.place
    options |= dict(zip(("height", "width", "count"), shape), dtype=dtype, crs=place["crs"], driver=driver)
    with (
        rasterio.Env(GDAL_PAM_ENABLED=False),
        opened(path, "w", transform=rasterio.Affine(*place["transform"]), **options) as file,
    ):
        yield file


def opened(path: Path, *mode: str, **options: Any) -> Any:
    rasterio = needed("rasterio", "io", "GeoTIFF or ENVI")
    with _filters, warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path.absolute(), *mode, **options)
