"""Numbers and dates as people write them."""

import re
import warnings
from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from tensorhuber._arrays import Array

DASHES = {"-", "–", "—"}
MISSING = {"", "n/a", "na", "n.a.", "#n/a", "nan", "null", ".", "?"} | DASHES
# Beside one of these, a dash is a grade too.
GRADE = re.compile(r"\d?\++|±|\+/?-|-/?\+|--+|\(\+\)")
_PLAIN = re.compile(r"-?\d+\.?\d*(e[+-]?\d+)?", re.ASCII)
_SIGNS = str.maketrans({"−": "-", "’": "'"})
# For each decimal mark, a number that may have thousands marked by the other, a space or an apostrophe.
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)(\{mark}\d*)?(e[+-]?\d+)?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}


def as_number(cell: str, mark: str) -> float:
    """The value with this decimal mark, or NaN."""
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    text = " ".join(cell.translate(_SIGNS).split())
    if not _NUMBERS[mark].fullmatch(text):
        return np.nan
    return float(re.sub("[, ']" if mark == "." else "[. ']", "", text).replace(",", "."))


def wavelength_parts(label: Any) -> tuple[str, float, str] | None:
    """For a label such as X1100 or "1100 nm", its number and the text on each side."""
    if found := re.fullmatch(
        r"(\D*?)((?<![^\W_])-\d+(?:[.,]\d+)?|\d+(?:[.,]\d+)?)(\D*|\W*cm\W*1\W*)", str(label).strip(), re.ASCII
    ):
        return found[1].strip(" _"), float(found[2].replace(",", ".")), found[3].strip(" _")
    return None


def numbered(labels: Any) -> tuple[str, Array] | None:
    """For labels that differ only in a number, the text that they share and their numbers."""
    parts = list(filter(None, map(wavelength_parts, labels)))
    if len(parts) < len(labels) or len({(before, after) for before, _, after in parts}) != 1:
        return None
    return f"{parts[0][0]} {parts[0][2]}".strip(), np.array([number for _, number, _ in parts])


def decimal_votes(cells: Sequence[str]) -> dict[str, int]:
    """For each mark, the cells that are numbers only with it."""
    valid = [
        (isfinite(as_number(cell, ".")), isfinite(as_number(cell, ",")))
        for cell in cells
        if "." in cell or "," in cell
    ]
    return {".": valid.count((True, False)), ",": valid.count((False, True))}


def date_readings(cells: Sequence[str]) -> list[Array]:
    """The cells as seconds, in each single format that fits them all."""
    if any(
        cell.startswith("-") for cell in cells
    ):  # pandas raises for a negative year, even when it coerces.
        return []
    with warnings.catch_warnings(action="ignore"):
        guesses = {
            guess_datetime_format(cell, dayfirst=first)
            for cell in list(dict.fromkeys(cells))[:50]
            for first in (False, True)
        }
    formats = {
        layout
        for layout in guesses
        if layout and not layout.startswith("%Y-%d") and not layout.startswith("%Y/%d")
    }
    formats |= {"ISO8601", "%H:%M", "%H:%M:%S", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"}
    dates = [
        pd.to_datetime(list(cells), format=layout, errors="coerce", utc=True) for layout in sorted(formats)
    ]
    return [
        (found - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()
        for found in dates
        if not found.isna().any()
    ]
