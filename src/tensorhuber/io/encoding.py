"""Covariate columns as numbers, in a way that a model can keep and repeat."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tensorhuber.io.cells import tidy
from tensorhuber.io.tables import Table

MOST_LEVELS = 200

# For each column, its categories, or None for numbers. The first category is the reference.
Encoding = dict[str, list[str] | None]


def learn_encoding(table: Table, names: Sequence[str], categorical: Sequence[str]) -> Encoding:
    encoding: Encoding = {}
    for name in names:
        table.require(name)
        if table.is_numeric(name) and tidy(name) not in map(tidy, categorical):
            encoding[name] = None
            continue
        encoding[name] = levels = sorted(set(table.labels(name).tolist()), key=tidy)
        if len(levels) > min(MOST_LEVELS, max(len(table) // 2, 2)):
            raise ValueError(
                f"{table.source}: column {name!r} is text with {len(levels)} different values, "
                f"such as {levels[0]!r}, "
                "which is too many for categories. Write numbers without units, and dates as days."
            )
    return encoding


def encode(table: Table, encoding: Encoding) -> pd.DataFrame | None:
    columns = {}
    for name, levels in encoding.items():
        table.require(name)
        if levels is None:
            columns[name] = table.numbers(name)
            continue
        cells = np.array([tidy(cell) for cell in table.labels(name)])
        if (unknown := ~np.isin(cells, [tidy(level) for level in levels])).any():
            raise ValueError(
                f"{table.where(name, unknown)} is new to the model, which knows {', '.join(levels)}."
            )
        columns |= {f"{name}={level}": (cells == tidy(level)).astype(float) for level in levels[1:]}
    return pd.DataFrame(columns) if columns else None
