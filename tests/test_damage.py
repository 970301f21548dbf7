"""Holes, clouds and corrupt samples, in training and in prediction."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensorhuber import KruskalRegressor, Samples, TensorRegressor
from tests.conftest import block_problem, rms, scores

N = 200


@pytest.fixture(scope="module")
def study():
    X, Z, y, B = block_problem(2 * N, (28, 28), blur=1.5)
    return X[:N], Z[:N], y[:N], X[N:], Z[N:], scores(X[N:], B) + Z[N:].sum(axis=1)


@pytest.fixture(scope="module")
def clean(study):
    return TensorRegressor().fit(Samples(*study[:2]), study[2])


def damaged(X, kind):
    X, rng = X.copy(), np.random.default_rng(1)
    rows = np.arange(len(X) // 10 * (1 if kind in ("gain", "noise", "blank") else 3))
    for row in rows:
        a, b = rng.integers(22, size=2)
        patch = X[row, a : a + 6, b : b + 6]
        match kind:
            case "cloud":
                patch += 8
            case "hole":
                patch[:] = np.nan
            case "fill value":
                patch[:] = -3e38
            case "scattered":
                X[row, rng.random(X.shape[1:]) < 0.1] = np.nan
            case "hot pixel":
                X[row, a, b] = 30
            case "stripe":
                X[row, a] += 4
            case "gain":
                X[row] = 10 * X[-1 - row]
            case "noise":
                X[row] = rng.normal(size=X.shape[1:])
            case "blank":
                X[row] = 0
    return X, rows


@pytest.mark.parametrize(
    "kind", ["cloud", "hole", "fill value", "scattered", "hot pixel", "stripe", "gain", "noise", "blank"]
)
def test_damage_in_training_is_found_and_costs_little(study, kind):
    X, Z, y, new, new_Z, truth = study
    X, rows = damaged(X, kind)
    before = X.copy()
    model = TensorRegressor().fit(Samples(X, Z), y)
    assert rms(model.predict(Samples(new, new_Z)) - truth) < 1
    assert np.mean(model.damaged_[rows] >= (1 if kind in ("gain", "noise", "blank") else 1e-3)) > 0.8
    assert np.mean(model.damaged_[len(rows) :] > 0) < 0.02
    assert_array_equal(X, before)


@pytest.mark.parametrize("kind", ["cloud", "hole", "scattered", "hot pixel"])
def test_new_damage_is_repaired_whatever_the_batch(study, clean, kind):
    *_, new, Z, truth = study
    broken, rows = damaged(new, kind)
    data = Samples(broken, Z)
    predicted, naive = (
        clean.predict(data),
        scores(np.nan_to_num(broken), clean.coef_) + Z @ clean.covariate_coef_,
    )
    assert np.abs(predicted - truth)[rows].mean() < 0.5 * np.abs(naive - truth)[rows].mean()
    assert_allclose([clean.predict(data[[row]])[0] for row in range(6)], predicted[:6], rtol=1e-9)
    table, cells = clean.diagnose(data, return_cells=True)
    assert cells[broken != new].mean() > 0.98 > 0.01 > cells[broken == new].mean()
    assert set(table["verdict"][rows]) <= {"filled", "repaired"}


def test_intervals_widen_with_damage_and_still_cover(study, clean):
    *_, new, Z, truth = study
    widths = []
    for size in (0, 4, 8):
        broken = new.copy()
        broken[:, 8 : 8 + size, 8 : 8 + size] = np.nan
        lower, upper = clean.predict_interval(Samples(np.ma.masked_invalid(broken), Z)).T
        widths.append(np.mean(upper - lower))
        assert np.mean((lower < truth) & (truth < upper)) > 0.82
    assert widths[0] < widths[1] < widths[2]


def test_a_lost_band_is_filled_from_the_bands_that_it_correlates_with():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6, 6, 2)) @ rng.normal(size=(2, 8)) + 0.05 * rng.normal(size=(200, 6, 6, 8))
    y = X[:, 1:4, 1:4, 2:5].sum(axis=(1, 2, 3))
    X[np.arange(0, 200, 3), :, :, rng.integers(8, size=67)] = np.nan
    assert rms(TensorRegressor().fit(X[:150], y[:150]).predict(X[150:]) - y[150:]) < 0.1 * y.std()


@pytest.mark.parametrize("kind", ["skewed", "heavy", "sparse", "binary", "counts"])
def test_clean_data_of_other_shapes_is_left_alone(kind):
    rng, size = np.random.default_rng(0), (800, 12, 12)
    X = {
        "skewed": rng.lognormal(size=size),
        "heavy": rng.standard_t(3, size),
        "sparse": rng.normal(size=size) * (rng.random(size) < 0.05),
        "binary": rng.random(size) < 0.1,
        "counts": rng.poisson(0.7, size),
    }[kind]
    y = X[:, 3:8, 2:7].sum(axis=(1, 2)) + 0.5 * rng.normal(size=800)
    on, off = (
        rms(TensorRegressor(screen=screen).fit(X[:200], y[:200]).predict(X[200:]) - y[200:])
        for screen in (True, False)
    )
    assert on < 1.02 * off


def test_a_lesion_that_drives_y_is_kept(study):
    X, Z, _, new, new_Z, _ = (part.copy() for part in study)
    for images in (X, new):
        images[:10, 20:25, 20:25] += np.linspace(8, 14, 10)[:, None, None]
    B = np.zeros((28, 28))
    B[20:25, 20:25] = 0.1
    model = TensorRegressor().fit(Samples(X, Z), scores(X, B) + np.random.default_rng(0).normal(size=N))
    assert not model.damaged_.any()
    assert rms((model.predict(Samples(new, new_Z)) - scores(new, B))[:10]) < 2


def test_an_extreme_sample_is_kept_only_if_it_fits():
    X, Z, y, B = block_problem(150, (12, 12), noise="gaussian", blur=1)
    y[0] += 9 * scores(X, B)[0]
    X[:2] *= 10
    Z[2, 0] = 1e6
    model = TensorRegressor().fit(Samples(X, Z), y)
    assert model.diagnosis_["verdict"][:3].tolist() == ["unusual", "rejected", "rejected"]
    assert model.damaged_[:3].tolist() == [0, 1, 1]
    assert model.diagnose(Samples(X, Z), y)["verdict"][:3].tolist() == ["unusual", "rejected", "rejected"]
    assert_allclose(model.covariate_coef_, 1, atol=0.3)


def test_without_screening_holes_are_filled_and_nothing_else(study):
    X, Z, y, *_ = study
    X, rows = damaged(X, "cloud")
    X[-1, 0, :7] = np.nan
    model = TensorRegressor("smooth", screen=False).fit(Samples(X, Z), y)
    assert_allclose(model.damaged_, np.eye(N)[-1] * 7 / 784)
    assert_allclose(
        model.predict(Samples(X, Z))[rows],
        (scores(X, model.coef_) + Z @ model.covariate_coef_ + model.intercept_)[rows],
    )


def test_repairs_make_no_copy_of_x():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((24000, 32, 32), np.float32)
    X[::50, :4, :4] = np.nan
    tracemalloc.start()
    TensorRegressor(rank=1, loss="huber").fit(X, X[:, 9, 9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * X.nbytes


def test_what_cannot_be_repaired_is_named(study, clean):
    X, Z, y = (part.copy() for part in study[:3])
    X[3, 0, 0] = np.nan
    with pytest.raises(ValueError, match="TensorRegressor"):
        KruskalRegressor().fit(X, y)
    X[[5, 9]] = np.nan
    with pytest.raises(ValueError, match=r"no observed cell in rows 5, 9"):
        TensorRegressor().fit(X, y)
    with pytest.warns(UserWarning, match="2 with no observed cell"):
        assert np.flatnonzero(np.isnan(clean.predict(Samples(X, Z)))).tolist() == [5, 9]
    assert np.flatnonzero(np.isnan(clean.predict_interval(Samples(X, Z))[:, 0])).tolist() == [5, 9]
    assert clean.diagnose(Samples(X, Z), y).query("verdict == 'empty'").index.tolist() == [5, 9]
    X[7, 1, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in row 7"):
        TensorRegressor().fit(X, y)
    Z[4, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in covariates, in row 4"):
        TensorRegressor().fit(Samples(X, Z), y)


def test_a_cloud_on_a_small_patch_is_repaired():
    X, _, _, B = block_problem(300, (6, 6, 7), blur=1.5)
    model = TensorRegressor().fit(X[:200], scores(X, B)[:200])
    X[200:, 2:5, 2:4] += 60
    assert (model.diagnose(X[200:])["replaced"] > 0.16).all()


def test_long_tails_excuse_no_cloud():
    images, _, target, _ = block_problem(300, (16, 14), noise="gaussian", blur=1.0)
    images[:, 0, :3] = np.random.default_rng(0).standard_t(1, (300, 3))
    model, cloudy = TensorRegressor("smooth").fit(images[:250], target[:250]), images[250:].copy()
    cloudy[:, 9:14, 3:8] += 12
    assert model._screen.limits[0] > 20
    assert model.diagnose(cloudy, return_cells=True)[1][:, 9:14, 3:8].mean() > 0.9
