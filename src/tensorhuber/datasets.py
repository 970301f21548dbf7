"""The simulation studies of Ollila & Kim (EUSIPCO 2022), section IV.

The cross follows Zhou, Li & Zhu (2013). The paper's logo and 3-D signal are unpublished, so `logo`
and `cubes` are stand-ins of the same size and kind.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from tensorhuber._arrays import Array

__all__ = ["NOISES", "STUDIES", "Study", "cross", "cubes", "draw_noise", "logo", "simulate"]

NOISES = ("gaussian", "contaminated", "cauchy")


def _boxes(shape: tuple[int, ...], *boxes: tuple[slice, ...]) -> Array:
    image = np.zeros(shape)
    for box in boxes:
        image[box] = 1
    return image


def cross() -> Array:
    """A cross of 218 ones in a 64×64 image. Its rank is 2."""
    return _boxes((64, 64), np.s_[20:43, 28:34], np.s_[29:34, 20:42])


def logo() -> Array:
    """The characters "A!" in a 46×65 image. Slanted strokes give it a high rank."""
    image = _boxes((46, 65), np.s_[28:33, 11:29], np.s_[6:30, 48:55], np.s_[34:40, 48:55])
    depth = np.arange(34)[:, None]
    for slope in (-0.42, 0.42):
        image[6 + depth, np.rint(20 + slope * depth).astype(int) + np.arange(-3, 3)] = 1
    return image


def cubes() -> Array:
    """A cube inside a cube, beside a cross, in a 24×24×24 volume. Its CP rank is 4."""
    shape = (24, 24, 24)
    solid = _boxes(shape, np.s_[2:12, 2:12, 2:12], np.s_[17:20, 13:23, 16:20], np.s_[13:23, 17:20, 16:20])
    return solid + _boxes(shape, np.s_[5:9, 5:9, 5:9])


class Study(NamedTuple):
    """A signal, with the number of samples, the noise and the rank that the paper gives it."""

    signal: Callable[[], Array]
    n_samples: int
    noise: str
    rank: int


STUDIES = {
    "cross": Study(cross, n_samples=500, noise="contaminated", rank=2),
    "logo": Study(logo, n_samples=1000, noise="cauchy", rank=4),
    "cubes": Study(cubes, n_samples=1000, noise="contaminated", rank=4),
}


def draw_noise(kind: str, n_samples: int, rng: np.random.Generator) -> Array:
    """Draw errors: standard "gaussian", standard "cauchy", or "contaminated" (a tenth have SD 20)."""
    if kind not in NOISES:
        raise ValueError(f"Unknown noise {kind!r}. Choose one of {', '.join(NOISES)}.")
    if kind == "cauchy":
        return rng.standard_cauchy(n_samples)
    errors = rng.standard_normal(n_samples)
    wild = rng.random(n_samples) < 0.1
    if kind == "contaminated":
        errors[wild] *= 20
    return errors


def simulate(
    signal: Array, n_samples: int, noise: str = "contaminated", seed: int = 0, blur: float = 0.0
) -> tuple[Array, Array, Array]:
    """Draw one trial of ``y = <signal, X> + Z.sum(axis=1) + error``.

    Parameters
    ----------
    signal : array of shape (I1, ..., ID)
    n_samples : int
    noise : {"gaussian", "contaminated", "cauchy"}
    seed : int
    blur : float
        The width, in cells, of a Gaussian filter that correlates neighbouring cells.

    Returns
    -------
    X : array of shape (N, I1, ..., ID), normal with unit variance
    Z : array of shape (N, 5), standard normal
    y : array of shape (N,)

    Examples
    --------
    >>> X, Z, y = simulate(cross(), 50, "cauchy", seed=1)
    >>> X.shape, Z.shape, y.shape
    ((50, 64, 64), (50, 5), (50,))
    """
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_samples, *signal.shape))
    if blur:
        X = gaussian_filter(X, blur, axes=range(1, X.ndim))
        X /= X.std()
    Z = rng.standard_normal((n_samples, 5))
    mean = X.reshape(n_samples, signal.size) @ signal.ravel() + Z.sum(axis=1)
    return X, Z, mean + draw_noise(noise, n_samples, rng)
