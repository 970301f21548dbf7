"""From a scene and its labels to a map."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import warp

from benchmarks.jobs import PLACE, write_raster
from tensorhuber import TensorClassifier, TensorRegressor, evaluate, load
from tensorhuber._formats import scene as scene_module
from tensorhuber.io import mapping, predict_scene, read_image, read_scene
from tests.test_workflow import run
from tests.writers import write_envi

rng = np.random.default_rng(0)
CODES = np.array([3, 7, 12], np.uint8)
FIELDS = rng.permutation(np.arange(30) % 3).reshape(5, 6)
KINDS = np.kron(FIELDS, np.ones((8, 8), int))
CUBE = (rng.uniform(1000, 1300, (3, 4))[KINDS] + 60 * rng.normal(size=(40, 48, 4))).astype(np.uint16)
IS_LABELLED = np.tile(np.pad(np.ones((4, 4), bool), 2), (5, 6))


def windows(cube, size=3):
    padded = np.pad(cube, [(size // 2, size // 2)] * 2 + [(0, 0)] * (cube.ndim - 2), "reflect")
    view = np.moveaxis(sliding_window_view(padded, (size, size), axis=(0, 1)), (-2, -1), (2, 3))
    return view.reshape(-1, *view.shape[2:]).astype(np.float32)


def polygons(path, crs="OGC:CRS84", shift=0, names=CODES):
    features = []
    for (row, column), kind in np.ndenumerate(FIELDS):
        ring = [
            PLACE["transform"] @ (8 * column + x + shift, 8 * row + y)
            for x, y in [(2, 2), (6, 2), (6, 6), (2, 6), (2, 2)]
        ]
        shape = warp.transform_geom(PLACE["crs"], crs, {"type": "Polygon", "coordinates": [ring]})
        features.append({"type": "Feature", "geometry": shape, "properties": {"Crop": names.tolist()[kind]}})
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs == "EPSG:3857" else {}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features} | named))
    return path


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", CUBE)


@pytest.mark.parametrize(
    "kind", ["raster", "fine raster", "OGC:CRS84", "EPSG:3857", PLACE["crs"], "lon lat", "x y", "column row"]
)
def test_labels_of_every_kind_give_the_same_windows(tmp_path, scene, kind):
    rows, columns = np.nonzero(IS_LABELLED)
    if "raster" in kind:
        times = 1 + 2 * ("fine" in kind)
        values = np.kron(CODES[KINDS] * IS_LABELLED, np.ones((times, times), np.uint8))
        labels = write_raster(
            tmp_path / "crop.tif", values, transform=PLACE["transform"] @ rasterio.Affine.scale(1 / times)
        )
    elif " " in kind:
        x, y = (columns, rows) if "row" in kind else PLACE["transform"] @ (columns + 0.5, rows + 0.5)
        x, y = warp.transform(PLACE["crs"], "OGC:CRS84", x, y) if "lat" in kind else (x, y)
        table = pd.DataFrame(dict(zip(kind.split(), (x, y)), crop=CODES[KINDS][IS_LABELLED]))
        table[::-1].to_csv(labels := tmp_path / "points.csv", sep=";", decimal=",", index=False)
    else:
        labels = polygons(tmp_path / "fields.geojson", kind)
    study = read_scene(scene, labels, "crop", window=3)
    assert_array_equal(study.y, CODES[KINDS][IS_LABELLED])
    assert_array_equal(study.samples.X, windows(CUBE)[IS_LABELLED.ravel()])
    assert study.task == "classification"
    if kind.endswith("raster") or " " not in kind:
        assert pd.Series(study.samples.groups).groupby(rows // 8 * 6 + columns // 8).nunique().max() == 1


def test_no_test_window_overlaps_a_training_one(tmp_path, scene):
    study = read_scene(scene, write_raster(tmp_path / "all.tif", CODES[KINDS]), max_pixels=400)
    assert "thinned evenly to 399" in study.notes[-1]
    for train, test in evaluate(TensorClassifier("smooth"), study.samples, study.y, cv=3).split.pairs:
        assert np.abs(study.pixels[train, None] - study.pixels[test]).max(axis=2).min() == 5


@pytest.mark.parametrize("settings", [{}, {"nonlinear": True}, {"screen": False}, {"preprocess": "snv"}])
@pytest.mark.parametrize("has_classes", [True, False])
def test_a_map_is_the_models_prediction_for_each_window(tmp_path, monkeypatch, settings, has_classes):
    monkeypatch.setattr(mapping, "TILE", 16)
    monkeypatch.setattr(mapping, "TILE_CELLS", 1)
    monkeypatch.setattr(scene_module, "TILE", 16)
    cube, cloudy = np.dstack([CUBE, CUBE[::-1]]).astype(np.float32), np.zeros(KINDS.shape, np.uint8)
    cube[:3, :5], cube[20, 20, 1], cloudy[30:35, 7:11] = -9999, 1e6, 1
    scene, clouds = (
        write_raster(tmp_path / "a.tif", cube, nodata=-9999),
        write_raster(tmp_path / "c.tif", cloudy),
    )
    labels = write_raster(tmp_path / "y.tif", CODES[KINDS] if has_classes else np.abs(KINDS - 1.1))
    study = read_scene(scene, labels, window=3, clouds=clouds, max_pixels=300)
    model = (TensorClassifier if has_classes else TensorRegressor)("smooth", **settings).fit(
        study.samples, study.y
    )
    found, beside, verdicts = map(
        read_image, predict_scene(model, scene, tmp_path / "map.tif", clouds=clouds)
    )
    every = windows(np.where((cube == -9999) | (cloudy[..., None] > 0), np.nan, cube))
    table = model.diagnose(every)
    is_known = (cube[..., 0] != -9999).ravel() & (table["verdict"] != "empty")
    assert_array_equal(np.isnan(found).ravel(), ~is_known)
    assert_allclose(found.ravel()[is_known], table["prediction"][is_known].astype(float), atol=1e-3)
    expected = model.predict_proba(every) if has_classes else model.predict_interval(every)
    assert_allclose(beside.reshape(len(every), -1)[is_known], expected[is_known], rtol=1e-3, atol=1e-3)
    names = np.array(["ok", "filled", "repaired", "out of domain"])
    assert_array_equal(names[verdicts.ravel()[is_known].astype(int) - 1], table["verdict"][is_known])


def test_two_commands_on_two_dates(tmp_path, capsys):
    dates = [
        write_raster(tmp_path / f"s_2024-0{month}-01.tif", cube)
        for month, cube in ((7, CUBE), (5, CUBE[::-1]))
    ]
    labels = polygons(tmp_path / "fields.geojson", names=np.array(["maize", "<b>rye", "soy"]))
    out, quick = tmp_path / "out", ("--method", "smooth", "--cv", 3, "--window", 3)
    assert (
        run("fit", *dates, "--labels", labels, "--response", "crop", "--nonlinear", *quick, "--out", out) == 0
    )
    assert load(out / "model.npz").coef_.shape == (3, 3, 3, 4, 2)
    assert "The predicted map" in (out / "report.html").read_text()
    predict = "predict", out / "model.npz", "--out", tmp_path / "map.tif", "--overwrite"
    assert run(*predict[:2], *dates[::-1], *predict[2:]) == run(*predict[:2], *dates, *predict[2:]) == 0
    with rasterio.open(tmp_path / "map.tif") as file:
        assert (file.crs, file.transform, file.profile["tiled"], file.compression.name) == (
            *PLACE.values(),
            True,
            "deflate",
        )
        assert (file.tags()["CLASS_2"], len(set(map(file.colormap(1).get, (1, 2, 3))))) == ("maize", 3)
        assert np.mean(file.read(1) == np.array([2, 1, 3])[KINDS]) > 0.85
    late, thin = (
        write_raster(tmp_path / name, cube)
        for name, cube in (("2025-09-01.tif", CUBE), ("a.tif", CUBE[..., :3]))
    )
    other = write_raster(tmp_path / "b.tif", CUBE[..., :3])
    for cause, scenes in {
        "2 date(s)": [dates[0]],
        "has the date": [dates[1], late],
        "3 bands": [thin, other],
    }.items():
        assert run(*predict[:2], *scenes, *predict[2:]) == 1
        assert cause in capsys.readouterr().err
    assert run(*predict[:2], *dates, "--out", thin, "--overwrite") == 1
    assert "no earlier map" in capsys.readouterr().err


def test_an_envi_cube_keeps_the_labels_codes_and_colours(tmp_path):
    scene = write_envi(tmp_path / "cube", CUBE[..., :3])
    labels = write_raster(tmp_path / "y.tif", CODES[KINDS] * IS_LABELLED, crs=None, transform=None)
    with rasterio.open(labels, "r+") as file:
        file.write_colormap(1, {7: (1, 2, 3, 255)})
    study = read_scene(scene, labels, window=1)
    with rasterio.open(
        predict_scene(TensorClassifier("smooth").fit(study.samples, study.y), scene, tmp_path / "m.tif")[0]
    ) as file:
        assert (np.unique(file.read()).tolist(), file.colormap(1)[7]) == (CODES.tolist(), (1, 2, 3, 255))


def test_mistakes_are_named(tmp_path, scene):
    fields, bare = polygons(tmp_path / "a.geojson"), write_raster(tmp_path / "bare.tif", CUBE, crs=None)
    cases = {
        "outside the scene": (scene, polygons(tmp_path / "far.geojson", shift=900), "crop"),
        "has no CRS": (bare, fields, "crop"),
        "Did you mean 'Crop'": (scene, fields, "crops"),
        "extent or CRS": ([scene, write_raster(tmp_path / "b.tif", CUBE[1:])], fields, "crop"),
    }
    for cause, arguments in cases.items():
        with pytest.raises(ValueError, match=cause):
            read_scene(*arguments)


def test_a_field_for_each_class_stays_whole_and_is_learned(tmp_path, scene):
    labels = np.zeros(KINDS.shape, np.uint8)
    for kind in range(3):
        row, column = 8 * np.argwhere(kind == FIELDS)[-kind]
        labels[row + 1 : row + 7, column + 1 : column + 7] = kind + 1
    study = read_scene(scene, write_raster(tmp_path / "y.tif", labels), window=3)
    assert len(set(study.samples.groups)) == 3
    with pytest.warns(UserWarning, match="only one group"):
        assert TensorClassifier("smooth").fit(study.samples, study.y).score(study.samples, study.y) == 1
    far = write_raster(
        tmp_path / "far.tif", labels, transform=PLACE["transform"] @ rasterio.Affine.translation(99, 0)
    )
    with pytest.raises(ValueError, match="outside the scene"):
        read_scene(scene, tmp_path / "y.tif", clouds=far)


def test_labels_that_are_partly_numbers(tmp_path, scene):
    fields = polygons(tmp_path / "a.geojson", names=np.array(["1", "2", "3a"]))
    assert set(read_scene(scene, fields, "crop", task="classification").y) == {"1", "2", "3a"}
