"""One pass of a screen over all samples, and what it makes of the covariates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tensorhuber._arrays import MAD_TO_SD, Array, DeviceArray, double, each_like, host, like, space
from tensorhuber._data.device import template_on
from tensorhuber._data.passes import row_scores
from tensorhuber._data.preparation import Patch, Patches, Preparation
from tensorhuber._data.samples import Samples, name_rows
from tensorhuber._screening.domain import CUTOFF
from tensorhuber._screening.screen import ABSURD, Findings, Screen

# The screen goes over a part of a block several times, so the part should stay in the fastest caches.
# On a device it only has to leave room for the dozen copies that a fill takes.
PART_CELLS, DEVICE_PART_CELLS = 2**17, 2**24
# The multiple of the usual orthogonal distance from which a fill is doubted.
# Without that doubt, saturated fluorescence spectra had three times the error.
UNLIKE = 3.0


@dataclass(frozen=True)
class Inspection:
    """What `screen` makes of each sample, as in `Findings`.

    With maps, also its (N, q) `scores` after repair, the `other_scores` of the reading that cannot be ruled
    out, and the `variances` that filling leaves in them.
    """

    missing: Array
    replaced: Array
    peaks: Array
    distances: Array
    scores: Array
    other_scores: Array
    variances: Array
    patches: Patches
    screen: Screen

    @cached_property
    def outlyingness(self) -> Array:
        return self.screen.domain.outlyingness(self.distances)

    @cached_property
    def scale_ratio(self) -> Array:
        return self.screen.domain.scale_ratio(self.distances) ** self.screen.detects

    @cached_property
    def out_of_domain(self) -> Array:
        return (self.outlyingness > CUTOFF) & self.screen.detects & (self.missing < 1)

    @cached_property
    def preparation(self) -> Preparation:
        """The repairs, if `patches` were asked for. An absurd image becomes the usual one."""
        screen, rows = self.screen, np.flatnonzero(self.scale_ratio >= ABSURD).tolist()
        blanks = (
            dict.fromkeys(rows, Patch.of(~screen.ignored, screen.centre[~screen.ignored])) if rows else {}
        )
        is_near_zero = bool((np.abs(screen.centre) <= 30 * screen.unit).all())
        size = float(screen.unit.max())
        return Preparation(screen.centre, size, screen.ignored, is_near_zero, patches=self.patches | blanks)

    def in_domain(self, is_sound: Array) -> Inspection:
        """The same with a screen whose domain holds the sound images."""
        domain = self.screen.domain.including(self.distances[is_sound & (self.scale_ratio < ABSURD)])
        return replace(self, screen=replace(self.screen, domain=domain))


def inspect(
    screen: Screen,
    samples: Samples,
    device: Any = None,
    coefs: Array | None = None,
    variances: bool = False,
    patches: bool = False,
) -> Inspection:
    """`coefs` is (q, cells). `variances` and `patches` are left out unless asked for."""
    maps = np.empty((0, screen.centre.size)) if coefs is None else coefs
    placed = screen if device is None else screen.on(template_on(device, np.float32))
    exact = np.float32 if samples.dtype == np.float32 else np.float64

    def look(block: DeviceArray, first: int) -> tuple[list[Array], Patches]:
        found, repairs = placed.inspect(block), {}
        scores = np.zeros((3, len(block), len(maps)))
        if len(maps):
            scores[:2] = row_scores(block, maps, screen.ignored)
        if len(found.rows):
            factor, centre = each_like(double(found.images[:0]), [screen.factor, screen.centre])
            filled = found.images / factor + centre
            if len(maps):
                values = space(filled).where(found.marks, filled, like(filled, block[found.rows]))
                scores[:2, found.rows] = row_scores(values, maps, screen.ignored)
                slopes = like(filled, maps / screen.factor)
                scores[1, found.rows] += host(double(found.others - found.images) @ slopes.T)
                scores[0, found.rows] = _with_doubtful_fills(screen, found, maps, scores[0, found.rows])
            for column, coef in enumerate(maps if variances else ()):
                scores[2, found.rows, column] = placed.model.imputation_variance(
                    found.marks, coef * screen.unit
                )
            if patches:
                repairs = _patches(
                    first + found.rows, host(found.marks), host(filled[found.marks]).astype(exact)
                )
        return [found.infinite, found.missing, found.replaced, found.peaks, found.distances, *scores], repairs

    def visit(block: DeviceArray, rows: slice) -> list[tuple[list[Array], Patches]]:
        step = max((PART_CELLS if device is None else DEVICE_PART_CELLS) // block.shape[1], 1)
        return [look(block[start : start + step], rows.start + start) for start in range(0, len(block), step)]

    parts = [part for block in samples.blocks().map(visit) for part in block]
    infinite, missing, replaced, peaks, distances, *scores = map(
        np.concatenate, zip(*(part[0] for part in parts))
    )
    if infinite.any():
        rows = name_rows(samples.row_numbers(infinite))
        raise ValueError(f"X contains infinity in {rows}. Mark such cells as NaN, and they will be filled.")
    repairs = {row: patch for part in parts for row, patch in part[1].items()}
    return Inspection(missing, replaced, peaks, distances, scores[0], scores[1], scores[2], repairs, screen)


def _patches(rows: Array, marks: Array, values: Array) -> Patches:
    """From the new `values` of all marked cells, row after row."""
    parts = np.split(values, marks.sum(axis=1).cumsum()[:-1])
    return {
        row: Patch.of(marked, part) for row, marked, part in zip(rows.tolist(), marks, parts) if len(part)
    }


def _with_doubtful_fills(screen: Screen, found: Findings, maps: Array, scores: Array) -> Array:
    """Filling an image unlike the training ones is a guess, so it may not make a score more extreme."""
    usual = maps @ screen.centre
    fills = row_scores(found.images * found.marks, maps / screen.factor, screen.ignored)
    distance = found.distances[found.rows, 1:2] / (UNLIKE * screen.domain.usual[1])
    guess = fills * (1 - np.maximum(distance, 1) ** -2)
    rest = np.clip(usual, np.minimum(scores, scores - guess), np.maximum(scores, scores - guess)) - usual
    # What is left is uncertain by as much as the guess, and is shrunk as by James and Stein.
    return np.where(guess != 0, usual + rest**3 / np.maximum(rest**2 + guess**2, 1e-300), scores)


def leverage_weights(found: Inspection, covariate_ratio: Array, caps_images: bool = True) -> Array:
    """Mallows's weights, from X alone: no sample has more leverage than one at the edge of the domain."""
    ratio = np.maximum(found.scale_ratio**caps_images, covariate_ratio)
    return (np.maximum(1 - found.missing - found.replaced, 0.01) / ratio) ** 2 * (found.scale_ratio < ABSURD)


def usual_covariates(Z: Array) -> Array:
    """(2, covariates): the median and robust deviation, for which values at the median do not count."""
    middle = np.median(Z, axis=0)
    distances = np.abs(Z - middle).T
    return np.array(
        [middle, [MAD_TO_SD * np.median(row[row > 0]) if row.any() else np.inf for row in distances]]
    )


def covariate_ratio(Z: Array, usual: Array) -> Array:
    """How many times too far out each row's covariates lie. Many are skewed, so the cutoff is double."""
    return (np.abs(Z - usual[0]) / usual[1] / (2 * CUTOFF)).max(axis=1, initial=1)
