"""The parts of the screen, against dense algebra and their stated rates."""

from functools import partial

import numpy as np
import pytest
from numpy.linalg import inv, norm
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from tensorhuber import Samples, _threads, datasets
from tensorhuber._screening import learning
from tensorhuber._screening.copies import near_copies
from tensorhuber._screening.domain import Domain
from tensorhuber._screening.images import ImageModel
from tensorhuber._screening.inspection import inspect
from tensorhuber._screening.learning import learn_screen
from tensorhuber._screening.screen import FALSE_ALARMS
from tests.conftest import block_problem


def images(n, shape, blur, seed=0):
    return datasets.simulate(np.zeros(shape), n, seed=seed, blur=blur)[0]


def screen_of(X):
    return learning.learn_screen(Samples(X), np.zeros(X[0].size, bool), (True,) * (X.ndim - 1), True)


@pytest.mark.parametrize("holes", [np.s_[2:5, 1:5], np.s_[::3, ::2]])
def test_a_fill_is_the_gaussian_conditional(holes):
    X = images(300, (8, 7), 1).reshape(300, -1).astype(np.float32)
    model, marks = ImageModel.learned(X, X, (8, 7)), np.zeros((8, 7), bool)
    marks[holes] = True
    marks, precision = marks.ravel(), model.times(np.eye(56, dtype=np.float32)).astype(float)
    covariance = inv(precision[marks][:, marks])
    mean = -X[:5, ~marks] @ precision[~marks][:, marks] @ covariance
    error = model.filled(X[:5], np.tile(marks, (5, 1)))[:, marks] - mean
    assert np.abs(error / np.sqrt(covariance.diagonal())).max() < 0.5
    assert model.imputation_variance(marks[None], np.ones(56)) == pytest.approx(covariance.sum(), rel=0.03)


def test_distances_are_those_of_principal_components():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 3)) @ rng.normal(size=(3, 900)) + 0.1 * rng.normal(size=(160, 900))
    X = (X - X[:100].mean(axis=0)).astype(np.float32)
    domain = Domain.learned(X[:100], np.eye(4, 900, dtype=np.float32), np.zeros(4), X[:100])
    peer, found = (
        PCA(3, svd_solver="full").fit(X[:100]),
        domain.distances(X[100:], norm(X[100:], axis=1) ** 2),
    )
    scores = peer.transform(X[100:])
    assert_allclose(found[:, 0], norm(scores / np.sqrt(peer.explained_variance_ * 0.99), axis=1), rtol=1e-3)
    assert_allclose(found[:, 1], norm(X[100:] - peer.inverse_transform(scores), axis=1), rtol=1e-3)


@pytest.mark.parametrize(("shape", "blur"), [((10, 10), 0), ((12, 12), 1), ((80,), 2), ((5, 5, 5), 0.7)])
def test_false_alarms_stay_below_the_stated_rate(shape, blur):
    X = images(6300, shape, blur)
    found = inspect(screen_of(X[:300]), Samples(X[300:]))
    assert (found.replaced > 0).mean() <= FALSE_ALARMS
    assert found.out_of_domain.mean() <= 0.003


@pytest.mark.parametrize("share", [0, 0.2, 0.4])
def test_damage_does_not_move_a_limit(share):
    peaks = np.exp(np.random.default_rng(0).gumbel(1, 0.1, 2000))
    peaks[: int(share * 2000)] *= 4
    assert learning._upper_end(peaks) == pytest.approx(np.exp(1 - 0.1 * np.log(FALSE_ALARMS)), rel=0.08)


def test_a_cell_that_the_draw_misses_is_not_ignored():
    X = images(3000, (40, 40), 0) + 5
    X[1:, 0, :], X[:, 1, 0] = np.nan, np.nan
    screen = screen_of(X)
    assert np.flatnonzero(screen.ignored).tolist() == [40]
    assert_allclose(screen.centre[:40], 5, atol=4)


@pytest.mark.parametrize(("subjects", "copies"), [(40, 2), (25, 8), (900, 3)])
def test_near_copies_are_found(subjects, copies):
    rng = np.random.default_rng(0)
    owners = rng.permutation(np.repeat(np.arange(subjects), copies))
    X = images(subjects, (12, 12), 1)[owners] + 0.1 * rng.normal(size=(len(owners), 12, 12))
    groups = near_copies(Samples(X), np.zeros(144, bool), None)
    assert len(set(zip(groups, owners))) == groups.max() + 1 < 1.15 * subjects


@pytest.mark.parametrize("cells", [1, 2, 3, 10, 300])
def test_independent_samples_are_no_copies(cells):
    assert near_copies(Samples(images(300, (cells,), 0)), np.zeros(cells, bool), None) is None


def test_a_tight_class_is_no_copy():
    labels = np.arange(60) % 10
    X = images(10, (50,), 0)[labels] + 0.01 * images(60, (50,), 0, seed=1)
    assert near_copies(Samples(X), np.zeros(50, bool), labels) is None


def test_learning_in_parts_gives_the_same_screen(monkeypatch):
    X = block_problem(60, (9, 8), blur=1)[0]
    X[::7, 2], X[3, :3, :3] = np.nan, 30
    # Later rounds learn from fills, which are iterative and magnify rounding.
    monkeypatch.setattr("tensorhuber._screening.learning.MOST_ROUNDS", 1)
    learn = partial(learn_screen, Samples(X), np.zeros(72, bool), (True, True), True)
    whole = learn()
    monkeypatch.setattr(_threads, "PART_CELLS", 500)
    parts = learn()
    for name in ("centre", "unit", "conditional", "limits"):
        assert_allclose(getattr(parts, name), getattr(whole, name), rtol=1e-3, atol=1e-5)
    assert_allclose(parts.domain.usual, whole.domain.usual, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_rounding_does_not_choose_the_axes_of_a_long_mode(seed):
    rng, shape = np.random.default_rng(seed), (120, 3)
    images, others = rng.normal(size=(2, 10, *shape)).cumsum(axis=2).reshape(2, 10, -1).astype(np.float32)
    first, second = (
        ImageModel.learned(seen, others, shape).times(others) for seen in (images, np.nextafter(images, 0))
    )
    assert norm(first - second) < 1e-3 * norm(first)
