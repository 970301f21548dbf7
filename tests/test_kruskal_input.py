"""Hard input gives the right answer, and bad input a clear error."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from tensorhuber import KruskalRegressor, Samples
from tests.conftest import low_rank_problem


@pytest.fixture(params=["small", "float32", "alternating"])
def setting(request):
    """A problem and a way to fit it: in float64, large enough for float32, or by Algorithm 1."""
    size = {"shape": (36, 30), "n": 500} if request.param == "float32" else {}
    options = {"solver": "alternating", "n_init": 2} if request.param == "alternating" else {}

    def fit(X, Z, y, weights=None, **more):
        return KruskalRegressor(2, **{"tol": 1e-11, **options, **more}).fit(Samples(X, Z), y, weights)

    return fit, lambda **more: low_rank_problem(**size, **more)


def assert_same(first, second, gain=1.0):
    assert_allclose(first.coef_ / gain, second.coef_, atol=2e-4)


@pytest.mark.parametrize("value", [0.0, 7.3])
def test_constant_y(setting, value):
    fit, make = setting
    X, Z, y, _ = make()
    model = fit(X, Z, np.full_like(y, value), tol=None)
    assert_array_equal(model.coef_, 0)
    assert_allclose(model.predict(Samples(X, Z)), value)
    assert model.scale_ == 0


@pytest.mark.parametrize("outlier", [0, 500, 1e30])
def test_exact_fit(setting, outlier):
    fit, make = setting
    X, Z, y, B = make(noise=None)
    y[3] += outlier
    model = fit(X, Z, y, tol=None)
    assert_allclose(model.coef_, B, atol=1e-8)
    assert_allclose([model.intercept_, *model.covariate_coef_], [3, 1, -2], atol=1e-8)


def test_one_huge_y_counts_as_any_other_outlier(setting):
    fit, make = setting
    X, Z, y, _ = make()
    huge, large = y.copy(), y.copy()
    huge[5], large[5] = 1e30, 1e3
    assert_same(fit(X, Z, huge), fit(X, Z, large))


@pytest.mark.parametrize("share", [0.3, 0.5, 0.55, 0.8])
def test_many_zeros_in_y(setting, share):
    fit, make = setting
    X, Z, y, _ = make()
    y = np.where(np.arange(len(y)) < share * len(y), 0, y)
    model = fit(X, Z, y, tol=None)
    # B = 0 with a scale of zero is always open to the fit.
    assert model.criterion_ <= 1.001 * 0.732 * np.abs(y).sum()
    assert model.criterion_ <= 1.01 * fit(X, Z, y + 1e-4 * Z[::-1, 0], tol=None).criterion_


@pytest.mark.parametrize(("gain", "shift"), [(1, 1e6), (1e12, 0), (1e-12, 0)])
def test_units_of_y(setting, gain, shift):
    fit, make = setting
    X, Z, y, _ = make()
    plain, moved = fit(X, Z, y), fit(X, Z, gain * y + shift)
    assert_same(moved, plain, gain)
    assert moved.criterion_ / gain == pytest.approx(plain.criterion_, rel=1e-6)
    assert (moved.intercept_ - shift) / gain == pytest.approx(plain.intercept_, abs=1e-3)


@pytest.mark.parametrize(("gain", "shift"), [(1, 1000), (1e-25, 0), (1e25, 1e28)])
def test_units_of_x(setting, gain, shift):
    fit, make = setting
    X, Z, y, _ = make()
    plain, moved = fit(X, Z, y), fit(gain * X + shift, Z, y)
    assert_same(moved, plain, 1 / gain)
    assert moved.criterion_ == pytest.approx(plain.criterion_, rel=1e-6)


def test_a_large_mean_with_no_intercept(setting):
    fit, make = setting
    X, Z, y, B = make(noise="gaussian")
    model = fit(X + 1000, Z, y - 3 + 1000 * B.sum(), fit_intercept=False, tol=None, solver="newton")
    assert model.intercept_ == 0
    assert np.linalg.norm(model.coef_ - B) < 0.05 * np.linalg.norm(B)


def test_a_time_stamp_covariate(setting):
    fit, make = setting
    X, Z, y, _ = make()
    stamped = Z * [1e4, 1] + [1.7e12, 0]
    plain, model = fit(X, Z, y), fit(X, stamped, y)
    assert_same(model, plain)
    assert_allclose(model.predict(Samples(X, stamped)), plain.predict(Samples(X, Z)), atol=2e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_redundant_covariates_change_nothing(setting, fit_intercept):
    fit, make = setting
    X, Z, y, _ = make()
    wide = np.c_[Z, np.ones(len(y)), Z[:, 0], np.full(len(y), 0.1), 0 * y]
    plain, model = fit(X, Z, y), fit(X, wide, y, fit_intercept=fit_intercept)
    assert model.criterion_ == pytest.approx(plain.criterion_, rel=1e-7)
    assert_allclose(model.predict(Samples(X, wide)), plain.predict(Samples(X, Z)), atol=2e-3)
    assert (model.intercept_ != 0) == fit_intercept


def test_cells_that_are_constant_or_always_nan(setting):
    fit, make = setting
    X, Z, y, B = make()
    dead = np.zeros(B.shape, bool)
    dead[1], dead[3, 2] = True, True
    y -= X[:, dead] @ B[dead]
    constant, holes = fit(np.where(dead, 0.1, X), Z, y), fit(np.where(dead, np.nan, X), Z, y)
    assert_allclose(constant.coef_[~dead], holes.coef_[~dead], atol=2e-4)
    assert np.abs(constant.coef_ - B)[~dead].max() < 0.3
    assert_array_equal(holes.coef_[dead], 0)
    assert_array_equal(holes.predict(Samples(X, Z)), holes.predict(Samples(np.where(dead, np.nan, X), Z)))


def test_constant_x_leaves_the_covariates(problem):
    X, Z, y, _ = problem
    model = KruskalRegressor(2, loss="squared", tol=1e-10).fit(Samples(np.full_like(X, 0.3), Z), y)
    assert_array_equal(model.coef_, 0)
    assert_allclose(model.covariate_coef_, np.linalg.lstsq(np.c_[Z, np.ones(160)], y)[0][:2])


@pytest.mark.parametrize("shape", [(1, 7), (7, 1), (5, 1, 6), (1, 1)])
def test_a_mode_of_length_one(setting, shape):
    X, Z, y, B = low_rank_problem(shape, noise=None)
    model = setting[0](X, Z, y)
    assert_allclose(model.coef_, B, atol=1e-7)
    assert [factor.shape for factor in model.factors_] == [(size, 2) for size in shape]


def test_types_and_layouts_give_one_fit_and_stay_unchanged(setting):
    fit, make = setting
    X, Z, y, _ = make()
    X = np.rint(40 * X + 128).clip(0, 255)
    plain = fit(X, Z, y)
    for variant in (X.astype(np.uint8), X.astype(np.float32), np.asfortranarray(X), X.astype(">f8")):
        arrays = variant, Z.copy(), y.copy()
        for array in arrays:
            array.flags.writeable = False
        assert_same(fit(*arrays), plain)
    with pytest.warns(UserWarning, match="column-vector"):
        assert_array_equal(fit(X, Z, y[:, None]).coef_, plain.coef_)


def test_weights_are_frequencies(setting):
    fit, make = setting
    X, Z, y, _ = make()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = fit(*(np.repeat(array, weights, axis=0) for array in (X, Z, y)))
    X[weights == 0], y[weights == 0] = np.nan, 1e99
    weighted = fit(X, Z, y, weights)
    assert_same(weighted, repeated)
    assert weighted.criterion_ == pytest.approx(repeated.criterion_, rel=1e-7)


def test_a_prediction_does_not_depend_on_its_batch(setting):
    fit, make = setting
    X, Z, y, _ = make()
    model, data = fit(X, Z, y, tol=None), Samples(X, Z)
    whole = model.predict(data)
    assert_array_equal([model.predict(data[row])[0] for row in range(20)], whole[:20])
    assert_allclose(whole, np.tensordot(X, model.coef_, 2) + Z @ model.covariate_coef_ + model.intercept_)


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X, Z, y: m.set_params(rank=20).fit(X, y), "K = 222.*largest rank that fits is 14"),
        (lambda m, X, Z, y: m.fit(X[:13], y[:13]), "rank 1 needs 14 samples"),
        (lambda m, X, Z, y: m.fit(X, y, np.full(160, 1 / 160)), "frequencies"),
        (lambda m, X, Z, y: m.fit(X, y[1:]), "X has 160.*y has 159"),
        (lambda m, X, Z, y: m.fit(X.T, y), "samples first"),
        (lambda m, X, Z, y: m.fit(Samples(X, Z[1:]), y), "covariates has 159"),
        (lambda m, X, Z, y: m.fit(X, np.c_[y, y]), r"shape \(160, 2\)"),
        (lambda m, X, Z, y: m.fit(spoiled(X, (7, 1, 1), -np.inf), y), "infinity in row 7"),
        (lambda m, X, Z, y: m.fit(spoiled(X, (7, 1, 1), np.nan), y), "NaN in row 7"),
        (lambda m, X, Z, y: m.fit(spoiled(X, (0, 1, 1), np.nan), y), "NaN in row 0 "),
        (lambda m, X, Z, y: m.fit(np.ma.masked_equal(X, X[9, 0, 0]), y), "NaN in row 9"),
        (lambda m, X, Z, y: m.fit(X * np.nan, y), "Every cell"),
        (lambda m, X, Z, y: m.fit(X, spoiled(y, [2, 4], np.nan)), "NaN in y, in rows 2, 4"),
        (lambda m, X, Z, y: m.fit(Samples(X, spoiled(Z, 3, np.inf)), y), "infinity in covariates, in row 3"),
        (lambda m, X, Z, y: m.fit(Samples(X, ["1"] * 159 + ["n/a"]), y), "numbers only"),
        (lambda m, X, Z, y: m.fit(X, y, spoiled(0 * y + 1, 1, -1)), "negative in row 1"),
        (lambda m, X, Z, y: m.fit(X, y).predict(X.transpose(0, 2, 1)), r"fitted on \(N, 6, 5\)"),
        (lambda m, X, Z, y: m.fit(X, y).predict(X[0]), r"X\[None\]"),
        (lambda m, X, Z, y: m.fit(X, y).predict(spoiled(X, (8, 0, 0), np.nan)), "NaN in row 8"),
        (lambda m, X, Z, y: m.fit(Samples(X, Z), y).predict(X), "fitted with 2 covariates"),
        (lambda m, X, Z, y: m.fit(X, y).predict(Samples(X, Z)), "fitted with 0 covariates"),
    ],
)
def test_bad_input(problem, call, message):
    with pytest.raises(ValueError, match=message):
        call(KruskalRegressor(), *problem[:3])


def test_reordered_covariates_and_other_axes_are_refused(problem):
    X, Z, y, _ = problem
    table, axes = pd.DataFrame(Z, columns=["age", "dose"]), {"time": None, "nm": np.arange(5.0)}
    model = KruskalRegressor().fit(Samples(X, table, axes=axes), y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(Samples(X, table[["dose", "age"]]))
    with pytest.raises(ValueError, match="Axis 'nm'"):
        model.predict(Samples(X, table, axes={**axes, "nm": np.arange(5.0) + 1}))


@pytest.mark.parametrize(
    "bad",
    [
        {"rank": 0},
        {"rank": 1.5},
        {"rank": True},
        {"loss": "l1"},
        {"c": -1},
        {"c": np.nan},
        {"solver": None},
        {"n_init": 0},
        {"tol": "a"},
        {"max_iter": 0},
        {"fit_intercept": "no"},
        {"device": "abacus"},
        {"random_state": -1},
    ],
    ids=str,
)
def test_invalid_settings(problem, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        KruskalRegressor(**bad).fit(problem[0], problem[2])


def test_an_unfinished_fit_warns(setting):
    fit, make = setting
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit(*make()[:3], max_iter=2)
