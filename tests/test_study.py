"""Tables as people save them, and how their rows meet files."""

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy.io import savemat

from tensorhuber import KruskalRegressor
from tensorhuber.io import read_study, read_table
from tensorhuber.io.spreadsheets import write_csv
from tests.writers import WRITERS

CLEAN = "id,age,site\n001,31.5,Zürich\n002,1204.25,Oslo\n010,-7,Oslo\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode("cp1252"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1204", "1.204").encode(),
        CLEAN.replace("1204.25", '"1,204.25"').replace("-", "−").encode(),
        ("Study of 2026; first wave\n\n" + CLEAN.replace("\n0", "\n,,\n\n0")).encode(),
        CLEAN.replace("id,age", " ID , Age ").replace(",Oslo", ",  Oslo ").encode(),
    ],
)
def test_one_table_saved_in_many_ways(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    table = read_table(tmp_path / "t.csv", ["age"])
    assert table.text("id") == ["001", "002", "010"]
    assert table.numbers("age").tolist() == [31.5, 1204.25, -7]
    assert table.labels("site").tolist() == ["Zürich", "Oslo", "Oslo"]


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in (["Wave 1"], [], ["id", "age"], [1, 31.5], ["002", "n/a"]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["age"])
    assert table.text("id") == ["001", "002"]
    assert_array_equal(table.numbers("age"), [31.5, np.nan])


@pytest.mark.parametrize(
    "dates",
    ["2024-03-13 2023-12-31 2024-04-02", "13.03.2024 31.12.2023 02.04.2024", "3/13/24 12/31/23 4/2/24"],
)
def test_dates(tmp_path, dates):
    (tmp_path / "t.csv").write_text("\n".join(["day", *dates.split()]))
    assert read_table(tmp_path / "t.csv").times("day").argsort().tolist() == [1, 0, 2]


@pytest.fixture
def study(tmp_path):
    """Each file holds its place in `names`."""

    def read(names, table, **settings):
        for place, name in enumerate(names.split()):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / name, np.full((2, 2), place))
        (tmp_path / "t.csv").write_text(table.replace(" ", "\n"))
        return read_study(tmp_path, tmp_path / "t.csv", "y", task="regression", **settings)

    return read


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        ("sub-1 sub-10 sub-100", "sub-1 sub-10 sub-100"),
        ("1 01 001", "1 01 001"),
        (
            "sub-01/ses-02/sub-01_ses-02_T1w sub-02/ses-03/sub-02_ses-03_T1w sub-03/sub-03_run-01_T1w",
            "01 02 03",
        ),
        ("scan_A7_final scan_b2_final scan_C_final", "a7 B2 c"),
        ("p1 p1_b p2", "p1 p1_b p2"),
    ],
)
def test_rows_meet_their_files(study, names, ids):
    rows = [f"{place}.0,{name}" for place, name in enumerate(ids.split())]
    found = study(names, " ".join(["y,name", rows[2], *rows[:2]]))
    assert_array_equal(found.samples.X[:, 0, 0], found.y)
    assert [ids.split()[int(place)] for place in found.y] == found.ids


def test_text_covariates_and_rows_without_a_response(study):
    found = study("a b c d e", "id,y,sex a,1,F b,2,m c,n/a, d,3,f e,4,M", covariates="sex")
    assert found.ids == ["a", "b", "d", "e"]
    assert found.samples.covariates.ravel().tolist() == [0, 1, 0, 1]
    assert "1 row(s) with no response" in found.notes[0]


