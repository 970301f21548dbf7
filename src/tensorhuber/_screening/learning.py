"""Learning a `Screen` from a draw of the training images, which may be damaged themselves."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from tensorhuber._algebra import row_squares
from tensorhuber._arrays import MAD_TO_SD, Array
from tensorhuber._data.blocks import add_up
from tensorhuber._data.passes import cell_means
from tensorhuber._data.samples import Samples
from tensorhuber._screening.domain import CUTOFF, N_PROBES, Domain
from tensorhuber._screening.images import LONGEST_LEARNED, ImageModel, separable
from tensorhuber._screening.screen import ABSURD, FALSE_ALARMS, FARTHEST, Screen
from tensorhuber._threads import in_parts

DRAWN_CELLS = 2**20
DRAWN_ROWS = 32, 1000
PRINCIPAL_ROWS = 200
MOST_ROUNDS = 3
# A width measured on n images is widened by this over n, about two of its standard errors at n = 60.
UNCERTAINTY = 16
# The width of the log of the peak of normal cells stays below this.
HEAVY = 0.15


def learn_screen(samples: Samples, outside: Array, ordered: tuple[bool, ...], detects: bool) -> Screen:
    """`outside` marks the cells that are not to be used."""
    # A cell that the draw misses must not be lost, so all samples say which cells are observed.
    means = cell_means(samples)
    ignored = outside | np.isnan(means)
    if ignored.all():
        raise ValueError("Every cell of X is NaN, infinite or outside the mask. Check how X was read.")
    count = min(len(samples), int(np.clip(DRAWN_CELLS // outside.size, *DRAWN_ROWS)))
    rows = np.sort(np.random.default_rng(0).choice(len(samples), count, replace=False))
    return samples.apply(lambda tensors: _learn(tensors, means, ignored, ordered, detects), rows)


def _learn(tensors: Array, means: Array, ignored: Array, ordered: tuple[bool, ...], detects: bool) -> Screen:
    shape, raw = tensors.shape[1:], tensors.reshape(len(tensors), -1)
    raw = raw.astype(np.float32 if raw.dtype == np.float32 else np.float64)
    raw[~np.isfinite(raw) | ignored] = np.nan
    centre, scale = _robust_cells(raw, np.where(ignored, 0, means))
    unit = separable(scale, shape)
    marginal = np.minimum(unit / scale, 1).astype(np.float32)
    images = np.empty(raw.shape, np.float32)

    def measured(rows: slice) -> Array:
        """Writes the z-scores. Returns each image's peak, its size, and its roughness along each mode."""
        with np.errstate(over="ignore"):
            images[rows] = ((raw[rows] - centre) * (marginal / unit)).clip(-FARTHEST, FARTHEST)
        part = np.nan_to_num(images[rows], copy=False)
        tensors = part.clip(-10, 10).reshape(-1, *shape)
        steps = tensors, *(np.diff(tensors, axis=mode + 1) for mode in np.flatnonzero(ordered))
        sizes = [np.sqrt(row_squares(step.reshape(len(part), -1))) for step in steps]
        return np.array([np.abs(part).max(axis=1), *sizes])

    # At first, leave out whatever could be damage. Later rounds know better.
    peaks, *sizes = np.hstack(in_parts(measured, *raw.shape))
    limit = min(_limit(peaks, ignored), ABSURD)
    usable = np.all([peaks <= limit, *(size <= _upper_end(size) for size in sizes)], axis=0)
    for row in np.flatnonzero(peaks > limit):
        images[row, np.abs(images[row]) > limit] = 0
    usable |= usable.mean() < 1 / 3
    was_repaired = np.zeros(len(raw), bool)
    for _ in range(MOST_ROUNDS):
        images = images[usable]
        images -= (shift := images.mean(axis=0))
        centre = centre + shift * unit / marginal
        screen = _fitted(images, shape, ordered, ignored, centre, unit, marginal)
        found = screen.inspect(raw)
        was, usable = usable, (screen.domain.outlyingness(found.distances) <= CUTOFF) & (found.missing < 1)
        is_repaired = found.missing + found.replaced > 0
        if not usable.any() or ((was != usable) | (is_repaired != was_repaired)).mean() < 0.05:
            break
        images, was_repaired = screen.standardised(raw), is_repaired
        images[found.rows] = found.images
    return replace(screen, detects=detects)


