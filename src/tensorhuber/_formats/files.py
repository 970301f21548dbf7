"""Choosing the format by a file's name, and the variable within a file that has several."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._formats.image import Geometry, Image, Unreadable, check_size

# A format's module has `read`, or `variables` if it holds several arrays, and `write`.
TEXTS = ".csv", ".tsv", ".txt", ".xlsx"
MODULES = {
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".hdr", ".img", ".dat", ".raw", ".bil", ".bip", ".bsq"), "envi"),
    **dict.fromkeys((".img.gz", ".dat.gz", ".raw.gz", ".bil.gz", ".bip.gz", ".bsq.gz"), "envi"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), "pictures"),
    **dict.fromkeys((".npy", ".npz"), "numpy_files"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys(TEXTS, "spectra"),
    ".mat": "matlab",
    ".zarr": "zarr_files",
}
CONTAINERS = (".npz", ".mat", ".h5", ".hdf5", ".hdf", ".zarr")


def suffix_of(path: Path) -> str:
    """The known suffix of `path` in lower case, or an empty text."""
    return next((suffix for suffix in MODULES if path.name.lower().endswith(suffix)), "")


def header_of(path: Path) -> Path | None:
    """The .hdr file that describes `path`."""
    plain = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    names = [
        path.with_name(stem + suffix) for stem in (plain.stem, plain.name) for suffix in (".hdr", ".HDR")
    ]
    return next((name for name in names if name.is_file()), None)


def parts_of(path: Path) -> list[Path]:
    """The files that make one image: itself, or a header and its data."""
    header = header_of(path) if MODULES.get(suffix_of(path), "envi") == "envi" else None
    return list(filter(None, [path, header, header and _module(".hdr").data_of(header)]))


def names_of(stem: str, geometry: Geometry) -> list[str]:
    """The files that `write_image` makes."""
    return [stem + geometry.suffix] + [f"{stem}.hdr"] * (geometry.suffix == ".img")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises for a bad file into an error that names the file."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    try:
        yield
    except ImportError, PermissionError:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(str(path)):
            raise
        raise ValueError(
            f"{path} could not be read ({error}). Check that it is whole and of the type that its name says."
        ) from error


def variables(path: Path) -> dict[str, Any]:
    """The arrays of a file that can hold several, unread where possible. Nothing for any other file."""
    if suffix_of(path) not in CONTAINERS:
        return {}
    with reading(path):
        return _module(suffix_of(path)).variables(path)


def find_variable(path: Path, found: dict[str, Any], name: str) -> str:
    matches = [
        known
        for known in found
        if known.casefold()
        == name.strip("/").replace("/", "." if suffix_of(path) == ".mat" else "/").casefold()
    ]
    if name not in found and len(matches) != 1:
        raise ValueError(f"{path} has no array {name!r}. It has: {_listed(found)}.")
    return name if name in found else matches[0]


def open_image(
    path: Path,
    variable: str | None = None,
    fits: Callable[[tuple[int, ...]], bool] = bool,
    found: dict[str, Any] | None = None,
) -> Image:
    """Without `variable`, a container's image is X, or its one array of most modes that `fits`."""
    suffix = suffix_of(path)
    with reading(path):
        if suffix in CONTAINERS:
            found = variables(path) if found is None else found
            name = find_variable(path, found, variable) if variable else _only_image(path, found, fits)
            is_unreadable = isinstance(found[name], Unreadable)
            image = Image(np.asarray(found[name]) if is_unreadable else found[name], Geometry(suffix))
        elif suffix and MODULES[suffix] != "envi":
            image = _module(suffix).read(path)
        elif header := header_of(path):
            with header.open("rb") as stream:
                is_envi = b"ENVI" in stream.read(16)
            image = _module(".hdr").read(path, header) if is_envi else _module(".nii").read(path)
        else:
            raise ValueError(
                f"{path} is of no known image format, and has no ENVI header. Known: {', '.join(MODULES)}."
            )
    if image.values.dtype.kind not in "biuf" or not prod(image.values.shape):
        raise ValueError(
            f"{path} holds {image.values.dtype} of shape {image.values.shape}. Images must be real numbers."
        )
    return image


def loaded(path: Path, values: Any) -> Array:
    """Read what `open_image` or `variables` left unread."""
    if isinstance(values, np.ndarray):
        return values
    with reading(path):
        check_size(path, values.shape, values.dtype.itemsize)
        return np.asarray(values)


def read_image(path: str | PathLike[str], variable: str | None = None) -> Array:
    """Read one image file.

    Values keep their depth and scaling, nodata becomes NaN, bands come last, and a single band has no axis.

    Parameters
    ----------
    path : path
        NIfTI, ENVI, TIFF, GeoTIFF, PNG, JPEG, MATLAB, NPY, NPZ, HDF5, Zarr, or a spectrum in CSV or xlsx.
    variable : str, optional
        The array to take from a file that holds several.
    """
    values = loaded(Path(path), open_image(Path(path), variable).values)
    return np.array(
        values, values.dtype.newbyteorder("="), copy=True if isinstance(values, np.memmap) else None
    )


def write_image(stem: Path, values: Array, geometry: Geometry) -> Path:
    """Write `values` as floats in the format, and with the geometry, of an image that was read."""
    path = stem.with_name(stem.name + geometry.suffix)
    _module(geometry.suffix).write(path, np.ascontiguousarray(values, np.float64), geometry)
    return path


def _module(suffix: str) -> Any:
    return import_module(f"{__package__}.{MODULES[suffix]}")


def _only_image(path: Path, found: dict[str, Any], fits: Callable[[tuple[int, ...]], bool]) -> str:
    modes = {
        name: sum(size > 1 for size in item.shape)
        for name, item in found.items()
        if item.dtype.kind in "biuf" and fits(item.shape)
    }
    names = ["X"] if "X" in found else [name for name, count in modes.items() if count == max(modes.values())]
    # Links give one HDF5 data set several names.
    names = list({getattr(getattr(found[name], "array", 0), "id", name): name for name in names}.values())
    if len(names) != 1:
        raise ValueError(
            f"{path} has {len(names) or 'no'} arrays that could be the images. Name one with --variable. "
            f"It has: {_listed(found)}."
        )
    return names[0]


def _listed(found: dict[str, Any]) -> str:
    return ", ".join(f"{name} {tuple(item.shape)}" for name, item in list(found.items())[:20]) or "no arrays"
