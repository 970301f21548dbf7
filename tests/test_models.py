"""Model files. Those in tests/models stand for what users have saved, and are never written again."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import KFold

from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor, load, save
from tensorhuber.io import schema
from tests.conftest import block_problem

X, Z, y, B = block_problem(80, (6, 5), blur=0.8)
DAMAGED = X.copy()
DAMAGED[::7, 2, 3], DAMAGED[1, 0, 0] = np.nan, 40
SAVED = Path(__file__).parent / "models"


def outputs(model, data):
    methods = ("predict", "predict_interval", "predict_proba")
    return {name: getattr(model, name)(data) for name in methods if hasattr(model, name)}


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (KruskalRegressor(2), y),
        (TensorRegressor(mask=B < 2, cv=KFold(3)), y),
        (TensorRegressor("tucker", rank=(2, 2)), np.column_stack([y, -y])),
        (TensorRegressor(loss="poisson", penalty="lasso"), np.abs(y).round()),
        (TensorRegressor("smooth", loss="quantile", quantile=0.8), y),
        (TensorClassifier(class_weight={"a": 2, "b": 1}), np.where(y > 0, "a", "b").astype(object)),
        (TensorClassifier("cp"), np.digitize(y, [-2, 2])),
    ],
)
def test_a_loaded_model_is_the_same(tmp_path, model, target):
    data = Samples(
        X if isinstance(model, KruskalRegressor) else DAMAGED, Z, axes={"row": None, "nm": range(5)}
    )
    save(model.fit(data, target), tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert_equal(outputs(loaded, data), outputs(model, data))
    if isinstance(model, KruskalRegressor):
        assert loaded.summary() == model.summary()
        assert_array_equal(loaded.coef_std_, model.coef_std_)
    else:
        assert loaded.diagnosis_.filter(regex="prediction|residual").isna().all(axis=None)
        assert_frame_equal(loaded.diagnosis_.loc[:, "weight":], model.diagnosis_.loc[:, "weight":])
        assert_frame_equal(loaded.selection_, model.selection_)
        assert_frame_equal(loaded.diagnose(data, target), model.diagnose(data, target))


@pytest.mark.parametrize("name", [path.stem for path in sorted(SAVED.glob("*-v?.npz"))])
def test_saved_models_keep_opening(tmp_path, name):
    """The outputs are those of the release that wrote the file. Repairs may differ a little."""
    model, known = load(SAVED / f"{name}.npz"), np.load(SAVED / f"{name}-outputs.npz")
    header = json.loads(np.load(SAVED / f"{name}.npz")["header"].item())
    assert {key for key in header.get("state", header.get("fitted")) if key.endswith("_")} <= vars(
        model
    ).keys()
    save(model, tmp_path / "again.npz")
    is_sound = (np.abs(known["X"]) < 10).reshape(len(known["X"]), -1).all(axis=1)
    for opened in (model, load(tmp_path / "again.npz")):
        for method, values in outputs(opened, Samples(known["X"], known["Z"])).items():
            if values.dtype.kind == "U":
                assert_array_equal(values, known[method])
            else:
                assert_allclose(values[is_sound], known[method][is_sound], rtol=1e-12, atol=1e-9)
            if values.dtype.kind == "f" and method != "predict_interval":
                assert_allclose(values, known[method], rtol=0.02, atol=0.03 * known[method].std())


def test_a_file_holds_no_training_response(tmp_path):
    model = TensorRegressor().fit(Samples(X, Z), y)
    save(model, tmp_path / "model.npz")
    columns = [
        array
        for array in np.load(tmp_path / "model.npz").values()
        if array.shape == y.shape and array.dtype == float
    ]
    design = np.nan_to_num(np.column_stack([np.ones(len(y)), *columns]))
    assert np.std(y - design @ np.linalg.lstsq(design, y)[0]) > 0.7 * y.std()


def test_the_manual_names_every_field():
    page = (SAVED.parents[1] / "docs/model-format.md").read_text(encoding="utf-8")
    names = [name for _, fields in (*schema.ESTIMATORS.values(), *schema.RECORDS.values()) for name in fields]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_other_files_are_refused(tmp_path):
    arrays = dict(np.load(SAVED / "KruskalRegressor-v1.npz"))
    header = json.dumps(json.loads(arrays["header"].item()) | {"version": 99}).encode()
    np.savez(tmp_path / "newer.npz", **arrays | {"header": header})
    np.savez(tmp_path / "foreign.npz", X=X)
    (tmp_path / "short.npz").write_bytes((SAVED / "KruskalRegressor-v1.npz").read_bytes()[:-200])
    for name, cause in {"newer": "Upgrade", "foreign": "not a tensorhuber model", "short": "cut off"}.items():
        with pytest.raises(ValueError, match=cause):
            load(tmp_path / f"{name}.npz")


def test_a_scorer_that_is_code_is_left_out(tmp_path):
    model = TensorRegressor("smooth", scoring=lambda model, X, y: -np.abs(model.predict(X) - y).mean())
    with pytest.warns(UserWarning, match="scoring is code"):
        save(model.fit(X, y), tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict(X), model.predict(X))
