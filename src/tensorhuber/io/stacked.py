"""One file that holds all samples, and perhaps their responses too."""

import re
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._data.categories import tidy
from tensorhuber._formats import files
from tensorhuber._formats.image import Geometry, Image, Unreadable
from tensorhuber._formats.stack import check_cells
from tensorhuber._formats.stored import StoredArray
from tensorhuber.io.tables import Table


class StackedFile:
    def __init__(self, path: Path) -> None:
        self.path, self.variables = path, files.variables(path)

    def table(self, names: Sequence[str]) -> Table:
        """Variables as columns. A matrix `Z` gives `Z[0]`, `Z[1]`, …. The first sets the length."""
        columns: dict[str, list[str]] = {}
        for name in dict.fromkeys(name.split("[")[0] for name in names):
            values = self._read(name)
            length = len(next(iter(columns.values()), ()))
            values = values.T if values.ndim == 2 and length and len(values) != length else values
            if values.ndim not in (1, 2) or length not in (0, len(values)):
                raise ValueError(
                    f"{self.path}: {name} has shape {values.shape}. "
                    f"It needs one row for each of {length or 'the'} samples."
                )
            parts = (
                {name: values}
                if values.ndim == 1
                else {f"{name}[{k}]": part for k, part in enumerate(values.T)}
            )
            columns |= {label: [_text(value) for value in part.tolist()] for label, part in parts.items()}
        return Table(
            str(self.path),
            list(columns),
            list(columns.values()),
            list(range(len(next(iter(columns.values()))))),
        )

    def ids_for(self, table: Table, column: str | None) -> tuple[str, list[str]] | None:
        """A column of the table, and the file's own list of the same ids."""
        columns = {column: table.text(column)} if column else dict(zip(table.names, table.columns))
        for name in sorted(self.variables, key=lambda name: not _is_id(name, column)):
            item, twin = (
                self.variables[name],
                next((own for own in columns if tidy(own) == _leaf(name)), None),
            )
            is_named = _is_id(name, column)
            if isinstance(item, Unreadable):
                if is_named or twin:
                    np.asarray(
                        item
                    )  # It says why it cannot be read. Rows in another order would be mispaired.
                continue
            if not _is_list(item) or not (is_named or twin or item.dtype.kind in "OSTU"):
                continue
            ids = self._texts(name)
            known = set(map(tidy, ids))
            for label, cells in columns.items():
                is_meant = is_named and (label == twin or _is_id(label, column))
                if is_meant and len(known) < len(ids):
                    raise ValueError(f"{self.path} has duplicate ids in {name}. Give each image its own.")
                # Numbers, such as a count from one, fit a column of another name by chance.
                may_fit = len(known) == len(ids) and (is_named or label == twin or item.dtype.kind in "OSTU")
                if is_meant or (may_fit and 2 * len(known & set(map(tidy, cells))) > len(table)):
                    return label, ids
        return None

    def own_ids(self, length: int) -> list[str]:
        """The file's array of ids, or else the samples' places."""
        for name, item in self.variables.items():
            if _is_id(name, None) and _is_list(item) and prod(item.shape) == length:
                return self._texts(name)
        return list(map(str, range(length)))

    def images(
        self, length: int | None, shape: tuple[int, ...] | None, variable: str | None, axis: int | None
    ) -> tuple[Any, Geometry]:
        """X with its samples first, given their number or one sample's `shape`."""

        def axes(whole: tuple[int, ...]) -> list[int]:
            return [
                k
                for k, size in enumerate(whole)
                if length in (None, size) and shape in (None, (*whole[:k], *whole[k + 1 :]))
            ]

        image: Image = files.open_image(
            self.path,
            variable,
            lambda whole: (len(whole) > 1 and bool(axes(whole))) or whole == shape,
            self.variables,
        )
        whole = tuple(image.values.shape)
        if whole == shape and length in (None, 1):
            return files.loaded(self.path, image.values)[None], image.geometry
        options = axes(whole)
        if axis is not None:
            options = (
                [axis % len(whole)]
                if -len(whole) <= axis < len(whole) and axis % len(whole) in options
                else []
            )
        if not options or len(whole) < 2:
            wanted = " ".join(
                [f"{length} samples" if length else "samples", *[f"of shape {shape}"] * bool(shape)]
            )
            where = "any axis" if axis is None else f"axis {axis}"
            raise ValueError(
                f"{self.path} has shape {whole}, which does not hold {wanted} along {where}. "
                "Give one row for each image."
            )
        if len(options) > 1:
            raise ValueError(
                f"{self.path} has shape {whole}, so the samples could lie along axes {options}. "
                "Choose with --sample-axis."
            )
        check_cells(self.path, whole[: options[0]] + whole[options[0] + 1 :])
        values = (
            image.values if isinstance(image.values, StoredArray) else files.loaded(self.path, image.values)
        )
        values = values.transpose([*options, *(k for k in range(len(whole)) if k != options[0])])
        return values, image.geometry.without_axis(options[0])

    def _texts(self, name: str) -> list[str]:
        return [_text(value) for value in self._read(name).tolist()]

    def _read(self, name: str) -> Any:
        values = files.loaded(self.path, self.variables[files.find_variable(self.path, self.variables, name)])
        return values.ravel() if values.size == max(values.shape, default=1) else values


def _leaf(name: str) -> str:
    return tidy(re.split("[/.]", name)[-1])


def _is_id(name: str, column: str | None) -> bool:
    return _leaf(name) in (tidy(column or "id"), "id", "ids")


def _is_list(item: Any) -> bool:
    return sum(size > 1 for size in item.shape) == 1 and prod(item.shape) < 2**22 and item.dtype.kind != "V"


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value.decode(errors="replace").strip() if isinstance(value, bytes) else str(value).strip()
