"""The self-tuning solvers' algebra, against dense matrices and numerical derivatives."""

import numpy as np
import pytest
from numpy.linalg import inv, slogdet
from numpy.testing import assert_allclose

from tensorhuber import Samples
from tensorhuber._data.designs import Jacobian
from tensorhuber._data.store import Store
from tensorhuber._losses.likelihood import Logistic, Poisson
from tensorhuber._losses.quantile import Pinball, Quantile
from tensorhuber._losses.residual import Huber, Mixture, Squared, Student
from tensorhuber._solvers import ridge
from tensorhuber._solvers.batch import Batch
from tensorhuber._solvers.posterior import Chain, Posterior
from tensorhuber._structures.cp import CP
from tensorhuber._structures.smoothness import Prior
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
        Logistic(flips=0.1),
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
        weights * loss.trust(y, eta) * (eta - targets) / loss.scale**2, slope, rtol=1e-4, atol=1e-6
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


@pytest.mark.parametrize(("kernel_rows", "tolerance"), [(1000, 1e-6), (0, 0.03)])
def test_ridge_in_both_forms(monkeypatch, kernel_rows, tolerance):
    monkeypatch.setattr(ridge, "MOST_KERNEL_ROWS", kernel_rows)
    monkeypatch.setattr(ridge, "SKETCH_ROWS", 8)
    rng = np.random.default_rng(0)
    store, X = centred_store(50, (6, 5), rng)
    basis, y, weights = np.c_[np.ones(50), rng.normal(size=50)], rng.normal(size=(1, 50)), rng.random((1, 50))
    prior = Prior.smooth((6, 5), (2, 0), rng.random(30) + 0.5, store.template)
    system = ridge.Ridge.of(Batch(store, basis, y, weights, Squared(), (True, True), None), prior, "prior")
    system.weigh(weights, np.array([3.0]))
    solved, A, P = system.solve(y), np.c_[X, basis], np.pad(3 * inv(prior.covariance(np.eye(30))), (0, 2))

    def exact(w):
        return np.linalg.solve(A.T * w @ A + P, A.T @ (w * y[0]))

    assert_allclose(np.r_[solved.coefs(slice(None))[0], solved.betas[0]], exact(weights[0]), atol=tolerance)
    if kernel_rows:
        assert solved.left_out()[0][0][7] == pytest.approx(A[7] @ exact(weights[0] * (np.arange(50) != 7)))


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
