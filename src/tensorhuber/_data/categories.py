"""Text covariates as indicators and dates as days, in a way that a model can keep and repeat."""

import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tensorhuber._arrays import Array

MOST_LEVELS = 200

# For each column, its categories, None for numbers, or no category for dates. The first is the reference.
Encoding = dict[str, list[str] | None]


def tidy(text: str) -> str:
    """Text as it is compared: without case or stray spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def levels_of(labels: Iterable[str], n_rows: int, column: str) -> list[str]:
    """The categories in alphabetical order, each as it was first spelled. `column` is for the message."""
    spellings = {tidy(label): label for label in reversed(list(dict.fromkeys(labels)))}
    levels = [spellings[key] for key in sorted(spellings)]
    if len(levels) > min(MOST_LEVELS, max(n_rows // 2, 2)):
        raise ValueError(
            f"{column} is text with {len(levels)} different values, such as {levels[0]!r}, "
            "which is too many for categories. Write numbers without units, and dates as days."
        )
    return levels


def indicators(name: str, labels: Iterable[str], levels: list[str]) -> tuple[dict[str, Array], Array]:
    """A column for each level but the first, and which labels are none of the levels."""
    cells, keys = np.array([tidy(label) for label in labels]), [tidy(level) for level in levels]
    columns = {f"{name}={level}": (cells == key).astype(float) for level, key in zip(levels[1:], keys[1:])}
    return columns, ~np.isin(cells, keys)


def is_time(column: pd.Series) -> bool:
    return column.infer_objects().dtype.kind in "mM"


def days(column: pd.Series) -> Array:
    """Durations, or dates since 1970, whatever their unit. NaT gives NaN."""
    column = column.infer_objects()
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return (column / pd.Timedelta(days=1)).to_numpy(float)


def has_text(column: pd.Series) -> bool:
    """Whether it holds categories. In a column that is mostly numbers, any other cell is an error."""
    if pd.api.types.is_numeric_dtype(column.infer_objects()) or is_time(column):
        return False
    known = column.dropna().astype(object)
    return bool(pd.to_numeric(known, errors="coerce").isna().mean() >= 0.5)


def learn_encoding(table: pd.DataFrame) -> Encoding:
    return {
        str(name): levels_of(map(str, column.dropna()), MOST_LEVELS * 2, f"Covariate {name!r}")
        if has_text(column)
        else []
        if is_time(column)
        else None
        for name, column in table.items()
    }


def encode(table: pd.DataFrame, encoding: Encoding) -> pd.DataFrame:
    """`table` with indicators in place of its text. A missing label gives NaN."""
    columns: dict[str, Array] = {}
    for name, column in table.items():
        levels, is_missing = encoding.get(str(name)), column.isna().to_numpy()
        if not levels:
            columns[str(name)] = days(column) if is_time(column) else column.to_numpy()
            continue
        found, is_new = indicators(str(name), map(str, column), levels)
        if (is_new := is_new & ~is_missing).any():
            raise ValueError(
                f"Covariate {name!r} has the value {column[is_new].iloc[0]!r}, which is new to the model. "
                f"It knows {', '.join(levels)}."
            )
        columns |= {label: np.where(is_missing, np.nan, values) for label, values in found.items()}
    return pd.DataFrame(columns, index=table.index)
