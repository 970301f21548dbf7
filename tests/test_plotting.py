import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from tensorhuber import Samples, TensorRegressor, plotting
from tests.conftest import block_problem


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def model():
    X, Z, y, _ = block_problem(120, (8, 6))
    return TensorRegressor("cp").fit(Samples(X, Z, axes={"time $": None, "nm": np.arange(6) * 10 + 400}), y)


@pytest.mark.parametrize("shape", [(7, 5), (7, 5, 40), (7, 5, 6, 4), (7, 1, 5)])
def test_a_map_is_centred_on_zero_and_shows_the_strongest_cell(ax, shape):
    values = np.random.default_rng(0).random(shape)
    values.flat[23] = -9
    image = plotting.coefficient_map(values, ax).images[0]
    assert image.get_clim() == (-9, 9)
    assert np.nanmin(image.get_array()) == -9


def test_a_map_of_order_one_is_a_line(ax):
    assert_allclose(plotting.coefficient_map([1, -2, 0], ax).lines[-1].get_ydata(), [1, -2, 0])


def test_profiles_lie_on_their_coordinates(model, ax):
    assert plotting.factor_profiles(model, "nm", ax) is ax
    assert_allclose(ax.lines[1].get_ydata(), model.factors_[1][:, 0])
    assert (ax.get_xlabel(), ax.get_xticklabels()[0].get_text()) == ("nm", "400")


def test_every_sample_is_drawn_and_a_wild_one_does_not_stretch_the_frame(model, ax):
    observed = np.append(np.arange(30.0), 1e9)
    plotting.predicted_against_observed(observed, np.arange(31), ax)
    assert ax.get_xlim()[1] < 40
    assert sum(len(points.get_offsets()) for points in ax.collections) == 31
    ax.clear()
    assert sum(len(points.get_offsets()) for points in plotting.outlier_map(model, ax).collections) == 120


def test_the_rank_path_marks_the_choice(model, ax):
    assert plotting.rank_path(model, ax).lines[-1].get_xdata()[0] == str(model.rank_)
