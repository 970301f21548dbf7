"""Image files, each written by its own library, and the public samples where they are at hand."""

import csv
import os
from pathlib import Path

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from tensorhuber.io import read_image, read_table
from tests.writers import WRITERS, write_envi

SAMPLES = Path(os.environ.get("TENSORHUBER_FORMATS", Path(__file__).parents[2] / "shared" / "formats"))
CUBE = np.random.default_rng(0).integers(0, 2**16, (5, 4, 3)).astype(np.uint16)


@pytest.mark.parametrize("name", WRITERS)
def test_values_keep_their_depth_and_axes(tmp_path, name):
    assert_array_equal(read_image(WRITERS[name](tmp_path / "a", CUBE)), CUBE)


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_off_file_is_refused_by_name(tmp_path, name):
    path = WRITERS[name](tmp_path / "broken", np.tile(CUBE, (9, 9, 1)))
    victim = max(tmp_path.rglob("*"), key=lambda file: file.is_file() * file.stat().st_size)
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
    with pytest.raises(ValueError, match="broken"):
        read_image(path)


def test_scaling_and_nodata(tmp_path):
    volume = nibabel.Nifti1Image(CUBE, np.eye(4))
    volume.header.set_slope_inter(0.5, 3)
    volume.to_filename(tmp_path / "a.nii")
    assert_allclose(read_image(tmp_path / "a.nii"), 0.5 * CUBE + 3)

    holed = np.where(CUBE[0, 0, 0] == CUBE, np.nan, CUBE)
    envi = write_envi(
        tmp_path / "b", CUBE, f"data ignore value = {CUBE[0, 0, 0]}\nreflectance scale factor = 100\n"
    )
    assert_allclose(read_image(envi), holed / 100)
    with rasterio.open(path := WRITERS["geotiff"](tmp_path / "c", CUBE[..., :1]), "r+") as file:
        file.nodata = CUBE[0, 0, 0]
    assert_array_equal(read_image(path), holed[..., 0])
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("image", data=CUBE).attrs["_FillValue"] = CUBE[0, 0, 0]
    assert_array_equal(read_image(tmp_path / "d.h5"), holed)


def test_pictures(tmp_path):
    picture = PIL.Image.fromarray((CUBE >> 8).astype(np.uint8)).quantize(7)
    picture.save(tmp_path / "palette.PNG")
    assert_array_equal(read_image(tmp_path / "palette.PNG"), picture.convert("RGB"))
    (tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg8_encode(np.full((16, 8), 90, np.uint8)))
    assert_array_equal(read_image(tmp_path / "a.jpg"), np.full((16, 8), 90))


def test_refusals(tmp_path):
    for size in (4, 5):
        tifffile.imwrite(tmp_path / "pages.tif", np.zeros((size, size)), append=True)
    np.savez(tmp_path / "two.npz", a=CUBE, b=CUBE)
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(100))
    envi = write_envi(tmp_path / "vast", CUBE)
    envi.write_text(envi.read_text().replace("lines = 5", "lines = 2000000000"))
    causes = {"pages.tif": "unequal size", "two.npz": "--variable", "pickle.npy": "pickle.npy"}
    for name, cause in (causes | {"huge.nii": "claims 30000", "vast.hdr": "vast"}).items():
        with pytest.raises(ValueError, match=cause):
            read_image(tmp_path / name)


def _manifest():
    if not (SAMPLES / "MANIFEST.tsv").exists():
        return []
    rows = csv.DictReader((SAMPLES / "MANIFEST.tsv").read_text().splitlines(), delimiter="\t")
    return [pytest.param(row, id=f"{row['file']} {row['variable']}") for row in rows if row["shape"]]


@pytest.mark.parametrize("row", _manifest())
def test_public_samples(row):
    path, shape = SAMPLES / row["file"], tuple(map(int, row["shape"].split("x")))
    if path.name == "multipage.tiff":
        with pytest.raises(ValueError, match="unequal size"):
            read_image(path)
        return
    if path.suffix == ".tsv":
        values = read_table(path, [row["variable"]]).numbers(row["variable"])
    else:
        values = read_image(path, row["variable"] if path.suffix == ".mat" else None)
    # The manifest has bands where the reference library puts them, and counts nodata as its value.
    if path.parent.name == "geotiff":
        values = np.moveaxis(np.atleast_3d(values), -1, 0)
        with rasterio.open(path) as file:
            assert_array_equal(np.isnan(values), file.read_masks() == 0)
            values = np.where(np.isnan(values), file.read(), values)
    elif path.name == "envi_wl_fwhm.bsq":  # Its header marks the first band as bad.
        assert np.isnan(values[..., 0]).all()
        values[..., 0] = np.fromfile(path, "<i4", 10).reshape(2, 5)
    elif path.name == "multipage_rgb.tif":
        values = np.moveaxis(values, -1, 1)
    assert values.shape == shape
    assert_allclose(
        np.nansum(values.ravel() * (np.arange(values.size) % 997 + 1.0)), float(row["wsum"]), 1e-6
    )
