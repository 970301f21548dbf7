"""From a scene and its labels to a study of windows, in groups that lie apart."""

from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._estimators import checks
from tensorhuber._estimators.classifier import MOST_CLASSES
from tensorhuber._formats import files
from tensorhuber._formats.scene import Scene, Windows, date_of
from tensorhuber.io import matching
from tensorhuber.io.encoding import encode, learn_encoding
from tensorhuber.io.labels import Labels, patches, read_labels
from tensorhuber.io.roles import response_of
from tensorhuber.io.study import Location, Names, Study, as_names

WIDEST_WINDOW = 31
# A thinned class keeps at least this many pixels.
FEWEST_KEPT = 50
# Without fields there are about this many blocks. Neighbours merge up to the share of the pixels.
N_BLOCKS, LARGEST_GROUP = 60, 1 / 12


def open_scene(scene: Location | Sequence[Location], clouds: Location | Sequence[Location] = ()) -> Scene:
    """Dates are put in the order of the dates in their names, or else of the names."""

    def ordered(places: Any) -> list[Path]:
        places = [Path(name) for name in ([places] if isinstance(places, str | PathLike) else places or ())]
        paths = matching.find_files(places) if places else []
        is_dated = all(map(date_of, paths))
        return sorted(
            paths, key=lambda path: (date_of(path) if is_dated else 0, matching.natural(Path(path.name)))
        )

    if not (paths := ordered(scene)):
        raise ValueError("Give the scene: a GeoTIFF or an ENVI cube, or one for each date.")
    return Scene(paths, ordered(clouds))


def read_scene(
    scene: Location | Sequence[Location],
    labels: Location,
    response: Names = (),
    *,
    window: int = 5,
    clouds: Location | Sequence[Location] = (),
    groups: str | None = None,
    confounds: Names = (),
    task: str | None = None,
    max_pixels: int = 3000,
    memory_limit: int | str | None = None,
) -> Study:
    """Read the window around each labelled pixel of a scene, as (window, window, bands) and perhaps dates.

    Parameters
    ----------
    scene : path, or list of paths
        A GeoTIFF or an ENVI cube, or one for each date on one grid.
    labels : path
        A raster, GeoJSON polygons or points, or a table of coordinates. They are reprojected if need be.
    response, groups, confounds : str
        Properties or columns. By default the groups are fields or blocks, merged with their close neighbours.
    window : int, default=5
        Its odd width in pixels. The scene is mirrored at its edges.
    clouds : path, or list of paths
        A mask that is not zero in the cells to take as holes, or one for each date.
    task : {"regression", "classification"}, optional
        By default text and a few whole numbers are classes.
    max_pixels : int, default=3000
        More labelled pixels are thinned evenly.
    """
    checks.require_count("window", window)
    checks.require(
        "window", window, window % 2 == 1 and window <= WIDEST_WINDOW, f"odd, and at most {WIDEST_WINDOW}"
    )
    checks.require_count("max_pixels", max_pixels)
    source, responses, confounds = open_scene(scene, clouds), as_names(response), as_names(confounds)
    notes: list[str] = []
    found = read_labels(
        Path(labels), source, [*responses, *confounds, *filter(None, [groups])], responses, notes
    )
    if not found.table and (groups or confounds or len(responses) > 1):
        raise ValueError(f"{labels} is a raster, which has one value and no columns. Use GeoJSON or a table.")
    y, task = _response(found, responses, task, notes)
    kept = _thinned(y if task == "classification" else np.zeros(len(y)), max_pixels)
    notes += [f"The {len(y):,} labelled pixels were thinned evenly to {len(kept):,}."] * (len(kept) < len(y))
    pixels = np.column_stack(np.unravel_index(found.pixels[kept], source.shape))
    has_data = source.has_data(pixels)
    if not has_data.any():
        raise ValueError(
            f"Every label in {labels} lies on nodata or under a cloud. Check that it is for this scene."
        )
    notes += [f"{np.sum(~has_data)} labelled pixel(s) with no data were left out."] * (not has_data.all())
    kept, pixels = kept[has_data], pixels[has_data]

    rows = found.table and found.table.take(found.values[kept].tolist())
    if rows and groups:
        rows.require(groups)
        units = rows.labels(groups)
    else:
        fields = None if found.fields is None else found.fields[kept]
        units = _apart(
            pixels,
            patches(found, source.shape, kept) if not rows and task == "classification" else fields,
            window,
        )
    geometry = source.window_geometry(window)
    table = encode(rows, learn_encoding(rows, confounds, ())) if rows else None
    samples = Samples(
        Windows(source, pixels, window), None, units, dict(geometry.axes), memory_limit, confounds=table
    )
    samples.footprints, responses = pixels / window, responses or [Path(labels).stem]
    colours = {
        str(code): found.colours[code] for code in np.unique(y[kept]).tolist() if code in found.colours
    }
    about = {
        "bands": source.band_names,
        "dates": [str(date_of(path) or "") for path in source.paths],
        "colours": colours,
    }
    samples.schema = {"geometry": asdict(geometry), "encoding": {}, "responses": responses, "scene": about}
    inputs = [part for path in (*source.paths, *source.clouds, Path(labels)) for part in files.parts_of(path)]
    ids = [f"r{row}c{column}" for row, column in pixels.tolist()]
    return Study(
        samples,
        y[kept],
        task,
        responses,
        ids,
        np.arange(len(kept)),
        None,
        geometry,
        notes,
        inputs,
        source,
        pixels,
    )


