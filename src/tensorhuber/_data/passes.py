"""The products with X: scores, correlations, kernels and predictions.

Results for each sample come back as NumPy's float64. Results for each cell do too, unless `stay`
keeps them on the device and in the working precision.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, DeviceArray, beside, double, host, is_tensor, like, product, space
from tensorhuber._data.blocks import add_up
from tensorhuber._data.device import template_on
from tensorhuber._data.preparation import Conversion, Preparation
from tensorhuber._data.samples import Samples
from tensorhuber._data.store import Store, refuse_non_finite

# An operand of more cells than this does not stay in the cache, so blocks should be tall.
LARGE_OPERAND = 2**17
# Up to this many multiplications OpenBLAS on AVX-512 does not repack X, which halves a thin product's time.
DIRECT_WORK = 10**6


def scores(store: Store, coefs: DeviceArray, stay: bool = False) -> DeviceArray:
    """⟨B, X_i⟩ for every sample: (..., cells) gives (..., N)."""
    working = like(store.template, store.columns.packed(coefs.reshape(-1, store.n_cells)))
    working = working if coefs.ndim > 1 else working[0]
    dots, is_tall = _dots(store, working), _is_large(store, working)
    raw = beside(coefs, space(working).concatenate(store.blocks.map(lambda block, _: dots(block), is_tall)))
    raw, levels = raw.T.reshape(*coefs.shape[:-1], -1), (coefs @ store.offset_beside(coefs))[..., None]
    return (raw - levels) * store.gain if stay else host((double(raw) - levels) * store.gain)


def correlations(store: Store, values: DeviceArray, stay: bool = False) -> DeviceArray:
    """Σ v_i X_i: (..., N) gives (..., cells)."""
    working = like(
        store.template, (values.reshape(-1, store.n_samples) if values.ndim > 1 else values) * store.gain
    )
    mix = _mix(store, working)
    raw = store.blocks.sum(lambda block, rows: mix(working[..., rows], block), _is_large(store, working))
    raw = store.columns.unpacked(raw if stay else host(double(raw))).reshape(*values.shape[:-1], -1)
    raw -= like(raw, values.sum(axis=-1, keepdims=True) * store.gain) * store.offset_beside(raw)
    return raw


def scores_and_back(store: Store, coefs: DeviceArray, weights: Array) -> tuple[Array, DeviceArray]:
    """The `scores` s, and the `correlations` of ``weights * s`` on the device, in one pass."""
    rows, n = coefs.reshape(-1, store.n_cells), store.n_samples
    working, levels = store.columns.packed(rows), (rows @ store.offset_beside(rows))[:, None]
    shares = like(rows, np.broadcast_to(weights, (*coefs.shape[:-1], n)).reshape(-1, n) * store.gain**2)
    dots, mix = _dots(store, working), _mix(store, working)

    def part(block: DeviceArray, own: slice) -> DeviceArray:
        """The block's scores take their places among zeros, so that one sum carries both results."""
        both = space(block).zeros((len(rows), n + block.shape[1]), dtype=block.dtype, device=block.device)
        both[:, own] = dots(block).T - levels
        both[:, n:] = mix(both[:, own] * shares[:, own], block)
        return both

    both = store.blocks.sum(part, _is_large(store, working))
    back = store.columns.unpacked(both[:, n:])
    back = back - (both[:, :n] * shares).sum(axis=1, keepdims=True) * store.offset_beside(back)
    return host(both[:, :n]).reshape(*coefs.shape[:-1], n).astype(float) * store.gain, back.reshape(
        coefs.shape
    )


def _dots(store: Store, working: DeviceArray) -> Callable[[DeviceArray], DeviceArray]:
    if thin := _thin_kernels(store, working):
        return partial(thin.dots, vectors=working)
    right = working.T if working.ndim > 1 else working
    if step := _direct_rows(working, store.width):
        return lambda block: np.vstack(
            [np.dot(block[at : at + step], right) for at in range(0, len(block), step)]
        )
    return partial(product, right=right)


def _mix(store: Store, working: DeviceArray) -> Callable[[DeviceArray, DeviceArray], DeviceArray]:
    if thin := _thin_kernels(store, working):
        return thin.mixtures
    if step := _direct_rows(working, store.width):
        return lambda weights, block: add_up(
            np.dot(weights[:, at : at + step], block[at : at + step]) for at in range(0, len(block), step)
        )
    return product


def _direct_rows(operand: DeviceArray, width: int) -> int:
    """How many rows BLAS multiplies by a thin operand without repacking them, or zero if too few."""
    rows = DIRECT_WORK // (len(operand) * width) if _is_thin(operand) and not is_tensor(operand) else 0
    return rows * (rows >= 8)


