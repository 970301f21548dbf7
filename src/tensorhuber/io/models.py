"""Model files: an NPZ archive of arrays, with a JSON header that places each. Nothing is pickled."""

import json
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.utils.validation import check_is_fitted

from tensorhuber._estimators.settings import is_image
from tensorhuber._formats import numpy_files
from tensorhuber.io.migration import from_version_1
from tensorhuber.io.schema import ESTIMATORS, OPTIONAL, RECORDS, VERSION, WITHHELD, attribute
from tensorhuber.io.staging import replacing_file

FORMAT = "tensorhuber model"


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted estimator to `path`. An earlier file is replaced only once the new one is whole.

    The file holds no training image or response.
    """
    if isinstance(model, str | PathLike) or type(model) not in [kind for kind, _ in ESTIMATORS.values()]:
        raise ValueError(
            f"save(model, path) takes one of {', '.join(ESTIMATORS)}, not a {type(model).__name__}."
        )
    check_is_fitted(model, "coef_")
    arrays: dict[str, Any] = {}
    settings = model.get_params(deep=False)
    fields = {
        name: getattr(model, attribute(name))
        for name in ESTIMATORS[type(model).__name__][1]
        if name not in OPTIONAL or hasattr(model, name)
    }
    if (table := fields.get("diagnosis_")) is not None:
        fields["diagnosis_"] = table.assign(**dict.fromkeys(table.filter(regex=WITHHELD), np.nan))
    if is_image(settings.get("mask")):
        settings["mask"] = ~model.ignored_
    for name, value in settings.items():
        try:
            settings[name] = _packed(str(value) if name == "device" and value is not None else value, arrays)
        except TypeError:
            warnings.warn(
                f"{name} is code, which a model file does not hold. "
                f"The loaded model predicts the same, and has {name}=None.",
                stacklevel=2,
            )
            settings[name] = None
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
        "settings": settings,
        "fitted": {name: _packed(value, arrays) for name, value in fields.items()},
    }
    with replacing_file(Path(path)) as new, new.open("wb") as stream:
        np.savez(stream, header=np.array(json.dumps(header).encode()), **arrays)


def load(path: str | PathLike[str]) -> Any:
    """Read an estimator that `save` or the command wrote. No code in the file can run."""
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Give the model.npz that a fit wrote.")
    try:
        arrays = numpy_files.variables(path)
        header = json.loads(np.asarray(arrays["header"]).item()) if "header" in arrays else {}
        if header.get("format") != FORMAT:
            problem = "is not a tensorhuber model. Give the model.npz that a fit wrote"
        elif header["version"] > VERSION:
            problem = f"has format version {header['version']}, newer than {VERSION}. Upgrade tensorhuber"
        else:
            return _model(header, arrays)
    except PermissionError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} is cut off, damaged or not a tensorhuber model ({error}). Copy or save it again."
        ) from error
    raise ValueError(f"{path} {problem}.")


def _model(header: dict[str, Any], arrays: Any) -> Any:
    def section(name: str) -> dict[str, Any]:
        return {key: _unpacked(value, arrays) for key, value in header[name].items()}

    (kind, names), settings = ESTIMATORS[header["estimator"]], section("settings")
    fields = from_version_1(section("state"), settings) if header["version"] == 1 else section("fitted")
    model = kind(**settings)
    vars(model).update(
        {attribute(name): fields[name] for name in names if name in fields or name not in OPTIONAL}
    )
    return model


def _packed(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON for `value`: itself if it is plain, and else a kind with its contents."""

    def each(values: Any) -> list[Any]:
        return [_packed(item, arrays) for item in values]

    if isinstance(value, np.generic):
        return _packed(value.item(), arrays)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        arrays[f"array{len(arrays)}"] = value
        return ["array", f"array{len(arrays) - 1}"]
    if isinstance(value, np.ndarray | list | tuple | range):
        return [
            "objects" if isinstance(value, np.ndarray) else "list" if isinstance(value, list) else "tuple",
            each(value),
        ]
    if isinstance(value, dict):
        return ["dict", [each(pair) for pair in value.items()]]
    if isinstance(value, pd.DataFrame):
        return [
            "table",
            [each([name, str(column.dtype), column.to_numpy()]) for name, column in value.items()],
        ]
    for kind, (record, names) in RECORDS.items():
        if isinstance(value, record):
            return [kind, {name: _packed(getattr(value, name), arrays) for name in names}]
    if type(value).__name__ in _splitters() and type(value).__module__.startswith("sklearn."):
        return ["splitter", each([type(value).__name__, vars(value)])]
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def _unpacked(value: Any, arrays: dict[str, Any]) -> Any:
    if not isinstance(value, list):
        return value
    kind, contents = value
    if kind == "array":
        return np.asarray(arrays[contents])
    if kind in RECORDS:
        record, names = RECORDS[kind]
        return record(**{name: _unpacked(contents[name], arrays) for name in names})
    if kind in ("dict", "table"):
        rows = [[_unpacked(item, arrays) for item in row] for row in contents]
        return (
            dict(rows)
            if kind == "dict"
            else pd.DataFrame({name: pd.Series(cells, dtype=dtype) for name, dtype, cells in rows})
        )
    items = [_unpacked(item, arrays) for item in contents]
    if kind == "splitter":
        splitter = object.__new__(_splitters()[items[0]])
        vars(splitter).update(items[1])
        return splitter
    if kind == "objects":
        return np.fromiter(items, object)
    return items if kind == "list" else tuple(items)


def _splitters() -> dict[str, Any]:
    return {
        name: kind
        for name, kind in vars(model_selection).items()
        if isinstance(kind, type) and hasattr(kind, "split")
    }
