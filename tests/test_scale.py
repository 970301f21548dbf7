"""The same fit from disk and on a Dask cluster."""

import os
import pickle
import shutil
import signal
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

from tensorhuber import KruskalRegressor, Samples, load
from tensorhuber._data import cluster
from tensorhuber._formats import stack
from tensorhuber.cli import main
from tensorhuber.io import read_study
from tests.stores import MODELS, X, Z, check, expected, y


def on_disk(kind, images, folder):
    if kind == "files":
        paths = [folder / f"{row}.npz" for row in range(len(images))]
        for path, image in zip(paths, images):
            np.savez_compressed(path, image)
        return paths
    if kind == "hdf5":
        return h5py.File(folder / "x.h5", "w").create_dataset("X", data=images, compression="gzip")
    if kind == "zarr":
        zarr.save_array(folder / "x.zarr", images)
        return zarr.open_array(folder / "x.zarr", mode="r")
    np.save(folder / "x.npy", images)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("source", "limit"), [("memmap", "300kB"), ("hdf5", 400_000), ("zarr", None), ("files", "0.3 MiB")]
)
def test_disk(tmp_path, name, source, limit):
    kind, images = MODELS[name]
    data = Samples(on_disk(source, images, tmp_path), Z, memory_limit=limit)
    check(kind().fit(data, y), data, expected(name), images)


def test_files_are_decoded_once_and_the_cache_goes_away(tmp_path, monkeypatch):
    paths, opened, original = on_disk("files", X, tmp_path), [], stack.open_image
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "cache"))
    monkeypatch.setattr(stack, "open_image", lambda path, *more: opened.append(path) or original(path, *more))
    KruskalRegressor().fit(Samples(paths, memory_limit="100kB"), y)
    assert len(opened) == len(paths) + 1
    paths[70].write_bytes(b"cut off")
    with pytest.raises(ValueError, match=r"70\.npz could not be read"):
        KruskalRegressor().fit(Samples(paths, memory_limit="100kB"), y)
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_large_data_set_is_never_read_whole(tmp_path, monkeypatch, axis):
    images = np.random.default_rng(0).normal(size=(400, 30, 20))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", data=np.moveaxis(images, 0, axis)).attrs["_FillValue"] = np.nan
        file["y"] = images[:, 3, 4] + 0.1 * images[:, 9, 9]
    sizes, original = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda *key: sizes.append((part := original(*key)).size) or part
    )
    monkeypatch.setattr(h5py.Dataset, "__array__", lambda *_, **__: pytest.fail("X was read whole"))
    study = read_study(tmp_path / "x.h5", memory_limit="1MB")
    data = study.samples if axis else Samples(h5py.File(tmp_path / "x.h5")["X"], memory_limit="1MB")
    model = KruskalRegressor().fit(data[::2], study.y[::2])
    assert_allclose(model.predict(data), model.predict(images))
    assert_allclose(model.coef_, KruskalRegressor().fit(images[::2], study.y[::2]).coef_, atol=1e-4)
    assert max(sizes) < images.size / 10
    assert sum(sizes) < 2.1 * images.size


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("source", ["memmap", "hdf5", "zarr", "files"])
def test_sources_reach_other_processes(tmp_path, monkeypatch, source):
    expected = cross_val_score(KruskalRegressor(), X, y, cv=2, n_jobs=2)
    monkeypatch.chdir(tmp_path)
    data = Samples(on_disk(source, X, Path()))[: len(X)]
    assert len(pickle.dumps(data)) < X.nbytes / 4
    assert_allclose(cross_val_score(KruskalRegressor(), data, y, cv=2, n_jobs=2), expected, 1e-3)


def test_a_zarr_array_that_a_process_lacks_is_an_error(tmp_path):
    stream = pickle.dumps(Samples(on_disk("zarr", X, tmp_path)))
    shutil.rmtree(tmp_path / "x.zarr")
    with pytest.raises(FileNotFoundError):
        pickle.loads(stream).read(slice(3))


@pytest.mark.xdist_group("cluster")
class TestCluster:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls):
        from distributed import Client, LocalCluster

        with (
            LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as local,
            Client(local) as client,
        ):
            yield client

    @pytest.mark.parametrize("name", MODELS)
    def test_fit_where_x_lies(self, client, name, monkeypatch):
        import dask.array as da

        kind, images = MODELS[name]
        data = Samples(da.from_array(images, chunks=(40, 4, -1, -1)), Z)
        monkeypatch.setattr(da.Array, "compute", lambda *_: pytest.fail("X was gathered"))
        check(kind().fit(data, y), data, expected(name), images)

    def test_a_killed_worker_changes_nothing(self, client, monkeypatch):
        import dask.array as da

        data, rounds, submit = (
            Samples(da.from_array(X, chunks=(40, -1, -1, -1)), Z),
            [],
            cluster.Shards._submit,
        )
        calm = KruskalRegressor(n_init=1).fit(data, y)

        def deadly(self, work):
            rounds.append(work)
            if len(rounds) == 15:
                os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
            return submit(self, work)

        monkeypatch.setattr(cluster.Shards, "_submit", deadly)
        assert_array_equal(KruskalRegressor(n_init=1).fit(data, y).coef_, calm.coef_)
        assert len(rounds) > 15
        client.wait_for_workers(2)

    @pytest.mark.parametrize("order", "CF")
    def test_workers_read_the_same_rows(self, client, tmp_path, monkeypatch, order):
        monkeypatch.chdir(tmp_path)
        whole = on_disk("memmap", np.asarray(X, order=order), Path())
        for source in (whole[7:], whole[::-2, 1:], whole.T, on_disk("zarr", X, Path())):
            assert_array_equal(Samples(source).on_cluster().X, source[:])

    def test_command(self, client, tmp_path):
        on_disk("files", X, tmp_path)
        (tmp_path / "t.csv").write_text("id,y\n" + "".join(f"{row},{value}\n" for row, value in enumerate(y)))
        line = [
            "fit",
            tmp_path,
            "--table",
            tmp_path / "t.csv",
            "--response",
            "y",
            "--method",
            "ktr-hub",
            "--cv",
            "0",
        ]
        assert (
            main([*map(str, line), "--out", str(tmp_path / ".out"), "--scheduler", client.scheduler.address])
            == 0
        )
        assert_allclose(
            load(tmp_path / ".out/model.npz").coef_, KruskalRegressor().fit(X, y).coef_, atol=1e-3
        )
