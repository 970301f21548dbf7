"""A table of text cells, and its columns as numbers, categories or times."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import compress
from math import isfinite
from os import PathLike
from pathlib import Path

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.categories import tidy
from tensorhuber._formats.cells import DASHES, GRADE, MISSING, as_number, date_readings, decimal_votes
from tensorhuber._formats.sheets import UNCOMPUTED, Grid, read_grids


@dataclass(frozen=True)
class Table:
    """Cells stay text until a column is asked for. Names are matched without case or stray spaces.

    `lines` says where each row stands in `source`. `mark` is the decimal mark, where the file shows it.
    """

    source: str
    names: list[str]
    columns: list[list[str]]
    lines: list[int]
    mark: str | None = "."
    separator: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return tidy(name) in map(tidy, self.names)

    def take(self, rows: Sequence[int]) -> Table:
        return replace(
            self,
            columns=[[column[row] for row in rows] for column in self.columns],
            lines=[self.lines[row] for row in rows],
        )

    def text(self, name: str) -> list[str]:
        places = [place for place, known in enumerate(self.names) if tidy(known) == tidy(name)]
        if len(places) > 1 and self.names.count(name) == 1:
            places = [self.names.index(name)]
        if not places:
            raise ValueError(_no_column(self.source, name, self.names))
        if len(places) > 1:
            raise ValueError(f"{self.source} has {len(places)} columns named {name!r}. Rename all but one.")
        if UNCOMPUTED in (cells := self.columns[places[0]]):
            raise ValueError(
                f"{self.source}, row {self.lines[cells.index(UNCOMPUTED)]}, column {name!r} has a "
                "formula with no stored value. Open the file in a spreadsheet program, and save it again."
            )
        return cells

    def missing(self, name: str) -> Array:
        cells = [tidy(cell) for cell in self.text(name)]
        marks = MISSING - DASHES if any(map(GRADE.fullmatch, set(cells))) else MISSING
        return np.array([cell in marks for cell in cells], bool)

    def is_numeric(self, name: str, wholly: bool = False) -> bool:
        """Whether most, or all, of the column is numbers. Then any other cell is a mistake."""
        cells = list(compress(self.text(name), ~self.missing(name)))
        return (2 - wholly) * sum(
            isfinite(as_number(cell, ".")) or isfinite(as_number(cell, ",")) for cell in cells
        ) >= len(cells)

    def numbers(self, name: str) -> Array:
        """The column as floats, with NaN where it is missing."""
        cells = self.text(name)
        votes = decimal_votes(cells)
        mark = max(votes, key=votes.__getitem__) if any(votes.values()) else self.mark
        values = np.array([as_number(cell, mark or ".") for cell in cells])
        if (bad := ~np.isfinite(values) & ~self.missing(name)).any():
            raise ValueError(
                f"{self.where(name, bad)} is not a number. Correct it, or write n/a. "
                "For a covariate of codes, use --categorical."
            )
        # 1,234 may be a thousand times 1.234, and 1.234 may be where other columns have decimal commas.
        doubtful = np.array([("," if mark is None else ".") in cell for cell in cells], bool) & np.isfinite(
            values
        )
        if not any(votes.values()) and mark != "." and doubtful.any():
            raise ValueError(
                f"{self.where(name, doubtful)} is ambiguous: its mark may be for decimals or thousands. "
                "Save it with no thousands mark and a decimal point."
            )
        return values

    def labels(self, name: str) -> Array:
        """The column as text, with one spelling for cells that differ only in case, spaces or a last .0."""
        cells = [re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(cell.split())) for cell in self.text(name)]
        spellings: dict[str, str] = {}
        for cell, _ in Counter(sorted(cells)).most_common():
            spellings.setdefault(tidy(cell), cell)
        return np.array([spellings[tidy(cell)] for cell in cells])

    def times(self, name: str) -> Array:
        """Numbers or dates, as numbers in the same order."""
        self.require(name)
        if self.is_numeric(name):
            return self.numbers(name)
        readings = date_readings(self.text(name))
        if not readings:
            raise ValueError(
                f"{self.source}: column {name!r} is not numbers or dates in one format. "
                "Write dates as 2024-01-31."
            )
        if any(
            (np.argsort(reading, kind="stable") != np.argsort(readings[0], kind="stable")).any()
            for reading in readings
        ):
            raise ValueError(
                f"{self.source}: the dates in column {name!r} could have the day or the month first. "
                "Write them as 2024-01-31."
            )
        return readings[0]

    def require(self, name: str) -> None:
        if (missing := self.missing(name)).any():
            raise ValueError(f"{self.where(name, missing)} is missing. Fill it in, or remove the row.")

    def where(self, name: str, marks: Array) -> str:
        """The first marked cell, for a message."""
        first, *rest = np.flatnonzero(marks)
        others = (
            f" (also rows {', '.join(str(self.lines[row]) for row in rest[:6])}{', …' * (len(rest) > 6)})"
            * bool(rest)
        )
        return f"{self.source}, row {self.lines[first]}, column {name!r}: {self.text(name)[first]!r}{others}"


def read_table(path: str | PathLike[str], columns: Sequence[str] = ()) -> Table:
    """Read a CSV, TSV or xlsx file. The `columns` that you need identify its header row and its separator."""
    return parse_table(Path(path), read_grids(Path(path)), columns)


def parse_table(path: Path, grids: list[Grid], columns: Sequence[str]) -> Table:
    wanted = {tidy(name) for name in columns}
    options = [
        (*_header(grid, wanted), grid)
        for grid in grids
        if any(any(map(str.strip, row)) for _, row in grid.rows)
    ]
    if not options:
        raise ValueError(f"{path} is empty. Give a table with a header row.")
    merit, start, grid = max(options, key=lambda option: option[0])
    if (
        not grid.separator
        and wanted
        and merit[0] == len(wanted)
        and sum(option[0][0] == merit[0] for option in options) > 1
    ):
        raise ValueError(
            f"{path} has several sheets with these columns. Save the one that you mean on its own."
        )
    names = [" ".join(cell.split()) for cell in grid.rows[start][1]]
    for name in columns:
        if tidy(name) not in map(tidy, names):
            raise ValueError(_no_column(str(path), name, names))
    rows = [
        (line, [cell.strip() for cell in row])
        for line, row in grid.rows[start + 1 :]
        if row != grid.rows[start][1]
    ]
    rows = [
        (line, row) for line, row in rows if any(row) and not (row[0].startswith("#") and not any(row[1:]))
    ]
    for line, row in rows if grid.separator else ():
        if any(row[len(names) :]):
            raise ValueError(
                f"{path}, row {line} has {len(row)} cells, but the header has {len(names)}. "
                f"Put quotes around cells that contain {grid.separator!r}."
            )
        if any(cell.count("\n") > 1 and cell.count(grid.separator) >= len(names) for cell in row):
            raise ValueError(
                f"{path} has a quote that is not closed before row {line}, and swallows rows. "
                "Close or remove it."
            )
    if not rows:
        raise ValueError(f"{path} has a header but no rows.")
    cells = [[row[place] if place < len(row) else "" for _, row in rows] for place in range(len(names))]
    votes = decimal_votes([cell for _, row in rows[:200] for cell in row[:200]])
    mark = (
        max(votes, key=votes.__getitem__) if any(votes.values()) else {";": ",", "": "."}.get(grid.separator)
    )
    return Table(str(path), names, cells, [line for line, _ in rows], mark, grid.separator)


def _header(grid: Grid, wanted: set[str]) -> tuple[tuple[int, float, int], int]:
    """How well the grid reads as a table, and its header: the first full row with most wanted names."""
    rows = [[tidy(cell) for cell in row] for _, row in grid.rows[:200]]
    filled = [sum(map(bool, row)) for row in rows]
    usual = float(np.median([count for count in filled if count] or [0]))
    start = max(
        range(len(rows)),
        key=lambda place: (len(wanted & set(rows[place])), filled[place] >= max(0.75 * usual, 1), -place),
    )
    regular = np.mean([len(row) == len(rows[start]) > 1 for row in rows[start:] if any(row)] or [False])
    return (len(wanted & set(rows[start])), float(regular), filled[start]), start


def _no_column(source: str, name: str, names: list[str]) -> str:
    near = get_close_matches(name, names, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return f"{source} has no column {name!r}.{hint} It has: {', '.join(filter(None, names[:30]))}."
