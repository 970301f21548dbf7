"""One sample's spectrum as text or a worksheet: two columns, or a matrix with wavelengths on both edges."""

import csv
from itertools import groupby
from pathlib import Path

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._formats.cells import MISSING, as_number, decimal_votes, numbered
from tensorhuber._formats.image import Geometry, Image
from tensorhuber._formats.sheets import Grid, read_grids

Rows = list[tuple[int, list[str]]]


def read(path: Path) -> Image:
    grids = read_grids(path, spaces=True)
    rows = max(map(_filled, grids), key=_numbers_in_sample, default=[])
    votes = decimal_votes([cell for _, row in rows[:: len(rows) // 50 + 1] for cell in row[:20]])
    mark = max(votes, key=votes.__getitem__)
    is_data = [len(row) > 1 and np.isfinite(as_number(row[0], mark)) for _, row in rows]
    runs = [list(run) for has_data, run in groupby(range(len(rows)), is_data.__getitem__) if has_data]
    runs.sort(key=len, reverse=True)
    if not runs or len(runs[0]) < 2:
        raise ValueError(
            f"{path} has no rows of a wavelength and its values. Give it as --table, or leave it out."
        )
    if (len(runs) > 1 and len(runs[1]) > 1 + (len(runs[0]) > 9)) or sum(map(len, runs[1:])) > 4:
        line = rows[min(runs[0][-1], runs[1][-1]) + 1][0]
        raise ValueError(
            f"{path}, row {line} does not start with a wavelength, and parts its values. Remove it."
        )
    above, block = rows[: runs[0][0]], [rows[place] for place in runs[0]]
    matrix = _numbers(path, block, mark)
    if matrix.shape[1] == 2:
        return in_order(path, matrix[:, 1], {"wavelength": matrix[:, 0]})
    edges = (
        numbered(row[-(matrix.shape[1] - 1) :])
        for _, row in reversed(above)
        if len(row) >= matrix.shape[1] - 1
    )
    if (top := next(filter(None, edges), None)) is None:
        # The first row of numbers is the header if it lacks its corner, or has one that is no wavelength.
        is_short = len(block[0][1]) < matrix.shape[1]
        top = "", matrix[0, :-1] if is_short else matrix[0, 1:]
        if not _is_monotonic(top[1]) or (not is_short and matrix[0, 0] and _is_monotonic(matrix[:, 0])):
            raise ValueError(
                f"{path} has {matrix.shape[1]} columns, but no wavelengths above them. "
                "Keep two columns, or put a wavelength above each."
            )
        matrix = matrix[1:]
    return in_order(path, matrix[:, 1:], {"wavelength (rows)": matrix[:, 0], "wavelength (columns)": top[1]})


def in_order(path: Path, values: Array, axes: dict[str, Array]) -> Image:
    """`values` with rising wavelengths along its last modes, so that their order cannot matter."""
    grid, is_sorted = {}, True
    for mode, (name, wavelengths) in enumerate(axes.items(), values.ndim - len(axes)):
        order = np.argsort(wavelengths)
        if len(twice := np.flatnonzero(np.diff(wavelengths[order]) == 0)):
            raise ValueError(f"{path} has the wavelength {wavelengths[order][twice[0]]:g} twice. Keep one.")
        if (np.diff(order) < 0).any():
            values, is_sorted = values.take(order, axis=mode), False
        grid[name] = wavelengths[order].tolist()
    shared = {name.replace("wavelength", "wavelengths"): wavelengths for name, wavelengths in grid.items()}
    return Image(values, Geometry(".csv", list(grid.items()), shared, {"is_sorted": is_sorted}))


def _filled(grid: Grid) -> Rows:
    """The rows with any text, without the columns that have none."""
    rows = [(line, [cell.strip() for cell in row]) for line, row in grid.rows if any(map(str.strip, row))]
    first = min((next(place for place, cell in enumerate(row) if cell) for _, row in rows), default=0)
    return [
        (line, row[first : max(place for place, cell in enumerate(row) if cell) + 1]) for line, row in rows
    ]


def _numbers_in_sample(rows: Rows) -> int:
    """With the wrong separator, some cell of a row is no number."""
    few = [
        [cell for cell in row[:50] if cell.casefold() not in MISSING]
        for _, row in rows[:: len(rows) // 20 + 1]
    ]
    return len(rows) * sum(
        len(row) > 1 and any(np.isfinite([as_number(cell, mark) for cell in row]).all() for mark in ".,")
        for row in few
    )


def _numbers(path: Path, block: Rows, mark: str) -> Array:
    matrix = np.full((len(block), max(len(row) for _, row in block)), np.nan)
    for out, (line, row) in zip(matrix, block):
        out[: len(row)] = [as_number(cell, mark) for cell in row]
        for place in np.flatnonzero(np.isnan(out[: len(row)])):
            if row[place].casefold() not in MISSING:
                raise ValueError(
                    f"{path}, row {line}: {row[place]!r} is not a number. Correct it, or write n/a."
                )
    return matrix


def _is_monotonic(values: Array) -> bool:
    return bool((np.diff(values) > 0).all() or (np.diff(values) < 0).all())


def write(path: Path, values: Array, geometry: Geometry) -> None:
    (_, down), *across = geometry.axes
    header = ["wavelength", *((across[0][1] or ()) if across else ["value"])]
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *np.column_stack([np.array(down), values]).tolist()])
