"""Images and table rows brought into one order, from many files or from a stacked one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.categories import tidy
from tensorhuber._formats.image import Geometry
from tensorhuber._formats.stack import FileStack
from tensorhuber.io import matching
from tensorhuber.io.stacked import StackedFile
from tensorhuber.io.tables import Table


@dataclass(frozen=True)
class Paired:
    """Images, those `chosen` from them, and the rows in the same order."""

    X: Any
    geometry: Geometry
    rows: Table | None
    ids: list[str]
    chosen: Array | None = None


def from_files(
    where: list[Path],
    rows: Table | None,
    id: str | None,
    paths: str | None,
    other: list[str],
    variable: str | None,
    notes: list[str],
) -> Paired:
    if paths and rows:
        matching.require_distinct(rows, paths)
        found = [
            (where[0] if where else Path(rows.source).parent) / name.replace("\\", "/")
            for name in rows.text(paths)
        ]
        if absent := [path for path in found if not path.exists()]:
            raise ValueError(
                f"{len(absent)} file(s) in column {paths!r} do not exist: {matching.listed(absent)}. "
                "Correct the paths."
            )
        order, ids = (
            sorted(range(len(found)), key=lambda row: matching.natural(found[row])),
            rows.text(id or paths),
        )
    elif not where or paths:
        raise ValueError(
            "Give the images as a folder, a pattern or a file, or give --table and its column of --paths."
        )
    elif rows:
        every = matching.find_files(where, Path(rows.source))
        id, places = matching.match(rows, every, id, other)
        found, order, ids = [every[place] for place in places], np.argsort(places).tolist(), rows.text(id)
        if unused := sorted(set(range(len(every))) - set(places)):
            notes.append(
                f"{len(unused)} file(s) with no usable row were left out: "
                f"{matching.listed(every[k].name for k in unused)}."
            )
    else:
        found = matching.find_files(where)
        order, ids = list(range(len(found))), matching.file_ids(found)
    X = FileStack([found[row] for row in order], variable)
    return Paired(X, X.geometry, rows and rows.take(order), [ids[row] for row in order])


def from_stack(
    stack: StackedFile,
    rows: Table | None,
    usable: list[int],
    id: str | None,
    is_apart: bool,
    layout: tuple[Any, ...],
    notes: list[str],
) -> Paired:
    if rows is None:
        X, geometry = stack.images(None, *layout)
        ids = stack.own_ids(X.shape[0])
        ids = matching.file_ids([stack.path]) if ids == ["0"] else ids
        return Paired(X, geometry, None, ids)
    places, length = np.array(usable), len(rows)
    if named := is_apart and stack.ids_for(rows, id):
        (id, own), length = named, len(named[1])
        matching.require_distinct(rows.take(usable), id)
        known, wanted = {tidy(name): place for place, name in enumerate(own)}, rows.take(usable).text(id)
        if missing := [name for name in wanted if tidy(name) not in known]:
            raise ValueError(
                f"{stack.path} has no image for {len(missing)} id(s): {matching.listed(missing)}. "
                "Remove their rows."
            )
        places = np.array([known[tidy(name)] for name in wanted])
    elif is_apart:
        notes.append(
            f"{stack.path.name} has no readable ids that the table shares, "
            "so its images were taken in the order of the table's rows."
        )
    X, geometry = stack.images(length, *layout)
    order = np.argsort(places)
    rows = rows.take([usable[row] for row in order])
    ids = rows.text(id) if id else np.array(stack.own_ids(length))[places[order]].tolist()
    return Paired(X, geometry, rows, ids, None if len(places) == length else places[order])
