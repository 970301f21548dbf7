"""Varied signals and designs, on which the self-tuning estimator's constants are judged."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorhuber.datasets import NOISES, simulate

KINDS = ("blobs", "rings", "slanted", "graded", "mixed levels", "dense low rank")


class Trial(NamedTuple):
    kind: str
    signal: np.ndarray
    X: np.ndarray
    Z: np.ndarray
    y: np.ndarray


def signal(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A random signal of one of `KINDS`, with a norm of 15."""
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, size) for size in shape], indexing="ij"), axis=-1)

    def part() -> np.ndarray:
        offset = grid - rng.uniform(0.25, 0.75, len(shape))
        radius, size = np.linalg.norm(offset, axis=-1), rng.uniform(0.1, 0.22)
        turned = offset @ np.linalg.qr(rng.normal(size=(len(shape), len(shape))))[0]
        sides = rng.uniform(0.08, 0.25, len(shape))
        match kind:
            case "blobs":
                return np.exp(-2 * (radius / size) ** 2)
            case "rings":
                return np.abs(radius - size - 0.08) < 0.06
            case "slanted":
                return (np.abs(turned) < sides).all(axis=-1)
            case "graded":
                return (radius < size + 0.05) * (1 + 4 * turned[..., 0])
            case "mixed levels":
                return (np.abs(offset) < sides).all(axis=-1) * rng.choice([-2, -1, -0.5, 0.5, 1, 2])
        return reduce(np.multiply.outer, [rng.normal(size=size) for size in shape])

    total = sum(part().astype(float) for _ in range(1 if kind == "rings" else rng.integers(2, 4)))
    return total * 15 / np.linalg.norm(total)


def trial(seed: int) -> Trial:
    """Each kind in turn: matrices and volumes, with any of the noises, and a third with correlated cells."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(24, 56, 2) if rng.random() < 0.7 else rng.integers(10, 18, 3)
    kind = KINDS[seed % len(KINDS)]
    truth = signal(kind, tuple(shape.tolist()), rng)
    n_samples, noise, blur = int(rng.integers(450, 900)), rng.choice(NOISES), rng.choice([0, 0, 0.8])
    return Trial(kind, truth, *simulate(truth, n_samples, noise, seed, blur))
