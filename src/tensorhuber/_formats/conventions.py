"""The CF conventions, by which HDF5 and Zarr arrays mark holes and pack their values. xarray decodes them."""

import base64
from typing import Any

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._extras import needed
from tensorhuber._formats.image import as_stored, with_holes

FILLS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")
BOUNDS = ("valid_min", "valid_max")


def coding_of(array: Any) -> dict[str, Any]:
    """Those attributes of an array of h5py or Zarr that change its values."""
    if array.dtype.kind not in "iuf":
        return {}
    names = (*FILLS, *PACKING, *BOUNDS, "valid_range", "_Unsigned")
    attrs = {name: np.ravel(array.attrs[name]) for name in names if name in array.attrs}
    # xarray keeps the fill in the metadata of Zarr 2, and in Zarr 3 writes a float's bytes as text.
    if "_ARRAY_DIMENSIONS" in array.attrs and getattr(array, "fill_value", None) is not None:
        attrs["_FillValue"] = np.ravel(array.fill_value)
    elif (fill := attrs.get("_FillValue")) is not None and str(fill[0]).endswith("="):
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill[0]), "<f8")
    attrs |= zip(BOUNDS, attrs.pop("valid_range", np.empty(0))[:, None])
    coding = {name: attrs[name][0] for name in (*PACKING, *BOUNDS) if name in attrs}
    if "_Unsigned" in attrs and array.dtype.kind != "f":
        coding["_Unsigned"] = attrs["_Unsigned"].astype(str)[0].lower()
    fills = [
        fill for name in FILLS if name in attrs and attrs[name].dtype.kind in "iuf" for fill in attrs[name]
    ]
    if fills := [fill for fill in fills if not np.isnan(fill)]:
        coding["fills"] = fills
    return coding


def decoded(raw: Array, coding: dict[str, Any]) -> Array:
    """The values that `raw` stands for, with NaN in holes. They have one type, with holes or without."""
    if not coding:
        return raw
    xarray = needed("xarray", "io", "Reading packed arrays or fill values")

    def decode(values: Array, *names: str) -> Array:
        attrs = {name: coding[name] for name in names if name in coding}
        cells = xarray.Dataset({"X": ("cell", values.ravel(), attrs)})
        return xarray.decode_cf(cells)["X"].to_numpy().reshape(values.shape)

    # xarray knows no bounds, and misses a fill that was written with more digits than the values have.
    holes = np.isin(raw, [as_stored(fill, raw.dtype) for fill in coding.get("fills", ())])
    counts = decode(raw, "_Unsigned")
    holes |= np.isin(counts, coding.get("fills", ()))
    values = decode(counts, *PACKING)
    for name, is_beyond in zip(BOUNDS, (np.less, np.greater)):
        if (bound := coding.get(name)) is None:
            continue
        if raw.dtype.kind != "f" and isinstance(bound, np.floating):  # Only unpacked values are floats.
            holes |= is_beyond(values, bound)
        else:
            is_signed = bound < 0 and counts.dtype.kind == "u" and raw.dtype.kind == "i"
            bound = decode(np.array([bound], raw.dtype), "_Unsigned") if is_signed else bound
            holes |= is_beyond(counts, as_stored(bound, counts.dtype))
    return with_holes(values, holes).astype(np.result_type(values, np.float32), copy=False)
