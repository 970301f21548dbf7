"""What each format's conventions say of its values and its grid, against the library that defines them."""

import gzip
import io
import struct

import h5py
import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

from tensorhuber import Samples
from tensorhuber._formats.files import open_image, write_image
from tensorhuber.io import read_image
from tests.writers import AFFINE, TRANSFORM, WRITERS, write_envi

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CUBE = np.random.default_rng(0).integers(1, 250, (6, 5, 3)).astype(np.uint16)
GREY = CUBE[..., 0].astype(np.uint8)


def geotiff(path, values, **more):
    layout = dict(zip(("height", "width"), values.shape), count=1, dtype=values.dtype)
    with rasterio.open(path, "w", **layout | {"crs": "EPSG:32633", "transform": TRANSFORM} | more) as file:
        file.write(values, 1)
    return path


def reference_read(kind, path):
    if kind in ("envi", "geotiff", "png"):
        with rasterio.open(path) as file:
            return np.moveaxis(file.read(), 0, -1)
    readers = {
        "nifti": lambda: nibabel.load(path).get_fdata(),
        "tiff": lambda: tifffile.imread(path),
        "npy": lambda: np.load(path),
        "npz": lambda: np.load(path)["map"],
        "hdf5": lambda: h5py.File(path)["map"][()],
        "zarr": lambda: zarr.load(path),
    }
    return readers.get(kind, lambda: loadmat(path)["map"])()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", WRITERS)
def test_any_image_goes_in_and_any_map_comes_out(tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(2, 9, 2), 3 if kind == "envi" else rng.integers(2, 5))
    dtype = rng.choice(
        ["u2"] if kind == "envi" else ["u1", "u2"] if kind == "png" else ["u1", "i2", "f4", "f8"]
    )
    image, weights = (rng.random(shape) * 250).astype(dtype), rng.normal(size=shape)
    path = WRITERS[kind](tmp_path / "in", image)
    assert_array_equal(read_image(path), image)
    out = write_image(tmp_path / "map", weights, open_image(path).geometry)
    assert_array_equal(reference_read(kind, out), weights)
    assert_array_equal(read_image(out), weights)


@pytest.mark.parametrize("kind", ["nifti", "envi"])
def test_no_flipped_bit_passes_the_checksum(tmp_path, kind):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 2**16, (30, 30, 3)).astype(np.uint16)
    path = packed = WRITERS[kind](tmp_path / "a", image)
    if kind == "envi":
        packed = path.with_suffix(".raw")
        packed.write_bytes(gzip.compress(packed.read_bytes()))
        path.write_text(path.read_text() + "file compression = 1\n")
    assert_array_equal(read_image(path), image)
    whole = np.frombuffer(packed.read_bytes(), np.uint8)
    for place in rng.integers(400, len(whole), 30):
        packed.write_bytes(whole ^ (np.arange(len(whole)) == place).astype(np.uint8))
        with pytest.raises(ValueError, match="could not be read"):
            read_image(path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{}, {"_FillValue": -9999.0}, {"_FillValue": -99, "dtype": "i2", "scale_factor": 0.5, "add_offset": 7}],
)
def test_what_xarray_wrote(tmp_path, version, encoding):
    values, path = np.where(CUBE % 7 == 0, np.nan, CUBE), tmp_path / "a.zarr"
    xr.Dataset({"X": (tuple("abc"), values)}).to_zarr(path, zarr_format=version, encoding={"X": encoding})
    for found in (read_image(path), Samples(zarr.open(path / "X")).X, Samples(xr.open_zarr(path)["X"]).X):
        assert_array_equal(found, values)


@pytest.mark.parametrize(
    ("raw", "attrs", "expected"),
    [
        (np.float32([1, 1e20]), {"missing_value": 1e20}, [1, np.nan]),
        (np.int16([41, -1]), {"scale_factor": [0.01], "add_offset": 1.0, "_FillValue": -1}, [1.41, np.nan]),
        (
            np.int8([-56, -1, 3]),
            {"_Unsigned": np.bytes_("true"), "_FillValue": np.int8(-1)},
            [200, np.nan, 3],
        ),
        (np.int8([-56, -2]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}, [200, np.nan]),
        (np.int16([-5, 4, 11]), {"valid_range": [0, 10], "scale_factor": 10.0}, [np.nan, 40, np.nan]),
        (np.int16([4, 11]), {"valid_range": [0.0, 100.0], "scale_factor": 10.0}, [40, np.nan]),
        (np.float32([0.1, 0.2]), {"valid_max": 0.1}, [0.1, np.nan]),
    ],
)
def test_cf_attributes_by_path_and_by_open_data_set(tmp_path, raw, attrs, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=raw[None]).attrs.update(attrs)
        assert_allclose(Samples(file["X"]).X[0], expected, 1e-6)
    assert_allclose(read_image(tmp_path / "a.h5")[0], expected, 1e-6)


