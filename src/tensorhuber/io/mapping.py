"""A model's predictions for every pixel of a scene, written tile by tile."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._estimators import checks
from tensorhuber._estimators.verdicts import COLOURS, VERDICTS, Reading, verdict_codes
from tensorhuber._formats import files, raster
from tensorhuber._formats.image import Geometry, Stream
from tensorhuber._formats.scene import TILE, Scene, date_of, opened, windows_of
from tensorhuber._threads import own_threads
from tensorhuber.io.scenes import open_scene
from tensorhuber.io.staging import protect, replacing_file
from tensorhuber.io.study import Location

TILE_CELLS = 2**22
# The days by which a date may differ from the model's in the year: Landsat's time between visits.
SEASON = 16
LAYOUT = {
    "tiled": True,
    "blockxsize": TILE,
    "blockysize": TILE,
    "compress": "deflate",
    "zlevel": 1,
    "bigtiff": "if_safer",
}
MAKER = "tensorhuber"


class _TileWindows(Stream):
    def __init__(self, tile: Array, shape: tuple[int, ...]) -> None:
        self._view = windows_of(tile, shape[0])
        self.shape, self.dtype = (prod(self._view.shape[:2]), *shape), tile.dtype

    def __getitem__(self, rows: Any) -> Array:
        places = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        return self._view[np.unravel_index(places, self._view.shape[:2])].reshape(-1, *self.shape[1:])


def predict_scene(
    model: Any,
    scene: Location | Sequence[Location],
    out: Location,
    *,
    clouds: Location | Sequence[Location] = (),
    level: float = 0.9,
    overwrite: bool = False,
) -> list[Path]:
    """Write a GeoTIFF of the predictions, and beside it the probabilities or the interval, and the verdicts.

    Parameters
    ----------
    model : fitted TensorRegressor or TensorClassifier
        One of windows, as from `read_scene`.
    scene, clouds
        As for `read_scene`.
    level : float, default=0.9
        The intervals' probability.
    overwrite : bool, default=False
        Replace earlier maps. No other file is ever replaced.

    Returns
    -------
    The three paths.
    """
    checks.require("level", level, 0 < level < 1, "between 0 and 1")
    source, out = open_scene(scene, clouds), Path(out)
    _require_match(model, source)
    extra = "probabilities" if hasattr(model, "classes_") else "interval"
    paths = [out, *(out.with_stem(f"{out.stem}-{name}") for name in (extra, "verdicts"))]
    protect([part for path in (*source.paths, *source.clouds) for part in files.parts_of(path)], paths)
    (height, width), shape = source.shape, model.ignored_.shape
    step = TILE * max(TILE_CELLS // (TILE**2 * prod(source.cells)), 1)
    with replacing_file(out, wait=False) as scratch, ExitStack() as stack:
        for path in filter(Path.exists, paths):
            _require_earlier_map(path, overwrite)
        reader, layers = stack.enter_context(source.reader()), _layers(model, level)
        outputs = [
            stack.enter_context(_created(scratch.with_name(path.name), source, *layer))
            for path, layer in zip(paths, layers)
        ]
        stack.enter_context(own_threads())
        corners = list(product(range(0, height, TILE), range(0, width, step)))
        for top, left in tqdm(corners, "Mapping", unit=" tiles", disable=None, leave=False):
            rows, columns = slice(top, min(top + TILE, height)), slice(left, min(left + step, width))
            tile, is_nodata = reader.read(rows, columns, shape[0] // 2)
            reading = model._read_tile(tile, Samples(_TileWindows(tile, shape)), ~is_nodata.ravel())
            is_blank = is_nodata.ravel() | np.isnan(reading.eta[:, 0])
            blanks = is_blank, is_blank, is_nodata.ravel()
            for file, values, is_empty in zip(outputs, _bands(model, reading, level), blanks):
                values = np.where(
                    is_empty, np.array(file.nodata, file.dtypes[0]), values.astype(file.dtypes[0])
                )
                file.write(
                    values.reshape(-1, *is_nodata.shape),
                    window=((rows.start, rows.stop), (columns.start, columns.stop)),
                )
    return paths


def class_codes(model: Any) -> Array:
    """The labels themselves if they are whole numbers, and else their places from one."""
    classes = model.classes_
    is_whole = classes.dtype.kind in "iuf" and not (classes % 1).any() and np.abs(classes).max() < 2**31 - 1
    return classes.astype(int) if is_whole else np.arange(1, len(classes) + 1)


def class_colours(model: Any) -> list[tuple[int, ...]]:
    """Those of the raster of labels, if it had any."""
    from matplotlib import (
        colormaps,
    )  # It takes a while to import, and predictions for a table do not need it.

    own = ((model.schema_ or {}).get("scene") or {}).get("colours", {})
    count = len(model.classes_)
    usual = (
        colormaps["tab10" if count <= 10 else "tab20"](np.arange(count), bytes=True)
        if count <= 20
        else colormaps["turbo"](np.linspace(0, 1, count), bytes=True)
    )
    return [tuple(own.get(str(label), colour)) for label, colour in zip(model.classes_, usual.tolist())]


def _layers(model: Any, level: float) -> list[tuple[list[str], dict[int, tuple[str, tuple[int, ...]]]]]:
    """For each file, its bands' names, and the name and colour of each code if it holds codes."""
    colours = {name: (*bytes.fromhex(COLOURS.get(name, "#000000")[1:]), 255) for name in VERDICTS}
    verdicts = (
        ["verdict"],
        {
            code: (name, colours[name])
            for code, name in enumerate(VERDICTS, 1)
            if name not in ("rejected", "outlier", "unusual")
        },
    )
    names = (model.schema_ or {}).get("responses") or [
        f"y{k}" for k in range(model.coef_.size // model.ignored_.size)
    ]
    if hasattr(model, "classes_"):
        labels = list(map(str, model.classes_))
        return [
            (names[:1], dict(zip(class_codes(model).tolist(), zip(labels, class_colours(model))))),
            (labels, {}),
            verdicts,
        ]
    return [
        (names, {}),
        ([f"{name} {end} {level:.0%}" for name in names for end in ("lower", "upper")], {}),
        verdicts,
    ]


def _bands(model: Any, reading: Reading, level: float) -> list[Array]:
    verdicts = verdict_codes(reading, None)[None] + 1
    if hasattr(model, "classes_"):
        chances = model._probabilities(reading.eta).T
        return [class_codes(model)[chances.argmax(axis=0)][None], chances, verdicts]
    ends = model._interval(reading, level)
    return [model._expected(reading.eta).T, ends.reshape(len(ends), -1).T, verdicts]


@contextmanager
def _created(
    path: Path, scene: Scene, names: list[str], codes: dict[int, tuple[str, tuple[int, ...]]]
) -> Iterator[Any]:
    dtype: Any = np.dtype(np.float32)
    nodata = np.nan
    if codes:
        dtype = np.dtype(
            np.int32 if min(codes) < 0 or max(codes) >= 2**16 - 1 else np.min_scalar_type(max(codes) + 1)
        )
        nodata = 0 if 0 not in codes else np.iinfo(dtype).max
    with raster.created(
        path,
        "GTiff",
        (*scene.shape, len(names)),
        dtype,
        scene.geometry,
        nodata=nodata,
        photometric="minisblack",
        **LAYOUT,
    ) as file:
        file.descriptions = names
        file.update_tags(
            TIFFTAG_SOFTWARE=MAKER, **{f"CLASS_{code}": name for code, (name, _) in codes.items()}
        )
        if dtype.kind == "u":  # TIFF has colour tables only for these.
            file.write_colormap(1, {code: colour for code, (_, colour) in codes.items()})
        yield file


def _require_earlier_map(path: Path, overwrite: bool) -> None:
    maker = None
    with suppress(ValueError), opened(path) as file:
        maker = file.tags().get("TIFFTAG_SOFTWARE")
    if maker != MAKER:
        raise ValueError(f"{path} exists already, and is no earlier map. Choose another --out.")
    if not overwrite:
        raise ValueError(f"{path} exists already. Add --overwrite, or choose another --out.")


def _require_match(model: Any, scene: Scene) -> None:
    shape: Any = getattr(model, "ignored_", np.empty(0)).shape
    schema, name = getattr(model, "schema_", None) or {}, scene.paths[0]
    is_window = len(shape) in (3, 4) and shape[0] == shape[1] and shape[0] % 2
    if not is_window or not hasattr(model, "diagnose") or model.covariate_coef_.size:
        raise ValueError(
            "A map needs a self-tuning model of windows, with no covariates. Fit one to a scene with "
            "--labels."
        )
    if (count := prod(shape[3:])) != len(scene.paths):
        raise ValueError(
            f"The model was fitted to {count} date(s), but {len(scene.paths)} were given. Give as many."
        )
    if shape[2] != scene.cells[0]:
        raise ValueError(
            f"{name} has {scene.cells[0]} bands, but the model has {shape[2]}. Give the same bands."
        )
    if "geometry" in schema and (cause := scene.geometry.difference(Geometry(**schema["geometry"]))):
        raise ValueError(f"{name} differs from the model in its {cause}. Convert it to the model's {cause}.")
    about: Any = schema.get("scene") or {"bands": [None], "dates": []}
    if (
        all(about["bands"])
        and all(scene.band_names)
        and list(map(str.casefold, about["bands"])) != list(map(str.casefold, scene.band_names))
    ):
        raise ValueError(
            f"{name} has the bands {scene.band_names}, but the model has {about['bands']}. Give those, in "
            f"order."
        )
    for path, known in zip(scene.paths, about["dates"] if count > 1 else ()):
        if (
            known
            and (day := date_of(path))
            and abs(((day - date.fromisoformat(known)).days + 182) % 365.25 - 182) > SEASON
        ):
            raise ValueError(
                f"{path} has the date {day}, where the model has {known}. Give dates within {SEASON} days "
                f"of its own, in any year."
            )
