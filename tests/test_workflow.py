"""From files and a table to results, a report and predictions, through the command."""

import errno
import json
import shutil
import subprocess

import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio
from bs4 import BeautifulSoup
from numpy.testing import assert_allclose, assert_array_equal

from tensorhuber import Samples, TensorRegressor, load
from tensorhuber.cli import main
from tensorhuber.io import read_image
from tensorhuber.report import page
from tests.conftest import block_problem, scores
from tests.writers import AFFINE, TRANSFORM, WRITERS

X, Z, y, B = block_problem(60, (5, 4, 3), noise="gaussian", blur=0.5)
X = (30000 + 3000 * X).astype(np.uint16)
DISTANCES = "score_distance", "orthogonal_distance"
TABLE = pd.DataFrame({"id": [f"s{row}" for row in range(60)], "age": y, "z": Z.sum(axis=1)})
TABLE["site"] = np.where(Z[:, 0] > 0, "north", "south")


def run(*words):
    return main([str(word) for word in words])


def write_study(folder, table=TABLE, images=X, kind="npy"):
    (folder / "scans").mkdir()
    for name, image in zip(table["id"], images):
        WRITERS[kind](folder / "scans" / name, image)
    table.sample(frac=1, random_state=0).to_csv(folder / "t.csv", index=False)
    return "fit", folder / "scans", "--table", folder / "t.csv", "--out", folder / "out"


def summary(folder):
    return json.loads((folder / "out/summary.json").read_text())


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_librarys_result(tmp_path, kind):
    fit = write_study(tmp_path, kind=kind)
    assert run(*fit, "--response", "age", "--covariates", "z,site", "--cv", 0) == 0
    data = Samples(X.astype(np.float32), np.column_stack([TABLE["z"], TABLE["site"] == "south"]))
    model = TensorRegressor().fit(data, y)
    for name, values in (("coefficients", model.coef_), ("pattern", model.pattern_)):
        paths = [path for path in (tmp_path / "out").glob(f"{name}.*") if path.suffix != ".img"]
        assert len(paths) == 1 + (kind != "npy")
        for path in paths:
            assert_allclose(read_image(path), values, atol=1e-6 * np.abs(values).max())
    if kind == "nifti":
        assert_array_equal(nibabel.load(tmp_path / "out/pattern.nii.gz").affine, AFFINE)
    if kind == "geotiff":
        with rasterio.open(tmp_path / "out/pattern.tif") as file:
            assert (file.transform, file.crs.to_epsg()) == (TRANSFORM, 32633)
    if kind == "envi":
        assert "550" in (tmp_path / "out/pattern.hdr").read_text()
    assert run("predict", tmp_path / "out/model.npz", *fit[1:4], "--out", tmp_path / "new.csv") == 0
    new = pd.read_csv(tmp_path / "new.csv")
    assert new.columns.tolist() == ["id", "prediction", "lower", "upper", "verdict", *DISTANCES]
    assert_allclose(new["prediction"], model.predict(data), atol=1e-4)
    assert_allclose(new[["lower", "upper"]], model.predict_interval(data), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "cause"), [("nifti", "voxel grid"), ("envi", "wavelengths"), ("npy", "has shape")]
)
def test_an_image_on_another_grid_is_refused_by_name(tmp_path, capsys, kind, cause):
    fit = *write_study(tmp_path, kind=kind), "--response", "age", "--cv", 0, "--overwrite"
    assert run(*fit) == 0
    odd = WRITERS[kind](tmp_path / "scans/s7", X[0, : 4 if kind == "npy" else 5])
    if kind == "nifti":
        nibabel.Nifti1Image(X[0], np.eye(4)).to_filename(odd)
    elif kind == "envi":
        odd.write_text(odd.read_text().replace("550", "560"))
    (tmp_path / "one").mkdir()
    for path in odd.parent.glob("s7.*"):
        shutil.copy(path, tmp_path / "one")
    for line in (
        fit,
        ("predict", tmp_path / "out/model.npz", tmp_path / "one", "--out", tmp_path / "new.csv"),
    ):
        assert run(*line) == 1
        message = capsys.readouterr().err
        assert "s7" in message
        assert cause in message


