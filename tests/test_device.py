"""The same fit through PyTorch: on a GPU if there is one, and else on a strict stand-in."""

import subprocess
import sys
from functools import partial

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from tensorhuber import (
    KruskalRegressor,
    Samples,
    TensorClassifier,
    TensorRegressor,
    _arrays,
    evaluate,
    save,
    significance_map,
)
from tensorhuber._screening.images import ImageModel
from tensorhuber._solvers import ridge
from tests.conftest import block_problem, rms
from tests.stores import DAMAGED, MODELS, X, Z, check, expected, y

torch = pytest.importorskip("torch")
strict = pytest.importorskip("tests.strict")
DEVICE = torch.device("cuda") if torch.cuda.is_available() else strict.DEVICE


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    # These problems are small, but should take the path of large ones.
    monkeypatch.setattr(_arrays, "SMALL_WORK", 0)
    # The stand-in holds for one thread.
    with threadpool_limits(1), strict.StrictDevice() as mode:
        yield mode


def test_the_stand_in_is_strict():
    there = torch.ones(3).to(strict.DEVICE)
    for mistake in (np.asarray, torch.ones(3).add, lambda values: values + np.ones(3), torch.Tensor.numpy):
        with pytest.raises(TypeError):
            mistake(there * 2)


@pytest.mark.parametrize("seed", range(4))
def test_transfers(stand_in, monkeypatch, seed):
    monkeypatch.undo()
    images, covariates, target, _ = block_problem(80, (6, 5), seed, blur=0.8)
    model = TensorRegressor().fit(Samples(torch.from_numpy(images).to(strict.DEVICE), covariates), target)
    assert 0 < stand_in.transfers.total() < 400
    assert_allclose(model.coef_, TensorRegressor().fit(Samples(images, covariates), target).coef_, atol=1e-5)


@pytest.mark.parametrize("mask", [None, np.indices(X.shape[1:]).sum(axis=0) < 10])
def test_damage_is_repaired_on_the_device(monkeypatch, mask):
    model, places, times = TensorRegressor("smooth", mask=mask).fit(X, y), set(), ImageModel.times
    expected = model.predict(DAMAGED), model.predict_interval(DAMAGED)

    def spy(self, images, *power):
        places.add(getattr(images.device, "type", "host"))
        return times(self, images, *power)

    monkeypatch.setattr(ImageModel, "times", spy)
    there = torch.from_numpy(DAMAGED).to(DEVICE)
    assert_allclose(model.predict(there), expected[0], atol=1e-3)
    assert_allclose(model.predict_interval(there), expected[1], atol=1e-3)
    assert places == {DEVICE.type}


def test_awkward_tensors():
    def there(values):
        return torch.from_numpy(values).to(DEVICE)

    groups, model = np.arange(len(y)) // 3, TensorRegressor("smooth", preprocess="snv", device=DEVICE)
    target = there(y).bfloat16()
    expected = TensorRegressor("smooth", preprocess="snv").fit(
        Samples(X, Z, groups), target.float().cpu().numpy()
    )
    model.fit(Samples(X, there(Z).requires_grad_(), there(groups)), target.requires_grad_())
    assert rms(model.coef_ - expected.coef_) < 1e-3 * rms(expected.coef_)
    for kind in (KruskalRegressor, partial(TensorRegressor, "smooth")):
        coef = kind().fit(X, y).coef_
        for dtype in (">f4", np.longdouble):
            assert rms(kind(device=DEVICE).fit(X.astype(dtype), y).coef_ - coef) < 1e-3 * rms(coef)
        counts = (1000 * (X - X.min())).astype(np.uint16)
        assert rms(1000 * kind().fit(there(counts), y).coef_ - coef) < 0.01 * rms(coef)
    with pytest.raises(ValueError, match="Dask"):
        model.fit(dask.array.from_array(X), y)


def test_inference():
    data = Samples(torch.from_numpy(X).to(DEVICE), Z)
    found, expected = (evaluate(TensorRegressor("smooth"), part, y, cv=2) for part in (data, Samples(X, Z)))
    assert_allclose(found.scores, expected.scores, rtol=0.02, atol=0.02)
    assert_allclose(
        significance_map(data, y).statistic, significance_map(Samples(X, Z), y).statistic, atol=1e-4
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("how", ["tensor", "resident", "streamed"])
def test_torch(name, how):
    kind, images = MODELS[name]
    data = Samples(
        torch.from_numpy(images).to(DEVICE) if how == "tensor" else images,
        Z,
        memory_limit="600kB" if how == "streamed" else None,
    )
    check(
        kind(device=None if how == "tensor" else DEVICE).fit(data, y),
        data,
        expected(name),
        images,
    )


@pytest.mark.parametrize(
    "model",
    [
        TensorRegressor("tucker"),
        TensorRegressor(penalty="lasso", strength=0.1),
        TensorRegressor("sharp"),
        KruskalRegressor(solver="alternating", n_init=1),
        TensorClassifier("cp"),
        TensorClassifier(mask=np.indices(X.shape[1:]).sum(axis=0) < 10),
    ],
)
def test_torch_runs_every_solver(monkeypatch, model):
    monkeypatch.setattr(ridge, "MOST_KERNEL_ROWS", 0)
    target = np.digitize(y, [-3, 3]) if isinstance(model, TensorClassifier) else y
    coef = model.fit(Samples(X, Z), target).coef_
    assert rms(
        model.fit(Samples(torch.from_numpy(X).to(DEVICE), Z), torch.from_numpy(target).to(DEVICE)).coef_
        - coef
    ) < 0.02 * rms(coef)


def test_a_model_from_a_device_loads_without_torch(tmp_path):
    save(KruskalRegressor(device=DEVICE).fit(X, y), tmp_path / "model.npz")
    code = "import sys, tensorhuber as t; m = t.load(sys.argv[1]); m.predict(m.coef_[None])"
    code += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.npz"], check=True)
    with pytest.raises(ValueError, match="CUDA GPUs"):
        KruskalRegressor(device="cuda:99").fit(X, y)
