"""NIfTI volumes, through nibabel."""

from pathlib import Path

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import DEFLATE_RATIO, Geometry, Image, check_size


def read(path: Path) -> Image:
    volume = needed("nibabel", "io", "Reading NIfTI").load(path, mmap=False)
    data, header = Path(volume.file_map["image"].filename), volume.header
    most = data.stat().st_size * (DEFLATE_RATIO if data.suffix.lower() == ".gz" else 1)
    check_size(path, volume.shape, volume.get_data_dtype().itemsize, most)
    values = np.asanyarray(volume.dataobj)
    if values.dtype.names:
        values = np.stack([values[colour] for colour in values.dtype.names], axis=-1)
    while values.ndim > 3 and values.shape[-1] == 1:
        values = values[..., 0]
    affine, axes = volume.affine, []
    for mode, size in enumerate(values.shape):
        world = int(np.abs(affine[:3, min(mode, 2)]).argmax())
        # An oblique grid has no one coordinate for a slice.
        if mode < 3 and np.count_nonzero(affine[:3, :3].round(3)) == 3:
            axes.append(
                (f"{'xyz'[world]} (mm)", (affine[world, 3] + affine[world, mode] * np.arange(size)).tolist())
            )
        else:
            axes.append(("ijktuvwc"[mode], None))
    place = {code: int(header[code]) for code in ("sform_code", "qform_code", "xyzt_units") if code in header}
    return Image(
        values,
        Geometry(
            ".nii.gz" if data.suffix.lower() == ".gz" else ".nii",
            axes,
            {"voxel grid": affine.tolist()},
            place,
        ),
    )


def write(path: Path, values: Array, geometry: Geometry) -> None:
    nibabel, affine, place = (
        needed("nibabel", "io", "Writing NIfTI"),
        np.array(geometry.grid["voxel grid"]),
        geometry.place,
    )
    # A new header, since the input's could round the map to integers.
    volume = (nibabel.Nifti1Image if max(values.shape) < 2**15 else nibabel.Nifti2Image)(values, affine)
    volume.set_sform(affine, place.get("sform_code") or "aligned")
    volume.set_qform(affine, place.get("qform_code", 0))
    volume.header["xyzt_units"] = place.get("xyzt_units", 0)
    volume.to_filename(path)
