"""Gaussian priors on B under which neighbouring cells are alike. They are diagonal in the cosine basis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from math import ceil, prod

import numpy as np
from scipy.fft import dct, dctn, idctn

from tensorhuber._arrays import Array, DeviceArray, along, each_like, host, is_tensor, like

# Up to this length a matrix product beats the fast transform.
LONGEST_MATRIX = 256
# A smooth prior on far more cells keeps about this many of the lowest waves, which is still many for each
# sample.
MOST_WAVES = 2**16


class Cosines:
    """The cosine transform of (..., cells) along the `chosen` modes, to the `kept` lowest waves."""

    def __init__(
        self,
        shape: tuple[int, ...],
        chosen: list[bool],
        template: DeviceArray,
        kept: tuple[int, ...] | None = None,
    ) -> None:
        self._shape, self.kept, self.is_identity = shape, kept or shape, not any(chosen)
        self._chosen, self._template = chosen, template
        # A device has no fast transform, and multiplies quickly.
        longest = LONGEST_MATRIX * (16 if is_tensor(template) else 1)
        self._long = [d + 1 for d, size in enumerate(shape) if chosen[d] and size > longest]
        modes = [d for d, size in enumerate(shape) if chosen[d] and 1 < size <= longest]
        matrices = [_matrix(shape[d])[: self.kept[d]] for d in modes]
        placed = each_like(template, matrices + [matrix.T.copy() for matrix in matrices])
        self._forward, self._backward = (
            [dict(zip(modes, half)).get(d) for d in range(len(shape))]
            for half in (placed, placed[len(modes) :])
        )

    def __call__(self, rows: DeviceArray, inverse: bool = False) -> DeviceArray:
        matrices, shape = (self._backward, self.kept) if inverse else (self._forward, self._shape)
        flat = along(matrices, rows.reshape(-1, rows.shape[-1]), shape)
        if self._long:
            tensors = host(flat).reshape(-1, *self._shape)
            flat = like(flat, (idctn if inverse else dctn)(tensors, axes=self._long, norm="ortho"))
        return flat.reshape(*rows.shape[:-1], -1)

    @cached_property
    def coarse(self) -> Cosines:
        """The transform on the coarsest grid that holds the kept waves."""
        return self if self.kept == self._shape else Cosines(self.kept, self._chosen, self._template)


@lru_cache(maxsize=8)
def _matrix(size: int) -> Array:
    return dct(np.eye(size), axis=0, norm="ortho")


@dataclass(frozen=True)
class Smoothness:
    """The settings of a prior.

    Along each mode, cells are correlated over about its entry in `widths`, where zero is no smoothing. A
    prior on the `derivative` of X along `mode` favours high frequencies, as a Savitzky-Golay derivative does.
    """

    widths: tuple[float, ...]
    derivative: int = 0
    mode: int = 0
    standardised: bool = False

    def __str__(self) -> str:
        widths = ", ".join(f"{width:.3g}" for width in self.widths)
        derivative = f", derivative {self.derivative} along mode {self.mode}" * bool(self.derivative)
        return f"widths ({widths}){derivative}" + ", cells standardised" * self.standardised


@dataclass(frozen=True)
class Prior:
    """B = `gains` × the inverse transform of independent coefficients, whose variances are `spectrum`."""

    cosines: Cosines
    spectrum: DeviceArray
    gains: DeviceArray = None

    @classmethod
    def smooth(
        cls, shape: tuple[int, ...], settings: Smoothness, power: Array, template: DeviceArray
    ) -> Prior:
        """A Matérn spectrum along each mode. `power` is each cell's variance."""
        orders = [settings.derivative * (mode == settings.mode) for mode in range(len(shape))]
        kept = shape
        if prod(shape) > 2 * MOST_WAVES and all(settings.widths) and max(shape) <= LONGEST_MATRIX:
            kept = tuple(ceil(size * (MOST_WAVES / prod(shape)) ** (1 / len(shape))) for size in shape)
        spectra = [
            (_frequencies(size) ** order * (1 + width**2 * _frequencies(size) / 3) ** -(3 + order))[:count]
            for size, width, order, count in zip(shape, settings.widths, orders, kept)
        ]
        spectrum = reduce(np.multiply.outer, spectra).ravel()
        spectrum = np.maximum(spectrum / spectrum.max(), 1e-12)
        cosines = Cosines(
            shape, [bool(width or order) for width, order in zip(settings.widths, orders)], template, kept
        )
        gains = None
        if settings.standardised and power.any():
            gains = like(template, (power + 1e-3 * np.median(power[power > 0])) ** -0.5 * (power > 0))
        return cls(cosines, like(template, spectrum), gains)

    @classmethod
    def differences(cls, shape: tuple[int, ...], ordered: tuple[bool, ...], template: DeviceArray) -> Prior:
        """The precision is ‖B‖² plus the squared differences between neighbours."""
        spectra = [_frequencies(size) * is_ordered for size, is_ordered in zip(shape, ordered)]
        return cls(
            Cosines(shape, list(ordered), template),
            like(template, 1 / (1 + reduce(np.add.outer, spectra).ravel())),
        )

    def analyse(self, by_cell: DeviceArray) -> DeviceArray:
        """Derivatives by cells, as derivatives by the independent coefficients."""
        return self.cosines(by_cell if self.gains is None else by_cell * self.gains)

    def synthesise(self, coefficients: DeviceArray) -> DeviceArray:
        cells = self.cosines(coefficients, inverse=True)
        return cells if self.gains is None else cells * self.gains

    def covariance(self, by_cell: DeviceArray) -> DeviceArray:
        """Multiply each row by B's covariance."""
        return self.synthesise(self.analyse(by_cell) * self.spectrum)

    @property
    def features(self) -> Callable[[DeviceArray], DeviceArray] | None:
        """The map of X after which this prior is plain ridge, or None if it is that already."""
        root = self.spectrum**0.5
        if self.gains is None and self.cosines.is_identity:
            return None
        return lambda rows: self.analyse(rows) * root


def _frequencies(size: int) -> Array:
    """The eigenvalues of the sum of squared differences."""
    return 2 - 2 * np.cos(np.pi * np.arange(size) / size)
