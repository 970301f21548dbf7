"""The passes over X against einsum, however the store holds it."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tensorhuber import KruskalRegressor, Samples, _arrays
from tensorhuber._data import passes, thin
from tensorhuber._data import store as store_module
from tensorhuber._data.designs import Contraction, Jacobian
from tensorhuber._data.passes import correlations, kernels, scores
from tensorhuber._data.preparation import Preparation
from tensorhuber._data.store import Store
from tensorhuber._structures.cp import CP
from tensorhuber._structures.tucker import Tucker


def designs_by_einsum(X, factors):
    modes = range(len(factors))
    parts = []
    for mode in modes:
        others = [item for other in modes if other != mode for item in (factors[other], [9, other])]
        parts.append(np.einsum(X, [8, *modes], np.ones(len(factors[0])), [9], *others, [8, 9, mode]))
    return np.hstack([part.reshape(len(X), -1) for part in parts])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "shape", [(7,), (5, 9), (1, 4, 3), (2, 3, 5), (9, 1, 8), (6, 3, 2, 4), (3, 2, 2, 2, 3)]
)
def test_designs(shape, fused):
    rng = np.random.default_rng(len(shape))
    X, factors = rng.normal(size=(5, *shape)), [rng.normal(size=(3, size)) for size in shape]
    found = Contraction(factors, np.empty(0, np.float32), fused)(X.reshape(5, -1).astype(np.float32))
    assert_allclose(found, designs_by_einsum(X, factors), atol=1e-4)


@pytest.mark.parametrize("copy_bytes", [0, 2**30])
@pytest.mark.parametrize(("dtype", "mean"), [("f4", 0), ("f4", 1000), ("f8", 1e6), ("i2", 3000)])
def test_passes_see_centred_scaled_x(monkeypatch, copy_bytes, dtype, mean):
    monkeypatch.setattr(store_module, "SMALL_COPY_BYTES", copy_bytes)
    rng = np.random.default_rng(0)
    X, weights = (5 * rng.normal(size=(301, 20, 18, 10)) + mean).astype(dtype), rng.uniform(1, 3, 301)
    store = Store(Samples(X), weights, np.float32)
    centred = X - np.average(X, axis=0, weights=weights)
    seen = centred / np.sqrt(np.average(centred**2, axis=0, weights=weights).mean())
    flat, B, values = seen.reshape(301, -1), rng.normal(size=(2, 3600)), rng.normal(size=(2, 301))
    assert len(store.blocks.map(lambda *_: None)) > 1
    assert_allclose(scores(store, B), B @ flat.T, atol=2e-3)
    assert_allclose(correlations(store, values), values @ flat, atol=2e-3)
    factors = [rng.normal(size=(2, size)) for size in X.shape[1:]]
    J = np.c_[designs_by_einsum(seen, factors), values.T]
    expected = J.T * weights @ J
    assert_allclose(
        Jacobian(store, CP(tuple(factors)), values.T).gram(weights), expected, atol=1e-5 * expected.max()
    )


@pytest.mark.parametrize("mean", [0, 1000])
def test_large_float32_x_is_not_copied(mean):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 48, 48, 48), np.float32)
    y = X[:, :9, :9, :9].sum(axis=(1, 2, 3)) + rng.normal(size=500)
    X += mean
    KruskalRegressor(n_init=1).fit(X[:300], y[:300])
    tracemalloc.start()
    model = KruskalRegressor().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_allclose(model.coef_[:9, :9, :9], 1, atol=0.1)


@pytest.mark.parametrize("n", [1, 2, 5, 8, 11])
@pytest.mark.parametrize(("count", "cells"), [(2, 7), (3, 20000), (7, 33)])
def test_thin_products(n, count, cells):
    rng = np.random.default_rng(n)
    block, vectors, weights = (rng.normal(size=size) for size in [(n, cells), (count, cells), (count, n)])
    assert_allclose(thin.dots(block, vectors), block @ vectors.T, atol=1e-9)
    assert_allclose(thin.mixtures(weights, block), weights @ block, atol=1e-9)


@pytest.mark.parametrize("compiled_cells", [0, 2**23])
@pytest.mark.parametrize("limit", [20_000, None])
def test_unused_cells_are_left_out_of_the_blocks(monkeypatch, limit, compiled_cells):
    monkeypatch.setattr(store_module, "COMPILED_CELLS", compiled_cells)
    monkeypatch.setattr(passes, "DIRECT_WORK", 1000)
    rng = np.random.default_rng(0)
    X, used = rng.normal(size=(40, 9, 13)), np.pad(rng.random((6, 10)) < 0.5, [(1, 2), (3, 0)])
    preparation = Preparation(np.zeros(used.size), 1.0, ~used.ravel(), True)
    store = Store(Samples(X, memory_limit=limit), np.ones(40), np.float64, preparation=preparation)
    seen = ((X - X.mean(axis=0)) * used / store.unit)[:, 1:7, 3:].reshape(40, 60)
    B, values = rng.normal(size=(3, 60)), rng.normal(size=(3, 40))
    assert store.shape == (6, 10)
    assert set(store.blocks.map(lambda block, _: block.shape[1])) == {used.sum()}
    assert_allclose(scores(store, B), B @ seen.T)
    assert_allclose(correlations(store, values), values @ seen, atol=1e-12)
    assert_allclose(store.box.padded(seen) * store.unit, ((X - X.mean(axis=0)) * used).reshape(40, -1))
    parts = [slice(25), slice(25, 60)]
    assert_allclose(
        kernels(store, np.negative, parts), [seen[:, part] @ seen[:, part].T for part in parts], atol=1e-9
    )


def test_large_samples_are_multiplied_one_at_a_time(monkeypatch):
    monkeypatch.setattr(_arrays, "LARGE_SAMPLE", 10)
    rng = np.random.default_rng(0)
    X, first, last = rng.normal(size=(5, 4, 3, 6)), rng.normal(size=(2, 4)), rng.normal(size=(7, 6))
    found = _arrays.along([first, None, last], X.reshape(5, -1), X.shape[1:])
    assert_allclose(found, np.einsum("nijk,ai,ck->najc", X, first, last).reshape(5, -1))
    found = _arrays.along([first], X.reshape(5, -1), X.shape[1:])
    assert_allclose(found, np.einsum("nijk,ai->najk", X, first).reshape(5, -1))


@pytest.mark.parametrize("fused", [False, True])
def test_tuckers_designs_are_the_derivatives_of_its_scores(fused):
    rng, shape, ranks = np.random.default_rng(0), (5, 4, 6), (2, 3, 2)
    form = Tucker(tuple(rng.normal(size=pair) for pair in zip(ranks, shape)), rng.normal(size=ranks), ranks)
    X, vector = rng.normal(size=(7, 120)), form.vector()
    # Scores are linear in each parameter, so a unit step is exact.
    changes = [form.with_vector(vector + step).dense() - form.dense() for step in np.eye(len(vector))]
    assert_allclose(form.contraction(X, fused)(X), X @ np.transpose(changes), atol=1e-9)
