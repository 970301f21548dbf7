"""No command loses an input, a file of the user's, or another run's results."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

from tensorhuber.io import read_study
from tensorhuber.report import page
from tests.test_workflow import run, write_study

QUICK = "--response", "age", "--method", "ktr-ls", "--cv", 0


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_table_is_never_replaced(tmp_path, capsys):
    write_study(tmp_path)
    table = (tmp_path / "t.csv").rename(tmp_path / "samples.csv")
    before = contents(tmp_path)
    for more in ([], ["--overwrite"]):
        assert run("fit", tmp_path / "scans", "--table", table, "--out", tmp_path, *QUICK, *more) == 1
        assert "--overwrite" not in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_only_earlier_results_are_replaced(tmp_path, capsys):
    fit, out = (*write_study(tmp_path, kind="geotiff"), *QUICK, "--overwrite"), tmp_path / "out"
    (out / "pattern.zarr").mkdir(parents=True)
    for name in ("pattern-001.tif", "coefficients.mat", "pattern.zarr/zarr.json", "report.html"):
        (out / name).write_text("mine")
    assert run(*fit) == 1
    assert "no earlier fit wrote it" in capsys.readouterr().err
    (out / "report.html").unlink()
    mine = contents(out)
    assert run(*fit, "--method", "smooth", "--response", "age,z") == run(*fit) == 0
    assert mine.items() <= contents(out).items()
    assert {path.name for path in contents(out).keys() - mine.keys()} == set(
        json.loads((out / "summary.json").read_text())["files"]
    )
    assert run(*fit, "--method", "smooth", "--mask", out / "pattern.tif") == 1
    assert "would change the input" in capsys.readouterr().err


def test_predict_replaces_only_predictions(tmp_path):
    fit = write_study(tmp_path, kind="envi")
    assert run(*fit, *QUICK) == 0
    (tmp_path / "link.csv").symlink_to(tmp_path / "t.csv")
    predict, before = ("predict", tmp_path / "out/model.npz", *fit[1:4], "--overwrite"), contents(tmp_path)
    for name in ("out/model.npz", "t.csv", "link.csv", "scans/s3.raw", "out/samples.csv"):
        assert run(*predict, "--out", tmp_path / name) == 1
    with pytest.raises(ValueError, match="would change the input"):
        read_study(fit[1], fit[3], "age").write_map(tmp_path / "scans/s3", np.ones((5, 4, 3)))
    assert contents(tmp_path) == before
    assert run(*predict, "--out", tmp_path / "new.csv") == run(*predict, "--out", tmp_path / "new.csv") == 0


def test_a_second_run_into_a_folder_is_refused(tmp_path, monkeypatch, capsys):
    fit, codes = (*write_study(tmp_path), *QUICK), []
    monkeypatch.setattr(page, "render", lambda _: codes.append(run(*fit)) or "page")
    assert (run(*fit), codes) == (0, [1])
    assert "Another run" in capsys.readouterr().err


def test_the_next_run_clears_what_a_killed_one_left(tmp_path):
    fit = *write_study(tmp_path), *QUICK
    program = (
        "import os, pathlib, sys; from tensorhuber.io.staging import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1]), [], [], False): os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"]).returncode == 9
    assert list((tmp_path / "out").glob(".*"))
    assert run(*fit) == 0
    assert not list((tmp_path / "out").glob(".*"))


@pytest.mark.parametrize("out", ["scans", "scans/結果"])
def test_results_among_the_images_on_a_narrow_console(tmp_path, monkeypatch, out):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run(*write_study(tmp_path), *QUICK, "--out", tmp_path / out) == 0
    assert (
        run("predict", tmp_path / out / "model.npz", tmp_path / "scans", "--out", tmp_path / "new.csv") == 0
    )
    assert len((tmp_path / "new.csv").read_text().splitlines()) == 61
