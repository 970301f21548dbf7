"""The estimators and Samples inside scikit-learn."""

import pickle
from contextlib import suppress
from unittest import SkipTest

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor


class FewCells(KruskalRegressor):
    """For the check whose 15 samples of 30 cells are too few for any rank."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X[:, :2], y, sample_weight)

    def predict(self, X):
        return super().predict(X[:, :2])


def test_kruskal_passes_every_check():
    checks = list(estimator_checks_generator(KruskalRegressor()))
    assert len(checks) > 50
    for estimator, check in checks:
        is_wide = check.func.__name__ == "check_sample_weight_equivalence_on_dense_data"
        with suppress(SkipTest):
            check(FewCells(tol=1e-12) if is_wide else estimator)


@pytest.mark.parametrize("estimator", [TensorRegressor(), TensorClassifier()])
def test_self_tuning_estimators_fail_only_on_repeated_rows(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    failed.pop("check_sample_weight_equivalence_on_dense_data", None)
    assert len(results) > 50
    assert failed == {}


def test_grid_search_carries_covariates_and_groups(problem):
    X, Z, y, _ = problem
    data = Samples(X, Z, groups=np.arange(160) // 8)
    pipeline = make_pipeline(FunctionTransformer(), KruskalRegressor())
    search = GridSearchCV(
        pipeline, {"kruskalregressor__rank": [1, 2]}, cv=GroupKFold(3), scoring="neg_median_absolute_error"
    ).fit(data, y, groups=data.groups)
    assert search.best_params_ == {"kruskalregressor__rank": 2}
    assert_allclose(search.best_estimator_[-1].covariate_coef_, [1, -2], atol=0.15)


def test_cross_val_predict_equals_folds_by_hand(problem):
    X, Z, y, _ = problem
    model = KruskalRegressor(2)
    by_hand = clone(model).fit(Samples(X[80:], Z[80:]), y[80:]).predict(Samples(X[:80], Z[:80]))
    assert_array_equal(cross_val_predict(model, Samples(X, Z), y, cv=2)[:80], by_hand)


def test_rows_stay_together_and_x_is_not_copied(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (20, 2, 3))
    X[:] = np.arange(20)[:, None, None]
    part, _ = train_test_split(Samples(X, np.arange(20), np.arange(20)), random_state=0)
    part = part[3:][np.arange(12) % 2 == 0]
    assert_array_equal(part.X[:, 0, 0], part.groups)
    assert_array_equal(pickle.loads(pickle.dumps(part)).covariates[:, 0], part.groups)
    X += 1
    assert_array_equal(part.X[:, 0, 0], part.groups + 1)
    with pytest.raises(IndexError, match="rows only"):
        part[:, 0]


def test_a_slice_pickles_only_its_own_rows():
    data = Samples(np.random.default_rng(0).normal(size=(500, 20, 20)), np.arange(500))
    stream = pickle.dumps(data[[7, 3]])
    assert len(stream) < 10_000
    assert_array_equal(pickle.loads(stream)[[1]].X, data.X[[3]])


@pytest.mark.parametrize("kind", [TensorRegressor, TensorClassifier])
def test_a_pipeline_routes_groups(problem, kind):
    X, _, y, _ = problem
    groups, y = np.arange(160) // 16, y > 3 if kind is TensorClassifier else y
    expected = kind("smooth").fit(Samples(X, groups=groups), y).coef_
    assert not np.allclose(kind("smooth").fit(X, y).coef_, expected)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(), kind("smooth"))
        search = GridSearchCV(pipeline, {}, cv=GroupKFold(2)).fit(X, y, groups=groups)
    assert_allclose(search.best_estimator_[-1].coef_, expected)


def test_text_covariates_are_indicators(problem):
    X, Z, y, _ = problem
    site = np.array(["North", "east ", "south", "north"] * 40)
    table, numbers = (
        pd.DataFrame({"z": Z[:, 0], "site": site}),
        np.c_[Z[:, 0], site == "south", site == "east "],
    )
    y = y + 5 * (site == "south")
    model = KruskalRegressor(2).fit(Samples(X, table), y)
    assert model.covariate_names_ == ["z", "site=North", "site=south"]
    expected = KruskalRegressor(2).fit(Samples(X, numbers), y).predict(Samples(X, numbers))
    assert_allclose(model.predict(Samples(X[2::4], table[2::4])), expected[2::4], atol=0.02)
    with pytest.raises(ValueError, match="'west', which is new to the model"):
        model.predict(Samples(X, table.assign(site="west")))
    with pytest.raises(ValueError, match="NaN in covariates, in row 0"):
        model.predict(Samples(X, table.assign(site=[None, *site[1:]])))
