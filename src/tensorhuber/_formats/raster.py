"""GeoTIFF and ENVI, through rasterio."""

import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import Geometry, Image, check_size, with_holes

ENVI_SUFFIXES = ("", ".img", ".dat", ".raw", ".bil", ".bip", ".bsq", ".bin")
_filters = threading.Lock()


def read_envi(path: Path) -> Image:
    """`path` is the header or the data."""
    if path.suffix.lower() == ".hdr":
        names = [
            path.with_name(path.stem + case(suffix)) for suffix in ENVI_SUFFIXES for case in (str, str.upper)
        ]
        if not (found := [name for name in names if name.is_file()]):
            raise ValueError(
                f"{path} is an ENVI header with no data file beside it, such as {path.stem}.img."
            )
        path = found[0]
    return read(path, "ENVI")


def read(path: Path, driver: str = "GTiff") -> Image:
    with _open(path, driver=driver) as file:
        header = file.tags(ns="ENVI")
        # GDAL would fill a cut-off ENVI file with zeros.
        most = path.stat().st_size - int(header.get("header_offset", 0)) if driver == "ENVI" else np.inf
        check_size(path, (file.height, file.width, file.count), np.dtype(file.dtypes[0]).itemsize, most)
        masked = file.read(masked=True)
        values = np.moveaxis(with_holes(masked.data, masked.mask), 0, -1)
        gains, offsets = (
            np.array(file.scales) / (float(header.get("reflectance_scale_factor", 1)) or 1),
            np.array(file.offsets),
        )
        if (gains != 1).any() or offsets.any():
            values = values * gains + offsets
        geometry = _geometry(file, ".tif" if driver == "GTiff" else ".img")
    return Image(values if values.shape[-1] > 1 else values[..., 0], geometry)


def _geometry(file: Any, suffix: str) -> Geometry:
    tags = [{name.lower(): value for name, value in file.tags(band).items()} for band in file.indexes]
    axes: list[tuple[str, list[float] | None]] = [("row", None), ("column", None), ("band", None)]
    grid: dict[str, Any] = {}
    place = {"crs": file.crs and file.crs.to_wkt(), "transform": list(file.transform)[:6]}
    if all("wavelength" in band for band in tags):
        wavelengths, place["units"] = (
            [float(band["wavelength"]) for band in tags],
            tags[0].get("wavelength_units", ""),
        )
        axes[2] = ("wavelength", wavelengths)
        grid["wavelengths"] = [
            value * (1000 if place["units"].lower() in ("micrometers", "um") else 1) for value in wavelengths
        ]
    # Patches of a scene lie in different places, so only the size of their pixels must agree.
    if not file.transform.is_identity:
        grid["pixel size"] = list(file.res)
    return Geometry(suffix, axes[: 2 + (file.count > 1)], grid, place)


def write(path: Path, values: Array, geometry: Geometry) -> None:
    rasterio, place = needed("rasterio", "io", "Writing rasters"), geometry.place
    bands, is_envi = np.moveaxis(np.atleast_3d(values), -1, 0), geometry.suffix == ".img"
    layout = dict(zip(("count", "height", "width"), bands.shape), dtype=bands.dtype, crs=place["crs"])
    wavelengths = dict(geometry.axes).get("wavelength") or []
    with (
        rasterio.Env(GDAL_PAM_ENABLED=False),
        _open(
            path,
            "w",
            driver="ENVI" if is_envi else "GTiff",
            transform=rasterio.Affine(*place["transform"]),
            **layout,
        ) as file,
    ):
        file.write(bands)
        if wavelengths and is_envi:
            file.update_tags(
                ns="ENVI",
                wavelength="{" + ",".join(map(str, wavelengths)) + "}",
                wavelength_units=place["units"] or "Unknown",
            )
        for band, value in enumerate([] if is_envi else wavelengths, 1):
            file.update_tags(band, wavelength=value, wavelength_units=place["units"])
    if is_envi:  # GDAL names the folder that it wrote to, which is a temporary one.
        header = path.with_suffix(".hdr")
        header.write_bytes(header.read_bytes().replace(bytes(path.absolute()), path.name.encode()))


def _open(path: Path, *mode: str, **options: Any) -> Any:
    rasterio = needed("rasterio", "io", "GeoTIFF or ENVI")
    with _filters, warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path.absolute(), *mode, **options)
