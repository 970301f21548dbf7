"""TensorRegressor: accuracy, invariances, and what it reports."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit

from tensorhuber import KruskalRegressor, Samples, TensorRegressor, datasets
from tests.conftest import block_problem, low_rank_problem, rms, scores


@pytest.fixture(scope="module")
def fitted():
    X, Z, y, B = block_problem()
    return TensorRegressor().fit(Samples(X, Z), y), X, Z, y, B


def test_it_beats_the_papers_estimator_without_being_told_the_rank(fitted):
    model, X, Z, y, B = fitted
    paper = KruskalRegressor(1).fit(Samples(X, Z), y)
    assert norm(model.coef_ - B) < 0.6 * norm(paper.coef_ - B)
    assert model.rank_ == 1
    assert sum(model.blend_.values()) == pytest.approx(1) == model.selection_["weight"].sum()
    assert set(model.selection_["structure"]) == set(model.blend_) == {"cp", "smooth", "sharp"}


def test_a_prediction_is_the_linear_model(fitted):
    model, X, Z, _, _ = fitted
    assert_allclose(
        model.predict(Samples(X, Z)), scores(X, model.coef_) + Z @ model.covariate_coef_ + model.intercept_
    )


def test_outliers_are_the_samples_with_wild_noise(fitted):
    model, X, Z, y, B = fitted
    noise = np.abs(y - scores(X, B) - Z.sum(axis=1))
    assert model.outliers_[noise > 6].all()
    assert not model.outliers_[noise < 2].any()


def test_pattern_is_the_partial_covariance():
    X, Z, y, _ = block_problem(blur=1)
    Z[:, 0] += X[:, 5, 5]
    model = TensorRegressor("smooth", screen=False).fit(Samples(X, Z), y)
    design, image = np.c_[np.ones(200), Z], scores(X, model.coef_)
    rest = image - design @ np.linalg.lstsq(design, image)[0]
    assert_allclose(model.pattern_, np.tensordot(rest, X, 1) / 200, atol=1e-6)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover(level):
    X, Z, y, _ = block_problem(2600, (8, 8), noise="gaussian")
    model = TensorRegressor().fit(Samples(X[:600], Z[:600]), y[:600])
    lower, upper = model.predict_interval(Samples(X[600:], Z[600:]), level).T
    assert np.mean((lower <= y[600:]) & (y[600:] <= upper)) == pytest.approx(level, abs=0.045)


@pytest.mark.parametrize("structure", ["auto", "cp", "smooth", "sharp"])
def test_units_do_not_matter(structure):
    X, Z, y, _ = block_problem(80, (8, 7))
    model = TensorRegressor(structure).fit(Samples(X, Z), y)
    other = TensorRegressor(structure).fit(Samples(1e-9 * (X + 1000), Z * 1e5 + 1.7e9), 1e12 * (y + 1e3))
    assert_allclose(other.coef_ / 1e21, model.coef_, atol=2e-3)


@pytest.mark.parametrize("structure", ["auto", "cp", "smooth", "sharp"])
def test_gross_outliers_change_little(structure):
    X, Z, y, B = block_problem(300, (10, 10), noise="gaussian")
    clean = norm(TensorRegressor(structure).fit(Samples(X, Z), y).coef_ - B)
    y[:30], y[0] = 1e4 * (-1) ** np.arange(30), 1e30
    assert norm(TensorRegressor(structure).fit(Samples(X, Z), y).coef_ - B) < 1.3 * clean + 0.15


@pytest.mark.parametrize(("shape", "rank"), [((12, 10), 2), ((7, 6, 5), 3)])
def test_cp_finds_the_rank_and_its_factors_give_coef(shape, rank):
    X, Z, y, B = low_rank_problem(shape, rank, 300)
    model = TensorRegressor("cp").fit(Samples(X, Z), y)
    assert model.rank_ == rank
    assert norm(model.coef_ - B) < 0.05 * norm(B)
    assert_allclose(model.to_tensorly().to_tensor(), model.coef_, atol=1e-9)
    assert_allclose(model.to_tensorly("tucker").to_tensor(), model.coef_, atol=1e-9)
    assert TensorRegressor(rank=1).fit(Samples(X, Z), y).rank_ == 1


def test_more_parameters_than_samples():
    signal = np.outer(np.hanning(150), [0, 1, 2, 1])
    X, Z, y = datasets.simulate(signal, 90, seed=0)
    assert norm(TensorRegressor("cp").fit(Samples(X, Z), y).coef_ - signal) < 0.3 * norm(signal)


@pytest.mark.parametrize("structure", ["smooth", "sharp"])
def test_many_samples_need_no_kernel(structure):
    X, Z, y, B = block_problem(3000, (20, 16), blur=0.7)
    assert norm(TensorRegressor(structure).fit(Samples(X, Z), y).coef_ - B) < 0.25 * norm(B)


def test_groups_stop_copies_from_flattering_the_fit():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 4)
    X, y = (
        rng.normal(size=(30, 9, 9))[groups] + 0.01 * rng.normal(size=(120, 9, 9)),
        rng.normal(size=30)[groups],
    )
    assert TensorRegressor("smooth", cv=KFold(10, shuffle=True, random_state=0)).fit(X, y).scale_ < 0.2
    with pytest.warns(UserWarning, match="the 120 form 30 groups"):
        assert TensorRegressor("smooth").fit(X, y).scale_ > 0.5
    assert TensorRegressor("smooth").fit(X, y, groups=groups).scale_ > 0.5
    for cv in (None, 3, GroupKFold(3)):
        assert TensorRegressor("smooth", cv=cv).fit(Samples(X, groups=groups), y).scale_ > 0.5


@pytest.mark.parametrize(
    "settings",
    [
        {"cv": TimeSeriesSplit(3)},
        {"cv": PredefinedSplit(np.arange(120) % 3 - 1)},
        {"scoring": "r2"},
        {"loss": "student"},
        {"loss": "huber"},
        {"loss": "squared"},
        {"fit_intercept": False},
    ],
)
def test_settings(settings):
    X, Z, y, B = block_problem(120, (8, 8), noise="gaussian")
    model = TensorRegressor(**settings).fit(Samples(X, Z), y)
    assert norm(model.coef_ - B) < 0.25 * norm(B)
    assert (model.intercept_ == 0) == ("fit_intercept" in settings)
    assert (0.8 < model.selection_["score"].max() <= 1) == ("scoring" in settings)


def test_weight_zero_is_deletion():
    X, Z, y, _ = block_problem(90, (7, 7))
    weights = (np.arange(90) % 4 > 0) * 1.0
    y[0], X[4] = np.nan, np.inf
    model = TensorRegressor().fit(Samples(X, Z), y, weights)
    kept = weights > 0
    assert_allclose(model.coef_, TensorRegressor().fit(Samples(X[kept], Z[kept]), y[kept]).coef_, atol=1e-9)
    assert model.outliers_.shape == model.damaged_.shape == (90,)


def test_an_unordered_mode_can_be_shuffled():
    X, Z, y, _ = block_problem(120, (9, 8))
    order = np.random.default_rng(0).permutation(9)
    model = TensorRegressor(unordered=0).fit(Samples(X, Z), y)
    other = TensorRegressor(unordered=["channel"]).fit(
        Samples(X[:, order], Z, axes={"channel": None, "time": None}), y
    )
    assert_allclose(other.coef_, model.coef_[order], atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"structure": "cp"}, {"structure": "tucker", "rank": 2}, {"nonlinear": True}]
)
def test_a_mask_in_the_shape_of_a_box_equals_cropping(settings):
    X, _, y, _ = block_problem(120, (8, 7), blur=0.7)
    margins, y = [(3, 1), (0, 4)], y + np.abs(y - np.median(y)) * ("nonlinear" in settings)
    wide = np.pad(X, [(0, 0), *margins], constant_values=5)
    model = TensorRegressor(mask=np.pad(np.ones((8, 7), bool), margins), **settings).fit(wide, y)
    cropped = TensorRegressor(**settings).fit(X, y)
    for name in ("coef_", "pattern_"):
        expected = np.pad(getattr(cropped, name), margins)
        assert norm(getattr(model, name) - expected) < 0.02 * norm(expected)
    assert rms(model.predict(wide) - cropped.predict(X)) < 0.02 * y.std()
    assert [len(factor) for factor in model.factors_] == [12, 11]
    if "structure" in settings:
        assert_allclose(model.to_tensorly().to_tensor(), model.coef_, atol=1e-9)


def test_nothing_outside_the_mask_matters():
    X, Z, y, B = block_problem(120, (10, 10))
    mask = np.tri(10, k=4, dtype=bool)
    model = TensorRegressor(mask=mask).fit(Samples(X, Z), y)
    junk = np.where(mask, X, np.random.default_rng(0).choice([np.nan, np.inf, 1e30], X.shape))
    other = TensorRegressor(mask=mask).fit(Samples(junk, Z), y)
    assert_array_equal(other.predict(Samples(junk, Z)), model.predict(Samples(X, Z)))
    assert not model.coef_[~mask].any()
    assert norm(model.coef_ - B) < 0.2 * norm(B)


def test_no_signal_gives_about_the_median():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2200, 10, 10)), rng.standard_t(3, 2200) * (rng.random(2200) < 0.5)
    error = np.abs(TensorRegressor().fit(X[:200], y[:200]).predict(X[200:]) - y[200:]).mean()
    assert error < 1.03 * np.abs(y[200:]).mean()


def test_a_small_group_that_the_images_explain_is_kept():
    rng = np.random.default_rng(0)
    is_high = rng.random(400) < 0.15
    X = rng.normal(size=(400, 6, 6)) + 2.0 * is_high[:, None, None] * np.eye(6)
    y = 20 * is_high + rng.normal(size=400)
    flat = X.reshape(400, -1)
    ridge = RidgeCV(np.logspace(-2, 4, 20)).fit(flat[:200], y[:200]).predict(flat[200:])
    ours = TensorRegressor().fit(X[:200], y[:200]).predict(X[200:])
    assert np.abs(ours - y[200:]).mean() < 1.05 * np.abs(ridge - y[200:]).mean()


@pytest.mark.parametrize("structure", ["auto", "cp", "tucker", "smooth", "sharp"])
@pytest.mark.parametrize(
    "case",
    ["constant y", "constant X", "exact", "tiny", "one cell", "flat mode", "integers", "twin covariates"],
)
def test_hard_input(case, structure):
    X, Z, _, B = block_problem(
        20 if case == "tiny" else 80, {"one cell": (1,), "flat mode": (5, 1, 4)}.get(case, (5, 4))
    )
    X = {"constant X": X * 0 + 7, "integers": np.asfortranarray((X * 20).astype(np.int16))}.get(case, X)
    Z = np.c_[Z, Z[:, 0], np.ones(len(Z))] if case == "twin covariates" else Z[:, :1]
    y = np.full(80, 5.0) if case == "constant y" else scores(X, B) + 2 * Z[:, 0]
    X.flags.writeable = False
    model = TensorRegressor(structure).fit(Samples(X, Z), y)
    assert rms(model.predict(Samples(X, Z)) - y) <= (0.3 if case == "tiny" else 0.02) * y.std() + 1e-9
    assert np.isfinite(model.predict_interval(Samples(X, Z))).all()


def test_several_responses_equal_separate_fits():
    X, Z, y, _ = block_problem(100, (7, 6))
    Y = np.c_[y, 100 * X[:, 0].sum(axis=1) + y]
    model = TensorRegressor().fit(Samples(X, Z), Y)
    assert_allclose(model.coef_[1], TensorRegressor().fit(Samples(X, Z), Y[:, 1]).coef_, atol=1e-6)
    assert model.predict(Samples(X, Z)).shape == model.outliers_.shape == (100, 2)
    assert model.predict_interval(Samples(X, Z)).shape == (100, 2, 2)


def test_stability_marks_the_block(fitted):
    model, X, Z, y, B = fitted
    stability = model.stability(Samples(X, Z), y, n_resamples=4)
    assert stability[B > 0].mean() > 0.9 > 0.1 > stability[B == 0].mean()


def test_verbose(capsys):
    X, _, y, _ = block_problem(40, (4, 4))
    TensorRegressor(verbose=True).fit(X, y)
    assert "blend" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"structure": "round"}, "structure must be"),
        ({"structure": "smooth", "rank": 2}, "rank applies to low-rank"),
        ({"structure": "sharp", "positive": True}, "positive applies to low-rank"),
        ({"strength": 1}, "Give penalty"),
        ({"rank": 0}, "positive integer"),
        ({"rank": (1, 1, 1)}, "each of the 2 modes"),
        ({"rank": (2, 2), "structure": "cp"}, "tuple is for"),
        ({"unordered": 2}, "numbered 0 to 1"),
        ({"mask": np.ones(3)}, "each cell of one sample"),
        ({"mask": np.zeros((4, 4))}, "False in every cell"),
        ({"loss": "quantile", "quantile": 1}, "between 0 and 1"),
        ({"quantile": 0.9}, "loss='quantile'"),
        ({"loss": "poisson"}, "negative in row"),
        ({"cv": 1}, "at least 2"),
        ({"cv": [(range(30), range(20, 40))]}, "overlap"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_invalid_settings(settings, message):
    X, _, y, _ = block_problem(40, (4, 4))
    with pytest.raises(ValueError, match=message):
        TensorRegressor(**settings).fit(X, y)


@pytest.mark.parametrize("seed", range(4))
def test_no_intercept_with_uncentred_x(seed):
    X, _, _, B = block_problem(80, (5, 4), seed)
    y = scores(X + 3, B) + 0.2 * np.random.default_rng(seed).normal(size=80)
    assert norm(TensorRegressor("cp", fit_intercept=False).fit(X + 3, y).coef_ - B) < 0.1 * norm(B)


def test_values_above_a_detection_limit_are_no_outliers():
    X, _, _, B = block_problem(400, (5, 4))
    y = np.maximum(scores(X, B) - 1.5, 0)
    assert TensorRegressor().fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.35


def test_a_fill_value_in_a_covariate():
    X, Z, y, _ = block_problem(100, (5, 4), noise="gaussian")
    Z[0, 0] = 1e30
    model = TensorRegressor().fit(Samples(X, Z), y)
    assert_allclose(model.covariate_coef_, 1, atol=0.4)
    assert model.damaged_[0] == 1


@pytest.mark.parametrize("shape", [(14, 12), (7, 6, 5)])
def test_factors_describe_the_blend(shape):
    B = 1.0 * (np.indices(shape).sum(axis=0) % 7 < 3)
    X, Z, y = datasets.simulate(B, 250, seed=0)
    model = TensorRegressor().fit(Samples(X, Z), y)
    assert norm(model.to_tensorly().to_tensor() - model.coef_) <= 0.05 * norm(model.coef_)
    assert model.rank_ == model.factors_[0].shape[1] > 2


def test_a_derivative_prior_ignores_wandering_baselines():
    rng = np.random.default_rng(0)
    y, peak = rng.normal(size=560), np.exp(-((np.arange(300) - 140) ** 2) / 8)
    X = 0.4 * np.outer(y, peak) + rng.normal(size=(560, 300)).cumsum(axis=1).cumsum(axis=1) / 10
    model, ridge = (
        TensorRegressor("smooth").fit(X[:60], y[:60]),
        RidgeCV(np.logspace(-4, 6, 30)).fit(X[:60], y[:60]),
    )
    assert "derivative" in model.selection_.sort_values("weight")["setting"].iloc[-1]
    assert rms(model.predict(X[60:]) - y[60:]) < 0.8 * rms(ridge.predict(X[60:]) - y[60:])
