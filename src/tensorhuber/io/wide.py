"""A table that holds all spectra: one a row under its wavelengths, or one a column beside them."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tensorhuber._arrays import Array
from tensorhuber._data.categories import tidy
from tensorhuber._formats.cells import MISSING, as_number, wavelength_parts
from tensorhuber._formats.image import Geometry
from tensorhuber._formats.sheets import grids_of, is_workbook, read_text
from tensorhuber._formats.spectra import in_order
from tensorhuber.io.matching import listed
from tensorhuber.io.stacked import StackedFile
from tensorhuber.io.tables import Table, parse_table, read_table

FEWEST_WAVELENGTHS = 3
# In usual steps, from the last wavelength to the one before.
FARTHEST_STEP = 20
# This many characters and three more lines show the header, the separator and the decimal mark.
HEAD = re.compile(r"(?s).{0,32768}(?:[^\r\n]*(?:\r\n?|\n|$)){4}")
DOUBTS = pd.errors.ParserWarning, pd.errors.DtypeWarning
NAMES_OF_IDS = "", "id", "ids", "sample", "sample id", "sample_id", "sample name", "name"


class WideFile(StackedFile):
    """`wanted` are columns beside the spectra. `others` is the table, or the model's wavelengths, to meet."""

    def __init__(self, path: Path, wanted: Sequence[str], others: Table | Array | None) -> None:
        self.path, text = path, None if is_workbook(path) else read_text(path)
        start = None if text is None else HEAD.match(text)
        head = read_table(path, wanted) if start is None else parse_table(path, grids_of(start[0]), wanted)
        is_down = _has_samples_in_columns(head, others)
        places = (
            [k for k, name in enumerate(head.names) if name or not k]
            if is_down
            else _wavelengths(head, wanted)
        )
        self._rows, matrix = (text and _read_quickly(text, head, list(places))) or _read_exactly(
            head if text is None else read_table(path, wanted), list(places)
        )
        if isinstance(places, dict):
            image = in_order(path, matrix, {"wavelength": np.array(list(places.values()))})
        else:
            if np.isnan(matrix[:, 0]).any():
                raise ValueError(f"{path} has a row with no wavelength. Fill it in, or remove the row.")
            image = in_order(path, matrix[:, 1:].T, {"wavelength": matrix[:, 0]})
            ids = [head.names[place] for place in places[1:]]
            self._rows = Table(str(path), ["id"], [ids], [place + 1 for place in places[1:]])
        self._image = image
        self._ids: list[str] = []
        self.variables = {name: np.array(cells) for name, cells in zip(self._rows.names, self._rows.columns)}
        # The ids are in a column of such a name, or else in the first of text.
        for name in sorted(
            self._rows.names, key=lambda name: (not name, tidy(name) not in NAMES_OF_IDS)[::-1]
        ):
            cells = self.variables[name]
            is_free = len(set(cells)) == len(cells) and tidy(name) not in map(tidy, wanted)
            if is_free and (
                tidy(name) in NAMES_OF_IDS
                or not replace(self._rows, names=[""], columns=[list(cells)]).is_numeric("")
            ):
                self._ids = self._ids or cells.tolist()

    def require_spectra(self, chosen: Array | None, ids: list[str]) -> None:
        is_empty = np.isnan(self._image.values).all(axis=1)[slice(None) if chosen is None else chosen]
        if is_empty.any():
            raise ValueError(
                f"{self.path} has no spectrum for {listed(np.array(ids)[is_empty])}. Remove those."
            )

    def own_ids(self, length: int) -> list[str]:
        return self._ids or super().own_ids(length)

    def table(self, names: Sequence[str]) -> Table:
        return self._rows

    def images(self, length: int | None, *_: Any) -> tuple[Any, Geometry]:
        if length not in (None, count := len(self._image.values)):
            raise ValueError(
                f"{self.path} has {count} spectra, but the table has {length} rows and shares no ids with "
                f"it. "
                "Give both a column of ids."
            )
        return self._image.values, self._image.geometry


def _has_samples_in_columns(head: Table, others: Table | Array | None) -> bool:
    if others is None or not head.columns or not replace(head, names=["0"]).is_numeric("0"):
        return False
    if not isinstance(others, Table):
        values = np.array([as_number(cell, head.mark or ".") for cell in head.columns[0]])
        is_across = (
            np.isin([parts[1] for parts in map(wavelength_parts, head.names) if parts], others).sum() > 2
        )
        return bool(np.isin(values, others).all() and not is_across)
    names, first = set(map(tidy, head.names[1:])), set(map(tidy, head.columns[0]))
    # Where samples are numbered, their ids may be among the wavelengths too.
    is_named = re.search(r"wave|nm|cm|lambda|λ", tidy(head.names[0]))
    return any(
        2 * len(ids & names) > min(len(ids), len(names))
        and (bool(is_named) or 2 * len(ids & first) <= len(first))
        for ids in (set(map(tidy, cells)) for cells in others.columns)
    )


