"""Scatter correction and derivatives along the spectral mode, each from one sample and a frozen reference."""

from dataclasses import dataclass

import numpy as np

from tensorhuber._arrays import Array

STEPS = "snv", "msc", "d1", "d2"
# Of the Savitzky-Golay filter: a parabola through a quarter of the spectrum, within these many cells.
NARROWEST, WIDEST = 5, 15


@dataclass(frozen=True)
class Preprocessing:
    """`reference` is the usual training sample, with NaN in the cells that are not used."""

    steps: tuple[str, ...]
    mode: int
    reference: Array

    def __call__(self, samples: Array) -> Array:
        """Holes stay holes. Meanwhile they follow the reference, so that a gap does not shift the rest."""
        raw = np.moveaxis(samples, self.mode + 1, -1)
        reference = np.moveaxis(self.reference, self.mode, -1)
        is_used = np.isfinite(reference)
        is_known = np.isfinite(raw) & is_used
        values, reference = np.where(is_known, raw, 0).astype(float), _interpolated(reference, is_used)
        if not is_known.all():
            level, gain = _line(values, reference, is_known)
            values = _interpolated(values - (expected := level + gain * reference), is_known) + expected
        for step in self.steps:
            values, reference = (_step(step, part, reference, is_used) for part in (values, reference))
        values = np.where(is_known, values, np.where(np.isinf(raw), raw, np.nan))
        return np.moveaxis(values, -1, self.mode + 1).astype(np.result_type(samples, np.float32), order="C")


def _step(step: str, values: Array, reference: Array, is_used: Array) -> Array:
    if step == "msc":
        level, gain = _line(values, reference, is_used)
        return (values - level) / np.where(gain != 0, gain, 1)
    if step == "snv":
        centred = values - _mean(values, is_used)
        count = is_used.sum(axis=-1, keepdims=True)
        deviation = np.sqrt(_mean(centred**2, is_used) * count / np.maximum(count - 1, 1))
        return centred / np.where(
            deviation > 1e-12 * np.abs(values).max(axis=-1, keepdims=True), deviation, np.inf
        )
    from scipy.signal import savgol_filter  # It takes a while to import.

    return savgol_filter(values, int(np.clip(values.shape[-1] // 4 | 1, NARROWEST, WIDEST)), 2, int(step[1]))


def _mean(values: Array, is_known: Array) -> Array:
    return (values * is_known).sum(axis=-1, keepdims=True) / np.maximum(
        is_known.sum(axis=-1, keepdims=True), 1
    )


def _line(values: Array, reference: Array, is_known: Array) -> tuple[Array, Array]:
    """The least-squares fit of each spectrum by the reference."""
    centred = reference - (middle := _mean(reference, is_known))
    variance = _mean(centred**2, is_known)
    gain = np.where(variance > 0, _mean(values * centred, is_known) / np.where(variance > 0, variance, 1), 1)
    return _mean(values, is_known) - gain * middle, gain


def _interpolated(values: Array, is_known: Array) -> Array:
    """Straight lines across the gaps of each spectrum."""
    rows, cells = np.where(is_known, values, 0).reshape(-1, values.shape[-1]), np.arange(values.shape[-1])
    known = is_known.reshape(rows.shape)
    for row in np.flatnonzero(known.any(axis=1) & ~known.all(axis=1)):
        rows[row] = np.interp(cells, cells[known[row]], rows[row, known[row]])
    return rows.reshape(values.shape)
