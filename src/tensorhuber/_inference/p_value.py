"""A permutation test of whether the images predict y, for less than the cost of a fit.

Refitting the model for each permutation would take days. A smoother that gives a sample's own group no weight
makes held-out predictions, and one product with it serves all permutations. The statistic is the best, over
smooth priors, strengths and single cells, so that this choice too is made anew for each permutation.
"""

from collections.abc import Iterator

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._inference.permutations import Null
from tensorhuber._inference.significance import cell_correlations
from tensorhuber._selection.design import Design
from tensorhuber._structures.smoothness import Smoothness

WIDTHS = 0.0, 4.0
# Over the kernel's mean eigenvalue.
STRENGTHS = 100.0, 1.0, 1e-2, 1e-4


def p_value(design: Design, null: Null, is_curved: bool, count: int, rng: np.random.Generator) -> float:
    if not len(null.scores):
        return 1.0
    store, draws = design.store, null.draws(count, rng)
    groups = np.arange(store.n_samples) if null.units is None else null.units
    rows, statistics = draws.reshape(-1, store.n_samples), []
    for kernel in _kernels(design, is_curved):
        values, vectors = np.linalg.eigh(null.adjust(null.adjust(kernel).T))
        values = np.maximum(values, 0)
        for strength in STRENGTHS if values.any() else ():
            root = (vectors * np.sqrt(values / (values + strength * values.mean()))).astype(np.float32)
            smoother = root @ root.T * (groups[:, None] != groups)
            statistics.append(
                np.vecdot(rows @ smoother, rows).reshape(len(draws), -1).sum(axis=1, dtype=float)
            )
    ignored = store.box.padded(store.ignored[None], True)[0]
    statistics.append(cell_correlations(store.samples, ignored, null.adjust, draws)[1])
    found = np.array(statistics).T
    best = ((found - found.mean(axis=0)) / np.maximum(found.std(axis=0), 1e-5)).max(axis=1)
    return float(np.mean(best >= best[0] - 1e-3))


def _kernels(design: Design, is_curved: bool) -> Iterator[Array]:
    sizes = np.array(design.store.shape) * design.ordered
    for widths in dict.fromkeys(tuple(np.where(sizes > 3, width, 0.0).tolist()) for width in WIDTHS):
        yield design.kernel(Smoothness(widths))
    if is_curved:
        plain = design.kernel(design.plain)
        distances = plain.diagonal()[:, None] + plain.diagonal() - 2 * plain
        yield np.exp(-distances / (2 * np.median(distances) or 1))
