"""The frozen screen, after DetectDeviatingCells (Rousseeuw & Van den Bossche, 2018).

A cell deviates if its z-score is beyond a limit: its marginal one, or its conditional one given all other
cells. Conditional z-scores cost many reads of X, so only images that stand out in some way get them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from tensorhuber._algebra import row_squares
from tensorhuber._arrays import MAD_TO_SD, Array, DeviceArray, beside, empty, host, space
from tensorhuber._data.preparation import standardise
from tensorhuber._screening.domain import Domain
from tensorhuber._screening.images import ImageModel

# The share of ordinary images in which either kind of z-score should find a cell that deviates.
FALSE_ALARMS = 1e-3
# z-scores are cut off here, so that float32 can square them.
FARTHEST = 1e6
# Beyond this many deviations a value is no measurement, and would swamp sums in float32.
ABSURD = 1e3
MOST_ROUNDS = 6
# An image with more deviating cells than this is out of domain as a whole, and is not repaired.
MOST_REPLACED = 0.75
# A region of damage extends over neighbours with this z-score: DetectDeviatingCells' own cutoff.
RAISED = 2.576
# Of what a repair would remove, the share that training does not explain. It was at most 0.12 for overdoses
# and severe lesions, and at least 0.41 for clouds. Below the first limit the cells are kept, and below the
# second both readings count.
SIGNAL, DAMAGE = 0.3, 0.5


@dataclass(frozen=True)
class Findings:
    """For a block. Its `rows` have `marks` (missing or replaced), which are filled in `images` of z-scores.

    `others` are the readings that cannot be ruled out, and else equal `images`. `peaks` is (n, 2): the
    largest marginal and conditional z-score of an image that had any beyond their limits. What has a value
    for each cell stays on the device.
    """

    rows: Array
    marks: DeviceArray
    images: DeviceArray
    others: DeviceArray
    missing: Array
    replaced: Array
    infinite: Array
    peaks: Array
    distances: Array


@dataclass(frozen=True)
class Screen:
    """The `model` sees ``(X - centre) / unit``, where `unit` is smooth enough to keep images smooth.

    That times `marginal` is a cell's z-score, and the precision times it, times `conditional`, its
    conditional one. `limits` are those of these two, and of a wide region's z-scores. `signals` are maps
    of the fitted effect, in z-scores.
    """

    model: ImageModel
    domain: Domain
    ordered: tuple[bool, ...]
    ignored: Array
    centre: Array
    unit: Array
    marginal: Array
    conditional: Array
    limits: Array
    signals: Array
    detects: bool

    def on(self, template: DeviceArray) -> Screen:
        """The screen that inspects and fills where `template` is."""
        marginal, conditional = beside(template, self.marginal), beside(template, self.conditional)
        return replace(self, model=self.model.on(template), marginal=marginal, conditional=conditional)

    def lenient(self, peaks: Array) -> Screen:
        """The screen for which three times these peaks are no damage, unless they are absurd."""
        seen = 3 * peaks[peaks[:, 0] < ABSURD].max(axis=0, initial=0)
        return replace(self, limits=np.maximum(self.limits, seen[[0, 1, 0]]))

    def with_signals(self, patterns: Array, coefs: Array) -> Screen:
        """The screen that knows the leading maps of a fit: more of what they show is no damage."""
        leading = []
        for maps in (patterns, coefs * self.unit**2):
            maps = maps * self.factor
            maps /= np.maximum(np.abs(maps).max(axis=1, keepdims=True), 1e-300)
            leading.append(np.linalg.eigh(maps @ maps.T)[1][:, -3:].T @ maps)
        return replace(self, signals=np.vstack(leading).astype(np.float32))

    @cached_property
    def factor(self) -> Array:
        """What turns ``X - centre`` into z-scores."""
        return host(self.marginal) / self.unit

    def by_deviation(self, slopes: Array) -> Array:
        """Slopes by each cell, as the change for one robust deviation of it."""
        return slopes / np.where(self.factor > 0, self.factor, np.inf)

    def standardised(self, block: DeviceArray) -> DeviceArray:
        """The z-scores of a raw block, in float32. Holes stay NaN."""
        images = empty(self.marginal, *block.shape)
        standardise(
            block, self._single if block.dtype == space(block).float32 else self.centre, self.factor, images
        )
        if len(self._unused):
            images[:, self._unused] = 0
        return images

    def z_scores(self, images: DeviceArray) -> Array:
        """(2, n, cells): the sizes of the marginal and conditional z-scores.

        Those of an image that is large throughout are divided by its own scale, for no one cell is at fault.
        """
        conditional = self.model.times(images / self.marginal) * self.conditional
        sizes, live = host(abs(space(images).stack([images, conditional]))), np.flatnonzero(~self.ignored)
        few = np.sort(sizes[..., live[:: len(live) // 499 | 1]])
        return sizes / np.maximum(MAD_TO_SD * few[..., few.shape[2] // 2, None], 1)

    def inspect(self, block: DeviceArray) -> Findings:
        """Find and fill the damage in a raw block."""
        n, images = len(block), self.standardised(block)
        xp, infinite, peaks, counts = space(images), np.zeros(n, bool), np.zeros((n, 2)), np.zeros((2, n))
        with np.errstate(invalid="ignore", over="ignore"):
            squares = row_squares(images)
        rows = np.flatnonzero(~(squares < FARTHEST**2))
        if len(rows):
            raw, part = block[rows], images[rows].clip(-FARTHEST, FARTHEST)
            infinite[rows] = host((space(raw).isinf(raw) & beside(raw, ~self.ignored)).any(axis=1))
            images[rows] = part = self.filled(part, gaps := xp.isnan(part))
            squares[rows], counts[0, rows] = row_squares(part), host(gaps.sum(axis=1))
        distances = self.domain.distances(images, squares)
        is_suspect = np.zeros(n, bool)
        if self.detects:
            extremes = host(xp.maximum(xp.amax(images, axis=1), -xp.amin(images, axis=1)))
            is_suspect = (extremes > self.limits[0]) | self.domain.is_far(distances)

        chosen = np.union1d(rows, np.flatnonzero(is_suspect))
        images = images[chosen]
        marks, others = xp.zeros_like(images, dtype=xp.bool), xp.asarray(images, copy=True)
        if len(rows):
            marks[chosen.searchsorted(rows)] = gaps
        if len(places := np.flatnonzero(is_suspect[chosen])):
            found, part, others[places], peaks[is_suspect] = self._repair(images[places], host(marks[places]))
            marks[places], images[places] = beside(marks, found), part
            distances[is_suspect] = self.domain.distances(part, row_squares(part))
            counts[1, is_suspect] = found.sum(axis=1) - counts[0, is_suspect]
        missing, replaced = counts / (len(self.ignored) - len(self._unused))
        return Findings(chosen, marks, images, others, missing, replaced, infinite, peaks, distances)

    def filled(self, images: DeviceArray, holes: DeviceArray) -> DeviceArray:
        fills = self.model.filled(images / self.marginal, holes) * self.marginal
        return space(images).where(holes, fills, images)

    def _repair(self, images: DeviceArray, holes: Array) -> tuple[Array, DeviceArray, DeviceArray, Array]:
        """The marks, the reading to use and the other one, and the peaks."""
        xp, first, known = space(images), self.z_scores(images), beside(images, self._known)
        marks, repaired = self._deviating(images, holes, first)
        flagged = marks & ~holes
        # A repair that leaves an image out of domain has not found what is wrong with it.
        after = self.domain.distances(repaired, row_squares(repaired))
        is_foreign = self.domain.is_far(after) & (first[0].max(axis=1) < ABSURD)
        is_whole = is_foreign | (flagged.sum(axis=1) > MOST_REPLACED * (~self.ignored).sum())
        changes = xp.stack([images - repaired, images - images @ known.T @ known])
        removed, rest = row_squares(changes * beside(images, flagged))
        unexplained = rest / np.where(removed > 0, removed, np.inf)
        is_kept = (is_whole | (unexplained < SIGNAL))[:, None]
        is_doubtful = (~is_whole & (unexplained < DAMAGE))[:, None]
        chosen, others = xp.where(
            beside(images, np.array([is_kept, is_kept ^ is_doubtful])), images, repaired
        )
        peaks = first.max(axis=2).T * flagged.any(axis=1, keepdims=True)
        return np.where(is_kept, holes, marks), chosen, others, peaks

    def _deviating(self, images: DeviceArray, holes: Array, scores: Array) -> tuple[Array, DeviceArray]:
        """Mark, fill and look again, since one wild cell makes its neighbours seem wrong.

        Regions are traced on the host, for PyTorch cannot label connected cells.
        """
        marks, live = holes.copy(), np.arange(len(images))
        repaired = space(images).asarray(images, copy=True)
        for _ in range(MOST_ROUNDS):
            is_changed = np.zeros(len(live), bool)
            for place, (marginal, conditional) in enumerate(scores.swapaxes(0, 1)):
                seeds = ((marginal > self.limits[0]) | self._wide(marginal)) & ~marks[live[place]]
                if not seeds.any():
                    seeds = (conditional > max(self.limits[1], conditional.max() / 2)) & ~marks[live[place]]
                if seeds.any():
                    marks[live[place]] |= seeds | self._regions(marginal, seeds)
                    is_changed[place] = True
            if not len(live := live[is_changed]):
                break
            repaired[live] = part = self.filled(images[live], beside(images, marks[live]))
            scores = self.z_scores(part)
        return marks, repaired

    def _wide(self, levels: Array) -> Array | bool:
        """The wide regions beyond the limit of normal cells. Long tails excuse single cells, but no cloud."""
        if self.limits[2] >= self.limits[0] or np.count_nonzero(levels > self.limits[2]) <= self._least_width:
            return False
        labels = ndimage.label((levels > self.limits[2]).reshape(self.model.shape), self._touch)[0].ravel()
        return (np.bincount(labels) > self._least_width)[labels] & (labels > 0)

    @property
    def _least_width(self) -> int:
        return int(3 ** len(self.model.shape))

    @cached_property
    def _touch(self) -> Array:
        reach = ndimage.generate_binary_structure(len(self.ordered), 1)
        for mode in np.flatnonzero(np.logical_not(self.ordered)):
            reach.swapaxes(0, mode)[[0, 2]] = False
        return reach

    def _regions(self, levels: Array, seeds: Array) -> Array:
        """The raised regions that hold a seed. Wide ones get a margin, for a cloud has a soft edge."""
        shape, touch = self.model.shape, self._touch
        # Beside a bright cloud, cells that are only somewhat high are the image's own.
        raised = np.clip(levels.max() / 10, RAISED, self.limits[0])
        labels = ndimage.label((levels > raised).reshape(shape), touch)[0].ravel()
        chosen = np.bincount(labels, seeds) > 0
        chosen[0] = False
        wide = (chosen & (np.bincount(labels) > self._least_width))[labels]
        return (chosen[labels] | ndimage.binary_dilation(wide.reshape(shape), touch).ravel()) & ~self.ignored

    @cached_property
    def _known(self) -> Array:
        """An orthonormal basis of what training showed. It must leave most of a small image unexplained."""
        maps = np.vstack([self.signals[self.signals.any(axis=1)], self.domain.components[:5]])
        return np.linalg.qr(maps[: max(len(self.ignored) // 4, 1)].T)[0].T

    @cached_property
    def _unused(self) -> Array:
        return np.flatnonzero(self.ignored)

    @cached_property
    def _single(self) -> Array:
        return self.centre.astype(np.float32)