@pytest.mark.parametrize(
    ("names", "table", "settings", "cause"),
    [
        (
            "a b c",
            "id,y,z a,1,1 b,2,2..5 c,3,3",
            {"covariates": "z"},
            r"row 3, column 'z': '2\.\.5' is not a number",
        ),
        ("a b c", "id,y,z a,1,1 b,2, c,3,3", {"covariates": "z"}, "row 3, column 'z'.* is missing"),
        ("a b c", 'id,y a,"1,234" b,2 c,3', {}, "ambiguous"),
        ("a b c", "id,y a,1 b,2,5 c,3", {}, "row 3 has 3 cells"),
        ("a b c", "id,y,t a,1,01/02/2024 b,2,02/01/2024 c,3,03/03/2024", {"time": "t"}, "day or the month"),
        ("a b c", "id,y a,1 b,2 c,3", {"covariates": "iid"}, "Did you mean 'id'"),
        ("sub-10 sub-2 sub-3", "id,y sub-1,1 sub-2,2 sub-3,3", {}, "No file matches 1 id.*sub-1"),
        ("a b c", "id,y a,1 b,2 B,2 c,3", {}, r"duplicate ids.*b \(rows 3, 4\)"),
        ("a_t1 a_t2 b_t1", "id,y a,1 b,2", {}, "Several files match a"),
        ("a b c", "y 1 2 3", {}, "No column .* matches"),
        ("1 2 3", "id,visit,y 1,3,1 2,1,2 3,2,3", {}, "Choose one with --id"),
    ],
)
def test_mistakes_are_named(study, names, table, settings, cause):
    with pytest.raises(ValueError, match=cause):
        study(names, table, **settings)


def test_a_column_of_paths(study):
    found = study("x/a y/a", r"file,y y\a.npy,1 x/a.npy,0", paths="file")
    assert_array_equal(found.samples.X[:, 0, 0], found.y)


def test_stacked_files(tmp_path):
    X = np.random.default_rng(0).normal(size=(4, 6, 5))
    savemat(tmp_path / "all.mat", {"scans": X, "dose": np.arange(6.0), "Z": X[0].T[:2]})
    found = read_study(tmp_path / "all.mat", response="dose", covariates="Z")
    assert_array_equal(found.samples.X, X.swapaxes(0, 1))
    assert_array_equal(found.samples.covariates, X[0, :, :2])

    np.save(tmp_path / "square.npy", X[:, :4])
    (tmp_path / "t.csv").write_text("y\n1\n2\n3\n4\n")
    with pytest.raises(ValueError, match="--sample-axis"):
        read_study(tmp_path / "square.npy", tmp_path / "t.csv", "y")
    found = read_study(tmp_path / "square.npy", tmp_path / "t.csv", "y", sample_axis=1)
    assert_array_equal(found.samples.X, X[:, :4].swapaxes(0, 1))

    np.savez(tmp_path / "named.npz", X=X, ids=list("dcba"))
    (tmp_path / "t.csv").write_text("name,y\na,3\nc,1\nb,2\n")
    found = read_study(tmp_path / "named.npz", tmp_path / "t.csv", "y")
    assert_array_equal(found.samples.X, X[found.y.astype(int)])


def test_codes_match_with_or_without_a_decimal_zero(study):
    found = study(
        "1 2 3 4",
        "id,y,site,day 1,1,1,2 2,2,1.0,3 3,3,2.0,4 4,4,2,1",
        covariates="site",
        categorical="site",
        time="day",
    )
    assert found.samples.covariates.ravel().tolist() == [0, 0, 1, 1]


def stacked_with_ids(kind, folder, X, ids):
    if kind == "hdf5":
        with h5py.File(path := folder / "all.h5", "w") as file:
            file["X"], file["meta/names"] = X, ids
    elif kind == "zarr":
        group = zarr.open_group(path := folder / "all.zarr", mode="w")
        group["X"] = X
        group.create_array("names", shape=len(ids), dtype=str)[:] = ids
    else:
        with h5py.File(path := WRITERS["mat73"](folder / "all", X), "a") as file:
            codes = np.array([list(map(ord, name)) for name in ids], np.uint16)
            cells = [file.create_dataset(f"#refs#/{k}", data=row[:, None]) for k, row in enumerate(codes)]
            for cell in cells:
                cell.attrs["MATLAB_class"] = np.bytes_("char")
            values = np.array([[cell.ref for cell in cells]], h5py.ref_dtype) if kind == "cell" else codes.T
            file.create_dataset("names", data=values).attrs["MATLAB_class"] = np.bytes_(kind)
    return path


