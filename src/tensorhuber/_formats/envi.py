"""ENVI cubes. GDAL reads the values, and this adds what it leaves undone of the header."""

import gzip
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._formats import raster
from tensorhuber._formats.image import Geometry, Image

SUFFIXES = ("", ".img", ".dat", ".raw", ".bil", ".bip", ".bsq", ".bin")


def data_of(header: Path) -> Path | None:
    """The file that `header` describes."""
    endings = [
        case(suffix + packed) for packed in ("", ".gz") for suffix in SUFFIXES for case in (str, str.upper)
    ]
    return next(filter(Path.is_file, (header.with_name(header.stem + ending) for ending in endings)), None)


def read(path: Path, header: Path) -> Image:
    with unpacked(path, header) as data:
        return raster.read(data, "ENVI")


@contextmanager
def unpacked(path: Path, header: Path) -> Iterator[Path]:
    """The plain data, where `path` is the header or the data."""
    text = header.read_bytes()
    if re.search(rb"(?im)^\s*file type\s*=.*spectral library", text):
        raise ValueError(
            f"{path} is an ENVI spectral library, not an image. Export it as CSV, a spectrum a row."
        )
    if not (data := data_of(header) if path.suffix.lower() == ".hdr" else path):
        raise ValueError(f"{path} is an ENVI header with no data file beside it, such as {path.stem}.img.")
    text, is_packed = re.subn(rb"(?im)^\s*file compression\s*=\s*1", b"", text)
    if not is_packed and data.suffix.lower() != ".gz":
        yield data
        return
    # GDAL would unpack it too, but verifies neither its length nor its checksum.
    with TemporaryDirectory() as folder:
        plain = Path(folder, "unpacked.img")
        plain.with_suffix(".hdr").write_bytes(text)
        with gzip.open(data) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield plain


def write(path: Path, values: Array, geometry: Geometry) -> None:
    fields: dict[str, Any] = {}
    if wavelengths := dict(geometry.axes).get("wavelength"):
        fields["wavelength"] = "{" + ",".join(map(str, wavelengths)) + "}"
        fields["wavelength_units"] = geometry.place["units"] or "Unknown"
    with raster.created(path, "ENVI", np.atleast_3d(values).shape, values.dtype, geometry) as file:
        file.write(np.moveaxis(np.atleast_3d(values), -1, 0))
        file.update_tags(ns="ENVI", **fields)
    # GDAL names the folder that it wrote to, which is a temporary one.
    header = path.with_suffix(".hdr")
    header.write_bytes(header.read_bytes().replace(bytes(path.absolute()), path.name.encode()))
