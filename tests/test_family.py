"""Classes, counts, quantiles, Tucker, penalties and standard errors, against other libraries."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model
from sklearn.metrics import roc_auc_score

from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor
from tests.conftest import block_problem, low_rank_problem, scores


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    X = 3 * rng.normal(size=(150, 8)) @ (np.eye(8) + 0.3) + 2
    return X, (X - 2) @ [0.2, -0.3, 0, 0, 0.1, 0, 0, 0], rng


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"penalty": "lasso"}, linear_model.Lasso(0.3, tol=1e-12)),
        ({"penalty": "lasso", "positive": True}, linear_model.Lasso(0.3, positive=True, tol=1e-12)),
        ({"penalty": "elastic_net"}, linear_model.ElasticNet(0.3, tol=1e-12)),
        ({"penalty": "ridge"}, linear_model.Ridge(0.3 * 150)),
        ({"penalty": "ridge", "positive": True}, linear_model.Ridge(0.3 * 150, positive=True, tol=1e-12)),
        (
            {"penalty": "ridge", "loss": "poisson"},
            linear_model.PoissonRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-12),
        ),
        (
            {"penalty": "lasso", "loss": "quantile", "quantile": 0.8},
            linear_model.QuantileRegressor(quantile=0.8, alpha=0.3),
        ),
    ],
)
def test_order_one_regression_agrees_with_scikit_learn(table, settings, peer):
    X, eta, rng = table
    y = rng.poisson(np.exp(eta)) if settings.get("loss") == "poisson" else 5 * eta + rng.normal(size=150)
    model = TensorRegressor(**{"loss": "squared", "strength": 0.3, "screen": False, **settings}).fit(X, y)
    assert_allclose(
        np.append(model.coef_, model.intercept_), np.append(peer.fit(X, y).coef_, peer.intercept_), atol=1e-4
    )
    assert_allclose(model.coef_ == 0, np.abs(peer.coef_) < 1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("strength", [0.001, 0.1])
def test_order_one_classes_agree_with_scikit_learn(table, n_classes, strength):
    X, eta, rng = table
    y = np.digitize(eta + rng.logistic(size=150), [0, 1.5][: n_classes - 1])
    model = TensorClassifier(loss="logistic", penalty="ridge", strength=strength, screen=False).fit(X, y)
    peer = linear_model.LogisticRegression(alpha=150 * strength, solver="newton-cg", tol=1e-12).fit(X, y)
    assert_allclose(model.coef_, peer.coef_.squeeze(), atol=1e-4)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-4)


def test_fused_penalty_reaches_the_minimum_of_its_dual(table):
    X, eta, _ = table
    model = TensorRegressor(
        loss="squared", penalty="fused", strength=0.2, screen=False, fit_intercept=False
    ).fit(X, eta)
    D, inverse = np.r_[np.diff(np.eye(8), axis=0), 0.5 * np.eye(8)], np.linalg.inv(X.T @ X / 150)

    def dual(u):
        rest = X.T @ eta / 150 - D.T @ u
        return rest @ inverse @ rest / 2, -D @ inverse @ rest

    u = minimize(dual, np.zeros(15), jac=True, bounds=[(-0.2, 0.2)] * 15, tol=1e-15).x
    assert_allclose(model.coef_, inverse @ (X.T @ eta / 150 - D.T @ u), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"penalty": "lasso"},
        {"penalty": "fused"},
        {"penalty": "elastic_net", "positive": True},
        {"positive": True},
    ],
)
def test_tuned_penalties_on_factors(settings):
    X, Z, y, B = block_problem()
    model = TensorRegressor(**settings).fit(Samples(X, Z), y)
    assert norm(model.coef_ - B) < 0.12 * norm(B)
    assert (model.coef_ == 0).mean() > 0.25
    assert not model.positive or min(factor.min() for factor in model.factors_) >= 0
    again = TensorRegressor(**{"penalty": "ridge", **settings}, strength=model.strength_).fit(
        Samples(X, Z), y
    )
    assert_allclose(again.coef_, model.coef_, atol=0.05)


@pytest.mark.parametrize("rank", [(3, 2, 2), None])
def test_tucker(rank):
    rng = np.random.default_rng(0)
    factors = [np.linalg.qr(rng.normal(size=pair))[0] for pair in [(9, 3), (8, 2), (7, 2)]]
    B = 4 * np.einsum("abc,ia,jb,kc->ijk", rng.normal(size=(3, 2, 2)), *factors)
    X = rng.normal(size=(400, 9, 8, 7))
    model = TensorRegressor("tucker", rank=rank).fit(X, scores(X, B) + 0.3 * rng.standard_t(2, 400))
    assert model.rank_ == (3, 2, 2)
    assert norm(model.coef_ - B) < 0.03 * norm(B)
    for form in ("tucker", "cp"):
        assert_allclose(model.to_tensorly(form).to_tensor(), model.coef_, atol=1e-9)


@pytest.mark.parametrize(("structure", "level"), [("auto", 0.1), ("auto", 0.9), ("cp", 0.9), ("sharp", 0.1)])
def test_quantiles_hold_their_level_and_follow_the_spread(structure, level):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 6, 6))
    y = X[:, :3, :3].sum(axis=(1, 2)) + (1.1 + X[:, 5, 5]) * rng.normal(size=4000)
    model = TensorRegressor(structure, loss="quantile", quantile=level).fit(X[:800], y[:800])
    assert np.mean(y[800:] < model.predict(X[800:])) == pytest.approx(level, abs=0.03)
    assert model.coef_[5, 5] * np.sign(level - 0.5) > 0.5


@pytest.mark.parametrize("wild", [500, 1e9])
def test_counts_resist_wild_ones(wild):
    X, _, _, B = block_problem(400, (10, 10))
    mean = np.exp(1 + 0.2 * scores(X, B))
    y = np.random.default_rng(0).poisson(mean)
    y[:10] = wild
    model = TensorRegressor(loss="poisson").fit(X, y)
    assert norm(model.coef_ - 0.2 * B) < 0.2 * norm(0.2 * B)
    assert model.outliers_[:10].all()
    lower, upper = model.predict_interval(X[10:]).T
    assert (lower >= 0).all()
    assert 0.85 < np.mean((lower <= y[10:]) & (y[10:] <= upper)) < 0.97


def test_classifier_resists_wrong_labels_and_is_calibrated():
    X, _, _, B = block_problem(2400, (12, 12))
    truth = np.random.default_rng(0).random(2400) < expit(2 * scores(X, B))
    y = np.where(truth[:400] ^ (np.arange(400) < 40), "ill", "well")
    model = TensorClassifier().fit(X[:400], y)
    assert roc_auc_score(~truth[400:], model.decision_function(X[400:])) > 0.96
    assert model.outliers_[:40].mean() > 0.4 > 0.05 > model.outliers_[40:].mean()
    assert np.mean((model.predict_proba(X[400:])[:, 0] - truth[400:]) ** 2) < 0.08


def test_three_separable_classes_with_holes_and_weights():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    X = rng.normal(size=(300, 6, 6)) + 4 * np.eye(6)[codes][:, :, None]
    X[::7, 0, 0] = np.nan
    y = np.array([10, -1, 7])[codes]
    model = TensorClassifier(class_weight="balanced").fit(X[:150], y[:150])
    assert model.coef_.shape == (3, 6, 6)
    assert np.abs(model.coef_).max() < 100
    assert model.score(X[150:], y[150:]) > 0.98


def test_class_weight_moves_the_boundary():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4, 4))
    y = X[:, 0, 0] + rng.logistic(size=300) > 2
    plain, balanced = (
        TensorClassifier("smooth", class_weight=weight).fit(X, y).predict(X).mean()
        for weight in (None, "balanced")
    )
    assert plain < 0.15 < 0.25 < balanced
    with pytest.raises(ValueError, match="only one class"):
        TensorClassifier().fit(X, np.ones(300))


def test_order_one_standard_errors_are_those_of_least_squares(table):
    X, eta, rng = table
    y = eta + rng.normal(size=150)
    model, peer = (
        KruskalRegressor(loss="squared", tol=1e-10).fit(Samples(X[:, 2:], X[:, :2]), y),
        sm.OLS(y, sm.add_constant(X)).fit(),
    )
    assert_allclose(np.append(model.covariate_coef_std_, model.coef_std_), peer.bse[1:], rtol=1e-6)
    assert f"{peer.bse[0]:.4g}" in model.summary()


@pytest.mark.parametrize(("shape", "noise"), [((9, 8), "contaminated"), ((6, 5, 4), "gaussian")])
def test_intervals_from_standard_errors_cover(shape, noise):
    covered = []
    for seed in range(30):
        X, Z, y, B = low_rank_problem(shape, 2, 160, seed, noise)
        model = KruskalRegressor(2).fit(Samples(X, Z), y)
        covered.append(np.mean(np.abs(model.coef_ - B) < 1.96 * model.coef_std_))
    assert 0.92 < np.mean(covered) < 0.975


def test_a_class_between_two_others_is_not_masked():
    rng = np.random.default_rng(0)
    y = rng.choice(4, 1400, p=[0.35, 0.1, 0.2, 0.35])
    X = rng.normal(size=(1400, 5, 4)) + 1.2 * y[:, None, None] * (np.arange(4) < 3)
    assert TensorClassifier("smooth").fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.93
