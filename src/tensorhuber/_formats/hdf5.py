"""HDF5, through h5py."""

from pathlib import Path
from typing import Any

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import Geometry


def variables(path: Path) -> dict[str, Any]:
    """The data sets, unread. They keep the file open."""
    h5py, found = needed("h5py", "io", "Reading HDF5"), {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            found[name] = item

    h5py.File(path, "r").visititems(visit)
    return found


def write(path: Path, values: Array, _: Geometry) -> None:
    with needed("h5py", "io", "Writing HDF5").File(path, "w") as file:
        file[path.stem] = values
