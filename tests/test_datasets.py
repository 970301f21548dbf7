import importlib.util
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from tensorhuber import datasets

REFERENCE = Path(__file__).parents[2] / "shared/yardstick/studies.py"


def test_signals():
    assert (datasets.cross().sum(), np.linalg.matrix_rank(datasets.cross())) == (218, 2)
    assert np.linalg.matrix_rank(datasets.logo()) > 10
    assert datasets.cubes().sum() == 10**3 + 4**3 + 4 * (30 + 30 - 9)


@pytest.mark.parametrize(
    ("kind", "cdf"),
    [
        ("gaussian", stats.norm.cdf),
        ("cauchy", stats.cauchy.cdf),
        ("contaminated", lambda e: 0.9 * stats.norm.cdf(e) + 0.1 * stats.norm.cdf(e / 20)),
    ],
)
def test_simulated_errors_follow_their_law(kind, cdf):
    X, Z, y = datasets.simulate(np.eye(2), 20_000, kind)
    assert stats.kstest(y - X[:, 0, 0] - X[:, 1, 1] - Z.sum(axis=1), cdf).pvalue > 0.01


def test_unknown_noise():
    with pytest.raises(ValueError, match="cauchy"):
        datasets.simulate(np.eye(2), 5, "pink")


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference definition is not part of the project")
@pytest.mark.parametrize("noise", datasets.NOISES)
def test_equal_to_the_reference_definition(noise):
    spec = importlib.util.spec_from_file_location("studies", REFERENCE)
    reference = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(reference)
    for name, study in reference.STUDIES.items():
        assert datasets.STUDIES[name][1:] == study[1:]
        for blur in (0, 1.5):
            ours = datasets.simulate(datasets.STUDIES[name].signal(), 30, noise, 4, blur)
            for found, expected in zip(ours, reference.simulate(study.signal(), 30, noise, 4, blur)):
                assert_array_equal(found, expected)