def test_the_report_in_a_browser(tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    attack = "<img src=x onerror=document.title=1>"
    table = TABLE.rename(columns={"age": f"={attack}"}).assign(family=np.arange(60) // 3)
    table.iloc[0, :2] = f"=1+{attack}", 500
    assert (
        run(
            *write_study(tmp_path, table),
            "--response",
            f"={attack}",
            "--covariates",
            "z",
            "--groups",
            "family",
        )
        == 0
    )
    # A frame around the page reports what the browser made of it.
    probe = "[...frames[0].document.images].map(image => image.naturalWidth)"
    (tmp_path / "probe.html").write_text(
        f'<iframe src="out/report.html" onload="document.title = {probe}"></iframe>'
    )
    browser = ["chromium", "--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    browser += [f"--user-data-dir={tmp_path / 'profile'}", "--disable-background-networking"]
    framed, shown = (
        BeautifulSoup(
            subprocess.run([*browser, path.as_uri()], capture_output=True, timeout=60).stdout, "html.parser"
        )
        for path in (tmp_path / "probe.html", tmp_path / "out/report.html")
    )
    widths = [int(width) for width in framed.title.text.split(",")]
    assert len(widths) >= 5
    assert min(widths) > 100
    assert shown.h1.text == "The images help"
    assert "5 folds of whole groups" in shown.caption.text
    assert f"=1+{attack}" in shown.text
    assert all(image["src"].startswith("data:") for image in shown.find_all("img"))
    samples = pd.read_csv(tmp_path / "out/samples.csv").set_index("id")
    assert samples.loc[f"'=1+{attack}", "verdict"] == "outlier"
    assert summary(tmp_path)["cross_validation"][0]["scores"]["model"]["MAE"] == pytest.approx(
        samples["residual"].abs().mean()
    )


def test_images_that_only_repeat_a_covariate_do_not_help(tmp_path):
    table = TABLE.assign(z=scores(X, B) / 3000)
    assert (
        run(*write_study(tmp_path, table), "--response", "age", "--covariates", "z", "--method", "smooth")
        == 0
    )
    assert summary(tmp_path)["verdicts"]["age"] in ("add nothing", "cannot tell")


def test_rows_in_time_order_get_blocked_folds_first(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "d.npz", X=rng.normal(size=(100, 4, 4)).cumsum(axis=0), y=rng.normal(size=100).cumsum()
    )
    assert run("fit", tmp_path / "d.npz", "--method", "smooth", "--out", tmp_path / "out") == 0
    blocked, shuffled = summary(tmp_path)["cross_validation"]
    assert ("contiguous" in blocked["split"], "shuffled" in shuffled["split"]) == (True, True)
    assert blocked["scores"]["model"]["MAE"] > 1.5 * shuffled["scores"]["model"]["MAE"]
    assert "flatter" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("more", "columns"),
    [
        ("--response ill --time day", ["prediction", "probability no", "probability yes"]),
        ("--response grade --task classification", ["prediction", "probability 0", "probability 1"]),
        ("--response age,z", ["prediction age", "lower age", "upper age"]),
        ("--response grade --loss poisson", ["prediction", "lower", "upper"]),
        ("--response age --quantile 0.9", ["prediction", "lower", "upper"]),
    ],
)
def test_other_kinds_of_response(tmp_path, more, columns):
    days = pd.date_range("2024-01-01", periods=60)
    fit = write_study(
        tmp_path,
        TABLE.assign(ill=np.where(y > 0, "yes", "no"), grade=np.digitize(y, [-3, 3]), day=days),
        X + 1000 * y[:, None, None, None] * B,
    )
    np.save(tmp_path / "mask.npy", np.arange(20).reshape(5, 4) > 0)
    assert run(*fit, *more.split(), "--method", "smooth", "--cv", 3, "--mask", tmp_path / "mask.npy") == 0
    assert not load(tmp_path / "out/model.npz").coef_[..., 0, 0, :].any()
    test = summary(tmp_path)["cross_validation"][0]
    assert test["verdict"] == "help"
    if "age,z" in more:
        assert summary(tmp_path)["verdicts"]["z"] != "help"
    if "probability" in columns[1]:
        assert test["scores"]["model"]["AUC"] > 0.75
        assert np.sum(test["confusion"]) == 60
    assert run("predict", tmp_path / "out/model.npz", tmp_path / "scans", "--out", tmp_path / "new.csv") == 0
    assert pd.read_csv(tmp_path / "new.csv").columns[1:4].tolist() == columns


@pytest.mark.parametrize(
    ("failure", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 1)]
)
def test_a_failure_leaves_earlier_results_whole(tmp_path, monkeypatch, failure, code):
    fit = *write_study(tmp_path), "--method", "ktr-ls", "--cv", 0, "--overwrite", "--response"
    assert run(*fit, "age") == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def fail(_):
        raise failure

    monkeypatch.setattr(page, "render", fail)
    assert run(*fit, "z") == code
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_near_copies_without_signal_do_not_help(tmp_path, capsys):
    rng = np.random.default_rng(0)
    owners = rng.permutation(np.arange(120) // 4)
    images = rng.normal(size=(30, 6, 6))[owners] + 0.05 * rng.normal(size=(120, 6, 6))
    np.savez(tmp_path / "d.npz", X=images, y=rng.normal(size=30)[owners])
    assert run("fit", tmp_path / "d.npz", "--method", "smooth", "--out", tmp_path / "out") == 0
    assert summary(tmp_path)["verdicts"]["y"] != "help"
    assert "near copies" in capsys.readouterr().out
