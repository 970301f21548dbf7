"""The self-tuning solvers' algebra, against dense matrices and numerical derivatives."""

from functools import partial

import numpy as np
import pytest
from numpy.linalg import inv, slogdet
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from tensorhuber import Samples
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.passes import kernels
from tensorhuber._data.store import Store
from tensorhuber._losses.counts import Poisson
from tensorhuber._losses.labels import Logistic, Multinomial
from tensorhuber._losses.quantile import Pinball, Quantile
from tensorhuber._losses.residual import Huber, Mixture, Squared, Student
from tensorhuber._selection.low_rank import LowRank
from tensorhuber._solvers import ridge, sharp
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.posterior import Chain, Posterior
from tensorhuber._solvers.relevance import Relevance, Tiles, tiling
from tensorhuber._solvers.spectral import Spectral
from tensorhuber._structures.cp import CP
from tensorhuber._structures.smoothness import Prior, Smoothness
from tensorhuber._structures.tucker import Tucker


def centred_store(n, shape, rng):
    X = rng.normal(size=(n, *shape)).cumsum(axis=-1) + 0.2
    store = Store(Samples(X), np.ones(n), np.float64)
    return store, (X.reshape(n, -1) - store.centre) / store.unit


@pytest.mark.parametrize(
    "loss",
    [
        Squared(2),
        Huber(2),
        Student(2),
        Mixture(2),
        Quantile(2, 0.8, 0.5),
        Logistic(),
        Logistic(noise=0.1, frequencies=0.3),
        Poisson(),
        Poisson(1.5, 2),
    ],
)
def test_weights_and_targets_give_the_slope_of_the_loss(loss):
    rng = np.random.default_rng(0)
    y = {Logistic: rng.integers(2, size=50), Poisson: rng.poisson(4, 50)}.get(
        type(loss), 30 * rng.standard_cauchy(50)
    )
    eta = rng.normal(size=50)
    weights, targets = loss.quadratic(y, eta)
    slope = (loss.value(y, eta + 1e-5) - loss.value(y, eta - 1e-5)) / 2e-5
    assert_allclose(
        weights * loss.robustness(y, eta) * (eta - targets) / loss.scale**2, slope, rtol=1e-4, atol=1e-6
    )


def test_pinball_tends_to_the_check_loss():
    y = np.array([-2.0, 3.0])
    assert_allclose(Pinball(level=0.9, softness=1e-9).energy(y, 0 * y), [0.2, 2.7], atol=1e-6)


@pytest.mark.parametrize("n", [12, 60])
def test_posterior_in_both_forms(n):
    rng = np.random.default_rng(0)
    store, _ = centred_store(n, (6, 5), rng)
    jacobian = Jacobian(store, CP.random((6, 5), 2, rng), np.ones((n, 1)))
    weights, chain = (
        rng.random(n) * (np.arange(n) > 2),
        Chain(rng.random(23) + 0.1, rng.random(23) * (np.arange(23) % 6 < 4)),
    )
    steps, J = np.diff(np.eye(23), axis=0), jacobian.whole()
    P = np.diag(chain.values) + steps.T * chain.links[:-1] @ steps
    H, posterior = J.T * weights @ J + P, Posterior(jacobian, weights, chain)
    leverage, entries, differences = posterior.uncertainty()
    assert_allclose(posterior.solve(np.ones(23)), inv(H).sum(axis=1))
    assert_allclose(leverage, weights * np.diag(J @ inv(H) @ J.T))
    assert_allclose(entries, np.diag(inv(P) - inv(H)))
    assert_allclose(differences[:-1], np.diag(steps @ (inv(P) - inv(H)) @ steps.T))
    assert posterior.complexity == pytest.approx((slogdet(H)[1] - slogdet(P)[1]) / 2)


def least_squares(X, basis, prior, strength, weights, y):
    """The coefficients of X and then of the basis, by the normal equations."""
    A, penalty = np.c_[X, basis], np.pad(strength * inv(prior), (0, basis.shape[1]))
    return np.linalg.solve(A.T * weights @ A + penalty, A.T * weights @ y.T).T


@pytest.mark.parametrize("classes", [(), (3,)])
@pytest.mark.parametrize("is_dual", [True, False])
def test_ridge_in_both_forms(monkeypatch, is_dual, classes):
    monkeypatch.setattr(ridge, "SKETCH_ROWS", 8)
    rng = np.random.default_rng(0)
    store, X = centred_store(50, (6, 5), rng)
    basis, y, weights = (
        np.c_[np.ones(50), rng.normal(size=50)],
        rng.normal(size=(1, *classes, 50)),
        rng.random((1, 50)),
    )
    prior = Prior.smooth((6, 5), Smoothness((2, 0), standardised=True), store.power, store.template)
    if is_dual:
        system = ridge.Dual(store, basis, prior, kernels(store, prior.features, [slice(None)])[0])
    else:
        system = ridge.Primal(store, basis, prior, *ridge.sketch(store))
    system.weigh(weights, np.array([3.0]))
    solved, exact = (
        system.solve(y),
        least_squares(X, basis, prior.covariance(np.eye(30)), 3, weights[0], y[0]),
    )
    found = np.concatenate([solved.coefs(slice(None))[0], solved.betas[0]], axis=-1)
    assert_allclose(found, exact, atol=1e-6 if is_dual else 0.03)


