"""A Gaussian model of undamaged images, which says what a cell should be given all the others.

Its axes are the products of each mode's principal axes, and each product has its own variance. That
covers smooth images, correlated bands, and spectra of a few compounds, at two small products a mode.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tensorhuber._arrays import Array, along, like
from tensorhuber._structures.smoothness import Cosines

# A longer mode gets cosines for its axes.
LONGEST_LEARNED = 640
LEAST_VARIANCE = 1e-4


@dataclass(frozen=True)
class ImageModel:
    """Of standardised, flattened images. `axes` has each mode's rotation, or None for cosines."""

    shape: tuple[int, ...]
    axes: tuple[Array | None, ...]
    variances: Array

    @classmethod
    def learned(cls, images: Array, shape: tuple[int, ...]) -> "ImageModel":
        # Axes fitted to few fibres flatter the images that they came from, so others measure the variances.
        is_scarce = len(images) > 3 and any(
            images.size < 8 * size**2 for size in shape if size <= LONGEST_LEARNED
        )
        first, second = (images[::2], images[1::2]) if is_scarce else (images, images)
        axes = []
        for mode, size in enumerate(shape):
            fibres = np.moveaxis(first.reshape(-1, *shape), mode + 1, -1).reshape(-1, size)
            learns = size <= LONGEST_LEARNED
            axes.append(
                np.linalg.eigh((fibres.T @ fibres).astype(np.float64))[1].T.astype(np.float32, order="C")
                if learns
                else None
            )
        variances = (cls(shape, tuple(axes), np.empty(0))._turn(second) ** 2).mean(axis=0)
        variances = (
            np.maximum(variances, separable(variances, shape) * min(8 / len(second), 0.5))
            if len(second) < 16
            else variances
        )
        return cls(shape, tuple(axes), variances + np.float32(LEAST_VARIANCE * (variances.mean() or 1)))

    def pull(self, images: Array, power: float = -1) -> Array:
        """Multiply each image by a power of the covariance. Its inverse shows what is out of place."""
        return self._turn(self._turn(images) * like(images, self.variances**power), inverse=True)

    def filled(self, images: Array, holes: Array) -> Array:
        """`images` with the most likely values in `holes`."""
        images = np.where(holes, np.float32(0), images)
        return images + self._solve(holes, -self.pull(images))

    def variance(self, coef: Array) -> float:
        """That of ⟨coef, image⟩, or infinity for a zero `coef`."""
        return float(self._turn(coef[None])[0] ** 2 @ self.variances) or np.inf

    def doubt(self, holes: Array, coef: Array) -> Array:
        """For each image, the variance of ⟨coef, image⟩ that filling its holes leaves."""
        size = np.sqrt(
            (holes * coef**2 * self.variances.mean()).sum(axis=1, keepdims=True)
            / np.maximum(holes.sum(axis=1, keepdims=True), 1)
        )
        target = (holes * coef / np.where(size > 0, size, 1)).astype(np.float32)
        return np.vecdot(target, self._solve(holes, 10 * target)) / 10 * size[:, 0] ** 2

    def _solve(self, holes: Array, target: Array) -> Array:
        """Conjugate gradients on the precision within `holes`. Each image stops on its own."""
        result, live = np.zeros_like(target), np.flatnonzero(holes.any(axis=1))
        marks = holes[live].astype(np.float32)
        residual, enough = target[live] * marks, 1e-3 * marks.sum(axis=1)
        direction, before = np.zeros_like(residual), np.ones(len(live), np.float32)
        for _ in range(int(np.clip(2**23 // holes.shape[1], 12, 100)) if len(live) else 0):
            # The covariance suits wide holes and the identity scattered ones. Its square root serves both.
            scaled = self.pull(residual, 0.5) * marks
            size = np.vecdot(scaled, residual)
            if not (going := size > enough).all():
                live, marks, residual, enough, direction, before, scaled, size = (
                    values[going]
                    for values in (live, marks, residual, enough, direction, before, scaled, size)
                )
                if not len(live):
                    break
            direction, before = scaled + (size / before)[:, None] * direction, size
            change = self.pull(direction) * marks
            length = (size / np.vecdot(direction, change))[:, None]
            result[live] += length * direction
            residual -= length * change
        return result

    def _turn(self, images: Array, inverse: bool = False) -> Array:
        matrices = [None if axes is None else like(images, axes.T if inverse else axes) for axes in self.axes]
        return self._cosines(along(matrices, images, self.shape), inverse)

    @cached_property
    def _cosines(self) -> Cosines:
        return Cosines(self.shape, [axes is None for axes in self.axes], self.variances)


def separable(values: Array, shape: tuple[int, ...]) -> Array:
    """The outer product that has the same mean in every slice as the non-negative `values`."""
    tensor, level = values.reshape(shape), values.mean(dtype=np.float64)
    if not level:
        return values
    means = [
        np.moveaxis(tensor, mode, 0).reshape(size, -1).mean(axis=1) / level for mode, size in enumerate(shape)
    ]
    return (level * reduce(np.multiply.outer, means).ravel()).astype(values.dtype)
