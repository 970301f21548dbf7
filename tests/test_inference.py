"""Scores, verdicts, p-values and corrected maps, against closed forms, other libraries and null studies."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import f_oneway, linregress
from sklearn import metrics
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit, cross_val_predict

from benchmarks.inference import NULLS, alarms, fields, null_study
from tensorhuber import (
    KruskalRegressor,
    Samples,
    TensorClassifier,
    TensorRegressor,
    evaluate,
    load,
    save,
    significance_map,
)
from tensorhuber._inference import baselines, evaluation
from tests.conftest import block_problem, scores
from tests.writers import AFFINE

X, Z, y, B = block_problem(150, (8, 7), noise="gaussian", blur=0.6)
SITE = np.arange(150) % 3
SMOOTH = TensorRegressor("smooth")


def test_scores_are_scikit_learns():
    data = Samples(X, Z, groups=SITE)
    found = evaluate(KruskalRegressor(), data, y, cv=KFold(3))
    held_out = cross_val_predict(KruskalRegressor(), data, y, cv=KFold(3))
    assert_allclose(found.predictions, held_out)
    rmse = metrics.root_mean_squared_error(y, held_out)
    assert_allclose(
        found.scores["model"][["R²", "RMSE", "MAE", "RPD", "bias", "slope"]],
        [
            metrics.r2_score(y, held_out),
            rmse,
            metrics.mean_absolute_error(y, held_out),
            y.std(ddof=1) / rmse,
            np.mean(held_out - y),
            linregress(y, held_out).slope,
        ],
    )
    assert found.by_group.loc[1, "R²"] == pytest.approx(metrics.r2_score(y[1::3], held_out[1::3]))
    assert found.spread["MAE"] == pytest.approx(np.abs(y - held_out).reshape(3, -1).mean(axis=1).std(ddof=1))
    assert (found.verdict, found.measure, found.p_value) == ("help", "RMSE", 1 / 1001)


def test_folds_that_leave_rows_out_or_repeat_them():
    found = evaluate(SMOOTH, X, y, cv=TimeSeriesSplit(2))
    assert np.isnan(found.predictions[:50]).all()
    assert found.scores["model"]["MAE"] == pytest.approx(np.abs(y - found.predictions)[50:].mean())
    with pytest.raises(ValueError, match="more than once"):
        evaluate(SMOOTH, X, y, cv=ShuffleSplit(random_state=0))


def test_pls_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(baselines, "MOST_COMPONENTS", 3)
    clean, split = scores(X, B), evaluation.given_split(KFold(3), Samples(X), y)
    found = baselines.pls(evaluation._design(KruskalRegressor(), Samples(X)), clean[None], split)
    expected = cross_val_predict(PLSRegression(3, scale=False), X.reshape(150, -1), clean, cv=KFold(3))
    assert_allclose(found[0], expected, atol=1e-5)


@pytest.mark.parametrize("role", ["groups", "confounds"])
def test_the_auc_owes_nothing_to_prevalence(role):
    rng, site = np.random.default_rng(0), np.arange(450) % 3
    ill = rng.random(450) < np.array([0.15, 0.5, 0.85])[site]
    images = rng.normal(size=(450, 4, 4)) + 0.27 * ill[:, None, None]
    found = evaluate(TensorClassifier("smooth"), Samples(images, **{role: site}), ill)
    assert found.scores.loc["AUC", ["model", "covariates"]].tolist() == [pytest.approx(0.75, abs=0.06), 0.5]
    assert (found.measure, found.verdict) == ("AUC", "help")
    first = found.folds == 0
    if role == "groups":
        assert found.by_fold["AUC"][0] == pytest.approx(
            metrics.roc_auc_score(ill[first], found.predictions[first, 1])
        )
    assert found.scores["model"]["sensitivity"] == pytest.approx(
        metrics.recall_score(ill, found.predictions[:, 1] > 0.5)
    )


def test_images_help_with_a_floored_response():
    images, _, _, weights = block_problem(300, (8, 7), blur=0.6)
    score = scores(images, weights)
    assert (
        evaluate(TensorRegressor(), images, np.maximum(score - np.quantile(score, 0.85), 0)).verdict == "help"
    )


def test_a_curve_in_a_covariate_is_no_help():
    found = evaluate(SMOOTH, *null_study("a curve in a covariate", 0, 300))
    assert found.verdict != "help"
    assert found.scores["covariates"]["RMSE"] < 1.15


def test_the_groups_own_covariate_is_a_confound():
    table, target = pd.DataFrame({"site": np.array(list("abc"))[SITE]}), scores(X, B) + 20 * SITE
    found = evaluate(SMOOTH, Samples(X, table, groups=SITE), target)
    assert "confounds" in found.notes[0]
    assert_allclose(
        found.predictions, evaluate(SMOOTH, Samples(X, groups=SITE, confounds=table), target).predictions
    )
    assert (found.verdict, found.scores["model"]["R²"] > 0.95) == ("help", True)


@pytest.mark.parametrize("model", [KruskalRegressor(), SMOOTH, TensorRegressor("smooth", nonlinear=True)])
def test_a_fit_owes_nothing_to_confounds_and_predicts_without_them(tmp_path, model):
    images, target = X.copy(), y + 30 * (SITE == 1)
    images[:, -1, -1] += 20 * (SITE == 1)
    save(model.fit(Samples(images, Z, confounds=SITE), target), tmp_path / "model.npz")
    assert abs(model.coef_[-1, -1]) < 0.2
    assert model.covariate_coef_.shape == (5,)
    errors = load(tmp_path / "model.npz").predict(Samples(X, Z, confounds=["new"] * 150)) - y
    assert errors.std() < 1.3


def test_stability_without_signal():
    rng = np.random.default_rng(0)
    images, labels = fields(rng, 100), rng.random(100) < 0.5
    assert TensorClassifier("smooth").fit(images, labels).stability(images, labels).max() < 0.5


@pytest.mark.parametrize("kind", NULLS)
def test_false_alarms(kind):
    assert np.sum([alarms(kind, seed) for seed in range(1000, 1025)], axis=0).max() <= 5


def test_statistics_are_the_classical_ones_on_bounded_data():
    rng = np.random.default_rng(0)
    images, age = rng.uniform(size=(90, 3)), rng.uniform(size=90) > 0.5
    target = images[:, 0] + rng.uniform(size=90) - 5 * age
    expected = [sm.OLS(cell, np.c_[target, age, np.ones(90)]).fit().tvalues[0] for cell in images.T]
    assert_allclose(significance_map(Samples(images, age), target).statistic, expected, 1e-4)
    labels = np.array(list("abc") * 30)
    assert_allclose(
        significance_map(images, labels).statistic, f_oneway(*(images[k::3] for k in range(3)))[0], 1e-4
    )
    assert significance_map(images, np.where(images[:, 1] > 0.5, "b", "a")).statistic[1] > 9


def test_a_map_survives_damage_and_comes_from_disk(tmp_path):
    rng = np.random.default_rng(0)
    images, target, region = fields(rng, 120), rng.normal(size=120), np.zeros((12, 12), bool)
    region[2:5, 6:10] = True
    images -= np.multiply.outer(target, region)
    images[rng.random(images.shape) < 0.1], images[3], target[::10] = np.nan, 1e30, 1e6
    np.save(tmp_path / "x.npy", images)
    mask, axes = np.arange(144).reshape(12, 12) % 12 != 9, {"row": None, "nm": 400 + 10.0 * np.arange(12)}
    found = significance_map(Samples(images, axes=axes), target, mask)
    assert_array_equal(found.p_corrected <= 0.05, region & mask)
    ((peak, size, nm),) = found.clusters[["peak", "size", "nm"]].to_numpy()
    assert (peak, size, nm in (460, 470, 480)) == (found.statistic.min(), 9, True)
    streamed = significance_map(Samples(np.load(tmp_path / "x.npy", "r"), memory_limit="100kB"), target, mask)
    assert_allclose(streamed.p_corrected, found.p_corrected, atol=1e-3)
    assert len(significance_map(images, target, mask, unordered=0).clusters) == 3


def test_nibabels_images_and_a_mask_on_a_finer_grid(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(60, 6, 5, 4))
    target, volumes = values[:, 1, 2, 3], [nibabel.Nifti1Image(part, AFFINE) for part in values]
    inside = rng.random((6, 5, 4)) < 0.7
    inside[1, 2, 3] = True
    thirds = nibabel.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    mask = nibabel.as_closest_canonical(
        nibabel.Nifti1Image(np.kron(inside, np.ones((3, 3, 3))), AFFINE @ thirds)
    )
    model = TensorRegressor("smooth", mask=mask).fit(volumes, target)
    assert_array_equal(model.ignored_, ~inside)
    save(model, tmp_path / "model.npz")
    flipped = nibabel.as_closest_canonical(nibabel.concat_images(volumes))
    assert_allclose(load(tmp_path / "model.npz").predict(flipped), model.predict(values), atol=1e-6)
    clusters = significance_map(volumes, target, mask).clusters
    assert clusters.loc[0, ["x (mm)", "y (mm)", "z (mm)"]].tolist() == (AFFINE @ [1, 2, 3, 1])[:3].tolist()


def test_codes_are_no_quantities():
    rng, site = np.random.default_rng(0), np.arange(72) % 12
    offsets = 3 * rng.normal(size=12)[site]
    images = rng.normal(size=(72, 5)) + offsets[:, None]
    assert significance_map(Samples(images, confounds=site), offsets + rng.normal(size=72)).clusters.empty
    codes = pd.Series(site % 3, dtype="category")
    assert len(significance_map(rng.normal(size=(72, 5)) + 2 * (site % 3 == 1)[:, None], codes).clusters) == 1


def test_classes_that_a_fold_cannot_learn_are_named():
    labels = np.where(np.arange(150) == 0, "rare", np.where(y > 0, "ill", "well"))
    assert "rare" in evaluate(TensorClassifier("smooth"), X, labels, cv=2).notes[0]
    with pytest.raises(ValueError, match="fewer than two classes"):
        evaluate(TensorClassifier("smooth"), X, labels == "rare")
