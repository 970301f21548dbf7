"""A scene's labels, from a raster, GeoJSON or a table of coordinates, as the pixels that have one."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from tensorhuber._arrays import Array
from tensorhuber._data.categories import tidy
from tensorhuber._extras import needed
from tensorhuber._formats.files import TEXTS, reading, suffix_of
from tensorhuber._formats.scene import Scene
from tensorhuber._formats.sheets import read_text
from tensorhuber.io.tables import Table, read_table

DEGREES = "OGC:CRS84"
COORDINATES = (
    ("longitude", "latitude"),
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
    ("x", "y"),
    ("easting", "northing"),
    ("column", "row"),
    ("col", "row"),
)


@dataclass(frozen=True)
class Labels:
    """Each of `pixels`, a flat index, has a row of the `table`, or else a raster's value.

    `fields` number the polygons, where there are any.
    """

    pixels: Array
    values: Array
    table: Table | None = None
    fields: Array | None = None
    colours: dict[int, list[int]] = field(default_factory=dict)


def read_labels(
    path: Path, scene: Scene, wanted: Sequence[str], responses: Sequence[str], notes: list[str]
) -> Labels:
    if path.suffix.lower() in (".geojson", ".json"):
        return _from_shapes(path, scene, *_geojson(path), responses, notes)
    if suffix_of(path) in TEXTS:
        return _from_table(path, scene, read_table(path, wanted), responses, notes)
    if path.suffix.lower() in (".shp", ".gpkg", ".kml"):
        raise ValueError(f"{path} is a vector format that is not read. Export it as GeoJSON.")
    with scene.on_grid(path) as file, reading(path):
        if file.count > 1:
            raise ValueError(f"{path} has {file.count} bands. Give a raster of labels with one.")
        values = file.read(1, masked=True)
        is_labelled, colours = ~np.ma.getmaskarray(values) & ~np.isnan(values.data), {}
        if file.nodata is None and not values.mask.any() and not values.all():
            is_labelled &= values.data != 0
            notes.append(f"{path.name} names no nodata value, so its zeros were taken as unlabelled.")
        with suppress(ValueError):  # It has no colour table.
            colours = {code: list(colour) for code, colour in file.colormap(1).items()}
        pixels = _inside(path, scene, np.flatnonzero(is_labelled))
        found = values.data.flat[pixels]
        return Labels(pixels, found * file.scales[0] + file.offsets[0], colours=colours)


def patches(labels: Labels, shape: tuple[int, int], kept: Array) -> Array:
    """For the `kept` labels of a raster of classes, the connected patch of one class that each lies in."""
    codes, image = np.unique(labels.values, return_inverse=True)[1], np.zeros(shape, np.uint8)
    image.flat[labels.pixels] = codes + 1
    found = np.zeros(len(kept), int)
    for code in np.unique(codes[kept]):
        chosen = codes[kept] == code
        found[chosen] = found.max() + ndimage.label(image == code + 1)[0].flat[labels.pixels[kept[chosen]]]
    return found


def _geojson(path: Path) -> tuple[Table, list[Any], Any]:
    with reading(path):
        content = json.loads(read_text(path))
        features = [feature for feature in content.get("features", [content]) if feature.get("geometry")]
        records = [feature.get("properties") or {} for feature in features]
        names = list(dict.fromkeys(name for record in records for name in record))
        columns = [
            ["" if record.get(name) is None else str(record[name]).strip() for record in records]
            for name in names
        ]
        crs = ((content.get("crs") or {}).get("properties") or {}).get("name")
    return (
        Table(str(path), names, columns, list(range(1, len(records) + 1))),
        [part["geometry"] for part in features],
        crs,
    )


def _from_shapes(
    path: Path,
    scene: Scene,
    table: Table,
    shapes: list[Any],
    crs: Any,
    responses: Sequence[str],
    notes: list[str],
) -> Labels:
    scene.require_crs(path)
    warp, features = (needed(f"rasterio.{name}", "io", "Scenes") for name in ("warp", "features"))
    rows = _with_responses(table, responses, notes)

    def burned(source: Any, step: int = 1) -> Array:
        placed = warp.transform_geom(source, scene.crs, [shapes[row] for row in rows])
        pairs = list(zip(placed, rows + 1))[::step]
        return features.rasterize(pairs, scene.shape, transform=scene.transform, dtype=np.int32).ravel()

    source = _fitting_crs([crs] if crs else [DEGREES, scene.crs], lambda source: bool(burned(source).any()))
    last = burned(source) if source else np.zeros(1, int)
    pixels = _inside(path, scene, np.flatnonzero(last))
    owners, others = last[pixels] - 1, burned(source, -1)[pixels] - 1
    codes = np.unique([table.labels(name) for name in responses], axis=1, return_inverse=True)[1].ravel()
    agree = codes[owners] == codes[others]
    notes += [f"{np.sum(~agree)} pixel(s) with two different labels were left out."] * (not agree.all())
    lost = len(rows) - len(np.union1d(owners, others))
    notes += [f"{lost} feature(s) lie outside the scene or cover no pixel's centre, and were left out."] * (
        lost > 0
    )
    has_area = any("Polygon" in shape["type"] for shape in shapes)
    return Labels(pixels[agree], owners[agree], table, owners[agree] if has_area else None)


def _from_table(path: Path, scene: Scene, table: Table, responses: Sequence[str], notes: list[str]) -> Labels:
    taken = set(map(tidy, responses))
    pairs = [pair for pair in COORDINATES if all(name in table and name not in taken for name in pair)]
    if not pairs:
        raise ValueError(
            f"{path} has no coordinates. Name its columns longitude and latitude, x and y, or row and column."
        )
    rows = _with_responses(table, responses, notes)
    for name in pairs[0]:
        table.take(rows.tolist()).require(name)
    x, y = (table.numbers(name)[rows] for name in pairs[0])

    def places(source: Any) -> Array:
        if source is None:
            return np.floor([y, x])
        across, down = needed("rasterio.warp", "io", "Scenes").transform(source, scene.crs, x, y)
        return np.floor(~scene.transform @ (np.array(across), np.array(down)))[::-1]

    def is_inside(source: Any) -> Array:
        return ((found := places(source).T) >= 0).all(axis=1) & (found < scene.shape).all(axis=1)

    source = None
    if pairs[0][1] != "row":
        scene.require_crs(path)
        options = [DEGREES] if pairs[0][1].startswith("lat") else [scene.crs, DEGREES]
        if not (source := _fitting_crs(options, lambda source: bool(is_inside(source).any()))):
            _inside(path, scene, np.empty(0))
    inside = is_inside(source)
    notes += [f"{np.sum(~inside)} point(s) lie outside the scene, and were left out."] * (not inside.all())
    pixels = _inside(path, scene, places(source).T[inside].astype(int) @ [scene.shape[1], 1])
    return Labels(np.sort(pixels), rows[inside][np.argsort(pixels, kind="stable")], table)


def _with_responses(table: Table, responses: Sequence[str], notes: list[str]) -> Array:
    if not responses:
        raise ValueError(
            f"Name the label in {table.source} with --response. It has: {', '.join(table.names)}."
        )
    rows = np.flatnonzero(~np.any([table.missing(name) for name in responses], axis=0))
    if not len(rows):
        raise ValueError(f"{table.source} has no value for {', '.join(responses)}.")
    notes += [f"{len(table) - len(rows)} feature(s) with no response were left out."] * (
        len(rows) < len(table)
    )
    return rows


def _fitting_crs(options: list[Any], meets: Callable[[Any], bool]) -> Any:
    """The first in which some label meets the scene. Degrees cannot be mistaken for a projection's metres."""
    for source in options:
        # PROJ's refusal of a latitude beyond 90° has no public class.
        with suppress(needed("rasterio._err", "io", "Scenes").CPLE_BaseError):
            if meets(source):
                return source
    return None


def _inside(path: Path, scene: Scene, pixels: Array) -> Array:
    if not len(pixels):
        corners = np.array([scene.transform @ corner for corner in ((0, 0), scene.shape[::-1])])
        (left, bottom), (right, top) = np.sort(corners, axis=0)
        raise ValueError(
            f"All labels in {path} lie outside the scene, which spans x {left:.8g} to {right:.8g} and "
            f"y {bottom:.8g} to {top:.8g} in {scene.crs}. Check their CRS, and that x comes before y."
        )
    return pixels