def _wavelengths(head: Table, wanted: Sequence[str]) -> dict[int, float]:
    """The places and numbers of the largest set of names that differ only in a number."""
    families: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    named = set(map(tidy, wanted))
    for place, name in enumerate(head.names):
        if (parts := wavelength_parts(name)) and tidy(name) not in named:
            families[tidy(parts[0]), tidy(parts[2])][place] = parts[1]
    largest, second = sorted([*families.values(), {}, {}], key=len, reverse=True)[:2]
    if len(largest) < FEWEST_WAVELENGTHS:
        raise ValueError(
            f"{head.source} has no columns named by wavelength, such as 1100, X1100 or 1100 nm. "
            "If its samples are the columns, give their ids in --table."
        )
    if len(second) >= max(len(largest) / 4, FEWEST_WAVELENGTHS):
        first, other = (head.names[min(family)] for family in (largest, second))
        raise ValueError(
            f"{head.source} has two sets of wavelengths, named like {first!r} and like {other!r}. "
            "Name them alike, or keep one."
        )
    # A year or an id among the names would pass for a wavelength, and its column for part of the spectrum.
    order = sorted(largest, key=largest.__getitem__)
    steps = np.diff([largest[place] for place in order])
    for end in (0, -1):
        if steps[end] > FARTHEST_STEP * np.median(steps) > 0:
            raise ValueError(
                f"{head.source}: column {head.names[order[end]]!r} is named like a wavelength, but lies far "
                f"from "
                "the others. Rename it or remove it."
            )
    return largest


def _read_quickly(text: str, head: Table, places: list[int]) -> tuple[Table, Array] | None:
    """Through pandas, or None if any spectrum has a cell that it cannot take for a number."""
    others = sorted(set(range(len(head.names))) - set(places))
    # pandas reads a file of UTF-8 in parallel, but not a stream.
    path, size = Path(head.source), len(text if text.isascii() else text.encode())
    with suppress(pd.errors.ParserError, *DOUBTS), warnings.catch_warnings():
        for kind in DOUBTS:
            warnings.simplefilter("error", kind)
        frame = pd.read_csv(
            path.absolute() if path.stat().st_size == size else io.BytesIO(text.encode()),
            sep=head.separator,
            decimal=head.mark or ".",
            skiprows=head.lines[0] - 1,
            names=range(len(head.names)),
            index_col=False,
            converters=dict.fromkeys(others, str.strip),
            na_values=[case(mark) for mark in MISSING for case in (str, str.upper, str.title)] + ["NaN"],
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
        if all(dtype.kind in "if" for dtype in frame.dtypes.iloc[places]):
            matrix, cells = frame[places].to_numpy(float), frame[others].fillna("").to_numpy(str)
            is_remark = np.char.startswith(cells[:, :1], "#").any(axis=1) & (cells[:, 1:] == "").all(axis=1)
            header = np.array([as_number(head.names[k], head.mark or ".") for k in places])
            is_kept, is_header = (cells != "").any(axis=1) & ~is_remark, matrix[:, 0] == header[0]
            is_kept[~is_kept] = ~np.isnan(matrix[~is_kept]).all(axis=1)
            is_header[is_header] = (matrix[is_header] == header).all(axis=1)
            rows = np.flatnonzero(is_kept & ~is_header)
            names, lines = [head.names[place] for place in others], (rows + head.lines[0]).tolist()
            table = replace(head, names=names, columns=cells[rows].T.tolist(), lines=lines)
            return table, matrix if len(rows) == len(matrix) else matrix[rows]
    return None


def _read_exactly(table: Table, places: list[int]) -> tuple[Table, Array]:
    matrix = np.column_stack(
        [
            replace(table, names=[table.names[place]], columns=[table.columns[place]]).numbers(
                table.names[place]
            )
            for place in places
        ]
    )
    others = sorted(set(range(len(table.names))) - set(places))
    names, columns = [table.names[k] for k in others], [table.columns[k] for k in others]
    return replace(table, names=names, columns=columns), matrix
