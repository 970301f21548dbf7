"""Spectra from spreadsheets and instruments' files, and their preprocessing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import savgol_filter
from scipy.stats import zscore

from tensorhuber import KruskalRegressor, Samples, TensorRegressor, load, save
from tensorhuber.io import read_image, read_study
from tests.test_workflow import run

rng = np.random.default_rng(0)
NM, FAT = 1100 + 2.5 * np.arange(40), rng.uniform(size=60).round(3)
PURE = np.sin(NM / 9) + FAT[:, None] * np.exp(-(((NM - 1150) / 8) ** 2)) + 0.003 * rng.normal(size=(60, 40))
X = (PURE * rng.uniform(0.5, 2, (60, 1)) + rng.normal(size=(60, 1))).round(5)
IDS = [f"{k:03}" for k in range(60)]


def wide(names="{:g}", values=X):
    return pd.concat(
        [pd.DataFrame({"Sample": IDS, "fat": FAT}), pd.DataFrame(values, columns=map(names.format, NM))],
        axis=1,
    )


@pytest.mark.parametrize(
    "write",
    [
        lambda path: wide().to_csv(path, index=False),
        lambda path: wide("X{:g}").iloc[:, ::-1].to_csv(path, sep=";", decimal=",", index=False),
        lambda path: wide("{:g} nm").to_csv(path, sep="\t", encoding="utf-16", index=False),
        lambda path: path.write_text(
            "NIR; March\n\n" + wide("{:g} cm-1").to_csv(index=False).replace("\n05", "\n,,\n\n05")
        ),
        lambda path: path.write_text(wide().to_csv(index=False).replace(",-", ",−") + "# checked\n"),
        lambda path: path.write_text(wide()[:50].to_csv(index=False) + wide()[50:].to_csv(index=False)),
        lambda path: wide().to_excel(path.with_suffix(".xlsx"), index=False),
    ],
)
def test_a_wide_table_saved_in_many_ways(tmp_path, write):
    write(tmp_path / "a.csv")
    study = read_study(next(tmp_path.iterdir()), response="Fat")
    assert_allclose(study.samples.X, X, 1e-14)
    assert_array_equal(study.y, FAT)
    assert_array_equal(study.samples.axes["wavelength"], NM)
    assert study.ids == IDS


@pytest.mark.parametrize("is_down", [False, True])
def test_spectra_meet_a_table_by_id(tmp_path, is_down):
    spectra = wide().drop(columns="fat").set_index("Sample")
    (spectra.T.rename_axis("nm") if is_down else spectra).to_csv(tmp_path / "a.csv")
    wide()[["fat", "Sample"]][:4:-1].rename(columns={"Sample": "tube"}).to_csv(
        tmp_path / "t.csv", index=False
    )
    study = read_study(tmp_path / "a.csv", tmp_path / "t.csv", "fat")
    assert_allclose(np.c_[study.samples.X, study.y], np.c_[X, FAT][5:], 1e-14)


def test_two_commands(tmp_path, capsys):
    wide().to_csv(tmp_path / "a.csv", index=False)
    assert (
        run("fit", tmp_path / "a.csv", "--response", "fat", "--preprocess", "snv", "--out", tmp_path / "out")
        == 0
    )
    assert "The spectra help" in capsys.readouterr().out
    model = TensorRegressor(preprocess="snv").fit(X, FAT)
    assert_allclose(pd.read_csv(tmp_path / "out/pattern.csv"), np.c_[NM, model.pattern_], 1e-6)
    new = wide("X{:g}").drop(columns="fat")
    new.sample(frac=1, axis=1, random_state=0).to_csv(tmp_path / "mixed.csv", index=False)
    new.set_index("Sample").T.set_axis(NM).to_csv(tmp_path / "down.csv")
    np.savetxt(tmp_path / "000.txt", np.c_[NM, X[0]][::-1], header="nm absorbance")
    predict = "predict", tmp_path / "out/model.npz"
    for name in ("mixed.csv", "down.csv", "000.txt"):
        assert run(*predict, tmp_path / name, "--out", tmp_path / "new.csv", "--overwrite") == 0
        found = pd.read_csv(tmp_path / "new.csv", dtype={"id": str})
        assert found["id"].tolist() == IDS[: len(found)]
        assert_allclose(found["prediction"], model.predict(X)[: len(found)], 1e-6)
    new.rename(columns={"X1100": "X1099"}).to_csv(tmp_path / "other.csv", index=False)
    assert run(*predict, tmp_path / "other.csv", "--out", tmp_path / "no.csv") == 1
    assert "wavelengths" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        ",250,255\n300,1.5,2\n310,,4\n",
        "EEM of tube 7\nGain;2\n\nEm/Ex;255;250\nnm;;\n310;4;n/a\n300;2;1,5\n\nDone\n",
        "0\t250\t255\n300\t1.5\t2\n310\tNaN\t4\n",
        "250 255\n300  1.5  2\n310  nan  4\n".replace("250 255", "X250 X255"),
        "250,255\n300,1.5,2\n310,,4\n",
    ],
)
def test_a_matrix_with_wavelengths_on_both_edges(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert_array_equal(read_image(tmp_path / "a.csv"), [[1.5, 2], [np.nan, 4]])


def test_a_file_for_each_sample_beside_its_table(tmp_path):
    for name, values in zip(IDS, X):
        pd.DataFrame(values.reshape(8, 5), NM[:8], NM[:5] - 800).to_csv(tmp_path / f"{name}.csv")
    wide()[["Sample", "fat"]].to_csv(tmp_path / "t.csv", index=False)
    study = read_study(tmp_path / "*.csv", tmp_path / "t.csv", "fat")
    assert_allclose(study.samples.X, X.reshape(60, 8, 5), 1e-14)
    assert not study.notes
    written = pd.read_csv(study.write_map(tmp_path / "map", X[0].reshape(8, 5)), index_col=0)
    assert_array_equal([*written.index, *written.columns.astype(float)], [*NM[:8], *NM[:5] - 800])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fat,1,2,3\n1,2,x,4\n2,3,4,5\n", "row 2, column '2'"),
        ("fat,1,2,3\n1,2,3,4\n" + "2,3,4,5\n" * 50 + "1,2,3,4,5\n", "row 53 has 5 cells"),
        ("fat,a,b,c\n1,2,3,4\n", "no columns named by wavelength"),
        ("fat,a1,a2,a3,b1,b2,b3\n1,2,3,4,5,6,7\n", "two sets"),
        ("fat,1,2,3,4,2023\n1,2,3,4,5,6\n", "'2023' is named like a wavelength"),
        ("tube,fat,1,2,3\na,1,2,3,4\nb,1,,,\n", "no spectrum for b"),
        ("fat,1,2,2.0\n1,2,3,4\n", "wavelength 2 twice"),
    ],
)
def test_mistakes_are_named(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_study(tmp_path / "a.csv", response="fat")


def corrected(values, reference):
    return np.array([(row - fit[1]) / fit[0] for row in values for fit in [np.polyfit(reference, row, 1)]])


@pytest.mark.parametrize(
    ("steps", "by_hand"),
    [
        ("snv", lambda values: zscore(values, axis=1, ddof=1)),
        ("MSC", lambda values: corrected(values, np.median(X[:45], axis=0))),
        ("snv,d1", lambda values: savgol_filter(zscore(values, axis=1, ddof=1), 11, 2, 1)),
        (["d2"], lambda values: savgol_filter(values, 11, 2, 2)),
    ],
)
def test_preprocessing_is_the_textbooks_and_is_saved(tmp_path, steps, by_hand):
    save(TensorRegressor("smooth", preprocess=steps).fit(X[:45], FAT[:45]), tmp_path / "model.npz")
    expected = TensorRegressor("smooth").fit(by_hand(X[:45]), FAT[:45]).predict(by_hand(X[45:]))
    assert_allclose(load(tmp_path / "model.npz").predict(X[45:]), expected, atol=1e-5)


def test_preprocessing_finds_its_mode_and_passes_over_holes():
    cube = np.repeat(X[:, :, None], 50, axis=2)
    data = Samples(cube, axes={"wavelength": NM, "time": None})
    assert TensorRegressor("smooth", preprocess="snv").fit(data, FAT).score(data, FAT) > 0.98
    model, holed = TensorRegressor("smooth", preprocess="snv,d1").fit(X, FAT), X.copy()
    holed[:, 2:10] = np.nan
    assert np.abs(model.predict(holed) - FAT).mean() < 0.03
    assert KruskalRegressor(preprocess="msc").fit(X[:, ::4], FAT).score(3 * X[:, ::4] + 1, FAT) > 0.98
    with pytest.raises(ValueError, match="steps from snv"):
        TensorRegressor(preprocess="sg").fit(X, FAT)
