"""The same fit from disk, through PyTorch and on a Dask cluster."""

import os
import signal
import subprocess
import sys
import tempfile

import h5py
import numpy as np
import pytest
import zarr
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor, load, save
from tensorhuber._data import cluster
from tensorhuber._formats import stack
from tensorhuber._solvers import ridge
from tensorhuber.cli import main
from tests.conftest import block_problem, rms

X, Z, y, B = block_problem(150, (8, 7, 6), blur=0.6)
X = X.astype(np.float32)
DAMAGED = X.copy()
DAMAGED[::9, 2, 3], DAMAGED[4], DAMAGED[5, 0, 0] = np.nan, 10 * X[0], 50
MODELS = {"kruskal": (KruskalRegressor, X), "auto": (TensorRegressor, DAMAGED)}


@pytest.fixture(scope="module")
def expected():
    return {name: kind().fit(Samples(images, Z), y) for name, (kind, images) in MODELS.items()}


def check(model, data, reference, images):
    tolerance = 1e-3 if isinstance(model, KruskalRegressor) else 0.02
    assert isinstance(model.coef_, np.ndarray)
    assert norm(model.coef_ - reference.coef_) < tolerance * norm(reference.coef_)
    assert_allclose(model.predict(data[::-3]), model.predict(Samples(images, Z))[::-3], atol=1e-3)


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
def test_disk(tmp_path, expected, name, source, limit):
    kind, images = MODELS[name]
    data = Samples(on_disk(source, images, tmp_path), Z, memory_limit=limit)
    check(kind().fit(data, y), data, expected[name], images)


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


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("how", ["tensor", "resident", "streamed"])
def test_torch(expected, name, how):
    torch = pytest.importorskip("torch")
    kind, images = MODELS[name]
    data = Samples(
        torch.from_numpy(images) if how == "tensor" else images,
        Z,
        memory_limit="600kB" if how == "streamed" else None,
    )
    check(
        kind(device=None if how == "tensor" else torch.device("cpu")).fit(data, y),
        data,
        expected[name],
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
    ],
)
def test_torch_runs_every_solver(monkeypatch, model):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(ridge, "MOST_KERNEL_ROWS", 0)
    target = y > 0 if isinstance(model, TensorClassifier) else y
    coef = model.fit(Samples(X, Z), target).coef_
    assert rms(
        model.fit(Samples(torch.from_numpy(X), Z), torch.from_numpy(target)).coef_ - coef
    ) < 0.02 * rms(coef)


def test_a_model_from_a_device_loads_without_torch(tmp_path):
    torch = pytest.importorskip("torch")
    save(KruskalRegressor(device=torch.device("cpu")).fit(X, y), tmp_path / "model.npz")
    code = "import sys, tensorhuber as t; m = t.load(sys.argv[1]); m.predict(m.coef_[None])"
    code += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.npz"], check=True)
    with pytest.raises(ValueError, match="CUDA GPUs"):
        KruskalRegressor(device="cuda:99").fit(X, y)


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
    def test_fit_where_x_lies(self, client, expected, name, monkeypatch):
        import dask.array as da

        kind, images = MODELS[name]
        data = Samples(da.from_array(images, chunks=(40, 4, -1, -1)), Z)
        monkeypatch.setattr(da.Array, "compute", lambda *_: pytest.fail("X was gathered"))
        check(kind(**{"cv": 5} if name == "auto" else {}).fit(data, y), data, expected[name], images)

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
