"""Whole jobs from files: a crop map of Indian Pines, a map of a large scene, and a wide table of spectra."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import rasterio
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from benchmarks.measure import Table, apart, peak_resident, timed
from tensorhuber import TensorClassifier, TensorRegressor, load, save
from tensorhuber.io import predict_scene, read_scene, read_study

PLACE = {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 5e5, 0, -20, 4.48e6)}


def write_raster(path: Path, values: np.ndarray, **options) -> Path:
    bands = np.moveaxis(np.atleast_3d(values), -1, 0)
    layout = dict(zip(("count", "height", "width"), bands.shape), dtype=bands.dtype)
    with rasterio.open(path, "w", **PLACE | layout | options) as file:
        file.write(bands)
    return path


def pines_trial(seed: int, is_cloudy: bool) -> list[float]:
    from tensorly.datasets import load_indian_pines

    data, rng = load_indian_pines(), np.random.default_rng(seed)
    cube, truth = np.array(data.tensor, np.float32), np.asarray(data.ticks[0]).astype(np.uint8)
    truth = truth * np.isin(truth, np.argsort(np.bincount(truth.ravel())[1:])[-9:] + 1)
    in_block = (np.indices(truth.shape) // 18).sum(axis=0) % 2 == seed % 2
    is_test = (truth > 0) & ~ndimage.maximum_filter(in_block, 5)
    is_train = np.zeros(truth.shape, bool)
    is_train.flat[rng.choice(np.flatnonzero(in_block & (truth > 0)), 800, replace=False)] = True
    if is_cloudy:
        haze = ndimage.gaussian_filter(rng.normal(size=truth.shape), 6)
        bands = slice(first := rng.integers(133), first + 67)
        cube[haze > np.quantile(haze, 0.8), bands] = 2 * cube[..., bands].max()
    forest = RandomForestClassifier(300, random_state=0).fit(cube[is_train], truth[is_train])
    with TemporaryDirectory() as name:
        scene, labels = (
            write_raster(Path(name, "scene.tif"), cube),
            write_raster(Path(name, "labels.tif"), truth * is_train),
        )
        study = read_scene(scene, labels)
        seconds, model = timed(TensorClassifier(nonlinear=True).fit, study.samples, study.y)
        mapping, paths = timed(predict_scene, model, scene, Path(name, "map.tif"))
        with rasterio.open(paths[0]) as file:
            accuracy = np.mean((file.read(1) == truth)[is_test])
    return [accuracy, forest.score(cube[is_test], truth[is_test]), seconds, mapping]


def pines(_: Path | None) -> Table:
    yield ["Scene", "Accuracy", "Random forest", "Fit (s)", "Map (s)"]
    for label, is_cloudy in (("clear", False), ("cloudy, with no mask", True)):
        accuracy, forest, *seconds = np.array([pines_trial(seed, is_cloudy) for seed in range(4)]).T
        spans = (
            f"{values.mean():.3f} ({values.min():.2f} to {values.max():.2f})" for values in (accuracy, forest)
        )
        yield [label, *spans, *(f"{values.mean():.1f}" for values in seconds)]


def _large_scene(folder: Path, has_classes: bool) -> None:
    rng = np.random.default_rng(0)
    kinds = np.kron(rng.integers(5, size=(80, 80), dtype=np.uint8), np.ones((50, 50), np.uint8))
    cube = rng.uniform(1000, 1600, (5, 12)).astype(np.uint16)[kinds]
    for part in np.array_split(cube, 40):
        part += (1000 + 200 * rng.standard_normal(part.shape, np.float32)).astype(np.uint16)
    labels = (kinds + 1) * (rng.random(kinds.shape) < 1e-4)
    write_raster(folder / "scene.tif", cube, tiled=True, compress="deflate", zlevel=1)
    study = read_scene(
        folder / "scene.tif",
        write_raster(folder / "labels.tif", labels),
        task=None if has_classes else "regression",
    )
    save(
        (TensorClassifier if has_classes else TensorRegressor)().fit(study.samples, study.y),
        folder / "model.npz",
    )


def _mapped(folder: Path) -> tuple[float, float, list[Path]]:
    before, job = psutil.Process().memory_info().rss, (folder / "scene.tif", folder / "map.tif")
    growth, (seconds, paths) = peak_resident(timed, predict_scene, load(folder / "model.npz"), *job)
    return seconds, (before + growth) / 1e9, paths


def _copying_seconds(folder: Path, paths: list[Path]) -> float:
    with rasterio.open(folder / "scene.tif") as file:
        seconds = timed(file.read)[0]
    for path in paths:
        with rasterio.open(path) as file:
            values = np.moveaxis(file.read(), 0, -1)
        seconds += timed(
            lambda values=values: write_raster(
                folder / "copy.tif", values, tiled=True, compress="deflate", zlevel=1
            )
        )[0]
    return seconds


def large_map(_: Path | None) -> Table:
    yield ["4000 × 4000 × 12, window 5", "Map (s)", "Reading and writing (s)", "Ratio", "Peak memory (GB)"]
    for label, has_classes in (("five classes", True), ("a number", False)):
        with TemporaryDirectory() as name:
            apart(_large_scene, Path(name), has_classes)
            seconds, peak, paths = apart(_mapped, Path(name))
            copying = apart(_copying_seconds, Path(name), paths)
        yield [label, f"{seconds:.1f}", f"{copying:.1f}", f"{seconds / copying:.1f}", f"{peak:.2f}"]


def wide_table(_: Path | None) -> Table:
    yield ["5,000 × 2,000", "`read_study` (s)", "`pandas.read_csv` (s)", "Ratio"]
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((5000, 2000)).round(5), columns=[f"X{400 + k}" for k in range(2000)])
    table = pd.concat(
        [pd.DataFrame({"id": [f"s{k}" for k in range(5000)], "fat": rng.random(5000)}), table], axis=1
    )
    with TemporaryDirectory() as name:
        table.to_csv(path := Path(name, "spectra.csv"), index=False)
        ours, theirs = (
            timed(read_study, path, None, "fat", repeats=3)[0],
            timed(pd.read_csv, path, repeats=3)[0],
        )
    yield ["five decimals", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.1f}"]


SUITES = {"pines": pines, "large-map": large_map, "wide-table": wide_table}