def covariance_times(store: Store, probes: DeviceArray, weights: Array) -> DeviceArray:
    """Σ w_i ⟨V, X_i⟩ X_i for each row V of `probes`, on the device, without holding all the scores."""
    offset, probes = (store.columns.packed(like(store.template, part)) for part in (store.offset, probes))
    working = like(store.template, weights * store.gain**2)

    def part(block: DeviceArray, rows: slice) -> DeviceArray:
        centred = block - offset
        return product(product(probes, centred.T) * working[rows], centred)

    return store.columns.unpacked(store.blocks.sum(part, tall=True))


def kernels(
    store: Store, features: Callable[[DeviceArray], DeviceArray] | None, parts: Sequence[slice]
) -> Array:
    """F Fᵀ within each of these `parts` of the columns of F: (parts, N, N).

    F is the linear map `features` of rows of (m, cells), or X itself for None.
    """
    columns, offset = store.columns, store.columns.packed(like(store.template, store.offset))
    if features is None and store.blocks.are_views and store.width > LARGE_OPERAND:
        return store.blocks.products(parts, offset) * store.gain**2
    width = store.width if features is None else features(columns.unpacked(offset[None])).shape[1]

    def step(block: DeviceArray, _: slice, out: DeviceArray) -> None:
        out[:] = block - offset if features is None else features(columns.unpacked(block - offset))

    return store.blocks.derive(step, width, store.template, keep=False).products(parts) * store.gain**2


def projections(samples: Samples, preparation: Preparation, maps: Array, device: Any) -> Array:
    """(N, maps + 2): each repaired image's products with `maps`, its mean and its standard deviation."""
    template = template_on(device, np.float64)
    convert = Conversion(preparation, False, samples.dtype, template)
    is_used = convert.columns.packed(~preparation.ignored)
    working = like(template, convert.columns.packed(maps)).T
    shares = like(template, is_used / is_used.sum())

    def part(block: DeviceArray, _: slice) -> DeviceArray:
        products, means = block @ working, block @ shares
        block -= means[:, None]
        block *= block
        return space(block).hstack([products, means[:, None], (block @ shares)[:, None] ** 0.5])

    blocks = samples.blocks().derive(convert, convert.columns.width, template, keep=False)
    return blocks.join(part, tall=maps.size > LARGE_OPERAND) / convert.factor


def cell_means(samples: Samples) -> Array:
    """The mean of each cell's finite values, and NaN where it has none."""

    def part(block: DeviceArray, _: slice) -> DeviceArray:
        xp = space(block)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = block.sum(axis=0, dtype=xp.float64)
        if xp.isfinite(sums).all():
            return xp.stack([sums, xp.full_like(sums, len(block))])
        is_finite = xp.isfinite(block)
        return xp.stack(
            [values.sum(axis=0, dtype=xp.float64) for values in (xp.where(is_finite, block, 0), is_finite)]
        )

    sums, counts = host(samples.blocks().sum(part))
    return sums / np.where(counts, counts, np.nan)


def some_cells(samples: Samples, outside: Array, count: int = 256) -> Array:
    """(N, count): the same few cells of every image, with NaN for what is not finite."""
    count = min(count, max(2**20 // len(samples), 32))
    cells = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(~outside))[:count])
    values = samples.blocks().join(lambda block, _: block[:, cells]).astype(float)
    values[np.isinf(values)] = np.nan
    return values


def row_scores(block: DeviceArray, coefs: Array, ignored: Array) -> Array:
    """(n, cells) and (q, cells) give (n, q), in float64 and row by row, so a batch cannot matter."""
    holes = np.flatnonzero(ignored)
    if is_tensor(block):
        coefs, unused = like(double(block[:0]), coefs).T, beside(block, ignored.ravel())
        parts = [double(part).masked_fill(unused, 0) @ coefs for part in block.split(64)]
        return host(space(block).concatenate(parts))
    block = np.array(block, np.float64, order="C", copy=True if holes.size else None)
    if holes.size:
        block[:, holes] = 0
    with np.errstate(invalid="ignore"):
        return np.vecdot(block[:, None], coefs)


def exact_scores(samples: Samples, coef: Array, ignored: Array) -> Array:
    """⟨B, X_i⟩ in the user's units, for X without holes outside `ignored`."""
    result = samples.blocks().join(lambda block, _: row_scores(block, coef.reshape(1, -1), ignored))[:, 0]
    if not np.isfinite(result).all():
        refuse_non_finite(samples, ignored.ravel())
    return result


def _is_large(store: Store, operand: DeviceArray) -> bool:
    return bool(operand.ndim > 1 and len(operand) * store.width > LARGE_OPERAND)


def _is_thin(operand: DeviceArray) -> bool:
    return bool(operand.ndim > 1 and 1 < len(operand) <= 12)


def _thin_kernels(store: Store, operand: DeviceArray) -> Any:
    """The module of compiled products if they beat BLAS here. Importing numba takes a while."""
    pays = store.repays_compiling and store.n_cells >= 256 and _is_thin(operand)
    return import_module("tensorhuber._data.thin") if pays else None
