"""The frozen screen: it finds and fills damaged cells, and measures how unusual each image is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tensorhuber._arrays import Array, host, like, space
from tensorhuber._screening.images import ImageModel

# Standardised values are cut off here, so that float32 can square them.
FARTHEST = 1e6
MOST_ROUNDS = 6
# An image with more corrupt cells than this is unusual as a whole, and is not repaired.
MOST_CORRUPT = 0.4
SUSPECT = 5.0


@dataclass(frozen=True)
class Look:
    """A block's `levels` (distance from the cell's centre) and `jumps` (from what the other cells suggest).

    `peaks` is (n, 2): the largest of each, over the image's own typical value where that is raised.
    `sizes` is (n, 2): the log of the image's spread, and of its roughness.
    """

    levels: Array
    jumps: Array
    gains: Array
    peaks: Array
    sizes: Array


@dataclass(frozen=True)
class Findings:
    """For a block: `rows` have `marks` (missing or corrupt) and standardised `images` with those filled."""

    rows: Array
    marks: Array
    images: Array
    missing: Array
    corrupt: Array
    infinite: Array
    peaks: Array
    sizes: Array


@dataclass(frozen=True)
class Screen:
    """Images are standardised as ``(X - centre) / unit``.

    `level_scale` and `jump_scale` turn levels and jumps into deviations, and are zero in `ignored` cells.
    A cell is corrupt beyond `limits`. `usual` and `tolerance` are the centre and spread of `Look.sizes`.
    """

    model: ImageModel
    ordered: tuple[bool, ...]
    ignored: Array
    centre: Array
    unit: Array
    level_scale: Array
    jump_scale: Array
    limits: Array
    usual: Array
    tolerance: Array
    detects: bool = True

    def lenient(self, peaks: Array) -> "Screen":
        """A screen for which these peaks, and three times them, are no damage."""
        return replace(self, limits=np.maximum(self.limits, 3 * peaks.max(axis=0)))

    def outlyingness(self, sizes: Array) -> Array:
        """How far an image's spread or roughness lies from the usual, in robust deviations."""
        return np.linalg.norm((sizes - self.usual) / self.tolerance, axis=1)

    def loudness(self, sizes: Array) -> Array:
        """An image's spread or roughness, as a multiple of the usual."""
        return np.exp((sizes - self.usual).max(axis=1))

    def standardised(self, block: Array, template: Array) -> Array:
        """In float32, where `template` is. Holes stay NaN, and infinities become `FARTHEST`."""
        xp = space(template)
        exact = xp.empty(
            0, dtype=xp.float32 if block.dtype == space(block).float32 else xp.float64, device=template.device
        )
        with np.errstate(over="ignore", invalid="ignore"):
            images = like(exact, block) - like(exact, self.centre)
            images /= like(exact, self.unit)
            images = like(template, images)
            xp.clip(images, -FARTHEST, FARTHEST, out=images)
        if self.ignored.any():
            images[:, np.flatnonzero(self.ignored)] = 0
        return images

    def look(self, images: Array) -> Look:
        xp, pull = space(images), self.model.pull(images)
        levels, jumps = abs(images), abs(pull)
        levels *= like(images, self.level_scale)
        jumps *= like(images, self.jump_scale)
        live = np.flatnonzero(~self.ignored)
        few = live[:: len(live) // 499 | 1]
        gains = np.column_stack(
            [np.sort(host(values[:, few]))[:, len(few) // 2] for values in (levels, jumps)]
        )
        gains = np.maximum(gains / 0.6745, 1)
        peaks = np.column_stack([host(xp.amax(values, axis=1)) for values in (levels, jumps)]) / gains
        squares = np.column_stack(
            [host(xp.einsum("ij,ij->i", *pair)) for pair in ((images, images), (images, pull))]
        )
        return Look(
            levels, jumps, gains, peaks, np.log(np.maximum(squares / len(live), 1e-8)).astype(np.float64) / 2
        )

    def inspect(self, block: Array, template: Array = None, measures: bool = True) -> Findings:
        """Find and fill a block's damage. Without `measures`, a screen that does not detect only fills."""
        template = np.empty(0, np.float32) if template is None else template
        xp, n, images = space(template), len(block), self.standardised(block, template)
        peaks, sizes = np.zeros((n, 2)), np.tile(self.usual, (n, 1))
        squares = host(xp.einsum("ij,ij->i", images, images))
        has_holes = np.isnan(squares)
        if self.detects or measures:
            whole = np.flatnonzero(~has_holes)
            if len(whole):
                look = self.look(images if len(whole) == n else images[whole])
                peaks[whole], sizes[whole] = look.peaks, look.sizes
        infinite = np.zeros(n, bool)
        far = np.flatnonzero(~(squares < FARTHEST**2 / 2))
        infinite[far] = (np.isinf(host(block[far])) & ~self.ignored).any(axis=1)

        rows = np.flatnonzero(has_holes | (self.detects & (peaks > self.limits).any(axis=1)))
        images = host(images[rows])
        holes = marks = np.isnan(images)
        if len(rows):
            marks, images, peaks[rows], sizes[rows] = self._repair(images, holes)
        missing, corrupt = np.zeros(n), np.zeros(n)
        missing[rows], corrupt[rows] = (
            cells.sum(axis=1) / (~self.ignored).sum() for cells in (holes, marks & ~holes)
        )
        return Findings(rows, marks, images, missing, corrupt, infinite, peaks, sizes)

    def _repair(self, images: Array, holes: Array) -> tuple[Array, Array, Array, Array]:
        """Mark, fill and look again, since one wild cell makes its neighbours seem wrong."""
        marks, result, live = holes.copy(), np.where(holes, np.float32(0), images), np.arange(len(images))
        limits, known = self.limits if self.detects else np.full(2, np.inf), result.copy()
        first = self.look(known)
        # Levels can be judged before any hole is filled from a cell that is corrupt.
        for row in np.flatnonzero(first.peaks[:, 0] > limits[0]):
            levels = first.levels[row] / first.gains[row, 0]
            marks[row] |= self._regions(levels, levels > limits[0])
        peaks, sizes = first.peaks.astype(np.float64), first.sizes
        for attempt in range(MOST_ROUNDS + 1):
            result[live] = self.model.filled(known[live], marks[live])
            look = self.look(result[live])
            sizes[live] = look.sizes
            if not attempt:
                peaks[:, 1] = np.where(holes.any(axis=1), look.peaks[:, 1], peaks[:, 1])
            alarmed = np.flatnonzero((look.peaks[:, 1] > limits[1]) & (attempt < MOST_ROUNDS))
            for place in alarmed:
                jumps = look.jumps[place] / look.gains[place, 1]
                seeds = jumps > max(limits[1], 0.45 * jumps.max())
                marks[live[place]] |= seeds | self._regions(look.levels[place] / look.gains[place, 0], seeds)
            if not len(live := live[alarmed]):
                break
        # The margins of a cloud are marked too, and on a small image they are a large share.
        corrupt = marks & ~holes
        count = np.maximum((corrupt & (first.levels > 2.5)).sum(axis=1), corrupt.sum(axis=1) / 2)
        hopeless = np.flatnonzero(count > max(MOST_CORRUPT * (~self.ignored).sum(), 1))
        if len(hopeless):
            marks[hopeless], result[hopeless] = (
                holes[hopeless],
                self.model.filled(known[hopeless], holes[hopeless]),
            )
            sizes[hopeless] = self.look(result[hopeless]).sizes
        return marks, result, peaks, sizes

    def _regions(self, levels: Array, seeds: Array) -> Array:
        """The raised regions that hold a seed. Wide ones get a margin, for a cloud has a soft edge."""
        shape = self.model.shape
        reach = ndimage.generate_binary_structure(len(shape), 1)[
            tuple(slice(None) if o else slice(1, 2) for o in self.ordered)
        ]
        touch = np.pad(reach, [(0, 0) if is_ordered else (1, 1) for is_ordered in self.ordered])
        # Beside a bright cloud, cells that are only somewhat high are the image's own.
        raised = max(2.5, np.clip(0.1 * levels.max(), 0.35 * self.limits[0], self.limits[0]))
        labels = ndimage.label((levels > raised).reshape(shape), touch)[0].ravel()
        chosen = np.bincount(labels, seeds) > 0
        chosen[0] = False
        wide = (chosen & (np.bincount(labels) > 3 ** len(shape)))[labels]
        return (chosen[labels] | ndimage.binary_dilation(wide.reshape(shape), touch).ravel()) & ~self.ignored
