"""For each format, a function from a stem and a uint16 image to the path that it wrote."""

import h5py
import imagecodecs
import nibabel
import numpy as np
import rasterio
import tifffile
import zarr
from scipy.io import savemat

AFFINE = np.array([[-2.0, 0, 0, 9], [0, 3, 0, -4], [0, 0, 4, 1], [0, 0, 0, 1]])
TRANSFORM = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)


def write_envi(stem, image, more="wavelength = {450, 550, 650}\n"):
    image.transpose(0, 2, 1).astype("<u2").tofile(f"{stem}.raw")
    sizes = "lines = {}\nsamples = {}\nbands = {}\n".format(*image.shape)
    stem.with_suffix(".hdr").write_text(f"ENVI\n{sizes}data type = 12\ninterleave = bil\n{more}")
    return stem.with_suffix(".hdr")


def _geotiff(path, image):
    layout = dict(zip(("height", "width", "count"), image.shape), dtype=image.dtype)
    with rasterio.open(path, "w", crs="EPSG:32633", transform=TRANSFORM, **layout) as file:
        file.write(np.moveaxis(image, -1, 0))


def _hdf5(path, image):
    with h5py.File(path, "w") as file:
        file["scan/values"] = image


def _matlab_73(path, image):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["scan"] = image.T
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def _with(suffix, write):
    def writer(stem, image):
        write(path := stem.with_name(stem.name + suffix), image)
        return path

    return writer


WRITERS = {
    "nifti": _with(".nii.gz", lambda path, image: nibabel.Nifti1Image(image, AFFINE).to_filename(path)),
    "envi": write_envi,
    "geotiff": _with(".tif", _geotiff),
    "tiff": _with(".tiff", lambda path, image: tifffile.imwrite(path, image, photometric="minisblack")),
    "png": _with(".png", lambda path, image: path.write_bytes(imagecodecs.png_encode(image))),
    "mat5": _with(".mat", lambda path, image: savemat(path, {"scan": image})),
    "mat73": _with(".mat", _matlab_73),
    "npy": _with(".npy", np.save),
    "npz": _with(".npz", np.savez),
    "hdf5": _with(".h5", _hdf5),
    "zarr": _with(".zarr", zarr.save_array),
}
