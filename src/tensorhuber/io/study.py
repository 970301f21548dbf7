"""From image files and a table to `Samples` and responses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.categories import tidy
from tensorhuber._data.samples import Samples
from tensorhuber._formats import files
from tensorhuber._formats.image import Geometry, Image
from tensorhuber._formats.scene import Scene
from tensorhuber._formats.stack import FileStack, check_match, on_grid
from tensorhuber.io import matching, pairing, roles
from tensorhuber.io.encoding import encode, learn_encoding
from tensorhuber.io.stacked import StackedFile
from tensorhuber.io.staging import protect
from tensorhuber.io.tables import Table, read_table
from tensorhuber.io.wide import WideFile

Location = str | PathLike[str]
Names = str | Sequence[str]


@dataclass(frozen=True)
class Study:
    """Samples in the order of their files, with what the table says of them.

    Attributes
    ----------
    samples : Samples
        A model fitted to them keeps their geometry and the encoding of their covariates.
    y : array of shape (N,) or (N, q), or None
        Numbers, or the labels of classes.
    task : {"regression", "classification"}
    ids : list of str
    lines : array of shape (N,)
        Each sample's row in the table.
    time : array of shape (N,), or None
    notes : list of str
        What was left out or assumed.
    inputs : list of paths
        The files that are read, which no result may replace.
    pixels : array of shape (N, 2), or None
        Each sample's row and column, if it is a window of a scene.
    """

    samples: Samples
    y: Array | None
    task: str
    responses: list[str]
    ids: list[str]
    lines: Array
    time: Array | None
    geometry: Geometry
    notes: list[str] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)
    scene: Scene | None = None
    pixels: Array | None = None

    def read_mask(self, path: Location) -> Array:
        """Read an image on the samples' grid, or on their leading axes, as True where it is not zero.

        A volume on another grid is resampled.
        """
        return on_grid(path, self.samples.shape[1:], self.geometry) != 0

    def write_map(self, stem: Location, values: Array) -> Path:
        """Write a map such as `coef_` in the images' format, with their geometry. Returns its path."""
        protect(self.inputs, map(Path(stem).with_name, files.names_of(Path(stem).name, self.geometry)))
        return files.write_image(Path(stem), values, self.geometry)


