"""Gaussian priors on B under which neighbouring cells are alike. They are diagonal in the cosine basis."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.fft import dct, dctn, idctn

from tensorhuber._arrays import Array, along, host, like

# Up to this length a matrix product beats the fast transform.
LONGEST_MATRIX = 256


class Cosines:
    """The orthonormal cosine transform of (m, cells) along the `chosen` modes."""

    def __init__(self, shape: tuple[int, ...], chosen: list[bool], template: Array) -> None:
        self._shape = shape
        short = [is_chosen and 1 < size <= LONGEST_MATRIX for is_chosen, size in zip(chosen, shape)]
        self._long = [d + 1 for d, size in enumerate(shape) if chosen[d] and size > LONGEST_MATRIX]
        matrices = [
            dct(np.eye(size), axis=0, norm="ortho") if use else None for use, size in zip(short, shape)
        ]
        self._forward = [None if matrix is None else like(template, matrix) for matrix in matrices]
        self._backward = [None if matrix is None else like(template, matrix.T.copy()) for matrix in matrices]

    def __call__(self, flat: Array, inverse: bool = False) -> Array:
        flat = along(self._backward if inverse else self._forward, flat, self._shape)
        if not self._long:
            return flat
        tensors = host(flat).reshape(-1, *self._shape)
        return like(
            flat, (idctn if inverse else dctn)(tensors, axes=self._long, norm="ortho").reshape(flat.shape)
        )


@dataclass(frozen=True)
class Prior:
    """B = `gains` × the inverse transform of independent coefficients, whose variances are `spectrum`."""

    cosines: Cosines
    spectrum: Array
    gains: Array | None = None

    @classmethod
    def smooth(
        cls, shape: tuple[int, ...], widths: tuple[float, ...], gains: Array | None, template: Array
    ) -> "Prior":
        """Cells are correlated over about `widths` cells along each mode. Zero is no smoothing."""
        spectra = [(1 + width**2 * _frequencies(size) / 3) ** -3 for size, width in zip(shape, widths)]
        spectrum = np.maximum(reduce(np.multiply.outer, spectra).ravel(), 1e-12)
        cosines = Cosines(shape, [width > 0 for width in widths], template)
        return cls(cosines, like(template, spectrum), None if gains is None else like(template, gains))

    @classmethod
    def differences(cls, shape: tuple[int, ...], ordered: tuple[bool, ...], template: Array) -> "Prior":
        """The precision is ‖B‖² plus the squared differences between neighbours."""
        spectra = [_frequencies(size) * is_ordered for size, is_ordered in zip(shape, ordered)]
        return cls(
            Cosines(shape, list(ordered), template),
            like(template, 1 / (1 + reduce(np.add.outer, spectra).ravel())),
        )

    def analyse(self, by_cell: Array) -> Array:
        """Derivatives by cells, as derivatives by the independent coefficients."""
        return self.cosines(by_cell if self.gains is None else by_cell * self.gains)

    def synthesise(self, coefficients: Array) -> Array:
        cells = self.cosines(coefficients, inverse=True)
        return cells if self.gains is None else cells * self.gains

    def covariance(self, by_cell: Array) -> Array:
        """Multiply each row by B's covariance."""
        return self.synthesise(self.analyse(by_cell) * self.spectrum)


def _frequencies(size: int) -> Array:
    """The eigenvalues of the sum of squared differences."""
    return 2 - 2 * np.cos(np.pi * np.arange(size) / size)
