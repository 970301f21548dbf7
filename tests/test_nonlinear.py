"""`nonlinear=True`: it follows curves, is as robust as the linear fit, and leaves that fit as it was."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from tensorhuber import Samples, TensorClassifier, TensorRegressor, evaluate, load, plotting, save
from tensorhuber._selection import fitting
from tests.conftest import block_problem, rms, scores

rng = np.random.default_rng(0)
X, Z, _, B = block_problem(600, (10, 9), blur=2.0)
Z, NOISE = Z[:, :1], 0.2 * rng.normal(size=600)
FIRST, SECOND = (values / values.std() for values in (scores(X, B), X[:, 7:, 6:].sum(axis=(1, 2))))
CURVED = FIRST + SECOND**2
TRAIN, TEST = Samples(X, Z)[:300], Samples(X, Z)[300:]


def fitted(y, data=TRAIN, kind=TensorRegressor, **settings):
    return kind("smooth", nonlinear=True, **settings).fit(data, y[:300])


@pytest.mark.parametrize("truth", [CURVED, np.tanh(2 * FIRST), FIRST * (1 + Z[:, 0]), FIRST + Z[:, 0] ** 2])
def test_it_follows_a_curve_and_keeps_the_linear_maps(truth):
    model, linear = fitted(truth + NOISE), TensorRegressor("smooth").fit(TRAIN, (truth + NOISE)[:300])
    assert rms(model.predict(TEST) - truth[300:]) < 0.55 * rms(linear.predict(TEST) - truth[300:])
    assert_array_equal([model.coef_, model.pattern_], [linear.coef_, linear.pattern_])
    assert (model.blend_["nonlinear"] > 0.5, sum(model.blend_.values())) == (True, pytest.approx(1))
    lower, upper = model.predict_interval(TEST).T
    assert 0.84 < np.mean((lower < (truth + NOISE)[300:]) & ((truth + NOISE)[300:] < upper)) < 0.97


@pytest.mark.parametrize("y", [FIRST + NOISE, NOISE])
def test_it_adds_nothing_to_a_linear_truth(y):
    assert_array_equal(fitted(y).predict(TEST), TensorRegressor("smooth").fit(TRAIN, y[:300]).predict(TEST))


def test_wrong_y_holes_and_clouds():
    images, y = X.copy(), CURVED + NOISE + 20 * (np.arange(600) % 10 == 0)
    images[rng.random(X.shape) < 0.05], images[::7, 4, 2:6] = np.nan, 30
    data = Samples(images, Z, groups=np.arange(600) // 5)
    model = fitted(y, data[:300])
    assert rms(model.predict(data[300:]) - CURVED[300:]) < 1.3 * rms(
        fitted(CURVED + NOISE).predict(TEST) - CURVED[300:]
    )
    assert model.outliers_[::10].all()


def test_far_from_training_it_is_the_linear_fit():
    model, far = fitted(CURVED + NOISE, screen=False), 20 * X[300:]
    assert_allclose(
        model.predict(Samples(far, Z[300:])),
        scores(far, model.coef_) + Z[300:] @ model.covariate_coef_ + model.intercept_,
    )


def test_the_normalised_view_ignores_gain_and_offset():
    spectra = np.sin(np.linspace(0, 9, 40)) + 0.1 * FIRST[:, None] * np.cos(np.linspace(0, 20, 40))
    spectra = spectra * np.exp(rng.normal(0, 0.4, (600, 1))) + rng.normal(size=(600, 1))
    model = fitted(FIRST + 0.1 * NOISE, spectra[:300], screen=False)
    assert model.selection_.sort_values("weight")["setting"].iloc[-1] == "normalised view"
    assert np.median(np.abs(model.predict(spectra[300:]) - FIRST[300:])) < 0.02


@pytest.mark.parametrize("edges", [[1], [0, 2]])
def test_classes(edges):
    labels = np.digitize(CURVED + NOISE, edges)
    chances = fitted(labels, kind=TensorClassifier).predict_proba(TEST)
    linear = TensorClassifier("smooth").fit(TRAIN, labels[:300]).predict_proba(TEST)
    assert log_loss(labels[300:], chances) < 0.85 * log_loss(labels[300:], linear)
    assert chances.max(axis=1).mean() == pytest.approx(
        np.mean(chances.argmax(axis=1) == labels[300:]), abs=0.07
    )


def test_counts():
    mean = np.exp(2 + np.tanh(2 * FIRST))
    model = fitted(np.random.default_rng(0).poisson(mean), loss="poisson")
    assert rms(model.predict(TEST) / mean[300:] - 1) < 0.3
    assert model.blend_["nonlinear"] > 0.8


def test_beyond_the_pilot(monkeypatch):
    monkeypatch.setattr(fitting, "PILOT_ROWS", (150, 150))
    assert rms(fitted(CURVED + NOISE).predict(TEST) - CURVED[300:]) < 0.6


def test_importance_is_the_root_mean_square_slope():
    model = fitted(CURVED + NOISE, screen=False)
    slopes = np.zeros(B.shape)
    for cell in np.ndindex(B.shape):
        moved = X[:300].copy()
        moved[(slice(None), *cell)] += 0.01
        slopes[cell] = rms(model.predict(Samples(moved, Z[:300])) - model.predict(TRAIN)) / 0.01
    assert np.linalg.norm(model.importance_ - slopes * X.std(axis=0)) < 0.25 * np.linalg.norm(
        model.importance_
    )
    assert model.importance_[8, 7] > 2 * abs(model.coef_[8, 7]) * X.std()


def test_the_plot_follows_the_link():
    model = fitted(np.tanh(2 * FIRST) + NOISE)
    along, mean = plotting.response_curve(model, TEST, ax=Figure().subplots()).lines[0].get_data()
    assert rms(mean - np.tanh(2 * along)) < 0.2


def test_the_file_holds_nothing_of_a_training_sample(tmp_path):
    model = fitted(np.c_[CURVED + NOISE, FIRST + NOISE])
    save(model, tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict(TEST), model.predict(TEST))
    assert not [
        array.shape
        for array in np.load(tmp_path / "model.npz").values()
        if 300 in array.shape and array.dtype != bool and array.ndim > 1
    ]


def test_evaluate_says_when_it_would_do_better():
    assert "--nonlinear" in evaluate(TensorRegressor("smooth"), TRAIN, (CURVED + NOISE)[:300]).notes[0]
    assert not evaluate(TensorRegressor("smooth"), TRAIN, (FIRST + NOISE)[:300]).notes
