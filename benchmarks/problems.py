"""Varied problems for the paper's criterion, and the real data sets."""

from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from tensorhuber.datasets import NOISES, simulate


class Case(NamedTuple):
    kind: str
    X: np.ndarray
    Z: np.ndarray
    y: np.ndarray
    rank: int


def real(folder: Path, name: str) -> dict[str, np.ndarray]:
    """A data set's arrays, with X as float64."""
    with np.load(folder / f"{name}.npz") as file:
        return {**file, "X": file["X"].astype(float)}


def low_rank(shape: tuple[int, ...], rank: int, rng: np.random.Generator) -> np.ndarray:
    """A sum of outer products of dense, smooth or box-shaped vectors, of unequal strength."""
    style = rng.integers(3)

    def vector(size: int) -> np.ndarray:
        if style == 2:
            start = rng.integers(size - 1)
            return (np.abs(np.arange(size) - start) <= rng.integers(1, 2 + size // 4)).astype(float)
        values = rng.normal(size=size)
        return gaussian_filter1d(values, size / 10) if style else values

    parts = [reduce(np.multiply.outer, [vector(size) for size in shape]) for _ in range(rank)]
    return sum(part * rng.uniform(3, 12) / np.linalg.norm(part) for part in parts)


def simulated(seed: int, excess_rank: int, samples_per_parameter: tuple[float, float], kind: str) -> Case:
    rng = np.random.default_rng(seed)
    order = rng.choice([2, 2, 3, 3, 4])
    shape = tuple(rng.integers(*{2: (6, 40), 3: (4, 15), 4: (3, 9)}[order], size=order).tolist())
    true_rank = int(rng.integers(1, 5))
    rank = true_rank + excess_rank if excess_rank else int(rng.integers(max(true_rank - 2, 1), true_rank + 1))
    rank = min(rank, min(shape)) if order == 2 else rank
    n_samples = int(np.ceil((7 + rank * sum(shape)) * rng.uniform(*samples_per_parameter)))
    blur = rng.choice([0, 0, 0.7, 1.2])
    X, Z, y = simulate(low_rank(shape, true_rank, rng), n_samples, rng.choice(NOISES), seed, blur)
    return Case(kind, X + rng.choice([0, 0, 1, 5]), Z, y + rng.normal(0, 5), rank)


def ordinary(seed: int) -> Case:
    """N ≥ 2K and at most the true rank: 2 to 4 modes, some blurred, some uncentred."""
    return simulated(seed, 0, (2, 5), "ordinary")


def difficult(seed: int, folder: Path | None) -> Case:
    """In turn: too high a rank, N near K, and rows of the sugar spectra."""
    if seed % 3 == 0:
        return simulated(seed, 1 + seed % 2, (2, 4), "rank too high")
    if seed % 3 == 1 or folder is None:
        return simulated(seed, 0, (1.15, 1.7), "N near K")
    rng = np.random.default_rng(seed)
    data = real(folder, "sugar_color")
    rows = rng.permutation(len(data["y"]))[: rng.integers(200, 269)]
    X = np.nan_to_num(data["X"][rows])
    # The baseline cannot factor a design with an empty slice.
    X = X[:, X.any(axis=(0, 2))]
    return Case("real", X, np.empty((len(rows), 0)), data["y"][rows], int(rng.integers(1, 3)))
