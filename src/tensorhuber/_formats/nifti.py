"""NIfTI volumes, through nibabel."""

import gzip
import io
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import DEFLATE_RATIO, Geometry, Image, check_size, millimetres


def read(path: Path) -> Image:
    volume = needed("nibabel", "io", "Reading NIfTI").load(path, mmap=False)
    if not hasattr(volume, "affine"):
        raise ValueError(
            f"{path} is CIFTI, whose grayordinates lie on no voxel grid. "
            "Save nibabel.load(path).get_fdata() as NPY, and fit with --unordered."
        )
    data = Path(volume.file_map["image"].filename)
    is_packed = data.suffix.lower() == ".gz"
    most = data.stat().st_size * (DEFLATE_RATIO if is_packed else 1)
    check_size(path, volume.shape, volume.get_data_dtype().itemsize, most)
    with gzip.open(data) if is_packed else data.open("rb") as stream:
        volume.dataobj.file_like = stream
        image = from_volume(volume, ".nii.gz" if is_packed else ".nii")
        # nibabel stops at the last voxel, and gzip verifies its checksum only at the end.
        stream.seek(0, io.SEEK_END)
    return image


def from_volume(volume: Any, suffix: str = ".nii.gz") -> Image:
    """The values and the geometry of one of nibabel's images."""
    values, header, affine = np.asanyarray(volume.dataobj), volume.header, volume.affine
    if values.dtype.names:
        values = np.stack([values[colour] for colour in values.dtype.names], axis=-1)
    while values.ndim > 3 and values.shape[-1] == 1:
        values = values[..., 0]
    codes = ("sform_code", "qform_code", "xyzt_units")
    place: dict[str, Any] = {code: int(header[code]) for code in codes if code in header}
    place["steps"] = [float(step) for step in header.get_zooms()[3:]]
    if place.get("qform_code"):
        place["qform"] = header.get_qform().tolist()
    grid, axes = affine[:3] * millimetres(place), []
    for mode, size in enumerate(values.shape):
        world = int(np.abs(grid[:, min(mode, 2)]).argmax())
        # An oblique grid has no one coordinate for a slice.
        if mode < 3 and np.count_nonzero(grid[:, :3].round(3)) == 3:
            coordinates = grid[world, 3] + grid[world, mode] * np.arange(size)
            axes.append((f"{'xyz'[world]} (mm)", coordinates.tolist()))
        else:
            axes.append(("ijktuvwc"[mode], None))
    return Image(values, Geometry(suffix, axes, {"voxel grid": affine.tolist()}, place))


def is_volume(item: Any) -> bool:
    return hasattr(item, "dataobj") and hasattr(item, "affine")


def resampled(image: Image, shape: tuple[int, ...], geometry: Geometry) -> Array:
    """A 3-D image on the voxel grid of `geometry`, from the nearest voxels, and zero beyond its own."""
    nibabel = needed("nibabel", "io", "Resampling a volume")
    own, target = (
        np.diag([millimetres(part.place)] * 3 + [1]) @ part.grid["voxel grid"]
        for part in (image.geometry, geometry)
    )
    # A rim keeps the outer half of the outer voxels, which SciPy would count as beyond.
    volume = nibabel.Nifti1Image(
        np.pad(image.values.astype(float), 1), own @ (np.eye(4) - np.c_[np.zeros((4, 3)), [1, 1, 1, 0]])
    )
    resample = needed("nibabel.processing", "io", "Resampling a volume").resample_from_to
    return np.asarray(resample(volume, (shape[:3], target), order=0).dataobj)


def write(path: Path, values: Array, geometry: Geometry) -> None:
    nibabel, place = needed("nibabel", "io", "Writing NIfTI"), geometry.place
    affine = np.array(geometry.grid["voxel grid"])
    # A new header, since the input's could round the map to integers.
    volume = (nibabel.Nifti1Image if max(values.shape) < 2**15 else nibabel.Nifti2Image)(values, affine)
    volume.set_qform(np.array(place.get("qform", affine)), place.get("qform_code", 0))
    volume.set_sform(affine, place.get("sform_code") or "aligned")
    volume.header["xyzt_units"] = place.get("xyzt_units", 0)
    for axis, step in enumerate(place.get("steps", [])[: max(values.ndim - 3, 0)], 4):
        volume.header["pixdim"][axis] = step
    volume.to_filename(path)
