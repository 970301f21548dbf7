"""Large X: from disk, with many samples, at the size of a brain, on a cluster and on a GPU."""

import resource
from contextlib import ExitStack
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from numpy.lib.format import open_memmap
from numpy.linalg import norm

from benchmarks import problems, signals
from benchmarks.measure import (
    ROOT,
    Table,
    apart,
    first_release,
    iteration_seconds,
    peak_resident,
    run_with,
    timed,
)
from tensorhuber import KruskalRegressor, Samples, TensorRegressor
from tensorhuber._data.blocks import LocalBlocks

WORKER_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": 2**28,
    "MALLOC_MMAP_THRESHOLD_": 2**25,
    "OMP_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
# The true rank. A further component would fit noise, which has many minima of about one depth.
MODELS = KruskalRegressor(2), TensorRegressor()


def _filled(X: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Fill X with noise, and return y."""
    rng = np.random.default_rng(0)
    for start in range(0, len(X), 50):
        rng.standard_normal(dtype=np.float32, out=X[start : start + 50])
    return X.reshape(len(X), -1) @ truth.ravel().astype(np.float32) + rng.standard_t(3, len(X))


def _volumes(path: Path, n_samples: int) -> np.ndarray:
    X = open_memmap(path, "w+", np.float32, (n_samples, 64, 64, 64))
    y = _filled(X, signals.signal("mixed levels", X.shape[1:], np.random.default_rng(1)))
    X.flush()
    return y


def _fit_file(model, path: Path, y: np.ndarray, cap: int | None) -> tuple[float, np.ndarray]:
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    X = np.load(path, mmap_mode="r" if cap else None)
    return timed(model.fit, X, y)[0], model.coef_


def disk(_: Path | None) -> Table:
    yield ["8 GB of 64³ volumes", "In memory (s)", "Data capped at 1.5 GB (s)", "Ratio", "Change in `coef_`"]
    with TemporaryDirectory() as folder:
        y = _volumes(path := Path(folder, "X.npy"), 7630)
        for model in MODELS:
            (whole, coef), (capped, other) = (
                apart(_fit_file, model, path, y, cap) for cap in (None, 1_500_000_000)
            )
            yield [
                f"`{model}`",
                f"{whole:.0f}",
                f"{capped:.0f}",
                f"{capped / whole:.2f}",
                f"{norm(coef - other) / norm(coef):.0e}",
            ]


def _fit_noise(shape: tuple[int, ...]) -> list[str]:
    truth = signals.signal("blobs", shape[1:], np.random.default_rng(1))
    y = _filled(X := np.empty(shape, np.float32), truth)
    extra, (seconds, model) = peak_resident(timed, TensorRegressor().fit, X, y)
    return [
        f"{X.nbytes / 1e9:.2f}",
        f"{seconds:.0f}",
        f"{extra / 1e9:.2f}",
        f"{norm(model.coef_ - truth) / norm(truth):.3f}",
    ]


def large(_: Path | None) -> Table:
    yield ["X, float32", "GB", "Seconds", "GB beyond X", "Err over the signal's norm"]
    for shape in [(10_000, 32, 32), (30_000, 32, 32), (100_000, 32, 32)]:
        yield ["×".join(map(str, shape)), *apart(_fit_noise, shape)]


BRAIN_FIT = """
import sys, time, numpy as np, tensorhuber as th
X, y, truth, mask = (np.load(f"{sys.argv[1]}/{name}.npy") for name in ("X", "y", "truth", "mask"))
start = time.perf_counter()
model = th.TensorRegressor(mask=mask if sys.argv[2] == "True" else None).fit(X, y)
print(time.perf_counter() - start, np.linalg.norm(model.coef_ - truth) / np.linalg.norm(truth))
"""


def brain(_: Path | None) -> Table:
    yield [
        "500 of 91×109×91",
        "Seconds",
        "Err over the signal's norm",
        "Beside it",
        "Seconds",
        "Err",
        "Ratio",
    ]
    shape = 91, 109, 91
    mask = sum(np.linspace(-1, 1, size)[place] ** 2 for size, place in zip(shape, np.indices(shape))) < 0.62
    truth = signals.signal("blobs", shape, np.random.default_rng(7)) * mask
    with TemporaryDirectory() as folder, first_release() as release:
        y = _filled(open_memmap(Path(folder, "X.npy"), "w+", np.float32, (500, *shape)), truth)
        for name, values in {"y": y, "truth": truth, "mask": mask}.items():
            np.save(Path(folder, name), values)
        whole, masked = (run_with(ROOT, 2, BRAIN_FIT, folder, is_masked) for is_masked in (False, True))
        for label, ours, other, theirs in (
            ("all cells", whole, "release 0.1.0", run_with(release, 2, BRAIN_FIT, folder, False)),
            (
                f"a mask of {mask.mean():.0%}",
                masked,
                "release 0.1.0",
                run_with(release, 2, BRAIN_FIT, folder, True),
            ),
            ("all cells", whole, "one thread", run_with(ROOT, 1, BRAIN_FIT, folder, False)),
        ):
            yield [
                label,
                f"{ours[0]:.0f}",
                f"{ours[1]:.3f}",
                other,
                f"{theirs[0]:.0f}",
                f"{theirs[1]:.3f}",
                f"{theirs[0] / ours[0]:.1f}",
            ]


def cluster(_: Path | None) -> Table:
    import dask
    from distributed import Client, LocalCluster

    dask.config.set({"distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT})
    yield ["4 GB of 64³ volumes", "Two threads (s)", "Two workers (s)", "Ratio", "Change in `coef_`"]
    with TemporaryDirectory() as folder:
        y = _volumes(path := Path(folder, "X.npy"), 3816)
        for model in MODELS:
            local, coef = apart(_fit_file, model, path, y, None)
            workers = LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            with (
                workers,
                Client(workers),
                Samples(np.load(path, mmap_mode="r")).on_cluster().opened() as data,
            ):
                data.blocks().map(lambda *_: None)  # Both times start with X loaded.
                spread = timed(model.fit, data, y)[0]
            yield [
                f"`{model}`",
                f"{local:.1f}",
                f"{spread:.1f}",
                f"{spread / local:.2f}",
                f"{norm(coef - model.coef_) / norm(coef):.0e}",
            ]


def passes(_: Path | None) -> Table:
    yield ["Fit to 24³ volumes", "N", "Passes over X", "Kernels", "Rounds"]
    truth = signals.signal("mixed levels", (24, 24, 24), np.random.default_rng(1))
    for model, n_samples in [
        (MODELS[0], 6000),
        (TensorRegressor("cp"), 6000),
        (MODELS[1], 1000),
        (MODELS[1], 6000),
    ]:
        y = _filled(X := np.empty((n_samples, *truth.shape), np.float32), truth)
        with ExitStack() as stack:
            spies = [
                stack.enter_context(
                    patch.object(LocalBlocks, name, autospec=True, side_effect=getattr(LocalBlocks, name))
                )
                for name in ("map", "sum", "derive", "products")
            ]
            model.fit(X, y)
        widths = [call.args[0].shape[1] for spy in spies for call in spy.call_args_list]
        yield [f"`{model}`", n_samples, widths.count(truth.size), spies[-1].call_count, len(widths)]


def gpu(_: Path | None, device: str = "cuda", shape: tuple[int, ...] = (4000, 64, 64, 64)) -> Table:
    import torch

    yield [
        "4000 of 64³, float32, on",
        "One read (ms)",
        "One iteration (ms)",
        "KTR-Hub, rank 5 (s)",
        "`TensorRegressor()` (s)",
        "Change in their `coef_`",
    ]
    if device == "cuda" and not torch.cuda.is_available():
        return
    y = _filled(X := np.empty(shape, np.float32), problems.low_rank(shape[1:], 5, np.random.default_rng(1)))
    coefs = []
    for name, images in (("NumPy", X), (device, torch.from_numpy(X).to(device))):
        flat = images.reshape(len(y), prod(shape[1:]))
        # Taking the sum as a number waits for the device.
        read = timed(lambda flat=flat: float((flat @ flat[0]).sum()), repeats=9)[0]
        fits = timed(KruskalRegressor(5).fit, images, y, repeats=3), timed(TensorRegressor().fit, images, y)
        coefs.append([model.coef_ for _, model in fits])
        yield [
            name,
            f"{read * 1e3:.1f}",
            f"{iteration_seconds(images, y, 5) * 1e3:.1f}",
            *(f"{seconds:.2f}" for seconds, _ in fits),
            ", ".join(f"{norm(new - old) / norm(old):.0e}" for new, old in zip(coefs[-1], coefs[0])),
        ]


SUITES = {"passes": passes, "disk": disk, "large": large, "brain": brain, "cluster": cluster, "gpu": gpu}
