"""One problem for every place where X can lie, and the check that a fit there equals the one in memory."""

from functools import cache, partial

import numpy as np
from numpy.linalg import norm
from numpy.testing import assert_allclose

from tensorhuber import KruskalRegressor, Samples, TensorRegressor
from tests.conftest import block_problem

X, Z, y, B = block_problem(150, (8, 7, 6), blur=0.6)
X, y = X.astype(np.float32), y + 2 * Z[:, 0] ** 2
DAMAGED = X.copy()
DAMAGED[::9, 2, 3], DAMAGED[4], DAMAGED[5, 0, 0] = np.nan, 10 * X[0], 50
MODELS = {"kruskal": (KruskalRegressor, X), "auto": (TensorRegressor, DAMAGED)}
MODELS["curved"] = partial(TensorRegressor, "smooth", nonlinear=True), DAMAGED


@cache
def expected(name):
    kind, images = MODELS[name]
    return kind().fit(Samples(images, Z), y)


def check(model, data, reference, images):
    tolerance = 1e-3 if isinstance(model, KruskalRegressor) else 0.02
    assert isinstance(model.coef_, np.ndarray)
    assert norm(model.coef_ - reference.coef_) < tolerance * norm(reference.coef_)
    assert_allclose(model.predict(data[::-3]), model.predict(Samples(images, Z))[::-3], atol=1e-3)
