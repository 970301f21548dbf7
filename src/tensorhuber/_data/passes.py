"""The products with X: scores, correlations, kernels and predictions.

Results for each sample come back as NumPy's float64. Results for each cell do too, unless `stay`
keeps them on the device and in the working precision.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, double, host, is_tensor, like, product
from tensorhuber._data.samples import Samples
from tensorhuber._data.store import Store, refuse_non_finite

# An operand of more cells than this does not stay in the cache, so blocks should be tall.
LARGE_OPERAND = 2**17


def scores(store: Store, coefs: Array) -> Array:
    """⟨B, X_i⟩ for every sample: (..., cells) gives (..., N)."""
    working = like(store.template, coefs)
    if thin := _thin_kernels(store, working):
        dots = thin.dots
    else:
        dots, working = product, working.T if working.ndim > 1 else working
    raw = store.blocks.join(lambda block, _: dots(block, working), _is_large(store, coefs)).T
    level = host(product(coefs, like(coefs, store.offset)))
    return (raw - np.asarray(level, np.float64)[..., None]) * store.gain


def correlations(store: Store, values: Array, stay: bool = False) -> Array:
    """Σ v_i X_i: (..., N) gives (..., cells)."""
    working = like(store.template, values * store.gain)
    mix = thin.mixtures if (thin := _thin_kernels(store, working)) else product
    raw = store.blocks.sum(lambda block, rows: mix(working[..., rows], block), _is_large(store, values))
    raw = raw if stay else host(double(raw))
    raw -= like(raw, values.sum(axis=-1, keepdims=True) * store.gain) * like(raw, store.offset)
    return raw


def covariance_times(store: Store, probes: Array, weights: Array) -> Array:
    """Σ w_i ⟨V, X_i⟩ X_i for each row V of `probes`, on the device, without holding all the scores."""
    offset, working = like(store.template, store.offset), like(store.template, weights * store.gain**2)

    def part(block: Array, rows: slice) -> Array:
        centred = block - offset
        return product(product(probes, centred.T) * working[rows], centred)

    return store.blocks.sum(part, tall=True)


def kernel(store: Store, covariance: Callable[[Array], Array]) -> Array:
    """X C Xᵀ, for the symmetric `covariance` C that multiplies rows of (m, cells)."""
    offset = like(store.template, store.offset)
    # A mean that is small beside the spread is removed from the result, which saves copying each block.
    if store.offset @ store.offset * store.gain**2 > 0.1 * store.n_cells:

        def centre(block: Array, _: slice, out: Array) -> None:
            out[:] = block
            out -= offset

        return (
            store.blocks.derive(centre, store.n_cells, store.template, False).products(covariance)
            * store.gain**2
        )
    spread = covariance(offset[None])[0]
    cross = scores(store, spread) / store.gain + float(spread @ offset) / 2
    return (store.blocks.products(covariance) - cross - cross[:, None]) * store.gain**2


def row_scores(block: Array, coefs: Array, ignored: Array) -> Array:
    """(n, cells) and (q, cells) give (n, q), in float64 and row by row, so a batch cannot matter."""
    holes = np.flatnonzero(ignored)
    if is_tensor(block) and not holes.size:
        return np.concatenate(
            [host(double(part) @ like(double(part[:0]), coefs).T) for part in block.split(64)]
        )
    block = np.array(host(block), np.float64, order="C", copy=True if holes.size else None)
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


def _is_large(store: Store, operand: Array) -> bool:
    return bool(operand.ndim > 1 and len(operand) * store.n_cells > LARGE_OPERAND)


def _thin_kernels(store: Store, operand: Array) -> Any:
    """The module of compiled products if they beat BLAS here. Importing numba takes a while."""
    pays = store.repays_compiling and store.n_cells >= 256 and operand.ndim > 1 and 1 < len(operand) <= 12
    return import_module("tensorhuber._data.thin") if pays else None
