"""Near copies among the samples, such as repeated scans of one subject. They must share a fold.

Where samples fill a space evenly, j · log(d_{j+1}/d_j) for the distances to a sample's neighbours has one
exponential law for all j (Facco et al., 2017). Copies show as a gap far beyond it.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tensorhuber._algebra import row_squares
from tensorhuber._arrays import Array
from tensorhuber._data.passes import some_cells
from tensorhuber._data.samples import Samples
from tensorhuber._screening.screen import FALSE_ALARMS

MOST_COPIES = 20
# More samples are halved along a leading direction first, so that the time stays linear.
MOST_COMPARED = 1000
# Copies lie this many times closer than the next sample, and at least this share of the samples has some.
GAP, SHARE = 1.5, 0.25


def near_copies(samples: Samples, outside: Array, labels: Array | None) -> Array | None:
    """Group codes, or None if the samples seem independent. `labels` are class codes."""
    cells = some_cells(samples, outside)
    cells = cells[:, ~np.isnan(cells).all(axis=0)]
    cells = np.nan_to_num(
        cells - np.nanmedian(cells[:MOST_COMPARED], axis=0) if np.isnan(cells).any() else cells - cells[0]
    )
    cells /= np.abs(cells).max(initial=0) or 1
    pairs = _pairs(cells, np.arange(len(cells)))
    if pairs is None:
        return None
    count, groups = connected_components(coo_array((np.ones(pairs.shape[1]), pairs), [len(cells)] * 2))
    # A class that is one cluster is no copy: holding it out would leave nothing to learn it from.
    members = [groups] if labels is None else [groups[labels == label] for label in np.unique(labels)]
    is_split = all(len(part) < 2 or np.ptp(part) for part in members)
    return groups if is_split and count >= 4 else None


def copies_note(groups: Array) -> str:
    return (
        f"Many samples are near copies of others: the {len(groups)} form {groups.max() + 1} groups, "
        "each of which is held out whole. Give groups to say yourself which belong together."
    )


def _pairs(cells: Array, rows: Array) -> Array | None:
    """(2, pairs) of copies among `rows`, or None as soon as a part of them has too few."""
    part = cells[rows] - cells[rows].mean(axis=0)
    if len(rows) > MOST_COMPARED:
        found = []
        for half in np.array_split(rows[np.argsort(part @ (part[:64].T @ part[:64] @ part[0]))], 2):
            if (pairs := _pairs(cells, half)) is None:
                return None
            found.append(pairs)
        return np.hstack(found)
    reach = min(MOST_COPIES, len(rows) // 3)
    if reach < 3:
        return None
    lengths = row_squares(part)
    squares = lengths + lengths[:, None] - 2 * part @ part.T
    np.fill_diagonal(squares, np.inf)
    nearest = np.sort(np.partition(squares, reach, axis=1)[:, : reach + 1])
    gaps = np.diff(np.log(np.maximum(nearest, 1e-12 * np.median(lengths) + 1e-300))) / 2
    scaled = gaps * np.arange(1, reach + 1)
    is_gap = (scaled > np.median(scaled) * np.log2(reach / FALSE_ALARMS)) & (gaps > np.log(GAP))
    last = reach - 1 - is_gap[:, ::-1].argmax(axis=1)
    is_near = is_gap.any(axis=1)[:, None] & (squares <= nearest[np.arange(len(rows)), last, None])
    is_near &= is_near.T
    return rows[np.array(is_near.nonzero())] if is_near.any(axis=1).mean() >= SHARE else None
