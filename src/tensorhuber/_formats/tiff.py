"""TIFF files of one or many pages, through tifffile. Those with a place, a mask or a sidecar go to GDAL."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats import raster
from tensorhuber._formats.image import ORIENTATION, Geometry, Image, check_size, depth_of, upright

# Pixel scale, transformation, GeoTIFF's keys, and GDAL's metadata and nodata.
GEO_TAGS = (33550, 34264, 34735, 42112, 42113)
NAMES = {"Y": "row", "X": "column", "S": "band", "C": "channel", "Z": "depth", "T": "time"}


def read(path: Path) -> Image:
    tifffile = needed("tifffile", "io", "Reading TIFF")
    with tifffile.TiffFile(path) as file:
        # Each file of an OME set describes the whole set, which tifffile would gather.
        if len(set(re.findall(r"<(?:\w+:)?UUID[^>]*>([^<]+)", file.ome_metadata or ""))) < 2:
            return _read(path, file)
    with tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_imagej=False) as file:
        return _read(path, file)


def _read(path: Path, file: Any) -> Image:
    series = [part for part in file.series if not (part.keyframe.is_reduced or part.keyframe.is_mask)]
    series = series or file.series
    sidecars = (Path(f"{path}.aux.xml"), Path(f"{path}.msk"), path.with_suffix(".tfw"))
    if (len(series), len(series[0].pages)) == (1, 1) and (
        any(tag in file.pages.first.tags for tag in GEO_TAGS)
        or any(part.keyframe.is_mask for part in file.series)
        or any(map(Path.exists, sidecars))
    ):
        return raster.read(path)
    if len({part.shape for part in series}) > 1:
        sizes = ", ".join(str(part.shape) for part in series[:4])
        raise ValueError(f"{path} has pages of unequal size: {sizes}. Save pages of one size in a file.")
    check_size(path, (len(series), *series[0].shape), series[0].dtype.itemsize)
    page, letters = series[0].keyframe, "I" + series[0].axes
    values = np.stack([_shown(path, file, part.keyframe, part.asarray()) for part in series])
    letters = letters.ljust(values.ndim, "S")
    if "Y" in letters and "X" in letters:
        values = upright(values, page.tags.valueof(ORIENTATION, 1), letters.index("Y"), letters.index("X"))
    # Pages that were not stacked and single bands get no axis, and bands come last.
    order = sorted(range(len(letters)), key=lambda axis: letters[axis] in "SC")
    kept = [axis for axis in order if values.shape[axis] > 1 or letters[axis] in "YX"]
    values = values.transpose(order).reshape([values.shape[axis] for axis in kept])
    names = [NAMES.get(letters[axis], "page") for axis in kept]
    axes = [(name + "'" * names[:k].count(name), None) for k, name in enumerate(names)]
    return Image(values, Geometry(".tif", list(axes), depth_of(values.dtype)))


def _shown(path: Path, file: Any, page: Any, values: Array) -> Array:
    """Brightness, or a palette's colours."""
    # ImageJ's palettes only style its intensities, and tifffile labels every boolean array MinIsWhite.
    if file.is_imagej or (file.is_shaped and values.dtype == bool):
        return values
    if page.photometric == 3:
        colours = page.colormap.T
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[values.astype(int)]
    if page.photometric != 0 or 262 not in page.tags:
        return values
    if values.dtype.kind not in "bu":
        raise ValueError(f"{path} is MinIsWhite, but {values.dtype} has no black. Save it as MinIsBlack.")
    return ~values if values.dtype == bool else 2**page.bitspersample - 1 - values


def write(path: Path, values: Array, geometry: Geometry) -> None:
    if "transform" in geometry.place and values.ndim <= 3:
        raster.write(path, values, geometry)
        return
    has_bands = values.ndim > 2 and bool(geometry.axes) and geometry.axes[-1][0] in ("band", "channel")
    needed("tifffile", "io", "Writing TIFF").imwrite(
        path, values, photometric="minisblack", planarconfig="contig" if has_bands else None
    )
