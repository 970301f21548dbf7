"""The same fit through PyTorch: on a GPU if there is one, and else on CPU tensors."""

import subprocess
import sys

import numpy as np
import pytest

from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor, save
from tensorhuber._solvers import ridge
from tests.conftest import rms
from tests.stores import MODELS, X, Z, check, expected, y

torch = pytest.importorskip("torch")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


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
