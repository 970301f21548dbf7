"""One pass of a screen over all samples."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorhuber._arrays import Array, host
from tensorhuber._data.device import template_on
from tensorhuber._data.passes import row_scores
from tensorhuber._data.patches import Patch, Patches
from tensorhuber._data.samples import Samples, name_rows
from tensorhuber._screening.screen import SUSPECT, Screen

# An image this many times louder than usual would swamp sums in float32, and is replaced whole.
DEAFENING = 1e3
FAR_OUT = 8.0


@dataclass(frozen=True)
class Survey:
    """For each sample: the shares of its cells that are `missing` and `corrupt`, and how unusual it is.

    With coefficients, also its (N, q) `scores` after repair, the `raw` ones in which only holes are
    filled, and the variance that filling leaves in them, `doubts`.
    """

    missing: Array
    corrupt: Array
    peaks: Array
    outlyingness: Array
    loudness: Array
    scores: Array
    raw: Array
    doubts: Array
    patches: Patches = field(default_factory=dict)

    @property
    def suspect(self) -> Array:
        return self.outlyingness > SUSPECT


def survey(
    screen: Screen,
    samples: Samples,
    device: Any = None,
    coefs: Array | None = None,
    doubts: bool = False,
    patches: bool = False,
) -> Survey:
    """`coefs` is (q, cells). `doubts` and `patches` are left out unless asked for."""
    template, weights = (
        template_on(device, np.float32),
        np.empty((0, screen.centre.size)) if coefs is None else coefs,
    )

    def visit(block: Array, rows: slice) -> tuple[list[Array], Patches]:
        found = screen.inspect(block, template, measures=coefs is None or doubts)
        loudness, repairs = screen.loudness(found.sizes), {}
        scores = row_scores(block, weights, screen.ignored) if len(weights) else np.empty((len(block), 0))
        raw, variances = scores.copy(), np.zeros_like(scores)
        filled = found.images * screen.unit + screen.centre
        if len(found.rows) and len(weights):
            original = host(block[found.rows])
            for result, marks in ((scores, found.marks), (raw, np.isnan(original))):
                result[found.rows] = row_scores(np.where(marks, filled, original), weights, screen.ignored)
            strange = screen.outlyingness(found.sizes[found.rows]) > SUSPECT
            for column, coef in enumerate(weights):
                if doubts:
                    variances[found.rows, column] = screen.model.doubt(found.marks, coef * screen.unit)
                if strange.any():
                    rows_of, fills = found.rows[strange], (found.images * found.marks)[strange]
                    scores[rows_of, column] = _cautious(screen, coef, scores[rows_of, column], fills)
        if patches:
            exact = filled.astype(np.float32 if samples_are_single else np.float64)
            repairs = {
                rows.start + row: Patch.of(*parts)
                for row, *parts in zip(found.rows.tolist(), found.marks, exact)
            }
            for row in np.flatnonzero(screen.detects & (loudness > DEAFENING)).tolist():
                repairs[rows.start + row] = Patch.of(~screen.ignored, screen.centre)
        columns = [found.missing, found.corrupt, found.peaks, screen.outlyingness(found.sizes), loudness]
        return [found.infinite, *columns, scores, raw, variances], repairs

    samples_are_single = samples.dtype == np.float32
    parts = samples.blocks().map(visit)
    infinite, *columns = (np.concatenate(column) for column in zip(*(part[0] for part in parts)))
    if infinite.any():
        rows = name_rows(samples.row_numbers(infinite))
        raise ValueError(f"X contains infinity in {rows}. Mark such cells as NaN, and they will be filled.")
    if (columns[0] == 1).any():
        rows = name_rows(samples.row_numbers(columns[0] == 1))
        raise ValueError(
            f"X has no observed cell in {rows}: all that the model uses are NaN. Drop those samples."
        )
    fields: list[Any] = [*columns, {row: patch for part in parts for row, patch in part[1].items()}]
    return Survey(*fields)


def _cautious(screen: Screen, coef: Array, scores: Array, fills: Array) -> Array:
    """Filling a strange image is a guess. If it makes a score far out, holes get the usual values."""
    usual, weights = coef @ screen.centre, coef * screen.unit
    plain = scores - np.vecdot(fills, weights)
    is_far = (scores - usual) ** 2 > FAR_OUT**2 * screen.model.variance(weights)
    return np.where(is_far & (np.abs(plain - usual) < np.abs(scores - usual)), plain, scores)


def usual_covariates(Z: Array) -> tuple[Array, Array]:
    """Each covariate's median and robust deviation, for which values at the median do not count."""
    middle = np.median(Z, axis=0)
    distances = np.abs(Z - middle).T
    return middle, np.array(
        [1.4826 * np.median(column[column > 0]) if column.any() else np.inf for column in distances]
    )


def covariate_loudness(Z: Array, middle: Array, scale: Array) -> Array:
    """Each row's largest distance from the usual, in fives of robust deviations."""
    return (np.abs(Z - middle) / scale).max(axis=1, initial=0) / 5