@pytest.mark.parametrize("id", [None, "subject"])
@pytest.mark.parametrize("kind", ["hdf5", "zarr", "cell", "char"])
def test_ids_of_every_kind_in_a_stacked_file(tmp_path, kind, id):
    X = np.random.default_rng(0).normal(size=(4, 6, 5))
    (tmp_path / "t.csv").write_text("subject,y\nsa,3\nsc,1\nsb,2\nsd,0\n")
    path = stacked_with_ids(kind, tmp_path, X, ["sd", "sc", "sb", "sa"])
    found = read_study(path, tmp_path / "t.csv", "y", id=id)
    assert_array_equal(found.samples.X, X[found.y.astype(int)])


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (np.array(list("cba"), object), "Python objects"),
        (list("aab"), "duplicate"),
        (list("axy"), "no image for 2"),
    ],
)
def test_ids_that_cannot_pair_are_not_passed_over(tmp_path, ids, cause):
    np.savez(tmp_path / "all.npz", X=np.ones((3, 2, 2)), ids=ids)
    (tmp_path / "t.csv").write_text("id,y\na,3\nc,1\nb,2\n")
    with pytest.raises(ValueError, match=cause):
        read_study(tmp_path / "all.npz", tmp_path / "t.csv", "y")


@pytest.mark.parametrize(("name", "id"), [("id", "id"), ("ids", None), ("subject", "subject")])
def test_new_samples_keep_their_ids(tmp_path, problem, name, id):
    X, _, y, _ = problem
    np.savez(tmp_path / "new.npz", X=X[:3], **{name: list("cab")})
    assert read_study(tmp_path / "new.npz", id=id, model=KruskalRegressor().fit(X, y)).ids == list("cab")


def test_a_dash_is_a_grade_only_among_grades(tmp_path):
    (tmp_path / "t.csv").write_text("grade,state\n-,ill\n+,-\n++,well\n,well\n")
    table = read_table(tmp_path / "t.csv")
    assert table.missing("grade").tolist() == [False, False, False, True]
    assert table.missing("state").tolist() == [False, True, False, False]


def test_a_formula_with_no_value_is_an_error_where_it_is_needed(tmp_path):
    book = openpyxl.Workbook()
    for row in (["age", "twice"], [31, "=A2*2"], [None, 4]):
        book.active.append(row)
    book.active["A3"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["age"])
    assert_array_equal(table.numbers("age"), [31, np.nan])
    with pytest.raises(ValueError, match="row 2, column 'twice' has a formula"):
        table.missing("twice")


def test_few_whole_values_get_a_note(tmp_path):
    np.savez(tmp_path / "d.npz", X=np.ones((12, 2)), y=np.arange(12) % 3, age=np.arange(12))
    assert "--task classification" in read_study(tmp_path / "d.npz").notes[0]
    assert not read_study(tmp_path / "d.npz", task="regression").notes
    assert not read_study(tmp_path / "d.npz", response="age").notes


@pytest.mark.parametrize("seed", range(20))
def test_any_table_that_pandas_writes_and_the_reverse(tmp_path, seed):
    rng = np.random.default_rng(seed)
    words = ["x" + "".join(rng.choice(list('ab,;"|é\t '), 4)) + "y" for _ in range(9)]
    table = pd.DataFrame({"name": words, "value": rng.normal(size=9) * 10.0 ** rng.integers(-9, 9)})
    sep, decimal = [(",", "."), (";", ","), ("\t", "."), ("|", ",")][seed % 4]
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    table.to_csv(tmp_path / "t.csv", sep=sep, decimal=decimal, encoding=encoding, index=False)
    found = read_table(tmp_path / "t.csv", ["name", "value"])
    assert (found.text("name"), found.numbers("value").tolist()) == (words, table["value"].tolist())
    write_csv(tmp_path / "out.csv", table)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), table)
