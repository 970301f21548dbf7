"""Compiled products of a block with a few vectors, and a copy of its columns, in about one read of X.

BLAS would first repack the block, which costs three to five reads. Both products take four rows and
three vectors at a time, over panels of columns that stay in the cache. Past the last row or vector
they repeat an earlier one.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np

from tensorhuber._arrays import Array

PANEL = 16384


def compiled(function: Callable[..., Any]) -> Any:
    kernel = numba.njit(nogil=True, fastmath={"reassoc", "contract", "nsz"})(function)
    with suppress(RuntimeError):  # With no folder to write to, each process compiles anew.
        kernel.enable_caching()
    return kernel


def frozen(array: Array) -> Array:
    """numba compiles once more for read-only input, so all input is made to look that way."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


def dots(block: Array, vectors: Array) -> Array:
    """``block @ vectors.T``."""
    out = np.zeros((len(block) + 3, len(vectors) + 2), block.dtype)
    _dots(frozen(block), frozen(vectors), out)
    return out[: len(block), : len(vectors)]


def mixtures(weights: Array, block: Array) -> Array:
    """``weights @ block``."""
    (k, n), height = weights.shape, len(weights) + -len(weights) % 3
    padded, out = np.zeros((height, n + 3), block.dtype), np.zeros((height, block.shape[1]), block.dtype)
    padded[:k, :n] = weights
    _mixtures(padded, frozen(block), out)
    return out[:k]


def scatter(block: Array, runs: Array, out: Array) -> None:
    """Copy runs of columns, each given by its first column, its place in `out` and its length."""
    _scatter(frozen(block), frozen(runs), out)


@compiled
def _scatter(block: Array, runs: Array, out: Array) -> None:
    for row in range(len(block)):
        for run in range(len(runs)):
            source, target = block[row, runs[run, 0] :], out[row, runs[run, 1] :]
            for m in range(runs[run, 2]):
                target[m] = source[m]


@compiled
def _dots(block: Array, vectors: Array, out: Array) -> None:
    (n, cells), k, zero = block.shape, len(vectors), block.dtype.type(0)
    quarter = (n + 3) // 4
    for start in range(0, cells, PANEL):
        panel = slice(start, start + PANEL)
        for i in range(quarter):
            rows, x0, x1, x2, x3 = _four_rows(block, i, quarter, panel)
            for r in range(0, k, 3):
                u, v, w = vectors[r, panel], vectors[(r + 1) % k, panel], vectors[(r + 2) % k, panel]
                u0 = u1 = u2 = u3 = v0 = v1 = v2 = v3 = w0 = w1 = w2 = w3 = zero
                for m in range(len(u)):
                    u0, u1, u2, u3 = (
                        u0 + u[m] * x0[m],
                        u1 + u[m] * x1[m],
                        u2 + u[m] * x2[m],
                        u3 + u[m] * x3[m],
                    )
                    v0, v1, v2, v3 = (
                        v0 + v[m] * x0[m],
                        v1 + v[m] * x1[m],
                        v2 + v[m] * x2[m],
                        v3 + v[m] * x3[m],
                    )
                    w0, w1, w2, w3 = (
                        w0 + w[m] * x0[m],
                        w1 + w[m] * x1[m],
                        w2 + w[m] * x2[m],
                        w3 + w[m] * x3[m],
                    )
                sums = (u0, v0, w0), (u1, v1, w1), (u2, v2, w2), (u3, v3, w3)
                for a in range(4):
                    for b in range(3):
                        out[rows[a], r + b] += sums[a][b]


@compiled
def _mixtures(weights: Array, block: Array, out: Array) -> None:
    n, cells = block.shape
    quarter = (n + 3) // 4
    for start in range(0, cells, PANEL):
        panel = slice(start, start + PANEL)
        for i in range(quarter):
            rows, x0, x1, x2, x3 = _four_rows(block, i, quarter, panel)
            for r in range(0, len(weights), 3):
                a, b, c = _at(weights[r], rows), _at(weights[r + 1], rows), _at(weights[r + 2], rows)
                u, v, w = out[r, panel], out[r + 1, panel], out[r + 2, panel]
                for m in range(len(u)):
                    e, f, g, h = x0[m], x1[m], x2[m], x3[m]
                    u[m] += a[0] * e + a[1] * f + a[2] * g + a[3] * h
                    v[m] += b[0] * e + b[1] * f + b[2] * g + b[3] * h
                    w[m] += c[0] * e + c[1] * f + c[2] * g + c[3] * h


@compiled
def _four_rows(
    block: Array, i: int, quarter: int, panel: slice
) -> tuple[tuple[int, ...], Array, Array, Array, Array]:
    """The numbers of four rows a quarter apart, and their panels."""
    n, b, c, d = len(block), i + quarter, i + 2 * quarter, i + 3 * quarter
    return (i, b, c, d), block[i, panel], block[b % n, panel], block[c % n, panel], block[d % n, panel]


@compiled
def _at(values: Array, rows: tuple[int, ...]) -> tuple[float, ...]:
    return values[rows[0]], values[rows[1]], values[rows[2]], values[rows[3]]