def read_study(
    images: Location | Sequence[Location] | None,
    table: Location | None = None,
    response: Names = (),
    covariates: Names = (),
    *,
    confounds: Names = (),
    groups: str | None = None,
    time: str | None = None,
    id: str | None = None,
    paths: str | None = None,
    categorical: Names = (),
    task: str | None = None,
    variable: str | None = None,
    sample_axis: int | None = None,
    memory_limit: int | str | None = None,
    model: Any = None,
) -> Study:
    """Read images and their table. Image files are decoded only when a fit or a prediction needs them.

    Parameters
    ----------
    images : path, or list of paths
        A folder, a pattern such as "scans/*.nii.gz", image files, or one file that holds all samples,
        such as a table of spectra.
    table : path, optional
        CSV, TSV or xlsx. Without one, the names below are variables in `images`, by default y, Z and groups.
    response, covariates, confounds, categorical : str or list of str
        Columns. Text covariates, and those named in `categorical`, become indicators. A covariate that only
        names the groups is taken for a confound.
    groups, time, id : str, optional
        Columns. `id` meets the files' names, and is found unaided where only one column fits.
    paths : str, optional
        A column of paths, which start from `images` or else from the table's folder.
    task : {"regression", "classification"}, optional
        By default a response of text or of two values is classified.
    variable : str, optional
        The images' name in a file that holds several arrays.
    sample_axis : int, optional
        Where the samples lie in a stacked file, if its shape leaves doubt.
    memory_limit : int or str, optional
        As for `Samples`.
    model : fitted estimator, optional
        Read new data for it: its covariates and their encoding apply, and the images must match its own.
    """
    responses, covariates, confounds, categorical = map(
        as_names, (response, covariates, confounds, categorical)
    )
    schema = _schema_of(model)
    places = [Path(images)] if isinstance(images, str | PathLike) else [Path(name) for name in images or ()]
    where = places[0] if len(places) == 1 else None
    is_stacked = (
        where is not None
        and not paths
        and (where.is_file() or (where.is_dir() and files.suffix_of(where) == ".zarr"))
    )
    named = [
        *responses,
        *covariates,
        *confounds,
        *schema.get("encoding", ()),
        *filter(None, (groups, time, id, paths)),
    ]
    rows = read_table(table, named) if table and (responses or model is not None) else None
    stack = _stack(where, named, rows, model) if where and is_stacked else None
    own = stack.variables if stack and table is None else {}
    if model is None:
        if not responses and "y" in own:
            responses, covariates = ["y"], covariates or ["Z"] * ("Z" in own)
            groups = groups or ("groups" if "groups" in own else None)
        if not responses or not (table or own):
            raise ValueError(
                "Name the table with --table and its column to predict with --response, "
                "or give a file with arrays X and y."
            )
        roles.require_apart(response=responses, covariate=covariates, confound=confounds)
    else:
        covariates = list(schema["encoding"])
        if covariates and not (table or own):
            raise ValueError(
                f"The model needs the covariates {matching.listed(covariates)}. Give them with --table."
            )
    wanted = [*responses, *covariates, *confounds, *filter(None, (groups, time))]
    if not table and stack and (wanted or id):
        rows = stack.table([*wanted, *filter(None, [id])])
    if rows and not table:
        responses, covariates, confounds = (
            _expanded(rows, names) for names in (responses, covariates, confounds)
        )
    if stray := set(map(tidy, categorical)) - set(map(tidy, covariates + confounds)):
        raise ValueError(f"{stray.pop()!r} is named as categorical, but is not among the covariates.")

    notes: list[str] = []
    usable = list(range(len(rows))) if rows else []
    if rows and responses:
        usable = np.flatnonzero(~np.any([rows.missing(name) for name in responses], axis=0)).tolist()
        if not usable:
            raise ValueError(f"{rows.source} has no row with a value for {matching.listed(responses)}.")
        notes += [f"{len(rows) - len(usable)} row(s) with no response were left out."] * (
            len(usable) < len(rows)
        )
    shape = None if model is None else model.ignored_.shape
    if stack:
        # NumPy's files with an array X follow the library, where samples come first.
        axis = (
            0
            if sample_axis is None and "X" in own and files.suffix_of(stack.path) == ".npz" and not variable
            else sample_axis
        )
        found = pairing.from_stack(stack, rows, usable, id, bool(table), (shape, variable, axis), notes)
    else:
        found = pairing.from_files(
            places,
            rows and rows.take(usable),
            id,
            paths,
            [*responses, *covariates, *confounds, *filter(None, [time])],
            variable,
            notes,
        )
    X, geometry, rows = found.X, found.geometry, found.rows
    if shape:
        first = X.paths[0] if isinstance(X, FileStack) else Path(str(images))
        check_match(
            first,
            Image(np.broadcast_to(0, X.shape[1:]), geometry),
            shape,
            Geometry(**schema["geometry"]),
            "the model",
        )

    if rows and model is None:
        covariates, confounds, categorical = roles.settled(
            rows, covariates, confounds, categorical, groups, notes
        )
    if isinstance(stack, WideFile) and model is None:
        stack.require_spectra(found.chosen, found.ids)
    encoding = (
        schema["encoding"]
        if model is not None
        else learn_encoding(rows, covariates, categorical)
        if rows
        else {}
    )
    samples = Samples(X, memory_limit=memory_limit, axes=_axes(geometry, model))
    samples = samples if found.chosen is None else samples[found.chosen]
    samples = samples.described(
        encode(rows, encoding) if rows else None,
        rows.labels(groups) if rows and groups else None,
        encode(rows, learn_encoding(rows, confounds, categorical)) if rows else None,
    )
    y, task = (
        roles.response_of(rows, responses, task, notes)
        if rows and responses
        else (None, task or "regression")
    )
    sources = X.paths if isinstance(X, FileStack) else places
    samples.geometry = geometry
    samples.schema = {"geometry": asdict(geometry), "encoding": encoding, "responses": responses}
    lines = np.array(rows.lines) if rows else np.arange(len(samples))
    return Study(
        samples,
        y,
        task,
        responses,
        found.ids,
        lines,
        rows.times(time) if rows and time else None,
        geometry,
        notes,
        [*map(Path, filter(None, [table])), *(part for path in sources for part in files.parts_of(path))],
    )


def _schema_of(model: Any) -> dict[str, Any]:
    """A model that was fitted to arrays knows only its covariates' names, if those."""
    if model is None or model.schema_:
        return {} if model is None else model.schema_
    count = model.covariate_coef_.shape[-1]
    names = model.covariate_names_ or (["Z"] if count == 1 else [f"Z[{k}]" for k in range(count)])
    return {"geometry": {"suffix": ".npy"}, "encoding": dict.fromkeys(names)}


def _stack(path: Path, named: list[str], rows: Table | None, model: Any) -> StackedFile | None:
    """The samples in one file, or None if it is one sample's spectrum."""
    if files.suffix_of(path) not in files.TEXTS:
        return StackedFile(path)
    # Only a file that is small enough for one spectrum is tried as one.
    if model is not None and path.stat().st_size < 2**16 + 64 * model.ignored_.size:
        with suppress(ValueError):
            if files.open_image(path).values.shape == model.ignored_.shape:
                return None
    wavelengths = next(iter(model.axes_.values())) if model is not None and model.axes_ else None
    return WideFile(path, [] if rows else named, rows or wavelengths)


def _axes(geometry: Geometry, model: Any) -> dict[str, Any] | None:
    """Other files are compared with a model by their geometry.

    Spectra meet it by value, whoever fitted it.
    """
    if model is None:
        return dict(geometry.axes) or None
    if geometry.suffix == ".csv" and not model.axes_ and not geometry.place["is_sorted"]:
        raise ValueError(
            "The model knows no wavelengths, and those of the spectra do not rise, so their order is in "
            "doubt. "
            "Fit it with axes, or from the files."
        )
    return (
        dict(zip(model.axes_, dict(geometry.axes).values()))
        if geometry.suffix == ".csv" and model.axes_
        else None
    )


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _expanded(rows: Table, names: list[str]) -> list[str]:
    return [
        column
        for name in names
        for column in rows.names
        if tidy(name) in map(tidy, (column, column.split("[")[0]))
    ]
