"""Learning a `Screen` from a draw of the training images, which may be damaged themselves."""

from dataclasses import replace

import numpy as np

from tensorhuber._arrays import Array
from tensorhuber._data.samples import Samples
from tensorhuber._screening.images import ImageModel, separable
from tensorhuber._screening.screen import FARTHEST, SUSPECT, Screen
from tensorhuber._threads import spread

PILOT_CELLS = 2**20
PILOT_ROWS = 32, 2000
MOST_ROUNDS = 5
# No level or jump below these is damage, however light the tails are.
LEAST_LIMITS = np.array([6.0, 7.5])
LEAST_TOLERANCES = np.array([0.1, 0.2])


def learn_screen(samples: Samples, outside: Array, ordered: tuple[bool, ...], detects: bool) -> Screen:
    """`outside` marks the cells that are not to be used."""
    count = min(len(samples), int(np.clip(PILOT_CELLS // outside.size, *PILOT_ROWS)))
    rows = np.sort(np.random.default_rng(0).choice(len(samples), count, replace=False))
    return samples.apply(lambda tensors: _learn(tensors, outside, ordered, detects), rows)


def _learn(tensors: Array, outside: Array, ordered: tuple[bool, ...], detects: bool) -> Screen:
    shape, raw = tensors.shape[1:], tensors.reshape(len(tensors), -1)
    raw = raw.astype(np.float32 if raw.dtype == np.float32 else np.float64)
    raw[~np.isfinite(raw) | outside] = np.nan
    ignored = np.isnan(raw).all(axis=0)
    if ignored.all():
        raise ValueError("Every cell of X is NaN, infinite or outside the mask. Check how X was read.")
    centre, scale, reach = _robust_cells(raw)
    unit = separable(scale, shape)
    # A cell whose values shade into a long tail has that tail by nature, while damage stands apart.
    # A tail that most cells have is left to the limits.
    scale = np.maximum(scale, unit)
    usual_reach = max(np.quantile((reach / scale)[~ignored], 0.9), 3.2)
    level_scale = (unit / np.maximum(scale, reach / usual_reach) * ~ignored).astype(np.float32)
    blank = ImageModel(
        shape, tuple(np.eye(size, dtype=np.float32) if size < 2 else None for size in shape), level_scale
    )
    screen = Screen(
        blank,
        ordered,
        ignored,
        centre,
        unit,
        level_scale,
        level_scale,
        LEAST_LIMITS,
        np.zeros(2),
        np.ones(2),
        detects,
    )

    images = screen.standardised(raw, level_scale)
    holes = np.isnan(images)
    images[holes] = 0
    # At first, leave out whatever could be damage. Later rounds know better.
    levels = np.abs(images) * level_scale
    spreads = np.log(np.minimum(levels, 10).mean(axis=1) + 1e-6)
    usable = np.abs(spreads - np.median(spreads)) <= SUSPECT * _tolerance(spreads)
    limit = _limit(levels[usable].max(axis=1), levels[usable], LEAST_LIMITS[0])
    is_clear = levels.max(axis=1) <= limit
    usable &= is_clear if (usable & is_clear).mean() > 0.3 else True
    images[levels > limit] = 0
    smooth = usable & _are_smooth(images, holes, shape, ordered, usable)
    first = _refitted(screen, images, smooth)
    is_natural = _jumps_recur(
        first, first.standardised(raw[is_clear & ~holes[:, ~ignored].any(axis=1)], level_scale)
    )
    peaked = np.zeros(len(images), bool)
    if is_natural:
        # Where the instrument has such peaks, high values that keep to one place are more of them.
        whole = np.nan_to_num(screen.standardised(raw, level_scale))
        look = first.look(whole)
        marks = look.levels > first.limits[0] * look.gains[:, :1]
        peaked = marks.any(axis=1) & _recur(marks, ignored)
        screen = replace(screen, level_scale=level_scale / (look.levels[peaked] / 2).max(axis=0, initial=1))
        images[peaked] = whole[peaked]
    was = usable if is_natural else smooth, np.zeros(len(images), bool)
    for attempt in range(MOST_ROUNDS):
        screen = _refitted(screen, images, usable | peaked, is_natural) if attempt or is_natural else first
        parts = spread(screen.inspect, np.array_split(raw, min(len(raw), 2 * -(-raw.size // 2**21))))
        damage, sizes = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("corrupt", "sizes")
        )
        screen = replace(
            screen, usual=np.median(sizes, axis=0), tolerance=_tolerance(sizes, LEAST_TOLERANCES)
        )
        usable = (screen.outlyingness(sizes) <= SUSPECT) & ~holes.all(axis=1)
        changes = (usable & ~was[0]).mean() / 5 + (~usable & was[0]).mean() + ((damage > 0) != was[1]).mean()
        if not usable.any() or (changes <= 0.03 and (attempt >= 3 or holes[:, ~ignored].mean() < 0.002)):
            break
        was, images, start = (usable, damage > 0), screen.standardised(raw, level_scale), 0
        for part in parts:
            images[start + part.rows], start = part.images, start + len(part.sizes)
    return screen


def _refitted(screen: Screen, images: Array, usable: Array, is_natural: bool = False) -> Screen:
    """The screen with its centre, model and limits from the `usable` ones of these filled images."""
    shape, shift = screen.model.shape, images[usable].mean(axis=0)
    images = images[usable] - shift
    model = ImageModel.learned(images, shape)
    pulls = separable(np.abs(model.pull(images)).mean(axis=0), shape)
    jump_scale = (0.8 * ~screen.ignored / np.where(pulls > 0, pulls, np.inf)).astype(np.float32)
    screen = replace(screen, model=model, centre=screen.centre + shift * screen.unit, jump_scale=jump_scale)
    look = screen.look(images)
    limits = [
        _limit(look.peaks[:, k], values, LEAST_LIMITS[k])
        for k, values in enumerate((look.levels, look.jumps))
    ]
    limits[1] = max(limits[1], 3 * look.peaks[:, 1].max() * is_natural)
    return replace(screen, limits=np.array(limits))


def _jumps_recur(screen: Screen, images: Array) -> bool:
    """Whether images jump in the same cells, as at a scatter peak, which is no damage."""
    if len(images) < 4:
        return False
    look = screen.look(images)
    marks = (look.jumps > screen.limits[1] * look.gains[:, 1:])[look.peaks[:, 1] > screen.limits[1]]
    return len(marks) > 2 and _recur(marks, screen.ignored)


def _recur(marks: Array, ignored: Array) -> bool:
    """Whether far more pairs of images mark one cell than chance would give."""
    counts, sizes = marks.sum(axis=0), marks.sum(axis=1)
    pairs, by_chance = counts @ (counts - 1), (sizes.sum() ** 2 - sizes @ sizes) / (~ignored).sum()
    return bool(pairs > 5 * by_chance + 5)


def _are_smooth(
    images: Array, holes: Array, shape: tuple[int, ...], ordered: tuple[bool, ...], usable: Array
) -> Array:
    """A model learned from striped images takes stripes for normal. Neighbouring cells reveal them."""
    tensors, smooth = np.where(holes, np.nan, images).reshape(-1, *shape), np.ones(len(images), bool)
    for mode in np.flatnonzero(np.array(ordered) & (np.array(shape) > 1)):
        steps = np.diff(tensors, axis=mode + 1).reshape(len(images), -1) ** 2
        roughness = np.log(np.nansum(steps, axis=1) / np.maximum((~np.isnan(steps)).sum(axis=1), 1) + 1e-12)
        low, middle = np.quantile(roughness[usable], [0.15, 0.5])
        smooth &= roughness <= middle + 3 * (middle - low)
    return smooth if (smooth & usable).any() else usable


def _robust_cells(raw: Array) -> tuple[Array, Array, Array]:
    """Each cell's median, its robust deviation, and how far its values reach before the first gap."""
    counts, cells = (~np.isnan(raw)).sum(axis=0), np.arange(raw.shape[1])
    ordered = raw.T.copy()
    ordered.sort()
    centre = np.nan_to_num(ordered[cells, (counts - 1) // 2])
    with np.errstate(over="ignore"):
        ordered = np.abs(ordered - centre[:, None], out=ordered)
        ordered.sort()
        middle, largest = (
            np.nan_to_num(ordered[cells, place]).astype(np.float64) for place in (counts // 2, counts - 1)
        )
        upper = ordered[:, len(raw) // 2 - 1 :]
        goes_on = upper[:, 1:] <= np.maximum(1.4 * upper[:, :-1], 5 * middle[:, None])
    reach = np.nan_to_num(upper[cells, np.logical_and.accumulate(goes_on, axis=1).sum(axis=1)])
    # A cell that is mostly one value, as in sparse or binary data, is judged by the most that it has shown.
    scale = np.where(middle > 0, 1.4826 * middle, largest)
    typical = float(np.median(scale[scale > 0])) if scale.any() else 1.0
    return (
        centre.astype(np.float64),
        np.where(middle > 0, scale, np.clip(scale, typical, 100 * typical)),
        reach,
    )


def _limit(peaks: Array, values: Array, least: float) -> float:
    """A limit that about one undamaged image in a thousand passes, whatever the tails of X.

    The log of an image's peak follows Gumbel's law, which is fitted to the lower half so that damage
    does not move it. Damage in every image shows only as a gap in the pooled values.
    """
    logs, limit = np.log(np.maximum(peaks, 0.1)), np.inf
    for _ in range(2):
        low, middle = np.quantile(logs[logs <= limit], [0.12, 0.48])
        width = (middle - low) / 1.06
        # Under heavy tails a true extreme is vast, and replacing one costs more, so it must be rarer.
        limit = middle + (6 + 100 / len(logs)) * width * np.clip(width / 0.15, 1, 2)
    high = np.sort(values[values > 3])
    gaps = np.flatnonzero(high[1:-10] > 1.6 * high[:-11])
    if len(gaps) and len(high) - gaps[0] < 0.05 * values.size:
        limit = min(limit, np.log(1.4 * high[gaps[0]]))
    return float(np.clip(np.exp(min(limit, 20)), least, FARTHEST / 100))


def _tolerance(sizes: Array, least: Array | float = 0.1) -> Array:
    return np.maximum(1.4826 * np.median(np.abs(sizes - np.median(sizes, axis=0)), axis=0), least)
