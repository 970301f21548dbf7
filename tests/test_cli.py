import json
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from numpy.testing import assert_array_equal

from tensorhuber import KruskalRegressor, Samples, datasets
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


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "tensorhuber", "fit", "--help"]
    shown = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--response" in shown.stdout
    assert "numpy" not in shown.stderr


def test_reproduce_resumes(tmp_path):
    line = ["reproduce", "--study", "cross", "--method", "ktr-ls", "--out", str(tmp_path), "--trials"]
    assert main([*line, "1"]) == 0
    first = json.loads((tmp_path / "trials.json").read_text())["fits"]
    assert main([*line, "2"]) == 0
    both = json.loads((tmp_path / "trials.json").read_text())["fits"]
    # A trial that ran again would have another time.
    assert (len(first), len(both), both | first) == (3, 6, both)
    X, Z, y = datasets.simulate(datasets.cross(), 500, "contaminated", 1)
    error = np.linalg.norm(KruskalRegressor(2, loss="squared").fit(Samples(X, Z), y).coef_ - datasets.cross())
    assert both["cross 1 ktr-ls 2"][0] == pytest.approx(error)
    assert {"figure1.png", "figure2.png", "figure3.png", "table1.csv"} < {
        path.name for path in tmp_path.iterdir()
    }
