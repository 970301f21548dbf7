"""Labelled X: its modes and cells are found by name, in whatever order they come."""

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tensorhuber import KruskalRegressor, Samples, TensorRegressor, load, save
from tests.conftest import low_rank_problem

X, Z, y, _ = low_rank_problem((5, 5))
CHANNELS, ORDER = ["Fz", "Cz", "Pz", "O1", "O2"], [3, 0, 4, 1, 2]


@pytest.mark.parametrize("names", [CHANNELS, ["X900", "X950", "X1000", "X1050", "X1100"], [0.5, 1, 2, 3, 4]])
def test_columns(tmp_path, names):
    table = pd.DataFrame(X[:, 0], columns=names)
    save(TensorRegressor("smooth").fit(Samples(table, Z), y), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert_allclose(model.predict(Samples(table.iloc[:, ORDER], Z)), model.predict(Samples(X[:, 0], Z)), 1e-6)
    with pytest.raises(ValueError, match="coordinates"):
        model.predict(Samples(table.rename(columns={names[0]: "X7"}), Z))


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray(lazy):
    days = pd.date_range("2024-01-01", periods=5)
    array = xr.DataArray(X, dims=("trial", "channel", "day"), coords={"channel": CHANNELS, "day": days})
    array = array.chunk(trial=50) if lazy else array
    model = KruskalRegressor(2).fit(array, y)
    assert model.axes_["channel"].tolist() == CHANNELS
    mixed = array.isel(channel=ORDER, day=slice(None, None, -1)).transpose("trial", "day", "channel")
    assert_allclose(model.predict(mixed), model.predict(X))
    with pytest.raises(ValueError, match="samples first"):
        model.predict(array[:5].transpose("channel", "trial", "day"))


def test_epochs():
    info = mne.create_info(CHANNELS, 100, "eeg")
    info["bads"] = ["Pz"]
    epochs = mne.EpochsArray(X, info, verbose=False)
    model = KruskalRegressor(2).fit(epochs, y)
    assert_array_equal(model.axes_["time"], epochs.times)
    mixed = epochs.copy().reorder_channels([CHANNELS[k] for k in ORDER])
    assert_allclose(model.predict(mixed), model.predict(X))
    with pytest.raises(ValueError, match="'time' differs"):
        model.predict(epochs.shift_time(0.5))


def test_dates_are_days_in_any_unit():
    days = np.arange(160)
    dates = np.datetime64("1970-01-01") + days
    model = KruskalRegressor(2).fit(Samples(X, dates), y)
    expected = KruskalRegressor(2).fit(Samples(X, days), y)
    assert_allclose(model.predict(Samples(X, dates.astype("M8[ns]"))), expected.predict(Samples(X, days)))
    with pytest.raises(ValueError, match="holds dates"):
        expected.predict(Samples(X, dates))
    dates[3] = "NaT"
    for column in (dates, dates - dates[0], pd.DataFrame({"day": dates, "z": Z[:, 0]})):
        with pytest.raises(ValueError, match="NaN in covariates, in row 3"):
            KruskalRegressor(2).fit(Samples(X, column), y)
