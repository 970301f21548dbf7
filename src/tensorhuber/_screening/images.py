"""A Gaussian model of undamaged images, which says what a cell should be given all the others.

Its axes are the products of each mode's principal axes, and each product has its own variance. That
covers smooth images, correlated bands, and spectra of a few compounds, at two small products a mode.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from tensorhuber._algebra import conjugate_gradients, row_dots
from tensorhuber._arrays import MAD_TO_SD, Array, DeviceArray, along, beside, host, like, space
from tensorhuber._structures.smoothness import Cosines
from tensorhuber._threads import in_parts

# A longer mode gets cosines for its axes.
LONGEST_LEARNED = 640
# As a share of the mean variance. It bounds the condition number, and so the cost of a fill.
LEAST_VARIANCE = 1e-4
# A fill has converged when it is this close, in squared deviations for each hole.
FILL_TOLERANCE = 0.005
MOST_STEPS = 100


@dataclass(frozen=True)
class ImageModel:
    """Of standardised, flattened images in float32. `axes` has each mode's rotation, or None for cosines.

    Images must lie where the model does.
    """

    shape: tuple[int, ...]
    axes: tuple[Array | None, ...]
    variances: Array

    @classmethod
    def learned(cls, images: Array, others: Array, shape: tuple[int, ...]) -> ImageModel:
        """The axes of `images`, with the variances that `others` have along them."""
        axes = tuple(
            _principal_axes(images.reshape(-1, *shape), mode) if size <= LONGEST_LEARNED else None
            for mode, size in enumerate(shape)
        )
        turned = cls(shape, axes, np.empty(0, np.float32))._turn(others)

        def medians(cells: slice) -> Array:
            sizes = np.abs(turned[:, cells]).T.copy()
            sizes.sort()
            return sizes[:, len(others) // 2].copy()

        # With medians, stripes in a minority of the images do not pass for normal.
        variances = (MAD_TO_SD * np.concatenate(in_parts(medians, *turned.T.shape))) ** 2
        variances += separable(variances, shape) * min(8 / len(others), 1)
        return cls(shape, axes, variances + np.float32(LEAST_VARIANCE * (variances.mean() or 1)))

    def on(self, template: DeviceArray) -> ImageModel:
        axes = tuple(None if matrix is None else beside(template, matrix) for matrix in self.axes)
        return replace(self, axes=axes, variances=beside(template, self.variances))

    def times(self, images: DeviceArray, power: float = -1) -> DeviceArray:
        """Multiply each image by a power of the covariance. Its inverse shows what is out of place."""
        turned = self._turn(images)
        turned *= self.variances**power
        return self._turn(turned, inverse=True)

    def filled(self, images: DeviceArray, holes: DeviceArray) -> DeviceArray:
        """`images` with the most likely values in `holes`."""
        images = space(images).where(holes, 0, images)
        return images + _Conditional(self, holes, -self.times(images)).solved()

    def imputation_variance(self, holes: DeviceArray, coef: Array) -> Array:
        """For each image, the variance of ⟨coef, image⟩ given all but its `holes`."""
        target, counts = holes * beside(holes, coef), np.maximum(host(holes.sum(axis=1)), 1)
        # A target of this size is solved to a small share of the answer.
        size = np.sqrt(row_dots(target, target) * float(self.variances.min()) / counts) / 3
        target = like(self.variances, target / like(target, np.where(size > 0, size, 1))[:, None])
        return row_dots(target, _Conditional(self, holes, target).solved()) * size**2

    def _turn(self, images: DeviceArray, inverse: bool = False) -> DeviceArray:
        matrices = [axes.T if inverse and axes is not None else axes for axes in self.axes]
        return self._cosines(along(matrices, images, self.shape), inverse)

    @cached_property
    def _cosines(self) -> Cosines:
        return Cosines(self.shape, [axes is None for axes in self.axes], self.variances)


class _Conditional:
    """The precision within the holes of each image, as a system for conjugate gradients."""

    def __init__(self, model: ImageModel, holes: DeviceArray, target: DeviceArray) -> None:
        xp, self._model, self._marks = space(target), model, like(target, holes)
        self._residual, self._result = target * self._marks, xp.zeros_like(target)
        counts, pairs = host(xp.stack([holes.sum(axis=1), (holes[:, 1:] & holes[:, :-1]).sum(axis=1)]))
        self._enough, self._is_live = FILL_TOLERANCE * counts, np.ones(len(holes), bool)
        # Scattered holes need no preconditioner. Wide ones gain from a root of the covariance.
        self._is_wide = 2 * pairs > counts

    def solved(self) -> DeviceArray:
        conjugate_gradients(self, MOST_STEPS)
        return self._result

    def descent(self) -> tuple[DeviceArray, DeviceArray]:
        return self._residual, self._times(self._residual, 0.5, self._is_wide & self._is_live)

    def curvature(self, directions: DeviceArray) -> Array:
        self._change = self._times(directions, -1, self._is_live)
        return row_dots(directions, self._change)

    def move(self, directions: DeviceArray, lengths: Array, gains: Array) -> Array:
        steps = like(directions, lengths)[:, None]
        self._result += steps * directions
        self._residual = self._residual - steps * self._change
        self._is_live &= gains > self._enough
        return ~self._is_live

    def _times(self, images: DeviceArray, power: float, chosen: Array) -> DeviceArray:
        """The `chosen` images times a power of the covariance, within their holes. The rest stay."""
        if chosen.all():
            return self._model.times(images, power) * self._marks
        if chosen.any():
            rows, images = beside(images, np.flatnonzero(chosen)), images + 0
            images[rows] = self._model.times(images[rows], power) * self._marks[rows]
        return images


def _principal_axes(tensors: Array, mode: int) -> Array:
    def gram(rows: slice) -> Array:
        fibres = np.moveaxis(tensors[rows], mode + 1, -1).reshape(-1, tensors.shape[mode + 1])
        fibres = fibres.astype(np.float64)
        return fibres.T @ fibres

    total = np.sum(in_parts(gram, len(tensors), tensors[0].size), axis=0)
    # Few fibres leave some axes without variance. A trace of roughness chooses those, or rounding would.
    steps = np.diff(np.eye(len(total)), axis=0)
    total -= 1e-10 * total.trace() * (steps.T @ steps)
    return np.linalg.eigh(total)[1].T.astype(np.float32, order="C")


def separable(values: Array, shape: tuple[int, ...]) -> Array:
    """The outer product that has the same mean in every slice as the non-negative `values`."""
    tensor, level = values.reshape(shape), values.mean(dtype=np.float64)
    if not level:
        return values
    means = [
        np.moveaxis(tensor, mode, 0).reshape(size, -1).mean(axis=1) / level for mode, size in enumerate(shape)
    ]
    return (level * reduce(np.multiply.outer, means).ravel()).astype(values.dtype)
