"""One file that holds all samples, and perhaps their responses too."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._data.categories import tidy
from tensorhuber._formats import files
from tensorhuber._formats.image import Geometry, Image
from tensorhuber._formats.stack import check_cells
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
        for name, item in self.variables.items():
            if (
                sum(size > 1 for size in item.shape) == 1
                and prod(item.shape) < 2**22
                and item.dtype.kind != "V"
            ):
                is_named = tidy(name) in (tidy(column or "id"), "ids")
                if not is_named and (item.dtype.kind not in "US" or column):
                    continue
                ids = [_text(value) for value in self._read(name).tolist()]
                known = set(map(tidy, ids))
                for label in [column] if column else table.names:
                    if len(known) == len(ids) and 2 * len(known & set(map(tidy, table.text(label)))) > len(
                        table
                    ):
                        return label, ids
        return None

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
        stays = options == [0] and hasattr(image.values, "chunks") and not files.has_coding(image.values)
        values = image.values if stays else np.moveaxis(files.loaded(self.path, image.values), options[0], 0)
        return values, image.geometry.without_axis(options[0])

    def _read(self, name: str) -> Any:
        values = files.loaded(self.path, self.variables[files.find_variable(self.path, self.variables, name)])
        return values.ravel() if values.size == max(values.shape, default=1) else values


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value.decode(errors="replace").strip() if isinstance(value, bytes) else str(value).strip()