@pytest.mark.parametrize("cells", [6, 60])
@pytest.mark.parametrize("folds", ["single", "groups", "past only"])
def test_one_decomposition_gives_every_refit(cells, folds):
    rng = np.random.default_rng(cells)
    X, y, weights = rng.normal(size=(30, cells)), rng.normal(size=30), rng.uniform(0.2, 2, 30)
    basis, rows = np.c_[np.ones(30), rng.normal(size=30)], np.arange(30)
    splits = {
        "single": [(rows[[row]], [0]) for row in rows],
        "groups": [(rows[k::3], np.arange(10)) for k in range(3)],
        "past only": [(rows[start:], np.arange(10)) for start in (10, 20)],
    }[folds]
    spectral = Spectral(X @ X.T, basis, weights, None if folds == "single" else splits, 1e-16, cells)
    for step in (2, 9):
        refit = partial(least_squares, X, basis, np.eye(cells), spectral.strengths[step] * spectral.level)
        held_out = spectral.held_out(np.array([y, -2 * y]), np.array([step]))[0]
        for out, kept in splits:
            predicted = np.c_[X, basis][out[kept]] @ refit(weights * ~np.isin(rows, out), y)
            assert_allclose(held_out[:, out[kept]], [predicted, -2 * predicted], atol=1e-5)
        factors = np.r_[0, 0, np.ones(28)]
        duals, beta = spectral.solve(spectral.reweighted(y, factors, step), step)
        assert_allclose(np.r_[duals @ X, beta], refit(weights * factors, y), atol=1e-5)


def test_a_derivative_prior_is_ridge_on_differences():
    X = np.random.default_rng(0).normal(size=(9, 20))
    features = Prior.smooth((20,), Smoothness((0,), 1), np.ones(20), X).features(X)
    kernel, expected = features @ features.T, np.diff(X) @ np.diff(X).T
    assert_allclose(kernel / kernel[0, 0], expected / expected[0, 0], atol=1e-9)


def test_relevance_finds_the_slice_that_matters():
    rng = np.random.default_rng(0)
    store, X = centred_store(120, (8, 24), rng)
    y = X.reshape(120, 8, 24)[:, 3] @ rng.normal(size=24)
    batch = Batch(store, np.ones((120, 1)), y, np.ones((1, 120)), Squared(), (False, True))
    prior = Prior.smooth((8, 24), Smoothness((0, 0)), store.power, store.template)
    solver = Relevance(batch, Tiles(store, prior, tiling((8, 24), batch.ordered)), 1.0, None)
    fits = solver.fits(solver.fit(0)[None])
    coef = fits.coefs(slice(None))[0]
    assert_allclose(X @ coef + fits.betas[0], fits.fitted[0], atol=1e-6)
    assert (coef.reshape(8, 24)[3] ** 2).sum() > 0.95 * coef @ coef


@pytest.mark.parametrize("solver", ["ridge", "sharp", "relevance", "cp"])
def test_a_held_out_response_never_reaches_its_fit(monkeypatch, solver):
    monkeypatch.setattr(ridge, "SETTLED", 0)  # All folds stop together.
    rng = np.random.default_rng(0)
    store, X = centred_store(60, (6, 5), rng)
    weights, y = np.array([np.arange(60) >= 20, np.ones(60)]), X[:, :9].sum(axis=1) + rng.normal(size=60)
    prior = Prior.differences((6, 5), (True, True), store.template)
    system = ridge.Dual(store, np.ones((60, 1)), prior, kernels(store, prior.features, [slice(None)])[0])

    def fitted(y):
        batch = Batch(store, np.ones((60, 1)), y, weights, Mixture(), (True, True))
        start = next(ridge.path(batch, system, [0.1], np.zeros((2, 60)), None))
        if solver in ("ridge", "sharp"):
            return (start if solver == "ridge" else next(sharp.paths(batch, system, start)[0])).fitted
        tiles = Tiles(store, prior, tiling((6, 5), batch.ordered))
        by_fold = LowRank(batch, "cp", None) if solver == "cp" else Relevance(batch, tiles, 1.0, None)
        return [by_fold.fit(0), by_fold.fit(1)]

    before, after = fitted(y), fitted(y + 5 * (np.arange(60) < 20))
    assert_allclose(after[0], before[0], atol=1e-9)
    assert not np.allclose(after[1], before[1])


def test_the_multinomial_path_reaches_scikit_learns_fit(monkeypatch):
    monkeypatch.setattr(ridge, "REWEIGHTINGS", 300)
    monkeypatch.setattr(ridge, "SETTLED", 1e-12)
    rng = np.random.default_rng(0)
    store, X = centred_store(90, (5,), rng)
    labels, prior = (
        rng.integers(3, size=90),
        Prior.smooth((5,), Smoothness((0,)), store.power, store.template),
    )
    batch = Batch(store, np.ones((90, 1)), np.eye(3)[labels].T, np.ones((1, 90)), Multinomial(), (True,))
    system = ridge.Dual(store, batch.basis, prior, X @ X.T)
    fits = next(ridge.path(batch, system, [1.0], np.zeros((1, 3, 90)), None))
    peer = LogisticRegression(alpha=4 / 9 * system.level, tol=1e-10).fit(X, labels)
    assert_allclose(fits.coefs(slice(None))[0], peer.coef_, atol=1e-4)


def test_tucker_contraction_is_the_derivative():
    rng = np.random.default_rng(0)
    form = Tucker(
        tuple(rng.normal(size=pair) for pair in [(2, 5), (3, 4), (2, 3)]),
        rng.normal(size=(2, 3, 2)),
        (9,) * 3,
    )
    X, vector = rng.normal(size=(4, 60)), form.vector()
    numerical = [X @ (form.with_vector(vector + step).dense() - form.dense()) for step in np.eye(len(vector))]
    assert_allclose(form.contraction(X)(X), np.transpose(numerical), atol=1e-9)
    assert_allclose(form.canonical().dense(), form.dense())
