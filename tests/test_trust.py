"""Signal that looks like damage is kept, and what the model does not know it says."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from benchmarks import trust
from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor, datasets
from tensorhuber._solvers import penalised
from tests.conftest import block_problem, rms, scores


def figures(case, *more, seeds=(0, 1)):
    return np.array([list(case(seed, *more).values()) for seed in seeds])


@pytest.fixture(scope="module")
def spectra():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 120)
    bands = np.exp(-(((grid - np.array([[0.2], [0.45], [0.6], [0.8]])) / 0.06) ** 2))
    amounts = rng.uniform(0.5, 1.5, (400, 4))
    X, y = amounts @ bands + 0.002 * rng.normal(size=(400, 120)), amounts[:, 1] + 0.02 * rng.normal(size=400)
    return TensorRegressor().fit(X[:100], y[:100]), X[100:], y[100:], bands


@pytest.mark.parametrize("shape", [(16, 16), (200,)])
def test_an_overdose_and_a_blank_are_predicted(shape):
    assert figures(trust.overdose, shape).max() < 0.1


def test_a_severe_lesion_is_still_a_lesion():
    assert figures(trust.severe_lesions).min() >= 0.98


def test_a_lesion_at_a_random_place_can_be_the_label():
    auc, gain = figures(trust.wandering_lesions).min(axis=0)
    assert auc > 0.85
    assert gain > -0.03


def test_a_subgroup_is_no_outlier():
    assert figures(trust.subgroup).mean() < 1.05


def test_wrong_values_beside_a_subgroup_are_still_rejected():
    rng = np.random.default_rng(0)
    X, is_high = rng.normal(size=(900, 10, 10)), rng.random(900) < 0.1
    X[is_high, 6:9, 6:9] += 3
    truth = X[:, :3, :3].sum(axis=(1, 2)) + 10 * is_high
    y = truth + rng.normal(size=900)
    clean = rms(TensorRegressor().fit(X[:400], y[:400]).predict(X[400:]) - truth[400:])
    y[:20] += 200 * (-1) ** np.arange(20)
    model = TensorRegressor().fit(X[:400], y[:400])
    assert model.outliers_[:20].all()
    assert rms(model.predict(X[400:]) - truth[400:]) < 1.2 * clean


@pytest.mark.filterwarnings("ignore:Many samples")
def test_near_copies_do_not_shrink_intervals():
    assert figures(trust.near_copies, seeds=range(4)).mean() > 0.85


def test_intervals_follow_uneven_noise():
    overall, worst = figures(trust.uneven_noise, seeds=range(4)).mean(axis=0)
    assert 0.87 < overall < 0.93
    assert worst > 0.8


def test_clean_responses_are_no_outliers():
    assert figures(trust.clean_responses).max() <= 0.02


def test_a_rare_class_gets_honest_probabilities():
    assert figures(trust.rare_class).mean() < 1.03


@pytest.mark.parametrize("change", ["shifted", "flat", "small unit", "large unit", "new band"])
def test_foreign_spectra_are_out_of_domain(spectra, change):
    model, X, *_ = spectra
    foreign = {
        "shifted": np.roll(X, 1, axis=1),
        "flat": np.ones_like(X),
        "small unit": 1e-6 * X,
        "large unit": 1e6 * X,
        "new band": X + 0.05 * np.sin(np.arange(120) / 4),
    }[change]
    assert (model.diagnose(X)["verdict"] == "out of domain").mean() <= 0.03
    assert (model.diagnose(foreign)["verdict"] == "out of domain").mean() >= 0.95
    assert np.median(np.ptp(model.predict_interval(foreign), axis=1)) > 2 * np.ptp(
        model.predict_interval(X[:1])
    )


def test_distances_and_intervals_grow_with_an_extreme(spectra):
    model, X, _, bands = spectra
    images = X[0] + np.outer([0, 5, 10, 20], bands[1])
    table = model.diagnose(images)
    assert not table["replaced"].any()
    assert (np.diff(table["score_distance"]) > 0).all()
    assert (np.diff(np.ptp(model.predict_interval(images), axis=1)) > 0).all()


def test_predict_warns_once_with_counts(spectra):
    model, X, *_ = spectra
    X = X[:10].copy()
    with warnings.catch_warnings(action="error"):
        model.predict(X)
    X[:2, 30], X[2:5] = 50, np.roll(X[2:5], 2, axis=1)
    with pytest.warns(UserWarning, match="Of 10 samples: 2 had corrupt cells.* 3 out of domain") as caught:
        model.predict(X)
    assert len(caught) == 1


def test_a_cloud_shaped_like_the_signal_keeps_both_readings():
    X, _, _, B = block_problem(260, (20, 20), blur=0.6)
    y = scores(X, B) + np.random.default_rng(0).normal(size=260)
    model, clouded = TensorRegressor().fit(X[:200], y[:200]), X[200:] + 9 * B
    assert_allclose(model.predict(clouded), scores(clouded, model.coef_) + model.intercept_)
    lower, upper = model.predict_interval(clouded).T
    assert np.mean(lower < y[200:]) > 0.8
    assert (upper > scores(clouded, B)).all()


def test_verdict_weight_and_prediction_agree():
    X, Z, y, _ = block_problem()
    table = TensorRegressor().fit(Samples(X, Z), y).diagnosis_
    ok, outliers = (table[table["verdict"] == verdict] for verdict in ("ok", "outlier"))
    assert_allclose(table["prediction"] + table["residual"], y)
    assert ok["weight"].mean() > 0.97
    assert ok["weight"].min() >= 0.5 > outliers["weight"].max()
    assert outliers["residual"].abs().min() > 3


def test_an_empty_image_has_no_class():
    X, _, y, _ = block_problem(60, (4, 4))
    model = TensorClassifier("smooth").fit(X, np.where(y > 0, "ill", "well"))
    before, X[0] = model.predict(X), np.nan
    assert np.isnan(model.predict(X)[0])
    assert np.isnan(model.predict_proba(X)[0]).all()
    assert_array_equal(model.predict(X)[1:], before[1:])


def test_the_papers_estimator_says_when_it_breaks_down():
    X, Z, y = datasets.simulate(datasets.cross(), 500, seed=0)
    with warnings.catch_warnings(action="error"):
        KruskalRegressor(2).fit(Samples(X, Z), y)
    y[:50] = 1e4 * (-1) ** np.arange(50)
    with pytest.warns(UserWarning, match="broken the fit down"):
        KruskalRegressor(2, n_init=1).fit(Samples(X, Z), y)


def test_a_solver_says_when_it_stops_at_its_cap(monkeypatch):
    monkeypatch.setitem(penalised.MOST_STEPS, penalised.EXACT, 2)
    X, _, y, _ = block_problem(60, (4, 4))
    with pytest.warns(ConvergenceWarning, match="stopped at its cap"):
        TensorRegressor(penalty="lasso", strength=0.1).fit(X, y)