def _fitted(
    images: Array,
    shape: tuple[int, ...],
    ordered: tuple[bool, ...],
    ignored: Array,
    centre: Array,
    unit: Array,
    marginal: Array,
) -> Screen:
    """The screen for these centred z-scores of sound images."""
    # Axes fitted to few fibres flatter the images that they came from, so others measure the variances.
    is_scarce = len(images) > 3 and any(
        images.size < 8 * size**2 for size in shape if size <= LONGEST_LEARNED
    )
    seen, unseen = (slice(0, None, 2), slice(1, None, 2)) if is_scarce else (slice(None), slice(None))
    smooth, others = images / marginal, images[unseen]
    model = ImageModel.learned(smooth[seen], smooth[unseen], shape)
    sums = in_parts(lambda rows: np.abs(model.times(smooth[unseen][rows])).sum(axis=0), *others.shape)
    pulls = separable(add_up(sums) / len(others), shape)
    conditional = (
        np.sqrt(2 / np.pi) * ~ignored / np.where(pulls > pulls.mean() / FARTHEST + 1e-20, pulls, np.inf)
    ).astype(np.float32)
    domain = Domain.learned(
        images[:: -(-len(images) // PRINCIPAL_ROWS)],
        *probes(model, marginal, centre, marginal / unit * ~ignored),
        others,
    )
    screen = Screen(
        model, domain, ordered, ignored, centre, unit, marginal, conditional, np.zeros(3), images[:0], True
    )
    peaks = np.hstack(in_parts(lambda rows: screen.z_scores(others[rows]).max(axis=2), *others.shape))
    limits = (
        min(_limit(peaks[0], ignored), ABSURD),
        _limit(peaks[1], ignored),
        _normal_limit(len(others), ignored),
    )
    return replace(screen, limits=np.array(limits))


def probes(model: ImageModel, marginal: Array, centre: Array, factor: Array) -> tuple[Array, Array]:
    """Maps whose products with z-scores sketch the Mahalanobis distance, and those products for a blank."""
    noise = np.random.default_rng(0).standard_normal((N_PROBES, len(marginal)), np.float32)
    maps = model.times(noise / np.float32(np.sqrt(len(marginal))), -0.5) / marginal * (factor > 0)
    # They ignore a constant, so that a flat line reads as a blank.
    flat = factor / factor.max()
    maps = (maps - np.outer(maps @ flat, flat / (flat @ flat))).astype(np.float32)
    return maps, -maps @ (centre * factor)


def _robust_cells(raw: Array, means: Array) -> tuple[Array, Array]:
    """Each cell's median and robust deviation. One that the draw barely shows gets the typical deviation."""

    def measured(part: slice) -> Array:
        ordered = raw[:, part].T.copy()
        ordered.sort()
        counts, cells = (~np.isnan(raw[:, part])).sum(axis=0), np.arange(len(ordered))
        centre = np.where(counts, ordered[cells, (counts - 1) // 2], means[part])
        with np.errstate(over="ignore"):
            ordered -= centre[:, None].astype(raw.dtype)
        np.abs(ordered, out=ordered).sort()
        return np.array([centre, *np.nan_to_num([ordered[cells, counts // 2], ordered[cells, counts - 1]])])

    centre, middle, largest = np.hstack(in_parts(measured, *raw.T.shape), dtype=float)
    # A cell that is mostly one value, as in sparse or binary data, is judged by the most that it has shown.
    scale = np.where(middle > 0, MAD_TO_SD * middle, largest)
    typical = float(np.median(scale[scale > 0])) if scale.any() else 1.0
    return centre, np.where(middle > 0, scale, np.clip(scale, typical, 100 * typical))


def _limit(peaks: Array, ignored: Array) -> float:
    """The limit for a z-score: the upper end of the images' peaks, and at least that of normal cells."""
    return float(np.clip(_upper_end(peaks), _normal_limit(len(peaks), ignored), FARTHEST))


def _normal_limit(count: int, ignored: Array) -> float:
    return float(-ndtri(FALSE_ALARMS / 2 / (~ignored).sum()) * np.sqrt(1 + UNCERTAINTY / count))


def _upper_end(values: Array) -> float:
    """What a sound image passes at the rate `FALSE_ALARMS`, if the logs follow Gumbel's law.

    The law is fitted to the lower half, and then to all that it allows, so that damage does not move it.
    """
    logs, levels = np.sort(np.log(np.maximum(values, 1e-6))), np.array([0.12, 0.5, 0.88, 1 - FALSE_ALARMS])
    standard, count, before = -np.log(-np.log(levels)), len(logs) // 2 + 1, 0
    while count > before:
        quantiles = np.quantile(logs[:count], levels[:3])
        width = np.min(np.diff(quantiles) / np.diff(standard[:3])) * (1 + UNCERTAINTY / count)
        # Under heavy tails a true extreme is vast, and replacing one costs more, so it must be rarer.
        end = quantiles[1] + (standard[3] - standard[1]) * width * np.clip(width / HEAVY, 1, 2)
        before, count = count, int(logs.searchsorted(end, "right"))
    return float(np.exp(min(end, 80)))
