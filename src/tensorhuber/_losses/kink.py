"""The absolute value, rounded as by a logarithmic barrier, so that Newton's method reaches the kink."""

import numpy as np

from tensorhuber._arrays import Array


def soft_abs(t: Array, weight: Array | float, softness: float, damping: float) -> tuple[Array, Array, Array]:
    """The value, slope and curvature of ``weight · |t|``.

    A `damping` of one gives the curvature of a parabola that lies above the function, and zero the true one.
    """
    root = np.hypot(softness, weight * t)
    secant = weight**2 / (softness + root)
    return (
        root - softness * np.log1p(root / softness),
        secant * t,
        secant * (damping + (1 - damping) * softness / root),
    )
