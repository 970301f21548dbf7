"""The screen's inspection of every window of a tile.

Scores and distances are products with a few maps, so one correlation gives them for all windows. Only a
window
with a hole or a deviating cell is cut out and repaired. One that is merely far, as across a field's edge,
is not.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import ndimage

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._screening.inspection import Inspection, inspect
from tensorhuber._screening.screen import FARTHEST, Screen
from tensorhuber._threads import spread

# The windows that are laid out for one product stay in the cache.
CHUNK_CELLS = 2**17


def inspect_tile(
    screen: Screen, tile: Array, windows: Samples, coefs: Array, is_wanted: Array, **asked: Any
) -> Inspection:
    """`tile` is (cells, rows, columns) with its margin, and `windows` are its own, row by row."""
    size, domain, factor = windows.shape[1], screen.domain, screen.factor * ~screen.ignored
    centre = screen.centre.reshape(size**2, -1)
    middle = centre[size**2 // 2].astype(np.float32)
    is_odd = _beyond(screen, tile, screen.limits[0] if screen.detects else FARTHEST)
    values = tile - middle[:, None, None]
    values[:, is_odd] = 0
    values[screen.ignored.reshape(centre.shape).all(axis=0)] = 0

    offset = (centre - middle).ravel()
    maps = np.vstack([coefs * ~screen.ignored, domain.maps * factor, -2 * offset * factor**2])
    products = _correlated(values, maps, size)
    squares = (
        _correlated(np.square(values, out=values), factor[None] ** 2, size)[0]
        + products[-1]
        + offset**2 @ factor**2
    )
    scores = (products[: len(coefs)] + (maps[: len(coefs)] @ np.tile(middle, size**2))[:, None]).T
    measured = products[len(coefs) : -1] - (maps[len(coefs) : -1] @ offset).astype(np.float32)[:, None]
    distances, is_rough = domain.from_products(measured.T, squares)
    zeros = np.zeros(len(windows))
    found = Inspection(
        zeros, zeros.copy(), zeros[:, None], distances, scores, scores.copy("K"), 0 * scores, {}, screen
    )

    is_cut_out = _in_window(is_odd, size) | is_rough
    if screen.detects and screen.limits[2] < screen.limits[0]:
        is_cut_out |= _in_window(_beyond(screen, tile, screen.limits[2]), size) & domain.is_far(distances)
    if not len(rows := np.flatnonzero(is_cut_out & is_wanted)):
        return found
    exact = inspect(screen, windows[rows], None, coefs, **asked)
    for name in ("missing", "replaced", "distances", "scores", "other_scores", "variances"):
        getattr(found, name)[rows] = getattr(exact, name)
    return replace(found, patches={int(rows[row]): patch for row, patch in exact.patches.items()})


def _beyond(screen: Screen, tile: Array, limit: float) -> Array:
    """The pixels with a hole, or with a band whose z-score would pass `limit` at some place in a window."""
    reach = np.where(screen.ignored, np.nan, limit / screen.factor)
    lows, highs = (
        (screen.centre + sign * reach).reshape(-1, len(tile)).astype(np.float32) for sign in (-1, 1)
    )
    is_sound = np.ones(tile.shape[1:], bool)
    for band, low, high in zip(tile, np.fmax.reduce(lows), np.fmin.reduce(highs)):
        if not np.isnan(low):
            is_sound &= (band >= low) & (band <= high)
    return ~is_sound


def _in_window(marks: Array, size: int) -> Array:
    margin = size // 2
    return ndimage.maximum_filter(marks, size)[margin : -margin or None, margin : -margin or None].ravel()


def _correlated(values: Array, maps: Array, size: int) -> Array:
    """(maps, windows).

    In the flattened tile a window's cell is a shifted view, so rows run on into the next.
    """
    cells, height, width = values.shape
    count, flat = (height - size) * width + width - size + 1, values.reshape(cells, -1)
    out, maps = np.empty((len(maps), (height - size + 1) * width), np.float32), maps.astype(np.float32)
    if len(maps) * size**2 <= 4 * cells:  # Few maps are better applied before the shifts.
        parts = (maps.reshape(-1, cells) @ flat).reshape(len(maps), size, size, -1)
        out[:, :count] = sum(parts[:, i, j, i * width + j :][:, :count] for i, j in np.ndindex(size, size))
    else:
        shifted = as_strided(
            flat, (size, size, cells, count), (4 * width, 4, flat.strides[0], 4), writeable=False
        )
        step = max(CHUNK_CELLS // maps.shape[1], 64)

        def stretch(first: int) -> None:
            for start in range(first, min(first + 64 * step, count), step):
                part = shifted[..., start : start + step].reshape(maps.shape[1], -1)
                out[:, start : start + part.shape[1]] = maps @ part

        spread(stretch, range(0, count, 64 * step))
    return out.reshape(len(maps), -1, width)[..., : width - size + 1].reshape(len(maps), -1)
