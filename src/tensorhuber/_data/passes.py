"""The products with X: scores, correlations and predictions."""

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._data.store import Store, refuse_non_finite, row_blocks
from tensorhuber._threads import spread


def scores(store: Store, coefs: Array) -> Array:
    """⟨B, X_i⟩ for every sample: (..., cells) gives (..., N)."""
    working = coefs.astype(store.dtype, copy=False)
    # np.dot lets other threads run, where @ holds the interpreter's lock for a short result.
    raw = np.concatenate(store.map(lambda block, _: np.dot(block, working.T))).T
    return (raw - (coefs @ store.offset)[..., None]) * store.gain


def correlations(store: Store, values: Array) -> Array:
    """Σ v_i X_i: (..., N) gives (..., cells)."""
    working = values.astype(store.dtype, copy=False)
    raw = store.sum(lambda block, rows: np.dot(working[..., rows], block))
    return (raw - values.sum(axis=-1)[..., None] * store.offset) * store.gain


def exact_scores(samples: Samples, coef: Array, ignored: Array) -> Array:
    """⟨B, X_i⟩ in float64 and the user's units, one sample at a time so that its batch cannot matter."""
    flat, holes = coef.ravel(), np.flatnonzero(ignored)

    def score(rows: slice) -> Array:
        raw = samples.read(rows)
        block = np.array(raw, np.float64, order="C", copy=True if holes.size else None).reshape(len(raw), -1)
        if holes.size:
            block[:, holes] = 0
        with np.errstate(invalid="ignore"):
            return np.vecdot(block, flat)

    result = np.concatenate(spread(score, row_blocks(len(samples), flat.size)))
    if not np.isfinite(result).all():
        refuse_non_finite(samples, ignored.ravel())
    return result
