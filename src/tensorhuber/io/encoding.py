"""A table's covariate columns as numbers."""

from collections.abc import Sequence

import pandas as pd

from tensorhuber._data.categories import Encoding, indicators, levels_of, tidy
from tensorhuber._formats.cells import DASHES
from tensorhuber.io.tables import Table


def learn_encoding(table: Table, names: Sequence[str], categorical: Sequence[str]) -> Encoding:
    encoding: Encoding = {}
    for name in names:
        table.require(name)
        is_numeric = table.is_numeric(name) and tidy(name) not in map(tidy, categorical)
        column = f"{table.source}: column {name!r}"
        encoding[name] = None if is_numeric else levels_of(table.labels(name).tolist(), len(table), column)
    return encoding


def encode(table: Table, encoding: Encoding) -> pd.DataFrame | None:
    columns = {}
    for name, levels in encoding.items():
        if not DASHES & set(levels or ()):  # These rows alone may not show that a dash is a grade.
            table.require(name)
        if levels is None:
            columns[name] = table.numbers(name)
            continue
        found, unknown = indicators(name, table.labels(name), levels)
        if unknown.any():
            raise ValueError(
                f"{table.where(name, unknown)} is new to the model, which knows {', '.join(levels)}."
            )
        columns |= found
    return pd.DataFrame(columns) if columns else None
