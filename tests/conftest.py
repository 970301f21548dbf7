from functools import reduce

import numpy as np
import pytest

from tensorhuber.datasets import draw_noise, simulate


def low_rank_problem(shape=(6, 5), rank=2, n=160, seed=0, noise="contaminated"):
    """X, Z, y and the true B of a small problem with intercept 3 and covariate effects (1, -2)."""
    rng = np.random.default_rng(seed)
    B = sum(reduce(np.multiply.outer, [rng.normal(size=size) for size in shape]) for _ in range(rank))
    X, Z = rng.normal(size=(n, *shape)), rng.normal(size=(n, 2))
    y = X.reshape(n, -1) @ B.ravel() + Z @ [1, -2] + 3
    return X, Z, y + (0.3 * draw_noise(noise, n, rng) if noise else 0), B


@pytest.fixture
def problem():
    return low_rank_problem()


def block_problem(n=200, shape=(16, 14), seed=0, noise="contaminated", blur=0.0):
    """X, Z, y and the true B, a block of ones, from `datasets.simulate`."""
    B = np.zeros(shape)
    B[tuple(slice(size // 4, size // 4 + size // 3 + 1) for size in shape)] = 1
    return *simulate(B, n, noise, seed, blur), B


def scores(X, B):
    return X.reshape(len(X), -1) @ B.ravel()


def rms(values):
    return np.sqrt(np.mean(np.square(values)))
