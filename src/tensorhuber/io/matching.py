"""Finding image files, and the row of the table that each belongs to."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tensorhuber._data.categories import tidy
from tensorhuber._formats.files import MODULES, TEXTS, header_of, suffix_of
from tensorhuber.io.staging import written
from tensorhuber.io.tables import Table


def find_files(places: Sequence[Path], table: Path | None = None) -> list[Path]:
    """The images that `places` are, hold or match as patterns, in natural order.

    Files of text are spectra only where there are no other images, and never the `table`.
    """
    images = set()
    for where in places:
        if where.is_dir() and suffix_of(where) != ".zarr":
            found = list(_walk(where))
        elif where.exists():
            found = [where]
        else:
            found = [Path(name) for name in glob.glob(str(where), recursive=True)]  # noqa: PTH207
        for path in found:
            # A header and its data are one image.
            if image := header_of(path) if MODULES.get(suffix_of(path), "envi") == "envi" else path:
                images.add(image)
    results = {folder / name for folder in {path.parent for path in images} for name in written(folder)}
    images -= results
    images = {path for path in images if suffix_of(path) not in TEXTS} or {
        path for path in images if not (table and path.samefile(table))
    }
    if not images:
        problem = "has no image files" if places[0].exists() else "is no file or folder, and matches none"
        raise ValueError(f"{places[0]} {problem}. Images end in {', '.join(MODULES)}.")
    return sorted(images, key=natural)


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if not path.name.startswith("."):
            yield from [path] if suffix_of(path) else _walk(path) if path.is_dir() else []


def natural(path: Path) -> tuple[list[object], Path]:
    """A key that sorts 2 before 10."""
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", str(path)))
    ], path


def file_ids(files: Sequence[Path]) -> list[str]:
    """Each file's path below their common folder, without its suffix."""
    root = os.path.commonpath([path.absolute().parent for path in files])
    return [path.absolute().relative_to(root).as_posix()[: -len(suffix_of(path)) or None] for path in files]


def match(
    table: Table, files: Sequence[Path], column: str | None, other: Sequence[str]
) -> tuple[str, list[int]]:
    """The id column, and each row's file. By default it is the one that fits, apart from `other`."""
    keys = [_keys(name, path.name) for name, path in zip(file_ids(files), files)]
    column = column or _id_column(table, keys, other)
    ids = table.text(column)
    require_distinct(table, column)
    claims = _claims(ids, keys)
    problems = []
    if missing := [name for name in ids if not claims[tidy(name)]]:
        problems.append(
            f"No file matches {len(missing)} id(s) in column {column!r}: {listed(missing)}. "
            "Add the files, or remove the rows."
        )
    if several := [
        f"{name} ({listed(files[k].name for k in claims[tidy(name)])})"
        for name in ids
        if len(claims[tidy(name)]) > 1
    ]:
        problems.append(
            f"Several files match {listed(several)}. "
            "Choose one for each with a pattern, such as 'scans/**/*_T1w.nii.gz'."
        )
    owners = defaultdict(list)
    for name in ids:
        for index in claims[tidy(name)]:
            owners[index].append(name)
    if shared := [
        f"{files[index].name} ({listed(names)})" for index, names in owners.items() if len(names) > 1
    ]:
        problems.append(f"Several ids match {listed(shared)}. Put the files' full names in the table.")
    if problems:
        raise ValueError(" ".join(problems))
    return column, [claims[tidy(name)][0] for name in ids]


def require_distinct(table: Table, column: str) -> None:
    if (empty := np.array([not cell for cell in table.text(column)])).any():
        raise ValueError(f"{table.where(column, empty)} is no id. Fill it in, or remove the row.")
    lines = defaultdict(list)
    for name, line in zip(table.text(column), table.lines):
        lines[tidy(name)].append((name, line))
    if twice := [
        f"{rows[0][0]} (rows {listed(line for _, line in rows)})" for rows in lines.values() if len(rows) > 1
    ]:
        raise ValueError(
            f"{table.source} has duplicate ids in column {column!r}: {listed(twice)}. "
            "Give each image one row."
        )


def listed(items: Iterable[object], most: int = 10) -> str:
    names = list(map(str, items))
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _keys(stem: str, name: str) -> dict[str, int]:
    """The ids that could name a file, each with a rank. An id is a whole run of the name's words."""
    stem = tidy(stem)
    keys, words = {}, list(re.finditer(r"[^\W_]+", stem))
    # In BIDS only the subject starts an id, or `01` would match a session or a run.
    subjects = [place + step for place, word in enumerate(words[:-1]) if word[0] == "sub" for step in (0, 1)]
    for place in subjects or range(len(words)):
        for last in words[place:]:
            key = stem[words[place].start() : last.end()]
            if key != "sub" and not re.match(r"\.\d", stem[last.end() :] if key[-1].isdigit() else ""):
                keys[key] = last.end() - words[place].start() if last is not words[place] else 1
        if not subjects and (number := re.fullmatch(r"\D+(\d+)", words[place][0])):
            keys.setdefault(number[1], 0)
    whole = (stem, stem.rpartition("/")[2], tidy(name), stem.rpartition("/")[0] + "/" + tidy(name))
    return keys | dict.fromkeys(whole, 10**6)


def _claims(ids: Sequence[str], keys: list[dict[str, int]]) -> dict[str, list[int]]:
    """Each id's files. A file goes to the id that names most of it."""
    known, claims = set(map(tidy, ids)), defaultdict(list)
    for index, options in enumerate(keys):
        found = {key: rank for key, rank in options.items() if key in known}
        for key in [key for key, rank in found.items() if rank == max(found.values())]:
            claims[key].append(index)
    return claims


def _id_column(table: Table, keys: list[dict[str, int]], other: Sequence[str]) -> str:
    fits = {}
    for name, cells in zip(table.names, table.columns):
        claims = _claims(cells, keys)
        count = sum(map(bool, claims.values()))
        if count > min(len(table), len(keys)) / 2 and (tidy(name) not in map(tidy, other)):
            fits[name] = count, [claims[tidy(cell)] for cell in cells]
    best = [name for name, (count, _) in fits.items() if count >= max(fit[0] for fit in fits.values()) * 0.9]
    best = [name for name in best if fits[name][0] == len(table)] or best
    if not best:
        example = max(keys[0], key=lambda key: (keys[0][key], -len(key)))
        raise ValueError(
            f"No column of {table.source} matches the files' names, such as {example!r}. "
            "Add a column of ids, and name it with --id."
        )
    if any(fits[name][1] != fits[best[0]][1] for name in best):
        raise ValueError(
            f"Columns {listed(map(repr, best))} all match the files' names, in different ways. "
            "Choose one with --id."
        )
    return best[0]
