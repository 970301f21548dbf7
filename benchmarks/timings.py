"""Every estimator on awkward shapes, and the command, beside ridge or the cost of reading the data."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import RidgeCV

from benchmarks import problems, signals
from benchmarks.measure import Table, apart, first_release, peak_resident, run_with, timed
from tensorhuber import KruskalRegressor, Samples, TensorClassifier, TensorRegressor

SHAPES = {
    "tiny N": ((24, 40, 40), 0),
    "long thin modes": ((300, 2000, 4), 2),
    "4-way": ((400, 10, 9, 8, 12), 0),
    "correlated": ((400, 48, 48), 3),
    "huge N": ((30_000, 12, 12), 0),
}
MODELS = {
    "KTR-Hub": KruskalRegressor(),
    "auto": TensorRegressor(),
    **{name: TensorRegressor(name) for name in ("smooth", "sharp", "cp", "tucker")},
    "lasso": TensorRegressor(penalty="lasso"),
    "classifier": TensorClassifier(),
}


def problem(shape: tuple[int, ...], blur: float) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = gaussian_filter(rng.normal(size=shape), [0] + [blur] * (len(shape) - 1))
    eta = X.reshape(len(X), -1) @ signals.signal("blobs", shape[1:], rng).ravel()
    return X, 5 * eta / eta.std() + rng.standard_t(3, len(X))


def shapes(_: Path | None) -> Table:
    yield ["X", "RidgeCV", *MODELS, "`predict`, in reads"]
    for name, (shape, blur) in SHAPES.items():
        X, y = problem(shape, blur)
        flat = X.reshape(len(X), -1)
        row = [f"{timed(RidgeCV(np.logspace(-2, 6, 17)).fit, flat, y)[0]:.2f}"]
        for label, model in MODELS.items():
            is_too_small = label == "KTR-Hub" and len(y) < sum(shape[1:]) + 3
            row.append(
                "" if is_too_small else f"{timed(model.fit, X, y > 0 if label == 'classifier' else y)[0]:.2f}"
            )
        reads = timed(MODELS["auto"].predict, X, repeats=5)[0] / timed(np.matmul, flat, flat[0], repeats=9)[0]
        yield [f"{name}, {'×'.join(map(str, shape))}", *row, f"{reads:.0f}"]


def _run(*arguments: object) -> float:
    line = [sys.executable, *map(str, arguments)]
    return timed(lambda: subprocess.run(line, check=True, capture_output=True), repeats=3)[0]


def command(data: Path | None) -> Table:
    yield ["Command", "Seconds"]
    yield ['`python -c "import sklearn.linear_model"`', f"{_run('-c', 'import sklearn.linear_model'):.2f}"]
    yield ["`tensorhuber --help`", f"{_run('-m', 'tensorhuber', '--help'):.2f}"]
    with TemporaryDirectory() as folder:
        X, y = problem((300, 40, 40), 1)
        np.savez(Path(folder, "data.npz"), X=X, y=y)
        fit = "-m", "tensorhuber", "fit", Path(folder, "data.npz"), "--out", folder, "--overwrite"
        yield ["300 of 40×40: the library's fit", f"{timed(TensorRegressor().fit, X, y, repeats=3)[0]:.2f}"]
        yield ["`fit --cv 0`, with the report", f"{_run(*fit, '--cv', 0):.2f}"]
        yield ["`fit`, with five more fits and their baselines", f"{_run(*fit):.2f}"]
        with first_release() as release:
            program = (
                "import sys; from tensorhuber.cli import main; sys.stdout = sys.stderr; main(sys.argv[1:])"
            )
            line = "fit", Path(folder, "data.npz"), "--out", Path(folder, "old"), "--overwrite"
            yield ["… in release 0.1.0", f"{timed(run_with, release, 2, program, *line, repeats=3)[0]:.2f}"]
        files = Path(folder, "model.npz"), Path(folder, "data.npz"), "--out", Path(folder, "new.csv")
        yield ["`predict`", f"{_run('-m', 'tensorhuber', 'predict', *files, '--overwrite'):.2f}"]
    if data:
        X, y = (problems.real(data, "sugar_color")[key] for key in "Xy")
        yield ["sugar_color: the library's fit", f"{timed(TensorRegressor().fit, X, y, repeats=3)[0]:.2f}"]


def _ours(paths: list[Path]) -> None:
    with Samples(paths).opened():
        pass


def _loop(paths: list[Path]) -> None:
    _ = [nibabel.load(path).get_fdata(dtype=np.float32) for path in paths]


def loading(_: Path | None) -> Table:
    yield ["500 gzipped 64³ volumes", "Seconds", "Memory, over their size in float32"]
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.nii.gz") for index in range(500)]
        volume = np.random.default_rng(0).normal(1000, 100, (64, 64, 64)).astype(np.int16)
        nibabel.Nifti1Image(volume, np.eye(4)).to_filename(paths[0])
        for path in paths[1:]:
            path.write_bytes(paths[0].read_bytes())
        for name, read in (("tensorhuber", _ours), ("a nibabel loop", _loop)):
            extra, (seconds, _) = apart(peak_resident, timed, read, paths)
            yield [name, f"{seconds:.2f}", f"{extra / (2000 * volume.size):.2f}"]


SUITES = {"shapes": shapes, "command": command, "loading": loading}
