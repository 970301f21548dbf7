"""KruskalRegressor against closed forms, other libraries and the plain baseline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.stats import norm
from sklearn.linear_model import HuberRegressor
from tensorly import cp_to_tensor
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks import problems
from benchmarks.rivals import algorithm1
from tensorhuber import KruskalRegressor, Samples, TensorRegressor, datasets
from tensorhuber._losses.huber import consistency
from tests.conftest import low_rank_problem

both_solvers = pytest.mark.parametrize("solver", ["newton", "alternating"])


@pytest.mark.parametrize("c", [0.3, 0.732, 1.345])
def test_alpha_is_half_the_mean_square_of_psi(c):
    integral = quad(lambda e: min(e, c) ** 2 * norm.pdf(e), 0, 12, points=[c])[0]
    assert consistency(c) == pytest.approx(integral)


@both_solvers
@pytest.mark.parametrize("seed", range(3))
def test_order_one_is_huber_regression(solver, seed):
    X, Z, y, _ = low_rank_problem((8,), 1, seed=seed)
    model = KruskalRegressor(solver=solver, tol=1e-10).fit(Samples(X, Z), y)
    epsilon = 0.732 * np.sqrt(160 / (2 * 0.168880 * (160 - 12)))
    other = HuberRegressor(epsilon=epsilon, alpha=0, tol=1e-10, max_iter=1000).fit(np.c_[X, Z], y)
    assert_allclose(np.r_[model.coef_, model.covariate_coef_], other.coef_, atol=1e-4)
    assert model.intercept_ == pytest.approx(other.intercept_, abs=1e-4)
    assert model.scale_ == pytest.approx(other.scale_ * epsilon / 0.732, rel=1e-3)


@both_solvers
@pytest.mark.parametrize(("shape", "rank"), [((8,), 1), ((4, 3), 3)])
def test_squared_loss_at_full_rank_is_least_squares(solver, shape, rank):
    X, Z, y, _ = low_rank_problem(shape, rank)
    # Algorithm 1's tolerance is on the criterion, which is flat near its minimum.
    tol = 1e-10 if solver == "newton" else 1e-13
    model = KruskalRegressor(rank, loss="squared", solver=solver, tol=tol).fit(Samples(X, Z), y)
    exact, (rss,), *_ = np.linalg.lstsq(np.c_[X.reshape(160, -1), Z, np.ones(160)], y)
    assert_allclose(np.r_[model.coef_.ravel(), model.covariate_coef_, model.intercept_], exact, atol=1e-6)
    assert model.criterion_ == pytest.approx(rss)
    assert model.scale_ == pytest.approx(np.sqrt(rss / (160 - 4 - rank * sum(shape))))


@pytest.mark.parametrize("shape", [(6, 5), (4, 5, 3), (3, 3, 2, 4)])
@pytest.mark.parametrize("loss", ["huber", "squared"])
def test_the_solvers_agree(shape, loss):
    X, Z, y, _ = low_rank_problem(shape, seed=1)
    newton, alternating = (
        KruskalRegressor(2, loss=loss, solver=solver, tol=1e-10, n_init=3).fit(Samples(X, Z), y)
        for solver in ("newton", "alternating")
    )
    assert newton.criterion_ == pytest.approx(alternating.criterion_, rel=1e-8)
    assert_allclose(newton.coef_, alternating.coef_, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_criterion_is_the_papers_and_as_low_as_the_baselines(seed):
    X, Z, y, _ = low_rank_problem((5, 4, 6), seed=seed)
    model = KruskalRegressor(2).fit(Samples(X, Z), y)
    price = algorithm1.scale_weight(0.732, 160, 1 + 3 + 2 * 15)
    by_formula = algorithm1.criterion(y - model.predict(Samples(X, Z)), model.scale_, 0.732, price)
    assert model.criterion_ == pytest.approx(by_formula, rel=1e-12)
    assert (
        model.criterion_ <= 1.001 * algorithm1.ktr_hub(X, np.c_[np.ones(160), Z], y, 2, n_starts=3).criterion
    )


def test_further_starts_leave_a_local_minimum():
    cases = [problems.difficult(seed, None) for seed in (1, 4, 7, 10)]
    ratios = [
        KruskalRegressor(rank).fit(Samples(X, Z), y).criterion_
        / KruskalRegressor(rank, n_init=1).fit(Samples(X, Z), y).criterion_
        for _, X, Z, y, rank in cases
    ]
    assert max(ratios) <= 1 + 1e-9
    assert min(ratios) < 0.99


@pytest.mark.parametrize("shape", [(6, 5), (4, 5, 3)])
def test_factors_are_canonical_and_rebuild_the_coefficients(shape):
    X, Z, y, _ = low_rank_problem(shape)
    model = KruskalRegressor(2, tol=1e-9).fit(Samples(X, Z), y)
    assert_allclose(cp_to_tensor((None, model.factors_)), model.coef_, atol=1e-12)
    lengths = np.array([np.linalg.norm(factor, axis=0) for factor in model.factors_])
    assert_allclose(lengths, np.tile(lengths[0], (len(shape), 1)))
    assert lengths[0, 0] > lengths[0, 1]
    assert all((factor.max(axis=0) >= -factor.min(axis=0)).all() for factor in model.factors_[:-1])
    other = KruskalRegressor(2, solver="alternating", tol=1e-12, n_init=3).fit(Samples(X, Z), y)
    assert_allclose(np.vstack(other.factors_), np.vstack(model.factors_), atol=1e-3)


@pytest.fixture(scope="module")
def cross():
    return datasets.simulate(datasets.cross(), 500, "contaminated", 3)


def test_huber_beats_least_squares_on_the_cross(cross):
    X, Z, y = cross
    huber, squared = (
        np.linalg.norm(KruskalRegressor(2, loss=loss).fit(Samples(X, Z), y).coef_ - datasets.cross())
        for loss in ("huber", "squared")
    )
    assert huber < 3 < 5 < squared


@pytest.mark.parametrize("model", [KruskalRegressor(2), TensorRegressor()], ids=str)
def test_the_fit_does_not_depend_on_threads_and_restores_them(cross, model):
    X, Z, y = cross
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            before = threadpool_info()
            found.append(model.fit(Samples(X, Z), y).coef_)
            assert threadpool_info() == before
    assert_array_equal(*found)


def test_large_data_reach_double_precision_when_the_fit_is_exact():
    X, Z, y, B = low_rank_problem((40, 40), 2, 500, noise=None)
    model = KruskalRegressor(2).fit(Samples(X + 1000, Z), y)
    assert_allclose(model.coef_, B, atol=1e-9)


def test_verbose_reports_starts(problem, capsys):
    X, _, y, _ = problem
    KruskalRegressor(n_init=2, verbose=True).fit(X, y)
    assert "start 2" in capsys.readouterr().err
    KruskalRegressor(n_init=2).fit(X, y)
    assert capsys.readouterr().err == ""
