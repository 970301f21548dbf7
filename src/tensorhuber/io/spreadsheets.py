"""CSV files that are safe to open in a spreadsheet."""

import csv
from pathlib import Path
from typing import Any

import pandas as pd


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text is quoted, and an apostrophe keeps it from being run as a formula."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerow(map(_inert, table.columns))
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_inert, row) for row in table.itertuples(index=False))


def _inert(cell: Any) -> Any:
    if isinstance(cell, str):
        return (
            f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r")) else cell
        )
    return "" if pd.isna(cell) else cell