@pytest.mark.parametrize(
    ("fields", "gains", "offsets"),
    [
        ("Reflectance Scale Factor = 100", 0.01, 0),
        ("bbl = {1,\n 0, 1}", [1, np.nan, 1], 0),
        ("Data Gain Values = {1, 2, 3}\ndata offset values = {0, 0, 5}", [1, 2, 3], [0, 0, 5]),
        ("data reflectance gain values = {0.1, 0.2, 0.3}", [0.1, 0.2, 0.3], 0),
    ],
)
def test_envi_fields(tmp_path, fields, gains, offsets):
    assert_allclose(
        read_image(write_envi(tmp_path / "a", CUBE, fields + "\n")), CUBE * np.array(gains) + offsets
    )


@pytest.mark.parametrize("text", ["-3.40282347e+38", "-3.4028235e+38", "-3.40282e+38"])
def test_envi_nodata_at_the_limit_of_floats(tmp_path, text):
    header = write_envi(tmp_path / "a", CUBE, f"data ignore value = {text}\n")
    header.write_text(header.read_text().replace("type = 12", "type = 4"))
    np.where(CUBE % 2, CUBE, np.finfo("f4").min).astype("<f4").transpose(0, 2, 1).tofile(tmp_path / "a.raw")
    assert_array_equal(read_image(header), np.where(CUBE % 2, CUBE, np.nan))


def test_envi_data_with_the_suffix_gz(tmp_path):
    header = write_envi(tmp_path / "a", CUBE)
    (tmp_path / "a.raw.gz").write_bytes(gzip.compress((tmp_path / "a.raw").read_bytes()))
    (tmp_path / "a.raw").unlink()
    assert_array_equal(read_image(header), CUBE)
    assert_array_equal(read_image(tmp_path / "a.raw.gz"), CUBE)


@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}])
@pytest.mark.parametrize("how", ["internal", "beside", "aux"])
def test_tiff_masks_and_sidecars(tmp_path, how, place):
    path, is_valid = geotiff(tmp_path / "a.tif", GREY, **place), GREY[0, 0] != GREY
    if how == "aux":
        band = f'<PAMRasterBand band="1"><NoDataValue>{GREY[0, 0]}</NoDataValue></PAMRasterBand>'
        (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=how == "internal"), rasterio.open(path, "r+") as file:
            file.write_mask(is_valid)
    assert_array_equal(read_image(path), np.where(is_valid, GREY, np.nan))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_orientation_as_pillow_shows_it(tmp_path, suffix, orientation):
    picture = PIL.Image.fromarray(CUBE.astype(np.uint8))
    picture.getexif()[274] = orientation
    picture.save(tmp_path / f"a.{suffix}", exif=picture.getexif())
    assert_array_equal(read_image(tmp_path / f"a.{suffix}"), PIL.ImageOps.exif_transpose(picture))


def test_tiff_photometry(tmp_path):
    path, palette = tmp_path / "a.tif", PIL.Image.fromarray(CUBE.astype(np.uint8)).quantize(7)
    palette.save(path)
    assert_array_equal(read_image(path), palette.convert("RGB"))
    tifffile.imwrite(path, GREY, photometric="miniswhite")
    assert_array_equal(read_image(path), PIL.Image.open(path))
    tifffile.imwrite(path, GREY > 99)
    assert_array_equal(read_image(path), GREY > 99)
    tifffile.imwrite(path, GREY, imagej=True, colormap=np.full((3, 256), 9, np.uint16))
    assert_array_equal(read_image(path), GREY)


def test_a_file_of_an_ome_set_is_its_own_planes(tmp_path):
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(3)
    )
    sizes = 'DimensionOrder="XYCZT" Type="uint16" SizeX="5" SizeY="6" SizeC="1" SizeZ="1" SizeT="3"'
    for t in range(3):
        xml = f'<OME UUID="urn:uuid:{t}"><Image ID="Image:0"><Pixels {sizes}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", CUBE[..., t], description=xml, metadata=None)
    assert tifffile.imread(tmp_path / "1.ome.tif").shape == (3, 6, 5)
    assert_array_equal(Samples(sorted(tmp_path.iterdir())).X, np.moveaxis(CUBE, -1, 0))


def volume(path, step, unit):
    image = nibabel.Nifti1Image(CUBE, np.diag([step] * 3 + [1]))
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


