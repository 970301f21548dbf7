"""Yield from simulated hyperspectral patches, some under a cloud and some with a lost band."""

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from tensorhuber import Samples, TensorRegressor, plotting

rng = np.random.default_rng(0)
wavelengths = np.linspace(450, 900, 16)
spectra = np.exp(-(((wavelengths - [[550], [680], [820]]) / 90) ** 2))
amounts = 1 + gaussian_filter(rng.normal(size=(300, 12, 12, 3)), (0, 1.5, 1.5, 0))
X = amounts @ spectra + 0.01 * rng.normal(size=(300, 12, 12, 16))
y = 10 * amounts[:, 3:9, 3:9, 2].mean(axis=(1, 2)) + 0.1 * rng.normal(size=300)
for row, (top, left) in zip(range(0, 300, 5), rng.integers(0, 8, (60, 2))):
    X[row, top : top + 4, left : left + 4] += 3
X[1::9, :, :, 12] = np.nan

data = Samples(X, axes={"row": None, "column": None, "nm": wavelengths})
model = TensorRegressor().fit(data[:200], y[:200])

table = model.diagnose(data[200:], y[200:])
errors = table["residual"].abs().groupby(table["verdict"]).agg(["size", "median"])
print(f"y has a standard deviation of {y.std():.2f}. Errors on new patches:\n{errors.round(2)}")

figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)
plotting.coefficient_map(model.pattern_, left, axes=model.axes_)
plotting.outlier_map(model, right)
figure.savefig("clouds.png")
