"""CSV, TSV and xlsx files as grids of text, in each way that they might be meant."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from bs4.dammit import UnicodeDammit

from tensorhuber._extras import needed
from tensorhuber._formats.files import reading

MOST_BYTES = 2**28
MOST_SHEET_CELLS = 2**24
# Stands for a formula with no stored value. No file's text has this character.
UNCOMPUTED = "\0"


class Grid(NamedTuple):
    """`rows` are line numbers with their cells. `separator` is empty for a worksheet."""

    rows: list[tuple[int, list[str]]]
    separator: str


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_grids(path: Path, spaces: bool = False) -> list[Grid]:
    """One grid for each worksheet, or for each separator in the text, perhaps `spaces` among them."""
    if not is_workbook(path):
        return grids_of(read_text(path), spaces)
    with reading(path):
        return _worksheets(path)


def read_text(path: Path) -> str:
    with reading(path):
        _check_bytes(path, path.stat().st_size)
        if path.suffix.lower() in (".xls", ".ods"):
            raise ValueError(f"{path} is a spreadsheet format that is not read. Save it as xlsx or CSV.")
        encodings = ["utf-8", "windows-1252"]
        text = (
            UnicodeDammit(path.read_bytes(), user_encodings=encodings, smart_quotes_to=None).unicode_markup
            or ""
        )
    if "\0" in text:
        raise ValueError(f"{path} is not text. Save the table as CSV in UTF-8, or as xlsx.")
    return text


def grids_of(text: str, spaces: bool = False) -> list[Grid]:
    grids = []
    for separator in [mark for mark in "\t;,|" + " " * spaces if mark in text] or [","]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # With the wrong separator, a quote can seem to open a huge cell.
            grids.append(Grid([(reader.line_num, row) for row in reader], separator))
    return grids


def _worksheets(path: Path) -> list[Grid]:
    with ZipFile(path) as archive:
        _check_bytes(path, sum(member.file_size for member in archive.infolist()))
    grids, has_blanks = _sheets(path, _shown, data_only=True)
    if has_blanks:  # openpyxl gives a cell's formula or its stored value, never both.
        for grid, formulas in zip(grids, _sheets(path, lambda cell: cell.data_type, data_only=False)[0]):
            for (_, row), (_, kinds) in zip(grid.rows, formulas.rows):
                row[:] = [
                    (kind == "f") * cell if cell == UNCOMPUTED else cell for cell, kind in zip(row, kinds)
                ]
    return grids


def _sheets(path: Path, text: Callable[[Any], str], data_only: bool) -> tuple[list[Grid], bool]:
    """The grids, and whether a cell may be a formula with no value."""
    grids, count, openpyxl = [], 0, needed("openpyxl", "io", "Reading xlsx")
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=data_only)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            grids.append(Grid([], ""))
            for number, row in enumerate(sheet.iter_rows(), 1):
                if (count := count + len(row) + 1) > MOST_SHEET_CELLS:
                    raise ValueError(
                        f"{path} has over {MOST_SHEET_CELLS:,} cells. Save the columns that you need as CSV."
                    )
                grids[-1].rows.append((number, [text(cell) for cell in row]))
    return grids, any(UNCOMPUTED in row for grid in grids for _, row in grid.rows)


def _shown(cell: Any) -> str:
    """A cell's text. An id such as 001 is often the number 1 in the format 000."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    if cell.value is None:  # A formula whose value is an empty text has the type of text.
        return UNCOMPUTED * (hasattr(cell, "row") and cell.data_type == "n")
    return str(cell.value)


def _check_bytes(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{path} holds {size / 1e6:,.0f} MB, and the limit for a table is {MOST_BYTES / 1e6:.0f} MB. "
            "Keep only the columns that you need."
        )
