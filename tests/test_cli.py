import json

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_array_equal

from tensorhuber import KruskalRegressor, Samples
from tensorhuber.cli import main


@pytest.fixture
def fit(tmp_path, problem):
    X, Z, y, _ = problem
    np.savez(tmp_path / "data.npz", X=X, y=y, Z=Z, groups=np.arange(160) // 4)
    return lambda *more: main(["fit", str(tmp_path / "data.npz"), "--out", str(tmp_path / "out"), *more])


@pytest.mark.parametrize(("method", "loss"), [("ktr-hub", "huber"), ("ktr-ls", "squared")])
def test_fit_gives_the_librarys_result(fit, tmp_path, problem, method, loss):
    X, Z, y, _ = problem
    assert fit("--method", method, "--rank", "2") == 0
    model = KruskalRegressor(2, loss=loss).fit(Samples(X, Z), y)
    assert_array_equal(np.load(tmp_path / "out/coefficients.npy"), model.coef_)
    assert json.loads((tmp_path / "out/summary.json").read_text())["criterion"] == model.criterion_


def test_results_are_replaced_only_when_asked_and_only_on_success(fit, tmp_path, capsys):
    assert fit("--method", "ktr-hub") == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert fit("--method", "ktr-ls") == 1
    assert "--overwrite" in capsys.readouterr().err
    assert fit("--method", "ktr-ls", "--rank", "99", "--overwrite") == 1
    assert "largest rank" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
    assert fit("--method", "ktr-ls", "--overwrite") == 0
    assert (tmp_path / "out/coefficients.npy").read_bytes() != before[tmp_path / "out/coefficients.npy"]


def test_demo(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo.png")]) == 0
    assert "KTR-Hub" in capsys.readouterr().out
    assert imread(tmp_path / "demo.png").std() > 0.05
