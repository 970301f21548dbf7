"""Arrays, which are NumPy's or, on a device, PyTorch's. Code for both keeps to what both offer."""

import sys
from collections.abc import Sequence
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorhuber._threads import spread

type Array = NDArray[Any]
# NumPy's array, or PyTorch's tensor where X lies on a device. PyTorch is optional, so it has no type here.
type DeviceArray = Any

MAD_TO_SD = 1.4826  # 1/Φ⁻¹(3/4)
# A host makes this many multiplications in half a millisecond. On a device, a factorisation and its solves
# would wait about as long for their twenty transfers.
SMALL_WORK = 2**24
# A sample of this many cells is work enough for a thread.
LARGE_SAMPLE = 2**17


def is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def space(array: DeviceArray) -> Any:
    """The library that `array` belongs to. array-api-compat takes twenty times as long to say so."""
    return sys.modules["torch"] if is_tensor(array) else np


def like(template: DeviceArray, values: DeviceArray) -> DeviceArray:
    """`values` with the library, device and type of `template`. They are copied only where needed."""
    if not is_tensor(template):
        return np.asarray(host(values), template.dtype)
    if not is_tensor(values):
        dtype = np.asarray(values).dtype.newbyteorder("=")
        values = np.require(values, np.float64 if dtype == np.longdouble else dtype, ("C", "W"))
        values = space(template).from_numpy(values)
    return values.to(template.device, template.dtype)


def each_like(template: DeviceArray, arrays: Sequence[Array]) -> list[DeviceArray]:
    """`like` for several of NumPy's arrays, in one transfer."""
    if not (is_tensor(template) and arrays):
        return [like(template, array) for array in arrays]
    parts = like(template, np.concatenate(arrays, axis=None)).split([array.size for array in arrays])
    return [part.reshape(array.shape) for part, array in zip(parts, arrays)]


def beside(template: DeviceArray, values: DeviceArray) -> DeviceArray:
    """`values` with the library and device of `template`, and their own type."""
    return space(template).asarray(values, device=template.device) if is_tensor(template) else host(values)


def place_for(work: int, template: DeviceArray) -> DeviceArray:
    """The template for algebra of this many multiplications: NumPy's if that is too few for a device."""
    return host(template) if work < SMALL_WORK else template


def host(array: DeviceArray) -> Array:
    """`array` as NumPy's."""
    if not is_tensor(array):
        return array
    array = array.detach().cpu()
    return (array.float() if array.is_floating_point() and array.element_size() < 4 else array).numpy()


def empty(template: DeviceArray, *shape: int) -> DeviceArray:
    return space(template).empty(shape, dtype=template.dtype, device=template.device)


def double(array: DeviceArray) -> DeviceArray:
    """`array` in float64, where it is."""
    return space(array).asarray(array, dtype=space(array).float64)


def product(left: DeviceArray, right: DeviceArray) -> DeviceArray:
    """``left @ right`` for matrices and vectors. NumPy's @ holds the GIL for a short result."""
    return np.dot(left, right) if isinstance(left, np.ndarray) else left @ right


def along(matrices: Sequence[DeviceArray | None], flat: DeviceArray, shape: tuple[int, ...]) -> DeviceArray:
    """Multiply each mode of (m, cells) by its matrix, or leave it for None. No row affects another."""
    count, before, used = len(flat), 1, [matrix for matrix in matrices if matrix is not None]
    if used and count > 1 and flat.shape[1] >= LARGE_SAMPLE and not is_tensor(flat):
        width = prod(size if matrix is None else len(matrix) for matrix, size in zip_longest(matrices, shape))
        out = np.empty((count, 1, width), np.result_type(flat, *used))
        spread(lambda row: np.copyto(out[row], along(matrices, flat[row, None], shape)), range(count))
        return out[:, 0]
    for matrix, size in zip(matrices, shape):
        after = flat.shape[1] // (before * size)
        if matrix is not None and after == 1:
            flat = (flat.reshape(count, before, size) @ matrix.T).reshape(count, -1)
        elif matrix is not None:
            flat = (matrix @ flat.reshape(count * before, size, after)).reshape(count, -1)
        before *= size if matrix is None else len(matrix)
    return flat


def khatri_rao(factors: Sequence[DeviceArray]) -> DeviceArray:
    """Each component's outer product, flattened: arrays of (R, I_d) give (R, ∏ I_d)."""
    result = factors[0]
    for factor in factors[1:]:
        size = result.shape[1] * factor.shape[1]
        result = (result[:, :, None] * factor[:, None, :]).reshape(len(factor), size)
    return result


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """The lower quantile, with weights as frequencies."""
    order = np.argsort(values)
    mass = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(mass, mass[-1] * level)]])


def weighted_median(values: Array, weights: Array) -> float:
    return weighted_quantile(values, weights, 0.5)


def typical_size(values: Array, weights: Array) -> float:
    """A robust standard deviation about zero that stays positive when most values are zero."""
    size = np.abs(values)
    if not (size * weights).any():
        return 0.0
    return MAD_TO_SD * weighted_median(size, weights * (size > 0))
