"""HDF5, through h5py."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import Geometry, Unreadable
from tensorhuber._formats.stored import StoredArray


def variables(path: Path) -> dict[str, Any]:
    """The data sets, unread. They keep the file open."""
    return {name: item if isinstance(item, Unreadable) else StoredArray(item) for name, item in walk(path)}


def walk(path: Path) -> Iterator[tuple[str, Any]]:
    """Each data set under each of its names, which h5py's `visit` would not give for links."""
    h5py = needed("h5py", "io", "Reading HDF5")
    groups, seen = [("", h5py.File(path.absolute(), "r"))], set()
    for prefix, group in groups:
        if group.id in seen:
            continue
        seen.add(group.id)
        for name, item in group.items():
            if item is None:
                cause = f"is a broken link, {group.get(name, getlink=True)}. Restore what it points to"
                yield prefix + name, Unreadable(path, prefix + name, cause)
            elif isinstance(item, h5py.Group):
                groups.append((f"{prefix}{name}/", item))
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                yield prefix + name, item


def write(path: Path, values: Array, _: Geometry) -> None:
    with needed("h5py", "io", "Writing HDF5").File(path, "w") as file:
        file[path.stem] = values