def _response(found: Labels, responses: list[str], task: str | None, notes: list[str]) -> tuple[Array, str]:
    """For all labelled pixels."""
    checks.require_choice("task", task, (None, "regression", "classification"))
    y: Array = found.values
    count = len(y)
    if found.table:
        rows, places = np.unique(y, return_inverse=True)
        is_numeric = all(found.table.is_numeric(name, task == "classification") for name in responses)
        y, count = (
            response_of(
                found.table.take(rows.tolist()), responses, "regression" if is_numeric else task, [], np.inf
            )[0],
            len(rows),
        )
        y = y[places]
        if not is_numeric:
            return y, "classification"
    distinct = len(np.unique(y)) if y.ndim == 1 and not (y % 1).any() else np.inf
    if task is None and distinct <= min(MOST_CLASSES, max(count * 0.75, 2)):
        task = "classification"
        notes += [
            f"The {distinct} whole values were taken for classes. For numbers, add --task regression."
        ] * (distinct > 2)
    if task == "classification" and distinct > MOST_CLASSES:
        raise ValueError(f"Classes must be text, or at most {MOST_CLASSES} whole numbers. Leave out --task.")
    return y.astype(int if task == "classification" else float), task or "regression"


def _thinned(classes: Array, count: int) -> Array:
    """Within each class, one pixel at random from each of equal stretches, which no lattice can bias."""
    if len(classes) <= count:
        return np.arange(len(classes))
    rng, kept, (labels, sizes) = np.random.default_rng(0), [], np.unique(classes, return_counts=True)
    least = np.minimum(sizes, min(FEWEST_KEPT, max(count // (2 * len(sizes)), 1)))
    shares = least + (sizes - least) * max(count - least.sum(), 0) // max((sizes - least).sum(), 1)
    for rows, own in zip((np.flatnonzero(classes == label) for label in labels), shares):
        edges = np.arange(own + 1) * len(rows) // own
        kept.append(rows[rng.integers(edges[:-1], edges[1:])])
    return np.sort(np.concatenate(kept))


def _apart(pixels: Array, fields: Array | None, window: int) -> Array:
    """Groups of whole fields or else of blocks, each merged with those whose windows overlap its own most."""
    most = LARGEST_GROUP * len(pixels)
    if fields is None or not np.ptp(fields) or np.median(np.bincount(fields)[fields]) < 3:
        side = max(np.sqrt(np.prod(np.ptp(pixels, axis=0) + 1) / N_BLOCKS), window)
        fields = np.unique((pixels - pixels.min(axis=0)) // side, axis=0, return_inverse=True)[1].ravel()
    sizes, groups = np.bincount(fields), DisjointSet(np.unique(fields).tolist())
    pairs = np.sort(fields[KDTree(pixels).query_pairs(window - 1, np.inf, output_type="ndarray")], axis=1)
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    for one, other in pairs[np.argsort(-counts, kind="stable")].tolist():
        if not groups.connected(one, other) and (size := sizes[groups[one]] + sizes[groups[other]]) <= most:
            groups.merge(one, other)
            sizes[groups[one]] = size
    return np.unique([groups[field] for field in fields.tolist()], return_inverse=True)[1]