def test_grids_that_differ(tmp_path):
    north = geotiff(tmp_path / "north.tif", GREY)
    tifffile.imwrite(tmp_path / "8.tif", GREY)
    tifffile.imwrite(tmp_path / "16.tif", CUBE[..., 0])
    pairs = {
        "orientation": [
            north,
            geotiff(tmp_path / "up.tif", GREY, transform=rasterio.Affine.scale(30)),
        ],
        "unit of length": [north, geotiff(tmp_path / "feet.tif", GREY, crs="EPSG:2263")],
        "bit depth": [tmp_path / "8.tif", tmp_path / "16.tif"],
        "voxel grid": [volume(tmp_path / "1.nii", 1e-3, "meter"), volume(tmp_path / "2.nii", 2e-3, "meter")],
    }
    for cause, paths in pairs.items():
        with pytest.raises(ValueError, match=cause):
            Samples(paths).read(slice(None))
    assert Samples([tmp_path / "2.nii", volume(tmp_path / "mm.nii", 2, "mm")]).X.shape == (2, *CUBE.shape)


def test_nifti_maps_keep_the_repetition_time_and_both_forms(tmp_path):
    image, scanner = nibabel.Nifti1Image(np.stack([CUBE] * 2, -1), AFFINE), AFFINE + np.eye(4, k=3) * 11
    image.set_qform(scanner, "scanner", update_affine=False)
    image.header["pixdim"][4] = 2.5
    image.to_filename(tmp_path / "a.nii")
    geometry = open_image(tmp_path / "a.nii").geometry
    out = nibabel.load(write_image(tmp_path / "map", np.ones(image.shape), geometry))
    assert out.header.get_zooms() == (2, 3, 4, 2.5)
    assert_allclose([out.get_qform(), out.get_sform()], [scanner, AFFINE], atol=1e-6)


@pytest.mark.parametrize("link", ["soft", "hard", "external", "broken"])
def test_hdf5_links(tmp_path, link):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["scan"] = GREY
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["A/scan"], file["decoy"], file["A/loop"] = GREY, CUBE, h5py.SoftLink("/")
        file["X"] = {
            "soft": h5py.SoftLink("/A/scan"),
            "hard": file["A/scan"],
            "external": h5py.ExternalLink("other.h5", "scan"),
            "broken": h5py.ExternalLink("gone.h5", "scan"),
        }[link]
    if link == "broken":
        with pytest.raises(ValueError, match=r"X is a broken link.*gone\.h5"):
            read_image(tmp_path / "a.h5")
    else:
        assert_array_equal(read_image(tmp_path / "a.h5"), GREY)


def matlab_object(name, kind):
    """An element of class mxOPAQUE: flags, three names, and a matrix that refers to the object."""

    def element(code, data):
        return struct.pack("<2I", code, len(data)) + data + bytes(-len(data) % 8)

    savemat(stream := io.BytesIO(), {"a": np.uint32([[0xDD000000, 2, 1, 1, 1, 1]]).T})
    names = b"".join(element(1, text.encode()) for text in (name, "MCOS", kind))
    return element(14, element(6, struct.pack("<2I", 17, 0)) + names + stream.getvalue()[128:])


def test_odd_variables_are_an_error_only_when_needed(tmp_path):
    savemat(tmp_path / "a.mat", {"scan": CUBE})
    with (tmp_path / "a.mat").open("ab") as file:
        file.write(matlab_object("note", "string") + matlab_object("day", "datetime"))
    with h5py.File(WRITERS["mat73"](tmp_path / "b", CUBE), "a") as file:
        file["note"] = np.ones((1, 6), np.uint32)
        file["note"].attrs.update(MATLAB_class=np.bytes_("string"), MATLAB_object_decode=3)
    np.savez(tmp_path / "c.npz", scan=CUBE, note=np.array(["a", None]))
    for name, cause in {
        "a.mat": "MATLAB string",
        "b.mat": "MATLAB string",
        "c.npz": "Python objects",
    }.items():
        assert_array_equal(read_image(tmp_path / name), CUBE)
        with pytest.raises(ValueError, match=f"note .*{cause}"):
            read_image(tmp_path / name, "note")


def test_files_that_are_no_images_are_named(tmp_path):
    axes = (
        nibabel.cifti2.ScalarAxis(["a"]),
        nibabel.cifti2.BrainModelAxis.from_mask(np.ones(9), "cortex_left"),
    )
    nibabel.Cifti2Image(np.ones((1, 9)), axes).to_filename(tmp_path / "a.dscalar.nii")
    write_envi(tmp_path / "b", CUBE[..., :1], "file type = ENVI Spectral Library\n")
    (tmp_path / "b.raw").rename(tmp_path / "b.sli")
    for name, cause in {"a.dscalar.nii": "CIFTI", "b.sli": "spectral library", "b.hdr": "library"}.items():
        with pytest.raises(ValueError, match=cause):
            read_image(tmp_path / name)
