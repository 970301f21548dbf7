"""Zarr arrays and groups."""

from pathlib import Path
from typing import Any

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import Geometry
from tensorhuber._formats.stored import StoredArray


def variables(path: Path) -> dict[str, Any]:
    zarr = needed("zarr", "io", "Reading Zarr")
    root = zarr.open(path.absolute(), mode="r")
    members = [("X", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    return {name: StoredArray(item) for name, item in members if isinstance(item, zarr.Array)}


def write(path: Path, values: Array, _: Geometry) -> None:
    needed("zarr", "io", "Writing Zarr").save_array(path, values)
