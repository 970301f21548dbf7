"""TIFF files of one or many pages, through tifffile. Those with a place on Earth go to rasterio."""

from pathlib import Path

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats import raster
from tensorhuber._formats.image import Geometry, Image, check_size

# Pixel scale, transformation, GeoTIFF's keys, and GDAL's metadata and nodata.
GEO_TAGS = (33550, 34264, 34735, 42112, 42113)
NAMES = {"Y": "row", "X": "column", "S": "band", "C": "channel", "Z": "depth", "T": "time"}


def read(path: Path) -> Image:
    with needed("tifffile", "io", "Reading TIFF").TiffFile(path) as file:
        series = [part for part in file.series if not part.keyframe.is_reduced] or file.series
        is_single = len(series) == 1 and len(series[0].pages) == 1
        if is_single and any(tag in file.pages.first.tags for tag in GEO_TAGS):
            return raster.read(path)
        if len({part.shape for part in series}) > 1:
            sizes = ", ".join(str(part.shape) for part in series[:4])
            raise ValueError(f"{path} has pages of unequal size: {sizes}. Save pages of one size in a file.")
        check_size(path, (len(series), *series[0].shape), series[0].dtype.itemsize)
        values, letters = np.stack([part.asarray() for part in series]), "I" + series[0].axes
    # Pages that were not stacked and single bands get no axis, and bands come last.
    order = sorted(range(len(letters)), key=lambda axis: letters[axis] in "SC")
    kept = [axis for axis in order if values.shape[axis] > 1 or letters[axis] in "YX"]
    values = values.transpose(order).reshape([values.shape[axis] for axis in kept])
    names = [NAMES.get(letters[axis], "page") for axis in kept]
    return Image(
        values, Geometry(".tif", [(name + "'" * names[:k].count(name), None) for k, name in enumerate(names)])
    )


def write(path: Path, values: Array, geometry: Geometry) -> None:
    if "transform" in geometry.place and values.ndim <= 3:
        raster.write(path, values, geometry)
    else:
        needed("tifffile", "io", "Writing TIFF").imwrite(path, values, photometric="minisblack")
